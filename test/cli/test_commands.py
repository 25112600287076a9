"""The commands, as a user calls them."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import yaml
from matplotlib.image import imread, imsave

from mmloc_ros.cli.main import main
from mmloc_ros.io.recordings import open_recording
from mmloc_ros.sim.sites import named_site

MMLOC = [sys.executable, "-m", "mmloc_ros.cli.main"]
NAV2_MAP_YAML = """image: laser.pgm
mode: trinary
resolution: 0.05
origin: [-1.0, -1.0, 0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
"""


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with a recording as a bag and as CSV, its model, and a second recording."""
    root = tmp_path_factory.mktemp("commands")
    for line in (
        "simulate rectangle3 --out {}/bag --duration 40 mmwave_x:=0.2",
        "convert {0}/bag --out {0}/csv",
        "simulate rectangle3 mmwave_x:=0.2 --out {}/other --duration 10 --seed 1 --format csv",
        "train {0}/csv --method jade --out {0}/model",
    ):
        assert main(line.format(root).split()) == 0
    return root


@pytest.fixture
def run_command(input_directory, tmp_path, monkeypatch, capsys):
    """A function that runs a command line in a copy of `input_directory` and returns its output."""
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run_line(line, status=0):
        capsys.readouterr()
        assert main(line.split()) == status
        captured = capsys.readouterr()
        assert not (captured.out if status else captured.err)
        return captured.err if status else captured.out

    return run_line


def test_simulation_follows_its_settings_and_seed(run_command, tmp_path):
    for name, seed in ("a", 5), ("b", 5), ("c", 6):
        run_command(
            f"simulate lroom beams:=8 --out {name}.mcap --duration 2 --seed {seed} sensors:=mmwave"
        )
    a, b, c = (list(open_recording(f"{name}.mcap").measurements) for name in "abc")
    assert (len(a), a[-1].power_db.shape) == (40, (3, 8))
    assert (a[-1].power_db == b[-1].power_db).all()
    assert (a[-1].power_db != c[-1].power_db).any()


def test_info_reports_equal_counts_for_bag_and_csv(run_command):
    bag, csv_summary = (json.loads(run_command(f"info {name} --json")) for name in ("bag", "csv"))
    assert csv_summary["topics"] == dict.fromkeys(
        ["/mmloc/ground_truth", "/mmloc/mmwave/spectra", "/odom"], 400
    )
    assert bag["topics"] == csv_summary["topics"] | {"/mmloc/site": 1, "/tf_static": 1}
    assert bag["duration_s"] == csv_summary["duration_s"] == 39.9
    assert "400  mmloc_ros/msg/Spectra" in run_command("info bag")


def test_info_lists_anchors_and_walls(run_command):
    model = json.loads(run_command("info model --json"))
    physical_xy = {
        anchor["ap"]: [anchor["x"], anchor["y"]]
        for anchor in model["anchors"]
        if not anchor["virtual"]
    }
    for name, xy in named_site("rectangle3").access_points.items():
        assert physical_xy[name] == pytest.approx(xy, abs=0.05)
    assert any(anchor["virtual"] is True for anchor in model["anchors"])
    assert np.shape(model["walls"])[1] == 4
    assert "virtual" in run_command("info model")


def test_model_localizes_another_recording_and_evaluate_reports_the_error(run_command, tmp_path):
    run_command("localize other --model model --out poses.csv")
    run_command("localize other --model model --out poses.tum")
    csv, tum = (
        json.loads(run_command(f"evaluate poses.{suffix} other --json"))
        for suffix in ("csv", "tum")
    )
    assert csv["poses"] == tum["poses"] > 90
    assert csv["median_m"] == tum["median_m"] < 0.2
    assert csv["in_95_ellipse"] > 0.5
    assert tum["in_95_ellipse"] is None
    text = run_command(
        "evaluate poses.csv other --align scale --after 5 --plot run.png --model model"
    )
    assert text.splitlines()[1].split()[:2] == ["poses.csv", "50"]
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_csv_and_bag_give_equal_poses_independent_of_the_truth(run_command, tmp_path):
    (tmp_path / "csv/truth.csv").write_text("not,a\ntable")
    run_command("localize bag --method jade --out bag.csv")
    run_command("localize csv --method jade --out csv.csv")
    assert (tmp_path / "bag.csv").read_text() == (tmp_path / "csv.csv").read_text()
    assert len((tmp_path / "bag.csv").read_text().splitlines()) > 300
    assert "ground_truth" not in run_command("info csv")
    assert "truth.csv" in run_command("evaluate csv.csv csv", status=2)
    assert "truth.csv" in run_command("train csv --labels truth --out model", status=2)


def test_saved_map_covers_the_room(run_command, tmp_path):
    run_command("map model --out maps/room.yaml --resolution 0.1")
    saved = yaml.safe_load((tmp_path / "maps/room.yaml").read_text())
    size = imread(tmp_path / "maps" / saved["image"]).shape[::-1]
    assert saved["origin"] == pytest.approx([-1, -1, 0], abs=1)
    assert np.array(size) * saved["resolution"] == pytest.approx([17, 12], abs=2)


def test_plan_accepts_a_site_file(run_command, tmp_path):
    assert "mmWave" in run_command("plan csv/site.yaml")
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("simulate lrom --out new", "no built-in site (lroom"),
        ("simulate hall.yaml --out new", "hall.yaml: cannot read"),
        ("simulate lroom --out new noise_dg:=3", "did you mean 'noise_deg'"),
        ("simulate lroom noise_deg=3 --out new", "expected name:=value"),
        ("simulate lroom --out new --duration nan", "must be above 0"),
        ("simulate rectangle3 --out csv", "csv: exists already"),
        ("convert bag --out new.mcap --format csv", "is the name of a bag"),
        ("convert bag --out new --topic odom=/wheels", "unknown topic '/wheels'"),
        ("convert csv --out new --emitter r1", "is a CSV directory"),
        ("info csv/odom.csv", "name the recording's directory"),
        ("info old.tum", "neither a model nor a bag"),
        ("info bag seed:=1", "takes no name:=value"),
        ("train csv --out csv/spectra.csv", "belongs to the input"),
        ("train csv --out model max_keyframes:=3", "must lie between"),
        ("train csv nowhere --out model", "nowhere: cannot read"),
        ("localize csv --out csv/truth.csv", "belongs to the input"),
        ("localize csv --out poses.txt", "must end in .csv or .tum"),
        ("localize csv --out old.tum --model old.tum", "belongs to the input"),
        ("localize csv --out old.tum --model csv/odom.csv", "odom.csv: not an mmloc model"),
        ("localize csv --out old.tum --method nett", "invalid choice: 'nett'"),
        ("localize csv --out old.tum --smooth --snapshot", "not allowed with"),
        ("localize csv --out old.tum --method optical-net", "optical-net"),
        ("localize other --out old.tum --site empty.yaml --snapshot", "model"),
        ("evaluate old.tum csv", "no pose has a truth"),
        ("evaluate csv/odom.csv csv --plot plot.txt", "must end in .png"),
        ("evaluate absent.csv csv --plot plot.txt", "must end in .png"),
        ("evaluate absent.csv csv --plot scaling.png", "exists and is not a picture"),
        ("convert csv --out new --odom-frame odom", "is a CSV"),
        ("map model --out map.png", "must end in .yaml"),
        ("plan lroom --out plan.txt", "must end in .png"),
        ("reproduce mmwave --out model", "cannot write"),
        ("train csv --out other/odom.csv", "odom.csv: exists and is not a model"),
        ("train csv --out bag/metadata.yaml", "exists and is not a model"),
        ("tie model other --poses old.tum --out csv/site.yaml", "exists and is not a model"),
        ("localize csv --out other/odom.csv", "odom.csv: exists and is not a pose file"),
        ("localize csv --out mocap.tum", "mocap.tum: exists and is not a pose file"),
        ("map model --out csv/site.yaml", "site.yaml: exists and is not a map"),
        ("map model --out laser.yaml", "laser.yaml: exists and is not a map"),
        ("map model --out laser.yml", "laser.pgm: exists and is not a map image"),
        ("plan lroom --out scaling.png", "scaling.png: exists and is not a picture"),
        ("evaluate csv/odom.csv csv --plot scaling.png", "exists and is not a picture"),
        ("reproduce optical --out .", "scaling.png: exists and is not a picture"),
        ("reproduce mmwave --out .", "fig5_path.csv: exists and is not a table"),
        ("simulate lroom --out model", "model: exists already"),
        ("convert csv --out model", "model: exists already"),
    ],
)
def test_bad_input_gives_one_error_line_and_changes_no_file(run_command, tmp_path, line, message):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}

    (tmp_path / "old.tum").write_text(
        "9999.0 0.000000 0.000000 0 0.000000000 0.000000000 0.000000000 1.000000000\n"
    )
    (tmp_path / "empty.yaml").touch()
    (tmp_path / "mocap.tum").write_text("1.5 0.2104 3.0011 0.8500 0.0012 0.0003 0.7071 0.7071\n")
    (tmp_path / "laser.yaml").write_text(NAV2_MAP_YAML)
    (tmp_path / "laser.pgm").write_bytes(b"P5\n1 1\n255\n\xfe")
    (tmp_path / "fig5_path.csv").write_text("x,y\n1,2\n")
    imsave(tmp_path / "scaling.png", np.zeros((2, 2)))
    before = get_modification_times()
    (error,) = run_command(line, status=2).splitlines()
    assert message in error
    assert get_modification_times() == before


