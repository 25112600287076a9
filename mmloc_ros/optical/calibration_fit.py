"""Fitting a calibration to samples, and validating it on them."""

from dataclasses import replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.optical.calibration import OpticalCalibration, create_prior_calibration
from mmloc_ros.optical.config import CALIBRATION
from mmloc_ros.optical.hypotheses import compute_squared_mahalanobis
from mmloc_ros.optical.joint_optimization import JointSolution, optimize_jointly
from mmloc_ros.optical.likelihood import MaximumLikelihoodEstimator
from mmloc_ros.optical.noise import OpticalNoiseModel, get_illuminated_channel_mask
from mmloc_ros.optical.response import CirModel
from mmloc_ros.optical.response_table import ResponseTable
from mmloc_ros.optical.samples import OpticalSamples
from mmloc_ros.optical.search import CirGridSearch, run_gauss_newton

_COVARIANCE_SCALES = np.geomspace(1, 400, 60)
_CHI2_90 = 4.605
"""The 90% quantile of the chi-squared distribution with two degrees of freedom."""
_CHUNK_SIZE = 100


def fit_calibration(
    table: ResponseTable, samples: OpticalSamples, is_leading_edge: bool, rng: np.random.Generator
) -> OpticalCalibration | None:
    """Return a calibration under which the model explains the samples, or None if none does."""
    noise_bound_a = OpticalNoiseModel(table.pulse, samples.delay_s).estimate_upper_bound(
        samples.current_a
    )
    samples = _select_usable_samples(table, samples, noise_bound_a)
    if len(samples.delay_s) == 1 and samples.has_label.sum() < CALIBRATION.min_sample_count:
        return None
    prior = create_prior_calibration(table, samples.delay_s, is_leading_edge)
    if len(samples) < CALIBRATION.min_sample_count:
        return prior
    training = samples.subsample(CALIBRATION.fit_sample_count, rng)
    validation = samples.subsample(CALIBRATION.validation_sample_count, rng)
    scan_samples = training.subsample(CALIBRATION.scan_sample_count, rng)

    for initial in (_scan_offset_and_gain(table, prior, scan_samples, noise_bound_a), prior):
        calibration = _fit_and_validate(table, initial, training, validation, noise_bound_a)
        if calibration is None:
            continue
        if table.group_count and not samples.has_label.any():
            # In a symmetric room the mirrored trajectory fits equally, with the walls swapped.
            with_prior = replace(
                calibration, reflectivity=prior.reflectivity, covariance_sqrt=prior.covariance_sqrt
            )
            if _is_ambiguous(table, with_prior, validation):
                return with_prior
        return calibration
    return None


def _select_usable_samples(
    table: ResponseTable, samples: OpticalSamples, noise_bound_a: Floats
) -> OpticalSamples:
    """Keep the samples that constrain the calibration; only labelled ones if they are many."""
    counts = get_illuminated_channel_mask(samples.current_a, noise_bound_a).sum(axis=1)
    # Without a label or walls, only a redundant photodiode can reveal wrong ranges.
    samples = samples[counts >= np.where(samples.has_label | (table.group_count > 0), 1, 3)]
    if samples.has_label.sum() > max(len(samples) / 2, CALIBRATION.fit_sample_count / 3):
        return samples[samples.has_label]
    return samples


def _fit_and_validate(
    table: ResponseTable,
    initial: OpticalCalibration,
    training: OpticalSamples,
    validation: OpticalSamples,
    noise_bound_a: Floats,
) -> OpticalCalibration | None:
    """Optimize from `initial`. Return the calibration if it passes validation, else None."""
    channel_mask = get_illuminated_channel_mask(training.current_a, noise_bound_a)
    result = optimize_jointly(table, initial, training, channel_mask, noise_bound_a)
    calibration = _assign_noise(result, noise_bound_a, len(training))
    signal_a = np.sqrt(np.mean(training.current_a[channel_mask] ** 2))
    max_residual_a = np.hypot(
        CALIBRATION.noise_bound_margin * noise_bound_a, calibration.model_error_fraction * signal_a
    )
    validated = None
    if calibration.is_leading_edge or (result.residual_a < max_residual_a).all():
        validated = _validate_calibration(table, calibration, validation, noise_bound_a)
    has_exact_labels = validation.has_exact_label.sum() >= CALIBRATION.min_sample_count
    if validated is None and not calibration.is_leading_edge and has_exact_labels:
        tolerant = replace(
            calibration, model_error_fraction=CALIBRATION.labelled_model_error_fraction
        )
        return _validate_calibration(table, tolerant, validation, noise_bound_a)
    return validated


