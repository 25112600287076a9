"""Read-only access to the raw messages of a rosbag2, intact or damaged.

The storage files are read one by one: metadata.yaml may be absent, and its topics may not match.
"""

import functools
import logging
import shutil
import tempfile
import urllib.parse
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from rosbags.rosbag2.storage_mcap import McapReader
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.bag import mcap_recovery, sqlite_recovery
from mmloc_ros.io.bag.parts import find_bag_parts
from mmloc_ros.io.compression import zstd
from mmloc_ros.io.input_guards import guard_file_read
from mmloc_ros.io.messages import Topic

MAX_MESSAGE_BYTES = 64 * 10**6

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

_log = logging.getLogger(__name__)

Entry = tuple[Topic, int, bytes]
"""A message's topic, the time in ns at which it was logged, and its CDR bytes."""


@dataclass(frozen=True)
class _Part:
    """One storage file: its message counts, its first and last log time, and its reader."""

    path: Path
    counts: dict[Topic, int]
    span_ns: tuple[int, int]
    read_entries: Callable[[Collection[Topic]], Iterator[Entry]]


class Bag:
    """A bag directory, or one of its storage files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._parts = [
            self._open_part(file) for file in (find_bag_parts(path) if path.is_dir() else [path])
        ]
        self.counts: Counter[Topic] = Counter()
        for part in self._parts:
            self.counts.update(part.counts)
        end_times_ns = [
            end for part in self._parts if any(part.counts.values()) for end in part.span_ns
        ]
        self.span_ns = min(end_times_ns, default=0), max(end_times_ns, default=0)

    def read_entries(self, topics: Collection[Topic]) -> Iterator[Entry]:
        """Yield the messages of `topics`, in the order logged."""
        for part in self._parts:
            if any(part.counts.get(topic) for topic in topics):
                try:
                    for topic, time_ns, data in part.read_entries(topics):
                        yield topic, time_ns, _decompress_message(data)
                except Exception as error:  # rosbags propagates exceptions of any type.
                    raise InputError(f"{part.path}: damaged: {error}") from None

    def _open_part(self, path: Path) -> _Part:
        with guard_file_read(path):
            file = self._decompress_file(path) if path.suffix == ".zstd" else path
            with file.open("rb") as stream:
                magic = stream.read(len(sqlite_recovery.MAGIC))
            if magic == sqlite_recovery.MAGIC:
                is_finished = not sqlite_recovery.is_unfinished(file)
                if is_finished and (part := _open_indexed_part(path, file, Sqlite3Reader)):
                    return part
                copy_path = sqlite_recovery.copy_database(file, self._temporary_directory)
                return _open_scanned_part(
                    path, lambda: sqlite_recovery.recover_sqlite_messages(copy_path)
                )
            # A recorder that is killed just after it starts a new part leaves an empty file.
            if magic.startswith(mcap_recovery.MAGIC) or (path != self.path and not any(magic)):
                part = _open_indexed_part(path, file, McapReader)
                return part or _open_scanned_part(
                    path, lambda: mcap_recovery.recover_mcap_messages(file)
                )
        raise InputError(f"{path}: is neither an MCAP nor an SQLite bag")

    def _decompress_file(self, path: Path) -> Path:
        copy_path = Path(tempfile.mkdtemp(dir=self._temporary_directory)) / path.stem
        ignore_truncation = suppress(EOFError, zstd.ZstdError)
        with zstd.open(path) as source, copy_path.open("wb") as target, ignore_truncation:
            while block := source.read1():
                target.write(block)
        return copy_path

    @functools.cached_property
    def _temporary_directory(self) -> Path:
        directory = tempfile.mkdtemp(prefix="mmloc-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        return Path(directory)


def _open_indexed_part(
    path: Path, file: Path, reader_type: type[McapReader | Sqlite3Reader]
) -> _Part | None:
    """Open a properly closed file through its index; return None for any other file."""

    def open_reader() -> "closing[McapReader | Sqlite3Reader]":
        # rosbags puts a database's path into a URI without escaping it.
        reader = reader_type(
            Path(urllib.parse.quote(bytes(file))) if reader_type is Sqlite3Reader else file
        )
        reader.open()
        return closing(reader)

    def read_entries(topics: Collection[Topic]) -> Iterator[Entry]:
        with open_reader() as reader:
            topic_by_id = {
                connection.id: Topic(connection.topic, connection.msgtype)
                for connection in reader.connections
            }
            connections = [
                connection
                for connection in reader.connections
                if topic_by_id[connection.id] in topics
            ]
            for connection, time_ns, data in reader.messages(connections):
                yield topic_by_id[connection.id], time_ns, data

    counts: Counter[Topic] = Counter()
    try:
        with open_reader() as reader:
            if isinstance(reader, McapReader) and not _is_indexed(reader):
                return None
            for connection in reader.connections:
                counts[Topic(connection.topic, connection.msgtype)] += connection.msgcount
            span_ns = reader.metadata.start_time, reader.metadata.end_time - 1
            return _Part(path, counts, span_ns, read_entries)
    except Exception:  # rosbags propagates exceptions of any type.
        return None


def _is_indexed(reader: McapReader) -> bool:
    """Whether the index covers every message; rosbags silently skips the others."""
    indexed_count = sum(sum(chunk.channel_count.values()) for chunk in reader.chunks)
    return indexed_count == reader.metadata.message_count and bool(
        indexed_count or not reader.chunks
    )


def _open_scanned_part(
    path: Path, scan_messages: Callable[[], Iterator[tuple[str, str, int, bytes | None]]]
) -> _Part:
    """Open a file that is read sequentially, up to any damage."""

    def read_entries(topics: Collection[Topic]) -> Iterator[Entry]:
        with suppress(EOFError):
            for name, type_name, time_ns, data in scan_messages():
                if data is not None and (topic := Topic(name, type_name)) in topics:
                    yield topic, time_ns, data

    counts: Counter[Topic] = Counter()
    first_ns, last_ns = 2**64, 0
    try:
        for name, type_name, time_ns, data in scan_messages():
            if data is None:
                counts.setdefault(Topic(name, type_name), 0)
            else:
                counts[Topic(name, type_name)] += 1
                first_ns, last_ns = min(first_ns, time_ns), max(last_ns, time_ns)
    except EOFError:
        _log.warning("%s: is cut off or damaged; %d messages are intact", path, counts.total())
    return _Part(path, counts, (first_ns, last_ns), read_entries)


def _decompress_message(data: bytes) -> bytes:
    """Undo per-message compression, which is detectable because CDR starts with a zero byte."""
    if data.startswith(_ZSTD_MAGIC):
        return zstd.ZstdDecompressor().decompress(data, MAX_MESSAGE_BYTES)
    return data
