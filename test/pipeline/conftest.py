import numpy as np
import pytest

from mmloc_ros.core.settings import Settings
from mmloc_ros.pipeline.offline import localize, train
from mmloc_ros.report.metrics import compare
from mmloc_ros.sim.rooms import random_room
from mmloc_ros.sim.settings import parse_sim_settings
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import simulate


@pytest.fixture(scope="session")
def simulate_drive():
    """Simulates an mmWave recording. `site` is a built-in site's name or a random room's seed."""

    def create_recording(site="lroom", duration_s=60, seed=0, **values):
        site = (
            named_site(site) if isinstance(site, str) else random_room(np.random.default_rng(site))
        )
        return simulate(site, parse_sim_settings({"sensors": "mmwave", **values}), duration_s, seed)

    return create_recording


@pytest.fixture(scope="session")
def compute_errors():
    """Localizes a recording, and compares the estimates with its ground truth."""

    def compare_with_truth(
        recording, model=None, method="jade", mode="live", after_s=0.0, align="none"
    ):
        estimates = localize(recording, model, Settings(method), mode)
        return compare(estimates, recording.truth, align, after_s)

    return compare_with_truth


@pytest.fixture(scope="session")
def lroom_model(simulate_drive):
    return train([simulate_drive(duration_s=200, seed=50)])


@pytest.fixture(scope="session")
def rectangle_model(simulate_drive):
    """A map of rectangle4 from unlabelled paths, with no net."""
    return train([simulate_drive("rectangle4", radio="paths")], Settings("jade"))
