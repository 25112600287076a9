"""What one snapshot says about the pose, whichever filter linearized it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.geometry import subtract_poses

_WEAK_INFORMATION = np.eye(3)
"""Bounds the covariance of unobservable directions to 1 m^2 and 1 rad^2."""


@dataclass(frozen=True)
class PoseMeasurement:
    """M independent measurements of map points, linearized at `pose` (3,).

    point_indices, residual, weight (M,): the weight is an inverse variance. jacobian (M, 3).
    match_count: of the detected points; one counts twice if the map has confirmed it at this pose.
    log_evidence: the log odds that the detections come from the map.
    """

    pose: Floats
    point_indices: Ints
    residual: Floats
    weight: Floats
    jacobian: Floats
    match_count: float
    log_evidence: float

    @cached_property
    def information(self) -> Floats:
        """The information matrix (3, 3) of the pose, which may be singular."""
        return np.asarray((self.jacobian.T * self.weight) @ self.jacobian)

    def compute_residuals(self, pose: Floats) -> Floats:
        """The residuals (M,) at any nearby `pose` (3,)."""
        return np.asarray(self.residual + self.jacobian @ subtract_poses(self.pose, pose))

    def compute_scores(self, pose: Floats) -> Floats:
        """The gradient (M, 3) of each measurement's log likelihood, at any nearby `pose` (3,)."""
        return np.asarray((self.weight * self.compute_residuals(pose))[:, None] * self.jacobian)

    def compute_score(self, pose: Floats) -> Floats:
        """The sum (3,) of `compute_scores`."""
        return np.asarray(self.compute_scores(pose).sum(axis=0))

    def compute_covariance(self) -> Floats:
        """The covariance (3, 3) of the pose from these measurements alone."""
        return np.asarray(np.linalg.inv(self.information + _WEAK_INFORMATION))
