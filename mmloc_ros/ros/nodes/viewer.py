"""The viewer: paths for RViz or a window, and on exit an error table and a plot."""

import functools
import time
from dataclasses import replace
from typing import Any

import numpy as np
from rclpy.node import Node

from mmloc_ros.core.diagnostics import FaultKind
from mmloc_ros.core.geometry import compose_poses, invert_pose
from mmloc_ros.core.site import Site
from mmloc_ros.io.messages import SITE, TRUTH, Topic, parse_pose, parse_stamp
from mmloc_ros.io.site_file import find_site, parse_site
from mmloc_ros.report.metrics import Errors, format_table
from mmloc_ros.report.plots import Scene, check_plot_output, save_plot
from mmloc_ros.ros import markers, topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.diagnostics import DiagnosticsReporter
from mmloc_ros.ros.file_parameters import parse_path
from mmloc_ros.ros.options import FrameOptions, ViewerOptions
from mmloc_ros.ros.parameters import Parameters
from mmloc_ros.ros.trajectory_buffer import TRAJECTORY_NAMES, TrajectoryBuffer
from mmloc_ros.ros.window import Window

_ROOM = Topic("mmloc/room", topics.MARKERS.type)
_POSE_QUEUE_DEPTH = 5000


class ViewerNode(Node):
    """If the site does not fix the map frame, the ground truth is transformed into that frame."""

    def __init__(self, name: str, **node_options: Any) -> None:
        super().__init__(name, **node_options)
        parameters = Parameters(self)
        self._options = options = parameters.declare_group(ViewerOptions)
        self._builder = topics.create_message_builder(self, parameters.declare_group(FrameOptions))
        self._room = find_site(options.room) if options.room else None
        if options.picture:
            check_plot_output(parse_path(options.picture))
        self._reporter = DiagnosticsReporter(self)
        self._trajectories = TrajectoryBuffer(options.alert_limit_m)
        self._site = Site()
        self._markers = topics.create_message(topics.MARKERS.type)
        self._window = self._open_window() if options.window else None
        self._next_draw_s = 0.0
        latched_qos = topics.make_latched_qos()
        self._room_publisher = topics.create_publisher(self, _ROOM, latched_qos)
        self._path_publishers = {
            name: topics.create_publisher(
                self, Topic(f"{topics.PATH.name}/{name}", topics.PATH.type), latched_qos
            )
            for name in ("truth", *topics.FIXES)
        }
        topics.create_subscription(self, SITE, self._on_site, latched_qos)
        topics.create_subscription(self, topics.MARKERS, self._on_markers, latched_qos)
        pose_topics = {"truth": TRUTH, **topics.FIXES, "fused": topics.POSE_WITH_COVARIANCE}
        for trajectory_name, topic in pose_topics.items():
            make_qos = topics.make_best_effort_qos if topic == TRUTH else topics.make_reliable_qos
            callback = functools.partial(self._on_pose, trajectory_name)
            topics.create_subscription(self, topic, callback, make_qos(_POSE_QUEUE_DEPTH))
        topics.create_steady_timer(self, 1.0, self._publish_paths)
        if self._window:
            topics.create_steady_timer(self, 0.1, self._draw_window)

    def close(self) -> None:
        """Print the errors, and save the picture."""
        errors = self._trajectories.compute_errors(self._alignment)
        if errors:
            aligned = "" if self._alignment == "none" else ", after a rigid alignment"
            print(f"Errors against the ground truth{aligned}:\n{format_table(errors)}")
        else:
            pose_count = len(self._trajectories.get_poses("fused").time_s)
            print(f"{pose_count} poses, and no ground truth to compare with")
        if self._options.picture:
            save_plot(
                self._build_scene(errors, CONFIG.max_viewer_pose_count),
                parse_path(self._options.picture),
                errors,
            )

    @property
    def _alignment(self) -> str:
        return "none" if self._site.fixes_mmwave_frame or self._site.photodiodes else "rigid"

    def _open_window(self) -> Window | None:
        with self._reporter.catch_errors(FaultKind.WINDOW, "running with no window"):
            return Window()
        return None

    def _on_site(self, message: Any) -> None:
        with self._reporter.catch_errors(FaultKind.SITE, f"{SITE.name} is rejected"):
            self._site = parse_site(message.data, SITE.name)

    def _on_markers(self, message: Any) -> None:
        self._markers = message

    def _on_pose(self, name: str, message: Any) -> None:
        pose, covariance = message.pose, None
        if name == "fused":
            pose, covariance = pose.pose, topics.parse_covariance(pose)
        with self._reporter.catch_errors(
            FaultKind.REJECTED, f"a pose of the {name} trajectory is rejected"
        ):
            self._trajectories.add_pose(
                name, parse_stamp(message.header.stamp), parse_pose(pose), covariance
            )

    def _build_scene(self, errors: dict[str, Errors], pose_count: int) -> Scene:
        map_from_truth = (
            invert_pose(errors["fused"].truth_from_map) if "fused" in errors else np.zeros(3)
        )
        tracks = {
            name: self._trajectories.get_poses(name, pose_count).poses for name in TRAJECTORY_NAMES
        }
        tracks["truth"] = compose_poses(map_from_truth, tracks["truth"])
        points = markers.parse_marker_points(self._markers)
        latest = self._trajectories.get_poses("fused", 1)
        physical, virtual = points["access_points"], points["virtual_anchors"]
        return replace(
            Scene(self._room or self._site).transform_map(map_from_truth),
            anchors_xy=np.concatenate([physical, virtual]),
            virtual=np.arange(len(physical) + len(virtual)) >= len(physical),
            walls=points["walls"].reshape(-1, 2, 2),
            tracks=tracks,
            rays=points["rays"][1::2],
            pose=next(iter(latest.poses), None),
            covariance=next(iter(latest.covariance), None),
        )

    def _build_live_scene(self) -> Scene:
        errors = (
            {}
            if self._alignment == "none"
            else self._trajectories.compute_errors("rigid", CONFIG.live_pose_count)
        )
        return self._build_scene(errors, CONFIG.live_pose_count)

    def _draw_window(self) -> None:
        started_s = time.monotonic()
        if self._window and self._window.is_open and started_s >= self._next_draw_s:
            self._window.draw_scene(self._build_live_scene())
            self._next_draw_s = time.monotonic() + CONFIG.window_idle_ratio * (
                time.monotonic() - started_s
            )

    def _publish_paths(self) -> None:
        publishers = self._room_publisher, *self._path_publishers.values()
        if not any(publisher.get_subscription_count() for publisher in publishers):
            return
        scene = self._build_live_scene()
        builder = self._builder
        self._room_publisher.publish(markers.create_room_markers(scene.site, builder.frames.map))
        header = builder.build_header(0.0, builder.frames.map)
        for name, publisher in self._path_publishers.items():
            poses = [
                topics.create_message(TRUTH.type, header=header, pose=builder.build_pose(pose))
                for pose in scene.tracks[name][:: -CONFIG.path_stride]
            ]
            publisher.publish(topics.create_message(topics.PATH.type, header=header, poses=poses))


NODE = ViewerNode
