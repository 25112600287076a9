"""The free space of a site: inside its outline and outside its obstacles."""

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_segment_distances, contains_points
from mmloc_ros.core.site import Site
from mmloc_ros.sim.config import CONFIG


def get_outline(site: Site) -> Floats:
    """The site's outline (V, 2). Raises `InputError` if it has none."""
    if site.outline is None:
        raise InputError("the site has no outline, and a simulation needs the floor plan")
    return site.outline


def is_free(site: Site, points: Floats, margin_m: float) -> Bools:
    """Which `points` (N, 2) lie in free space, at least `margin_m` from all walls."""
    is_inside = contains_points(get_outline(site), points)
    for obstacle in site.obstacles:
        is_inside &= ~contains_points(obstacle, points)
    wall_distance_m = compute_segment_distances(site.walls, points).min(axis=-1)
    return np.asarray(is_inside & (wall_distance_m >= margin_m))


def sample_free_points(
    site: Site, count: int, rng: np.random.Generator, margin_m: float = CONFIG.wall_margin_m
) -> Floats:
    """Points (count, 2) sampled uniformly from free space, at least `margin_m` from all walls."""
    outline = get_outline(site)
    accepted = np.empty((0, 2))
    for _ in range(CONFIG.max_sampling_round_count):
        candidates = rng.uniform(outline.min(axis=0), outline.max(axis=0), (2 * count + 32, 2))
        accepted = np.concatenate([accepted, candidates[is_free(site, candidates, margin_m)]])
        if len(accepted) >= count:
            return accepted[:count]
    raise InputError(f"the site has almost no floor area at least {margin_m:g} m from its walls")
