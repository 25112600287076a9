"""The top-level API, and every name that the documentation of the first release shows."""

import ast
import dataclasses
import inspect
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import mmloc_ros
from mmloc_ros.cli.main import main

ROOT = Path(__file__).parents[1]
VERSION = re.search(r"<version>(.*)</version>", (ROOT / "package.xml").read_text())[1]

RELEASED_IMPORTS = {
    "core.errors": "InputError",
    "core.measurements": "Spectra Paths Cir Odometry",
    "core.settings": "Settings",
    "io.model_file": "load_model save_model",
    "io.recordings": "open_recording write_recording",
    "pipeline.assembler": "Assembler",
    "pipeline.localizer": "Localizer",
    "pipeline.offline": "localize train",
    "pipeline.trainer": "Trainer",
    "report.bounds": "optical_bound optical_confusion radio_confusion",
    "report.metrics": "compare",
    "report.mmwave_bound": "radio_bound",
    "sim.rooms": "random_room",
    "sim.sites": "named_site",
    "sim.world": "SimSettings simulate",
}
RELEASED_MEMBERS = {
    "Assembler": "add",
    "Cir": "time_s photodiodes delay_s current_a",
    "Estimate": "time_s pose covariance source",
    "Odometry": "time_s odom_from_base",
    "Paths": "time_s aps azimuth_rad power_db labels",
    "Recording": "site mounts measurements truth",
    "Spectra": "time_s aps azimuth_rad power_db",
    "Trainer": "add train",
}
RELEASED_PARAMETERS = {
    "localize": "recording model settings mode",
    "train": "recordings settings labels",
    "simulate": "site settings duration_s seed",
    "radio_bound": "site xy noise_rad",
    "optical_bound": "site xy sampling_rate_hz",
    "Localizer": "site settings mounts",
}
RELEASED_OPTIONS = {
    "demo": "duration out headless show-args",
    "replay": "rate out headless show-args",
    "run": "show-args",
    "simulate": "out duration seed format",
    "convert": "out format site topic base-frame emitter",
    "info": "json",
    "train": "out labels method site seed topic base-frame emitter",
    "localize": "out model method site seed snapshot smooth topic base-frame emitter",
    "evaluate": "align after plot model json topic base-frame emitter",
    "map": "out resolution",
    "tie": "poses out",
    "plan": "out sensor",
    "reproduce": "out quick seed jobs dask",
}
RELEASED_MESSAGE_FIELDS = {
    "Cir": "header emitter photodiodes delay current",
    "Model": "data",
    "Paths": "header access_points azimuth power_db labels",
    "Samples": "robot data",
    "Spectra": "header access_points azimuth power_db",
}
RELEASED_SETTINGS = """
amcl_pose ap_move_distance ap_move_time_s autostart bag base_frame_id beam_width_deg beams
blocked_share cmd_vel discovery duration echoes emitter fading_db false_paths fleet freeze_map
furniture gain_spread global_frame_id kidnap_time_s labels localizer log_level loop map
max_access_points max_delay max_keyframes max_paths max_wait method missed_share mmwave_x mmwave_y
mmwave_yaw_deg model motion namespace navigation noise_deg noise_floor_db odom_drift_deg
odom_frame_id odom_noise odom_scale_error odom_slip_deg odom_yaw_noise_deg odometry optical_pulses
optical_rate_msps optical_x optical_y out params_file path_powers picture preset radio
radio_floor_plan rate rate_hz record recording reflectivity_spread remap robot room room_seed
save_model save_period scatterers second_bounces sector_deg seed sensors site speed survey
tf_broadcast tf_timeout tie_to_initial_pose timing_offset_ns trained_model trainer
transform_tolerance use_respawn use_sim_time viewer wait_for wait_for_site window
"""


def run_python(code, directory=ROOT):
    return subprocess.check_output([sys.executable, "-c", code], cwd=directory, text=True).strip()


@pytest.mark.parametrize(("module_name", "names"), RELEASED_IMPORTS.items())
def test_released_import_paths_give_the_top_level_objects(module_name, names):
    module = import_module(f"mmloc_ros.{module_name}")
    for name in names.split():
        assert getattr(module, name) is getattr(mmloc_ros, name)


@pytest.mark.parametrize(("class_name", "members"), RELEASED_MEMBERS.items())
def test_released_members_exist(class_name, members):
    cls = getattr(mmloc_ros, class_name)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    assert set(members.split()) <= {*dir(cls), *(field.name for field in fields)}


