"""A Schmidt-Kalman filter: the map's coordinates are consider states, which it never updates.

Ignoring their covariance would treat repeated bearings of one misplaced anchor as independent.
"""

from functools import lru_cache

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.geometry import build_rotation_matrix, subtract_poses, wrap_angle
from mmloc_ros.estimation.config import CONFIG
from mmloc_ros.estimation.motion_model import (
    BIAS_COUNT,
    BIAS_PRIOR_STD,
    VELOCITY_PRIOR_STD,
    MotionModel,
    correct_odometry,
)

POSE, BIAS, VELOCITY = slice(0, 3), slice(3, 3 + BIAS_COUNT), slice(3 + BIAS_COUNT, 6 + BIAS_COUNT)
STATE_SIZE = 6 + BIAS_COUNT
"""The number of estimated states; the map's coordinates follow them as consider states."""

_SPEED_OFFSET = BIAS.start + 5
_BIAS_DRIFT = np.diag(np.r_[0, 0, 0, BIAS_PRIOR_STD**2 / CONFIG.bias_drift_time_s, 0, 0, 0])
"""The process noise of the biases, per second."""
_ODOMETRY_VELOCITY_NOISE = np.diag(np.r_[np.zeros(VELOCITY.start), VELOCITY_PRIOR_STD**2 / 4])
"""The covariance of a velocity that is derived from one odometry increment."""
_ODOMETRY_GAP_COVARIANCE = np.diag(CONFIG.odometry_gap_std) ** 2
_IDENTITY = np.eye(STATE_SIZE)
_POSE_IDENTITY = np.eye(3)


