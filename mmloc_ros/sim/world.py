"""A simulated recording: the trajectory, the measurements and the localizer's prior."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.geometry import transform_points
from mmloc_ros.core.measurements import Cir, Measurement, Odometry, Paths, Spectra
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.site import Site
from mmloc_ros.sim.asynchronous import deliver_messages, measure_at_separate_stamps
from mmloc_ros.sim.config import CONFIG
from mmloc_ros.sim.free_space import get_outline
from mmloc_ros.sim.mmwave_sensor import MmwaveSensor
from mmloc_ros.sim.optical_sensor import OpticalSensor
from mmloc_ros.sim.robot import Robot
from mmloc_ros.sim.settings import SimSettings
from mmloc_ros.sim.survey_faults import apply_survey_faults

__all__ = ["SimSettings", "World", "simulate"]


@dataclass(frozen=True)
class World:
    """Creates the robot and the sensors. Each has its own random stream, so it can run alone."""

    site: Site
    settings: SimSettings
    seed: int = 0

    def __post_init__(self) -> None:
        get_outline(self.site)
        if self.has_mmwave and not self.site.access_points:
            raise InputError("the site has no access_points, so mmWave cannot be simulated")
        if self.has_optical and not self.site.photodiodes:
            raise InputError("the site has no photodiodes, so optical CIRs cannot be simulated")
        if self.settings.min_ap_rate_hz > self.settings.rate_hz:
            raise InputError(
                f"min_ap_rate_hz ({self.settings.min_ap_rate_hz:g}) must not exceed "
                f"rate_hz ({self.settings.rate_hz:g})"
            )
        if self.settings.has_separate_stamps and self.settings.motion == "scattered":
            raise InputError("staggered and min_ap_rate_hz need continuous motion, not scattered")
        if self.settings.mount_error_panel > self.settings.panels:
            raise InputError(
                f"mount_error_panel ({self.settings.mount_error_panel}) must not exceed "
                f"panels ({self.settings.panels})"
            )

    @property
    def has_mmwave(self) -> bool:
        """Whether the mmWave sensor reports."""
        if self.settings.sensors == "auto":
            return bool(self.site.access_points) or not self.site.photodiodes
        return self.settings.sensors != "optical"

    @property
    def has_optical(self) -> bool:
        """Whether the photodiodes report."""
        if self.settings.sensors == "auto":
            return bool(self.site.photodiodes)
        return self.settings.sensors != "mmwave"

    @property
    def survey(self) -> Site:
        """The localizer's prior. With no mmWave to map the walls, it includes the floor plan."""
        if self.settings.survey == "none":
            return Site()
        aps = self.settings.select_access_points(self.site) if self.has_mmwave else ()
        prior_site = replace(
            self.site,
            access_points={ap: self.site.access_points[ap] for ap in aps},
            photodiodes=self.site.photodiodes if self.has_optical else {},
        )
        prior_site = apply_survey_faults(prior_site, self.settings)
        if self.settings.survey == "plan" or not self.has_mmwave:
            return prior_site
        return replace(prior_site, outline=None, obstacles=())

    def create_robot(self) -> Robot:
        """The robot, at its initial pose."""
        return Robot(self.site, self.settings, np.random.default_rng([self.seed, 0]))

    def create_mmwave_sensor(self) -> MmwaveSensor:
        """The single mmWave receiver, which reports all access points in one message."""
        if self.settings.is_asynchronous or self.settings.panels > 1:
            raise InputError(
                "panels, separate_messages, staggered, min_ap_rate_hz and max_latency_s apply only "
                "to recordings, not to the simulator nodes: use `mmloc simulate`"
            )
        return self.create_panels()[0]

    def create_panels(self) -> list[MmwaveSensor]:
        """One mmWave sensor for each antenna panel, with independent noise."""
        first_rng = np.random.default_rng([self.seed, 1])
        rngs = [first_rng, *first_rng.spawn(self.settings.panels - 1)]
        return [
            MmwaveSensor(self.site, self.settings, rng, panel)
            for rng, panel in zip(rngs, self.settings.panel_names, strict=True)
        ]

    def create_optical_sensor(self) -> "MountedOpticalSensor":
        """The optical sensor."""
        settings = self.settings
        sensor = OpticalSensor(
            self.site,
            np.random.default_rng([self.seed, 2]),
            room_rng=np.random.default_rng(settings.room_seed),
            sampling_rate_hz=settings.optical_rate_msps * 1e6,
            pulses=settings.optical_pulses,
            reflectivity_spread=settings.reflectivity_spread,
            gain_spread=settings.gain_spread,
            timing_offset_s=settings.timing_offset_ns * 1e-9,
            second_bounces=settings.second_bounces,
            furniture=settings.furniture,
        )
        return MountedOpticalSensor(sensor, settings.mounts.optical)


