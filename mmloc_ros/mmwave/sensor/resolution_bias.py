"""The bias of finite angular resolution.

A weak path near a strong one is reported only if noise moves it away, so its error is a Gaussian
with an interval removed. Uncorrected, the bias exaggerates parallax, and moves distant walls
into the room by metres.
"""

import math
from functools import lru_cache

import numpy as np

from mmloc_ros.core.arrays import Floats

_STEPS_PER_STD = 40
_SEPARATIONS = np.arange(12 * _STEPS_PER_STD + 1) / _STEPS_PER_STD
"""The tabulated separations of a prediction from the stronger peak, in standard deviations."""


def compute_resolution_bias(
    separation_rad: Floats, angle_std_rad: float, resolution_rad: float
) -> tuple[Floats, Floats]:
    """A path's mean residual in radians, and its probability of being resolved.

    `separation_rad` is the azimuth of the stronger peak minus the path's predicted azimuth.
    """
    bias, probability = _tabulate_truncated_normal(round(resolution_rad / angle_std_rad, 1))
    index = (separation_rad * (_STEPS_PER_STD / angle_std_rad) + (len(_SEPARATIONS) - 0.5)).astype(
        np.intp
    )
    return angle_std_rad * bias.take(index, mode="clip"), probability.take(index, mode="clip")


@lru_cache(maxsize=16)
def _tabulate_truncated_normal(radius: float) -> tuple[Floats, Floats]:
    """The mean and mass of a standard normal without the interval separation +- `radius`.

    Both are tabulated from `-_SEPARATIONS[-1]` to `_SEPARATIONS[-1]`.
    """
    lower, upper = np.clip(_SEPARATIONS - radius, -6, 40), _SEPARATIONS + radius
    survival_function = np.vectorize(lambda x: math.erfc(x / math.sqrt(2)) / 2)
    probability = survival_function(-lower) + survival_function(upper)
    bias = (
        (np.exp(-0.5 * upper**2) - np.exp(-0.5 * lower**2)) / math.sqrt(2 * math.pi) / probability
    )
    return np.r_[-bias[:0:-1], bias], np.r_[probability[:0:-1], probability]
