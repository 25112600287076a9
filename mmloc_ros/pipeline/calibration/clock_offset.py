"""The offset between the radio's clock and the odometry's, from the rotation that both measure.

Between two snapshots all azimuths rotate against the base's yaw. The likelihood of that common
rotation is evaluated at the odometry's rotation over the same interval, shifted by each offset.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.estimates import INTEGRITY_RISK, PROTECTION_NIS
from mmloc_ros.core.geometry import TAU, compute_norm, compute_relative_pose, wrap_angle
from mmloc_ros.pipeline.calibration.grid_posterior import GridPosterior, build_prior
from mmloc_ros.pipeline.calibration.odometry_history import OdometryHistory
from mmloc_ros.pipeline.calibration.scan_samples import ScanSample, pair_paths


@dataclass(frozen=True)
class ClockOffsetConfig:
    """The grid, the prior and the likelihood."""

    max_offset_s: float = 2.1
    """Just over the supported 2 s, so that the grid holds the whole posterior."""
    step_s: float = 0.02
    tolerance_s: float = 0.21
    """An error up to this is left to the motion model's linearized delay."""
    agreement_s: float = 0.11
    """A smaller error is also corrected if that delay misses it by more than this. The tracker
    may exclude a delayed odometry in turns, so that the delay gets no data."""
    nominal_width_s: float = 0.07
    fault_probability: float = 0.02
    fault_scale_s: float = 0.5
    """Of the prior's exponential tails: a small offset is more common than a large one."""
    reversed_probability: float = 0.002
    """That the azimuths and the odometry's yaw have opposite signs."""
    max_interval_s: float = 3.0
    parallax_rate_rad_s: float = 0.15
    """The typical azimuth rate due to translation, which counts as noise."""
    yaw_rate_rad_s: float = 1.0
    """The rate at which the base may turn outside the odometry's history."""
    outlier_probability: float = 0.01
    """That the odometry's rotation between two scans is wrong."""
    persistence_probability: float = 0.85
    """That an interval outside the odometry's history has the yaw rate of the nearest one in it."""


CONFIG = ClockOffsetConfig()

_STEP_COUNT = round(CONFIG.max_offset_s / CONFIG.step_s)
OFFSETS_S = CONFIG.step_s * np.arange(-_STEP_COUNT, _STEP_COUNT + 1)
_ROTATIONS_RAD = np.linspace(-np.pi, np.pi, 129)


@dataclass(frozen=True)
class _RotationLikelihood:
    """The likelihood of each of _ROTATIONS_RAD between two stamps; its mean is 1."""

    stamps_s: Floats
    likelihood: Floats

    def compute_mismatch(self, odometry: OdometryHistory, offset_s: float) -> float:
        """The likeliest rotation minus the odometry's, times the probability that they differ."""
        start_rad, stop_rad = odometry.interpolate_poses(self.stamps_s - offset_s)[:, 2]
        rotation_rad = wrap_angle(stop_rad - start_rad)
        outlier = CONFIG.outlier_probability * self.likelihood.max()
        probability = outlier / (outlier + np.interp(rotation_rad, _ROTATIONS_RAD, self.likelihood))
        mismatch_rad = wrap_angle(_ROTATIONS_RAD[self.likelihood.argmax()] - rotation_rad)
        return float(np.nan_to_num(probability * mismatch_rad))

    def evaluate_offsets(self, odometry: OdometryHistory) -> Floats:
        """The log likelihood (2, G) of OFFSETS_S, for equal and for opposite signs of rotation."""
        interval_s, stop_s = self.stamps_s[1] - self.stamps_s[0], self.stamps_s[1] - OFFSETS_S
        nearest_s = odometry.clip_times(odometry.clip_times(stop_s - interval_s) + interval_s)
        poses = odometry.interpolate_poses(np.r_[nearest_s - interval_s, nearest_s])
        start_rad, stop_rad = poses[:, 2].reshape(2, -1)
        rotation_rad = np.outer([1, -1], wrap_angle(stop_rad - start_rad))
        likelihood = np.nan_to_num(np.interp(rotation_rad, _ROTATIONS_RAD, self.likelihood), nan=1)
        weight = np.where(
            np.abs(nearest_s - stop_s) < CONFIG.step_s, 1, CONFIG.persistence_probability
        )
        likelihood = weight * likelihood + 1 - weight
        outlier = CONFIG.outlier_probability * self.likelihood.max()
        return np.asarray(np.log(outlier + likelihood))


