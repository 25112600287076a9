"""Excludes odometry that the measurements contradict, and readmits it once it agrees again."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy.special import expit

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import INTEGRITY_RISK, MIN_COVERING_WEIGHT
from mmloc_ros.core.geometry import compute_norm, subtract_poses
from mmloc_ros.estimation.integrity import GaussianPose
from mmloc_ros.estimation.map_support import MapSupport
from mmloc_ros.estimation.motion_model import DELAY, MotionModel, correct_odometry
from mmloc_ros.estimation.pose_measurement import PoseMeasurement
from mmloc_ros.estimation.slip_detector import SlipDetector, SlipEstimate


@dataclass(frozen=True)
class OdometryMonitorConfig:
    """The model of sound odometry in an imperfect map, and the thresholds of the tests."""

    map_correlation_m: float = 6.0
    """Over this distance, the map's local error changes by the pose's standard deviation: it is
    the range of a typical map point."""
    bias_correlation_s: float = 2.0
    """The detector has no bias states. Their error counts as noise over the time to a detection."""
    rest_correlation_s: float = 10.0
    """At rest, the angle errors change as people and doors move."""
    slip_correlation_s: float = 4.0
    """In this time, the speed of a wheel slip changes by its own magnitude."""
    exclusion_log_odds: float = 3.0
    max_unsupported_probability: float = 0.05
    """Of a fault whose evidence is one map point, since an error of that point explains it too."""
    max_unchecked_probability: float = 0.002
    """Of a fault whose evidence is a map with no redundancy, in which any point may be wrong."""
    min_kind_probability: float = 0.9
    """Needed to take a fault for one kind, and not for the one that excludes more or less."""
    readmission_log_odds: float = -2.0
    min_agreement_s: float = 3.0


CONFIG = OdometryMonitorConfig()


class OdometryState(IntEnum):
    """How much of the odometry is excluded, in increasing order."""

    TRUSTED = 0
    SLIPPING = 1
    """The forward speed has an unknown offset."""
    EXCLUDED = 2


class OdometryMonitor:
    """Tests the odometry with a filter of its own. It never writes the tracker's.

    `fault` is the estimate at the latest exclusion, and `fault_age_s` the time since readmission.
    """

    def __init__(self) -> None:
        self.state = OdometryState.TRUSTED
        self.fault: SlipEstimate | None = None
        self.fault_age_s = math.inf
        self._detector: SlipDetector | None = None
        self._support = MapSupport()
        self._velocity: Floats | None = None
        self._distance_m = self._rest_s = self._elapsed_s = 0.0
        self._is_stationary, self._offset_fraction = False, 0.0

    @property
    def is_trusted(self) -> bool:
        return self.state is OdometryState.TRUSTED

    @property
    def is_excluded(self) -> bool:
        return self.state is OdometryState.EXCLUDED

    @property
    def slip_noise(self) -> float:
        """The variance per second, in m^2/s^2, of the forward speed's offset."""
        if self.fault is None or self.state is not OdometryState.SLIPPING:
            return 0.0
        mean_square = self.fault.velocity_error[0] ** 2 + self.fault.velocity_variance[0]
        return float(mean_square / CONFIG.slip_correlation_s)

    @property
    def onset_state(self) -> OdometryState:
        """What to exclude of the odometry from the latest fault's onset to its detection."""
        fault = self.fault
        is_wheel_slip = fault and fault.wheel_slip_probability > CONFIG.min_kind_probability
        return self.state if is_wheel_slip else OdometryState.EXCLUDED

    def restart_test(self) -> None:
        """The track has lost its continuity, so that the evidence so far is void."""
        self._detector = None

    def shift_pose(self, previous_pose: Floats, pose: Floats) -> None:
        """A new map has moved the tracked pose, which is no motion of the robot."""
        self._support.clear_points()
        if (detector := self._detector) is not None:
            shift = subtract_poses(pose, previous_pose)
            detector.pose = detector.pose + shift
            detector.covariance = detector.covariance + np.outer(shift, shift)

    def add_increment(
        self, dt_s: float, increment: Floats | None, motion_model: MotionModel, is_stationary: bool
    ) -> None:
        """Advance by an odometry increment (3,), or by None. A dt_s of NaN is a gap."""
        if dt_s > 0:
            self._elapsed_s += dt_s
            self.fault_age_s += dt_s if self.is_trusted else 0.0
        self._is_stationary = is_stationary
        previous_velocity = self._velocity
        self._velocity = None if increment is None else increment / dt_s
        if increment is None or self._detector is None:
            self._detector = None
            return
        moving_s = 0.0 if is_stationary else dt_s
        self._rest_s += dt_s - moving_s
        self._distance_m += float(compute_norm(increment))
        variance = motion_model.compute_increment_variance(increment, moving_s)
        change = None if previous_velocity is None else increment / dt_s - previous_velocity
        corrected, jacobian = correct_odometry(increment, moving_s, motion_model.bias, change)
        # The delay's error does not accumulate: it cancels when the velocity changes back.
        step_count = max(CONFIG.bias_correlation_s / dt_s, 1.0)
        jacobian[:, DELAY] /= math.sqrt(step_count)
        variance += step_count * (jacobian**2 @ motion_model.bias_variance)
        self._detector.predict_state(corrected, variance, dt_s)

    def add_measurement(
        self,
        measurement: PoseMeasurement,
        track: GaussianPose,
        total_covariance: Floats,
        constant_fraction: float = 0.0,
    ) -> SlipEstimate | None:
        """Test the odometry. If that changes `state` to a fault, return the state to continue from.

        `track` is the tracker's filter, and `total_covariance` (3, 3) adds the persistent errors.
        At rest, `constant_fraction` of the measurement's error variance repeats.
        """
        pose = track[0] if self._detector is None else self._detector.pose
        self._support.add_measurement(measurement, pose, self._elapsed_s)
        self._elapsed_s = 0.0
        detector = self._detector
        if detector is None:
            self._detector = SlipDetector(*track, is_fault_suspected=not self.is_trusted)
            self._distance_m = self._rest_s = self._offset_fraction = 0.0
            return None
        self._add_correlated_errors(detector, measurement, total_covariance, constant_fraction)
        detector.update_state(measurement)
        if detector.log_odds > CONFIG.exclusion_log_odds:
            slip = detector.estimate_slip()
            if self._support.supports_shift(slip.shift):
                return self._exclude_odometry(slip)
        has_agreed = detector.log_odds < CONFIG.readmission_log_odds
        if not self.is_trusted and has_agreed and detector.time_s >= CONFIG.min_agreement_s:
            self.state, self._detector = OdometryState.TRUSTED, None
        return None

    def cover_faults(self, pose: Floats, covariance: Floats) -> Floats:
        """The covariance (3, 3) of `pose`, widened to the solution for a fault not yet excluded."""
        detector = self._detector
        if detector is None or not self.is_trusted:
            return covariance
        probability, alternative = float(expit(detector.log_odds)), detector.pose
        if probability > INTEGRITY_RISK:
            slip = detector.estimate_slip()
            if not self._support.is_redundant:
                probability = min(probability, CONFIG.max_unchecked_probability)
            elif not self._support.supports_shift(slip.shift):
                probability = min(probability, CONFIG.max_unsupported_probability)
            # That solution's own error may exceed its bound with the risk over its probability.
            weight = 1 - math.log(probability) / math.log(INTEGRITY_RISK)
            alternative, covariance = slip.pose, covariance + weight * slip.covariance
        shift = subtract_poses(alternative, pose)
        weight = max(probability, MIN_COVERING_WEIGHT)
        return np.asarray(covariance + weight * np.outer(shift, shift))

    def _add_correlated_errors(
        self,
        detector: SlipDetector,
        measurement: PoseMeasurement,
        total_covariance: Floats,
        constant_fraction: float,
    ) -> None:
        """Errors that successive measurements share are process noise of the pose they indicate."""
        if self.is_trusted:  # Otherwise total_covariance is mostly due to the exclusion itself.
            weight = self._distance_m / CONFIG.map_correlation_m
            detector.covariance = detector.covariance + weight * total_covariance
        # The error that repeats at rest is an offset, which begins and ends with the rest.
        weight = max(constant_fraction - self._offset_fraction, 0.0)
        self._offset_fraction += weight
        weight += self._offset_fraction * self._rest_s / CONFIG.rest_correlation_s
        if not self._is_stationary:
            weight, self._offset_fraction = self._offset_fraction, 0.0
        if weight:
            detector.covariance = detector.covariance + weight * measurement.compute_covariance()
        self._distance_m = self._rest_s = 0.0

    def _exclude_odometry(self, slip: SlipEstimate) -> SlipEstimate | None:
        self._detector = None
        probability = 1 - slip.wheel_slip_probability - slip.jump_probability
        state = OdometryState.SLIPPING
        if probability > CONFIG.min_kind_probability or self._is_stationary:
            state = OdometryState.EXCLUDED
        if state is self.state:
            return None
        self.state, self.fault, self.fault_age_s = state, slip, 0.0
        return slip
