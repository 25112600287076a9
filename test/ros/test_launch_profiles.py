"""Which nodes the launch files and commands start, and what they reject. No node runs here."""

import re
import runpy
from pathlib import Path

import pytest
import yaml

from mmloc_ros.cli.main import main
from mmloc_ros.ros.launching.plan import Launcher
from mmloc_ros.ros.launching.profiles import PROFILES
from mmloc_ros.ros.options import NODE_OPTIONS

ROOT = Path(__file__).parents[2]
RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"


@pytest.fixture(autouse=True)
def run_headless(monkeypatch, tmp_path):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "ROS_DISTRO", RANGE):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


def get_parameters(profile, **arguments):
    return {
        process.name: process.parameters
        for process in PROFILES[profile].create_plan(arguments).nodes
    }


def test_the_localizer_of_a_simulation_gets_no_simulator_setting():
    nodes = get_parameters("sim", noise_deg="10", site="lroom", preset="paper")
    assert nodes["mmwave_simulator"]["noise_deg"] == 10.0
    assert nodes["mmwave_simulator"]["radio"] == "labelled"
    assert "optical_simulator" not in nodes
    assert nodes["localizer"]["site"] == ""
    assert nodes["localizer"]["radio_floor_plan"] is False
    assert not {"noise_deg", "radio"} & (nodes["localizer"].keys() | nodes["trainer"].keys())


def test_a_screen_with_no_rviz_gets_a_window(monkeypatch):
    assert get_parameters("sim")["viewer"]["window"] is False
    monkeypatch.setenv("DISPLAY", ":9")
    monkeypatch.setenv("PATH", "")
    assert get_parameters("sim")["viewer"]["window"] is True


