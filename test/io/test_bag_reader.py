import dataclasses
import math
import shutil

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compose_poses
from mmloc_ros.core.measurements import Cir, Odometry, Paths, Spectra
from mmloc_ros.io import messages
from mmloc_ros.io.bag.message_types import create_message
from mmloc_ros.io.bag.writer import BagWriter
from mmloc_ros.io.messages import Frames, MessageBuilder, Topic
from mmloc_ros.io.recordings import BagOptions, open_recording, write_recording

ON_BASE = Frames(mmwave="base_link", optical="base_link")


def build_paths(time_s, azimuth_rad=1.0):
    return Paths(time_s, ("a",), np.array([azimuth_rad]), np.array([-60.0]), ("",))


def build_odometry(time_s, x=0.0):
    return Odometry(time_s, np.array([x, 0.0, 0.0]))


def build_entry(name, measurement, **frames):
    builder = MessageBuilder(create_message, frames=dataclasses.replace(ON_BASE, **frames))
    return Topic(name, messages.TOPIC_BY_TYPE[type(measurement)].type), builder.build_measurement(
        measurement
    )


def build_pose_entry(name, x):
    message = MessageBuilder(create_message).build_pose_stamped(1.0, np.array([x, 0, 0]))
    return Topic(name, messages.TRUTH.type), message


def build_static_tf(parent, **children):
    poses = {child: np.array(pose, dtype=float) for child, pose in children.items()}
    return messages.TF_STATIC, MessageBuilder(create_message).build_transforms(0.0, parent, poses)


@pytest.fixture
def write_test_bag(tmp_path):
    """Writes messages, logged 0.1 s apart from 100 s on."""

    def write(*entries):
        with BagWriter(tmp_path / "bag") as writer:
            for index, (topic, message) in enumerate(entries):
                writer.write(topic, (1000 + index) * 10**8, message)
        return tmp_path / "bag"

    return write


