"""The optical channel from an emitter facing up to photodiodes facing down, in any polygon.

The emitter and the walls are Lambertian. A gain is received power over emitted power.
"""

import math

import numpy as np

from mmloc_ros.channel.image_sources import OcclusionTester, is_segment_blocked
from mmloc_ros.channel.optical_pulse import Pulse
from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import (
    compute_cross_product,
    compute_norm,
    contains_points,
    get_polygon_edges,
)
from mmloc_ros.core.site import Site

SPEED_OF_LIGHT_M_PER_S = 299_792_458.0
PHOTODIODE_AREA_M2 = 1e-4
MAX_PATH_LENGTH_M = 25.0
"""Reflections over a longer path are omitted: they arrive late, and far below the noise."""

_BINS_PER_SPREAD = 16
_MAX_BIN_COUNT = 4000
_CHUNK_SIZE = 60_000
"""Pairs of emitter and wall element that are processed at once, to fit in the CPU cache."""


class OpticalRoom:
    """A site's geometry for the optical channel: walls, photodiodes and occlusion."""

    def __init__(self, site: Site) -> None:
        if not site.photodiodes:
            raise InputError("the site has no photodiodes")
        self.site = site
        self.photodiodes = np.array(list(site.photodiodes.values()), dtype=float)
        self.rise_m = site.height - site.optical.emitter_height
        if self.rise_m <= 0:
            raise InputError("the site's emitter_height must be less than its height")
        self.min_cosine = math.cos(math.radians(site.optical.field_of_view_deg))

        self.walls = site.walls
        self.normals = _compute_inward_normals(site)
        """Each wall's unit normal (W, 2), into the room."""
        # Only a wall with part of the room behind it can occlude.
        normal_distance = np.einsum(
            "wvi,wi->wv", self.walls[:, 0] - self.walls[:, :1], self.normals
        )
        self._occluders = self.walls[(normal_distance < -1e-6).any(axis=1)]
        self._is_occluded = OcclusionTester(self.photodiodes, self._occluders)

    def is_on_floor(self, xy: Floats) -> Bools:
        """Return which points (N, 2) lie on the floor: inside the outline, and in no obstacle."""
        outline = self.site.outline
        is_free = np.ones(len(xy), dtype=bool) if outline is None else contains_points(outline, xy)
        for obstacle in self.site.obstacles:
            is_free &= ~contains_points(obstacle, xy)
        return is_free

    def has_line_of_sight(self, start: Floats, end: Floats) -> Bools | bool:
        """Whether no wall lies between the points `start` and `end` (..., 2) of the room."""
        return ~is_segment_blocked(start, end, self._occluders) if len(self._occluders) else True

    def compute_direct_paths(self, xy: Floats) -> tuple[Floats, Floats]:
        """Return the gain (N, Q) and length (N, Q) of the direct paths from `xy` (N, 2)."""
        squared_m2 = ((xy[:, None] - self.photodiodes) ** 2).sum(axis=-1) + self.rise_m**2
        distance_m = np.sqrt(squared_m2)
        is_visible = self.rise_m >= self.min_cosine * distance_m
        if len(self._occluders):
            is_visible &= ~self._is_occluded(xy)
        gain = PHOTODIODE_AREA_M2 * self.rise_m**2 / np.pi / squared_m2**2
        return np.where(is_visible, gain, 0.0), distance_m

    def discretize_walls(self, width_m: float) -> tuple[Floats, Floats, Ints]:
        """Cut the walls into vertical strips. Return centres (C, 2), widths and wall indices."""
        direction = self.walls[:, 1] - self.walls[:, 0]
        counts = np.ceil(compute_norm(direction) / width_m - 1e-9).astype(int)
        wall_index = np.repeat(np.arange(len(counts)), counts)
        fraction = (
            np.arange(len(wall_index)) - (np.cumsum(counts) - counts)[wall_index] + 0.5
        ) / counts[wall_index]
        centres = self.walls[wall_index, 0] + fraction[:, None] * direction[wall_index]
        return centres, compute_norm(direction)[wall_index] / counts[wall_index], wall_index


