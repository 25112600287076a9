"""Mapping with unknown data association, by expectation-maximization (EM).

The E-step associates detections with anchors, and the M-step is bundle adjustment. Between
iterations, anchors are pruned, constrained to walls and initialized. Every function returns a new
value. Shapes are for N keyframes, all with a pose, their S scans, K anchors and
M = BIAS_COUNT + 2K.
"""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.estimation.extrinsic_priors import has_turned, update_extrinsic_priors
from mmloc_ros.estimation.motion_model import BIAS_COUNT
from mmloc_ros.estimation.noise_estimation import estimate_motion_noise
from mmloc_ros.mmwave.map.anchors import NO_WALL, Anchors, get_diagonal_blocks
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.map.visibility_grid import (
    DEFAULT_DETECTION_PROBABILITY,
    estimate_detection_probability,
)
from mmloc_ros.mmwave.map.wall_constraints import assign_wall_constraints
from mmloc_ros.mmwave.mapping.anchor_initialization import NewAnchors, initialize_anchors
from mmloc_ros.mmwave.mapping.anchor_management import (
    check_reflection_geometry,
    classify_direct_paths,
    compute_direct_path_probability,
    estimate_anchor_gains,
    estimate_anchor_labels,
    estimate_patch_reliability,
    select_supported_anchors,
)
from mmloc_ros.mmwave.mapping.bundle_adjustment import NormalEquations, run_bundle_adjustment
from mmloc_ros.mmwave.mapping.measurement_factors import WeightedObservations
from mmloc_ros.mmwave.mapping.receiver_calibration import (
    estimate_receiver_limits,
    estimate_receiver_noise,
)
from mmloc_ros.mmwave.mapping.slam_state import SlamState
from mmloc_ros.mmwave.sensor.association import Associations, associate_detections
from mmloc_ros.mmwave.sensor.measurement_model import Linearization, linearize_measurements
from mmloc_ros.mmwave.sensor.power_priors import compute_power_priors
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel


@dataclass(frozen=True)
class EmConfig:
    """Parameters of the EM loop."""

    initial_pose_std: tuple[float, float, float] = (0.15, 0.15, 0.03)
    """In m, m and rad, of a pose before any adjustment. Used by the first E-step only."""
    nonlinear_range_std_count: float = 3.0
    """Within this many position standard deviations of an anchor, its azimuth is nonlinear."""
    max_adjustment_step_count: int = 3
    convergence_distance_m: float = 0.3
    """An anchor that moves less than this in an iteration has converged."""
    negligible_support_fraction: float = 0.05
    """Pruned or unconverged anchors with less than this fraction of the detections need no further
    round. Every update has some: the undetected virtual anchors that map assembly predicted."""


CONFIG = EmConfig()


@dataclass(frozen=True)
class MapEstimate:
    """The parameters that EM estimates.

    Attributes:
        conditional_covariances: (K, 2, 2), of each anchor given all the others.
        pose_covariances: (N, 3, 3), given the anchors and the biases.
        detection_probability: (S, K).
    """

    slam_state: SlamState
    conditional_covariances: Floats
    pose_covariances: Floats
    detection_probability: Floats

    @property
    def receiver(self) -> ReceiverModel:
        return self.slam_state.receiver


@dataclass(frozen=True)
class Assignment:
    """The result of an E-step.

    Attributes:
        pose_variance: (S, K), of each predicted azimuth, due to the pose's covariance.
        reliability: (S, K), from estimate_patch_reliability.
        clutter_probability: (S, A, P), that no reliable anchor explains a detection.
        observations: The input of the next M-step.
    """

    prediction: Linearization
    associations: Associations
    pose_variance: Floats
    reliability: Floats
    clutter_probability: Floats
    observations: WeightedObservations

    @property
    def association_probability(self) -> Floats:
        """The probability (S, K) that each anchor has a detection."""
        return self.associations.anchor_probability


@dataclass(frozen=True)
class Adjustment:
    """The results of an M-step that are not part of the MapEstimate.

    Attributes:
        covariance: (M, M), of the biases and the anchors.
        last_pose_sensitivity: (3, M), the derivative of the last pose by those variables.
        anchor_displacement_m: (K,), how far the step moved each anchor.
        unconstrained_xy: (K, 2), each anchor's position without its wall constraint.
    """

    covariance: Floats
    last_pose_sensitivity: Floats
    anchor_displacement_m: Floats
    unconstrained_xy: Floats


