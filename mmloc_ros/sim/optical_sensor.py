"""Simulated photodiodes, in a room whose parameters differ from the site's nominal ones."""

import dataclasses

import numpy as np

from mmloc_ros.channel.optical import SPEED_OF_LIGHT_M_PER_S, FirstOrderReflections, OpticalRoom
from mmloc_ros.channel.optical_pulse import Pulse, compute_sample_delays, compute_shot_noise_a
from mmloc_ros.channel.optical_second_order import SecondOrderReflections
from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.core.measurements import Cir
from mmloc_ros.core.site import Site
from mmloc_ros.sim.config import CONFIG


class OpticalSensor:
    """CIRs by the optical paper's model: LOS path, first-order reflections, filters, shot noise.

    Each wall's reflectivity differs from the site's by up to `reflectivity_spread`, and each
    photodiode's gain from 1 by up to `gain_spread`. `furniture` is the number of dark shelves along
    the walls, which the site omits. All these are drawn from `room_rng` if it is given, so that two
    recordings can share a room and have independent noise.
    """

    def __init__(
        self,
        site: Site,
        rng: np.random.Generator,
        *,
        room_rng: np.random.Generator | None = None,
        sampling_rate_hz: float = 500e6,
        pulses: int = 1,
        reflectivity_spread: float = 0.2,
        gain_spread: float = 0.0,
        timing_offset_s: float = 0.0,
        second_bounces: bool = False,
        furniture: int = 0,
        element_m: float = 0.05,
    ) -> None:
        self._rng = rng
        self._photodiodes = tuple(site.photodiodes)
        self.delay_s = compute_sample_delays(sampling_rate_hz)
        self.noise_a = compute_shot_noise_a(sampling_rate_hz, pulses)

        room_rng = room_rng or rng
        min_reflectivity = max(site.optical.reflectivity - reflectivity_spread, 0)
        max_reflectivity = min(site.optical.reflectivity + reflectivity_spread, 1)
        self.reflectivity = room_rng.uniform(min_reflectivity, max_reflectivity, len(site.walls))
        self.gain = pulses * (1 + gain_spread * room_rng.uniform(-1, 1, len(self._photodiodes)))
        shelf_count = furniture if len(site.walls) else 0
        shelves = tuple(_sample_shelf(OpticalRoom(site), room_rng) for _ in range(shelf_count))
        self._room = OpticalRoom(dataclasses.replace(site, obstacles=(*site.obstacles, *shelves)))
        reflectivity = np.append(
            self.reflectivity, np.full(4 * shelf_count, CONFIG.shelf_reflectivity)
        )

        self._pulse = Pulse(site.optical)
        self._true_delay_s = self.delay_s - timing_offset_s
        wall_groups = np.zeros(len(reflectivity), dtype=int)
        self._bounces = FirstOrderReflections(
            self._room, self._pulse, element_m, reflectivity, wall_groups
        )
        self._bin_responses, _ = self._pulse.sample(self._true_delay_s, self._bounces.arrival_s)
        self._second = None
        if second_bounces:
            self._second = SecondOrderReflections(
                self._room, self._pulse, reflectivity, self._true_delay_s
            )

    def compute_mean_currents(self, xy: Floats) -> Floats:
        """The noise-free currents (N, Q, S) in amperes, for emitter positions `xy` (N, 2)."""
        gain, distance_m = self._room.compute_direct_paths(xy)
        los_a, _ = self._pulse.sample(self._true_delay_s, distance_m / SPEED_OF_LIGHT_M_PER_S)
        current_a = (
            gain[..., None] * los_a + self._bounces.compute_response(xy, self._bin_responses)[:, 0]
        )
        if self._second is not None:
            current_a += self._second.compute_response(xy)
        return np.asarray(self.gain[:, None] * current_a)

    def sample_currents(self, xy: Floats) -> Floats:
        """The currents (N, Q, S) with shot noise, for emitter positions `xy` (N, 2)."""
        return self._rng.normal(self.compute_mean_currents(xy), self.noise_a)

    def measure(self, time_s: Floats, xy: Floats) -> list[Cir]:
        """One CIR for each of `time_s` (N,) and emitter positions `xy` (N, 2)."""
        return [
            Cir(float(stamp_s), self._photodiodes, self.delay_s, current_a)
            for stamp_s, current_a in zip(time_s, self.sample_currents(xy), strict=True)
        ]


def _sample_shelf(room: OpticalRoom, rng: np.random.Generator) -> Floats:
    """The corners (4, 2) of a shelf against a random wall."""
    lengths_m = compute_norm(room.walls[:, 1] - room.walls[:, 0])
    index = rng.choice(len(lengths_m), p=lengths_m / lengths_m.sum())
    width_m = rng.uniform(*CONFIG.shelf_width_m)
    fraction = min(width_m / lengths_m[index], CONFIG.max_shelf_wall_fraction)
    start, end = room.walls[index]
    back = start + (rng.uniform(0, 1 - fraction) + np.array([[0], [fraction]])) * (end - start)
    return np.concatenate([back, back[::-1] + CONFIG.shelf_depth_m * room.normals[index]])
