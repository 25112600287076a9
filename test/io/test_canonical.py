import numpy as np
import pytest

from mmloc_ros.io import canonical, messages
from mmloc_ros.io.bag.message_types import create_message


@pytest.mark.parametrize("size_s", [1e-6, 1.0, 1e4, 2.0**23, 2.0**24, 2e9])
def test_quantized_times_equal_a_stamp_round_trip(size_s):
    time_s = np.random.default_rng(0).uniform(-size_s, size_s, 500)
    builder = messages.MessageBuilder(create_message)
    stamped_s = [
        messages.parse_stamp(builder.build_header(item, "").stamp) for item in time_s.tolist()
    ]
    assert canonical.quantize_times(time_s).tolist() == stamped_s


def test_quantized_yaws_survive_a_quaternion():
    yaw_rad = np.r_[np.random.default_rng(0).uniform(-10, 10, 200), -np.pi, np.pi, 0.0]
    expected = canonical.quantize_angles(yaw_rad).tolist()
    builder = messages.MessageBuilder(create_message)
    poses = [messages.parse_pose(builder.build_pose(np.array([0, 0, yaw]))) for yaw in expected]
    assert [pose[2] for pose in poses] == expected
