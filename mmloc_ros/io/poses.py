"""Pose files: CSV with covariances, and TUM for evo."""

import csv
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import UNKNOWN_YAW_VARIANCE, Estimate, Trajectory
from mmloc_ros.core.settings import ALERT_LIMIT_M
from mmloc_ros.io import canonical, units
from mmloc_ros.io.csv.layouts import (
    ANNOTATION_COLUMNS,
    COVARIANCE_COLUMNS,
    POSE_COLUMNS,
    POSES,
    TRAJECTORY,
)
from mmloc_ros.io.csv.rounding import check_pose_times
from mmloc_ros.io.csv.rows import group_rows
from mmloc_ros.io.csv.table import MAX_BYTES, Table, read_table
from mmloc_ros.io.frames import quaternion_to_yaw, yaw_to_quaternion
from mmloc_ros.io.input_guards import ENCODING, guard_file_read, prefix_errors, quote_text
from mmloc_ros.io.output_guard import get_pose_kind, replace_output
from mmloc_ros.io.timestamps import TimestampParser, check_time_range

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PoseFile:
    """Poses (N, 3) at times (N,), with covariances (N, 3, 3) that are NaN where not given."""

    time_s: Floats
    poses: Floats
    covariance: Floats

    @classmethod
    def from_poses(cls, time_s: Floats, poses: Floats) -> "PoseFile":
        """Return poses (N, 3) at `time_s` (N,) with unknown covariances."""
        return cls(time_s, poses, np.full((len(time_s), 3, 3), np.nan))


def check_pose_suffix(path: Path) -> None:
    """Raise `InputError` unless the suffix of `path` selects a pose format."""
    if path.suffix.lower() not in (".csv", ".tum"):
        raise InputError(f"{path}: a file of poses must end in .csv or .tum")


def write_poses(
    estimates: Iterable[Estimate], path: str | Path, alert_limit_m: float = ALERT_LIMIT_M
) -> int:
    """Stream `estimates` to `path`, in the format of its suffix, and return the count written.

    A TUM file has no covariance, so it gets only the estimates within `alert_limit_m`.
    An existing file is replaced only if it is empty or a pose file that mmloc wrote.
    """
    path = Path(path)
    check_pose_suffix(path)
    is_tum = path.suffix.lower() == ".tum"
    count = 0
    with (
        replace_output(path, get_pose_kind(path)) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file, delimiter=" " if is_tum else ",", lineterminator="\n")
        if is_tum:
            estimates = (one for one in estimates if one.is_within_limit(alert_limit_m))
        else:
            writer.writerow([*POSE_COLUMNS, *COVARIANCE_COLUMNS, *ANNOTATION_COLUMNS])
        for estimate in estimates:
            writer.writerow(_format_tum_row(estimate) if is_tum else _format_csv_row(estimate))
            count += 1
    return count


def read_poses(path: str | Path) -> PoseFile:
    """Read a .csv or .tum pose file, in the file's row order."""
    path = Path(path)
    check_pose_suffix(path)
    if path.suffix.lower() == ".tum":
        return _read_tum(path)
    table = read_table(path, POSES)
    time_s, x, y, yaw_deg = (table.numbers[name] for name in POSE_COLUMNS)
    var_x, cov_xy, var_y, std_yaw_deg = (table.numbers[name] for name in COVARIANCE_COLUMNS)
    with prefix_errors(path):
        check_pose_times(table)
    is_valid = (np.abs([time_s, x, y]) < units.MAX_TIME_S).all(axis=0)
    if not is_valid.all():
        line_number = table.line_numbers[is_valid.argmin()]
        raise InputError(f"{path}: line {line_number}: time, x and y must be finite numbers")
    zero = np.zeros(len(x))
    var_yaw = np.radians(np.clip(std_yaw_deg, 0, 180)) ** 2
    covariance = np.array([[var_x, cov_xy, zero], [cov_xy, var_y, zero], [zero, zero, var_yaw]])
    poses = np.column_stack([x, y, canonical.degrees_to_radians(yaw_deg)])
    return PoseFile(time_s, poses, covariance.transpose(2, 0, 1))


