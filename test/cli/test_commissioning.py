"""`mmloc diagnose` and `mmloc survey`, against the simulator's true positions."""

import json
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.image import imread

from mmloc_ros.cli.main import main
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.geometry import (
    compose_poses,
    compute_norm,
    invert_pose,
    transform_points,
)
from mmloc_ros.core.site import Site
from mmloc_ros.io.recordings import write_recording
from mmloc_ros.io.site_file import format_site, load_site
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, simulate

SITE = named_site("rectangle4")
LASER_FROM_SITE = np.array([3.0, -2.0, 0.7])


def simulate_drive(**values):
    return simulate(SITE, SimSettings(radio="paths", rate_hz=5, **values), 40, seed=1)


def write_site(path, **fields):
    path.write_text(format_site(Site(**fields)))
    return path


def write_reference_poses(path, truth, stride=1):
    poses = compose_poses(LASER_FROM_SITE, truth.poses)
    rows = np.column_stack([truth.time_s, poses[:, :2], np.degrees(poses[:, 2])])[::stride]
    np.savetxt(path, rows, delimiter=",", header="time,x,y,yaw_deg", comments="")
    return path


def assert_positions_are_true(site, frame_from_site, max_error_m):
    assert site.access_points.keys() == site.access_point_std_m.keys() == SITE.access_points.keys()
    for name, xy in SITE.access_points.items():
        error_m = compute_norm(site.access_points[name] - transform_points(frame_from_site, xy))
        assert error_m < min(max_error_m, 4 * site.access_point_std_m[name])


@pytest.fixture(scope="module")
def drive():
    return simulate_drive()


@pytest.fixture(scope="module")
def drive_path(drive, tmp_path_factory):
    path = tmp_path_factory.mktemp("commissioning") / "drive"
    write_recording(replace(drive, truth=None), path, "csv")
    return path