@dataclass(frozen=True)
class EmState:
    """An estimate, and the latest assignment of detections to its anchors."""

    estimate: MapEstimate
    assignment: Assignment

    @property
    def keyframes(self) -> Keyframes:
        return self.estimate.slam_state.keyframes

    @property
    def anchors(self) -> Anchors:
        return self.estimate.slam_state.anchors

    def classify_direct_paths(self) -> Bools:
        """Return which anchors (K,) appear to be line of sight (LOS)."""
        return classify_direct_paths(
            self.anchors, self.assignment.prediction, self.assignment.association_probability
        )

    def compute_direct_path_probability(self) -> Floats:
        """Return the probability (K,) that each anchor is its physical access point."""
        return compute_direct_path_probability(
            self.anchors, self.assignment.prediction, self.assignment.association_probability
        )


def initialize_em(
    slam_state: SlamState,
    conditional_covariances: Floats,
    detection_probability: Floats | None = None,
) -> EmState:
    """Run the first E-step. detection_probability (S, K) is uniform by default."""
    keyframes = slam_state.keyframes
    if detection_probability is None:
        shape = (keyframes.detections.scan_count, len(conditional_covariances))
        detection_probability = np.full(shape, DEFAULT_DETECTION_PROBABILITY)
    receiver = estimate_receiver_limits(slam_state.receiver, keyframes.detections)
    estimate = MapEstimate(
        slam_state=replace(slam_state, receiver=receiver),
        conditional_covariances=conditional_covariances,
        pose_covariances=np.tile(np.diag(CONFIG.initial_pose_std) ** 2, (len(keyframes), 1, 1)),
        detection_probability=detection_probability,
    )
    return _run_e_step(estimate, has_adjusted_poses=False)


def initialize_em_from_map(slam_state: SlamState, radio_map: RadioMap) -> EmState:
    """Run the first E-step with the models of radio_map, which has slam_state's anchors."""
    return initialize_em(
        slam_state,
        radio_map.conditional_covariances,
        radio_map.get_detection_probability(slam_state.keyframes.sensor_poses),
    )


def run_expectation_maximization(
    state: EmState, max_round_count: int, rng: np.random.Generator
) -> EmState:
    """Alternate EM iterations with anchor management, until the anchors have converged."""
    state, adjustment = run_em_iteration(state)
    for _ in range(max_round_count):
        previous_anchors = state.anchors
        support = state.assignment.association_probability.sum(axis=0)
        estimate, is_kept = _prune_anchors(state, adjustment)
        new_anchors = initialize_anchors(
            estimate.slam_state,
            state.assignment.clutter_probability,
            estimate.pose_covariances,
            rng,
        )
        state = add_anchors(estimate, new_anchors)
        has_changed = (adjustment.anchor_displacement_m > CONFIG.convergence_distance_m) | ~is_kept
        negligible_support = CONFIG.negligible_support_fraction * support.sum()
        if not len(new_anchors.anchors) and support[has_changed].sum() < negligible_support:
            return state
        state, adjustment = run_em_iteration(state)
        if _has_converged(previous_anchors, state.anchors):
            break
    estimate, _ = _prune_anchors(state, adjustment)
    return _run_e_step(estimate)


def run_em_iteration(
    state: EmState, max_step_count: int = CONFIG.max_adjustment_step_count
) -> tuple[EmState, Adjustment]:
    """Run an M-step of at most max_step_count steps and an E-step, and recalibrate the models."""
    estimate, adjustment = _run_m_step(state, max_step_count)
    return _calibrate_sensor_models(_run_e_step(estimate)), adjustment


def adjust_state(
    state: EmState, max_step_count: int = CONFIG.max_adjustment_step_count
) -> NormalEquations:
    """Run bundle adjustment on state's assignment. The result includes any power priors."""
    return _adjust_slam_state(_restore_scale(state.estimate.slam_state), state, max_step_count)


def add_anchors(estimate: MapEstimate, new_anchors: NewAnchors) -> EmState:
    """Append new_anchors to estimate, and run an E-step."""
    anchors = Anchors.concatenate_tables([estimate.slam_state.anchors, new_anchors.anchors])
    extended = replace(
        estimate,
        slam_state=replace(estimate.slam_state, anchors=anchors),
        conditional_covariances=np.concatenate(
            [estimate.conditional_covariances, new_anchors.covariances]
        ),
        detection_probability=np.column_stack(
            [
                estimate.detection_probability,
                np.ascontiguousarray(new_anchors.detection_probability),
            ]
        ),
    )
    return _run_e_step(extended)