@pytest.mark.parametrize(
    ("environment", "arguments", "expected"),
    [
        ({}, {}, "LOCALHOST"),
        ({RANGE: "SUBNET"}, {}, None),
        ({RANGE: "SYSTEM_DEFAULT"}, {}, "LOCALHOST"),
        ({RANGE: "SUBNET", "ROS_DISTRO": "jazzy"}, {}, "LOCALHOST"),
        ({RANGE: "SUBNET", "ROS_DISTRO": "jazzy"}, {"discovery": "subnet"}, "SUBNET"),
    ],
)
def test_a_simulation_stays_on_this_host_unless_the_user_chose(
    monkeypatch, environment, arguments, expected
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert PROFILES["sim"].create_plan(arguments).environment.get(RANGE) == expected
    assert not PROFILES["localize"].create_plan({}).environment


def test_a_robot_in_a_fleet_starts_no_trainer_of_its_own():
    assert get_parameters("localize").keys() == {"localizer", "trainer"}
    assert get_parameters("localize", fleet="/hq").keys() == {"localizer"}
    assert get_parameters("localize", fleet="/hq", localizer="false").keys() == {"trainer"}


def test_nav2s_own_parameter_file_serves_and_arguments_override_it():
    amcl = {"alpha1": 0.2, "base_frame_id": "base_footprint", "transform_tolerance": 2}
    sections = {
        "amcl": {"ros__parameters": amcl},
        "local_costmap": {"local_costmap": {"ros__parameters": {"width": 3}}},
        "/other/amcl": {"ros__parameters": {"odom_frame_id": "not_ours"}},
    }
    Path("nav2.yaml").write_text(yaml.safe_dump(sections))
    nodes = get_parameters("nav2", params_file="nav2.yaml", map="a.yaml", transform_tolerance="0.5")
    assert nodes["amcl"] == {
        "base_frame_id": "base_footprint",
        "transform_tolerance": 0.5,
        "autostart": False,
        "amcl_pose": True,
        "use_sim_time": False,
    }
    assert nodes["map_server"]["yaml_filename"] == "a.yaml"
    manager = nodes["lifecycle_manager_localization"]
    assert (manager["node_names"], manager["bond_timeout"]) == (["map_server", "amcl"], 0.0)
    assert get_parameters("nav2")["lifecycle_manager_localization"]["node_names"] == ["amcl"]


def test_substitutions_are_expanded_in_the_parameters_that_are_used():
    Path("nav2.yaml").write_text(
        "map_server: {ros__parameters: {yaml_filename: $(find-pkg-share robot)/map.yaml}}\n"
        "amcl: {ros__parameters: {tf_broadcast: $(var tf), unused: $(var undefined)}}\n"
    )
    expansions = {"$(find-pkg-share robot)/map.yaml": "/share/map.yaml", "$(var tf)": "false"}
    launcher = Launcher(substitute=expansions.__getitem__)
    server, localizer, *_ = (
        PROFILES["nav2"].create_plan({"params_file": "nav2.yaml"}, launcher).nodes
    )
    assert server.parameters["yaml_filename"] == "/share/map.yaml"
    assert localizer.parameters["tf_broadcast"] is False


def test_lyricals_switches_select_the_localizer_and_the_map_server():
    def get_managed_nodes(**arguments):
        nodes = get_parameters("nav2", map="a.yaml", **arguments)
        return nodes["lifecycle_manager_localization"]["node_names"]

    assert get_managed_nodes(serve_static_map="False") == ["amcl"]
    assert get_managed_nodes(use_localization="False", serve_static_map="True") == ["map_server"]
    assert not get_parameters("nav2", map="a.yaml", use_localization="False")


@pytest.mark.parametrize("name", ["picture.png", "model.mmloc", "bag"])
def test_out_replaces_no_foreign_file(name, capsys):
    Path(name).write_bytes(b"\x89PNG a user's file")
    assert main(["demo", "out:=."]) == 2
    assert name in capsys.readouterr().err
    assert Path(name).read_bytes() == b"\x89PNG a user's file"


@pytest.mark.parametrize(
    ("parameter", "cause"),
    [
        ("picture: photo.png", "is not a picture"),
        ("trained_model: photo.png", "is not a model"),
        ("save_model: $(env HOME)/site.mmloc", "only `ros2 launch` expands"),
    ],
)
def test_outputs_in_a_parameter_file_are_checked(parameter, cause, capsys):
    Path("photo.png").write_bytes(b"\x89PNG a user's file")
    Path("params.yaml").write_text(f"/**:\n  ros__parameters:\n    {parameter}")
    assert main(["run", "viewer:=window", "params_file:=params.yaml"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["demo", "noize_deg:=3"], "did you mean 'noise_deg'"),
        (["demo", "noise_deg:=-3"], "noise_deg must lie between"),
        (["demo", "site:=lrom"], "lroom"),
        (["demo", "model:=notes.txt"], "notes.txt"),
        (["demo", "record:=notes.txt"], "exists already"),
        (["demo", "namespace:=my robot"], "no ROS name"),
        (["replay", "absent"], "absent"),
        (["run", "save_model:=notes.txt"], "is not a model"),
        (["run", "remap:=odom"], "topic:=other_topic"),
        (["run", "params_file:=typo.yaml"], "did you mean 'tf_broadcast'"),
        (["run", "params_file:=notes.txt"], "ros__parameters"),
    ],
)
def test_bad_input_is_rejected_before_a_node_starts(arguments, cause, capsys):
    Path("notes.txt").write_text("mine")
    Path("typo.yaml").write_text("localizer: {ros__parameters: {tf_brodcast: false}}")
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path.name for path in Path().iterdir()} == {"notes.txt", "typo.yaml"}
    assert Path("notes.txt").read_text() == "mine"


def test_every_node_and_launch_file_is_declared():
    assert {path.stem for path in ROOT.glob("mmloc_ros/ros/nodes/[a-z]*.py")} == NODE_OPTIONS.keys()
    assert {path.name for path in ROOT.glob("launch/*.py")} == {f"{s}.launch.py" for s in PROFILES}


def test_the_page_of_settings_is_current():
    page = runpy.run_path(ROOT / "docs/settings.py")["format_page"]()
    assert (ROOT / "docs/settings.md").read_text() == page, "run `make docs`"


def test_the_docs_name_every_topic_that_rviz_shows():
    config = yaml.safe_load((ROOT / "rviz/mmloc.rviz").read_text())
    shown = {
        d["Topic"]["Value"] for d in config["Visualization Manager"]["Displays"] if "Topic" in d
    }
    assert shown <= set(re.findall(r"`([\w/]+)`", (ROOT / "docs/ros.md").read_text()))


@pytest.mark.parametrize("name", PROFILES)
def test_a_launch_file_declares_the_arguments_of_its_command(name):
    pytest.importorskip("launch_ros", reason="only a ROS distribution has launch_ros")
    description = runpy.run_path(ROOT / f"launch/{name}.launch.py")["generate_launch_description"]()
    assert {one.name for one in description.get_launch_arguments()} == PROFILES[
        name
    ].arguments.keys()
