"""Exchanges the localizer's model with the trainer, the disk and the visualization."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from rclpy.node import Node

from mmloc_ros.core.diagnostics import FaultKind
from mmloc_ros.core.errors import InputError
from mmloc_ros.io.model_file import decode, encode, load_model, save_model
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.model import Model, Samples
from mmloc_ros.ros import topics
from mmloc_ros.ros.diagnostics import DiagnosticsReporter
from mmloc_ros.ros.file_parameters import check_model_output, parse_path
from mmloc_ros.ros.localizer.config import CONFIG
from mmloc_ros.ros.localizer.visualization import VisualizationPublisher
from mmloc_ros.ros.options import FleetOptions, LocalizerOptions

_ERROR_CONTEXTS = {
    FaultKind.MODEL_REJECTED: "the trainer's model is rejected",
    FaultKind.MODEL_VISUALIZATION: "drawing the model failed",
    FaultKind.MODEL_SAVING: "saving the model failed",
    FaultKind.SAMPLES: "publishing the samples failed",
}


class ModelManager:
    """Encodes, decodes, draws and saves models on its own thread, one task at a time."""

    def __init__(
        self,
        node: Node,
        robot_name: str,
        fleet: FleetOptions,
        options: LocalizerOptions,
        reporter: DiagnosticsReporter,
        visualization: VisualizationPublisher,
    ) -> None:
        self._robot_name = robot_name
        self._options = options
        self._reporter = reporter
        self._visualization = visualization
        self._executor = ThreadPoolExecutor(1)
        self._task: Future[None] | None = None
        self._received_message: Any = None
        self._candidate: Model | None = None
        self._drawn_revision: int | None = None
        self._saved_revision: int | None = None
        self._drawn_s = -math.inf
        self._saved_s = -math.inf
        self._samples_publisher = topics.create_publisher(
            node,
            topics.get_fleet_topic(topics.SAMPLES, fleet),
            topics.make_latched_qos(topics.SAMPLES_DEPTH),
        )
        model_topic = topics.get_fleet_topic(topics.MODEL, fleet)
        topics.create_subscription(node, model_topic, self._on_model, topics.make_latched_qos())

    def attach_localizer(self, localizer: Localizer) -> None:
        """Start managing `localizer`. A model that was read from `save_model` is already saved."""
        self._drawn_revision = None
        self._drawn_s = -math.inf
        is_saved = parse_path(self._options.save_model) == parse_path(self._options.model)
        self._saved_revision = localizer.revision if is_saved else None
        self._saved_s = time.monotonic()

    def detach_localizer(self, localizer: Localizer) -> None:
        """Wait for the running task, and save any unsaved changes."""
        if self._task:
            wait([self._task])
        if self._has_unsaved_changes(localizer):
            self._autosave_model(localizer.revision, localizer.model)

    def run_background_tasks(self, localizer: Localizer) -> None:
        """Start the most urgent task, if the last one is done."""
        if self._task and not self._task.done():
            return
        now_s = time.monotonic()
        if self._candidate:
            candidate, self._candidate = self._candidate, None
            self._run_task(FaultKind.MODEL_REJECTED, partial(localizer.offer, candidate))
        elif self._received_message:
            message, self._received_message = self._received_message, None
            self._submit_task(FaultKind.MODEL_REJECTED, self._decode_candidate, message.data)
        elif self._is_drawing_due(localizer):
            self._drawn_revision = localizer.revision
            self._drawn_s = now_s
            publish_model = self._visualization.publish_model
            self._submit_task(FaultKind.MODEL_VISUALIZATION, publish_model, localizer.model)
        elif samples := localizer.samples(self._robot_name):
            self._submit_task(FaultKind.SAMPLES, self._publish_samples, samples)
        elif self._is_saving_due(localizer):
            self._saved_s = now_s
            autosave_model = partial(self._autosave_model, localizer.revision)
            self._submit_task(FaultKind.MODEL_SAVING, autosave_model, localizer.model)

    def save_model(self, localizer: Localizer, path: str) -> str:
        """Save to `path`, or else to `save_model` or `model`, and return a message for the user."""
        if not (path := path or self._options.save_model or self._options.model):
            raise InputError("give a path, or set the parameter save_model")
        # On the task thread, so that an older automatic save cannot finish after this one.
        self._executor.submit(save_model, localizer.model, check_model_output(path)).result()
        return f"saved {parse_path(path).resolve()}"

    def load_model(self, localizer: Localizer, path: str) -> str:
        """Load `path`, or else `model` or `save_model`, and return a message for the user."""
        if not (path := path or self._options.model or self._options.save_model):
            raise InputError("give a path, or set the parameter model")
        localizer.load(load_model(parse_path(path)))
        return f"loaded {parse_path(path).resolve()}"

    def _has_unsaved_changes(self, localizer: Localizer) -> bool:
        return bool(self._options.save_model) and localizer.revision != self._saved_revision

    def _is_saving_due(self, localizer: Localizer) -> bool:
        elapsed_s = time.monotonic() - self._saved_s
        return self._has_unsaved_changes(localizer) and elapsed_s >= self._options.save_period

    def _is_drawing_due(self, localizer: Localizer) -> bool:
        return (
            self._visualization.is_requested
            and localizer.revision != self._drawn_revision
            and time.monotonic() - self._drawn_s >= CONFIG.model_period_s
        )

    def _on_model(self, message: Any) -> None:
        self._received_message = message

    def _decode_candidate(self, data: Any) -> None:
        self._candidate = decode(memoryview(data), Model)

    def _publish_samples(self, samples: Samples) -> None:
        data = topics.to_typed_array(encode(samples))
        message = topics.create_message(topics.SAMPLES.type, robot=self._robot_name, data=data)
        self._samples_publisher.publish(message)

    def _autosave_model(self, revision: int, model: Model) -> None:
        """Save to `save_model`. An empty model does not replace that of an earlier run."""
        path = check_model_output(self._options.save_model)
        has_map = model.atlas is not None and len(model.atlas.keyframes) > 0
        if has_map or model.optical or model.tie.any() or not path.exists():
            save_model(model, path)
        self._saved_revision = revision

    def _submit_task[T](self, kind: FaultKind, function: Callable[[T], None], argument: T) -> None:
        self._task = self._executor.submit(self._run_task, kind, partial(function, argument))

    def _run_task(self, kind: FaultKind, task: Callable[[], object]) -> None:
        with self._reporter.catch_errors(kind, _ERROR_CONTEXTS[kind]):
            task()
