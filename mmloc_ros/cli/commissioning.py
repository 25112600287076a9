"""The commissioning commands: diagnose and survey."""

import argparse
import json
import logging
from pathlib import Path

from mmloc_ros.cli import options
from mmloc_ros.cli.tie import read_reference_poses
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import Settings, parse_settings
from mmloc_ros.io.input_guards import escape_control_characters
from mmloc_ros.io.output_guard import SITE, replace_output

_log = logging.getLogger(__name__)


def register_commands(commands: options.Commands) -> None:
    """Add this module's subcommands to `commands`."""
    parser = options.add_command(commands, "diagnose", "check an installation from one drive")
    parser.add_argument("--model", type=Path, help="check the drive against this model's map")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="plot the surveyed and the estimated positions"
    )
    _add_common_options(parser)
    parser.set_defaults(run=_run_diagnose)

    parser = options.add_command(commands, "survey", "estimate the access points' positions")
    options.add_output_option(parser, "SITE", "a site file")
    parser.add_argument(
        "--poses",
        metavar="FILE|TOPIC",
        help="reference poses that define the frame: a .tum or .csv file, or a topic such as "
        "/amcl_pose; default: the site's frame, or else the odometry's",
    )
    _add_common_options(parser)
    parser.set_defaults(run=_run_survey)


def _add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", type=Path, metavar="RECORDING")
    parser.add_argument("--site", metavar="FILE", help="replaces the recording's site")
    options.add_assignments(parser, "settings of the localizer, such as radio_floor_plan:=false")
    options.add_bag_options(parser)


def _run_diagnose(arguments: argparse.Namespace) -> None:
    from mmloc_ros.cli.progress import show_progress
    from mmloc_ros.io.model_file import load_model
    from mmloc_ros.pipeline.commissioning.diagnosis import diagnose_recording
    from mmloc_ros.report.commissioning import format_diagnosis, summarize_diagnosis

    settings = parse_settings(Settings, options.parse_assignments(arguments.assignments))
    if arguments.plot:
        from mmloc_ros.report.plots import check_plot_output

        options.check_output(arguments.plot, arguments.recording, arguments.model, arguments.site)
        check_plot_output(arguments.plot)
    model = load_model(arguments.model) if arguments.model else None
    with show_progress("diagnosing") as progress:
        recording = options.open_input_recording(arguments.recording, arguments)
        diagnosis = diagnose_recording(progress.track_recording(recording), model, settings)
    summary = summarize_diagnosis(diagnosis)
    print(json.dumps(summary, indent=2) if arguments.json else format_diagnosis(summary))
    if arguments.plot:
        from mmloc_ros.report.survey_plot import save_survey_plot

        save_survey_plot(diagnosis, arguments.plot)


def _run_survey(arguments: argparse.Namespace) -> None:
    from mmloc_ros.cli.progress import show_progress
    from mmloc_ros.io.site_file import load_site
    from mmloc_ros.pipeline.commissioning.survey import survey_recording
    from mmloc_ros.report.commissioning import format_site_file, format_survey

    settings = parse_settings(Settings, options.parse_assignments(arguments.assignments))
    inputs = arguments.recording, arguments.site, arguments.poses
    options.check_output(arguments.out, *inputs, kind=SITE)
    reference = None
    if arguments.poses:
        reference = read_reference_poses(arguments.poses, arguments.recording)
    with show_progress("surveying") as progress:
        recording = options.open_input_recording(arguments.recording, arguments)
        survey = survey_recording(progress.track_recording(recording), reference, settings)
    for warning in survey.warnings:
        _log.warning("%s", escape_control_characters(warning))
    is_empty = all(estimate.is_ambiguous for estimate in survey.estimates.values())
    if is_empty and arguments.out.exists() and load_site(arguments.out).access_points:
        raise InputError(
            f"{arguments.recording}: determines no access point; {arguments.out} keeps those of an "
            "earlier run"
        )
    with replace_output(arguments.out, SITE) as temporary_path:
        temporary_path.write_text(format_site_file(survey), encoding="utf-8")
    print(f"{arguments.out}: {format_survey(survey)}")
