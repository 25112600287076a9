"""Initial poses for the smoother: the live localizer, on as few snapshots as odometry allows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Bools
from mmloc_ros.core.estimates import Estimate
from mmloc_ros.core.measurements import Snapshot
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.odometry_monitor import OdometryState
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.trajectory_smoothing import compute_log_likelihoods
from mmloc_ros.pipeline.batch.batch_mapping import convert_to_keyframes
from mmloc_ros.pipeline.localizer import Localizer


@dataclass(frozen=True)
class SubsamplingConfig:
    """Limits of the stride between two tracked snapshots."""

    max_stride: int = 30
    max_unmapped_stride: int = 3
    keyframes_per_stride: int = 100
    """The stride may grow by one for each so many keyframes in the map."""
    max_odometry_std: tuple[float, float, float] = (0.06, 0.06, 0.04)
    """Of dead reckoning over one stride, in m and rad."""


CONFIG = SubsamplingConfig()


def track_subsampled(
    localizer: Localizer, snapshots: Sequence[Snapshot]
) -> tuple[Keyframes, dict[int, Estimate]]:
    """All snapshots, with poses where they were tracked; and the live estimates by index."""
    keyframes = convert_to_keyframes(snapshots, localizer.identifiers, localizer.mounts)
    can_skip = keyframes.has_increment & np.array([one.cir is None for one in snapshots])
    is_nominal, is_break = np.zeros((2, len(keyframes)), dtype=bool)
    time_s, odometry_states = (
        np.array([one.time_s for one in snapshots]),
        np.zeros(len(is_break), int),
    )
    estimates, index = {}, 0
    while index < len(keyframes):
        result = localizer.track_snapshot(snapshots[index], own_fixes=False)
        tracked = result.keyframe
        if result.estimate is not None:
            estimates[index] = result.estimate
        if tracked.prior is not None:
            keyframes.prior_poses[index], keyframes.prior_information[index] = tracked.prior
        # On the survey alone, a pose needs an optical fix or LOS-only input to be reliable.
        is_reliable = localizer.radio_map.is_registered or tracked.prior is not None
        is_reliable = is_reliable or tracked.detections.has_one_path_per_access_point
        if is_reliable and tracked.pose is not None:
            keyframes.poses[index], keyframes.has_pose[index] = tracked.pose, True
        is_nominal[index], is_break[index] = localizer.is_nominal, np.isnan(tracked.constraint[0])
        odometry_states[index] = tracked.odometry_state
        if tracked.fault_duration_s:
            is_earlier = time_s[index::-1] <= time_s[index] - tracked.fault_duration_s
            odometry_states[index - is_earlier.argmax() + 1 : index + 1] = OdometryState.EXCLUDED
        index += 1
        if localizer.is_nominal and tracked.odometry_state is OdometryState.TRUSTED:
            index += _count_skippable(localizer, keyframes, can_skip, index, tracked.is_unmapped)
    radio_map, motion_model = localizer.radio_map, localizer.motion_model
    keyframes = keyframes.exclude_odometry(odometry_states)
    return _locate_breaks(keyframes, is_break, is_nominal, radio_map, motion_model), estimates


def _count_skippable(
    localizer: Localizer, keyframes: Keyframes, can_skip: Bools, start: int, is_unmapped: bool
) -> int:
    """How many snapshots from `start` on dead reckoning can replace."""
    stride = CONFIG.max_unmapped_stride if is_unmapped else CONFIG.max_stride
    stride = min(stride, 1 + len(localizer.radio_map.keyframes) // CONFIG.keyframes_per_stride)
    rows = slice(start, start + stride - 1)
    variances = localizer.motion_model.compute_increment_variance(
        keyframes.increments[rows], keyframes.dt_s[rows]
    )
    is_precise = (variances.cumsum(axis=0) < np.square(CONFIG.max_odometry_std)).all(axis=1)
    return int(np.logical_and.accumulate(can_skip[rows] & is_precise).sum())


def _locate_breaks(
    keyframes: Keyframes,
    is_break: Bools,
    is_nominal: Bools,
    radio_map: RadioMap,
    motion_model: MotionModel,
) -> Keyframes:
    """Removes the motion constraint at each kidnap.

    A filter detects a kidnap late, so each break moves back to the maximum-likelihood change point.
    """
    poses, has_pose = keyframes.poses.copy(), keyframes.has_pose.copy()
    dt_s, previous_stop = np.where(is_break, np.nan, keyframes.dt_s), 0
    for index in np.flatnonzero(is_break & keyframes.has_increment).tolist():
        nominal = previous_stop + np.flatnonzero((is_nominal & has_pose)[previous_stop:index])[-2:]
        if not len(nominal):
            continue
        start, stop = nominal[0], index + int(np.r_[has_pose[index:], True].argmax()) + 1
        segment, previous_stop = keyframes[start:stop], stop - 1
        if stop > len(keyframes) or not segment.has_increment[1:].all():
            has_pose[nominal[-1] + 1 : index] = False
            dt_s[nominal[-1] + 1] = np.nan
            continue
        forward, backward = (
            segment.replace_rows(rows, has_pose=False).fill_by_dead_reckoning(motion_model)
            for rows in (slice(1, None), slice(-1))
        )
        log_odds = compute_log_likelihoods(forward, radio_map, motion_model)
        log_odds = log_odds - compute_log_likelihoods(backward, radio_map, motion_model)
        offset = 1 + int(log_odds[:-1].cumsum().argmax())
        poses[start:stop] = np.vstack([forward.poses[:offset], backward.poses[offset:]])
        has_pose[start:stop] = True
        dt_s[start + 1 : stop] = segment.dt_s[1:]
        dt_s[start + offset] = np.nan
    return replace(keyframes, poses=poses, has_pose=has_pose, dt_s=dt_s)
