"""After each fault the localizer reports it and recovers."""

import array
import copy
import shutil
import signal
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

from mmloc_ros.core.site import Site
from mmloc_ros.io import messages
from mmloc_ros.io.model_file import encode, load_model

pytest.importorskip("rclpy", reason="needs ROS 2 or the standalone extra")

from mmloc_ros.srv import ModelFile

from mmloc_ros.ros import topics


@pytest.fixture(scope="module")
def shared_robot(create_robot, trained_files):
    with closing(create_robot()) as robot:
        robot.child = robot.start_node(model=trained_files.model)
        yield robot


@pytest.fixture
def robot(shared_robot):
    """One localizer receives all the faults, in sequence."""
    shared_robot.drive_until_localized()
    yield shared_robot
    assert len(shared_robot.drive_until_localized()) <= 40
    assert shared_robot.child.poll() is None


def inject_fault(robot, key, change, count=4):
    """Send faulty snapshots, then valid ones until the diagnostics count the fault."""
    before = int(robot.status.get(key, 0))
    for _ in range(count):
        robot.send_snapshot(change)
    robot.wait_until(
        lambda: int(robot.status.get(key, 0)) > before, robot.request_pose, period_s=0.1
    )


def set_field(path, value):
    """A change that sets a field, such as "odom.pose.covariance"."""

    def change(snapshot):
        *parents, name = path.split(".")
        for parent in parents:
            snapshot = getattr(snapshot, parent)
        setattr(snapshot, name, value(getattr(snapshot, name)) if callable(value) else value)

    return change


def combine_changes(first, second):
    return lambda snapshot: (first(snapshot), second(snapshot))


def set_stamps(stamp):
    return combine_changes(
        set_field("radio.header.stamp", stamp), set_field("odom.header.stamp", stamp)
    )


def fill_values(value, step=1):
    def fill(values):
        values = np.array(values)
        values[::step] = value
        return topics.to_typed_array(values)

    return fill


ZERO_STAMP = topics.create_message("builtin_interfaces/msg/Time")
ZERO_QUATERNION = topics.create_message("geometry_msgs/msg/Quaternion", w=0.0)


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("mmwave_unstamped", set_stamps(lambda _: copy.copy(ZERO_STAMP))),
        ("mmwave_invalid", set_field("radio.power_db", fill_values(np.nan))),
        ("mmwave_mended", set_field("radio.power_db", fill_values(np.inf, step=7))),
        (
            "mmwave_invalid",
            combine_changes(
                set_field("radio.power_db", array.array("f")), set_field("radio.access_points", [])
            ),
        ),
        ("mmwave_refused", set_field("radio.power_db", lambda values: values[:-1])),
        ("odometry_invalid", set_field("odom.pose.pose.position.x", np.nan)),
        ("odometry_refused", set_field("odom.pose.pose.orientation", ZERO_QUATERNION)),
    ],
    ids=["zero stamps", "nan", "infinity", "empty", "ragged", "nan odometry", "zero quaternion"],
)
def test_bad_values_are_counted(robot, key, change):
    inject_fault(robot, key, change)


@pytest.mark.parametrize("jump_s", [-500.0, 86_400.0])
def test_a_clock_jump_is_followed(robot, jump_s):
    robot.time_s += jump_s
    inject_fault(robot, "clock_jump", None)


@pytest.mark.parametrize(
    ("stream", "offset_s", "key"),
    [
        ("radio", 3600, "mmwave_outlier"),
        ("radio", -900, "mmwave_late"),
        ("odom", 3600, "odometry_outlier"),
    ],
)
def test_an_outlying_stamp_reaches_no_output(robot, stream, offset_s, key):
    tf, pose_count, start_s = robot.subscribe(topics.TF), len(robot.poses), robot.time_s
    tf_count = len(tf)
    inject_fault(
        robot, key, set_field(f"{stream}.header.stamp.sec", lambda sec: sec + offset_s), count=1
    )
    robot.wait_until(lambda: tf[tf_count:], robot.request_pose)
    for output in *robot.poses[pose_count:], *(message.transforms[0] for message in tf[tf_count:]):
        assert start_s - 1 < messages.parse_stamp(output.header.stamp) < robot.time_s + 60


def test_a_paused_clock_gives_no_pose_twice(robot):
    count = len(robot.poses)
    inject_fault(robot, "mmwave_repeated", set_stamps(robot.poses[-1].header.stamp), count=10)
    stamps = [messages.parse_stamp(pose.header.stamp) for pose in robot.poses[count - 1 :]]
    assert stamps == sorted(set(stamps))


def test_a_suspended_process_resumes(robot):
    robot.child.send_signal(signal.SIGSTOP)
    time.sleep(1.2)  # The fault itself: longer than any of the node's timeouts.
    robot.child.send_signal(signal.SIGCONT)
    count = len(robot.received[topics.DIAGNOSTICS])
    robot.wait_until(lambda: len(robot.received[topics.DIAGNOSTICS]) > count + 1)


def test_messages_out_of_order_are_dropped(robot):
    held = robot.create_messages()
    robot.drive_until_localized()
    inject_fault(robot, "mmwave_late", set_field("radio", held.radio), count=1)


