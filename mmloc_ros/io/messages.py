"""Conversion between the core types and ROS messages, for the classes of rclpy and rosbags alike.

The parsers accept any object with the message's fields.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir, Measurement, Mounts, Odometry, Paths, Spectra
from mmloc_ros.io import canonical
from mmloc_ros.io.frames import normalize_frame_id, quaternion_to_yaw, yaw_to_quaternion
from mmloc_ros.io.input_guards import quote_text


class Topic(NamedTuple):
    """A topic's name, relative so that a namespace applies to it, and its message type."""

    name: str
    type: str


SPECTRA = Topic("mmloc/mmwave/spectra", "mmloc_ros/msg/Spectra")
PATHS = Topic("mmloc/mmwave/paths", "mmloc_ros/msg/Paths")
CIR = Topic("mmloc/optical/cir", "mmloc_ros/msg/Cir")
ODOMETRY = Topic("odom", "nav_msgs/msg/Odometry")
TRUTH = Topic("mmloc/ground_truth", "geometry_msgs/msg/PoseStamped")
POSE = Topic("mmloc/pose", "geometry_msgs/msg/PoseStamped")
SITE = Topic("mmloc/site", "std_msgs/msg/String")
TF_STATIC = Topic("tf_static", "tf2_msgs/msg/TFMessage")
TF = Topic("tf", TF_STATIC.type)

TOPIC_BY_TYPE = {Spectra: SPECTRA, Paths: PATHS, Cir: CIR, Odometry: ODOMETRY}


@dataclass(frozen=True)
class Frames:
    """The names of the frames, and of the robot's optical emitter."""

    map: str = "map"
    odom: str = "odom"
    base: str = "base_link"
    mmwave: str = "mmwave"
    optical: str = "optical"
    emitter: str = ""

    def get_panel(self, frame_id: str) -> str:
        """The antenna panel that `frame_id` identifies: its name, or "" for the frame `mmwave`."""
        frame = normalize_frame_id(frame_id)
        return "" if frame == self.mmwave else frame

    def get_panel_frame(self, panel: str) -> str:
        """The frame of `panel`; the inverse of `get_panel`."""
        return panel or self.mmwave


def parse_stamp(stamp: Any) -> float:
    """Convert a `builtin_interfaces/Time` to seconds."""
    return float((stamp.sec * canonical.NS_PER_S + stamp.nanosec) / canonical.NS_PER_S)


def parse_pose(pose: Any) -> Floats:
    """Convert a `geometry_msgs/Pose`, with a quaternion of any norm, to (x, y, yaw_rad)."""
    rotation = pose.orientation
    yaw_rad = np.array(quaternion_to_yaw(rotation.x, rotation.y, rotation.z, rotation.w))
    return np.array([pose.position.x, pose.position.y, canonical.quantize_angles(yaw_rad)])


def parse_odometry(message: Any) -> Odometry:
    """Convert a `nav_msgs/Odometry`."""
    return Odometry(parse_stamp(message.header.stamp), parse_pose(message.pose.pose))


@np.errstate(invalid="ignore")
def parse_spectra(message: Any) -> Spectra:
    """Convert an `mmloc_ros/Spectra`, with access points and beams in ascending order."""
    azimuth_rad = canonical.quantize_angles(np.asarray(message.azimuth, dtype=float))
    fields = _sort_matrix(message.access_points, azimuth_rad, message.power_db)
    return Spectra(parse_stamp(message.header.stamp), *fields)


@np.errstate(over="ignore", invalid="ignore")
def parse_cir(message: Any) -> Cir:
    """Convert an `mmloc_ros/Cir`, with photodiodes and delays in ascending order."""
    delay_ns = np.asarray(message.delay, dtype=float) * canonical.NS_PER_S
    fields = _sort_matrix(
        message.photodiodes, canonical.delays_to_seconds(delay_ns), message.current
    )
    return Cir(parse_stamp(message.header.stamp), *fields)


