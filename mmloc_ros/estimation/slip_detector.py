"""A Bayesian test for an error of the odometry, with unknown onset and magnitude.

A Kalman filter of the pose trusts the odometry. A fault f since some onset makes that filter's
error G f, where the signature G follows the filter's own recursion (Willsky and Jones, 1976). One
filter and a signature for each hypothesis therefore replace a bank of filters.
"""

import math
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import build_rotation_matrix, subtract_poses
from mmloc_ros.estimation.pose_measurement import PoseMeasurement


@dataclass(frozen=True)
class SlipDetectorConfig:
    """The three kinds of fault, by their forward, lateral and yaw errors, and their prior."""

    onset_interval_s: float = 0.25
    onset_count: int = 24
    mean_time_between_faults_s: float = 3600.0
    max_acceleration: float = 3.0
    """In m/s^2. Wheels that gain or lose speed faster than this have probably lost their grip."""
    discontinuity_odds: float = 0.02
    """Of a fault that begins with such a change of speed."""
    wheel_slip_std: tuple[float, float, float] = (0.3, 0.02, 0.005)
    """In m/s and rad/s."""
    velocity_std: tuple[float, float, float] = (0.7, 0.7, 0.7)
    """In m/s and rad/s, of a frozen reading or a robot that is being pushed."""
    jump_std: tuple[float, float, float] = (0.7, 0.7, 0.1)
    """In m and rad, of a displacement that is over at once."""


CONFIG = SlipDetectorConfig()
_FAULT_STDS = np.array([CONFIG.wheel_slip_std, CONFIG.velocity_std, CONFIG.jump_std])
_IS_JUMP = np.array([False, False, True])[:, None, None]
_IDENTITY = np.eye(3)
_FAULT_SCALES = _FAULT_STDS[:, None] * _IDENTITY
"""Each kind's fault (K, 3, 3) per unit of a standard normal variable."""
_VELOCITY_SCALES = np.where(_IS_JUMP, 0.0, _FAULT_SCALES)


@dataclass(frozen=True)
class SlipEstimate:
    """The state given a fault, as the moments of the mixture of all hypotheses.

    pose (3,), covariance (3, 3): in the map frame. shift (3,): from the pose with no fault.
    velocity (3,): in the base frame. velocity_error (3,), velocity_variance (3,): of that velocity
    minus the odometry's.
    duration_s: the time since the earliest plausible onset.
    wheel_slip_probability, jump_probability: of these two kinds of fault.
    """

    pose: Floats
    covariance: Floats
    shift: Floats
    velocity: Floats
    velocity_error: Floats
    velocity_variance: Floats
    duration_s: float
    wheel_slip_probability: float
    jump_probability: float


