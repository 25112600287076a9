"""Writes a recording as a directory of CSV files that reads back identically."""

import csv
import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir, Measurement, Mounts, Odometry, Paths, Spectra
from mmloc_ros.core.recording import Recording
from mmloc_ros.io import canonical
from mmloc_ros.io.atomic import create_atomically
from mmloc_ros.io.csv import layouts
from mmloc_ros.io.csv.table import escape_formula
from mmloc_ros.io.input_guards import quote_text
from mmloc_ros.io.panels import iterate_writable_measurements
from mmloc_ros.io.site_file import format_site

_log = logging.getLogger(__name__)

_Row = Sequence[object]


def write_csv_directory(recording: Recording, path: Path) -> None:
    """Write all of `recording`. A CSV file that would have no rows is omitted."""
    with create_atomically(path) as directory, ExitStack() as stack:
        directory.mkdir()
        (directory / "site.yaml").write_text(format_site(recording.site), encoding="utf-8")
        writer = _DirectoryWriter(directory, stack, recording)
        mounts_header = (*layouts.MOUNTS.names, *layouts.MOUNTS.numbers)
        writer.write_rows("mounts.csv", mounts_header, _format_mounts(recording.mounts))
        if recording.truth is not None:
            for time_s, pose in zip(recording.truth.time_s, recording.truth.poses, strict=True):
                row = [float(time_s), *_format_pose(pose)]
                writer.write_rows("truth.csv", layouts.POSE_COLUMNS, [row])
        for measurement in iterate_writable_measurements(recording):
            writer.write_measurement(measurement)
    if writer.repeated_row_count:
        message = "%s: left out %d rows that repeat a time"
        _log.warning(message, recording.name, writer.repeated_row_count)


class _DirectoryWriter:
    """Opens each file at its first row. Times must rise for each file, panel and device."""

    def __init__(self, directory: Path, stack: ExitStack, recording: Recording) -> None:
        self.repeated_row_count = 0
        self._directory = directory
        self._stack = stack
        self._recording_name = recording.name
        self._has_panels = bool(recording.mounts.panels)
        self._writers: dict[str, tuple[Any, _Row]] = {}
        self._latest_times_s: dict[tuple[str, str, object], float] = {}

    def write_measurement(self, measurement: Measurement) -> None:
        file_name, header, rows = _format_measurement(measurement)
        time_s = float(measurement.time_s)
        panel = ""
        if self._has_panels and isinstance(measurement, (Spectra, Paths)):
            panel = escape_formula(measurement.panel or layouts.MMWAVE_SENSOR)
            header = (*header[:2], "panel", *header[2:])
            rows = [[row[0], panel, *row[1:]] for row in rows]
        devices = [None] if isinstance(measurement, Odometry) else [row[0] for row in rows]
        keys = [(file_name, panel, device) for device in devices]
        previous_times_s = [self._latest_times_s.get(key, -math.inf) for key in keys]
        if time_s < max(previous_times_s, default=-math.inf):
            raise InputError(
                f"{self._recording_name}: time steps back from {max(previous_times_s)} to "
                f"{time_s}, which {file_name} cannot hold: its rows have no order"
            )
        new_rows = [
            [time_s, *row]
            for row, previous_s in zip(rows, previous_times_s, strict=True)
            if time_s > previous_s
        ]
        self.repeated_row_count += len(rows) - len(new_rows)
        self._latest_times_s.update(dict.fromkeys(keys, time_s))
        self.write_rows(file_name, header, new_rows)

    def write_rows(self, file_name: str, header: _Row, rows: Sequence[_Row]) -> None:
        if not rows:
            return
        if file_name not in self._writers:
            file = (self._directory / file_name).open("w", encoding="utf-8", newline="")
            writer = csv.writer(self._stack.enter_context(file), lineterminator="\n")
            self._writers[file_name] = writer, header
            writer.writerow(header)
        writer, first_header = self._writers[file_name]
        if header != first_header:
            raise InputError(
                f"{self._recording_name}: the beams or delays change at time {rows[0][0]}, "
                f"and {file_name} has one header"
            )
        writer.writerows(rows)


def _format_mounts(mounts: Mounts) -> list[_Row]:
    """Return the rows of mounts.csv. Without panels, a sensor at the origin needs none."""
    poses = {layouts.MMWAVE_SENSOR: mounts.mmwave, layouts.OPTICAL_SENSOR: mounts.optical}
    for panel in mounts.panels:
        if panel.lower() in poses:
            raise InputError(f"the panel {quote_text(panel)} has a sensor's name; rename it")
    return [
        [escape_formula(sensor), *_format_pose(pose)]
        for sensor, pose in (poses | mounts.panels).items()
        if mounts.panels or pose.any()
    ]


def _format_measurement(measurement: Measurement) -> tuple[str, _Row, Sequence[_Row]]:
    """Return the file name, the header, and the rows without their time and panel."""
    if isinstance(measurement, Spectra):
        header = ("time", "ap", *_format_angles(measurement.azimuth_rad))
        rows = _prepend_names(measurement.aps, _format_powers(measurement.power_db))
        return "spectra.csv", header, rows
    if isinstance(measurement, Cir):
        delay_ns = np.round(measurement.delay_s * canonical.NS_PER_S, canonical.DELAY_DECIMALS)
        header = ("time", "photodiode", *delay_ns.tolist())
        rows = _prepend_names(measurement.photodiodes, measurement.current_a.tolist())
        return "cir.csv", header, rows
    if isinstance(measurement, Paths):
        columns = {
            "azimuth_deg": _format_angles(measurement.azimuth_rad),
            "power_db": _format_powers(measurement.power_db),
            "path": [escape_formula(label) for label in measurement.labels],
        }
        rows = _prepend_names(measurement.aps, list(zip(*columns.values(), strict=True)))
        return "paths.csv", ("time", "ap", *columns), rows
    return "odom.csv", layouts.POSE_COLUMNS, [_format_pose(measurement.odom_from_base)]


def _prepend_names(names: Sequence[str], rows: Sequence[_Row]) -> list[_Row]:
    return [
        [escape_formula(name), *row] for name, row in zip(names, rows, strict=True) if name.strip()
    ]


def _format_pose(pose: Floats) -> list[float]:
    return [*pose[:2].tolist(), *_format_angles(pose[2:])]


def _format_angles(angle_rad: Floats) -> list[float]:
    return list(np.round(np.degrees(angle_rad), canonical.ANGLE_DECIMALS).tolist())


def _format_powers(power_db: Floats) -> Any:
    """Return the shortest text that gives the same float32, or "" for NaN, as nested lists."""
    return np.where(np.isnan(power_db), "", power_db.astype(np.float32).astype(str)).tolist()
