"""Each transition of the integrity monitor."""

import numpy as np
import pytest

from mmloc_ros.estimation.integrity import CONFIG, IntegrityMonitor, TrackingStatus

FILTERED, UNFILTERED = (np.zeros(3), np.eye(3)), (np.ones(3), np.eye(3))


def create_monitor(status):
    monitor = IntegrityMonitor(is_map_confirmed=status is not TrackingStatus.TENTATIVE)
    if status is not TrackingStatus.UNINITIALIZED:
        monitor.report_initialization()
    if status is TrackingStatus.SUSPECT:
        monitor.report_detections(-CONFIG.suspect_log_odds)
    if status is TrackingStatus.LOST:
        monitor.report_detections(-CONFIG.lost_log_odds)
    assert monitor.status is status
    return monitor


@pytest.mark.parametrize(
    ("before", "event", "arguments", "after"),
    [
        ("UNINITIALIZED", "report_initialization", (), "TRACKING"),
        ("UNINITIALIZED", "report_detections", (5.0,), "UNINITIALIZED"),
        ("TENTATIVE", "report_map_evidence", (14.0,), "TENTATIVE"),
        ("TENTATIVE", "report_map_evidence", (15.0,), "TRACKING"),
        ("TENTATIVE", "report_detections", (-10.0,), "LOST"),
        ("TENTATIVE", "report_reset", (), "UNINITIALIZED"),
        ("TRACKING", "report_detections", (-4.9,), "TRACKING"),
        ("TRACKING", "report_detections", (-5.0,), "SUSPECT"),
        ("TRACKING", "report_motion_gap", (), "SUSPECT"),
        ("TRACKING", "report_kidnap", (True,), "LOST"),
        ("TRACKING", "report_site_match", (True,), "LOST"),
        ("TRACKING", "report_continuity", (False, True), "TENTATIVE"),
        ("TRACKING", "report_map_evidence", (-100.0,), "TRACKING"),
        ("TRACKING", "report_reset", (), "UNINITIALIZED"),
        ("SUSPECT", "report_detections", (1.0,), "TRACKING"),
        ("SUSPECT", "report_detections", (-5.0,), "LOST"),
        ("SUSPECT", "report_reset", (), "UNINITIALIZED"),
        ("LOST", "report_detections", (1.0,), "SUSPECT"),
        ("LOST", "report_kidnap", (False,), "TRACKING"),
        ("LOST", "report_initialization", (), "TRACKING"),
        ("LOST", "report_reset", (), "UNINITIALIZED"),
    ],
)
def test_transition(before, event, arguments, after):
    monitor = create_monitor(TrackingStatus[before])
    getattr(monitor, event)(*arguments)
    assert monitor.status is TrackingStatus[after]


def test_a_pose_on_the_survey_alone_needs_consecutive_confirmations():
    monitor = create_monitor(TrackingStatus.TRACKING)
    statuses = []
    for is_continuous in [True] * 10 + [False] + [True] * CONFIG.min_confirmation_count:
        monitor.report_continuity(is_continuous, is_los_ambiguous=True)
        statuses.append(monitor.status)
    assert set(statuses[:-1]) == {TrackingStatus.TENTATIVE}
    assert statuses[-1] is TrackingStatus.TRACKING


def test_a_long_fault_does_not_delay_the_recovery():
    monitor = create_monitor(TrackingStatus.LOST)
    monitor.report_detections(-1e6)
    monitor.report_detections(CONFIG.max_fault_log_odds)
    assert monitor.status is TrackingStatus.TRACKING


@pytest.mark.parametrize("status", TrackingStatus)
def test_only_a_confirmed_track_is_published(status):
    monitor = create_monitor(status)
    is_published = status in (TrackingStatus.TRACKING, TrackingStatus.SUSPECT)
    assert monitor.select_output(FILTERED, None, False) is (FILTERED if is_published else None)
    assert monitor.select_output(FILTERED, UNFILTERED, True) is UNFILTERED
    monitor.report_site_match(is_other_site=True)
    assert monitor.select_output(FILTERED, UNFILTERED, True) is None
