"""Publishes the localizer's poses."""

from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from rclpy.node import Node

from mmloc_ros.io.messages import POSE, MessageBuilder
from mmloc_ros.pipeline.localizer import StepResult
from mmloc_ros.ros import topics


class PosePublisher:
    """Publishes the estimate, with and without covariance, and each method's unfiltered fix.

    An estimate beyond `alert_limit_m` is published only on mmloc/pose_with_covariance.
    """

    def __init__(
        self, node: Node, builder: MessageBuilder, has_amcl_pose: bool, alert_limit_m: float
    ) -> None:
        self._alert_limit_m = alert_limit_m
        self._builder = builder
        self._pose_publisher = topics.create_publisher(node, POSE)
        self._covariance_publisher = topics.create_publisher(node, topics.POSE_WITH_COVARIANCE)
        self._amcl_publisher = (
            topics.create_publisher(node, topics.AMCL_POSE, topics.make_latched_qos())
            if has_amcl_pose
            else None
        )
        self._fix_publishers = {
            method: topics.create_publisher(node, topic) for method, topic in topics.FIXES.items()
        }

    @property
    def has_fix_subscribers(self) -> bool:
        """Whether any unfiltered fix has a subscriber."""
        publishers = self._fix_publishers.values()
        return any(publisher.get_subscription_count() for publisher in publishers)

    def publish_result(self, result: StepResult, time_s: float, stamp: Any) -> PoseStamped | None:
        """Publish `result`, and return the message on mmloc/pose, if there is one.

        `stamp` is the input's stamp, if known: a float `time_s` cannot hold its nanoseconds.
        """
        builder = self._builder
        header = builder.build_header(time_s, builder.frames.map)
        if stamp:
            header.stamp = stamp
        message = None
        if estimate := result.estimate:
            if estimate.is_within_limit(self._alert_limit_m):
                message = PoseStamped(header=header, pose=builder.build_pose(estimate.pose))
                self._pose_publisher.publish(message)
            pose = builder.build_pose_with_covariance(estimate.pose, estimate.covariance)
            covariance_message = PoseWithCovarianceStamped(header=header, pose=pose)
            self._covariance_publisher.publish(covariance_message)
            if message is not None and self._amcl_publisher:
                self._amcl_publisher.publish(covariance_message)
        for method, fix in result.fixes.items():
            if np.isfinite(fix).all():
                fix_message = PoseStamped(header=header, pose=builder.build_pose(fix))
                self._fix_publishers[method].publish(fix_message)
        return message
