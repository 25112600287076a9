"""Quaternions and chains of tf transforms, projected onto the plane."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.io import canonical
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.input_guards import quote_text

MAX_FRAMES = 10_000


class _Link(NamedTuple):
    parent: str
    is_static: bool
    transform: Any


def yaw_to_quaternion(yaw_rad: float) -> tuple[float, float, float, float]:
    """Return the rotation about z as (x, y, z, w)."""
    return 0.0, 0.0, math.sin(yaw_rad / 2), math.cos(yaw_rad / 2)


def quaternion_to_yaw(x: float, y: float, z: float, w: float) -> float:
    """Return the heading in rad of the x axis under a quaternion of any norm."""
    _check_quaternion(x, y, z, w)
    return math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


class FrameTree:
    """The latest transform to each child frame, as in tf2.

    `revision` increments when a link is added, changes its parent, or changes its `is_static`.
    """

    def __init__(self) -> None:
        self.revision = 0
        self._links: dict[str, _Link] = {}

    def add_message(self, message: Any, is_static: bool = True) -> None:
        """Store the links of a `tf2_msgs/TFMessage`."""
        for link in message.transforms:
            self.add_link(link, is_static)

    def add_link(self, link: Any, is_static: bool) -> None:
        """Store a `geometry_msgs/TransformStamped`."""
        child = normalize_frame_id(link.child_frame_id)
        parent = normalize_frame_id(link.header.frame_id)
        previous = self._links.get(child)
        if previous or len(self._links) < MAX_FRAMES:
            if not previous or (previous.parent, previous.is_static) != (parent, is_static):
                self.revision += 1
            self._links[child] = _Link(parent, is_static, link.transform)

    def has_frame(self, frame: str) -> bool:
        """Whether any link has `frame` as its child or parent."""
        return frame in self._links or any(link.parent == frame for link in self._links.values())

    def is_static(self, child: str) -> bool:
        """Whether the link to `child` came from /tf_static."""
        return self._links[child].is_static

    def find_chain(self, target: str, source: str) -> tuple[list[str], list[str]] | None:
        """Return the child frames from `target` and from `source` up to their common ancestor."""
        target_ancestors, source_ancestors = self.get_ancestors(target), self.get_ancestors(source)
        ancestor = next((frame for frame in source_ancestors if frame in target_ancestors), None)
        if ancestor is None:
            return None
        return target_ancestors[: target_ancestors.index(ancestor)], source_ancestors[
            : source_ancestors.index(ancestor)
        ]

    def compose_chain(
        self, chain: tuple[list[str], list[str]], overrides: Mapping[str, Floats]
    ) -> Floats:
        """Return target_from_source (4, 4). `overrides` replaces links (7,), by child frame."""
        ancestor_from_source = self._compose_links(chain[1], overrides)
        if not chain[0]:
            return ancestor_from_source
        return np.linalg.solve(self._compose_links(chain[0], overrides), ancestor_from_source)

    def compute_mount(self, base: str, sensor: str) -> Floats:
        """Return the pose (3,) of the frame `sensor` in `base`, through any chain of links."""
        base, sensor = normalize_frame_id(base), normalize_frame_id(sensor)
        if (chain := self.find_chain(base, sensor)) is None:
            raise InputError(
                f"the sensor's frame {quote_text(sensor)} is not the base's, {quote_text(base)}, "
                "and tf does not join the two"
            )
        matrix = self.compose_chain(chain, {})
        tilt_deg = math.degrees(math.acos(np.clip(matrix[2, 2], -1, 1)))
        if tilt_deg > CONFIG.max_tilt_deg:
            raise InputError(
                f"the sensor's frame {quote_text(sensor)} is tilted by {tilt_deg:.0f} degrees "
                f"against {quote_text(base)}; give its measurements in a frame whose z axis "
                "points up"
            )
        return matrix_to_planar_pose(matrix)

    def get_ancestors(self, frame: str) -> list[str]:
        """Return `frame`, its parent, and so on up to the root."""
        chain = {frame: None}
        while frame in self._links and (frame := self._links[frame].parent) not in chain:
            chain[frame] = None
        return list(chain)

    def _compose_links(self, children: list[str], overrides: Mapping[str, Floats]) -> Floats:
        """Return the transform (4, 4) from the first child to the last child's parent."""
        from transforms3d.quaternions import quat2mat

        matrix = np.eye(4)
        for child in children:
            values = overrides.get(child)
            if values is None:
                values = read_link(child, self._links[child].transform)
            link = np.eye(4)
            link[:3, 3] = values[:3]
            link[:3, :3] = quat2mat(values[3:].tolist())
            matrix = link @ matrix
        return matrix


def read_link(child: str, transform: Any) -> Floats:
    """Convert a `geometry_msgs/Transform` to (7,): translation, then unit quaternion, w first."""
    translation, rotation = transform.translation, transform.rotation
    try:
        _check_quaternion(rotation.x, rotation.y, rotation.z, rotation.w)
        if not math.isfinite(translation.x + translation.y + translation.z):
            raise InputError("its translation is not finite")
    except InputError as error:
        raise InputError(f"the transform to {quote_text(child)}: {error}") from None
    values = np.array(
        [
            translation.x,
            translation.y,
            translation.z,
            rotation.w,
            rotation.x,
            rotation.y,
            rotation.z,
        ],
        dtype=float,
    )
    values[3:] /= math.hypot(rotation.x, rotation.y, rotation.z, rotation.w)
    return values


def matrix_to_planar_pose(matrix: Floats) -> Floats:
    """Return the planar pose (3,) of a transform (4, 4)."""
    yaw_rad = canonical.quantize_angles(np.array(math.atan2(matrix[1, 0], matrix[0, 0])))
    return np.array([matrix[0, 3], matrix[1, 3], yaw_rad])


def normalize_frame_id(frame_id: str) -> str:
    """Return `frame_id` without a leading slash, as tf2 compares it."""
    return frame_id.removeprefix("/")


def _check_quaternion(x: float, y: float, z: float, w: float) -> None:
    if not 1e-6 < math.hypot(x, y, z, w) < 1e100:
        raise InputError(f"the quaternion ({x:g}, {y:g}, {z:g}, {w:g}) is not a rotation")
