"""Detected paths, arranged by scan and access point, with the sensor's pose at each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import compose_poses, compute_relative_pose, wrap_angle
from mmloc_ros.core.tables import Table

NO_LABEL = -1
MAX_ACCESS_POINTS = 128
MAX_DETECTIONS = 24
"""Per access point and scan; weaker detections are dropped."""

_SLOT_FIELDS = ("azimuth_rad", "power_db", "label", "is_valid")
_ACCESS_POINT_FIELDS = (*_SLOT_FIELDS, "is_idle", "sensor_motion")


@dataclass(frozen=True)
class DetectionBatch(Table):
    """The S scans of N snapshots. `len` and indexing count snapshots.

    A scan holds at most one report of each of A access points, all from one antenna panel. A
    snapshot has at least one scan, and more if it has several panels or repeated reports.

    azimuth_rad, power_db, label, is_valid (S, A, P): the detections, strongest first. Slots that
    are not `is_valid` are padding. An unknown power is NaN. `label` indexes
    `IdentifierRegistry.label_names`, or is NO_LABEL.
    is_idle (S, A): the access point was not due to report, so that its paths are not missed.
    sensor_motion (S, A, 3): the panel at the report's own stamp, relative to it at the snapshot's.
    mount (S, 3): the panel's pose on the snapshot's base.
    is_first (S,): the scan starts a snapshot.
    """

    azimuth_rad: Floats
    power_db: Floats
    label: Ints
    is_valid: Bools
    is_idle: Bools
    sensor_motion: Floats
    mount: Floats
    is_first: Bools

    @classmethod
    def create_empty(
        cls, scan_count: int, access_point_count: int = 0, slot_count: int = 1
    ) -> Self:
        """One scan per snapshot, with no detections, from a sensor at the base's origin."""
        shape = (scan_count, access_point_count, slot_count)
        return cls(
            azimuth_rad=np.zeros(shape),
            power_db=np.full(shape, np.nan),
            label=np.full(shape, NO_LABEL, np.int16),
            is_valid=np.zeros(shape, bool),
            is_idle=np.zeros(shape[:2], bool),
            sensor_motion=np.zeros((*shape[:2], 3)),
            mount=np.zeros((scan_count, 3)),
            is_first=np.ones(scan_count, bool),
        )

    @classmethod
    def concatenate_tables(cls, tables: Sequence[Self]) -> Self:
        """The snapshots of all tables, padded to the largest access point and slot counts."""
        sizes = np.array([table.is_valid.shape for table in tables])
        batch = cls.create_empty(int(sizes[:, 0].sum()), *sizes[:, 1:].max(axis=0))
        for table, stop in zip(tables, sizes[:, 0].cumsum().tolist(), strict=True):
            scans = slice(stop - table.scan_count, stop)
            for name, column in vars(table).items():
                getattr(batch, name)[scans, *map(slice, column.shape[1:])] = column
        return batch

    def __len__(self) -> int:
        return int(np.count_nonzero(self.is_first))

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        if self.is_first.all():
            return self.select_scans(rows)
        bounds = np.append(np.flatnonzero(self.is_first), self.scan_count)
        starts, counts = bounds[:-1][rows], np.diff(bounds)[rows]
        offsets = np.repeat(starts - (counts.cumsum() - counts), counts)
        return self.select_scans(offsets + np.arange(len(offsets)))

    def select_scans(self, scans: Ints | Bools | slice) -> Self:
        return super().__getitem__(scans)

    @property
    def scan_count(self) -> int:
        return len(self.is_first)

    @property
    def snapshot_index(self) -> Ints:
        """The snapshot (S,) of each scan."""
        return np.asarray(self.is_first.cumsum() - 1)

    @property
    def has_detections(self) -> bool:
        return bool(np.count_nonzero(self.is_valid))

    @property
    def has_one_path_per_access_point(self) -> bool:
        """Whether there is one path per access point, within 5%, which is then the direct one."""
        path_counts = self.is_valid.sum(axis=2)
        is_detected = self.sum_by_snapshot(path_counts) > 0
        return bool(path_counts.sum() <= 1.05 * is_detected.sum())

    @property
    def is_redundant(self) -> bool:
        """Whether the average snapshot has more detections than a pose has coordinates.

        Otherwise every residual rests on the motion model, whose errors then mimic the sensor's.
        """
        return int(np.count_nonzero(self.is_valid)) > 3 * len(self)

    def sum_by_snapshot[T: np.ndarray[Any, Any]](self, values: T) -> T:
        """The sums (N, ...) of `values` (S, ...) over each snapshot's scans."""
        if self.is_first.all():
            return values
        return np.add.reduceat(values, np.flatnonzero(self.is_first))  # type: ignore[return-value]

    def compute_sensor_poses(self, base_poses: Floats) -> Floats:
        """The sensor's pose (S, A, 3) at each report, given each snapshot's base pose (N, 3)."""
        scan_poses = compose_poses(base_poses[self.snapshot_index], self.mount)
        return compose_poses(scan_poses[:, None], self.sensor_motion)

    def transform_mounts(self, base_poses: Floats) -> Self:
        """The same scans relative to a frame in which the snapshots' bases are (N, 3)."""
        return replace(self, mount=compose_poses(base_poses[self.snapshot_index], self.mount))

    def reorder_access_points(self, source_indices: Ints) -> Self:
        """A batch whose column a is `source_indices[a]`; empty where that is out of range."""
        count = self.is_valid.shape[1]
        padded = self.concatenate_tables([self, self.create_empty(0, count + 1)])
        is_known = (source_indices >= 0) & (source_indices < count)
        indices = np.where(is_known, source_indices, count)
        columns = {name: getattr(padded, name)[:, indices] for name in _ACCESS_POINT_FIELDS}
        return replace(padded, **columns)

    def merge_scans(self) -> Self:
        """One scan per snapshot, as if from its first scan's panel at the snapshot's time.

        The azimuths are rotated, and the parallax between the sensor's poses is neglected. This is
        for the coarse estimators that take one set of angles: nets, baselines and initializers.
        """
        if self.is_first.all() and not self.sensor_motion.any():
            return self
        snapshot, mount = self.snapshot_index, self.mount[self.is_first]
        yaw_rad = compute_relative_pose(mount[snapshot], self.mount)[:, 2:]
        yaw_rad = yaw_rad + self.sensor_motion[..., 2]
        scan, access_point, _ = self.is_valid.nonzero()
        merged = self.from_rows(
            (len(mount), self.is_valid.shape[1]),
            snapshot[scan],
            access_point,
            self.azimuth_rad[self.is_valid] + yaw_rad[scan, access_point],
            self.power_db[self.is_valid],
            self.label[self.is_valid],
        )
        is_idle = self.sum_by_snapshot(np.where(self.is_idle, 0, 1)) == 0
        return replace(merged, is_idle=is_idle, mount=mount)

    @classmethod
    def from_rows(
        cls,
        shape: tuple[int, int],
        scan: Ints,
        access_point: Ints,
        azimuth_rad: Floats,
        power_db: Floats,
        label: Ints,
    ) -> Self:
        """A batch of `shape` (S, A), as `create_empty`, with the detections in these rows (D,)."""
        if not len(scan):
            return cls.create_empty(*shape)
        azimuth_rad, report = wrap_angle(azimuth_rad), scan * shape[1] + access_point
        order = np.lexsort((azimuth_rad, -power_db, report))
        rank = np.arange(len(order)) - report[order].searchsorted(report[order])
        order, rank = order[rank < MAX_DETECTIONS], rank[rank < MAX_DETECTIONS]
        slot_count = int(rank.max()) + 1
        batch, index = cls.create_empty(*shape, slot_count), report[order] * slot_count + rank
        batch.azimuth_rad.put(index, azimuth_rad[order])
        batch.power_db.put(index, power_db[order])
        batch.label.put(index, label[order])
        batch.is_valid.put(index, True)
        return batch
