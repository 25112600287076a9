"""The pose error due to azimuth errors that persist, which the filter wrongly averages out.

They come from wrong associations: an anchor takes the detections of a path that the map lacks, and
keeps them for seconds. Their variance is estimated from the innovations' excess over the noise.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.mmwave.localization.measurement_update import MeasurementUpdate
from mmloc_ros.mmwave.map.radio_map import RadioMap


@dataclass(frozen=True)
class PersistentErrorConfig:
    """The model of the errors. A variance ratio is relative to the noise of one azimuth."""

    duration_count: float = 20.0
    """Snapshots for which an error persists."""
    unmapped_variance_ratio: float = 0.02
    """The probability that an unmapped path lies in an anchor's gate, in an unmapped area."""
    converged_keyframe_count: int = 280
    convergence_exponent: float = 6.0
    max_unconverged_variance_ratio: float = 12.0
    """With no odometry, a map of fewer keyframes bends to its wrong associations, and so hides
    them from the innovations. These three values are empirical, from simulated random rooms."""
    min_direct_path_count: float = 2.5
    """On average. It takes three to fix a pose with no virtual anchor."""
    min_map_confidence: float = 0.5


CONFIG = PersistentErrorConfig()


@dataclass(frozen=True)
class PersistentErrors:
    """Moving averages of the updates, with the NIS's sampling variance, and the latest values."""

    mean_nis: float = 1.0
    mean_nis_variance: float = 0.0
    pose_information: Floats = field(default_factory=lambda: np.zeros((3, 3)))
    map_confidence: float = 1.0
    mean_direct_path_count: float | None = None

    def add_update(self, update: MeasurementUpdate) -> "PersistentErrors":
        if not (count := len(update.matched_anchors)):
            return self
        weight = 2 / CONFIG.duration_count
        direct_count = float(update.direct_path_count)
        if self.mean_direct_path_count is not None:
            direct_count += (1 - weight) * (self.mean_direct_path_count - direct_count)
        return PersistentErrors(
            self.mean_nis + weight * (update.mean_nis - self.mean_nis),
            (1 - weight) ** 2 * self.mean_nis_variance + weight**2 * 2 / count,
            update.pose_information,
            update.map_confidence,
            direct_count,
        )

    def reset_averages(self) -> "PersistentErrors":
        """For a new track: the innovations of a refuted pose say nothing about the map."""
        return PersistentErrors(
            pose_information=self.pose_information, map_confidence=self.map_confidence
        )

    def is_unbounded(self, radio_map: RadioMap) -> bool:
        """Whether the bearings fix the pose only by virtual anchors that are unverified here.

        With no odometry, nothing then limits how far wrong associations can draw the pose.
        """
        count = self.mean_direct_path_count
        is_sparse = count is not None and count < CONFIG.min_direct_path_count
        is_unmapped = self.map_confidence < CONFIG.min_map_confidence
        return is_sparse and is_unmapped and _has_learned_images(radio_map)

    def compute_covariance(
        self, covariance: Floats, radio_map: RadioMap, is_odometry_aided: bool
    ) -> Floats:
        """The covariance (3, 3) to add to the filter's `covariance` (3, 3)."""
        ratio = max(self.mean_nis - 1 - math.sqrt(self.mean_nis_variance), 0.0)
        if _has_learned_images(radio_map):
            ratio += CONFIG.unmapped_variance_ratio * (1 - self.map_confidence)
            if not is_odometry_aided:
                immaturity = CONFIG.converged_keyframe_count / max(len(radio_map.keyframes), 1)
                unconverged_ratio = immaturity**CONFIG.convergence_exponent
                ratio += min(unconverged_ratio, CONFIG.max_unconverged_variance_ratio)
        # While an error persists, it acts as one measurement with that many times the weight.
        information, prior = self.pose_information, CONFIG.duration_count * covariance
        gain = np.linalg.solve(np.eye(3) + prior @ information, prior)
        added = ratio * gain @ information @ gain.T
        added[:2, :2] += radio_map.receiver.compute_correlated_covariance()
        return np.asarray(added)


def _has_learned_images(radio_map: RadioMap) -> bool:
    return radio_map.has_virtual_anchors and not radio_map.is_from_floor_plan
