"""The estimation commands: train and localize."""

import argparse
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mmloc_ros.cli import options
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import METHODS, Settings, parse_settings
from mmloc_ros.io.output_guard import MODEL, get_pose_kind, replace_output

if TYPE_CHECKING:
    from mmloc_ros.core.estimates import Estimate
    from mmloc_ros.core.recording import Recording

_MODES = {
    "snapshot": "localize each snapshot independently",
    "smooth": "smooth over the whole recording",
}

_log = logging.getLogger(__name__)


def register_commands(commands: options.Commands) -> None:
    """Add this module's subcommands to `commands`."""
    parser = options.add_command(commands, "train", "build the map and train the nets")
    parser.add_argument("recordings", nargs="+", metavar="RECORDING", help="of the same site")
    options.add_output_option(parser, "MODEL")
    parser.add_argument(
        "--labels",
        choices=("jade", "truth"),
        default="jade",
        help="the source of training positions; default: jade",
    )
    _add_common_options(parser)
    parser.set_defaults(run=_run_train)

    parser = options.add_command(commands, "localize", "write a pose for each snapshot")
    parser.add_argument("recording", metavar="RECORDING")
    options.add_output_option(parser, "FILE", ".csv or .tum")
    parser.add_argument("--model", type=Path, help="default: map and train while localizing")
    modes = parser.add_mutually_exclusive_group()
    for mode, summary in _MODES.items():
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=summary)
    _add_common_options(parser)
    parser.set_defaults(run=_run_localize, mode="live")


def _add_common_options(parser: argparse.ArgumentParser) -> None:
    methods = ", ".join(METHODS)
    parser.add_argument("--method", choices=METHODS, metavar="M", help=f"{methods}; default: auto")
    parser.add_argument("--site", metavar="FILE", help="replaces the recording's site")
    parser.add_argument("--seed", type=options.parse_seed, metavar="N", help="default: 0")
    options.add_assignments(parser, "settings of the localizer, such as freeze_map:=true")
    options.add_bag_options(parser)


def _parse_settings(arguments: argparse.Namespace) -> Settings:
    flags = {"method": arguments.method, "seed": arguments.seed}
    overrides = {name: value for name, value in flags.items() if value is not None}
    return parse_settings(Settings, options.parse_assignments(arguments.assignments) | overrides)


def _open_recording(path: str, arguments: argparse.Namespace, needs_truth: bool) -> "Recording":
    recording = options.open_input_recording(path, arguments, needs_truth)
    if needs_truth and recording.truth is None:
        raise InputError(f"{path}: has no truth, which --labels truth requires")
    return recording


def _run_train(arguments: argparse.Namespace) -> None:
    from mmloc_ros.cli.progress import show_progress
    from mmloc_ros.io.model_file import save_model
    from mmloc_ros.pipeline.offline import train
    from mmloc_ros.report.summaries import format_model_line

    settings = _parse_settings(arguments)
    options.check_output(arguments.out, *arguments.recordings, arguments.site, kind=MODEL)
    with show_progress("training") as progress:
        needs_truth = arguments.labels == "truth"
        recordings = [
            progress.track_recording(_open_recording(path, arguments, needs_truth))
            for path in arguments.recordings
        ]
        model = train(recordings, settings, arguments.labels)
    save_model(model, arguments.out)
    print(f"{arguments.out}: {format_model_line(model)}")


def _run_localize(arguments: argparse.Namespace) -> None:
    from mmloc_ros.cli.progress import show_progress
    from mmloc_ros.io.model_file import load_model
    from mmloc_ros.io.poses import check_pose_suffix, write_poses
    from mmloc_ros.pipeline.offline import localize

    settings = _parse_settings(arguments)
    check_pose_suffix(arguments.out)
    kind = get_pose_kind(arguments.out)
    inputs = arguments.recording, arguments.model, arguments.site
    options.check_output(arguments.out, *inputs, kind=kind)
    model = load_model(arguments.model) if arguments.model else None
    count_by_usability: Counter[bool] = Counter()

    def count_estimates(estimates: Iterator["Estimate"]) -> Iterator["Estimate"]:
        for estimate in estimates:
            count_by_usability[estimate.is_within_limit(settings.alert_limit_m)] += 1
            yield estimate

    with show_progress("localizing") as progress:
        recording = progress.track_recording(
            _open_recording(arguments.recording, arguments, needs_truth=False)
        )
        estimates = localize(recording, model, settings, arguments.mode)
        with replace_output(arguments.out, kind) as temporary_path:
            # With a symbolic link as --out, the temporary path has the suffix of the link's target.
            pose_path = temporary_path.with_suffix(arguments.out.suffix)
            pose_count = write_poses(count_estimates(estimates), pose_path, settings.alert_limit_m)
            pose_path.replace(temporary_path)
            if pose_count == 0:
                _report_no_poses(arguments.recording, arguments.out)
    summary = f"{arguments.out}: {pose_count} poses"
    if unusable_count := count_by_usability[False]:
        treatment = "included" if pose_count == count_by_usability.total() else "left out"
        summary += f" ({unusable_count} over alert_limit_m:={settings.alert_limit_m:g} {treatment})"
    print(summary)


def _report_no_poses(recording: str, output_path: Path) -> None:
    """Log a warning, or raise `InputError` if `output_path` holds poses that would be lost."""
    from mmloc_ros.io.poses import read_poses

    message = f"{recording}: no snapshot gave a pose that can be trusted"
    has_content = output_path.exists() and output_path.stat().st_size > 0
    if has_content and len(read_poses(output_path).time_s) > 0:
        raise InputError(f"{message}; {output_path} keeps the poses of an earlier run")
    _log.warning("%s", message)
