"""Azimuths of single snapshots, and their differences between two snapshots. No map is needed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.geometry import wrap_angle
from mmloc_ros.core.measurements import Mounts, Snapshot
from mmloc_ros.mmwave.sensor.detections import MAX_DETECTIONS
from mmloc_ros.mmwave.sensor.peak_detector import detect_paths

MATCH_PROBABILITY = 0.7
"""That a detected path was also detected in an earlier snapshot."""
_MAX_PATH_COUNT = 4 * MAX_DETECTIONS
"""Per panel. Bounds the work, which is quadratic; weaker paths are dropped."""


@dataclass(frozen=True)
class PanelScan:
    """The azimuth (D,) and the access point's name (D,) of one panel's paths."""

    azimuth_rad: Floats
    access_points: NDArray[np.str_]


@dataclass(frozen=True)
class ScanSample:
    """A snapshot's paths by panel, at the mean stamp of its reports on the radio's clock.

    The azimuths are in the base frame, by the stated mounts.
    """

    time_s: float
    panels: dict[str, PanelScan]


@dataclass(frozen=True)
class PathPairs:
    """The M pairs of one access point's paths in an earlier and a later scan.

    `difference_rad` (M,) is the later azimuth minus the earlier one, and `azimuth_rad` (M,) the
    later one. `weight` (M,) is one over the number of candidates of the later path, and `starts`
    indexes the first pair of each later path.
    """

    difference_rad: Floats
    azimuth_rad: Floats
    weight: Floats
    starts: Ints

    def compute_log_likelihood(self, residual_rad: Floats, variance: Floats | float) -> Floats:
        """The log likelihood ratios (...) of residuals (..., M), against unrelated azimuths."""
        density = np.exp(-0.5 * residual_rad**2 / variance) * np.sqrt(2 * np.pi / variance)
        ratio = np.add.reduceat(density * self.weight, self.starts, axis=-1)
        return np.asarray(np.log(1 - MATCH_PROBABILITY + MATCH_PROBABILITY * ratio).sum(axis=-1))


def sample_snapshot(snapshot: Snapshot, mounts: Mounts) -> ScanSample:
    """The paths of a snapshot that has reports."""
    reports = [detect_paths(report.measurement) for report in snapshot.reports]
    panels = {}
    for panel in sorted({paths.panel for paths in reports if paths.aps}):
        selected = [paths for paths in reports if paths.panel == panel]
        power_db = np.concatenate([paths.power_db for paths in selected])
        rows = np.argsort(-power_db, kind="stable")[:_MAX_PATH_COUNT]
        azimuth_rad = np.concatenate([paths.azimuth_rad for paths in selected])
        names = np.array([name for paths in selected for name in paths.aps])
        panels[panel] = PanelScan(azimuth_rad[rows] + mounts.get_panel_pose(panel)[2], names[rows])
    mean_age_s = sum(snapshot.time_s - paths.time_s for paths in reports) / len(reports)
    return ScanSample(snapshot.time_s - mean_age_s, panels)


def pair_paths(earlier: PanelScan | None, later: PanelScan) -> PathPairs | None:
    """None if the two scans have no access point in common."""
    if earlier is None:
        return None
    later_index, earlier_index = np.nonzero(later.access_points[:, None] == earlier.access_points)
    if not len(later_index):
        return None
    azimuth_rad = later.azimuth_rad[later_index]
    return PathPairs(
        wrap_angle(azimuth_rad - earlier.azimuth_rad[earlier_index]),
        azimuth_rad,
        1 / np.bincount(later_index)[later_index],
        np.flatnonzero(np.diff(later_index, prepend=-1)),
    )
