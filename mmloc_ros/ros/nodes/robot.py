"""The simulated robot: publishes its true pose and its drifting odometry."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from mmloc_ros.core.measurements import Odometry
from mmloc_ros.io.messages import ODOMETRY, TRUTH, Topic
from mmloc_ros.ros import topics
from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.data_source import DataSourceNode
from mmloc_ros.ros.simulator import create_world
from mmloc_ros.sim.steered_robot import SteeredRobot

_CMD_VEL = Topic("cmd_vel", "geometry_msgs/msg/Twist")


class RobotNode(DataSourceNode):
    """Runs in real time, with stamps on the system clock."""

    def __init__(self, name: str, **node_options: Any) -> None:
        super().__init__(name, **node_options)
        world, options = create_world(self.parameters)
        self._rate_hz = world.settings.rate_hz
        self._step_count = 0
        self._max_step_count = options.duration * self._rate_hz if options.duration else math.inf
        self._robot = SteeredRobot(world) if options.cmd_vel else world.create_robot()
        self._velocity = np.zeros(3)
        self._command_received_s = -math.inf
        if options.cmd_vel:
            topics.create_subscription(self, _CMD_VEL, self._on_command)
        site = world.survey
        if site.photodiodes:  # The optical channel model needs the walls; see `radio_floor_plan`.
            site = replace(site, outline=world.site.outline, obstacles=world.site.obstacles)
        data_topics = [TRUTH, ODOMETRY] if world.settings.has_odometry else [TRUTH]
        self.advertise_topics(site, world.settings.mounts, data_topics)
        self.schedule_start(self._start_simulation)

    def _start_simulation(self) -> None:
        self._start_stamp_s = time.time()
        self._start_s = time.monotonic()
        self._timer = topics.create_steady_timer(self, 1 / self._rate_hz, self._advance_simulation)

    def _on_command(self, twist: Any) -> None:
        self._velocity = np.array([twist.linear.x, twist.linear.y, twist.angular.z])
        self._command_received_s = time.monotonic()

    def _advance_simulation(self) -> None:
        now_s = time.monotonic()
        if isinstance(self._robot, SteeredRobot):
            has_timed_out = now_s - self._command_received_s >= CONFIG.command_timeout_s
            self._robot.velocity = np.zeros(3) if has_timed_out else self._velocity
        due_count = min(int((now_s - self._start_s) * self._rate_hz), self._max_step_count)
        while self._step_count < due_count:
            self._step_count += 1
            _, truth, odometry = self._robot.advance()
            time_s = round(self._start_stamp_s + self._step_count / self._rate_hz, 6)
            if odometry is not None:
                self.publish_measurement(Odometry(time_s, odometry[0]))
            self.publish_ground_truth(time_s, truth[0])
        if self._step_count >= self._max_step_count:
            self._timer.cancel()
            self.schedule_exit()


NODE = RobotNode
