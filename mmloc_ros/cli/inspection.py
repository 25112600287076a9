"""The inspection commands: info and evaluate."""

import argparse
import json
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING

from mmloc_ros.cli import options
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import ALERT_LIMIT_M, Settings, check_names, parse_settings

if TYPE_CHECKING:
    from mmloc_ros.core.arrays import Floats
    from mmloc_ros.core.estimates import Trajectory
    from mmloc_ros.core.site import Site
    from mmloc_ros.report.metrics import Errors

_log = logging.getLogger(__name__)


def register_commands(commands: options.Commands) -> None:
    """Add this module's subcommands to `commands`."""
    parser = options.add_command(commands, "info", "summarize a recording or a model")
    parser.add_argument("path", type=Path, metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=_run_info)

    parser = options.add_command(
        commands, "evaluate", "compare poses with a recording's ground truth"
    )
    parser.add_argument("poses", type=Path, metavar="POSES", help=".csv or .tum")
    parser.add_argument("recording", type=Path, metavar="RECORDING")
    parser.add_argument(
        "--align",
        choices=("none", "rigid", "scale"),
        default="none",
        help="first fit a rigid or a similarity transform to the ground truth; default: none",
    )
    parser.add_argument(
        "--after", type=float, default=0.0, metavar="S", help="exclude the first S seconds"
    )
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="plot the trajectories and the errors"
    )
    parser.add_argument("--model", type=Path, help="draw this model's map in the plot")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options.add_assignments(parser, f"alert_limit_m:=M, in metres; default: {ALERT_LIMIT_M:g}")
    options.add_bag_options(parser)
    parser.set_defaults(run=_run_evaluate)


def _run_info(arguments: argparse.Namespace) -> None:
    from mmloc_ros.report.summaries import format_summary, summarize_path

    summary = summarize_path(arguments.path)
    print(json.dumps(summary, indent=2) if arguments.json else format_summary(summary))


def _run_evaluate(arguments: argparse.Namespace) -> None:
    from mmloc_ros.core.site import Site
    from mmloc_ros.io.input_guards import prefix_errors
    from mmloc_ros.io.poses import read_poses
    from mmloc_ros.io.recordings import open_recording
    from mmloc_ros.report.metrics import compare, format_table

    assignments = options.parse_assignments(arguments.assignments)
    check_names(assignments, ["alert_limit_m"], "setting")
    alert_limit_m = parse_settings(Settings, assignments).alert_limit_m
    if arguments.plot:
        from mmloc_ros.report.plots import check_plot_output

        options.check_output(arguments.plot, arguments.recording, arguments.model)
        check_plot_output(arguments.plot)
    poses = read_poses(arguments.poses)
    site = None if arguments.plot else Site()  # Only the plot needs the recording's site.
    bag = options.parse_bag_options(arguments)
    recording = open_recording(arguments.recording, site=site, measurements=False, bag=bag)
    if recording.truth is None:
        raise InputError(f"{arguments.recording}: has no truth (truth.csv, or /mmloc/ground_truth)")
    snapshot_time_s = _read_snapshot_times(arguments)
    with prefix_errors(f"{arguments.poses} against {arguments.recording}"):
        errors = compare(
            poses, recording.truth, arguments.align, arguments.after, snapshot_time_s, alert_limit_m
        )
    if arguments.plot:
        _plot_errors(arguments, recording.site, recording.truth, errors)
    x, y, yaw_rad = errors.truth_from_map.tolist()
    alignment = {"x": x, "y": y, "yaw_deg": math.degrees(yaw_rad), "scale": errors.scale}
    if arguments.json:
        metrics = {
            key: value if math.isfinite(value) else None for key, value in errors.summary().items()
        }
        print(json.dumps({**metrics, "alignment": alignment}, indent=2))
        return
    print(format_table({arguments.poses.name: errors}))
    if arguments.align != "none":
        print("aligned by", ", ".join(f"{name} {value:.4f}" for name, value in alignment.items()))


def _plot_errors(
    arguments: argparse.Namespace, site: "Site", truth: "Trajectory", errors: "Errors"
) -> None:
    from mmloc_ros.io.model_file import load_model
    from mmloc_ros.report.plots import Scene, save_plot

    tracks = {"truth": truth.poses, "estimate": errors.poses}
    scene = Scene(site, tracks=tracks)
    if arguments.model:
        scene = Scene.from_model(load_model(arguments.model), tracks=tracks)
        scene = scene.transform_map(errors.truth_from_map, errors.scale)
    save_plot(scene, arguments.plot, {"estimate": errors})


def _read_snapshot_times(arguments: argparse.Namespace) -> "Floats | None":
    """The recording's snapshot times, or None if it has no readable measurements."""
    from mmloc_ros.core.site import Site
    from mmloc_ros.io.recordings import open_recording
    from mmloc_ros.report.metrics import get_snapshot_times

    bag = options.parse_bag_options(arguments)
    try:
        recording = open_recording(arguments.recording, site=Site(), truth=False, bag=bag)
        return get_snapshot_times(recording.measurements)
    except InputError as error:
        _log.warning("availability is computed at the times of the truth: %s", error)
        return None
