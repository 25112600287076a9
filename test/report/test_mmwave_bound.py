import numpy as np
import pytest
from scipy.optimize import least_squares

from mmloc_ros.core.geometry import to_angle, wrap_angle
from mmloc_ros.core.site import Site
from mmloc_ros.report.mmwave_bound import radio_bound
from mmloc_ros.sim.sites import name_devices

ANCHORS = np.array([[0.0, 0], [9, 1], [4, 8], [-3, 5]])


def test_least_squares_covariance_matches_the_bound():
    rng, pose, noise_rad = np.random.default_rng(0), np.array([3, 2, 0.4]), 0.01

    def predict_azimuths(pose):
        return to_angle(ANCHORS - pose[:2]) - pose[2]

    def fit_position(measured_rad):
        return least_squares(
            lambda guess: wrap_angle(predict_azimuths(guess) - measured_rad), pose
        ).x[:2]

    fits = np.array(
        [fit_position(rng.normal(predict_azimuths(pose), noise_rad)) for _ in range(600)]
    )
    bound = radio_bound(Site(access_points=name_devices("ap", ANCHORS)), pose[None, :2], noise_rad)[
        0
    ]
    assert np.cov(fits.T) == pytest.approx(bound, abs=0.15 * bound.max())


def test_position_is_unobservable_from_two_angles_without_a_heading():
    bound = radio_bound(
        Site(access_points=name_devices("ap", ANCHORS[:2])), np.array([[3.0, 2]]), 0.01
    )
    assert np.trace(bound[0]) > 1e5
