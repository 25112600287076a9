"""Validates a trainer's model on snapshots that no trainer has received, before it is used."""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, fields, is_dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compose_poses, compute_norm
from mmloc_ros.core.measurements import Mounts, Snapshot
from mmloc_ros.mmwave.localization.global_localizer import GlobalLocalizer
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.scans import build_detections, convert_to_paths
from mmloc_ros.optical.localizer import OpticalLocalizer
from mmloc_ros.pipeline.model import SITE_FRAME, Model, check_site_compatibility


@dataclass(frozen=True)
class ValidationConfig:
    """The size of the validation set, and the margins of a comparison."""

    max_snapshot_count: int = 60
    min_snapshot_count: int = 30
    min_snapshot_count_with_no_map: int = 3
    map_snapshot_count: int = 5
    """Snapshots that are localized globally to compare two maps."""
    acceptable_net_error_m: float = 1.0
    """The net only initializes the refinement. Twice its own stated error is accepted too."""
    max_net_error_m: float = 3.0
    tolerance_factor: float = 1.15
    """A newer model covers more area, so it is accepted unless it is worse by this factor."""
    area_growth_factor: float = 1.2
    """Of the mapped area, from which a map in the same frame is considered."""


CONFIG = ValidationConfig()


class ModelPart(Enum):
    """What to take from a candidate."""

    NONE = auto()
    OPTICAL = auto()
    NET = auto()
    MAP = auto()
    """The map with all nets."""


@dataclass(frozen=True)
class ValidationResult:
    """`reason` is the value of the diagnostics key `handover`."""

    model: Model
    accepted_part: ModelPart
    reason: str


@dataclass(frozen=True)
class _HeldOutSnapshot:
    snapshot: Snapshot
    pose: Floats | None
    mounts: Mounts


class ModelValidator:
    """Holds a candidate until enough snapshots have arrived since the last samples were sent."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._candidate: Model | None = None
        self._held_out: deque[_HeldOutSnapshot] = deque(maxlen=CONFIG.max_snapshot_count)
        self._results: deque[Future[ValidationResult]] = deque()

    def add_candidate(
        self, candidate: Model, current: Model, optical: OpticalLocalizer | None
    ) -> None:
        """Raises InputError if the candidate is plainly of another site or frame."""
        check_site_compatibility(current.site, candidate.site)
        if current.frame == SITE_FRAME and candidate.frame != SITE_FRAME:
            raise InputError("the model is not in this site's frame")
        if candidate.atlas is not None:
            self._candidate = candidate
        if optical is None or candidate.optical is None or candidate.frame != current.frame:
            return
        if not _are_equal(candidate.optical, optical.model):  # A new net comes with the old one.
            self._results.append(self._executor.submit(_validate_optical, candidate, optical))

    def add_snapshot(self, snapshot: Snapshot, pose: Floats | None, mounts: Mounts) -> None:
        self._held_out.append(_HeldOutSnapshot(snapshot, pose, mounts))

    def clear_snapshots(self) -> None:
        """The snapshots so far have gone to a trainer, so they can no longer validate its model."""
        self._held_out.clear()

    def submit_if_due(self, current: Model, radio_map: RadioMap) -> None:
        """Start comparing the candidate with this robot's model and latest map."""
        if self._candidate is None:
            return
        has_map = radio_map.is_registered and len(radio_map.anchors) > 0
        has_map = has_map and len(radio_map.keyframes) > CONFIG.max_snapshot_count
        min_count = CONFIG.min_snapshot_count if has_map else CONFIG.min_snapshot_count_with_no_map
        if len(self._held_out) >= min_count:
            current = replace(current, atlas=radio_map if has_map else None)
            arguments = self._candidate, current, tuple(self._held_out)
            self._results.append(self._executor.submit(_validate_mmwave, *arguments))
            self._candidate = None

    def poll_result(self) -> ValidationResult | None:
        """The oldest result, if it is done."""
        is_done = bool(self._results) and self._results[0].done()
        return self._results.popleft().result() if is_done else None


def _are_equal(first: Any, second: Any) -> bool:
    """Whether two models, or parts of them, hold the same values."""
    if type(first) is not type(second):
        return False
    if is_dataclass(first):
        names = [field.name for field in fields(first)]
        return all(_are_equal(getattr(first, name), getattr(second, name)) for name in names)
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    return np.array_equal(first, second)


