"""Publishes the localizer's path, markers and occupancy grid."""

import math
import time
from collections import deque
from typing import Any

import numpy as np
from nav_msgs.msg import MapMetaData, OccupancyGrid, Path
from rclpy.node import Node
from visualization_msgs.msg import MarkerArray

from mmloc_ros.io.messages import MessageBuilder, Topic
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.model import Model
from mmloc_ros.report.occupancy import build_occupancy_grid
from mmloc_ros.ros import markers, topics
from mmloc_ros.ros.localizer.config import CONFIG


class VisualizationPublisher:
    """All three messages have a bounded size. None is built before the first subscriber."""

    def __init__(self, node: Node, builder: MessageBuilder) -> None:
        self.is_requested = False
        self._node = node
        self._builder = builder
        self._publishers = {
            topic: topics.create_publisher(node, topic, topics.make_latched_qos())
            for topic in (topics.PATH, topics.MARKERS, topics.MAP)
        }
        self._path: deque[Any] = deque(maxlen=CONFIG.path_pose_count)
        self._model_markers: list[Any] = []
        self._xy = np.zeros(2)
        self._sent_s = dict.fromkeys(self._publishers, -math.inf)
        self._stale_topics: set[Topic] = set()

    def add_pose(self, message: Any) -> None:
        """Add the newest `PoseStamped`."""
        position = message.pose.position
        self._xy = np.array([position.x, position.y])
        self._stale_topics.add(topics.MARKERS)
        if self._path:
            last = self._path[-1].pose.position
            if math.dist(self._xy, (last.x, last.y)) < CONFIG.path_spacing_m:
                return
        self._path.append(message)
        self._stale_topics.add(topics.PATH)

    def clear_path(self) -> None:
        """Discard the path, after a change of the published frame."""
        self._path.clear()

    def publish_model(self, model: Model) -> None:
        """Publish the grid and rebuild the markers. This is slow, and may run on another thread."""
        frame = self._builder.frames.map
        self._model_markers = markers.create_model_markers(model, frame)
        self._sent_s[topics.MARKERS] = -math.inf
        self._stale_topics.add(topics.MARKERS)
        if (grid := build_occupancy_grid(model)) is None:
            return
        header = self._builder.build_header(topics.get_ros_time_s(self._node), frame)
        info = MapMetaData(
            map_load_time=header.stamp,
            resolution=float(grid.resolution_m),
            height=grid.cells.shape[0],
            width=grid.cells.shape[1],
            origin=self._builder.build_pose(np.append(grid.origin, 0.0)),
        )
        data = topics.to_typed_array(grid.cells)
        self._publishers[topics.MAP].publish(OccupancyGrid(header=header, info=info, data=data))

    def publish_if_due(self, localizer: Localizer) -> None:
        """Publish the markers and the path, if they have changed and their periods have passed."""
        if not self.is_requested:
            publishers = self._publishers.values()
            self.is_requested = any(publisher.get_subscription_count() for publisher in publishers)
            return
        if self._model_markers and self._is_due(topics.MARKERS, CONFIG.marker_period_s):
            anchors_xy = localizer.matched_anchor_positions if self._path else np.empty((0, 2))
            rays = markers.create_ray_marker(self._xy, anchors_xy, self._builder.frames.map)
            self._publish_message(topics.MARKERS, MarkerArray(markers=[*self._model_markers, rays]))
        if self._path and self._is_due(topics.PATH, CONFIG.path_period_s):
            path = Path(header=self._path[-1].header, poses=list(self._path))
            self._publish_message(topics.PATH, path)

    def _is_due(self, topic: Topic, period_s: float) -> bool:
        if not self._publishers[topic].get_subscription_count():
            period_s = CONFIG.unsubscribed_period_s
        return topic in self._stale_topics and time.monotonic() - self._sent_s[topic] >= period_s

    def _publish_message(self, topic: Topic, message: Any) -> None:
        self._stale_topics.discard(topic)
        self._sent_s[topic] = time.monotonic()
        self._publishers[topic].publish(message)
