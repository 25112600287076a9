"""Extraction of wall segments: the parts of a line where paths reflect and none pass through.

A leg (2, 2) is a straight part of a path. An interval (2,) is a range of metres along a line.
"""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import compute_norm, intersect_lines
from mmloc_ros.mmwave.map.anchors import NO_WALL, Anchors


@dataclass(frozen=True)
class WallExtractionConfig:
    """Thresholds on the reflections and crossings along a line."""

    min_association_probability: float = 0.6
    resolution_m: float = 0.2
    min_reflection_count: int = 8
    max_gap_m: float = 4.0
    """A gap with no evidence is closed up to this length, within a wall or towards a corner."""
    max_gap_crossing_count: int = 6
    max_corner_crossing_count: int = 3
    grazing_distance_m: float = 0.35
    """A leg that ends this near to a line does not count as crossing it."""
    max_leg_count: int = 6000
    shared_wall_priority: int = 5
    """Multiplies the reflection count of a line that reflects several access points."""
    max_blocked_fraction: float = 0.3
    """Of a line's paths, by the walls accepted before it."""
    max_shared_blocked_fraction: float = 0.7


CONFIG = WallExtractionConfig()


def extract_walls(
    anchors: Anchors, sensor_xy: Floats, association_probability: Floats
) -> tuple[Floats, Ints]:
    """Return wall segments (W, 2, 2), and the anchors' wall_index (W,) that each belongs to.

    association_probability (S, K) is that of each anchor at the positions sensor_xy (N, 2).
    """
    is_constrained = anchors.wall_index != NO_WALL
    lines, constrained_line_index = anchors.compute_wall_lines()
    anchor_line_index = np.full(len(anchors), NO_WALL)
    anchor_line_index[is_constrained] = constrained_line_index
    is_detected = association_probability > CONFIG.min_association_probability
    keyframe, anchor = (is_detected & ~anchors.virtual).nonzero()
    direct_legs = np.stack([sensor_xy[keyframe], anchors.xy[anchor]], axis=1)
    line_index, reflections_m, legs = _trace_reflections(
        anchors, sensor_xy, is_detected, lines, anchor_line_index
    )

    # The best supported line comes first. A second-order reflection implies a line behind the real
    # walls, which its own paths would have to cross.
    is_shared = np.bincount(constrained_line_index, minlength=len(lines)) > 1
    reflection_count = np.bincount(line_index, minlength=len(lines))
    priority = reflection_count * np.where(is_shared, CONFIG.shared_wall_priority, 1)
    max_blocked = np.where(
        is_shared, CONFIG.max_shared_blocked_fraction, CONFIG.max_blocked_fraction
    )
    is_reliable = np.isin(line_index, np.flatnonzero(is_shared))
    intervals: list[tuple[int, Floats]] = []
    for index in np.argsort(-priority):
        paths = np.flatnonzero(line_index == index)
        is_blocked = _check_crossings(legs[paths], _build_segments(lines, intervals)).any(
            axis=(1, 2)
        )
        if len(paths) < CONFIG.min_reflection_count or is_blocked.mean() > max_blocked[index]:
            is_reliable[paths] = False
            continue
        other_legs = _subsample_legs(direct_legs, legs, is_reliable & (line_index != index))
        crossings_m = _find_crossings(other_legs, lines[index])
        for interval_m in _find_intervals(reflections_m[paths[~is_blocked]], crossings_m):
            intervals.append((index, interval_m))

    walls = _extend_to_corners(intervals, lines, _subsample_legs(direct_legs, legs, is_reliable))
    wall_indices = np.unique(anchors.wall_index[is_constrained])[[index for index, _ in intervals]]
    is_long_enough = compute_norm(walls[:, 1] - walls[:, 0]) > CONFIG.resolution_m
    return walls[is_long_enough], wall_indices[is_long_enough]


def _trace_reflections(
    anchors: Anchors, sensor_xy: Floats, is_detected: Bools, lines: Floats, line_index: Ints
) -> tuple[Ints, Floats, Floats]:
    """Return each reflected path's line (B,), position along it (B,) and legs (B, 2, 2, 2)."""
    keyframe, anchor = (is_detected & (line_index != NO_WALL)).nonzero()
    fraction, position_m = intersect_lines(
        sensor_xy[keyframe], anchors.xy[anchor], lines[line_index[anchor]]
    )
    is_valid = (fraction > 0) & (fraction < 1)
    start = sensor_xy[keyframe[is_valid]]
    anchor = anchor[is_valid]
    reflection_xy = start + fraction[is_valid, None] * (anchors.xy[anchor] - start)
    end = anchors.xy[anchors.physical_index[anchor]]
    legs = np.stack([start, reflection_xy, reflection_xy, end], axis=1).reshape(-1, 2, 2, 2)
    return line_index[anchor], position_m[is_valid], legs


