"""The four launch profiles: their arguments, and the nodes that those select."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mmloc_ros.core.settings import Settings, check_names, declare_setting
from mmloc_ros.core.site import Site
from mmloc_ros.io.atomic import check_path_available
from mmloc_ros.io.output_guard import PICTURE, check_replaceable
from mmloc_ros.io.site_file import find_site
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.ros import file_parameters
from mmloc_ros.ros import options as node_options
from mmloc_ros.ros.launching.isolation import get_discovery_environment
from mmloc_ros.ros.launching.plan import (
    ClockOptions,
    CommonLaunchOptions,
    Launcher,
    LaunchPlan,
    NodeSpec,
    select_viewer,
)
from mmloc_ros.ros.launching.recording_check import check_recording
from mmloc_ros.sim.settings import PRESETS, SimSettings
from mmloc_ros.sim.world import World

_VIEWERS = ("auto", "rviz", "window", "none")
_LOCALIZER_GROUPS = (
    node_options.LocalizerOptions,
    Settings,
    node_options.TrainerOptions,
    node_options.RecorderOptions,
    node_options.FleetOptions,
    node_options.FrameOptions,
    node_options.SynchronizationOptions,
    CommonLaunchOptions,
)


@dataclass(frozen=True)
class ViewerLaunchOptions:
    """The arguments of a run on simulated or recorded data."""

    viewer: str = declare_setting(
        "auto",
        "The viewer; auto is RViz if installed, else a window, or none with no display.",
        choices=_VIEWERS,
    )
    out: str = declare_setting("", "The output directory for picture.png, bag and model.mmloc.")
    discovery: str = declare_setting(
        "auto",
        "Which hosts can discover the nodes; auto is localhost, unless you exported SUBNET.",
        choices=("auto", "localhost", "subnet"),
    )


@dataclass(frozen=True)
class PresetOptions:
    """A named set of the simulator's settings."""

    preset: str = declare_setting(
        "none",
        "A preset of simulator settings, which other arguments override.",
        choices=("none", *PRESETS),
    )


@dataclass(frozen=True)
class RobotLaunchOptions:
    """The arguments of a run on a real robot."""

    localizer: bool = declare_setting(
        True, "Start the localizer; false starts only a trainer, for a fleet."
    )
    viewer: str = declare_setting(
        "none",
        "The viewer; auto is RViz if installed, else a window, or none with no display.",
        choices=_VIEWERS,
    )


@dataclass(frozen=True)
class Nav2LaunchOptions:
    """The arguments of Nav2's localization_launch.py, and `navigation`."""

    map: str = declare_setting(
        "", "A map file for Nav2's map server; if empty, the estimated walls are published on map."
    )
    autostart: bool = declare_setting(True, "The lifecycle manager activates the nodes at startup.")
    use_localization: bool = declare_setting(True, "Start the localizer.")
    serve_static_map: bool = declare_setting(
        True, "Start the map server; defaults to use_localization."
    )
    use_respawn: bool = declare_setting(False, "Restart a node that exits.")
    navigation: bool = declare_setting(
        False, "Start Nav2's navigation_launch.py once there is a pose."
    )


@dataclass(frozen=True)
class LaunchProfile:
    """A launch file's option groups, the options that it sets itself, and its nodes."""

    groups: tuple[type, ...]
    fixed_names: tuple[str, ...]
    add_nodes: Callable[[LaunchPlan], None]

    @property
    def arguments(self) -> node_options.Fields:
        """The arguments by name."""
        return {
            name: field
            for name, field in node_options.get_fields(*self.groups).items()
            if name not in self.fixed_names
        }

    def create_plan(
        self, arguments: Mapping[str, object], launcher: Launcher | None = None
    ) -> LaunchPlan:
        """The nodes for `arguments`. Bad input raises `InputError` before any node starts."""
        check_names(arguments, self.arguments, "argument")
        plan = LaunchPlan(arguments, launcher)
        self.add_nodes(plan)
        return plan


def _add_sim_nodes(plan: LaunchPlan) -> None:
    preset = PRESETS.get(plan.parse_options(PresetOptions).preset, {})
    plan.arguments = preset | plan.arguments | {"use_sim_time": False}
    options = plan.parse_options(node_options.SimulationOptions, "robot")
    settings = plan.parse_options(SimSettings, "robot")
    # The three simulators share one world, of which the localizer gets only the survey.
    world = World(find_site(options.site), settings, options.seed)
    world_parameters = plan.get_parameters("robot", node_options.SimulationOptions, SimSettings)
    plan.arguments.setdefault("radio_floor_plan", settings.survey == "plan")
    world.create_robot()  # Rejects a room with no free space to drive in.
    if world.has_mmwave:
        plan.add_node("mmwave_simulator", is_essential=True, **world_parameters)
    if world.has_optical:
        plan.add_node("optical_simulator", is_essential=True, **world_parameters)
    _add_data_source(plan, "robot", world.survey, room=options.site)


def _add_replay_nodes(plan: LaunchPlan) -> None:
    plan.arguments["use_sim_time"] = True
    site = check_recording(
        plan.parse_options(node_options.PlayerOptions, "player"), plan.launcher.python
    )
    _add_data_source(plan, "player", site)


