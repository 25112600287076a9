"""Time synchronizer: from measurements in arrival order to valid snapshots in time order."""

import bisect
import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter

from mmloc_ros.core.diagnostics import Fault, FaultKind, Stream
from mmloc_ros.core.geometry import compute_relative_pose
from mmloc_ros.core.measurements import (
    Cir,
    Measurement,
    Odometry,
    Paths,
    RadioReport,
    Snapshot,
    Source,
    Spectra,
    check_measurement,
)
from mmloc_ros.pipeline.input.config import CONFIG, SAME_TIME_S
from mmloc_ros.pipeline.input.report_grouping import ReportGrouper
from mmloc_ros.pipeline.input.sanitization import sanitize_measurement
from mmloc_ros.pipeline.input.stamp_gate import StampGate
from mmloc_ros.pipeline.input.stream_buffers import OdometryBuffer, StreamRateEstimator

_get_time = attrgetter("time_s")
_logger = logging.getLogger(__name__)


@dataclass
class _PendingSnapshot:
    time_s: float
    radio: list[Spectra | Paths] = field(default_factory=list)
    cir: Cir | None = None


class Assembler:
    """Joins mmWave, optical and odometry messages by stamp, waiting only for those that are due.

    mmWave sources may report at their own times: the messages of one cycle form one snapshot.
    `faults` counts the faults of the input, and `odometry` buffers the accepted odometry.
    """

    def __init__(self) -> None:
        self.faults: Counter[Fault] = Counter()
        self.odometry = OdometryBuffer()
        self._gate = StampGate[Measurement](self._count_fault)
        self._rates = {stream: StreamRateEstimator() for stream in (Stream.MMWAVE, Stream.OPTICAL)}
        self._pending: list[_PendingSnapshot] = []
        self._grouper = ReportGrouper()
        self._ready: list[Snapshot] = []
        self._late_measurements: list[Spectra | Paths | Cir] = []
        self._has_stamp_decreased = False
        self._last_released_s = -math.inf
        self._segment_index = 0
        self._odometry_segment_index: int | None = None
        self._odometry_lag_s = 0.0
        """Of the latest odometry behind the sensors' stamps, when it arrived."""

    @property
    def has_pending(self) -> bool:
        """Whether a snapshot waits for a message; `expire_pending` ends the wait."""
        return bool(self._pending) or self._has_open_group

    @property
    def is_odometry_lagging(self) -> bool:
        """Whether the latest odometry arrived behind a pending snapshot, as by a clock offset."""
        return self._odometry_lag_s > 0 and bool(self._pending)

    @property
    def unconfirmed_count(self) -> int:
        """The number of measurements that are held because their stamps may be outliers."""
        return self._gate.held_count

    def add(self, *measurements: Measurement) -> list[Snapshot]:
        """Add measurements, and return the snapshots that are now complete.

        A wrong type or shape raises `InputError`, and then none of the measurements is added.
        """
        for measurement in measurements:
            check_measurement(measurement)
        confirmed = []
        for measurement in measurements:
            if math.isfinite(measurement.time_s):
                stream, sources = get_stream(measurement), _get_sources(measurement)
                confirmed += self._gate.add(stream, measurement.time_s, measurement, sources)
            else:
                self.faults[Fault(FaultKind.INVALID_STAMP)] += 1
        return self._assemble_snapshots(confirmed)

    def confirm_time(self, time_s: float) -> list[Snapshot]:
        """Accept the held measurements that are stamped near `time_s`, the receiver's own time."""
        return self._assemble_snapshots(self._gate.confirm_time(time_s))

    def expire_pending(self) -> list[Snapshot]:
        """Release all pending snapshots. Measurements with unconfirmed stamps stay held."""
        while self._pending:
            self._release_oldest()
        if self._has_open_group:
            self._emit_snapshot(self._grouper.newest_s, with_reports=True)
        return self._assemble_snapshots([])

    def flush(self) -> list[Snapshot]:
        """At the end of the input: all remaining snapshots, except those with isolated stamps."""
        return self._assemble_snapshots(self._gate.flush()) + self.expire_pending()

    @property
    def _has_open_group(self) -> bool:
        """Whether mmWave messages wait for the rest of their cycle, and could be a snapshot."""
        return self._grouper.newest_s > self._last_released_s + SAME_TIME_S

    def _count_fault(self, measurement: Measurement, kind: FaultKind) -> None:
        self.faults[Fault(kind, get_stream(measurement))] += 1

    def _assemble_snapshots(self, confirmed: list[Measurement]) -> list[Snapshot]:
        for measurement in confirmed:
            if not isinstance(measurement, Odometry):
                self._add_sensor_measurement(measurement)
            elif kind := self.odometry.add_pose(measurement.time_s, measurement.odom_from_base):
                self._count_fault(measurement, kind)
            else:
                newest_s = self._pending[-1].time_s if self._pending else self._last_released_s
                lag_s = newest_s - measurement.time_s
                self._odometry_lag_s = lag_s if 0 < lag_s <= CONFIG.max_odometry_lag_s else 0.0
        while self._pending and not self._is_message_due(self._pending[0].time_s):
            self._release_oldest()
        if self._has_open_group and not self._pending and self._grouper.is_complete:
            self._emit_snapshot(self._grouper.newest_s, with_reports=True)
        ready, self._ready = self._ready, []
        return ready

    def _add_sensor_measurement(self, measurement: Spectra | Paths | Cir) -> None:
        stream = get_stream(measurement)
        time_s = measurement.time_s
        newest_s = self._pending[-1].time_s if self._pending else self._last_released_s
        if time_s < min(newest_s - CONFIG.max_lateness_s, self._last_released_s + SAME_TIME_S):
            self._add_late_measurement(measurement)
            return
        self._late_measurements.clear()
        if isinstance(measurement, Cir):
            is_repeated = abs(time_s - self._rates[stream].last_stamp_s) <= SAME_TIME_S
            oldest_s = self._last_released_s + SAME_TIME_S
        else:
            is_repeated = self._is_report_repeated(measurement)
            oldest_s = self._last_released_s - CONFIG.max_report_age_s
        if self._is_forward_clock_jump(stream, time_s, max(newest_s, self._grouper.newest_s)):
            self._start_segment()
        self._rates[stream].add_stamp(time_s)
        if is_repeated:
            self._count_fault(measurement, FaultKind.REPEATED)
        elif time_s <= oldest_s:
            self._count_fault(measurement, FaultKind.LATE)
        else:
            self._store_measurement(measurement)

    def _is_report_repeated(self, message: Spectra | Paths) -> bool:
        """Whether one of the message's sources has already reported for its stamp."""
        names = set(message.aps)
        return self._grouper.is_repeated(message) or any(
            other.panel == message.panel and not names.isdisjoint(other.aps)
            for pending in self._pending
            if abs(pending.time_s - message.time_s) <= SAME_TIME_S
            for other in pending.radio
        )

    def _is_forward_clock_jump(self, stream: Stream, time_s: float, newest_s: float) -> bool:
        """Whether no sensor and no continuous odometry covers the time before `time_s`."""
        if self._odometry_segment_index == self.odometry.segment_index:
            newest_s = max(newest_s, self.odometry.rate.last_stamp_s)
        timeout_s = CONFIG.clock_jump_timeout_count * self._rates[stream].timeout_s
        return max(CONFIG.max_gap_s, timeout_s) < time_s - newest_s < math.inf

    def _store_measurement(self, measurement: Spectra | Paths | Cir) -> None:
        sanitized = sanitize_measurement(measurement)
        if sanitized is None:
            self._count_fault(measurement, FaultKind.INVALID)
            return
        if sanitized is not measurement:
            self._count_fault(measurement, FaultKind.REPAIRED)
        if isinstance(sanitized, Cir):
            self._find_or_insert_pending(sanitized.time_s).cir = sanitized
            return
        if sanitized.time_s <= self._last_released_s + SAME_TIME_S:
            self._grouper.add_message(sanitized, is_late=True)
        else:
            self._find_or_insert_pending(sanitized.time_s).radio.append(sanitized)

    def _add_late_measurement(self, measurement: Spectra | Paths | Cir) -> None:
        """Hold a message from the past until it is clear whether the clock went back.

        The stamps of one source must increase; those of different sources may be in any order.
        """
        time_s = measurement.time_s
        rate = self._rates[get_stream(measurement)]
        sources = _get_sources(measurement)
        run_s = [
            late.time_s
            for late in self._late_measurements
            if type(late) is type(measurement)
            and not (sources and sources.isdisjoint(_get_sources(late)))
        ]
        if run_s and time_s <= run_s[-1]:
            self._late_measurements.clear()
            run_s.clear()
        if not self._late_measurements:
            self._has_stamp_decreased = False
        if time_s < rate.last_stamp_s:
            self._has_stamp_decreased = True
        self._late_measurements.append(measurement)
        del self._late_measurements[: -2 * CONFIG.max_pending_count]
        rate.add_stamp(time_s)
        self._count_fault(measurement, FaultKind.LATE)
        if self._has_stamp_decreased:
            required_count = CONFIG.clock_jump_message_count
        else:
            required_count = CONFIG.max_consecutive_late_count
        if len(run_s) + 1 >= required_count:
            self._restart_from_late_measurements()

    def _restart_from_late_measurements(self) -> None:
        run = sorted(self._late_measurements, key=_get_time)
        self._late_measurements.clear()
        self._start_segment()
        for measurement in run:
            self.faults[Fault(FaultKind.LATE, get_stream(measurement))] -= 1
            self._add_sensor_measurement(measurement)
        self.faults += Counter()  # Removes the counts that are no longer positive.

    def _start_segment(self) -> None:
        self._ready = self.expire_pending()
        self.faults[Fault(FaultKind.CLOCK_JUMP)] += 1
        self._rates = {stream: StreamRateEstimator() for stream in self._rates}
        self._grouper = ReportGrouper()
        self._last_released_s = -math.inf
        self._segment_index += 1
        self._odometry_segment_index = None

    def _find_or_insert_pending(self, time_s: float) -> _PendingSnapshot:
        index = bisect.bisect(self._pending, time_s - SAME_TIME_S, key=_get_time)
        if index == len(self._pending) or self._pending[index].time_s > time_s + SAME_TIME_S:
            self._pending.insert(index, _PendingSnapshot(time_s))
        return self._pending[index]

    def _is_message_due(self, time_s: float) -> bool:
        """Whether a stream that has not timed out may still deliver a message for `time_s`."""
        newest_s = self._pending[-1].time_s
        if len(self._pending) > CONFIG.max_pending_count:
            return False
        if self._last_released_s == -math.inf and newest_s == time_s:
            return True  # The set of streams is not known yet.
        for rate in (self.odometry.rate, *self._rates.values()):
            is_due, silence_s = rate.next_stamp_s < time_s, newest_s - rate.last_stamp_s
            if rate is self.odometry.rate:
                is_due = is_due or time_s - rate.last_stamp_s > CONFIG.max_odometry_age_s
                silence_s -= self._odometry_lag_s
            if is_due and silence_s <= min(rate.timeout_s, CONFIG.max_gap_s):
                return True
        return False

    def _release_oldest(self) -> None:
        pending, grouper = self._pending.pop(0), self._grouper
        is_newer = pending.time_s > grouper.newest_s + SAME_TIME_S
        if self._has_open_group and is_newer and grouper.is_in_next_cycle(pending.time_s):
            self._emit_snapshot(grouper.newest_s, with_reports=True)
        for message in pending.radio:
            grouper.add_message(message)
        is_complete = bool(pending.radio) and grouper.is_complete
        if is_complete or pending.cir is not None:
            is_overdue = grouper.is_in_next_cycle(pending.time_s)
            time_s = (
                max(pending.time_s, grouper.newest_s) if pending.cir is None else pending.time_s
            )
            self._emit_snapshot(time_s, is_complete or is_overdue, pending.cir)

    def _emit_snapshot(self, time_s: float, with_reports: bool, cir: Cir | None = None) -> None:
        odom_from_base = None
        if interpolated := self.odometry.interpolate_pose(time_s):
            odom_from_base, odometry_segment_index = interpolated
            if self._odometry_segment_index not in (None, odometry_segment_index):
                self._segment_index += 1
            self._odometry_segment_index = odometry_segment_index
        self._last_released_s = time_s
        snapshot = Snapshot(time_s, (), cir, odom_from_base, self._segment_index)
        if with_reports:
            group = self._grouper.take_group()
            reports = (self._create_report(message, snapshot) for message in group.messages)
            snapshot = replace(
                snapshot, reports=tuple(filter(None, reports)), idle_sources=group.idle_sources
            )
        if snapshot.reports or cir is not None:
            self._ready.append(snapshot)

    def _create_report(self, message: Spectra | Paths, snapshot: Snapshot) -> RadioReport | None:
        """The message with the base's motion since; None if an odometry reset lies in between."""
        if snapshot.odom_from_base is None or abs(snapshot.time_s - message.time_s) <= SAME_TIME_S:
            return RadioReport(message)
        interpolated = self.odometry.interpolate_pose(message.time_s)
        if interpolated is None or interpolated[1] != self._odometry_segment_index:
            self._count_fault(message, FaultKind.LATE)
            return None
        return RadioReport(message, compute_relative_pose(snapshot.odom_from_base, interpolated[0]))


def get_stream(measurement: Measurement) -> Stream:
    """The stream within which a measurement's stamps are compared and its faults are counted."""
    if isinstance(measurement, Odometry):
        return Stream.ODOMETRY
    return Stream.OPTICAL if isinstance(measurement, Cir) else Stream.MMWAVE


def _get_sources(measurement: Measurement) -> frozenset[Source]:
    """The panel and access points of an mmWave message; none for any other."""
    if isinstance(measurement, (Odometry, Cir)):
        return frozenset()
    return frozenset((measurement.panel, name) for name in measurement.aps)


def assemble_snapshots(measurements: Iterable[Measurement]) -> Iterator[Snapshot]:
    """Yield the snapshots of a recording."""
    assembler = Assembler()
    for _, simultaneous in groupby(map(check_measurement, measurements), key=_get_time):
        yield from assembler.add(*simultaneous)
    yield from assembler.flush()
    dropped_count = sum(
        count for fault, count in assembler.faults.items() if fault.kind is FaultKind.OUTLIER
    )
    if outlier_count := dropped_count + assembler.unconfirmed_count:
        _logger.warning("measurements dropped because of an outlying stamp: %d", outlier_count)
