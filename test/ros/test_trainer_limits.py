"""The trainer node with too little memory."""

import resource
from pathlib import Path

import pytest

from mmloc_ros.io.model_file import encode
from mmloc_ros.pipeline.model import Samples
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, simulate

pytest.importorskip("rclpy", reason="needs ROS 2 or the standalone extra")

from mmloc_ros.core.settings import Settings
from mmloc_ros.pipeline.offline import train
from mmloc_ros.ros import topics


def test_a_failed_training_is_one_warning_and_the_node_keeps_running(open_robot):
    robot = open_robot()
    recording = simulate(named_site("rectangle3"), SimSettings(), duration_s=5, seed=1)
    data = encode(Samples("r1", train([recording], Settings(method="jade"), "truth")))
    child = robot.start_node("trainer")
    robot.wait_until(
        robot.get_publisher(topics.SAMPLES, topics.make_latched_qos()).get_subscription_count
    )
    page_count = int(Path(f"/proc/{child.pid}/statm").read_text().split()[0])
    used_bytes = page_count * resource.getpagesize()
    limit_bytes = used_bytes + 300 * 10**6  # PyTorch's libraries alone map more.
    resource.prlimit(child.pid, resource.RLIMIT_AS, (limit_bytes, limit_bytes))
    robot.publish(
        topics.SAMPLES,
        topics.create_message(topics.SAMPLES.type, robot="r1", data=topics.to_typed_array(data)),
    )
    robot.wait_until(lambda: "training failed" in child.read_log())
    assert "memory" in child.read_log()
    assert "Traceback" not in child.read_log()
    assert robot.stop_process(child) == 0