def test_a_looping_bag_is_followed(robot):
    cycle = [robot.send_snapshot() for _ in range(25)]
    before = int(robot.status.get("clock_jump", 0))
    robot.wait_until(lambda: robot.poses[-1].header.stamp == cycle[-1].radio.header.stamp)
    count = len(robot.poses)
    for snapshot in cycle:
        robot.publish(messages.ODOMETRY, snapshot.odom)
        robot.publish(messages.SPECTRA, snapshot.radio)
    robot.wait_until(
        lambda: [p for p in robot.poses[count:] if p.header.stamp == cycle[-1].radio.header.stamp]
    )
    assert np.hypot(*(messages.parse_pose(robot.poses[-1].pose) - robot.truth)[:2]) < 0.4
    robot.wait_until(lambda: int(robot.status.get("clock_jump", 0)) > before)


def scale_quaternion(quaternion):
    quaternion.z, quaternion.w = 7 * quaternion.z, 7 * quaternion.w
    return quaternion


def remove_first_access_point(snapshot):
    snapshot.radio.access_points = snapshot.radio.access_points[1:]
    snapshot.radio.power_db = snapshot.radio.power_db[len(snapshot.radio.azimuth) :]


def add_access_point(snapshot):
    snapshot.radio.access_points = [*snapshot.radio.access_points, "new"]
    snapshot.radio.power_db = (
        snapshot.radio.power_db + snapshot.radio.power_db[: len(snapshot.radio.azimuth)]
    )


@pytest.mark.parametrize(
    "change",
    [
        set_field("odom.pose.pose.orientation", scale_quaternion),
        set_field("odom.pose.covariance", np.full(36, 1e30)),
        set_field("odom", None),
        remove_first_access_point,
        add_access_point,
    ],
    ids=["long quaternion", "huge covariance", "no odometry", "vanished", "appeared"],
)
def test_localization_is_not_interrupted(robot, change):
    assert len(robot.drive_until_localized(change, tolerance_m=0.6)) <= 20


def test_sensors_at_different_rates(robot):
    def keep_every_third_odometry(snapshot):
        if round(robot.time_s * 10) % 3:
            snapshot.odom = None

    count = len(robot.poses)
    stamps = [robot.send_snapshot(keep_every_third_odometry).radio.header.stamp for _ in range(15)]
    robot.wait_until(lambda: robot.poses[-1].header.stamp == stamps[-1])
    assert len(robot.poses) - count > 5
    assert np.hypot(*(messages.parse_pose(robot.poses[-1].pose) - robot.truth)[:2]) < 0.4


def test_an_odometry_reset_does_not_move_the_pose(robot):
    shift = set_field("odom.pose.pose.position.x", lambda x: x + 30)
    assert len(robot.drive_until_localized(shift)) <= 10
    robot.wait_until(lambda: "odometry_reset" in robot.status)


def test_a_backlog_is_dropped_in_favour_of_the_newest(open_robot, trained_files):
    robot = open_robot()
    robot.start_node(model=trained_files.model, max_delay=0.01)
    robot.drive_until_localized()

    def flood():
        for snapshot in [robot.create_messages() for _ in range(150)]:
            robot.publish(messages.ODOMETRY, snapshot.odom)
            robot.publish(messages.SPECTRA, snapshot.radio)

    robot.wait_until(lambda: "overload" in robot.status, flood, period_s=1.5)
    assert int(robot.status["dropped"]) > 0
    assert len(robot.drive_until_localized()) <= 40


def corrupt_model(path):
    data, model = path.read_bytes(), load_model(path)
    moved = {f"other_{name}": xy + 5 for name, xy in model.site.access_points.items()}
    atlas = replace(
        model.atlas,
        access_point_names=tuple(f"other_{ap}" for ap in model.atlas.access_point_names),
    )
    return {
        "damaged": data[:-9] + bytes(9 * [1]),
        "newer": data[:8] + b"\x63" + data[9:],
        "access point": encode(replace(model, site=Site(access_points=moved), atlas=atlas)),
    }


@pytest.mark.parametrize("cause", ["damaged", "newer", "access point"])
def test_a_bad_model_is_rejected_from_a_file_and_from_the_topic(robot, trained_files, cause):
    data = corrupt_model(trained_files.model)[cause]
    (robot.directory / "bad.mmloc").write_bytes(data)
    response = robot.call_service(ModelFile, "mmloc/load_model", path="bad.mmloc")
    assert not response.success
    assert cause in response.message
    robot.publish(
        topics.MODEL,
        topics.create_message(topics.MODEL.type, data=topics.to_typed_array(data)),
        topics.make_latched_qos(),
    )
    robot.wait_until(lambda: cause in robot.status["message"])


def test_a_full_disk_and_a_kill_leave_the_saved_model_intact(open_robot, trained_files):
    robot = open_robot()
    model_path = robot.directory / "output" / "model.mmloc"
    model_path.parent.mkdir()
    shutil.copy(trained_files.model, model_path)
    child, before = robot.start_node(model=model_path), model_path.read_bytes()
    robot.drive_until_localized()

    process = psutil.Process(child.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    response = robot.call_service(ModelFile, "mmloc/save_model")
    assert not response.success
    assert "cannot write" in response.message
    assert [path.read_bytes() for path in model_path.parent.iterdir()] == [before]
    process.rlimit(psutil.RLIMIT_FSIZE, limits)
    robot.drive_until_localized()

    client = robot.node.create_client(ModelFile, "mmloc/save_model")
    robot.wait_until(client.service_is_ready)
    robot.wait_until(
        lambda: len(list(model_path.parent.iterdir())) > 1,
        action=lambda: client.call_async(ModelFile.Request()),
        period_s=0.001,
    )
    child.kill()
    robot.wait_for_exit(child)
    assert load_model(model_path).net is not None
