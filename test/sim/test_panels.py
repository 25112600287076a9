import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compose_poses, to_angle, wrap_angle
from mmloc_ros.core.measurements import Odometry
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, World, simulate

SITE = named_site("rectangle3")


def simulate_messages(**values):
    recording = simulate(SITE, SimSettings(**values), duration_s=5)
    return recording, [entry for entry in recording.measurements if not isinstance(entry, Odometry)]


def test_panels_face_outwards_from_a_circle_around_the_receiver():
    mounts = SimSettings(panels=2, panel_radius_m=0.2, mmwave_x=0.5, mmwave_yaw_deg=90).mounts
    assert list(mounts.panels) == ["panel1", "panel2"]
    assert mounts.panels["panel1"] == pytest.approx([0.5, 0.2, np.pi / 2])
    assert mounts.panels["panel2"] == pytest.approx([0.5, -0.2, -np.pi / 2])
    assert SimSettings().mounts.panels == {}


@pytest.mark.parametrize("staggered", [False, True])
@pytest.mark.parametrize(("panels", "sector_deg"), [(2, 180), (4, 120)])
def test_each_panel_measures_the_los_path_from_its_own_mount(panels, sector_deg, staggered):
    recording, messages = simulate_messages(
        panels=panels, sector_deg=sector_deg, staggered=staggered, radio="paths", noise_deg=0
    )
    assert {message.panel for message in messages} == set(recording.mounts.panels)
    for message in messages:
        (map_from_base,) = recording.truth.interpolate_poses(np.array([message.time_s]))
        pose = compose_poses(map_from_base, recording.mounts.panels[message.panel])
        assert np.degrees(np.abs(message.azimuth_rad)).max() <= sector_deg / 2
        for ap in set(message.aps):
            expected_rad = wrap_angle(to_angle(SITE.access_points[ap] - pose[:2]) - pose[2])
            is_detected = np.isclose(message.azimuth_rad, expected_rad, rtol=0, atol=1e-9).any()
            assert is_detected == (np.degrees(abs(expected_rad)) <= sector_deg / 2)


def test_panels_share_stamps_and_the_trajectory_of_a_single_receiver():
    recording, messages = simulate_messages(panels=3)
    assert [message.panel for message in messages] == 50 * ["panel1", "panel2", "panel3"]
    assert [message.time_s for message in messages] == recording.truth.time_s.repeat(3).tolist()
    assert np.array_equal(recording.truth.poses, simulate_messages()[0].truth.poses)


def test_panels_have_independent_noise():
    _, (first, second, *_) = simulate_messages(panels=2, missed_share=1)
    assert abs(np.corrcoef(first.power_db.ravel(), second.power_db.ravel())[0, 1]) < 0.2


def test_staggered_panels_report_each_access_point_in_turn():
    _, messages = simulate_messages(panels=4, staggered=True)
    assert np.diff([message.time_s for message in messages]) == pytest.approx(0.1 / 12, abs=2e-6)
    assert len({(message.aps, message.panel) for message in messages[:12]}) == 12


def test_simulator_nodes_reject_panels():
    with pytest.raises(InputError, match=r"panels.*not to the simulator nodes"):
        World(SITE, SimSettings(panels=2)).create_mmwave_sensor()