def _run_e_step(estimate: MapEstimate, has_adjusted_poses: bool = True) -> EmState:
    """Associate the detections with the anchors, and weight them for the next M-step."""
    keyframes = estimate.slam_state.keyframes
    anchors = estimate.slam_state.anchors
    receiver = estimate.receiver
    prediction = linearize_measurements(keyframes.poses, keyframes.detections, anchors, receiver)
    keyframe_index = keyframes.detections.snapshot_index
    pose_covariances = estimate.pose_covariances[keyframe_index]
    pose_variance = prediction.project_pose_covariance(pose_covariances)
    anchor_variance = prediction.project_anchor_covariance(estimate.conditional_covariances)
    noise_variance = prediction.compute_noise_variance(receiver)
    associations = associate_detections(
        keyframes.detections,
        anchors,
        prediction,
        noise_variance + pose_variance + np.minimum(anchor_variance, noise_variance),
        estimate.detection_probability,
        receiver,
    )

    weight, residual_rad, _ = associations.compute_residual_moments()
    correlated_variance = None if has_adjusted_poses else pose_variance
    reliability = estimate_patch_reliability(
        keyframes.poses[keyframe_index], weight / noise_variance, residual_rad, correlated_variance
    )
    position_variance_m2 = np.trace(pose_covariances[:, :2, :2], axis1=1, axis2=2)
    relative_variance = position_variance_m2[:, None] / prediction.squared_range_m2
    nonlinearity = (CONFIG.nonlinear_range_std_count**2 * relative_variance) ** 2
    weight *= reliability / (receiver.autocorrelation_factor * (1 + nonlinearity))
    assignment = Assignment(
        prediction=prediction,
        associations=associations,
        pose_variance=pose_variance,
        reliability=reliability,
        clutter_probability=associations.compute_clutter_probability(
            keyframes.detections, reliability
        ),
        observations=WeightedObservations(prediction.azimuth_rad + residual_rad, weight),
    )
    return EmState(estimate, assignment)


def _run_m_step(state: EmState, max_step_count: int) -> tuple[MapEstimate, Adjustment]:
    """Run bundle adjustment, and estimate the covariances and the motion noise from its result."""
    initial = _restore_scale(state.estimate.slam_state)
    equations = _adjust_slam_state(initial, state, max_step_count)
    adjusted = equations.state

    pose_covariances, redundancy = equations.pose_cholesky.estimate_marginal_covariances()
    # With a limited field of view or without powers, wrong associations are common.
    has_powers = np.isfinite(initial.keyframes.detections.power_db).any()
    limit_noise_growth = state.estimate.receiver.half_field_of_view_rad < np.pi or not has_powers
    motion_model = estimate_motion_noise(
        adjusted.keyframes,
        adjusted.motion_model,
        equations.motion_factors,
        redundancy,
        limit_noise_growth,
    )
    covariance = equations.compute_covariance()
    bias = motion_model.bias + covariance[:BIAS_COUNT] @ equations.negative_gradient
    motion_model = update_extrinsic_priors(
        motion_model,
        bias,
        covariance[:BIAS_COUNT, :BIAS_COUNT],
        adjusted.keyframes.detections.is_redundant and has_turned(adjusted.keyframes.poses),
    )
    anchor_information = get_diagonal_blocks(equations.information[BIAS_COUNT:, BIAS_COUNT:])
    conditional_covariances = np.linalg.inv(anchor_information)
    anchor_gradient = equations.negative_gradient[BIAS_COUNT:].reshape(-1, 2, 1)

    # The power priors apply to one adjustment only.
    keyframes = replace(initial.keyframes, poses=adjusted.keyframes.poses)
    estimate = replace(
        state.estimate,
        slam_state=replace(adjusted, keyframes=keyframes, motion_model=motion_model),
        conditional_covariances=conditional_covariances,
        pose_covariances=pose_covariances,
    )
    return estimate, Adjustment(
        covariance=covariance,
        last_pose_sensitivity=equations.compute_pose_sensitivity(start=-1)[0],
        anchor_displacement_m=compute_norm(adjusted.anchors.xy - initial.anchors.xy),
        unconstrained_xy=adjusted.anchors.xy + (conditional_covariances @ anchor_gradient)[..., 0],
    )


