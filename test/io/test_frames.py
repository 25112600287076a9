import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.frames import FrameTree, quaternion_to_yaw, yaw_to_quaternion


def build_tree(*links):
    def build_link(parent, child, translation, euler_deg):
        quaternion = Rotation.from_euler("xyz", euler_deg, degrees=True).as_quat()
        transform = SimpleNamespace(
            translation=SimpleNamespace(**dict(zip("xyz", translation, strict=True))),
            rotation=SimpleNamespace(**dict(zip("xyzw", 3 * quaternion, strict=True))),
        )
        return SimpleNamespace(
            header=SimpleNamespace(frame_id=parent), child_frame_id=child, transform=transform
        )

    tree = FrameTree()
    tree.add_message(SimpleNamespace(transforms=[build_link(*link) for link in links]))
    return tree


def test_yaw_agrees_with_scipy_for_any_tilt_and_length():
    rng = np.random.default_rng(0)
    for quaternion in rng.normal(size=(50, 4)) * 10 ** rng.uniform(-3, 3, (50, 1)):
        expected = Rotation.from_quat(quaternion).as_euler("ZYX")[0]
        assert quaternion_to_yaw(*quaternion) == pytest.approx(expected)
        assert Rotation.from_quat(yaw_to_quaternion(expected)).as_rotvec()[2] == pytest.approx(
            expected
        )


@pytest.mark.parametrize("w", [0.0, math.nan, math.inf])
def test_an_invalid_quaternion_is_refused(w):
    with pytest.raises(InputError, match="is not a rotation"):
        quaternion_to_yaw(0.0, 0.0, 0.0, w)


def test_a_chain_is_composed_in_3d_before_projection():
    tree = build_tree(
        ("footprint", "/base", (1, 0, 0.1), (0, 0, 90)),
        ("footprint", "bracket", (0, 0, 1), (180, 0, 0)),
        ("bracket", "radio", (1, 2, 0), (180, 0, 30)),
    )
    # Under the upside-down bracket, y and the yaw change sign: the radio is at (1, -2), -30 deg.
    assert tree.compute_mount("base", "/radio") == pytest.approx([-2, 0, math.radians(-120)])
    with pytest.raises(InputError, match="'bracket' is tilted by 180 degrees"):
        tree.compute_mount("base", "bracket")


def test_only_the_base_itself_is_taken_as_identity():
    tree = build_tree(("a", "b", (1, 0, 0), (0, 0, 0)), ("b", "a", (1, 0, 0), (0, 0, 0)))
    assert not tree.compute_mount("base", "base").any()
    for sensor in "a", "":
        with pytest.raises(InputError, match="does not join"):
            tree.compute_mount("base", sensor)
