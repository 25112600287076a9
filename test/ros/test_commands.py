"""`mmloc demo`, `replay` and `run`, and the examples, as whole processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from mmloc_ros.cli.main import main
from mmloc_ros.core.estimates import Estimate
from mmloc_ros.core.geometry import compose_poses, compute_relative_pose
from mmloc_ros.io import messages
from mmloc_ros.io.model_file import load_model
from mmloc_ros.io.poses import write_poses
from mmloc_ros.io.recordings import open_recording, write_recording
from mmloc_ros.pipeline.offline import localize
from mmloc_ros.sim.world import SimSettings, simulate

EXAMPLES = Path(__file__).parents[2] / "examples"


def start_command(robot, *arguments, **options):
    command = [
        sys.executable,
        "-m",
        "mmloc_ros.cli.main",
        *arguments,
        f"namespace:={robot.namespace}",
    ]
    return robot.start_process(list(map(str, command)), **options)


def get_node_processes(child):
    return {process.cmdline()[3]: process for process in psutil.Process(child.pid).children()}


def test_the_demo_ends_on_ctrl_c_with_its_table_picture_bag_and_model(robot):
    truths = robot.subscribe(messages.TRUTH)
    child = start_command(
        robot, "demo", "--headless", "--out", "out", "rate_hz:=20", start_new_session=True
    )
    paths = robot.subscribe(messages.Topic("mmloc/path/truth", "nav_msgs/msg/Path"), latched=True)

    def get_poses_with_truth():
        """The robot does not wait for this subscriber, which may miss the first true poses."""
        stamps = [messages.parse_stamp(truth.header.stamp) for truth in truths] or [np.inf]
        return [
            p
            for p in robot.poses
            if stamps[0] <= messages.parse_stamp(p.header.stamp) <= stamps[-1]
        ]

    robot.wait_until(lambda: len(get_poses_with_truth()) > 30 and paths and paths[-1].poses)
    nodes = get_node_processes(child)
    assert nodes.keys() == {
        *("robot", "mmwave_simulator", "optical_simulator"),
        *("localizer", "trainer", "recorder", "viewer"),
    }
    os.killpg(child.pid, signal.SIGINT)
    assert robot.wait_for_exit(child) == 0
    assert not any(process.is_running() for process in nodes.values())
    assert {str(p.header.stamp) for p in get_poses_with_truth()} <= {
        str(t.header.stamp) for t in truths
    }
    assert "median" in child.read_log()
    assert (robot.directory / "out/picture.png").read_bytes().startswith(b"\x89PNG")
    assert len(load_model(robot.directory / "out/model.mmloc").site.access_points) >= 3
    recording = open_recording(robot.directory / "out/bag")
    assert {type(one).__name__ for one in recording.measurements} == {"Odometry", "Spectra", "Cir"}
    assert len(recording.truth.time_s) > 30


def test_a_replay_gives_the_poses_of_localize(robot, trained_files):
    drive = simulate(robot.world.site, SimSettings(sensors="mmwave", mmwave_x=0.3), 10, seed=5)
    write_recording(drive, robot.directory / "drive", "csv")
    arguments = (
        "--headless",
        "--rate",
        5,
        f"model:={trained_files.model}",
        "trainer:=false",
        "max_delay:=600",
    )
    assert (
        robot.wait_for_exit(start_command(robot, "replay", "drive", *arguments, "max_wait:=2")) == 0
    )
    offline = list(
        localize(open_recording(robot.directory / "drive"), load_model(trained_files.model))
    )
    offline = [estimate for estimate in offline if estimate.is_within_limit()]
    last_s = offline[-1].time_s
    robot.wait_until(
        lambda: robot.poses and messages.parse_stamp(robot.poses[-1].header.stamp) == last_s
    )
    # Nothing makes a publisher wait for a subscriber that it has not discovered yet.
    missed = len(offline) - len(robot.poses)
    assert 0 <= missed < len(offline) / 2
    offline = offline[missed:]
    assert [messages.parse_stamp(pose.header.stamp) for pose in robot.poses] == [
        e.time_s for e in offline
    ]
    published = np.array([messages.parse_pose(pose.pose) for pose in robot.poses])
    difference = np.abs(
        compute_relative_pose(published, np.array([estimate.pose for estimate in offline]))
    )
    assert difference[: max(10 - missed, 0)].max(initial=0) < 1e-5
    # A busy machine ends a background solve some snapshots later than the command does.
    assert np.median(difference.max(axis=1)) < 0.02


def test_run_localizes_by_the_example_driver_and_its_nodes_do_not_outlive_it(open_robot):
    robot = open_robot(mmwave_x=0.2, motion="handheld")
    child = start_command(robot, "run", "site:=rectangle4")
    remap = "--ros-args", "-r", f"__ns:=/{robot.namespace}"
    driver = robot.start_process(
        [sys.executable, EXAMPLES / "driver.py", *remap], stdin=subprocess.PIPE
    )

    def write_sweep():
        time_s, truth, _ = robot.simulated_robot.advance()
        robot.truth, (spectra,) = truth[0], robot.radio.measure(time_s, truth)
        clockwise = np.argsort(np.round(-spectra.azimuth_rad, 9) % (2 * np.pi))
        rows = dict(zip(spectra.aps, spectra.power_db[:, clockwise].tolist(), strict=True))
        driver.stdin.write(json.dumps(rows).encode() + b"\n")
        driver.stdin.flush()

    def compute_error():
        return np.abs(messages.parse_pose(robot.poses[-1].pose) - robot.truth).max()

    robot.wait_until(
        lambda: len(robot.poses) > 10 and compute_error() < 0.3, write_sweep, period_s=0.1
    )
    driver.stdin.close()
    assert robot.wait_for_exit(driver) == 0
    nodes = get_node_processes(child)
    assert nodes.keys() == {"localizer", "trainer"}

    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    child.kill()
    robot.wait_until(lambda: all(map(has_exited, nodes.values())))


def test_the_example_robot_steers_to_its_goal(robot):
    truths = robot.subscribe(messages.TRUTH)
    arguments = "site:=rectangle4", "survey:=plan", "cmd_vel:=true", "trainer:=false", "out:="
    start_command(robot, "demo", "--headless", *arguments)
    start = messages.parse_pose(robot.wait_until(lambda: truths)[0].pose)[:2]
    inward = np.array([7.5, 5.0]) - start
    goal = start + 1.5 * inward / np.linalg.norm(inward)
    remap = "--ros-args", "-r", f"__ns:=/{robot.namespace}"
    steer = robot.start_process(
        [sys.executable, EXAMPLES / "steer.py", "{},{}".format(*goal), *remap]
    )
    assert robot.wait_for_exit(steer) == 0
    assert np.linalg.norm(messages.parse_pose(truths[-1].pose)[:2] - goal) < 0.5


def test_a_drive_ties_a_model_to_the_poses_of_a_laser_localizer(trained_files, tmp_path, capsys):
    truth, laser_from_map = open_recording(trained_files.bag).truth, np.array([12.0, -3.0, -2.5])
    poses = compose_poses(laser_from_map, truth.poses[::7])
    poses[:25] += 4  # The laser was lost at first.
    laser = [
        Estimate(t, pose, 1e-4 * np.eye(3), "")
        for t, pose in zip(truth.time_s[::7], poses, strict=True)
    ]
    write_poses(laser, tmp_path / "laser.tum")
    arguments = [
        "tie",
        str(trained_files.model),
        str(trained_files.bag),
        "--out",
        str(tmp_path / "tied.mmloc"),
    ]
    assert main([*arguments, "--poses", str(tmp_path / "laser.tum")]) == 0
    assert load_model(tmp_path / "tied.mmloc").tie == pytest.approx(laser_from_map, abs=0.08)
    assert main([*arguments, "--poses", "/mmloc/ground_truth"]) == 0
    assert load_model(tmp_path / "tied.mmloc").tie == pytest.approx(np.zeros(3), abs=0.08)
    assert main(arguments) == 2
    assert "/amcl_pose" in capsys.readouterr().err
