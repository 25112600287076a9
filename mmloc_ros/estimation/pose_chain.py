"""A sequence of poses with motion constraints and priors: the smoother's sensor-free part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import (
    compose_poses,
    compute_norm,
    compute_relative_pose,
    invert_pose,
    rotate_vectors,
    subtract_poses,
    wrap_angle,
)
from mmloc_ros.core.measurements import Snapshot
from mmloc_ros.core.tables import Table
from mmloc_ros.estimation.config import CONFIG
from mmloc_ros.estimation.motion_model import MotionModel, correct_odometry
from mmloc_ros.estimation.odometry_monitor import OdometryState

type MotionConstraint = tuple[float, Floats | None]
"""The time since the previous snapshot (NaN if unconstrained), and the odometry increment (3,)."""
NO_MOTION_CONSTRAINT: MotionConstraint = (np.nan, None)
type PosePrior = tuple[Floats, Floats]
"""A pose (3,) and its information matrix (3, 3), which may be singular."""
FIXED_POSE_INFORMATION = 1e7 * np.eye(3)
"""The information matrix of a pose that is treated as exact."""
EXCLUDED_ODOMETRY_NOISE = 0.1
"""The variance per second (m^2, rad^2) of excluded odometry, which may miss the whole motion."""


@dataclass(frozen=True)
class PoseChain(Table):
    """One row per snapshot.

    poses (N, 3): the base in the map frame; only an initial value where not `has_pose` (N,).
    dt_s (N,): the time since the previous row; NaN where no motion constraint joins the two.
    increments (N, 3): odometry since the previous row; NaN where there is none.
    calibrated_variance (N, 3): the variance of an increment that is already bias-corrected,
    because it comes from another recording; NaN for this robot's raw increments. An excluded
    increment has a forward variance of EXCLUDED_ODOMETRY_NOISE times dt_s.
    prior_poses (N, 3), prior_information (N, 3, 3): pose priors; zero information if none.
    """

    poses: Floats
    has_pose: Bools
    dt_s: Floats
    increments: Floats
    calibrated_variance: Floats
    prior_poses: Floats
    prior_information: Floats

    def __len__(self) -> int:
        return len(self.has_pose)

    @property
    def has_increment(self) -> Bools:
        return np.asarray(np.isfinite(self.dt_s) & np.isfinite(self.increments[:, 0]))

    @property
    def is_odometry_excluded(self) -> Bools:
        return np.asarray(
            self.calibrated_variance[:, 0] >= 0.99 * EXCLUDED_ODOMETRY_NOISE * self.dt_s
        )

    @property
    def has_trusted_increment(self) -> Bools:
        return self.has_increment & ~self.is_odometry_excluded

    @property
    def has_prior(self) -> Bools:
        return np.asarray(self.prior_information[:, 0, 0] > 0)

    def correct_increments(self, motion: MotionModel) -> tuple[Floats, Floats, Floats]:
        """Bias-corrected increments (N, 3), their bias Jacobian, and their variance (N, 3)."""
        increments = np.nan_to_num(self.increments)
        dt_s = np.nan_to_num(self.dt_s, nan=1.0)
        velocity_change = np.diff(self.increments / self.dt_s[:, None], axis=0, prepend=np.nan)
        corrected, bias_jacobian = correct_odometry(
            increments, dt_s, motion.bias, np.nan_to_num(velocity_change)
        )
        is_uncalibrated = np.isnan(self.calibrated_variance)
        variance = np.where(
            is_uncalibrated,
            motion.compute_increment_variance(increments, dt_s),
            self.calibrated_variance,
        )
        return (
            np.where(is_uncalibrated, corrected, increments),
            np.where(is_uncalibrated[..., None], bias_jacobian, 0.0),
            variance,
        )

    def apply_odometry_calibration(self, motion: MotionModel) -> Self:
        """A copy whose increments and variances no longer depend on any `MotionModel`."""
        corrected, _, variance = self.correct_increments(motion)
        return replace(
            self,
            increments=np.where(self.has_increment[:, None], corrected, np.nan),
            calibrated_variance=variance,
        )

    def exclude_odometry(self, states: Ints) -> Self:
        """A copy in which increments hardly constrain what their OdometryState (N,) excludes."""
        rows = (states != OdometryState.TRUSTED) & self.has_increment
        variance = np.tile(EXCLUDED_ODOMETRY_NOISE * self.dt_s[rows, None], 3)
        is_slipping = states[rows] == OdometryState.SLIPPING
        nominal = MotionModel().compute_increment_variance(self.increments[rows], self.dt_s[rows])
        variance[is_slipping, 1:] = CONFIG.uncorrected_variance_factor * nominal[is_slipping, 1:]
        return self.replace_rows(rows, calibrated_variance=variance)

    def select_rows(self, is_kept: Bools) -> Self:
        """The rows where `is_kept` (N,), with no motion constraint across a removed row."""
        is_previous_kept = np.concatenate([[False], is_kept[:-1]])
        chain = replace(self, dt_s=np.where(is_previous_kept, self.dt_s, np.nan))
        return chain if is_kept.all() else chain[is_kept]

    def fix_gauge(self, row: int) -> Self:
        """A copy with the pose of `row` fixed, which defines the frame."""
        return self.replace_rows(
            row, prior_poses=self.poses[row], prior_information=FIXED_POSE_INFORMATION
        )

    def transform_poses(self, new_from_old: Floats) -> Self:
        """A copy in another frame, without its pose priors."""
        no_information = np.zeros_like(self.prior_information)
        return replace(
            self, poses=compose_poses(new_from_old, self.poses), prior_information=no_information
        )

    def estimate_scale_error(self) -> float:
        """The ratio of odometry distances to estimated distances, over multi-row baselines.

        Least squares on single increments underestimates the scale, since shrinking the
        trajectory also shrinks its noise.
        """
        baseline = CONFIG.scale_baseline_count
        segment = (~self.has_trusted_increment).cumsum()
        is_unbroken = segment[baseline:] == segment[:-baseline]
        odometry_m, estimated_m = (
            compute_norm(poses[baseline:] - poses[:-baseline])[is_unbroken]
            for poses in (_integrate_increments(np.nan_to_num(self.increments)), self.poses)
        )
        return float((odometry_m @ odometry_m + baseline) / (odometry_m @ estimated_m + baseline))

    def distribute_corrections(self, motion: MotionModel) -> Self:
        """Distribute each large filter correction over the preceding poses.

        A robust smoother would otherwise treat it as wheel slip, and preserve it.
        """
        increments, _, variance = self.correct_increments(motion)
        poses = self.poses.copy()
        is_constrained = self.has_increment & ~np.roll(self.has_prior, 1)
        corrections = subtract_poses(
            compute_relative_pose(np.roll(poses, 1, axis=0), poses), increments
        )
        is_large = is_constrained & (
            compute_norm(corrections) ** 2
            > CONFIG.min_correction_m**2 + CONFIG.correction_gate * variance[:, 0]
        )
        for row in np.flatnonzero(is_large)[::-1].tolist():
            first = max(
                int(np.flatnonzero(~is_constrained[: row + 1]).max(initial=0)),
                row - CONFIG.max_correction_row_count,
            )
            before = compose_poses(poses[row], invert_pose(increments[row]))
            shifted = compose_poses(
                compose_poses(before, invert_pose(poses[row - 1])), poses[first:row]
            )
            fraction = np.linspace(0, 1, row - first + 1)[1:, None]
            poses[first:row] = subtract_poses(
                poses[first:row], fraction * subtract_poses(poses[first:row], shifted)
            )
        return replace(self, poses=poses)

    def fill_by_dead_reckoning(self, motion: MotionModel) -> Self:
        """Fill in the missing poses that odometry connects to a known pose.

        Between two known poses, forward and backward dead reckoning are interpolated linearly.
        """
        dead_reckoned = _integrate_increments(self.correct_increments(motion)[0])
        segment = (~self.has_trusted_increment).cumsum()
        row = np.arange(len(self))
        before = np.maximum.accumulate(np.where(self.has_pose, row, 0))
        after = np.minimum.accumulate(np.where(self.has_pose, row, row[-1])[::-1])[::-1]
        ends = np.stack([before, after])
        is_connected = self.has_pose[ends] & (segment[ends] == segment)
        forward, backward = compose_poses(
            compose_poses(self.poses, invert_pose(dead_reckoned))[ends], dead_reckoned
        )
        fraction = np.where(
            is_connected.all(axis=0),
            (row - before) / np.maximum(after - before, 1),
            is_connected[1],
        )
        poses = subtract_poses(forward, fraction[:, None] * subtract_poses(forward, backward))
        has_pose = is_connected.any(axis=0)
        return replace(
            self, poses=np.where(has_pose[:, None], poses, self.poses), has_pose=has_pose
        )


def _integrate_increments(increments: Floats) -> Floats:
    """The dead-reckoned poses (N, 3) of increments (N, 3)."""
    yaw_rad = increments[:, 2].cumsum()
    return np.column_stack(
        [rotate_vectors(increments, yaw_rad - increments[:, 2]).cumsum(axis=0), wrap_angle(yaw_rad)]
    )


def compute_motion_constraint(previous: Snapshot | None, snapshot: Snapshot) -> MotionConstraint:
    """The motion constraint between two consecutive snapshots."""
    if previous is None or previous.segment_index != snapshot.segment_index:
        return NO_MOTION_CONSTRAINT
    dt_s = snapshot.time_s - previous.time_s
    if previous.odom_from_base is None or snapshot.odom_from_base is None:
        return (dt_s if dt_s <= CONFIG.max_interval_without_odometry_s else np.nan), None
    return dt_s, compute_relative_pose(previous.odom_from_base, snapshot.odom_from_base)


def create_pose_chain(constraints: Sequence[MotionConstraint]) -> PoseChain:
    """A chain with the given motion constraints, and no poses or priors."""
    count = len(constraints)
    no_increment = np.full(3, np.nan)
    return PoseChain(
        poses=np.zeros((count, 3)),
        has_pose=np.zeros(count, dtype=bool),
        dt_s=np.array([dt_s for dt_s, _ in constraints], dtype=float),
        increments=np.array(
            [no_increment if increment is None else increment for _, increment in constraints]
        ).reshape(count, 3),
        calibrated_variance=np.full((count, 3), np.nan),
        prior_poses=np.zeros((count, 3)),
        prior_information=np.zeros((count, 3, 3)),
    )
