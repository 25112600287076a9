"""Each simulated fault has its stated size, measured against the same drive without it."""

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm, compute_relative_pose, wrap_angle
from mmloc_ros.core.measurements import Odometry, Paths
from mmloc_ros.core.site import DEFAULT_SURVEY_STD_M
from mmloc_ros.sim.free_space import is_free
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, World, simulate

SITE = named_site("rectangle4")
TRUE_XY = np.array(list(SITE.access_points.values()))
EXACT_ODOMETRY = dict.fromkeys(
    ("odom_scale_error", "odom_slip_deg", "odom_drift_deg", "odom_noise", "odom_yaw_noise_deg"), 0
)


def simulate_drive(duration_s=6, **values):
    return simulate(SITE, SimSettings(**{"radio": "labelled"} | values), duration_s, seed=1)


def get_increments(**values):
    """The true increments (N, 3) and those of noiseless odometry; row i starts at i / 10 s."""
    recording = simulate_drive(**EXACT_ODOMETRY, **values)
    odometry = [item.odom_from_base for item in recording.measurements if type(item) is Odometry]
    trajectories = recording.truth.poses, np.array(odometry)
    assert is_free(SITE, recording.truth.poses[:, :2], 0.15).all()
    return [compute_relative_pose(poses[:-1], poses[1:]) for poses in trajectories]


def get_azimuths(recording):
    """The azimuths in radians by stamp, panel, access point and path label."""
    return {
        (item.time_s, item.panel, ap, label): azimuth_rad
        for item in recording.measurements
        if isinstance(item, Paths)
        for ap, label, azimuth_rad in zip(item.aps, item.labels, item.azimuth_rad, strict=True)
    }


def get_survey(**values):
    site = World(SITE, SimSettings(**values)).survey
    return np.array(list(site.access_points.values())), site.survey_std_m


def test_wheel_slip_adds_its_speed_to_odometry_for_its_duration():
    true, sensed = get_increments(
        wheel_slip_time_s=2, wheel_slip_duration_s=3, wheel_slip_speed=0.15
    )
    expected = np.zeros_like(true)
    expected[20:50, 0] = 0.015
    assert sensed - true == pytest.approx(expected, abs=1e-9)


def test_frozen_odometry_reads_no_motion_while_the_robot_drives():
    true, sensed = get_increments(odom_freeze_time_s=3, odom_freeze_duration_s=2)
    assert compute_norm(true[30:50]).sum() > 1
    true[30:50] = 0
    assert sensed == pytest.approx(true, abs=1e-9)


def test_push_moves_the_robot_without_odometry():
    true, sensed = get_increments(push_time_s=3, push_distance_m=1.5)
    assert compute_norm(true[30:40].sum(axis=0)) == pytest.approx(1.5)
    true[30:40] = 0
    assert sensed == pytest.approx(true, abs=1e-9)


def test_correlated_angle_errors_are_constant_while_the_robot_stands():
    recording = simulate_drive(
        standstill_time_s=2, standstill_duration_s=3, noise_correlation_m=0.1
    )
    poses = recording.truth.poses
    assert (poses[20:51] == poses[20]).all()
    assert (poses[19] != poses[20]).any()
    assert (poses[51] != poses[50]).any()
    azimuths = get_azimuths(recording)
    first = {key[1:]: value for key, value in azimuths.items() if key[0] == 2}
    assert first == {key[1:]: value for key, value in azimuths.items() if key[0] == 5}
    assert len(first) >= 16


def test_correlated_angle_errors_have_the_stated_deviation_and_correlation_distance():
    poses = np.column_stack([np.linspace(1, 13, 401), np.full(401, 5.5), np.zeros(401)])

    def measure_azimuths(**values):
        settings = SimSettings(radio="labelled", noise_floor_db=-200, **values)
        sensor = World(SITE, settings).create_mmwave_sensor()
        messages = sensor.measure(np.arange(len(poses)) / 10, poses)
        return np.array([item.azimuth_rad[np.argsort(item.labels)] for item in messages])

    noisy, exact = measure_azimuths(noise_correlation_m=0.09), measure_azimuths(noise_deg=0)
    error_deg = np.degrees(wrap_angle(noisy - exact))
    assert error_deg.std() == pytest.approx(5, rel=0.07)
    correlation = np.mean(error_deg[3:] * error_deg[:-3]) / error_deg.var()
    assert correlation == pytest.approx(np.exp(-1), abs=0.06)


