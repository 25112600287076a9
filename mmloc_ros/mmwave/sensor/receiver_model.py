"""The receiver's noise, clutter, field of view and resolution, all estimated from data."""

import math
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import wrap_angle
from mmloc_ros.mmwave.sensor.config import ASSOCIATION
from mmloc_ros.mmwave.sensor.detections import DetectionBatch

HARMONIC_COUNT = 4
"""The cosine and the sine of the azimuth, and of its double."""


def build_harmonics(azimuth_rad: Floats) -> Floats:
    """The basis (..., HARMONIC_COUNT) of the array's bias, at azimuths (...,)."""
    cosine, sine = np.cos(azimuth_rad), np.sin(azimuth_rad)
    return np.stack([cosine, sine, 2 * cosine**2 - 1, 2 * sine * cosine], axis=-1)


@dataclass(frozen=True)
class ReceiverModel:
    """The receiver's parameters. The defaults are initial values for their estimation.

    anchor_extent_m: as in `Prediction.compute_noise_variance`.
    clutter_rate: false detections per access point and scan.
    power_std_db: the standard deviation of a path's power.
    boresight_rad, half_field_of_view_rad: the sector outside which nothing is detected.
    resolution_rad: of two paths closer than this, only the stronger is reported.
    autocorrelation_factor: the variance of a mean of successive bearings, relative to that of
    independent errors.
    bias_harmonics_rad: the coefficients of the measured minus the true azimuth.
    """

    angle_std_rad: float = float(np.radians(6))
    anchor_extent_m: float = 0.02
    clutter_rate: float = 2.0
    power_std_db: float = 3.0
    boresight_rad: float = 0.0
    half_field_of_view_rad: float = float(np.pi)
    resolution_rad: float = 0.0
    autocorrelation_factor: float = 1.0
    is_calibrated: bool = False
    bias_harmonics_rad: tuple[float, ...] = (0.0,) * HARMONIC_COUNT

    @property
    def has_narrow_field_of_view(self) -> bool:
        """Whether direct paths are so often out of view that a map without odometry drifts."""
        return self.half_field_of_view_rad < math.radians(ASSOCIATION.narrow_field_of_view_deg) / 2

    @property
    def clutter_density(self) -> float:
        return self.clutter_rate / (2 * self.half_field_of_view_rad)

    def compute_correlated_covariance(self) -> Floats:
        """The position covariance (2, 2) that averaging cannot reduce, from correlated errors."""
        return self.anchor_extent_m**2 * (1 - 1 / self.autocorrelation_factor) * np.eye(2)

    def compute_null_hypothesis_offset(self, detections: DetectionBatch) -> float:
        """The offset from log odds against clutter to log odds against uniform detections.

        The second null hypothesis has the observed detection count. With a low `clutter_rate`,
        even another room's map is far more likely than clutter alone.
        """
        detection_count = int(np.count_nonzero(detections.is_valid))
        clutter_count = self.clutter_rate * int(np.count_nonzero(detections.is_valid[:, :, 0]))
        if not detection_count or not clutter_count:
            return 0.0
        return (
            detection_count * math.log(clutter_count / detection_count)
            + detection_count
            - clutter_count
        )

    def is_in_field_of_view(self, azimuth_rad: Floats) -> Bools:
        return np.asarray(
            np.abs(wrap_angle(azimuth_rad - self.boresight_rad)) <= self.half_field_of_view_rad
        )
