from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.mmwave.baselines.adoa import localize_by_adoa
from mmloc_ros.mmwave.baselines.adoa_net import (
    PAPER_OPTIMUM,
    TABLE_II,
    AngleDifferences,
    build_hyperparameters,
    search_paper_net,
)
from mmloc_ros.mmwave.baselines.triangulate_validate import localize_by_triangulate_validate
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.scans import build_detections
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.sim.rooms import random_room
from mmloc_ros.sim.settings import parse_sim_settings
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import simulate

LROOM = named_site()
GEOMETRIC_METHODS = [localize_by_adoa, localize_by_triangulate_validate]


def simulate_snapshots(count, site=LROOM, **values):
    recording = simulate(site, parse_sim_settings({"preset": "paper"} | values), count / 10)
    detections = build_detections(
        list(assemble_snapshots(recording.measurements)),
        IdentifierRegistry(tuple(site.access_points)),
    )
    return detections, recording.truth.poses[:, :2]


@pytest.mark.parametrize(
    "site", [LROOM, *(random_room(np.random.default_rng(n)) for n in range(2))]
)
@pytest.mark.parametrize(
    ("method", "bound_m"), [(localize_by_adoa, 1e-6), (localize_by_triangulate_validate, 0.2)]
)
@pytest.mark.parametrize("powers", [True, False])
def test_geometry_finds_the_position_from_exact_unlabelled_angles(site, method, bound_m, powers):
    detections, xy = simulate_snapshots(40, site, radio="paths", noise_deg=0, path_powers=powers)
    error_m = compute_norm(method(detections, site) - xy)
    assert np.median(error_m) < bound_m
    assert np.mean(error_m < 1) >= 0.9


@pytest.mark.parametrize("method", GEOMETRIC_METHODS)
def test_geometry_loses_accuracy_with_noise(method):
    cases = [simulate_snapshots(100, noise_deg=noise_deg) for noise_deg in (5, 10)]
    low_m, high_m = (
        np.nanmedian(compute_norm(method(detections, LROOM) - xy)) for detections, xy in cases
    )
    assert 1.4 * low_m < high_m < 2


@pytest.mark.parametrize("method", GEOMETRIC_METHODS)
def test_geometry_needs_a_floor_plan_and_a_path_to_validate_with(method):
    detections, _ = simulate_snapshots(5, max_paths=1)
    assert np.isnan(method(detections, LROOM)).all()
    assert np.isnan(method(DetectionBatch.create_empty(1), LROOM)).all()
    with pytest.raises(InputError, match="outline"):
        method(detections, replace(LROOM, outline=None))


def test_tables_one_and_two_are_the_papers():
    assert len(set(TABLE_II)) == 189
    assert [TABLE_II[index][2] for index in (0, 10, 20)] == pytest.approx([1e-4, 1e-3, 1e-2])
    assert build_hyperparameters(18, PAPER_OPTIMUM).hidden_sizes == (13, 7)
    assert build_hyperparameters(10, (0.7, 0, 1)).hidden_sizes == (7, 4)


def test_inputs_are_differences_from_the_reference_whatever_the_heading():
    azimuth_rad = np.array([[[0.1, 0.5, 3.2]], [[1.1, 1.7, -2.2832]], [[0.0, 0.5, 3.0]]])
    label, is_valid = np.tile([0, 1, 2], (3, 1, 1)), np.ones((3, 1, 3), dtype=bool)
    detections = replace(
        DetectionBatch.create_empty(3, 1, 3),
        azimuth_rad=azimuth_rad,
        label=label,
        is_valid=is_valid,
    )
    inputs = AngleDifferences.from_detections(detections)
    others = np.argsort(inputs.path_keys[1:])
    assert inputs.mean_difference_rad[others] == pytest.approx([0.5, 3.0], abs=1e-4)
    assert inputs(detections)[:, others] == pytest.approx(
        np.array([[-0.1, 0.1], [0.1, -0.1], [0, 0]]), abs=1e-4
    )
    assert np.isnan(inputs(replace(detections, is_valid=is_valid & (label > 0)))).all()


def test_the_search_picks_a_net_of_about_the_papers_accuracy():
    detections, xy = simulate_snapshots(2100)
    settings = ((0.7, 0.1, 1e-4), PAPER_OPTIMUM)
    net, errors_m = search_paper_net(detections[900:], xy[900:], np.random.default_rng(0), settings)
    assert net.net.layer_sizes == (18, 13, 7, 2)
    assert errors_m[1] < errors_m[0]
    assert np.median(compute_norm(net(detections[:900]) - xy[:900])) < 0.62


def test_the_papers_net_needs_labels():
    with pytest.raises(InputError, match="labelled paths"):
        search_paper_net(*simulate_snapshots(50, radio="paths"), np.random.default_rng(0))
