"""The odometry of the latest snapshots, for lookups at shifted times."""

from collections import deque

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.geometry import compute_norm, compute_relative_pose
from mmloc_ros.core.measurements import Snapshot
from mmloc_ros.pipeline.input.config import SAME_TIME_S

_DURATION_S = 10.0
"""Covers the largest clock offset on both sides of the longest interval between two scans."""
_MAX_GAP_S = 3.0


class OdometryHistory:
    """The odometry of one segment: a clock jump or an odometry reset empties it."""

    def __init__(self) -> None:
        self._rows: deque[tuple[float, ...]] = deque()
        self._segment_index = 0
        self._trajectory: Trajectory | None = None

    def add_snapshot(self, snapshot: Snapshot) -> bool:
        """Append the snapshot's odometry, if any, and return whether it continues the segment."""
        rows, self._trajectory = self._rows, None
        is_continuous = snapshot.segment_index == self._segment_index
        self._segment_index = snapshot.segment_index
        while rows and (not is_continuous or rows[0][0] < snapshot.time_s - _DURATION_S):
            rows.popleft()
        if snapshot.odom_from_base is not None:
            rows.append((snapshot.time_s, *snapshot.odom_from_base.tolist()))
        return is_continuous

    def interpolate_poses(self, time_s: Floats) -> Floats:
        """The poses (N, 3) at times (N,); NaN where the history does not cover them."""
        if not self._rows:
            return np.full((len(time_s), 3), np.nan)
        if self._trajectory is None:
            table = np.array(self._rows)
            self._trajectory = Trajectory(table[:, 0], table[:, 1:])
        return self._trajectory.interpolate_poses(time_s, _MAX_GAP_S)

    def interpolate_pose(self, time_s: float) -> Floats | None:
        """The pose (3,) at `time_s`, if the history covers it."""
        pose = self.interpolate_poses(np.array([time_s]))[0]
        return None if np.isnan(pose[0]) else pose

    def estimate_velocity(self, time_s: float, interval_s: float) -> Floats:
        """The mean velocity (3,) in the base frame over the `interval_s` before `time_s`."""
        start, stop = self.interpolate_poses(np.array([time_s - interval_s, time_s]))
        return (
            np.zeros(3) if np.isnan(start[0]) else compute_relative_pose(start, stop) / interval_s
        )

    def compute_peak_speed(self) -> float:
        """The highest mean speed in m/s over a second, in a history that is not empty."""
        time_s = self.clip_times(self._rows[-1][0] - np.arange(_DURATION_S))
        distance_m = compute_norm(np.diff(self.interpolate_poses(time_s), axis=0))
        return float(np.nan_to_num(distance_m / np.maximum(-np.diff(time_s), SAME_TIME_S)).max())

    def clip_times(self, time_s: Floats) -> Floats:
        """The nearest times that lie within a history that is not empty."""
        return np.asarray(np.clip(time_s, self._rows[0][0], self._rows[-1][0]))