def _is_ambiguous(
    table: ResponseTable, calibration: OpticalCalibration, samples: OpticalSamples
) -> bool:
    """Whether too few samples have a fix whose best hypothesis has 99% of the weight."""
    fixes = _estimate_positions(table, calibration, samples)
    unambiguous_count = sum(1 for fix in fixes if fix and fix.log_weight[0] > -0.01)
    return unambiguous_count < CALIBRATION.min_unambiguous_fraction * len(fixes)


def _scan_offset_and_gain(
    table: ResponseTable, prior: OpticalCalibration, samples: OpticalSamples, noise_bound_a: Floats
) -> OpticalCalibration:
    """Shift `prior` to the common time offset and gain that fit best. Both may be far from it."""
    if samples.has_label.sum() >= CALIBRATION.min_sample_count / 2:
        samples = samples[samples.has_label]
        xy = samples.xy
        is_candidate = np.eye(len(samples), dtype=bool)
    else:
        xy = table.nodes[:: len(table.nodes) // CALIBRATION.scan_node_count + 1]
        is_candidate = np.ones((len(samples), len(xy)), dtype=bool)
    channel_mask = get_illuminated_channel_mask(samples.current_a, noise_bound_a)
    rows = np.arange(len(samples))
    current_a = np.where(channel_mask[..., None], samples.current_a, 0.0).reshape(len(samples), -1)

    def fit_gain(offset_s: float) -> tuple[float, OpticalCalibration]:
        shifted = replace(prior, time_offset_s=prior.time_offset_s + offset_s)
        model_a = CirModel(table, shifted, samples.delay_s).predict(xy)[:, :, 0]
        products = np.where(is_candidate, current_a @ model_a.reshape(len(xy), -1).T, 0.0)
        energies = channel_mask @ (model_a**2).sum(axis=-1).T + 1e-300
        match = (products / np.sqrt(energies)).argmax(axis=1)
        gain = np.median(products[rows, match] / energies[rows, match])
        if not 0 < gain < CALIBRATION.max_gain:
            return -np.inf, prior
        # One gain for all samples keeps the time offset distinguishable from a range.
        explained = np.where(is_candidate, 2 * gain * products - gain**2 * energies, -np.inf)
        fraction = np.median(explained.max(axis=1) / (current_a**2).sum(axis=1))
        return float(fraction), replace(shifted, log_gain=prior.log_gain + np.log(gain))

    step_count = 0
    if len(samples.delay_s) > 1:
        step_count = min(int(2 * CALIBRATION.max_time_offset_s / table.pulse.spread_s), 20)
    offsets_s = (step * table.pulse.spread_s / 2 for step in range(-step_count, step_count + 1))
    return max(map(fit_gain, offsets_s), key=lambda scored: scored[0])[1]


def _assign_noise(
    result: JointSolution, noise_bound_a: Floats, sample_count: int
) -> OpticalCalibration:
    """Set the calibration's noise, limited by the bound so that model error is not absorbed."""
    calibration = result.calibration
    if not calibration.is_leading_edge:
        max_noise_a = CALIBRATION.noise_bound_margin * noise_bound_a
        return replace(calibration, noise_std_a=np.minimum(result.residual_a, max_noise_a))
    scale = np.sqrt(max(sample_count / CALIBRATION.independent_edge_count, 1.0))
    noise_a = np.where(np.isfinite(noise_bound_a), noise_bound_a, noise_bound_a.min())
    return replace(
        calibration, noise_std_a=noise_a, covariance_sqrt=calibration.covariance_sqrt * scale
    )


def _validate_calibration(
    table: ResponseTable,
    calibration: OpticalCalibration,
    samples: OpticalSamples,
    noise_bound_a: Floats,
) -> OpticalCalibration | None:
    """Return the calibration inflated to cover the labels; None unless most samples give a fix."""
    min_photodiode_count = 1 if table.group_count else 2
    if len(samples.delay_s) == 1:
        min_photodiode_count = 3
    counts = get_illuminated_channel_mask(samples.current_a, noise_bound_a).sum(axis=1)
    solvable_count = int((counts >= min_photodiode_count).sum())
    estimates = _estimate_positions(table, calibration, samples)
    fixes = {row: fix for row, fix in enumerate(estimates) if fix is not None}
    if len(fixes) < max(CALIBRATION.min_explained_fraction * solvable_count, 1):
        return None

    is_complete = len(fixes) >= CALIBRATION.complete_explained_fraction * solvable_count
    is_trusted = is_complete or calibration.is_leading_edge or samples.has_exact_label.any()
    scale = 1.0 if is_trusted else CALIBRATION.incomplete_covariance_scale
    labelled_fixes = {row: fix for row, fix in fixes.items() if samples.has_label[row]}
    if len(labelled_fixes) >= CALIBRATION.min_sample_count:
        required = _find_covariance_scale(table, samples, labelled_fixes)
        limit = (
            CALIBRATION.max_covariance_scale
            if samples.has_exact_label.any()
            else _COVARIANCE_SCALES[-1]
        )
        if required > limit:
            return None
        scale = max(required, scale)
    return replace(calibration, explains_all_samples=is_complete, covariance_scale=scale)


def _find_covariance_scale(
    table: ResponseTable, samples: OpticalSamples, fixes: dict[int, PositionFix]
) -> float:
    """Return the smallest scale at which 90% of the labels lie in the 90% ellipse, or infinity."""
    # mmWave labels may understate their error. Where the CIRs are redundant, their residual is
    # the more sensitive test, and such labels get a margin.
    is_redundant = len(samples.delay_s) > 1 and (
        table.group_count > 0 or len(table.room.photodiodes) > 2
    )
    margin_m2 = np.where(
        ~samples.has_exact_label & is_redundant, CALIBRATION.label_margin_m**2, 0.0
    )
    distances = []
    for row, fix in fixes.items():
        label_covariance = samples.covariance[row] + margin_m2[row] * np.eye(2)
        covariance = _COVARIANCE_SCALES[:, None, None, None] * fix.covariance + label_covariance
        distances.append(
            compute_squared_mahalanobis(fix.xy - samples.xy[row], covariance).min(axis=1)
        )
    is_sufficient = np.quantile(distances, 0.9, axis=0) < _CHI2_90
    return float(_COVARIANCE_SCALES[is_sufficient].min(initial=np.inf))


def _estimate_positions(
    table: ResponseTable, calibration: OpticalCalibration, samples: OpticalSamples
) -> list[PositionFix | None]:
    estimator = MaximumLikelihoodEstimator(CirModel(table, calibration, samples.delay_s))
    return [estimator.estimate_position(current_a) for current_a in samples.current_a]


def refine_labels(cir_model: CirModel, samples: OpticalSamples) -> OpticalSamples:
    """Replace inexact and missing labels by optical fixes that are unambiguous and more precise."""
    calibration = cir_model.calibration
    if calibration.noise_std_a is None:
        return samples
    search = CirGridSearch(cir_model)
    noise = OpticalNoiseModel(cir_model.table.pulse, samples.delay_s)
    xy = samples.xy.copy()
    covariance = samples.covariance.copy()
    inexact_rows = np.flatnonzero(
        ~samples.has_exact_label
        & get_illuminated_channel_mask(samples.current_a, calibration.noise_std_a).any(axis=1)
    )
    for start in range(0, len(inexact_rows), _CHUNK_SIZE):
        rows = inexact_rows[start : start + _CHUNK_SIZE]
        chunk = samples[rows]
        channel_mask = get_illuminated_channel_mask(chunk.current_a, calibration.noise_std_a)
        cirs = noise.weight_cirs(
            chunk.current_a, channel_mask, calibration.noise_std_a, calibration.is_leading_edge
        )
        cir_index = np.flatnonzero(chunk.has_label)
        starts = chunk.xy[chunk.has_label]
        if not chunk.has_label.all():
            cir_rows, nodes = search.find_starts(cirs)
            is_unlabelled = ~chunk.has_label[cir_rows]
            cir_index = np.append(cir_index, cir_rows[is_unlabelled])
            starts = np.vstack([starts, nodes[is_unlabelled]])
        minima = run_gauss_newton(cir_model, cirs, cir_index, starts)
        best = minima.select_best(CALIBRATION.relabel_cost_margin)
        cir_rows = minima.cir_index[best]
        is_explained = (
            minima.cost[best] < 2 * channel_mask[cir_rows].sum(axis=1) * len(samples.delay_s) + 10
        )
        label_m2 = np.nan_to_num(np.trace(chunk.covariance[cir_rows], axis1=1, axis2=2), nan=0.01)
        fix_covariance = calibration.covariance_scale * minima.covariance[best]
        is_better = is_explained & (np.trace(fix_covariance, axis1=1, axis2=2) < label_m2)
        xy[rows[cir_rows[is_better]]] = minima.xy[best[is_better]]
        covariance[rows[cir_rows[is_better]]] = fix_covariance[is_better]
    return replace(samples, xy=xy, covariance=covariance)
