"""Settings are dataclass fields, declared once for ROS parameters, files, commands and docs."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

from mmloc_ros.core.errors import InputError

METHODS = (
    "auto",
    "jade",
    "net",
    "paper-net",
    "triangulate-validate",
    "adoa",
    "optical-net",
    "optical-ml",
    "rss-net",
    "trilateration",
)

ALERT_LIMIT_M = 2.0
"""The default maximum protection level of a usable pose."""


def declare_setting[T](
    default: T,
    description: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: tuple[str, ...] = (),
) -> T:
    """A dataclass field of the type of its default: bool, int, float or str."""
    metadata = {"description": description, "low": low, "high": high, "choices": choices}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Localization and training settings. Noise levels are estimated from the data instead."""

    method: str = declare_setting(
        "auto", "The estimator; auto fuses all available sensors.", choices=METHODS
    )
    freeze_map: bool = declare_setting(False, "Localize in the loaded map without updating it.")
    radio_floor_plan: bool = declare_setting(
        True, "Use the site's outline for mmWave. If false, it is used for optical only."
    )
    max_keyframes: int = declare_setting(
        1800, "Maximum keyframe count; bounds mapping time and memory.", low=200, high=100_000
    )
    seed: int = declare_setting(0, "Seed of all random number generators.", low=0, high=2**31 - 1)
    alert_limit_m: float = declare_setting(
        ALERT_LIMIT_M,
        "Maximum protection level of a pose on mmloc/pose, amcl_pose, tf and in TUM files, in m.",
        low=0.001,
    )

    def __post_init__(self) -> None:
        check_fields(self)


def check_fields(settings: Any) -> None:
    """Raise `InputError` if a field of a settings dataclass has an invalid type or value."""
    for field in dataclasses.fields(settings):
        value, expected = getattr(settings, field.name), type(field.default)
        accepted = {int: numbers.Integral, float: numbers.Real}.get(expected, expected)
        if not isinstance(value, accepted) or isinstance(value, bool) != (expected is bool):
            raise InputError(f"{field.name} must be of type {expected.__name__}, not {value!r}")
        if _parse_value(field, value) != value:
            raise InputError(f"{field.name} must have no outer spaces, not {value!r}")


def check_names(given: Collection[str], known: Collection[str], kind: str) -> None:
    """Raise `InputError` for the first name that is not in `known`, with the closest match."""
    for name in given:
        if name not in known:
            close_matches = difflib.get_close_matches(str(name), known, n=1)
            hint = (
                f"did you mean '{close_matches[0]}'?"
                if close_matches
                else f"known: {', '.join(known)}"
            )
            raise InputError(f"unknown {kind} '{name}'; {hint}")


def parse_settings[T](
    settings_type: type[T], values: Mapping[str, object], kind: str = "setting"
) -> T:
    """Build `settings_type` from values or their text, checking names, types and ranges."""
    fields = {field.name: field for field in dataclasses.fields(settings_type)}  # type: ignore[arg-type]
    check_names(values, fields, kind)
    return settings_type(
        **{name: _parse_value(fields[name], value) for name, value in values.items()}
    )


def _parse_value(field: "dataclasses.Field[Any]", given: object) -> object:
    """Convert `given` to the field's type, and check its range or choices."""
    text = str(given).strip()
    expected_type: Any = type(field.default)
    if expected_type is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise InputError(f"{field.name} must be true or false, not '{given}'")
        return text.lower() in ("true", "1")
    if expected_type is str:
        if field.metadata["choices"]:
            check_names([text], field.metadata["choices"], field.name)
            return text
        return str(given)
    try:
        value = expected_type(text)
    except ValueError:
        type_name = "an integer" if expected_type is int else "a number"
        raise InputError(f"{field.name} must be {type_name}, not '{given}'") from None
    low = -math.inf if field.metadata["low"] is None else field.metadata["low"]
    high = math.inf if field.metadata["high"] is None else field.metadata["high"]
    if not low <= value <= high or abs(value) == math.inf:
        raise InputError(f"{field.name} must lie between {low:g} and {high:g}, not {given}")
    return value
