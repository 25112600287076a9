"""Schedules map updates on an executor, and replays the keyframes that arrive in the meantime.

The clock is the keyframe count, and a result is taken a fixed count after its job started. So a
command, and a node that keeps up, take the same results at the same snapshots.
"""

from collections import deque
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.map_update import MapUpdate
from mmloc_ros.mmwave.mapping.site_match import SiteMatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel
from mmloc_ros.pipeline.keyframe_buffer import KeyframeBuffer, PendingKeyframe
from mmloc_ros.pipeline.mapping_job import MappingJob, MappingResult, run_mapping_job
from mmloc_ros.pipeline.pose_tracker import PoseTracker


@dataclass(frozen=True)
class Interval:
    """Keyframes between two jobs: a fraction of all so far, within bounds."""

    fraction: float
    min_count: int
    max_count: int

    def compute_count(self, keyframe_count: int) -> float:
        return min(max(self.fraction * keyframe_count, self.min_count), self.max_count)


@dataclass(frozen=True)
class MappingConfig:
    """The schedule, in keyframes."""

    first_job_count: int = 10
    unregistered_interval: Interval = Interval(0.15, 15, 600)
    exploring_interval: Interval = Interval(0.15, 25, 300)
    nominal_interval: Interval = Interval(0.4, 25, 6000)
    min_unmapped_count: int = 25
    """Keyframes with unmapped detections that call for a map update."""
    initial_count: int = 200
    """Up to this size of the map, `interval_factor` does not apply."""
    mature_count: int = 300
    low_priority_factor: float = 2.0
    """Lengthens the interval of a mature map that fits nearly all keyframes."""
    max_poor_fit_fraction: float = 0.04
    full_fraction: float = 0.9
    """Of `max_keyframes`. Until a new map is this full, every job updates it."""
    max_result_delay: int = 20
    replay_count: int = 4
    """Keyframes that are replayed for each snapshot, which bounds the delay of a pose."""
    site_test_count: int = 700


CONFIG = MappingConfig()


class SchedulerState(Enum):
    """IDLE -> SOLVING -> REPLAYING -> IDLE. An unregistered or failed result is not replayed."""

    IDLE = auto()
    SOLVING = auto()
    REPLAYING = auto()


@dataclass(frozen=True)
class _RunningJob:
    job: MappingJob
    future: Future[MappingResult]
    due_count: int


class SiteVerification:
    """Keeps a loaded map unchanged until the drive is shown to be in its site."""

    def __init__(self, radio_map: RadioMap) -> None:
        is_loaded = len(radio_map.keyframes) > 0
        self.reference_map = radio_map if is_loaded else None
        self.site_match = SiteMatch.UNDECIDED if is_loaded else SiteMatch.SAME_SITE
        self.recent_keyframes: deque[PendingKeyframe] = deque(maxlen=CONFIG.site_test_count)

    def check_result(self, result: MappingResult, motion_model: MotionModel) -> MapUpdate:
        """The result's update, or in another site one that restores the reference map."""
        if result.site_match is not SiteMatch.UNDECIDED:
            self.site_match = result.site_match
        if self.site_match is SiteMatch.OTHER_SITE and self.reference_map is not None:
            keyframes = result.update.keyframes
            return MapUpdate.create_unchanged(self.reference_map, keyframes, motion_model)
        if result.site_match is SiteMatch.SAME_SITE:
            self.reference_map = result.update.radio_map
        return result.update


