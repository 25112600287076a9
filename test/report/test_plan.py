from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.site import Site
from mmloc_ros.report.bounds import optical_bound, optical_confusion, radio_confusion
from mmloc_ros.report.plan import plot_placement
from mmloc_ros.sim.free_space import sample_free_points
from mmloc_ros.sim.optical_sensor import OpticalSensor
from mmloc_ros.sim.sites import name_devices, named_site

OFFICE = named_site("office")


def test_optical_bound_matches_the_simulators_numerical_jacobian():
    sensor = OpticalSensor(OFFICE, np.random.default_rng(0), reflectivity_spread=0)
    xy = np.array([[2.0, 3.5], [4.0, 2.0]])
    differences = [
        sensor.compute_mean_currents(xy + step) - sensor.compute_mean_currents(xy - step)
        for step in 0.01 * np.eye(2)
    ]
    jacobian = np.stack(differences, axis=-1).reshape(2, -1, 2) / 0.02 / sensor.noise_a
    expected = np.linalg.inv(jacobian.swapaxes(1, 2) @ jacobian)
    np.testing.assert_allclose(optical_bound(OFFICE, xy, 500e6), expected, rtol=0.03)


def test_symmetric_placements_are_ambiguous_and_others_are_not():
    xy = sample_free_points(OFFICE, 100, np.random.default_rng(0))
    on_symmetry_axis = replace(
        OFFICE, photodiodes=name_devices("pd", np.array([[1, 2.5], [4, 2.5]]))
    )
    assert np.median(optical_confusion(on_symmetry_axis, xy, 500e6)) > 0.4
    assert np.median(optical_confusion(OFFICE, xy, 500e6)) < 1e-3

    xy = np.concatenate([xy, 5 - xy])
    central = replace(OFFICE, access_points={"ap": np.array([2.5, 2.5])})
    assert np.median(radio_confusion(central, xy, np.radians(5))) > 0.4
    assert np.median(radio_confusion(OFFICE, xy, np.radians(5))) < 1e-2


def test_plan_plots_each_sensor_and_reports_the_weak_fraction(tmp_path):
    lines = plot_placement(
        replace(OFFICE, access_points={"ap": np.ones(2)}, outline=None), tmp_path / "p.png"
    )
    mmwave_line, optical_line = lines.splitlines()
    assert "bound none" in mmwave_line and "on 100% of the floor" in mmwave_line
    assert optical_line.startswith("optical")
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_missing_sensor_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no photodiodes"):
        plot_placement(Site(access_points={"ap": np.zeros(2)}), tmp_path / "p.png", "optical")
    assert not list(tmp_path.iterdir())
