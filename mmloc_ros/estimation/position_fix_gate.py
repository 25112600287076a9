"""Gates position fixes against the track, and gives a pose from those that no track takes."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.estimation.heading_initializer import HeadingInitializer
from mmloc_ros.estimation.integrity import GaussianPose
from mmloc_ros.estimation.pose_chain import PosePrior
from mmloc_ros.estimation.position_fix import (
    convert_fix_to_pose,
    convert_fix_to_prior,
)


@dataclass(frozen=True)
class PositionFixGateConfig:
    """Thresholds of the gate."""

    max_rejected_count: int = 3
    """Consecutive rejected fixes that end a track which no other sensor confirms."""
    fault_rejected_count: int = 10
    """Rejected fixes, net of consistent ones, that exclude the source of the fixes while another
    sensor confirms the track. As many consistent ones readmit it."""
    max_displacement_m: float = 0.3
    """Between two snapshots; a previous fix within it selects among the next one's hypotheses."""


CONFIG = PositionFixGateConfig()


class PositionFixGate:
    """Reads the track and never writes it.

    For the current snapshot, `prior` is what an accepted fix adds to the filter, and
    `unfiltered_pose` is the pose from a fix that was not accepted. `correlated_covariance` (2, 2)
    is the part of the latest accepted fix's error that filtering cannot reduce. While the source
    `is_excluded`, a fix that passes the gate by chance is not accepted.
    """

    def __init__(self) -> None:
        self.prior: PosePrior | None = None
        self.unfiltered_pose: GaussianPose | None = None
        self.correlated_covariance: Floats = np.zeros((2, 2))
        self.previous_position: tuple[Floats, Floats] | None = None
        """The previous snapshot's unfiltered position (2,) and covariance (2, 2), if precise."""
        self.is_excluded = self._was_consistent = False
        self._rejected_count = self._fault_count = 0
        self._heading_initializer = HeadingInitializer()

    @property
    def is_track_refuted(self) -> bool:
        return self._rejected_count >= CONFIG.max_rejected_count

    def start_snapshot(self, increment: Floats | None) -> None:
        """Advance by an odometry increment (3,), or by None where there is no odometry."""
        self._heading_initializer.add_increment(increment)
        self.previous_position, variance_m2 = None, CONFIG.max_displacement_m**2
        if self.unfiltered_pose is not None:
            pose, covariance = self.unfiltered_pose
            if np.trace(covariance[:2, :2]) < variance_m2:
                self.previous_position = pose[:2], variance_m2 * np.eye(2)
        self.prior = self.unfiltered_pose = None

    def accept_fix(self, fix: PositionFix, track: GaussianPose, mount: Floats) -> PosePrior | None:
        """The fix as a prior on the tracked base, or None and no change if it fails the gate."""
        prior = convert_fix_to_prior(fix, *track, mount)
        if prior is not None:
            self._fault_count = max(self._fault_count - 1, 0)
            self.is_excluded = self.is_excluded and self._fault_count > 0
        self._was_consistent = prior is not None
        if self.is_excluded:
            return None
        if prior is not None:
            self._heading_initializer.clear_history()
            self.prior, self._rejected_count = prior, 0
            self.correlated_covariance = fix.correlated_error_fraction * fix.covariance[0]
        return prior

    def count_rejection(self, is_track_confirmed: bool) -> None:
        """The latest fix was not accepted by a valid track, which another sensor may confirm."""
        if self._was_consistent:
            return
        self._rejected_count += 1
        if is_track_confirmed:
            self._fault_count = min(self._fault_count + 1, CONFIG.fault_rejected_count)
            self.is_excluded |= self._fault_count == CONFIG.fault_rejected_count

    def use_unfiltered(
        self, fix: PositionFix, track: GaussianPose | None, mount: Floats
    ) -> GaussianPose | None:
        """Set `unfiltered_pose`, or return a pose for a new track once the heading is known."""
        self.is_excluded, self._fault_count = False, 0  # No track contradicts the source now.
        previous = self.previous_position
        if previous and compute_norm(fix.xy - previous[0]).min() >= CONFIG.max_displacement_m:
            previous = None
        self.unfiltered_pose = convert_fix_to_pose(fix, mount, previous)
        if track is not None and self._rejected_count == 1:
            # One outlier is far more likely than a kidnap: keep the pose, and cover both.
            pose, covariance = track
            offset = np.append((self.unfiltered_pose[0] - pose)[:2], 0)
            self.unfiltered_pose = pose, covariance + np.outer(offset, offset)
        initial_pose = self._heading_initializer.add_fix(fix, mount)
        if initial_pose is not None:
            self.unfiltered_pose, self._rejected_count = None, 0
        return initial_pose
