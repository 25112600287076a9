"""The noise model of a CIR: dead and clipped photodiodes, shot noise, and stray light."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.channel.optical_pulse import Pulse
from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.optical.config import CIR_MODEL

_NORMAL_MAD = 0.6745
"""The median absolute value of a standard normal variable."""


def get_valid_channel_mask(current_a: Floats) -> Bools:
    """Return which photodiodes (..., Q) of CIRs (..., Q, S) are not missing, dead or clipped."""
    sorted_a = np.sort(current_a)  # NaN sorts last.
    peak_a = sorted_a[..., -1]
    second_a = sorted_a[..., -2] if sorted_a.shape[-1] > 1 else 0
    is_finite = (peak_a < np.inf) & (sorted_a[..., 0] > -np.inf)
    return np.asarray(is_finite & (peak_a > np.maximum(second_a, 0)))


def get_illuminated_channel_mask(current_a: Floats, noise_a: Floats) -> Bools:
    """Return which photodiodes (..., Q) are valid and have signal above `noise_a` (Q,)."""
    delay_count = current_a.shape[-1]
    if delay_count == 1:
        return get_valid_channel_mask(current_a)
    # An energy detector, six standard deviations above the chi-squared mean.
    level = delay_count + 6 * (2 * delay_count) ** 0.5 + 10
    return np.asarray(
        get_valid_channel_mask(current_a) & ((current_a**2).sum(axis=-1) > level * noise_a**2)
    )


@dataclass(frozen=True)
class WeightedCirs:
    """CIRs (N, Q, S) with their noise weights, which are zero outside `channel_mask` (N, Q).

    `weight` (N, Q, S) is the inverse of each sample's standard deviation. For correlated noise,
    `whitener` (N, Q, S, S) is the whitening matrix.
    """

    current_a: Floats
    channel_mask: Bools
    weight: Floats
    whitener: Floats | None

    def whiten_rows(self, rows: Floats, cir_index: Ints) -> Floats:
        """Return `rows` (K, Q, R, S) of the CIRs `cir_index` (K,) in units of their noise."""
        if self.whitener is None:
            return rows * self.weight.take(cir_index, axis=0)[:, :, None]
        return np.asarray(rows @ self.whitener[cir_index])


class OpticalNoiseModel:
    """The noise of a receiver that samples `pulse` at `delay_s` (S,)."""

    def __init__(self, pulse: Pulse, delay_s: Floats) -> None:
        self._pulse = pulse
        self._delay_s = delay_s
        self.can_resolve_edge = len(delay_s) > 3 and np.diff(delay_s).max() < 1.25 * pulse.spread_s
        self._noise_basis: Floats = np.empty((len(delay_s), 0))
        if self.can_resolve_edge:
            margin_s = 3 * pulse.spread_s
            arrival_s = np.linspace(delay_s[0] - margin_s, delay_s[-1] + margin_s, 4 * len(delay_s))
            shapes, _ = pulse.sample(delay_s, arrival_s)
            eigenvalues, eigenvectors = np.linalg.eigh(shapes.T @ shapes)
            self._noise_basis = eigenvectors[
                :, eigenvalues < CIR_MODEL.noise_subspace_tolerance**2 * eigenvalues[-1]
            ]
        rising_s = np.linspace(-5, 3, 400) * pulse.spread_s
        shape = pulse.sample(rising_s, np.zeros(()))[0]
        self._peak_a = shape.max()
        self._leading_edge = shape[: shape.argmax()] / self._peak_a, rising_s[: shape.argmax()]

    def estimate_from_cir(self, current_a: Floats) -> Floats | None:
        """Estimate the noise (Q,) of one CIR (Q, S) in the subspace orthogonal to every pulse."""
        is_valid = get_valid_channel_mask(current_a)
        if is_valid.sum() * self._noise_basis.shape[1] < 3:
            return None
        return np.full(
            len(current_a), np.sqrt(np.mean((current_a[is_valid] @ self._noise_basis) ** 2))
        )

    def estimate_upper_bound(self, current_a: Floats) -> Floats:
        """Return an upper bound (Q,) on the noise of CIRs (N, Q, S), without a channel model."""
        bound = np.full(current_a.shape[1], np.inf)
        for photodiode, is_valid in enumerate(get_valid_channel_mask(current_a).T):
            rows = current_a[is_valid, photodiode]
            if len(rows) and self._noise_basis.shape[1] > 1:
                bound[photodiode] = np.median(np.abs(rows @ self._noise_basis)) / _NORMAL_MAD
            elif len(rows) and len(self._delay_s) > 1:
                bound[photodiode] = np.median(np.abs(rows), axis=0).min() / _NORMAL_MAD
        return bound

    def weight_cirs(
        self, current_a: Floats, channel_mask: Bools, noise_a: Floats, is_leading_edge: bool
    ) -> WeightedCirs:
        """Weight CIRs (N, Q, S). With `is_leading_edge`, any light may follow the direct path."""
        current_a = np.where(channel_mask[..., None], current_a, 0.0)
        peak_a = np.where(channel_mask, current_a.max(axis=-1), 1.0)
        variance = np.where(
            channel_mask, noise_a**2 + (CIR_MODEL.table_precision * peak_a) ** 2, 1.0
        )
        if not is_leading_edge:
            weight = np.where(channel_mask, 1 / np.sqrt(variance), 0.0)[..., None].repeat(
                len(self._delay_s), axis=-1
            )
            return WeightedCirs(current_a, channel_mask, weight, None)
        covariance = self._compute_stray_covariance(current_a, peak_a)
        covariance += variance[..., None, None] * np.eye(len(self._delay_s))
        whitener = np.linalg.inv(np.linalg.cholesky(covariance)).swapaxes(-1, -2)
        std_a = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        weight = np.where(channel_mask[..., None], 1 / std_a, 0.0)
        return WeightedCirs(
            current_a, channel_mask, weight, np.where(channel_mask[..., None, None], whitener, 0.0)
        )

    def _compute_stray_covariance(self, current_a: Floats, peak_a: Floats) -> Floats:
        """Return the covariance (N, Q, S, S) of random pulses that follow the direct path."""
        spread_s = self._pulse.spread_s
        span = float(np.ptp(self._delay_s)) / spread_s
        pulse_count = min(span / CIR_MODEL.stray_spacing, CIR_MODEL.max_stray_pulse_count)
        lags = CIR_MODEL.stray_spacing * (np.arange(pulse_count) + 1 / 3)
        direct_s = self._estimate_arrival_times(current_a, peak_a)
        arrival_s = direct_s[..., None] + (lags + CIR_MODEL.stray_onset) * spread_s
        gain = (peak_a / self._peak_a)[..., None]
        amplitudes = CIR_MODEL.stray_amplitude * np.minimum(lags, 1) * gain
        pulses_a = amplitudes[..., None] * self._pulse.sample(self._delay_s, arrival_s)[0]
        return np.asarray(pulses_a.swapaxes(-1, -2) @ pulses_a)

    def _estimate_arrival_times(self, current_a: Floats, peak_a: Floats) -> Floats:
        """Estimate the first arrival times (N, Q) from a level crossing of the leading edge."""
        normalized = current_a / peak_a[..., None]
        level = np.clip(normalized[..., :1] + 0.1, 0.3, 0.99)
        # The last crossing before the peak is used, because earlier ones may be noise.
        index = np.arange(len(self._delay_s))
        is_below = (normalized < level) & (index < normalized.argmax(axis=-1)[..., None])
        before = np.where(is_below, index, 0).max(axis=-1, keepdims=True)
        low, high = (np.take_along_axis(normalized, before + step, axis=-1) for step in (0, 1))
        crossing_index = before + (level - low) / np.maximum(high - low, 1e-9)
        crossing_s = np.interp(crossing_index, index, self._delay_s)
        return np.asarray(crossing_s - np.interp(level, *self._leading_edge))[..., 0]
