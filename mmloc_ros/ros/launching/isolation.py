"""Restricts a simulation or a replay to this host, so that its odometry and tf reach no robot.

The discovery range is not sufficient: static peers, discovery servers and configuration files
apply in addition to it, and rmw_zenoh ignores it.
"""

import logging
import os
import sys
from pathlib import Path

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.resources import get_resource_path

_RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
_FAST_DDS = "rmw_fastrtps_cpp"
_CYCLONE_DDS = "rmw_cyclonedds_cpp"
# Not rmw_zenoh, whose router forwards to any host, nor Connext, which accepts unknown peers.
_ISOLATABLE_RMWS = (_FAST_DDS, "rmw_fastrtps_dynamic_cpp", _CYCLONE_DDS)
_CYCLONE_LOOPBACK_CONFIG = (
    "<CycloneDDS><Domain><General><Interfaces>"
    '<NetworkInterface address="127.0.0.1"/>'
    "</Interfaces></General></Domain></CycloneDDS>"
)

_logger = logging.getLogger(__name__)


def get_discovery_environment(discovery: str) -> dict[str, str]:
    """The environment variables that implement the launch argument `discovery`."""
    if discovery == "subnet":
        return {_RANGE: "SUBNET"}
    # A distribution's setup script exports SUBNET, so there it is not the user's choice.
    if (
        discovery == "auto"
        and os.environ.get(_RANGE) == "SUBNET"
        and "ROS_DISTRO" not in os.environ
    ):
        return {}
    rmw = _select_rmw()
    common = {"RMW_IMPLEMENTATION": rmw, _RANGE: "LOCALHOST", "ROS_STATIC_PEERS": ""}
    if rmw == _CYCLONE_DDS:
        return common | {"CYCLONEDDS_URI": _CYCLONE_LOOPBACK_CONFIG}
    return common | _get_fast_dds_environment()


def _get_fast_dds_environment() -> dict[str, str]:
    profile = str(get_resource_path("config/fastdds_localhost.xml"))
    # Jazzy's Fast DDS 2 reads only the FASTRTPS name. Fast DDS 3 fails to load a profile twice.
    is_jazzy = os.environ.get("ROS_DISTRO") == "jazzy"
    return {
        "ROS_DISCOVERY_SERVER": "",
        "ROS2_EASY_MODE": "",
        "FASTDDS_ENVIRONMENT_FILE": "",
        "RMW_FASTRTPS_USE_QOS_FROM_XML": "",
        "SKIP_DEFAULT_XML_FILE": "1",  # The profile in the working directory.
        "FASTDDS_DEFAULT_PROFILES_FILE": "" if is_jazzy else profile,
        "FASTRTPS_DEFAULT_PROFILES_FILE": profile if is_jazzy else "",
    }


def _select_rmw() -> str:
    """The configured RMW if it can be isolated, else an installed one that can.

    The result is always explicit, because the default RMW depends on how ROS was built.
    """
    configured = os.environ.get("RMW_IMPLEMENTATION", "")
    if configured in _ISOLATABLE_RMWS:
        return configured
    installed = [rmw for rmw in _ISOLATABLE_RMWS if _is_rmw_installed(rmw)]
    if not installed and (configured or "ROS_DISTRO" in os.environ):
        raise InputError(
            f"{configured or 'the default RMW'} cannot be restricted to this host, so simulated "
            f"odometry could reach a real robot; install {_FAST_DDS} or {_CYCLONE_DDS}, "
            "or pass discovery:=subnet"
        )
    rmw = installed[0] if installed else _FAST_DDS
    if configured:
        _logger.warning(
            "%s cannot be restricted to this host, so the nodes use %s; set "
            "RMW_IMPLEMENTATION=%s for tools that inspect them, or pass discovery:=subnet",
            *(configured, rmw, rmw),
        )
    return rmw


def _is_rmw_installed(rmw: str) -> bool:
    # The ROS wheels install their ament index under sys.prefix, and set no AMENT_PREFIX_PATH.
    prefixes = [*os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep), sys.prefix]
    marker = f"share/ament_index/resource_index/rmw_typesupport/{rmw}"
    return any(Path(prefix, marker).exists() for prefix in prefixes if prefix)
