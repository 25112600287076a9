"""The alert limit and the findings in the output of the commands."""

import csv
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from mmloc_ros.cli.main import main
from mmloc_ros.core.measurements import Spectra
from mmloc_ros.io.poses import read_poses
from mmloc_ros.io.recordings import write_recording
from mmloc_ros.sim.settings import SimSettings
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import simulate

SETTINGS = SimSettings(sensors="mmwave", survey="plan")


def test_the_limit_selects_the_same_poses_in_tum_files_and_in_evaluate(tmp_path, capsys):
    drive, csv_path, tum_path = (str(tmp_path / name) for name in ("drive", "a.csv", "a.tum"))
    write_recording(simulate(named_site("rectangle4"), SETTINGS, 4), drive, "csv")
    assert main(["localize", drive, "--method", "jade", "--out", csv_path]) == 0
    with (tmp_path / "a.csv").open() as file:
        level_by_time = {
            float(row["time"]): float(row["protection_level_m"]) for row in csv.DictReader(file)
        }
    levels_m = sorted(level_by_time.values())
    limit_m = (levels_m[9] + levels_m[10]) / 2
    setting = f"alert_limit_m:={limit_m}"
    assert main(["localize", drive, "--method", "jade", "--out", tum_path, setting]) == 0
    assert f"10 poses ({len(levels_m) - 10} over alert_limit_m" in capsys.readouterr().out
    expected_times_s = [time_s for time_s, level_m in level_by_time.items() if level_m < limit_m]
    assert read_poses(tum_path).time_s.tolist() == expected_times_s

    def get_availability(*arguments):
        assert main(["evaluate", *arguments, drive, "--json"]) == 0
        return json.loads(capsys.readouterr().out)["availability"]

    assert get_availability(csv_path, setting) == get_availability(tum_path)
    assert get_availability(csv_path, "alert_limit_m:=0.001") == 0


@pytest.mark.parametrize(("command", "output_name"), [("localize", "a.csv"), ("train", "a.mmloc")])
def test_a_finding_that_stands_is_a_warning(tmp_path, command, output_name):
    recording = simulate(named_site("rectangle4"), SETTINGS, 25)
    # The route passes ap3, so the map expects it.
    measurements = [
        replace(entry, aps=("ap1", "ap2", "ap4"), power_db=entry.power_db[[0, 1, 3]])
        if isinstance(entry, Spectra) and entry.time_s > recording.span_s[0] + 2
        else entry
        for entry in recording.measurements
    ]
    write_recording(replace(recording, measurements=measurements), tmp_path / "drive")
    arguments = [command, "drive", "--method", "jade", "--out", output_name]
    result = subprocess.run(
        [sys.executable, "-m", "mmloc_ros.cli.main", *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "mmloc: warning: silent_access_point (ap3): " in result.stderr
