"""`optical-net` and `rss-net`: nets that regress a position from CIR samples or DC strengths.

A net returns a position for any input. For novelty detection, a kernel regression from position
back to input is stored with it, and a fix is accepted only if that reconstructs the input.
"""

import math
from dataclasses import dataclass

import numpy as np

from mmloc_ros.channel.optical_pulse import compute_dc_strength_a
from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.learning.net import DenseNet
from mmloc_ros.learning.training import Hyperparameters, TrainingConfig, train_dense_net
from mmloc_ros.optical.config import TRAINING
from mmloc_ros.optical.noise import get_valid_channel_mask
from mmloc_ros.optical.samples import OpticalSamples

HYPERPARAMETERS = Hyperparameters((128,), learning_rate=0.01)
L1_WEIGHT = 1e-7


@dataclass(frozen=True)
class OpticalNet:
    """A net on the photodiodes in `photodiode_mask` (Q,), with its novelty detector.

    Gaussian kernels at `kernel_centres` (M, 2), times `reconstruction_weights` (M, F), give the
    expected input. `novelty_threshold` is the 95% quantile of the reconstruction error, and
    `error_variance` (M,) the variance of the net's error along one axis near each centre.
    """

    source: str
    photodiode_mask: Bools
    net: DenseNet
    compression_scale_a: float
    kernel_centres: Floats
    kernel_width_m: float
    reconstruction_weights: Floats
    novelty_threshold: float
    error_variance: Floats

    def estimate_position(self, delay_s: Floats, current_a: Floats) -> PositionFix | None:
        """Return the fix for one CIR (Q, S); None for a faulty photodiode or a novel input."""
        if not _has_all_channels(current_a[self.photodiode_mask]):
            return None
        inputs = _build_inputs(self.source, delay_s, current_a[None, self.photodiode_mask])
        xy = self.net(inputs)
        kernels = _evaluate_kernels(xy, self.kernel_centres, self.kernel_width_m)
        novelty = (
            _compute_reconstruction_error(
                inputs, self.compression_scale_a, kernels @ self.reconstruction_weights
            )[0]
            / self.novelty_threshold
        )
        if not novelty < TRAINING.max_novelty:
            return None
        variance = np.average(self.error_variance, weights=kernels[0] + 1e-9) * max(novelty, 1) ** 2
        return PositionFix(xy, variance * np.eye(2)[None], np.zeros(1), self.source)


def build_training_config(count: int, is_thorough: bool) -> TrainingConfig:
    """Return the paper's training, then L-BFGS: about 1 s, or up to 30 s with `is_thorough`."""
    if is_thorough:
        epochs = min(math.ceil(3_000_000 / count), 2000)
        lbfgs_step_count = min(2500, 20_000_000 // count)
    else:
        epochs = min(math.ceil(200_000 / count), 600)
        lbfgs_step_count = min(400, 800_000 // count)
    return TrainingConfig(
        "selu", "global", l1_weight=L1_WEIGHT, epoch_count=epochs, lbfgs_step_count=lbfgs_step_count
    )


def train_optical_net(
    source: str, samples: OpticalSamples, is_thorough: bool, rng: np.random.Generator
) -> OpticalNet | None:
    """Train the net for the method `source` on the labelled samples; None if they are too few."""
    samples = samples[samples.has_label]
    mask = get_valid_channel_mask(samples.current_a).sum(axis=0) > len(samples) / 4
    if mask.sum() < (3 if source == "rss-net" or len(samples.delay_s) == 1 else 1):
        return None
    samples = samples[_has_all_channels(samples.current_a[:, mask])]
    if len(samples) < TRAINING.min_net_sample_count:
        return None
    inputs = _build_inputs(source, samples.delay_s, samples.current_a[:, mask])
    xy = samples.xy
    result = train_dense_net(
        inputs, xy, HYPERPARAMETERS, build_training_config(len(xy), is_thorough), rng
    )
    is_validation = np.isin(np.arange(len(xy)), result.validation_rows)
    predicted_xy = result.net(inputs)

    centres, gap_m = _sample_farthest_points(xy, min(TRAINING.max_kernel_count, len(xy) // 3))
    width_m = TRAINING.kernel_width_factor * gap_m
    scale_a = TRAINING.compression_fraction * float(np.median(inputs.max(axis=1)))
    training_kernels = _evaluate_kernels(xy[~is_validation], centres, width_m)
    normal = training_kernels.T @ training_kernels + 1e-4 * np.eye(len(centres))
    weights = np.linalg.solve(
        normal, training_kernels.T @ np.arcsinh(inputs[~is_validation] / scale_a)
    )
    errors = _compute_reconstruction_error(
        inputs, scale_a, _evaluate_kernels(predicted_xy, centres, width_m) @ weights
    )
    threshold = max(
        1e-6, *(float(np.quantile(subset, 0.95)) for subset in (errors[is_validation], errors))
    )

    variance = _estimate_error_variance(
        samples, predicted_xy, is_validation, _evaluate_kernels(xy, centres, width_m)
    )
    return OpticalNet(
        source, mask, result.net, scale_a, centres, width_m, weights, threshold, variance
    )


def _estimate_error_variance(
    samples: OpticalSamples, predicted_xy: Floats, is_validation: Bools, kernels: Floats
) -> Floats:
    """Return the variance (M,) of the net's error along one axis near each kernel centre.

    All samples give its spatial distribution, and only the validation samples give its scale.
    """
    squared = ((predicted_xy - samples.xy) ** 2).sum(axis=1) / 2
    relative = squared @ kernels / kernels.sum(axis=0) / max(squared.mean(), 1e-18)
    variance = max(squared[is_validation].mean(), squared.mean()) * (relative + 0.5)
    variance += np.trace(samples.covariance, axis1=1, axis2=2) / 2 @ kernels / kernels.sum(axis=0)
    return np.asarray(variance + 1e-8)


def _has_all_channels(current_a: Floats) -> Bools:
    """Whether all photodiodes of CIRs (..., Q, S) are valid. A dark one may read below zero."""
    is_dark = (current_a < 0).all(axis=-1) & np.isfinite(current_a).all(axis=-1)
    return np.asarray((get_valid_channel_mask(current_a) | is_dark).all(axis=-1))


def _build_inputs(source: str, delay_s: Floats, current_a: Floats) -> Floats:
    """Return the net's inputs (N, F) for CIRs (N, Q, S)."""
    if source == "rss-net":
        return compute_dc_strength_a(delay_s, current_a)
    return current_a.reshape(len(current_a), -1)


def _evaluate_kernels(xy: Floats, centres: Floats, width_m: float) -> Floats:
    return np.asarray(np.exp(-0.5 * (compute_norm(xy[:, None] - centres) / width_m) ** 2))


def _compute_reconstruction_error(inputs: Floats, scale_a: float, expected: Floats) -> Floats:
    """Return the relative distance (N,) of the compressed `inputs` (N, F) from `expected`."""
    compressed = np.arcsinh(inputs / scale_a)
    return np.asarray(
        np.linalg.norm(compressed - expected, axis=1) / np.linalg.norm(compressed, axis=1)
    )


def _sample_farthest_points(xy: Floats, count: int) -> tuple[Floats, float]:
    """Select `count` points by farthest-point sampling. Also return the largest remaining gap."""
    indices = [0]
    gaps_m = compute_norm(xy - xy[0])
    while len(indices) < count:
        indices.append(int(gaps_m.argmax()))
        gaps_m = np.minimum(gaps_m, compute_norm(xy - xy[indices[-1]]))
    return xy[indices], max(float(gaps_m.max()), 0.05)
