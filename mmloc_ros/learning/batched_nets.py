"""Many nets in one torch tensor, so that a step of all costs little more than a step of one."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from mmloc_ros.core.arrays import Floats
from mmloc_ros.learning.config import Hyperparameters, TrainingConfig


class BatchedNets:
    """M nets, zero-padded to the widest, one in each row of `parameters` (M, P).

    Adam's step is invariant to the gradient's scale. The weights are therefore `parameters` times
    each net's learning rate, and one optimizer at rate 1 trains each net at its own rate.
    """

    def __init__(
        self,
        sizes: tuple[int, int],
        hyperparameters: Sequence[Hyperparameters],
        config: TrainingConfig,
        rng: np.random.Generator,
    ) -> None:
        self._config = config
        self._sizes = np.array(
            [(sizes[0], *net_settings.hidden_sizes, sizes[1]) for net_settings in hyperparameters]
        )
        self._shapes = [
            (int(units), int(columns))
            for inputs, units in pairwise(self._sizes.max(axis=0))
            for columns in (inputs, 1)
        ]
        self._dropout = torch.tensor([net_settings.dropout for net_settings in hyperparameters])[
            :, None, None
        ]
        self._has_dropout = any(net_settings.dropout for net_settings in hyperparameters)
        self._generator = torch.Generator().manual_seed(int(rng.integers(2**62)))

        parameter_count = sum(units * columns for units, columns in self._shapes)
        initial, self._scale, self._is_weight = torch.zeros(
            3, len(hyperparameters), parameter_count
        )
        gain = 2.0 if config.activation == "relu" else 1.0
        for net_index, net_settings in enumerate(hyperparameters):
            for weights, _ in self._get_net_layers(initial, net_index):
                std = np.sqrt(gain / weights.shape[1]) / net_settings.learning_rate
                weights[:] = std * torch.randn(weights.shape, generator=self._generator)
            for weights, biases in self._get_net_layers(self._scale, net_index):
                weights[:] = biases[:] = net_settings.learning_rate
            for weights, _ in self._get_net_layers(self._is_weight, net_index):
                weights[:] = 1
        self.parameters = initial.clone().requires_grad_()

    @property
    def weights(self) -> torch.Tensor:
        """All weights and biases (M, P)."""
        return torch.mul(self.parameters, self._scale)

    def compute_losses(
        self,
        weights: torch.Tensor,
        inputs: torch.Tensor,
        targets: torch.Tensor,
        apply_dropout: bool = False,
    ) -> torch.Tensor:
        """Return each net's loss (M,) on `inputs` (N, F) and `targets` (N, O)."""
        activate = torch.relu if self._config.activation == "relu" else torch.selu
        *hidden, (last_weights, last_biases) = self._split_layers(weights)
        values = inputs.T.expand(len(weights), -1, -1)
        for layer_weights, biases in hidden:
            values = activate(torch.baddbmm(biases, layer_weights, values))
            if apply_dropout and self._has_dropout:
                is_kept = torch.rand(values.shape[1:], generator=self._generator) >= self._dropout
                values = torch.where(is_kept, values * (1 / (1 - self._dropout)), 0.0)
        squared = (torch.baddbmm(last_biases, last_weights, values) - targets.T).square().sum(dim=1)
        if self._config.loss == "distance":
            return (squared + self._config.distance_smoothing**2).sqrt().mean(dim=1)
        return squared.mean(dim=1)

    def compute_penalty(self, weights: torch.Tensor) -> torch.Tensor | float:
        """Return the L1 penalty, summed over the nets."""
        l1 = self._config.l1_weight
        return l1 * (weights.abs() * self._is_weight[: len(weights)]).sum() if l1 else 0.0

    def extract_net(
        self, weights: torch.Tensor, net_index: int
    ) -> tuple[list[Floats], list[Floats]]:
        """Return one net's weights (inputs, units) and biases (units,), without the padding."""
        layers = self._get_net_layers(weights.detach().double(), net_index)
        matrices = [matrix.T.numpy().copy() for matrix, _ in layers]
        return matrices, [bias[:, 0].numpy().copy() for _, bias in layers]

    def _split_layers(self, flat: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Return views of each layer's weights (M, units, inputs) and biases (M, units, 1)."""
        parts = torch.split(flat, [units * columns for units, columns in self._shapes], dim=1)
        views = [part.view(-1, *shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return list(zip(views[::2], views[1::2], strict=True))

    def _get_net_layers(
        self, flat: torch.Tensor, net_index: int
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        layers = zip(self._split_layers(flat), pairwise(self._sizes[net_index]), strict=True)
        return [
            (matrix[net_index, :units, :inputs], bias[net_index, :units])
            for (matrix, bias), (inputs, units) in layers
        ]
