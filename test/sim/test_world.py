from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compose_poses, to_angle, wrap_angle
from mmloc_ros.core.measurements import Cir, Odometry, Paths, Spectra
from mmloc_ros.core.site import Site
from mmloc_ros.sim.settings import SimSettings, parse_sim_settings
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import simulate

ROOM = named_site("rectangle3")
NOISE_FREE = {"noise_deg": 0, "fading_db": 0}


def simulate_mmwave(site=ROOM, duration_s=30, seed=0, **values):
    """The mmWave measurements, and the receiver's true pose at each."""
    settings = parse_sim_settings({"sensors": "mmwave", "radio": "paths"} | values)
    recording = simulate(site, settings, duration_s, seed)
    measurements = [entry for entry in recording.measurements if not isinstance(entry, Odometry)]
    poses = recording.truth.interpolate_poses(np.array([entry.time_s for entry in measurements]))
    return measurements, compose_poses(poses, recording.mounts.mmwave)


def compute_los_offsets_deg(paths, pose, ap="ap1", site=ROOM):
    """The angle between each path of `ap` and its LOS direction, strongest path first."""
    ap_rows = np.array(paths.aps) == ap
    azimuth_rad = paths.azimuth_rad[ap_rows][np.argsort(-paths.power_db[ap_rows])]
    return np.degrees(
        wrap_angle(azimuth_rad + pose[2] - to_angle(site.access_points[ap] - pose[:2]))
    )


def compute_strongest_offsets_deg(measurements, poses, ap="ap1"):
    return np.array(
        [compute_los_offsets_deg(*pair, ap)[0] for pair in zip(measurements, poses, strict=True)]
    )


def test_strongest_path_points_from_the_mount_to_the_access_point():
    measurements, poses = simulate_mmwave(
        mmwave_x=0.3, mmwave_y=-0.1, mmwave_yaw_deg=70, **NOISE_FREE
    )
    assert compute_strongest_offsets_deg(measurements, poses) == pytest.approx(0, abs=1e-9)
    assert {len(paths.aps) for paths in measurements} == {15}


def test_angle_noise_has_the_configured_standard_deviation():
    measurements, poses = simulate_mmwave(duration_s=100, noise_deg=7, fading_db=0)
    assert compute_strongest_offsets_deg(measurements, poses).std() == pytest.approx(7, rel=0.07)


@pytest.mark.parametrize(("beams", "width_deg"), [(180, 12), (36, 25), (720, 3)])
def test_spectrum_peaks_at_the_los_path(beams, width_deg):
    measurements, poses = simulate_mmwave(
        radio="spectra", beams=beams, beam_width_deg=width_deg, **NOISE_FREE
    )
    peak_rad = np.array([entry.azimuth_rad[entry.power_db[0].argmax()] for entry in measurements])
    error_rad = wrap_angle(
        peak_rad + poses[:, 2] - to_angle(ROOM.access_points["ap1"] - poses[:, :2])
    )
    assert measurements[0].power_db.shape == (3, beams)
    assert np.degrees(np.median(np.abs(error_rad))) < 0.6 * 360 / beams


def test_spectrum_without_paths_equals_the_noise_floor():
    measurements, _ = simulate_mmwave(radio="spectra", missed_share=1)
    assert np.mean([entry.power_db for entry in measurements]) == pytest.approx(-88, abs=0.1)
    assert simulate_mmwave(missed_share=1)[0] == []


def test_sector_limits_the_field_of_view():
    measurements, _ = simulate_mmwave(sector_deg=120, false_paths=1)
    assert 58 < np.degrees(max(np.abs(entry.azimuth_rad).max() for entry in measurements)) <= 60


@pytest.mark.parametrize(
    ("values", "count"),
    [
        ({"missed_share": 0.2}, 12),
        ({"false_paths": 1}, 18),
        ({"second_bounces": True}, 39),
        ({"echoes": True}, 45),
        ({"scatterers": 5}, 21),
        ({"max_paths": 2}, 6),
        ({"max_access_points": 1}, 5),
    ],
)
def test_impairments_change_the_path_count(values, count):
    measurements, _ = simulate_mmwave(noise_floor_db=-200, **values)
    assert np.mean([len(entry.aps) for entry in measurements]) == pytest.approx(count, rel=0.03)


def test_blockage_has_the_configured_probability_and_is_correlated():
    measurements, poses = simulate_mmwave(duration_s=600, blocked_share=0.3, **NOISE_FREE)
    is_blocked = np.abs(compute_strongest_offsets_deg(measurements, poses)) > 1e-6
    assert is_blocked.mean() == pytest.approx(0.3, abs=0.08)
    assert np.mean(is_blocked[1:] != is_blocked[:-1]) < 0.05


