"""Decides whether a pose is published, from the evidence that the tracker collects."""

from dataclasses import dataclass
from enum import Enum, auto

from mmloc_ros.core.arrays import Floats

type GaussianPose = tuple[Floats, Floats]
"""A pose (3,) and its covariance (3, 3)."""


class TrackingStatus(Enum):
    """The state of the track. Only TRACKING and SUSPECT publish the filter's pose."""

    UNINITIALIZED = auto()
    """The filter has no state."""
    TENTATIVE = auto()
    """The measurements have not yet confirmed the map, or a pose that rests on the survey alone."""
    TRACKING = auto()
    SUSPECT = auto()
    """The measurements fit poorly, so that alternative poses are searched for."""
    LOST = auto()
    """The measurements contradict the pose or the map."""


@dataclass(frozen=True)
class IntegrityConfig:
    """Thresholds of the integrity monitor."""

    suspect_log_odds: float = 5.0
    lost_log_odds: float = 10.0
    max_fault_log_odds: float = 20.0
    """Caps the CUSUM, which bounds the time to recover once a fault ends."""
    map_match_log_odds: float = 15.0
    """Confirms a loaded map. A room that resembles one part of the map reaches about 6."""
    min_confirmation_count: int = 30
    """Consecutive snapshots that confirm a pose for which LOS and NLOS paths may be confused."""


CONFIG = IntegrityConfig()


class IntegrityMonitor:
    """Each `report_*` method takes one event, and `status` is the state that results.

    `fault_cusum` is a one-sided CUSUM of the log-likelihood ratio against the tracked pose. A
    sequential probability ratio test confirms a map that was not built on this drive.
    """

    def __init__(self, is_map_confirmed: bool = True) -> None:
        self.fault_cusum = 0.0
        self.is_los_ambiguous = False
        self._has_state = False
        self._map_match_log_odds = CONFIG.map_match_log_odds if is_map_confirmed else 0.0
        self._is_other_site = False
        self._confirmation_count = 0

    @property
    def status(self) -> TrackingStatus:
        if not self._has_state:
            return TrackingStatus.UNINITIALIZED
        if self.is_contradicted or self._is_other_site:
            return TrackingStatus.LOST
        is_unconfirmed = self._confirmation_count < CONFIG.min_confirmation_count
        if not self.is_track_valid or (self.is_los_ambiguous and is_unconfirmed):
            return TrackingStatus.TENTATIVE
        return TrackingStatus.SUSPECT if self.is_suspect else TrackingStatus.TRACKING

    @property
    def is_track_valid(self) -> bool:
        """Whether the filter's pose may serve the mapper and the other sensors as a prior."""
        is_map_confirmed = self._map_match_log_odds >= CONFIG.map_match_log_odds
        return self._has_state and is_map_confirmed and not self.is_contradicted

    @property
    def is_suspect(self) -> bool:
        return self.fault_cusum >= CONFIG.suspect_log_odds

    @property
    def is_contradicted(self) -> bool:
        return self.fault_cusum >= CONFIG.lost_log_odds

    @property
    def can_publish(self) -> bool:
        return self.status in (TrackingStatus.TRACKING, TrackingStatus.SUSPECT)

    def report_initialization(self, fault_cusum: float = 0.0) -> None:
        """The filter has started from a new pose, or a global search has confirmed its pose."""
        self._has_state, self.fault_cusum = True, fault_cusum

    def report_reset(self) -> None:
        """The filter's state was dropped."""
        self._has_state = False

    def report_motion_gap(self) -> None:
        """Neither odometry nor a short interval links this snapshot to the previous one."""
        self.fault_cusum = max(self.fault_cusum, CONFIG.suspect_log_odds)

    def report_detections(self, log_odds: float) -> None:
        """One snapshot's log odds of detections lying where the pose predicts them."""
        self.fault_cusum = min(max(self.fault_cusum - log_odds, 0.0), CONFIG.max_fault_log_odds)

    def report_kidnap(self, is_kidnapped: bool) -> None:
        """The kidnap detector has raised or withdrawn its alarm."""
        self.fault_cusum = CONFIG.lost_log_odds if is_kidnapped else 0.0

    def report_map_evidence(self, log_evidence: float) -> None:
        """One snapshot's log odds of having been recorded in this map."""
        threshold = CONFIG.map_match_log_odds
        if self._map_match_log_odds < threshold:
            self._map_match_log_odds = max(self._map_match_log_odds + log_evidence, -threshold)

    def report_site_match(self, is_other_site: bool) -> None:
        """The result of the test of a whole drive against a loaded map."""
        self._is_other_site = is_other_site

    def report_continuity(self, is_continuous: bool, is_los_ambiguous: bool) -> None:
        """Whether a snapshot continued the track, and whether that rests on a guess of LOS."""
        self.is_los_ambiguous = is_los_ambiguous
        is_confirmed = is_continuous and self.is_track_valid
        self._confirmation_count = self._confirmation_count + 1 if is_confirmed else 0

    def inherit_evidence(self, previous: "IntegrityMonitor") -> None:
        """Take over what outlasts a change of map from the monitor of the previous track."""
        self.is_los_ambiguous = previous.is_los_ambiguous
        self._map_match_log_odds = previous._map_match_log_odds
        self._is_other_site = previous._is_other_site
        self._confirmation_count = previous._confirmation_count

    def select_output(
        self, filtered: GaussianPose | None, unfiltered: GaussianPose | None, has_position_fix: bool
    ) -> GaussianPose | None:
        """The pose to publish: that of a position fix which no track took, or else the filter's.

        A position fix that went into the filter (`has_position_fix`) confirms a tentative pose.
        """
        if self._is_other_site:
            return None
        if unfiltered is not None:
            return unfiltered
        is_confirmed = self.can_publish or (has_position_fix and self.is_track_valid)
        return filtered if is_confirmed else None
