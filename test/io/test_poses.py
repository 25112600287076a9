import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import UNKNOWN_YAW_VARIANCE, Estimate
from mmloc_ros.io.poses import read_poses, write_poses

COVARIANCE = np.array([[4e-2, -1e-2, 0], [-1e-2, 9e-2, 0], [0, 0, math.radians(2) ** 2]])
ESTIMATES = [
    Estimate(1700000000.1, np.array([1.5, -2, math.pi / 2]), COVARIANCE, "jade"),
    Estimate(1700000000.2, np.array([3, 4, 1.0]), np.diag([1e-7, 1, UNKNOWN_YAW_VARIANCE]), "net"),
]


def test_the_csv_has_the_documented_columns_and_marks_an_unknown_yaw(tmp_path):
    assert write_poses(iter(ESTIMATES), tmp_path / "poses.csv") == 2
    assert (tmp_path / "poses.csv").read_text().splitlines() == [
        "time,x,y,yaw_deg,var_x,cov_xy,var_y,std_yaw_deg,source,protection_level_m",
        "1700000000.1,1.500000,-2.000000,90.0000,0.04,-0.01,0.09,2,jade,1.12694",
        "1700000000.2,3.000000,4.000000,0.0000,1e-07,0,1,180,net,3.71692",
    ]
    pose_file = read_poses(tmp_path / "poses.csv")
    assert pose_file.covariance == pytest.approx(np.array([item.covariance for item in ESTIMATES]))


def test_evo_and_read_poses_agree_on_a_tum_file(tmp_path):
    from evo.tools.file_interface import read_tum_trajectory_file

    write_poses(ESTIMATES, tmp_path / "poses.tum", alert_limit_m=4)
    evo_trajectory = read_tum_trajectory_file(tmp_path / "poses.tum")
    pose_file = read_poses(tmp_path / "poses.tum")
    assert evo_trajectory.check()[0]
    assert (
        evo_trajectory.timestamps.tolist()
        == pose_file.time_s.tolist()
        == [1700000000.1, 1700000000.2]
    )
    assert evo_trajectory.positions_xyz.tolist() == [[1.5, -2, 0], [3, 4, 0]]
    assert evo_trajectory.get_orientations_euler()[:, 2] == pytest.approx([math.pi / 2, 0])
    assert pose_file.poses == pytest.approx(np.array([[1.5, -2, math.pi / 2], [3, 4, 0]]))


def test_a_tum_file_has_only_the_poses_within_the_alert_limit(tmp_path):
    assert write_poses(ESTIMATES, tmp_path / "poses.tum") == 1
    assert read_poses(tmp_path / "poses.tum").time_s.tolist() == [1700000000.1]
    assert write_poses(ESTIMATES, tmp_path / "poses.tum", alert_limit_m=1) == 0


def test_a_csv_with_no_protection_level_is_read_and_replaced(tmp_path):
    path = tmp_path / "poses.csv"
    path.write_text(
        "time,x,y,yaw_deg,var_x,cov_xy,var_y,std_yaw_deg,source\n1,2,3,0,0.04,-0.01,0.09,2,jade\n"
    )
    assert read_poses(path).covariance[0] == pytest.approx(COVARIANCE)
    assert write_poses(ESTIMATES, path) == 2


def test_an_error_while_writing_keeps_the_old_file(tmp_path):
    def generate_until_error():
        yield ESTIMATES[0]
        raise InputError("no scale")

    write_poses(ESTIMATES[1:], tmp_path / "poses.csv")
    old_text = (tmp_path / "poses.csv").read_text()
    with pytest.raises(InputError, match="no scale"):
        write_poses(generate_until_error(), tmp_path / "poses.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("poses.csv", old_text)
    ]


@pytest.mark.parametrize("name", ["truth.csv", "truth.tum"])
def test_write_poses_replaces_only_its_own_output(tmp_path, name):
    path = tmp_path / name
    write_poses(ESTIMATES, path)
    assert write_poses(ESTIMATES[:1], path) == 1
    path.write_text("time,x,y,yaw_deg\n")
    with pytest.raises(InputError, match="is not a pose file that mmloc wrote"):
        write_poses(ESTIMATES, path)
    assert path.read_text() == "time,x,y,yaw_deg\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "", "must end in .csv or .tum"),
        ("a.tum", "# t x y\n1 2 3\n", "line 2: expected 'time x y z qx qy qz qw'"),
        ("a.tum", "1 2 3 0 0 0 0 0\n", "line 1: the quaternion"),
        ("a.csv", "time,x,y\n1,2,nan\n", "line 2: time, x and y must be finite"),
    ],
)
def test_an_invalid_pose_file_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_poses(tmp_path / name)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats().map(str) | st.sampled_from(["\n", "#", "1", "x"]), max_size=17))
def test_any_tum_text_gives_finite_poses_or_a_message(tmp_path_factory, tokens):
    path = tmp_path_factory.getbasetemp() / "fuzz.tum"
    path.write_text(" ".join(tokens))
    try:
        assert np.isfinite(read_poses(path).poses).all()
    except InputError as error:
        assert "fuzz.tum: line" in str(error)
