"""The trainer: turns the samples of one robot or of a fleet, or a recording, into models."""

import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from rclpy.node import Node

from mmloc_ros.core.diagnostics import FaultKind
from mmloc_ros.core.resource_errors import translate_resource_errors
from mmloc_ros.core.settings import Settings
from mmloc_ros.io.input_guards import quote_text
from mmloc_ros.io.model_file import decode, encode, save_model
from mmloc_ros.pipeline import offline
from mmloc_ros.pipeline.model import Model, Samples
from mmloc_ros.pipeline.trainer import MAX_ROBOTS, Trainer
from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.diagnostics import DiagnosticsReporter
from mmloc_ros.ros.file_parameters import check_model_output, open_training_recording
from mmloc_ros.ros.ground_truth_collector import GroundTruthCollector
from mmloc_ros.ros.options import FleetOptions, FrameOptions, SynchronizationOptions, TrainerOptions
from mmloc_ros.ros.parameters import Parameters


class TrainerNode(Node):
    """Trains on one thread, at a low priority, and keeps only each robot's latest samples."""

    def __init__(self, name: str, **node_options: Any) -> None:
        super().__init__(name, **node_options)
        parameters = Parameters(self)
        self._options = options = parameters.declare_group(TrainerOptions)
        self._settings = parameters.declare_group(Settings)
        fleet = parameters.declare_group(FleetOptions)
        frames = topics.get_frames(self, parameters.declare_group(FrameOptions))
        synchronization = parameters.declare_group(SynchronizationOptions)
        self._output_path = (
            check_model_output(options.trained_model) if options.trained_model else None
        )
        self._reporter = DiagnosticsReporter(self)
        self._trainer = Trainer(self._settings)
        self._training_executor = ThreadPoolExecutor(
            1, initializer=os.nice, initargs=(CONFIG.trainer_niceness,)
        )
        self._training: Future[Model | None] | None = None
        self._pending_samples: dict[str, deque[Any]] = {}
        self._collector: GroundTruthCollector | None = None
        self._publisher = topics.create_publisher(
            self, topics.get_fleet_topic(topics.MODEL, fleet), topics.make_latched_qos()
        )
        if options.bag:
            recording = open_training_recording(options)
            self._start_training(
                partial(offline.train, [recording], self._settings, options.labels)
            )
        elif options.labels == "truth":
            self._collector = GroundTruthCollector(self, frames, synchronization, self._reporter)
        else:
            topic = topics.get_fleet_topic(topics.SAMPLES, fleet)
            qos = topics.make_latched_qos(MAX_ROBOTS * topics.SAMPLES_DEPTH)
            topics.create_subscription(self, topic, self._on_samples, qos)
        topics.create_steady_timer(self, CONFIG.trainer_poll_period_s, self._poll_training)

    def _on_samples(self, message: Any) -> None:
        pending = self._pending_samples
        if message.robot in pending or len(pending) < MAX_ROBOTS:
            queue = pending.setdefault(message.robot, deque(maxlen=topics.SAMPLES_DEPTH))
            queue.append(message.data)

    def _poll_training(self) -> None:
        if self._training and self._training.done():
            training, self._training = self._training, None
            if self._options.bag:  # No other data will come, so bad input ends the node.
                self._publish_model(training.result())
            else:
                with self._reporter.catch_errors(FaultKind.TRAINING, "training failed"):
                    self._publish_model(training.result())
        if self._training:
            return
        if self._pending_samples:
            pending, self._pending_samples = self._pending_samples, {}
            self._start_training(partial(self._train_on_samples, pending))
        elif self._collector and (recording := self._collector.take_recording()):
            self._start_training(partial(offline.train, [recording], self._settings, "truth"))

    def _start_training(self, train: Callable[[], Model | None]) -> None:
        self._training = self._training_executor.submit(translate_resource_errors()(train))
        self._training_start_s = time.monotonic()

    def _train_on_samples(self, pending: dict[str, deque[Any]]) -> Model | None:
        for robot_name, queue in pending.items():
            context = f"the samples of {quote_text(robot_name)} are rejected"
            for data in queue:
                with (
                    self._reporter.catch_errors(FaultKind.SAMPLES, context),
                    translate_resource_errors(),
                ):
                    self._trainer.add(decode(memoryview(data), Samples))
        return self._trainer.train()

    @translate_resource_errors()
    def _publish_model(self, model: Model | None) -> None:
        if model is None:
            return
        data = topics.to_typed_array(encode(model))
        self._publisher.publish(topics.create_message(topics.MODEL.type, data=data))
        logger = self.get_logger()
        logger.info(f"trained a model in {time.monotonic() - self._training_start_s:.1f} s")
        for robot_name in self._trainer.unmerged_robot_names:
            logger.warning(f"the map of {quote_text(robot_name)} does not overlap the others yet")
        if self._output_path:
            save_model(model, self._output_path)


NODE = TrainerNode
