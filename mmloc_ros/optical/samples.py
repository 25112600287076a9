"""Training samples of CIRs, and a bounded buffer of them that covers the floor."""

from collections import Counter, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir
from mmloc_ros.optical.config import TRAINING

MAX_DELAY_COUNT = 1024
MAX_PHOTODIODE_COUNT = 256


@dataclass(frozen=True)
class OpticalSamples:
    """CIRs (N, Q, S) at times (N,), with the emitter's xy (N, 2) and its covariance (N, 2, 2).

    A missing photodiode's currents are NaN, and so are xy and covariance where there is no label.
    """

    photodiodes: tuple[str, ...]
    delay_s: Floats
    time_s: Floats
    current_a: Floats
    xy: Floats
    covariance: Floats

    def __post_init__(self) -> None:
        count = len(self.time_s)
        layout = (len(self.photodiodes), len(self.delay_s))
        shapes = self.current_a.shape, self.xy.shape, self.covariance.shape
        if shapes != ((count, *layout), (count, 2), (count, 2, 2)) or 0 in layout:
            raise ValueError("the optical samples' arrays have inconsistent shapes")

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, rows: Ints | Bools | slice) -> "OpticalSamples":
        return replace(
            self,
            time_s=self.time_s[rows],
            current_a=self.current_a[rows],
            xy=self.xy[rows],
            covariance=self.covariance[rows],
        )

    @property
    def has_label(self) -> Bools:
        """Whether each sample (N,) has a label."""
        return np.asarray(np.isfinite(self.xy + self.covariance.sum(axis=1)).all(axis=1))

    @property
    def has_exact_label(self) -> Bools:
        """Whether each sample (N,) has a label that counts as ground truth."""
        variance_m2 = np.trace(self.covariance, axis1=1, axis2=2)
        return np.asarray(self.has_label & (variance_m2 < TRAINING.exact_label_std_m**2))

    def subsample(self, count: int, rng: np.random.Generator) -> "OpticalSamples":
        """Return at most `count` samples, drawn without replacement, in their order."""
        return self[np.sort(rng.permutation(len(self))[:count])]


def reorder_channels(
    current_a: Floats, names: Sequence[str], target_names: Sequence[str]
) -> Floats:
    """Reorder currents (..., len(names), S) as `target_names`, with NaN for missing names."""
    if names == target_names:
        return current_a
    unknown = [name for name in names if name not in target_names]
    if unknown:
        raise InputError(
            f"the CIRs come from photodiode '{unknown[0]}', but the site or model has only "
            f"{', '.join(target_names)}"
        )
    reordered_a = np.full((*current_a.shape[:-2], len(target_names), current_a.shape[-1]), np.nan)
    reordered_a[..., [target_names.index(name) for name in names], :] = current_a
    return reordered_a


def are_delays_equal(first_s: Floats, second_s: Floats) -> bool:
    """Whether two delay axes are equal to within 1 ps. A DC strength's delay is ignored."""
    if len(first_s) != len(second_s):
        return False
    if len(first_s) == 1 or first_s.tobytes() == second_s.tobytes():
        return True
    return bool(np.abs(first_s - second_s).max() < 1e-12)


def describe_delays(delay_s: Floats) -> str:
    """Describe a CIR's length, sampling rate and delay range, for messages."""
    if len(delay_s) == 1:
        return "1 sample (a DC strength)"
    rate_msps = 1e-6 * (len(delay_s) - 1) / np.ptp(delay_s)
    span = f"from {1e9 * delay_s[0]:.6g} to {1e9 * delay_s[-1]:.6g} ns"
    return f"{len(delay_s)} samples at {rate_msps:.6g} Msps {span}"


def concatenate_samples(parts: Sequence[OpticalSamples]) -> OpticalSamples:
    """Concatenate several robots' samples, which must have the same delays."""
    for part in parts:
        if not are_delays_equal(part.delay_s, parts[0].delay_s):
            raise InputError(
                f"some CIRs have {describe_delays(parts[0].delay_s)}, "
                f"others {describe_delays(part.delay_s)}"
            )
    names = tuple(dict.fromkeys(name for part in parts for name in part.photodiodes))
    return OpticalSamples(
        names,
        parts[0].delay_s,
        np.concatenate([part.time_s for part in parts]),
        np.concatenate(
            [reorder_channels(part.current_a, part.photodiodes, names) for part in parts]
        ),
        np.concatenate([part.xy for part in parts]),
        np.concatenate([part.covariance for part in parts]),
    )


