"""The localizer with a trainer, a model and a fleet."""

from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compose_poses, compute_norm
from mmloc_ros.core.measurements import Cir, Paths, Spectra
from mmloc_ros.core.settings import Settings
from mmloc_ros.io.model_file import decode, encode
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.localizer import Localizer, Phase
from mmloc_ros.pipeline.model import Model
from mmloc_ros.pipeline.offline import localize, train
from mmloc_ros.report.metrics import compare


def step_localizer(localizer, snapshots, count):
    return [localizer.step(next(snapshots)).estimate for _ in range(count)]


def test_handover_to_the_net_is_continuous_and_deterministic(simulate_drive):
    recording = simulate_drive(duration_s=50, seed=4)
    first, second = list(localize(recording)), list(localize(replace(recording, truth=None)))
    assert np.array_equal(
        [estimate.pose for estimate in first], [estimate.pose for estimate in second]
    )
    handover_index = [estimate.source for estimate in first].index("net")
    assert {estimate.source for estimate in first[:handover_index]} == {"jade"}
    assert {estimate.source for estimate in first[handover_index:]} == {"net"}
    assert compute_norm(first[handover_index].pose - first[handover_index - 1].pose) < 0.15


def test_phase_goes_from_jade_to_net_to_lost_and_back(simulate_drive, lroom_model):
    recording = simulate_drive(duration_s=6, seed=9)
    localizer = Localizer(recording.site, Settings(), model=replace(lroom_model, net=None))
    snapshots = assemble_snapshots(recording.measurements)
    step_localizer(localizer, snapshots, 40)
    assert localizer.phase is Phase.JADE
    localizer.offer(lroom_model)
    step_localizer(localizer, snapshots, 5)
    assert localizer.phase is Phase.NET
    localizer.relocalize()
    localizer.step(replace(next(snapshots), reports=()))
    assert localizer.phase is Phase.LOST
    step_localizer(localizer, snapshots, 5)
    assert localizer.phase is Phase.NET


def test_live_estimates_are_causal(simulate_drive):
    recording, settings = simulate_drive(duration_s=25), Settings("jade")
    prefix = [measurement for measurement in recording.measurements if measurement.time_s < 15]
    truncated = list(localize(replace(recording, measurements=prefix), None, settings))
    complete = list(localize(recording, None, settings))
    assert np.array_equal(
        [estimate.pose for estimate in truncated],
        [estimate.pose for estimate in complete[: len(truncated)]],
    )


@pytest.mark.parametrize(
    ("method", "mode"), [("auto", "live"), ("auto", "snapshot"), ("net", "snapshot")]
)
def test_model_localizes_independent_snapshots(
    simulate_drive, compute_errors, lroom_model, method, mode
):
    recording = simulate_drive(duration_s=25, seed=7, motion="scattered")
    errors = compute_errors(recording, lroom_model, method, mode)
    assert len(errors.time_s) > 240
    assert errors.summary()["median_m"] < 0.5
    assert errors.summary()["in_95_ellipse"] > 0.88
    assert not ((errors.distance_m > 2) & (errors.nees > 50)).any()


def test_stored_model_gives_a_pose_within_three_snapshots(
    simulate_drive, compute_errors, lroom_model
):
    errors = compute_errors(
        simulate_drive(duration_s=10, seed=8), decode(encode(lroom_model), Model), "auto"
    )
    assert errors.time_s[0] < 0.3
    assert errors.summary()["median_m"] < 0.12


def test_three_surveyed_los_paths_are_solved_by_resection(simulate_drive):
    recording = simulate_drive(
        "rectangle3",
        duration_s=5,
        motion="scattered",
        radio="paths",
        max_paths=1,
        fading_db=0,
        noise_deg=0,
    )
    assert all(isinstance(measurement, Paths) for measurement in recording.measurements)
    errors = compare(localize(recording, mode="snapshot"), recording.truth)
    assert len(errors.time_s) > 30
    assert np.median(errors.distance_m) < 0.02


