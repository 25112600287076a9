"""The column titles that each known column is recognized by."""

import re
from collections.abc import Iterable, Sequence

from mmloc_ros.core.errors import InputError

QUATERNION_COLUMNS = ("qx", "qy", "qz", "qw")

_TIME_UNIT_PATTERNS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[uμ]s|[uμ]secs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanosecs?|nanoseconds?",
}
_TIME_UNIT = "(?:{})?".format(
    "|".join(f"(?P<{unit}>{pattern})" for unit, pattern in _TIME_UNIT_PATTERNS.items())
)
_ROS_POSE_PREFIX = "(?:field)?(?:pose){0,2}"

_TITLE_PATTERNS = {
    "time": (
        "times?",
        f"time{_TIME_UNIT}",
        f"(?:unix|epoch)?(?:timestamp|time|stamp){_TIME_UNIT}",
        "(?:time|timestamp|datetime)(?:utc|iso|iso8601)?",
    ),
    "power_db": ("powerdb", "(?:rx)?power(?:dbm?)?", "rssi?(?:dbm?)?", "snr(?:db)?"),
    **{axis: (f"{axis}m?", f"{_ROS_POSE_PREFIX}(?:position|pos){axis}m?") for axis in "xy"},
    **{
        name: (name, f"{_ROS_POSE_PREFIX}(?:orientation|quaternion|quat){name[1]}")
        for name in QUATERNION_COLUMNS
    },
}
"""Patterns for normalized titles, in order of precedence. Other columns match their own name."""


def normalize_title(title: str) -> str:
    """A title's letters and digits in lower case: `Azimuth (°)` gives `azimuthdeg`."""
    return re.sub(r"[\W_]", "", title.casefold().replace("°", "deg"))


def find_columns(titles: Sequence[str], names: Iterable[str]) -> dict[str, list[int]]:
    """For each of `names` that has a title, the column indices of its highest-precedence match."""
    normalized = [normalize_title(title) for title in titles]
    columns = {}
    for name in names:
        for pattern in map(re.compile, _TITLE_PATTERNS.get(name, (normalize_title(name),))):
            if indices := [i for i, title in enumerate(normalized) if pattern.fullmatch(title)]:
                columns[name] = indices
                break
    return columns


def parse_time_unit(title: str) -> str | None:
    """The unit that the title of a time column states: `Time (ms)` gives "ms"."""
    for pattern in _TITLE_PATTERNS["time"][1:]:
        if match := re.fullmatch(pattern, normalize_title(title)):
            return match.lastgroup
    return None


def check_quaternion_columns(names: Iterable[str]) -> None:
    """Refuse column names with only one of qx and qy. With neither, the rotation is planar."""
    if len(present := {"qx", "qy"}.intersection(names)) == 1:
        raise InputError(f"the quaternion has '{present.pop()}' but needs both 'qx' and 'qy'")
