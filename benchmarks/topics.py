"""The localizer process, measured from outside: delay from snapshot to pose, CPU and memory.

This process is the robot. It publishes both sensors at 10 Hz, and odometry and /tf at that rate or
a multiple of it. With --baseline, that commit's nodes run at the same time in another namespace,
and get the same data half a period later, so that both see the same load on the machine.
"""

import argparse
import os
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import rclpy
from _timing import print_header, print_row
from harness.runner import export_source
from rclpy.executors import SingleThreadedExecutor

from mmloc_ros.core.diagnostics import DiagnosticKey
from mmloc_ros.core.geometry import compose_poses, compute_relative_pose
from mmloc_ros.core.measurements import Odometry
from mmloc_ros.core.site import DEFAULT_SURVEY_STD_M
from mmloc_ros.io import messages
from mmloc_ros.io.site_file import format_site
from mmloc_ros.ros import topics
from mmloc_ros.ros.launching.profiles import PROFILES
from mmloc_ros.ros.launching.supervisor import build_command
from mmloc_ros.sim.optical_sensor import OpticalSensor
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import MountedOpticalSensor, SimSettings, World

REPOSITORY = Path(__file__).resolve().parents[1]
PERIOD_S = 0.1
OVERLOAD_SPEED = 10
STARTUP_TIMEOUT_S = 120

Samples = dict[str, list[tuple[float, float, float]]]
"""By state of the nodes: each snapshot's delay, and the wall time and CPU time of its period."""


@dataclass(frozen=True)
class SentSnapshot:
    """A snapshot's stamp, and the nodes' state and CPU clocks when it was sent."""

    stamp_s: float
    sent_s: float
    phase: str
    localizer_cpu_s: float
    trainer_cpu_s: float


class Robot:
    """A simulated robot in the namespace of one localizer and its trainer."""

    def __init__(
        self, namespace: str, processes: list[psutil.Process], sensors: str, seed: int
    ) -> None:
        self.localizer, self.trainer = processes
        self.world = world = World(named_site("lroom"), SimSettings(sensors=sensors), seed)
        self.simulated_robot = world.create_robot()
        self.sensors = [
            world.create_mmwave_sensor(),
            *([world.create_optical_sensor()] if world.has_optical else []),
        ]
        self.stamp_s = 1000.0
        self.odometry = np.zeros(3)
        self.pose_received_s: dict[float, float] = {}
        self.status: dict[str, str] = {}
        self.node = node = rclpy.create_node("benchmark", namespace=namespace)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(node)
        self.builder = messages.MessageBuilder(topics.create_message, topics.to_typed_array)
        self.publishers = {
            topic: topics.create_publisher(node, topic)
            for topic in (*messages.MEASUREMENT_PARSERS, topics.TF)
        }
        site = replace(world.survey, outline=world.site.outline if world.has_optical else None)
        site = replace(site, survey_std_m=DEFAULT_SURVEY_STD_M)  # A baseline may refuse the key.
        for topic, message in (
            (messages.TF_STATIC, self.builder.build_mounts(0, world.settings.mounts)),
            (messages.SITE, topics.create_message(messages.SITE.type, data=format_site(site))),
        ):
            topics.create_publisher(node, topic, topics.make_latched_qos()).publish(message)
        qos = topics.make_reliable_qos(5000)
        topics.create_subscription(node, messages.POSE, self.on_pose, qos)
        topics.create_subscription(node, topics.DIAGNOSTICS, self.on_diagnostics, qos)

    def on_pose(self, pose: Any, info: dict[str, Any]) -> None:
        """Record when the RMW received the pose: this process may have been simulating then."""
        stamp_s = round(messages.parse_stamp(pose.header.stamp), 3)
        self.pose_received_s[stamp_s] = info["received_timestamp"] / 1e9 or time.time()

    def on_diagnostics(self, array: Any) -> None:
        self.status = {pair.key: pair.value for pair in array.status[0].values}

    def spin_until(self, deadline_s: float, or_pose: bool = False) -> None:
        while (remaining_s := deadline_s - time.time()) > 0:
            if or_pose and self.stamp_s in self.pose_received_s:
                return
            self.executor.spin_once(timeout_sec=remaining_s)

    def wait_until_configured(self) -> None:
        deadline_s = time.time() + STARTUP_TIMEOUT_S
        while DiagnosticKey.ANCHOR_COUNT not in self.status:  # Present once it has the site.
            if time.time() > deadline_s:
                raise SystemExit(f"the localizer in {self.node.get_namespace()} did not start")
            self.spin_until(time.time() + 2)

    def publish_period(self, end_s: float, odometry_count: int) -> SentSnapshot:
        """Publish one period's odometry until the system time `end_s`, then its snapshot."""
        _, truth, odometry = self.simulated_robot.advance()
        assert odometry is not None
        stamp_s = round(self.stamp_s + PERIOD_S, 3)
        measurements = [sensor.measure(np.array([stamp_s]), truth)[0] for sensor in self.sensors]
        sensor_messages = {
            messages.TOPIC_BY_TYPE[type(measurement)]: self.builder.build_measurement(measurement)
            for measurement in measurements
        }
        increment = compute_relative_pose(self.odometry, odometry[0])
        start_s = time.time()
        for fraction in np.arange(1, odometry_count + 1) / odometry_count:
            time_s = self.stamp_s + fraction * PERIOD_S
            pose = compose_poses(self.odometry, fraction * increment)
            transforms = self.builder.build_transforms(time_s, "odom", {"base_link": pose})
            odometry_message = self.builder.build_measurement(Odometry(time_s, pose))
            self.spin_until(start_s + fraction * (end_s - start_s))
            self.publishers[topics.TF].publish(transforms)
            self.publishers[messages.ODOMETRY].publish(odometry_message)
        self.stamp_s = stamp_s
        self.odometry = odometry[0]
        sent_s = time.time()
        for topic, message in sensor_messages.items():
            self.publishers[topic].publish(message)
        phase = self.status[DiagnosticKey.PHASE]
        return SentSnapshot(stamp_s, sent_s, phase, *map(get_cpu_s, (self.localizer, self.trainer)))


