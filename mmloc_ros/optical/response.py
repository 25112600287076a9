"""The CIRs that the calibrated channel model predicts, and their derivatives."""

import numpy as np

from mmloc_ros.channel.optical import PHOTODIODE_AREA_M2, SPEED_OF_LIGHT_M_PER_S
from mmloc_ros.channel.optical_pulse import WINDOW_S
from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.optical.calibration import OpticalCalibration
from mmloc_ros.optical.response_table import ResponseTable


class CirModel:
    """The channel model under one calibration, sampled at `delay_s` (S,)."""

    def __init__(
        self, table: ResponseTable, calibration: OpticalCalibration, delay_s: Floats
    ) -> None:
        self.table = table
        self.calibration = calibration
        self.delay_s = delay_s
        self._gain = np.exp(calibration.log_gain)
        self.current_scale_a = (
            float(self._gain.max()) * table.pulse.charge_c / WINDOW_S * PHOTODIODE_AREA_M2
        )
        """The order of received currents. In this unit, their squares fit in float32."""
        sampling, slope = table.compute_sampling_matrices(delay_s, calibration.time_offset_s)
        self._sampling = self._gain[:, None, None] * sampling
        self._sampling_slope = self._gain[:, None, None] * slope

        # For each photodiode, the linear map from the terms of `predict` to the rows it returns.
        group_count = table.group_count
        photodiode_count = len(self._gain)
        self._mixing = np.zeros(
            (photodiode_count, 3 + calibration.covariance_sqrt.shape[1], 6 + group_count)
        )
        self._mixing[:, :3, :3] = np.eye(3)
        self._mixing[:, 3:, 3:6] = (
            calibration.covariance_sqrt[group_count:]
            .reshape(3, photodiode_count, -1)
            .transpose(1, 2, 0)
        )
        self._mixing[:, 3:, 6:] = calibration.covariance_sqrt[:group_count].T

    def evaluate_at_nodes(self, nodes: Ints) -> Floats:
        """Return the currents (Q, G, S) at the table's `nodes` (G,)."""
        reflections = self.table.evaluate_at_nodes(self.calibration.reflectivity, nodes).transpose(
            1, 0, 2
        )
        direct_a = self._predict_direct_paths(self.table.nodes[nodes])[0].transpose(1, 0, 2)
        return np.asarray(direct_a + reflections @ self._sampling)

    def predict(self, xy: Floats) -> Floats:
        """Return the currents at `xy` (N, 2) and their derivatives, as (N, Q, 3 + R, S).

        The rows are the current, its derivatives by x and y, and its derivative along each column
        of the calibration's `covariance_sqrt`.
        """
        room = self.table.room
        calibration = self.calibration
        direct_a, delay_jacobian, distance_m = self._predict_direct_paths(xy)
        distance_jacobian = delay_jacobian / SPEED_OF_LIGHT_M_PER_S
        distance_jacobian -= (
            direct_a * ((4 + calibration.cosine_exponent_offset) / distance_m)[..., None]
        )
        distance_gradient = (xy[:, None] - room.photodiodes) / distance_m[..., None]

        # The current, then its derivatives by x, y, log gain, time offset, cosine exponent, and
        # each wall group's reflectivity.
        terms = np.empty((*direct_a.shape[:2], 6 + self.table.group_count, len(self.delay_s)))
        terms[:, :, 0] = direct_a
        terms[:, :, 1:3] = distance_gradient[..., None] * distance_jacobian[:, :, None]
        terms[:, :, 4] = delay_jacobian
        terms[:, :, 5] = direct_a * np.log(room.rise_m / distance_m)[..., None]
        if self.table.group_count:
            reflections = self.table.interpolate(xy).transpose(0, 3, 1, 2, 4).astype(float)
            total = calibration.reflectivity @ reflections
            terms[:, :, :3] += total @ self._sampling
            terms[:, :, 4:5] += total[:, :, :1] @ self._sampling_slope
            terms[:, :, 6:] = reflections[:, :, 0] @ self._sampling
        terms[:, :, 3] = terms[:, :, 0]
        return np.asarray(self._mixing @ terms)

    def _predict_direct_paths(self, xy: Floats) -> tuple[Floats, Floats, Floats]:
        """Return direct paths' currents (N, Q, S), derivatives by delay, and lengths (N, Q)."""
        room = self.table.room
        calibration = self.calibration
        gain, distance_m = room.compute_direct_paths(xy)
        gain = (
            gain * self._gain * (room.rise_m / distance_m) ** calibration.cosine_exponent_offset
        )[..., None]
        arrival_s = distance_m / SPEED_OF_LIGHT_M_PER_S + calibration.time_offset_s
        current_a, slope = self.table.pulse.sample(self.delay_s, arrival_s)
        return gain * current_a, gain * slope, distance_m
