"""Whether recent measurements are sound enough to overrule the odometry.

A wrong map point moves the solution just as an error of the odometry does. The two differ in
whether the other points agree.
"""

import math
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.estimation.pose_measurement import PoseMeasurement


@dataclass(frozen=True)
class MapSupportConfig:
    """Thresholds on moving averages."""

    time_constant_s: float = 1.5
    min_match_count: float = 6.0
    """Twice the pose's dimension. Fewer points could not replace the odometry either."""
    min_log_evidence: float = 8.0
    """A map that explains the detections less well is itself the likelier fault."""
    max_point_fraction: float = 0.7
    """Of the evidence for a shift, from any one point."""


CONFIG = MapSupportConfig()


class MapSupport:
    """Moving averages of the measurements' redundancy, evidence and gradient by map point."""

    def __init__(self) -> None:
        self._match_count = self._log_evidence = 0.0
        self._scores: Floats = np.zeros((0, 3))

    def clear_points(self) -> None:
        """The map has changed, and with it the indices of its points."""
        self._scores = np.zeros((0, 3))

    def add_measurement(self, measurement: PoseMeasurement, pose: Floats, elapsed_s: float) -> None:
        """`pose` (3,) is the prediction that trusts the odometry."""
        weight = -math.expm1(-elapsed_s / CONFIG.time_constant_s)
        self._match_count += weight * (measurement.match_count - self._match_count)
        self._log_evidence += weight * (measurement.log_evidence - self._log_evidence)
        missing_count = measurement.point_indices.max(initial=-1) + 1 - len(self._scores)
        if missing_count > 0:
            self._scores = np.pad(self._scores, ((0, missing_count), (0, 0)))
        self._scores *= 1 - weight
        np.add.at(self._scores, measurement.point_indices, measurement.compute_scores(pose))

    @property
    def is_redundant(self) -> bool:
        """Whether the map explains the detections, with enough points to check each other."""
        has_points = self._match_count >= CONFIG.min_match_count
        return has_points and self._log_evidence >= CONFIG.min_log_evidence

    def supports_shift(self, shift: Floats) -> bool:
        """Whether a redundant map indicates `shift` (3,) without any one of its points."""
        support = self._scores @ shift
        return bool(
            self.is_redundant
            and support.max(initial=0.0) < CONFIG.max_point_fraction * support.sum()
        )
