"""A simulation or a replay is restricted to this host, whatever the environment configures."""

import os
import select
import socket
import subprocess
import sys

import pytest

from mmloc_ros.cli.main import main
from mmloc_ros.ros.launching.isolation import get_discovery_environment
from mmloc_ros.ros.launching.profiles import PROFILES

RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
FAST_DDS, CYCLONE_DDS, ZENOH = "rmw_fastrtps_cpp", "rmw_cyclonedds_cpp", "rmw_zenoh_cpp"
PEER_PROFILE = """<dds><profiles><participant profile_name="robot" is_default_profile="true">
<rtps><builtin><initialPeersList><locator><udpv4><address>127.0.0.1</address><port>{port}</port>
</udpv4></locator></initialPeersList></builtin></rtps></participant></profiles></dds>"""
NODE_SCRIPT = "import rclpy, time; rclpy.init(); node = rclpy.create_node('n'); time.sleep(0.3)"


@pytest.fixture
def install_rmws(monkeypatch, tmp_path):
    """Replaces the ament index with one that lists the given RMWs."""
    for name in (RANGE, "ROS_DISTRO", "RMW_IMPLEMENTATION", "AMENT_PREFIX_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)

    def install(*rmws):
        index = tmp_path / "ros/share/ament_index/resource_index/rmw_typesupport"
        index.mkdir(parents=True)
        for rmw in rmws:
            (index / rmw).touch()
        monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "ros"))
        monkeypatch.setenv("ROS_DISTRO", "lyrical")
        monkeypatch.setattr(sys, "prefix", str(tmp_path))

    return install


@pytest.mark.parametrize(
    ("configured", "installed", "expected"),
    [
        ("", [ZENOH, CYCLONE_DDS, FAST_DDS], FAST_DDS),
        ("", [ZENOH, CYCLONE_DDS], CYCLONE_DDS),
        (CYCLONE_DDS, [CYCLONE_DDS, FAST_DDS], CYCLONE_DDS),
        (ZENOH, [ZENOH, FAST_DDS], FAST_DDS),
        ("rmw_connextdds", ["rmw_connextdds", FAST_DDS], FAST_DDS),
    ],
)
def test_a_simulation_uses_an_rmw_that_can_be_isolated(
    install_rmws, monkeypatch, caplog, configured, installed, expected
):
    install_rmws(*installed)
    monkeypatch.setenv("RMW_IMPLEMENTATION", configured)
    environment = PROFILES["sim"].create_plan({}).environment
    assert environment["RMW_IMPLEMENTATION"] == expected
    assert environment["ROS_STATIC_PEERS"] == ""
    assert ("127.0.0.1" in environment.get("CYCLONEDDS_URI", "")) == (expected == CYCLONE_DDS)
    assert (f"RMW_IMPLEMENTATION={expected}" in caplog.text) == (configured not in ("", expected))


@pytest.mark.parametrize("configured", ["", ZENOH])
def test_a_simulation_that_cannot_be_isolated_is_rejected(
    install_rmws, monkeypatch, capsys, configured
):
    install_rmws(ZENOH)
    monkeypatch.setenv("RMW_IMPLEMENTATION", configured)
    assert main(["demo", "--headless"]) == 2
    assert "discovery:=subnet" in capsys.readouterr().err
    assert PROFILES["sim"].create_plan({"discovery": "subnet"}).environment == {RANGE: "SUBNET"}


@pytest.mark.parametrize("source", ["discovery_server", "profile_variable", "working_directory"])
def test_an_isolated_node_sends_nothing_to_a_configured_peer(ros, tmp_path, source):
    if ros.get_rmw_implementation_identifier() != FAST_DDS:
        pytest.skip("configures Fast DDS")
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        port, environment = peer.getsockname()[1], dict(os.environ)
        if source == "discovery_server":
            environment["ROS_DISCOVERY_SERVER"] = f"127.0.0.1:{port}"
        elif source == "profile_variable":
            (tmp_path / "robot.xml").write_text(PEER_PROFILE.format(port=port))
            for prefix in ("FASTDDS", "FASTRTPS"):
                environment[f"{prefix}_DEFAULT_PROFILES_FILE"] = "robot.xml"
        else:
            for prefix in ("FASTDDS", "FASTRTPS"):
                profile = tmp_path / f"DEFAULT_{prefix}_PROFILES.xml"
                profile.write_text(PEER_PROFILE.format(port=port))

        def is_peer_contacted(overrides):
            command = [sys.executable, "-c", NODE_SCRIPT]
            subprocess.run(command, env=environment | overrides, cwd=tmp_path, check=True)
            return bool(select.select([peer], [], [], 0)[0])

        assert not is_peer_contacted(get_discovery_environment("localhost"))
        assert is_peer_contacted({RANGE: "LOCALHOST"})
