"""Timestamps in text files: numbers in s, ms, us or ns, and ISO 8601."""

import math
import re
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.input_guards import quote_text
from mmloc_ros.io.units import MAX_TIME_S

UNIT_EXPONENTS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
"""One second is 10**exponent of each unit."""

UNIT_HINT = "state the unit in a CSV header: time_s, time_ms, time_us or time_ns"

_UNIX_RANGE_S = (10**9, 2**31)
"""From 2001 to 2038, where ROS stamps end."""

_SERIAL_DAY_RANGE = (36_892, 50_424)
"""The same years in a spreadsheet's serial dates, which count days."""

_ISO_8601 = re.compile(
    r"(?P<whole>\d{4}-?\d\d-?\d\d[T ]\d\d:?\d\d:?\d\d)(?:\.(?P<fraction>\d+))?"
    r" ?(?:Z|UTC|(?P<offset>[-+]\d\d(?::?\d\d)?))?"
)


class TimestampParser:
    """Converts the timestamps of one file to seconds, with a single rounding to float.

    `unit` is a key of UNIT_EXPONENTS, or None to infer the unit from the magnitude.
    `has_subsecond_digits` is whether any timestamp was written with a resolution below 1 s.
    """

    def __init__(self, unit: str | None = None) -> None:
        self._unit = unit
        self._example_by_format: dict[str, str] = {}
        self.has_subsecond_digits = False

    def parse(self, text: str) -> float:
        """Return seconds. Raises ValueError if `text` is neither a number nor ISO 8601."""
        try:
            value = float(text)
        except ValueError:
            return self._parse_iso_8601(text)
        if not math.isfinite(value):
            return value
        unit = self._unit or _infer_unit(value)
        self._example_by_format.setdefault(unit, text)
        if unit == "s" and self.has_subsecond_digits:
            return value
        try:
            return self._round_to_float(Decimal(text).scaleb(-UNIT_EXPONENTS[unit]))
        except ArithmeticError:
            raise ValueError(f"exponent out of range: {text}") from None

    def check_consistency(self, time_s: Floats) -> None:
        """Refuse the parsed times (N,) if they mix formats, or if the inferred unit is in doubt."""
        examples = [quote_text(text.strip()) for text in self._example_by_format.values()]
        if len(examples) > 1:
            raise InputError(
                f"the times {' and '.join(examples)} differ in unit, format or time zone; "
                "write all times in one format"
            )
        distinct_s = np.unique(time_s[np.isfinite(time_s)])
        if self._unit is not None or len(distinct_s) < 2:
            return
        period_s = np.median(np.diff(distinct_s))
        (time_format,) = self._example_by_format
        if time_format in ("ms", "us") and period_s >= CONFIG.max_inferred_period_s:
            raise InputError(
                f"the unit of the time {examples[0]} is ambiguous: as Unix time in {time_format}, "
                f"the rows are {period_s:g} s apart; {UNIT_HINT}"
            )
        is_serial_date = _SERIAL_DAY_RANGE[0] <= distinct_s[0] < _SERIAL_DAY_RANGE[1]
        if is_serial_date and period_s < CONFIG.max_serial_period_days:
            raise InputError(
                f"the time {examples[0]} looks like a spreadsheet's serial date, in days; "
                "write seconds or ISO 8601"
            )

    def _parse_iso_8601(self, text: str) -> float:
        normalized = text.strip().upper().replace("/", "-")
        match = _ISO_8601.fullmatch(normalized)
        if match is None:
            raise ValueError(f"not an ISO 8601 date and time: {text}")
        has_zone = bool(match["offset"]) or normalized.endswith(("Z", "UTC"))
        self._example_by_format.setdefault("zoned" if has_zone else "naive", text)
        # datetime truncates to microseconds, so the fraction is added separately.
        moment = datetime.fromisoformat(match["whole"] + (match["offset"] or ""))
        whole_s = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
        return self._round_to_float(whole_s + Decimal(f"0.{match['fraction'] or ''}"))

    def _round_to_float(self, time_s: Decimal) -> float:
        if int(time_s.as_tuple().exponent) < 0:
            self.has_subsecond_digits = True
        return float(time_s)


def check_time_range(time_s: float) -> None:
    """Refuse a parsed time that is missing, or too large to be in seconds."""
    if math.isnan(time_s):
        raise InputError("the time is missing")
    if abs(time_s) >= MAX_TIME_S:
        raise InputError(f"the time {time_s:g} is not in seconds; {UNIT_HINT}")


def _infer_unit(value: float) -> str:
    """The unit in which `value` is a Unix time within _UNIX_RANGE_S; seconds if there is none."""
    if value >= MAX_TIME_S:
        for unit, exponent in UNIT_EXPONENTS.items():
            if _UNIX_RANGE_S[0] <= value / 10**exponent < _UNIX_RANGE_S[1]:
                return unit
    return "s"
