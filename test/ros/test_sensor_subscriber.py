"""The input stage of the nodes, in this process, on real topics."""

import time

import numpy as np
import pytest

from mmloc_ros.core.measurements import Mounts, Paths
from mmloc_ros.io import messages
from mmloc_ros.pipeline.assembler import Assembler

pytest.importorskip("rclpy", reason="needs ROS 2 or the standalone extra")

from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.diagnostics import DiagnosticsReporter
from mmloc_ros.ros.message_queue import MessageQueue
from mmloc_ros.ros.options import SynchronizationOptions
from mmloc_ros.ros.sensor_subscriber import SensorSubscriber


def make_paths(robot, access_point, panel):
    paths = Paths(time.time(), (access_point,), np.ones(1), np.zeros(1), ("",), panel)
    return robot.builder.build_measurement(paths)


def test_a_backlog_is_delivered_complete_and_in_arrival_order(robot):
    batches, expected = [], []
    qos = topics.make_best_effort_qos(CONFIG.sensor_queue_depth)
    MessageQueue(robot.node, {messages.PATHS: qos, topics.TF: qos}, batches.append)
    robot.get_publisher(messages.PATHS, topics.make_reliable_qos(1000))
    for _ in range(3):
        for index in range(128):
            robot.publish(messages.PATHS, make_paths(robot, f"ap{index}", "front"))
        robot.publish(topics.TF, robot.builder.build_transforms(1.0, "odom", {}))
        expected += [messages.PATHS] * 128 + [topics.TF]
    time.sleep(2 * CONFIG.backlog_age_s)  # The stall that makes these messages a backlog.
    robot.wait_until(lambda: batches)
    assert [received.topic for received in batches[0]] == expected


def test_each_panel_has_its_own_mount_from_tf(robot):
    panels = {"front": np.array([0.3, 0.0, 0.0]), "rear": np.array([-0.3, 0.1, 2.0])}
    subscriber = SensorSubscriber(
        robot.node,
        messages.Frames(),
        SynchronizationOptions(),
        DiagnosticsReporter(robot.node),
        on_snapshot=lambda snapshot, timing: None,
        on_idle=lambda: None,
    )
    static = robot.builder.build_mounts(0.0, Mounts(panels=panels))
    robot.publish(messages.TF_STATIC, static, topics.make_latched_qos())

    def publish_panels():
        for panel in panels:
            robot.publish(messages.PATHS, make_paths(robot, "ap", panel))

    robot.wait_until(lambda: subscriber.mounts.panels.keys() == panels.keys(), publish_panels)
    for panel, expected in panels.items():
        assert subscriber.mounts.panels[panel] == pytest.approx(expected, abs=1e-5)


def test_a_staggered_snapshot_has_its_last_reports_stamp_and_needs_no_timeout(robot):
    received, reference, expected_count = [], Assembler(), 0
    SensorSubscriber(
        robot.node,
        messages.Frames(mmwave="base_link"),
        SynchronizationOptions(max_wait=600, max_delay=600),
        DiagnosticsReporter(robot.node),
        on_snapshot=lambda snapshot, timing: received.append((snapshot, timing.stamp)),
        on_idle=lambda: None,
    )
    for index in range(30):
        time_s = round(1000 + index // 3 * 0.1 + index % 3 * 0.03, 6)
        paths = Paths(time_s, (f"ap{index % 3}",), np.ones(1), np.zeros(1), ("",))
        robot.publish(messages.PATHS, robot.builder.build_measurement(paths))
        expected_count += len(reference.add(paths))
        robot.wait_until(lambda count=expected_count: len(received) >= count)
    assert [len(snapshot.reports) for snapshot, _ in received[-5:]] == [3] * 5
    for snapshot, stamp in received:
        assert messages.parse_stamp(stamp) == snapshot.reports[-1].measurement.time_s