class SlipDetector:
    """`log_odds` is the posterior of a fault that began within the last `onset_count` onsets."""

    def __init__(self, pose: Floats, covariance: Floats, is_fault_suspected: bool = False) -> None:
        """If `is_fault_suspected`, a velocity error from the start is as likely as none."""
        self.pose, self.covariance = pose, covariance
        self.log_odds, self.time_s = -math.inf, 0.0
        shape = CONFIG.onset_count, len(_FAULT_STDS)
        self._signatures, self._information = np.zeros((2, *shape, 3, 3))
        self._scores = np.zeros((*shape, 3))
        self._prior_log_odds = np.full(shape, -np.inf)
        self._onset_times_s = np.full(CONFIG.onset_count, -np.inf)
        self._is_fault_suspected = is_fault_suspected
        self._newest_index = 0
        self._odometry_velocity: Floats = np.zeros(3)

    def predict_state(self, increment: Floats, variance: Floats, dt_s: float) -> None:
        """Propagate by a bias-corrected increment (3,) with its variance (3,)."""
        rotation = build_rotation_matrix(self.pose[2])
        change_m = abs(increment[0] - self._odometry_velocity[0] * dt_s)
        max_change_m = max(CONFIG.max_acceleration * dt_s**2, 3 * math.sqrt(2 * variance[0]))
        if not self.time_s and self._is_fault_suspected:
            self._add_onset(rotation, dt_s, velocity_odds=1.0)
        elif self.time_s and change_m > max_change_m:
            self._add_onset(rotation, dt_s, CONFIG.discontinuity_odds)
        elif self.time_s - self._onset_times_s[self._newest_index] >= CONFIG.onset_interval_s:
            self._add_onset(rotation, dt_s)
        self.time_s += dt_s
        self._odometry_velocity = increment / dt_s
        displacement, transition = rotation @ increment, _IDENTITY.copy()
        transition[0, 2], transition[1, 2] = -displacement[1], displacement[0]
        self.pose = subtract_poses(self.pose, -displacement)
        noise = (rotation * variance) @ rotation.T
        self.covariance = transition @ self.covariance @ transition.T + noise
        self._signatures = transition @ self._signatures + rotation @ _VELOCITY_SCALES * dt_s

    def update_state(self, measurement: PoseMeasurement) -> None:
        shrinkage = np.linalg.inv(_IDENTITY + measurement.information @ self.covariance)
        score = shrinkage @ measurement.compute_score(self.pose)
        weighted_signatures = shrinkage @ measurement.information @ self._signatures
        self._scores += score @ self._signatures
        self._information += self._signatures.swapaxes(2, 3) @ weighted_signatures
        self._signatures -= self.covariance @ weighted_signatures
        self.pose = self.pose + self.covariance @ score
        self.covariance = self.covariance @ shrinkage
        self.log_odds = float(np.logaddexp.reduce(self._solve_hypotheses()[0], axis=None))

    def estimate_slip(self) -> SlipEstimate:
        """Needs an earlier `predict_state`."""
        log_odds, faults, information = self._solve_hypotheses()
        weight = np.exp(log_odds - np.logaddexp.reduce(log_odds, axis=None))
        # The shift and the velocity error, as one linear function (N, K, 6, 3) of the fault.
        velocity_scales = np.broadcast_to(_VELOCITY_SCALES, self._signatures.shape)
        jacobian = np.concatenate([self._signatures, velocity_scales], axis=2)
        means = jacobian @ faults
        mean = np.tensordot(weight, means, 2)
        covariances = jacobian @ np.linalg.solve(information, jacobian.swapaxes(2, 3))
        covariance = np.tensordot(
            weight, covariances + (means - mean) * (means - mean).swapaxes(2, 3), 2
        )
        is_plausible = weight.max(axis=1) >= weight.max() / CONFIG.onset_count
        wheel_slip_probability, _, jump_probability = weight.sum(axis=0).tolist()
        return SlipEstimate(
            pose=subtract_poses(self.pose, -mean[:3, 0]),
            covariance=self.covariance + covariance[:3, :3],
            shift=mean[:3, 0],
            velocity=self._odometry_velocity + mean[3:, 0],
            velocity_error=mean[3:, 0],
            velocity_variance=covariance.diagonal()[3:],
            duration_s=self.time_s - float(self._onset_times_s[is_plausible].min()),
            wheel_slip_probability=wheel_slip_probability,
            jump_probability=jump_probability,
        )

    def _add_onset(self, rotation: Floats, dt_s: float, velocity_odds: float = 0.0) -> None:
        """Replace the oldest onset by one now, with `velocity_odds` more for a velocity error."""
        index = self._newest_index = (self._newest_index + 1) % CONFIG.onset_count
        self._signatures[index] = rotation @ (_FAULT_SCALES - _VELOCITY_SCALES)
        self._information[index] = self._scores[index] = 0
        odds = max(dt_s, CONFIG.onset_interval_s) / CONFIG.mean_time_between_faults_s
        added_odds = np.where(_IS_JUMP.ravel(), 0.0, velocity_odds / 2)
        self._prior_log_odds[index] = np.log(odds / len(_FAULT_STDS) + added_odds)
        self._onset_times_s[index] = self.time_s

    def _solve_hypotheses(self) -> tuple[Floats, Floats, Floats]:
        """By onset and kind: log odds (N, K), normalized fault (N, K, 3, 1) and its information."""
        information, scores = self._information + _IDENTITY, self._scores[..., None]
        faults = np.linalg.solve(information, scores)
        log_determinant = np.linalg.slogdet(information)[1]
        log_bayes_factor = ((scores * faults).sum(axis=(2, 3)) - log_determinant) / 2
        return self._prior_log_odds + log_bayes_factor, faults, information
