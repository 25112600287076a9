"""Each faulty source is named and excluded, and the pose stays within its protection level."""

import numpy as np
import pytest

from mmloc_ros.core.estimates import PositionFix, compute_protection_level
from mmloc_ros.core.findings import FindingKind
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.position_fix_gate import CONFIG as GATE
from mmloc_ros.mmwave.localization.hypotheses import PoseHypotheses
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.offline import localize
from mmloc_ros.pipeline.pose_tracker import PoseTracker


@pytest.fixture
def track_drive(simulate_drive, rectangle_model):
    """Return the localizer, and for each snapshot the error, protection level and findings."""

    def run_localizer(duration_s=16, **faults):
        recording = simulate_drive("rectangle4", duration_s, 1, radio="paths", **faults)
        settings = Settings("jade", freeze_map=True)
        localizer = Localizer(recording.site, settings, recording.mounts, rectangle_model)
        errors_m, levels_m, kinds = [], [], []
        snapshots = assemble_snapshots(recording.measurements)
        for snapshot, pose in zip(snapshots, recording.truth.poses, strict=True):
            estimate = localizer.step(snapshot, own_fixes=False).estimate
            errors_m.append(compute_norm(estimate.pose - pose) if estimate else np.nan)
            levels_m.append(compute_protection_level(estimate.covariance) if estimate else np.nan)
            kinds.append([finding.kind for finding in localizer.findings])
        return localizer, np.array(errors_m), np.array(levels_m), kinds

    return run_localizer


def test_sound_drive_has_no_finding_and_a_status_for_each_access_point(track_drive):
    localizer, _, _, kinds = track_drive()
    assert not any(kinds)
    assert len(localizer.access_point_statuses) == 4
    for status in localizer.access_point_statuses:
        assert status.rate_hz == pytest.approx(10, rel=0.05)
        assert status.detection_age_s < 0.5
        assert status.residual_rad == pytest.approx(localizer.radio_map.angle_std_rad, rel=0.4)


@pytest.mark.parametrize("fault", ["wheel_slip_time_s", "odom_freeze_time_s", "push_time_s"])
def test_faulty_odometry_is_overruled(track_drive, fault):
    _, errors_m, levels_m, kinds = track_drive(**{fault: 8})
    assert FindingKind.ODOMETRY_FAULT in kinds[100]
    assert not any(kinds[:80])
    assert np.mean(errors_m[100:] < 0.4) > 0.9
    assert np.mean(levels_m[100:] < 2) > 0.9


def test_smoother_does_not_follow_slipping_wheels(simulate_drive, rectangle_model):
    faults = {"wheel_slip_time_s": 8, "wheel_slip_duration_s": 6}
    recording = simulate_drive("rectangle4", 20, 1, radio="paths", **faults)
    estimates = localize(recording, rectangle_model, Settings("jade"), "smooth")
    poses = np.array([estimate.pose for estimate in estimates])
    assert np.percentile(compute_norm(poses - recording.truth.poses), 95) < 0.3


def test_access_point_with_an_offset_is_excluded(track_drive):
    localizer, errors_m, _, _ = track_drive(ap_fault_time_s=8, ap_fault_deg=25)
    (finding,) = localizer.findings
    assert (finding.kind, finding.access_points) == (FindingKind.ACCESS_POINT_FAULT, ("ap4",))
    is_excluded = [status.is_excluded for status in localizer.access_point_statuses]
    assert is_excluded == [False, False, False, True]
    assert np.nanmax(errors_m[80:]) < 0.2
    assert np.isfinite(errors_m[90:]).all()


def test_panel_with_an_offset_is_excluded(track_drive):
    localizer, errors_m, _, _ = track_drive(10, panels=2, panel_fault_time_s=8)
    (finding,) = localizer.findings
    assert finding.kind is FindingKind.PANEL_FAULT
    assert f"'{list(localizer.mounts.panels)[-1]}'" in finding.message
    assert np.nanmax(errors_m[80:]) < 0.2
    assert np.isfinite(errors_m[90:]).all()


def test_silent_access_point_is_named(track_drive):
    localizer, _, _, _ = track_drive(ap_silence_time_s=8)
    (finding,) = localizer.findings
    assert (finding.kind, finding.access_points) == (FindingKind.SILENT_ACCESS_POINT, ("ap4",))
    assert localizer.access_point_statuses[-1].detection_age_s == pytest.approx(8, abs=0.3)


def test_standing_robot_gains_neither_error_nor_confidence(track_drive):
    rest = {"standstill_time_s": 8, "standstill_duration_s": 30, "noise_correlation_m": 0.1}
    _, errors_m, levels_m, kinds = track_drive(30, **rest)
    assert errors_m[100:] == pytest.approx(errors_m[100], abs=0.01)
    assert levels_m[100:].min() > 0.9 * levels_m[75:85].min()
    assert not any(kinds)


def test_contradicting_fixes_are_excluded_until_they_agree_again():
    tracker = PoseTracker(RadioMap.from_site(Site()), MotionModel())
    tracker.initialize_state(np.zeros(3), 1e-4 * np.eye(3))
    is_fused = []
    for x_m in np.repeat([1.0, 0.0], GATE.fault_rejected_count):
        tracker.predict_state(0.1, np.zeros(3))
        fix = PositionFix(np.array([[x_m, 0]]), 1e-4 * np.eye(2)[None], np.zeros(1), "optical-ml")
        tracker.update_position(fix, np.zeros(3), is_track_confirmed=True)
        is_fused.append(tracker.has_fused_position)
        if len(is_fused) == GATE.fault_rejected_count:
            assert tracker.are_fixes_excluded
    assert is_fused == [False] * (len(is_fused) - 1) + [True]


@pytest.mark.parametrize(("log_odds", "is_covered"), [(-5, True), (-10, False)])
def test_protection_level_covers_a_plausible_global_hypothesis(log_odds, is_covered):
    poses, zeros = np.array([[0.0, 0, 0], [3, 0, 0]]), np.zeros(2)
    covariances = np.tile(1e-4 * np.eye(3), (2, 1, 1))
    log_evidence = np.array([0.0, log_odds])
    hypotheses = PoseHypotheses(poses, covariances, zeros, log_evidence, zeros, zeros, zeros)
    level_m = compute_protection_level(hypotheses.compute_covering_covariance(poses[0]))
    assert (level_m >= 3) == is_covered