def test_access_point_moves_at_the_configured_time():
    measurements, poses = simulate_mmwave(ap_move_time_s=25, **NOISE_FREE)
    has_moved = np.abs(compute_strongest_offsets_deg(measurements, poses)) > 1e-6
    assert np.flatnonzero(has_moved).tolist() == list(range(250, 300))
    assert compute_strongest_offsets_deg(measurements, poses, "ap2") == pytest.approx(0, abs=1e-9)


def test_labels_are_stable_and_do_not_reveal_the_los_path():
    site = named_site("rectangle4")
    los_paths, rows = set(), Counter()
    for seed in (0, 1):
        for paths in simulate_mmwave(
            site, seed=seed, motion="scattered", radio="labelled", **NOISE_FREE
        )[0]:
            for ap in site.access_points:
                ap_rows = np.flatnonzero(np.array(paths.aps) == ap)
                row = paths.power_db[ap_rows].argmax()
                labels = [paths.labels[index] for index in ap_rows]
                los_paths.add((ap, labels[row], sorted(labels).index(labels[row])))
                rows[row] += 1
    assert len(los_paths) == len({label for _, label, _ in los_paths}) == 4
    assert len({rank for _, _, rank in los_paths}) > 1
    assert max(rows.values()) < 1.2 * min(rows.values())


def test_harsh_preset_matches_the_statistics_of_measured_data():
    measurements, poses = simulate_mmwave(duration_s=600, preset="harsh", noise_deg=0)
    counts = np.array([len(entry.aps) for entry in measurements])
    los_paths = [
        np.abs(compute_los_offsets_deg(*pair)).min() < 1e-6
        for pair in zip(measurements, poses, strict=True)
    ]
    assert {ap for entry in measurements for ap in entry.aps} == {"ap1"}
    assert np.mean((counts >= 4) & (counts <= 11)) > 0.95
    assert 1 - np.mean(los_paths) == pytest.approx(1 / 3, abs=0.08)
    assert np.hypot(*np.diff(poses[:, :2], axis=0).T).mean() == pytest.approx(0.5, abs=0.05)


def test_recording_is_repeatable_and_depends_on_the_seed():
    def get_powers(recording):
        return [entry.power_db for entry in recording.measurements if isinstance(entry, Spectra)]

    recording = simulate(ROOM, duration_s=25, seed=3)
    assert np.array_equal(get_powers(recording), get_powers(recording))
    assert not np.array_equal(
        get_powers(recording), get_powers(simulate(ROOM, duration_s=25, seed=4))
    )


def test_odometry_precedes_both_sensors():
    settings = parse_sim_settings({"radio": "paths"})
    measurements = list(simulate(named_site("office"), settings, 0.2).measurements)
    assert [type(entry) for entry in measurements] == [Odometry, Paths, Cir] * 2
    assert [entry.time_s for entry in measurements] == [0, 0, 0, 0.1, 0.1, 0.1]


def test_recording_site_contains_only_the_surveyed_parts():
    def get_prior_site(name="lroom", **values):
        return simulate(named_site(name), parse_sim_settings(values), 1).site

    assert (get_prior_site().outline, len(get_prior_site().access_points)) == (None, 3)
    assert len(get_prior_site(survey="plan").outline) == 6
    assert not get_prior_site(survey="none").access_points
    assert not get_prior_site(sensors="mmwave").photodiodes
    assert len(get_prior_site("optical").outline) == 4


@pytest.mark.parametrize(
    ("site", "values", "duration_s", "cause"),
    [
        (Site(), {}, 1, "no outline"),
        (replace(ROOM, access_points={}), {}, 1, "no access_points"),
        (ROOM, {"sensors": "both"}, 1, "no photodiodes"),
        (ROOM, {}, float("nan"), "duration"),
        (ROOM, {}, 1e9, "duration"),
        (ROOM, {"preset": "hash"}, 1, "harsh"),
        (ROOM, {"ap_move_time_s": 1, "ap_move_distance": 50}, 1, "ap_move_distance"),
    ],
)
def test_invalid_simulation_reports_the_cause(site, values, duration_s, cause):
    with pytest.raises(InputError, match=cause):
        list(simulate(site, parse_sim_settings(values), duration_s).measurements)


@pytest.mark.parametrize(
    "values", [{"noise_deg": -1}, {"panels": 5}, {"motion": "fly"}, {"beams": "9"}]
)
def test_settings_constructor_validates_its_fields(values):
    with pytest.raises(InputError, match=next(iter(values))):
        SimSettings(**values)
