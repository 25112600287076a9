"""The shallow net that regresses a position from one snapshot, with no prior and no map."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.learning.net import DenseNet
from mmloc_ros.learning.training import (
    MIN_SAMPLE_COUNT,
    Hyperparameters,
    TrainingConfig,
    train_dense_net,
)
from mmloc_ros.mmwave.net.config import CONFIG
from mmloc_ros.mmwave.net.harmonic_features import (
    ORDER_COUNT,
    CellClassifier,
    HarmonicEncoder,
    rotate_harmonics,
)
from mmloc_ros.mmwave.sensor.detections import DetectionBatch

_CHUNK_SIZE = 128
"""Snapshots that are processed at once, so that the first layer's scores fit in the cache."""
_MIN_DETECTION_COUNT = 2
"""The heading is unknown, so a single azimuth carries no information about the position."""


@dataclass(frozen=True)
class PositionNet:
    """The first layer, the flat indices of the harmonics that skip it, and the dense layers."""

    encoder: HarmonicEncoder
    cell_classifier: CellClassifier
    skip_feature_indices: Ints
    dense: DenseNet

    def __call__(self, detections: DetectionBatch) -> Floats:
        """Return sensor positions (N, 2); NaN where fewer than two detections have a channel."""
        return self.dense(
            _compute_features(
                detections, self.encoder, self.cell_classifier, self.skip_feature_indices
            )
        )


def train_position_net(
    detections: DetectionBatch, poses: Floats, rng: np.random.Generator
) -> PositionNet:
    """Train a net on snapshots and their sensor poses (N, 3). Rows with NaN poses are ignored."""
    detection_counts = detections.is_valid.sum(axis=(1, 2))
    is_usable = np.isfinite(poses).all(axis=1) & (detection_counts >= _MIN_DETECTION_COUNT)
    detections = detections[is_usable]
    poses = poses[is_usable]
    if len(poses) < MIN_SAMPLE_COUNT:
        raise InputError(
            f"the radio net needs {MIN_SAMPLE_COUNT} labelled snapshots of two or more paths,"
            f" not {len(poses)}"
        )
    encoder = HarmonicEncoder.from_detections(detections)
    classifier, skip_indices = _fit_first_layer(detections, poses, encoder, rng)

    augmented_rows = np.flatnonzero(rng.random(len(poses)) < CONFIG.augmented_fraction)
    augmented = _inject_faults(detections[augmented_rows], rng)
    training_detections = DetectionBatch.concatenate_tables([detections, augmented])
    inputs = _compute_features(training_detections, encoder, classifier, skip_indices)
    targets = np.vstack([poses, poses[augmented_rows]])[:, :2]
    return PositionNet(encoder, classifier, skip_indices, _train_dense_layers(inputs, targets, rng))


def _fit_first_layer(
    detections: DetectionBatch, poses: Floats, encoder: HarmonicEncoder, rng: np.random.Generator
) -> tuple[CellClassifier, Ints]:
    """Return the cell classifier, fitted in closed form, and the skip features' indices."""
    cell_xy, cell_index = _cluster_positions(poses[:, :2], rng)
    sums = np.zeros(
        (len(cell_xy), encoder.channel_indices.max() + 1, ORDER_COUNT), dtype=np.complex64
    )
    snapshot_counts = np.zeros(sums.shape[1])
    for rows in _iterate_chunks(len(poses)):
        harmonics = encoder.compute_harmonics(detections[rows], ORDER_COUNT)
        harmonics = rotate_harmonics(harmonics, poses[rows, 2])
        is_in_cell = cell_index[rows] == np.arange(len(cell_xy))[:, None]
        sums += np.tensordot(is_in_cell, harmonics, axes=1)
        snapshot_counts += (harmonics[:, :, 0].real > 0).sum(axis=0)
    detection_counts = sums[:, :, 0].real.sum(axis=0)
    weight = CONFIG.max_independent_detections * len(poses) / float(detection_counts.sum())
    exponent = CONFIG.likelihood_exponent * min(1.0, weight)
    sums /= np.maximum(np.bincount(cell_index, minlength=len(cell_xy)), 1)[:, None, None]
    classifier = CellClassifier.from_mean_harmonics(cell_xy, sums, exponent)
    return classifier, _select_skip_features(detection_counts / snapshot_counts)


