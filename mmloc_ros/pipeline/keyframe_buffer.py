"""Selects keyframes from the snapshots, and holds them until a map update takes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.measurements import Cir, Snapshot, Source
from mmloc_ros.estimation.odometry_monitor import OdometryState
from mmloc_ros.estimation.pose_chain import (
    NO_MOTION_CONSTRAINT,
    MotionConstraint,
    PosePrior,
    compute_motion_constraint,
    create_pose_chain,
)
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.pipeline.pose_tracker import PoseTracker
from mmloc_ros.pipeline.replay import replay_keyframes


@dataclass(frozen=True)
class KeyframeConfig:
    """When a snapshot becomes a keyframe, and how many are held."""

    min_interval_s: float = 0.08
    stationary_interval_s: float = 1.0
    """At rest there are no keyframes, but the count advances at this interval."""
    initial_count: int = 10
    """These are taken at the full rate, also when stationary."""
    nominal_spacing_m: float = 0.1
    max_weight: int = 5
    """A keyframe counts once for each nominal spacing, so that sparse data is mapped as early."""
    max_pending_count: int = 700
    eviction_count: int = 100


CONFIG = KeyframeConfig()


@dataclass(frozen=True)
class PendingKeyframe:
    """One snapshot with its tracked pose, if any, and the tracker's view of the map there."""

    constraint: MotionConstraint
    detections: DetectionBatch
    pose: Floats | None
    prior: PosePrior | None = None
    cir: Cir | None = None
    is_unmapped: bool = False
    needs_map_update: bool = False
    is_stationary: bool = False
    odometry_state: OdometryState = OdometryState.TRUSTED
    fault_duration_s: float = 0.0
    """In the snapshot that excludes the odometry: the time since the fault's onset."""

    def drop_constraint(self) -> "PendingKeyframe":
        return replace(self, constraint=NO_MOTION_CONSTRAINT)


def stack_keyframes(pending: Sequence[PendingKeyframe], is_linked: bool = True) -> Keyframes:
    """The keyframes as one table. Unless `is_linked`, the first loses its motion constraint."""
    if not pending:
        return Keyframes.create_empty()
    first_constraint = pending[0].constraint if is_linked else NO_MOTION_CONSTRAINT
    chain = create_pose_chain([first_constraint, *(one.constraint for one in pending[1:])])
    for index, keyframe in enumerate(pending):
        if keyframe.pose is not None:
            chain.poses[index], chain.has_pose[index] = keyframe.pose, True
        if keyframe.prior is not None:
            chain.prior_poses[index], chain.prior_information[index] = keyframe.prior
    chain = chain.exclude_odometry(np.array([one.odometry_state for one in pending]))
    detections = DetectionBatch.concatenate_tables([one.detections for one in pending])
    return Keyframes.from_pose_chain(chain, detections)


def _get_sensor_keys(snapshot: Snapshot) -> set[Source | None]:
    """The mmWave sources that reported, and None for the photodiodes."""
    messages = [report.measurement for report in snapshot.reports]
    sources: set[Source | None] = {(one.panel, name) for one in messages for name in one.aps}
    return sources if snapshot.cir is None else sources | {None}


