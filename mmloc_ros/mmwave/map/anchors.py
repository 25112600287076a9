"""Anchors: access points, and their mirror images (virtual anchors) that reflections imply."""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import compute_cross_product, compute_norm, reflect_points
from mmloc_ros.core.tables import Table
from mmloc_ros.mmwave.sensor.detections import NO_LABEL

NO_WALL = -1
FIXED_STD_M = 0.01
"""The standard deviation of a prior that holds an anchor at its position."""


@dataclass(frozen=True)
class Anchors(Table):
    """One row per anchor.

    access_point_index: its access point. xy (K, 2): its position in the map frame, in metres.
    virtual: whether it is a mirror image; an access point has at most one physical anchor.
    wall_index: virtual anchors with equal values share one reflecting line; else NO_WALL.
    surveyed_xy (K, 2): its position according to the site; NaN if unknown.
    survey_std_m: the standard deviation of each of those coordinates.
    label: its path's label index, or NO_LABEL. gain_db: its power at 1 m; NaN until estimated.
    """

    access_point_index: Ints
    xy: Floats
    virtual: Bools
    wall_index: Ints
    surveyed_xy: Floats
    survey_std_m: Floats
    label: Ints
    gain_db: Floats

    @classmethod
    def create_virtual(cls, access_point_index: Ints, xy: Floats) -> "Anchors":
        """Unconstrained virtual anchors at `xy` (K, 2), with no survey, label or gain."""
        count = len(access_point_index)
        return cls(
            np.asarray(access_point_index, dtype=int),
            np.reshape(xy, (count, 2)),
            virtual=np.ones(count, dtype=bool),
            wall_index=np.full(count, NO_WALL),
            surveyed_xy=np.full((count, 2), np.nan),
            survey_std_m=np.full(count, FIXED_STD_M),
            label=np.full(count, NO_LABEL),
            gain_db=np.full(count, np.nan),
        )

    @property
    def is_surveyed(self) -> Bools:
        return np.asarray(np.isfinite(self.surveyed_xy[:, 0]))

    @property
    def physical_index(self) -> Ints:
        """The row (K,) of each anchor's physical anchor; -1 where the map has none."""
        rows = np.full(self.access_point_index.max(initial=0) + 1, -1)
        rows[self.access_point_index[~self.virtual]] = np.flatnonzero(~self.virtual)
        return np.asarray(rows[self.access_point_index])

    def compute_bisectors(self) -> Floats:
        """Unit segments (K, 2, 2) on the lines that reflect each physical anchor into its image."""
        source = self.xy[self.physical_index]
        normal = (self.xy - source) / np.maximum(compute_norm(self.xy - source), 1e-9)[:, None]
        midpoint = (self.xy + source) / 2
        return np.stack([midpoint, midpoint + normal[:, ::-1] * [1, -1]], axis=1)

    def compute_wall_lines(self) -> tuple[Floats, Ints]:
        """The wall lines (W, 2, 2), and each constrained anchor's line index, in row order."""
        constrained = (self.wall_index != NO_WALL).nonzero()[0]
        wall_index = self.wall_index[constrained]
        distinct_walls = np.array(sorted(set(wall_index.tolist())), dtype=int)
        order = np.lexsort(
            (-compute_norm(self.xy - self.xy[self.physical_index])[constrained], wall_index)
        )
        farthest = order[wall_index[order].searchsorted(distinct_walls)]
        line_index = distinct_walls.searchsorted(wall_index)
        return self.compute_bisectors()[constrained[farthest]], line_index

    def compute_parameter_jacobian(self) -> Floats:
        """The Jacobian (2K, D) of the coordinates: two columns per free anchor, then per wall."""
        free = np.flatnonzero(self.wall_index == NO_WALL)
        constrained = np.flatnonzero(self.wall_index != NO_WALL)
        lines, line_index = self.compute_wall_lines()
        jacobian = np.zeros((len(self), 2, len(free) + len(lines), 2))
        jacobian[free, :, np.arange(len(free))] = np.eye(2)
        normal = _compute_normals(lines[line_index])
        source = self.physical_index[constrained]
        reflection = np.eye(2) - 2 * normal[:, :, None] * normal[:, None]
        jacobian[constrained, :, np.searchsorted(free, source)] = reflection
        jacobian[constrained, :, len(free) + line_index] = compute_reflection_jacobian(
            self.xy[source], lines[line_index]
        )
        return jacobian.reshape(2 * len(self), 2 * jacobian.shape[2])

    def apply_increment(self, increment: Floats) -> "Anchors":
        """The anchors after an increment (D,) of the parameters of `compute_parameter_jacobian`."""
        free = self.wall_index == NO_WALL
        lines, line_index = self.compute_wall_lines()
        anchor_increments, line_increments = np.split(increment.reshape(-1, 2), [free.sum()])
        xy = self.xy.copy()
        xy[free] += anchor_increments
        xy[~free] = reflect_points(
            xy[self.physical_index[~free]], displace_lines(lines, line_increments)[line_index]
        )
        return replace(self, xy=xy)


def _compute_normals(lines: Floats) -> Floats:
    return np.asarray((lines[..., 1, ::-1] - lines[..., 0, ::-1]) * [-1, 1])


def displace_lines(lines: Floats, increment: Floats) -> Floats:
    """Offset unit segments (..., 2, 2) along their normal and rotate them, by `increment`."""
    end_offsets = np.stack([increment[..., 0], increment.sum(axis=-1)], axis=-1)
    return np.asarray(lines + end_offsets[..., None] * _compute_normals(lines)[..., None, :])


def compute_reflection_jacobian(sources: Floats, lines: Floats) -> Floats:
    """The Jacobian (K, 2, 2) of the images of `sources` (K, 2) by a line's increment."""
    direction = lines[..., 1, :] - lines[..., 0, :]
    normal = _compute_normals(lines)
    offset = sources - lines[..., 0, :]
    along_m = (offset * direction).sum(axis=1)[:, None]
    across_m = compute_cross_product(direction, offset)[:, None]
    rotation_jacobian = along_m * normal + across_m * direction
    return 2 * np.stack(
        [np.broadcast_to(normal, rotation_jacobian.shape), rotation_jacobian], axis=-1
    )


def get_diagonal_blocks(covariance: Floats) -> Floats:
    """The diagonal blocks (K, 2, 2) of a matrix (2K, 2K) over the anchors' coordinates."""
    count = len(covariance) // 2
    return np.asarray(covariance.reshape(count, 2, count, 2)[np.arange(count), :, np.arange(count)])
