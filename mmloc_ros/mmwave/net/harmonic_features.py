"""The position net's first layer, which removes the heading without data association.

Detections are binned into channels: one for each path label, and for each access point one for its
strongest unlabelled detection and one for the others. A channel's circular harmonics are invariant
to the order of its detections, and their size to the number. Each unit of the layer represents a
cell of the floor, and its weights are the harmonics of the log density of detections there. Their
product with the input, evaluated over a grid of headings, is the log likelihood of that cell and
heading, and a softmax estimates both.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.mmwave.net.config import CONFIG
from mmloc_ros.mmwave.sensor.detections import DetectionBatch

Harmonics = NDArray[np.complex64]

# These two apply to training only: a trained net carries its own values.
ORDER_COUNT = 13
"""Order 0 counts detections. Order 12 matches the angular blur of a cell and a real receiver."""
HEADING_COUNT = 40

_UNUSED = -1
_DENSITY_GRID_SIZE = 64
_MIN_LOG_PROBABILITY = -30


@dataclass(frozen=True)
class HarmonicEncoder:
    """The channel index of each (access point, slot), or -1.

    Slot 0 is any detection, 1 the strongest, and 2 + l a detection with label l. The last row and
    column are -1, and catch access points and labels that did not occur in training.
    """

    channel_indices: Ints

    @classmethod
    def from_detections(cls, detections: DetectionBatch) -> "HarmonicEncoder":
        """Assign a channel to each slot that occurs often enough in the training detections."""
        _, access_point, rank = detections.is_valid.nonzero()
        label = detections.label[detections.is_valid]
        counts = np.zeros((detections.is_valid.shape[1] + 1, label.max(initial=-1) + 4), dtype=int)
        np.add.at(counts, (access_point[label >= 0], label[label >= 0] + 2), 1)
        top_counts = np.sort(counts, axis=None)[::-1][: CONFIG.max_label_count]
        count_threshold = max(CONFIG.min_channel_fraction * len(detections), top_counts[-1])
        lacks_label_channel = (
            counts[access_point, np.where(label >= 0, label + 2, 0)] <= count_threshold
        )
        is_strongest = (rank == 0) & np.isfinite(detections.power_db[detections.is_valid])
        counts[counts <= count_threshold] = 0
        np.add.at(
            counts,
            (access_point[lacks_label_channel], is_strongest[lacks_label_channel].astype(int)),
            1,
        )
        is_used = counts > CONFIG.min_channel_fraction * len(detections)
        return cls(np.where(is_used, is_used.cumsum().reshape(is_used.shape) - 1, _UNUSED))

    def compute_harmonics(self, detections: DetectionBatch, order_count: int) -> Harmonics:
        """Sum exp(i order azimuth) over each channel's detections, to shape (N, C, orders)."""
        table = self.channel_indices
        channel_count = int(table.max()) + 1
        valid_indices = detections.is_valid.nonzero()
        row, access_point, rank = valid_indices
        access_point = np.minimum(access_point, len(table) - 1)
        label = detections.label[valid_indices]
        label_channel = table[
            access_point, np.where(label < 0, -1, np.minimum(label + 2, table.shape[1] - 1))
        ]
        is_strongest = (rank == 0) & np.isfinite(detections.power_db[valid_indices])
        channel = np.where(
            label_channel == _UNUSED, table[access_point, is_strongest.view(np.int8)], label_channel
        )
        azimuth_rad = detections.azimuth_rad[valid_indices].astype(np.float32)
        orders, phases_rad = _tabulate_harmonic_terms(order_count)
        terms = np.cos(azimuth_rad[:, None] * orders - phases_rad)
        # Detections with no channel accumulate in an extra first channel, which is dropped.
        index = ((row * (channel_count + 1) + channel + 1) * len(orders))[:, None] + np.arange(
            len(orders)
        )
        shape = (len(detections.is_valid), channel_count + 1, len(orders))
        sums = np.bincount(index.ravel(), terms.ravel(), shape[0] * shape[1] * shape[2])
        return sums.reshape(shape)[:, 1:].astype(np.float32).view(np.complex64)