@pytest.mark.parametrize(
    "line",
    [
        "train other --method jade --labels truth --out model",
        "localize other --model model --snapshot --out new.csv",
        "localize other --model model --snapshot --out new.tum",
        "map model --out new.yaml",
    ],
)
def test_output_replaces_an_earlier_output_of_its_kind(run_command, tmp_path, line):
    output_path = tmp_path / line.split()[-1]
    run_command(line)
    first_inode = output_path.stat().st_ino
    run_command(line)
    assert output_path.stat().st_ino != first_inode


@pytest.mark.parametrize("name", ["poses.csv", "poses.tum"])
def test_run_without_poses_keeps_an_earlier_pose_file(run_command, tmp_path, name):
    (tmp_path / "short").mkdir()
    (tmp_path / "short/paths.csv").write_text("time,ap,azimuth_deg\n0,ap1,10\n0.1,ap1,12\n")
    for _ in range(2):  # A file with no poses may be created and replaced.
        assert ": 0 poses" in run_command(f"localize short --model model --out {name}")
    run_command(f"localize other --model model --snapshot --out {name}")
    expected = (tmp_path / name).read_bytes()
    assert f"{name} keeps the poses" in run_command(
        f"localize short --model model --out {name}", status=2
    )
    assert (tmp_path / name).read_bytes() == expected