def _train_dense_layers(inputs: Floats, xy: Floats, rng: np.random.Generator) -> DenseNet:
    config = TrainingConfig(
        scaling="global",
        loss="distance",
        epoch_count=int(np.clip(CONFIG.sample_budget / len(inputs), *CONFIG.epoch_count_range)),
        batch_size=CONFIG.batch_size,
        validation_fraction=CONFIG.validation_fraction,
    )
    return train_dense_net(
        inputs, xy, Hyperparameters(CONFIG.hidden_sizes, CONFIG.learning_rate), config, rng
    ).net


def _iterate_chunks(row_count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK_SIZE) for start in range(0, row_count, _CHUNK_SIZE))


def _compute_features(
    detections: DetectionBatch,
    encoder: HarmonicEncoder,
    classifier: CellClassifier,
    skip_indices: Ints,
) -> Floats:
    """Return the dense layers' inputs (N, F); NaN for a snapshot with too few detections."""
    row_count = len(detections.is_valid)
    if row_count > _CHUNK_SIZE:
        chunks = (detections[rows] for rows in _iterate_chunks(row_count))
        return np.concatenate(
            [_compute_features(chunk, encoder, classifier, skip_indices) for chunk in chunks]
        )
    harmonics = encoder.compute_harmonics(detections, classifier.order_count)
    probability, harmonics = classifier(harmonics)
    counts = harmonics[:, :, 0].real
    flat_harmonics = harmonics.reshape(row_count, counts.shape[1] * classifier.order_count)
    skip_features = flat_harmonics.take(skip_indices, axis=1).view(np.float32)
    parts = [np.sqrt(probability), probability @ classifier.xy, counts, skip_features]
    features = np.concatenate(parts, axis=1, dtype=np.float32)
    features[counts.sum(axis=1) < _MIN_DETECTION_COUNT] = np.nan
    return features


def _cluster_positions(xy: Floats, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """Return k-means centres (K, 2) in normalized coordinates, and each sample's cell (N,)."""
    from scipy.cluster.vq import kmeans, vq

    centre = xy.mean(axis=0)
    scale_m = compute_norm(xy - centre).mean() or 1.0
    scaled = (xy - centre) / scale_m
    subset = rng.permutation(scaled)[: 50 * CONFIG.max_cell_count]
    cell_count = int(np.clip(len(xy) // CONFIG.min_samples_per_cell, 1, CONFIG.max_cell_count))
    centres = kmeans(subset, subset[:cell_count], thresh=1e-4)[0]
    return centres, vq(scaled, centres)[0]


def _select_skip_features(mean_detection_counts: Floats) -> Ints:
    """Select each channel's order 1, which describes one detection, and more for several."""
    offsets = np.arange(len(mean_detection_counts)) * ORDER_COUNT
    is_multipath = mean_detection_counts > CONFIG.multipath_detection_count
    higher = offsets[is_multipath] + np.arange(2, CONFIG.max_skip_order + 1)[:, None]
    return np.concatenate([offsets + 1, higher.ravel()[: CONFIG.max_higher_order_skip_count]])


def _inject_faults(detections: DetectionBatch, rng: np.random.Generator) -> DetectionBatch:
    """Give each snapshot either a blocked access point, or missed and false detections."""
    shape = detections.is_valid.shape
    row_count, access_point_count, _ = shape
    has_blockage = (rng.random(row_count) < CONFIG.blockage_probability) & (access_point_count > 1)
    blocked_index = rng.integers(access_point_count, size=(row_count, 1))
    is_blocked = has_blockage[:, None] & (blocked_index == np.arange(access_point_count))
    fault_rate = rng.uniform(0, CONFIG.max_fault_rate, (row_count, 1, 1))
    fault_rate[has_blockage] = 0
    false_rate = np.where(detections.is_valid, CONFIG.replacement_factor, 1) * fault_rate
    is_false = rng.random(shape) < false_rate
    is_kept = detections.is_valid & (rng.random(shape) >= fault_rate)
    is_valid = (is_kept | is_false) & ~is_blocked[..., None]
    azimuth_rad = np.where(is_false, rng.uniform(-np.pi, np.pi, shape), detections.azimuth_rad)
    order = np.argsort(~is_valid, axis=2, kind="stable")
    return replace(
        detections,
        azimuth_rad=np.take_along_axis(azimuth_rad, order, axis=2),
        power_db=np.take_along_axis(detections.power_db, order, axis=2),
        label=np.take_along_axis(detections.label, order, axis=2),
        is_valid=np.take_along_axis(is_valid, order, axis=2),
    )
