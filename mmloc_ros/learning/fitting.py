"""The optimization loops: Adam with early stopping, then refinement by L-BFGS."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from mmloc_ros.core.arrays import Floats
from mmloc_ros.learning.batched_nets import BatchedNets
from mmloc_ros.learning.config import Hyperparameters, TrainingConfig, TrainingResult
from mmloc_ros.learning.net import DenseNet

type TensorPair = tuple[torch.Tensor, torch.Tensor]


def fit_nets(
    inputs: Floats,
    targets: Floats,
    hyperparameters: Sequence[Hyperparameters],
    config: TrainingConfig,
    rng: np.random.Generator,
) -> list[TrainingResult]:
    """Train on inputs (N, F) and targets (N, O) that are already scaled."""
    torch.set_num_threads(1)
    order = rng.permutation(len(inputs))
    validation_count = max(1, round(config.validation_fraction * len(order)))
    x, y = (torch.tensor(values[order], dtype=torch.float32) for values in (inputs, targets))
    training = (x[validation_count:], y[validation_count:])
    validation = (x[:validation_count], y[:validation_count])
    nets = BatchedNets((x.shape[1], y.shape[1]), hyperparameters, config, rng)
    checkpoint = _Checkpoint(nets, validation)
    curves, epoch_counts = _run_adam(nets, training, checkpoint, config, rng)
    if config.lbfgs_step_count:
        _run_lbfgs(nets, training, checkpoint, config)

    exponent = 0.5 if config.loss == "squared" else 1.0
    results = []
    for net_index, epoch_count in enumerate(epoch_counts):
        weights, biases = nets.extract_net(checkpoint.weights, net_index)
        net = DenseNet(tuple(weights), tuple(biases), config.activation)
        training_curve, validation_curve = curves[:epoch_count, :, net_index].T ** exponent
        error = float(checkpoint.loss[net_index]) ** exponent
        results.append(
            TrainingResult(net, error, training_curve, validation_curve, order[:validation_count])
        )
    return results


class _Checkpoint:
    """Each net's weights at its lowest validation loss so far."""

    def __init__(self, nets: BatchedNets, validation: TensorPair) -> None:
        self._nets = nets
        self._validation = validation
        self.weights = nets.weights.detach()
        self.loss = nets.compute_losses(self.weights, *validation)

    def update_weights(
        self, weights: torch.Tensor, is_running: torch.Tensor | bool = True
    ) -> TensorPair:
        """Store the running nets that improved. Return the losses (M,) and which improved."""
        weights = weights.detach()
        loss = self._nets.compute_losses(weights, *self._validation)
        is_improved = (loss < self.loss) & is_running
        self.weights = torch.where(is_improved[:, None], weights, self.weights)
        self.loss = torch.where(is_improved, loss, self.loss)
        return loss, is_improved


def _run_adam(
    nets: BatchedNets,
    training: TensorPair,
    checkpoint: _Checkpoint,
    config: TrainingConfig,
    rng: np.random.Generator,
) -> tuple[Floats, list[int]]:
    """Return the training and validation losses (epochs, 2, M), and each net's epoch count."""
    inputs, targets = training
    batch_count = math.ceil(len(inputs) / config.batch_size)
    optimizer = torch.optim.Adam([nets.parameters], lr=1.0, eps=1e-12, fused=True)
    epochs_since_best, epoch_counts = torch.zeros(2, len(checkpoint.loss), dtype=torch.int64)
    curves = []
    for epoch in range(config.epoch_count):
        total_loss = torch.zeros(len(checkpoint.loss))
        order = torch.from_numpy(rng.permutation(len(inputs)))
        parts = zip(
            *(values[order].tensor_split(batch_count) for values in (inputs, targets)), strict=True
        )
        for batch, (x, y) in enumerate(parts):
            if config.is_annealed:
                progress = (epoch + (batch + 0.5) / batch_count) / config.epoch_count
                optimizer.param_groups[0]["lr"] = min(
                    progress / config.warmup_fraction, 1 - progress
                )
            weights = nets.weights
            losses = nets.compute_losses(weights, x, y, apply_dropout=True)
            torch.autograd.backward(losses.sum() + nets.compute_penalty(weights))
            optimizer.step()
            nets.parameters.grad = None
            total_loss += losses.detach()
        is_running = epochs_since_best < config.early_stopping_epochs
        loss, is_improved = checkpoint.update_weights(nets.weights, is_running)
        curves.append(torch.stack([total_loss / batch_count, loss]))
        epochs_since_best = torch.where(is_improved, 0, epochs_since_best + 1)
        epoch_counts = torch.where(is_running, epoch_counts + 1, epoch_counts)
        if bool((epochs_since_best >= config.early_stopping_epochs).all()):
            break
    return torch.stack(curves).double().numpy(), epoch_counts.tolist()


def _run_lbfgs(
    nets: BatchedNets, training: TensorPair, checkpoint: _Checkpoint, config: TrainingConfig
) -> None:
    weights = checkpoint.weights.clone().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [weights],
        max_iter=config.lbfgs_validation_interval,
        history_size=20,
        tolerance_change=0,
        tolerance_grad=0,
        line_search_fn="strong_wolfe",
    )
    # L-BFGS ignores curvature below an absolute threshold, so the cost is normalized.
    initial_loss = checkpoint.loss.sum() + 1e-12

    def compute_cost() -> torch.Tensor:
        weights.grad = None
        total_loss = (
            nets.compute_losses(weights, *training).sum() + nets.compute_penalty(weights)
        ) / initial_loss
        torch.autograd.backward(total_loss)
        return total_loss

    for _ in range(math.ceil(config.lbfgs_step_count / config.lbfgs_validation_interval)):
        optimizer.step(compute_cost)  # type: ignore[no-untyped-call]
        checkpoint.update_weights(weights)
