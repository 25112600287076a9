import numpy as np
import pytest
from scipy import signal

from mmloc_ros.channel.optical import SPEED_OF_LIGHT_M_PER_S, OpticalRoom
from mmloc_ros.channel.optical_pulse import (
    Pulse,
    compute_dc_strength_a,
    compute_sample_delays,
    compute_shot_noise_a,
)
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.site import Optics, Site
from mmloc_ros.sim.optical_sensor import OpticalSensor

BOX = np.array([[0, 0], [5, 0], [5, 5], [0, 5.0]])
L_SHAPE = np.array([[0, 0], [6, 0], [6, 3], [3, 3], [3, 6], [0, 6.0]])
DC_A_PER_GAIN = 0.53 * 1e-5 / 50e-9


def simulate_gain(site, xy, **options):
    rng = np.random.default_rng(0)
    sensor = OpticalSensor(site, rng, sampling_rate_hz=20e6, reflectivity_spread=0, **options)
    return sensor.compute_mean_currents(np.array([xy], dtype=float))[0, 0, 0] / DC_A_PER_GAIN


def trace_reflection_gain(site, xy, ray_count=400_000):
    """Estimate the first-order gain in L_SHAPE by Monte Carlo, without the package's geometry."""
    rng = np.random.default_rng(0)
    sine, azimuth_rad = np.sqrt(rng.random(ray_count)), rng.uniform(0, 2 * np.pi, ray_count)
    heading = np.stack([np.cos(azimuth_rad), np.sin(azimuth_rad)], axis=1)

    def find_first_wall(start, step):
        nearest, normal_axis = np.full(ray_count, np.inf), np.zeros(ray_count, dtype=int)
        for a, b in zip(L_SHAPE, np.roll(L_SHAPE, -1, axis=0), strict=True):
            axis = int(a[1] == b[1])
            distance = (a[axis] - start[:, axis]) / step[:, axis]
            along = start[:, 1 - axis] + distance * step[:, 1 - axis]
            low, high = sorted((a[1 - axis], b[1 - axis]))
            hit = (distance > 1e-9) & (distance < nearest) & (along >= low) & (along <= high)
            nearest[hit], normal_axis[hit] = distance[hit], axis
        return nearest, normal_axis

    distance, normal_axis = find_first_wall(np.tile(xy, (ray_count, 1)), heading)
    hit_xy, below = xy + distance[:, None] * heading, 2.15 - distance * np.sqrt(1 - sine**2) / sine
    second_leg, rows = site.photodiodes["pd"] - hit_xy, np.arange(ray_count)
    normal_distance = -second_leg[rows, normal_axis] * np.sign(heading[rows, normal_axis])
    with np.errstate(divide="ignore", invalid="ignore"):
        is_clear = find_first_wall(hit_xy, second_leg)[0] > 1
    squared = (second_leg**2).sum(axis=1) + below**2
    is_visible = (
        is_clear & (normal_distance > 0) & (below > np.cos(np.radians(85)) * np.sqrt(squared))
    )
    return np.mean(is_visible * 0.8 * 1e-4 / np.pi * normal_distance * below / squared**2)


def test_gains_match_barry_configuration_a():
    optics = Optics(emitter_height=0, field_of_view_deg=90)
    photodiodes = {"pd": np.array([2.5, 2.5])}
    direct = simulate_gain(Site(photodiodes=photodiodes, optical=optics), (0.5, 1))
    total = simulate_gain(Site(BOX, photodiodes=photodiodes, optical=optics), (0.5, 1))
    assert direct == pytest.approx(1.23e-6, rel=0.005)
    assert total - direct == pytest.approx(0.505e-6, rel=0.015)


@pytest.mark.parametrize("xy", [(1.0, 5.0), (0.2, 0.3), (2.5, 3.5)])
@pytest.mark.parametrize("outline", [L_SHAPE, L_SHAPE[::-1]])
def test_reflections_around_a_corner_match_monte_carlo_tracing(xy, outline):
    site = Site(outline, photodiodes={"pd": np.array([5.0, 2.0])})
    direct = OpticalRoom(site).compute_direct_paths(np.array([xy]))[0][0, 0]
    assert (direct > 0) == (xy == (0.2, 0.3))
    assert simulate_gain(site, xy) - direct == pytest.approx(
        trace_reflection_gain(site, xy), rel=0.03
    )


