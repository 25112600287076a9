"""Decides whether the latest pose is still usable, by dead reckoning between snapshots."""

import math

from mmloc_ros.core.diagnostics import DiagnosticKey
from mmloc_ros.core.estimates import Estimate
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.pipeline.dead_reckoning import DeadReckoner
from mmloc_ros.pipeline.output import build_integrity_diagnostics
from mmloc_ros.ros.sensor_subscriber import SensorSubscriber


class PoseGate:
    """Holds the latest estimate, and compares its protection level with `alert_limit_m`."""

    def __init__(self, sensors: SensorSubscriber, alert_limit_m: float) -> None:
        self._sensors = sensors
        self._alert_limit_m = alert_limit_m
        self._reckoner: DeadReckoner | None = None
        self._start_ros_time_s = 0.0
        self._start_odometry_stamp_s = -math.inf

    @property
    def usable_estimate(self) -> Estimate | None:
        """The latest or the dead-reckoned estimate, if it is within the alert limit."""
        estimate = self._reckoner.estimate if self._reckoner else None
        return estimate if estimate and estimate.is_within_limit(self._alert_limit_m) else None

    @property
    def transform_estimate(self) -> Estimate | None:
        """The usable estimate, if its heading is usable too: a transform has no covariance."""
        estimate = self.usable_estimate
        return estimate if estimate and estimate.has_usable_heading else None

    @property
    def has_odometry(self) -> bool:
        """Whether odom -> base was known at the latest snapshot, from the topic or from tf."""
        return self._start_odometry_stamp_s > -math.inf

    def set_estimate(
        self, estimate: Estimate | None, motion_model: MotionModel, ros_time_s: float
    ) -> None:
        """Start from the result of a snapshot, which was processed at `ros_time_s`."""
        self._reckoner = None if estimate is None else DeadReckoner(estimate, motion_model)
        self._start_ros_time_s = ros_time_s
        self._start_odometry_stamp_s = self._get_odometry_stamp()

    def clear(self) -> None:
        """Discard the estimate."""
        self._reckoner = None

    def propagate_estimate(self, ros_time_s: float) -> bool:
        """Advance by the odometry since the snapshot, and return whether the estimate changed."""
        if self._reckoner is None or not self.has_odometry:
            return False
        # A difference of stamps, since the odometry's clock may be offset from the sensors'.
        elapsed_s = self._get_odometry_stamp() - self._start_odometry_stamp_s
        if self._sensors.transform_buffer.static_pose is not None:  # Such a chain has no stamps.
            elapsed_s = ros_time_s - self._start_ros_time_s
        previous = self._reckoner.estimate
        self._reckoner.propagate_estimate(self._sensors.assembler.odometry, elapsed_s)
        return self._reckoner.estimate is not previous

    def update_status(self, status: dict[str, str]) -> None:
        """During dead reckoning, replace the last snapshot's protection level and problem."""
        reckoner = self._reckoner
        if reckoner is None or reckoner.estimate is reckoner.initial_estimate:
            return
        values = build_integrity_diagnostics(reckoner.estimate, self._alert_limit_m)
        if reckoner.estimate is None:
            status.pop(DiagnosticKey.PROTECTION_LEVEL_M, None)
            values[DiagnosticKey.PROBLEM] = "no measurement, and no odometry for dead reckoning"
        elif problem := values.get(DiagnosticKey.PROBLEM):
            values[DiagnosticKey.PROBLEM] = f"no measurement: by dead reckoning, {problem}"
        status.update(values)

    def _get_odometry_stamp(self) -> float:
        """The newest stamp of the odometry, on its topic or on tf."""
        buffers = self._sensors.assembler.odometry, self._sensors.tf_odometry
        return max(buffer.rate.last_stamp_s for buffer in buffers)
