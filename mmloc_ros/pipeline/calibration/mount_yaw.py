"""The error of a mount's yaw, of any size, from the focus of expansion of the azimuths.

With the base's rotation removed, a path at the angle a from the direction of travel moves away
from it by distance * sin(a) / range. The odometry gives that direction in the base frame.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import (
    compose_poses,
    compute_norm,
    compute_relative_pose,
    to_angle,
    wrap_angle,
)
from mmloc_ros.pipeline.calibration.grid_posterior import GridPosterior, build_prior
from mmloc_ros.pipeline.calibration.scan_samples import PanelScan, PathPairs, pair_paths


@dataclass(frozen=True)
class MountYawConfig:
    """The grid, the prior and the likelihood."""

    grid_count: int = 36
    tolerance_rad: float = float(np.radians(21))
    """An error up to this is left to the motion model's angle between heading and travel."""
    fault_probability: float = 0.002
    """The heading's standard deviation is then 5 degrees before the robot has moved."""
    common_fault_probability: float = 0.5
    """That a panel's error is that of all panels."""
    typical_ranges_m: tuple[float, ...] = (2.0, 4.0, 8.0, 16.0, 32.0)
    """The hypotheses of the anchors' range, which depends on the site."""
    relative_parallax_std: float = 0.5
    """The spread of the anchors' inverse ranges around the typical one."""
    min_baseline_m: float = 0.25
    max_baseline_m: float = 1.2
    max_rotation_rad: float = 1.0
    min_spacing_m: float = 0.15
    """Between two samples, since a stationary robot repeats its errors."""
    max_sample_count: int = 12
    slip_probability: float = 0.1
    """That the base did not move although the odometry did."""
    evidence_weight: float = 0.5
    """Each scan is in two pairs, so that their errors are correlated."""


CONFIG = MountYawConfig()

ERRORS_RAD = wrap_angle(np.linspace(0, 2 * np.pi, CONFIG.grid_count, endpoint=False))


