"""The base of the simulated sensors, which publish a measurement for each true pose."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rclpy.node import Node

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.diagnostics import FaultKind
from mmloc_ros.core.measurements import Measurement, Paths, Spectra
from mmloc_ros.io.messages import TRUTH, Topic, parse_pose, parse_stamp
from mmloc_ros.io.site_file import find_site
from mmloc_ros.ros import topics
from mmloc_ros.ros.diagnostics import DiagnosticsReporter
from mmloc_ros.ros.options import FrameOptions, SimulationOptions
from mmloc_ros.ros.parameters import Parameters
from mmloc_ros.sim.world import SimSettings, World

MeasureFunction = Callable[[Floats, Floats], Sequence[Measurement]]


def create_world(parameters: Parameters) -> tuple[World, SimulationOptions]:
    """The world that a node's parameters describe."""
    options = parameters.declare_group(SimulationOptions)
    return World(
        find_site(options.site), parameters.declare_group(SimSettings), options.seed
    ), options


class SimulatorNode(Node):
    """Subscribes to mmloc/ground_truth, from the simulated robot or from another simulator."""

    def __init__(self, name: str, **node_options: Any) -> None:
        super().__init__(name, **node_options)
        parameters = Parameters(self)
        self._builder = topics.create_message_builder(self, parameters.declare_group(FrameOptions))
        topic, self._measure = self.create_sensor(create_world(parameters)[0])
        self._publisher = topics.create_publisher(self, topic)
        self._reporter = DiagnosticsReporter(self)
        self._start_s: float | None = None
        topics.create_subscription(self, TRUTH, self._on_truth)

    def create_sensor(self, world: World) -> tuple[Topic, MeasureFunction]:
        """The sensor's topic, and the function from times (N,) and poses (N, 3) to measurements."""
        raise NotImplementedError

    def _on_truth(self, truth: Any) -> None:
        time_s = parse_stamp(truth.header.stamp)
        if self._start_s is None:
            self._start_s = time_s
        with self._reporter.catch_errors(FaultKind.GROUND_TRUTH, f"{TRUTH.name} is rejected"):
            poses = parse_pose(truth.pose)[None]
            elapsed_s = time_s - self._start_s
            (measurement,) = self._measure(np.array([elapsed_s]), poses)
            clock_offset_s = measurement.time_s - elapsed_s
            stamp_s = time_s + clock_offset_s
            is_empty = isinstance(measurement, Spectra | Paths) and not measurement.aps
            if not is_empty and stamp_s >= 0:
                message = self._builder.build_measurement(replace(measurement, time_s=stamp_s))
                if not clock_offset_s:
                    message.header.stamp = truth.header.stamp
                self._publisher.publish(message)
