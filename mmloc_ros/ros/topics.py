"""Topics, their QoS profiles, and the rclpy side of `io.messages`."""

from __future__ import annotations

import array
import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from rclpy.clock import Clock
from rclpy.clock_type import ClockType
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.io import messages
from mmloc_ros.io.frames import normalize_frame_id
from mmloc_ros.io.messages import POSE, Frames, MessageBuilder, Topic
from mmloc_ros.ros.options import FleetOptions, FrameOptions

if TYPE_CHECKING:
    from rclpy.publisher import Publisher
    from rclpy.subscription import Subscription
    from rclpy.timer import Timer

TF = messages.TF
POSE_WITH_COVARIANCE = Topic(
    "mmloc/pose_with_covariance", "geometry_msgs/msg/PoseWithCovarianceStamped"
)
INITIAL_POSE = Topic("initialpose", POSE_WITH_COVARIANCE.type)
AMCL_POSE = Topic("amcl_pose", POSE_WITH_COVARIANCE.type)
FIXES = {name: Topic(f"{POSE.name}/{name}", POSE.type) for name in ("jade", "net", "optical")}
PATH = Topic("mmloc/path", "nav_msgs/msg/Path")
MARKERS = Topic("mmloc/markers", "visualization_msgs/msg/MarkerArray")
MAP = Topic("mmloc/map", "nav_msgs/msg/OccupancyGrid")
DIAGNOSTICS = Topic("diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
SAMPLES = Topic("mmloc/samples", "mmloc_ros/msg/Samples")
MODEL = Topic("mmloc/model", "mmloc_ros/msg/Model")

SAMPLES_DEPTH = 3
"""A robot sends its mmWave and optical samples separately, so the last message is not enough."""


def make_reliable_qos(depth: int = 100) -> QoSProfile:
    """A publisher with this profile matches reliable and best-effort subscriptions."""
    return QoSProfile(depth=depth)


def make_best_effort_qos(depth: int = 100) -> QoSProfile:
    """A subscription with this profile matches reliable and best-effort publishers."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


def make_latched_qos(depth: int = 1) -> QoSProfile:
    """Reliable and transient-local: late subscribers receive the last `depth` messages."""
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@functools.cache
def get_message_class(type_name: str) -> Any:
    """The class for a name such as "std_msgs/msg/String"."""
    package, kind, name = type_name.split("/")
    return getattr(importlib.import_module(f"{package}.{kind}"), name)


def create_message(type_name: str, **fields: Any) -> Any:
    """A message of the type `type_name`."""
    return get_message_class(type_name)(**fields)


def to_typed_array(values: Floats | Ints | bytes) -> array.array[Any]:
    """`values` in rclpy's type for sequence fields, which it assigns without checking each item."""
    if isinstance(values, np.ndarray):
        return array.array(values.dtype.char, values.tobytes())
    return array.array("B", values)


def parse_covariance(pose: Any) -> Floats:
    """The covariance (3, 3) of x, y and yaw in a `geometry_msgs/PoseWithCovariance`."""
    return np.reshape(pose.covariance, (6, 6))[np.ix_([0, 1, 5], [0, 1, 5])]


def get_robot_name(node: Node, options: FrameOptions) -> str:
    """The parameter `robot`, or else the namespace, which may be empty."""
    return options.robot or node.get_namespace().strip("/")


def get_frames(node: Node, options: FrameOptions) -> Frames:
    """The robot's frame names and emitter name."""
    return Frames(
        map=normalize_frame_id(options.global_frame_id),
        odom=normalize_frame_id(options.odom_frame_id),
        base=normalize_frame_id(options.base_frame_id),
        emitter=options.emitter or get_robot_name(node, options),
    )


def create_message_builder(node: Node, options: FrameOptions) -> MessageBuilder:
    """A builder of rclpy messages in the robot's frames."""
    return MessageBuilder(create_message, to_typed_array, get_frames(node, options))


def get_fleet_topic(topic: Topic, options: FleetOptions) -> Topic:
    """`topic` in the namespace of the fleet's trainer, if there is one."""
    if not options.fleet:
        return topic
    namespace = f"/{options.fleet.strip('/')}/".replace("//", "/")
    return Topic(namespace + topic.name, topic.type)


def create_publisher(node: Node, topic: Topic, qos: QoSProfile | None = None) -> Publisher[Any]:
    """A publisher, reliable by default."""
    # A reliable publisher needs no QoS warning, whose handlers would enlarge every wait set.
    return node.create_publisher(
        get_message_class(topic.type),
        topic.name,
        qos or make_reliable_qos(),
        event_callbacks=PublisherEventCallbacks(use_default_callbacks=False),
    )


def create_subscription(
    node: Node,
    topic: Topic,
    callback: Callable[..., None],
    qos: QoSProfile | None = None,
    **options: Any,
) -> Subscription[Any]:
    """A subscription, best-effort by default, which matches any publisher."""
    qos = qos or make_best_effort_qos()
    if qos.reliability == ReliabilityPolicy.BEST_EFFORT:
        options["event_callbacks"] = SubscriptionEventCallbacks(use_default_callbacks=False)
    message_class = get_message_class(topic.type)
    return node.create_subscription(message_class, topic.name, callback, qos, **options)


def create_steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> Timer:
    """A timer that continues when ROS time pauses or jumps."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def get_ros_time_s(node: Node) -> float:
    """The time of the node's clock."""
    return float(node.get_clock().now().nanoseconds / 1e9)
