import numpy as np
import pytest
from scipy.stats import norm

from mmloc_ros.core.geometry import compose_poses, compute_relative_pose, invert_pose
from mmloc_ros.estimation.extrinsic_priors import (
    ErrorPrior,
    estimate_error,
    update_extrinsic_priors,
)
from mmloc_ros.estimation.motion_model import (
    BIAS_COUNT,
    BIAS_PRIOR_STD,
    DELAY,
    LEVER_ARM,
    SKEW,
    MotionModel,
    correct_odometry,
)
from mmloc_ros.pipeline.calibration.refinement import refine_extrinsics


def build_bias(base_from_tracked):
    tracked_from_base = invert_pose(base_from_tracked)
    bias = np.zeros(BIAS_COUNT)
    bias[LEVER_ARM], bias[SKEW] = -tracked_from_base[:2], tracked_from_base[2]
    return bias


def test_skew_and_lever_arm_give_the_increments_of_a_displaced_frame():
    frame = np.array([0.3, -0.2, 2.0])
    increments = np.random.default_rng(0).normal(0, 0.5, (5, 3))
    expected = compute_relative_pose(frame, compose_poses(increments, frame))
    assert correct_odometry(increments, 0.1, build_bias(frame))[0] == pytest.approx(expected)


@pytest.mark.parametrize("measured", [0.01, 0.1, 0.3])
def test_the_posterior_equals_numerical_integration(measured):
    prior, std = ErrorPrior(0.05, 0.2, 0.02), 0.03
    variance = 1 / (std**-2 + BIAS_PRIOR_STD[DELAY][0] ** -2)
    bias = np.full(BIAS_COUNT, variance * measured / std**2)
    motion_model = update_extrinsic_priors(MotionModel(), bias, variance * np.eye(BIAS_COUNT))
    error = np.linspace(-1, 1, 2001)
    density = 0.05 * norm.pdf(error, 0, 0.2) * 0.001 + 0.95 * (np.abs(error) < 1e-9)
    density *= norm.pdf(measured, error, np.hypot(std, 0.02))
    mean = np.average(error, weights=density)

    estimate = estimate_error(motion_model, DELAY, prior)
    assert estimate.mean[0] == pytest.approx(mean, abs=1e-5)
    expected_variance = np.average((error - mean) ** 2, weights=density)
    assert estimate.covariance[0, 0] == pytest.approx(expected_variance, rel=1e-3)


@pytest.mark.parametrize("error", [(0.25, -0.1, 0.0), (0.0, 0.0, 0.35), (-0.2, 0.2, -0.35)])
def test_precise_biases_give_the_mounts_error(error):
    mount = np.array([0.4, -0.2, 1.0])
    base_from_tracked = compose_poses(mount + error, invert_pose(mount))
    motion_model = update_extrinsic_priors(
        MotionModel(), build_bias(base_from_tracked), 1e-6 * np.eye(BIAS_COUNT)
    )
    assert motion_model.bias_prior_std[LEVER_ARM].min() > 0.1
    refinement = refine_extrinsics(motion_model, mount[:2], np.zeros(2), False, False)
    assert [*refinement.position_m.mean, *refinement.yaw_rad.mean] == pytest.approx(
        error, abs=0.015
    )
    assert refinement.tracked_from_base == pytest.approx(invert_pose(base_from_tracked), abs=0.015)
