"""A lookup table, over the floor, of each wall's contribution to each photodiode's response.

The table depends on the site alone. Reflectivities and gains scale its entries, and a small basis
represents delay for any sampling rate and time offset. It is therefore built once per process.
"""

import math

import numpy as np

from mmloc_ros.channel.optical import (
    SPEED_OF_LIGHT_M_PER_S,
    FirstOrderReflections,
    OpticalRoom,
    compute_delay_bins,
)
from mmloc_ros.channel.optical_pulse import Pulse
from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm, find_nearest_node
from mmloc_ros.core.site import Site
from mmloc_ros.optical.config import CIR_MODEL

# Catmull-Rom: (1, u, u^2, u^3) times these gives four nodes' weights, and their derivatives.
_POWERS = np.arange(4.0)
_CUBIC = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
_CUBIC_DERIVATIVE = np.diag(_POWERS[1:], 1) @ _CUBIC

_CACHE_SIZE = 3
_table_cache: dict[str, "ResponseTable"] = {}


def get_response_table(site: Site) -> "ResponseTable":
    """Return the site's table, from a least-recently-used cache."""
    photodiodes = [xy.tolist() for xy in site.photodiodes.values()]
    key = repr((site.walls.tolist(), site.outline is None, photodiodes, site.height, site.optical))
    table = _table_cache.pop(key, None) or ResponseTable(site)
    _table_cache[key] = table
    for stale_key in list(_table_cache)[:-_CACHE_SIZE]:
        _table_cache.pop(stale_key, None)
    return table


