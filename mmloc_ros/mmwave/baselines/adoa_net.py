"""The mmWave paper's net, which regresses a position from angle differences of arrival (ADoA)."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import wrap_angle
from mmloc_ros.learning.net import DenseNet
from mmloc_ros.learning.training import Hyperparameters, TrainingConfig, train_dense_nets
from mmloc_ros.mmwave.sensor.detections import MAX_ACCESS_POINTS, NO_LABEL, DetectionBatch

GridPoint = tuple[float, float, float]
"""The paper's hyperparameters: node factor, dropout rate, learning rate."""

NODE_FACTORS = (0.6, 0.7, 0.8)
DROPOUT_RATES = (0.0, 0.05, 0.1)
LEARNING_RATES = tuple(10 ** (tenth / 10) for tenth in range(-40, -19))
TABLE_II: tuple[GridPoint, ...] = tuple(product(NODE_FACTORS, DROPOUT_RATES, LEARNING_RATES))
PAPER_OPTIMUM: GridPoint = (0.7, 0.0, 0.006)
"""The result of the paper's search for JADE's labels at 5 degrees."""
STEP_COUNT = 10_000
"""The number of Adam steps, independent of the sample count."""

_MIN_PATH_COUNT = 3
_MAX_PATH_COUNT = 256
_BATCH_SIZE = 32


@dataclass(frozen=True)
class AngleDifferences:
    """The net's input encoder. Two indices (Na,) identify each path, the reference path first.

    Each difference is wrapped to within pi of its circular mean (Na - 1,), which puts the
    discontinuity where differences are rarest. An undetected path is imputed with its mean.
    """

    access_point_index: Ints
    label_index: Ints
    mean_difference_rad: Floats

    @property
    def path_keys(self) -> Ints:
        """One key (Na,) for each path. Keys depend on MAX_ACCESS_POINTS, so they are not stored."""
        return _compute_path_keys(self.access_point_index, self.label_index)

    @classmethod
    def from_detections(cls, detections: DetectionBatch) -> "AngleDifferences":
        """Fit to labelled paths. The reference is the most coherent of the most frequent paths."""
        keys, counts = np.unique(
            _compute_detection_keys(detections)[_get_labelled_mask(detections)], return_counts=True
        )
        if len(keys) < _MIN_PATH_COUNT:
            raise InputError(
                f"paper-net needs {_MIN_PATH_COUNT} or more labelled paths (the column 'path'), "
                f"and this data has {len(keys)}; the method 'net' needs no labels"
            )
        most_frequent = np.argsort(-counts, kind="stable")[:_MAX_PATH_COUNT]
        phasors = np.nan_to_num(np.exp(1j * _gather_azimuths(detections, keys[most_frequent])))
        correlation = phasors.conj().T @ phasors
        order = np.lexsort((-np.abs(correlation).sum(axis=1), -counts[most_frequent]))
        label_index, access_point_index = np.divmod(keys[most_frequent[order]], MAX_ACCESS_POINTS)
        return cls(access_point_index, label_index, np.angle(correlation[order[0], order[1:]]))

    def __call__(self, detections: DetectionBatch) -> Floats:
        """Return inputs (N, Na - 1); NaN unless the reference and two other paths are detected."""
        azimuth_rad = _gather_azimuths(detections, self.path_keys)
        offset_rad = wrap_angle(azimuth_rad[:, 1:] - azimuth_rad[:, :1] - self.mean_difference_rad)
        has_enough_paths = np.isfinite(offset_rad).sum(axis=1, keepdims=True) >= _MIN_PATH_COUNT - 1
        return np.where(has_enough_paths, np.nan_to_num(offset_rad), np.nan)


@dataclass(frozen=True)
class AdoaNet:
    """The net of the paper's equation 4, with its input encoder."""

    inputs: AngleDifferences
    net: DenseNet

    def __call__(self, detections: DetectionBatch) -> Floats:
        """Return sensor positions (N, 2), NaN where too few paths are detected."""
        return self.net(self.inputs(detections))


def build_hyperparameters(input_count: int, grid_point: GridPoint) -> Hyperparameters:
    """Size the hidden layers as in the paper's Table I."""
    node_factor, dropout, learning_rate = grid_point
    first_size = math.ceil(round(input_count * node_factor, 9))
    return Hyperparameters((first_size, math.ceil(first_size / 2)), learning_rate, dropout)


def build_training_config(sample_count: int, steps: int = STEP_COUNT) -> TrainingConfig:
    """Use ReLU, mean squared error and Adam at a fixed rate, which is all the paper specifies."""
    epochs = math.ceil(steps / math.ceil(max(sample_count, 1) / _BATCH_SIZE))
    return TrainingConfig(
        epoch_count=epochs, batch_size=_BATCH_SIZE, is_annealed=False, early_stopping_epochs=epochs
    )


def search_paper_net(
    detections: DetectionBatch,
    xy: Floats,
    rng: np.random.Generator,
    grid: tuple[GridPoint, ...] = TABLE_II,
    steps: int = STEP_COUNT,
) -> tuple[AdoaNet, Floats]:
    """Train all of `grid` as one batch. Return the best net, and each one's validation RMSE."""
    inputs = AngleDifferences.from_detections(detections)
    hyperparameters = [
        build_hyperparameters(len(inputs.mean_difference_rad), grid_point) for grid_point in grid
    ]
    results = train_dense_nets(
        inputs(detections), xy, hyperparameters, build_training_config(len(xy), steps), rng
    )
    errors_m = np.array([result.error for result in results])
    return AdoaNet(inputs, results[errors_m.argmin()].net), errors_m


def train_adoa_net(
    detections: DetectionBatch, xy: Floats, rng: np.random.Generator, search: bool = True
) -> AdoaNet:
    """Train on labelled paths and positions (N, 2), over Table II or at the paper's optimum."""
    return search_paper_net(detections, xy, rng, TABLE_II if search else (PAPER_OPTIMUM,))[0]


def _get_labelled_mask(detections: DetectionBatch) -> Bools:
    return np.asarray(detections.is_valid & (detections.label != NO_LABEL))


def _compute_detection_keys(detections: DetectionBatch) -> Ints:
    """Return the path key (N, A, P) of each detection."""
    return _compute_path_keys(np.arange(detections.is_valid.shape[1])[:, None], detections.label)


def _compute_path_keys(access_point_index: Ints, label_index: Ints) -> Ints:
    return np.asarray(label_index.astype(int) * MAX_ACCESS_POINTS + access_point_index)


def _gather_azimuths(detections: DetectionBatch, path_keys: Ints) -> Floats:
    """Return each path's azimuth (N, Na); NaN where it is not detected."""
    keys = _compute_detection_keys(detections)
    order = np.argsort(path_keys)
    column = order[np.minimum(np.searchsorted(path_keys, keys, sorter=order), len(path_keys) - 1)]
    is_known = _get_labelled_mask(detections) & (path_keys[column] == keys)
    azimuth_rad = np.full((len(keys), len(path_keys)), np.nan)
    azimuth_rad[is_known.nonzero()[0], column[is_known]] = detections.azimuth_rad[is_known]
    return azimuth_rad
