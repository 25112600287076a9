"""The file names of a CSV recording, and their accepted alternatives."""

import logging
from pathlib import Path

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.input_guards import quote_text

STANDARD_FILE_NAMES = (
    "odom.csv",
    "spectra.csv",
    "paths.csv",
    "cir.csv",
    "truth.csv",
    "mounts.csv",
    "site.yaml",
)
_FILE_ALIASES = {
    "odometry.csv": "odom.csv",
    "ground_truth.csv": "truth.csv",
    "groundtruth.csv": "truth.csv",
    "site.yml": "site.yaml",
}

_log = logging.getLogger(__name__)


def get_standard_name(path: Path) -> str | None:
    """Return the standard name that `path` is read as, in any letter case; None if it has none."""
    name = path.name.lower()
    return name if name in STANDARD_FILE_NAMES else _FILE_ALIASES.get(name)


def find_recording_files(directory: Path) -> dict[str, Path]:
    """Return the recording's files by standard name. That name overrides a CSV alias."""
    found: dict[str, Path] = {}
    for path in sorted(directory.iterdir(), key=lambda path: (_is_csv_alias(path), path)):
        if name := get_standard_name(path):
            first = found.setdefault(name, path)
            if first != path and _is_csv_alias(first) == _is_csv_alias(path):
                raise InputError(f"{directory}: has both {first.name} and {path.name}; remove one")
    return found


def warn_ignored_files(directory: Path) -> None:
    """Log the CSV files in `directory` that are not read, hidden files excepted."""
    used = find_recording_files(directory).values()
    ignored = [
        quote_text(path.name)
        for path in sorted(directory.iterdir())
        if ".csv" in path.name.lower() and not path.name.startswith(".") and path not in used
    ]
    if ignored:
        expected = ", ".join(name for name in STANDARD_FILE_NAMES if name.endswith(".csv"))
        message = "%s: ignoring %s; a recording's CSV files are %s"
        _log.warning(message, directory, ", ".join(ignored), expected)


def _is_csv_alias(path: Path) -> bool:
    return path.name.lower() in _FILE_ALIASES and path.suffix.lower() == ".csv"
