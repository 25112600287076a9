"""A simulated robot that follows velocity commands."""

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compose_poses, compute_relative_pose, rotate_vectors
from mmloc_ros.sim.config import CONFIG
from mmloc_ros.sim.free_space import is_free
from mmloc_ros.sim.odometry import Odometer
from mmloc_ros.sim.world import World


class SteeredRobot:
    """Like `Robot`, but follows `velocity` (x and y in m/s, yaw in rad/s) and stops at walls."""

    def __init__(self, world: World) -> None:
        self.velocity: Floats = np.zeros(3)
        self._site = world.site
        self._settings = world.settings
        self._pose = world.create_robot().advance(1)[1][0]
        self._odometer = Odometer(world.settings, np.random.default_rng([world.seed, 3]))
        self._snapshot_count = 0

    def advance(self) -> tuple[Floats, Floats, Floats | None]:
        """The next snapshot's time (1,), true pose (1, 3), and odometry (1, 3) or None."""
        period_s = 1 / self._settings.rate_hz
        previous_pose = self._pose
        step_count = int(np.ceil(period_s / CONFIG.collision_step_s))
        limit = np.array([CONFIG.max_speed_m_s, CONFIG.max_speed_m_s, CONFIG.max_yaw_rate_rad_s])
        step = np.clip(np.nan_to_num(self.velocity), -limit, limit) * period_s / step_count
        for _ in range(step_count):
            pose = compose_poses(self._pose, np.append(rotate_vectors(step, step[2] / 2), step[2]))
            if not is_free(self._site, pose[None, :2], CONFIG.robot_radius_m)[0]:
                pose = np.append(self._pose[:2], pose[2])
            self._pose = pose
        increment = compute_relative_pose(previous_pose, self._pose)
        odometry = self._odometer.integrate_increments(increment[None])
        time_s = np.array([self._snapshot_count * period_s])
        self._snapshot_count += 1
        return time_s, self._pose[None], odometry if self._settings.has_odometry else None
