"""Prints docs/settings.md from the declarations: `make docs`."""

import dataclasses
from typing import Any

from mmloc_ros.core.settings import Settings
from mmloc_ros.ros import options
from mmloc_ros.ros.launching import plan, profiles
from mmloc_ros.sim.settings import SimSettings

INTRODUCTION = f"""\
# Settings

`make docs` writes this page from the declarations in the code.

Each name is a launch argument, a `name:=value` of `mmloc demo`, `replay` and `run`, and, where a
node is named, a ROS parameter. An argument overrides `params_file`, which overrides the default. An
integer is accepted for a float. A misspelt name is rejected. These can be set while the
localizer runs, and the others are read-only:
{", ".join(f"`{name}`" for name in options.DYNAMIC_PARAMETERS)}.
"""

GROUPS = {
    Settings: "Estimation",
    options.LocalizerOptions: "Localizer",
    options.FrameOptions: "Names and frames",
    options.SynchronizationOptions: "Input",
    options.FleetOptions: "Fleet",
    options.TrainerOptions: "Trainer",
    options.RecorderOptions: "Recorder",
    options.PlayerOptions: "Player",
    options.SimulationOptions: "Simulation",
    profiles.PresetOptions: "Simulation presets",
    SimSettings: "Simulated world",
    plan.CommonLaunchOptions: "Every launch file",
    plan.ClockOptions: "Clock",
    profiles.ViewerLaunchOptions: "Viewer and outputs of a simulation or a replay",
    profiles.RobotLaunchOptions: "On a robot",
    profiles.Nav2LaunchOptions: "Under Nav2",
    options.ViewerOptions: "Viewer",
    options.StartupOptions: "Start of a simulation or a replay",
}


def format_row(field: "dataclasses.Field[Any]") -> str:
    low, high = field.metadata["low"], field.metadata["high"]
    default = field.default
    values = ", ".join(f"`{choice}`" for choice in field.metadata["choices"])
    if low is not None:
        values = f"from {low:.10g}" if high is None else f"{low:.10g} to {high:.10g}"
    default_text = f"`{str(default).lower() if isinstance(default, bool) else default}`".replace(
        "``", ""
    )
    return f"| `{field.name}` | {default_text} | {values} | {field.metadata['description']} |\n"


def format_page() -> str:
    text = INTRODUCTION
    for group, title in GROUPS.items():
        users = {
            "Launch files": [
                name for name, profile in profiles.PROFILES.items() if group in profile.groups
            ],
            "Nodes": [name for name, groups in options.NODE_OPTIONS.items() if group in groups],
        }
        text += f"\n## {title}\n\n"
        text += " ".join(f"{kind}: {', '.join(names)}." for kind, names in users.items() if names)
        text += "\n\n| name | default | values | meaning |\n|---|---|---|---|\n"
        text += "".join(map(format_row, dataclasses.fields(group)))
    return text


if __name__ == "__main__":
    print(format_page(), end="")
