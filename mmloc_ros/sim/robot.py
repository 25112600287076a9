"""The trajectory of a robot or a handheld device that tours a site."""

import cmath
import math

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm, compute_relative_pose, to_unit_vector, wrap_angle
from mmloc_ros.core.site import Site
from mmloc_ros.sim.config import CONFIG
from mmloc_ros.sim.free_space import is_free, sample_free_points
from mmloc_ros.sim.odometry import Odometer
from mmloc_ros.sim.routes import Roadmap
from mmloc_ros.sim.settings import SimSettings

_MAX_TARGET_ADVANCE_COUNT = 16
"""Ends the search for a look-ahead point on a route that is shorter than the look-ahead."""

_PUSH_DIRECTION_COUNT = 72


class Robot:
    """Generates the true pose and the odometry of the base. Positions are complex, x + iy."""

    def __init__(self, site: Site, settings: SimSettings, rng: np.random.Generator) -> None:
        self._site = site
        self._settings = settings
        self._rng, self._yaw_rng, odometry_rng, self._push_rng = rng.spawn(4)
        mounts = settings.true_mounts
        self._overhang_m = float(max(compute_norm(mounts.mmwave), compute_norm(mounts.optical)))
        self._odometer = Odometer(settings, odometry_rng)
        self._snapshot_count = 0
        self._yaw_offset_rad = 0.0
        self._yaw_rate_rad_s = 0.0
        self._speed_fraction = 0.0
        self._push_steps = settings.get_fault_steps(settings.push_time_s, CONFIG.push_duration_s)
        self._push_displacement = 0j
        self._standstill_steps = settings.get_fault_steps(
            settings.standstill_time_s, settings.standstill_duration_s
        )
        if settings.motion != "scattered":
            self._roadmap = Roadmap(site, CONFIG.route_clearance_m + self._overhang_m, self._rng)
            self._start_route(int(self._rng.integers(len(self._roadmap.nodes))))
            self._course_rad = self._initial_course_rad = self._rng.uniform(-np.pi, np.pi)

    def advance(self, count: int = 1) -> tuple[Floats, Floats, Floats | None]:
        """Times (N,), true poses (N, 3) and odometry (N, 3) or None, of the next `count` steps."""
        settings = self._settings
        indices = self._snapshot_count + np.arange(count)
        self._snapshot_count += count
        time_s = indices / settings.rate_hz
        if settings.motion == "scattered":
            xy = sample_free_points(
                self._site, count, self._rng, CONFIG.wall_margin_m + self._overhang_m
            )
            return time_s, np.column_stack([xy, self._rng.uniform(-np.pi, np.pi, count)]), None
        previous_poses, poses = np.empty((2, count, 3))
        for row, index in enumerate(indices.tolist()):
            if index > 0 and index == settings.kidnap_index:
                self._kidnap_robot()
            if index in self._push_steps:
                self._push_robot(index)
            previous_poses[row] = self._get_pose()
            if index in self._push_steps or index in self._standstill_steps:
                self._speed_fraction = 0.0
            elif index > 0:
                self._follow_route(1 / settings.rate_hz)
                self._update_yaw_offset(1 / settings.rate_hz)
            poses[row] = self._get_pose()
        odometry = None
        if settings.has_odometry:
            increments = compute_relative_pose(previous_poses, poses)
            odometry = self._odometer.integrate_increments(increments)
        poses[:, 2] = wrap_angle(poses[:, 2])
        return time_s, poses, odometry

    def _get_pose(self) -> tuple[float, float, float]:
        is_holonomic = self._settings.motion == "sideways"
        yaw_rad = self._initial_course_rad if is_holonomic else self._course_rad
        return self._xy.real, self._xy.imag, yaw_rad + self._yaw_offset_rad

    def _start_route(self, node_index: int) -> None:
        self._route = self._roadmap.generate_route(node_index, self._rng)
        self._xy = self._target = next(self._route)

    def _kidnap_robot(self) -> None:
        """Move to a random node in the far half of the site, with a random rotation."""
        distance_m = compute_norm(self._roadmap.nodes - np.array([self._xy.real, self._xy.imag]))
        self._start_route(int(self._rng.choice(np.flatnonzero(distance_m >= distance_m.max() / 2))))
        rotation_rad = self._rng.uniform(-np.pi, np.pi)
        self._course_rad += rotation_rad
        self._initial_course_rad += rotation_rad

    def _push_robot(self, index: int) -> None:
        """Translate by the part of the push that falls in the step `index`."""
        if index == self._push_steps.start:
            self._push_displacement = self._sample_push_displacement()
        self._xy += self._push_displacement / len(self._push_steps)

    def _sample_push_displacement(self) -> complex:
        """A displacement of `push_distance_m` in a random direction, through free space."""
        distance_m = self._settings.push_distance_m
        ranges_m = np.linspace(0, distance_m, math.ceil(distance_m / CONFIG.wall_margin_m) + 2)[1:]
        for direction_rad in self._push_rng.uniform(-np.pi, np.pi, _PUSH_DIRECTION_COUNT).tolist():
            points = self._get_pose()[:2] + ranges_m[:, None] * to_unit_vector(direction_rad)
            if is_free(self._site, points, CONFIG.wall_margin_m + self._overhang_m).all():
                return cmath.rect(distance_m, direction_rad)
        raise InputError(f"push_distance_m: there is no free space {distance_m:g} m from the robot")

    def _follow_route(self, duration_s: float) -> None:
        """Steer towards a look-ahead point, at a speed that falls with the course error."""
        distance_m = CONFIG.cruise_speed_factor * self._settings.speed * duration_s
        step_count = math.ceil(distance_m / CONFIG.control_step_m)
        for _ in range(step_count):
            step_m = distance_m / step_count
            self._advance_target()
            bearing_rad = cmath.phase(self._target - self._xy)
            error_rad = math.remainder(bearing_rad - self._course_rad, math.tau)
            rotation_rad = CONFIG.max_curvature_rad_per_m * step_m * math.tanh(2 * error_rad)
            self._speed_fraction = min(
                max(math.cos(error_rad), 0.0) ** 2,
                self._speed_fraction + step_m / CONFIG.acceleration_distance_m,
            )
            mean_course_rad = self._course_rad + rotation_rad / 2
            self._xy += cmath.rect(self._speed_fraction * step_m, mean_course_rad)
            self._course_rad += rotation_rad

    def _advance_target(self) -> None:
        for _ in range(_MAX_TARGET_ADVANCE_COUNT):
            if abs(self._target - self._xy) >= CONFIG.look_ahead_m - CONFIG.route_spacing_m:
                break
            self._target = next(self._route)

    def _update_yaw_offset(self, duration_s: float) -> None:
        """Integrate a Gauss-Markov yaw rate, for a device whose yaw is not tied to its course."""
        if self._settings.motion == "sideways":
            std_rad_s = CONFIG.sideways_yaw_rate_std_rad_s
            correlation_s = CONFIG.sideways_yaw_rate_correlation_s
        elif self._settings.motion == "handheld":
            std_rad_s = CONFIG.handheld_yaw_rate_std_rad_s
            correlation_s = CONFIG.handheld_yaw_rate_correlation_s
        else:
            return
        decay = math.exp(-duration_s / correlation_s)
        noise_rad_s = std_rad_s * math.sqrt(1 - decay**2) * self._yaw_rng.normal()
        self._yaw_rate_rad_s = decay * self._yaw_rate_rad_s + noise_rad_s
        self._yaw_offset_rad += self._yaw_rate_rad_s * duration_s
