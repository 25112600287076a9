"""Reads a recording from a bag."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.measurements import Measurement, Mounts
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.site import Site
from mmloc_ros.io.bag.decoding import MessageDecoder
from mmloc_ros.io.bag.measurements import BagMeasurements
from mmloc_ros.io.bag.storage import Bag
from mmloc_ros.io.bag.topics import ROLES, BagOptions, match_topics
from mmloc_ros.io.canonical import NS_PER_S
from mmloc_ros.io.input_guards import prefix_errors
from mmloc_ros.io.messages import Topic, parse_pose, parse_stamp
from mmloc_ros.io.site_file import parse_site

_MEASUREMENT_ROLES = ("spectra", "paths", "cir", "odom")


def read_bag(
    bag: Bag, site: Site | None, reads_truth: bool, reads_measurements: bool, options: BagOptions
) -> Recording:
    """Return the recording in `bag`. A `site` replaces the bag's, which is then not read."""
    is_requested = dict.fromkeys(_MEASUREMENT_ROLES, reads_measurements)
    is_requested |= {"truth": reads_truth, "site": site is None}
    with prefix_errors(bag.path):
        roles = [role for role in ROLES if is_requested[role]]
        topics = match_topics(bag.counts, roles, options.topics)
    decoder = MessageDecoder(bag)
    measurements: Iterable[Measurement] = ()
    mounts = Mounts()
    if reads_measurements:
        measurement_topics = {role: topics[role] for role in _MEASUREMENT_ROLES if role in topics}
        if not any(bag.counts[topic] for topic in measurement_topics.values()):
            types = ", ".join(ROLES[role].type for role in _MEASUREMENT_ROLES)
            raise InputError(f"{bag.path}: has no measurements; they have one of the types {types}")
        measurements = BagMeasurements(decoder, measurement_topics, options)
        mounts = measurements.mounts
    if site is None:
        site = _read_site(decoder, topics["site"]) if "site" in topics else Site()
    start_s = next((measurement.time_s for measurement in measurements), 0.0)
    return Recording(
        name=str(bag.path),
        measurements=measurements,
        span_s=(start_s, start_s + (bag.span_ns[1] - bag.span_ns[0]) / NS_PER_S),
        site=site,
        mounts=mounts,
        truth=_read_truth(decoder, topics["truth"]) if "truth" in topics else None,
    )


def _read_site(decoder: MessageDecoder, topic: Topic) -> Site:
    texts = [str(message.data) for _, _, message in decoder.read_messages([topic])]
    return parse_site(texts[-1], f"{decoder.bag.path}: {topic.name}") if texts else Site()


def _read_truth(decoder: MessageDecoder, topic: Topic) -> Trajectory | None:
    def convert_message(_: Topic, message: Any) -> Floats:
        pose = parse_pose(getattr(message.pose, "pose", message.pose))
        return np.append(parse_stamp(message.header.stamp), pose)

    is_unstamped = decoder.is_unstamped(topic)
    timed_poses = (
        (log_time_s if is_unstamped else row[0], *row[1:])
        for _, log_time_s, row in decoder.convert_messages([topic], convert_message)
    )
    rows = np.fromiter(timed_poses, (float, 4))
    rows = rows[np.isfinite(rows).all(axis=1)]
    time_s, first_rows = np.unique(rows[:, 0], return_index=True)
    return Trajectory(time_s, rows[first_rows, 1:]) if len(rows) else None
