"""Propagates the last estimate by odometry alone, while no snapshot arrives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mmloc_ros.core.estimates import Estimate
from mmloc_ros.core.geometry import compute_relative_pose
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.schmidt_filter import SchmidtFilter
from mmloc_ros.pipeline.input.stream_buffers import OdometryBuffer


@dataclass(frozen=True)
class DeadReckoningConfig:
    """The time steps of the propagation."""

    step_s: float = 0.25
    """Short enough that the path within one step is nearly straight."""
    max_odometry_lag_s: float = 0.25
    """The propagation stays this far behind the requested time, for odometry that is in transit."""


CONFIG = DeadReckoningConfig()


class DeadReckoner:
    """Runs the filter's prediction step from `initial_estimate`. The track is not affected.

    `estimate` is the propagated pose and covariance. It is None once the odometry has had a gap or
    a reset, since the error then has no bound.
    """

    def __init__(self, initial_estimate: Estimate, motion_model: MotionModel) -> None:
        self.initial_estimate = initial_estimate
        self.estimate: Estimate | None = initial_estimate
        self._motion_model = motion_model

    def propagate_estimate(self, odometry: OdometryBuffer, elapsed_s: float) -> None:
        """Advance `estimate` in whole steps, to at most `elapsed_s` after the initial one."""
        time_s = self.initial_estimate.time_s + elapsed_s
        last_start_s = time_s - CONFIG.max_odometry_lag_s - CONFIG.step_s
        while self.estimate is not None and self.estimate.time_s <= last_start_s:
            self.estimate = self._predict_step(self.estimate, odometry)

    @cached_property
    def _schmidt_filter(self) -> SchmidtFilter:
        """Created on demand, since the next snapshot usually arrives before the first step."""
        start, no_map = self.initial_estimate, np.empty((0, 0))
        return SchmidtFilter.from_pose(start.pose, start.covariance, self._motion_model, no_map)

    def _predict_step(self, estimate: Estimate, odometry: OdometryBuffer) -> Estimate | None:
        end_s = estimate.time_s + CONFIG.step_s
        start, end = odometry.interpolate_pose(estimate.time_s), odometry.interpolate_pose(end_s)
        if start is None or end is None:
            return None
        (start_pose, start_segment_index), (end_pose, end_segment_index) = start, end
        if start_segment_index != end_segment_index:
            return None
        self._schmidt_filter.predict_state(
            compute_relative_pose(start_pose, end_pose), CONFIG.step_s
        )
        return replace(
            estimate,
            time_s=end_s,
            pose=self._schmidt_filter.pose,
            covariance=self._schmidt_filter.covariance,
        )
