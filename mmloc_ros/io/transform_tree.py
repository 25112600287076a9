"""Sensor mounts and odometry from the robot's transforms, live or in a bag."""

import bisect
import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.diagnostics import Fault, Stream
from mmloc_ros.core.geometry import compose_poses, invert_pose
from mmloc_ros.core.measurements import Cir, Mounts, Odometry, Paths, Spectra
from mmloc_ros.io import canonical
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.frames import FrameTree, matrix_to_planar_pose, normalize_frame_id, read_link
from mmloc_ros.io.input_guards import quote_text
from mmloc_ros.io.messages import Frames, parse_odometry, parse_stamp
from mmloc_ros.pipeline.input.config import CONFIG as INPUT_CONFIG
from mmloc_ros.pipeline.input.config import SAME_TIME_S
from mmloc_ros.pipeline.input.stamp_gate import StampGate


class _LinkHistory:
    """The last `history_s` seconds of one moving link, as in tf2's cache."""

    def __init__(self) -> None:
        self.times_s: list[float] = []
        self._has_changed = False
        self._values: list[Floats] = []

    @property
    def is_constant(self) -> bool:
        """Whether the link has been repeated, and has never changed."""
        return len(self._values) > 1 and not self._has_changed

    def add(self, time_s: float, values: Floats) -> None:
        """Store a link (7,), unless its stamp is late or repeated."""
        if self.times_s and time_s <= self.times_s[-1] + SAME_TIME_S:
            return
        if self._values and not self._has_changed:
            self._has_changed = not np.array_equal(values, self._values[-1])
        self.times_s.append(time_s)
        self._values.append(values)
        if self.times_s[0] < time_s - 2 * INPUT_CONFIG.history_s:
            expired_count = bisect.bisect(self.times_s, time_s - INPUT_CONFIG.history_s) - 1
            del self.times_s[:expired_count], self._values[:expired_count]

    def interpolate_link(self, time_s: float) -> Floats:
        """Return the link (7,) at `time_s`; outside the history, the nearest one."""
        index = min(bisect.bisect(self.times_s, time_s - SAME_TIME_S), len(self.times_s) - 1)
        if index == 0 or self.times_s[index] <= time_s + SAME_TIME_S:
            return self._values[index]
        start_s, end_s = self.times_s[index - 1 : index + 1]
        start, end = self._values[index - 1], self._values[index].copy()
        if start[3:] @ end[3:] < 0:
            end[3:] *= -1  # The same rotation, by the shorter arc.
        return start + (time_s - start_s) / (end_s - start_s) * (end - start)


