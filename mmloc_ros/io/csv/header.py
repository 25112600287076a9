"""Finds a table's header and delimiter, below any preamble."""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.io.csv.columns import QUATERNION_COLUMNS, check_quaternion_columns, find_columns
from mmloc_ros.io.csv.numbers import normalize_number
from mmloc_ros.io.input_guards import prefix_errors, quote_text

MAX_TITLE_LINES = 100
MAX_COLUMNS = 20_000

_DELIMITERS = ",;\t|"
_NUMBER_WITH_UNIT = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(?:°|deg|ns)?")


@dataclass(frozen=True)
class Layout:
    """The numeric and text columns of one kind of table.

    `axis` describes the numeric titles of any further columns. `unused` columns are expected but
    not read. A quaternion may replace the column `yaw_deg`.
    """

    numbers: tuple[str, ...]
    names: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    axis: str = ""
    unused: tuple[str, ...] = ()

    @property
    def required(self) -> list[str]:
        """The names of the mandatory columns."""
        return [name for name in self.numbers + self.names if name not in self.optional]


@dataclass(frozen=True)
class Header:
    """The index of each named column, and the indices and values (A,) of the numeric titles."""

    line_number: int
    delimiter: str
    titles: list[str]
    columns: dict[str, int]
    axis_columns: list[int]
    axis: Floats
    ignored_columns: list[int]

    def get_column_indices(self, names: Iterable[str]) -> list[int]:
        """Return the indices of those `names` that the table has."""
        return [self.columns[name] for name in names if name in self.columns]

    @property
    def has_index_axis(self) -> bool:
        """Whether the axis titles are bare integers that count from 0 or 1, gaps allowed."""
        titles = [self.titles[column].strip() for column in self.axis_columns]
        if len(titles) < 2 or not all(map(str.isdecimal, titles)):
            return False
        return bool(self.axis.min() <= 1 and np.median(np.diff(np.sort(self.axis))) == 1)


def read_header(lines: Iterator[str], layout: Layout) -> Header:
    """Consume `lines` up to the first that has every required column of `layout`."""
    required = layout.required
    best_candidate: tuple[int, list[str], list[str]] | None = None
    for line_number, line in enumerate(itertools.islice(lines, MAX_TITLE_LINES), start=1):
        if not line.strip():
            continue
        for delimiter in _DELIMITERS:
            if line.count(delimiter) > MAX_COLUMNS:
                raise InputError(
                    f"line {line_number}: more than {MAX_COLUMNS:,} columns, the limit"
                )
            titles = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            matches = _match_columns(titles, layout)
            provided = {*matches, "yaw_deg"} if "qw" in matches else set(matches)
            missing = [name for name in required if name not in provided]
            if not missing:
                with prefix_errors(f"line {line_number}"):
                    return _build_header(line_number, delimiter, titles, matches, layout)
            if best_candidate is None or len(missing) < len(best_candidate[2]):
                best_candidate = line_number, titles, missing
    if best_candidate is None:
        raise InputError(f"is empty; expected the columns {','.join(required)}")
    line_number, titles, missing = best_candidate
    alternative = (
        f" ({','.join(QUATERNION_COLUMNS)} may replace yaw_deg)" if "yaw_deg" in missing else ""
    )
    present = ", ".join(map(quote_text, titles[:8]))
    raise InputError(
        f"line {line_number}: no column {' or '.join(map(repr, missing))} among "
        f"{present}; the header needs {','.join(required)}{alternative}"
    )


def _match_columns(titles: list[str], layout: Layout) -> dict[str, list[int]]:
    """The column indices of each name in `layout`, with a quaternion's if yaw_deg is absent."""
    matches = find_columns(titles, layout.numbers + layout.names)
    if "yaw_deg" in layout.numbers and "yaw_deg" not in matches:
        quaternion = find_columns(titles, QUATERNION_COLUMNS)
        if quaternion.keys() >= {"qz", "qw"}:
            return matches | quaternion
    return matches


def _build_header(
    line_number: int,
    delimiter: str,
    titles: list[str],
    matches: dict[str, list[int]],
    layout: Layout,
) -> Header:
    for name, indices in matches.items():
        if len(indices) > 1:
            quoted = " and ".join(quote_text(titles[index]) for index in indices[:2])
            raise InputError(f"two columns are called '{name}': {quoted}")
    check_quaternion_columns(matches)
    columns = {name: indices[0] for name, indices in matches.items()}
    axis = _parse_axis(titles, layout.axis) if layout.axis else {}
    unused = itertools.chain.from_iterable(find_columns(titles, layout.unused).values())
    expected = {*columns.values(), *axis.values(), *unused}
    # Trailing delimiters add empty titles, which are not columns.
    column_count = 1 + max(index for index, title in enumerate(titles) if title.strip())
    ignored = [index for index in range(column_count) if index not in expected]
    axis_values = np.array(list(axis))
    return Header(
        line_number, delimiter, titles, columns, list(axis.values()), axis_values, ignored
    )


def _parse_axis(titles: list[str], description: str) -> dict[float, int]:
    """The column index of each numeric title."""
    axis: dict[float, int] = {}
    for index, title in enumerate(titles):
        match = _NUMBER_WITH_UNIT.fullmatch(normalize_number(title.strip().lower()[:64]))
        if match and math.isfinite(value := float(match[1])):
            if value in axis:
                raise InputError(f"two columns are headed by {quote_text(title)}")
            axis[value] = index
    if not axis:
        raise InputError(f"no column is headed by a number ({description})")
    return axis
