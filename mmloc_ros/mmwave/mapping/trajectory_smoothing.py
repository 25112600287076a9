"""Smoothing of a whole recording's poses in a finished map."""

from dataclasses import dataclass, replace

from mmloc_ros.core.arrays import Floats
from mmloc_ros.estimation.motion_model import BIAS_COUNT, MotionModel
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.expectation_maximization import (
    adjust_state,
    initialize_em_from_map,
    run_em_iteration,
)
from mmloc_ros.mmwave.mapping.slam_state import fix_anchors, fix_gauge


@dataclass(frozen=True)
class SmoothingConfig:
    """Parameters of smooth_poses."""

    em_iteration_count: int = 2
    """Before the final adjustment."""
    covariance_probe_count: int = 144
    """More than in mapping, because these covariances are published."""


CONFIG = SmoothingConfig()


def smooth_poses(
    keyframes: Keyframes, radio_map: RadioMap, motion_model: MotionModel, is_map_fixed: bool
) -> tuple[Floats, Floats]:
    """Return the smoothed poses (N, 3) and their covariances (N, 3, 3).

    Unless is_map_fixed, the anchors are adjusted with the poses.
    """
    create_state = fix_anchors if is_map_fixed else fix_gauge
    slam_state = create_state(radio_map, keyframes, motion_model)
    initial_keyframes = slam_state.keyframes.distribute_corrections(motion_model)
    state = initialize_em_from_map(replace(slam_state, keyframes=initial_keyframes), radio_map)
    for _iteration in range(CONFIG.em_iteration_count):
        state, _ = run_em_iteration(state)
    equations = adjust_state(state)

    global_covariance = equations.compute_covariance()
    if is_map_fixed:
        global_covariance[BIAS_COUNT:, BIAS_COUNT:] += radio_map.covariance
    sensitivity = equations.compute_pose_sensitivity()
    covariances, _ = equations.pose_cholesky.estimate_marginal_covariances(
        CONFIG.covariance_probe_count
    )
    covariances += sensitivity @ global_covariance @ sensitivity.transpose(0, 2, 1)
    correlated_covariance = state.estimate.receiver.compute_correlated_covariance()
    covariances[~keyframes.has_prior, :2, :2] += correlated_covariance
    poses = equations.state.keyframes.poses
    return poses, covariances + radio_map.compute_frame_covariance(poses)


def compute_log_likelihoods(
    keyframes: Keyframes, radio_map: RadioMap, motion_model: MotionModel
) -> Floats:
    """Return the log likelihood (N,) of each keyframe's detections at its pose."""
    state = initialize_em_from_map(fix_anchors(radio_map, keyframes, motion_model), radio_map)
    return keyframes.detections.sum_by_snapshot(state.assignment.associations.log_likelihood)
