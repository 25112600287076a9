"""Tuning constants of the sensor-independent estimators."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EstimationConfig:
    """Thresholds of the filter, the pose chain, position fixes and pose hints."""

    bias_drift_time_s: float = 36_000
    """A bias may drift by its prior standard deviation in ten hours of wear and load."""
    odometry_gap_std: tuple[float, float, float] = (0.2, 0.2, 0.15)
    """The displacement (m, m, rad) across a clock jump or an odometry reset."""
    min_increment_variance: float = 1e-8
    """Added per step (m^2, rad^2), so that a stationary robot's covariance stays positive."""

    max_interval_without_odometry_s: float = 5.0
    """Over a longer interval, the constant-velocity model does not constrain the pose."""
    uncorrected_variance_factor: float = 4.0
    """On the default noise of an increment of slipping wheels, to which no bias is applied."""
    scale_baseline_count: int = 12
    """Rows per baseline of the scale estimate, so that pose noise is negligible."""
    min_correction_m: float = 0.1
    correction_gate: float = 25
    """A filter correction is redistributed if it exceeds `min_correction_m` and this NIS."""
    max_correction_row_count: int = 100

    fix_gate: float = 40.0
    """The squared Mahalanobis distance beyond which a position fix contradicts the track."""
    prediction_weight: float = 0.97
    """Of the hypothesis weights given a predicted position, against `unaided_weight`."""
    unaided_weight: float = 1e-6
    min_hypothesis_probability: float = 0.01
    """A prediction cannot select a hypothesis that the fix alone finds less probable."""

    hint_gate: float = 9.2
    """The 99% quantile of the chi-squared distribution with two degrees of freedom."""
    hint_snapshot_count: int = 50
    """A pose hint expires after this many snapshots."""


CONFIG = EstimationConfig()
