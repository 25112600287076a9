"""The optical receiver: the pulse, the LED's and the photodiode's filters, and shot noise."""

import math

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.site import Optics

RESPONSIVITY_A_PER_W = 0.53
WINDOW_S = 50e-9
"""The pulse period, over which the receiver samples."""

_ELEMENTARY_CHARGE_C = 1.602176634e-19
_AMBIENT_CURRENT_A = 5.1e-3
_GRID_SIZE = 4096


def compute_sample_delays(sampling_rate_hz: float) -> Floats:
    """Return the sample delays (S,). At 20 Msps and below there is one sample, the DC strength."""
    return np.arange(math.ceil(WINDOW_S * sampling_rate_hz - 1e-6)) / sampling_rate_hz


def compute_shot_noise_a(sampling_rate_hz: float, pulse_count: int = 1) -> float:
    """Return the standard deviation of one sample of a summed pulse train, under ambient light."""
    return math.sqrt(pulse_count * _ELEMENTARY_CHARGE_C * _AMBIENT_CURRENT_A * sampling_rate_hz)


def compute_dc_strength_a(delay_s: Floats, current_a: Floats) -> Floats:
    """Return the DC strength (...) of CIRs (..., S): a pulse's charge divided by the period."""
    if len(delay_s) == 1:
        return current_a[..., 0]
    return np.asarray(current_a @ np.gradient(delay_s) / WINDOW_S)


class Pulse:
    """The photocurrent of one pulse over a path of gain 1."""

    def __init__(self, optics: Optics) -> None:
        sigma_s = optics.pulse_width_ns * 1e-9 / math.sqrt(8 * math.log(2))
        time_constant_s = 1 / (2 * math.pi * optics.bandwidth_mhz * 1e6)
        self.charge_c = RESPONSIVITY_A_PER_W * optics.pulse_energy_j
        self.spread_s = math.sqrt(sigma_s**2 + 2 * time_constant_s**2)
        """The standard deviation of the pulse in time, after both filters."""
        self._start_s = -7 * sigma_s - time_constant_s
        self._step_s = (14 * sigma_s + 25 * time_constant_s) / _GRID_SIZE
        omega = 2 * np.pi * np.fft.rfftfreq(_GRID_SIZE, self._step_s)
        gaussian = np.exp(-0.5 * (omega * sigma_s) ** 2 + 1j * omega * self._start_s)
        shape = np.fft.irfft(gaussian / (1 + 1j * omega * time_constant_s) ** 2)
        shape[[0, 1, -2, -1]] = 0
        self._current_a = self.charge_c * shape / self._step_s
        self._increment_a = np.diff(self._current_a, append=0)

    def sample(self, delay_s: Floats, arrival_s: Floats) -> tuple[Floats, Floats]:
        """Return the current (..., S) at `delay_s` (S,) of paths that arrive at `arrival_s` (...).

        The second result is its derivative by `arrival_s`.
        """
        if len(delay_s) == 1:
            dc_a = np.full((*arrival_s.shape, 1), self.charge_c / WINDOW_S)
            return dc_a, np.zeros_like(dc_a)
        grid_position = (delay_s - self._start_s - arrival_s[..., None]) / self._step_s
        grid_position = np.minimum(np.maximum(grid_position, 0), _GRID_SIZE - 1)
        index = grid_position.astype(np.intp)
        increment_a = self._increment_a[index]
        return self._current_a[index] + (
            grid_position - index
        ) * increment_a, increment_a / -self._step_s
