"""The rate of one stream of messages, and a buffer of recent odometry."""

import bisect
import math
from collections import deque
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.diagnostics import FaultKind
from mmloc_ros.pipeline.input.config import CONFIG, SAME_TIME_S

_PRUNE_INTERVAL = 256
_get_time = attrgetter("time_s")


class StreamRateEstimator:
    """Predicts the next stamp of a stream from its recent intervals.

    `next_stamp_s` is the earliest stamp that the next message can have. After a gap longer than
    `timeout_s` the stream has stopped.
    """

    def __init__(self) -> None:
        self.last_stamp_s = -math.inf
        self.next_stamp_s = math.inf
        self.timeout_s = math.inf
        self._min_interval_s = SAME_TIME_S
        self._intervals_s: deque[float] = deque(maxlen=4)

    def add_stamp(self, time_s: float) -> None:
        """Record the stamp of a message. One that does not advance is ignored."""
        if SAME_TIME_S < time_s - self.last_stamp_s < math.inf:
            self._intervals_s.append(time_s - self.last_stamp_s)
            self._min_interval_s = max(min(self._intervals_s) - CONFIG.jitter_s, SAME_TIME_S)
            dropout_s = CONFIG.dropout_period_count * max(self._intervals_s)
            self.timeout_s = max(CONFIG.min_timeout_s, dropout_s)
        if time_s > self.last_stamp_s:
            self.last_stamp_s = time_s
            self.next_stamp_s = time_s + self._min_interval_s


class _Sample(NamedTuple):
    time_s: float
    x_m: float
    y_m: float
    yaw_rad: float
    segment_index: int


class OdometryBuffer:
    """The last `history_s` of odometry. A gap, a reset or a clock jump starts a new segment."""

    def __init__(self) -> None:
        self.rate = StreamRateEstimator()
        self.segment_index = 0
        self._peak_speed_m_s = CONFIG.max_speed_m_s
        self._samples: list[_Sample] = []
        self._late_poses: list[tuple[float, Floats]] = []

    def add_pose(self, time_s: float, odom_from_base: Floats) -> FaultKind | None:
        """Buffer a pose (3,), and return the fault that it shows, if any."""
        x_m, y_m, yaw_rad = odom_from_base.tolist()
        if not abs(x_m) + abs(y_m) + abs(yaw_rad) < CONFIG.max_pose_magnitude:
            return FaultKind.INVALID
        step_s = time_s - self.rate.last_stamp_s
        if step_s < -CONFIG.max_lateness_s:
            return self._add_late_pose(time_s, odom_from_base)
        if step_s <= SAME_TIME_S:
            return FaultKind.REPEATED if step_s >= -SAME_TIME_S else FaultKind.LATE
        self._late_poses.clear()
        fault = self._detect_discontinuity(step_s, x_m, y_m, yaw_rad) if self._samples else None
        if fault:
            self.segment_index += 1
            self._peak_speed_m_s = CONFIG.max_speed_m_s
        self.rate.add_stamp(time_s)
        self._samples.append(_Sample(time_s, x_m, y_m, yaw_rad, self.segment_index))
        if len(self._samples) % _PRUNE_INTERVAL == 0:
            del self._samples[: max(self._find_index(time_s - CONFIG.history_s) - 2, 0)]
        return fault

    def interpolate_pose(self, time_s: float) -> tuple[Floats, int] | None:
        """The pose (3,) at `time_s` and its segment index, or None if no segment covers it."""
        samples = self._samples
        index = self._find_index(time_s - SAME_TIME_S)
        if index < len(samples) and samples[index].time_s <= time_s + SAME_TIME_S:
            sample = samples[index]
            return np.array([sample.x_m, sample.y_m, sample.yaw_rad]), sample.segment_index
        index = min(index, len(samples) - 1)
        if index < 1:
            return None
        start, end = samples[index - 1 : index + 1]
        fraction = (time_s - start.time_s) / (end.time_s - start.time_s)
        is_too_far_ahead = (
            fraction > 1 + CONFIG.max_extrapolation_step_count
            and time_s - end.time_s > CONFIG.max_extrapolation_s
        )
        if start.segment_index != end.segment_index or is_too_far_ahead:
            return None
        x_m = start.x_m + fraction * (end.x_m - start.x_m)
        y_m = start.y_m + fraction * (end.y_m - start.y_m)
        rotation_rad = math.remainder(end.yaw_rad - start.yaw_rad, math.tau)
        yaw_rad = math.remainder(start.yaw_rad + fraction * rotation_rad, math.tau)
        return np.array([x_m, y_m, yaw_rad]), start.segment_index

    def _find_index(self, time_s: float) -> int:
        """The index of the first sample at or after `time_s`."""
        return bisect.bisect_left(self._samples, time_s, key=_get_time)

    def _detect_discontinuity(
        self, step_s: float, x_m: float, y_m: float, yaw_rad: float
    ) -> FaultKind | None:
        """Compare a pose with the last sample, and update the peak speed if it is continuous."""
        if step_s > max(self.rate.timeout_s, 2 * CONFIG.max_lateness_s):
            return FaultKind.GAP
        last = self._samples[-1]
        step_m = math.hypot(x_m - last.x_m, y_m - last.y_m)
        is_zeroed = (
            x_m == y_m == yaw_rad == 0
            and step_m + abs(math.remainder(last.yaw_rad, math.tau)) > CONFIG.reset_distance_m
        )
        reachable_m = (2 * self._peak_speed_m_s + CONFIG.speed_margin_m_s) * step_s
        if is_zeroed or step_m > CONFIG.reset_distance_m + reachable_m:
            return FaultKind.RESET
        speed_m_s = min(step_m / step_s, CONFIG.max_speed_m_s)
        self._peak_speed_m_s = max(CONFIG.speed_decay * self._peak_speed_m_s, speed_m_s)
        return None

    def _add_late_pose(self, time_s: float, odom_from_base: Floats) -> FaultKind:
        """Hold a pose from the past, and restart from the held poses if the clock went back."""
        if self._late_poses and time_s <= self._late_poses[-1][0]:
            self._late_poses.clear()
        self._late_poses.append((time_s, odom_from_base))
        if len(self._late_poses) < CONFIG.clock_jump_message_count:
            return FaultKind.LATE
        run, self._late_poses = self._late_poses, []
        self.rate = StreamRateEstimator()
        self._samples = []
        self.segment_index += 1
        for stamped_pose in run:
            self.add_pose(*stamped_pose)
        return FaultKind.CLOCK_JUMP
