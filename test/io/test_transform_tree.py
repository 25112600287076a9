"""Sensor mounts and odometry from the robot's transforms."""

from collections import Counter

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mmloc_ros.core.geometry import compose_poses, compute_relative_pose
from mmloc_ros.io.bag.message_types import create_message
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.messages import Frames, MessageBuilder
from mmloc_ros.io.transform_tree import TransformBuffer

BUILDER = MessageBuilder(create_message)
OFFSET = np.array([0.3, -0.1, 0.5])


def add_link(transforms, time_s, parent, child, pose, is_static=False):
    return transforms.add_transforms(
        BUILDER.build_transforms(time_s, parent, {child: np.array(pose, float)}), is_static
    )


def test_the_mount_cache_is_invalidated_only_by_its_own_links():
    transforms = TransformBuffer(Frames())
    add_link(transforms, 0, "base_link", "mast", [1, 0, 0])
    add_link(transforms, 0, "mast", "radio", [0.5, 0, 0], is_static=True)
    first = transforms.get_mount("radio")
    assert np.allclose(first, [1.5, 0, 0])

    add_link(transforms, 1, "base_link", "wheel", [0, 0.2, 1])
    assert transforms.get_mount("radio") is first
    add_link(transforms, 2, "base_link", "/mast", [1, 0, np.pi / 2])
    assert np.allclose(transforms.get_mount("radio"), [1, 0.5, np.pi / 2])


def test_static_and_moving_links_are_composed_at_one_time():
    def get_lower(time_s):
        return np.array([time_s, 0.5 * time_s, 0.2 * time_s])

    def get_upper(time_s):
        return np.array([0.1 * time_s, 0, 2.9 + 0.3 * time_s])  # The yaw passes through pi.

    transforms, samples = TransformBuffer(Frames()), []
    add_link(transforms, 0, "odom", "origin", OFFSET, is_static=True)
    for index in range(100):
        time_s = index / 50
        samples += add_link(transforms, time_s, "origin", "chassis", get_lower(time_s))
        if index % 5 == 0:
            stamp_s = time_s - 0.033
            samples += add_link(transforms, stamp_s, "chassis", "base_link", get_upper(stamp_s))
    assert len(samples) > 100
    assert np.all(np.diff([item.time_s for item in samples]) > 0)
    for item in samples:
        expected = compose_poses(
            OFFSET, compose_poses(get_lower(item.time_s), get_upper(item.time_s))
        )
        assert compute_relative_pose(expected, item.odom_from_base) == pytest.approx(
            np.zeros(3), abs=1e-5
        )


def test_a_tilted_frame_within_the_chain_is_composed_in_3d():
    tilt, transforms = Rotation.from_euler("y", 30, degrees=True), TransformBuffer(Frames())

    def build_link(time_s, parent, child, rotation):
        message = BUILDER.build_transforms(time_s, parent, {child: np.array([1.0, 0, 0])})
        quaternion = message.transforms[0].transform.rotation
        quaternion.x, quaternion.y, quaternion.z, quaternion.w = rotation.as_quat()
        return message

    transforms.add_transforms(build_link(0, "camera", "base_link", tilt.inv()), is_static=True)
    transforms.add_transforms(build_link(1, "odom", "camera", tilt), is_static=False)
    (sample,) = transforms.flush()
    assert sample.odom_from_base == pytest.approx([1 + np.cos(np.radians(30)), 0, 0])


def test_a_slow_fixed_joint_does_not_delay_the_odometry_until_it_stops():
    transforms, times_s = TransformBuffer(Frames()), []
    for index in range(80):
        if index in (0, 10, 20, 30):
            add_link(transforms, index / 10, "footprint", "base_link", OFFSET)
        samples = add_link(transforms, index / 10, "odom", "footprint", [index / 10, 0, 0])
        times_s += [item.time_s for item in samples]
        if 20 <= index < 45:
            assert times_s[-1] == index / 10
    assert times_s[-1] == pytest.approx(3 + CONFIG.constant_link_timeout_s)
    assert transforms.describe_chain() == "the newest transform to 'base_link' on tf is at 3.0 s"


@pytest.mark.parametrize("offset_s", [3600.0, -3600.0])
@pytest.mark.parametrize("child", ["chassis", "base_link"])
def test_an_outlying_stamp_is_dropped_and_a_clock_jump_is_followed(child, offset_s):
    faults = Counter()
    transforms, samples = TransformBuffer(Frames(), faults=faults), []
    times_s = [5000 + index / 8 + offset_s * (index >= 20) for index in range(40)]
    for index, time_s in enumerate(times_s):
        for link in ("odom", "chassis"), ("chassis", "base_link"):
            if index == 10 and link[1] == child:
                samples += add_link(transforms, time_s + offset_s, *link, [99, 0, 0])
            samples += add_link(transforms, time_s, *link, [index / 8, 0, 0])
    assert [item.time_s for item in samples] == times_s[1:]
    assert [item.odom_from_base[0] for item in samples] == [index / 4 for index in range(1, 40)]
    assert faults.total() == 1


def test_a_missing_link_is_named_and_a_static_chain_is_not_odometry():
    transforms = TransformBuffer(Frames())
    assert not transforms.has_broken_chain
    add_link(transforms, 0, "odom", "chassis", OFFSET, is_static=True)
    add_link(transforms, 0, "footprint", "base_link", OFFSET, is_static=True)
    assert transforms.has_broken_chain
    assert "'footprint' has no parent" in transforms.describe_chain()
    assert not add_link(transforms, 0, "chassis", "footprint", [0, 0, 0], is_static=True)
    assert transforms.static_pose == pytest.approx(compose_poses(OFFSET, OFFSET))
