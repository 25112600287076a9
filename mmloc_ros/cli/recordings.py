"""The commands that write recordings: simulate and convert."""

import argparse
from pathlib import Path

from mmloc_ros.cli import options
from mmloc_ros.io.atomic import check_path_available

_FORMATS = ("bag", "csv")
_OUTPUT_HELP = "a new directory, or a name ending in .mcap for a bag in one file"


def register_commands(commands: options.Commands) -> None:
    """Add this module's subcommands to `commands`."""
    parser = options.add_command(
        commands, "simulate", "simulate a recording, faster than real time"
    )
    parser.add_argument("site", metavar="SITE", help="a file, or a built-in name such as lroom")
    options.add_output_option(parser, "RECORDING", _OUTPUT_HELP)
    parser.add_argument(
        "--duration", type=options.parse_positive, default=120.0, metavar="S", help="default: 120"
    )
    parser.add_argument(
        "--seed", type=options.parse_seed, default=0, metavar="N", help="default: 0"
    )
    parser.add_argument("--format", choices=_FORMATS, default="bag", help="default: bag")
    options.add_assignments(parser, "settings of the simulator, such as noise_deg:=10")
    parser.set_defaults(run=_run_simulate)

    parser = options.add_command(commands, "convert", "convert between a CSV directory and a bag")
    parser.add_argument("recording", type=Path, metavar="RECORDING")
    options.add_output_option(parser, "RECORDING", _OUTPUT_HELP)
    parser.add_argument(
        "--format", choices=_FORMATS, help="default: csv for a bag, and bag for a CSV directory"
    )
    parser.add_argument("--site", metavar="FILE", help="replaces the recording's site")
    options.add_bag_options(parser)
    parser.set_defaults(run=_run_convert)


def _run_simulate(arguments: argparse.Namespace) -> None:
    from mmloc_ros.cli.progress import show_progress
    from mmloc_ros.io.recordings import write_recording
    from mmloc_ros.io.site_file import find_site
    from mmloc_ros.sim.settings import parse_sim_settings
    from mmloc_ros.sim.world import simulate

    settings = parse_sim_settings(options.parse_assignments(arguments.assignments))
    check_path_available(arguments.out)
    site = find_site(arguments.site)
    with show_progress("simulating") as progress:
        recording = simulate(site, settings, arguments.duration, arguments.seed)
        write_recording(progress.track_recording(recording), arguments.out, arguments.format)


def _run_convert(arguments: argparse.Namespace) -> None:
    from mmloc_ros.cli.progress import show_progress
    from mmloc_ros.io.recordings import is_bag, open_recording, write_recording
    from mmloc_ros.io.site_file import find_site

    check_path_available(arguments.out)
    is_output_bag = not is_bag(arguments.recording) or arguments.out.suffix == ".mcap"
    output_format = arguments.format or ("bag" if is_output_bag else "csv")
    site = find_site(arguments.site) if arguments.site else None
    bag = options.parse_bag_options(arguments)
    with show_progress("converting") as progress:
        recording = open_recording(arguments.recording, site=site, bag=bag)
        write_recording(progress.track_recording(recording), arguments.out, output_format)
