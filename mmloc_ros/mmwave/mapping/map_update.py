"""One map update of JADE: from a radio map and new keyframes to an improved radio map."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import subtract_poses
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import BIAS_COUNT, MotionModel
from mmloc_ros.estimation.schmidt_filter import SchmidtFilter
from mmloc_ros.mmwave.initialization.initializer import initialize_map, revise_registration
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.array_calibration import estimate_array_bias
from mmloc_ros.mmwave.mapping.change_detection import (
    remove_moved_access_point,
    restore_survey_priors,
)
from mmloc_ros.mmwave.mapping.expectation_maximization import (
    Adjustment,
    MapEstimate,
    adjust_state,
    initialize_em_from_map,
    run_em_iteration,
    run_expectation_maximization,
)
from mmloc_ros.mmwave.mapping.installation_calibration import calibrate_installation
from mmloc_ros.mmwave.mapping.map_assembly import AssembledMap, assemble_radio_map
from mmloc_ros.mmwave.mapping.slam_state import fix_anchors, fix_gauge

type PoseFiller = Callable[[Keyframes, RadioMap, MotionModel, np.random.Generator], Keyframes]
"""Tracks through the keyframes that have no pose, and returns all keyframes."""


@dataclass(frozen=True)
class MapUpdateConfig:
    """Parameters of update_map and calibrate_in_fixed_map."""

    min_pose_count: int = 3
    calibration_iteration_count: int = 3
    calibration_step_count: int = 2
    velocity_noise_interval_s: float = 0.5
    """The filter's initial velocity variance is the acceleration noise over this interval."""


CONFIG = MapUpdateConfig()


@dataclass(frozen=True)
class MapUpdateRequest:
    """The current map, the keyframes that are new to it, and the limits of one update."""

    radio_map: RadioMap
    keyframes: Keyframes
    motion_model: MotionModel
    site: Site
    max_keyframe_count: int
    round_count: int
    fill_missing_poses: PoseFiller


@dataclass(frozen=True)
class MapUpdate:
    """The result of a map update.

    Attributes:
        keyframes: The N new keyframes, with adjusted poses.
        pose_covariances: (N, 3, 3), given the map; NaN for keyframes that were not adjusted.
        schmidt_filter: A filter at the last keyframe, if that was adjusted.
    """

    radio_map: RadioMap
    motion_model: MotionModel
    keyframes: Keyframes
    pose_covariances: Floats
    schmidt_filter: SchmidtFilter | None

    @classmethod
    def create_unchanged(
        cls, radio_map: RadioMap, keyframes: Keyframes, motion_model: MotionModel
    ) -> "MapUpdate":
        """Return an update in which no keyframe was adjusted."""
        covariances = np.full((len(keyframes), 3, 3), np.nan)
        return cls(radio_map, motion_model, keyframes, covariances, None)

    def select_latest(self, count: int) -> "MapUpdate":
        """Return the update with only its last count keyframes."""
        rows = slice(len(self.keyframes) - count, None)
        return replace(
            self, keyframes=self.keyframes[rows], pose_covariances=self.pose_covariances[rows]
        )


def update_map(request: MapUpdateRequest, rng: np.random.Generator) -> MapUpdate:
    """Return the map with the new keyframes in it. It is unregistered until its frame is found."""
    radio_map, motion_model, site = request.radio_map, request.motion_model, request.site
    keyframes = Keyframes.concatenate_tables([radio_map.keyframes, request.keyframes])
    if radio_map.is_registered:
        radio_map = restore_survey_priors(radio_map, site)
        radio_map, keyframes = remove_moved_access_point(radio_map, keyframes)
    else:
        initial = initialize_map(radio_map, keyframes, motion_model, site, rng)
        radio_map, keyframes = initial.radio_map, initial.keyframes
        motion_model = initial.motion_model
    if radio_map.is_registered:
        keyframes = request.fill_missing_poses(keyframes, radio_map, motion_model, rng)

    is_retained = keyframes.select_keyframes(request.max_keyframe_count)
    retained = keyframes.select_rows(is_retained)
    if not radio_map.is_registered or retained.has_pose.sum() < CONFIG.min_pose_count:
        radio_map = replace(radio_map, keyframes=retained)
        return MapUpdate.create_unchanged(radio_map, request.keyframes, motion_model)

    slam_state = fix_gauge(radio_map, retained.select_rows(retained.has_pose), motion_model)
    state = initialize_em_from_map(slam_state, radio_map)
    state = run_expectation_maximization(state, _get_round_count(request, radio_map, retained), rng)
    if (revised := revise_registration(state, radio_map, site, rng)) is not None:
        state = revised
        retained = retained.replace_rows(slice(None), prior_information=0)
    state, survey = calibrate_installation(state, radio_map, site)
    assembled = assemble_radio_map(state, replace(radio_map, survey=survey))

    new_rows = np.arange(len(keyframes) - len(request.keyframes), len(keyframes))
    return _build_update(assembled, retained, keyframes[new_rows], is_retained[new_rows])


