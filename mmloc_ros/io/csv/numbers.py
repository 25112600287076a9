"""Parses cells as numbers, with decimal points or decimal commas."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.io.input_guards import quote_text

_MISSING_VALUES = ("", "-", "na", "n/a", "#n/a", "null", "none")
_AMBIGUOUS_NUMBER = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_GROUPED_NUMBER = re.compile(r"\s*[-+]?\d{1,3}(?:[.,'\s]\d{3})+(?:[.,]\d+)?\s*")


def normalize_number(text: str) -> str:
    """Convert a spreadsheet's decimal comma and minus sign to the form that `float` reads."""
    return text.replace(",", ".").replace("\N{MINUS SIGN}", "-")


class NumberReader:
    """Reads two or more columns of a table, a block of rows at a time.

    `time_parsers` holds the function that replaces `float` for each column of timestamps.
    """

    def __init__(
        self,
        titles: Sequence[str],
        columns: Sequence[int],
        time_parsers: Mapping[int, Callable[[str], float]],
    ) -> None:
        self._titles = [titles[column] for column in columns]
        self._select_cells = operator.itemgetter(*columns)
        self._parsers = [time_parsers.get(column, float) for column in columns]
        # By separator seen: an ambiguous cell such as 1,234, or None once it is proven decimal.
        self._ambiguous_examples: dict[str, str | None] = {}

    @property
    def is_point_decimal(self) -> bool:
        """Whether a cell proved the point decimal, so that further points need no check."""
        return self._ambiguous_examples.get(".", "") is None

    def parse_rows(self, line_numbers: Sequence[int], rows: list[list[str]]) -> Floats:
        """Return the values (rows, columns), with NaN for a missing value."""
        cells = [cell for row in rows for cell in self._select_cells(row)]
        text = "".join(cells)
        for separator in ".,":
            if self._ambiguous_examples.get(separator, "") is not None and separator in text:
                self._classify_separator(separator, cells, line_numbers)
        values = np.array([self._parse_cell(cell, line_numbers, i) for i, cell in enumerate(cells)])
        return values.reshape(len(rows), len(self._titles))

    def check_separators(self) -> None:
        """Refuse a table that has both separators, if one may separate thousands."""
        example = next(filter(None, self._ambiguous_examples.values()), None)
        if example and len(self._ambiguous_examples) == 2:
            raise InputError(
                f"{example} is ambiguous, as the file has both points and commas in its numbers; "
                "save it with no thousands separator"
            )

    def _classify_separator(
        self, separator: str, cells: list[str], line_numbers: Sequence[int]
    ) -> None:
        # The fraction of an ISO 8601 time is no evidence of the decimal mark of other cells.
        indices = [
            index for index, cell in enumerate(cells) if separator in cell and ":" not in cell
        ]
        if not indices:
            return
        if all(_AMBIGUOUS_NUMBER.fullmatch(cells[index]) for index in indices):
            location = self._format_location(line_numbers, indices[0])
            example = f"{location}: {quote_text(cells[indices[0]])}"
            self._ambiguous_examples.setdefault(separator, example)
        else:
            self._ambiguous_examples[separator] = None

    def _parse_cell(self, cell: str, line_numbers: Sequence[int], index: int) -> float:
        parse = self._parsers[index % len(self._parsers)]
        try:
            return parse(normalize_number(cell))
        except ValueError:
            if cell.strip().lower() in _MISSING_VALUES:
                return math.nan
            expected = "a number"
            if _GROUPED_NUMBER.fullmatch(cell):
                expected += "; save it with no thousands separator"
            elif parse is not float:
                expected += " or an ISO 8601 time such as 2024-01-31T12:00:00.5Z"
            location = self._format_location(line_numbers, index)
            raise InputError(f"{location}: {quote_text(cell)} is not {expected}") from None

    def _format_location(self, line_numbers: Sequence[int], index: int) -> str:
        row, column = divmod(index, len(self._titles))
        return f"line {line_numbers[row]}, column {quote_text(self._titles[column])}"
