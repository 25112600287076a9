"""End-to-end SLAM on simulated and external recordings, with no floor plan."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.geometry import compute_norm, compute_segment_distances
from mmloc_ros.core.measurements import Odometry, Spectra
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.io.recordings import open_recording
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.offline import localize, train
from mmloc_ros.report.metrics import compare
from mmloc_ros.sim.sites import named_site

RECORDINGS = Path(__file__).parents[3] / "shared" / "recordings"
requires_recordings = pytest.mark.skipif(
    not RECORDINGS.is_dir(), reason="the external recordings are absent"
)


def test_odometry_defines_frame_and_scale_without_a_survey(simulate_drive, compute_errors):
    recording = simulate_drive(101, survey="none", odom_scale_error=0)
    first = next(message for message in recording.measurements if isinstance(message, Odometry))
    assert np.allclose(next(localize(recording)).pose, first.odom_from_base)
    errors = compute_errors(recording, mode="smooth", align="scale")
    assert errors.summary()["median_m"] < 0.05
    assert errors.scale == pytest.approx(1, abs=0.005)


def test_one_access_point_halves_the_odometry_error_in_harsh_conditions(
    simulate_drive, compute_errors
):
    recording = simulate_drive(
        102, duration_s=180, preset="harsh", survey="none", odom_yaw_noise_deg=1
    )
    readings = [message for message in recording.measurements if isinstance(message, Odometry)]
    odometry = Trajectory(
        recording.truth.time_s, np.array([message.odom_from_base for message in readings])
    )
    odometry_rmse_m = compare(odometry, recording.truth, "scale").summary()["rmse_m"]
    assert (
        compute_errors(recording, mode="smooth", align="scale").summary()["rmse_m"]
        < odometry_rmse_m / 2
    )


def test_extracted_walls_match_the_floor_plan(lroom_model):
    true_walls, estimated_walls = named_site("lroom").walls, lroom_model.atlas.walls
    for walls, other_walls in ((true_walls, estimated_walls), (estimated_walls, true_walls)):
        points = np.linspace(walls[:, 0], walls[:, 1], 40)
        matched_fraction = (compute_segment_distances(other_walls, points).min(axis=-1) < 0.3).mean(
            axis=0
        )
        assert np.average(matched_fraction, weights=compute_norm(walls[:, 1] - walls[:, 0])) > 0.8


@pytest.mark.parametrize(("room", "noise_deg"), [(103, 5), (107, 10)])
def test_kidnapped_robot_relocalizes_with_no_misleading_pose(
    simulate_drive, compute_errors, room, noise_deg
):
    errors = compute_errors(
        simulate_drive(room, 75, kidnap_time_s=70, noise_deg=noise_deg), after_s=69
    )
    assert (errors.distance_m[errors.time_s >= 72] < 0.5).sum() == 30
    assert not ((errors.distance_m > 1) & (errors.nees > 25)).any()


def test_smoother_assigns_a_kidnap_to_the_correct_snapshot(simulate_drive, compute_errors):
    errors = compute_errors(simulate_drive(104, duration_s=80, kidnap_time_s=70), mode="smooth")
    assert len(errors.time_s) == 800
    assert errors.distance_m.max() < 0.3


def test_smoother_outperforms_the_filter_across_gaps_in_either_stream(
    simulate_drive, compute_errors
):
    recording = simulate_drive(105, duration_s=100)
    measurements = [
        message
        for message in recording.measurements
        if not (
            70 < message.time_s < 74 if isinstance(message, Odometry) else 80 < message.time_s < 83
        )
    ]
    live, smooth = (
        compute_errors(
            replace(recording, measurements=measurements), mode=mode, after_s=60
        ).summary()
        for mode in ("live", "smooth")
    )
    assert smooth["poses"] >= live["poses"]
    assert smooth["rmse_m"] < 0.8 * live["rmse_m"]
    assert smooth["in_95_ellipse"] > 0.85


def test_corrupted_snapshot_loses_at_most_its_own_pose(simulate_drive, compute_errors):
    recording = simulate_drive(103, duration_s=65)
    corrupted = [
        replace(message, power_db=np.roll(message.power_db, 50, axis=1)[::-1])
        if isinstance(message, Spectra) and round(message.time_s, 1) == 62
        else message
        for message in recording.measurements
    ]
    errors = compute_errors(replace(recording, measurements=corrupted), after_s=60)
    assert len(errors.time_s) >= 49
    assert errors.distance_m.max() < 0.3


def test_tracking_resumes_in_an_unmapped_area_after_an_mmwave_outage(
    simulate_drive, compute_errors
):
    recording = simulate_drive(duration_s=60, seed=2)
    measurements = [
        message
        for message in recording.measurements
        if isinstance(message, Odometry) or not 20 < message.time_s < 40
    ]
    errors = compute_errors(replace(recording, measurements=measurements), after_s=40)
    assert len(errors.time_s) > 195
    assert np.median(errors.distance_m) < 0.15


def test_moved_access_point_is_remapped(simulate_drive):
    recording = simulate_drive("rectangle4", duration_s=110, ap_move_time_s=50, ap_move_distance=2)
    radio_map = train([recording], Settings("jade")).atlas
    surveyed = np.array(
        [recording.site.access_points[name] for name in radio_map.access_point_names]
    )
    physical = radio_map.anchors[~radio_map.virtual]
    displacement_m = compute_norm(physical.xy - surveyed[physical.access_point_index])[
        np.argsort(physical.access_point_index)
    ]
    assert displacement_m == pytest.approx([2, 0, 0, 0], abs=0.2)


@pytest.mark.parametrize("radio", ["labelled", "spectra"])
def test_independent_snapshots_are_mapped_without_a_motion_model(
    simulate_drive, compute_errors, radio
):
    model = train(
        [simulate_drive(duration_s=100, motion="scattered", radio=radio)], Settings("jade")
    )
    validation = simulate_drive(duration_s=15, seed=1, motion="scattered", radio=radio)
    assert compute_errors(validation, model, mode="snapshot").summary()["median_m"] < 0.47


def test_ground_truth_defines_the_frame_only_with_truth_labels(simulate_drive, compute_errors):
    recording = simulate_drive(duration_s=60, motion="scattered", survey="none")
    with pytest.raises(InputError, match=r"odometry, or a site with two"):
        train([recording], Settings("jade"))
    model = train([recording], Settings("jade"), labels="truth")
    validation = simulate_drive(duration_s=10, seed=1, motion="scattered", survey="none")
    assert compute_errors(validation, model, mode="snapshot").summary()["median_m"] < 0.45


@pytest.mark.parametrize("seed", range(4))
def test_stationary_start_without_a_map_gives_no_overconfident_pose(simulate_drive, seed):
    recording = simulate_drive(110 + seed, duration_s=15, speed=0)
    for estimate in localize(recording):
        error_m = compute_norm(estimate.pose - recording.truth.poses[0])
        assert error_m < 0.5 or estimate.covariance[0, 0] > 1


def test_tenfold_odometry_noise_is_estimated_within_50_percent(simulate_drive):
    recording = simulate_drive(106, duration_s=100, odom_noise=0.1)
    localizer = Localizer(recording.site, Settings("jade"))
    for snapshot in assemble_snapshots(recording.measurements):
        localizer.step(snapshot, own_fixes=False)
    variance_per_metre = localizer.motion_model.compute_increment_variance(
        np.array([1.0, 0, 0]), 1.25
    )[:2]
    assert 0.05 < variance_per_metre.mean() ** 0.5 < 0.15


def test_narrow_field_of_view_without_odometry_raises_input_error(simulate_drive):
    with pytest.raises(InputError, match="all paths come from one side"):
        list(localize(simulate_drive(106, duration_s=30, sector_deg=150, odometry=False)))


def test_keyframe_count_is_bounded(simulate_drive):
    radio_map = train([simulate_drive(duration_s=45)], Settings("jade", max_keyframes=200)).atlas
    assert 130 < len(radio_map.keyframes) <= 200


def test_unknown_access_points_are_named_in_the_error(simulate_drive):
    recording = simulate_drive(duration_s=2)
    renamed = {f"hall-{name}": xy for name, xy in recording.site.access_points.items()}
    for mode in ("live", "snapshot", "smooth"):
        with pytest.raises(InputError, match="are none of hall-ap1"):
            list(localize(replace(recording, site=Site(access_points=renamed)), mode=mode))


@requires_recordings
def test_accuracy_on_an_independent_simulators_spectra(compute_errors):
    errors = compute_errors(open_recording(RECORDINGS / "lroom_spectra"), after_s=60)
    assert errors.summary()["median_m"] < 0.07


@requires_recordings
def test_ray_traced_recording_gives_only_accurate_poses(compute_errors):
    errors = compute_errors(open_recording(RECORDINGS / "nist_lroom"))
    assert (errors.time_s < 120).sum() == 120
    assert errors.distance_m.max() < 0.05


@requires_recordings
def test_accuracy_and_consistency_on_measured_bearings(compute_errors):
    errors = compute_errors(open_recording(RECORDINGS / "lost_in_the_woods")).summary()
    assert errors["rmse_m"] < 0.032
    assert errors["in_95_ellipse"] > 0.85