@pytest.mark.parametrize(("name", "parameters"), RELEASED_PARAMETERS.items())
def test_released_parameters_keep_their_names_and_order(name, parameters):
    expected = parameters.split()
    assert list(inspect.signature(getattr(mmloc_ros, name)).parameters)[: len(expected)] == expected


def test_released_localizer_interface_works():
    recording = mmloc_ros.simulate(mmloc_ros.named_site("rectangle3"), duration_s=12)
    settings = mmloc_ros.Settings(method="jade")
    model = mmloc_ros.train(recordings=[recording], settings=settings, labels="truth")
    assert model.atlas.xy.shape == (len(model.atlas.virtual), 2)
    assert model.atlas.walls.shape[1:] == (2, 2)

    assembler = mmloc_ros.Assembler()
    snapshots = [snapshot for entry in recording.measurements for snapshot in assembler.add(entry)]
    with ThreadPoolExecutor(1) as executor:
        localizer = mmloc_ros.Localizer(recording.site, settings, recording.mounts, jobs=executor)
        assert localizer.phase == "waiting"
        localizer.load(model=model)
        localizer.set_pose(pose=recording.truth.poses[0], covariance=0.01 * np.eye(3))
        results = [localizer.step(snapshot=snapshot, own_fixes=True) for snapshot in snapshots[:30]]
        assert results[-1].estimate.pose[:2] == pytest.approx(
            recording.truth.poses[29, :2], abs=0.5
        )
        assert any(result.fixes for result in results)
        assert localizer.phase == "jade"
        assert int(localizer.status()["anchors"]) >= 3
        assert isinstance(localizer.model, mmloc_ros.Model)
        localizer.samples("robot")
        localizer.offer(model)
        localizer.relocalize()
        results = [localizer.step(snapshot) for snapshot in snapshots[30:60]]
        expected_xy = recording.truth.poses[59, :2]
        assert results[-1].estimate.pose[:2] == pytest.approx(expected_xy, abs=0.5)


@pytest.mark.parametrize(("command", "options"), RELEASED_OPTIONS.items())
def test_released_commands_keep_their_options(command, options, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert set(options.split()) <= set(re.findall(r"--([\w-]+)", capsys.readouterr().out))


def test_released_settings_are_declared():
    page = subprocess.check_output([sys.executable, ROOT / "docs/settings.py"], encoding="utf-8")
    assert set(RELEASED_SETTINGS.split()) <= set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE))


def test_released_messages_and_service_keep_their_fields():
    from mmloc_ros import msg, srv

    for name, fields in RELEASED_MESSAGE_FIELDS.items():
        assert set(fields.split()) <= set(getattr(msg, name).get_fields_and_field_types())
    assert "path" in srv.ModelFile.Request.get_fields_and_field_types()
    assert {"success", "message"} <= set(srv.ModelFile.Response.get_fields_and_field_types())


def test_type_checkers_see_the_same_names_as_the_interpreter():
    typed_modules = {
        alias.asname: node.module
        for node in ast.walk(ast.parse(Path(mmloc_ros.__file__).read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("mmloc_ros.")
        for alias in node.names
    }
    assert typed_modules == {
        name: getattr(mmloc_ros, name).__module__ for name in mmloc_ros.__all__
    }
    assert {"Localizer", "load_site", "__version__"} <= set(dir(mmloc_ros))
    assert not hasattr(mmloc_ros, "Localiser")


def test_importing_the_package_does_not_import_numpy():
    code = "import sys, mmloc_ros; print(mmloc_ros.__version__, 'numpy' in sys.modules)"
    assert run_python(code) == f"{VERSION} False"


def test_version_option_prints_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"{VERSION}\n"


@pytest.mark.parametrize(
    "packages", ["lib/python3/site-packages", "local/lib/python3/dist-packages"]
)
def test_installed_package_reads_the_version_under_its_prefix(tmp_path, packages):
    shutil.copytree(ROOT / "mmloc_ros/cli", tmp_path / packages / "mmloc_ros/cli")
    shutil.copy(ROOT / "mmloc_ros/__init__.py", tmp_path / packages / "mmloc_ros")
    (tmp_path / "share/mmloc_ros").mkdir(parents=True)
    (tmp_path / "share/mmloc_ros/package.xml").write_text(
        "<package><version>9.8.7</version></package>"
    )
    assert (
        run_python("import mmloc_ros; print(mmloc_ros.__version__)", tmp_path / packages) == "9.8.7"
    )
