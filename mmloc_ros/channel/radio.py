"""The mmWave channel: the specular paths that arrive, their power, and the beam pattern."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.channel.image_sources import (
    DIRECT,
    compute_image_sources,
    compute_path_visibility,
    is_segment_blocked,
)
from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import intersect_lines, reflect_points, wrap_angle

POWER_AT_ONE_METRE_DB = -35.0
"""The free-space loss at 60 GHz and 1 m is 68 dB; transmit power and antenna gains add 33 dB."""

SIDE_LOBE_DB = -25.0
_HALF_POWER_DB = 3.0103


@dataclass(frozen=True)
class SpecularPaths:
    """Every candidate specular path of a room.

    Path k leaves `sources[source_index[k]]`, reflects off the walls `wall_indices[k]` (2,) in that
    order, with `DIRECT` for no wall, and so arrives from the image source at `xy[k]`.
    """

    sources: Floats
    walls: Floats
    xy: Floats
    source_index: Ints
    wall_indices: Ints

    @classmethod
    def from_sources(
        cls, sources: Floats, walls: Floats, second_bounces: bool = False
    ) -> "SpecularPaths":
        """Enumerate the paths from `sources` (A, 2) among `walls` (W, 2, 2)."""
        xy, source, wall = compute_image_sources(sources, walls)
        parent: Ints = np.arange(len(xy))
        second_wall: Ints = np.full(len(xy), DIRECT)
        if second_bounces:
            xy, parent, second_wall = compute_image_sources(xy, walls)
            is_physical = (second_wall == DIRECT) | (
                (wall[parent] != DIRECT) & (wall[parent] != second_wall)
            )
            xy = xy[is_physical]
            parent = parent[is_physical]
            second_wall = second_wall[is_physical]
        return cls(sources, walls, xy, source[parent], np.column_stack([wall[parent], second_wall]))

    def compute_visibility(self, points: Floats) -> Bools:
        """Return which paths (N, K) reach `points` (N, 2)."""
        is_visible = np.zeros((len(points), len(self.xy)), dtype=bool)
        is_second_order = self.wall_indices[:, 1] != DIRECT
        sources = self.sources[self.source_index[~is_second_order]]
        is_visible[:, ~is_second_order] = compute_path_visibility(
            points, sources, self.wall_indices[~is_second_order, 0], self.walls
        )
        if is_second_order.any():
            point, path = self._trace_second_order(points, np.flatnonzero(is_second_order))
            is_visible[point, path] = True
        return is_visible

    def _trace_second_order(self, points: Floats, paths: Ints) -> tuple[Ints, Ints]:
        """Trace back from each point through both walls. Return the unblocked (point, path)."""
        is_hit, second_xy = _intersect_walls(
            points[:, None], self.xy[paths], self.walls[self.wall_indices[paths, 1]]
        )
        point, column = np.nonzero(is_hit)
        path = paths[column]
        source = self.sources[self.source_index[path]]
        wall = self.walls[self.wall_indices[path, 0]]
        is_hit, first_xy = _intersect_walls(second_xy, reflect_points(source, wall), wall)
        point = point[is_hit]
        path = path[is_hit]
        vertices = np.stack([points[point], second_xy[is_hit], first_xy, source[is_hit]])
        is_clear = ~is_segment_blocked(vertices[:-1], vertices[1:], self.walls).any(axis=0)
        return point[is_clear], path[is_clear]


def _intersect_walls(start: Floats, end: Floats, walls: Floats) -> tuple[Bools, Floats]:
    """Return which segments cross their own wall, and the intersections (M, 2) of those that do."""
    ray_fraction, wall_fraction = intersect_lines(start, end, walls)
    is_hit = (ray_fraction > 0) & (ray_fraction < 1) & (wall_fraction >= 0) & (wall_fraction <= 1)
    start, end = (np.broadcast_to(xy, (*is_hit.shape, 2))[is_hit] for xy in (start, end))
    return is_hit, start + ray_fraction[is_hit, None] * (end - start)


def compute_free_space_power_db(length_m: Floats) -> Floats:
    """Return the power received over free-space paths of `length_m`."""
    return np.asarray(POWER_AT_ONE_METRE_DB - 20 * np.log10(length_m))


def compute_beam_azimuths(beam_count: int, sector_rad: float) -> Floats:
    """Return evenly spaced beams about the forward axis. A full circle omits its end point."""
    return np.linspace(-sector_rad / 2, sector_rad / 2, beam_count, endpoint=sector_rad < 2 * np.pi)


def compute_beam_gain(off_axis_rad: Floats, width_rad: float) -> Floats:
    """Return the power gain of a Gaussian lobe of half-power `width_rad`, on flat side lobes."""
    lobe = np.maximum(
        -((2 * wrap_angle(off_axis_rad) / width_rad) ** 2), SIDE_LOBE_DB / _HALF_POWER_DB
    )
    return np.asarray(np.exp2(lobe))
