"""Writes MCAP bags."""

import heapq
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Any

from rosbags import interfaces as bag_interfaces
from rosbags.rosbag2 import StoragePlugin, Writer

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.recording import Recording
from mmloc_ros.io import canonical, messages
from mmloc_ros.io.atomic import (
    check_path_available,
    create_atomically,
    create_temporary_directory,
    guard_file_write,
)
from mmloc_ros.io.bag.message_types import create_message, load_typestore
from mmloc_ros.io.messages import MessageBuilder, Topic
from mmloc_ros.io.panels import iterate_writable_measurements
from mmloc_ros.io.site_file import format_site


class BagWriter:
    """A context manager that writes a bag, which appears when the block raises no exception.

    A path that ends in .mcap becomes one file, and any other a directory with metadata.yaml. With
    `in_place` the bag is written directly at `path` and survives errors, as live recording needs.
    """

    def __init__(self, path: str | Path, in_place: bool = False) -> None:
        self._path = Path(path)
        self._in_place = in_place
        self._connections: dict[Topic, bag_interfaces.Connection] = {}

    def __enter__(self) -> "BagWriter":
        with ExitStack() as stack:
            stack.enter_context(guard_file_write(self._path))
            check_path_available(self._path)
            target = (
                self._path if self._in_place else stack.enter_context(create_atomically(self._path))
            )
            if target.exists():
                target.rmdir()
            directory = target
            if target.suffix == ".mcap":
                directory = stack.enter_context(create_temporary_directory(target.parent)) / "bag"
            self._writer = Writer(directory, version=8, storage_plugin=StoragePlugin.MCAP)
            self._writer.open()
            stack.callback(self._close_bag)
            if directory != target:
                (directory / "bag.mcap").rename(target)
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stack.__exit__(error_type, error, traceback)

    def write_raw(
        self, topic: Topic, time_ns: int, data: bytes | memoryview, latched: bool = False
    ) -> None:
        """Append a message's CDR bytes. A relative topic name is in the root namespace."""
        if self._writer.storage is None:
            raise InputError(f"{self._path}: cannot write: the bag is closed")
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                "/" + topic.name.removeprefix("/"),
                topic.type,
                typestore=load_typestore(),
                offered_qos_profiles=[_build_qos(latched)],
            )
        try:
            self._writer.write(self._connections[topic], max(time_ns, 0), data)
        except OSError:
            self._abort_bag()
            with guard_file_write(self._path):
                raise

    def write(self, topic: Topic, time_ns: int, message: Any, latched: bool = False) -> None:
        """Append a message that was built with `create_message`."""
        self.write_raw(topic, time_ns, load_typestore().serialize_cdr(message, topic.type), latched)

    def _close_bag(self) -> None:
        try:
            if self._writer.storage is not None:
                self._writer.close()
        finally:
            self._abort_bag()

    def _abort_bag(self) -> None:
        """Close with no index: one after a partial chunk would hide the damage from a reader."""
        with suppress(OSError):
            self._writer.abort()


def write_bag(recording: Recording, path: Path) -> None:
    """Write all of `recording`, with its site and mounts, under the standard topic names."""
    builder = MessageBuilder(create_message)
    start_s = recording.span_s[0]
    if recording.truth is not None:
        start_s = float(recording.truth.time_s.min(initial=start_s))
    # Stamps may be negative, but the times at which a bag logs its messages may not.
    origin_ns = min(canonical.to_nanoseconds(start_s), 0)
    with BagWriter(path) as bag:
        start_ns = canonical.to_nanoseconds(start_s) - origin_ns
        site = create_message(messages.SITE.type, data=format_site(recording.site))
        bag.write(
            messages.TF_STATIC,
            start_ns,
            builder.build_mounts(start_s, recording.mounts),
            latched=True,
        )
        bag.write(messages.SITE, start_ns, site, latched=True)
        measurement_entries = (
            (
                measurement.time_s,
                messages.TOPIC_BY_TYPE[type(measurement)],
                builder.build_measurement(measurement),
            )
            for measurement in iterate_writable_measurements(recording)
        )
        entries = heapq.merge(
            measurement_entries,
            _build_truth_entries(recording, builder),
            key=lambda entry: entry[0],
        )
        for time_s, topic, message in entries:
            bag.write(topic, canonical.to_nanoseconds(time_s) - origin_ns, message)


def _build_truth_entries(
    recording: Recording, builder: MessageBuilder
) -> Iterator[tuple[float, Topic, Any]]:
    if recording.truth is not None:
        for time_s, pose in zip(recording.truth.time_s, recording.truth.poses, strict=True):
            yield float(time_s), messages.TRUTH, builder.build_pose_stamped(float(time_s), pose)


def _build_qos(latched: bool) -> bag_interfaces.Qos:
    unset = bag_interfaces.QosTime(0, 0)
    durability = bag_interfaces.QosDurability
    return bag_interfaces.Qos(
        history=bag_interfaces.QosHistory.KEEP_LAST,
        depth=10,
        reliability=bag_interfaces.QosReliability.RELIABLE,
        durability=durability.TRANSIENT_LOCAL if latched else durability.VOLATILE,
        deadline=unset,
        lifespan=unset,
        liveliness=bag_interfaces.QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unset,
        avoid_ros_namespace_conventions=False,
    )