def read_trajectory(path: Path) -> Trajectory:
    """Read odom.csv or truth.csv in time order, without the rows that lack a value."""
    table = read_table(path, TRAJECTORY)
    x, y, yaw_deg = (table.numbers[name] for name in POSE_COLUMNS[1:])
    poses = np.column_stack([x, y, canonical.degrees_to_radians(yaw_deg)])
    with prefix_errors(path):
        groups = group_rows(table, get_values=lambda rows: poses[rows])
        is_complete = (np.abs(poses[groups.order]) < units.MAX_DISTANCE_M).all(axis=1)
        rows = groups.order[is_complete]
        if len(is_complete) and not len(rows):
            raise InputError("no row has a number for each of x, y and yaw_deg")
        units.check_yaws(poses[rows, :2], yaw_deg[rows])
    _warn_incomplete_rows(path, table, groups.order[~is_complete])
    return Trajectory(groups.time_s[is_complete], poses[rows])


def _warn_incomplete_rows(path: Path, table: Table, rows: Ints) -> None:
    if len(rows):
        first_line = table.line_numbers[rows].min()
        _log.warning(
            "%s: left out %d rows with no pose, from line %d on", path, len(rows), first_line
        )


def _format_csv_row(estimate: Estimate) -> list[str]:
    x, y, yaw_rad = estimate.pose.tolist()
    (var_x, cov_xy, _), (_, var_y, _), (_, _, var_yaw) = estimate.covariance.tolist()
    yaw_deg, std_yaw_deg = 0.0, 180.0
    if var_yaw < UNKNOWN_YAW_VARIANCE:
        yaw_deg, std_yaw_deg = math.degrees(yaw_rad), math.degrees(math.sqrt(max(var_yaw, 0)))
    pose_cells = [repr(float(estimate.time_s)), f"{x:.6f}", f"{y:.6f}", f"{yaw_deg:.4f}"]
    covariance_cells = [f"{var_x:.8g}", f"{cov_xy:.8g}", f"{var_y:.8g}", f"{std_yaw_deg:.8g}"]
    return [*pose_cells, *covariance_cells, estimate.source, f"{estimate.protection_level_m:.6g}"]


def _format_tum_row(estimate: Estimate) -> list[str]:
    x, y, yaw_rad = estimate.pose.tolist()
    quaternion = yaw_to_quaternion(
        yaw_rad if estimate.covariance[2, 2] < UNKNOWN_YAW_VARIANCE else 0.0
    )
    pose_cells = [repr(float(estimate.time_s)), f"{x:.6f}", f"{y:.6f}", "0"]
    return [*pose_cells, *(f"{value:.9f}" for value in quaternion)]


def _read_tum(path: Path) -> PoseFile:
    rows = []
    timestamps = TimestampParser()
    with guard_file_read(path, MAX_BYTES), path.open(encoding=ENCODING) as file:
        for line_number, line in enumerate(file, start=1):
            if cells := line.partition("#")[0].split():
                with prefix_errors(f"{path}: line {line_number}"):
                    rows.append(_parse_tum_row(cells, timestamps))
    values = np.reshape(rows, (-1, 4))
    with prefix_errors(path):
        timestamps.check_consistency(values[:, 0])
    return PoseFile.from_poses(values[:, 0], values[:, 1:])


def _parse_tum_row(
    cells: list[str], timestamps: TimestampParser
) -> tuple[float, float, float, float]:
    try:
        x, y, _, qx, qy, qz, qw = map(float, cells[1:])
        time_s = timestamps.parse(cells[0])
    except ValueError:
        text = quote_text(" ".join(cells))
        raise InputError(f"expected 'time x y z qx qy qz qw', found {text}") from None
    check_time_range(time_s)
    if not all(abs(value) < units.MAX_TIME_S for value in (time_s, x, y)):
        raise InputError("time, x and y must be finite numbers")
    return time_s, x, y, quaternion_to_yaw(qx, qy, qz, qw)
