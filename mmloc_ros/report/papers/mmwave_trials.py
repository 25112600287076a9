"""One trial of the mmWave paper: simulate, train each method, and localize common test points."""

from collections.abc import Iterable

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import Estimate
from mmloc_ros.core.measurements import Snapshot
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.mmwave.baselines.adoa import localize_by_adoa
from mmloc_ros.mmwave.baselines.adoa_net import search_paper_net
from mmloc_ros.mmwave.baselines.triangulate_validate import localize_by_triangulate_validate
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.scans import build_detections
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.offline import localize, train
from mmloc_ros.report.mmwave_bound import radio_bound
from mmloc_ros.sim.settings import parse_sim_settings
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import simulate

TRAJECTORY_POINT_COUNT = 30
"""The paper's trajectories have this many points each."""


def run_trial(
    room: str,
    noise_deg: float,
    sample_count: int,
    test_count: int,
    trajectory_count: int,
    step_count: int,
    seed: int,
) -> dict[str, Floats]:
    """Each method's positions (N, 2), NaN for none, and the "truth".

    The first `test_count` points are scattered, and the rest lie on `trajectory_count` handheld
    trajectories. "search" and "search-jade" hold the validation errors (189,) of Table II's
    hyperparameters, with true labels and with JADE's.
    """
    site = named_site(room)
    rng = np.random.default_rng(seed)
    training = _simulate_recording(site, noise_deg, sample_count, 3 * seed)
    test_recordings = [_simulate_recording(site, noise_deg, test_count, 3 * seed + 1)]
    if trajectory_count:
        point_count = trajectory_count * TRAJECTORY_POINT_COUNT
        test_recordings.append(
            _simulate_recording(
                site, noise_deg, point_count, 3 * seed + 2, motion="handheld", speed=0.5
            )
        )
    model = train([training], Settings(seed=seed))

    def estimate_positions(method: str, *recordings: Recording) -> Floats:
        settings = Settings(method=method, seed=seed)
        return np.vstack(
            [
                _collect_positions(localize(recording, model, settings, "snapshot"), recording)
                for recording in recordings
            ]
        )

    result = {
        method: estimate_positions(method, *test_recordings) for method in ("jade", "net", "auto")
    }
    result["truth"] = np.vstack([_get_true_positions(entry) for entry in test_recordings])
    result["bound"] = result["truth"] + _sample_bound_errors(site, result["truth"], noise_deg, rng)

    names = IdentifierRegistry(tuple(site.access_points))
    training_detections = _build_detections(training, names)
    detections = DetectionBatch.concatenate_tables(
        [_build_detections(entry, names) for entry in test_recordings]
    )
    labels = {"": _get_true_positions(training)}
    if room == "lroom":
        labels["-jade"] = estimate_positions("jade", training)
    else:
        for name, method in (
            ("triangulate-validate", localize_by_triangulate_validate),
            ("adoa", localize_by_adoa),
        ):
            result[name] = method(detections[:test_count], site)
    for suffix, xy in labels.items():
        net, result[f"search{suffix}"] = search_paper_net(
            training_detections, xy, rng, steps=step_count
        )
        result[f"paper-net{suffix}"] = net(detections)
    return result


def _simulate_recording(
    site: Site, noise_deg: float, count: int, seed: int, **overrides: object
) -> Recording:
    """A recording of `count` snapshots at 1 Hz, so that a snapshot's time equals its index."""
    settings = parse_sim_settings(
        {"preset": "paper", "noise_deg": noise_deg, "rate_hz": 1} | overrides
    )
    return simulate(site, settings, count, seed)


def _get_true_positions(recording: Recording) -> Floats:
    assert recording.truth is not None
    return recording.truth.poses[:, :2]


def _build_detections(recording: Recording, names: IdentifierRegistry) -> DetectionBatch:
    """One row for each true position, also where no path was detected."""
    snapshots = {round(one.time_s): one for one in assemble_snapshots(recording.measurements)}
    rows = range(len(_get_true_positions(recording)))
    return build_detections([snapshots.get(row, Snapshot(row)) for row in rows], names)


def _collect_positions(estimates: Iterable[Estimate], recording: Recording) -> Floats:
    xy = np.full_like(_get_true_positions(recording), np.nan)
    for estimate in estimates:
        xy[round(estimate.time_s)] = estimate.pose[:2]
    return xy


def _sample_bound_errors(
    site: Site, xy: Floats, noise_deg: float, rng: np.random.Generator
) -> Floats:
    """Sampled errors (N, 2) of an estimator that reaches the Cramér-Rao bound with the true map."""
    covariance = radio_bound(site, xy, np.radians(noise_deg))
    return np.asarray((np.linalg.cholesky(covariance) @ rng.normal(size=(len(xy), 2, 1)))[..., 0])
