"""Simulated wheel odometry."""

import math

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compute_norm, rotate_vectors, wrap_angle
from mmloc_ros.sim.settings import SimSettings


class Odometer:
    """Dead reckoning with random noise, and with a constant scale error, slip angle and drift."""

    def __init__(self, settings: SimSettings, rng: np.random.Generator) -> None:
        self._settings = settings
        self._rng = rng
        self._scale = 1 + rng.normal(0, settings.odom_scale_error)
        self._slip_rad = math.radians(rng.normal(0, settings.odom_slip_deg))
        self._drift_rad = math.radians(rng.normal(0, settings.odom_drift_deg)) / settings.rate_hz
        self._pose: Floats = np.zeros(3)
        self._step_count = 0

    def integrate_increments(self, increments: Floats) -> Floats:
        """The poses (N, 3) in the odometry frame after the base's true `increments` (N, 3)."""
        settings = self._settings
        increments = self._apply_faults(increments)
        noise = self._rng.normal(size=increments.shape)
        distance_m = compute_norm(increments)
        translation = self._scale * rotate_vectors(increments, self._slip_rad)
        translation += settings.odom_noise * np.sqrt(distance_m)[:, None] * noise[:, :2]
        motion = distance_m + np.abs(increments[:, 2])  # 1 rad adds the same variance as 1 m.
        rotation_rad = increments[:, 2] + np.where(motion > 0, self._drift_rad, 0.0)
        rotation_rad += math.radians(settings.odom_yaw_noise_deg) * np.sqrt(motion) * noise[:, 2]
        yaw_rad = self._pose[2] + np.cumsum(rotation_rad)
        xy = self._pose[:2] + np.cumsum(rotate_vectors(translation, yaw_rad - rotation_rad), axis=0)
        poses = np.column_stack([xy, wrap_angle(yaw_rad)])
        self._pose = poses[-1].copy()
        return poses

    def _apply_faults(self, increments: Floats) -> Floats:
        """The increments (N, 3) that the encoders sense, with wheel slip or a frozen reading."""
        settings = self._settings
        steps = range(self._step_count, self._step_count + len(increments))
        self._step_count = steps.stop
        slip = settings.get_fault_steps(settings.wheel_slip_time_s, settings.wheel_slip_duration_s)
        freeze = settings.get_fault_steps(
            settings.odom_freeze_time_s, settings.odom_freeze_duration_s
        )
        sensed = increments.copy()
        sensed[[step in slip for step in steps], 0] += settings.wheel_slip_speed / settings.rate_hz
        sensed[[step in freeze for step in steps]] = 0
        return sensed