class KeyframeBuffer:
    """`pending` waits for the next map update; `history` precedes it and is in no map.

    `count` is the weighted number of all keyframes so far, and the schedulers' clock.
    `unmapped_count` and `poor_fit_count` count those that call for a map update.
    """

    def __init__(self) -> None:
        self.pending: list[PendingKeyframe] = []
        self.history: list[PendingKeyframe] = []
        self.count = self.unmapped_count = self.poor_fit_count = 0
        self._previous: Snapshot | None = None
        self._keyframe_times_s: dict[Source | None, float] = {}
        self._replayed_count = 0
        self._is_at_keyframe = True
        self._has_skipped = False
        self._odometry_state = OdometryState.TRUSTED
        self._time_s, self._rest_s = math.nan, 0.0

    def add_snapshot(self, snapshot: Snapshot, keyframe: PendingKeyframe) -> bool:
        """Keep `keyframe` if one of its sensors has had none for a while, and return whether."""
        dt_s, increment = compute_motion_constraint(self._previous, snapshot)
        elapsed_s, self._time_s = snapshot.time_s - self._time_s, snapshot.time_s
        self._odometry_state = max(self._odometry_state, keyframe.odometry_state)
        if keyframe.is_stationary and increment is not None and self.count >= CONFIG.initial_count:
            self._add_rest(elapsed_s)
            return False
        sensors = _get_sensor_keys(snapshot)
        due_s = snapshot.time_s - CONFIG.min_interval_s
        self._is_at_keyframe = math.isnan(dt_s) or any(
            self._keyframe_times_s.get(sensor, -math.inf) <= due_s for sensor in sensors
        )
        if not self._is_at_keyframe:
            return False
        if math.isnan(dt_s):
            self._keyframe_times_s.clear()
        self._keyframe_times_s.update(dict.fromkeys(sensors, snapshot.time_s))
        weight = self._compute_weight(increment)
        self._previous, self._has_skipped = snapshot, False
        self.count += weight
        if keyframe.is_unmapped:
            self.unmapped_count += weight
        if keyframe.needs_map_update:
            self.poor_fit_count += weight
        # Odometry neither drifts nor gains noise at rest, so the constraint omits that time.
        constraint = dt_s if increment is None else dt_s - self._rest_s, increment
        state = self._odometry_state
        self.pending.append(replace(keyframe, constraint=constraint, odometry_state=state))
        self._rest_s, self._odometry_state = 0.0, OdometryState.TRUSTED
        self._evict_oldest()
        return True

    def skip_snapshot(self) -> None:
        """The snapshot's detections were skipped, so its distance brings no map update nearer."""
        self._is_at_keyframe, self._has_skipped = False, True

    def exclude_odometry(self, state: OdometryState, duration_s: float) -> None:
        """Mark the keyframes of the last `duration_s` that no map update has taken."""
        duration_s -= self._rest_s
        for keyframes in (self.pending, self.history):
            for index in reversed(range(len(keyframes))):
                if not duration_s > 0:
                    return
                worst = max(state, keyframes[index].odometry_state)
                keyframes[index] = replace(keyframes[index], odometry_state=worst)
                duration_s -= keyframes[index].constraint[0]

    def break_motion_chain(self) -> None:
        """The next keyframe does not continue the previous one."""
        self._previous = None

    def take_for_mapping(self) -> list[PendingKeyframe]:
        """The pending keyframes. The first is linked to the map's only if none lie in between."""
        taken = self.pending
        if self.history:
            taken[0] = taken[0].drop_constraint()
        self.history, self.unmapped_count = [], 0
        self._clear_pending()
        return taken

    def take_for_calibration(self) -> list[PendingKeyframe]:
        """The pending keyframes, which move to the end of `history`."""
        taken = self.pending
        self.history = self.history + taken
        self._clear_pending()
        return taken

    def restore_history(self, keyframes: Sequence[PendingKeyframe]) -> None:
        """A map update has failed, so that its keyframes are in no map."""
        self.history = list(keyframes)

    def replay_pending(self, tracker: PoseTracker, max_count: int | None = None) -> bool:
        """Track further pending keyframes; return whether `tracker` is at the latest snapshot."""
        start = self._replayed_count
        rows = slice(start, None if max_count is None else start + max_count)
        tracked = replay_keyframes(tracker, stack_keyframes(self.pending[rows]))
        for index, keyframe in enumerate(self.pending[rows]):
            if np.isnan(tracked.dt_s[index]):
                keyframe = keyframe.drop_constraint()
            pose = tracked.poses[index] if tracked.has_pose[index] else None
            self.pending[start + index] = replace(keyframe, pose=pose)
        self._replayed_count += len(tracked)
        return self._replayed_count == len(self.pending) and self._is_at_keyframe

    def _clear_pending(self) -> None:
        self.pending, self.poor_fit_count, self._replayed_count = [], 0, 0

    def _add_rest(self, elapsed_s: float) -> None:
        """The count advances so that the result of a running map update still becomes due."""
        interval_s = CONFIG.stationary_interval_s
        if self._rest_s % interval_s + elapsed_s >= interval_s:
            self.count += 1
        self._rest_s += elapsed_s

    def _compute_weight(self, increment: Floats | None) -> int:
        if increment is None or self._has_skipped:
            return 1
        spacing_count = int(math.hypot(*increment[:2]) / CONFIG.nominal_spacing_m)
        return min(max(spacing_count, 1), CONFIG.max_weight)

    def _evict_oldest(self) -> None:
        """One keyframe of `history` always stays, as the mark of a gap behind the map."""
        self.history = self.history[-max(CONFIG.max_pending_count - len(self.pending), 1) :]
        if len(self.pending) > CONFIG.max_pending_count:
            first, *rest = self.pending[CONFIG.eviction_count :]
            self.pending = [first.drop_constraint(), *rest]
            self._replayed_count = max(self._replayed_count - CONFIG.eviction_count, 0)
