"""From a robot's topics to snapshots, with a bounded delay."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rclpy.node import Node

from mmloc_ros.core.diagnostics import Fault, FaultKind, Stream
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Measurement, Mounts, Odometry, Snapshot
from mmloc_ros.io.frames import normalize_frame_id
from mmloc_ros.io.input_guards import quote_text
from mmloc_ros.io.messages import (
    CIR,
    ODOMETRY,
    PATHS,
    SPECTRA,
    TF,
    TF_STATIC,
    Frames,
    Topic,
    parse_measurement,
)
from mmloc_ros.io.transform_tree import TransformBuffer
from mmloc_ros.pipeline.assembler import Assembler
from mmloc_ros.pipeline.input.stream_buffers import OdometryBuffer
from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.diagnostics import DiagnosticsReporter
from mmloc_ros.ros.message_queue import MessageQueue, ReceivedMessage
from mmloc_ros.ros.options import SynchronizationOptions

_STREAMS = {
    TF_STATIC: Stream.TF,
    TF: Stream.TF,
    ODOMETRY: Stream.ODOMETRY,
    SPECTRA: Stream.MMWAVE,
    PATHS: Stream.MMWAVE,
    CIR: Stream.OPTICAL,
}
_FAULT_DESCRIPTIONS = {
    FaultKind.LATE: "dropped a message that is older than an earlier one",
    FaultKind.OUTLIER: "dropped a message whose stamp is far from those around it",
    FaultKind.REPEATED: "dropped a message with a repeated stamp; is the clock paused?",
    FaultKind.INVALID: "dropped a message that is empty or not finite",
    FaultKind.REPAIRED: "removed values that are not finite",
    FaultKind.RESET: "the pose jumped; continuing from its new value",
    FaultKind.GAP: "the stream stopped and has resumed",
    FaultKind.CLOCK_JUMP: "continuing from the new time",
}


class MessageTiming(NamedTuple):
    """A snapshot's exact ROS stamp, if known, and the system time at which it was received."""

    stamp: Any
    received_s: float