class FirstOrderReflections:
    """First-order reflections, summed over square wall elements into delay bins.

    Wall w contributes to the response `groups[w]` in proportion to `reflectivity[w]`.
    """

    def __init__(
        self, room: OpticalRoom, pulse: Pulse, element_m: float, reflectivity: Floats, groups: Ints
    ) -> None:
        self._room = room
        self.arrival_s = compute_delay_bins(room, pulse)
        """The delay (T,) of each bin."""
        self.group_count = int(groups.max(initial=0)) + 1

        centres, widths_m, wall_index = room.discretize_walls(element_m)
        levels_m = np.linspace(0, room.rise_m, math.ceil(room.rise_m / element_m) + 1)
        heights_m = (levels_m[1:] + levels_m[:-1]) / 2
        gain, second_leg_m = _compute_second_legs(
            room, centres, room.normals[wall_index], heights_m
        )
        gain *= reflectivity[wall_index, None]
        is_illuminated = gain.any(axis=(0, 2))
        self._centres = centres[is_illuminated]
        self._normals = room.normals[wall_index[is_illuminated]]
        self._widths_m = widths_m[is_illuminated, None].astype(np.float32)
        self._levels_m2 = levels_m.astype(np.float32) ** 2
        self._heights_m2 = heights_m.astype(np.float32) ** 2
        self._bin_m = SPEED_OF_LIGHT_M_PER_S * float(self.arrival_s[1] - self.arrival_s[0])
        self._gain = gain[:, is_illuminated].astype(np.float32)
        self._second_leg_bins = (
            (second_leg_m[:, is_illuminated] - room.rise_m) / self._bin_m
        ).astype(np.float32)
        self._group = groups[wall_index[is_illuminated]]

    def compute_response(self, xy: Floats, bin_response: Floats) -> Floats:
        """Sum gain times `bin_response` (T, S) over paths from `xy`, to (N, groups, Q, S)."""
        output = np.zeros(
            (len(xy), self.group_count, len(self._gain), bin_response.shape[1]), dtype=np.float32
        )
        step = max(1, _CHUNK_SIZE // max(1, self._gain[0].size))
        for start in range(0, len(xy), step):
            self._accumulate_chunk(
                output[start : start + step], xy[start : start + step], bin_response
            )
        return output

    def _accumulate_chunk(self, output: Floats, xy: Floats, bin_response: Floats) -> None:
        offset = xy[:, None] - self._centres
        normal_distance_m = (offset * self._normals).sum(axis=-1)
        point, strip = np.nonzero(
            (normal_distance_m > 0) & self._room.has_line_of_sight(xy[:, None], self._centres)
        )
        normal_distance = normal_distance_m[point, strip, None].astype(np.float32)
        lateral = compute_cross_product(offset[point, strip], self._normals[strip])
        lateral_m2 = lateral[:, None].astype(np.float32) ** 2

        # The fraction of the light that falls on a strip above each level has a closed form, so an
        # emitter close to a wall needs no finer elements.
        width_m = self._widths_m[strip]
        radius_m2 = normal_distance**2 + self._levels_m2
        radius_m = np.sqrt(radius_m2)
        above = np.arctan2(radius_m * width_m, radius_m2 + (lateral_m2 - width_m**2 / 4)) / radius_m
        fraction = (above[:, :-1] - above[:, 1:]) * (normal_distance / np.float32(2 * np.pi))
        first_leg_bins = np.sqrt(normal_distance**2 + lateral_m2 + self._heights_m2) / np.float32(
            self._bin_m
        )

        bin_count = len(self.arrival_s)
        # Each path is split linearly between two delay bins. An extra bin discards late paths.
        rows = (point * self.group_count + self._group[strip]) * (bin_count + 1)
        size = output[:, :, 0, 0].size
        for photodiode, (gains, second_leg_bins) in enumerate(
            zip(self._gain, self._second_leg_bins, strict=True)
        ):
            bin_position = np.clip(first_leg_bins + second_leg_bins[strip], 0, bin_count)
            lower_bin = np.floor(bin_position)
            gain = fraction * gains[strip]
            index = (lower_bin.astype(np.intp) + rows[:, None]).ravel()
            total, upper_part = (
                np.bincount(index, weights.ravel(), size * (bin_count + 1)).reshape(
                    size, bin_count + 1
                )
                for weights in (gain, gain * (bin_position - lower_bin))
            )
            impulse = total[:, :bin_count] - upper_part[:, :bin_count]
            impulse[:, 1:] += upper_part[:, : bin_count - 1]
            output[:, :, photodiode] = (impulse @ bin_response).reshape(
                len(xy), self.group_count, -1
            )


def compute_delay_bins(room: OpticalRoom, pulse: Pulse) -> Floats:
    """Return evenly spaced delays (T,) that cover the room's reflections and resolve the pulse."""
    corners = np.concatenate([room.walls[:, 0], room.photodiodes])
    longest_m = (
        min(2 * float(compute_norm(np.ptp(corners, axis=0))), MAX_PATH_LENGTH_M) + room.rise_m
    )
    bin_count = (
        (longest_m - room.rise_m) / SPEED_OF_LIGHT_M_PER_S / pulse.spread_s * _BINS_PER_SPREAD
    )
    count = min(math.ceil(bin_count) + 2, _MAX_BIN_COUNT)
    return np.linspace(room.rise_m, longest_m + 1e-3, count) / SPEED_OF_LIGHT_M_PER_S


def _compute_inward_normals(site: Site) -> Floats:
    """Return each wall's unit normal (W, 2), pointing to the floor's side."""
    direction = site.walls[:, 1] - site.walls[:, 0]
    signs = [-_compute_orientation(obstacle) for obstacle in site.obstacles]
    if site.outline is not None:
        signs.insert(0, _compute_orientation(site.outline))
    left = (
        direction[:, ::-1]
        * np.array([-1.0, 1.0])
        / np.maximum(compute_norm(direction), 1e-12)[:, None]
    )
    return np.asarray(left * np.concatenate([np.empty(0), *signs])[:, None])


def _compute_orientation(polygon: Floats) -> Floats:
    """Return, for each side (V,), 1 if the polygon is counter-clockwise and -1 otherwise."""
    sides = get_polygon_edges(polygon)
    return np.full(len(polygon), np.sign(compute_cross_product(sides[:, 0], sides[:, 1]).sum()))


def _compute_second_legs(
    room: OpticalRoom, centres: Floats, normals: Floats, heights_m: Floats
) -> tuple[Floats, Floats]:
    """Return the gain and length (Q, C, Z) from each wall element to each photodiode."""
    offset = room.photodiodes[:, None] - centres
    drop_m = room.rise_m - heights_m
    normal_distance_m = np.maximum((offset * normals).sum(axis=-1), 0)
    normal_distance_m = np.where(
        room.has_line_of_sight(room.photodiodes[:, None], centres), normal_distance_m, 0.0
    )
    horizontal_m = compute_norm(offset)[..., None]
    squared_m2 = horizontal_m**2 + drop_m**2
    min_drop_m = horizontal_m * room.min_cosine / math.sqrt(1 - room.min_cosine**2)
    visible_fraction = np.clip((drop_m - min_drop_m) / (2 * heights_m[0]) + 0.5, 0, 1)
    visible_fraction = np.where(squared_m2 < MAX_PATH_LENGTH_M**2, visible_fraction, 0.0)
    return PHOTODIODE_AREA_M2 / np.pi * visible_fraction * normal_distance_m[
        ..., None
    ] * drop_m / squared_m2**2, np.sqrt(squared_m2)
