from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.channel.optical_pulse import compute_sample_delays
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.site import Site
from mmloc_ros.optical.calibration import create_prior_calibration
from mmloc_ros.optical.response import CirModel
from mmloc_ros.optical.response_table import get_response_table
from mmloc_ros.sim.free_space import sample_free_points
from mmloc_ros.sim.optical_sensor import OpticalSensor
from mmloc_ros.sim.sites import named_site

BOX = named_site("optical")
SLANTED = replace(
    BOX, outline=np.array([[0, 0], [5, -0.5], [5.5, 2.5], [3, 2.8], [2.6, 5], [0, 4.5]])
)


@pytest.mark.parametrize("rate_hz", [500e6, 50e6, 20e6])
@pytest.mark.parametrize("site", [BOX, SLANTED], ids=["box", "slanted"])
def test_table_matches_simulation_with_finer_wall_elements(site, rate_hz):
    rng = np.random.default_rng(0)
    options = {"sampling_rate_hz": rate_hz, "gain_spread": 0.3, "timing_offset_s": 2e-9}
    sensor, xy = (
        OpticalSensor(site, rng, element_m=0.04, **options),
        sample_free_points(site, 60, rng),
    )
    calibration = replace(
        create_prior_calibration(get_response_table(site), sensor.delay_s, is_leading_edge=False),
        reflectivity=sensor.reflectivity,
        log_gain=np.log(sensor.gain),
        time_offset_s=np.full(2, 2e-9),
    )
    predicted = CirModel(get_response_table(site), calibration, sensor.delay_s).predict(xy)[:, :, 0]
    expected = sensor.compute_mean_currents(xy)
    relative_errors = np.abs(predicted - expected).max(axis=(1, 2)) / expected.max(axis=(1, 2))
    assert np.median(relative_errors) < 1e-3
    assert relative_errors.max() < 1e-2


@pytest.mark.parametrize("rate_hz", [500e6, 20e6])
def test_derivatives_match_finite_differences(rate_hz):
    table, delay_s = get_response_table(BOX), compute_sample_delays(rate_hz)
    prior = create_prior_calibration(table, delay_s, is_leading_edge=False)
    calibration = prior.apply_step(
        np.random.default_rng(1).normal(size=prior.covariance_sqrt.shape[1])
    )
    xy = sample_free_points(BOX, 5, np.random.default_rng(0))

    def predict_currents(step):
        shifted = CirModel(table, calibration.apply_step(step[2:]), delay_s)
        return shifted.predict(xy + step[:2])[:, :, 0]

    rows = CirModel(table, calibration, delay_s).predict(xy)
    for k, step in enumerate(0.003 * np.eye(rows.shape[2] - 1), start=1):
        numeric = (predict_currents(step) - predict_currents(-step)) / 0.006
        np.testing.assert_allclose(rows[:, :, k], numeric, atol=0.01 * np.abs(numeric).max())


def test_many_walls_share_a_bounded_number_of_reflectivities():
    angle_rad = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    circle = 1.5 * np.column_stack([np.cos(angle_rad), np.sin(angle_rad)])
    assert (
        get_response_table(Site(circle, photodiodes={"pd": np.array([0.5, 0.0])})).group_count == 12
    )


def test_site_too_large_for_a_table_raises_input_error():
    hall = Site(40 * BOX.outline, photodiodes={f"pd{n}": np.full(2, 4.0 * n) for n in range(50)})
    with pytest.raises(InputError, match="50 photodiodes over 40000 square metres"):
        get_response_table(hall)
