import numpy as np
import pytest
from matplotlib.path import Path

from mmloc_ros.core import geometry
from mmloc_ros.core.estimates import Trajectory


def to_matrix(pose):
    cos, sin = np.cos(pose[2]), np.sin(pose[2])
    return np.array([[cos, -sin, pose[0]], [sin, cos, pose[1]], [0, 0, 1]])


@pytest.mark.parametrize("seed", range(5))
def test_pose_operations_match_homogeneous_matrices(seed):
    a, b = np.random.default_rng(seed).uniform(-7, 7, (2, 3))
    assert np.allclose(to_matrix(geometry.compose_poses(a, b)), to_matrix(a) @ to_matrix(b))
    assert np.allclose(
        to_matrix(geometry.compute_relative_pose(a, b)), np.linalg.inv(to_matrix(a)) @ to_matrix(b)
    )
    assert np.allclose(to_matrix(geometry.invert_pose(a)), np.linalg.inv(to_matrix(a)))


def test_contains_points_matches_matplotlib_for_a_concave_polygon():
    polygon = np.array([[0, 0], [5, 0], [5, 5], [3, 1], [0, 4.0]])
    points = np.random.default_rng(0).uniform(-1, 6, (500, 2))
    assert (
        geometry.contains_points(polygon, points) == Path(polygon).contains_points(points)
    ).all()


def test_alignment_recovers_a_similarity():
    points, pose = np.random.default_rng(0).normal(size=(9, 2)), np.array([3, -2, 2.5])
    actual, scale = geometry.fit_similarity_transform(
        points, geometry.transform_points(pose, 1.7 * points)
    )
    assert np.allclose([*actual, scale], [*pose, 1.7])


def test_interpolation_wraps_yaw_and_returns_nan_in_gaps():
    poses = np.array([[0, 0, 3.0], [1, 0, -3.0], [9, 9, 0]])
    actual = Trajectory(np.array([0, 0.2, 5]), poses).interpolate_poses(np.array([-1, 0.1, 2, 5]))
    assert np.isnan(actual[[0, 2]]).all()
    assert np.allclose(np.abs(actual[[1, 3]]), [[0.5, 0, np.pi], [9, 9, 0]])


@pytest.mark.parametrize(
    "operation",
    [geometry.compose_poses, geometry.compute_relative_pose, geometry.transform_points],
)
def test_broadcasting_matches_single_poses(operation):
    a, b = np.random.default_rng(0).uniform(-7, 7, (2, 4, 3))
    expected = [[operation(first, second) for second in b] for first in a]
    assert np.allclose(operation(np.asfortranarray(a)[:, None], b), expected)
    assert len(operation(a[:0], b[0])) == 0
