"""mmWave multipath propagation: the true paths at a receiver, before measurement noise."""

import hashlib
from dataclasses import dataclass, fields

import numpy as np

from mmloc_ros.channel.image_sources import DIRECT, is_segment_blocked
from mmloc_ros.channel.radio import SpecularPaths, compute_free_space_power_db
from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm, to_angle, to_unit_vector
from mmloc_ros.core.site import Site
from mmloc_ros.sim.config import CONFIG
from mmloc_ros.sim.free_space import is_free, sample_free_points
from mmloc_ros.sim.settings import SimSettings

NO_PATH = -1
"""The path index of an arrival that is neither the LOS path nor a specular wall reflection."""


@dataclass(frozen=True)
class Arrivals:
    """A table with one row (M,) for each arriving path. Indexing selects rows; `+` appends them."""

    snapshot_index: Ints
    ap_index: Ints
    path_index: Ints
    azimuth_rad: Floats
    power_db: Floats

    def __len__(self) -> int:
        return len(self.ap_index)

    def __getitem__(self, rows: Bools | Ints) -> "Arrivals":
        return Arrivals(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: "Arrivals") -> "Arrivals":
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return Arrivals(*map(np.concatenate, pairs))


class Propagation:
    """A site's multipath channel. `room_seed` determines its static part, and `rng` the rest."""

    def __init__(self, site: Site, settings: SimSettings, rng: np.random.Generator) -> None:
        self._site = site
        self._settings = settings
        self._rng = rng
        self.aps = settings.select_access_points(site)
        ap_xy = np.array([site.access_points[ap] for ap in self.aps])
        self._rays = self._moved_rays = SpecularPaths.from_sources(
            ap_xy, site.walls, settings.second_bounces
        )

        room_rng = np.random.default_rng(settings.room_seed)
        wall_loss_db = np.append(room_rng.uniform(*CONFIG.wall_loss_db, len(site.walls)), 0.0)
        self._reflection_loss_db = wall_loss_db[self._rays.wall_indices].sum(axis=1)
        self._scatterer_xy = sample_free_points(site, settings.scatterers, room_rng)
        self._scatterer_loss_db = room_rng.uniform(*CONFIG.scatterer_loss_db, settings.scatterers)
        if settings.ap_move_time_s:
            moved_xy = np.vstack([self._sample_moved_position(ap_xy[0], room_rng), ap_xy[1:]])
            self._moved_rays = SpecularPaths.from_sources(
                moved_xy, site.walls, settings.second_bounces
            )

        self._is_los_blocked = rng.random(len(self.aps)) < settings.blocked_share
        # Hashing gives the same labels in every run in a room, without revealing the geometry.
        self.labels = tuple(
            hashlib.sha256(f"{self.aps[ap]} {first} {last}".encode()).hexdigest()[:8]
            for ap, (first, last) in zip(
                self._rays.source_index, self._rays.wall_indices, strict=True
            )
        )

    def sample_arrivals(self, time_s: Floats, xy: Floats) -> Arrivals:
        """The paths at positions `xy` (N, 2) and increasing `time_s` (N,), in the map frame."""
        move_index = int(np.searchsorted(time_s, self._settings.ap_move_time_s))
        rows = np.arange(len(xy))
        is_los_blocked = self._sample_blockage(len(xy))
        after_move = self._trace_paths(self._moved_rays, rows[move_index:], xy, is_los_blocked)
        if move_index == 0:
            return after_move
        return self._trace_paths(self._rays, rows[:move_index], xy, is_los_blocked) + after_move

    def _trace_paths(
        self, rays: SpecularPaths, rows: Ints, xy: Floats, is_los_blocked: Bools
    ) -> Arrivals:
        """The arrivals at `xy[rows]`: specular paths, their echoes, and scattered paths."""
        row, path = np.nonzero(rays.compute_visibility(xy[rows]))
        snapshot = rows[row]
        ap = rays.source_index[path]
        offset = rays.xy[path] - xy[snapshot]
        azimuth_rad = to_angle(offset)
        range_m = compute_norm(offset)
        loss_db = self._reflection_loss_db[path]
        height = CONFIG.access_point_height_fraction
        power_db = self._compute_power_db(range_m, height) - loss_db
        is_los = rays.wall_indices[path, 0] == DIRECT
        is_unblocked = ~(is_los & is_los_blocked[snapshot, ap])
        arrivals = Arrivals(snapshot, ap, path, azimuth_rad, power_db)[is_unblocked]
        if self._settings.echoes:
            has_echo = is_unblocked & (rays.wall_indices[path, 1] == DIRECT)
            for image_height in (-height, 2 - height):  # Mirrored in the floor and the ceiling.
                echo_db = self._compute_power_db(range_m, image_height) - loss_db
                echo_db -= CONFIG.echo_loss_db
                no_path = np.full_like(path, NO_PATH)
                arrivals += Arrivals(snapshot, ap, no_path, azimuth_rad, echo_db)[has_echo]
        if len(self._scatterer_xy):
            arrivals += self._sample_scattered_paths(rays, rows, xy)
        return arrivals

    def _sample_scattered_paths(self, rays: SpecularPaths, rows: Ints, xy: Floats) -> Arrivals:
        is_illuminated = ~is_segment_blocked(rays.sources[:, None], self._scatterer_xy, rays.walls)
        is_occluded = is_segment_blocked(xy[rows, None], self._scatterer_xy, rays.walls)
        is_visible = is_illuminated & ~is_occluded[:, None]
        is_scattering = self._rng.random(is_visible.shape) < CONFIG.scattering_probability
        row, ap, scatterer = np.nonzero(is_visible & is_scattering)
        scatterer_xy = self._scatterer_xy[scatterer]
        offset = scatterer_xy - xy[rows[row]]
        range_m = compute_norm(offset) + compute_norm(scatterer_xy - rays.sources[ap])
        power_db = self._compute_power_db(range_m, CONFIG.access_point_height_fraction)
        power_db -= self._scatterer_loss_db[scatterer]
        return Arrivals(rows[row], ap, np.full_like(ap, NO_PATH), to_angle(offset), power_db)

    def _compute_power_db(self, range_m: Floats, source_height_fraction: float) -> Floats:
        """The free-space power (M,) at horizontal distances `range_m` (M,)."""
        height_m = (source_height_fraction - CONFIG.receiver_height_fraction) * self._site.height
        return compute_free_space_power_db(np.hypot(range_m, height_m))

    def _sample_blockage(self, count: int) -> Bools:
        """Whether the LOS path is blocked (count, A): a Markov chain for each access point."""
        settings = self._settings
        shape = (count, len(self.aps))
        if settings.motion == "scattered":
            persistence = 0.0
        else:
            persistence = np.exp(-1 / (settings.rate_hz * CONFIG.blockage_correlation_s))
        states = np.vstack([self._is_los_blocked, self._rng.random(shape) < settings.blocked_share])
        is_resampled = self._rng.random(shape) >= persistence
        state_index = np.where(is_resampled, np.arange(1, count + 1)[:, None], 0)
        is_blocked = np.take_along_axis(states, np.maximum.accumulate(state_index), axis=0)
        self._is_los_blocked = is_blocked[-1]
        return is_blocked

    def _sample_moved_position(self, xy: Floats, rng: np.random.Generator) -> Floats:
        """A random free position (2,) at `ap_move_distance` from `xy` (2,)."""
        distance_m = self._settings.ap_move_distance
        candidates = xy + distance_m * to_unit_vector(rng.uniform(-np.pi, np.pi, 360))
        candidates = candidates[is_free(self._site, candidates, CONFIG.wall_margin_m)]
        if not len(candidates):
            raise InputError(
                f"ap_move_distance: there is no free space {distance_m:g} m from {self.aps[0]}"
            )
        return np.asarray(candidates[0])
