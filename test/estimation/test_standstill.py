"""The weight of measurements that are repeated at one pose."""

import numpy as np
import pytest

from mmloc_ros.estimation.motion_model import BIAS_PRIOR_STD, MotionModel
from mmloc_ros.estimation.pose_measurement import PoseMeasurement
from mmloc_ros.estimation.schmidt_filter import SchmidtFilter
from mmloc_ros.estimation.standstill import StandstillModel


def sum_weights(increment, white_fraction, count=400):
    rng, model, total = np.random.default_rng(0), StandstillModel(), 0.0
    jacobian, constant = rng.normal(size=(10, 3)), rng.normal(size=10)
    for _ in range(count):
        residual = (1 - white_fraction) ** 0.5 * constant + white_fraction**0.5 * rng.normal(
            size=10
        )
        model.add_increment(0.1, np.array(increment))
        total += model.add_measurement(
            PoseMeasurement(np.zeros(3), np.arange(10), residual, np.ones(10), jacobian, 10, 0.0)
        )
    return total


@pytest.mark.parametrize("white_fraction", [0.0, 0.5])
def test_rest_gives_the_information_of_the_constant_error(white_fraction):
    expected = 1 / (1 - white_fraction)
    assert sum_weights([0, 0, 0], white_fraction) == pytest.approx(
        expected, rel=0.5 * white_fraction
    )


def test_white_errors_average_out_at_rest_up_to_a_limit():
    assert 8 < sum_weights([0, 0, 0], 1.0) <= 10


def test_moving_robot_has_full_weights():
    assert sum_weights([0.01, 0, 0], 0.0) == 400


def test_creeping_robot_gains_information_by_distance():
    assert sum_weights([0.0011, 0, 0], 0.0) == pytest.approx(400 * 0.0011 / 0.02, abs=1)


def test_filter_at_rest_neither_drifts_nor_gains_variance():
    motion, covariance = MotionModel(bias=BIAS_PRIOR_STD), 1e-3 * np.eye(3)
    schmidt_filter = SchmidtFilter.from_pose(np.ones(3), covariance, motion, np.zeros((0, 0)))
    for _ in range(100):
        schmidt_filter.predict_state(np.zeros(3), 1.0, is_stationary=True)
    assert schmidt_filter.pose == pytest.approx(np.ones(3))
    assert schmidt_filter.covariance == pytest.approx(covariance, abs=1e-5)