def test_survey_noise_has_its_deviation_and_is_stated_only_on_request():
    errors = [get_survey(survey_noise_m=0.3, room_seed=seed)[0] - TRUE_XY for seed in range(100)]
    assert np.std(errors) == pytest.approx(0.3, rel=0.08)
    assert get_survey(survey_noise_m=0.3)[1] == DEFAULT_SURVEY_STD_M
    assert get_survey(survey_noise_m=0.3, survey_noise_stated=True)[1] == 0.3
    assert get_survey()[1] == SITE.survey_std_m == 0.01


def test_survey_faults_change_only_the_stated_positions():
    assert compute_norm(get_survey(survey_outlier_m=2)[0] - TRUE_XY) == pytest.approx([2, 0, 0, 0])
    assert (get_survey(survey_mirrored=True)[0] == TRUE_XY * [1, -1]).all()
    assert (get_survey(survey_swapped=True)[0] == TRUE_XY[[1, 0, 2, 3]]).all()
    assert (get_survey(survey_scale=1.2)[0] == 1.2 * TRUE_XY).all()
    faulty = simulate_drive(1, survey_noise_m=1, survey_swapped=True, survey_outlier_m=2)
    assert get_azimuths(faulty) == get_azimuths(simulate_drive(1))


def test_mount_error_measures_like_that_mount_but_is_not_declared():
    faulty = simulate_drive(1, mount_x_error=0.2, mount_y_error=-0.1, mount_yaw_error_deg=90)
    declared = simulate_drive(1, mmwave_x=0.2, mmwave_y=-0.1, mmwave_yaw_deg=90)
    assert get_azimuths(faulty) == get_azimuths(declared)
    assert not faulty.mounts.mmwave.any()


@pytest.mark.parametrize(
    ("values", "is_affected", "offset_deg"),
    [
        ({"mount_yaw_error_deg": 20, "mount_error_panel": 1}, lambda key: key[1] == "panel1", -20),
        ({"ap_fault_time_s": 1}, lambda key: key[0] >= 1 and key[2] == "ap4", 25),
        ({"panel_fault_time_s": 1}, lambda key: key[0] >= 1 and key[1] == "panel2", 25),
    ],
)
def test_azimuth_offset_affects_only_its_source(values, is_affected, offset_deg):
    sound = get_azimuths(simulate_drive(2, panels=2))
    faulty = get_azimuths(simulate_drive(2, panels=2, **values))
    error_deg = [np.degrees(wrap_angle(faulty[key] - sound[key])) for key in sound]
    assert error_deg == pytest.approx([offset_deg * is_affected(key) for key in sound], abs=1e-9)
    assert any(map(is_affected, sound))


def test_mount_error_of_an_absent_panel_is_refused():
    with pytest.raises(InputError, match=r"mount_error_panel \(3\) must not exceed panels \(2\)"):
        simulate_drive(panels=2, mount_error_panel=3)


def test_clockwise_azimuths_are_negated():
    sound = get_azimuths(simulate_drive(1))
    faulty = get_azimuths(simulate_drive(1, clockwise_azimuth=True))
    assert faulty == {key: -value for key, value in sound.items()}


def test_array_bias_has_its_amplitude_in_the_first_two_harmonics():
    sound = get_azimuths(simulate_drive(2))
    faulty = get_azimuths(simulate_drive(2, array_bias_deg=3))
    error_deg = [np.degrees(wrap_angle(faulty[key] - sound[key])) for key in sound]
    phase_rad = np.outer(list(sound.values()), [1, 2, 3])
    fit = np.linalg.lstsq(np.hstack([np.cos(phase_rad), np.sin(phase_rad)]), error_deg, rcond=None)
    assert np.hypot(*fit[0].reshape(2, 3)) == pytest.approx([3, 3, 0], abs=1e-6)


@pytest.mark.parametrize("offset_s", [-2.0, 0.33])
@pytest.mark.parametrize("staggered", [False, True])
def test_clock_offset_shifts_radio_stamps_and_keeps_the_time_order(offset_s, staggered):
    recording = simulate_drive(4, radio_clock_offset_s=offset_s, staggered=staggered)
    stamps_s = [item.time_s for item in recording.measurements]
    assert stamps_s == sorted(stamps_s)
    assert get_azimuths(recording) == {
        (round(time_s + offset_s, 6), *source): value
        for (time_s, *source), value in get_azimuths(simulate_drive(4, staggered=staggered)).items()
        if 0 <= time_s + offset_s <= 3.9
    }


@pytest.mark.parametrize("radio", ["spectra", "paths"])
def test_silent_access_point_stops_reporting(radio):
    recording = simulate_drive(2, radio=radio, ap_silence_time_s=1)
    names = [set(item.aps) for item in recording.measurements if not isinstance(item, Odometry)]
    assert names == 10 * [{"ap1", "ap2", "ap3", "ap4"}] + 10 * [{"ap1", "ap2", "ap3"}]
