"""The pose from one snapshot's detections, with no prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import UNKNOWN_YAW_VARIANCE
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.estimation.integrity import GaussianPose
from mmloc_ros.mmwave.localization.global_localizer import GlobalLocalizer
from mmloc_ros.mmwave.sensor.detections import DetectionBatch


@dataclass(frozen=True)
class SnapshotPoseConfig:
    """When one snapshot's detections give no pose."""

    min_matched_count: int = 3
    min_log_evidence: float = -9.0
    """Against random detections. One snapshot proves little, so only a clear misfit is rejected."""
    max_position_std_m: float = 3.0


CONFIG = SnapshotPoseConfig()


def estimate_snapshot_pose(
    localizer: GlobalLocalizer, detections: DetectionBatch, guesses: Sequence[Floats] = ()
) -> GaussianPose | None:
    """The pose in localizer's map, or None. `guesses` are poses (3,) to try besides the grid's."""
    radio_map = localizer.radio_map
    if not len(radio_map.anchors) or not radio_map.survey.is_frame_valid:
        return None
    hypotheses = localizer.find_hypotheses(detections, list(guesses))
    if hypotheses.matched_count[0] < CONFIG.min_matched_count:
        return None
    if hypotheses.log_evidence[0] < CONFIG.min_log_evidence:
        return None
    if radio_map.receiver.is_calibrated:
        pose, covariance = localizer.compute_posterior(detections, hypotheses)
    else:
        pose, covariance = hypotheses.merge_hypotheses()
    if np.trace(covariance[:2, :2]) > CONFIG.max_position_std_m**2:
        return None
    if not radio_map.is_registered and not detections.has_one_path_per_access_point:
        # Any path may be a reflection, which mirrors the pose in a wall that is unknown.
        variance_m2 = np.mean(compute_norm(radio_map.xy - pose[:2]) ** 2)
        covariance = covariance + np.diag([variance_m2, variance_m2, UNKNOWN_YAW_VARIANCE / 8])
    return pose, covariance + radio_map.compute_frame_covariance(pose)
