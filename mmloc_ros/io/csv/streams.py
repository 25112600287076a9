"""Reads each measurement file of a CSV recording as a lazily built stream."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir, Measurement, Odometry, Paths, Spectra
from mmloc_ros.io import canonical, units
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.csv import layouts
from mmloc_ros.io.csv.columns import normalize_title
from mmloc_ros.io.csv.header import Layout
from mmloc_ros.io.csv.rounding import check_path_times
from mmloc_ros.io.csv.rows import RowGroups, group_rows
from mmloc_ros.io.csv.table import Table, read_table
from mmloc_ros.io.frames import normalize_frame_id
from mmloc_ros.io.input_guards import prefix_errors, quote_text
from mmloc_ros.io.poses import read_trajectory

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stream:
    """One file's measurements: their sorted times (S,), and a function from index to measurement.

    `devices` and `panels` are the distinct names in the file.
    """

    time_s: Floats
    build_measurement: Callable[[int], Measurement]
    devices: Sequence[str] = ()
    panels: Sequence[str] = ()


def read_odometry(path: Path) -> Stream:
    """Read odom.csv."""
    trajectory = read_trajectory(path)

    def build_odometry(index: int) -> Odometry:
        return Odometry(float(trajectory.time_s[index]), trajectory.poses[index].copy())

    return Stream(trajectory.time_s, build_odometry)


def read_paths(path: Path, site_names: Iterable[str], mount_names: Collection[str]) -> Stream:
    """Read paths.csv, with one measurement for each time and panel."""
    table = _read_radio_table(path, layouts.PATHS, site_names, mount_names)
    aps, labels, panels = (table.names[column] for column in ("ap", "path", "panel"))
    azimuth_rad = canonical.degrees_to_radians(table.numbers["azimuth_deg"])
    power_db = canonical.quantize_powers(table.numbers["power_db"])
    with prefix_errors(path):
        units.check_azimuths(table.numbers["azimuth_deg"], "azimuth_deg", CONFIG.min_sample_count)
        if "power_db" in table.header.columns:
            title = table.header.titles[table.header.columns["power_db"]]
            if "db" not in normalize_title(title):
                units.check_powers(power_db, quote_text(title))
        keys = (labels.codes, *canonical.get_path_sort_keys(aps.codes, azimuth_rad, power_db))
        groups = group_rows(table, keys, "ap")
        check_path_times(path, table, groups.order)

    def build_paths(index: int) -> Paths:
        time_s, rows = groups.get_group(index)
        return Paths(
            time_s=time_s,
            aps=aps.take(rows),
            azimuth_rad=azimuth_rad[rows],
            power_db=power_db[rows],
            labels=labels.take(rows),
            panel=panels.get_value(rows[0]),
        )

    return Stream(groups.time_s, build_paths, aps.values, panels.values)


def read_spectra(path: Path, site_names: Iterable[str], mount_names: Collection[str]) -> Stream:
    """Read spectra.csv, with one measurement for each time and panel."""
    table = _read_radio_table(path, layouts.SPECTRA, site_names, mount_names)
    aps, panels = table.names["ap"], table.names["panel"]
    azimuth_deg = table.header.axis
    with prefix_errors(path):
        groups = _group_axis_rows(table, "ap")
        # Indices that end at 359 or 360 are a full circle in steps of 1 degree.
        if table.header.has_index_axis and azimuth_deg.max() not in (359, 360):
            raise InputError(
                f"line {table.header.line_number}: the beam titles {azimuth_deg.min():g} to "
                f"{azimuth_deg.max():g} look like sector indices; title each beam with its azimuth "
                "in degrees, or write the unit (0deg, 1deg, ...) if these are degrees"
            )
        units.check_azimuths(azimuth_deg, "the beams' azimuths", CONFIG.min_beam_count)
    columns = canonical.sort_axis_columns(canonical.degrees_to_radians(azimuth_deg))
    azimuth_rad = canonical.degrees_to_radians(azimuth_deg[columns])

    def build_spectra(index: int) -> Spectra:
        time_s, rows = groups.get_group(index)
        power_db = canonical.quantize_powers(_get_axis_values(table, rows).take(columns, axis=1))
        return Spectra(time_s, aps.take(rows), azimuth_rad, power_db, panels.get_value(rows[0]))

    return Stream(groups.time_s, build_spectra, aps.values, panels.values)


def read_cir(path: Path, site_names: Iterable[str]) -> Stream:
    """Read cir.csv."""
    table = _read_device_table(path, layouts.CIR, site_names)
    photodiodes = table.names["photodiode"]
    delay_ns = table.header.axis
    with prefix_errors(path):
        groups = _group_axis_rows(table, "photodiode")
        units.check_delays(delay_ns)
    if table.header.has_index_axis:
        _log.warning(
            "%s: reading the titles %g to %g as delays in ns; if they are sample indices, replace "
            "them with the delays, and otherwise write the unit (0ns, 1ns, ...)",
            *(path, delay_ns.min(), delay_ns.max()),
        )
    columns = canonical.sort_axis_columns(delay_ns)
    delay_s = canonical.delays_to_seconds(delay_ns[columns])

    def build_cir(index: int) -> Cir:
        time_s, rows = groups.get_group(index)
        current_a = _get_axis_values(table, rows).take(columns, axis=1)
        return Cir(time_s, photodiodes.take(rows), delay_s, current_a)

    return Stream(groups.time_s, build_cir, photodiodes.values)


def _read_device_table(path: Path, layout: Layout, site_names: Iterable[str]) -> Table:
    """Read a table, with the devices in its first text column spelt as in `site_names`."""
    table = read_table(path, layout)
    column = layout.names[0]
    with prefix_errors(path):
        devices = table.names[column].match_devices(site_names)
    return replace(table, names=table.names | {column: devices})


def _read_radio_table(
    path: Path, layout: Layout, site_names: Iterable[str], mount_names: Collection[str]
) -> Table:
    """As `_read_device_table`, with the panels spelt as in `mount_names`."""
    table = _read_device_table(path, layout, site_names)
    with prefix_errors(path):
        panels = table.names["panel"].map_values(normalize_frame_id)
        panels = panels.match_devices(sorted({layouts.MMWAVE_SENSOR, *mount_names}))
    panels = panels.map_values(lambda name: "" if name == layouts.MMWAVE_SENSOR else name)
    return replace(table, names=table.names | {"panel": panels})


def _group_axis_rows(table: Table, device_column: str) -> RowGroups:
    keys = (table.names[device_column].codes,)
    return group_rows(table, keys, device_column, lambda rows: _get_axis_values(table, rows))


def _get_axis_values(table: Table, rows: Ints) -> Floats:
    assert table.axis_values is not None
    return table.axis_values.take(rows)
