"""The model as one file or message; docs/model_file.md describes the format.

The header has 8 bytes of magic, the format's version (little-endian uint32) and the SHA-256 of the
serialized document that follows.
"""

import hashlib
import struct
from pathlib import Path

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.input_guards import guard_file_read, prefix_errors
from mmloc_ros.io.model.document import parse_document, serialize_document
from mmloc_ros.io.model.migrations import CURRENT_FORMAT, MIGRATIONS, migrate_document
from mmloc_ros.io.model.schema import ROOTS
from mmloc_ros.io.output_guard import MODEL, MODEL_MAGIC, replace_output
from mmloc_ros.pipeline.model import Model, Samples

MAX_BYTES = 512 * 10**6

_HEADER = struct.Struct("<8sI32s")


def save_model(model: Model, path: str | Path) -> None:
    """Write `model` atomically.

    Raises `InputError`, and leaves `path` unchanged, if it holds a file that is not a model or if
    `load_model` would reject `model`.
    """
    data = encode(model)
    with prefix_errors(f"{path}: not saved"):
        decode(data, Model)
    with replace_output(path, MODEL) as temporary_path:
        temporary_path.write_bytes(data)


def load_model(path: str | Path) -> Model:
    """The model in a file of the current format or of an earlier one."""
    path = Path(path)
    with guard_file_read(path, MAX_BYTES), prefix_errors(path):
        return decode(path.read_bytes(), Model)


def is_model(path: Path) -> bool:
    """Whether a file starts as a model does."""
    with guard_file_read(path), path.open("rb") as file:
        return file.read(len(MODEL_MAGIC)) == MODEL_MAGIC


def encode(value: Model | Samples) -> bytes:
    """The bytes of a model or of samples. Equal values give equal bytes."""
    root_key, record = ROOTS[type(value)]
    body = serialize_document({root_key: record.encode(value)})
    return _HEADER.pack(MODEL_MAGIC, CURRENT_FORMAT, hashlib.sha256(body).digest()) + body


def decode[T: (Model, Samples)](data: bytes | bytearray | memoryview, expected_type: type[T]) -> T:
    """The inverse of `encode`. Damaged, newer or inconsistent `data` raises `InputError`."""
    root_key, record = ROOTS[expected_type]
    version, body = _split_header(memoryview(data), root_key)
    with prefix_errors(f"invalid {root_key}"):
        document = migrate_document(parse_document(body), version)
        if list(document) != [root_key]:
            raise InputError("the data holds something else")
        value: T = record.decode(document[root_key], root_key, {})
        return value


def _split_header(data: memoryview, noun: str) -> tuple[int, memoryview]:
    """The format's version and the verified body. `noun` names `data` in error messages."""
    if len(data) > MAX_BYTES:
        raise InputError(f"the {noun} has {len(data):,} bytes; the limit is {MAX_BYTES:,}")
    if bytes(data[: len(MODEL_MAGIC)]) != MODEL_MAGIC:
        raise InputError(f"not an mmloc {noun}")
    if len(data) < _HEADER.size:
        raise InputError(f"damaged {noun}: it is cut off")
    _, version, checksum = _HEADER.unpack_from(data)
    if version > CURRENT_FORMAT:
        raise InputError(
            f"the {noun} has format {version}, not {CURRENT_FORMAT}: "
            "it is newer than this mmloc; upgrade"
        )
    if version < min(MIGRATIONS):
        raise InputError(f"damaged {noun}: there is no format {version}")
    body = data[_HEADER.size :]
    if hashlib.sha256(body).digest() != checksum:
        raise InputError(f"damaged {noun}: its checksum is wrong; it was cut off or altered")
    return version, body
