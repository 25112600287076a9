"""Estimator outputs: poses, position fixes, trajectories and protection levels."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import wrap_angle
from mmloc_ros.core.settings import ALERT_LIMIT_M

UNKNOWN_YAW_VARIANCE = np.pi**2
"""An unknown heading is reported as 0 with this variance: a standard deviation of 180 degrees."""

MAX_GAP_S = 0.5
"""By default, a trajectory is not interpolated over a longer interval."""

INTEGRITY_RISK = 1e-3
"""The maximum probability that the position error exceeds the protection level."""

PROTECTION_NIS = -2 * float(np.log(INTEGRITY_RISK))
"""The squared Mahalanobis distance at the protection level."""

MIN_COVERING_WEIGHT = 1 / PROTECTION_NIS
"""With this weight on the square of a shift, the protection level is as large as the shift."""

HEADING_ALERT_LIMIT_RAD = math.radians(30)
"""The maximum protection level of a usable heading: 0.5 m of lateral error for each metre."""

_HEADING_QUANTILE = NormalDist().inv_cdf(1 - INTEGRITY_RISK / 2)


def compute_protection_level(covariance: Floats) -> Floats:
    """The radii (...,) in metres that the position error exceeds with at most INTEGRITY_RISK.

    `covariance` is (..., 2, 2) or (..., 3, 3), position first; NaN propagates. The radius is the
    semi-major axis of the Gaussian's confidence ellipse. That is exact for an isotropic
    covariance, and at most 13% too large for any other.
    """
    xx, xy, yy = covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    max_eigenvalue = (xx + yy) / 2 + np.hypot((xx - yy) / 2, xy)
    return np.asarray(np.sqrt(PROTECTION_NIS * np.maximum(max_eigenvalue, 0)))


@dataclass(frozen=True)
class Estimate:
    """The base's pose (3,) in the map frame, its covariance (3, 3), and the method's name."""

    time_s: float
    pose: Floats
    covariance: Floats
    source: str

    @property
    def protection_level_m(self) -> float:
        """The radius that the position error exceeds with a probability under INTEGRITY_RISK."""
        return float(compute_protection_level(self.covariance))

    @property
    def has_usable_heading(self) -> bool:
        """Whether the heading's protection level is within HEADING_ALERT_LIMIT_RAD."""
        return bool(self.covariance[2, 2] <= (HEADING_ALERT_LIMIT_RAD / _HEADING_QUANTILE) ** 2)

    def is_within_limit(self, alert_limit_m: float = ALERT_LIMIT_M) -> bool:
        """Whether the position may be used without its covariance."""
        return self.protection_level_m <= alert_limit_m


@dataclass(frozen=True)
class PositionFix:
    """Position hypotheses, most likely first: xy (H, 2), covariance (H, 2, 2), log_weight (H,).

    `correlated_error_fraction` is the systematic part of the covariance, which averaging cannot
    reduce. `correlation_length` is that of a position-dependent error, in consecutive fixes.
    """

    xy: Floats
    covariance: Floats
    log_weight: Floats
    source: str
    correlated_error_fraction: float = 0.25
    correlation_length: float = 4.0

    @property
    def total_variance_m2(self) -> float:
        """The trace of the most likely hypothesis's covariance."""
        return float(self.covariance[0, 0, 0] + self.covariance[0, 1, 1])


@dataclass(frozen=True)
class Trajectory:
    """Poses (N, 3) at increasing times (N,)."""

    time_s: Floats
    poses: Floats

    def interpolate_poses(self, time_s: Floats, max_gap_s: float = MAX_GAP_S) -> Floats:
        """Interpolated poses (M, 3); NaN outside the trajectory and in gaps over `max_gap_s`."""
        tolerance_s = 1e-5
        after = np.clip(np.searchsorted(self.time_s, time_s - tolerance_s), 0, len(self.time_s) - 1)
        is_exact = np.abs(self.time_s[after] - time_s) <= tolerance_s
        before = np.where(is_exact, after, np.maximum(after - 1, 0))
        gap_s = self.time_s[after] - self.time_s[before]
        fraction = (time_s - self.time_s[before]) / np.maximum(gap_s, tolerance_s)
        increment = self.poses[after] - self.poses[before]
        increment[:, 2] = wrap_angle(increment[:, 2])
        poses = self.poses[before] + fraction[:, None] * increment
        poses[:, 2] = wrap_angle(poses[:, 2])
        is_valid = is_exact | ((fraction >= 0) & (fraction <= 1) & (gap_s <= max_gap_s))
        return np.asarray(np.where(is_valid[:, None], poses, np.nan))
