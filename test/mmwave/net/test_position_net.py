from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm, wrap_angle
from mmloc_ros.mmwave.net.position_net import train_position_net
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.scans import build_detections
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.sim.free_space import sample_free_points
from mmloc_ros.sim.settings import parse_sim_settings
from mmloc_ros.sim.sites import name_devices, named_site
from mmloc_ros.sim.world import simulate

LROOM = named_site()


def simulate_snapshots(count, seed, registry, site=LROOM, **values):
    recording = simulate(site, parse_sim_settings({"preset": "paper"} | values), count / 10, seed)
    snapshots = list(assemble_snapshots(recording.measurements))
    return build_detections(snapshots, registry), recording.truth.interpolate_poses(
        np.array([snapshot.time_s for snapshot in snapshots])
    )


@cache
def train_cached_net(count, **values):
    """Return a net, and a function that simulates test data with the same registry."""
    registry = IdentifierRegistry()
    net = train_position_net(
        *simulate_snapshots(count, 1, registry, **values), np.random.default_rng(0)
    )
    return net, lambda **changes: simulate_snapshots(900, 2, registry, **values | changes)


def compute_errors(net, detections, poses):
    return compute_norm(net(detections) - poses[:, :2])


def test_labelled_paths_give_better_than_the_papers_accuracy():
    net, simulate_test_data = train_cached_net(20_000, path_powers=False)
    error_m = compute_errors(net, *simulate_test_data())
    assert np.median(error_m) < 0.38
    assert np.mean(error_m < 1) > 0.97


@pytest.mark.parametrize("powers", [True, False])
def test_unlabelled_paths_need_no_association(powers):
    net, simulate_test_data = train_cached_net(6000, radio="paths", path_powers=powers)
    assert np.median(compute_errors(net, *simulate_test_data())) < 0.45


def test_position_is_invariant_to_heading():
    net, simulate_test_data = train_cached_net(6000, radio="paths", path_powers=True)
    detections, _ = simulate_test_data()
    rotation_rad = np.random.default_rng(0).uniform(-np.pi, np.pi, (len(detections), 1, 1))
    rotated = replace(detections, azimuth_rad=wrap_angle(detections.azimuth_rad + rotation_rad))
    assert compute_norm(net(rotated) - net(detections)).max() < 1e-3


def test_single_snapshot_matches_batch():
    net, simulate_test_data = train_cached_net(6000, radio="paths", path_powers=True)
    detections, _ = simulate_test_data()
    assert net(detections[300:301]) == pytest.approx(net(detections)[300:301], abs=1e-3)
    assert net(detections[:0]).shape == (0, 2)


@pytest.mark.parametrize("blocked", range(3))
def test_any_access_point_may_be_blocked(blocked):
    net, simulate_test_data = train_cached_net(20_000, path_powers=False)
    detections, poses = simulate_test_data()
    unblocked = replace(
        detections, is_valid=detections.is_valid & (np.arange(3) != blocked)[:, None]
    )
    assert np.nanmedian(compute_errors(net, unblocked, poses)) < 0.8


def test_net_tolerates_missed_and_false_detections_absent_from_training():
    net, simulate_test_data = train_cached_net(6000, radio="paths", path_powers=True)
    assert (
        np.nanmedian(compute_errors(net, *simulate_test_data(missed_share=0.1, false_paths=0.5)))
        < 0.9
    )


def test_empty_snapshots_and_unknown_identifiers_give_no_position():
    net, simulate_test_data = train_cached_net(20_000, path_powers=False)
    detections, _ = simulate_test_data()
    assert np.isnan(net(DetectionBatch.create_empty(2))).all()
    assert np.isnan(net(replace(detections, label=detections.label + 1000))).all()
    assert np.isnan(net(detections.reorder_access_points(np.array([-1, -1, -1, 0, 1, 2])))).all()
    assert net(detections.reorder_access_points(np.array([0, 1, 2, 0]))) == pytest.approx(
        net(detections)
    )


@pytest.mark.parametrize(("count", "median_m"), [(1, 0.9), (64, 0.4)])
def test_any_number_of_access_points(count, median_m):
    room, rng = named_site("rectangle3"), np.random.default_rng(1)
    site = replace(
        room, access_points=name_devices("ap", sample_free_points(room, count, rng, 2.0))
    )
    detections, poses = simulate_snapshots(
        2000, 0, IdentifierRegistry(), site, radio="paths", noise_deg=2
    )
    net = train_position_net(detections[300:], poses[300:], rng)
    assert np.median(compute_errors(net, detections[:300], poses[:300])) < median_m


def test_stationary_training_data_gives_its_position():
    detections, poses = simulate_snapshots(200, 0, IdentifierRegistry(), motion="handheld", speed=0)
    assert (
        compute_errors(
            train_position_net(detections, poses, np.random.default_rng(0)), detections, poses
        ).max()
        < 0.3
    )


def test_too_few_labels_are_refused():
    detections, poses = simulate_snapshots(50, 0, IdentifierRegistry())
    poses[5:] = np.nan
    with pytest.raises(InputError, match="not 5"):
        train_position_net(detections, poses, np.random.default_rng(0))
