import numpy as np
import pytest

from mmloc_ros.core.geometry import invert_pose, reflect_points, transform_points
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.pose_chain import create_pose_chain
from mmloc_ros.mmwave.initialization.registration import estimate_registration
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.mapping.slam_state import SlamState
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel

SURVEYED_XY = np.array([[2.0, 1.0], [11.0, 3.0], [6.0, 8.0]])
WALLS = np.array([[[0.0, 0], [1, 0]], [[0, 0], [0, 1]]])
SITE_FROM_MAP = np.array([4.0, -3.0, 2.0])


def register_anchors(access_points, site_xy, probability=None):
    anchors = Anchors.create_virtual(
        np.array(access_points), transform_points(invert_pose(SITE_FROM_MAP), np.array(site_xy))
    )
    keyframes = Keyframes.from_pose_chain(
        create_pose_chain([(np.nan, None)]), DetectionBatch.create_empty(1, 3)
    )
    state = SlamState(
        keyframes.replace_rows(0, poses=0, has_pose=True),
        anchors,
        MotionModel(),
        ReceiverModel(angle_std_rad=0.1),
    )
    probability = (
        1 / np.bincount(access_points)[access_points]
        if probability is None
        else np.array(probability)
    )
    return estimate_registration(
        state, np.tile(1e-3 * np.eye(2), (len(access_points), 1, 1)), probability, SURVEYED_XY, 1.0
    )


def test_three_access_points_are_matched_among_their_reflections():
    registration = register_anchors(
        [0, 1, 2] * 3,
        np.vstack([*(reflect_points(SURVEYED_XY, wall) for wall in WALLS), SURVEYED_XY]),
    )
    assert registration.is_reliable()
    assert sorted(registration.anchor_indices) == [6, 7, 8]
    assert registration.site_from_map == pytest.approx(SITE_FROM_MAP)


def test_two_access_points_need_shared_walls_or_prior_log_odds():
    pair = SURVEYED_XY[:2]
    assert not register_anchors([0, 1], pair).is_reliable()
    assert register_anchors([0, 1], pair).is_reliable(prior_log_odds=2)
    xy = np.vstack([pair, *(reflect_points(pair, wall) for wall in WALLS)])
    assert register_anchors([0, 1] * 3, xy, [0.9, 0.9, 0.05, 0.05, 0.05, 0.05]).is_reliable()


def test_two_reflected_pairs_are_ambiguous_for_any_prior_log_odds():
    xy = np.vstack([reflect_points(SURVEYED_XY[:2], wall) for wall in WALLS])
    assert not register_anchors([0, 1] * 2, xy).is_reliable(prior_log_odds=np.inf)


def test_survey_that_contradicts_odometry_scale_gives_no_registration():
    assert register_anchors([0, 1, 2], 1.3 * SURVEYED_XY) is None
