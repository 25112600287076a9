"""Finds the storage files (parts) of a bag directory."""

import logging
import re
from pathlib import Path, PurePath

import yaml

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.input_guards import ENCODING, guard_file_read

MAX_METADATA_BYTES = 10**7

_STORAGE_NAME = re.compile(r"(?P<bag>[^.].*?)(?:_(?P<part>\d+))?\.(?:mcap|db3)(?:\.zstd)?")

_log = logging.getLogger(__name__)


def is_storage_name(name: str) -> bool:
    """Whether `name` is that of an MCAP or SQLite storage file, compressed or not."""
    return bool(_STORAGE_NAME.fullmatch(name))


def list_storage_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that have a storage file's name."""
    return [path for path in directory.iterdir() if is_storage_name(path.name)]


def find_bag_parts(directory: Path) -> list[Path]:
    """Return the existing storage files, in the order of metadata.yaml or else of their names."""
    listed = _read_listed_parts(directory / "metadata.yaml") or _find_parts_by_name(directory)
    present = [path for path in listed if path.exists()]
    if not present:
        raise InputError(
            f"{directory}: has no storage file (.mcap or .db3) that belongs to the bag"
        )
    for path in sorted(set(listed) - set(present)):
        _log.warning("%s: is missing; reading the rest of the bag", path)
    return present


def _read_listed_parts(metadata: Path) -> list[Path]:
    try:
        with guard_file_read(metadata, MAX_METADATA_BYTES):
            text = metadata.read_text(encoding=ENCODING)
        information = yaml.load(text, Loader=yaml.BaseLoader)["rosbag2_bagfile_information"]
        names = [PurePath(name).name for name in information["relative_file_paths"]]
    except (InputError, yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError):
        return []
    return [metadata.parent / name for name in dict.fromkeys(names) if name]


def _find_parts_by_name(directory: Path) -> list[Path]:
    _log.warning("%s: no usable metadata.yaml; reading the storage files alone", directory)
    names = {file.name for file in list_storage_files(directory)}
    # If a part exists both plain and compressed, its compression was interrupted.
    names -= {f"{name}.zstd" for name in names}
    parts = [match for name in sorted(names) if (match := _STORAGE_NAME.fullmatch(name))]
    if len(bags := sorted({part["bag"] for part in parts})) > 1:
        raise InputError(f"{directory}: holds several bags ({', '.join(bags)}); name one file")
    return [directory / part[0] for part in sorted(parts, key=lambda part: int(part["part"] or 0))]