@pytest.mark.parametrize("name", ["bag", "one.mcap"])
def test_csv_to_bag_to_csv_is_bit_identical(clean_directory, tmp_path, read_contents, name):
    write_recording(open_recording(clean_directory), tmp_path / name)
    write_recording(open_recording(tmp_path / name), tmp_path / "back", "csv")
    assert (
        read_contents(tmp_path / name)
        == read_contents(tmp_path / "back")
        == read_contents(clean_directory)
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([name, "back"])


def test_a_simulation_is_identical_as_bag_and_csv(simulated_recording, tmp_path, read_contents):
    write_recording(simulated_recording, tmp_path / "bag")
    write_recording(simulated_recording, tmp_path / "csv", "csv")
    assert read_contents(tmp_path / "bag") == read_contents(tmp_path / "csv")
    result = open_recording(tmp_path / "bag")
    assert result.span_s == pytest.approx(simulated_recording.span_s)
    assert result.mounts.mmwave == pytest.approx([0.2, 0, math.radians(30.5)])
    assert result.truth.poses == pytest.approx(simulated_recording.truth.poses, abs=1e-9)
    simulated, loaded = (
        [m for m in r.measurements if isinstance(m, Spectra)] for r in (simulated_recording, result)
    )
    assert loaded[-1].power_db == pytest.approx(simulated[-1].power_db, abs=1e-4)


@pytest.mark.parametrize("start_s", [-0.3, 0, 1 / 3, 1_700_000_000.123456])
def test_times_from_any_origin_survive_a_bag(tmp_path, read_contents, start_s):
    rows = "".join(f"{start_s + i / 10},0,0,{180 - 360 * (i % 2)}\n" for i in range(6))
    (tmp_path / "odom.csv").write_text("time,x,y,yaw_deg\n" + rows)
    write_recording(open_recording(tmp_path), tmp_path / "sub/bag")
    assert read_contents(tmp_path / "sub/bag") == read_contents(tmp_path)


def test_a_time_beyond_the_stamp_range_leaves_no_bag(tmp_path):
    (tmp_path / "odom.csv").write_text("time,x,y,yaw_deg\n0,0,0,0\n3e9,0,0,0\n")
    with pytest.raises(InputError, match="does not fit a ROS stamp"):
        write_recording(open_recording(tmp_path), tmp_path / "bag")
    assert [path.name for path in tmp_path.iterdir()] == ["odom.csv"]


@pytest.mark.parametrize("name", ["box_cir", "lroom_spectra", "nist_lroom", "wuhan_rss"])
def test_external_recordings_survive_a_bag(shared, tmp_path, read_contents, name):
    write_recording(open_recording(shared / "recordings" / name), tmp_path / "bag")
    assert read_contents(tmp_path / "bag") == read_contents(shared / "recordings" / name)


def test_topics_are_matched_by_type_and_truth_is_excluded(write_test_bag):
    recording = open_recording(
        write_test_bag(
            build_entry("/radar/out", build_paths(1.0)),
            build_entry("/wheels", build_odometry(1.0, x=1)),
            build_entry("/ground_truth/odom", build_odometry(1.0, x=2)),
            build_pose_entry("/mmloc/pose", x=3),
        )
    )
    odometry, radio = recording.measurements
    assert (odometry.odom_from_base[0], radio.aps, recording.truth.poses[0, 0]) == (1, ("a",), 2)


def test_the_localizers_own_output_is_never_the_truth(write_test_bag):
    path = write_test_bag(
        build_entry("/p", build_paths(1.0)),
        build_pose_entry("/r1/mmloc/pose/net", x=3),
        build_pose_entry("/goal_pose", x=4),
    )
    assert open_recording(path).truth is None


def test_an_ambiguous_topic_is_chosen_by_an_option(write_test_bag):
    path = write_test_bag(
        build_entry("/p", build_paths(1.0)),
        build_entry("/ekf", build_odometry(1, 1)),
        build_entry("/raw", build_odometry(1, 2)),
    )
    with pytest.raises(InputError, match="/ekf, /raw; choose one, as in --topic odom=/ekf"):
        open_recording(path)
    chosen, _ = open_recording(path, bag=BagOptions({"odom": "raw"})).measurements
    assert chosen.odom_from_base[0] == 2
    assert len(list(open_recording(path, bag=BagOptions({"odom": ""})).measurements)) == 1
    for topics, message in (
        ({"odom": "/rav"}, "did you mean '/raw'"),
        ({"odom": "/p"}, "must be a nav_msgs/msg/Odometry"),
        ({"odometry": "/raw"}, "did you mean 'odom'"),
    ):
        with pytest.raises(InputError, match=message):
            open_recording(path, bag=BagOptions(topics))


def test_one_topic_option_selects_a_robot_in_a_fleet_bag(write_test_bag):
    path = write_test_bag(
        *(build_entry(f"/r{n}/mmloc/mmwave/paths", build_paths(1.0, n)) for n in (1, 2, 3)),
        *(build_entry(f"/r{n}/odom", build_odometry(1.0, n)) for n in (1, 2)),
        *(build_pose_entry(f"/r{n}/mmloc/ground_truth", n) for n in (1, 2)),
    )
    with pytest.raises(InputError, match="3 topics could be the paths"):
        open_recording(path)
    second = BagOptions({"paths": "/r2/mmloc/mmwave/paths"})
    odometry, radio = open_recording(path, bag=second).measurements
    assert (odometry.odom_from_base[0], round(radio.azimuth_rad[0])) == (2, 2)
    assert open_recording(path, bag=second, measurements=False).truth.poses[0, 0] == 2
    third = open_recording(path, bag=BagOptions({"paths": "/r3/mmloc/mmwave/paths"}))
    assert (len(list(third.measurements)), third.truth) == (1, None)


def test_cirs_of_two_robots_are_never_mixed(write_test_bag):
    def build_cir(time_s):
        return Cir(time_s, ("pd",), np.zeros(1), np.ones((1, 1)))

    path = write_test_bag(
        build_entry("/cir", build_cir(1.0), emitter="r1"),
        build_entry("/cir", build_cir(2.0), emitter="r2"),
    )
    with pytest.raises(InputError, match="'r1' and 'r2'; choose one with --emitter"):
        list(open_recording(path).measurements)
    (cir,) = open_recording(path, bag=BagOptions(emitter="r2")).measurements
    assert cir.time_s == 2
    with pytest.raises(InputError, match="they are from 'r1', 'r2'"):
        open_recording(path, bag=BagOptions(emitter="r3"))


def test_mounts_and_odometry_follow_the_base_frame(write_test_bag):
    path = write_test_bag(
        build_entry("/p", build_paths(1.0), mmwave="radio"),
        build_entry("/odom", build_odometry(1.0, x=5), base="footprint"),
        build_static_tf("footprint", body=(1, 0, math.pi / 2)),
        build_static_tf("body", radio=(2, 0, 0)),
    )
    assert open_recording(path).mounts.mmwave == pytest.approx([1, 2, math.pi / 2])
    from_body = open_recording(path, bag=BagOptions(base_frame="body"))
    assert from_body.mounts.mmwave == pytest.approx([2, 0, 0])
    assert next(iter(from_body.measurements)).odom_from_base == pytest.approx([6, 0, math.pi / 2])


def build_moving_tf(time_s, parent, topic="/tf", **children):
    poses = {child: np.array(pose, dtype=float) for child, pose in children.items()}
    return Topic(topic, messages.TF.type), MessageBuilder(create_message).build_transforms(
        time_s, parent, poses
    )


def read_odometry(path, **options):
    measurements = open_recording(path, bag=BagOptions(**options)).measurements
    return np.array([[m.time_s, *m.odom_from_base] for m in measurements if type(m) is Odometry])


@pytest.mark.parametrize(
    ("odom", "base", "options"),
    [
        ("odom", "base_link", {}),
        ("r1/odom", "r1/base", {"base_frame": "r1/base"}),
        ("wheels", "base_link", {"odom_frame": "wheels"}),
    ],
)
def test_odometry_and_mounts_come_from_tf_through_the_whole_chain(
    write_test_bag, odom, base, options
):
    offset, entries = np.array([0.2, 0.1, 0.5]), []
    for time_s in np.arange(8) / 4:
        entries += [
            build_entry("/p", build_paths(time_s + 1), mmwave="radio"),
            build_moving_tf(time_s + 1, odom, footprint=(time_s, 0, time_s)),
            build_moving_tf(time_s + 1, base, radio=(0.5, 0, 0)),
            build_moving_tf(time_s + 1.5, "map", **{odom: (7, 7, 1)}),
        ]
    path = write_test_bag(*entries, build_static_tf("footprint", **{base: offset}))
    expected = [[t + 1, *compose_poses(np.array([t, 0, t]), offset)] for t in np.arange(8) / 4]
    assert read_odometry(path, **options) == pytest.approx(np.array(expected))
    assert open_recording(path, bag=BagOptions(**options)).mounts.mmwave == pytest.approx(
        [0.5, 0, 0]
    )
    assert not len(read_odometry(path, topics={"odom": ""}, **options))


def test_prefixed_frames_on_tf_are_found_without_options(write_test_bag):
    path = write_test_bag(
        build_entry("/p", build_paths(1.0), mmwave="r1/radio"),
        build_static_tf("r1/base", **{"r1/radio": (1, 0, 0)}),
        *(build_moving_tf(1.0, f"r{n}/odom", **{f"r{n}/base": (n, 0, 0)}) for n in (1, 2)),
    )
    assert read_odometry(path).tolist() == [[1, 1, 0, 0]]


def test_an_odometry_topic_has_priority_over_tf(write_test_bag):
    path = write_test_bag(
        build_entry("/p", build_paths(1.0)),
        build_moving_tf(1.0, "odom", base_link=(9, 0, 0)),
        build_entry("/odom", build_odometry(1.0, x=5)),
    )
    assert read_odometry(path).tolist() == [[1, 5, 0, 0]]


@pytest.mark.parametrize(("parent", "child"), [("mocap", "base_link"), ("odom", "footprint")])
def test_tf_with_no_chain_from_odom_gives_no_odometry_and_a_warning(
    write_test_bag, caplog, parent, child
):
    path = write_test_bag(
        build_entry("/p", build_paths(1.0)), build_moving_tf(1.0, parent, **{child: (1, 0, 0)})
    )
    assert not len(read_odometry(path))
    assert "has no odometry: tf does not join 'odom' to 'base_link'" in caplog.text


def test_a_sensor_that_moves_on_the_base_is_refused(write_test_bag):
    path = write_test_bag(
        build_moving_tf(1.0, "base_link", radio=(0, 0, 0)),
        build_entry("/p", build_paths(1.0), mmwave="radio"),
        build_moving_tf(2.0, "base_link", radio=(0, 0, math.pi / 2)),
        build_entry("/p", build_paths(2.0), mmwave="radio"),
    )
    with pytest.raises(InputError, match=r"'radio' moves by 0.00 m and 90.0 degrees"):
        list(open_recording(path).measurements)


def test_each_robot_has_the_mounts_of_its_own_namespace(write_test_bag):
    def build_robot_entries(n):
        _, mounts = build_static_tf("base_link", radio=(n, 0, 0))
        yield Topic(f"/r{n}/tf_static", messages.TF_STATIC.type), mounts
        yield build_entry(f"/r{n}/radar", build_paths(1.0), mmwave="radio")

    path = write_test_bag(*build_robot_entries(1), *build_robot_entries(2))
    for n in 1, 2:
        assert open_recording(path, bag=BagOptions({"paths": f"/r{n}/radar"})).mounts.mmwave[0] == n


def test_a_sensor_frame_that_is_not_joined_to_the_base_is_reported(write_test_bag):
    path = write_test_bag(build_entry("/p", build_paths(1.0), mmwave="radio"))
    with pytest.raises(InputError, match=r"'radio' is not the base's, 'base_link'.*--base-frame"):
        open_recording(path)
    assert not open_recording(path, bag=BagOptions(base_frame="radio")).mounts.mmwave.any()


def test_late_messages_are_sorted_and_a_clock_jump_is_kept(write_test_bag, tmp_path):
    loop_entries = [
        build_paths(1.0),
        build_paths(1.2),
        build_odometry(1.0),
        build_paths(1.1),
        build_paths(9.0),
    ]
    path = write_test_bag(
        *(build_entry(f"/{type(item).__name__}", item) for item in 2 * loop_entries)
    )
    result = [(type(item), item.time_s) for item in open_recording(path).measurements]
    assert result == 2 * [(Odometry, 1), (Paths, 1), (Paths, 1.1), (Paths, 1.2), (Paths, 9)]
    with pytest.raises(InputError, match="time steps back"):
        write_recording(open_recording(path), tmp_path / "csv", "csv")
    assert not (tmp_path / "csv").exists()


def test_a_topic_with_zero_stamps_takes_the_time_of_logging(write_test_bag, caplog):
    path = write_test_bag(*(build_entry("/p", build_paths(0.0)) for _ in range(3)))
    assert [item.time_s for item in open_recording(path).measurements] == [100, 100.1, 100.2]
    assert "/p has no stamps" in caplog.text


def test_invalid_messages_are_skipped_unless_all_are_invalid(write_test_bag, caplog):
    topic, ragged_message = build_entry("/p", build_paths(2.0))
    ragged_message.access_points.append("b")
    path = write_test_bag(
        build_entry("/p", build_paths(1.0)),
        (topic, ragged_message),
        (topic, ragged_message),
        build_entry("/p", build_paths(3.0)),
    )
    assert [item.time_s for item in open_recording(path).measurements] == [1, 3]
    assert caplog.text.count("ragged arrays") == 1
    shutil.rmtree(path)
    with BagWriter(path) as writer:
        writer.write_raw(topic, 0, b"\0\1\0\0 not a message")
    with pytest.raises(InputError, match="no message can be used"):
        open_recording(path)


def test_a_bag_without_measurements_is_refused(write_test_bag):
    with pytest.raises(InputError, match="has no measurements"):
        open_recording(write_test_bag(build_pose_entry("/mocap", 1)))


def test_evo_reads_the_truth_and_the_odometry_of_a_bag(simulated_recording, tmp_path):
    from evo.tools.file_interface import read_bag_trajectory
    from rosbags.rosbag2 import Reader

    write_recording(simulated_recording, tmp_path / "bag")
    with Reader(tmp_path / "bag") as reader:
        truth = read_bag_trajectory(reader, "/mmloc/ground_truth")
        odometry = read_bag_trajectory(reader, "/odom")
    assert truth.timestamps == pytest.approx(simulated_recording.truth.time_s)
    assert truth.positions_xyz[:, :2] == pytest.approx(simulated_recording.truth.poses[:, :2])
    assert truth.get_orientations_euler()[:, 2] == pytest.approx(
        simulated_recording.truth.poses[:, 2]
    )
    assert odometry.path_length == pytest.approx(truth.path_length, rel=0.1)
