"""Tracking through stored keyframes."""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.pipeline.pose_tracker import PoseTracker


@dataclass(frozen=True)
class ReplayConfig:
    """Limits of the search for missing poses."""

    max_keyframe_count: int = 250
    """Keyframes with no pose that one map update tracks again."""
    gap_cost: int = 10
    """Keyframes that each gap counts for beyond its own, since it may need a global search."""
    neighbour_std: tuple[float, float, float] = (0.3, 0.3, 0.05)
    """Of the pose before a gap, in m and rad."""


CONFIG = ReplayConfig()


def replay_keyframes(tracker: PoseTracker, keyframes: Keyframes) -> Keyframes:
    """The keyframes with the poses that `tracker` finds, unlinked where its track breaks."""
    poses, has_pose, dt_s = keyframes.poses.copy(), keyframes.has_pose.copy(), keyframes.dt_s.copy()
    has_increment, has_prior, track = keyframes.has_increment, keyframes.has_prior, tracker.state
    is_odometry_excluded = keyframes.is_odometry_excluded
    for index in range(len(keyframes)):
        increment = keyframes.increments[index] if has_increment[index] else None
        tracker.predict_state(dt_s[index], increment)
        if is_odometry_excluded[index]:
            tracker.add_motion_noise(keyframes.calibrated_variance[index])
        had_pose = track.monitor.is_track_valid
        tracker.update_mmwave(keyframes.detections[index : index + 1])
        if has_prior[index]:
            tracker.apply_pose_prior(
                keyframes.prior_poses[index], keyframes.prior_information[index]
            )
        has_pose[index] = track.monitor.is_track_valid
        if track.filter is not None:
            poses[index] = track.filter.pose
        if had_pose and (track.was_reinitialized or not has_pose[index]):
            dt_s[index] = np.nan
    return replace(keyframes, poses=poses, has_pose=has_pose, dt_s=dt_s)


def fill_missing_poses(
    keyframes: Keyframes,
    radio_map: RadioMap,
    motion_model: MotionModel,
    rng: np.random.Generator,
    max_count: int = CONFIG.max_keyframe_count,
) -> Keyframes:
    """Poses for keyframes that have none: by dead reckoning, or by tracking `max_count` of them."""
    keyframes = keyframes.fill_by_dead_reckoning(motion_model)
    gap_starts = np.flatnonzero(~keyframes.has_pose & np.r_[True, keyframes.has_pose[:-1]])
    can_track = radio_map.receiver.is_calibrated and len(radio_map.anchors) > 0
    remaining_count = max_count if can_track else 0
    tracker = PoseTracker(radio_map, motion_model)
    for start in rng.permutation(gap_starts):
        if remaining_count <= 0:
            break
        stop = start + int(np.r_[keyframes.has_pose[start:], True].argmax())
        if stop - start > remaining_count and rng.random() < 0.5:
            start = rng.integers(start, stop - remaining_count + 1)
        rows = slice(start, min(stop, start + remaining_count))
        tracker.reset_state()
        if start and keyframes.has_pose[start - 1] and np.isfinite(keyframes.dt_s[start]):
            tracker.initialize_state(keyframes.poses[start - 1], np.diag(CONFIG.neighbour_std) ** 2)
        tracked = replay_keyframes(tracker, keyframes[rows])
        keyframes = keyframes.replace_rows(
            rows, poses=tracked.poses, has_pose=tracked.has_pose, dt_s=tracked.dt_s
        )
        remaining_count -= len(tracked) + CONFIG.gap_cost
    return keyframes.fill_by_dead_reckoning(motion_model)
