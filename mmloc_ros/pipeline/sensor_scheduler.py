"""Skips the mmWave update for a few snapshots where the optical fix is far more precise."""

import math
from dataclasses import dataclass

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.mmwave.localization.measurement_update import MeasurementUpdate


@dataclass(frozen=True)
class SensorSchedulerConfig:
    """Limits of a run of skipped snapshots."""

    max_skipped_count: int = 4
    max_distance_m: float = 0.4
    """Beyond it, the kidnap detector could not compare two mmWave snapshots."""
    max_information_fraction: float = 0.05
    """Of what the angles of arrival would add to the optical fix."""


CONFIG = SensorSchedulerConfig()


class SensorScheduler:
    """`reference_update` is the latest mmWave update, while skipping the next one is allowed."""

    def __init__(self) -> None:
        self.is_mmwave_skipped = False
        self.reference_update: MeasurementUpdate | None = None
        self._skipped_count = 0
        self._distance_m = 0.0

    def start_snapshot(self, increment: Floats | None, update: MeasurementUpdate | None) -> None:
        """`update` is the previous snapshot's, if both sensors agreed on its pose."""
        if self.is_mmwave_skipped:
            self._skipped_count += 1
        else:
            self._skipped_count, self._distance_m = 0, 0.0
        if increment is not None:
            self._distance_m += math.hypot(*increment[:2])
        self.is_mmwave_skipped = False
        is_recent = self._skipped_count < CONFIG.max_skipped_count
        is_near = self._distance_m < CONFIG.max_distance_m
        can_skip = update is not None and update.is_pose_observable and is_recent and is_near
        self.reference_update = update if can_skip else None

    def is_dominant(self, fix: PositionFix) -> bool:
        """An uncalibrated fix never is, since the mmWave poses must label its training data."""
        if self.reference_update is None or fix.correlated_error_fraction >= 1:
            return False
        variance_m2 = fix.correlation_length * fix.total_variance_m2
        fraction = variance_m2 * self.reference_update.position_information / 4
        return fraction < CONFIG.max_information_fraction

    def skip_mmwave(self) -> None:
        self.is_mmwave_skipped = True
