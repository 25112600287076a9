import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.geometry import compose_poses
from mmloc_ros.pipeline.frame_alignment import align_frame_by_pose, align_frame_by_trajectory

PREVIOUS_TIE, EXPECTED_TIE = np.array([1.0, 2.0, 0.5]), np.array([-7.0, 3.0, -2.8])
TIME_S = np.arange(0, 60, 0.1)
POSES = np.column_stack([5 * np.cos(TIME_S / 7), 3 * np.sin(TIME_S / 5), TIME_S / 30])


def test_one_pose_replaces_an_earlier_tie():
    assert align_frame_by_pose(
        PREVIOUS_TIE, compose_poses(PREVIOUS_TIE, POSES[9]), compose_poses(EXPECTED_TIE, POSES[9])
    ) == pytest.approx(EXPECTED_TIE)


def test_trajectory_alignment_tolerates_a_third_of_outliers():
    reference = compose_poses(EXPECTED_TIE, POSES[::5]) + np.random.default_rng(0).normal(
        0, 0.03, (120, 3)
    )
    reference[:40, :2] += 3
    tie, _ = align_frame_by_trajectory(
        PREVIOUS_TIE,
        Trajectory(TIME_S, compose_poses(PREVIOUS_TIE, POSES)),
        Trajectory(TIME_S[::5], reference),
    )
    assert tie == pytest.approx(EXPECTED_TIE, abs=0.02)


@pytest.mark.parametrize(
    ("poses", "reference", "cause"),
    [
        (POSES, Trajectory(TIME_S + 1000, POSES), "fewer than"),
        (POSES / 100, Trajectory(TIME_S, POSES / 100), "hardly moves"),
        (POSES, Trajectory(TIME_S, POSES * 2), "differ by"),
    ],
)
def test_degenerate_or_inconsistent_trajectories_raise_input_error(poses, reference, cause):
    with pytest.raises(InputError, match=cause):
        align_frame_by_trajectory(PREVIOUS_TIE, Trajectory(TIME_S, poses), reference)
