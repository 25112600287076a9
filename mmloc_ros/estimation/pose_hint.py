"""A pose that the user suggests. It never reaches an output unless measurements confirm it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.core.geometry import compose_poses
from mmloc_ros.estimation.config import CONFIG
from mmloc_ros.estimation.position_fix import compute_sensor_position

_MIN_COVARIANCE = np.diag([0.1, 0.1, 0.05]) ** 2
"""Some tools send a hint with no covariance."""


@dataclass(frozen=True)
class PoseHint:
    """A pose (3,) with its covariance (3, 3), tested on `remaining_count` more snapshots."""

    pose: Floats
    covariance: Floats
    remaining_count: int = CONFIG.hint_snapshot_count

    @classmethod
    def from_user(cls, pose: Floats, covariance: Floats) -> Self:
        """A hint whose position covariance is isotropic, so that it holds in any frame."""
        variance_m2 = np.trace(covariance[:2, :2]) / 2
        return cls(pose, np.diag([variance_m2, variance_m2, covariance[2, 2]]) + _MIN_COVARIANCE)

    def predict_hint(self, increment: Floats | None) -> Self | None:
        """The hint at the next snapshot, after an odometry increment (3,); None once it expires."""
        if self.remaining_count <= 0:
            return None
        pose = self.pose if increment is None else compose_poses(self.pose, increment)
        return replace(self, pose=pose, remaining_count=self.remaining_count - 1)

    def agrees_with_fix(self, fix: PositionFix, mount: Floats) -> bool:
        """Whether any of the fix's hypotheses lies within the gate of the hinted position."""
        xy, covariance, _ = compute_sensor_position(self.pose, self.covariance, mount)
        offsets = fix.xy - xy
        information = np.linalg.inv(fix.covariance + covariance)
        return bool(
            np.einsum("hi,hij,hj->h", offsets, information, offsets).min() < CONFIG.hint_gate
        )
