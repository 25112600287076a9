from pathlib import Path

import numpy as np
import pytest

from mmloc_ros.channel.image_sources import DIRECT, OcclusionTester, is_segment_blocked
from mmloc_ros.channel.radio import SpecularPaths, compute_beam_azimuths, compute_beam_gain
from mmloc_ros.core.geometry import to_angle
from mmloc_ros.core.site import Site
from mmloc_ros.sim.free_space import sample_free_points
from mmloc_ros.sim.rooms import random_room
from mmloc_ros.sim.sites import named_site

NIST = Path(__file__).parents[3] / "shared/recordings/nist_lroom"


def build_paths(site, second_bounces=False):
    return SpecularPaths.from_sources(
        np.array(list(site.access_points.values())), site.walls, second_bounces
    )


@pytest.mark.parametrize(("name", "count"), [("lroom", 19), ("rectangle3", 15), ("rectangle4", 20)])
def test_rooms_have_as_many_anchors_as_the_paper_says(name, count):
    site = named_site(name)
    is_visible = build_paths(site).compute_visibility(
        sample_free_points(site, 2000, np.random.default_rng(0))
    )
    assert is_visible.any(axis=0).sum() == count


def test_rectangle_has_thirteen_paths_up_to_second_order_everywhere():
    site = named_site("rectangle3")
    is_visible = build_paths(site, True).compute_visibility(
        sample_free_points(site, 200, np.random.default_rng(0))
    )
    assert (is_visible.sum(axis=1) == 3 * 13).all()


@pytest.mark.parametrize("seed", range(5))
def test_occlusion_tester_matches_segment_test_including_ends_on_walls(seed):
    rng = np.random.default_rng(seed)
    site = named_site("lroom") if seed == 0 else random_room(rng)
    ends = np.r_[sample_free_points(site, 10, rng), site.walls.mean(axis=1)]
    points = rng.uniform(site.outline.min(axis=0) - 2, site.outline.max(axis=0) + 2, (500, 2))
    is_blocked = is_segment_blocked(points[:, None], ends, site.walls)
    assert 0 < is_blocked.mean() < 1
    assert np.array_equal(OcclusionTester(ends, site.walls)(points), is_blocked)


def trace_ray(start, bearing_rad, walls, target):
    """Follow a ray by the law of reflection; return the walls that it meets before the target."""
    direction, hit_walls = np.array([np.cos(bearing_rad), np.sin(bearing_rad)]), []
    while len(hit_walls) <= 2:
        solved = [np.linalg.solve(np.column_stack([direction, a - b]), a - start) for a, b in walls]
        distance, wall = min((t, i) for i, (t, u) in enumerate(solved) if t > 1e-9 and 0 <= u <= 1)
        ahead = (target - start) @ direction
        if 0 < ahead < distance and np.allclose(start + ahead * direction, target, atol=1e-6):
            return hit_walls[::-1]
        along = np.diff(walls[wall], axis=0)[0]
        start, direction = (
            start + distance * direction,
            2 * (direction @ along) / (along @ along) * along - direction,
        )
        hit_walls.append(wall)
    return None


@pytest.mark.parametrize("seed", range(4))
def test_paths_match_backward_ray_tracing(seed):
    rng = np.random.default_rng(seed)
    site = random_room(rng)
    paths = SpecularPaths.from_sources(site.access_points["ap1"][None], site.walls, True)
    points = sample_free_points(site, 2, rng)
    for point, is_visible in zip(points, paths.compute_visibility(points), strict=True):
        for xy, bounces, is_reached in zip(paths.xy, paths.wall_indices, is_visible, strict=True):
            hit_walls = trace_ray(point, to_angle(xy - point), site.walls, paths.sources[0])
            assert is_reached == (hit_walls == bounces[bounces != DIRECT].tolist())


@pytest.mark.skipif(not NIST.exists(), reason="NIST's ray-traced room is absent")
def test_paths_match_the_nist_ray_tracer():
    outline = np.array([[0.0, 0], [10, 0], [10, 19], [6, 19], [6, 6], [0, 6]])
    paths = build_paths(Site(outline, access_points={"ap": np.array([0.5, 0.5])}), True)
    truth = np.loadtxt(NIST / "truth.csv", delimiter=",", skiprows=1)
    rows = np.loadtxt(NIST / "paths.csv", delimiter=",", skiprows=1, usecols=(0, 2, 4, 5))
    # In the plane, floor and ceiling reflections coincide with another path.
    # NIST rounds the speed of light to 0.3 m/ns.
    flat_m = rows[:, 3] * 0.3 * np.cos(np.radians(rows[:, 2]))
    reference = flat_m * np.exp(1j * np.radians(rows[:, 1]))
    is_found, is_spurious = [], []
    for (time, *point, _), is_visible in zip(
        truth, paths.compute_visibility(truth[:, 1:3]), strict=True
    ):
        predicted = (paths.xy[is_visible] - point) @ np.array([1, 1j])
        is_match = np.abs(predicted[:, None] - reference[rows[:, 0] == time]) < 0.01
        is_found += is_match.any(axis=0).tolist()
        is_spurious += (~is_match.any(axis=1)).tolist()
    assert all(is_found)
    assert sum(is_spurious) <= 1  # One path grazes the corner.


def test_a_beam_falls_to_half_at_half_its_width_and_then_to_the_side_lobes():
    gain = compute_beam_gain(np.radians([0, 6, -6, 354, 90]), np.radians(12))
    assert gain == pytest.approx([1, 0.5, 0.5, 0.5, 10**-2.5], rel=1e-4)


def test_beams_cover_a_sector_to_its_edges_and_a_circle_once():
    assert np.degrees(compute_beam_azimuths(3, np.radians(120))) == pytest.approx([-60, 0, 60])
    assert np.degrees(compute_beam_azimuths(4, np.radians(360))) == pytest.approx(
        [-180, -90, 0, 90]
    )