def parse_paths(message: Any) -> Paths:
    """Convert an `mmloc_ros/Paths`, sorted by access point and then by descending power."""
    aps = list(message.access_points)
    path_count = len(message.azimuth)
    labels = list(message.labels) or [""] * path_count
    power_db = np.full(path_count, np.nan)
    if len(message.power_db):
        power_db = canonical.quantize_powers(np.asarray(message.power_db))
    if not len(aps) == len(labels) == len(power_db) == path_count:
        raise InputError(
            f"ragged arrays: {path_count} azimuths, but {len(aps)} access points, "
            f"{len(message.power_db)} powers and {len(message.labels)} labels"
        )
    azimuth_rad = canonical.quantize_angles(np.asarray(message.azimuth, dtype=float))
    keys = canonical.get_path_sort_keys(_rank_names(aps), azimuth_rad, power_db)
    order = np.lexsort((_rank_names(labels), *keys))
    return Paths(
        time_s=parse_stamp(message.header.stamp),
        aps=tuple([aps[row] for row in order.tolist()]),
        azimuth_rad=azimuth_rad[order],
        power_db=power_db[order],
        labels=tuple([labels[row] for row in order.tolist()]),
    )


MEASUREMENT_PARSERS: Mapping[Topic, Callable[[Any], Measurement]] = {
    ODOMETRY: parse_odometry,
    SPECTRA: parse_spectra,
    PATHS: parse_paths,
    CIR: parse_cir,
}
"""The parser for each measurement topic. It leaves `panel` empty."""


def parse_measurement(topic: Topic, message: Any, frames: Frames) -> Measurement:
    """Convert a message of a measurement topic. A radio's `frame_id` gives its `panel`."""
    measurement = MEASUREMENT_PARSERS[topic](message)
    if isinstance(measurement, (Spectra, Paths)):
        return replace(measurement, panel=frames.get_panel(message.header.frame_id))
    return measurement


