"""Removes from a measurement the values that no estimator can use."""

from dataclasses import replace
from itertools import compress

import numpy as np

from mmloc_ros.core.measurements import Cir, Paths, Spectra
from mmloc_ros.pipeline.input.config import CONFIG


def sanitize_measurement(measurement: Spectra | Paths | Cir) -> Spectra | Paths | Cir | None:
    """Return the same object if it is valid, else its usable part, or None if there is none."""
    if isinstance(measurement, Spectra):
        return _sanitize_spectra(measurement)
    if isinstance(measurement, Paths):
        return _sanitize_paths(measurement)
    return _sanitize_cir(measurement)


def _sanitize_spectra(spectra: Spectra) -> Spectra | None:
    if not spectra.power_db.size or _has_duplicates(spectra.aps):
        return None
    has_azimuth = np.isfinite(spectra.azimuth_rad)
    if np.abs(spectra.power_db).max() < CONFIG.max_power_db and has_azimuth.all():
        return spectra
    azimuth_rad = spectra.azimuth_rad[has_azimuth]
    rows = {}
    for name, power_db in zip(spectra.aps, spectra.power_db[:, has_azimuth], strict=True):
        has_signal = np.abs(power_db) < CONFIG.max_power_db
        is_below_floor = power_db <= -CONFIG.max_power_db
        is_valid = has_signal | is_below_floor
        if has_signal.any() and is_valid.mean() > CONFIG.min_valid_beam_fraction:
            # Interpolate: a missing beam set to the noise floor would split one peak into two.
            valid_db = np.where(is_below_floor, power_db[has_signal].min(), power_db)[is_valid]
            rows[name] = np.interp(azimuth_rad, azimuth_rad[is_valid], valid_db, period=2 * np.pi)
    if not rows:
        return None
    return replace(
        spectra, aps=tuple(rows), azimuth_rad=azimuth_rad, power_db=np.array(list(rows.values()))
    )


def _sanitize_paths(paths: Paths) -> Paths | None:
    has_azimuth = np.isfinite(paths.azimuth_rad)
    has_invalid_power = np.abs(paths.power_db) >= CONFIG.max_power_db
    if not has_azimuth.any():
        return None
    if has_azimuth.all() and not has_invalid_power.any():
        return paths
    return replace(
        paths,
        aps=tuple(compress(paths.aps, has_azimuth)),
        azimuth_rad=paths.azimuth_rad[has_azimuth],
        power_db=np.where(has_invalid_power, np.nan, paths.power_db)[has_azimuth],
        labels=tuple(compress(paths.labels, has_azimuth)),
    )


def _sanitize_cir(cir: Cir) -> Cir | None:
    if not cir.current_a.size or _has_duplicates(cir.photodiodes):
        return None
    if not np.isfinite(cir.delay_s).all():
        return None
    is_valid = np.abs(cir.current_a).max(axis=1) < CONFIG.max_current_a
    if is_valid.all():
        return cir
    if not is_valid.any():
        return None
    photodiodes = tuple(compress(cir.photodiodes, is_valid))
    return replace(cir, photodiodes=photodiodes, current_a=cir.current_a[is_valid])


def _has_duplicates(names: tuple[str, ...]) -> bool:
    return len(set(names)) != len(names)