@contextmanager
def start_nodes(namespace: str, source: Path) -> Iterator[list[psutil.Process]]:
    """The localizer and the trainer of the package in `source`, as `mmloc run` starts them."""
    arguments = {"wait_for_site": True, "radio_floor_plan": False, "log_level": "error"}
    plan = PROFILES["localize"].create_plan(arguments | {"namespace": namespace})
    # `python -m` imports the package from the working directory first.
    children = [subprocess.Popen(build_command(spec, plan), cwd=source) for spec in plan.nodes]
    try:
        yield [psutil.Process(child.pid) for child in children]
    finally:
        for child in children:
            child.send_signal(signal.SIGINT)
            child.wait()


def get_cpu_s(process: psutil.Process) -> float:
    """The process's CPU clock (clock_getcpuclockid), which is finer than the scheduler's ticks."""
    return time.clock_gettime((~process.pid << 3) | 2)


def get_memory_mb(process: psutil.Process, key: str) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split(f"{key}:")[1].split()[0]) * 1.024e-3


def run_robots(
    robots: Sequence[Robot], duration_s: float, speed: int, odometry_hz: int = 10
) -> list[Samples]:
    """Publish for each robot in turn, at `speed` times real time, and return their samples."""
    slot_s = PERIOD_S / speed / len(robots)
    histories: list[list[SentSnapshot]] = [[] for _ in robots]
    due_s = time.time()
    for _ in range(round(duration_s * speed / PERIOD_S)):
        for robot, history in zip(robots, histories, strict=True):
            due_s = max(due_s + slot_s, time.time() + slot_s / 2)
            history.append(robot.publish_period(due_s, round(odometry_hz * PERIOD_S)))
            robot.spin_until(time.time() + slot_s / 3, or_pose=True)
    for robot in robots:
        robot.spin_until(time.time() + 1)
    return [
        group_samples(robot, history, speed)
        for robot, history in zip(robots, histories, strict=True)
    ]


def group_samples(robot: Robot, history: list[SentSnapshot], speed: int) -> Samples:
    samples: Samples = defaultdict(list)
    for sent, following in pairwise(history):
        wall_s = following.sent_s - sent.sent_s
        delay_s = robot.pose_received_s.get(sent.stamp_s, np.nan) - sent.sent_s
        states = [f"phase {sent.phase}", "all"] if speed == 1 else [f"{speed} times the rate"]
        if speed == 1 and following.trainer_cpu_s - sent.trainer_cpu_s > wall_s / 4:
            states.append("while the trainer trains")
        cpu_s = following.localizer_cpu_s - sent.localizer_cpu_s
        for state in states:
            samples[state].append((delay_s, wall_s, cpu_s))
    return samples


