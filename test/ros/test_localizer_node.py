"""The localizer node, through its topics, services and parameters."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.geometry import compose_poses, compute_relative_pose, invert_pose
from mmloc_ros.core.measurements import Mounts, Paths
from mmloc_ros.core.recording import Recording
from mmloc_ros.io import messages
from mmloc_ros.io.bag.message_types import create_message
from mmloc_ros.io.bag.writer import BagWriter
from mmloc_ros.io.frames import quaternion_to_yaw
from mmloc_ros.io.model_file import load_model
from mmloc_ros.io.recordings import open_recording, write_recording
from mmloc_ros.ros.launching.profiles import PROFILES

pytest.importorskip("rclpy", reason="needs ROS 2 or the standalone extra")

from diagnostic_msgs.msg import DiagnosticStatus
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from mmloc_ros.srv import ModelFile
from rcl_interfaces.srv import DescribeParameters, ListParameters, SetParameters
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from mmloc_ros.ros import topics


def get_corrections(received, parent="map"):
    return [link for one in received for link in one.transforms if link.header.frame_id == parent]


def parse_transform(link):
    translation, rotation = link.transform.translation, link.transform.rotation
    return np.array(
        [
            translation.x,
            translation.y,
            quaternion_to_yaw(rotation.x, rotation.y, rotation.z, rotation.w),
        ]
    )


def make_initial_pose(robot, pose, frame="map"):
    given = robot.builder.build_pose_with_covariance(pose, np.zeros((3, 3)))
    return topics.create_message(
        topics.INITIAL_POSE.type, header=robot.builder.build_header(0, frame), pose=given
    )


def test_the_node_reports_missing_input_then_publishes_every_output(robot):
    tf, covariance_poses = robot.subscribe(topics.TF), robot.subscribe(topics.POSE_WITH_COVARIANCE)
    robot.get_publisher(messages.SPECTRA, topics.make_best_effort_qos())
    robot.start_node(site="rectangle4")
    robot.wait_until(lambda: "waiting for mmloc/mmwave/spectra" in robot.status["message"])
    assert robot.status["phase"] == "waiting"
    assert not tf

    def add_nanoseconds(snapshot):
        for message in (snapshot.radio, snapshot.odom):
            message.header.stamp.sec += 1_700_000_000
            message.header.stamp.nanosec += 123

    robot.drive_until_localized(add_nanoseconds)
    assert robot.poses[-1].header.frame_id == "map"
    assert (
        np.linalg.eigvalsh(
            topics.parse_covariance(robot.wait_until(lambda: covariance_poses)[-1].pose)
        )[0]
        > 0
    )
    latched = [
        robot.subscribe(one, latched=True) for one in (topics.PATH, topics.MARKERS, topics.MAP)
    ]
    robot.wait_until(lambda: all(latched))
    path, markers, grid = (received[-1] for received in latched)
    assert path.poses
    assert len({m.ns: m for m in markers.markers}["access_points"].points) == 4
    assert len(grid.data) == grid.info.width * grid.info.height
    assert 100 in grid.data
    robot.wait_until(
        lambda: float(robot.status["pose_hz"]) > 0,
        action=lambda: robot.request_pose(add_nanoseconds),
    )
    assert robot.status["phase"] in ("jade", "net")


def test_the_transform_is_against_tf_in_the_given_frames_and_stays_fresh(robot):
    frames = messages.Frames(map="world", odom="wheels", base="body", mmwave="body")
    robot.builder.frames, tf = frames, robot.subscribe(topics.TF)
    names = {"global_frame_id": "world", "odom_frame_id": "wheels", "base_frame_id": "body"}
    robot.start_node(site="rectangle4", transform_tolerance=2, **names)
    on_tf, footprint = {}, np.array([0.3, 0.1, 0.5])
    mount = robot.builder.build_transforms(0, "footprint", {"body": footprint})
    robot.publish(messages.TF_STATIC, mount, topics.make_latched_qos())

    def publish_filtered_tf(snapshot):
        """/tf differs from /odom, as behind an EKF, and names a frame below the base."""
        on_tf["pose"] = compose_poses(
            np.array([3.0, -2.0, 1.0]), messages.parse_pose(snapshot.odom.pose.pose)
        )
        links = robot.builder.build_transforms(robot.time_s, "wheels", {"footprint": on_tf["pose"]})
        robot.publish(topics.TF, links)

    robot.drive_until_localized(publish_filtered_tf)
    last = messages.parse_pose(robot.poses[-1].pose)
    link = robot.wait_until(
        lambda: [
            link
            for link in get_corrections(tf, "world")
            if messages.parse_stamp(link.header.stamp) > robot.time_s + 2.5
        ]
    )[-1]
    assert link.child_frame_id == "wheels"
    assert compose_poses(
        parse_transform(link), compose_poses(on_tf["pose"], footprint)
    ) == pytest.approx(last, abs=1e-4)
    stamps = [messages.parse_stamp(link.header.stamp) for link in get_corrections(tf, "world")]
    assert stamps == sorted(set(stamps))


def test_tf_alone_serves_as_odometry_and_the_transform_follows_simulated_time(robot):
    tf, clock = robot.subscribe(topics.TF), messages.Topic("clock", "rosgraph_msgs/msg/Clock")
    robot.start_node(use_sim_time=True, tf_timeout=5, remappings=(("/clock", "clock"),))
    start = {}

    def publish_clock(time_s):
        robot.publish(
            clock,
            topics.create_message(clock.type, clock=robot.builder.build_header(time_s, "").stamp),
        )

    def move_odometry_to_tf(snapshot):
        pose = messages.parse_pose(snapshot.odom.pose.pose)
        start["odometry"], snapshot.odom = pose, None
        publish_clock(robot.time_s)
        robot.publish(
            topics.TF, robot.builder.build_transforms(robot.time_s, "odom", {"base_link": pose})
        )

    # With no site, the map frame is the odometry frame.
    robot.drive_until_localized(move_odometry_to_tf, truth=lambda _: start["odometry"])
    robot.wait_until(
        lambda: any(
            messages.parse_stamp(t.header.stamp) > robot.time_s + 3.5 for t in get_corrections(tf)
        ),
        action=lambda: publish_clock(robot.time_s + 3),
    )
    count = len(robot.received[topics.DIAGNOSTICS])
    robot.wait_until(
        lambda: len(robot.received[topics.DIAGNOSTICS]) > count + 1,
        lambda: publish_clock(robot.time_s + 60),
    )
    assert messages.parse_stamp(get_corrections(tf)[-1].header.stamp) < robot.time_s + 7


def test_a_broken_chain_is_reported_and_a_whole_one_gives_the_transform(robot):
    tf, on_tf, offset = robot.subscribe(topics.TF), {}, np.array([3.0, -2.0, 1.0])
    robot.start_node(site="rectangle4")

    def send_by_tf(snapshot):
        """The chain is odom -> origin (static) -> chassis -> base_link (both moving)."""
        pose, snapshot.odom = messages.parse_pose(snapshot.odom.pose.pose), None
        sway = np.array([0.1 * np.sin(robot.time_s), 0.0, 0.2 * np.cos(robot.time_s)])
        on_tf["pose"] = compose_poses(offset, pose)
        for parent, links in (
            ("origin", {"chassis": compose_poses(pose, invert_pose(sway))}),
            ("chassis", {"base_link": sway}),
        ):
            robot.publish(topics.TF, robot.builder.build_transforms(robot.time_s, parent, links))

    robot.wait_until(
        lambda: "'origin' has no parent" in robot.status["message"],
        lambda: robot.request_pose(send_by_tf),
    )
    assert robot.received[topics.DIAGNOSTICS][-1].status[0].level != DiagnosticStatus.OK
    assert not get_corrections(tf)

    static = robot.builder.build_transforms(0, "odom", {"origin": offset})
    robot.publish(messages.TF_STATIC, static, topics.make_latched_qos())
    robot.wait_until(lambda: get_corrections(tf), lambda: robot.request_pose(send_by_tf))
    robot.publish(
        topics.TF,
        robot.builder.build_transforms(robot.time_s + 3600, "origin", {"chassis": offset}),
    )
    robot.wait_until(lambda: "tf_outlier" in robot.status, lambda: robot.request_pose(send_by_tf))
    assert "has no parent" not in robot.status["message"]
    robot.drive_until_localized(send_by_tf)
    expected = messages.parse_pose(robot.poses[-1].pose)
    robot.wait_until(
        lambda: np.allclose(
            compose_poses(parse_transform(get_corrections(tf)[-1]), on_tf["pose"]),
            expected,
            atol=1e-4,
        )
    )
    assert (
        max(messages.parse_stamp(link.header.stamp) for link in get_corrections(tf))
        < robot.time_s + 60
    )


def test_a_replay_of_odometry_on_tf_is_recorded_with_its_own_duration(robot):
    start_s, source_path, copy_path = 1.7e9, robot.directory / "source", robot.directory / "copy"
    builder = messages.MessageBuilder(create_message, frames=robot.builder.frames)
    with BagWriter(source_path) as bag:
        for index in range(20):
            time_s, truth, odometry = robot.simulated_robot.advance()
            stamp_s, logged_ns = start_s + index / 10, int(start_s * 1e9) + index * 10**8
            links = builder.build_transforms(stamp_s, "odom", {"base_link": odometry[0]})
            bag.write(messages.TF, logged_ns, links)
            spectra = robot.radio.measure(time_s, truth)[0]
            spectra = replace(spectra, time_s=stamp_s + 3600 if index == 10 else stamp_s)
            bag.write(messages.SPECTRA, logged_ns, builder.build_measurement(spectra))
    clock = (("/clock", "clock"),)
    recorder = robot.start_node("recorder", record=copy_path, use_sim_time=True, remappings=clock)
    player = robot.start_node(
        "player", recording=source_path, wait_for="recorder", remappings=clock
    )
    assert robot.wait_for_exit(player) == robot.stop_process(recorder) == 0
    copy = open_recording(copy_path)
    assert 0 < copy.span_s[1] - copy.span_s[0] < 2.5
    assert {type(one).__name__ for one in copy.measurements} == {"Odometry", "Spectra"}
    assert max(one.time_s for one in copy.measurements) < start_s + 2


def test_the_player_keeps_the_messages_that_share_a_stamp_and_their_panels(robot):
    site, front, rear = robot.world.site, np.array([0.3, 0.0, 0.0]), np.array([-0.3, 0.0, 2.0])
    measurements = [
        Paths(100 + index / 10, (name,), np.ones(1), np.zeros(1), ("",), panel)
        for index in range(10)
        for panel in ("front", "rear")
        for name in site.access_points
    ]
    mounts = Mounts(panels={"front": front, "rear": rear})
    recording = Recording("panels", measurements, (100.0, 100.9), site, mounts, None)
    write_recording(recording, robot.directory / "bag")
    paths, static = robot.subscribe(messages.PATHS), robot.subscribe(messages.TF_STATIC, True)
    clock = (("/clock", "clock"),)
    player = robot.start_node("player", recording="bag", wait_for="probe", remappings=clock)
    assert robot.wait_for_exit(player) == 0
    assert sorted(
        (messages.parse_stamp(message.header.stamp), message.header.frame_id, name)
        for message in paths
        for name in message.access_points
    ) == sorted((sent.time_s, sent.panel, *sent.aps) for sent in measurements)
    poses = {link.child_frame_id: parse_transform(link) for link in static[-1].transforms}
    assert poses["rear"] == pytest.approx(rear, abs=1e-5)


def test_an_unknown_sensor_frame_is_reported_until_tf_static_places_it(open_robot):
    robot = open_robot(mmwave_x=0.8, mmwave_yaw_deg=90.0)
    robot.builder.frames = messages.Frames()
    robot.start_node(site="rectangle4")
    robot.wait_until(
        lambda: "'mmwave' is not the base's" in robot.status["message"], robot.send_snapshot
    )
    assert not robot.poses
    mounts = robot.builder.build_mounts(0, robot.world.settings.mounts)
    robot.publish(messages.TF_STATIC, mounts, topics.make_latched_qos())
    robot.drive_until_localized(tolerance_m=0.3)
    assert (
        abs(compute_relative_pose(robot.truth, messages.parse_pose(robot.poses[-1].pose))[2]) < 0.2
    )


def test_the_node_has_the_interface_that_nav2_expects_of_amcl(robot):
    plan = PROFILES["nav2"].create_plan({"site": "rectangle4", "trainer": "false"})
    amcl = next(process for process in plan.nodes if process.name == "amcl")
    robot.start_node(name="amcl", remappings=amcl.remappings, **amcl.parameters)

    def change(transition):
        robot.call_service(ChangeState, "amcl/change_state", transition=Transition(id=transition))
        return robot.call_service(GetState, "amcl/get_state").current_state.label

    assert robot.call_service(GetState, "amcl/get_state").current_state.label == "unconfigured"
    for invalid in Transition(id=Transition.TRANSITION_ACTIVATE), Transition(label="sleep"):
        assert not robot.call_service(ChangeState, "amcl/change_state", transition=invalid).success
    # The node's own refusal, which Jazzy's rclpy needs; newer ones refuse by themselves.
    assert "transition 3 is invalid in state 'unconfigured'" in robot.children[0].read_log()
    assert change(Transition.TRANSITION_CONFIGURE) == "inactive"
    robot.wait_until(lambda: float(robot.status.get("mmwave_hz", 0)) > 0, robot.send_snapshot)
    assert "activate" in robot.status["message"]
    assert not robot.poses
    assert change(Transition.TRANSITION_ACTIVATE) == "active"
    # BasicNavigator sends this until it hears a pose, also when its user has set none.
    robot.publish(topics.INITIAL_POSE, make_initial_pose(robot, np.zeros(3)))
    robot.drive_until_localized()
    late = [
        robot.subscribe(topics.AMCL_POSE, True),
        robot.subscribe(topics.MAP._replace(name="map"), True),
    ]
    robot.wait_until(lambda: all(late))
    by_label = Transition(label="deactivate")
    assert robot.call_service(ChangeState, "amcl/change_state", transition=by_label).success
    assert change(Transition.TRANSITION_DEACTIVATE) == "inactive"
    assert robot.request_pose() is None
    assert change(Transition.TRANSITION_CLEANUP) == "unconfigured"
    assert change(Transition.TRANSITION_CONFIGURE) == "inactive"
    assert change(Transition.TRANSITION_ACTIVATE) == "active"
    robot.drive_until_localized()


def test_parameters_are_described_checked_and_some_can_be_set(robot):
    tf = robot.subscribe(topics.TF)
    robot.start_node(site="rectangle4", max_delay=1, tf_broadcast=False, alpha1=0.2)
    names = robot.call_service(ListParameters, "localizer/list_parameters").result.names
    own_names = [
        name for name in names if name in PROFILES["localize"].arguments.keys() - {"use_sim_time"}
    ]
    described = robot.call_service(
        DescribeParameters, "localizer/describe_parameters", names=own_names
    )
    by_name = {one.name: one for one in described.descriptors}
    assert all(one.description for one in by_name.values())
    assert by_name["max_delay"].floating_point_range[0].to_value == 3600

    def is_accepted(name, value):
        requested = [Parameter(name, value=value).to_parameter_msg()]
        return (
            robot.call_service(SetParameters, "localizer/set_parameters", parameters=requested)
            .results[0]
            .successful
        )

    assert is_accepted("transform_tolerance", 3)
    assert not is_accepted("transform_tolerance", -1)
    assert not is_accepted("transform_tolerance", "soon")
    assert not is_accepted("base_frame_id", "other")
    robot.drive_until_localized()
    assert not tf
    assert is_accepted("tf_broadcast", True)
    stamp = robot.wait_until(lambda: get_corrections(tf))[-1].header.stamp
    assert messages.parse_stamp(stamp) >= robot.time_s + 3


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"transform_tolerence": 1.0}, "did you mean 'transform_tolerance'"),
        ({"model": "absent.mmloc"}, "absent.mmloc"),
    ],
)
def test_invalid_parameters_end_the_node_with_one_message(robot, parameters, cause):
    child = robot.start_node(**parameters)
    assert robot.wait_for_exit(child) == 2
    assert cause in child.read_log()
    assert len(child.read_log().splitlines()) == 1


def test_an_alignment_by_initial_pose_persists_after_a_restart(open_robot, trained_files):
    robot, laser_from_map = open_robot(), np.array([-4.0, 7.0, 2.0])
    model_path = shutil.copy(trained_files.model, robot.directory)
    child = robot.start_node(
        model=model_path, save_model=model_path, tie_to_initial_pose=True, freeze_map=True
    )
    robot.drive_until_localized(tolerance_m=0.2)
    robot.wait_until(
        lambda: "its frame is 'odom'" in robot.status["message"],
        action=lambda: robot.publish(
            topics.INITIAL_POSE, make_initial_pose(robot, np.zeros(3), "odom")
        ),
    )
    last = messages.parse_pose(robot.poses[-1].pose)
    robot.publish(
        topics.INITIAL_POSE, make_initial_pose(robot, compose_poses(laser_from_map, last))
    )
    robot.wait_until(lambda: "aligned the map" in child.read_log())
    robot.drive_until_localized(truth=lambda pose: compose_poses(laser_from_map, pose))
    assert robot.stop_process(child) == 0
    saved, before = load_model(model_path), load_model(trained_files.model)
    assert saved.tie == pytest.approx(laser_from_map, abs=1e-4)
    assert np.array_equal(saved.atlas.xy, before.atlas.xy)

    elsewhere = open_robot(seed=3)
    elsewhere.start_node(model=model_path)
    elsewhere.drive_until_localized(truth=lambda pose: compose_poses(laser_from_map, pose))
    assert len(elsewhere.poses) <= 20


def test_an_empty_model_does_not_replace_the_saved_one(robot, trained_files):
    model_path = shutil.copy(trained_files.model, robot.directory)
    child = robot.start_node(site=robot.write_survey(), save_model=model_path)
    robot.wait_until(lambda: "phase" in robot.status)
    assert robot.stop_process(child) == 0
    assert load_model(model_path).net is not None


def test_services_load_save_and_relocalize(robot, trained_files):
    robot.start_node(site=robot.write_survey())
    assert "save_model" in robot.call_service(ModelFile, "mmloc/save_model").message
    assert robot.call_service(ModelFile, "mmloc/load_model", path=str(trained_files.model)).success
    robot.drive_until_localized()
    assert robot.call_service(Trigger, "mmloc/relocalize").success
    robot.drive_until_localized()
    assert robot.call_service(ModelFile, "mmloc/save_model", path="copy.mmloc").success
    assert load_model(robot.directory / "copy.mmloc").net is not None
    site = robot.write_survey().read_text()
    assert not robot.call_service(ModelFile, "mmloc/save_model", path="site.yaml").success
    assert (robot.directory / "site.yaml").read_text() == site


def test_the_net_follows_a_device_that_jumps_and_has_no_odometry(open_robot, trained_files):
    robot = open_robot(motion="scattered")
    fixes = robot.subscribe(topics.FIXES["net"])
    robot.start_node(model=trained_files.model)
    robot.wait_until(lambda: fixes and robot.poses, robot.request_pose)
    errors_m = []
    for _ in range(40):
        pose = robot.request_pose()
        errors_m.append(np.inf if pose is None else np.hypot(*(pose - robot.truth)[:2]))
    assert np.median(errors_m) < 0.7


def test_the_node_accepts_only_the_cirs_of_its_own_emitter(open_robot):
    robot = open_robot(site="office")
    light, robot.builder.frames = (
        robot.world.create_optical_sensor(),
        messages.Frames(optical="base_link"),
    )
    robot.start_node(site="office")

    def publish_cir(emitter):
        robot.create_messages()
        (cir,) = light.measure(np.array([robot.time_s]), robot.truth[None])
        robot.builder.frames = replace(robot.builder.frames, emitter=emitter)
        robot.publish(messages.CIR, robot.builder.build_measurement(cir))

    robot.wait_until(
        lambda: len(robot.received[topics.DIAGNOSTICS]) > 2, lambda: publish_cir("another")
    )
    assert robot.status["optical_hz"] == "0.0"
    robot.wait_until(
        lambda: robot.status["optical_hz"] != "0.0", lambda: publish_cir(robot.namespace)
    )