class SchmidtFilter:
    """Estimates the base's pose, odometry biases and velocity."""

    def __init__(self, pose: Floats, motion: MotionModel, covariance: Floats) -> None:
        """`covariance` is that of the pose, the biases and the map's coordinates, in this order."""
        self.motion = motion
        self.previous_odometry_velocity: Floats | None = None
        """The velocity (3,) of the last odometry increment; None if the last step had none."""
        self._state = np.concatenate([pose, motion.bias, np.zeros(3)])
        size = len(covariance) + 3
        given_indices = np.r_[: VELOCITY.start, STATE_SIZE:size]
        self._covariance = np.zeros((size, size))
        self._covariance[np.ix_(given_indices, given_indices)] = covariance
        self._covariance[VELOCITY, VELOCITY] = np.diag(VELOCITY_PRIOR_STD**2)
        self._state_indices, self._block_indices = _build_point_indices(size)

    @classmethod
    def from_pose(
        cls, pose: Floats, covariance: Floats, motion: MotionModel, map_covariance: Floats
    ) -> "SchmidtFilter":
        """A filter whose initial pose error is independent of the map's error."""
        joint_covariance = np.zeros((VELOCITY.start + len(map_covariance),) * 2)
        joint_covariance[POSE, POSE] = covariance
        joint_covariance[BIAS, BIAS] = np.diag((BIAS_PRIOR_STD / 2) ** 2)
        joint_covariance[VELOCITY.start :, VELOCITY.start :] = map_covariance
        return cls(pose, motion, joint_covariance)

    @property
    def pose(self) -> Floats:
        return self._state[POSE].copy()

    @property
    def covariance(self) -> Floats:
        return self._covariance[POSE, POSE].copy()

    @property
    def base_velocity(self) -> Floats:
        """The velocity (3,) in the base frame."""
        return np.asarray(self._state[VELOCITY] @ build_rotation_matrix(self._state[2]))

    def set_velocity(self, velocity: Floats, variance: Floats) -> None:
        self._state[VELOCITY] = velocity
        self._covariance[VELOCITY] = self._covariance[:, VELOCITY] = 0
        self._covariance[VELOCITY, VELOCITY] = np.diag(variance)

    def handle_odometry_gap(self) -> None:
        """Reset the velocity and inflate the pose covariance after a clock or odometry jump."""
        self.set_velocity(np.zeros(3), VELOCITY_PRIOR_STD**2)
        self._covariance[POSE, POSE] += _ODOMETRY_GAP_COVARIANCE

    @property
    def speed_offset(self) -> tuple[float, float]:
        """The bias of the odometry's forward speed in m/s, and its variance."""
        return self._state.item(_SPEED_OFFSET), self._covariance.item(_SPEED_OFFSET, _SPEED_OFFSET)

    def add_speed_offset(self, offset: float, variance: float) -> None:
        self._state[_SPEED_OFFSET] += offset
        self._covariance[_SPEED_OFFSET, _SPEED_OFFSET] += variance

    def reset_biases(self) -> None:
        """Return to the motion model's biases, which no faulty odometry has affected."""
        self._state[BIAS] = self.motion.bias
        self._covariance[BIAS] = self._covariance[:, BIAS] = 0
        self._covariance[BIAS, BIAS] = np.diag(self.motion.bias_variance)

    def move_pose(self, pose: Floats, covariance: Floats) -> None:
        """Move to `pose` by a displacement whose error is independent, with `covariance` (3, 3)."""
        self._state[POSE] = pose
        self._covariance[POSE, POSE] += covariance

    def compute_prediction_variance(self, jacobian: Floats) -> Floats:
        """The variance (S, K) of S predictions per map point, from their Jacobian (S, K, 5)."""
        blocks = self._covariance.take(self._block_indices)
        return np.asarray(np.maximum(np.einsum("ski,kij,skj->sk", jacobian, blocks, jacobian), 0.0))

    def apply_pose_prior(self, pose: Floats, information: Floats) -> None:
        """Update with a measured pose (3,), whose information matrix (3, 3) may be singular."""
        cross_covariance = self._covariance[POSE]
        innovation_covariance = cross_covariance[:, POSE].dot(information) + _POSE_IDENTITY
        gain = information.dot(
            np.linalg.solve(innovation_covariance, cross_covariance[:, :STATE_SIZE])
        ).T
        self._apply_gain(gain, subtract_poses(pose, self._state[POSE]), cross_covariance)

    def predict_state(
        self, increment: Floats | None, dt_s: float, is_stationary: bool = False
    ) -> None:
        """Propagate by an odometry increment (3,), or at constant velocity if it is None.

        If `is_stationary`, the odometry's noise and biases per second do not apply.
        """
        if increment is None:
            displacement, transition, noise = self._linearize_constant_velocity(dt_s)
            self.previous_odometry_velocity = None
        else:
            displacement, transition, noise = self._linearize_odometry(
                increment, dt_s, is_stationary
            )
            self.previous_odometry_velocity = increment / dt_s
            self._state[VELOCITY] = displacement / dt_s
        self._state[POSE] += displacement
        self._state[2] = wrap_angle(self._state[2])
        rows = transition.dot(self._covariance[:STATE_SIZE])
        self._set_covariance_rows(rows, rows[:, :STATE_SIZE].dot(transition.T) + noise)

    def update_state(
        self, residual: Floats, jacobian: Floats, variance: Floats, point_indices: Ints
    ) -> None:
        """Update with M independent measurements, each of one map point.

        `jacobian` (M, 5) is by the pose and by the point; the other arguments are (M,).
        """
        state_indices = self._state_indices.take(point_indices, axis=0)
        cross_covariance = np.einsum(
            "mi,min->mn", jacobian, self._covariance.take(state_indices, axis=0)
        )
        innovation_covariance = np.einsum(
            "ami,mi->am", cross_covariance.take(state_indices, axis=1), jacobian
        )
        innovation_covariance.flat[:: len(residual) + 1] += variance
        self._apply_gain(
            np.linalg.solve(innovation_covariance, cross_covariance[:, :STATE_SIZE]).T,
            residual,
            cross_covariance,
        )

    def _linearize_constant_velocity(self, dt_s: float) -> tuple[Floats, Floats, Floats]:
        """The displacement (3,) in the map frame, the transition matrix and the process noise."""
        transition = _IDENTITY.copy()
        transition[POSE, VELOCITY] = dt_s * _POSE_IDENTITY
        velocity_noise = np.diag(self.motion.acceleration_noise * dt_s)
        noise = np.zeros((STATE_SIZE, STATE_SIZE))
        noise[POSE, POSE] = velocity_noise * dt_s**2
        noise[VELOCITY, VELOCITY] = velocity_noise
        noise[POSE, VELOCITY] = noise[VELOCITY, POSE] = velocity_noise * dt_s
        return self._state[VELOCITY] * dt_s, transition, noise

    def _linearize_odometry(
        self, increment: Floats, dt_s: float, is_stationary: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The displacement (3,) in the map frame, the transition matrix and the process noise."""
        moving_s, velocity_change = 0.0 if is_stationary else dt_s, None
        if self.previous_odometry_velocity is not None:
            velocity_change = increment / dt_s - self.previous_odometry_velocity
        corrected, bias_jacobian = correct_odometry(
            increment, moving_s, self._state[BIAS], velocity_change
        )
        rotation = build_rotation_matrix(self._state[2])
        displacement = rotation.dot(corrected)
        transition = _IDENTITY.copy()
        transition[0, 2], transition[1, 2] = -displacement[1], displacement[0]
        transition[POSE, BIAS] = rotation.dot(bias_jacobian)
        transition[VELOCITY] = 0
        variance = self.motion.compute_increment_variance(increment, moving_s)
        noise = _BIAS_DRIFT * dt_s + _ODOMETRY_VELOCITY_NOISE
        noise[POSE, POSE] = (rotation * (variance + CONFIG.min_increment_variance)).dot(rotation.T)
        return displacement, transition, noise

    def _apply_gain(self, gain: Floats, residual: Floats, cross_covariance: Floats) -> None:
        self._state += gain.dot(residual)
        self._state[2] = wrap_angle(self._state[2])
        rows = self._covariance[:STATE_SIZE] - gain.dot(cross_covariance)
        state_covariance = rows[:, :STATE_SIZE].copy()
        self._set_covariance_rows(rows, 0.5 * (state_covariance + state_covariance.T))

    def _set_covariance_rows(self, rows: Floats, state_covariance: Floats) -> None:
        rows[:, :STATE_SIZE] = state_covariance
        self._covariance[:STATE_SIZE], self._covariance[:, :STATE_SIZE] = rows, rows.T


@lru_cache(maxsize=2)
def _build_point_indices(size: int) -> tuple[Ints, Ints]:
    """Per map point, the indices (K, 5) of pose and point, and their flat block (K, 5, 5)."""
    state_indices = np.arange(STATE_SIZE, size, 2)[:, None] * [0, 0, 0, 1, 1] + [0, 1, 2, 0, 1]
    return state_indices, size * state_indices[:, :, None] + state_indices[:, None]
