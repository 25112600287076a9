"""Planar geometry. A pose is (x, y, yaw_rad); every function broadcasts over leading axes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmloc_ros.core.arrays import Bools, Floats, Ints

TAU = 2 * np.pi


def wrap_angle[Angles: (float, Floats)](angle_rad: Angles) -> Angles:
    """Wrap angles to [-pi, pi]."""
    wrapped_rad: Angles = angle_rad - TAU * np.rint(angle_rad / TAU)
    return wrapped_rad


def to_unit_vector(angle_rad: Floats | float) -> Floats:
    """The unit vectors (..., 2) at angles (...)."""
    return np.stack([np.cos(angle_rad), np.sin(angle_rad)], axis=-1)


def to_angle(vectors: Floats) -> Floats:
    """The polar angles (...) of vectors (..., 2), in radians."""
    angle_rad: Floats = np.arctan2(vectors[..., 1], vectors[..., 0])
    return np.asarray(angle_rad)


def compute_norm(vectors: Floats) -> Floats:
    """The Euclidean norms (...) of the first two components of `vectors`."""
    x, y = vectors[..., 0], vectors[..., 1]
    return np.asarray(np.sqrt(x * x + y * y))


def compute_cross_product(a: Floats, b: Floats) -> Floats:
    """The z component of the cross product of vectors (..., 2)."""
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def rotate_vectors(vectors: Floats, angle_rad: Floats | float) -> Floats:
    """Rotate the first two components of `vectors` counter-clockwise, giving (..., 2)."""
    return _to_vectors(_to_complex(vectors) * np.exp(1j * angle_rad))


def build_rotation_matrix(angle_rad: float) -> Floats:
    """The matrix (3, 3) that rotates a pose increment counter-clockwise."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def transform_points(a_from_b: Floats, points_b: Floats) -> Floats:
    """Transform points (..., 2) from frame b to frame a."""
    rotated = _to_complex(points_b) * np.exp(1j * a_from_b[..., 2])
    return _to_vectors(_to_complex(a_from_b) + rotated)


def compose_poses(a_from_b: Floats, b_from_c: Floats) -> Floats:
    """The poses a_from_c (..., 3)."""
    yaw_rad = a_from_b[..., 2]
    xy = _to_complex(a_from_b) + _to_complex(b_from_c) * np.exp(1j * yaw_rad)
    return _to_poses(xy, yaw_rad + b_from_c[..., 2])


def compute_relative_pose(a_from_b: Floats, a_from_c: Floats) -> Floats:
    """The poses b_from_c (..., 3)."""
    difference = a_from_c - a_from_b
    return _to_poses(_to_complex(difference) * np.exp(-1j * a_from_b[..., 2]), difference[..., 2])


def subtract_poses(poses: Floats, reference_poses: Floats) -> Floats:
    """The componentwise differences (..., 3) of poses, with the yaw wrapped."""
    difference = poses - reference_poses
    difference.T[2] = wrap_angle(difference.T[2])
    return np.asarray(difference)


def invert_pose(a_from_b: Floats) -> Floats:
    """The poses b_from_a (..., 3)."""
    return compute_relative_pose(a_from_b, np.zeros(3))


def reflect_points(points: Floats, segments: Floats) -> Floats:
    """Points (..., 2) reflected in the lines through segments (..., 2, 2)."""
    start, direction = segments[..., 0, :], segments[..., 1, :] - segments[..., 0, :]
    normal = direction[..., ::-1] * np.array([-1.0, 1.0])
    scaled_distance = compute_cross_product(direction, points - start) / np.sum(
        direction**2, axis=-1
    )
    return np.asarray(points - 2 * scaled_distance[..., None] * normal)


