"""Reads mounts.csv, and assigns its rows to a recording's sensors and antenna panels."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Mounts
from mmloc_ros.core.settings import check_names
from mmloc_ros.io import canonical, units
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.csv.columns import QUATERNION_COLUMNS
from mmloc_ros.io.csv.layouts import BUILT_IN_SENSORS, MMWAVE_SENSOR, MOUNTS, OPTICAL_SENSOR
from mmloc_ros.io.csv.table import Table, read_table
from mmloc_ros.io.frames import normalize_frame_id
from mmloc_ros.io.input_guards import prefix_errors, quote_text
from mmloc_ros.io.panels import check_panel_mounts

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MountRow:
    """A sensor's pose (3,) on the base, and the file and line that give it."""

    pose: Floats
    location: str


def read_mount_rows(path: Path) -> dict[str, MountRow]:
    """Return the rows of mounts.csv by sensor name. BUILT_IN_SENSORS match in any letter case."""
    table = read_table(path, MOUNTS)
    column = table.names["sensor"].map_values(normalize_frame_id).match_devices(BUILT_IN_SENSORS)
    sensors = column.take(np.arange(len(table.line_numbers)))
    values = np.column_stack([table.numbers[name] for name in MOUNTS.numbers])
    if "qw" in table.numbers:
        with prefix_errors(path):
            _check_tilts(table)
    rows: dict[str, MountRow] = {}
    for line_number, sensor, row in zip(table.line_numbers, sensors, values, strict=True):
        location = f"{path}: line {line_number}"
        with prefix_errors(location):
            if not (np.abs(row) < units.MAX_DISTANCE_M).all():
                raise InputError("x, y and yaw_deg must be finite numbers")
            units.check_mount_yaw(row[2])
            pose = np.append(row[:2], canonical.degrees_to_radians(row[2]))
            if not np.array_equal(rows.setdefault(sensor, MountRow(pose, location)).pose, pose):
                raise InputError(f"{quote_text(sensor)} has two different mounts")
    return rows


def build_mounts(
    directory: Path, rows: Mapping[str, MountRow], panels: Collection[str], has_optical: bool
) -> Mounts:
    """Return the mounts of a recording with radio measurements from `panels` ("": the default)."""
    panel_sensors = sorted(panel or MMWAVE_SENSOR for panel in panels)
    with prefix_errors(directory):
        check_panel_mounts(panel_sensors, rows, "add a row with that `sensor` to mounts.csv")
    active_sensors = [*panel_sensors, OPTICAL_SENSOR] if has_optical else panel_sensors
    known_sensors = sorted({*BUILT_IN_SENSORS, *panel_sensors})
    for sensor in sorted(rows.keys() - set(known_sensors)):
        # An extra row is a silent panel, unless it could be a misspelling of a missing row.
        if not any(panels) or not rows.keys() >= set(active_sensors):
            with prefix_errors(rows[sensor].location):
                check_names([sensor], known_sensors, "sensor")
        _log.warning(
            "%s: the panel %s has no measurements", rows[sensor].location, quote_text(sensor)
        )
    poses: dict[str, Floats] = {sensor: np.zeros(3) for sensor in BUILT_IN_SENSORS}
    poses |= {sensor: row.pose for sensor, row in rows.items()}
    if len(panels) == 1:
        return Mounts(poses.get(panel_sensors[0], poses[MMWAVE_SENSOR]), poses[OPTICAL_SENSOR])
    panel_poses = {panel: poses[panel] for panel in sorted(panels) if panel}
    return Mounts(poses[MMWAVE_SENSOR], poses[OPTICAL_SENSOR], panel_poses)


def _check_tilts(table: Table) -> None:
    """Refuse a quaternion that tilts the sensor's z axis by more than `max_tilt_deg`."""
    qx, qy, qz, qw = (table.numbers[name] for name in QUATERNION_COLUMNS)
    tilt_deg = np.degrees(2 * np.arctan2(np.hypot(qx, qy), np.hypot(qz, qw)))
    is_tilted = tilt_deg > CONFIG.max_tilt_deg
    if is_tilted.any():
        row = is_tilted.argmax()
        raise InputError(
            f"line {table.line_numbers[row]}: the sensor is tilted by {tilt_deg[row]:.0f} degrees; "
            f"the limit is {CONFIG.max_tilt_deg:g}"
        )
