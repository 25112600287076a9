"""The signals that stop a node. They are blocked and polled, so that none interrupts a save."""

import signal

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
PARENT_VARIABLE = "MMLOC_PARENT"
"""The environment variable with the id of a process that the node must not outlive."""


def is_stop_requested() -> bool:
    """Whether one of the blocked `STOP_SIGNALS` is pending.

    `signal.sigtimedwait` is not used because it also returns after Ctrl-Z and `fg`.
    """
    return not STOP_SIGNALS.isdisjoint(signal.sigpending())
