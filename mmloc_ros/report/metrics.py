"""Accuracy, consistency, availability and integrity of pose estimates against ground truth."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core import geometry
from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import (
    UNKNOWN_YAW_VARIANCE,
    Estimate,
    Trajectory,
    compute_protection_level,
)
from mmloc_ros.core.measurements import Measurement, Odometry
from mmloc_ros.core.settings import ALERT_LIMIT_M, check_names
from mmloc_ros.io.poses import PoseFile
from mmloc_ros.report.text_table import align_columns

ALIGNMENTS = ("none", "rigid", "scale")

ELLIPSE_95 = -2 * math.log(0.05)
"""The 95% quantile of the chi-squared distribution with two degrees of freedom."""

MAX_POSE_AGE_S = 0.5
"""A pose counts as available for this long after its stamp."""

MISLEADING_DISTANCE_M = 0.5
MISLEADING_YAW_RAD = math.radians(20)
MISLEADING_STANDARD_DEVIATIONS = 5.0

_TIME_TOLERANCE_S = 1e-6

_COLUMNS = {
    "poses": ("poses", "{:d}"),
    "median_m": ("median", "{:.4f} m"),
    "rmse_m": ("RMSE", "{:.4f} m"),
    "p95_m": ("95%", "{:.4f} m"),
    "max_m": ("max", "{:.4f} m"),
    "under_1m": ("under 1 m", "{:.1%}"),
    "yaw_median_deg": ("heading", "{:.2f} deg"),
    "in_95_ellipse": ("in ellipse", "{:.1%}"),
    "availability": ("availability", "{:.1%}"),
    "mean_nees": ("NEES", "{:.2f}"),
    "misleading": ("misleading", "{:d}"),
    "hazardous": ("hazardous", "{:d}"),
}
"""The column title and the format of each key of a summary."""


@dataclass(frozen=True)
class Errors:
    """The aligned estimates that have ground truth: poses (N, 3), and errors and flags (N,).

    `nees` is the normalized estimation error squared of the position. It is NaN
    for a pose with no covariance, and `yaw_rad` is NaN for a pose with no heading.
    """

    time_s: Floats
    poses: Floats
    true_poses: Floats
    distance_m: Floats
    yaw_rad: Floats
    nees: Floats
    is_misleading: Bools
    is_hazardous: Bools
    availability: float
    truth_from_map: Floats
    scale: float

    def summary(self) -> dict[str, float]:
        """Summary statistics. Fractions are from 0 to 1; a statistic with no data is NaN."""
        distance_m = self.distance_m
        yaw_deg = np.degrees(np.abs(self.yaw_rad[np.isfinite(self.yaw_rad)]))
        nees = self.nees[~np.isnan(self.nees)]
        return {
            "poses": len(distance_m),
            "median_m": float(np.median(distance_m)),
            "rmse_m": float(np.sqrt(np.mean(distance_m**2))),
            "p95_m": float(np.percentile(distance_m, 95)),
            "max_m": float(distance_m.max()),
            "under_1m": float(np.mean(distance_m < 1)),
            "yaw_median_deg": float(np.median(yaw_deg)) if len(yaw_deg) else math.nan,
            "in_95_ellipse": float(np.mean(nees <= ELLIPSE_95)) if len(nees) else math.nan,
            "availability": self.availability,
            "mean_nees": float(nees.mean()) if len(nees) else math.nan,
            "misleading": int(self.is_misleading.sum()) if len(nees) else math.nan,
            "hazardous": int(self.is_hazardous.sum()),
        }


def stack_estimates(estimates: Iterable[Estimate]) -> PoseFile:
    """Convert estimates to arrays."""
    rows = list(estimates)
    return PoseFile(
        time_s=np.array([estimate.time_s for estimate in rows], dtype=float),
        poses=np.reshape([estimate.pose for estimate in rows], (-1, 3)),
        covariance=np.reshape([estimate.covariance for estimate in rows], (-1, 3, 3)),
    )


def get_snapshot_times(measurements: Iterable[Measurement]) -> Floats | None:
    """The distinct stamps of the mmWave and optical measurements; None if there are none."""
    stamps_s = [entry.time_s for entry in measurements if not isinstance(entry, Odometry)]
    return np.unique(stamps_s) if stamps_s else None


def compare(
    estimates: PoseFile | Trajectory | Iterable[Estimate],
    truth: Trajectory,
    align: str = "none",
    after_s: float = 0.0,
    snapshot_time_s: Floats | None = None,
    alert_limit_m: float = ALERT_LIMIT_M,
) -> Errors:
    """The errors from `after_s` past the truth's start. Raises `InputError` if there are none.

    `align` first fits the estimates to the truth, by a "rigid" or a similarity ("scale")
    transform. Availability is computed at `snapshot_time_s`, by default the truth's times.
    A pose with no covariance counts as within `alert_limit_m`, since its user cannot reject it.
    """
    check_names([align], ALIGNMENTS, "alignment")
    if isinstance(estimates, Trajectory):
        estimates = PoseFile.from_poses(estimates.time_s, estimates.poses)
    if not isinstance(estimates, PoseFile):
        estimates = stack_estimates(estimates)
    time_s = estimates.time_s
    if not len(time_s) or not len(truth.time_s):
        raise InputError("there is no ground truth" if len(time_s) else "there are no poses")
    start_s = truth.time_s[0] + after_s
    true_poses = truth.interpolate_poses(time_s)
    is_compared = np.isfinite(true_poses[:, 0]) & (time_s >= start_s - _TIME_TOLERANCE_S)
    if not is_compared.any():
        raise InputError(
            f"no pose has a truth at its time: the poses run from {time_s.min()} to "
            f"{time_s.max()}, the truth from {start_s} to {truth.time_s[-1]}"
        )
    is_usable = ~(compute_protection_level(estimates.covariance) > alert_limit_m)
    if snapshot_time_s is None:
        snapshot_time_s = truth.time_s
    snapshot_time_s = snapshot_time_s[snapshot_time_s >= start_s - _TIME_TOLERANCE_S]

    poses = estimates.poses[is_compared]
    true_poses = true_poses[is_compared]
    covariance = estimates.covariance[is_compared]
    truth_from_map, scale = _fit_alignment(poses[:, :2], true_poses[:, :2], align)
    xy = geometry.transform_points(truth_from_map, scale * poses[:, :2])
    poses = np.column_stack([xy, geometry.wrap_angle(poses[:, 2] + truth_from_map[2])])
    offset = xy - true_poses[:, :2]
    distance_m = geometry.compute_norm(offset)
    yaw_variance = covariance[:, 2, 2]
    is_yaw_unknown = yaw_variance >= UNKNOWN_YAW_VARIANCE * (1 - 1e-9)
    yaw_rad = np.where(is_yaw_unknown, np.nan, geometry.wrap_angle(poses[:, 2] - true_poses[:, 2]))
    nees = _compute_nees(geometry.rotate_vectors(offset, -truth_from_map[2]) / scale, covariance)
    return Errors(
        time_s=time_s[is_compared],
        poses=poses,
        true_poses=true_poses,
        distance_m=distance_m,
        yaw_rad=yaw_rad,
        nees=nees,
        is_misleading=_find_misleading(distance_m, nees, yaw_rad, yaw_variance),
        is_hazardous=is_usable[is_compared] & (distance_m > alert_limit_m),
        availability=_compute_availability(time_s[is_usable], snapshot_time_s),
        truth_from_map=truth_from_map,
        scale=scale,
    )


def format_table(rows: Mapping[str, Errors]) -> str:
    """Format summaries as a text table, with one row for each name."""
    lines = [["", *(title for title, _ in _COLUMNS.values())]]
    for name, errors in rows.items():
        cells = [
            "-" if math.isnan(value) else _COLUMNS[key][1].format(value)
            for key, value in errors.summary().items()
        ]
        lines.append([name, *cells])
    return align_columns(lines)


def _fit_alignment(xy: Floats, true_xy: Floats, align: str) -> tuple[Floats, float]:
    """The least-squares transform `truth_from_map` (3,), and the scale applied before it."""
    if align == "none":
        return np.zeros(3), 1.0
    pose, scale = geometry.fit_similarity_transform(xy, true_xy)
    if len(xy) < 3 or scale < 1e-9:
        raise InputError("alignment needs at least 3 poses of a robot that moves")
    if align == "scale":
        return pose, scale
    translation = true_xy.mean(axis=0) - geometry.rotate_vectors(xy.mean(axis=0), pose[2])
    return np.append(translation, pose[2]), 1.0


def _compute_nees(offset: Floats, covariance: Floats) -> Floats:
    """Squared Mahalanobis distances (N,); infinite where a covariance is not positive definite."""
    x, y = offset.T
    xx, xy, yy = covariance[:, 0, 0], covariance[:, 0, 1], covariance[:, 1, 1]
    with np.errstate(all="ignore"):
        determinant = xx * yy - xy**2
        nees = (yy * x**2 - 2 * xy * x * y + xx * y**2) / determinant
    return np.asarray(np.where((determinant <= 0) | (xx < 0), np.inf, nees))


def _find_misleading(
    distance_m: Floats, nees: Floats, yaw_rad: Floats, yaw_variance: Floats
) -> Bools:
    """Where the position or the heading error is large, and also far outside its covariance."""
    gate = MISLEADING_STANDARD_DEVIATIONS**2
    is_position_misleading = (distance_m > MISLEADING_DISTANCE_M) & (nees > gate)
    is_heading_misleading = (np.abs(yaw_rad) > MISLEADING_YAW_RAD) & (
        yaw_rad**2 > gate * yaw_variance
    )
    return np.asarray(is_position_misleading | is_heading_misleading)


def _compute_availability(pose_time_s: Floats, snapshot_time_s: Floats) -> float:
    """The fraction of snapshots at which the latest pose is at most MAX_POSE_AGE_S old."""
    if not len(snapshot_time_s):
        return math.nan
    pose_time_s = np.sort(np.append(pose_time_s, -np.inf))
    latest = np.searchsorted(pose_time_s, snapshot_time_s + _TIME_TOLERANCE_S) - 1
    age_s = snapshot_time_s - pose_time_s[latest]
    return float(np.mean(age_s <= MAX_POSE_AGE_S + _TIME_TOLERANCE_S))
