"""Free-network adjustment: the map as the measurements alone give it, with no survey prior.

A map that is held to a wrong survey bends to fit it, and its residuals stay small. The free
network's shape is independent of the survey, and can therefore test it.
"""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.estimation.motion_model import BIAS_COUNT
from mmloc_ros.mmwave.mapping.bundle_adjustment import NormalEquations
from mmloc_ros.mmwave.mapping.expectation_maximization import EmState, adjust_state


@dataclass(frozen=True)
class FreeNetworkConfig:
    """Limits of the adjustment."""

    max_step_count: int = 2
    min_trajectory_radius_m: float = 0.1
    """Regularizes the scale of a trajectory with no extent."""


CONFIG = FreeNetworkConfig()


def adjust_free_network(state: EmState) -> NormalEquations:
    """Run bundle adjustment on state's assignment, with no survey prior on any anchor."""
    anchors = state.anchors.replace_rows(slice(None), surveyed_xy=np.nan)
    slam_state = replace(state.estimate.slam_state, anchors=anchors)
    free_state = replace(state, estimate=replace(state.estimate, slam_state=slam_state))
    return adjust_state(free_state, CONFIG.max_step_count)


def build_similarity_jacobian(offsets: Floats) -> Floats:
    """The Jacobian (..., N, 2, 4) of points (..., N, 2) by translation, log scale and rotation."""
    jacobian = np.zeros((*offsets.shape, 4))
    jacobian[..., :2] = np.eye(2)
    jacobian[..., 2] = offsets
    jacobian[..., 3] = offsets[..., ::-1] * [-1, 1]
    return jacobian


def compute_relative_sensitivity(
    equations: NormalEquations, global_sensitivity: Floats, pose_sensitivity: Floats
) -> Floats:
    """The change (K, 2, C) of the anchors in a frame that moves and scales with the trajectory.

    global_sensitivity (M, C) and pose_sensitivity (N, 3, C) are the changes in the map frame.
    This removes the gauge freedom, and leaves the part that limits the accuracy of a pose.
    """
    state = equations.state
    centre = state.keyframes.poses[:, :2].mean(axis=0)
    offsets = state.keyframes.poses[:, :2] - centre
    squared_radius_m2 = np.vdot(offsets, offsets) + len(offsets) * CONFIG.min_trajectory_radius_m**2
    log_scale = np.einsum("ni,nic->c", offsets, pose_sensitivity[:, :2]) / squared_radius_m2
    mean = pose_sensitivity.mean(axis=0)
    similarity = np.array([mean[0], mean[1], log_scale, mean[2]])
    anchor_sensitivity = global_sensitivity[BIAS_COUNT:].reshape(-1, 2, mean.shape[1])
    jacobian = build_similarity_jacobian(state.anchors.xy - centre)
    return np.asarray(anchor_sensitivity - jacobian @ similarity)


def compute_anchor_covariance_root(equations: NormalEquations) -> Floats:
    """A square root (K, 2, D) of the anchors' joint covariance, relative to the trajectory."""
    variances, axes = np.linalg.eigh(equations.parameter_covariance)
    root = equations.parameter_jacobian @ (axes * np.sqrt(np.maximum(variances, 0)))
    pose_sensitivity = equations.compute_pose_sensitivity() @ root
    return compute_relative_sensitivity(equations, root, pose_sensitivity)
