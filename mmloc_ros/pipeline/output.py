"""What a localizer reports: poses in the output frame, unfiltered fixes and diagnostics."""

import logging
from collections.abc import Iterable

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.diagnostics import DiagnosticKey
from mmloc_ros.core.estimates import UNKNOWN_YAW_VARIANCE, Estimate, PositionFix
from mmloc_ros.core.findings import Finding
from mmloc_ros.core.geometry import (
    build_rotation_matrix,
    compose_poses,
    compute_norm,
    rotate_vectors,
)
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.localization.measurement_update import MeasurementUpdate
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.pipeline.pose_tracker import PoseTracker

LOST_MESSAGE = "the track is lost: the measurements confirm no pose in the map"

_log = logging.getLogger(__name__)


def transform_to_output_frame(estimate: Estimate, output_from_map: Floats) -> Estimate:
    """A heading with a standard deviation over 90 degrees is reported as unknown."""
    pose, covariance = estimate.pose, estimate.covariance
    if output_from_map.any():
        rotation = build_rotation_matrix(output_from_map[2])
        pose, covariance = compose_poses(output_from_map, pose), rotation @ covariance @ rotation.T
    if covariance[2, 2] > UNKNOWN_YAW_VARIANCE / 4:
        pose, covariance = np.append(pose[:2], 0), np.pad(covariance[:2, :2], (0, 1))
        covariance[2, 2] = UNKNOWN_YAW_VARIANCE
    return Estimate(estimate.time_s, pose, covariance, estimate.source)


def compute_geometric_fix(
    tracker: PoseTracker, skipped_detections: DetectionBatch | None
) -> Floats | None:
    """The base's pose (3,) from the current snapshot's detections alone."""
    track = tracker.state
    if track.filter is None or not track.monitor.can_publish:
        return None
    if track.search_pose is not None:
        return track.search_pose
    update = track.update
    if skipped_detections is not None:
        if not skipped_detections.has_detections:
            return None
        update = MeasurementUpdate(track.radio_map, track.filter, skipped_detections)
    return None if update is None else update.compute_snapshot_fix()


def compute_base_pose(tracker: PoseTracker, sensor_xy: Floats, mount: Floats) -> Floats:
    """The base's pose (3,) under a sensor position, at the tracked heading or else 0."""
    schmidt_filter = tracker.state.filter
    yaw_rad = 0.0 if schmidt_filter is None else schmidt_filter.pose[2]
    return np.append(sensor_xy - rotate_vectors(mount, yaw_rad), yaw_rad)


def select_nearest_hypothesis(tracker: PoseTracker, fix: PositionFix, mount: Floats) -> Floats:
    """The fix's position (2,) that is nearest to the track, or else its most likely one."""
    prior = tracker.predict_sensor_position(mount)
    return np.asarray(fix.xy[0 if prior is None else compute_norm(fix.xy - prior[0]).argmin()])


def build_diagnostics(
    tracker: PoseTracker, radio_map: RadioMap, motion_model: MotionModel
) -> dict[str, str]:
    """The state of the latest map and of the track."""
    update = tracker.state.update
    return {
        DiagnosticKey.ANCHOR_COUNT: str(len(radio_map.anchors)),
        DiagnosticKey.WALL_COUNT: str(len(radio_map.walls)),
        DiagnosticKey.KEYFRAME_COUNT: str(len(radio_map.keyframes)),
        DiagnosticKey.MATCHED_PATH_COUNT: str(len(tracker.matched_anchors)),
        DiagnosticKey.RESIDUAL_DEG: f"{np.degrees(update.residual_rad if update else 0):.1f}",
        DiagnosticKey.ANGLE_NOISE_DEG: f"{np.degrees(radio_map.angle_std_rad):.1f}",
        DiagnosticKey.ODOMETRY_SCALE: f"{np.exp(motion_model.bias[0]):.3f}",
    }


def build_integrity_diagnostics(estimate: Estimate | None, alert_limit_m: float) -> dict[str, str]:
    """The protection level of `estimate`, its limit, and a problem if it exceeds the limit."""
    values: dict[str, str] = {DiagnosticKey.ALERT_LIMIT_M: f"{alert_limit_m:g}"}
    if estimate is not None:
        values[DiagnosticKey.PROTECTION_LEVEL_M] = f"{estimate.protection_level_m:.3f}"
        if not estimate.is_within_limit(alert_limit_m):
            problem = f"the protection level exceeds alert_limit_m ({alert_limit_m:g} m)"
            values[DiagnosticKey.PROBLEM] = problem
    return values


def log_findings(findings: Iterable[Finding]) -> None:
    """Log a warning for each finding that stands at the end of a recording."""
    for finding in findings:
        _log.warning("%s", finding)
