"""The map-free estimators and the retiming, on bearings that are computed here."""

import math

import numpy as np
import pytest

from mmloc_ros.core.estimates import Estimate
from mmloc_ros.core.findings import FindingKind
from mmloc_ros.core.measurements import Cir, Mounts, Paths, RadioReport, Snapshot
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.pipeline.calibration.calibrator import (
    ExtrinsicCalibrator,
    Recalibration,
    calibrate_recording,
)
from mmloc_ros.pipeline.calibration.extrinsics import Extrinsics
from mmloc_ros.pipeline.calibration.odometry_history import OdometryHistory
from mmloc_ros.pipeline.calibration.retiming import Retimer

_TIMES_S = np.arange(-3, 70, 0.01)


def build_route(turn_rate_rad_s=1.0):
    """A function from times to poses: 0.7 m/s, with turns of irregular length."""
    phase = np.sin(0.9 * _TIMES_S) + np.sin(0.37 * _TIMES_S + 1)
    yaw_rad = 0.01 * np.cumsum(turn_rate_rad_s * (phase > 0.5))
    xy = 0.007 * np.cumsum([np.cos(yaw_rad), np.sin(yaw_rad)], axis=1)
    columns = (*(xy - xy.mean(axis=1, keepdims=True)), yaw_rad)
    return lambda time_s: np.array([np.interp(time_s, _TIMES_S, column) for column in columns])


ROUTE = build_route()


def make_snapshots(start_s, stop_s, offset_s=0.0, yaw_rad=0.0, sign=1, route=ROUTE):
    """Four access points with three unlabelled paths each, and 3 degrees of noise."""
    rng = np.random.default_rng(0)
    anchors = rng.uniform(7, 12, 12) * np.exp(2j * np.pi * rng.random(12))
    names = tuple(f"ap{index % 4}" for index in range(12))
    for time_s in np.arange(start_s, stop_s, 0.1).round(6).tolist():
        x_m, y_m, heading_rad = route(time_s - offset_s)
        azimuth_rad = np.angle(anchors - complex(x_m, y_m)) - heading_rad - yaw_rad
        azimuth_rad = sign * azimuth_rad + rng.normal(0, 0.05, 12)
        paths = Paths(time_s, names, azimuth_rad, np.zeros(12), ("",) * 12)
        yield Snapshot(time_s, (RadioReport(paths),), odom_from_base=route(time_s))


def calibrate(calibrator, snapshots):
    """Return the recalibrations and the last aligned snapshot."""
    events = []
    for snapshot in snapshots:
        if (event := calibrator.add_snapshot(snapshot, Mounts())) is not Recalibration.NONE:
            events.append(event)
            calibrator.recalibrate()
    return events, calibrator.align_snapshot(snapshot)


def get_kinds(calibrator):
    return [finding.kind for finding in calibrator.findings]


@pytest.mark.parametrize("offset_s", [-2.0, -0.55, 0.5, 1.9])
def test_a_clock_offset_of_either_sign_is_estimated(offset_s):
    calibrator = ExtrinsicCalibrator()
    events, _ = calibrate(calibrator, make_snapshots(0, 25, offset_s))
    assert events == [Recalibration.INITIAL]
    assert calibrator.extrinsics.clock_offset_s == pytest.approx(offset_s, abs=0.1)
    assert get_kinds(calibrator) == [FindingKind.CLOCK_OFFSET]


@pytest.mark.parametrize("yaw_deg", [-90, 55, 180])
def test_a_mount_yaw_of_any_size_is_estimated(yaw_deg):
    calibrator = ExtrinsicCalibrator()
    calibrate(calibrator, make_snapshots(0, 15, yaw_rad=math.radians(yaw_deg)))
    estimated_deg = math.degrees(calibrator.correct_mounts(Mounts()).get_panel_pose("")[2])
    assert abs(math.remainder(estimated_deg - yaw_deg, 360)) < 15
    assert get_kinds(calibrator) == [FindingKind.MOUNT_YAW]


@pytest.mark.parametrize("stored", [None, Extrinsics(0.8, 0.01, np.zeros(2), 0.01, {"": 1.5})])
def test_a_sound_robot_is_not_corrected_even_by_another_robots_values(stored):
    calibrator = ExtrinsicCalibrator(stored)
    events, aligned = calibrate(calibrator, make_snapshots(0, 25))
    assert not events
    assert not calibrator.findings
    assert aligned.covariance.max() < 1e-4


def test_a_clock_step_is_followed_and_splits_a_recording():
    snapshots = [*make_snapshots(0, 25), *make_snapshots(25, 60, offset_s=0.8)]
    parts = list(calibrate_recording(snapshots, Mounts(), None))
    offsets_s = [calibrator.extrinsics.clock_offset_s for calibrator, _ in parts]
    assert offsets_s == pytest.approx([0, 0.8], abs=0.1)
    assert sum(len(aligned) for _, aligned in parts) == len(snapshots)


def test_an_unobserved_offset_is_covered_by_the_protection_level():
    calibrator = ExtrinsicCalibrator()
    snapshots = make_snapshots(0, 6, offset_s=1.0, route=lambda t: np.array([0.7 * t, 0, 0]))
    events, aligned = calibrate(calibrator, snapshots)
    estimate = Estimate(5.9, np.zeros(3), 1e-4 * np.eye(3), "jade")
    assert not events
    assert 0.7 < calibrator.correct_estimate(estimate, aligned).protection_level_m < 2


def test_clockwise_azimuths_give_a_finding_and_no_pose():
    calibrator = ExtrinsicCalibrator()
    _, aligned = calibrate(calibrator, make_snapshots(0, 15, sign=-1))
    assert get_kinds(calibrator) == [FindingKind.MIRRORED_GEOMETRY]
    assert calibrator.correct_estimate(Estimate(0, np.zeros(3), np.eye(3), ""), aligned) is None


@pytest.mark.parametrize("has_cir", [False, True])
@pytest.mark.parametrize("offset_s", [-0.73, 0.73])
def test_retiming_joins_each_measurement_with_the_odometry_of_its_instant(offset_s, has_cir):
    history, retimer, retimed = OdometryHistory(), Retimer(offset_s), []
    for snapshot in make_snapshots(0, 4, route=lambda t: np.array([t, 0.0, 0.0])):
        cir = Cir(snapshot.time_s, ("p",), np.zeros(1), np.zeros((1, 1))) if has_cir else None
        snapshot = Snapshot(snapshot.time_s, snapshot.reports, cir, snapshot.odom_from_base)
        history.add_snapshot(snapshot)
        retimed.append(retimer.retime_snapshot(snapshot, history))
    assert (np.diff([snapshot.time_s for snapshot in retimed]) > 0).all()
    for snapshot in retimed[10:]:
        (report,) = snapshot.reports
        motion_m = 0 if report.base_motion is None else report.base_motion[0]
        assert snapshot.odom_from_base[0] + motion_m == pytest.approx(report.measurement.time_s)
        assert math.remainder(report.measurement.time_s + offset_s, 0.1) == pytest.approx(0)
        assert not has_cir or snapshot.cir.time_s == snapshot.time_s


def test_a_small_offset_is_retimed_only_if_the_motion_model_misses_it():
    calibrator = ExtrinsicCalibrator()
    assert not calibrate(calibrator, make_snapshots(0, 50, offset_s=0.19))[0]
    calibrator.set_motion_model(MotionModel())
    assert calibrate(calibrator, make_snapshots(50, 51, offset_s=0.19))[0]
    assert calibrator.extrinsics.clock_offset_s == pytest.approx(0.19, abs=0.05)