def test_biased_net_and_map_of_another_site_are_rejected(simulate_drive, lroom_model):
    recording = simulate_drive(duration_s=20, seed=9)
    localizer = Localizer(recording.site, Settings(), model=lroom_model)
    snapshots = assemble_snapshots(recording.measurements)
    dense = lroom_model.net.dense
    biased = replace(dense, biases=(*dense.biases[:-1], dense.biases[-1] + 0.7))
    localizer.offer(replace(lroom_model, net=replace(lroom_model.net, dense=biased)))
    step_localizer(localizer, snapshots, 50)
    assert localizer.status()["handover"].startswith("refused")
    assert localizer.model.net is lroom_model.net

    other_model = train([simulate_drive("rectangle3", duration_s=30)], Settings("jade"))
    with pytest.raises(InputError, match="another site"):
        localizer.offer(other_model)
    unsurveyed = Localizer(replace(recording.site, access_points={}, photodiodes={}), Settings())
    unsurveyed.offer(other_model)
    step_localizer(unsurveyed, snapshots, 10)
    assert "does not explain" in unsurveyed.status()["handover"]


@pytest.mark.parametrize("sim_values", [{}, {"odometry": False}])
def test_model_of_another_site_gives_no_pose(simulate_drive, lroom_model, sim_values):
    recording = simulate_drive("rectangle3", duration_s=6, survey="none", **sim_values)
    assert not list(localize(recording, lroom_model))


def test_wrong_pose_hint_is_rejected(simulate_drive, lroom_model):
    recording = simulate_drive(duration_s=6, seed=10)
    localizer = Localizer(recording.site, Settings(), model=lroom_model)
    snapshots = assemble_snapshots(recording.measurements)
    step_localizer(localizer, snapshots, 11)
    localizer.set_pose(np.array([1.0, 1, 0]), np.zeros((3, 3)))
    estimates = list(filter(None, step_localizer(localizer, snapshots, 40)))
    assert len(estimates) > 35
    assert compare(estimates, recording.truth).distance_m.max() < 1


def test_tie_transforms_the_estimates(simulate_drive, lroom_model):
    recording, tie = simulate_drive(duration_s=1), np.array([10, -5, 1.0])
    original, transformed = (
        list(localize(recording, replace(lroom_model, tie=pose))) for pose in (0 * tie, tie)
    )
    assert np.allclose(compose_poses(tie, original[-1].pose), transformed[-1].pose)


@pytest.mark.parametrize("survey", ["access_points", "none"])
def test_merged_map_keeps_the_frame_and_covers_more_area(simulate_drive, compute_errors, survey):
    drives = [simulate_drive(duration_s=35, seed=seed, survey=survey) for seed in (21, 22, 23)]
    single, merged = (train(recordings, Settings("jade")) for recordings in (drives[:1], drives))
    assert merged.frame == single.frame
    assert merged.atlas.mapped_area_m2 > 1.8 * single.atlas.mapped_area_m2
    errors = compute_errors(
        simulate_drive(duration_s=30, seed=24, survey=survey),
        merged,
        align="scale" if survey == "none" else "none",
    )
    assert errors.summary()["median_m"] < 0.1


def test_joining_robot_adopts_the_fleet_frame(simulate_drive):
    fleet_model = train([simulate_drive(duration_s=80, seed=25, survey="none")], Settings("jade"))
    recording = simulate_drive(duration_s=12, seed=26, survey="none")
    localizer = Localizer(recording.site, Settings())
    snapshots = assemble_snapshots(recording.measurements)
    step_localizer(localizer, snapshots, 20)
    localizer.offer(fleet_model)
    estimates = step_localizer(localizer, snapshots, 100)[10:]
    assert fleet_model.frame in localizer.status()["frame"]
    assert localizer.model.frame == fleet_model.frame
    expected = list(localize(recording, fleet_model))[-1]
    assert compute_norm(estimates[-1].pose - expected.pose) < 0.1


@pytest.mark.parametrize(
    ("method", "cause"),
    [("net", "needs a model"), ("adoa", "outline"), ("optical-ml", "no usable CIRs|photodiodes")],
)
def test_unmet_method_requirement_raises_input_error(simulate_drive, method, cause):
    with pytest.raises(InputError, match=cause):
        list(localize(simulate_drive(duration_s=1), None, Settings(method)))


def test_tracking_continues_through_an_outage_of_either_sensor(simulate_drive, compute_errors):
    recording = simulate_drive("office", duration_s=50, sensors="both", survey="plan")
    measurements = [
        measurement
        for measurement in recording.measurements
        if not (30 <= measurement.time_s < 40 and isinstance(measurement, Spectra))
        and not (measurement.time_s >= 40 and isinstance(measurement, Cir))
    ]
    errors = compute_errors(
        replace(recording, measurements=measurements), method="auto", after_s=30
    )
    assert len(errors.time_s) == 200
    assert np.median(errors.distance_m[:100]) < 0.02
    assert np.median(errors.distance_m[100:]) < 0.06
