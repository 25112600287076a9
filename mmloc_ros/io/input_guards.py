"""Size limits, and error messages that name the file, for all readers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmloc_ros.core.errors import InputError

ENCODING = "utf-8-sig"
"""UTF-8, with or without a byte-order mark."""

_MAX_QUOTED_LENGTH = 40


@contextmanager
def guard_file_read(path: Path, max_bytes: int | None = None) -> Iterator[None]:
    """Raise `InputError` if `path` is missing, exceeds `max_bytes`, or the block cannot read it."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            kind = "a directory" if path.is_dir() else "not a regular file"
            raise InputError(f"{path}: is {kind}")
        if max_bytes is not None and size > max_bytes:
            raise InputError(f"{path}: has {size:,} bytes; the limit is {max_bytes:,}")
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror or error}") from None


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix `location` to the message of any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def escape_control_characters(line: str) -> str:
    """Escape control characters, so that text from a file cannot act on the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)


def quote_text(text: str) -> str:
    """Return a user's text for an error message: truncated, quoted and escaped."""
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "...")
