"""Recovers the complete messages of an SQLite bag that was never closed, or is truncated.

SQLite finds rows through interior pages, which may be lost although the rows are not, so the leaf
pages are read directly. The format: https://www.sqlite.org/fileformat.html.
"""

import shutil
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

MAGIC = b"SQLite format 3\0"

_JOURNAL_SUFFIXES = ("-wal", "-journal")
_TABLE_LEAF = b"\x0d"
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}
_CONSTANT_ONE = 9
_CORRUPTION_ERRORS = (LookupError, ValueError, struct.error)


def is_unfinished(path: Path) -> bool:
    """Whether a journal holds part of the database, or the file is shorter than it declares."""
    journals = (Path(f"{path}{suffix}") for suffix in _JOURNAL_SUFFIXES)
    has_journal = any(journal.is_file() and journal.stat().st_size for journal in journals)
    with path.open("rb") as file:
        pages = _PageReader(file)
    return has_journal or pages.count < pages.declared_count


def copy_database(path: Path, directory: Path) -> Path:
    """Copy the database and its journals to `directory`: opening it applies the journal."""
    copy_path = directory / path.name
    for suffix in ("", *_JOURNAL_SUFFIXES):
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}{suffix}", f"{copy_path}{suffix}")
    return copy_path


def recover_sqlite_messages(copy_path: Path) -> Iterator[tuple[str, str, int, bytes | None]]:
    """Yield topic, type, log time in ns and data, then raise `EOFError`, as more may be lost.

    An entry whose data is None declares a topic.
    """
    topics: dict[int, tuple[str, str]] = {}
    with closing(sqlite3.connect(copy_path)) as database, suppress(sqlite3.Error, ValueError):
        database.execute("PRAGMA writable_schema = ON")  # Opens a file that is too short.
        for topic_id, name, type_name in database.execute("SELECT id, name, type FROM topics"):
            topics[topic_id] = str(name), str(type_name)
    yield from ((*topic, 0, None) for topic in topics.values())
    with copy_path.open("rb") as file:
        for record in _PageReader(file).read_records():
            with suppress(*_CORRUPTION_ERRORS):
                topic, time_ns, data = _parse_message(record)
                yield *topics[topic], time_ns, data
    raise EOFError


class _PageReader:
    def __init__(self, file: BinaryIO) -> None:
        header = file.read(32)
        size = int.from_bytes(header[16:18], "big")
        self._file = file
        self._size = size if size >= 512 else 65536
        self.declared_count = int.from_bytes(header[28:32], "big")
        self.count = file.seek(0, 2) // self._size

    def read_records(self) -> Iterator[bytes]:
        """Yield the complete rows of every table, by ascending row id."""
        leaves = []
        for page_number in range(2, self.count + 1):
            for row_id, _, _ in self._parse_cells(self._read_page(page_number))[:1]:
                leaves.append((row_id, page_number))
        for _, page_number in sorted(leaves):
            page = self._read_page(page_number)
            for _, start, size in self._parse_cells(page):
                with suppress(*_CORRUPTION_ERRORS):
                    yield self._read_payload(page, start, size)

    def _read_page(self, page_number: int) -> bytes:
        if not 1 < page_number <= self.count:
            raise LookupError("the page is beyond the end of the file")
        self._file.seek((page_number - 1) * self._size)
        return self._file.read(self._size)

    @staticmethod
    def _parse_cells(page: bytes) -> list[tuple[int, int, int]]:
        """Return the row id, offset and size of each row, if `page` is a table's leaf."""
        if not page.startswith(_TABLE_LEAF):
            return []
        cells = []
        with suppress(*_CORRUPTION_ERRORS):
            (count,) = struct.unpack_from(">H", page, 3)
            for offset in struct.unpack_from(f">{count}H", page, 8):
                size, offset = _read_varint(page, offset)
                row_id, start = _read_varint(page, offset)
                cells.append((row_id, start, size))
        return cells

    def _read_payload(self, page: bytes, start: int, size: int) -> bytes:
        max_local_size = self._size - 35
        min_local_size = (self._size - 12) * 32 // 255 - 23
        local_size = size
        if local_size > max_local_size:
            local_size = min_local_size + (size - min_local_size) % (self._size - 4)
        if local_size > max_local_size:
            local_size = min_local_size
        if start + local_size > len(page) or size > self.count * self._size:
            raise ValueError("the row does not fit")
        data = bytearray(page[start : start + local_size])
        next_page_bytes = page[start + local_size : start + local_size + 4]
        while len(data) < size:
            overflow = self._read_page(int.from_bytes(next_page_bytes, "big"))
            next_page_bytes = overflow[:4]
            data += overflow[4:]
        return bytes(data[:size])


def _parse_message(record: bytes) -> tuple[int, int, bytes]:
    """Return topic id, time and data from a row of `messages`: id, two integers and a blob."""
    header_size, offset = _read_varint(record, 0)
    id_type, *integer_types = record[offset : offset + 3]
    blob_type, offset = _read_varint(record, offset + 3)
    if id_type != 0 or offset != header_size or blob_type < 12 or blob_type % 2:
        raise ValueError("a row of another table")
    values = []
    for serial_type in integer_types:
        end = offset + _INTEGER_BYTES[serial_type]
        if serial_type == _CONSTANT_ONE:
            values.append(1)
        else:
            values.append(int.from_bytes(record[offset:end], "big", signed=True))
        offset = end
    if len(record) - offset != (blob_type - 12) // 2:
        raise ValueError("a damaged row")
    return values[0], values[1], record[offset:]


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return a value of up to 56 bits, and the offset after it."""
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    raise ValueError("too large for a size or a row id")
