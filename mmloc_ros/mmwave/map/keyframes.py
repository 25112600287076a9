"""The bounded set of keyframes from which the map is built."""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import compose_poses, get_cell_indices
from mmloc_ros.estimation.pose_chain import PoseChain, create_pose_chain
from mmloc_ros.mmwave.map.config import CONFIG
from mmloc_ros.mmwave.sensor.detections import DetectionBatch


@dataclass(frozen=True)
class Keyframes(PoseChain):
    """A pose chain of N keyframes, with their detections in S scans."""

    detections: DetectionBatch

    @classmethod
    def from_pose_chain(cls, chain: PoseChain, detections: DetectionBatch) -> "Keyframes":
        return cls(**vars(chain), detections=detections)

    @classmethod
    def create_empty(cls) -> "Keyframes":
        return cls.from_pose_chain(create_pose_chain([]), DetectionBatch.create_empty(0))

    @property
    def sensor_poses(self) -> Floats:
        """The panel's pose (S, 3) in the map frame for each scan, at its keyframe's time."""
        return compose_poses(self.poses[self.detections.snapshot_index], self.detections.mount)

    def merge_scans(self) -> "Keyframes":
        """The keyframes with one scan each, as `DetectionBatch.merge_scans`."""
        return replace(self, detections=self.detections.merge_scans())

    def select_keyframes(self, limit: int) -> Bools:
        """A mask (N,) that keeps at most `limit` rows.

        Runs without poses are removed first, then those in the most densely visited cells, oldest
        first. The newest rows are kept, and so is the first run, which may fix the gauge.
        """
        run_index = np.arange(len(self)) // CONFIG.keyframe_run_length
        is_run_kept = np.ones(run_index[-1] + 1 if len(run_index) else 0, dtype=bool)
        if len(self) <= limit:
            return is_run_kept[run_index]
        cell_index = get_cell_indices(self.poses, CONFIG.keyframe_cell_m)
        age_weight = np.linspace(CONFIG.oldest_run_weight, 1, len(is_run_kept))
        age_weight[0] = age_weight[run_index[-int(CONFIG.recent_keyframe_fraction * limit)] :] = 0
        while (excess_count := is_run_kept[run_index].sum() - limit) > 0:
            cell_occupancy = np.bincount(cell_index, is_run_kept[run_index] & self.has_pose)[
                cell_index
            ]
            run_value = np.bincount(run_index, self.has_pose / np.maximum(cell_occupancy, 1)) + 1e-9
            order = np.argsort(-(is_run_kept * age_weight / run_value), kind="stable")
            is_run_kept[order[: 1 + excess_count // (8 * CONFIG.keyframe_run_length)]] = False
        return is_run_kept[run_index]
