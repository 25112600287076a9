"""Runs one node: `python -m mmloc_ros.ros NAME [--ros-args ...]`, or its installed executable."""

import importlib
import os
import signal
import sys
from typing import Any, NoReturn

from mmloc_ros.core.errors import InputError
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.signals import PARENT_VARIABLE, STOP_SIGNALS, is_stop_requested


def main(name: str) -> NoReturn:
    """Run a node until it sets `is_finished` or gets a signal, then call its `close`, if any."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    # The nodes share a robot's cores. NumPy reads these on import, so rclpy is imported later.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    status = 0
    try:
        _run_node(name)
    except InputError as error:
        print(f"{name}: error: {error}", file=sys.stderr)
        status = 2
    sys.stdout.flush()
    os._exit(status)  # `sys.exit` would wait for a running map update or training.


def _run_node(name: str) -> None:
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    parent_id = os.environ.get(PARENT_VARIABLE)
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = _create_node(name)
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        try:
            while not is_stop_requested() and parent_id in (None, str(os.getppid())):
                executor.spin_once(timeout_sec=CONFIG.stop_poll_period_s)
                if getattr(node, "is_finished", False):
                    break
        finally:
            if hasattr(node, "close"):
                node.close()
            node.destroy_node()
    finally:
        rclpy.try_shutdown()


def _create_node(name: str) -> Any:
    from rclpy.exceptions import InvalidTopicNameException

    module = importlib.import_module(f"mmloc_ros.ros.nodes.{name}")
    try:
        return module.NODE(name, automatically_declare_parameters_from_overrides=True)
    except InvalidTopicNameException as error:
        raise InputError(" ".join(str(error).split()).removesuffix(" ^")) from None


if __name__ == "__main__":
    main(sys.argv[1])
