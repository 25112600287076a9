"""Exhausted memory or storage gives one line on standard error, and status 2."""

import resource
import subprocess
import sys

import numpy as np
import pytest

from mmloc_ros.cli.main import main
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.resource_errors import translate_resource_errors
from mmloc_ros.learning.training import Hyperparameters, TrainingConfig, train_dense_net

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    line = f"simulate rectangle3 --out {directory}/csv --format csv --duration 5"
    assert main(line.split()) == 0
    return directory


def run_with_limit(directory, line, limit, byte_count):
    """The one error line of a command that runs under a resource limit."""
    result = subprocess.run(
        [sys.executable, "-B", "-m", "mmloc_ros.cli.main", *line.split()],
        cwd=directory,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(limit, (byte_count, byte_count)),
    )
    assert result.returncode == 2, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert [path.name for path in directory.iterdir()] == ["csv"]
    return result.stderr


@pytest.mark.parametrize("byte_count", [0, 1000])
@pytest.mark.parametrize("line", ["info csv", "convert csv --out bag"])
def test_full_temporary_directory_is_reported(directory, line, byte_count):
    error = run_with_limit(directory, line, resource.RLIMIT_FSIZE, byte_count)
    assert "temporary directory" in error


def test_insufficient_memory_to_import_pytorch_is_reported(directory):
    line = "train csv --labels truth --out model"
    assert "memory" in run_with_limit(directory, line, resource.RLIMIT_AS, 600 * 10**6)


def test_failed_pytorch_allocation_is_reported(monkeypatch):
    import torch

    monkeypatch.setattr(torch, "tensor", lambda *_, **__: torch.empty(2**58))
    values = np.zeros((20, 2))
    with pytest.raises(InputError, match=r"out of memory .*allocate memory"):
        train_dense_net(
            values, values, Hyperparameters((4,), 0.01), TrainingConfig(), np.random.default_rng(0)
        )


def test_other_runtime_errors_propagate():
    with pytest.raises(RuntimeError, match="shape mismatch"), translate_resource_errors():
        raise RuntimeError("shape mismatch")
