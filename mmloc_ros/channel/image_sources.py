"""The image-source method: a once-reflected path arrives from its source's mirror image."""

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import compute_cross_product, intersect_lines, reflect_points

DIRECT = -1
"""The wall index of a line-of-sight path."""

_END_TOLERANCE = 1e-6
"""A wall within this fraction of a segment's length from its end does not block it."""


def compute_image_sources(sources: Floats, walls: Floats) -> tuple[Floats, Ints, Ints]:
    """Return each source (A, 2), then its image in each wall (W, 2, 2), ignoring visibility.

    The results are the positions (K, 2), their source indices (K,) and their wall indices (K,).
    """
    xy = np.concatenate([sources[:, None], reflect_points(sources[:, None], walls)], axis=1)
    source_index, wall_index = np.indices(xy.shape[:2])
    return xy.reshape(-1, 2), source_index.ravel(), wall_index.ravel() + DIRECT


def is_segment_blocked(start: Floats, end: Floats, walls: Floats) -> Bools:
    """Whether any wall (W, 2, 2) lies strictly between start and end (..., 2)."""
    ray_fraction, wall_fraction = intersect_lines(start[..., None, :], end[..., None, :], walls)
    is_crossed = (
        (ray_fraction > _END_TOLERANCE)
        & (ray_fraction < 1 - _END_TOLERANCE)
        & (wall_fraction >= 0)
        & (wall_fraction <= 1)
    )
    return np.asarray(is_crossed.any(axis=-1))


def compute_path_visibility(
    points: Floats, sources: Floats, wall_index: Ints, walls: Floats
) -> Bools:
    """Return which paths (N, K) reach `points` (N, 2), with every wall as an occluder.

    Path k leaves `sources[k]` and reflects off `walls[wall_index[k]]`, or is `DIRECT`.
    """
    is_visible = np.zeros((len(points), len(wall_index)), dtype=bool)
    is_direct = wall_index == DIRECT
    is_visible[:, is_direct] = ~is_segment_blocked(points[:, None], sources[is_direct], walls)
    reflectors = walls[wall_index[~is_direct]]
    sources = sources[~is_direct]
    images = reflect_points(sources, reflectors)
    ray_fraction, wall_fraction = intersect_lines(points[:, None], images, reflectors)
    point, path = np.nonzero(
        (ray_fraction > 0) & (ray_fraction < 1) & (wall_fraction >= 0) & (wall_fraction <= 1)
    )
    reflection_xy = points[point] + ray_fraction[point, path, None] * (images[path] - points[point])
    is_clear = ~(
        is_segment_blocked(points[point], reflection_xy, walls)
        | is_segment_blocked(reflection_xy, sources[path], walls)
    )
    is_visible[point, np.flatnonzero(~is_direct)[path]] = is_clear
    return is_visible


class OcclusionTester:
    """A faster `is_segment_blocked` for fixed `ends` (Q, 2).

    The shadow of each wall (W, 2, 2) is precomputed as the intersection of four half-planes.
    """

    def __init__(self, ends: Floats, walls: Floats) -> None:
        end, first, second = np.broadcast_arrays(ends[:, None], walls[:, 0], walls[:, 1])
        height = compute_cross_product(second - first, end - first)
        side = np.sign(height)
        beyond = side * _compute_line_coefficients(second, first)
        limit = np.abs(height) * np.array([0, 0, 1])[:, None, None]
        sides = (
            side * _compute_line_coefficients(end, first),
            side * _compute_line_coefficients(second, end),
        )
        planes = np.stack(
            [beyond - _END_TOLERANCE * limit, limit - _END_TOLERANCE * beyond, *sides], axis=-1
        )
        planes[2, ..., 2:] += 1e-12  # A ray through a wall's end point is blocked.
        self._shape = planes.shape[1:]
        self._coefficients = planes[:2].reshape(2, -1)
        self._thresholds = -planes[2].ravel()

    def __call__(self, points: Floats) -> Bools:
        """Return which ends (N, Q) are occluded from `points` (N, 2)."""
        is_inside = (points @ self._coefficients > self._thresholds).reshape(
            len(points), *self._shape
        )
        return np.asarray(is_inside.all(axis=-1).any(axis=-1))


def _compute_line_coefficients(start: Floats, end: Floats) -> Floats:
    """Return the coefficients (3, ...) of x, y and 1 of lines that are positive on their left."""
    direction = end - start
    return np.array(
        [-direction[..., 1], direction[..., 0], -compute_cross_product(direction, start)]
    )