def run_soak_test(robot: Robot, hour_count: int) -> None:
    """Send each snapshot as soon as the previous one has a pose, and print the memory hourly."""
    world = robot.world
    if (
        world.has_optical
    ):  # With the default wall elements, simulating takes longer than localizing.
        coarse = OpticalSensor(world.site, np.random.default_rng(world.seed), element_m=0.12)
        robot.sensors[1] = MountedOpticalSensor(coarse, world.settings.mounts.optical)
    sizes_mb = []
    for hour in range(1, hour_count + 1):
        for _ in range(round(3600 / PERIOD_S)):
            sent = robot.publish_period(time.time(), odometry_count=1)
            robot.spin_until(sent.sent_s + PERIOD_S, or_pose=True)
            robot.pose_received_s.clear()
        # The kernel may evict the libraries' pages at any time, which would hide a growth.
        sizes_mb.append(get_memory_mb(robot.localizer, "RssAnon"))
        current_mb, peak_mb = (get_memory_mb(robot.localizer, key) for key in ("VmRSS", "VmHWM"))
        data = f"{sizes_mb[-1]:.1f} MB of data ({sizes_mb[-1] / sizes_mb[0] - 1:+.1%})"
        print(f"hour {hour}: {current_mb:.0f} MB, at most {peak_mb:.0f}; {data}", flush=True)


def compute_figures(samples: list[tuple[float, float, float]]) -> list[float]:
    """The pose count, the median, 99th percentile and maximum delay in ms, and the CPU in %."""
    delay_s, wall_s, cpu_s = np.transpose(samples)
    delay_ms = 1e3 * delay_s[np.isfinite(delay_s)]
    quantiles_ms = np.percentile(delay_ms, [50, 99, 100]) if len(delay_ms) else [np.nan] * 3
    return [len(delay_ms), *quantiles_ms, 100 * cpu_s.sum() / wall_s.sum()]


def print_report(names: list[str], results: list[Samples], peaks_mb: list[float]) -> None:
    """Print each revision's figures, and the ratios of the first to the second."""
    print_header(
        "state", "revision", "snapshots", "poses", "median ms", "p99 ms", "max ms", "CPU %"
    )
    for state in sorted({state for samples in results for state in samples}):
        figures = []
        for name, samples in zip(names, results, strict=True):
            if state in samples:
                pose_count, *costs = compute_figures(samples[state])
                print_row(
                    state, name, len(samples[state]), pose_count, *(f"{x:.1f}" for x in costs)
                )
                figures.append(costs)
        if len(figures) == 2:
            print_row(state, "ratio", "", "", *(f"{ratio:.2f}" for ratio in np.divide(*figures)))
    print_header("revision", "peak memory at 10 Hz, MB")
    for name, peak_mb in zip(names, peaks_mb, strict=True):
        print_row(name, f"{peak_mb:.0f}")
    if len(peaks_mb) == 2:
        print_row("ratio", f"{peaks_mb[0] / peaks_mb[1]:.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=300, help="seconds at 10 Hz")
    parser.add_argument("--overload-duration", type=float, default=15, help="seconds at 100 Hz")
    parser.add_argument("--sensors", choices=("both", "mmwave"), default="both")
    parser.add_argument(
        "--odometry-hz", type=int, choices=range(10, 201, 10), default=10, metavar="HZ"
    )
    parser.add_argument("--seed", type=int, default=11)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--baseline", metavar="COMMIT", help="also run this commit, and print ratios")
    mode.add_argument("--hours", type=int, help="instead, track the memory over simulated hours")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["ROS_DOMAIN_ID"] = str(1 + os.getpid() % 100)
    rclpy.init()
    with ExitStack() as stack:
        sources = {"working tree": REPOSITORY}
        if arguments.baseline:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            sources[arguments.baseline] = export_source(REPOSITORY, arguments.baseline, directory)
        robots = []
        for index, source in enumerate(sources.values()):
            namespace = f"robot{index}"
            processes = stack.enter_context(start_nodes(namespace, source))
            robots.append(Robot(namespace, processes, arguments.sensors, arguments.seed))
        for robot in robots:
            robot.wait_until_configured()
        if arguments.hours:
            run_soak_test(robots[0], arguments.hours)
            return
        results = run_robots(robots, arguments.duration, 1, arguments.odometry_hz)
        peaks_mb = [get_memory_mb(robot.localizer, "VmHWM") for robot in robots]
        for robot, samples in zip(robots, results, strict=True):
            samples.update(run_robots([robot], arguments.overload_duration, OVERLOAD_SPEED)[0])
        print_report(list(sources), results, peaks_mb)


if __name__ == "__main__":
    main()
