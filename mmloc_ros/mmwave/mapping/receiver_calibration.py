"""Estimation of the receiver's noise, clutter rate, field of view and angular resolution."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import TAU, wrap_angle
from mmloc_ros.mmwave.sensor.association import Associations
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import Linearization
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel


@dataclass(frozen=True)
class ReceiverCalibrationConfig:
    """Priors and limits of the receiver's parameters."""

    angle_std_limits_rad: tuple[float, float] = (math.radians(0.1), 0.4)
    min_mapping_angle_std_rad: float = math.radians(0.7)
    """While the map is incomplete, the gates must admit anchors that have not converged."""
    merged_path_bias_fraction: float = 0.1
    """An unresolved weaker path shifts a detection by about this fraction of the resolution."""
    anchor_extent_limits_m: tuple[float, float] = (0.001, 0.3)
    min_resolution_probability: float = 0.9
    """Detections closer to a stronger one than this implies are left out of the noise estimate."""
    prior_detection_count: float = 3.0
    min_degrees_of_freedom: float = 20.0
    """Above this, the receiver counts as calibrated."""
    prior_clutter_count: float = 2.0
    min_clutter_rate: float = 0.05
    power_std_inflation: float = 1.15
    min_power_std_db: float = 1.5
    max_autocorrelation_lag: int = 10
    max_normalized_residual: float = 2.0
    """Limits the influence of outliers on the autocorrelation."""
    min_detection_count: int = 50
    """Needed to estimate the field of view."""
    min_blind_sector_rad: float = math.radians(30)
    min_half_field_of_view_rad: float = 0.5
    min_separation_count: int = 100
    separation_quantiles: tuple[float, float] = (0.03, 0.09)
    """Extrapolated to quantile 0, they give the resolution."""


CONFIG = ReceiverCalibrationConfig()


def estimate_receiver_noise(
    receiver: ReceiverModel,
    detections: DetectionBatch,
    prediction: Linearization,
    associations: Associations,
    pose_variance: Floats,
    fading_std_db: float,
    is_map_complete: bool,
) -> ReceiverModel:
    """Return receiver with the noise and the clutter rate that the associations imply.

    pose_variance (S, K) is the variance of the fitted azimuths. fading_std_db is NaN if unknown.
    """
    weight, residual_rad, squared_residual = associations.compute_residual_moments()
    variance = prediction.compute_noise_variance(receiver)
    is_resolved = weight > CONFIG.min_resolution_probability * associations.anchor_probability
    weight = np.where(is_resolved, weight, 0)
    observed = weight * squared_residual / variance
    leverage = pose_variance / (variance * receiver.autocorrelation_factor)
    expected = weight * np.maximum(1 - leverage, 0)

    angular_fraction = receiver.angle_std_rad**2 / variance
    angle_std_rad = receiver.angle_std_rad * _estimate_std_ratio(
        observed, expected, angular_fraction
    )
    anchor_extent_m = receiver.anchor_extent_m * _estimate_std_ratio(
        observed, expected, 1 - angular_fraction
    )
    min_std_rad, max_std_rad = CONFIG.angle_std_limits_rad
    if not is_map_complete or not detections.is_redundant:
        min_std_rad = CONFIG.min_mapping_angle_std_rad
    min_std_rad = max(min_std_rad, CONFIG.merged_path_bias_fraction * receiver.resolution_rad)

    power_std_db = receiver.power_std_db
    if not np.isnan(fading_std_db):
        power_std_db = max(CONFIG.power_std_inflation * fading_std_db, CONFIG.min_power_std_db)
    has_enough_data = bool(expected.sum() > CONFIG.min_degrees_of_freedom)
    return replace(
        receiver,
        angle_std_rad=float(np.clip(angle_std_rad, min_std_rad, max_std_rad)),
        anchor_extent_m=float(np.clip(anchor_extent_m, *CONFIG.anchor_extent_limits_m)),
        autocorrelation_factor=_estimate_autocorrelation_factor(
            detections, weight / variance, residual_rad
        ),
        clutter_rate=_estimate_clutter_rate(detections, associations),
        power_std_db=power_std_db,
        is_calibrated=receiver.is_calibrated or has_enough_data,
    )


