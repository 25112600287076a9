"""The hypothesize-and-verify search that the two geometric baselines share."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from mmloc_ros.channel.image_sources import DIRECT, compute_image_sources, compute_path_visibility
from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm, contains_points, to_angle, wrap_angle
from mmloc_ros.core.site import Site
from mmloc_ros.mmwave.sensor.detections import DetectionBatch

Solver = Callable[[Floats, Floats], Floats]
"""Returns poses (..., 3) from hypothesized anchors (G, S, 2) and their azimuths (G, S)."""

_MIN_PATH_COUNT = 4
"""Three paths fit any hypothesis, so validation needs a fourth."""


@dataclass(frozen=True)
class GeometricBaselineConfig:
    """Limits of the hypothesis search."""

    max_reflector_count: int = 8
    """Only the longest walls reflect, which bounds the number of hypotheses."""
    max_path_count: int = 40
    max_residual_deg: float = 30.0
    """A path with a larger residual is an outlier, and costs as much as this residual."""
    shortlist_size: int = 24
    """The number of best hypotheses that are tested for visibility."""
    heading_step_deg: int = 3
    """Triangulate-Validate needs a compass. A snapshot has none, so a grid is searched."""


CONFIG = GeometricBaselineConfig()


def search_anchor_hypotheses(
    detections: DetectionBatch, site: Site, method: str, solve: Solver, subset_size: int
) -> Floats:
    """Return positions (N, 2), NaN for no solution. Access points are indexed as in `site`.

    Each subset of `subset_size` of the four seed paths is solved with every assignment of anchors
    of their access points. The pose that best explains all paths by visible anchors is selected.
    """
    if site.outline is None or not site.access_points:
        raise InputError(f"{method} needs a site with an outline and access_points")
    sources = np.array(list(site.access_points.values()))
    walls = site.walls
    lengths_m = compute_norm(walls[:, 1] - walls[:, 0])
    reflectors = np.argsort(-lengths_m, kind="stable")[: CONFIG.max_reflector_count]
    anchors = compute_image_sources(sources, walls[reflectors])[0].reshape(len(sources), -1, 2)
    wall_index = np.append(DIRECT, reflectors)
    assignments = np.indices((len(wall_index),) * subset_size).reshape(subset_size, -1).T
    max_cost = np.radians(CONFIG.max_residual_deg) ** 2

    xy = np.full((len(detections), 2), np.nan)
    for row, is_valid in enumerate(detections.is_valid[:, : len(sources)]):
        # Ordered by rank: every access point's strongest path, then every second one, and so on.
        rank, access_point = (index[: CONFIG.max_path_count] for index in is_valid.T.nonzero())
        if len(access_point) < _MIN_PATH_COUNT:
            continue
        azimuth_rad = detections.azimuth_rad[row, access_point, rank]
        seeds = _select_seed_paths(azimuth_rad, detections.power_db[row, access_point, rank])
        subsets = np.array(list(combinations(seeds, subset_size)))
        hypotheses = anchors[access_point[subsets][:, None], assignments]
        subset_rad = azimuth_rad[subsets].repeat(len(assignments), axis=0)
        poses = solve(hypotheses.reshape(-1, subset_size, 2), subset_rad).reshape(-1, 3)
        poses = poses[np.isfinite(poses).all(axis=1)]
        poses = poses[contains_points(site.outline, poses[:, :2])]
        if not len(poses):
            continue

        squared = _compute_squared_residuals(poses, anchors, access_point, azimuth_rad)
        costs = np.minimum(squared, np.float32(max_cost))
        shortlist = np.argsort(costs.min(axis=2).sum(axis=1))[: CONFIG.shortlist_size]
        detected, inverse = np.unique(access_point, return_inverse=True)
        origins = sources[detected].repeat(len(wall_index), axis=0)
        origin_walls = np.tile(wall_index, len(detected))
        is_visible = compute_path_visibility(poses[shortlist, :2], origins, origin_walls, walls)
        is_visible = is_visible.reshape(len(shortlist), len(detected), -1)[:, inverse]
        total_cost = np.where(is_visible, costs[shortlist], max_cost).min(axis=2).sum(axis=1)
        xy[row] = poses[shortlist[total_cost.argmin()], :2]
    return xy


def _select_seed_paths(azimuth_rad: Floats, power_db: Floats) -> Ints:
    """Return the first four indices or, without powers, four that are spread in azimuth."""
    indices = np.arange(_MIN_PATH_COUNT)
    if np.isnan(power_db).all():
        return np.argsort(azimuth_rad)[indices * len(azimuth_rad) // _MIN_PATH_COUNT]
    return indices


def _compute_squared_residuals(
    poses: Floats, anchors: Floats, access_point: Ints, azimuth_rad: Floats
) -> Floats:
    """Return the squared angle (C, M, V) from each path to each anchor of its access point."""
    poses = poses.astype(np.float32)
    offsets = anchors.astype(np.float32) - poses[:, None, None, :2]
    expected_rad = to_angle(offsets) - poses[:, None, None, 2]
    measured_rad = azimuth_rad[:, None].astype(np.float32)
    return np.asarray(wrap_angle(expected_rad[:, access_point] - measured_rad) ** 2)
