"""The nodes of a run, as both `ros2 launch` and the `mmloc` command start them."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.resources import get_resource_path
from mmloc_ros.core.settings import check_names, declare_setting, parse_settings
from mmloc_ros.io.input_guards import prefix_errors
from mmloc_ros.ros.launching.params_file import WILDCARD, expand_substitutions, read_sections
from mmloc_ros.ros.options import NODE_OPTIONS, get_fields

_ROS_NAME = re.compile(r"/?([A-Za-z_]\w*(/[A-Za-z_]\w*)*)?", re.ASCII)


@dataclass(frozen=True)
class CommonLaunchOptions:
    """The arguments of every launch file."""

    namespace: str = declare_setting(
        "", "The namespace of all nodes, and so of all topics, tf included."
    )
    params_file: str = declare_setting(
        "", "A ROS parameter file like config/mmloc.yaml. Arguments override it."
    )
    remap: str = declare_setting(
        "", "Remappings, separated by spaces, such as 'odom:=wheels tf:=/tf'."
    )
    trainer: bool = declare_setting(True, "Start a trainer; false by default if `fleet` is set.")
    log_level: str = declare_setting(
        "info", "The nodes' log level.", choices=("debug", "info", "warn", "error", "fatal")
    )


@dataclass(frozen=True)
class ClockOptions:
    """The argument of the launch files that start no data source."""

    use_sim_time: bool = declare_setting(False, "Use the time on /clock.")


@dataclass(frozen=True)
class NodeSpec:
    """One node process. The run ends when an essential one exits."""

    executable: str
    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    package: str = "mmloc_ros"
    arguments: tuple[str, ...] = ()
    remappings: tuple[tuple[str, str], ...] = ()
    is_essential: bool = False


@dataclass(frozen=True)
class Launcher:
    """What differs between `ros2 launch` and the `mmloc` command, which has the defaults."""

    python: str = sys.executable
    """The interpreter of the nodes."""
    substitute: Callable[[str], str] | None = None
    """Expands the launch substitutions in a string."""


class LaunchPlan:
    """Validates the launch arguments, and collects the nodes that they select."""

    def __init__(self, arguments: Mapping[str, object], launcher: Launcher | None = None) -> None:
        self.arguments = dict(arguments)
        self.launcher = launcher or Launcher()
        self.nodes: list[NodeSpec] = []
        self.environment: dict[str, str] = {}
        self.sections: dict[str, dict[str, Any]] = {}
        self.common = common = self.parse_options(CommonLaunchOptions)
        if not _ROS_NAME.fullmatch(common.namespace):
            raise InputError(f"namespace '{common.namespace}' is no ROS name, such as robot_1")
        self.namespace = "/" + common.namespace.strip("/")
        self.remappings = [_parse_remapping(text) for text in common.remap.split()]
        path = common.params_file or str(get_resource_path("config/mmloc.yaml"))
        self.sections = read_sections(path, common.namespace)
        with prefix_errors(path):
            for executable in self.sections.keys() & NODE_OPTIONS.keys():
                known = [*get_fields(*NODE_OPTIONS[executable]), "use_sim_time"]
                check_names(self.sections[executable], known, f"parameter of {executable}")

    def parse_options[T](self, group: type[T], section: str = "") -> T:
        """The values of `group`: the arguments, over `section` of the parameter file."""
        return parse_settings(group, self._collect_values(section, group), "argument")

    def get_parameters(self, section: str, *groups: type) -> dict[str, Any]:
        """The values of `groups` that were set explicitly, validated and converted."""
        parameters = {}
        for group in groups:
            options: object = self.parse_options(group, section)
            for name in self._collect_values(section, group):
                parameters[name] = getattr(options, name)
        return parameters

    def add_node(
        self,
        executable: str,
        name: str = "",
        is_essential: bool = False,
        remappings: tuple[tuple[str, str], ...] = (),
        **fixed: Any,
    ) -> None:
        """Add a node of this package. `fixed` overrides the arguments and the parameter file."""
        parameters = (
            self.get_parameters(executable, *NODE_OPTIONS[executable])
            | self.clock_parameters
            | fixed
        )
        name = name or executable
        spec = NodeSpec(
            executable, name, parameters, remappings=remappings, is_essential=is_essential
        )
        self.nodes.append(spec)

    def add_rviz(self) -> None:
        """Add RViz, subscribed to the robot's transforms."""
        arguments = ("-d", str(get_resource_path("rviz/mmloc.rviz")))
        remapped = dict(self.remappings)
        tf = tuple((f"/{name}", remapped.get(name, name)) for name in ("tf", "tf_static"))
        self.nodes.append(NodeSpec("rviz2", "rviz", self.clock_parameters, "rviz2", arguments, tf))

    @property
    def clock_parameters(self) -> dict[str, bool]:
        """The parameter that every node shares."""
        return {"use_sim_time": self.parse_options(ClockOptions, "localizer").use_sim_time}

    def get_section(self, name: str) -> dict[str, Any]:
        """A node's section of the parameter file, with its substitutions expanded."""
        return self._expand_values(self.sections.get(name, {}))

    def _collect_values(self, section: str, group: type) -> dict[str, object]:
        names = get_fields(group).keys()
        file_values = {}
        if section:
            file_values = self.sections.get(WILDCARD, {}) | self.sections.get(section, {})
        file_names = names - self.arguments.keys()
        values = self._expand_values(
            {key: value for key, value in file_values.items() if key in file_names}
        )
        return values | {key: value for key, value in self.arguments.items() if key in names}

    def _expand_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        expanded = {}
        for name, value in values.items():
            with prefix_errors(f"{self.common.params_file}: {name}"):
                expanded[name] = expand_substitutions(value, self.launcher.substitute)
        return expanded


def select_viewer(choice: str) -> str:
    """Resolve "auto" to RViz if it is installed, else a window, or "none" with no display."""
    has_rviz = shutil.which("rviz2") is not None
    if choice == "rviz" and not has_rviz:
        raise InputError("viewer:=rviz, but rviz2 is not installed; try viewer:=window")
    if choice != "auto":
        return choice
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "none"
    return "rviz" if has_rviz else "window"


def _parse_remapping(text: str) -> tuple[str, str]:
    source, _, target = text.partition(":=")
    if not all(name.strip("/") and _ROS_NAME.fullmatch(name) for name in (source, target)):
        raise InputError(f"remap: '{text}' is not of the form topic:=other_topic")
    return source, target