class SensorSubscriber:
    """Subscribes to the sensors, the odometry and tf, and calls `on_snapshot` with each snapshot.

    `on_idle` is called after each batch of snapshots, and every `idle_period_s` without any.
    `mounts` has the current extrinsics, and `tf_odometry` the transform odom -> base on tf.
    """

    def __init__(
        self,
        node: Node,
        frames: Frames,
        options: SynchronizationOptions,
        reporter: DiagnosticsReporter,
        on_snapshot: Callable[[Snapshot, MessageTiming], None],
        on_idle: Callable[[], None],
    ) -> None:
        self._node = node
        self._frames = frames
        self._options = options
        self._reporter = reporter
        self._on_snapshot = on_snapshot
        self._on_idle = on_idle
        self.mounts = Mounts()
        self.assembler = Assembler()
        self.transform_buffer = TransformBuffer(frames, faults=self.assembler.faults)
        self.tf_odometry = OdometryBuffer()
        self.odom_frame = frames.odom
        self._timings: dict[float, MessageTiming] = {}
        self._unstamped_topics: set[Topic] = set()
        self._emitters: set[str] = set()
        self._has_odom_topic = False
        self._wait_start_s = time.monotonic()
        profiles = dict.fromkeys(_STREAMS, topics.make_best_effort_qos(CONFIG.sensor_queue_depth))
        profiles[TF_STATIC] = topics.make_latched_qos(CONFIG.sensor_queue_depth)
        self._queue = MessageQueue(node, profiles, self._process_messages)
        self._idle_timer = topics.create_steady_timer(node, CONFIG.idle_period_s, self._on_timer)

    def _process_messages(self, batch: list[ReceivedMessage]) -> None:
        if self._dispatch_snapshots(self._convert_messages(batch)):
            self._idle_timer.reset()
            self._on_idle()

    def _on_timer(self) -> None:
        if not self._queue.is_draining:  # Else the message that is due may be in the backlog.
            self._dispatch_snapshots([])
        self._on_idle()

    def _dispatch_snapshots(self, measurements: list[Measurement]) -> bool:
        """Pass on the snapshots that `measurements` complete, and return whether there were any.

        A snapshot that has been queued for `max_delay` is dropped if a newer one is ready.
        """
        unconfirmed_count = self.assembler.unconfirmed_count
        snapshots = self._assemble_snapshots(measurements)
        was_held = self.assembler.unconfirmed_count < unconfirmed_count  # That is no overload.
        self._report_input_faults()
        for snapshot in snapshots:
            timing = self._timings.pop(snapshot.time_s, None) or MessageTiming(None, time.time())
            if self.transform_buffer.static_pose is not None:
                self.tf_odometry.add_pose(snapshot.time_s, self.transform_buffer.static_pose)
            is_overdue = time.time() - timing.received_s > self._options.max_delay
            if is_overdue and not was_held and snapshot is not snapshots[-1]:
                text = "the input rate is too high: dropped a snapshot that exceeded max_delay"
                self._reporter.report_fault(Fault(FaultKind.OVERLOAD), text)
            else:
                self._on_snapshot(snapshot, timing)
        while len(self._timings) > CONFIG.sensor_queue_depth:  # Those of dropped messages.
            del self._timings[next(iter(self._timings))]
        return bool(snapshots)

    def _assemble_snapshots(self, measurements: list[Measurement]) -> list[Snapshot]:
        """The complete snapshots, or the incomplete ones if they have waited for `max_wait`."""
        was_waiting = self.assembler.has_pending
        snapshots = self.assembler.add(*measurements)
        if self.assembler.unconfirmed_count:
            snapshots += self.assembler.confirm_time(topics.get_ros_time_s(self._node))
        has_odometry = any(isinstance(measurement, Odometry) for measurement in measurements)
        if snapshots or not was_waiting or (has_odometry and self.assembler.is_odometry_lagging):
            self._wait_start_s = time.monotonic()
        elif time.monotonic() - self._wait_start_s >= self._options.max_wait:
            snapshots = self.assembler.expire_pending()
        return snapshots

    def _report_input_faults(self) -> None:
        faults = self.assembler.faults
        while faults:
            fault, count = faults.popitem()
            description = _FAULT_DESCRIPTIONS.get(fault.kind, "dropped a message")
            self._reporter.report_fault(fault, f"{fault.key}: {description}", count)

    def _convert_messages(self, batch: list[ReceivedMessage]) -> list[Measurement]:
        measurements: list[Measurement] = []
        # Static transforms come first, since they hold for the messages before them too.
        for received in sorted(batch, key=lambda received: received.topic != TF_STATIC):
            topic = received.topic
            with self._reporter.catch_errors(FaultKind.REJECTED, topic.name, _STREAMS[topic]):
                measurements += self._convert_message(*received)
        return measurements

    def _convert_message(
        self, topic: Topic, message: Any, received_s: float
    ) -> Sequence[Measurement]:
        if _STREAMS[topic] is Stream.TF:
            return self._convert_transforms(message, is_static=topic == TF_STATIC)
        if topic == CIR and not self._is_own_emitter(message.emitter):
            return []
        self._reporter.record_message(_STREAMS[topic])
        self._fill_missing_stamp(topic, message.header)
        if topic == ODOMETRY:
            odometry = self.transform_buffer.parse_base_odometry(message)
            self._has_odom_topic = True
            self.odom_frame = normalize_frame_id(message.header.frame_id) or self._frames.odom
            return [odometry]
        measurement = parse_measurement(topic, message, self._frames)
        assert not isinstance(measurement, Odometry)
        self.mounts = self.transform_buffer.update_mounts(
            self.mounts, measurement, message.header.frame_id
        )
        self._timings[measurement.time_s] = MessageTiming(message.header.stamp, received_s)
        return [measurement]

    def _convert_transforms(self, message: Any, is_static: bool) -> Sequence[Measurement]:
        """As in AMCL, /tf is the odometry of a robot that has no odometry topic."""
        readings = self.transform_buffer.add_transforms(message, is_static=is_static)
        for odometry in readings:
            self.tf_odometry.add_pose(odometry.time_s, odometry.odom_from_base)
        if not readings or self._has_odom_topic:
            return []
        if self._node.count_publishers(self._queue.subscriptions[ODOMETRY].topic_name):
            return []
        self._reporter.record_message(Stream.ODOMETRY)
        return readings

    def _fill_missing_stamp(self, topic: Topic, header: Any) -> None:
        """One zero stamp may be the start of a recording; a second in a row is a missing stamp."""
        if header.stamp.sec or header.stamp.nanosec:
            self._unstamped_topics.discard(topic)
        elif topic in self._unstamped_topics:
            header.stamp = self._node.get_clock().now().to_msg()
            text = f"{topic.name} has zero stamps; using the time of arrival"
            self._reporter.report_fault(Fault(FaultKind.UNSTAMPED, _STREAMS[topic]), text)
        else:
            self._unstamped_topics.add(topic)

    def _is_own_emitter(self, emitter: str) -> bool:
        """A robot with no name accepts any emitter's CIRs, as long as there is only one."""
        if emitter == "" or self._frames.emitter:
            return emitter in ("", self._frames.emitter)
        if len(self._emitters) < 2:
            self._emitters.add(emitter)
        if len(self._emitters) > 1:
            names = " and ".join(map(quote_text, sorted(self._emitters)))
            raise InputError(f"there are CIRs of {names}; set the parameter `emitter`")
        return True
