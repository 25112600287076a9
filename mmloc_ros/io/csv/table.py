"""Reads a CSV file into columns.

The axis values (beams or samples) are buffered in a temporary file, so rows may come in any order
while memory holds only a few numbers for each.
"""

import csv
import logging
import math
import os
import re
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.site import match_device_names
from mmloc_ros.io.csv.blocks import CsvBlockReader
from mmloc_ros.io.csv.columns import QUATERNION_COLUMNS
from mmloc_ros.io.csv.header import Header, Layout, read_header
from mmloc_ros.io.csv.lines import LineReader
from mmloc_ros.io.frames import quaternion_to_yaw
from mmloc_ros.io.input_guards import ENCODING, guard_file_read, prefix_errors, quote_text
from mmloc_ros.io.timestamps import check_time_range
from mmloc_ros.io.units import MAX_TIME_S

MAX_BYTES = 8 * 10**9

_FORMULA = re.compile(r"'*[-+=@]")

_log = logging.getLogger(__name__)


class DiskBackedRows:
    """A float matrix with `width` columns, stored in a temporary file."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, rows: Floats) -> None:
        """Append `rows` (N, width)."""
        try:
            self._file.write(rows.data)
            self._file.flush()
        except OSError as error:
            # Closing flushes again, which would otherwise fail at exit with a traceback.
            with suppress(OSError):
                self._file.close()
            raise InputError(
                f"cannot write to the temporary directory {tempfile.gettempdir()}: "
                f"{error.strerror}; free some space, or set TMPDIR"
            ) from None

    def take(self, rows: Ints) -> Floats:
        """Return the values (N, width) at the indices `rows` (N,)."""
        size = self._width * np.dtype(float).itemsize
        descriptor = self._file.fileno()
        data = bytearray().join(os.pread(descriptor, size, row * size) for row in rows.tolist())
        return np.frombuffer(data).reshape(-1, self._width)


@dataclass(frozen=True)
class TextColumn:
    """A categorical column: its sorted distinct `values`, and each row's index (N,) into them."""

    values: list[str]
    codes: Ints

    def take(self, rows: Ints) -> tuple[str, ...]:
        """Return the text at the indices `rows`."""
        return tuple([self.values[code] for code in self.codes[rows].tolist()])

    def get_value(self, row: int) -> str:
        """Return the text in one row."""
        return self.values[int(self.codes[row])]

    def map_values(self, function: Callable[[str], str]) -> "TextColumn":
        """Return the column with `function` applied to each text."""
        return _encode_names(list(map(function, self.values)), self.codes)

    def match_devices(self, known_names: Iterable[str]) -> "TextColumn":
        """Return the column with each device name spelt as in `known_names`."""
        return _encode_names(list(match_device_names(self.values, known_names)), self.codes)


@dataclass(frozen=True)
class Table:
    """Columns (N,) in the file's order. An empty cell or an absent column is NaN or "".

    `numbers["time"]` is in seconds and finite. Where a quaternion replaces yaw_deg, `numbers` has
    both. `has_subsecond_digits` is whether any time was written with a resolution below 1 s.
    """

    line_numbers: Ints
    numbers: dict[str, Floats]
    names: dict[str, TextColumn]
    header: Header
    axis_values: DiskBackedRows | None
    has_subsecond_digits: bool


def read_table(path: Path, layout: Layout) -> Table:
    """Read the file at `path`, which must have the columns that `layout` requires."""
    with (
        guard_file_read(path, MAX_BYTES),
        path.open(encoding=ENCODING, newline="") as file,
        prefix_errors(path),
    ):
        lines = LineReader(file)
        try:
            header = read_header(iter(lines), layout)
            _warn_ignored_columns(path, header)
            return _read_columns(CsvBlockReader(path, lines, header, layout), header, layout)
        except csv.Error as error:
            raise InputError(f"line {lines.count}: broken quotes or not text: {error}") from None


def escape_formula(name: str) -> str:
    """Escape `name` so that no spreadsheet evaluates it. `read_table` reverses this."""
    return f"'{name}" if _FORMULA.match(name.strip()) else name


