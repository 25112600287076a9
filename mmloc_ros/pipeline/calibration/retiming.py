"""Moves the radio's reports to the odometry's clock, and joins them with that time's odometry."""

import math
from collections import deque
from dataclasses import replace

from mmloc_ros.core.geometry import compute_relative_pose
from mmloc_ros.core.measurements import RadioReport, Snapshot
from mmloc_ros.pipeline.calibration.odometry_history import OdometryHistory
from mmloc_ros.pipeline.input.config import SAME_TIME_S


class Retimer:
    """Delays the stream that is ahead. The CIRs are taken to be on the odometry's clock.

    Reports with late stamps (`offset_s` > 0) describe the past, so that the result lags by the
    offset. Reports with early stamps wait for their odometry.
    """

    def __init__(self, offset_s: float = 0.0) -> None:
        self._offset_s = offset_s
        self._radio: deque[Snapshot] = deque()
        self._optical: deque[Snapshot] = deque()
        self._segment_index = 0

    def retime_snapshot(self, snapshot: Snapshot, odometry: OdometryHistory) -> Snapshot:
        """The measurements that are due. `odometry` must already hold `snapshot`."""
        if not self._offset_s:
            return snapshot
        if snapshot.segment_index != self._segment_index:
            self._radio.clear()
            self._optical.clear()
            self._segment_index = snapshot.segment_index
        if snapshot.reports:
            self._radio.append(replace(snapshot, time_s=snapshot.time_s - self._offset_s))
        if snapshot.cir is not None:
            self._optical.append(snapshot)

        due_s = snapshot.time_s - max(self._offset_s, 0)
        radio, optical = _pop_due(self._radio, due_s), _pop_due(self._optical, due_s)
        time_s = (optical or radio)[-1].time_s if optical or radio else due_s
        retimed = Snapshot(
            time_s,
            cir=optical[-1].cir if optical else None,
            odom_from_base=odometry.interpolate_pose(time_s),
            segment_index=snapshot.segment_index,
            idle_sources=radio[-1].idle_sources if radio else frozenset(),
        )
        reports = [report for one in radio for report in one.reports]
        return replace(
            retimed, reports=tuple(self._retime_report(one, retimed, odometry) for one in reports)
        )

    def _retime_report(
        self, report: RadioReport, snapshot: Snapshot, odometry: OdometryHistory
    ) -> RadioReport:
        message = replace(report.measurement, time_s=report.measurement.time_s - self._offset_s)
        is_simultaneous = math.isclose(message.time_s - snapshot.time_s, 0, abs_tol=SAME_TIME_S)
        pose = None if is_simultaneous else odometry.interpolate_pose(message.time_s)
        if pose is None or snapshot.odom_from_base is None:
            return RadioReport(message)
        return RadioReport(message, compute_relative_pose(snapshot.odom_from_base, pose))


def _pop_due(snapshots: deque[Snapshot], due_s: float) -> list[Snapshot]:
    due = []
    while snapshots and snapshots[0].time_s <= due_s + SAME_TIME_S:
        due.append(snapshots.popleft())
    return due
