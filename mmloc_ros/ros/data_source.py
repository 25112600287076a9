"""The base of the simulated robot and the player: a robot's topics, startup and exit."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rclpy.node import Node
from std_msgs.msg import String

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.measurements import Measurement, Mounts, Odometry, Paths, Spectra
from mmloc_ros.core.site import Site
from mmloc_ros.io import messages
from mmloc_ros.io.site_file import format_site
from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.options import FrameOptions, StartupOptions
from mmloc_ros.ros.parameters import Parameters


class DataSourceNode(Node):
    """A node that publishes what a robot would."""

    discovery_delay_s = CONFIG.discovery_delay_s

    def __init__(self, name: str, **node_options: Any) -> None:
        super().__init__(name, **node_options)
        self.is_finished = False
        self.parameters = Parameters(self)
        self._awaited_nodes = set(self.parameters.declare_group(StartupOptions).wait_for.split())
        self._builder = topics.create_message_builder(
            self, self.parameters.declare_group(FrameOptions)
        )
        self._data_publishers: dict[messages.Topic, Any] = {}
        self._mounts = Mounts()
        self._mounts_publisher = topics.create_publisher(
            self, messages.TF_STATIC, topics.make_latched_qos()
        )

    def advertise_topics(
        self, site: Site, mounts: Mounts, data_topics: list[messages.Topic]
    ) -> None:
        """Publish the site and the mounts, and create publishers for `data_topics` and /tf."""
        self._publish_mounts(mounts)
        site_publisher = topics.create_publisher(self, messages.SITE, topics.make_latched_qos())
        site_publisher.publish(String(data=format_site(site)))
        qos = topics.make_reliable_qos(CONFIG.sensor_queue_depth)
        self._data_publishers = {
            topic: topics.create_publisher(self, topic, qos) for topic in (*data_topics, topics.TF)
        }

    def schedule_start(self, start: Callable[[], None]) -> None:
        """Call `start` once the nodes in `wait_for` have subscribed, or after a timeout."""
        start_s = time.monotonic() + CONFIG.discovery_timeout_s

        def check_subscribers() -> None:
            nonlocal start_s
            if self._awaited_nodes <= self._find_subscriber_names():
                start_s = min(start_s, time.monotonic() + self.discovery_delay_s)
            if time.monotonic() >= start_s:
                timer.cancel()
                start()

        timer = topics.create_steady_timer(self, CONFIG.idle_period_s, check_subscribers)

    def schedule_exit(self) -> None:
        """End the node after the subscribers have had time to receive the last message."""

        def set_finished() -> None:
            self.is_finished = True

        topics.create_steady_timer(self, CONFIG.delivery_delay_s, set_finished)

    def publish_measurement(self, measurement: Measurement) -> None:
        """Publish a measurement on its topic, and odometry on /tf too."""
        if isinstance(measurement, Odometry) and math.isfinite(measurement.odom_from_base.sum()):
            frames = self._builder.frames
            children = {frames.base: measurement.odom_from_base}
            transforms = self._builder.build_transforms(measurement.time_s, frames.odom, children)
            self._data_publishers[topics.TF].publish(transforms)
        elif isinstance(measurement, Spectra | Paths):
            self._add_panel(measurement.panel)
        topic = messages.TOPIC_BY_TYPE[type(measurement)]
        self._data_publishers[topic].publish(self._builder.build_measurement(measurement))

    def publish_ground_truth(self, time_s: float, pose: Floats) -> None:
        """Publish the true pose (3,) of the base."""
        self._data_publishers[messages.TRUTH].publish(
            self._builder.build_pose_stamped(time_s, pose)
        )

    def _add_panel(self, panel: str) -> None:
        """A panel with no mount of its own has the receiver's, but it still needs a frame on tf."""
        mounts = self._mounts
        if panel not in ("", self._builder.frames.base, *mounts.panels):
            self._publish_mounts(replace(mounts, panels=mounts.panels | {panel: mounts.mmwave}))

    def _publish_mounts(self, mounts: Mounts) -> None:
        self._mounts = mounts
        self._mounts_publisher.publish(self._builder.build_mounts(0.0, mounts))

    def _find_subscriber_names(self) -> set[str]:
        return {
            info.node_name
            for publisher in self._data_publishers.values()
            for info in self.get_subscriptions_info_by_topic(publisher.topic_name)
            if info.node_namespace == self.get_namespace()
        }