class MessageBuilder:
    """Builds messages with `create_message(type_name, **fields)`.

    `convert_array` converts a flat NumPy array to the type of a message's sequence field.
    """

    def __init__(
        self,
        create_message: Callable[..., Any],
        convert_array: Callable[[Floats], Any] = np.asarray,
        frames: Frames | None = None,
    ) -> None:
        self.frames = frames or Frames()
        self._create_message = create_message
        self._convert_array = convert_array
        zero_vector = create_message("geometry_msgs/msg/Vector3", x=0.0, y=0.0, z=0.0)
        self._zero_twist = create_message(
            "geometry_msgs/msg/TwistWithCovariance",
            twist=create_message(
                "geometry_msgs/msg/Twist", linear=zero_vector, angular=zero_vector
            ),
            covariance=np.zeros(36),
        )

    def build_header(self, time_s: float, frame: str) -> Any:
        """Build a `std_msgs/Header`."""
        sec, nanosec = divmod(canonical.to_nanoseconds(time_s), canonical.NS_PER_S)
        if not -(2**31) <= sec < 2**31:
            raise InputError(f"the time {time_s} does not fit a ROS stamp, which ends at 2^31 s")
        stamp = self._create_message("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)
        return self._create_message("std_msgs/msg/Header", stamp=stamp, frame_id=frame)

    def build_pose(self, pose: Floats) -> Any:
        """Build a `geometry_msgs/Pose` from `pose` (3,)."""
        point, rotation = self._build_translation_and_rotation("geometry_msgs/msg/Point", pose)
        return self._create_message("geometry_msgs/msg/Pose", position=point, orientation=rotation)

    def build_pose_stamped(self, time_s: float, pose: Floats) -> Any:
        """Build a `geometry_msgs/PoseStamped` in the map frame."""
        header = self.build_header(time_s, self.frames.map)
        return self._create_message(POSE.type, header=header, pose=self.build_pose(pose))

    def build_pose_with_covariance(self, pose: Floats, covariance: Floats) -> Any:
        """Build a `geometry_msgs/PoseWithCovariance`; `covariance` (3, 3) is of x, y and yaw."""
        spatial_covariance = np.zeros((6, 6))
        spatial_covariance[np.ix_([0, 1, 5], [0, 1, 5])] = covariance
        type_name = "geometry_msgs/msg/PoseWithCovariance"
        return self._create_message(
            type_name, pose=self.build_pose(pose), covariance=spatial_covariance.ravel()
        )

    def build_transforms(self, time_s: float, parent: str, children: Mapping[str, Floats]) -> Any:
        """Build a `tf2_msgs/TFMessage` with the pose (3,) of each child frame in `parent`."""
        links = []
        for child, pose in children.items():
            translation, rotation = self._build_translation_and_rotation(
                "geometry_msgs/msg/Vector3", pose
            )
            transform = self._create_message(
                "geometry_msgs/msg/Transform", translation=translation, rotation=rotation
            )
            fields = {"header": self.build_header(time_s, parent), "child_frame_id": child}
            links.append(
                self._create_message(
                    "geometry_msgs/msg/TransformStamped", **fields, transform=transform
                )
            )
        return self._create_message(TF_STATIC.type, transforms=links)

    def build_mounts(self, time_s: float, mounts: Mounts) -> Any:
        """Build the /tf_static message with the mount of each sensor and antenna panel."""
        frames = self.frames
        poses = {frames.mmwave: mounts.mmwave, frames.optical: mounts.optical}
        poses[frames.base] = np.zeros(3)
        for panel, pose in mounts.panels.items():
            is_conflict = not np.array_equal(poses.setdefault(panel, pose), pose)
            if is_conflict or panel in (frames.map, frames.odom):
                raise InputError(
                    f"the panel {quote_text(panel)} has another frame's name; rename it"
                )
        del poses[frames.base]
        return self.build_transforms(time_s, frames.base, poses)

    def build_measurement(self, measurement: Measurement) -> Any:
        """Build the message for the topic `TOPIC_BY_TYPE[type(measurement)]`."""
        frame, fields = self._get_frame_and_fields(measurement)
        header = self.build_header(measurement.time_s, frame)
        return self._create_message(TOPIC_BY_TYPE[type(measurement)].type, header=header, **fields)

    def _get_frame_and_fields(self, measurement: Measurement) -> tuple[str, dict[str, Any]]:
        if isinstance(measurement, Odometry):
            return self.frames.odom, {
                "child_frame_id": self.frames.base,
                "pose": self.build_pose_with_covariance(
                    measurement.odom_from_base, np.zeros((3, 3))
                ),
                "twist": self._zero_twist,
            }
        if isinstance(measurement, Cir):
            return self.frames.optical, {
                "emitter": self.frames.emitter,
                "photodiodes": list(measurement.photodiodes),
                "delay": self._flatten_array(measurement.delay_s, np.float64),
                "current": self._flatten_array(measurement.current_a, np.float64),
            }
        fields = {
            "access_points": list(measurement.aps),
            "azimuth": self._flatten_array(measurement.azimuth_rad, np.float64),
            "power_db": self._flatten_array(measurement.power_db, np.float32),
        }
        if isinstance(measurement, Paths):
            fields["labels"] = list(measurement.labels) if any(measurement.labels) else []
            if np.isnan(measurement.power_db).all():
                fields["power_db"] = self._flatten_array(np.empty(0), np.float32)
        return self.frames.get_panel_frame(measurement.panel), fields

    def _flatten_array(self, values: Floats, dtype: type[np.floating[Any]]) -> Any:
        return self._convert_array(np.ascontiguousarray(values, dtype=dtype).ravel())

    def _build_translation_and_rotation(
        self, translation_type: str, pose: Floats
    ) -> tuple[Any, Any]:
        """Convert `pose` (3,) to a message of `translation_type`, and a quaternion."""
        x_m, y_m, yaw_rad = map(float, pose.tolist())
        translation = self._create_message(translation_type, x=x_m, y=y_m, z=0.0)
        x, y, z, w = yaw_to_quaternion(yaw_rad)
        return translation, self._create_message("geometry_msgs/msg/Quaternion", x=x, y=y, z=z, w=w)


def _sort_matrix(
    names: Sequence[str], axis: Floats, values: Any
) -> tuple[tuple[str, ...], Floats, Floats]:
    """Return the row names (R), `axis` (C,) and the row-major `values` (R, C), all sorted."""
    if len(values) != len(names) * len(axis):
        raise InputError(
            f"ragged arrays: {len(values)} values for {len(names)} rows of {len(axis)}"
        )
    rows = np.array(sorted(range(len(names)), key=names.__getitem__), dtype=int)
    columns = canonical.sort_axis_columns(axis)
    matrix = np.asarray(values, dtype=float).reshape(len(names), len(axis))
    return tuple(sorted(names)), axis[columns], matrix[np.ix_(rows, columns)]


def _rank_names(names: list[str]) -> Ints:
    rank = {name: index for index, name in enumerate(sorted(set(names)))}
    return np.array([rank[name] for name in names], dtype=int)
