"""The slip detector and the odometry monitor, on synthetic bearings."""

import numpy as np
import pytest

from mmloc_ros.core.estimates import compute_protection_level
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.odometry_monitor import OdometryMonitor, OdometryState
from mmloc_ros.estimation.pose_measurement import PoseMeasurement
from mmloc_ros.estimation.slip_detector import SlipDetector

DT_S, STD_RAD = 0.1, 0.07
COVARIANCE = np.diag([0.04, 0.04, 0.01]) ** 2
MOTION = MotionModel()


def measure_bearings(true_pose, errors_rad):
    """Bearings of points that surround the robot at 4 m, linearized at its true pose."""
    count = len(errors_rad)
    angle_rad = np.linspace(0, 2 * np.pi, count, endpoint=False)
    jacobian = np.column_stack([np.sin(angle_rad) / 4, -np.cos(angle_rad) / 4, -np.ones(count)])
    weight = np.full(count, STD_RAD**-2)
    return PoseMeasurement(true_pose, np.arange(count), errors_rad, weight, jacobian, count, 30.0)


def run_monitor(seed, true_velocity, odometry_velocity, point_count=12, drift_rad_s=0.0):
    """Return the monitor and its state at each step. Both velocities are (N, 3), with no turn."""
    rng, monitor, pose, states = np.random.default_rng(seed), OdometryMonitor(), np.zeros(3), []
    for index, (true, read) in enumerate(zip(true_velocity, odometry_velocity, strict=True)):
        pose = pose + DT_S * true
        monitor.add_increment(DT_S, DT_S * read, MOTION, is_stationary=not read.any())
        errors_rad = rng.normal(0, STD_RAD, point_count)
        errors_rad[3] += drift_rad_s * DT_S * index
        monitor.add_measurement(measure_bearings(pose, errors_rad), (pose, COVARIANCE), COVARIANCE)
        states.append(monitor.state)
    return monitor, np.array(states)


def create_velocities(count, forward):
    return np.tile([forward, 0.0, 0.0], (count, 1))


def test_detector_recovers_a_noiseless_slip_and_its_onset():
    detector, pose = SlipDetector(np.zeros(3), COVARIANCE), np.zeros(3)
    for index in range(50):
        pose = pose + np.array([DT_S * (0.5 if index < 20 else 0.2), 0, 0])
        detector.predict_state(np.array([0.05, 0, 0]), np.full(3, 1e-5), DT_S)
        detector.update_state(measure_bearings(pose, np.zeros(24)))
    slip = detector.estimate_slip()
    assert detector.log_odds > 10
    assert slip.pose == pytest.approx(pose, abs=0.03)
    assert slip.velocity_error == pytest.approx([-0.3, 0, 0], abs=0.03)
    assert 3 <= slip.duration_s <= 4
    assert slip.wheel_slip_probability > 0.9


def test_detector_takes_a_displacement_for_a_jump():
    detector = SlipDetector(np.zeros(3), COVARIANCE)
    for index in range(40):
        pose = np.array([0.05 * (index + 1), 0.6 if index >= 21 else 0.0, 0])
        detector.predict_state(np.array([0.05, 0, 0]), np.full(3, 1e-5), DT_S)
        detector.update_state(measure_bearings(pose, np.zeros(24)))
    slip = detector.estimate_slip()
    assert slip.jump_probability > 0.9
    assert slip.pose == pytest.approx(pose, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_sound_odometry_stays_trusted(seed):
    velocity = create_velocities(300, 0.5)
    assert not run_monitor(seed, velocity, velocity)[1].any()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("read_speed", "expected_state"), [(1.0, OdometryState.SLIPPING), (0, OdometryState.EXCLUDED)]
)
def test_fault_is_excluded_while_it_lasts(seed, read_speed, expected_state):
    true_velocity, odometry_velocity = create_velocities(220, 0.5), create_velocities(220, 0.5)
    odometry_velocity[50:150, 0] = read_speed
    _, states = run_monitor(seed, true_velocity, odometry_velocity)
    assert not states[:50].any()
    assert (states[70:150] == expected_state).all()
    assert states[-1] == OdometryState.TRUSTED


def test_one_drifting_point_does_not_exclude_the_odometry():
    velocity = create_velocities(40, 0.5)
    monitor, states = run_monitor(0, velocity, velocity, point_count=8, drift_rad_s=0.05)
    assert not states.any()
    assert monitor.fault is None


def test_fault_that_few_points_cannot_exclude_is_covered():
    monitor, states = run_monitor(0, create_velocities(40, 0), create_velocities(40, 0.5), 4)
    dead_reckoned = np.array([2.0, 0, 0])
    assert not states.any()
    assert compute_protection_level(monitor.cover_faults(dead_reckoned, COVARIANCE)) > 1.9
