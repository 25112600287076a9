"""Bundle adjustment of poses and anchors, by Levenberg-Marquardt with a Huber loss.

Given the anchors, the poses form a banded system (block diagonal if there are no motion factors).
Its Schur complement is a small dense system over the M = BIAS_COUNT + 2K global variables: the
odometry biases, then the coordinates of the K anchors.
"""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import subtract_poses, wrap_angle
from mmloc_ros.estimation.banded_solver import BandedCholesky
from mmloc_ros.estimation.motion_factors import MotionFactors, linearize_motion_factors
from mmloc_ros.estimation.motion_model import BIAS_COUNT
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.mapping.measurement_factors import (
    MeasurementFactors,
    WeightedObservations,
    linearize_measurement_factors,
)
from mmloc_ros.mmwave.mapping.slam_state import SlamState


@dataclass(frozen=True)
class BundleAdjustmentConfig:
    """Loss, priors, damping schedule and convergence criterion."""

    huber_threshold: float = 2.5
    """In standard deviations: where the loss changes from quadratic to linear."""
    weak_prior_std_m: float = 20.0
    """Holds unobserved variables at their current values."""
    fixed_scale_information_factor: float = 1e6
    parameter_regularization: float = 1e-6
    max_rejected_step_count: int = 5
    min_damping: float = 1e-3
    """Applies after a rejected step."""
    damping_increase: float = 10.0
    damping_decrease: float = 5.0
    relative_cost_tolerance: float = 2e-4
    """A predicted reduction below this fraction of the cost is insignificant against the noise."""
    min_cost_tolerance: float = 1e-9
    max_cost_tolerance: float = 4.0


CONFIG = BundleAdjustmentConfig()


@dataclass(frozen=True)
class _Linearization:
    """All factors at one state. The pose priors' gradient is (N, 3); the global priors are (M,)."""

    state: SlamState
    measurement_factors: MeasurementFactors
    motion_factors: MotionFactors
    pose_prior_negative_gradient: Floats
    global_prior_information: Floats
    global_prior_residual: Floats
    cost: float


@dataclass(frozen=True)
class NormalEquations:
    """The normal equations at state, with the poses eliminated.

    Attributes:
        pose_cholesky: The factor L of the poses' information.
        whitened_columns: (3N, M + 1), L⁻¹ times the cross information between poses and global
            variables, and in the last column L⁻¹ times the poses' negative gradient.
        information: (M, M), the Schur complement.
        negative_gradient: (M,), the reduced right-hand side.
        parameter_jacobian: (M, D), of the global variables by the D parameters that the wall
            constraints leave free.
        parameter_covariance: (D, D).
    """

    state: SlamState
    measurement_factors: MeasurementFactors
    motion_factors: MotionFactors
    pose_cholesky: BandedCholesky
    whitened_columns: Floats
    information: Floats
    negative_gradient: Floats
    parameter_jacobian: Floats
    parameter_covariance: Floats

    def predict_cost_reduction(self) -> float:
        """Return the cost reduction of apply_step under the linear model."""
        pose_gradient = self.whitened_columns[:, -1]
        gradient = self.parameter_jacobian.T @ self.negative_gradient
        reduction = pose_gradient @ pose_gradient + gradient @ self.parameter_covariance @ gradient
        return float(reduction) / 2

    def apply_step(self) -> SlamState:
        """Solve the equations, and return the incremented state."""
        state = self.state
        step = self.parameter_covariance @ (self.parameter_jacobian.T @ self.negative_gradient)
        whitened_step = self.whitened_columns @ np.r_[-self.parameter_jacobian @ step, 1]
        pose_step = self.pose_cholesky.solve_upper(whitened_step[:, None])[..., 0]
        poses = state.keyframes.poses + pose_step
        poses[:, 2] = wrap_angle(poses[:, 2])
        bias = state.motion_model.bias + step[:BIAS_COUNT]
        return replace(
            state,
            keyframes=replace(state.keyframes, poses=poses),
            anchors=state.anchors.apply_increment(step[BIAS_COUNT:]),
            motion_model=replace(state.motion_model, bias=bias),
        )

    def compute_covariance(self) -> Floats:
        """Return the marginal covariance (M, M) of the global variables."""
        jacobian = self.parameter_jacobian
        return np.asarray(jacobian @ self.parameter_covariance @ jacobian.T)

    def compute_pose_sensitivity(self, start: int = 0) -> Floats:
        """Return the derivative (..., 3, M) of poses[start:] by the global variables."""
        return -self.pose_cholesky.solve_upper(self.whitened_columns[3 * start :, :-1])


def run_bundle_adjustment(
    state: SlamState, observations: WeightedObservations, max_step_count: int = 50
) -> NormalEquations:
    """Minimize the cost from state, and return the undamped normal equations at the result."""
    current = _linearize_factors(state, observations)
    # The noise stays constant, or moving a pose onto an anchor would lower the cost.
    noise_variance = current.measurement_factors.noise_variance
    damping = 0.0
    step_count = 0
    for _ in range(max_step_count + CONFIG.max_rejected_step_count):
        equations = _eliminate_poses(current, damping)
        tolerance = CONFIG.relative_cost_tolerance * current.cost + CONFIG.min_cost_tolerance
        if equations.predict_cost_reduction() < min(tolerance, CONFIG.max_cost_tolerance):
            if damping == 0:
                return equations
            break
        candidate = _linearize_factors(equations.apply_step(), observations, noise_variance)
        if candidate.cost < current.cost:
            current = candidate
            damping /= CONFIG.damping_decrease
            step_count += 1
        else:
            damping = max(damping * CONFIG.damping_increase, CONFIG.min_damping)
        if step_count == max_step_count:
            break
    return _eliminate_poses(current, damping=0.0)


