"""Joint Gauss-Newton optimization of the calibration and the sample positions.

Positions are independent given the calibration, so each is eliminated by a 2 x 2 Schur complement.
A label is a prior on its position. An exact label fixes it. A mmWave label only selects among
mirror solutions, and the CIR then determines the position far more precisely.
"""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.optical.calibration import OpticalCalibration
from mmloc_ros.optical.config import CALIBRATION
from mmloc_ros.optical.noise import OpticalNoiseModel, WeightedCirs
from mmloc_ros.optical.response import CirModel
from mmloc_ros.optical.response_table import ResponseTable
from mmloc_ros.optical.samples import OpticalSamples
from mmloc_ros.optical.search import (
    CirGridSearch,
    compute_residual_rows,
    regularize_normal_matrices,
    run_gauss_newton,
)


@dataclass(frozen=True)
class JointSolution:
    """The calibration with its posterior covariance, and the inliers' residual deviation (Q,)."""

    calibration: OpticalCalibration
    residual_a: Floats


def optimize_jointly(
    table: ResponseTable,
    prior: OpticalCalibration,
    samples: OpticalSamples,
    channel_mask: Bools,
    noise_bound_a: Floats,
) -> JointSolution:
    """Fit from `prior` to the channels in `channel_mask` (N, Q), with annealed noise (Q,)."""
    noise = OpticalNoiseModel(table.pulse, samples.delay_s)
    label_information = _compute_label_information(samples)
    labels = np.nan_to_num(samples.xy)
    xy = labels.copy()
    parameters = np.zeros(prior.covariance_sqrt.shape[1])
    all_rows = np.arange(len(samples))
    noise_bound_a = np.where(np.isfinite(noise_bound_a), noise_bound_a, 0)
    noise_a = np.maximum(
        noise_bound_a,
        CALIBRATION.initial_noise_fraction
        * np.median(samples.current_a[channel_mask].max(axis=-1)),
    )

    for round_index in range(CALIBRATION.annealing_round_count):
        cirs = noise.weight_cirs(samples.current_a, channel_mask, noise_a, prior.is_leading_edge)
        if not samples.has_label.all() and round_index < CALIBRATION.annealing_round_count - 1:
            annealed = replace(
                prior.apply_step(parameters),
                covariance_sqrt=prior.covariance_sqrt / CALIBRATION.annealing_factor**round_index,
            )
            searched_xy = _search_positions(
                CirModel(table, annealed, samples.delay_s), cirs, ~samples.has_label
            )
            xy = np.where(np.isfinite(searched_xy), searched_xy, xy)
        for _ in range(CALIBRATION.iterations_per_round):
            cir_model = CirModel(table, prior.apply_step(parameters), samples.delay_s)
            rows = compute_residual_rows(cir_model, cirs, all_rows, xy)
            costs = (rows[:, :, 0] ** 2).sum(axis=-1)
            weights = _compute_robust_weights(costs, channel_mask, len(samples.delay_s))
            position_step, parameter_step, information = _solve_step(
                rows, weights, label_information, labels - xy, parameters
            )
            xy += position_step
            parameters += parameter_step

        residual_a = _estimate_residual_std(
            rows, cirs, weights == 1, samples.has_exact_label, len(parameters)
        )
        target_a = noise_bound_a if prior.is_leading_edge else residual_a
        noise_a = np.maximum(target_a, noise_a / CALIBRATION.annealing_factor)

    root = prior.covariance_sqrt @ np.linalg.cholesky(np.linalg.inv(information))
    return JointSolution(replace(prior.apply_step(parameters), covariance_sqrt=root), residual_a)


def _solve_step(
    rows: Floats,
    weights: Floats,
    label_information: Floats,
    label_offsets: Floats,
    parameters: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Return the bounded steps of the positions (N, 2) and parameters (R,), and information (R, R).

    The parameters are whitened, so their prior is a standard normal distribution.
    """
    normal = regularize_normal_matrices(
        np.einsum("nq,nqab->nab", weights, rows @ rows.swapaxes(-1, -2))
    )
    normal[:, 1:3, 0] += (label_information @ label_offsets[..., None])[..., 0]
    normal[:, 1:3, 1:3] += label_information + np.eye(2)

    solved = np.linalg.solve(normal[:, 1:3, 1:3], normal[:, 1:3])
    reduced = (normal[:, 3:] - normal[:, 3:, 1:3] @ solved).sum(axis=0)
    information = reduced[:, 3:] + np.eye(len(parameters))
    parameter_step = np.linalg.solve(information, reduced[:, 0] - parameters)
    parameter_step /= max(1.0, np.abs(parameter_step).max() / 2)
    position_step = solved[:, :, 0] - solved[:, :, 3:] @ parameter_step
    max_step_m = CALIBRATION.max_position_step_m
    position_step = (
        position_step * (max_step_m / np.maximum(compute_norm(position_step), max_step_m))[:, None]
    )
    return position_step, parameter_step, information


def _estimate_residual_std(
    rows: Floats, cirs: WeightedCirs, is_inlier: Bools, has_exact_label: Bools, parameter_count: int
) -> Floats:
    """Return the inliers' (N, Q) residual standard deviation (Q,), corrected for the fit."""
    value_count = is_inlier.sum() * rows.shape[-1]
    free_position_count = (is_inlier.any(axis=1) & ~has_exact_label).sum()
    degrees_of_freedom = max(value_count - 2.0 * free_position_count - parameter_count, 1.0)
    squares = ((rows[:, :, 0] / np.maximum(cirs.weight, 1e-300)) ** 2).mean(axis=-1)
    variance = np.where(is_inlier, squares, 0.0).sum(axis=0) / np.maximum(is_inlier.sum(axis=0), 1)
    residual_a = np.sqrt(variance * value_count / degrees_of_freedom)
    return np.asarray(np.where(is_inlier.any(axis=0), residual_a, residual_a.max()))


def _search_positions(cir_model: CirModel, cirs: WeightedCirs, cir_mask: Bools) -> Floats:
    """Return the best position (N, 2) of each CIR in `cir_mask` (N,), and NaN for the others."""
    cir_index, starts = CirGridSearch(cir_model).find_starts(cirs)
    minima = run_gauss_newton(
        cir_model, cirs, cir_index[cir_mask[cir_index]], starts[cir_mask[cir_index]]
    )
    xy = np.full((len(cir_mask), 2), np.nan)
    best = minima.select_best()
    xy[minima.cir_index[best]] = minima.xy[best]
    return xy


def _compute_label_information(samples: OpticalSamples) -> Floats:
    """Return each label's information (N, 2, 2), divided among labels with correlated errors."""
    is_correlated = (
        np.abs(samples.time_s[:, None] - samples.time_s) < CALIBRATION.label_correlation_time_s / 2
    )
    correlated_count = np.maximum((is_correlated & samples.has_label).sum(axis=1), 1)
    covariance = np.nan_to_num(samples.covariance) * correlated_count[:, None, None]
    information = np.linalg.inv(covariance + CALIBRATION.min_label_std_m**2 * np.eye(2))
    return np.asarray(np.where(samples.has_label[:, None, None], information, 0.0))


def _compute_robust_weights(costs: Floats, channel_mask: Bools, delay_count: int) -> Floats:
    """Return weights (N, Q): 1, or less for a channel whose cost is far above the median."""
    limit = (3 + 40 / delay_count) * max(float(np.median(costs[channel_mask])), 1e-12)
    return np.where(channel_mask, (limit / np.maximum(costs, limit)) ** 2, 0.0)
