"""One experiment of the optical paper: a room, its CIRs, and each method's errors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mmloc_ros.channel.optical import OpticalRoom
from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.core.site import Optics, Site
from mmloc_ros.learning.config import Scaling
from mmloc_ros.learning.training import TrainingConfig, train_dense_net
from mmloc_ros.optical.estimator import OpticalEstimator
from mmloc_ros.optical.model import OpticalSamples, train_optical_model
from mmloc_ros.optical.nets import HYPERPARAMETERS, L1_WEIGHT, build_training_config
from mmloc_ros.optical.trilateration import create_nominal_ranging, solve_linear_trilateration
from mmloc_ros.report.bounds import compute_rmse_m, optical_bound
from mmloc_ros.sim.free_space import sample_free_points
from mmloc_ros.sim.optical_sensor import OpticalSensor
from mmloc_ros.sim.sites import name_devices, named_site

DC_MSPS = 20
_WALL_MARGIN_M = 0.5
"""The paper excludes positions closer to a wall than this."""
_CALIBRATION_SAMPLE_COUNT = 300
_CONSTANT_LEARNING_RATE = 1e-3
_PHOTODIODES = {1: [(0.9, 1.8)], 3: [(1.0, 1.6), (3.9, 0.9), (2.8, 4.2)]}


class Condition(NamedTuple):
    """The parameters that vary between experiments."""

    photodiodes: int
    rate_msps: int = 500
    width_ns: float = 10.0
    energy_uj: float = 10.0
    scaling: Scaling = "global"

    @property
    def site(self) -> Site:
        """The paper's room, with these photodiodes and this pulse."""
        optics = Optics(pulse_width_ns=self.width_ns, pulse_energy_j=1e-6 * self.energy_uj)
        site = replace(named_site("optical"), optical=optics)
        positions = _PHOTODIODES.get(self.photodiodes)
        return (
            replace(site, photodiodes=name_devices("pd", np.array(positions)))
            if positions
            else site
        )


def run_trial(
    condition: Condition, sample_count: int, epoch_count: int, test_count: int, seed: int
) -> dict[str, Floats]:
    """The errors (test_count,) in metres of each method, NaN for no estimate, and the bound."""
    condition = Condition(*condition)
    rng = np.random.default_rng(seed)
    site = condition.site
    rate_hz = 1e6 * condition.rate_msps
    delay_s, xy, current_a = _simulate_samples(condition, sample_count + test_count, rng)
    inputs = current_a.reshape(len(xy), -1)
    truth = xy[sample_count:]
    recipe = TrainingConfig("selu", condition.scaling, l1_weight=L1_WEIGHT, epoch_count=epoch_count)
    net = train_dense_net(
        inputs[:sample_count], xy[:sample_count], HYPERPARAMETERS, recipe, rng
    ).net
    errors = {"net": compute_norm(net(inputs[sample_count:]) - truth)}
    errors["bound"] = compute_rmse_m(optical_bound(site, truth, rate_hz))
    if condition.rate_msps == DC_MSPS:
        room = OpticalRoom(site)
        estimated_xy = solve_linear_trilateration(
            room, create_nominal_ranging(room), inputs[sample_count:]
        )
        errors["trilateration"] = compute_norm(estimated_xy - truth)

    labelled = OpticalSamples(
        tuple(site.photodiodes),
        delay_s,
        np.arange(float(_CALIBRATION_SAMPLE_COUNT)),
        current_a[:_CALIBRATION_SAMPLE_COUNT],
        xy[:_CALIBRATION_SAMPLE_COUNT],
        np.zeros((_CALIBRATION_SAMPLE_COUNT, 2, 2)),  # The labels are exact.
    )
    model = train_optical_model(site, labelled, rng, "optical-ml")
    estimator = OpticalEstimator(site, model, "optical-ml")
    fixes = map(estimator.estimate_position, current_a[sample_count:])
    errors["ours"] = compute_norm(
        np.array([fix.xy[0] if fix else [np.nan] * 2 for fix in fixes]) - truth
    )
    return errors


def run_full_training(
    condition: Condition, sample_count: int, test_count: int, seed: int
) -> dict[str, Floats]:
    """The net's errors (test_count,) when trained as by `mmloc train`: longer, with L-BFGS."""
    condition = Condition(*condition)
    rng = np.random.default_rng(seed)
    _, xy, current_a = _simulate_samples(condition, sample_count + test_count, rng)
    inputs = current_a.reshape(len(xy), -1)
    net = train_dense_net(
        inputs[:sample_count],
        xy[:sample_count],
        HYPERPARAMETERS,
        build_training_config(sample_count, True),
        rng,
    ).net
    return {"net": compute_norm(net(inputs[sample_count:]) - xy[sample_count:])}


def compute_learning_curves(
    condition: Condition, sample_count: int, epoch_count: int, seed: int
) -> dict[str, Floats]:
    """Learning curves at a constant learning rate, with early stopping after 200 epochs."""
    condition = Condition(*condition)
    rng = np.random.default_rng(seed)
    _, xy, current_a = _simulate_samples(condition, sample_count, rng)
    recipe = TrainingConfig(
        "selu",
        "global",
        l1_weight=L1_WEIGHT,
        epoch_count=epoch_count,
        is_annealed=False,
        early_stopping_epochs=200,
    )
    design = replace(HYPERPARAMETERS, learning_rate=_CONSTANT_LEARNING_RATE)
    trained = train_dense_net(current_a.reshape(sample_count, -1), xy, design, recipe, rng)
    return {"training": trained.training_curve, "validation": trained.validation_curve}


def _simulate_samples(
    condition: Condition, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Delays (S,), positions (count, 2) and CIRs (count, Q, S), with uniform reflectivity."""
    site = condition.site
    rate_hz = 1e6 * condition.rate_msps
    sensor = OpticalSensor(
        site, rng, sampling_rate_hz=rate_hz, reflectivity_spread=0, element_m=0.08
    )
    xy = sample_free_points(site, count, rng, _WALL_MARGIN_M)
    return sensor.delay_s, xy, sensor.sample_currents(xy)