def _subsample_legs(direct_legs: Floats, reflected_legs: Floats, is_selected: Bools) -> Floats:
    """Return a uniform sample (L, 2, 2) of direct_legs and the selected reflected paths' legs."""
    selected_legs = reflected_legs[is_selected].reshape(-1, 2, 2)
    stride = 1 + (len(direct_legs) + len(selected_legs)) // CONFIG.max_leg_count
    return np.concatenate([direct_legs, selected_legs])[::stride].copy()


def _build_segment(line: Floats, interval_m: Floats) -> Floats:
    return np.asarray(line[0] + interval_m[:, None] * (line[1] - line[0]))


def _build_segments(lines: Floats, intervals: list[tuple[int, Floats]]) -> Floats:
    segments = [_build_segment(lines[index], interval_m) for index, interval_m in intervals]
    return np.reshape(segments, (-1, 2, 2))


def _check_crossings(legs: Floats, walls: Floats) -> Bools:
    """Return (..., W) which legs (..., 2, 2) cross which walls (W, 2, 2) without grazing."""
    leg_fraction, wall_fraction = intersect_lines(
        legs[..., None, 0, :], legs[..., None, 1, :], walls
    )
    length_m = compute_norm(legs[..., 1, :] - legs[..., 0, :])
    overshoot_m = np.minimum(leg_fraction, 1 - leg_fraction) * length_m[..., None]
    is_on_wall = (wall_fraction > 0) & (wall_fraction < 1)
    return np.asarray((overshoot_m > CONFIG.grazing_distance_m) & is_on_wall)


def _find_crossings(legs: Floats, line: Floats) -> Floats:
    """Return the sorted positions along line, in metres, at which legs (L, 2, 2) cross it."""
    normal = (line[1] - line[0])[::-1] * [-1, 1]
    start_m, end_m = (legs.reshape(-1, 2) @ normal - line[0] @ normal).reshape(-1, 2).T
    clearance_m = np.minimum(np.abs(start_m), np.abs(end_m))
    crossing_legs = legs[(start_m * end_m < 0) & (clearance_m > CONFIG.grazing_distance_m / 2)]
    return np.sort(intersect_lines(crossing_legs[:, 0], crossing_legs[:, 1], line)[1])


def _find_intervals(reflections_m: Floats, crossings_m: Floats) -> list[Floats]:
    """Return the intervals of a line in which reflections outnumber crossings."""
    reflections_m = np.sort(reflections_m)
    windows_m = [reflections_m - CONFIG.resolution_m, reflections_m + CONFIG.resolution_m]

    def count_in_windows(positions_m: Floats) -> Ints:
        start, end = np.searchsorted(positions_m, windows_m)
        return np.asarray(end - start)

    reflections_m = reflections_m[
        count_in_windows(reflections_m) > count_in_windows(crossings_m) + 1
    ]
    crossing_count = np.diff(np.searchsorted(crossings_m, reflections_m))
    is_long_gap = np.diff(reflections_m) > CONFIG.max_gap_m
    is_opening = is_long_gap | (crossing_count > CONFIG.max_gap_crossing_count)
    return [
        cluster[[0, -1]]
        for cluster in np.split(reflections_m, np.flatnonzero(is_opening) + 1)
        if len(cluster) >= CONFIG.min_reflection_count and np.ptp(cluster) > CONFIG.resolution_m
    ]


def _extend_to_corners(intervals: list[tuple[int, Floats]], lines: Floats, legs: Floats) -> Floats:
    """Return segments (W, 2, 2), each end extended to a corner unless legs cross in between."""
    segments = _build_segments(lines, intervals)
    lengths_m = compute_norm(segments[:, 1] - segments[:, 0])
    walls = segments.copy()
    for wall, (index, interval_m) in zip(walls, intervals, strict=True):
        line = lines[index]
        crossings_m = _find_crossings(legs, line)
        corners_m, fraction = intersect_lines(line[0], line[1], segments)
        is_near_segment = np.maximum(-fraction, fraction - 1) * lengths_m < CONFIG.max_gap_m
        for end, sign in enumerate((-1, 1)):
            distances_m = np.where(is_near_segment, sign * (corners_m - interval_m[end]), np.inf)
            extension_m = distances_m[distances_m > -CONFIG.grazing_distance_m].min(initial=np.inf)
            offsets_m = sign * (crossings_m - interval_m[end])
            is_in_gap = (offsets_m > 0) & (offsets_m < extension_m - CONFIG.resolution_m)
            if (
                extension_m < CONFIG.max_gap_m
                and is_in_gap.sum() <= CONFIG.max_corner_crossing_count
            ):
                wall[end] = _build_segment(line, interval_m + sign * extension_m)[end]
    return walls
