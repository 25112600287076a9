import numpy as np
import pytest

from mmloc_ros.estimation.motion_model import BIAS_PRIOR_STD, MotionModel
from mmloc_ros.estimation.schmidt_filter import SchmidtFilter


@pytest.mark.parametrize("measurement_count", [10, 1000])
def test_pose_variance_is_bounded_below_by_landmark_variance(measurement_count):
    schmidt_filter = SchmidtFilter.from_pose(
        np.zeros(3), np.eye(3), MotionModel(), 0.04 * np.eye(2)
    )
    jacobian = np.array([[1.0, 0, 0, -1, 0]])
    for _ in range(measurement_count):
        schmidt_filter.update_state(np.zeros(1), jacobian, np.array([0.01]), np.array([0]))
    expected = 1 / (1 + 1 / (0.04 + 0.01 / measurement_count))
    assert schmidt_filter.covariance[0, 0] == pytest.approx(expected, rel=0.05)


def test_filter_estimates_odometry_scale_from_pose_priors():
    initial_covariance = np.diag([*[1e-6] * 3, *BIAS_PRIOR_STD**2])
    schmidt_filter = SchmidtFilter(np.zeros(3), MotionModel(), initial_covariance)
    for step in range(1, 301):
        schmidt_filter.predict_state(np.array([0.104, 0, 0]), 0.1)
        schmidt_filter.apply_pose_prior(np.array([0.1 * step, 0, 0]), 1e4 * np.eye(3))
    for _ in range(100):
        schmidt_filter.predict_state(np.array([0.104, 0, 0]), 0.1)
    assert schmidt_filter.pose[0] == pytest.approx(40, abs=0.05)


def test_rank_deficient_pose_prior_adds_its_information():
    rng = np.random.default_rng(2)
    covariance_sqrt, jacobian = rng.normal(size=(3, 3)), rng.normal(size=(2, 3))
    covariance = covariance_sqrt @ covariance_sqrt.T
    information = jacobian.T @ jacobian
    prior_pose = rng.normal(0, 0.1, 3)
    schmidt_filter = SchmidtFilter.from_pose(np.zeros(3), covariance, MotionModel(), np.eye(2))
    schmidt_filter.apply_pose_prior(prior_pose, information)
    expected = np.linalg.inv(np.linalg.inv(covariance) + information)
    assert np.allclose(schmidt_filter.covariance, expected)
    assert np.allclose(schmidt_filter.pose, expected @ information @ prior_pose)