def _warn_ignored_columns(path: Path, header: Header) -> None:
    titles = [
        quote_text(header.titles[index])
        if header.titles[index].strip()
        else f"{index + 1} (untitled)"
        for index in header.ignored_columns
    ]
    if titles:
        noun = "column" if len(titles) == 1 else "columns"
        _log.warning("%s: ignoring the %s %s", path, noun, ", ".join(titles))


def _read_columns(blocks: CsvBlockReader, header: Header, layout: Layout) -> Table:
    axis_values = DiskBackedRows(len(header.axis)) if layout.axis else None
    named_columns = list(header.columns.values())
    axis_columns = np.array(header.axis_columns, dtype=int)
    line_number_blocks: list[Ints] = [np.empty(0, dtype=np.int32)]
    named_blocks: list[Floats] = [np.empty((0, len(named_columns)))]
    for block_line_numbers, cells in blocks:
        line_number_blocks.append(block_line_numbers)
        named_blocks.append(cells[:, named_columns])
        if axis_values is not None:
            axis_values.append(cells.take(axis_columns, axis=1))
    line_numbers = np.concatenate(line_number_blocks)
    columns = {
        name: np.concatenate([block[:, index] for block in named_blocks])
        for index, name in enumerate(header.columns)
    }
    names = dict.fromkeys(layout.names, TextColumn([""], np.zeros(len(line_numbers), np.int32)))
    for name in names.keys() & columns.keys():
        texts = list(blocks.codes[header.columns[name]])
        names[name] = _parse_text_column(texts, columns[name].astype(np.int32))
    numbers = _select_numeric_columns(columns, layout, line_numbers)
    if "time" in columns:
        _check_times(columns["time"], line_numbers)
        blocks.timestamps.check_consistency(columns["time"])
    has_subsecond_digits = blocks.timestamps.has_subsecond_digits
    return Table(line_numbers, numbers, names, header, axis_values, has_subsecond_digits)


def _select_numeric_columns(
    columns: dict[str, Floats], layout: Layout, line_numbers: Ints
) -> dict[str, Floats]:
    """Return the columns (N,) of `layout.numbers`, NaN if absent, and those of any quaternion."""
    missing = np.broadcast_to(np.nan, len(line_numbers))
    numbers = {name: columns.get(name, missing) for name in layout.numbers}
    if "qw" in columns:
        zeros = np.zeros(len(line_numbers))
        quaternion = {name: columns.get(name, zeros) for name in QUATERNION_COLUMNS}
        numbers |= quaternion
        numbers["yaw_deg"] = _compute_yaw_deg(list(quaternion.values()), line_numbers)
    return numbers


def _check_times(time_s: Floats, line_numbers: Ints) -> None:
    is_valid = np.abs(time_s) < MAX_TIME_S
    if not is_valid.all():
        row = is_valid.argmin()
        with prefix_errors(f"line {line_numbers[row]}"):
            check_time_range(time_s[row])


def _compute_yaw_deg(components: list[Floats], line_numbers: Ints) -> Floats:
    """The yaw (N,) of quaternion components (x, y, z, w); NaN where a component is missing."""
    quaternions = np.column_stack(components)
    yaw_deg = np.full(len(line_numbers), np.nan)
    for row in np.flatnonzero(np.isfinite(quaternions).all(axis=1)):
        with prefix_errors(f"line {line_numbers[row]}"):
            yaw_deg[row] = math.degrees(quaternion_to_yaw(*quaternions[row].tolist()))
    return yaw_deg


def _parse_text_column(cells: list[str], codes: Ints) -> TextColumn:
    stripped = [cell.strip() for cell in cells]
    names = [name.removeprefix("'") if _FORMULA.match(name) else name for name in stripped]
    return _encode_names(names, codes)


def _encode_names(names: list[str], codes: Ints) -> TextColumn:
    """Return the column `names[codes]`. `names` may hold duplicates and unused texts."""
    used = sorted({names[index] for index in np.flatnonzero(np.bincount(codes))})
    rank = {name: index for index, name in enumerate(used)}
    return TextColumn(used, np.array([rank.get(name, 0) for name in names], dtype=np.int32)[codes])
