"""How well the map explains the recent detections, which tells when it needs an update."""

from dataclasses import dataclass, field

from mmloc_ros.mmwave.localization.measurement_update import MeasurementUpdate
from mmloc_ros.mmwave.localization.persistent_errors import PersistentErrors


@dataclass(frozen=True)
class MapFitConfig:
    """Thresholds on the moving averages."""

    smoothing: float = 0.04
    max_excess_clutter: float = 1.0
    """Unexplained detections in each snapshot, beyond the receiver's clutter rate."""
    max_mean_nis: float = 1.35
    min_map_confidence: float = 0.5


CONFIG = MapFitConfig()


@dataclass(frozen=True)
class MapFit:
    """Moving averages of the measurement updates, and the latest one's map confidence."""

    mean_excess_clutter: float = 0.0
    mean_nis: float = 0.0
    map_confidence: float = 1.0
    persistent_errors: PersistentErrors = field(default_factory=PersistentErrors)

    @property
    def is_poor(self) -> bool:
        has_clutter = self.mean_excess_clutter > CONFIG.max_excess_clutter
        return has_clutter or self.mean_nis > CONFIG.max_mean_nis

    @property
    def has_unmapped_detections(self) -> bool:
        """Whether the map has something to learn at the present position."""
        return self.is_poor or self.map_confidence < CONFIG.min_map_confidence

    def add_update(self, update: MeasurementUpdate) -> "MapFit":
        clutter, nis = self.mean_excess_clutter, self.mean_nis
        return MapFit(
            clutter + CONFIG.smoothing * (update.excess_clutter - clutter),
            nis + CONFIG.smoothing * (update.mean_nis - nis),
            update.map_confidence,
            self.persistent_errors.add_update(update),
        )
