"""Records a robot's topics to an MCAP bag, byte for byte."""

import functools
import time
from contextlib import ExitStack
from typing import Any

from rclpy.node import Node

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.bag.writer import BagWriter
from mmloc_ros.io.messages import MEASUREMENT_PARSERS, POSE, SITE, TF_STATIC, TRUTH, Topic
from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.file_parameters import parse_path
from mmloc_ros.ros.options import RecorderOptions
from mmloc_ros.ros.parameters import Parameters

_LATCHED_TOPICS = (SITE, TF_STATIC)
_VOLATILE_TOPICS = (*MEASUREMENT_PARSERS, topics.TF, TRUTH, POSE, topics.POSE_WITH_COVARIANCE)


class RecorderNode(Node):
    """The bag has the standard topic names, whatever the namespace and the remappings are."""

    def __init__(self, name: str, **node_options: Any) -> None:
        super().__init__(name, **node_options)
        if not (path := Parameters(self).declare_group(RecorderOptions).record):
            raise InputError("name the bag with record:=PATH")
        self._backlog: list[tuple[Topic, bytes]] = []
        self._uses_system_time = False
        self._logged_ns = 0
        self._offset_ns = 0
        self._exit_stack = ExitStack()
        self._bag = self._exit_stack.enter_context(BagWriter(parse_path(path), in_place=True))
        for topic in (*_LATCHED_TOPICS, *_VOLATILE_TOPICS):
            make_qos = (
                topics.make_latched_qos if topic in _LATCHED_TOPICS else topics.make_best_effort_qos
            )
            qos = make_qos(CONFIG.sensor_queue_depth)
            topics.create_subscription(
                self, topic, functools.partial(self._on_message, topic), qos, raw=True
            )

    def close(self) -> None:
        """Finish the bag."""
        with self._exit_stack:
            self._write_backlog(self._logged_ns or time.time_ns())

    def _on_message(self, topic: Topic, data: bytes) -> None:
        """Simulated time is zero until the first /clock, so earlier messages wait for it."""
        self._backlog.append((topic, data))
        if len(self._backlog) > CONFIG.max_unclocked_message_count:
            self._uses_system_time = True
        now_ns = time.time_ns() if self._uses_system_time else self.get_clock().now().nanoseconds
        if now_ns or self._logged_ns:
            # Readers sort by log time, so it must not go back with the clock, as in a loop.
            self._offset_ns = max(self._offset_ns, self._logged_ns - now_ns)
            self._logged_ns = now_ns + self._offset_ns
            self._write_backlog(self._logged_ns)

    def _write_backlog(self, time_ns: int) -> None:
        backlog, self._backlog = self._backlog, []
        for topic, data in backlog:
            self._bag.write_raw(topic, time_ns, data, topic in _LATCHED_TOPICS)


NODE = RecorderNode