class TransformBuffer:
    """Replaces tf2_ros's buffer, which has no wheel, for /tf and /tf_static.

    As in AMCL, odom -> base is the whole chain of static and moving links, all at one time.
    `static_pose` is that transform (3,) if all its links are static; it is then not odometry.
    """

    def __init__(
        self, frames: Frames, tree: FrameTree | None = None, faults: Counter[Fault] | None = None
    ) -> None:
        self.static_pose: Floats | None = None
        self._frames = frames
        self._tree = tree or FrameTree()
        self._mount_cache: dict[str, Floats] = {}
        self._mount_links: set[str] = set()
        self._faults = Counter[Fault]() if faults is None else faults
        self._gate = StampGate[tuple[str, float, Floats]]()
        self._histories: dict[str, _LinkHistory] = {}
        self._sampled_s = -math.inf
        self._update_chain()

    @property
    def has_odometry_chain(self) -> bool:
        """Whether tf joins the odometry frame to the base."""
        return self._chain is not None

    @property
    def has_broken_chain(self) -> bool:
        """Whether tf has the odometry frame, but no chain from it to the base."""
        return not self.has_odometry_chain and self._tree.has_frame(self._frames.odom)

    def add_transforms(self, message: Any, is_static: bool) -> list[Odometry]:
        """Store a `tf2_msgs/TFMessage`, and return the odometry that it completes."""
        links = [
            (normalize_frame_id(link.child_frame_id), link)
            for link in message.transforms
            if normalize_frame_id(link.header.frame_id) != self._frames.map
        ]
        revision = self._tree.revision
        for child, link in links:
            self._tree.add_link(link, is_static)
            if child in self._mount_links:
                self._mount_cache.clear()
                self._mount_links.clear()
        if is_static or revision != self._tree.revision:
            self._update_chain()
        confirmed = []
        for child, link in links:
            if child in self._histories:
                time_s = parse_stamp(link.header.stamp)
                sample = child, time_s, read_link(child, link.transform)
                confirmed += self._gate.add(child, time_s, sample)
        while self._gate.faults:
            kind, count = self._gate.faults.popitem()
            self._faults[Fault(kind, Stream.TF)] += count
        return self._sample_odometry(confirmed)

    def flush(self) -> list[Odometry]:
        """At the end of the input, return the odometry whose stamps are still unconfirmed."""
        return self._sample_odometry(self._gate.flush())

    def get_mount(self, frame: str) -> Floats:
        """Return the pose (3,) of `frame` on the base; raise `InputError` if tf has no chain."""
        if frame not in self._mount_cache:
            self._mount_cache[frame] = self._tree.compute_mount(self._frames.base, frame)
            self._mount_links.update(self._get_mount_links(frame))
        return self._mount_cache[frame]

    def update_mounts(
        self, mounts: Mounts, measurement: Spectra | Paths | Cir, frame: str
    ) -> Mounts:
        """Return `mounts` with the pose of `frame` for the sensor or panel of `measurement`.

        Returns the same object if that pose has not changed.
        """
        pose = self.get_mount(frame)
        if isinstance(measurement, Cir):
            return mounts if pose is mounts.optical else replace(mounts, optical=pose)
        if not measurement.panel:
            return mounts if pose is mounts.mmwave else replace(mounts, mmwave=pose)
        if pose is mounts.panels.get(measurement.panel):
            return mounts
        return replace(mounts, panels=mounts.panels | {measurement.panel: pose})

    def is_moving(self, frame: str) -> bool:
        """Whether a link between the base and `frame` comes from /tf."""
        return not all(map(self._tree.is_static, self._get_mount_links(frame)))

    def parse_base_odometry(self, message: Any) -> Odometry:
        """Return the base's odometry from a `nav_msgs/Odometry` of any frame on the robot."""
        odometry = parse_odometry(message)
        child = message.child_frame_id or self._frames.base
        if normalize_frame_id(child) == self._frames.base:
            return odometry
        x_m, y_m, yaw_rad = compose_poses(
            odometry.odom_from_base, invert_pose(self.get_mount(child))
        )
        return Odometry(odometry.time_s, np.array([x_m, y_m, canonical.quantize_angles(yaw_rad)]))

    def describe_chain(self) -> str:
        """Describe what limits odom -> base: a missing link, or the link with the oldest stamp."""
        odom, base = self._frames.odom, self._frames.base
        if not self.has_odometry_chain:
            root = self._tree.get_ancestors(base)[-1]
            cause = f"{quote_text(root)} has no parent"
            return f"tf does not join {quote_text(odom)} to {quote_text(base)}: {cause}"
        newest_s = {
            child: max(history.times_s, default=-math.inf)
            for child, history in self._histories.items()
        }
        if not newest_s:
            return f"all links from {quote_text(odom)} to {quote_text(base)} are static"
        child = min(newest_s, key=newest_s.__getitem__)
        if newest_s[child] == -math.inf:
            return f"the transform to {quote_text(child)} on tf has no valid, advancing stamps"
        return f"the newest transform to {quote_text(child)} on tf is at {newest_s[child]:.1f} s"

    def _get_mount_links(self, frame: str) -> list[str]:
        base_links, frame_links = self._tree.find_chain(
            self._frames.base, normalize_frame_id(frame)
        ) or (
            [],
            [],
        )
        return base_links + frame_links

    def _update_chain(self) -> None:
        self._chain = chain = self._tree.find_chain(self._frames.odom, self._frames.base)
        children = chain[0] + chain[1] if chain else []
        moving = [child for child in children if not self._tree.is_static(child)]
        self._histories = {child: self._histories.get(child, _LinkHistory()) for child in moving}
        self.static_pose = None
        if chain and not moving:
            self.static_pose = matrix_to_planar_pose(self._tree.compose_chain(chain, {}))

    def _sample_odometry(self, confirmed: list[tuple[str, float, Floats]]) -> list[Odometry]:
        """Store the confirmed links, and evaluate the chain at each time that they complete."""
        for child, time_s, values in confirmed:
            self._store_link(child, time_s, values)
        if not confirmed or self._chain is None:
            return []
        samples = []
        for time_s in self._find_sample_times():
            if time_s > self._sampled_s + SAME_TIME_S:
                links = {
                    child: history.interpolate_link(time_s)
                    for child, history in self._histories.items()
                }
                pose = matrix_to_planar_pose(self._tree.compose_chain(self._chain, links))
                samples.append(Odometry(time_s, pose))
                self._sampled_s = time_s
        return samples

    def _store_link(self, child: str, time_s: float, values: Floats) -> None:
        if history := self._histories.get(child):
            newest_s = history.times_s[-1] if history.times_s else -math.inf
            if time_s < newest_s - INPUT_CONFIG.max_lateness_s:  # A clock jump.
                self._histories = {name: _LinkHistory() for name in self._histories}
                self._sampled_s = -math.inf
            self._histories[child].add(time_s, values)

    def _find_sample_times(self) -> list[float]:
        """Return the sorted new stamps of the changing links that every link has reached."""
        histories = list(self._histories.values())
        if not histories or not all(history.times_s for history in histories):
            return []
        fastest = max(histories, key=lambda history: len(history.times_s))
        changing = [history for history in histories if not history.is_constant] or [fastest]
        start_s = max(history.times_s[0] - SAME_TIME_S for history in histories)
        start_s = max(start_s, self._sampled_s + SAME_TIME_S)
        end_s = min(
            history.times_s[-1]
            + (SAME_TIME_S if history in changing else CONFIG.constant_link_timeout_s)
            for history in histories
        )
        times_s = {
            time_s
            for history in changing
            for time_s in history.times_s[bisect.bisect(history.times_s, start_s) :]
        }
        return sorted(time_s for time_s in times_s if time_s <= end_s)
