"""The mount and clock errors that remain after the coarse corrections, from the odometry's biases.

The tracker follows the frame in which the mounts in use are right. Bundle adjustment estimates
that frame's skew, lever arm and delay against the odometry.
"""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import rotate_vectors
from mmloc_ros.estimation.extrinsic_priors import CONFIG, ErrorEstimate, estimate_error
from mmloc_ros.estimation.motion_model import DELAY, LEVER_ARM, SKEW, MotionModel


@dataclass(frozen=True)
class Refinement:
    """The remaining errors: each is the true value minus the one in use.

    `tracked_from_base` (3,) is the base's pose in the frame that the tracker follows.
    """

    clock_offset_s: ErrorEstimate
    yaw_rad: ErrorEstimate
    position_m: ErrorEstimate
    tracked_from_base: Floats


def refine_extrinsics(
    motion_model: MotionModel,
    mount_xy: Floats,
    stored_position_error_m: Floats,
    has_clock_fault: bool,
    has_yaw_fault: bool,
) -> Refinement:
    """`mount_xy` (2,) is the receiver's stated position. A known fault leaves only the slab."""
    delay = estimate_error(motion_model, DELAY, CONFIG.delay, has_clock_fault)
    if not has_clock_fault and abs(delay.mean[0]) < CONFIG.max_synchronized_delay_s:
        delay = estimate_error(motion_model, DELAY, CONFIG.synchronized_delay)
    skew = estimate_error(motion_model, SKEW, CONFIG.skew, has_yaw_fault)
    skew_rad = float(skew.mean[0])
    # A rotation about the receiver moves the tracked frame's origin, also with no position error.
    nominal_m = rotate_vectors(mount_xy, skew_rad) - mount_xy
    stored_m = rotate_vectors(stored_position_error_m, skew_rad)
    lever_arm = estimate_error(
        motion_model, LEVER_ARM, CONFIG.lever_arm, False, nominal_m, stored_m
    )
    return Refinement(
        replace(delay, mean=-delay.mean),
        replace(skew, mean=-skew.mean),
        replace(lever_arm, mean=rotate_vectors(lever_arm.mean - nominal_m, -skew_rad)),
        np.r_[-lever_arm.mean, skew_rad],
    )
