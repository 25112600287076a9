"""One robot's measurements in a bag, with the mounts of its sensors."""

import copy
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_relative_pose
from mmloc_ros.core.measurements import Measurement, Mounts
from mmloc_ros.io.bag.decoding import MessageDecoder
from mmloc_ros.io.bag.ordering import merge_access_points, sort_measurements
from mmloc_ros.io.bag.robot_frames import infer_frames, read_frame_tree
from mmloc_ros.io.bag.topics import ROLES, BagOptions
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.frames import normalize_frame_id
from mmloc_ros.io.input_guards import prefix_errors, quote_text
from mmloc_ros.io.messages import MEASUREMENT_PARSERS, Topic
from mmloc_ros.io.panels import set_panel
from mmloc_ros.io.transform_tree import TransformBuffer

_RADIO_ROLES = ("spectra", "paths")

_log = logging.getLogger(__name__)


class BagMeasurements:
    """An iterable of the measurements in time order. Each iteration reads the bag again.

    `topics` maps roles to topics, of which at least one has messages.
    """

    def __init__(
        self, decoder: MessageDecoder, topics: Mapping[str, Topic], options: BagOptions
    ) -> None:
        self._decoder = decoder
        self._path = decoder.bag.path
        self._options = options
        self._roles = {topic: role for role, topic in topics.items()}
        self._first_messages = {
            role: self._read_first_message(topic)
            for role, topic in topics.items()
            if decoder.bag.counts[topic]
        }
        self._unstamped_topics = set(filter(decoder.is_unstamped, self._roles))
        self._tree, tf_topics = read_frame_tree(decoder, self._roles)

        radio_frames = self._read_radio_frames()
        cir = self._first_messages.get("cir")
        optical_frames = [] if cir is None else [normalize_frame_id(cir.header.frame_id)]
        odometry = self._first_messages.get("odom")
        child_frame = "" if odometry is None else odometry.child_frame_id
        robot_frames = radio_frames + optical_frames
        self._frames = infer_frames(
            self._tree, next(iter(robot_frames), None), child_frame, options
        )
        if child_frame:
            robot_frames.append(child_frame)
        try:
            transforms = TransformBuffer(self._frames, self._tree)
            self._poses = {frame: transforms.get_mount(frame) for frame in robot_frames}
        except InputError as error:
            raise InputError(f"{self._path}: {error} (--base-frame names the base)") from None

        self._has_tf_odometry = self._detect_tf_odometry(transforms)
        needs_tf = self._has_tf_odometry or any(map(transforms.is_moving, robot_frames))
        self._tf_topics = tf_topics if needs_tf else []
        self._panels = dict.fromkeys(radio_frames, "")
        if len(radio_frames) > 1:
            self._panels = {frame: self._frames.get_panel(frame) for frame in radio_frames}
        panel_poses = {panel: self._poses[frame] for frame, panel in self._panels.items()}
        mmwave_pose = panel_poses.pop("", np.zeros(3))
        optical_pose = self._poses[optical_frames[0]] if optical_frames else np.zeros(3)
        self.mounts = Mounts(mmwave_pose, optical_pose, panel_poses)

    def __iter__(self) -> Iterator[Measurement]:
        return merge_access_points(sort_measurements(self._read_in_log_order()))

    def _read_first_message(self, topic: Topic) -> Any:
        """Return the first message of `topic`; of CIRs, the first of the selected emitter."""
        other_emitters = set()
        for _, _, message in self._decoder.read_messages([topic]):
            if self._is_selected(topic, message):
                return message
            other_emitters.add(quote_text(message.emitter))
        names = ", ".join(sorted(other_emitters))
        raise InputError(f"{self._path}: no CIR is from that emitter; they are from {names}")

    def _is_selected(self, topic: Topic, message: Any) -> bool:
        return self._roles[topic] != "cir" or self._options.emitter in (None, message.emitter)

    def _read_radio_frames(self) -> list[str]:
        """Return the distinct frames of all radio messages, since a panel may start at any time."""
        topics = [topic for topic, role in self._roles.items() if role in _RADIO_ROLES]
        entries = self._decoder.read_messages(topics)
        return list(
            dict.fromkeys(normalize_frame_id(message.header.frame_id) for _, _, message in entries)
        )

    def _detect_tf_odometry(self, transforms: TransformBuffer) -> bool:
        """Return whether /tf supplies the odometry; warn if it seems meant to, but cannot."""
        if "odom" in self._first_messages or "odom" in self._options.topics:
            return False
        if transforms.has_odometry_chain:
            return True
        base_links = self._tree.get_ancestors(self._frames.base)[:-1]
        is_base_moving = not all(map(self._tree.is_static, base_links))
        if transforms.has_broken_chain or self._options.odom_frame or is_base_moving:
            _log.warning("%s: has no odometry: %s", self._path, transforms.describe_chain())
        return False

    def _read_in_log_order(self) -> Iterator[Measurement]:
        transforms = TransformBuffer(self._frames, copy.deepcopy(self._tree))

        def convert_message(topic: Topic, message: Any) -> tuple[Any, Sequence[Measurement]]:
            if topic not in self._roles:
                return message, transforms.add_transforms(message, is_static=False)
            if self._roles[topic] == "odom":
                return message, [transforms.parse_base_odometry(message)]
            return message, [MEASUREMENT_PARSERS[ROLES[self._roles[topic]]](message)]

        entries = self._decoder.convert_messages([*self._roles, *self._tf_topics], convert_message)
        for topic, log_time_s, (message, measurements) in entries:
            if topic not in self._roles:
                if self._has_tf_odometry:
                    yield from measurements
            elif self._is_selected(topic, message):
                (measurement,) = measurements
                frame = normalize_frame_id(message.header.frame_id)
                if self._roles[topic] == "cir":
                    self._check_cir_source(topic, message)
                if self._tf_topics and self._roles[topic] != "odom":
                    self._check_mount(frame, transforms)
                if topic in self._unstamped_topics:
                    measurement = replace(measurement, time_s=log_time_s)
                yield set_panel(measurement, self._panels.get(frame, ""))
        if self._has_tf_odometry:
            yield from transforms.flush()

    def _check_mount(self, frame: str, transforms: TransformBuffer) -> None:
        with prefix_errors(self._path):
            x_m, y_m, yaw_rad = compute_relative_pose(
                self._poses[frame], transforms.get_mount(frame)
            )
            distance_m = math.hypot(x_m, y_m)
            angle_deg = abs(math.degrees(yaw_rad))
            if distance_m > CONFIG.mount_tolerance_m or angle_deg > CONFIG.mount_tolerance_deg:
                raise InputError(
                    f"the sensor's frame {quote_text(frame)} moves by {distance_m:.2f} m and "
                    f"{angle_deg:.1f} degrees against {quote_text(self._frames.base)}, "
                    "but a recording has one mount; name a base that moves with it, with "
                    "--base-frame"
                )

    def _check_cir_source(self, topic: Topic, message: Any) -> None:
        first = self._first_messages["cir"]
        if message.emitter != first.emitter:
            raise InputError(
                f"{self._path}: {topic.name} has CIRs of the emitters {quote_text(first.emitter)} "
                f"and {quote_text(message.emitter)}; choose one with --emitter"
            )
        frames = (
            normalize_frame_id(first.header.frame_id),
            normalize_frame_id(message.header.frame_id),
        )
        if frames[0] != frames[1]:
            names = " and ".join(map(quote_text, frames))
            raise InputError(f"{self._path}: {topic.name} mixes the sensor frames {names}")