@dataclass(frozen=True)
class MountedOpticalSensor:
    """An optical sensor whose emitter is mounted on the base."""

    sensor: OpticalSensor
    base_from_emitter: Floats

    def measure(self, time_s: Floats, map_from_base: Floats) -> list[Cir]:
        """One CIR for each of `time_s` (N,) and `map_from_base` (N, 3)."""
        return self.sensor.measure(time_s, transform_points(map_from_base, self.base_from_emitter))


@dataclass(frozen=True)
class _Measurements:
    """The measurements along `truth`. Each iteration simulates the same values again."""

    world: World
    truth: Trajectory
    odometry: Floats | None

    def __iter__(self) -> Iterator[Measurement]:
        world = self.world
        settings = world.settings
        sensors: list[MmwaveSensor | MountedOpticalSensor] = []
        streams: list[Iterator[Measurement]] = []
        if world.has_mmwave and settings.has_separate_stamps:
            streams = measure_at_separate_stamps(world.site, settings, self.truth, world.seed)
        elif world.has_mmwave and settings.radio_clock_offset_s:
            streams = [self._measure_synchronously(world.create_panels(), None)]
        elif world.has_mmwave:
            sensors += world.create_panels()
        if world.has_optical:
            sensors.append(world.create_optical_sensor())
        synchronous = self._measure_synchronously(sensors, self.odometry)
        # A clock offset moves stamps outside the recording, and a bag holds no negative stamp.
        streams = [filter(self._is_within_span, stream) for stream in streams]
        if not settings.is_asynchronous:
            return heapq.merge(synchronous, *streams, key=attrgetter("time_s"))
        rng = np.random.default_rng([world.seed, 3])
        return deliver_messages([synchronous, *streams], settings.max_latency_s, rng)

    def _is_within_span(self, measurement: Measurement) -> bool:
        end_s = round(float(self.truth.time_s[-1]), CONFIG.stamp_decimals)
        return 0 <= measurement.time_s <= end_s

    def _measure_synchronously(
        self, sensors: Sequence[MmwaveSensor | MountedOpticalSensor], odometry: Floats | None
    ) -> Iterator[Measurement]:
        """At each time of the truth: odometry, then each sensor's measurement unless empty."""
        for start in range(0, len(self.truth.time_s), CONFIG.batch_size):
            rows = slice(start, start + CONFIG.batch_size)
            time_s = self.truth.time_s[rows]
            streams: list[Sequence[Measurement]] = [
                sensor.measure(time_s, self.truth.poses[rows]) for sensor in sensors
            ]
            if odometry is not None:
                streams.insert(0, list(map(Odometry, time_s.tolist(), odometry[rows])))
            for measurement in chain.from_iterable(zip(*streams, strict=True)):
                if not isinstance(measurement, Spectra | Paths) or measurement.aps:
                    yield measurement


def simulate(
    site: Site, settings: SimSettings | None = None, duration_s: float = 120.0, seed: int = 0
) -> Recording:
    """A recording with ground truth. Measurements are generated lazily, in arrival order."""
    world = World(site, settings or SimSettings(), seed)
    count = duration_s * world.settings.rate_hz
    if not 0.5 < count <= CONFIG.max_snapshot_count:
        raise InputError(
            f"a duration of {duration_s:g} s gives {count:g} snapshots, "
            f"not 1 to {CONFIG.max_snapshot_count:,}"
        )
    time_s, poses, odometry = world.create_robot().advance(round(count))
    truth = Trajectory(time_s, poses)
    measurements = _Measurements(world, truth, odometry)
    span_s = (0.0, float(time_s[-1]))
    return Recording("simulation", measurements, span_s, world.survey, world.settings.mounts, truth)
