"""Initialization of the first map in a surveyed site.

No measurement says which path is line of sight, and a reflection mistaken for one gives a
consistent but wrong pose. So each method verifies its result before it registers the map.
"""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compose_poses, compute_norm, invert_pose
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.initialization.factorization import (
    associate_by_label,
    factorize_directions,
    has_path_labels,
    resect_on_grid,
)
from mmloc_ros.mmwave.initialization.grid_smoother import estimate_coarse_trajectory
from mmloc_ros.mmwave.initialization.registration import (
    Registration,
    apply_registration,
    estimate_registration,
    get_surveyed_positions,
)
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.map.visibility_grid import Grid
from mmloc_ros.mmwave.map.wall_constraints import count_shared_walls
from mmloc_ros.mmwave.mapping.expectation_maximization import (
    EmState,
    initialize_em,
    initialize_em_from_map,
    run_em_iteration,
    run_expectation_maximization,
)
from mmloc_ros.mmwave.mapping.installation_calibration import calibrate_installation
from mmloc_ros.mmwave.mapping.map_assembly import assemble_radio_map
from mmloc_ros.mmwave.mapping.receiver_calibration import estimate_receiver_limits
from mmloc_ros.mmwave.mapping.slam_state import SlamState


@dataclass(frozen=True)
class InitializerConfig:
    """Parameters of the three initialization methods, and of re-registration."""

    em_round_count: int = 3
    exploration_distance_m: float = 30.0
    exploration_log_odds: float = 2.0
    """Gained over exploration_distance_m, for the direct paths having been detected."""
    survey_tolerance_m: float = 0.5
    """Admits the duplicates that floor and ceiling reflections put beside an access point."""

    factorized_anchor_variance_m2: float = 0.1
    free_scale_covariance_factor: float = 4.0
    """A factorized map's scale is free, which its conditional covariances omit."""
    min_matched_access_point_count: int = 3
    min_position_prior: float = 0.1
    resection_margin_m: float = 0.5
    min_resection_path_count: int = 4
    max_relative_step: float = 0.4
    """Keyframes form a trajectory if their median step is below this fraction of their extent."""
    max_step_ratio: float = 5.0
    """A step above this multiple of the median, plus step_margin_m, is a jump."""
    step_margin_m: float = 1.0

    min_smoother_pose_count: int = 80
    max_smoother_keyframe_count: int = 450
    min_shared_wall_count: int = 2

    max_inlier_std_m: float = 1.0
    """A wider survey prior is that of an outlier."""
    min_survey_test_count: int = 150
    """Keyframes with no registration, after which the survey is searched for a fault."""
    min_odometry_fraction: float = 0.5
    min_revision_displacement_m: float = 0.5
    """A re-registration that moves the trajectory less is too often no improvement."""
    min_revision_log_odds: float = 1.0
    """Over its alternatives. The current registration is one of them, so waiting is no safer."""


CONFIG = InitializerConfig()


@dataclass(frozen=True)
class InitializationResult:
    """Unless radio_map.is_registered, this is the starting point of the next attempt."""

    radio_map: RadioMap
    keyframes: Keyframes
    motion_model: MotionModel


def initialize_map(
    previous_map: RadioMap,
    keyframes: Keyframes,
    motion_model: MotionModel,
    site: Site,
    rng: np.random.Generator,
) -> InitializationResult:
    """Try to build a map that is registered to site, by the best method that keyframes allow."""
    survey_map = replace(
        RadioMap.from_site(site),
        access_point_names=previous_map.access_point_names,
        label_names=previous_map.label_names,
    )
    initial = InitializationResult(survey_map, keyframes, motion_model)
    surveyed_xy = get_surveyed_positions(site, previous_map.access_point_names)
    has_only_direct_paths = keyframes.detections.has_one_path_per_access_point
    if has_only_direct_paths and keyframes.has_pose.any() and not previous_map.is_scale_fixed:
        return replace(initial, radio_map=replace(survey_map, is_registered=True))
    if keyframes.has_increment[-2:].all():
        return _initialize_by_odometry(initial, previous_map, site, rng)
    if has_path_labels(keyframes.detections):
        return _initialize_by_factorization(initial, surveyed_xy, rng)
    return _initialize_by_grid_smoother(initial, surveyed_xy, rng)


