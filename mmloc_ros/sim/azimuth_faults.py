"""Systematic and spatially correlated errors of an antenna panel's angles of arrival."""

import math

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import compute_norm, wrap_angle
from mmloc_ros.sim.config import CONFIG
from mmloc_ros.sim.settings import SimSettings

_RANDOM_STREAM = 6


class AzimuthFaults:
    """The systematic errors of one panel. `room_seed` determines the phases of its array bias."""

    def __init__(self, settings: SimSettings, panel: str) -> None:
        self._settings = settings
        panel_index = settings.panel_names.index(panel)
        self._is_last_panel = panel_index == settings.panels - 1
        rng = np.random.default_rng([settings.room_seed, _RANDOM_STREAM, panel_index])
        self._orders = np.arange(1, CONFIG.array_bias_harmonic_count + 1)
        self._phases_rad = rng.uniform(-np.pi, np.pi, len(self._orders))

    def distort_azimuths(self, azimuth_rad: Floats, time_s: Floats, is_last_ap: Bools) -> Floats:
        """The azimuths (M,) that the panel reports for arrivals from `azimuth_rad` (M,)."""
        settings = self._settings
        harmonics = np.sin(self._orders * azimuth_rad[:, None] + self._phases_rad)
        error_deg = settings.array_bias_deg * harmonics.sum(axis=1)
        if settings.ap_fault_time_s:
            error_deg[is_last_ap & (time_s >= settings.ap_fault_time_s)] += settings.ap_fault_deg
        if settings.panel_fault_time_s and self._is_last_panel:
            error_deg[time_s >= settings.panel_fault_time_s] += settings.panel_fault_deg
        if error_deg.any():
            azimuth_rad = wrap_angle(azimuth_rad + np.radians(error_deg))
        return -azimuth_rad if settings.clockwise_azimuth else azimuth_rad


class CorrelatedNoise:
    """For each path, a Gauss-Markov process of unit variance over the travelled distance."""

    def __init__(self, path_count: int, correlation_m: float, rng: np.random.Generator) -> None:
        self._correlation_m = correlation_m
        self._rng = rng
        self._state = rng.standard_normal(path_count)
        self._previous_xy: Floats | None = None

    def sample_noise(self, xy: Floats) -> Floats:
        """The noise (N, path_count) at the panel's next positions `xy` (N, 2)."""
        start = xy[:1] if self._previous_xy is None else self._previous_xy
        step_m = compute_norm(np.diff(xy, axis=0, prepend=start))
        noise = self._rng.standard_normal((len(xy), len(self._state)))
        for row, decay in enumerate(np.exp(-step_m / self._correlation_m).tolist()):
            self._state = decay * self._state + math.sqrt(1 - decay**2) * noise[row]
            noise[row] = self._state
        self._previous_xy = xy[-1:]
        return noise
