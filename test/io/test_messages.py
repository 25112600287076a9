import array
from types import SimpleNamespace

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.io import messages
from mmloc_ros.io.bag.message_types import create_message, load_typestore

HEADER = SimpleNamespace(stamp=SimpleNamespace(sec=12, nanosec=300_000_000), frame_id="radio")


def test_spectra_are_row_major_and_sorted():
    message = SimpleNamespace(
        header=HEADER,
        access_points=["b", "a"],
        azimuth=array.array("d", [0, np.pi / 2, 3 * np.pi / 2]),
        power_db=array.array("f", [1, 2, 3, 4, 5, 6]),
    )
    spectra = messages.parse_spectra(message)
    assert (spectra.time_s, spectra.aps) == (12.3, ("a", "b"))
    assert spectra.azimuth_rad.tolist() == [-np.pi / 2, 0, np.pi / 2]
    assert spectra.power_db.tolist() == [[6, 4, 5], [3, 1, 2]]
    message.power_db.pop()
    with pytest.raises(InputError, match="5 values for 2 rows of 3"):
        messages.parse_spectra(message)


def test_powers_and_labels_are_either_empty_or_complete():
    message = SimpleNamespace(
        header=HEADER, access_points=["b", "a"], azimuth=[1, 2], power_db=[], labels=[]
    )
    paths = messages.parse_paths(message)
    assert (paths.aps, paths.labels) == (("a", "b"), ("", ""))
    assert paths.azimuth_rad == pytest.approx([2, 1])
    assert np.isnan(paths.power_db).all()
    sent = messages.MessageBuilder(create_message).build_measurement(paths)
    assert (len(sent.power_db), sent.labels) == (0, [])
    message.labels = ["only one"]
    with pytest.raises(InputError, match="ragged"):
        messages.parse_paths(message)


def test_the_planar_covariance_has_the_ros_indices():
    covariance = np.array([[1.0, 2, 3], [2, 4, 5], [3, 5, 6]])
    message = messages.MessageBuilder(create_message).build_pose_with_covariance(
        np.zeros(3), covariance
    )
    assert (
        message.covariance[[0, 1, 5, 6, 7, 11, 30, 31, 35]].tolist() == covariance.ravel().tolist()
    )
    assert np.count_nonzero(message.covariance) == 9


def test_a_negative_time_has_positive_nanoseconds():
    header = messages.MessageBuilder(create_message).build_header(-0.25, "map")
    assert (header.stamp.sec, header.stamp.nanosec) == (-1, 750_000_000)
    data = load_typestore().serialize_cdr(header, "std_msgs/msg/Header")
    assert (
        messages.parse_stamp(load_typestore().deserialize_cdr(data, "std_msgs/msg/Header").stamp)
        == -0.25
    )


@pytest.mark.parametrize(
    ("frame_id", "panel"), [("mmwave", ""), ("/mmwave", ""), ("/rear", "rear")]
)
def test_frame_id_identifies_the_panel(frame_id, panel):
    header = SimpleNamespace(stamp=HEADER.stamp, frame_id=frame_id)
    message = SimpleNamespace(
        header=header, access_points=["a"], azimuth=[1], power_db=[], labels=[]
    )
    paths = messages.parse_measurement(messages.PATHS, message, messages.Frames())
    assert paths.panel == panel
    rebuilt = messages.MessageBuilder(create_message).build_measurement(paths)
    assert rebuilt.header.frame_id == frame_id.removeprefix("/")
