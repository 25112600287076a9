"""Random rooms, for evaluation on sites that no parameter was tuned on."""

from dataclasses import replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compute_norm, rotate_vectors, to_unit_vector
from mmloc_ros.core.site import Site
from mmloc_ros.sim.config import CONFIG
from mmloc_ros.sim.free_space import is_free, sample_free_points
from mmloc_ros.sim.sites import name_devices

SHAPES = ("rectangle", "slanted", "L", "T")


def random_room(
    rng: np.random.Generator, shape: str | None = None, access_point_count: int = 0
) -> Site:
    """A room of one of SHAPES, up to 25 m across, with 0 to 2 pillars.

    It has `access_point_count` access points, by default 3 to 5.
    """
    outline = _sample_unit_outline(shape or SHAPES[rng.integers(len(SHAPES))], rng)
    outline = outline * rng.uniform(*CONFIG.room_side_m, 2)
    outline = rotate_vectors(outline, rng.uniform(-np.pi, np.pi))
    diameter_m = float(compute_norm(outline[:, None] - outline).max())
    outline *= min(1.0, CONFIG.max_room_diameter_m / diameter_m)
    site = Site(outline=outline - outline.min(axis=0))
    for _ in range(rng.integers(3)):
        site = _add_pillar(site, rng)
    # Best-candidate sampling spreads the access points, as in a real installation.
    ap_xy = sample_free_points(site, 1, rng, CONFIG.access_point_margin_m)
    for _ in range((access_point_count or rng.integers(3, 6)) - 1):
        candidates = sample_free_points(site, 4, rng, CONFIG.access_point_margin_m)
        nearest_m = compute_norm(candidates[:, None] - ap_xy).min(axis=1)
        ap_xy = np.vstack([ap_xy, candidates[nearest_m.argmax()]])
    return replace(
        site, access_points=name_devices("ap", ap_xy), survey_std_m=CONFIG.exact_survey_std_m
    )


def _sample_unit_outline(shape: str, rng: np.random.Generator) -> Floats:
    """The vertices (V, 2) of a polygon of `shape`, about 1 across."""
    inner_y, inner_x = rng.uniform(0.4, 0.65, 2)
    if shape == "slanted":
        side_count = rng.integers(4, 7)
        corner_rad = (
            (np.arange(side_count) + rng.uniform(-0.25, 0.25, side_count)) * 2 * np.pi / side_count
        )
        return 0.6 * to_unit_vector(corner_rad)
    if shape == "L":
        return np.array([(0, 0), (1, 0), (1, inner_y), (inner_x, inner_y), (inner_x, 1), (0, 1)])
    if shape == "T":
        left, right = rng.uniform(0.2, 0.33), rng.uniform(0.67, 0.8)
        stem = [(right, inner_y), (right, 1), (left, 1), (left, inner_y)]
        return np.array([(0, 0), (1, 0), (1, inner_y), *stem, (0, inner_y)])
    return np.array([(0.0, 0), (1, 0), (1, 1), (0, 1)])


def _add_pillar(site: Site, rng: np.random.Generator) -> Site:
    """The site with one more square pillar; unchanged if there is no space to pass around it."""
    candidates = sample_free_points(site, 20, rng)
    candidates = candidates[is_free(site, candidates, CONFIG.pillar_clearance_m)]
    if not len(candidates):
        return site
    corner_rad = rng.uniform(0, np.pi / 2) + np.arange(4) * np.pi / 2
    pillar = candidates[0] + rng.uniform(*CONFIG.pillar_radius_m) * to_unit_vector(corner_rad)
    return replace(site, obstacles=(*site.obstacles, pillar))
