"""The trajectories of a run as the viewer collects them, and their errors."""

import contextlib
import math
from collections import deque

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.settings import ALERT_LIMIT_M
from mmloc_ros.io.poses import PoseFile
from mmloc_ros.pipeline.input.stamp_gate import StampGate
from mmloc_ros.report.metrics import Errors, compare
from mmloc_ros.ros.config import CONFIG

METHOD_NAMES = ("jade", "net", "optical", "fused")
TRAJECTORY_NAMES = ("truth", *METHOD_NAMES)

_ROW_SIZE = 13
"""A row holds the time, the pose (3,) and the covariance (3, 3)."""


class TrajectoryBuffer:
    """The latest poses of the ground truth and of each method."""

    def __init__(self, alert_limit_m: float = ALERT_LIMIT_M) -> None:
        self._alert_limit_m = alert_limit_m
        self._truth_gate = StampGate[Floats]()
        self._rows: dict[str, deque[Floats]] = {
            name: deque(maxlen=CONFIG.max_viewer_pose_count) for name in TRAJECTORY_NAMES
        }

    def add_pose(self, name: str, time_s: float, pose: Floats, covariance: Floats | None) -> None:
        """Add a pose (3,). A trajectory whose clock has gone back starts again."""
        if not math.isfinite(pose.sum()):
            return
        if covariance is None:
            covariance = np.full((3, 3), np.nan)
        confirmed = [np.concatenate([[time_s], pose, covariance.ravel()])]
        if name == "truth":  # The localizer's stamps have passed a gate already.
            confirmed = self._truth_gate.add(name, time_s, confirmed[0])
        rows = self._rows[name]
        for row in confirmed:
            if rows and row[0] <= rows[-1][0]:
                rows.clear()
            rows.append(row)

    def get_poses(self, name: str, count: int = CONFIG.max_viewer_pose_count) -> PoseFile:
        """The last `count` poses of a trajectory."""
        rows = np.reshape(list(self._rows[name])[-count:], (-1, _ROW_SIZE))
        return PoseFile(rows[:, 0], rows[:, 1:4], rows[:, 4:].reshape(-1, 3, 3))

    def compute_errors(
        self, alignment: str, count: int = CONFIG.max_viewer_pose_count
    ) -> dict[str, Errors]:
        """The errors of the last `count` poses of each method that overlaps the ground truth."""
        true_poses = self.get_poses("truth")
        errors = {}
        for name in METHOD_NAMES:
            with contextlib.suppress(InputError):
                truth = Trajectory(true_poses.time_s, true_poses.poses)
                errors[name] = compare(
                    self.get_poses(name, count), truth, alignment, alert_limit_m=self._alert_limit_m
                )
        if "optical" in errors:  # An optical fix has no heading.
            errors["optical"].yaw_rad[:] = np.nan
        return errors
