"""Converts a launch profile to a description for `ros2 launch`."""

import runpy
import sys
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_prefix, get_package_share_directory
from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnProcessExit
from launch.frontend.parse_substitution import parse_substitution
from launch.utilities import perform_substitutions
from launch_ros.actions import Node, PushRosNamespace

from mmloc_ros.ros.config import CONFIG
from mmloc_ros.ros.file_parameters import parse_path
from mmloc_ros.ros.launching.plan import Launcher, LaunchPlan, NodeSpec
from mmloc_ros.ros.launching.profiles import PROFILES, Nav2LaunchOptions

_COMPOSITION_ARGUMENTS = ("use_composition", "container_name", "use_intra_process_comms")
"""Arguments of Nav2's launch files that do not apply to a Python node."""
_NAVIGATION_DEFAULTS = {"graph": "", "use_keepout_zones": "False", "use_speed_zones": "False"}
"""Arguments for Lyrical's navigation_launch.py. The zones need mask servers, which it lacks."""
_LAUNCH_OPTIONS = ("launch-prefix", "launch-prefix-filter")
"""Options of `ros2 launch`, which it passes on as arguments."""


def create_launch_description(name: str) -> LaunchDescription:
    """The description of launch/NAME.launch.py."""
    profile = PROFILES[name]
    explicit_arguments: dict[str, object] = {}

    def record_explicit_arguments(context: Any) -> None:
        """Runs before the defaults are declared: a parameter file overrides only those."""
        names = set(profile.arguments)
        if any(Path(argument).name == f"{name}.launch.py" for argument in sys.argv):
            # Not included by another file, so any other argument is an error.
            foreign = {*_COMPOSITION_ARGUMENTS, *_LAUNCH_OPTIONS}
            if name == "nav2":
                foreign |= _NAVIGATION_DEFAULTS.keys()
            names |= {argument.partition(":=")[0] for argument in context.argv} - foreign
        explicit_arguments.update(
            {key: value for key, value in context.launch_configurations.items() if key in names}
        )

    def create_nodes(context: Any) -> list[Any]:
        def substitute(text: str) -> str:
            return str(perform_substitutions(context, parse_substitution(text)))

        # The node scripts start with `#!/usr/bin/env python3`.
        return _create_actions(
            profile.create_plan(explicit_arguments, Launcher("python3", substitute)), context
        )

    declarations = [
        DeclareLaunchArgument(
            key,
            default_value=_format_default(field.default),
            description=field.metadata["description"],
        )
        for key, field in profile.arguments.items()
    ]
    nodes = OpaqueFunction(function=create_nodes)
    # The group keeps our defaults from becoming the arguments of whatever is included next.
    group = GroupAction([OpaqueFunction(function=record_explicit_arguments), *declarations, nodes])
    return LaunchDescription([group])


def _create_actions(plan: LaunchPlan, context: Any) -> list[Any]:
    actions = []
    respawn = plan.parse_options(Nav2LaunchOptions).use_respawn
    for spec in plan.nodes:
        # Otherwise launch fails midway on a missing package, and orphans the earlier nodes.
        get_package_prefix(spec.package)
        is_one_shot = spec.executable == "wait_for_transform"
        node = _create_node(spec, plan, respawn and not is_one_shot)
        actions.append(node)
        if is_one_shot:
            actions.append(_start_after_exit(node, create_navigation(plan, context)))
    return actions


def _create_node(spec: NodeSpec, plan: LaunchPlan, respawn: bool) -> Node:
    return Node(
        package=spec.package,
        executable=spec.executable,
        name=spec.name,
        namespace=plan.namespace if plan.common.namespace else None,
        parameters=[dict(spec.parameters)],
        remappings=[*plan.remappings, *spec.remappings],
        arguments=list(spec.arguments),
        ros_arguments=["--log-level", plan.common.log_level],
        additional_env=plan.environment,
        output="screen",
        respawn=respawn,
        respawn_delay=CONFIG.respawn_delay_s,
        sigterm_timeout=str(CONFIG.stop_timeout_s),
        on_exit=[Shutdown(reason=f"{spec.name} exited")] if spec.is_essential else None,
    )


def create_navigation(plan: LaunchPlan, context: Any) -> GroupAction:
    """Nav2's servers as separate processes in the plan's namespace, with a lifecycle manager."""
    share = Path(get_package_share_directory("nav2_bringup"))
    launch_file = str(share / "launch/navigation_launch.py")
    options = plan.parse_options(Nav2LaunchOptions)
    configurations = context.launch_configurations
    # The servers start after the scope of an including file has ended, so this is read now.
    namespace = (
        plan.namespace if plan.common.namespace else configurations.get("ros_namespace", "/")
    )
    arguments = {
        **{name: configurations.get(name, value) for name, value in _NAVIGATION_DEFAULTS.items()},
        **plan.clock_parameters,
        "namespace": namespace.strip("/"),
        "params_file": parse_path(
            plan.common.params_file or str(share / "params/nav2_params.yaml")
        ),
        "autostart": options.autostart,
        "use_respawn": options.use_respawn,
        "log_level": plan.common.log_level,
        "use_composition": False,  # No component container is started.
    }
    navigation = IncludeLaunchDescription(
        launch_file, launch_arguments=[(name, str(value)) for name, value in arguments.items()]
    )
    get_lifecycle_nodes = runpy.run_path(launch_file).get("get_lifecycle_nodes")
    if get_lifecycle_nodes is None:
        # Jazzy's file starts the lifecycle manager, and leaves the namespace to its caller.
        return GroupAction([PushRosNamespace(namespace), navigation])
    # Lyrical's file pushes the namespace, and leaves the lifecycle manager to its caller.
    name = "lifecycle_manager_nav2"  # Nav2's RViz panel calls it by this name.
    managed = {"autostart": options.autostart, "node_names": list(get_lifecycle_nodes(context))}
    parameters = plan.get_section(name) | managed | plan.clock_parameters
    manager = NodeSpec("lifecycle_manager", name, parameters, "nav2_lifecycle_manager")
    servers = GroupAction([PushRosNamespace("/"), navigation])
    return GroupAction(
        [servers, PushRosNamespace(namespace), _create_node(manager, plan, respawn=False)]
    )


def _start_after_exit(node: Node, group: GroupAction) -> RegisterEventHandler:
    """Nav2's costmaps fail if the transform is a minute late, so they start after it."""

    def start_navigation(event: Any, context: Any) -> GroupAction | None:
        return None if event.returncode or context.is_shutdown else group

    return RegisterEventHandler(OnProcessExit(target_action=node, on_exit=start_navigation))


def _format_default(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
