"""Position fixes that agree with the track or contradict it."""

import numpy as np
import pytest

from mmloc_ros.core.estimates import PositionFix, compute_protection_level
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.position_fix_gate import CONFIG
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.pipeline.pose_tracker import PoseTracker

TRACKED_XY, OUTLIER_XY = np.array([1.0, 2.0]), np.array([4.0, 2.0])


@pytest.fixture
def tracker():
    tracker = PoseTracker(RadioMap.from_site(Site()), MotionModel())
    tracker.initialize_state(np.append(TRACKED_XY, 0.5), 1e-4 * np.eye(3))
    return tracker


def add_fix(tracker, xy, is_track_confirmed=False):
    """One snapshot of a stationary robot. Return the published position and its covariance."""
    tracker.predict_state(0.1, np.zeros(3))
    fix = PositionFix(xy[None], 1e-4 * np.eye(2)[None], np.zeros(1), "optical-ml")
    tracker.update_position(fix, np.zeros(3), is_track_confirmed)
    pose, covariance = tracker.build_report().output
    return pose[:2], covariance


def test_consistent_fix_is_fused(tracker):
    xy, _ = add_fix(tracker, TRACKED_XY + 0.01)
    assert tracker.has_fused_position
    assert ((xy > TRACKED_XY) & (xy < TRACKED_XY + 0.01)).all()


def test_isolated_outliers_keep_the_pose_and_widen_the_protection_level(tracker):
    for _ in range(CONFIG.max_rejected_count):
        xy, covariance = add_fix(tracker, OUTLIER_XY)
        assert xy == pytest.approx(TRACKED_XY, abs=1e-3)
        assert compute_protection_level(covariance) > 3
        xy, covariance = add_fix(tracker, TRACKED_XY)
        assert xy == pytest.approx(TRACKED_XY, abs=1e-3)
        assert compute_protection_level(covariance) < 0.1


def test_second_consistent_outlier_moves_the_pose_and_further_ones_end_the_track(tracker):
    add_fix(tracker, OUTLIER_XY)
    for _ in range(CONFIG.max_rejected_count - 1):
        assert tracker.valid_pose is not None
        assert add_fix(tracker, OUTLIER_XY)[0] == pytest.approx(OUTLIER_XY)
    assert tracker.valid_pose is None


def test_outliers_never_move_a_track_that_another_sensor_confirms(tracker):
    for _ in range(2 * CONFIG.max_rejected_count):
        xy, _ = add_fix(tracker, OUTLIER_XY, is_track_confirmed=True)
        assert xy == pytest.approx(TRACKED_XY, abs=1e-3)
