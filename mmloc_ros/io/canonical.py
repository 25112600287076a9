"""Quantization that makes a CSV directory, its bag and a topic give bit-identical measurements.

Estimators amplify rounding: angles that differ in the 16th digit train a different network.
"""

import math

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints

ANGLE_DECIMALS = 9
"""Angles are kept to this many decimals of a degree, which survive a quaternion unchanged."""
_STEPS_PER_DEG = 10.0**ANGLE_DECIMALS

DELAY_DECIMALS = 6
NS_PER_S = 10**9
_NS_RESOLUTION_LIMIT_S = 2**23
"""Above this, floats are more than a nanosecond apart, so a stamp preserves each of them."""


def degrees_to_radians(angle_deg: Floats) -> Floats:
    """Return angles in [-pi, pi), quantized to ANGLE_DECIMALS. Non-finite ones become NaN."""
    half_turn_steps = 180 * _STEPS_PER_DEG
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.rint(angle_deg * _STEPS_PER_DEG)
        wrapped_steps = (steps + half_turn_steps) % (2 * half_turn_steps) - half_turn_steps
        return np.asarray(wrapped_steps / _STEPS_PER_DEG * (math.pi / 180))


def quantize_angles(angle_rad: Floats) -> Floats:
    """As `degrees_to_radians`, for angles in radians."""
    with np.errstate(over="ignore"):
        return degrees_to_radians(np.degrees(angle_rad))


def quantize_powers(power_db: Floats) -> Floats:
    """Round powers to float32, the precision of the messages."""
    with np.errstate(over="ignore", invalid="ignore"):
        return power_db.astype(np.float32).astype(float)


def delays_to_seconds(delay_ns: Floats) -> Floats:
    """Convert delays to seconds, rounded to a femtosecond."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.round(delay_ns, DELAY_DECIMALS) / NS_PER_S)


def quantize_times(time_s: Floats) -> Floats:
    """Round times to nanoseconds, exactly as a round trip through a ROS stamp does."""
    fraction_s, whole_s = np.modf(time_s)
    stamped_s = (whole_s * NS_PER_S + np.rint(fraction_s * NS_PER_S)) / NS_PER_S + 0.0
    return np.where(np.abs(time_s) < _NS_RESOLUTION_LIMIT_S, stamped_s, time_s)


def to_nanoseconds(time_s: float) -> int:
    """Return the nearest integer number of nanoseconds."""
    whole_s = int(time_s)
    return whole_s * NS_PER_S + round((time_s - whole_s) * NS_PER_S)


def sort_axis_columns(axis: Floats) -> Ints:
    """Return the indices that sort `axis` (N,). Of -180 and 180 degrees, the first is kept."""
    return np.unique(axis, return_index=True, equal_nan=False)[1]


def get_path_sort_keys(
    ap_indices: Ints, azimuth_rad: Floats, power_db: Floats
) -> tuple[Floats, Floats, Ints]:
    """Return `np.lexsort` keys (N,): by access point, then descending power, then azimuth."""
    return azimuth_rad, -power_db, ap_indices
