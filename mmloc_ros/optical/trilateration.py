"""`trilateration`: each DC strength gives a range, under a model without reflections."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.channel.optical import PHOTODIODE_AREA_M2, OpticalRoom
from mmloc_ros.channel.optical_pulse import WINDOW_S, Pulse
from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.optical.config import CALIBRATION, ESTIMATION


@dataclass(frozen=True)
class RangingModel:
    """Each photodiode's (Q,) strength is `nadir_current_a * cos(angle) ** cosine_exponent`.

    Its error has an additive part, `noise_std_a`, and a proportional part, `relative_error`.
    """

    nadir_current_a: Floats
    cosine_exponent: Floats
    noise_std_a: Floats
    relative_error: float


def create_nominal_ranging(room: OpticalRoom) -> RangingModel:
    """Return the direct-path model that the site gives without calibration."""
    nadir_a = (
        Pulse(room.site.optical).charge_c / WINDOW_S * PHOTODIODE_AREA_M2 / (np.pi * room.rise_m**2)
    )
    ones = np.ones(len(room.photodiodes))
    return RangingModel(
        nadir_a * ones, 4 * ones, np.zeros_like(ones), ESTIMATION.uncalibrated_strength_error
    )


def fit_ranging(room: OpticalRoom, strength_a: Floats, xy: Floats) -> RangingModel:
    """Fit each photodiode's gain and Lambertian order to `strength_a` (N, Q) at `xy` (N, 2)."""
    gain, distance_m = room.compute_direct_paths(xy)
    is_detected = (gain > 0) & (strength_a > 0)
    nominal = create_nominal_ranging(room)
    nadir_a = nominal.nadir_current_a.copy()
    exponent = nominal.cosine_exponent.copy()
    is_fitted = np.zeros(len(exponent), dtype=bool)
    for index in np.flatnonzero(is_detected.sum(axis=0) >= CALIBRATION.min_ranging_label_count):
        rows = is_detected[:, index]
        log_cosine = np.log(room.rise_m / distance_m[rows, index])
        intercept, slope = _fit_power_law(log_cosine, strength_a[rows, index])
        if 1 < slope < 100:
            nadir_a[index] = np.exp(intercept)
            exponent[index] = slope
            is_fitted[index] = True
    if not is_fitted.any():
        return nominal
    expected_a = (nadir_a * (room.rise_m / distance_m) ** exponent)[is_detected & is_fitted]
    noise_a, error = _fit_noise(expected_a, strength_a[is_detected & is_fitted] - expected_a)
    return RangingModel(nadir_a, exponent, np.where(is_fitted, noise_a, nadir_a), error)


def _fit_power_law(log_cosine: Floats, measured_a: Floats) -> Floats:
    """Fit strengths (K,) to exp(intercept + slope * log_cosine). Return (intercept, slope)."""
    terms = np.column_stack([np.ones(len(measured_a)), log_cosine])
    fitted_a = measured_a
    for _ in range(CALIBRATION.ranging_iteration_count):
        # Gauss-Newton on the strengths. The first step is a weighted line through their logs.
        right_hand_side = fitted_a * np.log(fitted_a) + measured_a - fitted_a
        coefficients = np.linalg.lstsq(fitted_a[:, None] * terms, right_hand_side, rcond=None)[0]
        fitted_a = np.exp(terms @ coefficients)
    return np.asarray(coefficients)


def _fit_noise(expected_a: Floats, residual_a: Floats) -> tuple[float, float]:
    """Return the maximum-likelihood additive and proportional errors of `residual_a` (K,)."""
    crossovers_a = np.median(expected_a) * np.geomspace(0.1, 30, 25)
    variance_shapes = crossovers_a[:, None] ** 2 + expected_a**2
    squared_errors = (residual_a**2 / variance_shapes).mean(axis=1) + 1e-12
    best = np.log(variance_shapes * squared_errors[:, None]).sum(axis=1).argmin()
    error = float(np.sqrt(squared_errors[best]))
    return error * float(crossovers_a[best]), error


def solve_linear_trilateration(
    room: OpticalRoom, ranging: RangingModel, strength_a: Floats
) -> Floats:
    """Return the paper's closed-form positions (N, 2) for strengths (N, Q); NaN for none."""
    is_detected = strength_a > 0
    strength_a = np.where(is_detected, strength_a, 1.0)
    squared_m2 = room.rise_m**2 * (ranging.nadir_current_a / strength_a) ** (
        2 / ranging.cosine_exponent
    )
    std_a = np.hypot(ranging.noise_std_a, ranging.relative_error * strength_a)
    weight = np.where(is_detected, strength_a / (squared_m2 * std_a), 0.0)
    # With the position's squared norm as a third unknown, the circle equations are linear.
    centre = room.photodiodes.mean(axis=0)
    photodiode_xy = room.photodiodes - centre
    matrix = weight[..., None] * np.column_stack([-2 * photodiode_xy, np.ones(len(photodiode_xy))])
    right_hand_side = weight * (squared_m2 - (photodiode_xy**2).sum(axis=1))
    xy = centre + (np.linalg.pinv(matrix) @ right_hand_side[..., None])[:, :2, 0]
    return np.asarray(np.where((np.linalg.matrix_rank(matrix) == 3)[:, None], xy, np.nan))


def trilaterate(room: OpticalRoom, ranging: RangingModel, strength_a: Floats) -> PositionFix | None:
    """Solve for strengths (Q,), NaN where missing, in closed form and then by Gauss-Newton."""
    xy = solve_linear_trilateration(room, ranging, strength_a[None])[0]
    is_detected = strength_a > 0
    if np.isnan(xy).any():
        return None
    weight = 1 / np.hypot(ranging.noise_std_a, ranging.relative_error * strength_a)[is_detected]
    for _ in range(ESTIMATION.trilateration_iteration_count):
        offset = xy - room.photodiodes[is_detected]
        squared_m2 = (offset**2).sum(axis=1) + room.rise_m**2
        predicted = (
            weight
            * ranging.nadir_current_a[is_detected]
            * (room.rise_m**2 / squared_m2) ** (ranging.cosine_exponent[is_detected] / 2)
        )
        jacobian = (
            -(predicted * ranging.cosine_exponent[is_detected] / squared_m2)[:, None] * offset
        )
        residual = weight * strength_a[is_detected] - predicted
        covariance = np.linalg.inv(jacobian.T @ jacobian + 0.01 * np.eye(2))
        xy = xy + np.clip(covariance @ jacobian.T @ residual, -0.5, 0.5)
    covariance *= max(residual @ residual / (is_detected.sum() - 2), 1)
    if not np.trace(covariance) < ESTIMATION.max_trilateration_std_m**2:
        return None
    return PositionFix(xy[None], covariance[None], np.zeros(1), "trilateration")
