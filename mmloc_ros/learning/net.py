"""A trained feed-forward net, evaluated with NumPy alone."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats

# The fixed point that keeps a SELU layer's mean at 0 and its variance at 1.
_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


@dataclass(frozen=True)
class DenseNet:
    """Weights (inputs, outputs) and biases (outputs,) of each layer; the last layer is linear.

    `activation` is "relu" or "selu". The scaling of inputs and outputs is part of the weights.
    """

    weights: tuple[Floats, ...]
    biases: tuple[Floats, ...]
    activation: str

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        """The number of inputs, then of units in each layer."""
        return (len(self.weights[0]), *map(len, self.biases))

    def __call__(self, inputs: Floats) -> Floats:
        """Return the outputs (N, O) for `inputs` (N, F)."""
        values: Floats = inputs @ self.weights[0] + self.biases[0]
        for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
            active = np.maximum(values, 0)
            if self.activation == "selu":
                active = _SELU_SCALE * (active + _SELU_ALPHA * np.expm1(values - active))
            values = active @ weights + biases
        return values
