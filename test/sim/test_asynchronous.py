import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import to_angle, wrap_angle
from mmloc_ros.core.measurements import Odometry
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, World, simulate

SITE = named_site("rectangle4")


def simulate_messages(**values):
    recording = simulate(SITE, SimSettings(**values), duration_s=10)
    return [entry for entry in recording.measurements if not isinstance(entry, Odometry)]


def get_stamps(messages, ap):
    return np.array([message.time_s for message in messages if set(message.aps) == {ap}])


@pytest.mark.parametrize("radio", ["spectra", "labelled"])
@pytest.mark.parametrize("values", [{"separate_messages": True}, {"max_latency_s": 0.2}])
def test_separate_messages_hold_the_synchronous_data(radio, values):
    def get_rows(messages):
        return sorted(
            (message.time_s, ap, power_db)
            for message in messages
            for ap, power_db in zip(message.aps, message.power_db.tolist(), strict=True)
        )

    messages = simulate_messages(radio=radio, **values)
    assert [len(set(message.aps)) for message in messages] == [1] * 400
    assert get_rows(messages) == get_rows(simulate_messages(radio=radio))


def test_staggered_access_points_report_in_turn():
    messages = simulate_messages(staggered=True)
    assert np.diff([message.time_s for message in messages]) == pytest.approx(0.025)
    assert [message.aps[0] for message in messages[:8]] == 2 * list(SITE.access_points)


def test_access_point_rates_are_evenly_spaced():
    messages = simulate_messages(min_ap_rate_hz=4)
    for ap, rate_hz in zip(SITE.access_points, (10, 8, 6, 4), strict=True):
        assert np.diff(get_stamps(messages, ap)) == pytest.approx(1 / rate_hz, abs=1e-5)


def test_each_bearing_is_measured_at_its_own_stamp_and_never_during_a_kidnapping():
    settings = SimSettings(staggered=True, radio="paths", noise_deg=0, fading_db=0, kidnap_time_s=5)
    recording = simulate(SITE, settings, duration_s=10)
    for message in recording.measurements:
        if not isinstance(message, Odometry):
            assert not 4.9 < message.time_s < 5
            (pose,) = recording.truth.interpolate_poses(np.array([message.time_s]))
            expected_rad = to_angle(SITE.access_points[message.aps[0]] - pose[:2]) - pose[2]
            direct_rad = message.azimuth_rad[message.power_db.argmax()]
            assert wrap_angle(direct_rad - expected_rad) == pytest.approx(0, abs=1e-9)


def test_latency_is_bounded_and_keeps_each_access_point_in_order():
    messages = list(simulate(SITE, SimSettings(max_latency_s=0.35), duration_s=10).measurements)
    stamps_s = np.array([message.time_s for message in messages])
    assert (np.maximum.accumulate(stamps_s) - stamps_s).max() == pytest.approx(0.3)
    spectra = [message for message in messages if not isinstance(message, Odometry)]
    for ap in SITE.access_points:
        assert np.diff(get_stamps(spectra, ap)) == pytest.approx(0.1)


def test_unsupported_combinations_are_rejected():
    with pytest.raises(InputError, match="must not exceed rate_hz"):
        simulate_messages(min_ap_rate_hz=20)
    with pytest.raises(InputError, match="need continuous motion"):
        simulate_messages(staggered=True, motion="scattered")
    with pytest.raises(InputError, match="not to the simulator nodes"):
        World(SITE, SimSettings(staggered=True)).create_mmwave_sensor()
