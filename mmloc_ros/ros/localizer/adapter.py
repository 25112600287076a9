"""Connects a `Localizer` to its topics: each snapshot first, and background tasks in between."""

import math
import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from std_msgs.msg import Header

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.diagnostics import DiagnosticKey, FaultKind
from mmloc_ros.core.estimates import HEADING_ALERT_LIMIT_RAD
from mmloc_ros.core.measurements import Snapshot
from mmloc_ros.io.input_guards import escape_control_characters
from mmloc_ros.io.messages import SITE
from mmloc_ros.pipeline.frame_alignment import align_frame_by_pose
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.ros import topics
from mmloc_ros.ros.diagnostics import DiagnosticsReporter
from mmloc_ros.ros.localizer.config import CONFIG
from mmloc_ros.ros.localizer.initial_pose import parse_initial_pose
from mmloc_ros.ros.localizer.installation_diagnostics import InstallationDiagnostics
from mmloc_ros.ros.localizer.map_to_odom import MapToOdomBroadcaster
from mmloc_ros.ros.localizer.model_manager import ModelManager
from mmloc_ros.ros.localizer.pose_gate import PoseGate
from mmloc_ros.ros.localizer.pose_publisher import PosePublisher
from mmloc_ros.ros.localizer.visualization import VisualizationPublisher
from mmloc_ros.ros.options import (
    FleetOptions,
    FrameOptions,
    LocalizerOptions,
    SynchronizationOptions,
)
from mmloc_ros.ros.parameters import Parameters
from mmloc_ros.ros.sensor_subscriber import MessageTiming, SensorSubscriber

_LOGGED_KEYS = (DiagnosticKey.PHASE, DiagnosticKey.PROBLEM, DiagnosticKey.FRAME)