def test_second_bounces_under_a_wide_ceiling_match_the_closed_form():
    # Far from walls, light goes ceiling, floor, photodiode. Two Lambertian planes h apart blur it
    # with the transform kh K1(kh), so the light on the axis is an integral over k.
    from scipy.special import k1

    k = np.linspace(1e-6, 20, 20_000)
    blur = np.prod([k * h * k1(k * h) for h in (2.15, 3.0, 3.0)], axis=0)
    expected = 0.8 * 0.3 * 1e-4 * np.sum(blur * k) * k[1] / (2 * np.pi)
    site = Site(6 * BOX, photodiodes={"pd": np.array([15.0, 15.0])})
    added = simulate_gain(site, (15, 15), second_bounces=True, element_m=1) - simulate_gain(
        site, (15, 15), element_m=1
    )
    assert added == pytest.approx(expected, rel=0.1)


def test_obstacle_and_field_of_view_block_the_direct_path():
    pillar = np.array([[2, 2], [3, 2], [3, 3], [2, 3.0]])
    photodiodes, points = {"pd": np.array([1.0, 2.5])}, np.array([[4, 2.5], [1, 4.9], [1, 3.5]])
    room = OpticalRoom(
        Site(BOX, (pillar,), photodiodes=photodiodes, optical=Optics(field_of_view_deg=40))
    )
    assert (room.compute_direct_paths(points)[0][:, 0] > 0).tolist() == [False, False, True]


@pytest.mark.parametrize("width_ns", [1.0, 10.0])
def test_pulse_is_a_gaussian_through_two_low_passes(width_ns):
    time_ns = np.arange(-40, 60, 0.01)
    light = np.exp(-4 * np.log(2) * (time_ns / width_ns) ** 2)
    time_constant_ns = 1 / (2 * np.pi * 0.5)
    filters = ([1], [time_constant_ns**2, 2 * time_constant_ns, 1])
    expected = signal.lsim(filters, light / light.sum() / 1e-11, time_ns + 40)[1] * 0.53e-5
    pulse = Pulse(Optics(pulse_width_ns=width_ns))
    current, slope = pulse.sample(1e-9 * (time_ns + 7), np.array(7e-9))
    np.testing.assert_allclose(current, expected, atol=1e-3 * expected.max())
    np.testing.assert_allclose(slope, -np.gradient(expected, 1e-11), atol=0.01 * slope.max())


def test_a_single_sample_is_the_dc_strength_of_the_whole_response():
    pulse, arrival_s = Pulse(Optics()), np.array(6 / SPEED_OF_LIGHT_M_PER_S)
    fast, dc = compute_sample_delays(500e6), compute_sample_delays(20e6)
    assert (len(fast), len(compute_sample_delays(50e6)), len(dc)) == (25, 3, 1)
    full_strength = compute_dc_strength_a(fast, pulse.sample(fast, arrival_s)[0])
    assert full_strength == pytest.approx(
        compute_dc_strength_a(dc, pulse.sample(dc, arrival_s)[0]), rel=1e-3
    )


def test_a_pulse_train_adds_signal_faster_than_noise():
    site, xy = Site(BOX, photodiodes={"pd": np.ones(2)}), np.full((200, 2), 3.0)
    one, many = (OpticalSensor(site, np.random.default_rng(0), pulses=n) for n in (1, 100))
    np.testing.assert_allclose(
        many.compute_mean_currents(xy[:1]), 100 * one.compute_mean_currents(xy[:1])
    )
    assert compute_shot_noise_a(500e6) == pytest.approx(6.39e-7, rel=0.001)
    assert (many.sample_currents(xy) - many.compute_mean_currents(xy)).std() == pytest.approx(
        6.39e-6, rel=0.05
    )


def test_emitter_above_the_ceiling_raises_input_error():
    with pytest.raises(InputError, match="emitter_height"):
        OpticalRoom(Site(height=0.5, photodiodes={"pd": np.zeros(2)}))
