"""A document as bytes. A document is a JSON value that may also contain NumPy arrays.

The layout is: the length of a JSON text (uint32), that text with a `dtype` and a `shape` in place
of each array, and the arrays' bytes in the order of the text. Numbers are little-endian.
"""

import json
import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmloc_ros.core.errors import InputError

type Document = dict[str, Any]

MAX_JSON_BYTES = 8 * 10**6

_LENGTH = struct.Struct("<I")
_DTYPES = ("<f2", "<f4", "<f8", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8", "|b1")
_MAX_AXIS_COUNT = 8
_MAX_ELEMENT_COUNT = 2**31


def serialize_document(document: Document) -> bytes:
    """The bytes of `document`. Equal documents give equal bytes."""
    array_bytes: list[bytes] = []

    def describe_array(array: NDArray[Any]) -> Document:
        dtype = array.dtype.newbyteorder("<")
        if dtype.str not in _DTYPES:
            raise TypeError(f"cannot store an array of dtype {dtype}")
        array_bytes.append(array.astype(dtype, copy=False).tobytes())
        return {"dtype": dtype.str, "shape": array.shape}

    text = json.dumps(document, default=describe_array).encode()
    return b"".join([_LENGTH.pack(len(text)), text, *array_bytes])


def parse_document(data: memoryview) -> Document:
    """The inverse of `serialize_document`. Malformed `data` raises `InputError`."""
    if len(data) < _LENGTH.size:
        raise InputError("it is cut off")
    (text_size,), rest = _LENGTH.unpack_from(data), data[_LENGTH.size :]
    if text_size > MAX_JSON_BYTES:
        raise InputError(f"its JSON has {text_size:,} bytes; the limit is {MAX_JSON_BYTES:,}")
    text, array_data = bytes(rest[:text_size]), rest[text_size:]

    def read_object(node: Document) -> object:
        nonlocal array_data
        # The values of a mapping share one type, so no user's names can match this pattern.
        if not (isinstance(node.get("dtype"), str) and isinstance(node.get("shape"), list)):
            return node
        array = _read_array(array_data, node["dtype"], node["shape"])
        array_data = array_data[array.nbytes :]
        return array

    try:
        document = json.loads(text, object_hook=read_object)
    except (ValueError, RecursionError):
        raise InputError("its description is not JSON") from None
    if not isinstance(document, dict):
        raise InputError("its description is not a JSON object")
    if len(array_data):
        raise InputError("it has more array data than arrays")
    return document


def _read_array(data: memoryview, dtype: str, shape: list[Any]) -> NDArray[Any]:
    if dtype not in _DTYPES:
        raise InputError(f"an array has the unsupported dtype {dtype[:20]!r}")
    if len(shape) > _MAX_AXIS_COUNT or not all(type(size) is int and size >= 0 for size in shape):
        raise InputError("an array has an invalid shape")
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if byte_count > len(data) or math.prod(max(size, 1) for size in shape) > _MAX_ELEMENT_COUNT:
        raise InputError("an array is larger than the data")
    return np.frombuffer(data[:byte_count], dtype=dtype).reshape(shape).copy()
