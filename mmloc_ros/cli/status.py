"""The status command: a running localizer's diagnostics as a table."""

import argparse
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from mmloc_ros.cli import options
from mmloc_ros.core.diagnostics import AccessPointKey, DiagnosticKey, FindingKey
from mmloc_ros.io.input_guards import escape_control_characters
from mmloc_ros.report.text_table import align_columns

if TYPE_CHECKING:
    from mmloc_ros.ros.status_monitor import Status

_CLEAR_SCREEN = "\x1b[H\x1b[J"

_SUMMARY_LINES: tuple[dict[str, str], ...] = (
    {
        DiagnosticKey.PHASE: "phase {}",
        DiagnosticKey.PROTECTION_LEVEL_M: "protection level {} m",
        DiagnosticKey.ALERT_LIMIT_M: "alert limit {} m",
    },
    {
        DiagnosticKey.POSE_HZ: "pose {} Hz",
        DiagnosticKey.MMWAVE_HZ: "mmWave {} Hz",
        DiagnosticKey.OPTICAL_HZ: "optical {} Hz",
        DiagnosticKey.ODOMETRY_HZ: "odometry {} Hz",
    },
    {
        DiagnosticKey.LATENCY_MS: "latency {} ms",
        DiagnosticKey.DROPPED_COUNT: "dropped {}",
        DiagnosticKey.ANCHOR_COUNT: "anchors {}",
        DiagnosticKey.MATCHED_PATH_COUNT: "matched paths {}",
    },
)
"""For each line, the format of each key."""

_ACCESS_POINT_COLUMNS = {
    AccessPointKey.RATE_HZ: "rate (Hz)",
    AccessPointKey.DETECTION_AGE_S: "last detection (s)",
    AccessPointKey.RESIDUAL_DEG: "residual (deg)",
}


def register_commands(commands: options.Commands) -> None:
    """Add this module's subcommand to `commands`."""
    parser = options.add_command(commands, "status", "show a running localizer's diagnostics")
    parser.add_argument("--namespace", default="", metavar="NAME", help="the localizer's namespace")
    parser.add_argument(
        "--topic", default="diagnostics", metavar="NAME", help="default: diagnostics"
    )
    parser.add_argument("--once", action="store_true", help="print one report, and exit")
    parser.add_argument(
        "--timeout",
        type=options.parse_positive,
        default=10.0,
        metavar="S",
        help="the time to wait for the first report; default: 10",
    )
    parser.set_defaults(run=_run_status)


def _run_status(arguments: argparse.Namespace) -> None:
    from mmloc_ros.ros.launching.supervisor import check_ros_available

    check_ros_available()
    from mmloc_ros.ros.status_monitor import receive_statuses

    can_redraw = sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb"
    reports = receive_statuses(arguments.namespace, arguments.topic, arguments.timeout)
    received_s = time.monotonic()
    with closing(reports):
        for statuses in reports:
            if statuses is None:
                text = f"STALE: no report for {time.monotonic() - received_s:.0f} s"
            else:
                received_s = time.monotonic()
                text = _format_report(statuses)
            text = f"{time.strftime('%H:%M:%S')} {text}"
            if arguments.once:
                print(text)
                return
            print(f"{_CLEAR_SCREEN}{text}" if can_redraw else f"{text}\n", flush=True)


def _format_report(statuses: Sequence["Status"]) -> str:
    """The findings and the overall state are last, so that a short terminal still shows them."""
    overall = statuses[0]
    lines = [overall.name, *(_format_values(overall.values, line) for line in _SUMMARY_LINES)]
    blocks = ["\n".join(map(escape_control_characters, lines))]
    if rows := [_format_row(status) for status in statuses if AccessPointKey.NAME in status.values]:
        titles = ["access point", *_ACCESS_POINT_COLUMNS.values(), "state"]
        blocks.append(align_columns([titles, *rows]))
    findings = [status for status in statuses if FindingKey.KIND in status.values]
    lines = [f"{status.level}: {status.message}" for status in (*findings, overall)]
    blocks.append("\n".join(map(escape_control_characters, lines)))
    return "\n\n".join(blocks)


def _format_values(values: Mapping[str, str], formats: Mapping[str, str]) -> str:
    return ", ".join(text.format(values[key]) for key, text in formats.items() if key in values)


def _format_row(status: "Status") -> list[str]:
    numbers = [status.values.get(key, "nan").replace("nan", "-") for key in _ACCESS_POINT_COLUMNS]
    cells = [status.values[AccessPointKey.NAME], *numbers, status.message]
    return [escape_control_characters(cell) for cell in cells]
