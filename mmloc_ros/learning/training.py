"""The entry points for training nets. torch is imported only when a net is trained."""

from collections.abc import Callable, Sequence

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.resource_errors import translate_resource_errors
from mmloc_ros.learning.config import Hyperparameters, Scaling, TrainingConfig, TrainingResult
from mmloc_ros.learning.net import DenseNet

__all__ = [
    "Hyperparameters",
    "TrainingConfig",
    "TrainingResult",
    "train_dense_net",
    "train_dense_nets",
]

MIN_SAMPLE_COUNT = 10


def train_dense_net(
    inputs: Floats,
    targets: Floats,
    net_settings: Hyperparameters,
    config: TrainingConfig,
    rng: np.random.Generator,
) -> TrainingResult:
    """Train a net from `inputs` (N, F) to `targets` (N, O), both unscaled."""
    return train_dense_nets(inputs, targets, [net_settings], config, rng)[0]


def train_dense_nets(
    inputs: Floats,
    targets: Floats,
    hyperparameters: Sequence[Hyperparameters],
    config: TrainingConfig,
    rng: np.random.Generator,
) -> list[TrainingResult]:
    """Train one net for each of `hyperparameters`, as one batch. Non-finite rows are ignored."""
    fit_nets = _import_fitting()
    is_usable = np.isfinite(inputs).all(axis=1) & np.isfinite(targets).all(axis=1)
    if is_usable.sum() < MIN_SAMPLE_COUNT:
        raise InputError(
            f"a net needs at least {MIN_SAMPLE_COUNT} labelled samples, not {is_usable.sum()}"
        )
    inputs = inputs[is_usable].astype(float)
    targets = targets[is_usable].astype(float)
    offset, matrix = _compute_input_scaling(inputs, config.scaling)
    centre = targets.mean(axis=0)
    scale = float(np.sqrt(targets.var(axis=0).mean())) or 1.0

    def unscale_result(scaled: TrainingResult) -> TrainingResult:
        weights = list(scaled.net.weights)
        biases = list(scaled.net.biases)
        weights[0] = matrix @ weights[0]
        biases[0] = biases[0] - offset @ weights[0]
        weights[-1] = scale * weights[-1]
        biases[-1] = scale * biases[-1] + centre
        net = DenseNet(tuple(weights), tuple(biases), config.activation)
        curves = scale * scaled.training_curve, scale * scaled.validation_curve
        return TrainingResult(
            net, scale * scaled.error, *curves, np.flatnonzero(is_usable)[scaled.validation_rows]
        )

    with translate_resource_errors():
        results = fit_nets(
            (inputs - offset) @ matrix, (targets - centre) / scale, hyperparameters, config, rng
        )
    return [unscale_result(result) for result in results]


def _import_fitting() -> Callable[..., list[TrainingResult]]:
    try:
        # The optimizers import torch._dynamo on first use, which can fail in the same ways.
        import torch._dynamo  # noqa: F401

        from mmloc_ros.learning.fitting import fit_nets
    except Exception as error:  # With too little memory, this import raises errors of any type.
        detail = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise InputError(
            f"training cannot import PyTorch ({detail}); it must be installed, "
            "with enough free memory and space in the temporary directory"
        ) from None
    return fit_nets


def _compute_input_scaling(inputs: Floats, kind: Scaling) -> tuple[Floats, Floats]:
    """Return the offset (F,) and matrix (F, F) that scale inputs: `(inputs - offset) @ matrix`."""
    ones = np.ones(inputs.shape[1])
    if kind == "global":
        return ones * inputs.mean(), np.diag(ones / (inputs.std() or 1.0))
    if kind == "range":
        return ones * inputs.min(), np.diag(ones / (np.ptp(inputs) or 1.0))
    std = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), np.inf)
    return inputs.mean(axis=0), np.diag(1 / std)