def _restore_scale(slam_state: SlamState) -> SlamState:
    return slam_state.rescale_to_odometry() if slam_state.is_scale_fixed else slam_state


def _adjust_slam_state(initial: SlamState, state: EmState, max_step_count: int) -> NormalEquations:
    """Adjust from initial, with weak power priors on poses that lack odometry and a prior."""
    keyframes = initial.keyframes
    assignment = state.assignment
    has_odometry = keyframes.has_increment | np.roll(keyframes.has_increment, -1)
    needs_prior = ~has_odometry & ~keyframes.has_prior
    if needs_prior.any() and not np.isnan(initial.anchors.gain_db).all():
        poses, information = compute_power_priors(
            keyframes.poses,
            keyframes.detections,
            initial.anchors,
            assignment.prediction,
            assignment.associations,
            state.estimate.receiver,
        )
        keyframes = keyframes.replace_rows(
            needs_prior, prior_poses=poses[needs_prior], prior_information=information[needs_prior]
        )
    return run_bundle_adjustment(
        replace(initial, keyframes=keyframes), assignment.observations, max_step_count
    )


def _calibrate_sensor_models(state: EmState) -> EmState:
    """Estimate the anchors' gains and labels, the receiver's noise and the visibility."""
    assignment = state.assignment
    detections = state.keyframes.detections
    gain_db, fading_std_db = estimate_anchor_gains(state.anchors, assignment.associations)
    label = estimate_anchor_labels(state.anchors, detections, assignment.associations)
    anchors = replace(state.anchors, gain_db=gain_db, label=label)
    is_from_floor_plan = bool((anchors.is_surveyed & anchors.virtual).any())
    receiver = estimate_receiver_noise(
        state.estimate.receiver,
        detections,
        assignment.prediction,
        assignment.associations,
        assignment.pose_variance,
        fading_std_db,
        is_map_complete=detections.has_one_path_per_access_point or is_from_floor_plan,
    )
    slam_state = replace(state.estimate.slam_state, anchors=anchors, receiver=receiver)
    detection_probability = estimate_detection_probability(
        state.keyframes.sensor_poses[:, :2],
        assignment.association_probability,
        assignment.reliability,
        assignment.prediction.is_observable,
    )
    estimate = replace(
        state.estimate,
        slam_state=slam_state,
        detection_probability=detection_probability,
    )
    return EmState(estimate, assignment)


def _prune_anchors(state: EmState, adjustment: Adjustment) -> tuple[MapEstimate, Bools]:
    """Remove unsupported anchors, select the physical ones, and reassign the wall constraints.

    Also returns which anchors (K,) were kept.
    """
    estimate = state.estimate
    anchors = state.anchors
    prediction = state.assignment.prediction
    probability = state.assignment.association_probability
    is_kept = select_supported_anchors(
        anchors,
        prediction,
        probability,
        np.where(prediction.is_observable, estimate.detection_probability, 0),
        estimate.receiver.angle_std_rad,
    )
    is_direct = classify_direct_paths(anchors, prediction, np.where(is_kept, probability, 0))
    has_survey = np.isin(
        anchors.access_point_index, anchors.access_point_index[anchors.is_surveyed]
    )
    anchors = replace(
        anchors,
        virtual=np.where(has_survey, anchors.virtual, ~is_direct),
        wall_index=np.full(len(anchors), NO_WALL),
    )
    can_be_reflection = check_reflection_geometry(anchors, prediction, probability)
    covariances = estimate.conditional_covariances[is_kept]
    anchors = assign_wall_constraints(
        anchors[is_kept],
        adjustment.unconstrained_xy[is_kept],
        covariances,
        can_be_reflection[is_kept],
    )
    pruned = replace(
        estimate,
        slam_state=replace(estimate.slam_state, anchors=anchors),
        conditional_covariances=covariances,
        detection_probability=estimate.detection_probability[:, is_kept],
    )
    return pruned, is_kept


def _has_converged(previous: Anchors, current: Anchors) -> bool:
    if len(previous) != len(current):
        return False
    max_displacement_m = compute_norm(previous.xy - current.xy).max(initial=0)
    return bool(max_displacement_m < CONFIG.convergence_distance_m)
