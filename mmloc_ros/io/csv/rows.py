"""Groups a table's rows into measurements, in an order that does not depend on the file's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.io import canonical
from mmloc_ros.io.csv.table import Table

MAX_ROWS_AT_ONE_TIME = 2_000

_ROUNDING_HINT = "were the times rounded when the file was saved?"


@dataclass(frozen=True)
class RowGroups:
    """Groups with sorted times (S,). The rows of group i are `order[offsets[i]:offsets[i + 1]]`."""

    time_s: Floats
    order: Ints
    offsets: Ints

    def get_group(self, index: int) -> tuple[float, Ints]:
        """Return the time and the row indices of one group."""
        return float(self.time_s[index]), self.order[self.offsets[index] : self.offsets[index + 1]]


def group_rows(
    table: Table,
    keys: tuple[Floats | Ints, ...] = (),
    device_column: str = "",
    get_values: Callable[[Ints], Floats] | None = None,
) -> RowGroups:
    """Group by time and any panel, and sort each group by `keys` (N,), the last one first.

    `device_column` must have no empty cell. Rows with equal group and keys count once, and
    `get_values` must then give equal values for them.
    """
    if device_column and "" in table.names[device_column].values:
        row = table.names[device_column].codes.argmin()
        raise InputError(f"line {table.line_numbers[row]}: the column '{device_column}' is empty")
    time_s = canonical.quantize_times(table.numbers["time"])
    group_keys = (table.names["panel"].codes, time_s) if "panel" in table.names else (time_s,)
    order = np.lexsort((*keys, *group_keys))
    is_duplicate = _match_previous_rows((*keys, *group_keys), order)
    if get_values is not None:
        for index in np.flatnonzero(is_duplicate):
            pair = order[index - 1 : index + 1]
            first, second = get_values(pair)
            if not np.array_equal(first, second, equal_nan=True):
                columns = f"time and {device_column}" if device_column else "time"
                lines = " and ".join(map(str, table.line_numbers[pair]))
                raise InputError(
                    f"lines {lines} have the same {columns} but differ; {_ROUNDING_HINT}"
                )
    order = order[~is_duplicate]
    starts = np.flatnonzero(~_match_previous_rows(group_keys, order))
    groups = RowGroups(time_s[order[starts]], order, np.append(starts, len(order)))
    row_counts = np.diff(groups.offsets)
    if row_counts.max(initial=0) > MAX_ROWS_AT_ONE_TIME:
        raise InputError(
            f"{row_counts.max():,} rows have the time {groups.time_s[row_counts.argmax()]}, and "
            f"the limit is {MAX_ROWS_AT_ONE_TIME:,}; {_ROUNDING_HINT}"
        )
    return groups


def _match_previous_rows(keys: tuple[Floats | Ints, ...], order: Ints) -> Bools:
    """Return whether each row of `order` (N,) equals the previous one in all keys; NaNs match."""
    is_equal = np.arange(len(order)) > 0
    for key in keys:
        current, previous = key[order[1:]], key[order[:-1]]
        is_equal[1:] &= (current == previous) | (np.isnan(current) & np.isnan(previous))
    return is_equal