@pytest.mark.parametrize(
    ("line", "forbidden_modules"),
    [
        ("--help", {"numpy", "yaml"}),
        ("info {}/model", {"torch", "matplotlib", "rclpy"}),
        ("info {}/csv", {"scipy", "rosbags"}),
    ],
)
def test_fast_commands_skip_large_imports(input_directory, line, forbidden_modules):
    command = [MMLOC[0], "-X", "importtime", *MMLOC[1:], *line.format(input_directory).split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & forbidden_modules


@pytest.mark.parametrize(("environment", "expected"), [({}, "1"), ({"OMP_NUM_THREADS": "2"}, None)])
def test_blas_is_single_threaded_by_default(monkeypatch, environment, expected):
    monkeypatch.setattr(os, "environ", dict(environment))
    main([])
    assert os.environ.get("OPENBLAS_NUM_THREADS") == expected


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_long_command_shows_progress_and_cleans_up_on_a_signal(tmp_path, signal_number):
    master_fd, slave_fd = pty.openpty()
    line = f"simulate rectangle3 beams:=1800 --duration 2000 --format csv --out {tmp_path}/drive"
    with subprocess.Popen([*MMLOC, *line.split()], stderr=slave_fd) as process:
        os.close(slave_fd)
        output, deadline_s = b"", time.monotonic() + 60
        while b"/2000 s of data" not in output and time.monotonic() < deadline_s:
            output += os.read(master_fd, 1000)
        process.send_signal(signal_number)
    os.close(master_fd)
    assert b"simulating" in output
    assert process.returncode == 128 + signal_number
    assert not list(tmp_path.iterdir())
