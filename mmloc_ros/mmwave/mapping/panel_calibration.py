"""Estimation of each antenna panel's yaw relative to the others.

Opposite errors of two panels resemble a shifted pose, so that a tracker's residuals do not show
them. They are solved jointly with poses, anchors and odometry biases.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.array_calibration import eliminate_other_variables
from mmloc_ros.mmwave.mapping.expectation_maximization import (
    EmState,
    adjust_state,
    initialize_em_from_map,
    run_em_iteration,
)
from mmloc_ros.mmwave.mapping.slam_state import fix_anchors, fix_gauge


@dataclass(frozen=True)
class PanelCalibrationConfig:
    """The prior of a panel's yaw error, and when an estimate counts."""

    prior_std_rad: float = math.radians(15)
    min_error_rad: float = math.radians(1.5)
    """From the median panel. Wrong associations can add as much to the estimate."""
    min_std_count: float = 4.0
    min_pose_count: int = 50
    mature_pose_count: int = 100
    """With fewer poses `min_error_rad` grows, as a bearing's parallax is still small."""
    max_iteration_count: int = 6
    convergence_rad: float = math.radians(0.3)


CONFIG = PanelCalibrationConfig()


@dataclass(frozen=True)
class PanelErrors:
    """For the P panels at `mounts` (P, 3), the yaw (P,) to add. Its median is zero."""

    mounts: Floats
    yaw_rad: Floats


def estimate_panel_errors(
    radio_map: RadioMap, keyframes: Keyframes, motion_model: MotionModel, is_map_fixed: bool
) -> PanelErrors | None:
    """Return None unless the panels of one robot's keyframes disagree significantly."""
    if keyframes.detections.is_first.all() or not len(radio_map.anchors):
        return None
    keyframes = keyframes.select_rows(keyframes.has_pose)
    mounts, panel_index = np.unique(keyframes.detections.mount, axis=0, return_inverse=True)
    if len(mounts) < 2 or len(keyframes) < CONFIG.min_pose_count:
        return None
    create_state = fix_anchors if is_map_fixed else fix_gauge
    state = initialize_em_from_map(create_state(radio_map, keyframes, motion_model), radio_map)
    yaw_rad, panel_index = np.zeros(len(mounts)), panel_index.ravel()
    immaturity = max(CONFIG.mature_pose_count / len(keyframes), 1)
    for _ in range(CONFIG.max_iteration_count):
        state, _adjustment = run_em_iteration(state)
        step_rad, std_rad = _compute_step(state, panel_index)
        yaw_rad += step_rad
        limit_rad = np.maximum(CONFIG.min_error_rad * immaturity**2, CONFIG.min_std_count * std_rad)
        if (np.abs(yaw_rad) < limit_rad).all():
            return None
        if np.abs(step_rad).max() < CONFIG.convergence_rad:
            break
        state = _rotate_scans(state, step_rad[panel_index])
    return PanelErrors(mounts, yaw_rad - np.median(yaw_rad))


def _compute_step(state: EmState, panel_index: Ints) -> tuple[Floats, Floats]:
    """The Gauss-Newton step (P,) relative to the median panel, and its standard deviation (P,)."""
    identity = np.eye(panel_index.max() + 1)
    jacobian = -identity[panel_index, None].repeat(len(state.anchors), axis=1)
    information, gradient, _ = eliminate_other_variables(adjust_state(state), jacobian)
    covariance = np.linalg.inv(information + identity / CONFIG.prior_std_rad**2)
    step_rad, centring = covariance @ gradient, identity - 1 / len(identity)
    return step_rad - np.median(step_rad), np.sqrt(np.diag(centring @ covariance @ centring))


def _rotate_scans(state: EmState, yaw_rad: Floats) -> EmState:
    """Add yaw_rad (S,) to the mounts. The associations stay, for the next M-step."""
    detections = state.keyframes.detections
    detections = replace(detections, mount=detections.mount + np.outer(yaw_rad, [0, 0, 1]))
    keyframes = replace(state.keyframes, detections=detections)
    slam_state = replace(state.estimate.slam_state, keyframes=keyframes)
    return replace(state, estimate=replace(state.estimate, slam_state=slam_state))
