"""An output replaces only an earlier output of its own kind, identified by content.

Launch files call this module, so it imports only the standard library.
"""

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.atomic import check_file_output, guard_file_write, replace_atomically

MODEL_MAGIC = b"\x89MMLOC\r\n"
CREATOR = "Written by mmloc"
"""Stored in maps and pictures, whose formats alone do not distinguish them from a user's files."""

SITE_HEADER = "# Surveyed by mmloc"

_CREATOR = CREATOR.encode()


@dataclass(frozen=True)
class OutputKind:
    """A kind of output file. The regular expression `signature` matches from its first byte."""

    description: str
    signature: bytes

    @classmethod
    def from_csv_header(cls, description: str, header: str) -> "OutputKind":
        """The kind of CSV file whose first columns are `header`."""
        return cls(description, re.escape(header.encode()) + rb"[,\r\n]")


MODEL = OutputKind("model", re.escape(MODEL_MAGIC))
POSE_CSV = OutputKind.from_csv_header(
    "pose file", "time,x,y,yaw_deg,var_x,cov_xy,var_y,std_yaw_deg,source"
)
# TUM has no header. The number of decimals and the planar pose exclude other tools' trajectories.
POSE_TUM = OutputKind(
    "pose file", rb"[-+.e\d]+( -?\d+\.\d{6}){2} 0( -?0\.0{9}){2}( -?[01]\.\d{9}){2}\r?\n"
)
MAP_YAML = OutputKind("map", b"# " + _CREATOR)
SITE = OutputKind("site", re.escape(SITE_HEADER.encode()))
MAP_IMAGE = OutputKind("map image", b"P5\n# " + _CREATOR)
PICTURE = OutputKind(
    "picture",
    b"|".join(
        (
            rb"\x89PNG.{0,256}tEXtSoftware\x00" + _CREATOR,
            rb"\xff\xd8.{0,256}\xff\xfe.." + _CREATOR,
            rb"<\?xml.{0,2048}<dc:title>" + _CREATOR,
            rb"%PDF.*/Creator \(" + _CREATOR,
        )
    ),
)


def get_pose_kind(path: Path) -> OutputKind:
    """The kind of pose file that the suffix of `path` selects."""
    return POSE_TUM if path.suffix.lower() == ".tum" else POSE_CSV


def check_replaceable(path: Path, kind: OutputKind) -> None:
    """Raise `InputError` unless `path` is writable, and is absent, empty or a file of `kind`."""
    check_file_output(path)
    with guard_file_write(path):
        if not path.exists() or path.stat().st_size == 0:
            return
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            is_same_kind = re.match(kind.signature, data, re.DOTALL) is not None
    if not is_same_kind:
        raise InputError(
            f"{path}: exists and is not a {kind.description} that mmloc wrote; "
            "remove it, or choose another name"
        )


@contextmanager
def replace_output(path: str | Path, kind: OutputKind) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path`, subject to `check_replaceable`."""
    path = Path(path)
    check_replaceable(path, kind)
    with replace_atomically(path) as temporary_path:
        yield temporary_path
        check_replaceable(path, kind)  # Another process may have created the file meanwhile.
