import subprocess
import sys

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.learning.training import (
    Hyperparameters,
    TrainingConfig,
    train_dense_net,
    train_dense_nets,
)


def generate_data(count=600, seed=0):
    """Return small inputs and large targets, both offset from zero, to expose scaling errors."""
    unit = np.random.default_rng(seed).uniform(-1, 1, (count, 2))
    targets = np.stack([np.sin(2 * unit[:, 0]), unit[:, 0] * unit[:, 1]], axis=1)
    return 1e-4 * unit + 1e-4, 10 * targets + 100


def compute_rmse(net, inputs, targets):
    return np.sqrt(np.mean(np.sum((net(inputs) - targets) ** 2, axis=1)))


@pytest.mark.parametrize(
    ("activation", "scaling"),
    [("relu", "feature"), ("selu", "global"), ("relu", "range")],
)
def test_numpy_net_has_the_error_that_training_reported(activation, scaling):
    config = TrainingConfig(activation, scaling, epoch_count=40, batch_size=64, lbfgs_step_count=50)
    result = train_dense_net(
        *generate_data(), Hyperparameters((32,), 0.03), config, np.random.default_rng(0)
    )
    assert result.error < 1.0
    assert compute_rmse(result.net, *generate_data(seed=1)) == pytest.approx(result.error, rel=0.4)


def test_each_net_of_a_batch_has_its_own_size_rate_and_dropout():
    hyperparameters = [
        Hyperparameters((24, 12), 0.02),
        Hyperparameters((9, 5), 1e-5),
        Hyperparameters((24, 12), 0.02, dropout=0.5),
    ]
    good, slow, dropped = train_dense_nets(
        *generate_data(), hyperparameters, TrainingConfig(), np.random.default_rng(0)
    )
    assert (good.net.layer_sizes, slow.net.layer_sizes) == ((2, 24, 12, 2), (2, 9, 5, 2))
    assert 2 * good.error < dropped.error < slow.error
    assert compute_rmse(slow.net, *generate_data(seed=1)) == pytest.approx(slow.error, rel=0.3)


def test_early_stopping_returns_the_best_epoch():
    rng = np.random.default_rng(0)
    inputs, noise = rng.normal(size=(80, 20)), rng.normal(size=(80, 2))
    config = TrainingConfig(epoch_count=500, early_stopping_epochs=10, is_annealed=False)
    result = train_dense_net(inputs, noise, Hyperparameters((64,), 0.01), config, rng)
    assert len(result.validation_curve) == result.validation_curve.argmin() + 11
    assert result.error == pytest.approx(result.validation_curve.min())


def test_l1_shrinks_the_weights():
    def compute_weight_norm(l1):
        config = TrainingConfig(l1_weight=l1, epoch_count=30)
        net = train_dense_net(
            *generate_data(), Hyperparameters((32,), 0.03), config, np.random.default_rng(0)
        ).net
        return np.abs(net.weights[1]).sum()

    assert compute_weight_norm(1e-2) < 0.8 * compute_weight_norm(0.0)


def test_training_is_deterministic_and_ignores_non_finite_rows():
    inputs, targets = generate_data(100)
    with_nan_row = np.vstack([inputs, [np.nan, 0]]), np.vstack([targets, [0, 0]])
    first, second = (
        train_dense_net(
            *data,
            Hyperparameters((8,), dropout=0.1),
            TrainingConfig(epoch_count=3),
            np.random.default_rng(1),
        ).net
        for data in ((inputs, targets), with_nan_row)
    )
    np.testing.assert_array_equal(first(inputs), second(inputs))


def test_too_few_samples_raise_input_error():
    with pytest.raises(InputError, match="at least 10 labelled samples, not 3"):
        train_dense_net(
            *generate_data(3), Hyperparameters((8,)), TrainingConfig(), np.random.default_rng(0)
        )


def test_importing_the_trainer_does_not_import_torch():
    code = "import sys, mmloc_ros.learning.training; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
