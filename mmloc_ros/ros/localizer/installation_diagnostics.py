"""The diagnostic statuses of the findings and of each access point."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node

from mmloc_ros.core.diagnostics import AccessPointKey, FindingKey
from mmloc_ros.core.findings import AccessPointStatus, Finding
from mmloc_ros.core.measurements import Snapshot
from mmloc_ros.io.input_guards import escape_control_characters
from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.diagnostics import create_status


class InstallationDiagnostics:
    """The localizer's time stops with its input, so this adds the time since the last snapshot."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._snapshot_ros_time_s = math.inf
        self._mmwave_ros_time_s = math.inf
        self._logged_titles: set[str] = set()

    def record_snapshot(self, snapshot: Snapshot, ros_time_s: float) -> None:
        """Note that `snapshot` was processed at `ros_time_s`."""
        self._snapshot_ros_time_s = ros_time_s
        if snapshot.reports:
            self._mmwave_ros_time_s = ros_time_s

    def log_new_findings(self, findings: Sequence[Finding]) -> None:
        """Log a warning for each finding that did not stand at the previous call."""
        for finding in findings:
            if finding.title not in self._logged_titles:
                self.log_finding("finding", finding)
        self._logged_titles = {finding.title for finding in findings}

    def log_finding(self, label: str, finding: Finding) -> None:
        """Log `finding` as a warning that starts with `label`."""
        self._node.get_logger().warning(escape_control_characters(f"{label}: {finding}"))

    def build_finding_statuses(self, findings: Sequence[Finding]) -> list[DiagnosticStatus]:
        """One warning for each finding. Repeated titles are numbered, since names are keys."""
        statuses = []
        title_counts: Counter[str] = Counter()
        for finding in findings:
            title_counts[finding.title] += 1
            number = title_counts[finding.title]
            task = f"finding {finding.title}" + (f" {number}" if number > 1 else "")
            values = {
                FindingKey.KIND: str(finding.kind),
                FindingKey.ACCESS_POINTS: ", ".join(finding.access_points),
            }
            statuses.append(
                create_status(self._node, task, DiagnosticStatus.WARN, str(finding), values)
            )
        return statuses

    def build_access_point_statuses(
        self, access_points: Sequence[AccessPointStatus]
    ) -> list[DiagnosticStatus]:
        """One status for each access point. All are silent once the mmWave stream has timed out."""
        now_s = topics.get_ros_time_s(self._node)
        elapsed_s = max(now_s - self._snapshot_ros_time_s, 0.0)
        if now_s - self._mmwave_ros_time_s > CONFIG.stream_timeout_s:
            access_points = [replace(one, rate_hz=0.0, is_silent=True) for one in access_points]
        return [self._build_access_point_status(one, elapsed_s) for one in access_points]

    def _build_access_point_status(
        self, access_point: AccessPointStatus, elapsed_s: float
    ) -> DiagnosticStatus:
        if access_point.is_silent:
            level, message = DiagnosticStatus.WARN, "silent"
        elif access_point.is_excluded:
            level, message = DiagnosticStatus.WARN, "excluded"
        else:
            level = DiagnosticStatus.OK
            message = "detected" if access_point.rate_hz > 0 else "not detected"
        values = {
            AccessPointKey.NAME: access_point.name,
            AccessPointKey.RATE_HZ: f"{access_point.rate_hz:.1f}",
            AccessPointKey.DETECTION_AGE_S: f"{access_point.detection_age_s + elapsed_s:.1f}",
            AccessPointKey.RESIDUAL_DEG: f"{math.degrees(access_point.residual_rad):.1f}",
        }
        task = f"access point {access_point.name}"
        return create_status(self._node, task, level, message, values)
