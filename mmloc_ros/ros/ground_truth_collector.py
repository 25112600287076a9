"""Collects live snapshots and their ground truth as a recording for the trainer."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from rclpy.node import Node

from mmloc_ros.core.diagnostics import Fault, FaultKind
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.measurements import Measurement, Odometry, Snapshot
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.site import Site
from mmloc_ros.io.messages import SITE, TRUTH, Frames, parse_pose, parse_stamp
from mmloc_ros.io.site_file import parse_site
from mmloc_ros.pipeline.input.config import CONFIG as INPUT_CONFIG
from mmloc_ros.pipeline.input.stamp_gate import StampGate
from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.diagnostics import DiagnosticsReporter
from mmloc_ros.ros.options import SynchronizationOptions
from mmloc_ros.ros.sensor_subscriber import MessageTiming, SensorSubscriber


class GroundTruthCollector:
    """Buffers the latest snapshots, and has a new recording whenever half of them are new."""

    def __init__(
        self,
        node: Node,
        frames: Frames,
        options: SynchronizationOptions,
        reporter: DiagnosticsReporter,
    ) -> None:
        self._reporter = reporter
        self._site = Site()
        self._snapshots: deque[Snapshot] = deque(maxlen=CONFIG.max_labelled_snapshot_count)
        self._new_snapshot_count = 0
        self._truth_rows: deque[tuple[float, ...]] = deque(maxlen=CONFIG.max_truth_pose_count)
        self._truth_gate = StampGate[tuple[float, ...]]()
        self._sensors = SensorSubscriber(
            node, frames, options, reporter, self._on_snapshot, on_idle=lambda: None
        )
        qos = topics.make_best_effort_qos(CONFIG.sensor_queue_depth)
        topics.create_subscription(node, TRUTH, self._on_truth, qos)
        topics.create_subscription(node, SITE, self._on_site, topics.make_latched_qos())

    def take_recording(self) -> Recording | None:
        """The buffered data, or None if too little of it is new."""
        required_count = max(CONFIG.min_labelled_snapshot_count, len(self._snapshots) / 2)
        if self._new_snapshot_count < required_count:
            return None
        if not self._truth_rows:
            text = f"labels:=truth, but no message has arrived on {TRUTH.name}"
            self._reporter.report_fault(Fault(FaultKind.GROUND_TRUTH), text)
            return None
        self._new_snapshot_count = 0
        measurements = list(self._iterate_measurements())
        span_s = self._snapshots[0].time_s, self._snapshots[-1].time_s
        rows = np.array(self._truth_rows)
        truth = Trajectory(rows[:, 0], rows[:, 1:])
        return Recording("live data", measurements, span_s, self._site, self._sensors.mounts, truth)

    def _iterate_measurements(self) -> Iterator[Measurement]:
        for snapshot in self._snapshots:
            yield from (report.measurement for report in snapshot.reports)
            if snapshot.odom_from_base is not None:
                yield Odometry(snapshot.time_s, snapshot.odom_from_base)
            if snapshot.cir:
                yield snapshot.cir

    def _on_snapshot(self, snapshot: Snapshot, timing: MessageTiming) -> None:
        while self._snapshots and self._snapshots[-1].time_s >= snapshot.time_s:
            self._snapshots.pop()  # The clock went back.
        self._snapshots.append(snapshot)
        self._new_snapshot_count += 1

    def _on_truth(self, message: Any) -> None:
        with self._reporter.catch_errors(FaultKind.GROUND_TRUTH, f"{TRUTH.name} is rejected"):
            time_s = parse_stamp(message.header.stamp)
            row = time_s, *parse_pose(message.pose).tolist()
            for confirmed_row in self._truth_gate.add(TRUTH.name, time_s, row):
                self._add_truth_row(confirmed_row)

    def _add_truth_row(self, row: tuple[float, ...]) -> None:
        """Buffer (time_s, x, y, yaw), and discard the later rows if the clock went back."""
        rows = self._truth_rows
        while rows and rows[-1][0] > row[0] + INPUT_CONFIG.max_lateness_s:
            rows.pop()
        last_s = rows[-1][0] if rows else -math.inf
        if row[0] - last_s > CONFIG.min_truth_interval_s and math.isfinite(sum(row)):
            rows.append(row)

    def _on_site(self, message: Any) -> None:
        with self._reporter.catch_errors(FaultKind.SITE, f"{SITE.name} is rejected"):
            self._site = parse_site(message.data, SITE.name)
