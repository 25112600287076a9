from dataclasses import replace

import numpy as np

from mmloc_ros.estimation.banded_solver import BandedCholesky
from mmloc_ros.estimation.motion_factors import linearize_motion_factors
from mmloc_ros.estimation.motion_model import BIAS_COUNT, MotionModel
from mmloc_ros.estimation.pose_chain import NO_MOTION_CONSTRAINT, create_pose_chain


def create_mixed_chain(rng):
    """Return poses with odometry, then without it, then a gap, then odometry again."""
    increments = [rng.normal(0, 0.1, 3) for _ in range(7)]
    constraints = [
        NO_MOTION_CONSTRAINT,
        *((0.1, s) for s in increments[:4]),
        *[(0.2, None)] * 3,
        NO_MOTION_CONSTRAINT,
    ]
    chain = create_pose_chain(constraints + [(0.1, s) for s in increments[4:]])
    return replace(chain, poses=rng.normal(0, 0.3, (len(chain), 3)))


def build_dense_jacobian(factors):
    count = len(factors.residual)
    return factors.multiply_jacobian(np.eye(3 * count).reshape(count, 3, -1)).reshape(3 * count, -1)


def test_motion_factor_jacobians_match_finite_differences():
    rng = np.random.default_rng(0)
    chain = create_mixed_chain(rng)
    motion_model = MotionModel(bias=rng.normal(0, 1e-3, BIAS_COUNT))
    factors = linearize_motion_factors(chain, motion_model)
    is_used = factors.weight > 0
    pose_perturbation, bias_perturbation = (
        rng.normal(0, 1e-6, chain.poses.shape),
        rng.normal(0, 1e-6, BIAS_COUNT),
    )
    perturbed = linearize_motion_factors(
        replace(chain, poses=chain.poses + pose_perturbation),
        MotionModel(bias=motion_model.bias + bias_perturbation),
    )
    expected = (build_dense_jacobian(factors) @ pose_perturbation.ravel()).reshape(
        -1, 3
    ) + factors.bias_jacobian @ bias_perturbation
    assert np.allclose(
        (perturbed.residual - factors.residual)[is_used], expected[is_used], atol=1e-9
    )


def test_banded_covariances_match_the_dense_inverse():
    chain = create_mixed_chain(np.random.default_rng(1))
    factors = linearize_motion_factors(chain, MotionModel())
    count = len(chain)
    jacobian = build_dense_jacobian(factors)
    dense = np.linalg.inv(
        jacobian.T @ (factors.weight.reshape(-1, 1) * jacobian) + 5 * np.eye(3 * count)
    )
    estimated, redundancy = BandedCholesky(
        np.tile(5 * np.eye(3), (count, 1, 1)), factors
    ).estimate_marginal_covariances()
    assert np.allclose(estimated, dense.reshape(count, 3, count, 3)[range(count), :, range(count)])
    leverage = factors.weight.ravel() * np.diag(jacobian @ dense @ jacobian.T)
    assert np.allclose(redundancy.ravel(), 1 - leverage)


def test_probing_estimates_redundancy_of_long_chain_within_ten_percent():
    chain = create_pose_chain([NO_MOTION_CONSTRAINT, *[(0.1, np.array([0.08, 0, 0.01]))] * 299])
    factors = linearize_motion_factors(
        chain.replace_rows(0, has_pose=True).fill_by_dead_reckoning(MotionModel()), MotionModel()
    )
    jacobian = build_dense_jacobian(factors)
    weight = factors.weight.reshape(-1, 1)
    dense = np.linalg.inv(jacobian.T @ (weight * jacobian) + 300 * np.eye(900))
    expected = 1 - (weight * jacobian @ dense @ jacobian.T).diagonal().reshape(-1, 3)
    estimated = BandedCholesky(
        np.tile(300 * np.eye(3), (300, 1, 1)), factors
    ).estimate_marginal_covariances()[1]
    assert np.allclose(estimated[1:].sum(axis=0), expected[1:].sum(axis=0), rtol=0.1)
