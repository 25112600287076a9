"""A node's fault counts, message rates and current problems, for the log and /diagnostics."""

import math
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from rclpy.node import Node

from mmloc_ros.core.diagnostics import DiagnosticKey, Fault, FaultKind, Stream
from mmloc_ros.core.errors import InputError
from mmloc_ros.io.input_guards import escape_control_characters
from mmloc_ros.io.messages import CIR, PATHS, SPECTRA
from mmloc_ros.ros.config import CONFIG

HARDWARE_ID = "mmloc"
LOCALIZATION_TASK = "localization"
"""The task of the localizer's overall status, which is the first of each array."""

_RATE_KEYS = {
    Stream.MMWAVE: DiagnosticKey.MMWAVE_HZ,
    Stream.OPTICAL: DiagnosticKey.OPTICAL_HZ,
    Stream.ODOMETRY: DiagnosticKey.ODOMETRY_HZ,
    Stream.POSE: DiagnosticKey.POSE_HZ,
}


def create_status(
    node: Node, task: str, level: bytes, message: str, values: Mapping[Any, str]
) -> DiagnosticStatus:
    """A status that is named "NODE: TASK", as by diagnostic_updater."""
    return DiagnosticStatus(
        level=level,
        name=f"{node.get_fully_qualified_name().lstrip('/')}: {task}",
        hardware_id=HARDWARE_ID,
        message=message,
        values=[KeyValue(key=str(key), value=value) for key, value in values.items()],
    )


class DiagnosticsReporter:
    """Counts faults, and logs each kind at most once in `fault_log_period_s`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._fault_counts: Counter[Fault] = Counter()
        self._latest_faults: dict[Fault, tuple[float, str]] = {}
        self._logged_s: dict[Fault, float] = {}
        self._message_counts: Counter[Stream] = Counter()
        self._received_s: dict[Stream, float] = {}
        self._interval_start_s = time.monotonic()
        self._max_latency_s = 0.0
        self._pose_age_s = 0.0

    def report_fault(self, fault: Fault, text: str, count: int = 1) -> None:
        """Count a fault and show `text` in the status message. Any thread may call this."""
        now_s = time.monotonic()
        self._fault_counts[fault] += count
        self._latest_faults[fault] = now_s, text
        if now_s - self._logged_s.get(fault, -math.inf) >= CONFIG.fault_log_period_s:
            self._logged_s[fault] = now_s
            self._node.get_logger().warning(escape_control_characters(text))

    @contextmanager
    def catch_errors(
        self, kind: FaultKind, context: str, stream: Stream | None = None
    ) -> Iterator[None]:
        """Report an exception of the block after `context`, and keep the node running.

        The first one of a kind that is not an `InputError` is logged with its traceback.
        """
        try:
            yield
        except InputError as error:
            self.report_fault(Fault(kind, stream), f"{context}: {error}")
        except Exception as error:
            fault = Fault(kind, stream)
            if fault not in self._fault_counts:
                self._node.get_logger().error(traceback.format_exc())
            self.report_fault(fault, f"{context}: internal error: {error!r}")

    def record_message(self, stream: Stream) -> None:
        """Count a message towards the rate of `stream`."""
        self._message_counts[stream] += 1
        self._received_s[stream] = time.monotonic()

    def record_pose(self, latency_s: float, age_s: float) -> None:
        """Count a pose, sent `latency_s` after its input arrived and `age_s` after its stamp."""
        self.record_message(Stream.POSE)
        self._max_latency_s = max(self._max_latency_s, latency_s)
        self._pose_age_s = age_s

    def build_status(
        self, phase: str, problems: list[str], status: dict[str, str], is_error: bool
    ) -> DiagnosticStatus:
        """The overall status since the last call, with the caller's `problems` and `status`."""
        problems = [*problems, *self._get_recent_faults(), *self._find_missing_streams(phase)]
        values = {DiagnosticKey.PHASE: phase, **self._collect_statistics(), **status}
        if is_error:
            level = DiagnosticStatus.ERROR
        elif problems or phase == "waiting":
            level = DiagnosticStatus.WARN
        else:
            level = DiagnosticStatus.OK
        message = "; ".join(dict.fromkeys(problems)) or phase
        return create_status(self._node, LOCALIZATION_TASK, level, message, values)

    def _collect_statistics(self) -> dict[str, str]:
        """The rates and the latency of the interval that this call ends, and the fault counts."""
        now_s = time.monotonic()
        interval_s = max(now_s - self._interval_start_s, 1e-3)
        fault_counts = dict(self._fault_counts)  # A copy, since another thread may add a key.
        values: dict[str, str] = {
            key: f"{self._message_counts[stream] / interval_s:.1f}"
            for stream, key in _RATE_KEYS.items()
        }
        values[DiagnosticKey.LATENCY_MS] = f"{1e3 * self._max_latency_s:.1f}"
        values[DiagnosticKey.AGE_MS] = f"{1e3 * self._pose_age_s:.1f}"
        values[DiagnosticKey.DROPPED_COUNT] = str(
            sum(count for fault, count in fault_counts.items() if fault.kind.drops_measurement)
        )
        values.update(sorted((fault.key, str(count)) for fault, count in fault_counts.items()))
        self._message_counts.clear()
        self._interval_start_s = now_s
        self._max_latency_s = 0.0
        return values

    def _get_recent_faults(self) -> list[str]:
        start_s = time.monotonic() - CONFIG.fault_display_s
        return [text for time_s, text in list(self._latest_faults.values()) if time_s > start_s]

    def _find_missing_streams(self, phase: str) -> list[str]:
        now_s = time.monotonic()
        problems = [
            f"no {stream} for {now_s - received_s:.0f} s"
            for stream, received_s in self._received_s.items()
            if now_s - received_s > CONFIG.stream_timeout_s
        ]
        if not self._received_s.keys() & {Stream.MMWAVE, Stream.OPTICAL}:
            problems.append(f"waiting for {SPECTRA.name}, {PATHS.name} or {CIR.name}")
        if phase == "waiting" and Stream.ODOMETRY not in self._received_s:
            problems.append("no odometry on odom or tf")
        return problems
