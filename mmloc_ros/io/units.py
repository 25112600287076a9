"""Detection of values in the wrong unit, from the data alone."""

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import TAU, compute_norm, to_angle
from mmloc_ros.io.config import CONFIG

MAX_TIME_S = 1e11
"""Above any Unix time in seconds, and below the current one in milliseconds."""

MAX_DISTANCE_M = 1e9


def check_azimuths(azimuth_deg: Floats, description: str, min_count: int) -> None:
    """Refuse `min_count` or more distinct, fractional azimuths (N,) that are all within 2 pi."""
    finite_values = azimuth_deg[np.isfinite(azimuth_deg)]
    if len(finite_values) and np.abs(finite_values).max() <= TAU + CONFIG.angle_rounding_rad:
        distinct = np.unique(finite_values)
        if (
            len(distinct) >= min_count
            and np.ptp(distinct) > CONFIG.min_azimuth_span_rad
            and (distinct % 1).any()
        ):
            raise _build_radians_error(
                description, f"all lie between {distinct[0]:g} and {distinct[-1]:g}"
            )


def check_yaws(xy: Floats, yaw_deg: Floats) -> None:
    """Refuse the yaws (N,) at the positions `xy` (N, 2) if they are only plausible as radians.

    Small values alone are no evidence: the robot may move straight ahead, or sideways.
    """
    if len(yaw_deg) < 3:
        return
    low = yaw_deg.min() + CONFIG.angle_rounding_rad
    high = yaw_deg.max() - CONFIG.angle_rounding_rad
    is_within_radian_range = (low >= -np.pi and high <= np.pi) or (low >= 0 and high <= TAU)
    if is_within_radian_range and np.abs(np.diff(yaw_deg)).max() > CONFIG.min_wrap_fraction * TAU:
        raise _build_radians_error("yaw_deg", "they wrap around after 6.28")
    steps = np.diff(xy, axis=0)
    step_lengths_m = compute_norm(steps)
    midpoint_yaw = (yaw_deg[1:] + yaw_deg[:-1]) / 2

    def compute_agreement(yaw_rad: Floats) -> float:
        """Return 1 if the yaw keeps a fixed angle to the direction of travel, modulo pi."""
        return float(
            abs(step_lengths_m @ np.exp(2j * (to_angle(steps) - yaw_rad))) / step_lengths_m.sum()
        )

    if np.count_nonzero(step_lengths_m) >= CONFIG.min_sample_count:
        radian_agreement = compute_agreement(midpoint_yaw)
        degree_agreement = compute_agreement(np.radians(midpoint_yaw))
        if radian_agreement > max(
            CONFIG.min_course_agreement, degree_agreement + CONFIG.min_agreement_margin
        ):
            raise _build_radians_error(
                "yaw_deg", "only as radians do they follow the direction of travel"
            )


def check_mount_yaw(yaw_deg: float) -> None:
    """Refuse a mount's `yaw_deg` that is a multiple of pi/2."""
    quarter_turns = round(yaw_deg / (np.pi / 2))
    if (
        1 <= abs(quarter_turns) <= 3
        and abs(yaw_deg - quarter_turns * np.pi / 2) < CONFIG.quarter_turn_tolerance_rad
    ):
        raise InputError(
            f"yaw_deg {yaw_deg:g} looks like radians; write {90 * quarter_turns} degrees"
        )


def check_powers(power_db: Floats, title: str) -> None:
    """Refuse powers (N,) that all lie within (0, 1], as linear powers do."""
    finite_values = np.unique(power_db[np.isfinite(power_db) & (power_db != 0)])
    if len(finite_values) > 1 and finite_values[0] > 0 and finite_values[-1] <= 1:
        raise InputError(
            f"the values of {title} look linear (all lie between 0 and 1); write them in dB, "
            "or title the column power_db if they are"
        )


def check_delays(delay_ns: Floats) -> None:
    """Refuse an impulse response that is shorter than a picosecond."""
    if len(delay_ns) > 1 and np.ptp(delay_ns) < CONFIG.min_delay_span_ns:
        raise InputError("the delays in the header look like seconds; write them in ns")


def _build_radians_error(description: str, evidence: str) -> InputError:
    return InputError(f"the values of {description} look like radians ({evidence}); write degrees")
