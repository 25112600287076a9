"""The configuration and the result of training. This module does not import torch."""

from dataclasses import dataclass
from typing import Literal

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.learning.net import DenseNet

Scaling = Literal["feature", "global", "range"]


@dataclass(frozen=True)
class Hyperparameters:
    """The settings that may differ between the nets of one batch. Their depths must be equal."""

    hidden_sizes: tuple[int, ...]
    learning_rate: float = 3e-3
    dropout: float = 0.0


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that the nets of one batch share.

    `scaling` of the inputs: "feature" standardizes each separately, "global" all with one mean and
    standard deviation, and "range" maps all to 0..1.
    `loss`: "squared" is the mean squared error; "distance" is more robust to outliers.
    `is_annealed` lowers the learning rate to zero over `epoch_count`. Training stops early when the
    validation error has not decreased for `early_stopping_epochs`. `lbfgs_step_count` steps of
    L-BFGS follow.
    """

    activation: Literal["relu", "selu"] = "relu"
    scaling: Scaling = "feature"
    loss: Literal["squared", "distance"] = "squared"
    l1_weight: float = 0.0
    epoch_count: int = 100
    batch_size: int = 128
    is_annealed: bool = True
    early_stopping_epochs: int = 200
    lbfgs_step_count: int = 0
    validation_fraction: float = 0.1
    warmup_fraction: float = 0.05
    """Of an annealed run, over which the learning rate rises from zero."""
    lbfgs_validation_interval: int = 50
    """L-BFGS steps between two evaluations of the validation error."""
    distance_smoothing: float = 1e-2
    """The "distance" loss is quadratic below this, in standard deviations of the targets."""


@dataclass(frozen=True)
class TrainingResult:
    """The net at its lowest validation error, that error, and the learning curves (epochs,).

    Errors are in the targets' unit: the root mean square distance, or under the "distance" loss
    the mean distance. The curves cover Adam's epochs, up to this net's early stop.
    `validation_rows` indexes the samples that were held out.
    """

    net: DenseNet
    error: float
    training_curve: Floats
    validation_curve: Floats
    validation_rows: Ints
