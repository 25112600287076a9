"""Real nodes as processes, and a simulated robot that exchanges messages with them on this host."""

import itertools
import os
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from mmloc_ros.core.measurements import Odometry
from mmloc_ros.io import messages
from mmloc_ros.io.site_file import format_site
from mmloc_ros.ros.launching.plan import LaunchPlan, NodeSpec
from mmloc_ros.ros.launching.supervisor import build_command
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, World

TIMEOUT_S = 120
_counter = itertools.count()


@pytest.fixture(scope="session")
def ros():
    rclpy = pytest.importorskip("rclpy", reason="needs ROS 2 or the standalone extra")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
        patch.setenv("ROS_DOMAIN_ID", str(1 + os.getpid() % 100))
        rclpy.init(signal_handler_options=rclpy.signals.SignalHandlerOptions.NO)
        yield rclpy
        rclpy.shutdown()


class Robot:
    """Starts nodes in its own namespace, publishes a robot's topics, and records the outputs."""

    def __init__(self, rclpy, directory, site="rectangle4", seed=0, **settings):
        from mmloc_ros.ros import topics

        self.topics = topics
        self.directory = directory
        self.namespace = f"robot{next(_counter)}"
        self.node = rclpy.create_node("probe", namespace=self.namespace)
        self.executor = rclpy.executors.SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.builder = messages.MessageBuilder(
            topics.create_message, topics.to_typed_array, messages.Frames(mmwave="base_link")
        )
        self.world = World(named_site(site), SimSettings(sensors="mmwave", **settings), seed)
        self.simulated_robot = self.world.create_robot()
        self.radio = self.world.create_mmwave_sensor()
        self.time_s = 1000.0
        self.truth = None
        self.received = defaultdict(list)
        self.publishers = {}
        self.children = []
        self.poses = self.subscribe(messages.POSE)
        self.subscribe(topics.DIAGNOSTICS)

    def start_node(self, executable="localizer", name=None, remappings=(), **parameters):
        parameters = {
            key: str(value) if isinstance(value, os.PathLike) else value
            for key, value in parameters.items()
        }
        process = NodeSpec(executable, name or executable, parameters, remappings=remappings)
        return self.start_process(build_command(process, LaunchPlan({"namespace": self.namespace})))

    def start_process(self, command, **options):
        log = self.directory / f"{next(_counter)}.log"
        with log.open("w") as file:
            child = subprocess.Popen(
                command, stdout=file, stderr=file, cwd=self.directory, **options
            )
        child.read_log = log.read_text
        self.children.append(child)
        return child

    def stop_process(self, child):
        child.send_signal(signal.SIGINT)
        return self.wait_for_exit(child)

    def wait_for_exit(self, child):
        self.wait_until(lambda: child.poll() is not None)
        return child.returncode

    def write_survey(self):
        path = self.directory / "site.yaml"
        path.write_text(format_site(self.world.survey))
        return path

    def subscribe(self, topic, latched=False):
        qos = self.topics.make_latched_qos() if latched else self.topics.make_reliable_qos(5000)
        self.topics.create_subscription(self.node, topic, self.received[topic].append, qos)
        return self.received[topic]

    def get_publisher(self, topic, qos=None):
        if topic not in self.publishers:
            self.publishers[topic] = self.topics.create_publisher(self.node, topic, qos)
        return self.publishers[topic]

    def publish(self, topic, message, qos=None):
        publisher = self.get_publisher(topic, qos)
        self.wait_until(publisher.get_subscription_count)
        publisher.publish(message)

    def call_service(self, service_type, name, **fields):
        client = self.node.create_client(service_type, name)
        self.wait_until(client.service_is_ready)
        futures = []
        # A reply is lost while the server has not yet discovered the client.
        self.wait_until(
            lambda: any(future.done() for future in futures),
            action=lambda: futures.append(client.call_async(service_type.Request(**fields))),
            period_s=5,
        )
        return next(future.result() for future in futures if future.done())

    def wait_until(self, condition, action=None, period_s=0.05):
        """Spin until `condition` holds, and call `action` every `period_s` meanwhile."""
        deadline_s, next_s = time.monotonic() + TIMEOUT_S, 0
        while not (result := condition()):
            logs = time.monotonic() > deadline_s and [child.read_log() for child in self.children]
            assert logs is False, "\n".join(["timed out", str(self.status), *logs])
            if action and time.monotonic() >= next_s:
                action()
                next_s = time.monotonic() + period_s
            remaining_s = max(next_s - time.monotonic(), 0) if action else period_s
            self.executor.spin_once(timeout_sec=min(remaining_s, 0.02))
        return result

    def create_messages(self):
        """The messages of the next snapshot, not yet published."""
        self.time_s = round(self.time_s + 0.1, 6)
        time_s, truth, odometry = self.simulated_robot.advance()
        self.truth = truth[0]
        radio = replace(self.radio.measure(time_s, truth)[0], time_s=self.time_s)
        return SimpleNamespace(
            radio=self.builder.build_measurement(radio),
            odom=None
            if odometry is None
            else self.builder.build_measurement(Odometry(self.time_s, odometry[0])),
        )

    def send_snapshot(self, change=None):
        """Send the next snapshot, after `change` has modified its messages."""
        snapshot = self.create_messages()
        if change:
            change(snapshot)
        for topic, message in (
            (messages.ODOMETRY, snapshot.odom),
            (messages.SPECTRA, snapshot.radio),
        ):
            if message:
                self.publish(topic, message)
        return snapshot

    def request_pose(self, change=None):
        """Send a snapshot, and return its pose (3,) if one comes soon."""
        count, deadline_s = len(self.poses), time.monotonic() + 0.25
        stamp = self.send_snapshot(change).radio.header.stamp

        def find_responses():
            return [pose for pose in self.poses[count:] if pose.header.stamp == stamp]

        self.wait_until(lambda: find_responses() or time.monotonic() > deadline_s)
        return messages.parse_pose(find_responses()[0].pose) if find_responses() else None

    def drive_until_localized(self, change=None, truth=lambda pose: pose, tolerance_m=0.4):
        """Drive until five poses in a row are near the truth."""
        errors_m = []

        def record_error():
            pose = self.request_pose(change)
            errors_m.append(np.inf if pose is None else np.hypot(*(pose - truth(self.truth))[:2]))

        self.wait_until(
            lambda: len(errors_m) >= 5 and max(errors_m[-5:]) < tolerance_m,
            record_error,
            period_s=0,
        )
        return errors_m

    @property
    def status(self):
        """The latest diagnostics."""
        for array in self.received[self.topics.DIAGNOSTICS][-1:]:
            status = array.status[0]
            return {pair.key: pair.value for pair in status.values} | {"message": status.message}
        return {"message": ""}

    def close(self):
        for child in self.children:
            child.send_signal(signal.SIGINT)
        for child in self.children:
            try:
                child.wait(TIMEOUT_S)
            finally:
                child.kill()
        self.executor.shutdown()
        self.node.destroy_node()
        for child in self.children:
            assert "Traceback" not in child.read_log(), child.read_log()


@pytest.fixture(scope="module")
def create_robot(ros, tmp_path_factory):
    """Creates robots; the caller closes them."""
    return lambda **options: Robot(ros, tmp_path_factory.mktemp("robot"), **options)


@pytest.fixture
def open_robot(create_robot):
    """Creates robots that are closed after the test."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(create_robot(**options)))


@pytest.fixture
def robot(open_robot):
    return open_robot()


@pytest.fixture(scope="session")
def trained_files(tmp_path_factory):
    """A model of rectangle4, trained with only the access points surveyed, and its bag."""
    from mmloc_ros.io.model_file import save_model
    from mmloc_ros.io.recordings import write_recording
    from mmloc_ros.pipeline.offline import train
    from mmloc_ros.sim.world import simulate

    directory = tmp_path_factory.mktemp("trained")
    recording = simulate(named_site("rectangle4"), SimSettings(sensors="mmwave"), 90, seed=7)
    write_recording(recording, directory / "bag")
    save_model(train([recording]), directory / "model.mmloc")
    return SimpleNamespace(model=directory / "model.mmloc", bag=directory / "bag")
