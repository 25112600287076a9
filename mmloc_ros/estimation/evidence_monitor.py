"""Suspects a jump at its first snapshot, before any search can confirm it.

Around a corner the map's evidence falls gradually. After a kidnapping it falls at once.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class EvidenceMonitorConfig:
    """The moving statistics of the log evidence, and the test against them."""

    smoothing: float = 0.15
    min_snapshot_count: int = 10
    drop_stds: float = 3.0
    """A drop this far makes a jump, with a prior of 1e-5, as probable as the integrity risk."""
    max_suspect_count: int = 10
    """Snapshots. By then a search has found a jump, and otherwise the map is at fault."""


CONFIG = EvidenceMonitorConfig()


class EvidenceMonitor:
    """`is_jump_suspected` from a sudden drop of the evidence until the map fits again."""

    def __init__(self) -> None:
        self._mean = self._variance = 0.0
        self._count = self._suspect_count = 0

    @property
    def is_jump_suspected(self) -> bool:
        return self._suspect_count > 0

    def add_evidence(self, log_evidence: float) -> None:
        """One snapshot's log odds of coming from the map at the tracked pose, against clutter."""
        deviation = log_evidence - self._mean
        has_dropped = deviation < -CONFIG.drop_stds * math.sqrt(self._variance)
        is_suspect = self.is_jump_suspected or (
            has_dropped and self._count >= CONFIG.min_snapshot_count
        )
        if is_suspect and log_evidence < 0 and self._suspect_count < CONFIG.max_suspect_count:
            self._suspect_count += 1
            return
        if self._suspect_count == CONFIG.max_suspect_count:
            self._count = 0  # The low evidence is the new nominal level.
        self._count, self._suspect_count = self._count + 1, 0
        weight = max(1 / self._count, CONFIG.smoothing)
        self._mean += weight * deviation
        self._variance = (1 - weight) * (self._variance + weight * deviation**2)
