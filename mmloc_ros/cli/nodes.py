"""The commands that start nodes: demo, replay and run."""

import argparse
import sys
import time
from pathlib import Path

from mmloc_ros.cli import options

_DEMO_DIRECTORY = Path("mmloc_demo")


def register_commands(commands: options.Commands) -> None:
    """Add the commands."""
    demo = options.add_command(commands, "demo", "localize a simulated robot, on real ROS nodes")
    demo.add_argument("--duration", type=options.parse_positive, metavar="S", help="default: 120")
    demo.add_argument(
        "--out", metavar="DIR", help=f"default: a new directory in {_DEMO_DIRECTORY}/"
    )

    replay = options.add_command(commands, "replay", "play a recording through the nodes")
    replay.add_argument("recording", nargs="?", metavar="RECORDING")
    replay.add_argument(
        "--rate", type=options.parse_positive, metavar="R", help="default: 1, real time"
    )
    replay.add_argument("--out", metavar="DIR", help="save a plot, a bag and the model")

    run = options.add_command(commands, "run", "start the localizer and trainer for a real robot")

    for parser in (demo, replay):
        parser.add_argument(
            "--headless", dest="viewer", action="store_const", const="none", help="open no window"
        )
    for parser, profile_name in ((demo, "sim"), (replay, "replay"), (run, "localize")):
        parser.add_argument("--show-args", action="store_true", help="list the arguments, and exit")
        options.add_assignments(parser, f"the arguments of {profile_name}.launch.py")
        parser.set_defaults(run=_run_profile, profile_name=profile_name)


def _run_profile(arguments: argparse.Namespace) -> int:
    from mmloc_ros.ros.launching.profiles import PROFILES
    from mmloc_ros.ros.launching.supervisor import run_plan

    profile = PROFILES[arguments.profile_name]
    if arguments.show_args:
        for name, field in profile.arguments.items():
            print(f"{name}:={field.default}\n    {field.metadata['description']}")
        return 0
    flags = {
        name: value
        for name, value in vars(arguments).items()
        if name in profile.arguments and value is not None
    }
    launch_arguments = options.parse_assignments(arguments.assignments) | flags
    if arguments.profile_name == "sim":
        name = "_".join(
            filter(None, [time.strftime("%Y-%m-%d_%H-%M-%S"), launch_arguments.get("namespace")])
        )
        launch_arguments.setdefault("out", str(_DEMO_DIRECTORY / name.replace("/", "_")))
    status = run_plan(profile.create_plan(launch_arguments))
    if launch_arguments.get("out") and not status:
        print(
            f"The picture, the bag and the model are in {launch_arguments['out']}", file=sys.stderr
        )
    return status
