"""The types that the schema is written in. Each converts between a Python value and a document.

Nothing in a document selects a class or runs code: the schema says what to expect.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.input_guards import prefix_errors, quote_text
from mmloc_ros.io.model.document import Document

type Dimension = int | str | None
"""A fixed size, the name of a size that several fields share, or None for any size."""
type Sizes = dict[str, int]
"""The size of each named dimension, as set by the first field that uses the name."""


_REQUIRED = object()


class FieldType(ABC):
    """How one kind of value is stored."""

    @abstractmethod
    def encode(self, value: Any) -> Any:
        """The document node for `value`."""

    @abstractmethod
    def decode(self, node: Any, key_path: str, sizes: Sizes) -> Any:
        """The value of `node`. An invalid node raises an `InputError` that names `key_path`."""

    def expand_default(self, default: Any, sizes: Sizes) -> Any:
        """The node that replaces an absent key."""
        return copy.deepcopy(default)


@dataclass(frozen=True)
class Scalar(FieldType):
    """A bool, int, float or str. A number lies in the open interval (`above`, `below`)."""

    python_type: type
    _: KW_ONLY
    above: float = -math.inf
    below: float = math.inf
    allow_nan: bool = False

    def encode(self, value: Any) -> Any:
        return self.python_type(value)

    def decode(self, node: Any, key_path: str, sizes: Sizes) -> Any:
        if self.python_type is float and type(node) is int and abs(node) < 2**63:
            node = float(node)
        _check_type(type(node) is self.python_type, key_path, self.python_type.__name__)
        is_legal_nan = self.allow_nan and math.isnan(node)
        if self.python_type in (int, float) and not is_legal_nan:
            interval = f"({self.above:g}, {self.below:g})"
            require(self.above < node < self.below, key_path, f"is outside {interval}")
        return node


@dataclass(frozen=True)
class Choice(FieldType):
    """An enumeration. `values` maps each stored string to its enum member or other value."""

    values: Mapping[str, Any]

    def encode(self, value: Any) -> Any:
        return {member: name for name, member in self.values.items()}[value]

    def decode(self, node: Any, key_path: str, sizes: Sizes) -> Any:
        is_known = isinstance(node, str) and node in self.values
        require(is_known, key_path, f"is not one of {', '.join(self.values)}")
        return self.values[node]


@dataclass(frozen=True)
class Array(FieldType):
    """An array of float, int or bool, stored at the precision that it has in memory.

    Elements are finite unless `allow_nan`, which also admits infinities. A default is broadcast to
    the shape, whose dimensions other fields must then define.
    """

    element_type: type
    shape: tuple[Dimension, ...]
    _: KW_ONLY
    allow_nan: bool = False

    def encode(self, value: Any) -> Any:
        array = np.asarray(value)
        if self._matches_dtype(array):
            return array
        return array.astype(self.element_type, casting="same_kind")

    def decode(self, node: Any, key_path: str, sizes: Sizes) -> Any:
        is_array = isinstance(node, np.ndarray) and self._matches_dtype(node)
        _check_type(is_array, key_path, f"array of {self.element_type.__name__}")
        _check_shape(node.shape, self.shape, key_path, sizes)
        require(self.allow_nan or np.isfinite(node).all(), key_path, "is not finite")
        return node

    def expand_default(self, default: Any, sizes: Sizes) -> Any:
        shape: Any = [sizes[size] if isinstance(size, str) else size for size in self.shape]
        return np.full(shape, default, dtype=self.element_type)

    def _matches_dtype(self, array: Any) -> bool:
        return array.dtype.kind in {float: "f", int: "iu", bool: "b"}[self.element_type]


@dataclass(frozen=True)
class Nullable(FieldType):
    """A value of `item_type`, or None."""

    item_type: FieldType

    def encode(self, value: Any) -> Any:
        return None if value is None else self.item_type.encode(value)

    def decode(self, node: Any, key_path: str, sizes: Sizes) -> Any:
        return None if node is None else self.item_type.decode(node, key_path, sizes)


@dataclass(frozen=True)
class TupleOf(FieldType):
    """A tuple of `length` values of `item_type`, stored as a list."""

    item_type: FieldType
    length: Dimension = None

    def encode(self, value: Any) -> Any:
        return [self.item_type.encode(item) for item in value]

    def decode(self, node: Any, key_path: str, sizes: Sizes) -> Any:
        _check_type(isinstance(node, list), key_path, "list")
        _check_shape((len(node),), (self.length,), key_path, sizes)
        decode_item = self.item_type.decode
        return tuple(decode_item(item, f"{key_path}[{i}]", sizes) for i, item in enumerate(node))


@dataclass(frozen=True)
class DictOf(FieldType):
    """A dict from names to values of `item_type`. Its order is kept."""

    item_type: FieldType

    def encode(self, value: Any) -> Any:
        return {name: self.item_type.encode(item) for name, item in value.items()}

    def decode(self, node: Any, key_path: str, sizes: Sizes) -> Any:
        _check_type(isinstance(node, dict), key_path, "object")
        return {
            name: self.item_type.decode(item, f"{key_path}[{quote_text(name)}]", sizes)
            for name, item in node.items()
        }


@dataclass(frozen=True)
class Field:
    """One stored field. `default`, in stored form, is used for a file that lacks `key`."""

    key: str
    attribute: str
    field_type: FieldType
    _: KW_ONLY
    default: Any = _REQUIRED


class Record(FieldType):
    """An instance of `python_type`, which takes each field's `attribute` as a keyword argument.

    `check_node` and `check_instance` raise `InputError` for fields that contradict each other. With
    `local_dimensions`, the named dimensions that the record defines may differ between its uses.
    """

    def __init__(
        self,
        python_type: type,
        *fields: Field,
        check_node: Callable[[Document, str], None] | None = None,
        check_instance: Callable[[Any], None] | None = None,
        local_dimensions: bool = False,
    ) -> None:
        self.python_type, self.fields = python_type, fields
        self._check_node, self._check_instance = check_node, check_instance
        self._local_dimensions = local_dimensions

    def encode(self, value: Any) -> Any:
        return {f.key: f.field_type.encode(getattr(value, f.attribute)) for f in self.fields}

    def decode(self, node: Any, key_path: str, sizes: Sizes) -> Any:
        """Also inserts the defaults into `node`, so that the checks find every key."""
        _check_type(isinstance(node, dict), key_path, "object")
        for key in sorted(node.keys() - {field.key for field in self.fields}):
            raise InputError(f"{key_path}.{key[:40]} is unknown; a newer mmloc may have written it")
        if self._local_dimensions:
            sizes = dict(sizes)
        values = {}
        # Absent keys come last: the shapes of their defaults depend on the others.
        for field in sorted(self.fields, key=lambda field: field.key not in node):
            field_path = f"{key_path}.{field.key}"
            if field.key not in node:
                require(field.default is not _REQUIRED, field_path, "is missing")
                node[field.key] = field.field_type.expand_default(field.default, sizes)
            values[field.attribute] = field.field_type.decode(node[field.key], field_path, sizes)
        if self._check_node is not None:
            self._check_node(node, key_path)
        with prefix_errors(key_path):
            return self._create_instance(values)

    def _create_instance(self, values: dict[str, Any]) -> Any:
        try:
            instance = self.python_type(**values)
        except ValueError as error:
            raise InputError(str(error)) from None
        if self._check_instance is not None:
            self._check_instance(instance)
        return instance


def require(condition: object, key_path: str, problem: str) -> None:
    """Raise `InputError` with `key_path` and `problem` unless `condition` is true."""
    if not condition:
        raise InputError(f"{key_path} {problem}")


def _check_type(is_expected: bool, key_path: str, expected: str) -> None:
    require(is_expected, key_path, f"is of the wrong type; expected {expected}")


def _check_shape(
    shape: tuple[int, ...], dimensions: tuple[Dimension, ...], key_path: str, sizes: Sizes
) -> None:
    problem = f"has the shape {shape}"
    require(len(shape) == len(dimensions), key_path, f"{problem}; expected {len(dimensions)} axes")
    for axis, (size, dimension) in enumerate(zip(shape, dimensions, strict=True)):
        if isinstance(dimension, str):
            expected = sizes.setdefault(dimension, size)
            require(
                size == expected, key_path, f"{problem}, but the {dimension} count is {expected}"
            )
        elif dimension is not None:
            require(
                size == dimension, key_path, f"{problem}; axis {axis} must have size {dimension}"
            )
