"""The parameters of every node. They are launch arguments too, so this module imports no ROS."""

import dataclasses
from dataclasses import dataclass

from mmloc_ros.core.settings import ALERT_LIMIT_M, Settings, declare_setting
from mmloc_ros.sim.settings import SimSettings


@dataclass(frozen=True)
class FrameOptions:
    """The names of a robot and of its frames."""

    robot: str = declare_setting("", "The robot's name in a fleet; by default its namespace.")
    emitter: str = declare_setting(
        "", "The robot's optical emitter in the CIRs; by default `robot`."
    )
    global_frame_id: str = declare_setting("map", "The frame of the published poses.")
    odom_frame_id: str = declare_setting("odom", "The odometry frame.")
    base_frame_id: str = declare_setting(
        "base_link", "The robot's base frame, whose pose is estimated."
    )


@dataclass(frozen=True)
class SynchronizationOptions:
    """The timeouts of the input's synchronization."""

    max_wait: float = declare_setting(
        0.2,
        "Timeout for the messages that an incomplete snapshot still expects, in s.",
        low=0,
        high=10,
    )
    max_delay: float = declare_setting(
        0.5,
        "A snapshot that was queued for longer is dropped if a newer one is ready, in s.",
        low=0.01,
        high=3600,
    )


@dataclass(frozen=True)
class FleetOptions:
    """The namespace in which samples and models are exchanged."""

    fleet: str = declare_setting(
        "", "The namespace of a fleet's trainer, such as /fleet; empty for none."
    )


@dataclass(frozen=True)
class LocalizerOptions:
    """The localizer's own parameters."""

    site: str = declare_setting(
        "", "A site file or a built-in site; if empty, the site is read from mmloc/site."
    )
    wait_for_site: bool = declare_setting(
        False, "Do not localize until a site has arrived on mmloc/site."
    )
    model: str = declare_setting("", "A model file to load at startup.")
    save_model: str = declare_setting(
        "", "Save the model to this file periodically and on exit. It may equal `model`."
    )
    save_period: float = declare_setting(
        60.0, "Minimum interval between automatic saves, in s.", low=1, high=86_400
    )
    autostart: bool = declare_setting(True, "Configure and activate without a lifecycle manager.")
    amcl_pose: bool = declare_setting(False, "Also publish the pose on amcl_pose, latched.")
    tie_to_initial_pose: bool = declare_setting(
        False, "A pose on initialpose aligns the published frame with another map's frame."
    )
    tf_broadcast: bool = declare_setting(
        True, "Publish the transform from the map to the odometry frame."
    )
    transform_tolerance: float = declare_setting(
        1.0, "How far that transform is stamped into the future, in s.", low=0, high=60
    )
    tf_timeout: float = declare_setting(
        30.0,
        "Maximum duration of dead reckoning for that transform, in s; 0 is unlimited.",
        low=0,
        high=86_400,
    )


DYNAMIC_PARAMETERS = ("tie_to_initial_pose", "tf_broadcast", "transform_tolerance", "tf_timeout")
"""The parameters that can be set while the localizer runs."""


@dataclass(frozen=True)
class TrainerOptions:
    """The trainer's own parameters."""

    bag: str = declare_setting("", "Train once on this recording instead of on live data.")
    labels: str = declare_setting(
        "jade",
        "The source of the position labels: the mmWave SLAM or the ground truth.",
        choices=("jade", "truth"),
    )
    trained_model: str = declare_setting("", "Save each trained model to this file.")


@dataclass(frozen=True)
class SimulationOptions:
    """The parameters of the three simulator nodes, in addition to `SimSettings`."""

    site: str = declare_setting("lroom", "A site file or a built-in site.")
    seed: int = declare_setting(
        0, "Random seed of the route and of all noise.", low=0, high=2**31 - 1
    )
    duration: float = declare_setting(
        120.0, "Duration of the simulation, in s; 0 is unlimited.", low=0
    )
    cmd_vel: bool = declare_setting(
        False, "The robot follows cmd_vel instead of a generated route."
    )


@dataclass(frozen=True)
class PlayerOptions:
    """The player's parameters."""

    recording: str = declare_setting("", "A rosbag2 or a directory of CSV files.")
    bag_odom_frame: str = declare_setting(
        "", "The odometry frame on the bag's /tf, if the bag has no odometry topic."
    )
    site: str = declare_setting("", "A site file or a built-in site that replaces the recording's.")
    rate: float = declare_setting(
        1.0, "Playback speed, in multiples of real time.", low=0.01, high=1000
    )
    loop: bool = declare_setting(False, "Restart at the end of the recording.")


@dataclass(frozen=True)
class StartupOptions:
    """The start condition of the simulated robot and the player."""

    wait_for: str = declare_setting(
        "", "Start publishing once these nodes have subscribed; space-separated names."
    )


@dataclass(frozen=True)
class RecorderOptions:
    """The recorder's parameters."""

    record: str = declare_setting(
        "", "Record the inputs, the ground truth and the poses to this new bag."
    )


@dataclass(frozen=True)
class ViewerOptions:
    """The viewer's parameters."""

    window: bool = declare_setting(False, "Open a matplotlib window.")
    room: str = declare_setting(
        "", "A site to draw as the true floor plan; by default that on mmloc/site."
    )
    picture: str = declare_setting("", "Save a plot of the run to this PNG file on exit.")
    alert_limit_m: float = declare_setting(
        ALERT_LIMIT_M, "The localizer's alert limit, for the table of errors, in m.", low=0.001
    )


_SIMULATOR_OPTIONS = (SimulationOptions, SimSettings, FrameOptions)

NODE_OPTIONS: dict[str, tuple[type, ...]] = {
    "localizer": (LocalizerOptions, Settings, FrameOptions, SynchronizationOptions, FleetOptions),
    "trainer": (TrainerOptions, Settings, FrameOptions, SynchronizationOptions, FleetOptions),
    "robot": (*_SIMULATOR_OPTIONS, StartupOptions),
    "mmwave_simulator": _SIMULATOR_OPTIONS,
    "optical_simulator": _SIMULATOR_OPTIONS,
    "player": (PlayerOptions, FrameOptions, StartupOptions),
    "recorder": (RecorderOptions,),
    "viewer": (ViewerOptions, FrameOptions),
    "wait_for_transform": (FrameOptions,),
}
"""The option groups of each executable."""

Fields = dict[str, "dataclasses.Field[object]"]


def get_fields(*groups: type) -> Fields:
    """The fields of the dataclasses `groups` by name. Of two with one name, the first is kept."""
    fields: Fields = {}
    for group in groups:
        for field in dataclasses.fields(group):
            fields.setdefault(field.name, field)
    return fields
