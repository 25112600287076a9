"""Variance component estimation of the motion model's noise.

A variance is correct when the squared normalized residuals of its factors sum to their redundancy.
"""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.estimation.motion_factors import MotionFactors
from mmloc_ros.estimation.motion_model import MotionModel, compute_noise_regressors
from mmloc_ros.estimation.pose_chain import PoseChain


@dataclass(frozen=True)
class NoiseEstimationConfig:
    """Priors and limits of the variance updates."""

    max_squared_residual_ratio: float = 20.0
    """Outlier limit: no factor counts for more than this many nominal ones."""
    min_mean_redundancy: float = 1e-3
    pseudo_count: float = 0.1
    log_prior_weight: float = 0.7
    """Holds a variance near its default; the prior's standard deviation is 1.7 in the logarithm."""
    log_step_limits: tuple[float, float] = (-0.7, 1.5)
    soft_limit_factors: tuple[float, float, float] = (2.0, 4.0, np.inf)
    """Multiples of the default forward, lateral and yaw variances. A misplaced anchor resembles
    wheel slip, and a larger variance lets the poses follow the next misplaced anchor too."""
    soft_limit_weight: float = 30.0
    """The number of fully redundant factors that the soft limit is equivalent to."""


CONFIG = NoiseEstimationConfig()


def estimate_motion_noise(
    chain: PoseChain,
    motion_model: MotionModel,
    factors: MotionFactors,
    redundancy: Floats,
    limit_noise_growth: bool,
) -> MotionModel:
    """Return motion_model with its noise moved one step towards the maximum likelihood.

    redundancy is (N, 3). Set limit_noise_growth if the measurements that check the factors may be
    wrongly associated.
    """
    is_used = factors.uses_odometry_noise | factors.uses_acceleration_noise
    if not is_used.any():
        return motion_model
    mean_redundancy = np.maximum(redundancy[is_used].mean(axis=0), CONFIG.min_mean_redundancy)
    squared_residuals = np.minimum(
        factors.weight * factors.residual**2,
        CONFIG.max_squared_residual_ratio * np.maximum(redundancy, mean_redundancy),
    )
    defaults = MotionModel()

    rows = factors.uses_odometry_noise
    regressors = compute_noise_regressors(chain.increments[rows], chain.dt_s[rows])
    fractions = regressors[:, None] * motion_model.odometry_noise
    fractions /= fractions.sum(axis=2, keepdims=True)
    limit_factors = np.array(CONFIG.soft_limit_factors)[:, None]
    odometry_noise = _update_variances(
        motion_model.odometry_noise,
        defaults.odometry_noise,
        observed=np.einsum("nr,nrf->rf", squared_residuals[rows], fractions),
        expected=np.einsum("nr,nrf->rf", redundancy[rows], fractions),
        soft_limit=limit_factors * defaults.odometry_noise if limit_noise_growth else np.inf,
    )

    rows = factors.uses_acceleration_noise
    xy_pooling = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]])
    acceleration_noise = _update_variances(
        motion_model.acceleration_noise,
        defaults.acceleration_noise,
        observed=xy_pooling @ squared_residuals[rows].sum(axis=0),
        expected=xy_pooling @ redundancy[rows].sum(axis=0),
    )
    return replace(
        motion_model, odometry_noise=odometry_noise, acceleration_noise=acceleration_noise
    )


def _update_variances(
    variance: Floats,
    default: Floats,
    observed: Floats,
    expected: Floats,
    soft_limit: Floats | float = np.inf,
) -> Floats:
    """Take a damped Newton step in log(variance), from observed and expected sums of squares."""
    observed = observed + CONFIG.pseudo_count
    expected = np.maximum(expected, 0) + CONFIG.pseudo_count
    gradient = observed - expected + CONFIG.log_prior_weight * np.log(default / variance)
    curvature = np.maximum(observed, expected) / 2 + CONFIG.log_prior_weight
    variance = variance * np.exp(np.clip(gradient / curvature, *CONFIG.log_step_limits))
    shrinkage = CONFIG.soft_limit_weight / (CONFIG.soft_limit_weight + curvature)
    return np.asarray(variance / np.maximum(variance / soft_limit, 1) ** shrinkage)
