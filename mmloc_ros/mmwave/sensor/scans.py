"""From the reports of snapshots to a `DetectionBatch`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import compose_poses, compute_relative_pose
from mmloc_ros.core.measurements import Mounts, Paths, RadioReport, Snapshot
from mmloc_ros.mmwave.sensor.config import DETECTOR
from mmloc_ros.mmwave.sensor.detections import NO_LABEL, DetectionBatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.peak_detector import detect_paths


@dataclass
class _Scan:
    """Reports of one panel, with no access point in two of them."""

    snapshot: Snapshot
    panel: str
    is_first: bool
    is_repeat: bool
    reports: list[RadioReport] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def build_detections(
    snapshots: Sequence[Snapshot],
    identifiers: IdentifierRegistry,
    mounts: Mounts | None = None,
    velocity: Floats | None = None,
) -> DetectionBatch:
    """Detect the paths in the snapshots' reports, and register their names in `identifiers`.

    `velocity` (3,), in the base frame, gives the base's pose at a report that has no odometry.
    """
    mounts = mounts or Mounts()
    scans = [scan for snapshot in snapshots for scan in _group_scans(snapshot)]
    scan_paths = [
        (index, detect_paths(report.measurement))
        for index, scan in enumerate(scans)
        for report in scan.reports
    ]
    for _, paths in scan_paths:
        identifiers.register_names(paths.aps, paths.labels)
    batch = DetectionBatch.from_rows(
        (len(scans), len(identifiers.access_point_names)),
        _to_indices([index for index, paths in scan_paths for _ in paths.aps]),
        _to_indices([identifiers.register_access_point(n) for _, p in scan_paths for n in p.aps]),
        np.concatenate([np.empty(0), *(paths.azimuth_rad for _, paths in scan_paths)]),
        np.concatenate([np.empty(0), *(paths.power_db for _, paths in scan_paths)]),
        _to_indices([identifiers.register_label(n) for _, p in scan_paths for n in p.labels]),
    )
    for index, scan in enumerate(scans):
        batch.mount[index], batch.is_first[index] = mounts.get_panel_pose(scan.panel), scan.is_first
        _fill_timing(batch, index, scan, identifiers.access_point_names, velocity)
    if any(isinstance(report.measurement, Paths) for scan in scans for report in scan.reports):
        batch = replace(batch, is_valid=batch.is_valid & ~_find_duplicates(batch))
    return batch


def convert_to_paths(snapshot: Snapshot) -> Snapshot:
    """The snapshot with the paths of its spectra in their place, which take far less memory."""
    reports = [replace(one, measurement=detect_paths(one.measurement)) for one in snapshot.reports]
    return replace(snapshot, reports=tuple(reports))


def get_scan_panels(snapshot: Snapshot) -> list[str]:
    """The panel of each scan that `build_detections` makes of the snapshot."""
    return [scan.panel for scan in _group_scans(snapshot)]


def _group_scans(snapshot: Snapshot) -> list[_Scan]:
    """The snapshot's scans, sorted by panel; one empty scan if it has no reports."""
    scans: list[_Scan] = []
    for report in sorted(snapshot.reports, key=lambda report: report.measurement.panel):
        panel, names = report.measurement.panel, report.measurement.aps
        panel_scans = [scan for scan in scans if scan.panel == panel]
        scan = next((scan for scan in panel_scans if scan.names.isdisjoint(names)), None)
        if scan is None:
            scan = _Scan(snapshot, panel, is_first=not scans, is_repeat=bool(panel_scans))
            scans.append(scan)
        scan.reports.append(report)
        scan.names.update(names)
    return scans or [_Scan(snapshot, "", is_first=True, is_repeat=True)]


def _fill_timing(
    batch: DetectionBatch, index: int, scan: _Scan, names: Sequence[str], velocity: Floats | None
) -> None:
    """Set row `index` of `is_idle` and `sensor_motion`."""
    snapshot, mount = scan.snapshot, batch.mount[index]
    if scan.is_repeat or snapshot.idle_sources:
        batch.is_idle[index] = [
            name not in scan.names
            and (scan.is_repeat or (scan.panel, name) in snapshot.idle_sources)
            for name in names
        ]
    for report in scan.reports:
        base_motion = report.base_motion
        if base_motion is None and velocity is not None:
            base_motion = velocity * (report.measurement.time_s - snapshot.time_s)
        if base_motion is not None and base_motion.any():
            is_reported = np.array([name in report.measurement.aps for name in names], dtype=bool)
            motion = compute_relative_pose(mount, compose_poses(base_motion, mount))
            batch.sensor_motion[index, is_reported] = motion


def _to_indices(values: list[int]) -> Ints:
    return np.array(values, dtype=int)


def _find_duplicates(detections: DetectionBatch) -> Bools:
    """A mask (S, A, P) of the unlabelled detections that repeat a stronger one's azimuth."""
    difference_rad = detections.azimuth_rad[..., None] - detections.azimuth_rad[..., None, :]
    is_equal = np.abs(difference_rad) < DETECTOR.duplicate_azimuth_rad
    is_stronger = np.tri(is_equal.shape[-1], k=-1, dtype=bool)
    return np.asarray((is_equal & is_stronger).any(axis=-1) & (detections.label == NO_LABEL))
