"""Reads a text file's lines singly or in blocks, and enforces the size limits."""

import io
from collections import deque
from collections.abc import Iterator
from typing import TextIO

from mmloc_ros.core.errors import InputError

MAX_ROWS = 50_000_000
MAX_LINE_LENGTH = 1_000_000

_BLOCK_CHARACTERS = 2**17


class LineReader:
    """`count` is the number of consumed lines; `last_line` is the latest that was iterated."""

    def __init__(self, file: TextIO) -> None:
        self.count = 0
        self.last_line = ""
        self._file = file
        self._buffer: deque[str] = deque()

    def __iter__(self) -> Iterator[str]:
        while self._buffer or self.peek_block():
            self.count += 1
            self.last_line = self._buffer.popleft()
            yield self.last_line

    def peek_block(self) -> list[str]:
        """Return the next block of lines without consuming it; empty at the end of the file."""
        if not self._buffer:
            text = self._file.read(_BLOCK_CHARACTERS) + self._file.readline(MAX_LINE_LENGTH + 1)
            self._buffer.extend(io.StringIO(text, newline=""))
            self._check_limits(text)
        return list(self._buffer)

    def skip_block(self) -> None:
        """Consume the block that `peek_block` returned."""
        self.count += len(self._buffer)
        self._buffer.clear()

    def _check_limits(self, text: str) -> None:
        last_line_number = self.count + len(self._buffer)
        if "\0" in text:
            line_number = self.count + 1 + ["\0" in line for line in self._buffer].index(True)
            raise InputError(f"line {line_number}: is not UTF-8 text; save it as UTF-8")
        if text and len(self._buffer[-1]) > MAX_LINE_LENGTH:
            raise InputError(
                f"line {last_line_number}: over {MAX_LINE_LENGTH:,} characters, the limit"
            )
        if last_line_number > MAX_ROWS:
            raise InputError(f"has more than {MAX_ROWS:,} rows, which is the limit")
