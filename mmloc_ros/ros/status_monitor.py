"""Receives a running localizer's diagnostics, for `mmloc status`."""

import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.exceptions import NameValidationException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.messages import POSE
from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.diagnostics import HARDWARE_ID, LOCALIZATION_TASK

_LEVEL_NAMES = {DiagnosticStatus.OK: "OK", DiagnosticStatus.WARN: "WARN"}


@dataclass(frozen=True)
class Status:
    """One `DiagnosticStatus`. `level` is OK, WARN or ERROR."""

    name: str
    level: str
    message: str
    values: dict[str, str]


def receive_statuses(
    namespace: str, topic_name: str, timeout_s: float
) -> Generator[list[Status] | None]:
    """Yield the statuses of each report of the localizer in `namespace`, the overall one first.

    Raises `InputError` if there is none within `timeout_s`. After the first report, None is
    yielded for each `stream_timeout_s` without one.
    """
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        try:
            receiver = _StatusReceiver(namespace, topic_name)
        except NameValidationException as error:
            raise InputError(" ".join(str(error).split()).removesuffix(" ^")) from None
        if (statuses := receiver.wait_for_report(timeout_s)) is None:
            raise InputError(receiver.describe_absence(timeout_s))
        yield statuses
        while True:
            yield receiver.wait_for_report(CONFIG.stream_timeout_s)
    finally:
        rclpy.try_shutdown()


class _StatusReceiver:
    def __init__(self, namespace: str, topic_name: str) -> None:
        # The leading underscore hides the node from `ros2 node list`.
        self._node = Node(
            "_mmloc_status", namespace="/" + namespace.strip("/"), start_parameter_services=False
        )
        self._statuses: list[Status] | None = None
        topic = topics.DIAGNOSTICS._replace(name=topic_name)
        self._subscription = topics.create_subscription(self._node, topic, self._on_diagnostics)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)

    def wait_for_report(self, timeout_s: float) -> list[Status] | None:
        """The statuses of the localizer's next report, or None after `timeout_s`."""
        self._statuses = None
        deadline_s = time.monotonic() + timeout_s
        while self._statuses is None and time.monotonic() < deadline_s:
            self._executor.spin_once(timeout_sec=CONFIG.stop_poll_period_s)
        return self._statuses

    def describe_absence(self, timeout_s: float) -> str:
        """An error message, with the namespaces in which a localizer was discovered."""
        suffix = f"/{POSE.name}"
        namespaces = sorted(
            name.removesuffix(suffix) or "/"
            for name, _ in self._node.get_topic_names_and_types()
            if name.endswith(suffix) and self._node.count_publishers(name)
        )
        if not namespaces:
            hint = "check that one is running, with the same ROS_DOMAIN_ID and RMW_IMPLEMENTATION"
        elif self._node.get_namespace() in namespaces:
            hint = "if its diagnostics are remapped, pass --topic"
        else:
            hint = f"pass --namespace with one of: {', '.join(namespaces)}"
        topic_name = self._subscription.topic_name
        return f"no localizer reported on {topic_name} within {timeout_s:g} s; {hint}"

    def _on_diagnostics(self, array: Any) -> None:
        """Other nodes, and other robots' localizers, may publish on the same topic."""
        if not array.status or array.status[0].hardware_id != HARDWARE_ID:
            return
        node_name, _, task = array.status[0].name.partition(": ")
        namespace = "/" + node_name.rpartition("/")[0]
        if task == LOCALIZATION_TASK and namespace == self._node.get_namespace():
            self._statuses = [
                Status(
                    status.name,
                    _LEVEL_NAMES.get(status.level, "ERROR"),
                    status.message,
                    {pair.key: pair.value for pair in status.values},
                )
                for status in array.status
            ]
