"""Exits when the robot is localized, so that a launch file can start what needs the transform."""

from typing import Any

from rclpy.node import Node

from mmloc_ros.io.frames import normalize_frame_id
from mmloc_ros.ros import topics
from mmloc_ros.ros.options import FrameOptions
from mmloc_ros.ros.parameters import Parameters


class WaitForTransformNode(Node):
    """Waits for any transform from the map frame on /tf."""

    def __init__(self, name: str, **node_options: Any) -> None:
        super().__init__(name, **node_options)
        self.is_finished = False
        self._frame = normalize_frame_id(
            Parameters(self).declare_group(FrameOptions).global_frame_id
        )
        topics.create_subscription(self, topics.TF, self._on_transforms)
        self.get_logger().info(f"waiting for a transform from '{self._frame}'")

    def _on_transforms(self, message: Any) -> None:
        if any(
            normalize_frame_id(link.header.frame_id) == self._frame for link in message.transforms
        ):
            self.is_finished = True


NODE = WaitForTransformNode