@pytest.fixture
def run_command(capsys):
    def run_arguments(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run_arguments


def test_sound_installation_has_no_finding(run_command, drive_path, tmp_path):
    picture = tmp_path / "survey.png"
    result = json.loads(run_command("diagnose", drive_path, "--json", "--plot", picture))
    assert (result["findings"], result["problem"]) == ([], None)
    assert [entry["name"] for entry in result["access_points"]] == list(SITE.access_points)
    for entry in result["access_points"]:
        assert entry["surveyed"] == SITE.access_points[entry["name"]].tolist()
        assert entry["estimated"] == pytest.approx(entry["surveyed"], abs=0.2)
        assert entry["rate_hz"] == pytest.approx(5, rel=0.1)
    assert imread(picture).std() > 0


def test_outlier_is_named_first_and_corrected_by_the_survey(run_command, drive_path, tmp_path):
    positions = SITE.access_points | {"ap3": SITE.access_points["ap3"] + [1.2, -1.6]}
    site_path = write_site(tmp_path / "in.yaml", access_points=positions)
    result = json.loads(run_command("diagnose", drive_path, "--site", site_path, "--json"))
    finding = result["findings"][0]
    assert (finding["kind"], finding["access_points"]) == ("survey_outlier", ["ap3"])
    offsets_m = [entry["offset_m"] for entry in result["access_points"]]
    assert offsets_m == pytest.approx([0, 0, 2, 0], abs=0.2)
    run_command("survey", drive_path, "--site", site_path, "--out", tmp_path / "out.yaml")
    assert_positions_are_true(load_site(tmp_path / "out.yaml"), np.zeros(3), max_error_m=0.25)


def test_mirrored_survey_is_named_first_and_defines_no_frame(run_command, drive_path, tmp_path):
    positions = {name: xy * [1, -1] for name, xy in SITE.access_points.items()}
    site_path = write_site(tmp_path / "in.yaml", access_points=positions)
    text = run_command("diagnose", drive_path, "--site", site_path, "--plot", tmp_path / "a.pdf")
    assert text.startswith("1. mirrored_geometry")
    run_command("survey", drive_path, "--site", site_path, "--out", tmp_path / "out.yaml", status=2)
    assert not (tmp_path / "out.yaml").exists()


def test_misspelt_name_is_reported_as_silent_and_as_unsurveyed(run_command, drive_path, tmp_path):
    positions = {name.replace("ap4", "ap\x1b4"): xy for name, xy in SITE.access_points.items()}
    site_path = write_site(tmp_path / "site.yaml", access_points=positions)
    text = run_command("diagnose", drive_path, "--site", site_path)
    titles = [line for line in text.splitlines() if line[:1].isdigit()]
    assert titles == ["1. silent_access_point (ap\\x1b4)", "2. unsurveyed_access_point (ap4)"]
    assert "\x1b" not in text


def test_drive_that_gives_no_map_is_an_incomplete_check(run_command, tmp_path):
    write_recording(simulate(SITE, SimSettings(speed=0), 2), tmp_path / "still", "csv")
    text = run_command("diagnose", tmp_path / "still", "--plot", tmp_path / "still.svg")
    assert "The check is incomplete: no map could be built" in text
    assert "No findings" not in text


def test_survey_in_the_frame_of_sparse_reference_poses(run_command, drive, drive_path, tmp_path):
    time_s = np.arange(0.1, 39, 0.7)
    reference = Trajectory(time_s, drive.truth.interpolate_poses(time_s))
    poses_path = write_reference_poses(tmp_path / "amcl.csv", reference)
    site_path = write_site(tmp_path / "in.yaml", **vars(replace(SITE, height=2.4)))
    output_path = tmp_path / "out.yaml"
    options = "--site", site_path, "--poses", poses_path, "--out", output_path
    assert "4 access points" in run_command("survey", drive_path, *options)
    site = load_site(output_path)
    assert_positions_are_true(site, LASER_FROM_SITE, max_error_m=0.15)
    assert site.outline == pytest.approx(transform_points(LASER_FROM_SITE, SITE.outline), abs=0.15)
    assert site.height == 2.4


def test_survey_in_the_frame_of_a_partial_site(run_command, drive_path, tmp_path):
    positions = dict(list(SITE.access_points.items())[:3])
    site_path = write_site(tmp_path / "in.yaml", access_points=positions)
    run_command("survey", drive_path, "--site", site_path, "--out", tmp_path / "out.yaml")
    assert_positions_are_true(load_site(tmp_path / "out.yaml"), np.zeros(3), max_error_m=0.25)


def test_survey_in_the_frame_of_the_odometry(run_command, drive, drive_path, tmp_path):
    site_path = write_site(tmp_path / "in.yaml")
    text = run_command("survey", drive_path, "--site", site_path, "--out", tmp_path / "out.yaml")
    assert "in the frame of the odometry" in text
    odom_from_site = invert_pose(drive.truth.poses[0])
    assert_positions_are_true(load_site(tmp_path / "out.yaml"), odom_from_site, max_error_m=0.5)


def test_floor_plan_is_not_mixed_with_the_frame_of_the_odometry(run_command, drive_path, tmp_path):
    site_path = write_site(tmp_path / "in.yaml", outline=SITE.outline)
    options = "--site", site_path, "--out", tmp_path / "out.yaml"
    assert "cannot be related" in run_command("survey", drive_path, *options, status=2)
    assert not (tmp_path / "out.yaml").exists()


def test_mirror_images_are_not_written_as_access_points(run_command, tmp_path, caplog):
    drive = simulate_drive(blocked_share=1, survey="none")
    write_recording(drive, tmp_path / "drive", "csv")
    poses_path = write_reference_poses(tmp_path / "amcl.csv", drive.truth)
    output_path = tmp_path / "out.yaml"
    arguments = "survey", tmp_path / "drive", "--poses", poses_path, "--out", output_path
    run_command(*arguments)
    assert load_site(output_path).access_points == {}
    assert caplog.text.count("cannot be told from its mirror images") == 4
    assert output_path.read_text().count("# Warning") == 4
    output_path.write_text(f"{output_path.read_text()}access_points: {{ap1: [2, 1]}}")
    assert "keeps those of an earlier run" in run_command(*arguments, status=2)
    assert list(load_site(output_path).access_points) == ["ap1"]


def test_survey_replaces_only_its_own_output(run_command, drive, drive_path, tmp_path):
    poses_path = write_reference_poses(tmp_path / "amcl.csv", drive.truth, stride=2)
    output_path = write_site(tmp_path / "site.yaml", access_points=SITE.access_points)
    original = output_path.read_text()
    arguments = "survey", drive_path, "--poses", poses_path, "--out", output_path
    assert "is not a site that mmloc wrote" in run_command(*arguments, status=2)
    assert output_path.read_text() == original
    output_path.unlink()
    run_command(*arguments)
    run_command(*arguments)
    assert "belongs to the input" in run_command(*arguments, "--site", output_path, status=2)
