"""The motion model: biased, noisy odometry, or nearly constant velocity without odometry."""

import math
from dataclasses import dataclass, field

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import build_rotation_matrix, compute_norm

BIAS_PRIOR_STD = np.array([0.03, 0.06, 0.02, 0.003, 0.005, 0.005, 0.02, 0.015, 0.015])
"""Prior standard deviations of the odometry biases: log scale, angle between heading and travel
(rad), rotation scale error, yaw drift per second (rad/s) and per metre (rad/m), speed offset
(m/s), delay relative to the sensors (s), and the lever arm (m, m) from the odometry's centre of
rotation to the tracked frame."""
BIAS_COUNT = len(BIAS_PRIOR_STD)
SKEW, DELAY, LEVER_ARM = slice(1, 2), slice(6, 7), slice(7, 9)

VELOCITY_PRIOR_STD = np.array([1.0, 1.0, 1.0])
"""Prior standard deviations of the velocity (m/s, m/s, rad/s)."""


def _create_default_odometry_noise() -> Floats:
    return np.array([[1e-4, 6e-4, 2e-5], [3e-5, 3e-4, 2e-5], [1e-4, 3e-4, 3e-4]])


@dataclass(frozen=True)
class MotionModel:
    """One robot's motion parameters. The defaults are initial values for their estimation.

    bias (BIAS_COUNT,): as in `BIAS_PRIOR_STD`, and `bias_prior_std` their prior in use.
    bias_information, bias_gradient: the likelihoods of the SKEW, the DELAY and the LEVER_ARM, each
    on its own and in information form.
    odometry_noise (3, 3): forward, lateral and yaw variance (rows) per second, metre and radian
    (columns).
    acceleration_noise (3,): variance per second of the x, y and yaw velocity, without odometry.
    """

    bias: Floats = field(default_factory=lambda: np.zeros(BIAS_COUNT))
    odometry_noise: Floats = field(default_factory=_create_default_odometry_noise)
    acceleration_noise: Floats = field(default_factory=lambda: np.array([0.25, 0.25, 1.0]))
    bias_prior_std: Floats = field(default_factory=BIAS_PRIOR_STD.copy)
    bias_information: Floats = field(default_factory=lambda: np.zeros((BIAS_COUNT, BIAS_COUNT)))
    bias_gradient: Floats = field(default_factory=lambda: np.zeros(BIAS_COUNT))

    @property
    def bias_variance(self) -> Floats:
        """The variance (BIAS_COUNT,) that a filter assumes for `bias` where it has no posterior."""
        return (self.bias_prior_std / 2) ** 2

    def compute_increment_variance(self, increments: Floats, dt_s: Floats | float) -> Floats:
        """The variances (..., 3) of odometry increments (..., 3)."""
        return np.asarray(compute_noise_regressors(increments, dt_s).dot(self.odometry_noise.T))


def compute_noise_regressors(increments: Floats, dt_s: Floats | float) -> Floats:
    """The duration, distance and absolute rotation (..., 3) of odometry increments (..., 3)."""
    regressors = np.empty(increments.shape)
    regressors[..., 0] = dt_s
    regressors[..., 1] = compute_norm(increments)
    regressors[..., 2] = np.abs(increments[..., 2])
    return regressors


def correct_odometry(
    increments: Floats, dt_s: Floats | float, bias: Floats, velocity_change: Floats | None = None
) -> tuple[Floats, Floats]:
    """Bias-corrected increments (..., 3), and their Jacobian (..., 3, BIAS_COUNT) by `bias`.

    `velocity_change` (..., 3) is each increment's velocity minus that of the previous one.
    """
    # The log scale and the skew angle act as a similarity transform; the other biases are linear.
    similarity = build_rotation_matrix(bias[1])
    similarity[:2] *= math.exp(bias[0])
    transformed = increments.dot(similarity.T)
    jacobian = np.zeros((*increments.shape, BIAS_COUNT))
    jacobian[..., :2, 0] = transformed[..., :2]
    jacobian[..., 0, 1] = -transformed[..., 1]
    jacobian[..., 1, 1] = transformed[..., 0]
    jacobian[..., 2, 2] = increments[..., 2]
    jacobian[..., 2, 3] = dt_s
    jacobian[..., 2, 4] = increments[..., 0]
    jacobian[..., 0, 5] = dt_s
    if velocity_change is not None:
        jacobian[..., 6] = velocity_change
    rotation_rad = increments[..., 2]
    jacobian[..., 0, 7] = jacobian[..., 1, 8] = np.cos(rotation_rad) - 1
    jacobian[..., 1, 7] = np.sin(rotation_rad)
    jacobian[..., 0, 8] = -jacobian[..., 1, 7]
    return transformed + jacobian[..., 2:] @ bias[2:], jacobian
