"""The alert limit, the diagnostics of the installation and `mmloc status`, on real nodes."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.estimates import compute_protection_level
from mmloc_ros.core.geometry import compose_poses
from mmloc_ros.io import messages
from mmloc_ros.io.frames import quaternion_to_yaw
from mmloc_ros.io.site_file import format_site

pytest.importorskip("rclpy", reason="needs ROS 2 or the standalone extra")

from diagnostic_msgs.msg import DiagnosticStatus
from std_srvs.srv import Trigger

from mmloc_ros.ros import topics

STATUS_COMMAND = [sys.executable, "-m", "mmloc_ros.cli.main", "status"]
ESCAPE_NAME = "[red]ap\x1b[2J"


@pytest.fixture(scope="module")
def shared_robot(create_robot):
    """A robot with a running localizer. Its first access point is called ESCAPE_NAME."""
    with closing(create_robot()) as robot:
        site = robot.world.site
        names = [ESCAPE_NAME, *list(site.access_points)[1:]]
        renamed = dict(zip(names, site.access_points.values(), strict=True))
        path = robot.directory / "site.yaml"
        path.write_text(format_site(replace(site, access_points=renamed)))
        measure = robot.radio.measure
        robot.radio.measure = lambda *arguments: [
            replace(spectra, aps=tuple(names)) for spectra in measure(*arguments)
        ]
        robot.subscribe(topics.TF)
        robot.start_node(site=path, tf_timeout=0)
        yield robot


def get_statuses(robot):
    """The latest statuses by task."""
    arrays = robot.received[topics.DIAGNOSTICS][-1:]
    return {status.name.partition(": ")[2]: status for array in arrays for status in array.status}


def get_values(status):
    return {pair.key: pair.value for pair in status.values}


def wait_for_reports(robot, count=1, action=None):
    arrays = robot.received[topics.DIAGNOSTICS]
    expected_count = len(arrays) + count
    robot.wait_until(lambda: len(arrays) >= expected_count, action)


def remove_radio(snapshot):
    snapshot.radio = None


def test_each_access_point_has_a_status(shared_robot):
    robot = shared_robot
    robot.drive_until_localized()
    wait_for_reports(robot, action=robot.request_pose)
    status = get_statuses(robot)[f"access point {ESCAPE_NAME}"]
    values = get_values(status)
    assert status.level == DiagnosticStatus.OK
    assert float(values["rate_hz"]) == pytest.approx(10, rel=0.3)
    assert 0 < float(values["residual_deg"]) < 10
    assert 0 < float(robot.status["protection_level_m"]) < float(robot.status["alert_limit_m"]) == 2


def test_status_prints_plain_text_to_a_pipe(shared_robot):
    robot = shared_robot
    robot.drive_until_localized()
    child = robot.start_process([*STATUS_COMMAND, "--once", "--namespace", robot.namespace])
    assert robot.wait_for_exit(child) == 0
    text = child.read_log()
    assert "\x1b" not in text
    assert "alert limit 2 m" in text
    first_cells = [line.split()[0] for line in text.splitlines() if line]
    assert {r"[red]ap\x1b[2J", *list(robot.world.site.access_points)[1:]} <= set(first_cells)


def test_status_redraws_a_terminal_until_it_is_interrupted(shared_robot):
    primary, secondary = pty.openpty()
    command = [*STATUS_COMMAND, "--namespace", shared_robot.namespace, "--timeout", "60"]
    environment = os.environ | {"TERM": "xterm"}
    with (
        subprocess.Popen(command, stdout=secondary, env=environment) as child,
        os.fdopen(primary, "rb", buffering=0) as terminal,
    ):
        os.close(secondary)
        output = b""
        while output.count(b"\x1b[H\x1b[J") < 2:
            output += terminal.read(4096)
        child.send_signal(signal.SIGINT)
        assert child.wait() == 128 + signal.SIGINT


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--namespace", "absent"], "no localizer reported on /absent/diagnostics within 0.5 s"),
        (["--namespace", "no name"], "namespace must not contain"),
    ],
)
def test_status_says_why_it_finds_no_localizer(shared_robot, arguments, cause):
    child = shared_robot.start_process([*STATUS_COMMAND, "--timeout", "0.5", *arguments])
    assert shared_robot.wait_for_exit(child) == 2
    assert cause in child.read_log()


def test_a_finding_has_its_own_status_and_is_logged(shared_robot):
    robot = shared_robot
    robot.drive_until_localized()
    task = f"finding silent_access_point ({ESCAPE_NAME})"

    def remove_first_access_point(snapshot):
        radio = snapshot.radio
        radio.power_db = radio.power_db[len(radio.power_db) // len(radio.access_points) :]
        radio.access_points = radio.access_points[1:]

    robot.wait_until(
        lambda: task in get_statuses(robot),
        lambda: robot.request_pose(remove_first_access_point),
        period_s=0,
    )
    statuses = get_statuses(robot)
    assert get_values(statuses[task]) == {
        "kind": "silent_access_point",
        "access_points": ESCAPE_NAME,
    }
    for name in (task, "localization", f"access point {ESCAPE_NAME}"):
        assert statuses[name].level != DiagnosticStatus.OK
    assert r"finding: silent_access_point ([red]ap\x1b[2J)" in robot.children[0].read_log()


def test_the_transform_stops_when_the_track_is_lost(shared_robot):
    robot, transforms = shared_robot, shared_robot.received[topics.TF]
    robot.drive_until_localized()
    robot.wait_until(lambda: transforms)
    assert robot.call_service(Trigger, "mmloc/relocalize").success

    def flatten_spectra(snapshot):
        np.asarray(snapshot.radio.power_db)[:] = -90

    robot.wait_until(
        lambda: robot.status["phase"] == "lost", lambda: robot.send_snapshot(flatten_spectra)
    )
    assert get_statuses(robot)["localization"].level == DiagnosticStatus.ERROR
    assert "the track is lost" in robot.status["message"]
    wait_for_reports(robot)
    transform_count = len(transforms)
    wait_for_reports(robot)
    assert len(transforms) == transform_count


def test_the_transform_follows_dead_reckoning_up_to_the_alert_limit(shared_robot):
    robot, transforms = shared_robot, shared_robot.received[topics.TF]
    robot.drive_until_localized()
    for _ in range(20):
        odometry = robot.send_snapshot(remove_radio).odom
    transform_count = len(transforms)
    wait_for_reports(robot, 2)
    assert len(transforms) > transform_count
    transform = transforms[-1].transforms[0].transform
    x, y, z, w = (getattr(transform.rotation, axis) for axis in "xyzw")
    map_from_odom = [
        transform.translation.x,
        transform.translation.y,
        quaternion_to_yaw(x, y, z, w),
    ]
    pose = compose_poses(np.array(map_from_odom), messages.parse_pose(odometry.pose.pose))
    assert np.hypot(*(pose - robot.truth)[:2]) < float(robot.status["protection_level_m"]) < 2

    robot.wait_until(
        lambda: "by dead reckoning, the protection level exceeds" in robot.status["message"],
        lambda: robot.send_snapshot(remove_radio),
        period_s=0.005,
    )
    assert get_statuses(robot)["localization"].level == DiagnosticStatus.ERROR
    wait_for_reports(robot)
    transform_count = len(transforms)
    task = f"access point {ESCAPE_NAME}"
    wait_for_reports(robot)
    robot.wait_until(lambda: get_statuses(robot)[task].message == "silent")
    status = get_statuses(robot)[task]
    assert status.level == DiagnosticStatus.WARN
    assert float(get_values(status)["rate_hz"]) == 0
    assert float(get_values(status)["last_detection_s"]) >= 5
    assert len(transforms) == transform_count

    robot.drive_until_localized()
    robot.wait_until(lambda: len(transforms) > transform_count)


def test_a_pose_beyond_the_alert_limit_is_published_only_with_its_covariance(robot):
    transforms, amcl_poses = robot.subscribe(topics.TF), robot.subscribe(topics.AMCL_POSE, True)
    covariance_poses = robot.subscribe(topics.POSE_WITH_COVARIANCE)
    robot.start_node(site="rectangle4", alert_limit_m=0.01, amcl_pose=True)
    robot.wait_until(
        lambda: len(covariance_poses) > 5 and "exceeds alert_limit_m" in robot.status["message"],
        robot.send_snapshot,
    )
    assert compute_protection_level(topics.parse_covariance(covariance_poses[-1].pose)) > 0.01
    assert get_statuses(robot)["localization"].level == DiagnosticStatus.ERROR
    assert not robot.poses and not amcl_poses and not transforms


def test_with_no_odometry_the_transform_stops_with_the_poses(robot):
    transforms = robot.subscribe(topics.TF)
    robot.start_node(site="rectangle4", tf_timeout=0)
    chain = robot.builder.build_transforms(0, "odom", {"base_link": np.zeros(3)})
    robot.publish(messages.TF_STATIC, chain, topics.make_latched_qos())

    def remove_odometry(snapshot):
        snapshot.odom = None

    robot.wait_until(lambda: transforms, lambda: robot.request_pose(remove_odometry))
    robot.wait_until(lambda: "no odometry for dead reckoning" in robot.status["message"])
    wait_for_reports(robot)
    transform_count = len(transforms)
    wait_for_reports(robot)
    assert len(transforms) == transform_count