def revise_registration(
    state: EmState, radio_map: RadioMap, site: Site, rng: np.random.Generator
) -> EmState | None:
    """Return state registered anew if more access points support that, or else None."""
    if radio_map.is_from_floor_plan or not state.anchors.is_surveyed.any():
        return None
    surveyed_xy = get_surveyed_positions(site, radio_map.access_point_names)
    confirmed_count = _count_confirmed_access_points(state)
    if max(confirmed_count, 2) >= np.isfinite(surveyed_xy[:, 0]).sum():
        return None
    # A misregistered map has been scaled to fit the survey, but odometry still has the true scale.
    keyframes = state.keyframes
    has_odometry = keyframes.has_increment.mean() > CONFIG.min_odometry_fraction
    odometry_scale = keyframes.estimate_scale_error() if has_odometry else None
    registration = _estimate_state_registration(state, surveyed_xy, odometry_scale)
    # With a free scale, any two anchors fit.
    trivial_match_count = 1 if odometry_scale else 2
    if (
        registration is None
        or len(registration.anchor_indices) <= max(confirmed_count, trivial_match_count)
        or not registration.is_reliable(min_log_odds_over_alternatives=CONFIG.min_revision_log_odds)
    ):
        return None
    displacement_m = registration.compute_rms_displacement_m(keyframes.poses[:, :2])
    if displacement_m < CONFIG.min_revision_displacement_m:
        return None
    return _register_state(state, registration, surveyed_xy, rng)


def _initialize_by_odometry(
    initial: InitializationResult,
    previous_map: RadioMap,
    site: Site,
    rng: np.random.Generator,
) -> InitializationResult:
    """Map in an odometry frame, then search the anchors for the surveyed access points."""
    surveyed_xy = get_surveyed_positions(site, previous_map.access_point_names)
    radio_map, keyframes = _dead_reckon_keyframes(initial, previous_map)
    chain = keyframes.select_rows(keyframes.has_pose)
    slam_state = SlamState(
        chain, radio_map.anchors, initial.motion_model, radio_map.receiver, is_scale_fixed=True
    )
    state = initialize_em_from_map(slam_state, radio_map)
    state = run_expectation_maximization(state, CONFIG.em_round_count, rng)

    registration = _estimate_state_registration(state, surveyed_xy, odometry_scale=1.0)
    prior_log_odds = np.inf
    if not keyframes.detections.has_one_path_per_access_point:
        distance_m = float(np.nansum(compute_norm(chain.increments)))
        explored_fraction = min(distance_m / CONFIG.exploration_distance_m, 1.0)
        prior_log_odds = explored_fraction * CONFIG.exploration_log_odds
    is_registered = False
    if registration is not None and registration.is_reliable(prior_log_odds):
        registered = _register_state(state, registration, surveyed_xy, rng)
        is_registered = _has_direct_path_at_survey(registered, surveyed_xy)
        if is_registered:
            state = registered
            keyframes = keyframes.replace_rows(slice(None), prior_information=0)

    if not is_registered and len(chain) >= CONFIG.min_survey_test_count:
        state, survey = calibrate_installation(state, radio_map, site)
        radio_map = replace(radio_map, survey=survey)

    assembled = assemble_radio_map(state, radio_map)
    adjusted = assembled.estimate.slam_state
    return InitializationResult(
        replace(assembled.radio_map, is_registered=is_registered),
        keyframes.replace_rows(keyframes.has_pose, poses=adjusted.keyframes.poses),
        adjusted.motion_model,
    )


