import numpy as np
import pytest

from mmloc_ros.channel.image_sources import is_segment_blocked
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm, compute_relative_pose, to_angle, wrap_angle
from mmloc_ros.core.site import Site
from mmloc_ros.sim.free_space import is_free, sample_free_points
from mmloc_ros.sim.robot import Robot
from mmloc_ros.sim.rooms import random_room
from mmloc_ros.sim.settings import SimSettings
from mmloc_ros.sim.sites import named_site


def simulate_trajectory(count=1800, site=None, seed=0, **settings):
    robot = Robot(site or named_site(), SimSettings(**settings), np.random.default_rng(seed))
    return robot.advance(count)[1:]


def compute_increments(poses):
    return compute_relative_pose(poses[:-1], poses[1:])


@pytest.mark.parametrize("seed", range(12))
def test_route_covers_a_random_room_without_collisions(seed):
    rng = np.random.default_rng(seed)
    site = random_room(rng)
    poses, _ = simulate_trajectory(site=site, seed=seed)
    assert is_free(site, poses[:, :2], 0.25).all()
    assert compute_norm(compute_increments(poses)).mean() * 10 == pytest.approx(0.8, abs=0.08)
    nearest_m = compute_norm(sample_free_points(site, 200, rng)[:, None] - poses[::5, :2]).min(
        axis=1
    )
    assert np.mean(nearest_m < 2) > 0.9


@pytest.mark.parametrize("seed", range(30))
def test_random_rooms_match_their_specification(seed):
    site = random_room(np.random.default_rng(seed))
    assert compute_norm(site.outline[:, None] - site.outline).max() <= 25 + 1e-9
    assert 3 <= len(site.access_points) <= 5
    assert is_free(site, np.array(list(site.access_points.values())), 0.4).all()
    assert not is_segment_blocked(site.walls[:, 0], site.walls[:, 1], site.walls + 1e-9).any()


def test_route_passes_a_narrow_doorway():
    partition = [[5.9, 0], [5.9, 4.7], [6.1, 4.7], [6.1, 0]]
    site = Site(np.array([[0.0, 0], *partition, [12, 0], [12, 6], [0, 6]]))
    poses, _ = simulate_trajectory(site=site)
    assert poses[:, 0].min() < 2 < 10 < poses[:, 0].max()
    assert not is_segment_blocked(poses[:-1, :2], poses[1:, :2], site.walls).any()


def test_room_without_free_space_is_rejected():
    with pytest.raises(InputError, match="no floor"):
        simulate_trajectory(site=Site(np.array([[0.0, 0], [0.9, 0], [0.9, 9], [0, 9]])))


@pytest.mark.parametrize("motion", ["drive", "sideways"])
def test_trajectory_is_independent_of_batch_size(motion):
    settings = {"motion": motion, "kidnap_time_s": 2.0}
    robot = Robot(named_site(), SimSettings(**settings), np.random.default_rng(0))
    stepwise = np.array([np.concatenate(robot.advance()[1:]) for _ in range(50)])
    assert stepwise == pytest.approx(np.stack(simulate_trajectory(50, **settings), axis=1))


def test_error_free_odometry_equals_the_truth_relative_to_the_start():
    names = ["scale_error", "slip_deg", "drift_deg", "noise", "yaw_noise_deg"]
    poses, odometry = simulate_trajectory(**{f"odom_{name}": 0.0 for name in names})
    assert compute_relative_pose(compute_relative_pose(poses[0], poses), odometry) == pytest.approx(
        0, abs=1e-9
    )


def test_odometry_drifts_only_while_moving():
    poses, odometry = simulate_trajectory()
    assert 0.1 < compute_norm(compute_relative_pose(poses[0], poses) - odometry).max() < 5
    assert simulate_trajectory(50, speed=0.0)[1] == pytest.approx(0)


def test_kidnapping_does_not_affect_odometry():
    poses, odometry = simulate_trajectory(100, kidnap_time_s=5.0)
    assert np.flatnonzero(compute_norm(compute_increments(poses)) > 0.2).tolist() == [49]
    assert compute_norm(compute_increments(poses))[49] > 4
    assert np.abs(compute_increments(odometry)).max() < 0.25


@pytest.mark.parametrize(
    ("motion", "low_deg", "high_deg"),
    [("drive", 0, 1), ("sideways", 45, 135), ("handheld", 45, 135)],
)
def test_only_differential_drive_is_aligned_with_its_course(motion, low_deg, high_deg):
    poses, odometry = simulate_trajectory(motion=motion)
    assert (
        low_deg
        <= np.degrees(np.median(np.abs(wrap_angle(to_angle(compute_increments(poses))))))
        < high_deg
    )
    assert (odometry is None) == (motion == "handheld")


def test_scattered_poses_are_uniform_in_position_and_heading():
    poses, odometry = simulate_trajectory(4000, motion="scattered")
    assert odometry is None
    assert np.mean(poses[:, 1] > 10) == pytest.approx(64 / 204, abs=0.03)
    assert abs(np.exp(1j * poses[:, 2]).mean()) < 0.05