def _validate_optical(candidate: Model, optical: OpticalLocalizer) -> ValidationResult:
    if candidate.optical is not None and optical.validate_model(candidate.optical):
        return ValidationResult(candidate, ModelPart.OPTICAL, "took the optical model")
    reason = "refused: the present optical model is better"
    return ValidationResult(candidate, ModelPart.NONE, reason)


def _validate_mmwave(
    candidate: Model, current: Model, held_out: Sequence[_HeldOutSnapshot]
) -> ValidationResult:
    assert candidate.atlas is not None
    held_out = [replace(entry, snapshot=convert_to_paths(entry.snapshot)) for entry in held_out]
    is_foreign = current.atlas is None or candidate.frame != current.frame
    current_area_m2 = 0.0 if current.atlas is None else current.atlas.mapped_area_m2
    if is_foreign or candidate.atlas.mapped_area_m2 > CONFIG.area_growth_factor * current_area_m2:
        if _is_map_acceptable(candidate.atlas, current.atlas, held_out):
            return ValidationResult(candidate, ModelPart.MAP, "took the map and the nets")
        if is_foreign:
            reason = "refused: its map does not explain the detections"
            return ValidationResult(candidate, ModelPart.NONE, reason)

    error_m = _compute_net_error(candidate, held_out)
    max_error_m = max(CONFIG.acceptable_net_error_m, 2 * candidate.net_error_m)
    measured = f"{error_m:.2f} m off on held-out snapshots"
    if error_m > min(max_error_m, CONFIG.max_net_error_m):
        return ValidationResult(candidate, ModelPart.NONE, f"refused: its net is {measured}")
    if error_m > CONFIG.tolerance_factor * _compute_net_error(current, held_out):
        return ValidationResult(candidate, ModelPart.NONE, "refused: the present net is better")
    return ValidationResult(candidate, ModelPart.NET, f"took the net, {measured}")


def _is_map_acceptable(
    candidate: RadioMap, current: RadioMap | None, held_out: Sequence[_HeldOutSnapshot]
) -> bool:
    log_evidence = _compute_map_evidence(candidate, held_out)
    if log_evidence <= 0:
        return False
    if current is None:
        return True
    return CONFIG.tolerance_factor**2 * log_evidence > _compute_map_evidence(current, held_out)


def _detect_paths(radio_map: RadioMap, held_out: Sequence[_HeldOutSnapshot]) -> DetectionBatch:
    """The snapshots' detections, indexed as in `radio_map`."""
    identifiers = IdentifierRegistry(radio_map.access_point_names, radio_map.label_names)
    return DetectionBatch.concatenate_tables(
        [build_detections([entry.snapshot], identifiers, entry.mounts) for entry in held_out]
    )


def _compute_map_evidence(radio_map: RadioMap, held_out: Sequence[_HeldOutSnapshot]) -> float:
    """The median log evidence of some snapshots, each localized alone in the map."""
    localizer, stride = GlobalLocalizer(radio_map), len(held_out) / CONFIG.map_snapshot_count
    hypotheses = [
        localizer.find_hypotheses(_detect_paths(radio_map, [entry]), [])
        for entry in held_out[:: math.ceil(stride)]
    ]
    return float(np.median([result.log_evidence[0] for result in hypotheses]))


def _compute_net_error(model: Model, held_out: Sequence[_HeldOutSnapshot]) -> float:
    """The median distance of the net's positions from the tracked ones, in its mapped area."""
    tracked = [entry for entry in held_out if entry.pose is not None]
    if model.net is None or model.atlas is None or not tracked:
        return math.inf
    visibility, detections = (
        model.atlas.visibility,
        _detect_paths(model.atlas, tracked).merge_scans(),
    )
    sensor_poses = compose_poses(np.array([entry.pose for entry in tracked]), detections.mount)
    errors_m = np.nan_to_num(compute_norm(model.net(detections) - sensor_poses[:, :2]), nan=np.inf)
    is_mapped = visibility.position_prior[visibility.grid.get_cell_indices(sensor_poses)] > 0.5
    return float(np.median(errors_m[is_mapped] if is_mapped.any() else errors_m))
