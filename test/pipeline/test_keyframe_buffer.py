"""The motion constraints of keyframes at rest and under faulty odometry."""

import numpy as np
import pytest

from mmloc_ros.core.measurements import Paths, RadioReport, Snapshot
from mmloc_ros.estimation.odometry_monitor import OdometryState
from mmloc_ros.estimation.pose_chain import NO_MOTION_CONSTRAINT
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.pipeline.keyframe_buffer import KeyframeBuffer, PendingKeyframe, stack_keyframes


def fill_buffer(steps_m):
    buffer, detections = KeyframeBuffer(), DetectionBatch.create_empty(1)
    for index, (step_m, x_m) in enumerate(zip(steps_m, np.cumsum(steps_m), strict=True)):
        report = RadioReport(Paths(index / 10, ("ap",), np.zeros(1), np.zeros(1), ("",)))
        snapshot = Snapshot(index / 10, (report,), odom_from_base=np.array([x_m, 0, 0]))
        keyframe = PendingKeyframe(NO_MOTION_CONSTRAINT, detections, None, is_stationary=not step_m)
        buffer.add_snapshot(snapshot, keyframe)
    return buffer


def test_rest_adds_no_keyframe_and_no_time_to_the_next_constraint():
    keyframes = stack_keyframes(fill_buffer(np.repeat([0.05, 0, 0.05], [20, 300, 5])).pending)
    assert len(keyframes) == 25
    assert keyframes.dt_s[1:] == pytest.approx(0.1)


def test_exclusion_reaches_back_to_the_onset():
    buffer = fill_buffer(np.full(20, 0.05))
    buffer.exclude_odometry(OdometryState.SLIPPING, 0.45)
    keyframes = stack_keyframes(buffer.pending)
    assert np.flatnonzero(keyframes.is_odometry_excluded).tolist() == [15, 16, 17, 18, 19]
    forward_variance, lateral_variance, _ = keyframes.calibrated_variance[-1]
    assert forward_variance > 0.05**2 > lateral_variance
