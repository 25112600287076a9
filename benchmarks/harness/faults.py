"""Installation faults: the simulator's settings for each, and the findings that name it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.findings import FindingKind

type SimValues = Mapping[str, object]

ONSET_FRACTION = 0.55
"""Of the run: a fault that starts mid-drive falls in the part that accuracy statistics cover."""

_VALUE_STREAM = 100
_SELECTION_STREAM = 101


@dataclass(frozen=True)
class Fault:
    """`draw_values(rng, onset_s)` gives values of SimSettings. No `causes` means a sound drive."""

    draw_values: Callable[[np.random.Generator, float], SimValues]
    causes: tuple[FindingKind, ...] = ()

    def __call__(self, seed: int, duration_s: float) -> SimValues:
        rng = np.random.default_rng([seed, _VALUE_STREAM])
        return self.draw_values(rng, ONSET_FRACTION * duration_s)


def _define_constant_fault(cause: FindingKind, **values: object) -> Fault:
    return Fault(lambda _rng, _onset_s: values, (cause,))


def _define_slip(speed_m_s: float) -> Fault:
    return Fault(
        lambda _, onset_s: {"wheel_slip_time_s": onset_s, "wheel_slip_speed": speed_m_s},
        (FindingKind.ODOMETRY_FAULT,),
    )


def _draw_signed(rng: np.random.Generator, low: float, high: float) -> float:
    """A magnitude from `low` to `high`, with either sign."""
    return round(float(rng.choice([-1, 1]) * rng.uniform(low, high)), 3)


def _draw_mount_position(rng: np.random.Generator, _onset_s: float) -> SimValues:
    direction_rad = rng.uniform(-np.pi, np.pi)
    return {
        "mount_x_error": round(0.25 * float(np.cos(direction_rad)), 4),
        "mount_y_error": round(0.25 * float(np.sin(direction_rad)), 4),
    }


def _draw_panel_fault(rng: np.random.Generator, onset_s: float) -> SimValues:
    receiver = {"panels": 2, "sector_deg": 180, "beams": 90}
    return receiver | {"panel_fault_time_s": onset_s, "panel_fault_deg": _draw_signed(rng, 15, 45)}


FAULTS = {
    "survey-as-stated": Fault(lambda *_: {"survey_noise_m": 0.05, "survey_noise_stated": True}),
    "slip-0.15": _define_slip(0.15),
    "slip-0.5": _define_slip(0.5),
    "frozen-odometry": Fault(
        lambda _, onset_s: {"odom_freeze_time_s": onset_s}, (FindingKind.ODOMETRY_FAULT,)
    ),
    "pushed": Fault(lambda _, onset_s: {"push_time_s": onset_s}, (FindingKind.ODOMETRY_FAULT,)),
    "standing": Fault(
        lambda _, onset_s: {
            "standstill_time_s": 0.75 * onset_s,
            "standstill_duration_s": 0.75 * onset_s,
            "noise_correlation_m": 0.1,
        }
    ),
    "survey-noise-0.1": _define_constant_fault(FindingKind.SURVEY_NOISE, survey_noise_m=0.1),
    "survey-noise-0.3": _define_constant_fault(FindingKind.SURVEY_NOISE, survey_noise_m=0.3),
    "outlier": _define_constant_fault(FindingKind.SURVEY_OUTLIER, survey_outlier_m=2.0),
    "mirrored": _define_constant_fault(FindingKind.MIRRORED_GEOMETRY, survey_mirrored=True),
    "clockwise": _define_constant_fault(FindingKind.MIRRORED_GEOMETRY, clockwise_azimuth=True),
    "swapped": _define_constant_fault(FindingKind.SWAPPED_NAMES, survey_swapped=True),
    "scaled": Fault(
        lambda rng, _: {"survey_scale": 1 + _draw_signed(rng, 0.15, 0.3)},
        (FindingKind.SCALE_MISMATCH,),
    ),
    "mount-yaw": Fault(
        lambda rng, _: {"mount_yaw_error_deg": _draw_signed(rng, 10, 180)}, (FindingKind.MOUNT_YAW,)
    ),
    "mount-position": Fault(_draw_mount_position, (FindingKind.MOUNT_POSITION,)),
    "clock-offset": Fault(
        lambda rng, _: {"radio_clock_offset_s": _draw_signed(rng, 0.2, 2)},
        (FindingKind.CLOCK_OFFSET,),
    ),
    "array-bias": _define_constant_fault(FindingKind.ARRAY_BIAS, array_bias_deg=3.0),
    "silent-ap": Fault(
        lambda _, onset_s: {"ap_silence_time_s": onset_s}, (FindingKind.SILENT_ACCESS_POINT,)
    ),
    "faulty-ap": Fault(
        lambda rng, onset_s: {
            "ap_fault_time_s": onset_s,
            "ap_fault_deg": _draw_signed(rng, 15, 45),
        },
        (FindingKind.ACCESS_POINT_FAULT,),
    ),
    # A constant azimuth offset of a panel is the same as an error of its mount's yaw.
    "faulty-panel": Fault(_draw_panel_fault, (FindingKind.PANEL_FAULT, FindingKind.MOUNT_YAW)),
}

_EXCLUSIVE_FAULTS = (
    ("slip-0.15", "slip-0.5"),
    ("survey-noise-0.1", "survey-noise-0.3", "survey-as-stated"),
    ("mirrored", "clockwise"),  # Together they are a sound installation in a mirrored room.
    ("silent-ap", "faulty-ap"),  # Both affect the last access point.
)
_FAULT_GROUPS = (
    *_EXCLUSIVE_FAULTS,
    *((name,) for name in FAULTS if not any(name in group for group in _EXCLUSIVE_FAULTS)),
)


def select_faults(seed: int) -> list[str]:
    """The names of one to three compatible FAULTS."""
    rng = np.random.default_rng([seed, _SELECTION_STREAM])
    indices = rng.choice(len(_FAULT_GROUPS), rng.integers(1, 4), replace=False)
    return [str(rng.choice(_FAULT_GROUPS[index])) for index in indices]


def draw_mixed_values(seed: int, duration_s: float) -> SimValues:
    """The settings of `select_faults(seed)`, each with its own onset."""
    rng = np.random.default_rng([seed, _VALUE_STREAM])
    values: dict[str, object] = {}
    for name in select_faults(seed):
        values |= FAULTS[name].draw_values(rng, round(rng.uniform(0.4, 0.7) * duration_s, 1))
    return values


def get_mixed_causes(seed: int) -> tuple[FindingKind, ...]:
    """The causes of `select_faults(seed)`."""
    return tuple(cause for name in select_faults(seed) for cause in FAULTS[name].causes)