@dataclass(frozen=True)
class CellClassifier:
    """Cell centres (K, 2) in any unit, complex weights (orders, C, K) as float pairs, biases (K,).

    `heading_count` is the size of the heading grid that the later layers were trained with.
    """

    xy: Floats
    weights: Floats
    biases: Floats
    heading_count: int

    @property
    def order_count(self) -> int:
        """The number of harmonic orders, order 0 included."""
        return len(self.weights)

    @classmethod
    def from_mean_harmonics(
        cls, xy: Floats, means: Harmonics, likelihood_exponent: float
    ) -> "CellClassifier":
        """Compute the weights from each cell's mean harmonics (K, C, orders) in the map frame."""
        orders = np.arange(means.shape[2], dtype=np.float32)
        # The window suppresses the ringing of a density that is truncated at the last order.
        window = np.exp(-0.5 * (1.5 * orders / orders[-1]) ** 2)
        density = np.fft.irfft(means.conj() * window, _DENSITY_GRID_SIZE, norm="forward")
        log_density = np.log(np.maximum(density, 0) + CONFIG.clutter_density)
        weights = np.fft.rfft(log_density, norm="forward")[..., : len(orders)]
        weights *= likelihood_exponent * np.where(orders > 0, 2, 1)
        biases = -likelihood_exponent * means[..., 0].real.sum(axis=1)
        packed = np.ascontiguousarray(weights.T, dtype=np.complex64).view(np.float32)
        return cls(xy, packed, biases.astype(np.float32), HEADING_COUNT)

    def __call__(self, harmonics: Harmonics) -> tuple[Floats, Harmonics]:
        """Return the cell probabilities (N, K), and the harmonics rotated into the map frame."""
        # Starting the heading grid at a data-derived direction makes it rotation-equivariant.
        reference_rad = np.angle(harmonics[:, :, 1].sum(axis=1))
        harmonics = rotate_harmonics(harmonics, -reference_rad)
        weights = np.asarray(self.weights, dtype=np.float32).view(np.complex64)
        series = (harmonics.transpose(2, 0, 1) @ weights).transpose(1, 2, 0).copy()
        series[:, :, 0] += self.biases
        rotations = _tabulate_rotations(self.heading_count, self.order_count)
        score = rotations.view(np.float32) @ series.view(np.float32).transpose(0, 2, 1)
        score -= score.max(axis=(1, 2), keepdims=True)
        joint_probability = np.exp(np.maximum(score, _MIN_LOG_PROBABILITY, out=score), out=score)
        cell_probability = joint_probability.sum(axis=1)
        heading_rad = -np.angle(joint_probability.sum(axis=2) @ rotations[:, 1])
        cell_probability = cell_probability / cell_probability.sum(axis=1, keepdims=True)
        return cell_probability, rotate_harmonics(harmonics, heading_rad)


def rotate_harmonics(harmonics: Harmonics, angle_rad: Floats) -> Harmonics:
    """Return the harmonics (N, C, orders) after adding `angle_rad` (N,) to every azimuth."""
    orders = np.arange(harmonics.shape[2], dtype=np.float32)
    phasors = np.exp(1j * angle_rad[:, None, None] * orders).astype(np.complex64, copy=False)
    return np.asarray(harmonics * phasors)


@functools.cache
def _tabulate_harmonic_terms(order_count: int) -> tuple[Floats, Floats]:
    """Orders and phases (2 * order_count,) for which cos(order * x - phase) is cos, sin, cos..."""
    orders = np.arange(order_count, dtype=np.float32).repeat(2)
    return orders, np.tile(np.array([0, np.pi / 2], dtype=np.float32), order_count)


@functools.cache
def _tabulate_rotations(heading_count: int, order_count: int) -> Harmonics:
    """exp(-i order heading), of shape (heading_count, order_count), on a uniform heading grid."""
    headings_rad = np.linspace(0, 2 * np.pi, heading_count, endpoint=False)
    orders = np.arange(order_count, dtype=np.float32)
    return np.asarray(np.exp(-1j * headings_rad[:, None] * orders), dtype=np.complex64)
