"""The channel parameters that the site file cannot give exactly, with their covariance."""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.optical.config import CALIBRATION, ESTIMATION
from mmloc_ros.optical.response_table import ResponseTable


@dataclass(frozen=True)
class OpticalCalibration:
    """A reflectivity for each wall group (W,), and three parameters for each photodiode (Q,).

    `cosine_exponent_offset` adds to the exponent of the cosine in the direct path's gain.
    `covariance_sqrt` times its transpose is the covariance of the first four fields, in order.
    With `is_leading_edge`, walls are not modelled and only the pulses' leading edges are fitted.
    `noise_std_a` (Q,) is None until it has been measured. `covariance_scale` multiplies each fix's
    covariance, where labels showed the need. `model_error_fraction` is the fraction of a CIR that
    the model may leave unexplained. With `explains_all_samples`, nearly all training samples
    passed the residual test, so a CIR that fails it is unlike the training data.
    """

    reflectivity: Floats
    log_gain: Floats
    time_offset_s: Floats
    cosine_exponent_offset: Floats
    covariance_sqrt: Floats
    is_leading_edge: bool
    noise_std_a: Floats | None = None
    covariance_scale: float = 1.0
    model_error_fraction: float = 0.001
    explains_all_samples: bool = False

    def apply_step(self, step: Floats) -> "OpticalCalibration":
        """Return the calibration with `covariance_sqrt @ step` added to its parameters."""
        reflectivity, rest = np.split(self.covariance_sqrt @ step, [len(self.reflectivity)])
        log_gain, offset_s, order = rest.reshape(3, -1)
        return replace(
            self,
            reflectivity=self.reflectivity + reflectivity,
            log_gain=self.log_gain + log_gain,
            time_offset_s=self.time_offset_s + offset_s,
            cosine_exponent_offset=self.cosine_exponent_offset + order,
        )

    def inflate_gain_uncertainty(self) -> "OpticalCalibration":
        """Return the calibration with uncertain gains, for hardware that has dimmed since."""
        group_count = len(self.reflectivity)
        photodiode_count = len(self.log_gain)
        gain_columns = np.zeros((len(self.covariance_sqrt), photodiode_count))
        gain_columns[group_count : group_count + photodiode_count] = (
            ESTIMATION.gain_change_std * np.eye(photodiode_count)
        )
        return replace(self, covariance_sqrt=np.hstack([self.covariance_sqrt, gain_columns]))

    def to_leading_edge(self) -> "OpticalCalibration":
        """Return the leading-edge calibration with the same photodiode parameters."""
        root = self.covariance_sqrt[len(self.reflectivity) :]
        return replace(self, reflectivity=np.empty(0), covariance_sqrt=root, is_leading_edge=True)


def create_prior_calibration(
    table: ResponseTable, delay_s: Floats, is_leading_edge: bool
) -> OpticalCalibration:
    """Return the site's prior. For DC strengths the cosine exponent is free, not the timing."""
    photodiode_count = len(table.room.photodiodes)
    kind = np.arange(4).repeat(
        [table.group_count, photodiode_count, photodiode_count, photodiode_count]
    )
    stds = np.array(
        [
            CALIBRATION.reflectivity_stds,
            CALIBRATION.log_gain_stds,
            CALIBRATION.time_offset_stds_s,
            CALIBRATION.cosine_exponent_stds,
        ]
    )
    fixed_kind = 3 if len(delay_s) > 1 else 2
    stds[fixed_kind] = 0
    common_std, individual_std = stds[kind].T
    root = np.column_stack([common_std[:, None] * np.eye(4)[kind], np.diag(individual_std)])
    reflectivity = np.full(table.group_count, table.room.site.optical.reflectivity)
    zeros = np.zeros(photodiode_count)
    return OpticalCalibration(
        reflectivity, zeros, zeros, zeros, root[:, root.any(axis=0)], is_leading_edge
    )