@dataclass(frozen=True, slots=True)
class _StoredSample:
    """One stored CIR, in float32. `label` (3, 2) holds the position and then its covariance."""

    time_s: float
    photodiodes: tuple[str, ...]
    delay_s: Floats
    current_a: Floats
    label: Floats


class SampleBuffer:
    """Keeps the newest CIRs of each spatial bin, so that standing still evicts no other bin's."""

    def __init__(self) -> None:
        self._bins: dict[Hashable, list[_StoredSample]] = {}
        self._recent: deque[_StoredSample] = deque(maxlen=TRAINING.recent_sample_count)
        self.count = 0

    def add_sample(self, cir: Cir, xy: Floats | None, covariance: Floats | None) -> None:
        """Store a CIR. A position `xy` without a `covariance` is ground truth."""
        if xy is None:
            label = np.full((3, 2), np.nan)
        else:
            label = np.vstack([xy, np.zeros((2, 2)) if covariance is None else covariance])
        # Equal names and delays are shared between samples, not stored with each.
        names = cir.photodiodes
        delay_s = cir.delay_s
        if self._recent and names == (last := self._recent[-1]).photodiodes:
            names = last.photodiodes
            delay_s = last.delay_s if np.array_equal(last.delay_s, delay_s) else delay_s
        sample = _StoredSample(cir.time_s, names, delay_s, cir.current_a.astype(np.float32), label)
        self._recent.append(sample)
        # Reinserting moves the bin to the end, so ties in eviction go to the least recently used.
        key = _compute_bin_key(cir, xy)
        self._bins[key] = self._bins.pop(key, [])
        self._bins[key].append(sample)
        self.count += 1

        if self.count > _compute_capacity(cir, label[1:]):
            self._evict_sample()

    def _evict_sample(self) -> None:
        """Remove the oldest sample of the largest bin."""
        key = max(self._bins, key=lambda key: len(self._bins[key]))
        self._bins[key].pop(0)
        if not self._bins[key]:
            self._bins.pop(key)
        self.count -= 1

    def get_samples(self) -> OpticalSamples | None:
        """Return all stored samples."""
        return _stack_samples([sample for samples in self._bins.values() for sample in samples])

    def get_recent_samples(self) -> OpticalSamples | None:
        """Return every second one of the latest samples, because consecutive ones are redundant."""
        return _stack_samples(list(self._recent)[::-2])


def _compute_bin_key(cir: Cir, xy: Floats | None) -> Hashable:
    """Return the grid cell of `xy` or, without a label, the CIR's quantized log strengths."""
    if xy is not None:
        return float(xy[0]) // TRAINING.cell_size_m, float(xy[1]) // TRAINING.cell_size_m
    peak_a = np.nan_to_num(cir.current_a.max(axis=1))
    min_peak_a = max(TRAINING.min_relative_strength * float(peak_a.max()), 1e-30)
    log_strength = np.log(np.maximum(peak_a, min_peak_a))
    return bytes(np.rint(log_strength / TRAINING.log_strength_bin_width).tobytes())


def _compute_capacity(cir: Cir, covariance: Floats) -> int:
    """Return how many CIRs of this size are stored, which is more for exact labels."""
    if np.trace(covariance) < TRAINING.exact_label_std_m**2:
        max_samples, max_values = TRAINING.max_exact_sample_count, TRAINING.max_exact_value_count
    else:
        max_samples, max_values = TRAINING.max_live_sample_count, TRAINING.max_live_value_count
    return min(max_samples, max(max_values // cir.current_a.size, TRAINING.min_buffer_capacity))


def _stack_samples(rows: list[_StoredSample]) -> OpticalSamples | None:
    """Stack the rows that have the most common delays, in order of time."""
    if not rows:
        return None
    delay_keys = [row.delay_s.tobytes() for row in rows]
    delay_s = rows[delay_keys.index(Counter(delay_keys).most_common(1)[0][0])].delay_s
    delays_by_key = {
        delay_key: row.delay_s for delay_key, row in zip(delay_keys, rows, strict=True)
    }
    matching = {
        delay_key
        for delay_key, other_s in delays_by_key.items()
        if are_delays_equal(other_s, delay_s)
    }
    rows = [row for delay_key, row in zip(delay_keys, rows, strict=True) if delay_key in matching]
    rows.sort(key=lambda row: row.time_s)
    names = tuple(dict.fromkeys(name for row in rows for name in row.photodiodes))
    currents = [reorder_channels(row.current_a, row.photodiodes, names) for row in rows]
    return OpticalSamples(
        names,
        delay_s,
        np.array([row.time_s for row in rows]),
        np.array(currents, dtype=np.float32),
        np.array([row.label[0] for row in rows]),
        np.array([row.label[1:] for row in rows]),
    )
