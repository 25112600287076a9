"""Parses the rows below a table's header, one block at a time.

NumPy parses a block that has only plain rows. Any other block is parsed cell by cell, which
accepts the other formats and reports the line and column of an error.
"""

import csv
import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.io.csv.columns import QUATERNION_COLUMNS, parse_time_unit
from mmloc_ros.io.csv.header import Header, Layout
from mmloc_ros.io.csv.lines import LineReader
from mmloc_ros.io.csv.numbers import NumberReader
from mmloc_ros.io.timestamps import TimestampParser

_UNITS = ("", "-", "s", "m", "deg", "°", "db", "dbm", "a")
_SPREADSHEET_ERROR = re.compile(r"#+$|#[A-Z]")

_log = logging.getLogger(__name__)


class CsvBlockReader:
    """Yields line numbers (N,) and cells (N, column count); unknown columns are undefined.

    A text cell is represented by its integer code, `codes[column][text]`. Times are in seconds,
    as `timestamps` parsed them.
    """

    def __init__(self, path: Path, lines: LineReader, header: Header, layout: Layout) -> None:
        self._path = path
        self._lines = lines
        self._header = header
        self._layout = layout
        self._numeric_columns = (
            header.get_column_indices(layout.numbers + QUATERNION_COLUMNS) + header.axis_columns
        )
        time_column = header.columns.get("time")
        time_unit = None if time_column is None else parse_time_unit(header.titles[time_column])
        self.timestamps = TimestampParser(time_unit)
        time_parsers = {} if time_column is None else {time_column: self.timestamps.parse}
        self._number_reader = NumberReader(header.titles, self._numeric_columns, time_parsers)
        self.codes: dict[int, dict[str, int]] = {
            column: defaultdict(itertools.count().__next__)
            for column in header.get_column_indices(layout.names)
        }
        unknown = set(range(len(header.titles))).difference(self._numeric_columns)
        self._converters: dict[int | str, Callable[[str], float]] = dict.fromkeys(unknown, len)
        self._converters |= {
            column: code_by_text.__getitem__ for column, code_by_text in self.codes.items()
        }
        self._converters.update(time_parsers.items())

    def __iter__(self) -> Iterator[tuple[Ints, Floats]]:
        lines = self._lines
        while block := lines.peek_block():
            first_line_number = lines.count + 1
            last_line_number = lines.count + len(block)
            if (cells := self._parse_plain_block(block)) is None:
                yield self._parse_cells(last_line_number)
            else:
                lines.skip_block()
                yield np.arange(first_line_number, last_line_number + 1, dtype=np.int32), cells
        self._number_reader.check_separators()

    def _parse_plain_block(self, block: list[str]) -> Floats | None:
        text = "".join(block)
        if not self._number_reader.is_point_decimal or '"' in text or "#" in text or text.isspace():
            return None
        try:
            cells = np.loadtxt(
                block,
                delimiter=self._header.delimiter,
                converters=self._converters,
                ndmin=2,
                encoding=None,
            )
        except ValueError:
            return None
        return cells if cells.shape == (len(block), len(self._header.titles)) else None

    def _parse_cells(self, last_line_number: int) -> tuple[Ints, Floats]:
        rows_by_line = dict(self._read_rows(last_line_number))
        line_numbers, rows = list(rows_by_line), list(rows_by_line.values())
        cells = np.zeros((len(rows), len(self._header.titles)))
        cells[:, self._numeric_columns] = self._number_reader.parse_rows(line_numbers, rows)
        for column, code_by_text in self.codes.items():
            cells[:, column] = [code_by_text[row[column]] for row in rows]
        return np.array(line_numbers, dtype=np.int32), cells

    def _read_rows(self, last_line_number: int) -> Iterator[tuple[int, list[str]]]:
        """Yield line numbers and rows of the header's width, up to `last_line_number`."""
        lines = self._lines
        header = self._header
        min_cell_count = 1 + max(
            header.get_column_indices([*self._layout.required, *QUATERNION_COLUMNS])
            + header.axis_columns
        )
        width = len(header.titles)
        probe_column = self._numeric_columns[0]
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        while lines.count < last_line_number:
            row = next(reader)
            if len(row) != width or not row[probe_column][-1:].isdigit() or row[0][:1] == "#":
                if self._is_non_data_row(row):
                    continue
                if len(row) < min_cell_count and not lines.last_line.endswith(("\n", "\r")):
                    _log.warning(
                        "%s: line %d is cut off, and was left out", self._path, lines.count
                    )
                    continue
                if len(row) < min_cell_count or "".join(row[width:]).strip():
                    cause = f"{len(row)} cells under a header of {width}"
                    raise InputError(f"line {lines.count}: {cause}")
                row = (row + [""] * width)[:width]
            yield lines.count, row

    def _is_non_data_row(self, row: list[str]) -> bool:
        """Whether a row is empty, names the usual units, repeats the header or is a comment."""
        titles = self._header.titles
        if row == titles or all(cell.strip(" \t()[]").lower() in _UNITS for cell in row):
            return True
        could_be_data = 0 in self.codes or _SPREADSHEET_ERROR.match(row[0])
        return row[0].startswith("#") and not (could_be_data and len(row) == len(titles))
