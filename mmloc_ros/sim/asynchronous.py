"""Access points and panels that report in separate messages, at their own times, with latency."""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.measurements import Measurement, Paths, Spectra
from mmloc_ros.core.site import Site
from mmloc_ros.sim.config import CONFIG
from mmloc_ros.sim.mmwave_sensor import MmwaveSensor
from mmloc_ros.sim.settings import SimSettings


def measure_at_separate_stamps(
    site: Site, settings: SimSettings, truth: Trajectory, seed: int
) -> list[Iterator[Measurement]]:
    """One time-ordered stream for each access point and panel, on the interpolated `truth`."""
    aps = settings.select_access_points(site)
    panels = settings.panel_names
    rates_hz = np.linspace(settings.rate_hz, settings.min_ap_rate_hz or settings.rate_hz, len(aps))
    pairs = list(itertools.product(zip(aps, rates_hz.tolist(), strict=True), panels))
    streams = []
    for index, ((ap, rate_hz), panel) in enumerate(pairs):
        offset_s = index / len(pairs) / settings.rate_hz if settings.staggered else 0.0
        stamps_s = _compute_stamps(truth.time_s, offset_s, rate_hz, settings.kidnap_index)
        rng = np.random.default_rng([seed, 4, index])
        sensor = MmwaveSensor(site, replace(settings, rate_hz=rate_hz), rng, panel)
        streams.append(_measure_access_point(sensor, ap, stamps_s, truth))
    return streams


def deliver_messages(
    streams: Sequence[Iterator[Measurement]], max_latency_s: float, rng: np.random.Generator
) -> Iterator[Measurement]:
    """Time-ordered streams merged in arrival order, with one message for each access point.

    The latency of an mmWave message is uniform up to `max_latency_s`, except that the messages of
    one access point and panel stay in order. Odometry and CIRs have no latency.
    """
    queue: list[tuple[float, int, Measurement]] = []
    last_arrival_s: dict[tuple[str, str], float] = {}
    sequence = itertools.count()
    for measurement in heapq.merge(*streams, key=attrgetter("time_s")):
        while queue and queue[0][0] <= measurement.time_s:
            yield heapq.heappop(queue)[2]
        if not isinstance(measurement, Spectra | Paths):
            yield measurement
            continue
        for ap in dict.fromkeys(measurement.aps):
            key = ap, measurement.panel
            arrival_s = measurement.time_s + rng.uniform(0, max_latency_s)
            last_arrival_s[key] = max(arrival_s, last_arrival_s.get(key, arrival_s))
            message = _select_access_point(measurement, ap)
            heapq.heappush(queue, (last_arrival_s[key], next(sequence), message))
    while queue:
        yield heapq.heappop(queue)[2]


def _compute_stamps(
    truth_time_s: Floats, offset_s: float, rate_hz: float, kidnap_index: int
) -> Floats:
    """Periodic stamps (N,) from `offset_s` to the last of `truth_time_s`."""
    count = math.floor((truth_time_s[-1] - offset_s) * rate_hz + 1e-9) + 1
    stamps_s = np.round(offset_s + np.arange(count) / rate_hz, CONFIG.stamp_decimals)
    if 0 < kidnap_index < len(truth_time_s):  # No pose is defined during the kidnapping.
        start_s, end_s = truth_time_s[kidnap_index - 1 : kidnap_index + 1]
        stamps_s = stamps_s[(stamps_s <= start_s) | (stamps_s >= end_s)]
    return np.asarray(stamps_s)


def _measure_access_point(
    sensor: MmwaveSensor, ap: str, stamps_s: Floats, truth: Trajectory
) -> Iterator[Measurement]:
    for start in range(0, len(stamps_s), CONFIG.batch_size):
        time_s = stamps_s[start : start + CONFIG.batch_size]
        poses = truth.interpolate_poses(time_s, max_gap_s=math.inf)
        for measurement in sensor.measure(time_s, poses):
            if ap in measurement.aps:
                yield _select_access_point(measurement, ap)


def _select_access_point(measurement: Spectra | Paths, ap: str) -> Spectra | Paths:
    rows = [row for row, name in enumerate(measurement.aps) if name == ap]
    selected = replace(measurement, aps=(ap,) * len(rows), power_db=measurement.power_db[rows])
    if isinstance(selected, Spectra):
        return selected
    labels = tuple(selected.labels[row] for row in rows)
    return replace(selected, azimuth_rad=selected.azimuth_rad[rows], labels=labels)