def _dead_reckon_keyframes(
    initial: InitializationResult, previous_map: RadioMap
) -> tuple[RadioMap, Keyframes]:
    """Continue previous_map if odometry connects it to the last keyframe, or else start anew."""
    keyframes = initial.keyframes
    mapped_count = len(previous_map.keyframes) if previous_map.is_scale_fixed else 0
    keyframes = keyframes.replace_rows(slice(mapped_count, None), has_pose=False)
    keyframes = keyframes.fill_by_dead_reckoning(initial.motion_model)
    if keyframes.has_pose[-1]:
        return previous_map, keyframes
    survey_map = initial.radio_map
    empty_map = survey_map.select_anchors(np.zeros(len(survey_map.anchors), dtype=bool))
    keyframes = keyframes.replace_rows(slice(None), has_pose=False, prior_information=0)
    keyframes = keyframes.replace_rows(-1, has_pose=True)
    keyframes = keyframes.fill_by_dead_reckoning(initial.motion_model)
    return empty_map, keyframes.fix_gauge(int(keyframes.has_pose.argmax()))


def _initialize_by_factorization(
    initial: InitializationResult, surveyed_xy: Floats, rng: np.random.Generator
) -> InitializationResult:
    """Map from labelled paths, register with a free scale, and resect every keyframe."""
    slam_state = factorize_directions(initial.keyframes, rng)
    if slam_state is None:
        return _initialize_by_grid_smoother(initial, surveyed_xy, rng)
    anchors = slam_state.anchors
    state = initialize_em(
        replace(slam_state, keyframes=slam_state.keyframes.fix_gauge(0)),
        np.tile(CONFIG.factorized_anchor_variance_m2 * np.eye(2), (len(anchors), 1, 1)),
    )
    state, _ = run_em_iteration(state)
    state, _ = run_em_iteration(state)
    registration = estimate_registration(
        state.estimate.slam_state,
        state.estimate.conditional_covariances * CONFIG.free_scale_covariance_factor,
        state.classify_direct_paths().astype(float),
        surveyed_xy,
        odometry_scale=None,
    )
    detected_count = int(np.isfinite(surveyed_xy[np.unique(anchors.access_point_index), 0]).sum())
    min_match_count = min(detected_count, CONFIG.min_matched_access_point_count)
    if registration is None or len(registration.anchor_indices) < min_match_count:
        return initial
    state = _register_state(state, registration, surveyed_xy, rng)
    radio_map = replace(assemble_radio_map(state, initial.radio_map).radio_map, is_registered=True)
    keyframes = _resect_keyframes(initial.keyframes, radio_map)
    return InitializationResult(radio_map, keyframes, initial.motion_model)


def _resect_keyframes(keyframes: Keyframes, radio_map: RadioMap) -> Keyframes:
    """Resect each labelled keyframe, and remove the motion constraints across jumps."""
    detections = keyframes.detections.merge_scans()
    observations = associate_by_label(detections, radio_map.anchors)
    visibility = radio_map.visibility
    free_space = visibility.grid.centres[visibility.position_prior > CONFIG.min_position_prior]
    grid = Grid.from_points(free_space, CONFIG.resection_margin_m)
    sensor_poses = resect_on_grid(observations, radio_map.xy, grid)
    poses = compose_poses(sensor_poses, invert_pose(detections.mount))
    step_m = compute_norm(poses - np.roll(poses, 1, axis=0))
    extent_m = np.median(compute_norm(poses - np.median(poses, axis=0)))
    is_trajectory = np.median(step_m) < CONFIG.max_relative_step * extent_m
    max_step_m = CONFIG.max_step_ratio * np.median(step_m) + CONFIG.step_margin_m
    is_continuous = (is_trajectory & (step_m < max_step_m)) | keyframes.has_increment
    return replace(
        keyframes,
        poses=poses,
        has_pose=observations.weight.sum(axis=1) >= CONFIG.min_resection_path_count,
        dt_s=np.where(is_continuous, keyframes.dt_s, np.nan),
    )