class LocalizerAdapter:
    """Owns the localizer's topics. The node's lifecycle supplies and removes the `Localizer`."""

    def __init__(
        self,
        node: Node,
        parameters: Parameters,
        reporter: DiagnosticsReporter,
        alert_limit_m: float,
    ) -> None:
        self.options = parameters.declare_group(LocalizerOptions)
        self.localizer: Localizer | None = None
        self.has_localized = False
        self._node = node
        self._reporter = reporter
        self._is_active = False
        self._initial_pose: tuple[Floats, Floats] | None = None
        self._output_from_map: Floats | None = None
        self._reported_state: tuple[str, bool] | None = None
        self._logged_status: dict[str, str] = {}
        self._diagnostics_sent_s = -math.inf

        frame_options = parameters.declare_group(FrameOptions)
        builder = topics.create_message_builder(node, frame_options)
        self._frames = builder.frames
        self._pose_publisher = PosePublisher(node, builder, self.options.amcl_pose, alert_limit_m)
        self._broadcaster = MapToOdomBroadcaster(node, builder)
        self._visualization = VisualizationPublisher(node, builder)
        self._installation = InstallationDiagnostics(node)
        self._diagnostics_publisher = topics.create_publisher(node, topics.DIAGNOSTICS)
        self.model_manager = ModelManager(
            node,
            topics.get_robot_name(node, frame_options) or "robot",
            parameters.declare_group(FleetOptions),
            self.options,
            reporter,
            self._visualization,
        )
        self._sensors = SensorSubscriber(
            node,
            self._frames,
            parameters.declare_group(SynchronizationOptions),
            reporter,
            self._on_snapshot,
            self._on_idle,
        )
        self._gate = PoseGate(self._sensors, alert_limit_m)
        topics.create_subscription(node, topics.INITIAL_POSE, self._on_initial_pose)

    def set_localizer(self, localizer: Localizer | None) -> None:
        """Replace the current localizer, whose model is saved if `save_model` is set."""
        previous, self.localizer = self.localizer, localizer
        self.has_localized = False
        self._clear_pose()
        if previous:
            self.model_manager.detach_localizer(previous)
        if localizer:
            self.model_manager.attach_localizer(localizer)

    def set_active(self, is_active: bool) -> None:
        """Start or stop localizing."""
        self._is_active = is_active
        self._clear_pose()

    def load_model(self, localizer: Localizer, request: Any) -> str:
        """Serve mmloc/load_model, and return the response's message."""
        message = self.model_manager.load_model(localizer, request.path)
        self._clear_pose()
        return message

    def save_model(self, localizer: Localizer, request: Any) -> str:
        """Serve mmloc/save_model, and return the response's message."""
        return self.model_manager.save_model(localizer, request.path)

    def relocalize(self, localizer: Localizer, request: Any) -> str:
        """Serve mmloc/relocalize, and return the response's message."""
        localizer.relocalize()
        return "searching the whole map"

    def log_final_findings(self) -> None:
        """Log the findings that stand when the node exits, with their final estimates."""
        for finding in self.localizer.findings if self.localizer else []:
            self._installation.log_finding("finding at exit", finding)

    def _on_snapshot(self, snapshot: Snapshot, timing: MessageTiming) -> None:
        if self.localizer and self._is_active:
            with self._reporter.catch_errors(FaultKind.SNAPSHOT_REJECTED, "cannot localize"):
                self._process_snapshot(self.localizer, snapshot, timing)

    def _on_idle(self) -> None:
        if self.localizer and self._is_active:
            with self._reporter.catch_errors(FaultKind.BACKGROUND_TASK, "a background task failed"):
                self._run_background_tasks(self.localizer)
        self._publish_diagnostics()

    def _on_initial_pose(self, message: Any) -> None:
        """As in AMCL, a pose that arrives before the node is active is kept."""
        with self._reporter.catch_errors(FaultKind.INITIAL_POSE, "the initial pose is rejected"):
            self._initial_pose = parse_initial_pose(message, self._frames.map)
            if self.localizer and self._is_active:
                self._apply_initial_pose(self.localizer)

    def _process_snapshot(
        self, localizer: Localizer, snapshot: Snapshot, timing: MessageTiming
    ) -> None:
        localizer.mounts = self._sensors.mounts
        result = localizer.step(snapshot, self._pose_publisher.has_fix_subscribers)
        message = self._pose_publisher.publish_result(result, snapshot.time_s, timing.stamp)
        if localizer.tie is not self._output_from_map:  # The published frame may have moved.
            self._output_from_map = localizer.tie
            self._visualization.clear_path()
        now_s = topics.get_ros_time_s(self._node)
        self._installation.record_snapshot(snapshot, now_s)
        self._gate.set_estimate(result.estimate, localizer.motion_model, now_s)
        if result.estimate:
            self.has_localized = True
        if message is not None:
            self._reporter.record_pose(time.time() - timing.received_s, now_s - snapshot.time_s)
            self._visualization.add_pose(message)
        if estimate := self._gate.transform_estimate:
            self._broadcaster.add_estimate(estimate, now_s)
        else:
            self._broadcaster.clear()

    def _run_dead_reckoning(self) -> None:
        """Update or stop the transform, if the odometry has advanced with no snapshot."""
        if not self._gate.propagate_estimate(topics.get_ros_time_s(self._node)):
            return
        if estimate := self._gate.transform_estimate:
            self._broadcaster.add_prediction(estimate)
        else:
            self._broadcaster.clear()

    def _run_background_tasks(self, localizer: Localizer) -> None:
        sensors = self._sensors
        self._run_dead_reckoning()
        if sensors.tf_odometry.rate.last_stamp_s > -math.inf:
            self._broadcaster.broadcast_if_due(sensors.tf_odometry, self.options)
        elif sensors.odom_frame == self._frames.odom:
            self._broadcaster.broadcast_if_due(sensors.assembler.odometry, self.options)
        self._apply_initial_pose(localizer)
        self._visualization.publish_if_due(localizer)
        localizer.run_deferred_work()
        self.model_manager.run_background_tasks(localizer)

    def _apply_initial_pose(self, localizer: Localizer) -> None:
        """Use the pending initial pose. An alignment waits for a usable position and heading."""
        if self._initial_pose is None:
            return
        pose, covariance = self._initial_pose
        if not self.options.tie_to_initial_pose:
            self._initial_pose = None
            localizer.set_pose(pose, covariance)
            action = "received an initial pose"
        elif estimate := self._gate.transform_estimate:
            self._initial_pose = None
            localizer.tie = align_frame_by_pose(localizer.tie, estimate.pose, pose)
            self._clear_pose()
            action = "aligned the map so that the robot is"
        else:
            return
        self._node.get_logger().info(
            f"{action} at ({pose[0]:.2f}, {pose[1]:.2f}), {math.degrees(pose[2]):.0f} degrees"
        )

    def _clear_pose(self) -> None:
        self._gate.clear()
        self._broadcaster.clear()
        self._visualization.clear_path()

    def _publish_diagnostics(self) -> None:
        """Publish every `diagnostics_period_s`, and when the phase or the pose's state changes."""
        localizer = self.localizer if self._is_active else None
        phase = str(localizer.phase) if localizer else "waiting"
        is_error = phase != "waiting" and self._gate.usable_estimate is None
        is_due = time.monotonic() - self._diagnostics_sent_s >= CONFIG.diagnostics_period_s
        if not is_due and (phase, is_error) == self._reported_state:
            return
        self._diagnostics_sent_s = time.monotonic()
        self._reported_state = phase, is_error
        status = self.localizer.status() if self.localizer else {}
        status[DiagnosticKey.PHASE] = phase
        self._gate.update_status(status)
        findings = localizer.findings if localizer else []
        access_points = localizer.access_point_statuses if localizer else []
        self._log_status(status)
        self._installation.log_new_findings(findings)
        problems = self._find_problems(status, is_error) + self._find_transform_problems()
        problems += [f"finding: {finding.title}" for finding in findings]
        statuses = [
            self._reporter.build_status(phase, problems, status, is_error),
            *self._installation.build_finding_statuses(findings),
            *self._installation.build_access_point_statuses(access_points),
        ]
        header = Header(stamp=self._node.get_clock().now().to_msg())
        self._diagnostics_publisher.publish(DiagnosticArray(header=header, status=statuses))

    def _log_status(self, status: dict[str, str]) -> None:
        for key in _LOGGED_KEYS:
            text = status.get(key, "")
            if text and text != self._logged_status.get(key):
                self._node.get_logger().info(escape_control_characters(f"{key}: {text}"))
            self._logged_status[key] = text

    def _find_problems(self, status: dict[str, str], is_error: bool) -> list[str]:
        problems = []
        if problem := status.get(DiagnosticKey.PROBLEM):
            problems.append(problem)
        elif is_error:
            problems.append("waiting for the next pose")
        if not self._is_active:
            problems.append("waiting for a lifecycle manager to activate the node")
        elif not self.localizer:
            problems.append(f"waiting for {SITE.name}")
        return problems

    def _find_transform_problems(self) -> list[str]:
        """Why map -> odom is not published, or cannot reach the base through tf."""
        transform_buffer = self._sensors.transform_buffer
        frames = self._frames
        problems = []
        if self._sensors.odom_frame != frames.odom and not transform_buffer.has_odometry_chain:
            problems.append(
                f"the odometry's frame is '{self._sensors.odom_frame}', "
                f"but odom_frame_id is '{frames.odom}'"
            )
        if not self.options.tf_broadcast:
            return problems
        estimate = self._gate.usable_estimate
        if self._gate.has_odometry and estimate and not estimate.has_usable_heading:
            problems.append(
                f"no {frames.map} -> {frames.odom}: the heading's protection level exceeds "
                f"{math.degrees(HEADING_ALERT_LIMIT_RAD):.0f} degrees"
            )
        if (time_s := self._broadcaster.unresolved_stamp_s) is not None:
            problems.append(
                f"cannot compute {frames.map} -> {frames.odom} for the pose at {time_s:.1f} s: "
                f"{transform_buffer.describe_chain()}"
            )
        elif transform_buffer.has_broken_chain:
            problems.append(transform_buffer.describe_chain())
        return problems
