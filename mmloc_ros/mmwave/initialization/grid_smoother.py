"""A coarse trajectory without odometry or a map, from a hidden Markov model over G grid cells.

Each surveyed access point's strongest detection is either line of sight (LOS), and then fits in
azimuth and power, or a reflection (NLOS), which is weaker and has a uniform azimuth. Power gives
only a coarse range, and is used here to tell the two apart.
"""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import TAU, compose_poses, compute_norm, invert_pose, to_angle
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.visibility_grid import Grid
from mmloc_ros.mmwave.sensor.detections import DetectionBatch


@dataclass(frozen=True)
class GridSmootherConfig:
    """The observation and transition models, and the limits on an accepted pose."""

    max_access_point_count: int = 6
    los_probability: float = 0.75
    yaw_difference_std_rad: float = 0.14
    fading_std_db: float = 2.8
    reflection_loss_db: float = 10.0
    reflection_loss_std_db: float = 5.0
    min_range_m: float = 0.5
    median_range_limits_m: tuple[float, float] = (1.5, 25.0)
    """The median ranges that are searched to find the transmitters' gain."""
    median_range_count: int = 17
    gain_sample_count: int = 20
    batch_size: int = 25
    speed_std_m_s: float = 1.2
    min_step_std_cells: float = 0.6
    jump_probability: float = 1e-4
    keyframes_per_step: int = 3
    max_position_std_m: float = 1.2
    min_los_count: int = 2
    max_independent_position_std_m: float = 2.4
    """This and min_independent_los_count apply if the keyframes are not a trajectory."""
    min_independent_los_count: int = 3
    pose_prior_std_m: float = 1.5


CONFIG = GridSmootherConfig()


def estimate_coarse_trajectory(keyframes: Keyframes, surveyed_xy: Floats, grid: Grid) -> Keyframes:
    """Return keyframes with weak pose priors, and with a pose where it is unambiguous.

    surveyed_xy (A, 2) is NaN for the access points that are not surveyed.
    """
    detections = keyframes.detections.merge_scans()
    has_detection = detections.is_valid[:, :, 0]
    is_detected = has_detection & np.isfinite(surveyed_xy[: has_detection.shape[1], 0])
    count = min(CONFIG.max_access_point_count, is_detected.any(axis=0).sum())
    access_points = np.argsort(-is_detected.sum(axis=0), kind="stable")[:count]
    if len(access_points) < 2:
        return keyframes.replace_rows(slice(None), has_pose=False)
    offsets = surveyed_xy[access_points, None] - grid.centres
    model = _ObservationModel(detections, is_detected, access_points, offsets)
    gain_db = model.estimate_gain_db()
    starts = range(0, len(keyframes), CONFIG.batch_size)
    likelihood = np.concatenate(
        [model.compute_likelihood(slice(i, i + CONFIG.batch_size), gain_db) for i in starts]
    )

    posterior, log_evidence = _run_forward_backward(likelihood, keyframes.dt_s, grid)
    dt_s = keyframes.dt_s
    max_std_m, min_los_count = CONFIG.max_position_std_m, CONFIG.min_los_count
    independent_log_evidence = np.log(likelihood.mean(axis=1)).sum()
    if independent_log_evidence > log_evidence:
        posterior = likelihood / likelihood.sum(axis=1, keepdims=True)
        dt_s = np.full(len(keyframes), np.nan)
        max_std_m = CONFIG.max_independent_position_std_m
        min_los_count = CONFIG.min_independent_los_count

    xy = posterior @ grid.centres
    variance_m2 = posterior @ compute_norm(grid.centres) ** 2 - compute_norm(xy) ** 2
    yaw_rad, los_count = model.estimate_yaw(grid.get_cell_indices(xy), gain_db)
    poses = compose_poses(np.column_stack([xy, yaw_rad]), invert_pose(detections.mount))
    return keyframes.replace_rows(
        slice(None),
        poses=poses,
        has_pose=(np.sqrt(np.maximum(variance_m2, 0)) < max_std_m) & (los_count >= min_los_count),
        prior_poses=poses,
        prior_information=np.diag([1.0, 1.0, 0.0]) / CONFIG.pose_prior_std_m**2,
        dt_s=dt_s,
    )


