"""Parses the initial pose that RViz's "2D Pose Estimate" and Nav2's navigators publish."""

from typing import Any

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.io.frames import normalize_frame_id
from mmloc_ros.io.input_guards import quote_text
from mmloc_ros.io.messages import parse_pose
from mmloc_ros.ros.localizer.config import CONFIG
from mmloc_ros.ros.topics import parse_covariance


def parse_initial_pose(message: Any, frame: str) -> tuple[Floats, Floats]:
    """The pose (3,) and positive definite covariance (3, 3) of a `PoseWithCovarianceStamped`."""
    if normalize_frame_id(message.header.frame_id) != frame:
        raise InputError(
            f"its frame is {quote_text(message.header.frame_id)}, not {quote_text(frame)}"
        )
    pose = parse_pose(message.pose.pose)
    covariance = parse_covariance(message.pose)
    if not (np.abs(pose).max() < CONFIG.max_initial_coordinate_m and np.isfinite(covariance).all()):
        raise InputError("it is not finite")
    covariance = np.clip(covariance, -CONFIG.max_initial_variance, CONFIG.max_initial_variance)
    covariance = (covariance + covariance.T) / 2
    if np.linalg.eigvalsh(covariance)[0] <= 0:
        std_m = CONFIG.initial_position_std_m
        default_variance = np.array([std_m, std_m, np.radians(CONFIG.initial_yaw_std_deg)]) ** 2
        variance = np.diag(covariance)
        covariance = np.diag(np.where(variance > 0, variance, default_variance))
    return pose, covariance
