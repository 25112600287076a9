"""Peak detection in angular spectra, for any beam count and width, over a circle or a sector.

In decibels a main lobe is nearly a parabola. Each concave interval of a spectrum is therefore one
path, even a shoulder that is not a local maximum, and its slope gives the offset of the centre.
The detector is stateless: noise floor, noise level and beam width come from the snapshot itself.
"""

import math
from typing import NamedTuple

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Paths, Spectra
from mmloc_ros.mmwave.sensor.beam_grid import BeamGrid, build_beam_grid, build_parabola_fit
from mmloc_ros.mmwave.sensor.config import DETECTOR

_THIRD_DIFFERENCE = np.array([-1.0, 3.0, -3.0, 1.0])


class _Peak(NamedTuple):
    """A lobe, with its height above the noise floor and whether its own shape is plausible."""

    azimuth_rad: float
    height_db: float
    is_plausible: bool


def detect_paths(measurement: Spectra | Paths) -> Paths:
    """The paths of a measurement: detected in `Spectra`, and unchanged for `Paths`."""
    return detect_spectrum_peaks(measurement) if isinstance(measurement, Spectra) else measurement


def detect_spectrum_peaks(spectra: Spectra) -> Paths:
    """The main lobes above the noise in each access point's spectrum, without side lobes."""
    azimuth_bytes = np.asarray(spectra.azimuth_rad, dtype=float).tobytes()
    grid = build_beam_grid(azimuth_bytes)
    power_db = _resample_power(spectra, grid)
    sorted_db = np.sort(power_db)
    floor_db = np.maximum(
        sorted_db[:, power_db.shape[1] // 4], sorted_db[:, -1] - DETECTOR.dynamic_range_db
    )
    height_db = np.maximum(power_db - floor_db[:, None], 0)

    reference_rows = slice(None) if grid.is_full_circle else _select_untruncated(height_db)
    half_width_rad, window_steps = _estimate_lobe_width(
        height_db[reference_rows], (sorted_db[:, -1] - floor_db)[reference_rows], grid
    )
    neighbours, fit_weights, noise_gain = build_parabola_fit(azimuth_bytes, window_steps)
    parabolas = np.einsum("awb,kwb->kab", height_db.take(neighbours, axis=1), fit_weights)
    threshold_db = _compute_height_threshold(sorted_db, noise_gain)
    peaks = _find_peaks(parabolas, threshold_db, reference_rows, grid)
    return _build_paths(spectra, peaks, floor_db.tolist(), half_width_rad)


def _resample_power(spectra: Spectra, grid: BeamGrid) -> Floats:
    """The powers (A, B) at the beams of `grid`."""
    beam_count = len(grid.azimuth_rad)
    if beam_count < DETECTOR.min_beam_count:
        raise InputError(
            f"a spectrum needs at least {DETECTOR.min_beam_count} beams; this one has {beam_count}"
        )
    power_db: Floats = np.asarray(spectra.power_db, dtype=float).take(grid.order, axis=1)
    if beam_count < len(grid.order):
        group_sizes = np.diff(grid.group_start, append=len(grid.order))
        power_db = np.add.reduceat(power_db, grid.group_start, axis=1) / group_sizes
    return power_db


def _select_untruncated(height_db: Floats) -> Bools:
    """The spectra (A,) whose strongest lobe is inside the sector; all of them if there is none."""
    edge_db = height_db[:, [0, -1]].max(axis=1)
    is_inside = height_db.max(axis=1) > np.maximum(edge_db, DETECTOR.max_height_threshold_db)
    return np.asarray(is_inside | ~is_inside.any())


def _estimate_lobe_width(
    height_db: Floats, max_height_db: Floats, grid: BeamGrid
) -> tuple[float, float]:
    """The strongest lobe's half width in radians, and the smoothing window in beam steps."""
    depth_db = DETECTOR.lobe_depth_db
    row, beam = divmod(int(height_db.argmax()), height_db.shape[1])
    edge_db = max(height_db.item(row, beam) - depth_db, 0)
    is_outside = height_db[row].take(grid.neighbour_indices[beam]) <= edge_db
    half_width_rad = abs(grid.offset_rad.item(beam, is_outside.argmax()))
    half_width_steps = half_width_rad / grid.step_rad
    window_steps = DETECTOR.window_fraction * half_width_steps
    # A parabola's third difference is zero; the median one of ripple is 3 standard deviations.
    differences = np.correlate(height_db.ravel(), _THIRD_DIFFERENCE, "same").reshape(
        height_db.shape
    )
    is_on_lobe = height_db[:, 1:-2] > np.maximum(max_height_db - depth_db, depth_db)[:, None]
    differences = np.sort(np.abs(differences[:, 2:-1][is_on_lobe]))
    if half_width_steps > DETECTOR.min_ripple_width_steps and len(differences):
        ripple_db = differences.item(len(differences) // 2) / 3
        ripple_steps = (DETECTOR.ripple_window_gain * ripple_db**2 * half_width_steps**4) ** 0.2
        window_steps = max(window_steps, ripple_steps)
    window_steps = min(window_steps, DETECTOR.max_window_fraction * half_width_steps)
    # Quarter steps let successive spectra share a cached fit.
    return half_width_rad, round(4 * window_steps) / 4


def _compute_height_threshold(sorted_db: Floats, noise_gain: float) -> float:
    """The minimum height of a lobe in dB, from the sorted powers (A, B)."""
    # A Gaussian's 25% quantile, the floor, is 0.73 standard deviations above its 8% quantile
    # and 0.7 below its mean.
    beam_count = sorted_db.shape[1]
    quantile_gaps_db = (sorted_db[:, beam_count // 4] - sorted_db[:, beam_count // 12]).tolist()
    noise_std_db: float = sum(quantile_gaps_db) / (0.73 * len(quantile_gaps_db))
    threshold_db = (0.7 + DETECTOR.noise_threshold_stds * noise_gain) * noise_std_db
    return min(
        max(threshold_db, DETECTOR.min_height_threshold_db), DETECTOR.max_height_threshold_db
    )


def _find_peaks(
    parabolas: Floats, threshold_db: float, reference_rows: Bools | slice, grid: BeamGrid
) -> list[list[_Peak]]:
    """Each spectrum's peaks, from the level, slope and negative curvature (3, A, B)."""
    level_db, _, curvature = parabolas
    maxima = parabolas[:, np.arange(len(level_db)), level_db.argmax(axis=1)]
    max_level_db = maxima[0].tolist()
    lobe_curvature = _estimate_lobe_curvature(maxima.T[reference_rows].tolist())
    is_concave = (level_db > threshold_db) & (
        curvature > DETECTOR.min_curvature_ratio * lobe_curvature
    )
    peaks: list[list[_Peak]] = [[] for _ in max_level_db]
    for row, azimuth_rad, height_db, peak_curvature in _fit_lobes(
        is_concave, parabolas, lobe_curvature, grid
    ):
        is_plausible = (
            peak_curvature <= DETECTOR.max_curvature_ratio * lobe_curvature
            or height_db >= max_level_db[row] - DETECTOR.lobe_depth_db
        )
        if not grid.is_full_circle:
            # A flank at a sector's edge can extrapolate to a lobe of any height.
            is_plausible = (
                is_plausible
                and grid.contains_azimuth(azimuth_rad)
                and height_db < max_level_db[row] + DETECTOR.lobe_depth_db
            )
        peaks[row].append(_Peak(azimuth_rad, height_db, is_plausible))
    return peaks


def _estimate_lobe_curvature(maxima: list[list[float]]) -> float:
    """The curvature of an isolated lobe: the largest among the spectra's high maxima."""
    min_level_db = DETECTOR.reference_height_fraction * max(maxima)[0]
    return max([1e-9] + [curvature for level_db, _, curvature in maxima if level_db > min_level_db])


def _fit_lobes(
    is_concave: Bools, parabolas: Floats, lobe_curvature: float, grid: BeamGrid
) -> list[tuple[int, float, float, float]]:
    """Per run of concave beams (A, B): its row, and its lobe's azimuth, height and curvature."""
    flat_index = is_concave.ravel().nonzero()[0]
    row, beam = np.divmod(flat_index, is_concave.shape[1])
    is_start = is_concave & ~is_concave.take(grid.previous_index, axis=1)
    if not grid.is_full_circle:
        is_start[:, 0] = is_concave[:, 0]
    # Indexing runs modulo their count joins those at the two ends of a full circle.
    run_index = is_start.cumsum(axis=1)
    run_counts = np.maximum(run_index[:, -1], is_concave[:, 0])
    lobe_index = (run_counts.cumsum() - run_counts)[row] + run_index.take(flat_index) % run_counts[
        row
    ]

    level_db, slope, curvature = parabolas.reshape(3, -1).take(flat_index, axis=1)
    weight = ((np.minimum(curvature, lobe_curvature) * level_db) ** 2) ** 2
    offset_rad = slope / lobe_curvature
    centre_rad = grid.azimuth_rad[beam] + offset_rad
    height_db = level_db + 0.5 * slope * offset_rad
    quantities = np.sin(centre_rad), np.cos(centre_rad), height_db, curvature
    sums = [np.bincount(lobe_index, weight * values).tolist() for values in quantities]
    lobe_rows = [index for index, count in enumerate(run_counts.tolist()) for _ in range(count)]
    return [
        (lobe_row, math.atan2(sin_sum, cos_sum), height_sum / total, curvature_sum / total)
        for lobe_row, total, sin_sum, cos_sum, height_sum, curvature_sum in zip(
            lobe_rows, np.bincount(lobe_index, weight).tolist(), *sums, strict=True
        )
    ]


def _build_paths(
    spectra: Spectra, peaks: list[list[_Peak]], floor_db: list[float], half_width_rad: float
) -> Paths:
    """The plausible peaks of each access point that are not artefacts of a stronger one."""
    names, azimuths_rad, powers_db = [], [], []
    for name, row_floor_db, row_peaks in zip(spectra.aps, floor_db, peaks, strict=True):
        for peak in row_peaks:
            if peak.is_plausible and not _is_artefact(peak, row_peaks, half_width_rad):
                names.append(name)
                azimuths_rad.append(peak.azimuth_rad)
                powers_db.append(peak.height_db + row_floor_db)
    return Paths(
        spectra.time_s,
        tuple(names),
        np.array(azimuths_rad),
        np.array(powers_db),
        ("",) * len(names),
        spectra.panel,
    )


def _is_artefact(peak: _Peak, peaks: list[_Peak], half_width_rad: float) -> bool:
    """Whether `peak` is a fragment of a stronger lobe, or one of a symmetric pair of side lobes."""
    for stronger in peaks:
        if stronger.height_db <= peak.height_db:
            continue
        offset_rad = math.remainder(peak.azimuth_rad - stronger.azimuth_rad, math.tau)
        if abs(offset_rad) < DETECTOR.min_separation_fraction * half_width_rad:
            return True
        if stronger.height_db - peak.height_db <= DETECTOR.side_lobe_db:
            continue
        for other in peaks:
            asymmetry_rad = math.remainder(
                other.azimuth_rad - stronger.azimuth_rad + offset_rad, math.tau
            )
            has_equal_height = (
                abs(other.height_db - peak.height_db) < DETECTOR.side_lobe_symmetry_db
            )
            if has_equal_height and abs(asymmetry_rad) < half_width_rad / 3:
                return True
    return False