class ResponseTable:
    """Grid `nodes` (G, 2) on the floor, with the reflections of `group_count` wall groups."""

    def __init__(self, site: Site) -> None:
        self.room = OpticalRoom(site)
        self.pulse = Pulse(site.optical)
        group = _group_walls(self.room)
        self.group_count = int(group.max(initial=-1)) + 1
        self._arrival_s = compute_delay_bins(self.room, self.pulse)
        self._basis = _compute_delay_basis(self.pulse, self._arrival_s)

        shape = (self.group_count, len(site.photodiodes), self._basis.shape[1])
        grid = self._build_grid(max(math.prod(shape), CIR_MODEL.search_values_per_node * shape[1]))
        is_inside = self.room.is_on_floor(grid)
        self.nodes = grid[is_inside]
        if not len(self.nodes):
            raise InputError("the site's photodiodes are all far outside its outline")
        self._node_index = np.flatnonzero(is_inside)
        values = np.zeros((len(grid), math.prod(shape)), dtype=np.float32)
        if self.group_count:
            bounces = FirstOrderReflections(
                self.room, self.pulse, self.spacing_m, np.ones(len(group)), group
            )
            for chunk in np.array_split(self._node_index, len(grid) // 300 + 1):
                values[chunk] = bounces.compute_response(grid[chunk], self._basis).reshape(
                    len(chunk), -1
                )
        self._shape = shape
        self._is_covered = self._extrapolate_values(values, is_inside)
        self._extrapolate_values(values, self._extrapolate_values(values, self._is_covered))
        # Quantizing to 16 bits, with a scale for each node, adds a tenth of the table's error.
        largest = np.maximum(values.max(axis=1, initial=1e-30), -values.min(axis=1, initial=0))
        self._node_scales = largest / np.float32(np.iinfo(np.int16).max - 1)
        values /= self._node_scales[:, None]
        self._values = np.rint(values, out=values).astype(np.int16)

    def contains_points(self, xy: Floats) -> Bools:
        """Return which points (N, 2) lie on the floor, or within one node of it."""
        node = find_nearest_node(xy, self._origin, self.spacing_m, tuple(self._counts.tolist()))
        return np.asarray(self._is_covered[node])

    def evaluate_at_nodes(self, reflectivity: Floats, nodes: Ints) -> Floats:
        """Return the reflections (G, Q, J) of all walls combined, at the `nodes` (G,)."""
        index = self._node_index[nodes]
        values = self._values[index] * self._node_scales[index, None]
        return np.tensordot(
            values.reshape(len(values), *self._shape), reflectivity.astype(np.float32), (1, 0)
        )

    def interpolate(self, xy: Floats) -> Floats:
        """Return the reflections and their x and y derivatives (N, 3, groups, Q, J) at `xy`."""
        grid_xy = np.minimum(
            np.maximum((xy - self._origin) / self.spacing_m, 1.0), self._max_grid_xy
        )
        cell = grid_xy.astype(np.intp)
        powers = (grid_xy - cell)[..., None] ** _POWERS
        weights = (powers[:, 0, :, None] * powers[:, 1, None]).reshape(-1, 16) @ self._bicubic
        neighbours = (cell @ self._strides)[:, None] + self._stencil
        scaled_weights = (
            weights.reshape(-1, 3, 16) * self._node_scales.take(neighbours)[:, None]
        ).astype(np.float32)
        values = scaled_weights @ self._values.take(neighbours, axis=0).astype(np.float32)
        return np.asarray(values).reshape(len(xy), 3, *self._shape)

    def compute_sampling_matrices(self, delay_s: Floats, offset_s: Floats) -> tuple[Floats, Floats]:
        """Return the matrices from the delay basis to samples, and their derivatives by the offset.

        Both are (Q, J, S), for photodiodes with the time offsets `offset_s` (Q,).
        """
        current_a, slope = self.pulse.sample(delay_s, offset_s[:, None] + self._arrival_s)
        return self._basis.T @ current_a, self._basis.T @ slope

    def _build_grid(self, values_per_node: int) -> Floats:
        """Choose the spacing, set up bicubic interpolation, and return all grid points (M, 2)."""
        outline = self.room.site.outline
        photodiodes = self.room.photodiodes
        low = photodiodes.min(axis=0) - CIR_MODEL.max_range_m
        high = photodiodes.max(axis=0) + CIR_MODEL.max_range_m
        if outline is not None:
            low = np.maximum(low, outline.min(axis=0))
            high = np.minimum(high, outline.max(axis=0))
        extent = np.maximum(high - low, CIR_MODEL.min_spacing_m)
        # Reflections vary at the scale of the pulse and near walls; the direct path is smoother.
        min_spacing_m = min(
            CIR_MODEL.min_spacing_m * (1 if self.group_count else 3),
            SPEED_OF_LIGHT_M_PER_S * self.pulse.spread_s / 4,
        )
        self.spacing_m = max(
            min_spacing_m, math.sqrt(extent.prod() * values_per_node / CIR_MODEL.max_table_size)
        )
        if self.spacing_m > CIR_MODEL.max_spacing_m:
            raise InputError(
                f"{len(photodiodes)} photodiodes over {extent.prod():.0f} square metres are too "
                "many for the channel model; split the site, or use optical-net"
            )
        self._counts = np.ceil(extent / self.spacing_m).astype(int) + 6
        self._origin = low - 2.5 * self.spacing_m
        slope = _CUBIC_DERIVATIVE / self.spacing_m
        self._max_grid_xy = self._counts - 2.001
        pairs = (_CUBIC, _CUBIC), (slope, _CUBIC), (_CUBIC, slope)
        self._bicubic = np.hstack([np.kron(*pair) for pair in pairs])
        self._strides = np.array([self._counts[1], 1])
        self._stencil = self._strides @ (np.indices((4, 4)).reshape(2, -1) - 1)
        cells = np.indices(tuple(self._counts)).reshape(2, -1).T
        return np.asarray(self._origin + self.spacing_m * cells)

    def _extrapolate_values(self, values: Floats, is_known: Bools) -> Bools:
        """Extrapolate `values` linearly, in place, one node into the walls. Return the new mask."""
        steps = np.concatenate([self._strides, -self._strides])
        masks = [
            ~is_known & np.roll(is_known, -step) & np.roll(is_known, -2 * step) for step in steps
        ]
        count = np.sum(masks, axis=0)
        for step, mask in zip(steps, masks, strict=True):
            node = np.flatnonzero(mask)
            adjacent, second = (
                values[(node + distance * step) % len(is_known)] for distance in (1, 2)
            )
            values[node] += (2 * adjacent - second) / count[node, None]
        return np.asarray(is_known | (count > 0))


def _group_walls(room: OpticalRoom) -> Ints:
    """Return each wall's group index (W,). The least illuminated walls share the last group."""
    if len(room.walls) <= CIR_MODEL.max_wall_group_count:
        return np.arange(len(room.walls))
    centres, widths_m, wall = room.discretize_walls(0.5)
    distance_m = compute_norm(centres[:, None] - room.photodiodes).min(axis=1) + room.rise_m
    illumination = np.bincount(wall, widths_m / distance_m**3, len(room.walls))
    return np.minimum(np.argsort(np.argsort(-illumination)), CIR_MODEL.max_wall_group_count - 1)


def _compute_delay_basis(pulse: Pulse, arrival_s: Floats) -> Floats:
    """Return a basis (T, J) of the delay bins for the components that the pulse preserves."""
    step_s = max(pulse.spread_s / 2, 4 * float(arrival_s[1] - arrival_s[0]))
    delay_s = np.arange(arrival_s[0] - 6 * step_s, arrival_s[-1] + 6 * step_s, step_s)
    current_a, _ = pulse.sample(delay_s, arrival_s)
    with_dc = np.column_stack([current_a, np.full(len(arrival_s), current_a.max())])
    basis, singular_values, _ = np.linalg.svd(with_dc, full_matrices=False)
    return np.asarray(basis[:, singular_values > CIR_MODEL.basis_tolerance * singular_values[1]])
