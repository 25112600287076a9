"""Broadcasts the transform from the map to the odometry frame (REP 105), as AMCL does."""

import math
import time
from collections import deque
from typing import NamedTuple

from rclpy.node import Node

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import Estimate
from mmloc_ros.core.geometry import compose_poses, invert_pose
from mmloc_ros.io.messages import MessageBuilder
from mmloc_ros.pipeline.input.config import CONFIG as INPUT_CONFIG
from mmloc_ros.pipeline.input.config import SAME_TIME_S
from mmloc_ros.pipeline.input.stream_buffers import OdometryBuffer
from mmloc_ros.ros import topics
from mmloc_ros.ros.localizer.config import CONFIG
from mmloc_ros.ros.options import LocalizerOptions


class _Correction(NamedTuple):
    """A transform (3,), valid for one segment of one source of odometry."""

    map_from_odom: Floats
    odometry: OdometryBuffer
    segment_index: int


class MapToOdomBroadcaster:
    """Publishes from `add_estimate` until `clear`, an odometry reset or `tf_timeout`."""

    def __init__(self, node: Node, builder: MessageBuilder) -> None:
        self._node = node
        self._builder = builder
        self._publisher = topics.create_publisher(node, topics.TF)
        self._unresolved: deque[Estimate] = deque(maxlen=CONFIG.max_unresolved_pose_count)
        self._unresolved_since_s = 0.0
        self._correction: _Correction | None = None
        self._pose_stamp_s = 0.0
        self._pose_ros_time_s = 0.0
        self._sent_stamp_s = -math.inf
        self._sent_s = -math.inf
        self._has_new_pose = False

    @property
    def unresolved_stamp_s(self) -> float | None:
        """The newest pose's stamp, if the odometry has lagged the poses by `max_lateness_s`."""
        if not self._unresolved:
            return None
        stamp_s = self._unresolved[-1].time_s
        return stamp_s if stamp_s - self._unresolved_since_s > INPUT_CONFIG.max_lateness_s else None

    def clear(self) -> None:
        """Stop broadcasting until the next pose."""
        self._unresolved.clear()
        self._correction = None

    def add_estimate(self, estimate: Estimate, ros_time_s: float) -> None:
        """Add the newest pose, which was computed at `ros_time_s`."""
        if estimate.time_s < self._pose_stamp_s:
            self._unresolved.clear()
        if not self._unresolved:
            self._unresolved_since_s = estimate.time_s
        self._unresolved.append(estimate)
        self._pose_stamp_s = estimate.time_s
        self._pose_ros_time_s = ros_time_s
        self._has_new_pose = True

    def add_prediction(self, estimate: Estimate) -> None:
        """Add a dead-reckoned pose, which corrects the odometry's biases but not `tf_timeout`."""
        self._unresolved.append(estimate)
        self._unresolved_since_s = estimate.time_s

    def broadcast_if_due(self, odometry: OdometryBuffer, options: LocalizerOptions) -> None:
        """Publish the transform relative to `odometry`, after a new pose or periodically."""
        is_due = time.monotonic() - self._sent_s >= CONFIG.min_transform_period_s
        if not options.tf_broadcast or not (is_due or self._has_new_pose):
            return
        self._update_correction(odometry)
        correction = self._correction
        if correction is None or correction.odometry is not odometry:
            return
        stamp_s = self._compute_stamp(options)
        if stamp_s is None or correction.segment_index != odometry.segment_index:
            return
        frames = self._builder.frames
        children = {frames.odom: correction.map_from_odom}
        self._publisher.publish(self._builder.build_transforms(stamp_s, frames.map, children))
        self._sent_stamp_s = stamp_s
        self._sent_s = time.monotonic()
        self._has_new_pose = False

    def _compute_stamp(self, options: LocalizerOptions) -> float | None:
        """The transform's stamp, or None if the pose has timed out or the clock is paused."""
        elapsed_s = topics.get_ros_time_s(self._node) - self._pose_ros_time_s
        if elapsed_s < 0 or 0 < options.tf_timeout < elapsed_s:
            return None
        # Counted from the pose's stamp, so that it is on the data's clock whatever the node's is.
        stamp_s = self._pose_stamp_s + elapsed_s + options.transform_tolerance
        if 0 <= self._sent_stamp_s - stamp_s < INPUT_CONFIG.max_lateness_s:
            # tf2 warns of a repeated stamp.
            return self._sent_stamp_s + SAME_TIME_S if self._has_new_pose else None
        return stamp_s

    def _update_correction(self, odometry: OdometryBuffer) -> None:
        """Use the newest pose whose stamp the odometry has reached: /tf may lag the sensors."""
        for index in reversed(range(len(self._unresolved))):
            estimate = self._unresolved[index]
            if interpolated := odometry.interpolate_pose(estimate.time_s):
                odom_from_base, segment_index = interpolated
                map_from_odom = compose_poses(estimate.pose, invert_pose(odom_from_base))
                self._correction = _Correction(map_from_odom, odometry, segment_index)
                self._unresolved_since_s = estimate.time_s
                # An extrapolated correction is computed again once the odometry has arrived.
                is_extrapolated = odometry.rate.last_stamp_s < estimate.time_s - SAME_TIME_S
                for _ in range(index if is_extrapolated else index + 1):
                    self._unresolved.popleft()
                return
