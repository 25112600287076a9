"""A robot at rest sees the same multipath in each snapshot, so that its angle errors repeat."""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.estimation.pose_measurement import PoseMeasurement


@dataclass(frozen=True)
class StandstillConfig:
    """What counts as rest, and how much averaging can achieve there."""

    max_speed: float = 0.02
    """In m/s and rad/s: above the jitter of encoders and the drift of a gyroscope."""
    max_displacement: float = 0.02
    """In m and rad. A robot that creeps this far is at a new position, with new errors."""
    prior_count: float = 4.0
    """Residuals that count as unchanged, since a weight that is given cannot be taken back."""
    max_white_fraction: float = 0.9
    """Of the error variance. Repeated snapshots cannot show that no part of it is constant."""


CONFIG = StandstillConfig()


class StandstillModel:
    """Detects rest from odometry, and weights the measurements that are taken there.

    Only the white fraction f of the error variance averages out, so that n snapshots at one pose
    are worth 1 / (1 - f + f / n). Their successive differences give f, which is
    `white_fraction`; it is 1 in motion.
    """

    white_fraction: float
    _displacement: Floats | float
    _previous: PoseMeasurement | None
    _count: int
    _weight_sum: float
    _change_count: int
    _change_sum: float

    def __init__(self) -> None:
        self.is_stationary = False
        self._start_position()

    def add_increment(self, dt_s: float, increment: Floats | None) -> None:
        """Advance by an odometry increment (3,), or by None where there is no odometry."""
        self.is_stationary = False
        if increment is not None and np.abs(increment).max() < CONFIG.max_speed * dt_s:
            self._displacement = self._displacement + increment
            self.is_stationary = bool(np.abs(self._displacement).max() < CONFIG.max_displacement)
        if not self.is_stationary:
            self._start_position()

    def clear_points(self) -> None:
        """The map has changed, so that the next residuals are not comparable to the last."""
        if self._previous is not None:
            self._previous = replace(self._previous, point_indices=np.empty(0, dtype=int))

    def add_measurement(self, measurement: PoseMeasurement) -> float:
        """Return the weight (0 to 1) of the measurement, given the earlier ones at this pose."""
        previous, self._previous = self._previous, measurement
        if previous is None:
            return 1.0
        _, rows, previous_rows = np.intersect1d(
            measurement.point_indices, previous.point_indices, return_indices=True
        )
        change = (
            measurement.compute_residuals(previous.pose)[rows] - previous.residual[previous_rows]
        )
        variance = 1 / measurement.weight[rows] + 1 / previous.weight[previous_rows]
        self._change_sum += float(change**2 @ (1 / variance))
        self._change_count += len(rows)
        self._count += 1
        self.white_fraction = min(self._change_sum / (self._change_count + CONFIG.prior_count), 1.0)
        fraction = min(self.white_fraction, CONFIG.max_white_fraction)
        effective_count = 1 / (1 - fraction + fraction / self._count)
        weight = min(max(effective_count - self._weight_sum, 0.0), 1.0)
        self._weight_sum += weight
        return weight

    def _start_position(self) -> None:
        self._displacement, self._previous = 0.0, None
        self._count, self._weight_sum, self.white_fraction = 1, 1.0, 1.0
        self._change_count, self._change_sum = 0, 0.0
