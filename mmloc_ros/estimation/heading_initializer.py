"""Heading initialization: aligns recent odometry with position fixes, which have no heading."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.core.geometry import (
    compose_poses,
    compute_norm,
    fit_similarity_transform,
    rotate_vectors,
    transform_points,
)


@dataclass(frozen=True)
class HeadingInitializerConfig:
    """Thresholds of the alignment. Costs are squared Mahalanobis distances."""

    min_fix_count: int = 3
    max_fix_count: int = 30
    min_fix_spacing_m: float = 0.03
    """Fixes at one position repeat the same error, and do not constrain the heading."""
    odometry_std_m: float = 0.015
    odometry_drift_fraction: float = 0.02
    """Odometry error per metre from the centroid of the history, added to `odometry_std_m`."""
    max_fix_cost: float = 40.0
    """Bounds the influence of an outlier."""
    max_mean_cost: float = 6
    """Above this cost per fix, the oldest fix is dropped."""
    max_heading_std_rad: float = 0.15
    min_cost_margin: float = 16
    """Between the best alignment and any distinct one."""
    distinct_distance_m: float = 0.3
    distinct_heading_cosine: float = 0.9
    """Two alignments are distinct if they differ this much in position or in heading."""


CONFIG = HeadingInitializerConfig()


class _Alignment(NamedTuple):
    cost: float
    pose: Floats
    covariance: Floats


class HeadingInitializer:
    """Estimates the heading, and rejects mirror hypotheses, from a short history of fixes."""

    def __init__(self) -> None:
        self._dead_reckoned_pose: Floats = np.zeros(3)
        self._history: deque[tuple[Floats, PositionFix]] = deque(maxlen=CONFIG.max_fix_count)
        """Each fix, with the sensor's dead-reckoned position (2,) at its time."""

    def add_increment(self, increment: Floats | None) -> None:
        """Advance by an odometry increment (3,); None clears the history."""
        if increment is None:
            self.clear_history()
        elif self._history:
            self._dead_reckoned_pose = compose_poses(self._dead_reckoned_pose, increment)

    def clear_history(self) -> None:
        self._history.clear()

    def add_fix(self, fix: PositionFix, mount: Floats) -> tuple[Floats, Floats] | None:
        """The base's pose (3,) and covariance (3, 3) once the alignment is unambiguous."""
        xy = transform_points(self._dead_reckoned_pose, mount)
        if self._history and compute_norm(xy - self._history[-1][0]) < CONFIG.min_fix_spacing_m:
            return None
        self._history.append((xy, fix))
        if len(self._history) < CONFIG.min_fix_count:
            return None
        alignments = [
            self._fit_alignment(first_xy, last_xy)
            for first_xy in self._history[0][1].xy
            for last_xy in fix.xy
        ]
        cost, pose, covariance = min(alignments, key=lambda alignment: alignment.cost)
        alternative_cost = min(
            (other.cost for other in alignments if _are_distinct(other.pose, pose)), default=np.inf
        )
        if cost > CONFIG.max_mean_cost * len(self._history):
            self._history.popleft()
        elif (
            covariance[2, 2] < CONFIG.max_heading_std_rad**2
            and alternative_cost > cost + CONFIG.min_cost_margin
        ):
            self.clear_history()
            return pose, covariance
        return None

    def _fit_alignment(self, first_xy: Floats, last_xy: Floats) -> _Alignment:
        """Align the history, starting from one hypothesis (2,) each of its first and last fix."""
        path = np.array([xy for xy, _ in self._history])
        yaw_rad = fit_similarity_transform(path[[0, -1]], np.stack([first_xy, last_xy]))[0][2]
        predicted_xy = last_xy + rotate_vectors(path - path[-1], yaw_rad)
        nearest = [
            (fix, int(compute_norm(fix.xy - xy).argmin()))
            for (_, fix), xy in zip(self._history, predicted_xy, strict=True)
        ]
        measured_xy = np.array([fix.xy[index] for fix, index in nearest])
        fix_variance = np.array([np.trace(fix.covariance[index]) for fix, index in nearest]) / 2
        drift_m = CONFIG.odometry_drift_fraction * compute_norm(path - path.mean(axis=0))
        variance = fix_variance + (CONFIG.odometry_std_m + drift_m) ** 2

        map_from_odom = fit_similarity_transform(path, measured_xy, 1 / variance)[0]
        residual_m = compute_norm(transform_points(map_from_odom, path) - measured_xy)
        fix_cost = np.minimum(residual_m**2 / variance, CONFIG.max_fix_cost)
        log_weight_loss = sum(
            fix.log_weight.max() - fix.log_weight[index] for fix, index in nearest
        )

        centroid = np.average(path, axis=0, weights=1 / variance)
        yaw_variance = 2 / (compute_norm(path - centroid) ** 2 / variance).sum()
        lever_arm_m = compute_norm(self._dead_reckoned_pose[:2] - centroid)
        xy_variance = variance[-1] + yaw_variance * lever_arm_m**2
        return _Alignment(
            cost=float(fix_cost.sum() + 2 * log_weight_loss),
            pose=compose_poses(map_from_odom, self._dead_reckoned_pose),
            covariance=np.diag([xy_variance, xy_variance, yaw_variance]),
        )


def _are_distinct(pose: Floats, other_pose: Floats) -> bool:
    return bool(
        compute_norm(pose - other_pose) > CONFIG.distinct_distance_m
        or np.cos(pose[2] - other_pose[2]) < CONFIG.distinct_heading_cosine
    )
