"""Plays a bag or a CSV recording on the standard topics, with its original stamps and /clock."""

import heapq
import math
import time
from collections.abc import Iterator
from typing import Any

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.measurements import Measurement, Paths, Spectra
from mmloc_ros.io.messages import MEASUREMENT_PARSERS, TRUTH, Topic
from mmloc_ros.pipeline.input.config import CONFIG as INPUT_CONFIG
from mmloc_ros.pipeline.input.stamp_gate import drop_outliers
from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.data_source import DataSourceNode
from mmloc_ros.ros.file_parameters import open_playback_recording
from mmloc_ros.ros.options import PlayerOptions

_CLOCK = Topic("/clock", "rosgraph_msgs/msg/Clock")


class PlayerNode(DataSourceNode):
    """Publishes the messages in recorded order, paced by their stamps."""

    discovery_delay_s = CONFIG.player_discovery_delay_s

    def __init__(self, name: str, **node_options: Any) -> None:
        super().__init__(name, **node_options)
        self._options = self.parameters.declare_group(PlayerOptions)
        self._recording = open_playback_recording(self._options)
        self._clock_publisher = topics.create_publisher(self, _CLOCK, topics.make_reliable_qos(1))
        self._clock_sent_s = -math.inf
        self._steps = self._play_recording()
        self._step_guard = self.create_guard_condition(self._run_steps)
        self.advertise_topics(
            self._recording.site, self._recording.mounts, [TRUTH, *MEASUREMENT_PARSERS]
        )
        self.schedule_start(self._step_guard.trigger)

    def _run_steps(self) -> None:
        """Play for one period, then return to the executor so that the node can be stopped."""
        deadline_s = time.monotonic() + CONFIG.stop_poll_period_s
        for _ in self._steps:
            if time.monotonic() > deadline_s:
                self._step_guard.trigger()
                return
        self.schedule_exit()

    def _play_recording(self) -> Iterator[None]:
        """Yield after each message, and during each pause."""
        rate = self._options.rate
        due_s = time.monotonic()
        clock_s = math.inf
        for time_s, item in self._iterate_entries():
            # A late message is sent at once: it neither sets the clock back nor adds a pause.
            if not clock_s - INPUT_CONFIG.max_lateness_s <= time_s <= clock_s:
                due_s += min(max(time_s - clock_s, 0), CONFIG.max_playback_pause_s) / rate
                clock_s = time_s
            due_s = max(due_s, time.monotonic() - CONFIG.max_playback_burst_s)
            while (wait_s := due_s - time.monotonic()) > 0:
                time.sleep(min(wait_s, CONFIG.clock_period_s))
                self._publish_clock(clock_s - max(due_s - time.monotonic(), 0) * rate)
                yield
            self._publish_clock(clock_s)
            if isinstance(item, Measurement):
                self.publish_measurement(item)
            else:
                self.publish_ground_truth(time_s, item)
            yield

    def _iterate_entries(self) -> Iterator[tuple[float, Measurement | Floats]]:
        """The stamp and the value of each measurement and each true pose (3,)."""
        truth = self._recording.truth
        while True:
            # An outlying stamp would reach /clock and /tf, and stall the playback.
            measurements = drop_outliers(
                (_identify_sender(measurement), measurement.time_s, measurement)
                for measurement in self._recording.measurements
            )
            rows = zip(truth.time_s.tolist(), truth.poses, strict=True) if truth else ()
            true_poses = drop_outliers((TRUTH.name, time_s, pose) for time_s, pose in rows)
            yield from heapq.merge(true_poses, measurements, key=lambda entry: entry[0])
            if not self._options.loop:
                return

    def _publish_clock(self, time_s: float) -> None:
        if time.monotonic() - self._clock_sent_s >= CONFIG.clock_period_s:
            self._clock_sent_s = time.monotonic()
            stamp = self._builder.build_header(max(time_s, 0.0), "").stamp
            self._clock_publisher.publish(topics.create_message(_CLOCK.type, clock=stamp))


def _identify_sender(measurement: Measurement) -> str:
    """A name that differs between the messages that may share a stamp."""
    name = type(measurement).__name__
    if isinstance(measurement, Spectra | Paths):
        return repr((name, measurement.panel, measurement.aps[:1]))
    return name


NODE = PlayerNode
