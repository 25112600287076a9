"""Detection of times that were rounded to whole seconds, which merges distinct snapshots."""

import logging
from pathlib import Path

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.csv.table import Table

_REMEDY = "were the times rounded when the file was saved? Export them with their decimals"

_log = logging.getLogger(__name__)


def check_path_times(path: Path, table: Table, rows: Ints) -> None:
    """Refuse whole-second times at which the distinct `rows` repeat their paths.

    Many paths of an access point share a time in any file, so the evidence is their azimuths.
    Times that are written with decimals (12.0) are accepted with a warning.
    """
    rows = rows[np.isfinite(table.numbers["azimuth_deg"][rows])]
    if len(rows) < CONFIG.min_sample_count or (table.numbers["time"][rows] % 1).any():
        return
    neighbour_fraction, restart_fraction = _compute_repeated_fractions(table, rows)
    if (
        neighbour_fraction > CONFIG.max_neighbour_fraction
        or restart_fraction > CONFIG.max_restart_fraction
    ):
        evidence = (
            "all times are whole seconds, and an access point's paths recur within one time, "
            f"less than {CONFIG.same_path_deg:g} degrees apart; {_REMEDY}"
        )
        if not table.has_subsecond_digits:
            raise InputError(f"{evidence}, or write them as 12.0 if they are exact")
        _log.warning("%s: %s", path, evidence)


def check_pose_times(table: Table) -> None:
    """Refuse whole-second times if a typical time has several different positions."""
    time_s = table.numbers["time"]
    if len(time_s) and not (time_s % 1).any():
        rows = np.unique(np.column_stack([time_s, table.numbers["x"], table.numbers["y"]]), axis=0)
        if (count := np.median(np.unique(rows[:, 0], return_counts=True)[1])) >= 2:
            raise InputError(
                f"all times are whole seconds, with about {count:.0f} different poses each; "
                f"{_REMEDY}"
            )


def _compute_repeated_fractions(table: Table, rows: Ints) -> tuple[float, float]:
    """Two estimates of the fraction of `rows` that repeat a path of their time, panel and device.

    The first compares neighbours in azimuth, and counts equal azimuths once, as ray tracers repeat
    them for floor and ceiling reflections. The second detects a list of paths that restarts: it
    compares the first rows of an access point's successive runs, in the file's order.
    """
    rows = rows[np.lexsort((rows, table.numbers["time"][rows]))]
    time_index = np.unique(table.numbers["time"][rows], return_inverse=True)[1]
    group = time_index
    for column in table.names["panel"], table.names["ap"]:
        group = group * len(column.values) + column.codes[rows]
    detections = np.column_stack([group, table.numbers["azimuth_deg"][rows] % 360])
    run_starts = detections[np.diff(group, prepend=-1) != 0]
    return (
        _compute_close_fraction(np.unique(detections, axis=0)),
        _compute_close_fraction(run_starts[np.argsort(run_starts[:, 0], kind="stable")]),
    )


def _compute_close_fraction(detections: Floats) -> float:
    """The fraction of rows (group, azimuth_deg) that match the previous row in both."""
    group_step, azimuth_step_deg = np.abs(np.diff(detections, axis=0)).T
    is_close = (group_step == 0) & (azimuth_step_deg < CONFIG.same_path_deg)
    return int(np.count_nonzero(is_close)) / len(detections)