class _ObservationModel:
    """The strongest detections (N, A), against each cell's directions and path losses (A, G)."""

    def __init__(
        self, detections: DetectionBatch, is_detected: Bools, access_points: Ints, offsets: Floats
    ) -> None:
        """offsets (A, G, 2) lead from each cell to each of access_points (A,)."""
        range_m = np.maximum(compute_norm(offsets), CONFIG.min_range_m)
        self._is_detected = is_detected[:, access_points, None]
        self._azimuth_rad = detections.azimuth_rad[:, access_points, :1].astype(np.float32)
        self._power_db = detections.power_db[:, access_points, :1].astype(np.float32)
        self._direction_rad = to_angle(offsets).astype(np.float32)
        self._path_loss_db = (20 * np.log10(range_m)).astype(np.float32)

    def estimate_gain_db(self) -> float:
        """Return the maximum-likelihood power at 1 m, common to all access points."""
        power_db = self._power_db[self._is_detected & np.isfinite(self._power_db)]
        if not len(power_db):
            return 0.0
        ranges_m = np.geomspace(*CONFIG.median_range_limits_m, CONFIG.median_range_count)
        gains_db = np.median(power_db) + 20 * np.log10(ranges_m)
        rows = slice(None, None, 1 + len(self._is_detected) // CONFIG.gain_sample_count)
        log_likelihoods = [
            np.log(self.compute_likelihood(rows, float(gain_db)).mean(axis=1)).sum()
            for gain_db in gains_db
        ]
        return float(gains_db[np.argmax(log_likelihoods)])

    def compute_likelihood(self, rows: slice, gain_db: float) -> Floats:
        """Return the likelihood (N, G), summed over the first LOS path, which sets the yaw."""
        excess_db = self._power_db[rows] + self._path_loss_db - gain_db
        los, nlos = _compute_power_likelihoods(self._is_detected[rows], excess_db)
        yaw_rad = self._direction_rad - self._azimuth_rad[rows]
        total = nlos.prod(axis=1)
        for first in range(yaw_rad.shape[1]):
            ratio = _compute_yaw_likelihood_ratio(yaw_rad[:, first + 1 :] - yaw_rad[:, first, None])
            remainder = (los[:, first + 1 :] * ratio + nlos[:, first + 1 :]).prod(axis=1)
            total += nlos[:, :first].prod(axis=1) * los[:, first] * remainder
        return np.asarray(total.astype(float) + 1e-30)

    def estimate_yaw(self, cells: Ints, gain_db: float) -> tuple[Floats, Ints]:
        """Return the yaw (N,) at cells (N,), and the number of LOS paths that agree with it."""
        excess_db = self._power_db + self._path_loss_db.T[cells, :, None] - gain_db
        los, nlos = _compute_power_likelihoods(self._is_detected, excess_db)
        yaw_rad = self._direction_rad.T[cells, :, None] - self._azimuth_rad
        odds = los / nlos * _compute_yaw_likelihood_ratio(yaw_rad - yaw_rad.transpose(0, 2, 1))
        reference = np.log1p(odds).sum(axis=1).argmax(axis=1)
        odds = odds[np.arange(len(reference)), :, reference]
        los_probability = odds / (1 + odds)
        resultant = (los_probability * np.exp(1j * yaw_rad[..., 0])).sum(axis=1)
        return np.angle(resultant), (los_probability > 0.5).sum(axis=1)


def _compute_power_likelihoods(is_detected: Bools, excess_db: Floats) -> tuple[Floats, Floats]:
    """Return the LOS and NLOS likelihoods, times their priors, of powers above free space."""
    los = np.exp(-0.5 * (excess_db / CONFIG.fading_std_db) ** 2)
    nlos_std_db = CONFIG.reflection_loss_std_db
    nlos = np.exp(-0.5 * ((excess_db + CONFIG.reflection_loss_db) / nlos_std_db) ** 2)
    nlos = nlos * (CONFIG.fading_std_db / nlos_std_db) + 1e-3
    return (
        np.where(is_detected, CONFIG.los_probability * np.nan_to_num(los, nan=1.0), 0),
        (1 - CONFIG.los_probability) * np.nan_to_num(nlos, nan=1.0),
    )


def _compute_yaw_likelihood_ratio(difference_rad: Floats) -> Floats:
    """Return the von Mises density of a yaw difference, over the uniform density."""
    std_rad = CONFIG.yaw_difference_std_rad
    return np.asarray(np.exp((np.cos(difference_rad) - 1) / std_rad**2) * (TAU**0.5 / std_rad))


def _run_forward_backward(likelihood: Floats, dt_s: Floats, grid: Grid) -> tuple[Floats, float]:
    """Return the smoothed posterior (N, G) for likelihood (N, G), and the log evidence."""
    stride = CONFIG.keyframes_per_step
    step_s = stride * float(np.median(dt_s[np.isfinite(dt_s)])) if np.isfinite(dt_s).any() else 1.0
    step_std_m = max(CONFIG.speed_std_m_s * step_s, CONFIG.min_step_std_cells * grid.cell_m)
    x_kernel, y_kernel = (
        kernel / kernel.sum(axis=1).max() for kernel in grid.build_gaussian_kernel(step_std_m)
    )
    step_likelihoods = np.multiply.reduceat(likelihood, np.arange(0, len(likelihood), stride))
    step_count, cell_count = step_likelihoods.shape

    def apply_transition(belief: Floats) -> Floats:
        diffused = x_kernel @ belief.reshape(grid.columns, -1) @ y_kernel
        return np.asarray(diffused.ravel() + CONFIG.jump_probability / cell_count)

    posterior = np.empty_like(step_likelihoods)
    log_evidence = 0.0
    forward: Floats = np.full(cell_count, 1 / cell_count)
    for step in range(step_count):
        forward = apply_transition(forward) * step_likelihoods[step]
        log_evidence += float(np.log(forward.sum()))
        forward = forward / forward.sum()
        posterior[step] = forward
    backward: Floats = np.ones(cell_count)
    for step in range(step_count - 1, 0, -1):
        backward = backward * step_likelihoods[step]
        backward = apply_transition(backward / backward.sum())
        posterior[step - 1] *= backward
    posterior /= posterior.sum(axis=1, keepdims=True)
    return posterior[np.arange(len(likelihood)) // stride], log_evidence
