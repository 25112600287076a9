"""The variables that bundle adjustment estimates jointly, and the ways to fix their gauge."""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import transform_points
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.map.anchors import FIXED_STD_M, NO_WALL, Anchors
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel

_MIN_PRIOR_BASELINE_M = 1.0
"""Pose priors that span less than this do not determine the scale."""


@dataclass(frozen=True)
class SlamState:
    """Poses, anchors, odometry biases and noise. If is_scale_fixed, odometry defines the scale."""

    keyframes: Keyframes
    anchors: Anchors
    motion_model: MotionModel
    receiver: ReceiverModel
    is_scale_fixed: bool = False

    def transform_frame(self, new_from_old: Floats, scale: float) -> "SlamState":
        """Scale about the origin, then move by a pose (3,). The pose priors are dropped."""
        keyframes = replace(self.keyframes, poses=self.keyframes.poses * [scale, scale, 1])
        anchors = replace(
            self.anchors,
            xy=transform_points(new_from_old, scale * self.anchors.xy),
            gain_db=self.anchors.gain_db + 20 * np.log10(scale),
        )
        bias = self.motion_model.bias.copy()
        if keyframes.has_increment.any():
            bias[0] += np.log(scale)
        motion_model = replace(self.motion_model, bias=bias)
        return SlamState(
            keyframes.transform_poses(new_from_old), anchors, motion_model, self.receiver
        )

    def rescale_to_odometry(self) -> "SlamState":
        """Scale about the first pose with a prior, until long distances equal odometry's."""
        keyframes = self.keyframes
        scale = keyframes.estimate_scale_error()
        centre = keyframes.poses[keyframes.has_prior.argmax(), :2]
        poses = keyframes.poses.copy()
        poses[:, :2] = centre + scale * (poses[:, :2] - centre)
        bias = self.motion_model.bias.copy()
        bias[0] += np.log(scale)
        return replace(
            self,
            keyframes=replace(keyframes, poses=poses),
            anchors=replace(self.anchors, xy=centre + scale * (self.anchors.xy - centre)),
            motion_model=replace(self.motion_model, bias=bias),
        )


def fix_anchors(radio_map: RadioMap, keyframes: Keyframes, motion_model: MotionModel) -> SlamState:
    """Return a state in which a survey prior holds every anchor at its position in radio_map."""
    anchors = radio_map.anchors.replace_rows(
        slice(None), surveyed_xy=radio_map.xy, survey_std_m=FIXED_STD_M, wall_index=NO_WALL
    )
    return SlamState(keyframes, anchors, motion_model, radio_map.receiver)


def fix_gauge(radio_map: RadioMap, keyframes: Keyframes, motion_model: MotionModel) -> SlamState:
    """Return a state whose frame and scale are observable.

    The survey or the pose priors fix them. Failing those, the first pose and odometry do.
    """
    state = SlamState(keyframes, radio_map.anchors, motion_model, radio_map.receiver)
    if radio_map.anchors.is_surveyed.sum() >= 2:
        return state
    if not keyframes.has_prior.any():
        keyframes = keyframes.fix_gauge(0)
    baseline_m = np.ptp(keyframes.prior_poses[keyframes.has_prior, :2], axis=0).max()
    is_uncalibrated = np.isnan(keyframes.calibrated_variance[keyframes.has_trusted_increment]).all()
    is_scale_fixed = bool(baseline_m < _MIN_PRIOR_BASELINE_M and is_uncalibrated)
    return replace(state, keyframes=keyframes, is_scale_fixed=is_scale_fixed)