class MappingScheduler:
    """`radio_map` and `motion_model` are the latest results, which the tracker receives later.

    Once the map has its first keyframes, jobs are `interval_factor` times as far apart.
    """

    def __init__(
        self,
        site: Site,
        settings: Settings,
        radio_map: RadioMap,
        motion_model: MotionModel,
        executor: Executor,
        interval_factor: float = 1.0,
    ) -> None:
        self.radio_map, self.motion_model = radio_map, motion_model
        self._site, self._settings = site, settings
        self._executor, self._interval_factor = executor, interval_factor
        self._verification = SiteVerification(radio_map)
        self._is_map_new = not len(radio_map.keyframes)
        self._submitted_count = 0
        self._running: _RunningJob | None = None
        self._replay_tracker: PoseTracker | None = None
        self._is_result_stale = False

    @property
    def state(self) -> SchedulerState:
        if self._running is not None:
            return SchedulerState.SOLVING
        return SchedulerState.IDLE if self._replay_tracker is None else SchedulerState.REPLAYING

    @property
    def is_map_mature(self) -> bool:
        return self.radio_map.is_registered and len(self.radio_map.keyframes) > CONFIG.mature_count

    @property
    def site_match(self) -> SiteMatch:
        return self._verification.site_match

    @property
    def verified_map(self) -> RadioMap:
        """The map to store: a loaded one until the drive is shown to be in its site."""
        reference_map = self._verification.reference_map
        is_verified = self.site_match is SiteMatch.SAME_SITE
        return self.radio_map if is_verified or reference_map is None else reference_map

    def export_map(self, identifiers: IdentifierRegistry) -> RadioMap | None:
        """The `verified_map`, independent of this robot's odometry; None if it is of no use yet."""
        radio_map = self.verified_map
        if not radio_map.is_registered or not len(radio_map.anchors):
            return None
        return replace(
            radio_map,
            access_point_names=identifiers.access_point_names,
            label_names=identifiers.label_names,
            keyframes=radio_map.keyframes.apply_odometry_calibration(self.motion_model),
        )

    def submit_if_due(
        self, keyframes: KeyframeBuffer, identifiers: IdentifierRegistry, receiver: ReceiverModel
    ) -> None:
        """IDLE -> SOLVING. `receiver` is the tracker's, from which a first calibration starts."""
        if self.state is SchedulerState.IDLE and self._is_due(keyframes):
            self._adopt_receiver(receiver)
            round_count = 1 if self._is_low_priority(keyframes) else 2
            self._submit_job(keyframes, identifiers, round_count, is_final=False)

    def poll_result(self, keyframes: KeyframeBuffer) -> MappingResult | None:
        """SOLVING -> REPLAYING or IDLE, once the job is both due and done."""
        running = self._running
        if running is None or keyframes.count < running.due_count or not running.future.done():
            return None
        return self._take_result(running, keyframes)

    def advance_replay(self, keyframes: KeyframeBuffer, tracker: PoseTracker) -> bool:
        """REPLAYING -> IDLE, once the replay is up to date; `tracker` then switches to its map."""
        replay_tracker = self._replay_tracker
        if replay_tracker is None:
            return False
        is_independent = tracker.state.relocalizer.has_independent_snapshots
        can_replay = not is_independent and not self._is_result_stale
        if can_replay and not keyframes.replay_pending(replay_tracker, CONFIG.replay_count):
            return False
        tracker.switch_map(replay_tracker.state, can_replay)
        self._replay_tracker, self._is_result_stale = None, False
        return True

    def invalidate_replay(self) -> None:
        """The pose was set or dropped from outside, which a replay of the past cannot know."""
        self._is_result_stale = self.state is not SchedulerState.IDLE

    def finish_mapping(
        self, keyframes: KeyframeBuffer, identifiers: IdentifierRegistry, receiver: ReceiverModel
    ) -> list[MappingResult]:
        """At the end of a recording: wait for the running job, then map the pending keyframes."""
        results = []
        if self.state is SchedulerState.IDLE:
            self._adopt_receiver(receiver)
        if self._running is not None:
            results.append(self._take_result(self._running, keyframes))
        if self._replay_tracker is not None and not self._is_result_stale:
            keyframes.replay_pending(self._replay_tracker)
        if keyframes.pending:
            running = self._submit_job(keyframes, identifiers, round_count=4, is_final=True)
            results.append(self._take_result(running, keyframes))
        return [result for result in results if result is not None]

    def _adopt_receiver(self, receiver: ReceiverModel) -> None:
        if self.radio_map.is_registered and not self.radio_map.receiver.is_calibrated:
            self.radio_map = replace(self.radio_map, receiver=receiver)

    def _is_low_priority(self, keyframes: KeyframeBuffer) -> bool:
        max_count = CONFIG.max_poor_fit_fraction * len(self.radio_map.keyframes)
        max_count = min(CONFIG.min_unmapped_count, max_count)
        return self.is_map_mature and keyframes.poor_fit_count < max_count

    def _is_due(self, keyframes: KeyframeBuffer) -> bool:
        elapsed_count = keyframes.count - self._submitted_count
        if not self._submitted_count:
            return elapsed_count >= CONFIG.first_job_count
        if not self.radio_map.is_registered:
            return elapsed_count >= CONFIG.unregistered_interval.compute_count(keyframes.count)
        factor = CONFIG.low_priority_factor if self._is_low_priority(keyframes) else 1.0
        if len(self.radio_map.keyframes) > CONFIG.initial_count:
            factor = max(factor, self._interval_factor)
        is_exploring = keyframes.unmapped_count >= CONFIG.min_unmapped_count
        interval = CONFIG.exploring_interval if is_exploring else CONFIG.nominal_interval
        return elapsed_count / factor >= interval.compute_count(keyframes.count)

    def _should_update_map(self, keyframes: KeyframeBuffer, is_final: bool) -> bool:
        """Otherwise a job only calibrates this robot's receiver and odometry."""
        if not any(keyframe.detections.has_detections for keyframe in keyframes.pending):
            return False
        if not self.radio_map.is_registered:
            return True
        is_exploring = keyframes.unmapped_count >= CONFIG.min_unmapped_count
        return (self._is_map_new or is_exploring or is_final) and not self._settings.freeze_map

    def _submit_job(
        self,
        keyframes: KeyframeBuffer,
        identifiers: IdentifierRegistry,
        round_count: int,
        is_final: bool,
    ) -> _RunningJob:
        mapped_count = len(self.radio_map.keyframes)
        if mapped_count >= CONFIG.full_fraction * self._settings.max_keyframes:
            self._is_map_new = False
        updates_map = self._should_update_map(keyframes, is_final)
        taken = keyframes.take_for_mapping() if updates_map else keyframes.take_for_calibration()
        if self._verification.reference_map is not None:
            self._verification.recent_keyframes.extend(taken)
        job = MappingJob(
            replace(
                self.radio_map,
                access_point_names=identifiers.access_point_names,
                label_names=identifiers.label_names,
            ),
            self.motion_model,
            self._site,
            self._settings,
            round_count,
            keyframes.count,
            tuple(taken),
            calibration_keyframes=tuple(keyframes.history),
            reference_map=self._verification.reference_map,
            recent_keyframes=tuple(self._verification.recent_keyframes),
        )
        job_size = max(keyframes.count, mapped_count) if updates_map else keyframes.count
        due_count = keyframes.count + min(3 + job_size // 30, CONFIG.max_result_delay)
        self._running = _RunningJob(job, self._executor.submit(run_mapping_job, job), due_count)
        self._submitted_count = keyframes.count
        return self._running

    def _take_result(self, running: _RunningJob, keyframes: KeyframeBuffer) -> MappingResult | None:
        self._running = self._replay_tracker = None
        try:
            result = running.future.result()
        except np.linalg.LinAlgError:  # The map stays as it is, without these keyframes.
            keyframes.restore_history(running.job.keyframes)
            self._is_result_stale = False
            return None
        update = self._verification.check_result(result, self.motion_model)
        self.radio_map, self.motion_model = update.radio_map, update.motion_model
        if self.radio_map.is_registered:
            self._replay_tracker = PoseTracker(
                self.radio_map, self.motion_model, update.schmidt_filter
            )
        else:
            self._is_result_stale = False
        return replace(result, update=update)
