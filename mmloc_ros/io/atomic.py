"""Atomic output: a kill, a power failure or a full disk leaves no partial file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmloc_ros.core.errors import InputError

_TEMPORARY_PREFIX = ".mmloc-"


@contextmanager
def replace_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces the file `path` if the block raises no exception."""
    path = Path(path)
    check_file_output(path)
    target = path.resolve()
    with guard_file_write(path), create_temporary_directory(target.parent) as temporary_directory:
        temporary_path = temporary_directory / target.name
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        _move_durably([temporary_path], target.parent)


@contextmanager
def create_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which becomes `path`; nothing is replaced.

    An empty directory is filled in place: it may be a mount point, or a shell's working directory.
    """
    path = Path(path)
    check_path_available(path)
    target = path.resolve()
    directory = target if target.is_dir() else target.parent
    with guard_file_write(path), create_temporary_directory(directory) as temporary_directory:
        temporary_path = temporary_directory / target.name
        yield temporary_path
        check_path_available(path)
        outputs = list(temporary_path.iterdir()) if directory == target else [temporary_path]
        _move_durably(outputs, directory)


@contextmanager
def create_temporary_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory within `directory`, so that a rename can move its contents."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        dir=directory, prefix=_TEMPORARY_PREFIX
    ) as temporary_directory:
        yield Path(temporary_directory)


def check_file_output(path: Path) -> None:
    """Raise `InputError` if no file can be written at `path`. Call it before a long computation."""
    with guard_file_write(path):
        if path.exists() and not path.is_file():
            kind = "a directory" if path.is_dir() else "not a regular file"
            raise InputError(f"{path}: cannot write: it is {kind}")
        directory = next(parent for parent in path.resolve().parents if parent.exists())
        if not directory.is_dir() or not os.access(directory, os.W_OK):
            raise InputError(f"{path}: cannot write: {directory} is not a writable directory")


def check_path_available(path: Path) -> None:
    """Raise `InputError` if `path` exists and is not an empty directory."""
    with guard_file_write(path):
        is_empty = path.is_dir() and all(
            entry.name.startswith(_TEMPORARY_PREFIX) for entry in path.iterdir()
        )
        if path.exists() and not is_empty:
            raise InputError(f"{path}: exists already; remove it, or choose another name")


@contextmanager
def guard_file_write(path: Path) -> Iterator[None]:
    """Convert an `OSError` within the block to an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror or error}") from None


def _move_durably(temporary_paths: list[Path], directory: Path) -> None:
    for temporary_path in temporary_paths:
        for entry in (*temporary_path.rglob("*"), temporary_path):
            _sync_to_disk(entry)
    for temporary_path in temporary_paths:
        temporary_path.replace(directory / temporary_path.name)
    _sync_to_disk(directory)


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
