"""The tie command, which aligns a model's output frame with another map's frame."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mmloc_ros.cli import options
from mmloc_ros.core.errors import InputError
from mmloc_ros.io.output_guard import MODEL

if TYPE_CHECKING:
    from mmloc_ros.core.estimates import Trajectory


def register_commands(commands: options.Commands) -> None:
    """Add this module's subcommand to `commands`."""
    parser = options.add_command(commands, "tie", "align a model with a laser map's frame")
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("recording", type=Path, metavar="RECORDING", help="of the model's site")
    parser.add_argument(
        "--poses",
        default="/amcl_pose",
        help="reference poses in that frame: a .tum or .csv file, or a topic; default: /amcl_pose",
    )
    options.add_output_option(parser, "MODEL", "may be the input model")
    options.add_bag_options(parser)
    parser.set_defaults(run=_run_tie)


def _run_tie(arguments: argparse.Namespace) -> None:
    import numpy as np

    from mmloc_ros.cli.progress import show_progress
    from mmloc_ros.core.estimates import Trajectory
    from mmloc_ros.core.settings import Settings
    from mmloc_ros.io.input_guards import prefix_errors
    from mmloc_ros.io.model_file import load_model, save_model
    from mmloc_ros.io.recordings import open_recording
    from mmloc_ros.pipeline.frame_alignment import align_frame_by_trajectory
    from mmloc_ros.pipeline.offline import localize
    from mmloc_ros.report.metrics import stack_estimates

    options.check_output(arguments.out, arguments.recording, arguments.poses, kind=MODEL)
    model = load_model(arguments.model)
    bag = options.parse_bag_options(arguments)
    reference = read_reference_poses(arguments.poses, arguments.recording)
    with show_progress("localizing") as progress:
        recording = open_recording(arguments.recording, site=model.site, truth=False, bag=bag)
        estimates = stack_estimates(
            localize(progress.track_recording(recording), model, Settings(freeze_map=True))
        )
    time_s, first_rows = np.unique(estimates.time_s, return_index=True)
    with prefix_errors(arguments.poses):
        output_from_map, distance_m = align_frame_by_trajectory(
            model.tie, Trajectory(time_s, estimates.poses[first_rows]), reference
        )
    save_model(replace(model, tie=output_from_map), arguments.out)
    x, y, yaw_rad = output_from_map
    print(
        f"{arguments.out}: tied at ({x:.3f}, {y:.3f}) m, {np.degrees(yaw_rad):.2f} deg; "
        f"{len(distance_m)} poses agree to a median of {np.median(distance_m):.3f} m"
    )


def read_reference_poses(source: str, recording_path: Path) -> "Trajectory":
    """The poses in the file `source`, or on the topic `source` of the bag at `recording_path`."""
    from mmloc_ros.core.estimates import Trajectory
    from mmloc_ros.core.site import Site
    from mmloc_ros.io.poses import read_poses
    from mmloc_ros.io.recordings import BagOptions, is_bag, open_recording

    if Path(source).suffix:
        poses = read_poses(source)
        return Trajectory(poses.time_s, poses.poses)
    if not is_bag(recording_path):
        raise InputError(f"{recording_path}: has no topics; name a file with --poses")
    bag = BagOptions({"truth": source})
    reference = open_recording(recording_path, site=Site(), measurements=False, bag=bag).truth
    if reference is None:
        raise InputError(f"{recording_path}: {source} has no poses")
    return reference
