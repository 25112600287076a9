"""Recordings on disk: a rosbag2, or a directory of CSV files.

rosbags takes as long to import as NumPy, so it is imported only for a bag.
"""

from pathlib import Path

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.settings import check_names
from mmloc_ros.core.site import Site
from mmloc_ros.io.bag.parts import is_storage_name, list_storage_files
from mmloc_ros.io.bag.topics import BagOptions
from mmloc_ros.io.csv.file_names import (
    STANDARD_FILE_NAMES,
    find_recording_files,
    get_standard_name,
    warn_ignored_files,
)
from mmloc_ros.io.csv.reader import read_csv_directory
from mmloc_ros.io.csv.writer import write_csv_directory

__all__ = ["BagOptions", "is_bag", "is_part_of", "open_recording", "write_recording"]

FORMATS = ("bag", "csv")


def open_recording(
    path: str | Path,
    *,
    site: Site | None = None,
    truth: bool = True,
    measurements: bool = True,
    bag: BagOptions | None = None,
) -> Recording:
    """Open the recording at `path`. A `site` replaces its own.

    Parts that are replaced or not requested are not read, so errors in them have no effect.
    """
    path = Path(path)
    if is_bag(path):
        from mmloc_ros.io.bag.reader import read_bag
        from mmloc_ros.io.bag.storage import Bag

        return read_bag(Bag(path), site, truth, measurements, bag or BagOptions())
    if bag not in (None, BagOptions()):
        raise InputError(f"{path}: is a CSV directory, so it has no topics, frames or emitters")
    return read_csv_directory(path, site, truth, measurements)


def write_recording(recording: Recording, path: str | Path, form: str = "bag") -> None:
    """Write an MCAP "bag" or a "csv" directory atomically. `path` must be absent or empty."""
    check_names([form], FORMATS, "format")
    if form == "bag":
        from mmloc_ros.io.bag.writer import write_bag

        write_bag(recording, Path(path))
    elif is_storage_name(Path(path).name):
        raise InputError(f"{path}: is the name of a bag, but CSV files go into a directory")
    else:
        write_csv_directory(recording, Path(path))


def is_part_of(file: Path, input_path: Path) -> bool:
    """Whether writing `file` would change what is read from `input_path`, a file or recording."""
    file, input_path = file.resolve(), input_path.resolve()
    is_input_name = _is_recording_file(file) or is_storage_name(file.name)
    return file == input_path or (file.parent == input_path and is_input_name)


def is_bag(path: Path) -> bool:
    """Return True for a bag and False for a CSV directory; raise `InputError` otherwise."""
    try:
        if path.stat() and not path.is_dir():
            if _is_recording_file(path) or path.suffix.lower() == ".csv":
                raise InputError(f"{path}: is one file; name the recording's directory")
            return True
        csv_files = find_recording_files(path).keys() - {"site.yaml"}
        if (path / "metadata.yaml").exists() and list_storage_files(path):
            return True
        if csv_files or list_storage_files(path) or (path / "metadata.yaml").exists():
            return not csv_files
        warn_ignored_files(path)
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from None
    raise InputError(
        f"{path}: holds neither a bag nor any of {', '.join(STANDARD_FILE_NAMES[:-2])}"
    )


def _is_recording_file(path: Path) -> bool:
    return get_standard_name(path) is not None or path.name.lower() == "metadata.yaml"
