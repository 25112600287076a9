"""Second-order reflections off walls, ceiling and floor. Only the simulator uses them."""

import math

import numpy as np

from mmloc_ros.channel.optical import (
    MAX_PATH_LENGTH_M,
    PHOTODIODE_AREA_M2,
    SPEED_OF_LIGHT_M_PER_S,
    OpticalRoom,
)
from mmloc_ros.channel.optical_pulse import Pulse
from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm

FLOOR_REFLECTIVITY = 0.3

_PATCH_COUNT = 900
"""Twice-scattered light is smooth, so this many patches suffice for a room of any size."""
_LEG_STEP_M = 0.15
_UP = np.array([0.0, 0.0, 1.0])


class SecondOrderReflections:
    """The currents at `delay_s` (S,) of second-order reflections.

    The ceiling has the site's reflectivity. Each patch's contribution at the photodiodes is
    tabulated against the length of the first leg.
    """

    def __init__(
        self, room: OpticalRoom, pulse: Pulse, reflectivity: Floats, delay_s: Floats
    ) -> None:
        self._room = room
        centres, normals, areas_m2, reflectivities = _build_patches(room, reflectivity)
        photodiodes = np.column_stack(
            [room.photodiodes, np.full(len(room.photodiodes), room.site.height)]
        )
        down = np.tile(-_UP, (len(photodiodes), 1))
        last_gain, last_m = self._compute_coupling(centres, normals, photodiodes, down)
        is_in_view = (room.site.height - centres[:, 2:]) >= room.min_cosine * last_m
        last_gain = np.where(is_in_view, last_gain, 0.0)
        last_gain *= PHOTODIODE_AREA_M2 * (reflectivities * areas_m2)[:, None]

        is_above_emitter = centres[:, 2] > room.site.optical.emitter_height
        self._centres = centres[is_above_emitter]
        self._normals = normals[is_above_emitter]
        self._areas_m2 = areas_m2[is_above_emitter]
        middle_gain, middle_m = self._compute_coupling(
            self._centres, self._normals, centres, normals
        )
        # Normalize: coarse patches in a corner would otherwise emit more than they receive.
        middle_gain *= (reflectivities[is_above_emitter] / np.maximum(middle_gain @ areas_m2, 1))[
            :, None
        ]

        legs_m = np.arange(0, MAX_PATH_LENGTH_M, _LEG_STEP_M)
        current_a, _ = pulse.sample(delay_s, (legs_m[:, None] + legs_m) / SPEED_OF_LIGHT_M_PER_S)
        impulse = np.zeros((len(middle_gain), len(photodiodes), len(legs_m) + 1))
        patch, photodiode = np.indices(impulse.shape[:2])[:, :, None]
        bins = np.rint((middle_m[..., None] + last_m) / _LEG_STEP_M).astype(int)
        np.add.at(
            impulse,
            (patch, photodiode, np.minimum(bins, len(legs_m))),
            middle_gain[..., None] * last_gain,
        )
        table = np.tensordot(impulse[..., :-1].astype(np.float32), current_a.astype(np.float32), 1)
        self._table = table.transpose(0, 2, 1, 3)

    def compute_response(self, xy: Floats) -> Floats:
        """Return the currents (N, Q, S) for emitters at `xy` (N, 2)."""
        emitters = np.column_stack([xy, np.full(len(xy), self._room.site.optical.emitter_height)])
        patches = np.arange(len(self._table))
        leg_count = self._table.shape[1]
        current_a = np.empty((len(xy), *self._table.shape[2:]))
        for row, emitter in enumerate(emitters):
            gain, leg_m = self._compute_coupling(
                emitter[None], _UP[None], self._centres, self._normals
            )
            fraction = gain[0] * self._areas_m2
            leg = np.minimum(np.rint(leg_m[0] / _LEG_STEP_M).astype(int), leg_count - 1)
            # Normalize, because all of the emitted light falls on some patch.
            current_a[row] = np.tensordot(
                fraction / max(fraction.sum(), 1e-12), self._table[patches, leg], 1
            )
        return current_a

    def _compute_coupling(
        self, sources: Floats, source_normals: Floats, targets: Floats, target_normals: Floats
    ) -> tuple[Floats, Floats]:
        """Return the Lambertian coupling (A, B) per square metre of target, and the distances."""
        ray = targets - sources[:, None]
        squared_m2 = np.maximum((ray**2).sum(axis=-1), 1e-6)
        leaving = np.maximum(np.einsum("abi,ai->ab", ray, source_normals), 0)
        arriving = np.maximum(-np.einsum("abi,bi->ab", ray, target_normals), 0)
        is_clear = self._room.has_line_of_sight(sources[:, None, :2], targets[:, :2])
        coupling = leaving * arriving / (np.pi * squared_m2**2)
        return np.where(is_clear, coupling, 0.0), np.sqrt(squared_m2)


def _build_patches(
    room: OpticalRoom, reflectivity: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return all surface patches: centres (P, 3), normals (P, 3), areas and reflectivities (P,)."""
    site = room.site
    if site.outline is None:
        raise InputError("second bounces need a site with an outline")
    low = site.outline.min(axis=0)
    extent = np.ptp(site.outline, axis=0)
    wall_m2 = site.height * compute_norm(room.walls[:, 1] - room.walls[:, 0]).sum()
    side_m = math.sqrt((2 * extent.prod() + wall_m2) / _PATCH_COUNT)

    centres, widths_m, wall = room.discretize_walls(side_m)
    row_count = math.ceil(site.height / side_m)
    normals = np.pad(room.normals[wall], ((0, 0), (0, 1)))
    layers = [
        (centres, float(height_m), normals, widths_m * site.height / row_count, reflectivity[wall])
        for height_m in (np.arange(row_count) + 0.5) * site.height / row_count
    ]
    counts = np.ceil(extent / side_m).astype(int)
    tiles = low + (np.indices(tuple(counts)).reshape(2, -1).T + 0.5) * extent / counts
    tiles = tiles[room.is_on_floor(tiles)]
    ones = np.ones(len(tiles))
    areas_m2 = ones * (extent / counts).prod()
    up = np.outer(ones, _UP)
    layers.append((tiles, 0.0, up, areas_m2, ones * FLOOR_REFLECTIVITY))
    layers.append((tiles, site.height, -up, areas_m2, ones * site.optical.reflectivity))
    layers_3d = [(np.column_stack([xy, np.full(len(xy), z)]), *rest) for xy, z, *rest in layers]
    points, patch_normals, areas, reflectivities = map(np.concatenate, zip(*layers_3d, strict=True))
    return points, patch_normals, areas, reflectivities