def calibrate_in_fixed_map(
    radio_map: RadioMap, keyframes: Keyframes, motion_model: MotionModel
) -> MapUpdate:
    """Estimate this robot's noise and biases from keyframes, with radio_map's anchors fixed."""
    has_pose = keyframes.has_pose
    if has_pose.sum() < CONFIG.min_pose_count:
        return MapUpdate.create_unchanged(radio_map, keyframes, motion_model)
    slam_state = fix_anchors(radio_map, keyframes.select_rows(has_pose), motion_model)
    state = initialize_em_from_map(slam_state, radio_map)
    for _ in range(CONFIG.calibration_iteration_count):
        state, adjustment = run_em_iteration(state, CONFIG.calibration_step_count)
    harmonics_rad = estimate_array_bias(adjust_state(state, max_step_count=1)).harmonics_rad

    covariance = np.zeros_like(adjustment.covariance)
    covariance[:BIAS_COUNT, :BIAS_COUNT] = adjustment.covariance[:BIAS_COUNT, :BIAS_COUNT]
    covariance[BIAS_COUNT:, BIAS_COUNT:] = radio_map.covariance
    adjustment = replace(adjustment, covariance=covariance)
    pose_covariances = np.full((len(keyframes), 3, 3), np.nan)
    pose_covariances[has_pose] = state.estimate.pose_covariances
    receiver = replace(state.estimate.receiver, bias_harmonics_rad=harmonics_rad)
    return MapUpdate(
        radio_map=replace(radio_map, receiver=receiver),
        motion_model=state.estimate.slam_state.motion_model,
        keyframes=keyframes.replace_rows(has_pose, poses=state.keyframes.poses),
        pose_covariances=pose_covariances,
        schmidt_filter=_create_filter(state.estimate, adjustment) if has_pose[-1] else None,
    )


def _get_round_count(request: MapUpdateRequest, radio_map: RadioMap, keyframes: Keyframes) -> int:
    """Return the number of anchor management rounds. A newly registered map gets one more."""
    # With a floor plan and no odometry, a new anchor could only support a wrong pose.
    if radio_map.is_from_floor_plan and not keyframes.has_increment.any():
        return 0
    return request.round_count if request.radio_map.is_registered else request.round_count + 1


def _build_update(
    assembled: AssembledMap, retained: Keyframes, new_keyframes: Keyframes, is_retained: Bools
) -> MapUpdate:
    """Copy the adjusted poses into retained and new_keyframes.

    is_retained marks the new_keyframes that are in retained, where they are the last rows.
    """
    estimate = assembled.estimate
    adjusted = estimate.slam_state.keyframes
    retained = retained.replace_rows(
        retained.has_pose,
        poses=adjusted.poses,
        prior_poses=adjusted.prior_poses,
        prior_information=adjusted.prior_information,
    )
    new_poses = retained.poses[len(retained) - is_retained.sum() :]
    is_adjusted = is_retained & new_keyframes.has_pose
    pose_covariances = np.full((len(new_keyframes), 3, 3), np.nan)
    pose_covariances[is_adjusted] = estimate.pose_covariances[len(adjusted) - is_adjusted.sum() :]
    has_last_pose = retained.has_pose[-1]
    return MapUpdate(
        radio_map=replace(assembled.radio_map, keyframes=retained),
        motion_model=estimate.slam_state.motion_model,
        keyframes=new_keyframes.replace_rows(is_retained, poses=new_poses),
        pose_covariances=pose_covariances,
        schmidt_filter=_create_filter(estimate, assembled.adjustment) if has_last_pose else None,
    )


def _create_filter(estimate: MapEstimate, adjustment: Adjustment) -> SchmidtFilter:
    """Return a filter at the last keyframe, correlated with the biases and the anchors."""
    keyframes = estimate.slam_state.keyframes
    motion_model = estimate.slam_state.motion_model
    sensitivity = adjustment.last_pose_sensitivity
    cross_covariance = sensitivity @ adjustment.covariance
    pose_covariance = estimate.pose_covariances[-1] + cross_covariance @ sensitivity.T
    covariance = np.block(
        [[pose_covariance, cross_covariance], [cross_covariance.T, adjustment.covariance]]
    )
    schmidt_filter = SchmidtFilter(keyframes.poses[-1], motion_model, covariance)
    dt_s = keyframes.dt_s[-1]
    if np.isfinite(dt_s):
        schmidt_filter.previous_odometry_velocity = (
            keyframes.increments[-1] / dt_s if keyframes.has_increment[-1] else None
        )
        schmidt_filter.set_velocity(
            subtract_poses(keyframes.poses[-1], keyframes.poses[-2]) / dt_s,
            motion_model.acceleration_noise * CONFIG.velocity_noise_interval_s,
        )
    return schmidt_filter
