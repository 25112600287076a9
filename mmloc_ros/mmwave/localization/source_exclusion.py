"""Excludes an access point or a panel that contradicts a pose which the other sources confirm.

Each source has a CUSUM for each fault hypothesis. The first is that its azimuths are unrelated to
the map, which shows only where the map is confident. The others are that they share an offset,
which shows in the pattern of its paths anywhere.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import TAU, wrap_angle
from mmloc_ros.mmwave.localization.measurement_update import MeasurementUpdate
from mmloc_ros.mmwave.sensor.detections import DetectionBatch

type Source = int | str
"""An access point's index, or a panel's name."""


@dataclass(frozen=True)
class SourceExclusionConfig:
    """The fault hypotheses, and thresholds on the CUSUMs of their log odds."""

    offset_count: int = 72
    min_offset_rad: float = 0.15
    """Errors of the map and of the array's calibration explain a smaller offset."""
    unmapped_density: float = 0.3
    """Of detections that no anchor explains, per radian."""
    offset_penalty: float = 3.0
    """The log odds of one matched detection, which some offset gives to any unmapped path."""
    suspect_log_odds: float = 3.0
    exclusion_log_odds: float = 30.0
    """Far above the usual thresholds, since an error of the map repeats in successive snapshots."""
    max_log_odds: float = 45.0
    """Bounds the time to readmit a source, which happens when its CUSUMs are back at 0."""
    max_snapshot_log_odds: float = 10.0
    min_confirming_log_odds: float = 2.0
    """Of the other sources against a common offset. Below it, the pose may be what is wrong."""
    min_access_point_count: int = 2
    """Access points with detections that must remain after an exclusion."""


CONFIG = SourceExclusionConfig()
_STEP_RAD = TAU / CONFIG.offset_count
_OFFSETS_RAD = wrap_angle(np.arange(CONFIG.offset_count) * _STEP_RAD)
_OFFSETS_RAD = np.r_[0.0, _OFFSETS_RAD[np.abs(_OFFSETS_RAD) >= CONFIG.min_offset_rad]]


@dataclass
class _SourceTest:
    cusums: Floats = field(default_factory=lambda: np.zeros(len(_OFFSETS_RAD)))
    is_excluded: bool = False

    @property
    def has_offset(self) -> bool:
        return self.is_excluded and bool(self.cusums[1:].max() >= CONFIG.exclusion_log_odds)

    def add_log_odds(self, own: Floats, used_total: Floats) -> None:
        """`own` (H,) is for this source's faults, and `used_total` for all that are in use."""
        others = used_total if self.is_excluded else used_total - own
        limit = CONFIG.max_snapshot_log_odds
        is_confirmed = others[1:].max() <= -CONFIG.min_confirming_log_odds
        penalty = np.where(_OFFSETS_RAD == 0, 0.0, CONFIG.offset_penalty)
        increments = np.clip(own - penalty, -limit, limit if is_confirmed else 0.0)
        self.cusums = np.clip(self.cusums + increments, 0.0, CONFIG.max_log_odds)
        self.is_excluded = self.is_excluded and bool(self.cusums.any())


class SourceExclusion:
    """For each snapshot, call `start_snapshot`, `remove_excluded` and then `add_update`."""

    def __init__(self) -> None:
        self._tests: defaultdict[Source, _SourceTest] = defaultdict(_SourceTest)
        self._panels: Sequence[str] = ()

    @property
    def excluded(self) -> list[Source]:
        return [source for source, test in self._tests.items() if test.is_excluded]

    @property
    def has_suspect_panel(self) -> bool:
        """Whether the panels in use disagree, so that their bearings cannot test the odometry."""
        return any(
            test.cusums.max() > CONFIG.suspect_log_odds
            for source, test in self._tests.items()
            if isinstance(source, str) and not test.is_excluded
        )

    def get_offset_rad(self, source: Source) -> float | None:
        """The offset of an excluded source's azimuths, if one explains them."""
        test = self._tests[source]
        if not test.has_offset:
            return None
        is_best = test.cusums[1:] == test.cusums[1:].max()
        return float(np.angle(np.exp(1j * _OFFSETS_RAD[1:][is_best]).sum()))

    def start_snapshot(self, panels: Sequence[str]) -> None:
        """`panels` names the panel of each of the snapshot's scans."""
        self._panels = panels

    def readmit_all(self) -> None:
        """With no pose, nothing shows which source is the faulty one."""
        self._tests.clear()

    def remove_excluded(self, detections: DetectionBatch) -> DetectionBatch:
        """The detections for the filter: the same object if no source is excluded."""
        return self._remove_sources(detections, self.excluded)

    def remove_unmappable(self, detections: DetectionBatch) -> DetectionBatch:
        """The detections for the map, which can learn a moved access point but not an offset."""
        sources = [source for source, test in self._tests.items() if test.has_offset]
        return self._remove_sources(detections, sources)

    def add_update(self, detections: DetectionBatch, update: MeasurementUpdate) -> None:
        """Test the sources by the association of all `detections`, excluded or not."""
        is_suspect = any(test.cusums.any() for test in self._tests.values())
        if not is_suspect and not update.has_unexplained_report:
            return
        log_odds = update.compute_offset_log_odds(_OFFSETS_RAD, _STEP_RAD, CONFIG.unmapped_density)
        log_odds -= log_odds[..., :1]
        log_odds[..., 0] = -update.compute_report_log_odds()
        has_report, excluded = detections.is_valid[..., 0], self.excluded
        is_used = self.remove_excluded(detections).is_valid[..., 0]
        used_total = log_odds[is_used].sum(axis=0)
        sources: list[Source] = [*dict.fromkeys(self._panels)]
        has_redundancy = is_used.any(axis=0).sum() > CONFIG.min_access_point_count
        sources += [i for i in range(is_used.shape[1]) if has_redundancy or i in excluded]
        for source in sources:
            is_own = self._get_mask(detections, [source]) & has_report
            is_own &= ~self._get_mask(detections, [other for other in excluded if other != source])
            if is_own.any():
                self._tests[source].add_log_odds(log_odds[is_own].sum(axis=0), used_total)
        self._exclude_worst()

    def _exclude_worst(self) -> None:
        """A panel's fault also counts against its access points and vice versa, but for less."""
        candidates = [test for test in self._tests.values() if not test.is_excluded]
        worst = max(candidates, key=lambda test: test.cusums.max(), default=None)
        if worst is not None and worst.cusums.max() >= CONFIG.exclusion_log_odds:
            worst.is_excluded = True
            for test in candidates:
                if test is not worst:
                    test.cusums[:] = 0.0

    def _remove_sources(self, detections: DetectionBatch, sources: list[Source]) -> DetectionBatch:
        if not sources or not detections.has_detections:
            return detections
        mask = self._get_mask(detections, sources)
        is_valid = detections.is_valid & ~mask[..., None]
        return replace(detections, is_valid=is_valid, is_idle=detections.is_idle | mask)

    def _get_mask(self, detections: DetectionBatch, sources: list[Source]) -> Bools:
        """The reports (S, A) of `sources`."""
        mask = np.zeros(detections.is_idle.shape, dtype=bool)
        for source in sources:
            if isinstance(source, str):
                mask[[panel == source for panel in self._panels]] = True
            else:
                mask[:, source] = True
        return mask
