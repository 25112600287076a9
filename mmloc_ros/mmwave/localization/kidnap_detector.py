"""Kidnap detection by scan matching, which needs no map and so also works in unmapped areas.

After a kidnapping all paths change at once; around a corner they change one at a time.
"""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import (
    compose_poses,
    compute_norm,
    compute_relative_pose,
    to_unit_vector,
)
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.sensor.association import associate_detections
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import linearize_measurements
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel


@dataclass(frozen=True)
class KidnapDetectorConfig:
    """The scan-matching model, and the thresholds on its log odds."""

    nominal_range_m: float = 8.0
    """An earlier detection is modelled as an anchor at this range."""
    min_range_m: float = 3.0
    """The range at which a displacement's parallax is added to the variance."""
    redetection_probability: float = 0.7
    max_displacement_m: float = 0.6
    """After a longer step, as across a receiver outage, different paths are expected."""
    continuity_log_odds: float = 3.0
    """Two snapshots match above this."""
    recovery_log_odds: float = 6.0
    """Ends the kidnapped state, from either the map or the scan match."""
    suspicion_log_odds: float = -5.0
    """The scan match is only computed if the map's log evidence is below this."""
    kidnap_log_odds: float = -20.0
    """Starts the kidnapped state, from the sum of the map's log evidence and the scan match."""


CONFIG = KidnapDetectorConfig()


class _Scan(NamedTuple):
    detections: DetectionBatch
    sensor_pose: Floats


class KidnapDetector:
    """`is_kidnapped` while snapshots match neither the map nor the last consistent snapshot."""

    def __init__(self) -> None:
        self.is_kidnapped = False
        self._scans: deque[_Scan] = deque(maxlen=2)

    def add_snapshot(
        self,
        detections: DetectionBatch,
        pose: Floats,
        covariance: Floats,
        log_evidence: float,
        receiver: ReceiverModel,
    ) -> None:
        """Update with a snapshot at the predicted base `pose`, and the map's evidence there."""

        def match_scans(earlier: _Scan, later: _Scan) -> float:
            relative_pose = compute_relative_pose(earlier.sensor_pose, later.sensor_pose)
            return compute_scan_match_log_odds(
                earlier.detections, later.detections, relative_pose, covariance, receiver
            )

        if not detections.is_first.all():  # Several panels together have no blind sector.
            receiver = replace(receiver, half_field_of_view_rad=math.pi)
        detections = detections.merge_scans()
        sensor_pose = compose_poses(pose, detections.mount[0])
        scan = _Scan(detections, sensor_pose)
        is_comparable = (
            len(self._scans) == 2
            and math.dist(sensor_pose[:2], self._scans[-1].sensor_pose[:2])
            < CONFIG.max_displacement_m
        )
        if self.is_kidnapped:
            self.is_kidnapped = (
                log_evidence < CONFIG.recovery_log_odds
                and match_scans(self._scans[-1], scan) < CONFIG.recovery_log_odds
            )
        elif log_evidence < CONFIG.suspicion_log_odds and is_comparable:
            log_odds = match_scans(self._scans[-1], scan)
            # Sparse or cluttered snapshots never match, so the previous pair must have matched.
            self.is_kidnapped = (
                log_odds < CONFIG.continuity_log_odds
                and log_odds + log_evidence < CONFIG.kidnap_log_odds
                and match_scans(*self._scans) > CONFIG.continuity_log_odds
            )
        if not self.is_kidnapped:
            self._scans.append(scan)


def compute_scan_match_log_odds(
    earlier: DetectionBatch,
    detections: DetectionBatch,
    relative_pose: Floats,
    covariance: Floats,
    receiver: ReceiverModel,
) -> float:
    """Log odds that `detections` repeat the paths of `earlier`, against uniform detections.

    `relative_pose` (3,) is the sensor's pose in its earlier frame, with `covariance` (3, 3).
    """
    is_valid = earlier.is_valid
    detections = detections.reorder_access_points(np.arange(is_valid.shape[1]))
    is_comparable = detections.is_valid & ~earlier.is_idle[..., None]
    detections = replace(detections, is_valid=is_comparable, mount=np.zeros((1, 3)))
    xy = CONFIG.nominal_range_m * to_unit_vector(earlier.azimuth_rad[is_valid])
    gain_db = earlier.power_db[is_valid] + 20 * np.log10(CONFIG.nominal_range_m)
    anchors = replace(Anchors.create_virtual(is_valid.nonzero()[1], xy), gain_db=gain_db)
    squared_displacement_m2 = compute_norm(relative_pose) ** 2 + np.trace(covariance[:2, :2])
    variance = (
        2 * receiver.angle_std_rad**2
        + covariance[2, 2]
        + squared_displacement_m2 / CONFIG.min_range_m**2
    )
    clutter_rate = (
        receiver.clutter_rate
        + (1 - CONFIG.redetection_probability) * is_valid.sum() / is_valid[..., 0].sum()
    )
    receiver = replace(
        receiver, clutter_rate=clutter_rate, power_std_db=2**0.5 * receiver.power_std_db
    )
    # An access point without detections is not evidence of a kidnapping.
    detection_probability = np.where(
        detections.is_valid[:, anchors.access_point_index, 0], CONFIG.redetection_probability, 0.0
    )
    prediction = linearize_measurements(relative_pose[None], detections, anchors, receiver)
    associations = associate_detections(
        detections,
        anchors,
        prediction,
        np.full_like(detection_probability, variance),
        detection_probability,
        receiver,
    )
    return float(associations.log_likelihood[0]) + receiver.compute_null_hypothesis_offset(
        detections
    )