class ClockOffsetEstimator:
    """`offset_s` is the offset in use: a report's stamp minus its time on the odometry's clock.

    It `is_confirmed` once the data has excluded all offsets outside the tolerance around it.
    """

    def __init__(self, stored_offset_s: float = 0.0) -> None:
        self.offset_s, self.is_confirmed = 0.0, False
        self.linearized_offset_s: float | None = None
        """What the motion model's delay adds to `offset_s`, once that is estimated."""
        prior = build_prior(
            _select_offsets(0.0, CONFIG.nominal_width_s),
            _select_offsets(stored_offset_s, CONFIG.nominal_width_s) & ~_select_offsets(0.0),
            np.exp(-np.abs(OFFSETS_S) / CONFIG.fault_scale_s),
            CONFIG.fault_probability,
        )
        reversed_prior = CONFIG.reversed_probability
        self._posterior = GridPosterior(prior, np.array([1 - reversed_prior, reversed_prior]))
        self._previous: ScanSample | None = None
        self._mismatch_rad = 0.0
        """A turn that the radio has seen recently, and the odometry may be yet to report."""
        self._pending: deque[_RotationLikelihood] = deque()

    @property
    def is_rotation_reversed(self) -> bool:
        """Whether the data refutes that the azimuths rotate against the odometry's yaw."""
        return bool(self._posterior.nuisance_probability[0] < INTEGRITY_RISK**2)

    def start_segment(self) -> None:
        """The stamps or the odometry have jumped, so that no earlier sample can be used."""
        self._previous = None
        self._pending.clear()

    def add_sample(self, sample: ScanSample, odometry: OdometryHistory, std_rad: float) -> None:
        """Update the posterior. `std_rad` is the standard deviation of an azimuth."""
        previous, self._previous = self._previous, sample
        if previous and (rotation := _estimate_rotation(previous, sample, std_rad)):
            self._pending.append(rotation)
        # An interval's evidence is final once the odometry covers it at all offsets.
        final, provisional = np.zeros((2, 2, len(OFFSETS_S)))
        while self._pending and self._pending[0].stamps_s[1] + CONFIG.max_offset_s <= sample.time_s:
            final += self._pending.popleft().evaluate_offsets(odometry)
        self._mismatch_rad = 0.0
        if not self._posterior.is_confirmed(_select_offsets(self.offset_s)):
            for rotation in self._pending:
                provisional += rotation.evaluate_offsets(odometry)
                self._mismatch_rad += rotation.compute_mismatch(odometry, self.offset_s)
        self._posterior.add_evidence(final, provisional)
        self.is_confirmed |= self._posterior.is_confirmed(_select_offsets(self.offset_s))

    @property
    def is_refuted(self) -> bool:
        """Whether the data refutes `offset_s`, and determines another offset."""
        posterior = self._posterior
        is_tolerated = _select_offsets(self.offset_s)
        if self.linearized_offset_s is not None:
            is_near = _select_offsets(self.offset_s, CONFIG.agreement_s)
            is_near |= _select_offsets(self.offset_s + self.linearized_offset_s, CONFIG.agreement_s)
            is_tolerated &= is_near
        if not posterior.is_refuted(is_tolerated):
            return False
        return posterior.is_accepted(_select_offsets(OFFSETS_S[posterior.probability.argmax()]))

    @property
    def is_probable(self) -> bool:
        """Whether the true offset is probably within the tolerance around `offset_s`."""
        return bool(self._posterior.probability[_select_offsets(self.offset_s)].sum() > 0.5)

    def adopt_estimate(self) -> None:
        """Replace `offset_s` by the posterior's mean around its mode; a small one by zero."""
        probability = self._posterior.probability
        is_near = _select_offsets(OFFSETS_S[probability.argmax()])
        offset_s = float(np.average(OFFSETS_S[is_near], weights=probability[is_near]))
        self.linearized_offset_s = None
        self.offset_s = offset_s if abs(offset_s) > CONFIG.nominal_width_s else 0.0

    def compute_covariance(self, odometry: OdometryHistory, time_s: float) -> Floats:
        """The covariance (3, 3) in the base frame at `time_s` that covers the other offsets.

        An offset moves the pose along the trajectory. Outside the odometry's history,
        the base may reach its recent peak speed. The protection level covers the shift that
        is exceeded with INTEGRITY_RISK.
        """
        is_other = ~_select_offsets(self.offset_s)
        probability = self._posterior.probability[is_other]
        if probability.sum() < INTEGRITY_RISK:
            return np.zeros((3, 3))
        lag_s = OFFSETS_S[is_other] - self.offset_s
        poses = odometry.interpolate_poses(odometry.clip_times(time_s - np.abs(np.r_[0, lag_s])))
        shifts = np.nan_to_num(compute_relative_pose(poses[0], poses[1:]))
        unknown_s = np.abs(time_s - lag_s - odometry.clip_times(time_s - lag_s))
        distance_m = np.maximum(compute_norm(shifts), unknown_s * odometry.compute_peak_speed())
        order = np.argsort(-distance_m)
        worst = order[np.argmax(probability[order].cumsum() >= INTEGRITY_RISK)]
        variance_m2 = max(probability @ distance_m**2, distance_m[worst] ** 2 / PROTECTION_NIS)
        rotation_rad = np.maximum(np.abs(shifts[:, 2]), unknown_s * CONFIG.yaw_rate_rad_s)
        yaw_variance = probability @ rotation_rad**2 + self._mismatch_rad**2 / PROTECTION_NIS
        return np.diag([variance_m2, variance_m2, yaw_variance])


def _select_offsets(centre_s: float, width_s: float = CONFIG.tolerance_s) -> Bools:
    return np.asarray(np.abs(OFFSETS_S - centre_s) <= width_s)


def _estimate_rotation(
    earlier: ScanSample, later: ScanSample, std_rad: float
) -> _RotationLikelihood | None:
    """The likelihood of the base's rotation between two samples; None if they say nothing."""
    interval_s = later.time_s - earlier.time_s
    all_pairs = [pair_paths(earlier.panels.get(name), scan) for name, scan in later.panels.items()]
    if interval_s > CONFIG.max_interval_s or not any(all_pairs):
        return None
    variance = 2 * std_rad**2 + (CONFIG.parallax_rate_rad_s * interval_s) ** 2
    log_likelihood = np.zeros(len(_ROTATIONS_RAD))
    for pairs in filter(None, all_pairs):
        residual_rad = np.abs(pairs.difference_rad + _ROTATIONS_RAD[:, None])
        residual_rad = np.minimum(residual_rad, TAU - residual_rad)
        log_likelihood += pairs.compute_log_likelihood(residual_rad, variance)
    likelihood = np.exp(log_likelihood - log_likelihood.max())
    stamps_s = np.array([earlier.time_s, later.time_s])
    return _RotationLikelihood(stamps_s, likelihood / likelihood.mean())
