"""Reads a recording from a directory of CSV files."""

import heapq
import itertools
import logging
import operator
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir, Measurement, Odometry, Paths, Spectra
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.site import Site
from mmloc_ros.io.csv.file_names import (
    STANDARD_FILE_NAMES,
    find_recording_files,
    warn_ignored_files,
)
from mmloc_ros.io.csv.mounts import build_mounts, read_mount_rows
from mmloc_ros.io.csv.streams import Stream, read_cir, read_odometry, read_paths, read_spectra
from mmloc_ros.io.panels import set_panel
from mmloc_ros.io.poses import read_trajectory
from mmloc_ros.io.site_file import load_site

_FILE_BY_TYPE: dict[type, str] = {
    Odometry: "odom.csv",
    Spectra: "spectra.csv",
    Paths: "paths.csv",
    Cir: "cir.csv",
}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CsvMeasurements:
    """An iterable of a directory's measurements in time order, each built when it is reached."""

    by_type: dict[type, Stream]

    @property
    def panels(self) -> set[str]:
        """The panels of all radio measurements, as the files name them."""
        return {panel for stream in self.by_type.values() for panel in stream.panels}

    def __iter__(self) -> Iterator[Measurement]:
        iterators = [
            map(stream.build_measurement, range(len(stream.time_s)))
            for stream in self.by_type.values()
        ]
        measurements = heapq.merge(*iterators, key=operator.attrgetter("time_s"))
        if len(self.panels) > 1:
            return iter(measurements)
        return (set_panel(measurement, "") for measurement in measurements)


def read_csv_directory(
    directory: Path, site: Site | None, reads_truth: bool, reads_measurements: bool
) -> Recording:
    """Return the recording in `directory`. Files that are not requested are not opened."""
    is_requested = dict.fromkeys(STANDARD_FILE_NAMES, reads_measurements)
    is_requested |= {"truth.csv": reads_truth, "site.yaml": site is None}
    files = {
        name: path for name, path in find_recording_files(directory).items() if is_requested[name]
    }
    if reads_measurements:
        warn_ignored_files(directory)
    if site is None:
        site = load_site(files["site.yaml"]) if "site.yaml" in files else Site()
    mount_rows = read_mount_rows(files["mounts.csv"]) if "mounts.csv" in files else {}
    streams = _read_streams(files, site, mount_rows)
    if reads_measurements and not streams.by_type:
        names = ", ".join(_FILE_BY_TYPE.values())
        raise InputError(f"{directory}: has no measurements; they are rows of {names}")
    spans_s = {
        files[_FILE_BY_TYPE[kind]].name: (float(stream.time_s[0]), float(stream.time_s[-1]))
        for kind, stream in streams.by_type.items()
    }
    _warn_disjoint_times(directory, spans_s)
    end_times_s = [time_s for span_s in spans_s.values() for time_s in span_s] or [0.0]
    truth = read_trajectory(files["truth.csv"]) if "truth.csv" in files else None
    return Recording(
        name=str(directory),
        measurements=streams,
        span_s=(min(end_times_s), max(end_times_s)),
        site=site,
        mounts=build_mounts(directory, mount_rows, streams.panels, Cir in streams.by_type),
        truth=truth if truth is not None and len(truth.time_s) else None,
    )


def _read_streams(
    files: Mapping[str, Path], site: Site, mount_names: Collection[str]
) -> CsvMeasurements:
    """Read the measurement files, and omit those with no rows."""
    streams: dict[type, Stream] = {}
    if path := files.get(_FILE_BY_TYPE[Odometry]):
        streams[Odometry] = read_odometry(path)
    if path := files.get(_FILE_BY_TYPE[Spectra]):
        streams[Spectra] = read_spectra(path, site.access_points, mount_names)
    if path := files.get(_FILE_BY_TYPE[Paths]):
        streams[Paths] = read_paths(path, site.access_points, mount_names)
    if path := files.get(_FILE_BY_TYPE[Cir]):
        streams[Cir] = read_cir(path, site.photodiodes)
    return CsvMeasurements({kind: stream for kind, stream in streams.items() if len(stream.time_s)})


def _warn_disjoint_times(directory: Path, spans_s: Mapping[str, tuple[float, float]]) -> None:
    for first, second in itertools.combinations(spans_s, 2):
        if spans_s[first][1] < spans_s[second][0] or spans_s[second][1] < spans_s[first][0]:
            _log.warning(
                "%s: the times in %s and %s do not overlap; check their units and time zones "
                "(ISO 8601 without an offset is read as UTC)",
                *(directory, first, second),
            )
