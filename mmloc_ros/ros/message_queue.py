"""Delivers the messages of several topics in arrival order, a backlog as one batch."""

import functools
import time
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import QoSProfile

from mmloc_ros.io.messages import Topic
from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG


class ReceivedMessage(NamedTuple):
    """A message, and the system time at which it reached this host."""

    topic: Topic
    message: Any
    received_s: float


class MessageQueue:
    """Calls `on_batch` at once with a new message, and with a backlog after it has been drained.

    The executor takes one message of each topic in turn. Processed in that order, a backlog would
    interleave topics of different rates wrongly, and hide that a message has been superseded.
    """

    def __init__(
        self,
        node: Node,
        profiles: Mapping[Topic, QoSProfile],
        on_batch: Callable[[list[ReceivedMessage]], None],
    ) -> None:
        self._on_batch = on_batch
        self._backlog: list[ReceivedMessage] = []
        self._checked_count = 0
        self._drain_guard = node.create_guard_condition(self._check_backlog)
        self.subscriptions = {
            topic: topics.create_subscription(
                node, topic, functools.partial(self._on_message, topic), qos
            )
            for topic, qos in profiles.items()
        }

    @property
    def is_draining(self) -> bool:
        """Whether messages have been taken that `on_batch` has not seen yet."""
        return bool(self._backlog)

    def _on_message(self, topic: Topic, message: Any, info: Mapping[str, Any]) -> None:
        now_s = time.time()
        received = ReceivedMessage(topic, message, info["received_timestamp"] / 1e9 or now_s)
        # Not every RMW records the arrival. A sender's slow clock only causes a needless check.
        queued_s = now_s - min(received.received_s, info["source_timestamp"] / 1e9)
        if self.is_draining:
            self._backlog.append(received)
        elif queued_s > CONFIG.backlog_age_s:
            self._backlog.append(received)
            self._drain_guard.trigger()
        else:
            self._on_batch([received])

    def _check_backlog(self) -> None:
        """Run again after the executor's next cycle, until one brings no message."""
        if self._checked_count < len(self._backlog) < CONFIG.sensor_queue_depth:
            self._checked_count = len(self._backlog)
            self._drain_guard.trigger()
            return
        batch = sorted(self._backlog, key=attrgetter("received_s"))
        self._backlog.clear()
        self._checked_count = 0
        self._on_batch(batch)
