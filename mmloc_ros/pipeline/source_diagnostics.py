"""The status of each source of measurements, and the findings about those that fail."""

import numpy as np

from mmloc_ros.core.findings import AccessPointStatus, Finding, FindingKind
from mmloc_ros.core.measurements import Snapshot
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.slip_detector import SlipEstimate
from mmloc_ros.mmwave.localization.access_point_monitor import AccessPointMonitor
from mmloc_ros.mmwave.localization.source_exclusion import Source
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.pipeline.pose_tracker import PoseTracker
from mmloc_ros.pipeline.sensor_front_end import SensorFrontEnd

ODOMETRY_FINDING_HOLD_S = 10.0
"""The finding outlasts the exclusion, so that a short fault shows in the diagnostics."""

_OPTICAL_FAULT_MESSAGE = (
    "the optical fixes contradict the radio, and are excluded; check the emitter's mount, and the"
    " photodiodes' positions, names and delays"
)


class SourceDiagnostics:
    """Reads the tracker after each snapshot, and never writes it."""

    def __init__(self, site: Site, tracker: PoseTracker) -> None:
        self._tracker = tracker
        self._names: tuple[str, ...] = ()
        self._access_points = AccessPointMonitor(
            {name: np.array(xy, dtype=float) for name, xy in site.access_points.items()}
        )

    def add_snapshot(
        self, snapshot: Snapshot, dt_s: float, detections: DetectionBatch, sensors: SensorFrontEnd
    ) -> None:
        tracker, names = self._tracker, sensors.identifiers.access_point_names
        self._names = names
        self._access_points.add_reports(dt_s, snapshot.access_point_names & {*names})
        if not sensors.is_mmwave_skipped:
            pose = tracker.valid_pose if names and snapshot.reports else None
            update = tracker.state.update if pose else None
            self._access_points.add_detections(
                names, detections, update, tracker.radio_map, pose[0] if pose else None
            )

    @property
    def access_point_statuses(self) -> list[AccessPointStatus]:
        excluded = self._tracker.sources.excluded
        names = [self._names[source] for source in excluded if isinstance(source, int)]
        return self._access_points.get_statuses(names)

    @property
    def findings(self) -> list[Finding]:
        tracker, findings = self._tracker, []
        for status in self.access_point_statuses:
            if status.is_silent:
                message = (
                    f"access point '{status.name}' is not detected where the map expects it; check"
                    " its power, its name and its line of sight"
                )
                findings.append(Finding(FindingKind.SILENT_ACCESS_POINT, message, (status.name,)))
        findings += map(self._describe_source_fault, tracker.sources.excluded)
        odometry = tracker.odometry
        if odometry.fault is not None and odometry.fault_age_s < ODOMETRY_FINDING_HOLD_S:
            message = _describe_odometry_fault(odometry.fault, not odometry.is_trusted)
            findings.append(Finding(FindingKind.ODOMETRY_FAULT, message))
        if tracker.are_fixes_excluded:
            findings.append(Finding(FindingKind.OPTICAL_FAULT, _OPTICAL_FAULT_MESSAGE))
        return findings

    def _describe_source_fault(self, source: Source) -> Finding:
        offset_rad = self._tracker.sources.get_offset_rad(source)
        fault = "contradict the other sources"
        if offset_rad is not None:
            fault = f"are {np.degrees(offset_rad):+.0f} deg off those of the other sources"
        if isinstance(source, str):
            message = f"the azimuths of panel '{source}' {fault}, and are excluded; check its mount"
            return Finding(FindingKind.PANEL_FAULT, message)
        name = self._names[source]
        message = (
            f"the azimuths of access point '{name}' {fault}, and are excluded; check whether it was"
            " moved, or another device has its name"
        )
        return Finding(FindingKind.ACCESS_POINT_FAULT, message, (name,))


def _describe_odometry_fault(fault: SlipEstimate, is_excluded: bool) -> str:
    forward, lateral, yaw = -fault.velocity_error
    return (
        f"the odometry's velocity was off by {forward:+.2f} m/s forward, {lateral:+.2f} m/s to the"
        f" left and {np.degrees(yaw):+.0f} deg/s, and it {'is' if is_excluded else 'was'} excluded;"
        " check for wheel slip, a frozen reading or a push"
    )
