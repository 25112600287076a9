"""Brings a bag's measurements into the order and grouping that a CSV directory gives."""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from mmloc_ros.core.measurements import Cir, Measurement, Odometry, Paths, Spectra
from mmloc_ros.io.config import CONFIG

_TYPE_ORDER = {Odometry: 0, Spectra: 1, Paths: 2, Cir: 3}

_SortKey = tuple[float, int, str]


def sort_measurements(measurements: Iterable[Measurement]) -> Iterator[Measurement]:
    """Sort by stamp, type and panel within `reorder_window_s`. A clock jump restarts the order."""
    heap: list[tuple[_SortKey, int, Measurement]] = []
    newest_s = -math.inf
    for index, measurement in enumerate(measurements):
        if measurement.time_s < newest_s - CONFIG.reorder_window_s:
            yield from (entry[-1] for entry in sorted(heap))
            heap = []
            newest_s = -math.inf
        newest_s = max(newest_s, measurement.time_s)
        heapq.heappush(heap, (_get_sort_key(measurement), index, measurement))
        window_start_s = newest_s - CONFIG.reorder_window_s
        while heap[0][-1].time_s < window_start_s or len(heap) > CONFIG.max_reorder_count:
            yield heapq.heappop(heap)[-1]
    yield from (entry[-1] for entry in sorted(heap))


def merge_access_points(measurements: Iterable[Measurement]) -> Iterator[Measurement]:
    """Merge successive messages of one stamp and panel that hold different access points."""
    pending: Measurement | None = None
    for measurement in measurements:
        if pending is None:
            pending = measurement
        elif (merged := _merge_pair(pending, measurement)) is not None:
            pending = merged
        else:
            yield pending
            pending = measurement
    if pending is not None:
        yield pending


def _get_sort_key(measurement: Measurement) -> _SortKey:
    panel = measurement.panel if isinstance(measurement, (Spectra, Paths)) else ""
    return measurement.time_s, _TYPE_ORDER[type(measurement)], panel


def _merge_pair(first: Measurement, second: Measurement) -> Measurement | None:
    """Return the rows of both, sorted by access point; None if they cannot be merged."""
    if not (isinstance(first, (Spectra, Paths)) and isinstance(second, (Spectra, Paths))):
        return None
    if _get_sort_key(first) != _get_sort_key(second) or set(first.aps) & set(second.aps):
        return None
    names = first.aps + second.aps
    order = sorted(range(len(names)), key=names.__getitem__)
    if isinstance(first, Paths) and isinstance(second, Paths):
        labels = first.labels + second.labels
        first = replace(
            first,
            azimuth_rad=np.concatenate([first.azimuth_rad, second.azimuth_rad])[order],
            labels=tuple(labels[row] for row in order),
        )
    elif not np.array_equal(first.azimuth_rad, second.azimuth_rad):
        return None
    power_db = np.concatenate([first.power_db, second.power_db])[order]
    return replace(first, aps=tuple(sorted(names)), power_db=power_db)