def _add_data_source(plan: LaunchPlan, source: str, prior_site: Site, room: str = "") -> None:
    options = plan.parse_options(ViewerLaunchOptions)
    picture = ""
    plan.environment |= get_discovery_environment(options.discovery)
    if options.out:
        directory = file_parameters.parse_path(options.out)
        picture = str(directory / "picture.png")
        outputs = {"record": str(directory / "bag"), "save_model": str(directory / "model.mmloc")}
        plan.arguments = outputs | plan.arguments
    _add_localizer(plan, prior_site, site="", wait_for_site=True, is_essential=True)
    _add_viewer(plan, select_viewer(options.viewer), room=room, picture=picture)
    subscribers = [spec.name for spec in plan.nodes if spec.executable not in ("trainer", "rviz2")]
    plan.add_node(source, is_essential=True, wait_for=" ".join(subscribers), use_sim_time=False)


def _add_localize_nodes(plan: LaunchPlan) -> None:
    options = plan.parse_options(RobotLaunchOptions)
    if options.localizer:
        _add_localizer(plan, is_essential=True)
    else:
        _add_trainer(plan, is_essential=True)
    if (viewer := select_viewer(options.viewer)) != "none":
        _add_viewer(plan, viewer)


def _add_nav2_nodes(plan: LaunchPlan) -> None:
    options = plan.parse_options(Nav2LaunchOptions)
    sections = plan.sections
    sections["localizer"] = sections.get("amcl", {}) | sections.get("localizer", {})
    server = plan.get_section("map_server")
    if options.map:
        server["yaml_filename"] = options.map
    serves_map = options.use_localization
    if "serve_static_map" in plan.arguments:
        serves_map = options.serve_static_map
    managed = ["map_server"] if serves_map and server.get("yaml_filename") else []
    if managed:
        parameters = server | plan.clock_parameters
        plan.nodes.append(NodeSpec("map_server", "map_server", parameters, "nav2_map_server"))
    map_remappings = (("mmloc/map", "map"),) if serves_map and not managed else ()
    # The manager fails on a node that is active or forms no bond; with no bond it misses a restart.
    is_unmanaged = options.use_respawn and options.autostart
    if options.use_localization:
        _add_localizer(
            plan, name="amcl", autostart=is_unmanaged, amcl_pose=True, remappings=map_remappings
        )
        if not is_unmanaged:
            managed.append("amcl")
    if managed:
        manager = {"autostart": options.autostart, "node_names": managed, "bond_timeout": 0.0}
        name, package = "lifecycle_manager_localization", "nav2_lifecycle_manager"
        plan.nodes.append(
            NodeSpec("lifecycle_manager", name, manager | plan.clock_parameters, package)
        )
    if options.navigation:
        frame = plan.parse_options(node_options.FrameOptions, "localizer").global_frame_id
        plan.add_node("wait_for_transform", global_frame_id=frame)


def _add_localizer(plan: LaunchPlan, prior_site: Site | None = None, **fixed: Any) -> None:
    options = plan.parse_options(node_options.LocalizerOptions, "localizer")
    settings = plan.parse_options(Settings, "localizer")
    model = file_parameters.load_initial_model(options)
    if prior_site is None and options.site:
        prior_site = find_site(options.site)
    elif prior_site is None and model:
        prior_site = model.site
    if prior_site is not None:
        Localizer(prior_site, settings, model=model)  # Rejects a method whose inputs are missing.
    plan.add_node("localizer", **fixed)
    uses_fleet_trainer = (
        plan.parse_options(node_options.FleetOptions, "localizer").fleet
        and "trainer" not in plan.arguments
    )
    if plan.common.trainer and not uses_fleet_trainer and not settings.freeze_map:
        _add_trainer(plan)
    if record := plan.parse_options(node_options.RecorderOptions, "recorder").record:
        check_path_available(file_parameters.parse_path(record))
        plan.add_node("recorder")


def _add_trainer(plan: LaunchPlan, is_essential: bool = False) -> None:
    options = plan.parse_options(node_options.TrainerOptions, "trainer")
    if options.trained_model:
        file_parameters.check_model_output(options.trained_model)
    if options.bag:
        check_recording(options, plan.launcher.python)
    plan.add_node("trainer", is_essential=is_essential)


def _add_viewer(plan: LaunchPlan, viewer: str, **fixed: Any) -> None:
    alert_limit_m = plan.parse_options(Settings, "localizer").alert_limit_m
    plan.add_node("viewer", window=viewer == "window", alert_limit_m=alert_limit_m, **fixed)
    if picture := plan.nodes[-1].parameters.get("picture"):
        check_replaceable(file_parameters.parse_path(picture), PICTURE)
    if viewer == "rviz":
        plan.add_rviz()


_SIMULATION_GROUPS = (
    node_options.SimulationOptions,
    ViewerLaunchOptions,
    PresetOptions,
    SimSettings,
)
_SET_BY_DATA_SOURCE = ("wait_for_site", "autostart")

PROFILES = {
    "sim": LaunchProfile(
        (*_SIMULATION_GROUPS, *_LOCALIZER_GROUPS), _SET_BY_DATA_SOURCE, _add_sim_nodes
    ),
    "replay": LaunchProfile(
        (node_options.PlayerOptions, ViewerLaunchOptions, *_LOCALIZER_GROUPS),
        _SET_BY_DATA_SOURCE,
        _add_replay_nodes,
    ),
    "localize": LaunchProfile(
        (RobotLaunchOptions, *_LOCALIZER_GROUPS, ClockOptions), (), _add_localize_nodes
    ),
    "nav2": LaunchProfile(
        (Nav2LaunchOptions, *_LOCALIZER_GROUPS, ClockOptions), ("amcl_pose",), _add_nav2_nodes
    ),
}
"""The profile of each launch/NAME.launch.py."""
