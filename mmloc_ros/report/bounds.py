"""Cramér-Rao bounds and ambiguity of a position estimate from one snapshot.

A bound is the covariance (N, 2, 2) at points `xy` (N, 2), given the true room. Where the position
is unobservable, its standard deviation is at least `UNOBSERVABLE_STD_M`.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from mmloc_ros.channel.optical_pulse import compute_sample_delays, compute_shot_noise_a
from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import TAU, compute_norm, to_angle, wrap_angle
from mmloc_ros.core.site import Site
from mmloc_ros.optical.calibration import create_prior_calibration
from mmloc_ros.optical.noise import WeightedCirs
from mmloc_ros.optical.response import CirModel
from mmloc_ros.optical.response_table import get_response_table
from mmloc_ros.optical.search import CirGridSearch, run_gauss_newton
from mmloc_ros.report.mmwave_bound import create_site_rays, radio_bound

UNOBSERVABLE_STD_M = 100.0


@dataclass(frozen=True)
class AmbiguityConfig:
    """Parameters of the search for alternative positions."""

    min_separation_stds: float = 6.0
    """In standard deviations of the bound. A nearer position is an ordinary estimation error."""
    min_mmwave_separation_m: float = 1.5
    min_optical_separation_m: float = 0.2
    heading_count: int = 144
    candidate_count: int = 8
    """The most similar positions, for which paths are associated one by one."""
    unmatched_cost: float = 16.0
    """An unmatched path costs as much as a residual of four standard deviations."""


CONFIG = AmbiguityConfig()


def compute_rmse_m(bound: Floats) -> Floats:
    """The root mean square errors (N,) of covariances `bound` (N, 2, 2)."""
    return np.asarray(np.sqrt(np.trace(bound, axis1=1, axis2=2)))


def radio_confusion(site: Site, xy: Floats, sigma_rad: float) -> Floats:
    """The approximate probability (N,) of confusing each point with a distant one among `xy`.

    Circular cross-correlation of smoothed angular spectra selects candidate points and headings.
    Each is then scored by nearest-neighbour association of the unlabelled paths, whose angles have
    the standard deviation `sigma_rad`.
    """
    rays = create_site_rays(site)
    azimuth_rad = to_angle(rays.xy - xy[:, None])
    is_visible = rays.compute_visibility(xy)
    is_same_ap = rays.source_index[:, None] == rays.source_index
    ap_indicator = np.eye(len(site.access_points))[rays.source_index]
    spectra = _compute_harmonics(azimuth_rad, is_visible, ap_indicator, sigma_rad)
    energy = 2 * (np.abs(spectra) ** 2).sum(axis=(0, 2)) - (np.abs(spectra[0]) ** 2).sum(axis=1)
    rmse_m = compute_rmse_m(radio_bound(site, xy, sigma_rad))
    separation_m = np.maximum(CONFIG.min_separation_stds * rmse_m, CONFIG.min_mmwave_separation_m)
    cost = np.full(len(xy), np.inf)
    for index, is_detected in enumerate(is_visible):
        distant = np.flatnonzero(compute_norm(xy - xy[index]) > separation_m[index])
        cross_spectrum = (spectra @ spectra[:, index, :, None].conj())[:, distant, 0].T
        correlation = CONFIG.heading_count * np.fft.irfft(cross_spectrum, CONFIG.heading_count)
        best = np.argsort(energy[distant] - 2 * correlation.max(axis=1))[: CONFIG.candidate_count]
        candidates = distant[best]
        heading_rad = -TAU / CONFIG.heading_count * correlation[best].argmax(axis=1)
        predicted_rad = azimuth_rad[candidates] - heading_rad[:, None]
        residual_rad = wrap_angle(predicted_rad[..., None] - azimuth_rad[index, is_detected])
        is_compatible = is_same_ap[:, is_detected] & is_visible[candidates, :, None]
        pair_cost = np.where(is_compatible, (residual_rad / sigma_rad) ** 2, np.inf)
        costs = _compute_association_costs(pair_cost, is_visible[candidates])
        cost[index] = costs.min(initial=np.inf)
    return _compute_error_probability(cost)


def optical_bound(site: Site, xy: Floats, sampling_rate_hz: float) -> Floats:
    """The bound (N, 2, 2) from the CIRs of one pulse, with shot noise and the nominal walls."""
    response = _create_response(site, sampling_rate_hz)
    batches = np.array_split(xy, len(xy) // 500 + 1)
    jacobian = np.concatenate([response.predict(batch)[:, :, 1:3] for batch in batches])
    jacobian = jacobian / compute_shot_noise_a(sampling_rate_hz)
    information = (jacobian @ jacobian.swapaxes(-1, -2)).sum(axis=1)
    information[~response.table.contains_points(xy)] = 0
    return np.asarray(np.linalg.inv(information + np.eye(2) / UNOBSERVABLE_STD_M**2))


def optical_confusion(site: Site, xy: Floats, sampling_rate_hz: float) -> Floats:
    """The probability (N,) that noisy CIRs fit the best distant position better than the truth."""
    response = _create_response(site, sampling_rate_hz)
    noise_a = compute_shot_noise_a(sampling_rate_hz)
    search = CirGridSearch(response)
    rmse_m = compute_rmse_m(optical_bound(site, xy, sampling_rate_hz))
    separation_m = np.maximum(CONFIG.min_separation_stds * rmse_m, CONFIG.min_optical_separation_m)
    cost = np.full(len(xy), np.inf)
    for rows in np.array_split(np.arange(len(xy)), len(xy) // 100 + 1):
        current_a = response.predict(xy[rows])[:, :, 0]
        is_used = np.ones(current_a.shape[:2], dtype=bool)
        observed = WeightedCirs(current_a, is_used, np.full_like(current_a, 1 / noise_a), None)
        minima = run_gauss_newton(response, observed, *search.find_starts(observed))
        point_index = rows[minima.cir_index]
        is_distant = compute_norm(minima.xy - xy[point_index]) > separation_m[point_index]
        np.minimum.at(cost, point_index[is_distant], minima.cost[is_distant])
    return _compute_error_probability(cost)


def _compute_harmonics(
    azimuth_rad: Floats, is_visible: Bools, ap_indicator: Floats, std_rad: float
) -> NDArray[np.complex64]:
    """Fourier coefficients (H, N, A) of each access point's smoothed angular spectrum.

    `azimuth_rad` and `is_visible` are (N, K); `ap_indicator` (K, A) assigns paths to access points.
    """
    order = np.arange(min(CONFIG.heading_count // 2, int(2 / std_rad)))
    smoothing = np.exp(-0.5 * (2 * std_rad * order) ** 2)
    harmonics = np.where(is_visible, np.exp(1j * order[:, None, None] * azimuth_rad), 0)
    return np.asarray(harmonics @ ap_indicator * np.sqrt(smoothing)[:, None, None], np.complex64)


def _compute_association_costs(pair_cost: Floats, is_visible: Bools) -> Floats:
    """Each candidate's (C,) larger cost of explaining the detections or its own visible paths.

    `pair_cost` (C, K, M) pairs K predicted paths with M detections; `is_visible` is (C, K).
    """
    detection_cost = pair_cost.min(axis=1, initial=CONFIG.unmatched_cost)
    path_cost = np.where(is_visible, pair_cost.min(axis=2, initial=CONFIG.unmatched_cost), 0.0)
    return np.asarray(np.maximum(detection_cost.sum(axis=1), path_cost.sum(axis=1)))


def _create_response(site: Site, sampling_rate_hz: float) -> CirModel:
    """The site's nominal CIR model, with no calibration uncertainty."""
    table = get_response_table(site)
    delay_s = compute_sample_delays(sampling_rate_hz)
    calibration = create_prior_calibration(table, delay_s, is_leading_edge=False)
    return CirModel(
        table, replace(calibration, covariance_sqrt=calibration.covariance_sqrt[:, :0]), delay_s
    )


def _compute_error_probability(cost: Floats) -> Floats:
    """Of a decision between two signals whose squared Mahalanobis distance is `cost` (N,)."""
    return np.asarray(ndtr(-np.sqrt(np.maximum(cost, 0)) / 2))
