"""Dead reckoning against sampled trajectories, and the gates on its result."""

import numpy as np
import pytest

from mmloc_ros.core.estimates import UNKNOWN_YAW_VARIANCE, Estimate
from mmloc_ros.core.geometry import compose_poses
from mmloc_ros.estimation.motion_model import BIAS_COUNT, MotionModel
from mmloc_ros.pipeline.dead_reckoning import DeadReckoner
from mmloc_ros.pipeline.input.stream_buffers import OdometryBuffer

START = Estimate(0.0, np.array([1.0, 2.0, np.pi / 2]), np.diag([0.03, 0.03, 0.01]) ** 2, "jade")


def propagate_straight(motion_model, speed_m_s=1.0, duration_s=10, start=START):
    """The estimate after a straight drive with odometry at 10 Hz."""
    odometry, reckoner = OdometryBuffer(), DeadReckoner(start, motion_model)
    for time_s in np.arange(10 * duration_s + 4) / 10:
        odometry.add_pose(time_s, np.array([5 + speed_m_s * time_s, 0, 0]))
        reckoner.propagate_estimate(odometry, time_s)
    return reckoner.estimate


def test_the_estimated_scale_corrects_the_odometry():
    bias = np.zeros(BIAS_COUNT)
    bias[0] = np.log(1.05)
    estimate = propagate_straight(MotionModel(bias=bias))
    assert estimate.time_s == 10
    assert estimate.pose == pytest.approx([1, 12.5, np.pi / 2])


def test_the_protection_level_covers_sampled_odometry_noise():
    rng, model = np.random.default_rng(0), MotionModel()
    model = MotionModel(odometry_noise=4 * model.odometry_noise)
    poses = rng.multivariate_normal(START.pose, START.covariance, 2000)
    increment = np.array([0.1, 0, 0])
    std = np.sqrt(model.compute_increment_variance(increment, 0.1))
    for _ in range(100):
        poses = compose_poses(poses, rng.normal(increment, std, poses.shape))
    estimate = propagate_straight(model)
    max_error_m = np.quantile(np.hypot(*(poses - estimate.pose)[:, :2].T), 0.999)
    assert max_error_m < estimate.protection_level_m < 1.5 * max_error_m


def test_driving_passes_the_alert_limit_sooner_than_standing():
    assert not propagate_straight(MotionModel(), duration_s=15).is_within_limit()
    assert propagate_straight(MotionModel(), speed_m_s=0, duration_s=15).is_within_limit()


@pytest.mark.parametrize("later_x_m", [None, 50.0], ids=["stopped", "reset"])
def test_there_is_no_estimate_after_the_odometry_fails(later_x_m):
    odometry, reckoner = OdometryBuffer(), DeadReckoner(START, MotionModel())
    for index in range(30):
        if index < 10 or later_x_m:
            odometry.add_pose(index / 10, np.array([1.0 if index < 10 else later_x_m, 0, 0]))
    reckoner.propagate_estimate(odometry, 1.0)
    assert reckoner.estimate is not None
    reckoner.propagate_estimate(odometry, 3.0)
    assert reckoner.estimate is None


@pytest.mark.parametrize(
    ("yaw_variance", "is_usable"),
    [(np.radians(8) ** 2, True), (np.radians(10) ** 2, False), (UNKNOWN_YAW_VARIANCE, False)],
)
def test_an_uncertain_heading_is_not_usable(yaw_variance, is_usable):
    estimate = Estimate(0.0, np.zeros(3), np.diag([1e-4, 1e-4, yaw_variance]), "optical")
    assert estimate.is_within_limit()
    assert estimate.has_usable_heading == is_usable
