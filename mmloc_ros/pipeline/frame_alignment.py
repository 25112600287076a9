"""Aligns the map frame with another frame, such as that of a laser map."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.geometry import (
    compose_poses,
    compute_norm,
    fit_similarity_transform,
    invert_pose,
    rotate_vectors,
    transform_points,
)


@dataclass(frozen=True)
class FrameAlignmentConfig:
    """What two trajectories need in common."""

    min_pose_count: int = 10
    max_gap_s: float = 2.0
    min_position_std_m: float = 0.5
    """A shorter trajectory does not fix the rotation."""
    max_median_error_m: float = 0.5
    """Two localizers that differ by more do not describe one drive."""
    iteration_count: int = 30


CONFIG = FrameAlignmentConfig()


def align_frame_by_pose(output_from_map: Floats, pose: Floats, reference: Floats) -> Floats:
    """The transform (3,) under which `pose`, output under `output_from_map`, is `reference`."""
    return compose_poses(compose_poses(reference, invert_pose(pose)), output_from_map)


def align_frame_by_trajectory(
    output_from_map: Floats, trajectory: Trajectory, reference: Trajectory
) -> tuple[Floats, Floats]:
    """The transform (3,) that best fits `trajectory` to `reference`, and the residuals (N,) in m.

    The fit is on positions, with a Cauchy loss against outliers such as those of a lost laser.
    """
    xy = np.full((len(reference.time_s), 2), np.nan)
    if len(trajectory.time_s):
        xy = trajectory.interpolate_poses(reference.time_s, CONFIG.max_gap_s)[:, :2]
    is_shared = np.isfinite(xy[:, 0])
    if is_shared.sum() < CONFIG.min_pose_count:
        raise InputError(
            f"fewer than {CONFIG.min_pose_count} of the reference poses have an estimated pose "
            "at their time"
        )
    xy, reference_xy = xy[is_shared], reference.poses[is_shared, :2]
    if np.sqrt(xy.var(axis=0).sum()) < CONFIG.min_position_std_m:
        raise InputError("the robot hardly moves; drive a few metres to fix the rotation")
    reference_from_output, errors_m = fit_rigid_transform(xy, reference_xy)
    if np.median(errors_m) > CONFIG.max_median_error_m:
        raise InputError(
            f"the two trajectories differ by {np.median(errors_m):.2f} m at best; "
            "are they of one robot, on one clock, and in the model's site?"
        )
    return compose_poses(reference_from_output, output_from_map), errors_m


def fit_rigid_transform(xy: Floats, reference_xy: Floats) -> tuple[Floats, Floats]:
    """The transform (3,) from `xy` (N, 2) to `reference_xy`, and the residuals (N,) in m.

    The loss is Cauchy's, with the median residual as its scale.
    """
    weights: Floats = np.ones(len(xy))
    for _ in range(CONFIG.iteration_count):
        yaw_rad = fit_similarity_transform(xy, reference_xy, weights)[0][2]
        shift = np.average(reference_xy - rotate_vectors(xy, yaw_rad), axis=0, weights=weights)
        reference_from_input = np.append(shift, yaw_rad)
        errors_m = compute_norm(transform_points(reference_from_input, xy) - reference_xy)
        weights = 1 / (1 + (errors_m / (np.median(errors_m) + 1e-6)) ** 2)
    return reference_from_input, errors_m