def _initialize_by_grid_smoother(
    initial: InitializationResult, surveyed_xy: Floats, rng: np.random.Generator
) -> InitializationResult:
    """Map along a coarse trajectory, and accept the map if its virtual anchors share walls."""
    survey_map, keyframes = initial.radio_map, initial.keyframes
    receiver = estimate_receiver_limits(survey_map.receiver, keyframes.detections.merge_scans())
    if receiver.has_narrow_field_of_view:
        return replace(initial, radio_map=replace(survey_map, receiver=receiver))
    window = keyframes[-CONFIG.max_smoother_keyframe_count :].replace_rows(0, dt_s=np.nan)
    window = estimate_coarse_trajectory(window, surveyed_xy, survey_map.visibility.grid)
    if window.has_pose.sum() < CONFIG.min_smoother_pose_count:
        return initial

    chain = window.select_rows(window.has_pose)
    slam_state = SlamState(chain, survey_map.anchors, initial.motion_model, survey_map.receiver)
    state = initialize_em_from_map(slam_state, survey_map)
    state = run_expectation_maximization(state, CONFIG.em_round_count, rng)
    if count_shared_walls(state.anchors) == 0:
        return initial
    state = run_expectation_maximization(_remove_pose_priors(state), CONFIG.em_round_count, rng)
    if (
        count_shared_walls(state.anchors) < CONFIG.min_shared_wall_count
        or _count_confirmed_access_points(state) < CONFIG.min_matched_access_point_count
    ):
        return initial

    rows = np.arange(len(keyframes) - len(window), len(keyframes))
    keyframes = keyframes.replace_rows(slice(None), has_pose=False)
    keyframes = keyframes.replace_rows(rows, dt_s=window.dt_s)
    keyframes = keyframes.replace_rows(
        rows[window.has_pose], poses=state.keyframes.poses, has_pose=True
    )
    assembled = assemble_radio_map(state, survey_map)
    radio_map = replace(assembled.radio_map, is_registered=True)
    return InitializationResult(radio_map, keyframes, assembled.estimate.slam_state.motion_model)


def _remove_pose_priors(state: EmState) -> EmState:
    keyframes = state.keyframes.replace_rows(slice(None), prior_information=0)
    slam_state = replace(state.estimate.slam_state, keyframes=keyframes)
    return replace(state, estimate=replace(state.estimate, slam_state=slam_state))


def _count_confirmed_access_points(state: EmState) -> int:
    """Return the number of surveyed anchors that are classified as line of sight."""
    anchors = state.anchors
    is_held = anchors.is_surveyed & (anchors.survey_std_m < CONFIG.max_inlier_std_m)
    return int((state.classify_direct_paths() & is_held).sum())


def _has_direct_path_at_survey(state: EmState, surveyed_xy: Floats) -> bool:
    """Return whether any line-of-sight anchor is at its access point's surveyed_xy (A, 2)."""
    anchors = state.anchors[state.classify_direct_paths()]
    error_m = compute_norm(anchors.xy - surveyed_xy[anchors.access_point_index])
    return bool((error_m < CONFIG.survey_tolerance_m).any())


def _estimate_state_registration(
    state: EmState, surveyed_xy: Floats, odometry_scale: float | None
) -> Registration | None:
    return estimate_registration(
        state.estimate.slam_state,
        state.estimate.conditional_covariances,
        state.compute_direct_path_probability(),
        surveyed_xy,
        odometry_scale,
    )


def _register_state(
    state: EmState, registration: Registration, surveyed_xy: Floats, rng: np.random.Generator
) -> EmState:
    """Transform state to the site's frame, and run one round of EM there."""
    estimate = state.estimate
    slam_state, covariances = apply_registration(
        estimate.slam_state, estimate.conditional_covariances, registration, surveyed_xy
    )
    state = initialize_em(slam_state, covariances)
    return run_expectation_maximization(state, max_round_count=1, rng=rng)