def _linearize_factors(
    state: SlamState, observations: WeightedObservations, noise_variance: Floats | None = None
) -> _Linearization:
    keyframes = state.keyframes
    measurement_factors = linearize_measurement_factors(
        state, observations, CONFIG.huber_threshold, noise_variance
    )
    motion_factors = linearize_motion_factors(keyframes, state.motion_model)
    pose_residual = subtract_poses(keyframes.prior_poses, keyframes.poses)
    pose_gradient = np.einsum("nij,nj->ni", keyframes.prior_information, pose_residual)
    information, residual = _linearize_global_priors(state)
    cost = motion_factors.cost + float(
        measurement_factors.cost
        + np.vdot(pose_residual, pose_gradient) / 2
        + information @ residual**2 / 2
    )
    return _Linearization(
        state, measurement_factors, motion_factors, pose_gradient, information, residual, cost
    )


def _linearize_global_priors(state: SlamState) -> tuple[Floats, Floats]:
    """Return the diagonal information (M,) and the residual (M,) of the bias and survey priors."""
    bias_information = state.motion_model.bias_prior_std**-2.0
    bias_residual = -state.motion_model.bias
    if state.is_scale_fixed:
        bias_information[0] *= CONFIG.fixed_scale_information_factor
        bias_residual[0] = 0
    anchors = state.anchors
    survey_information = np.where(anchors.is_surveyed, anchors.survey_std_m**-2, 0).repeat(2)
    survey_residual = np.nan_to_num(anchors.surveyed_xy - anchors.xy).ravel()
    return np.r_[bias_information, survey_information], np.r_[bias_residual, survey_residual]


def _eliminate_poses(linearization: _Linearization, damping: float) -> NormalEquations:
    """Form the damped normal equations and their Schur complement."""
    state = linearization.state
    pose_information, cross_rows, system = _assemble_blocks(linearization)
    weak_prior = CONFIG.weak_prior_std_m**-2
    pose_information = pose_information + (
        np.eye(3) * (damping * pose_information + weak_prior) + state.keyframes.prior_information
    )
    prior_information = linearization.global_prior_information
    diagonal = damping * system.diagonal()[:-1] + prior_information + weak_prior

    cholesky = BandedCholesky(pose_information, linearization.motion_factors)
    whitened = cholesky.solve_lower(cross_rows.reshape(len(cross_rows), -1).T)
    system -= whitened.T @ whitened
    information = system[:-1, :-1] + np.diag(diagonal)

    jacobian = _compute_parameter_jacobian(state.anchors)
    parameter_information = jacobian.T @ information @ jacobian
    regularization = np.eye(len(parameter_information)) * CONFIG.parameter_regularization
    return NormalEquations(
        state=state,
        measurement_factors=linearization.measurement_factors,
        motion_factors=linearization.motion_factors,
        pose_cholesky=cholesky,
        whitened_columns=whitened,
        information=information,
        negative_gradient=system[:-1, -1] + prior_information * linearization.global_prior_residual,
        parameter_jacobian=jacobian,
        parameter_covariance=np.linalg.inv(parameter_information + regularization),
    )


def _assemble_blocks(linearization: _Linearization) -> tuple[Floats, Floats, Floats]:
    """Return the blocks of the normal equations, augmented with the negative gradient.

    They are the measurements' information on each pose (N, 3, 3), the cross information
    (M + 1, N, 3) and the global block (M + 1, M + 1). Index M holds the negative gradient.
    """
    pose_count = len(linearization.state.keyframes)
    anchor_count = len(linearization.state.anchors)
    cross_rows = np.empty((BIAS_COUNT + 2 * anchor_count + 1, pose_count, 3))
    system = np.zeros((len(cross_rows), len(cross_rows)))

    motion = linearization.motion_factors
    indices = [*range(BIAS_COUNT), -1]
    augmented = np.concatenate([motion.bias_jacobian, -motion.residual[..., None]], axis=2)
    weighted = augmented * motion.weight[..., None]
    cross_rows[indices] = motion.multiply_jacobian_transpose(weighted).transpose(2, 0, 1)
    system[np.ix_(indices, indices)] = np.tensordot(weighted, augmented, ([0, 1], [0, 1]))

    blocks = linearization.measurement_factors.compute_blocks()
    anchor_indices = BIAS_COUNT + np.arange(2 * anchor_count).reshape(anchor_count, 2)
    cross_rows[BIAS_COUNT:-1] = blocks.cross_information.reshape(2 * anchor_count, pose_count, 3)
    cross_rows[-1] += blocks.pose_negative_gradient
    cross_rows[-1] += linearization.pose_prior_negative_gradient
    system[anchor_indices[:, :, None], anchor_indices[:, None]] = blocks.anchor_information
    system[anchor_indices, -1] = blocks.anchor_negative_gradient
    return blocks.pose_information, cross_rows, system


def _compute_parameter_jacobian(anchors: Anchors) -> Floats:
    """Return the Jacobian (M, D) of the global variables by the free parameters."""
    anchor_jacobian = anchors.compute_parameter_jacobian()
    jacobian = np.zeros((BIAS_COUNT + 2 * len(anchors), BIAS_COUNT + anchor_jacobian.shape[1]))
    jacobian[:BIAS_COUNT, :BIAS_COUNT] = np.eye(BIAS_COUNT)
    jacobian[BIAS_COUNT:, BIAS_COUNT:] = anchor_jacobian
    return jacobian
