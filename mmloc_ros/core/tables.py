"""Frozen dataclasses whose fields all share a first axis, handled as tables of rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mmloc_ros.core.arrays import Bools, Ints


@dataclasses.dataclass(frozen=True)
class Table:
    """A table whose columns are its fields: arrays or tables, with one entry per row."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def replace_rows(self, rows: Ints | Bools | slice | int, **values: Any) -> Self:
        """A copy with the named array fields set to new values in the given rows."""
        columns = {name: getattr(self, name).copy() for name in values}
        for name, column in columns.items():
            column[rows] = values[name]
        return dataclasses.replace(self, **columns)

    @classmethod
    def concatenate_tables(cls, tables: Sequence[Self]) -> Self:
        """The rows of all the tables, in order."""
        columns: dict[str, Any] = {}
        for name, first_column in vars(tables[0]).items():
            columns_to_join = [getattr(table, name) for table in tables]
            columns[name] = (
                first_column.concatenate_tables(columns_to_join)
                if isinstance(first_column, Table)
                else np.concatenate(columns_to_join)
            )
        return cls(**columns)
