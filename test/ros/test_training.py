"""The trainer with live robots, a fleet and a bag."""

import numpy as np
import pytest

from mmloc_ros.core.geometry import compute_norm, compute_relative_pose
from mmloc_ros.io import messages
from mmloc_ros.io.model_file import decode, load_model
from mmloc_ros.pipeline.model import Model

pytest.importorskip("rclpy", reason="needs ROS 2 or the standalone extra")

from mmloc_ros.ros import topics


def test_a_fleet_shares_one_model_and_outlives_its_trainer(open_robot):
    server, fleet = open_robot(), [open_robot(seed=1), open_robot(seed=2)]
    trainer = server.start_node("trainer", trained_model="fleet.mmloc")
    samples, options = server.subscribe(topics.SAMPLES), {"fleet": server.namespace}
    for robot in fleet:
        robot.start_node(site=robot.write_survey(), **options)

    def send_snapshots():
        for robot in fleet:
            robot.request_pose()

    names = {robot.namespace for robot in fleet}
    server.wait_until(lambda: {one.robot for one in samples} == names, send_snapshots, 0.01)
    server.wait_until(lambda: (server.directory / "fleet.mmloc").exists())
    server.wait_until(
        lambda: all(robot.status.get("phase") == "net" for robot in fleet), send_snapshots, 0.05
    )

    late = open_robot(seed=3)
    late.start_node(site=late.write_survey(), **options)
    late.wait_until(lambda: late.status.get("phase") == "net", late.request_pose, 0.1)
    late.drive_until_localized()
    assert len(late.poses) < 100

    trainer.kill()
    for robot in (*fleet, late):
        robot.drive_until_localized()
    assert load_model(server.directory / "fleet.mmloc").net is not None


def test_with_no_survey_one_robot_of_two_changes_to_the_others_frame_once(open_robot):
    server, fleet = open_robot(), [open_robot(seed=1), open_robot(seed=2)]
    server.start_node("trainer")
    samples = server.subscribe(topics.SAMPLES)
    children = [robot.start_node(fleet=server.namespace) for robot in fleet]

    def send_snapshots():
        for robot in fleet:
            robot.request_pose()

    def count_frame_changes():
        return sum(child.read_log().count("frame: changed from") for child in children)

    def has_converged():
        return count_frame_changes() and all(robot.status.get("phase") == "net" for robot in fleet)

    server.wait_until(lambda: len({one.robot for one in samples}) == 2, send_snapshots, 0.01)
    server.wait_until(
        has_converged, send_snapshots, 0.05
    )  # Any faster, and the robots would starve the trainer.
    frames = []
    for robot in fleet:
        robot.poses.clear()
        robot.wait_until(lambda robot=robot: len(robot.poses) > 30, robot.request_pose, 0.02)
        robot.wait_until(
            lambda r=robot: messages.parse_stamp(r.poses[-1].header.stamp) > r.time_s - 0.05
        )
        frames.append((messages.parse_pose(robot.poses[-1].pose), robot.truth))
    (first, first_truth), (second, second_truth) = frames
    relative_pose, true_relative_pose = (
        compute_relative_pose(first, second),
        compute_relative_pose(first_truth, second_truth),
    )
    assert compute_norm(relative_pose - true_relative_pose) < 0.3 + 0.05 * compute_norm(
        true_relative_pose
    )
    assert count_frame_changes() == 1


def test_the_node_trains_on_a_bag_that_a_parameter_names(robot, trained_files):
    models = robot.subscribe(topics.MODEL, latched=True)
    child = robot.start_node(
        "trainer", bag=trained_files.bag, labels="truth", method="jade", trained_model="out.mmloc"
    )
    robot.wait_until(lambda: models and (robot.directory / "out.mmloc").exists())
    assert (robot.directory / "out.mmloc").read_bytes() == bytes(models[0].data)
    robot.start_node()
    robot.drive_until_localized()
    assert robot.stop_process(child) == 0


def test_the_node_labels_live_data_by_the_truth(robot):
    models = robot.subscribe(topics.MODEL, latched=True)
    robot.start_node("trainer", labels="truth", method="jade")

    def send_snapshots():
        robot.send_snapshot()
        robot.publish(messages.TRUTH, robot.builder.build_pose_stamped(robot.time_s, robot.truth))

    robot.wait_until(lambda: models, send_snapshots, period_s=0.005)
    atlas = decode(bytes(models[0].data), Model).atlas
    for true_xy in robot.world.site.access_points.values():
        assert np.linalg.norm(atlas.xy - true_xy, axis=1).min() < 0.5


def test_damaged_samples_are_rejected_by_name(robot):
    child = robot.start_node("trainer")
    robot.publish(
        topics.SAMPLES,
        topics.create_message(topics.SAMPLES.type, robot="r7", data=[1]),
        topics.make_latched_qos(),
    )
    robot.wait_until(lambda: "the samples of 'r7' are rejected" in child.read_log())
    assert robot.stop_process(child) == 0
