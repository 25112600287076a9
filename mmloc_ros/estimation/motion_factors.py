"""The motion factors of a pose chain, linearized for least squares."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import compute_relative_pose, subtract_poses, to_unit_vector
from mmloc_ros.estimation.motion_model import BIAS_COUNT, VELOCITY_PRIOR_STD, MotionModel
from mmloc_ros.estimation.pose_chain import PoseChain


@dataclass(frozen=True)
class MotionFactorConfig:
    """Parameters of the motion factors' loss."""

    cauchy_squared_scale: float = 40.0
    """The squared Mahalanobis distance beyond which a factor counts as wheel slip or a jump."""
    min_odometry_variance: float = 1e-9
    """In m² or rad². Keeps the weights finite."""


CONFIG = MotionFactorConfig()


@dataclass(frozen=True)
class MotionFactors:
    """One factor for each of N poses, which depends on that pose and up to two before it.

    Attributes:
        residual: (N, 3).
        weight: (N, 3), the inverse variance times the robust weight.
        pose_jacobian: (N, 3, 3 * S) for the S poses that a factor spans, oldest first.
        bias_jacobian: (N, 3, BIAS_COUNT).
        uses_odometry_noise: (N,), the factors whose variance is this robot's odometry_noise.
        uses_acceleration_noise: (N,), likewise for acceleration_noise.
        cost: The sum of the robust losses.
    """

    residual: Floats
    weight: Floats
    pose_jacobian: Floats
    bias_jacobian: Floats
    uses_odometry_noise: Bools
    uses_acceleration_noise: Bools
    cost: float

    def multiply_jacobian(self, increments: Floats) -> Floats:
        """Return the pose Jacobian times pose increments (N, 3, C), as (N, 3, C)."""
        jacobian = self.pose_jacobian
        total = jacobian[:, :, -3:] @ increments
        for lag in range(1, jacobian.shape[2] // 3):
            total[lag:] += jacobian[lag:, :, -3 * lag - 3 : -3 * lag] @ increments[:-lag]
        return np.asarray(total)

    def multiply_jacobian_transpose(self, values: Floats) -> Floats:
        """Return the transposed pose Jacobian times values (N, 3, C), as (N, 3, C)."""
        products = self.pose_jacobian.transpose(0, 2, 1) @ values
        total = products[:, -3:].copy()
        for lag in range(1, products.shape[1] // 3):
            total[:-lag] += products[lag:, -3 * lag - 3 : -3 * lag]
        return np.asarray(total)


def linearize_motion_factors(chain: PoseChain, motion_model: MotionModel) -> MotionFactors:
    """Linearize odometry factors, and constant-velocity factors where there is no odometry."""
    pose_count = len(chain)
    has_odometry = chain.has_increment
    lacks_odometry = np.isfinite(chain.dt_s) & ~has_odometry
    has_previous_velocity = lacks_odometry & np.roll(np.isfinite(chain.dt_s), 1)
    span = 3 if lacks_odometry.any() else 2 if has_odometry.any() else 1

    residual = np.zeros((pose_count, 3))
    variance = np.full((pose_count, 3), np.inf)
    pose_jacobian = np.zeros((pose_count, 3, 3 * span))
    bias_jacobian: Floats = np.zeros((pose_count, 3, BIAS_COUNT))
    if has_odometry.any():
        increments, increment_jacobian, increment_variance = chain.correct_increments(motion_model)
        residual[:], pose_jacobian[:, :, -6:] = _linearize_odometry(chain.poses, increments)
        bias_jacobian = -increment_jacobian
        variance[has_odometry] = increment_variance[has_odometry] + CONFIG.min_odometry_variance
    if lacks_odometry.any():
        velocity_change, coefficients = _linearize_velocity_change(chain, has_previous_velocity)
        residual[lacks_odometry] = velocity_change[lacks_odometry]
        pose_jacobian[lacks_odometry] = np.kron(coefficients[lacks_odometry, None], np.eye(3))
        bias_jacobian[lacks_odometry] = 0
        variance[lacks_odometry] = VELOCITY_PRIOR_STD**2
        variance[has_previous_velocity] = (
            motion_model.acceleration_noise * chain.dt_s[has_previous_velocity, None]
        )

    loss_argument = (residual**2 / variance).sum(axis=1) / CONFIG.cauchy_squared_scale
    is_uncalibrated = np.isnan(chain.calibrated_variance[:, 0])
    return MotionFactors(
        residual=residual,
        weight=1 / (variance * (1 + loss_argument[:, None])),
        pose_jacobian=pose_jacobian,
        bias_jacobian=bias_jacobian,
        uses_odometry_noise=has_odometry & is_uncalibrated,
        uses_acceleration_noise=has_previous_velocity & is_uncalibrated,
        cost=CONFIG.cauchy_squared_scale / 2 * float(np.log1p(loss_argument).sum()),
    )


def _linearize_odometry(poses: Floats, increments: Floats) -> tuple[Floats, Floats]:
    """Return the residual (N, 3) and its Jacobian (N, 3, 6) by the previous and current pose."""
    previous_poses = np.roll(poses, 1, axis=0)
    relative_poses = compute_relative_pose(previous_poses, poses)
    forward = to_unit_vector(previous_poses[:, 2])
    jacobian = np.zeros((len(poses), 3, 6))
    jacobian[:, 0, 3:5] = forward
    jacobian[:, 1, 3:5] = forward[:, ::-1] * [-1, 1]
    jacobian[:, 2, 5] = 1
    jacobian[:, :, :3] = -jacobian[:, :, 3:]
    jacobian[:, 0, 2] = relative_poses[:, 1]
    jacobian[:, 1, 2] = -relative_poses[:, 0]
    return subtract_poses(relative_poses, increments), jacobian


def _linearize_velocity_change(
    chain: PoseChain, has_previous_velocity: Bools
) -> tuple[Floats, Floats]:
    """Return the velocity change (N, 3), and its coefficients (N, 3) for the last three poses.

    Where not has_previous_velocity (N,), the previous velocity is taken as zero.
    """
    displacement = subtract_poses(chain.poses, np.roll(chain.poses, 1, axis=0))
    rate_hz = np.nan_to_num(1 / chain.dt_s)
    previous_rate_hz = np.where(has_previous_velocity, np.roll(rate_hz, 1), 0)
    velocity = displacement * rate_hz[:, None]
    previous_velocity = np.roll(displacement, 1, axis=0) * previous_rate_hz[:, None]
    coefficients = np.column_stack([previous_rate_hz, -rate_hz - previous_rate_hz, rate_hz])
    return velocity - previous_velocity, coefficients