class MountYawEstimator:
    """For one panel. `error_rad` is the correction in use: the true yaw minus the stated one.

    It `is_confirmed` once the data has excluded all errors far from it. `heading_variance` is
    that due to the errors outside the tolerance.
    """

    def __init__(self, stored_error_rad: float = 0.0) -> None:
        self.error_rad, self.is_confirmed = 0.0, False
        is_nominal = _select_errors(0.0)
        self._prior = build_prior(
            _select_errors(0.0, 0.1),
            _select_errors(stored_error_rad, 0.5) & ~is_nominal,
            np.ones(CONFIG.grid_count),
            CONFIG.fault_probability,
        )
        self._samples: deque[tuple[Floats, PanelScan]] = deque(maxlen=CONFIG.max_sample_count)
        range_count = len(CONFIG.typical_ranges_m)
        self._posterior = GridPosterior(self._prior, np.full(range_count, 1 / range_count))
        self._update_variance()

    def start_segment(self) -> None:
        """The odometry has jumped, so that no earlier sample can be used."""
        self._samples.clear()

    def add_scan(
        self, scan: PanelScan, odom_from_base: Floats, mount: Floats, std_rad: float
    ) -> None:
        """Update the posterior. `std_rad` is the standard deviation of an azimuth."""
        pose = compose_poses(odom_from_base, np.r_[mount[:2], 0])
        samples = self._samples
        if samples and compute_norm(pose - samples[-1][0]) < CONFIG.min_spacing_m:
            return
        samples.append((pose, scan))
        earlier_poses = compute_relative_pose(pose, np.array([pose for pose, _ in samples]))
        baseline_m = compute_norm(earlier_poses)
        is_usable = (CONFIG.min_baseline_m <= baseline_m) & (baseline_m <= CONFIG.max_baseline_m)
        is_usable &= np.abs(earlier_poses[:, 2]) <= CONFIG.max_rotation_rad
        index = int(np.argmax(np.where(is_usable, baseline_m, 0)))
        if is_usable[index] and (pairs := pair_paths(samples[index][1], scan)):
            log_likelihood = _compute_log_likelihood(pairs, earlier_poses[index], std_rad)
            self._posterior.add_evidence(CONFIG.evidence_weight * log_likelihood)
            self.is_confirmed |= self._posterior.is_confirmed(_select_errors(self.error_rad, 2))
            self._update_variance()

    @property
    def is_refuted(self) -> bool:
        """Whether the data refutes `error_rad`, and determines another error."""
        posterior = self._posterior
        if not posterior.is_refuted(_select_errors(self.error_rad)):
            return False
        return posterior.is_accepted(_select_errors(ERRORS_RAD[posterior.probability.argmax()]))

    @property
    def is_improbable(self) -> bool:
        """Whether the true error is very probably outside the tolerance around `error_rad`."""
        return self._posterior.is_accepted(~_select_errors(self.error_rad))

    def compute_likelihood_ratio(self) -> Floats:
        """The likelihood (G,) of each error, over that of the prior."""
        likelihood = self._posterior.compute_likelihood()
        return np.asarray(likelihood / (likelihood @ self._prior))

    def set_shared_evidence(self, likelihood_ratio: Floats) -> None:
        """The other panels' likelihood ratio (G,), which counts for a common error."""
        weight = CONFIG.common_fault_probability
        self._posterior.add_evidence(0.0, np.log(1 - weight + weight * likelihood_ratio))
        self._update_variance()

    def adopt_estimate(self) -> None:
        """Replace `error_rad` by the posterior's circular mean; a small one by zero."""
        error_rad = float(np.angle(self._posterior.probability @ np.exp(1j * ERRORS_RAD)))
        self.error_rad = error_rad if abs(error_rad) > CONFIG.tolerance_rad / 2 else 0.0
        self._update_variance()

    def _update_variance(self) -> None:
        is_other = ~_select_errors(self.error_rad)
        distance_rad = wrap_angle(ERRORS_RAD[is_other] - self.error_rad)
        self.heading_variance = float(self._posterior.probability[is_other] @ distance_rad**2)


def share_evidence(estimators: list[MountYawEstimator]) -> None:
    """Give each panel's estimator the evidence of the others."""
    if len(estimators) < 2:
        return
    ratios = np.array([estimator.compute_likelihood_ratio() for estimator in estimators])
    for index, estimator in enumerate(estimators):
        estimator.set_shared_evidence(np.delete(ratios, index, axis=0).prod(axis=0))


def _select_errors(centre_rad: float, tolerance_count: float = 1) -> Bools:
    distance_rad = np.abs(wrap_angle(ERRORS_RAD - centre_rad))
    return np.asarray(distance_rad <= tolerance_count * CONFIG.tolerance_rad)


def _compute_log_likelihood(pairs: PathPairs, earlier_pose: Floats, std_rad: float) -> Floats:
    """For each typical range and each error (R, G). `earlier_pose` is relative to the later one."""
    parallax_rad = wrap_angle(pairs.difference_rad - earlier_pose[2])
    # The mean of the two azimuths removes the second-order term of the parallax.
    angle_rad = pairs.azimuth_rad - parallax_rad / 2 - to_angle(-earlier_pose[:2])
    relative_baseline = compute_norm(earlier_pose) / np.array(CONFIG.typical_ranges_m)
    expected_rad = relative_baseline[:, None, None] * np.sin(angle_rad + ERRORS_RAD[:, None])
    variance = 2 * std_rad**2 + (CONFIG.relative_parallax_std * expected_rad) ** 2
    moving = pairs.compute_log_likelihood(parallax_rad - expected_rad, variance)
    stationary = pairs.compute_log_likelihood(parallax_rad, 2 * std_rad**2)
    return np.asarray(np.logaddexp(moving, stationary + np.log(CONFIG.slip_probability)))
