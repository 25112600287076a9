"""A simulated mmWave antenna panel: noise, missed detections, clutter and beam patterns."""

import itertools
from dataclasses import replace

import numpy as np

from mmloc_ros.channel.radio import compute_beam_azimuths, compute_beam_gain
from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.geometry import compose_poses, wrap_angle
from mmloc_ros.core.measurements import Paths, Spectra
from mmloc_ros.core.site import Site
from mmloc_ros.sim.azimuth_faults import AzimuthFaults, CorrelatedNoise
from mmloc_ros.sim.config import CONFIG
from mmloc_ros.sim.propagation import NO_PATH, Arrivals, Propagation
from mmloc_ros.sim.settings import SimSettings


class MmwaveSensor:
    """Measures spectra or paths at the mount of `panel`, for a batch of snapshots at a time."""

    def __init__(
        self, site: Site, settings: SimSettings, rng: np.random.Generator, panel: str = ""
    ) -> None:
        self._settings = settings
        self._rng = rng
        self._panel = panel
        self._base_from_panel = settings.true_mounts.get_panel_pose(panel)
        self._propagation = Propagation(site, settings, rng)
        self._aps = self._propagation.aps
        self._beams_rad = compute_beam_azimuths(settings.beams, np.radians(settings.sector_deg))
        self._faults = AzimuthFaults(settings, panel)
        self._correlated_noise = CorrelatedNoise(
            len(self._propagation.labels), settings.noise_correlation_m, rng.spawn(1)[0]
        )

    def measure(self, time_s: Floats, map_from_base: Floats) -> list[Spectra] | list[Paths]:
        """One measurement for each of `time_s` (N,) and `map_from_base` (N, 3), even if empty.

        Its stamp is on the radio's clock.
        """
        settings = self._settings
        poses = compose_poses(map_from_base, self._base_from_panel)
        arrivals = self._propagation.sample_arrivals(time_s, poses[:, :2])
        clutter = self._sample_clutter(arrivals, len(time_s))
        arrivals = arrivals[self._rng.random(len(arrivals)) >= settings.missed_share] + clutter
        error_rad = self._sample_azimuth_errors(arrivals, poses[:, :2])
        panel_yaw_rad = poses[arrivals.snapshot_index, 2]
        azimuth_rad = self._faults.distort_azimuths(
            wrap_angle(arrivals.azimuth_rad - panel_yaw_rad + error_rad),
            time_s[arrivals.snapshot_index],
            is_last_ap=arrivals.ap_index == len(self._aps) - 1,
        )
        arrivals = replace(
            arrivals,
            azimuth_rad=azimuth_rad,
            power_db=arrivals.power_db + self._rng.normal(0, settings.fading_db, len(arrivals)),
        )
        is_silent = time_s >= (settings.ap_silence_time_s or np.inf)
        ap_counts = np.where(is_silent, len(self._aps) - 1, len(self._aps))
        if settings.radio_clock_offset_s:
            time_s = np.round(time_s + settings.radio_clock_offset_s, CONFIG.stamp_decimals)
        if settings.radio == "spectra":
            return self._build_spectra(time_s, self._select_strongest(arrivals), ap_counts)
        is_in_view = np.abs(arrivals.azimuth_rad) <= np.radians(settings.sector_deg) / 2
        detected = arrivals[is_in_view & (arrivals.power_db > settings.noise_floor_db)]
        return self._build_paths(time_s, self._select_strongest(detected), ap_counts)

    def _sample_azimuth_errors(self, arrivals: Arrivals, xy: Floats) -> Floats:
        """The random errors (M,) in radians, for a panel at the positions `xy` (N, 2)."""
        settings = self._settings
        error_deg = self._rng.normal(0, settings.noise_deg, len(arrivals))
        if settings.noise_correlation_m:
            is_specular = arrivals.path_index != NO_PATH
            specular = arrivals[is_specular]
            noise_deg = settings.noise_deg * self._correlated_noise.sample_noise(xy)
            error_deg[is_specular] = noise_deg[specular.snapshot_index, specular.path_index]
        return np.radians(error_deg)

    def _sample_clutter(self, arrivals: Arrivals, snapshot_count: int) -> Arrivals:
        """Poisson-distributed false paths, weaker than their access point's strongest path."""
        rng = self._rng
        min_reference_db = self._settings.noise_floor_db + CONFIG.min_clutter_reference_db
        reference_db = np.full((snapshot_count, len(self._aps)), min_reference_db)
        np.maximum.at(reference_db, (arrivals.snapshot_index, arrivals.ap_index), arrivals.power_db)
        counts = rng.poisson(self._settings.false_paths, reference_db.size)
        snapshot, ap = np.divmod(np.repeat(np.arange(reference_db.size), counts), len(self._aps))
        azimuth_rad = rng.uniform(-np.pi, np.pi, len(ap))
        power_db = reference_db[snapshot, ap] - rng.uniform(*CONFIG.clutter_attenuation_db, len(ap))
        return Arrivals(snapshot, ap, np.full_like(ap, NO_PATH), azimuth_rad, power_db)

    def _select_strongest(self, arrivals: Arrivals) -> Arrivals:
        """The `max_paths` strongest arrivals of each snapshot and access point, in that order."""
        order = np.lexsort((-arrivals.power_db, arrivals.ap_index, arrivals.snapshot_index))
        arrivals = arrivals[order]
        group = arrivals.snapshot_index * len(self._aps) + arrivals.ap_index
        rank = np.arange(len(group)) - np.searchsorted(group, group)
        return arrivals[rank < (self._settings.max_paths or np.inf)]

    def _build_spectra(self, time_s: Floats, arrivals: Arrivals, ap_counts: Ints) -> list[Spectra]:
        """The incoherent sum of the noise floor and the sorted `arrivals` in each beam.

        Each snapshot reports its first `ap_counts` (N,) access points.
        """
        settings = self._settings
        shape = (len(time_s), len(self._aps), settings.beams)
        noise_db = CONFIG.noise_floor_std_db * self._rng.standard_normal(shape, dtype=np.float32)
        power = np.exp((settings.noise_floor_db + noise_db) * (np.log(10) / 10), dtype=np.float32)
        off_axis_rad = np.subtract(self._beams_rad, arrivals.azimuth_rad[:, None], dtype=np.float32)
        path_power = compute_beam_gain(off_axis_rad, float(np.radians(settings.beam_width_deg)))
        path_power *= 10 ** (arrivals.power_db[:, None].astype(np.float32) / 10)
        group = arrivals.snapshot_index * len(self._aps) + arrivals.ap_index
        groups, starts = np.unique(group, return_index=True)
        power.reshape(-1, settings.beams)[groups] += np.add.reduceat(path_power, starts, axis=0)
        power_db = np.round(10 * np.log10(power).astype(float), 2)
        return [
            Spectra(stamp_s, self._aps[:count], self._beams_rad, rows[:count], self._panel)
            for stamp_s, rows, count in zip(time_s.tolist(), power_db, ap_counts, strict=True)
        ]

    def _build_paths(self, time_s: Floats, arrivals: Arrivals, ap_counts: Ints) -> list[Paths]:
        # Shuffled, so that the order does not reveal the data association.
        sort_key = self._rng.random(len(arrivals))
        arrivals = arrivals[np.lexsort((sort_key, arrivals.ap_index, arrivals.snapshot_index))]
        arrivals = arrivals[arrivals.ap_index < ap_counts[arrivals.snapshot_index]]
        aps = tuple(self._aps[index] for index in arrivals.ap_index.tolist())
        is_labelled = self._settings.radio == "labelled"
        labels = tuple(
            self._propagation.labels[index] if is_labelled and index != NO_PATH else ""
            for index in arrivals.path_index.tolist()
        )
        azimuth_rad = arrivals.azimuth_rad
        power_db = arrivals.power_db if self._settings.path_powers else np.full(len(aps), np.nan)
        bounds = np.searchsorted(arrivals.snapshot_index, np.arange(len(time_s) + 1)).tolist()
        slices = [slice(start, end) for start, end in itertools.pairwise(bounds)]
        return [
            Paths(stamp_s, aps[rows], azimuth_rad[rows], power_db[rows], labels[rows], self._panel)
            for stamp_s, rows in zip(time_s.tolist(), slices, strict=True)
        ]