def intersect_lines(start: Floats, end: Floats, segments: Floats) -> tuple[Floats, Floats]:
    """Intersect the lines through `start` and `end` with those through `segments` (..., 2, 2).

    Returns the line parameter along each; both lie in (0, 1) where the two segments cross.
    Parallel lines give infinity or NaN, which lie in no interval.
    """
    ray, direction = end - start, segments[..., 1, :] - segments[..., 0, :]
    offset, determinant = segments[..., 0, :] - start, compute_cross_product(ray, direction)
    with np.errstate(divide="ignore", invalid="ignore"):
        return compute_cross_product(offset, direction) / determinant, compute_cross_product(
            offset, ray
        ) / determinant


def get_polygon_edges(polygon: Floats) -> Floats:
    """The edges (V, 2, 2) of a polygon (V, 2)."""
    return np.stack([polygon, np.roll(polygon, -1, axis=0)], axis=1)


def contains_points(polygon: Floats, points: Floats) -> Bools:
    """Whether each point (..., 2) lies inside a polygon (V, 2), by its winding number."""
    angles = to_angle(get_polygon_edges(polygon) - points[..., None, None, :])
    return np.asarray(np.abs(wrap_angle(angles[..., 1] - angles[..., 0]).sum(axis=-1)) > np.pi)


def compute_segment_distances(segments: Floats, points: Floats) -> Floats:
    """The distances (..., W) from points (..., 2) to segments (W, 2, 2)."""
    direction, offset = segments[:, 1] - segments[:, 0], points[..., None, :] - segments[:, 0]
    fraction = np.clip(np.sum(offset * direction, axis=-1) / np.sum(direction**2, axis=-1), 0, 1)
    return compute_norm(offset - fraction[..., None] * direction)


def find_nearest_node(
    points: Floats, origin: Floats, spacing_m: float, shape: tuple[int, int]
) -> Ints:
    """The flat index of the node nearest to each point (..., 2), in a regular grid of `shape`."""
    node = np.rint((points[..., :2] - origin) / spacing_m).astype(np.intp)
    return np.ravel_multi_index((node[..., 0], node[..., 1]), shape, mode="clip")


def get_cell_indices(points: Floats, cell_m: float) -> Ints:
    """Consecutive indices (N,) from 0 of the square cells that contain the points (N, 2)."""
    column, row = np.floor(points[:, :2] / cell_m).T
    return np.asarray(np.unique(column * 2.0**26 + row, return_inverse=True)[1])


def fit_similarity_transform(
    source: Floats, target: Floats, weights: Floats | None = None
) -> tuple[Floats, float]:
    """The pose and scale of the least-squares similarity from `source` to `target` (N, 2).

    `transform_points(pose, scale * source)` approximates `target`. The yaw is also that of the
    best rigid fit.
    """
    a, b = _to_complex(source), _to_complex(target)
    a_mean, b_mean = np.average(a, weights=weights), np.average(b, weights=weights)
    variance = np.average(np.abs(a - a_mean) ** 2, weights=weights)
    factor = np.average((b - b_mean) * np.conj(a - a_mean), weights=weights) / max(variance, 1e-18)
    translation = b_mean - factor * a_mean
    return np.array([translation.real, translation.imag, np.angle(factor)]), float(np.abs(factor))


def _to_complex(vectors: Floats) -> NDArray[np.complexfloating[Any, Any]]:
    """The first two components as x + iy, in which a rotation is one multiplication."""
    pairs = np.ascontiguousarray(vectors[..., :2], dtype=np.float64)
    return pairs.view(np.complex128)[..., 0]


def _to_vectors(xy: NDArray[np.complexfloating[Any, Any]]) -> Floats:
    """The inverse of `_to_complex`."""
    return np.ascontiguousarray(xy[..., None]).view(np.float64)


def _to_poses(xy: NDArray[np.complexfloating[Any, Any]], yaw_rad: Floats) -> Floats:
    """Poses (..., 3) from complex positions and unwrapped headings."""
    poses = np.empty((*xy.shape, 3))
    poses[..., 0], poses[..., 1], poses[..., 2] = xy.real, xy.imag, wrap_angle(yaw_rad)
    return poses