def estimate_receiver_limits(receiver: ReceiverModel, detections: DetectionBatch) -> ReceiverModel:
    """Return receiver with the field of view and the angular resolution that detections show."""
    azimuth_rad = np.sort(detections.azimuth_rad[detections.is_valid])
    if len(azimuth_rad) < CONFIG.min_detection_count:
        return receiver
    gaps_rad = np.diff(azimuth_rad, append=azimuth_rad[0] + TAU)
    blind_sector_rad = gaps_rad.max() if gaps_rad.max() > CONFIG.min_blind_sector_rad else 0.0
    boresight_rad = wrap_angle(azimuth_rad[gaps_rad.argmax()] + blind_sector_rad / 2 + np.pi)
    half_view_rad = max(np.pi - blind_sector_rad / 2, CONFIG.min_half_field_of_view_rad)
    return replace(
        receiver,
        boresight_rad=float(boresight_rad),
        half_field_of_view_rad=float(half_view_rad),
        resolution_rad=_estimate_resolution_rad(detections),
    )


def _estimate_resolution_rad(detections: DetectionBatch) -> float:
    """Almost no separations are below the resolution; above it, their density is about uniform."""
    azimuth_rad = np.where(detections.is_valid, detections.azimuth_rad, np.nan)
    separations_rad = np.diff(np.sort(azimuth_rad, axis=2), axis=2)
    separations_rad = separations_rad[np.isfinite(separations_rad)]
    has_powers = np.isfinite(detections.power_db).any()
    if len(separations_rad) <= CONFIG.min_separation_count or not has_powers:
        return 0.0
    low_rad, high_rad = np.quantile(separations_rad, CONFIG.separation_quantiles)
    return float(max(low_rad - (high_rad - low_rad) / 2, 0))


def _estimate_std_ratio(observed: Floats, expected: Floats, fraction: Floats) -> float:
    """Return the correction of the noise component that has this fraction (S, K) of the variance.

    observed and expected (S, K) are squared normalized residuals.
    """
    observed_sum = np.vdot(observed, fraction) + CONFIG.prior_detection_count
    expected_sum = np.vdot(expected, fraction) + CONFIG.prior_detection_count
    return float(np.sqrt(observed_sum / expected_sum))


def _estimate_clutter_rate(detections: DetectionBatch, associations: Associations) -> float:
    """Return the mean number of clutter detections per detected access point and keyframe."""
    clutter_count = associations.compute_clutter_probability(detections).sum()
    scan_count = detections.is_valid.any(axis=2).sum()
    rate = float((clutter_count + CONFIG.prior_clutter_count) / (scan_count + 1))
    return max(rate, CONFIG.min_clutter_rate)


def _estimate_autocorrelation_factor(
    detections: DetectionBatch, information: Floats, residual_rad: Floats
) -> float:
    """Return the variance of a mean of successive azimuths, over that for independent errors.

    It is the integrated autocorrelation of each anchor's residuals (S, K) over the keyframes.
    """
    limit = CONFIG.max_normalized_residual
    normalized = np.clip(np.sqrt(information) * residual_rad, -limit, limit)
    normalized = detections.sum_by_snapshot(normalized)
    sum_of_squares = float(np.vdot(normalized, normalized))
    lags = range(1, CONFIG.max_autocorrelation_lag + 1)
    autocovariance = sum(float(np.vdot(normalized[lag:], normalized[:-lag])) for lag in lags)
    significance_threshold = 2 * np.sqrt(len(lags) * sum_of_squares)
    return 1 + 2 * max(autocovariance - significance_threshold, 0.0) / (sum_of_squares + 1)
