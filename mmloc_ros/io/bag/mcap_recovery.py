"""Recovers the complete messages of an MCAP file that has no index, or was never closed.

The format: https://mcap.dev/spec.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import lz4.frame

from mmloc_ros.io.compression import zstd

MAGIC = b"\x89MCAP0\r\n"
MAX_RECORD_BYTES = 2**30

_SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 0x03, 0x04, 0x05, 0x06, 0x0F
_RECORD_HEADER = struct.Struct("<BQ")
_MESSAGE_HEADER = struct.Struct("<HIQQ")
_CHUNK_HEADER = struct.Struct("<QQQI")


def recover_mcap_messages(path: Path) -> Iterator[tuple[str, str, int, bytes | None]]:
    """Yield topic, type, log time in ns and data, up to any damage, which raises `EOFError`.

    An entry whose data is None declares a topic.
    """
    schemas: dict[int, str] = {}
    channels: dict[int, tuple[str, str]] = {}
    with path.open("rb") as file:
        file.seek(len(MAGIC))
        try:
            for opcode, body in _read_records(file, is_in_chunk=False):
                (record_id,) = struct.unpack_from("<H", body)
                if opcode == _SCHEMA:
                    schemas[record_id] = _read_string(body, 2)
                elif opcode == _CHANNEL:
                    (schema_id,) = struct.unpack_from("<H", body, 2)
                    channels[record_id] = _read_string(body, 4), schemas.get(schema_id, "")
                    yield *channels[record_id], 0, None
                elif record_id in channels:
                    _, _, time_ns, _ = _MESSAGE_HEADER.unpack_from(body)
                    yield *channels[record_id], time_ns, body[_MESSAGE_HEADER.size :]
        except (struct.error, ValueError, RuntimeError, zstd.ZstdError):
            raise EOFError from None
        file.seek(-len(MAGIC), io.SEEK_END)
        if file.read() != MAGIC:
            raise EOFError


def _read_records(file: BinaryIO, is_in_chunk: bool) -> Iterator[tuple[int, bytes]]:
    """Yield the complete schema, channel and message records, also of a truncated chunk."""
    while len(header := file.read(_RECORD_HEADER.size)) == _RECORD_HEADER.size:
        opcode, size = _RECORD_HEADER.unpack(header)
        if opcode == _DATA_END:
            return
        if opcode == 0 or size > MAX_RECORD_BYTES:
            raise EOFError
        body = file.read(size)
        if len(body) == size and _ends_in_unwritten_blocks(file, body):
            body = body.rstrip(b"\0")
        if opcode == _CHUNK and not is_in_chunk:
            yield from _read_records(
                io.BytesIO(_decompress_chunk(body, len(body) == size)), is_in_chunk=True
            )
        if len(body) < size:
            raise EOFError
        if opcode in (_SCHEMA, _CHANNEL, _MESSAGE):
            yield opcode, body
    if header or not is_in_chunk:
        raise EOFError


def _ends_in_unwritten_blocks(file: BinaryIO, body: bytes) -> bool:
    """After a power failure, unwritten blocks read as zeros, and no opcode is zero."""
    if not body.endswith(b"\0"):
        return False
    next_byte = file.read(1)
    file.seek(-len(next_byte), io.SEEK_CUR)
    return next_byte == b"\0"


def _decompress_chunk(body: bytes, is_complete: bool) -> bytes:
    _, _, size, checksum = _CHUNK_HEADER.unpack_from(body)
    compression = _read_string(body, _CHUNK_HEADER.size)
    data = body[_CHUNK_HEADER.size + 4 + len(compression) + 8 :]
    if compression == "zstd":
        data = zstd.ZstdDecompressor().decompress(data, min(size, MAX_RECORD_BYTES))
    elif compression == "lz4":
        data = lz4.frame.LZ4FrameDecompressor().decompress(data, min(size, MAX_RECORD_BYTES))
    elif compression:
        raise ValueError("unknown compression")
    if is_complete and checksum and zlib.crc32(data) != checksum:
        raise ValueError("wrong checksum")
    return data


def _read_string(body: bytes, offset: int) -> str:
    (size,) = struct.unpack_from("<I", body, offset)
    return body[offset + 4 : offset + 4 + size].decode()
