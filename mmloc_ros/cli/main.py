"""The `mmloc` command.

Each command module has `register_commands(commands)`, whose parsers set `run` to a function from
the arguments to an exit status or None. To keep `--help` fast, those functions import NumPy and
other large dependencies only when they run.
"""

import argparse
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from mmloc_ros.cli import (
    commissioning,
    estimation,
    inspection,
    nodes,
    recordings,
    reports,
    status,
    tie,
)
from mmloc_ros.cli.version import read_version
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.resource_errors import translate_resource_errors
from mmloc_ros.io.input_guards import escape_control_characters

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 128 + signal.SIGINT

_COMMAND_MODULES = (nodes, status, recordings, estimation, inspection, commissioning, tie, reports)
_ASSIGNMENT = re.compile(r"[\w.-]+:=")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    # The matrices are small, so multithreaded BLAS only adds synchronization overhead.
    if not any(name in os.environ for name in _THREAD_VARIABLES):
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    handler = logging.StreamHandler()
    handler.setFormatter(_WarningFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Raising SystemExit unwinds the stack, which removes incomplete output files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        arguments = _parse_arguments(sys.argv[1:] if argv is None else argv)
        with translate_resource_errors():
            exit_status: int | None = arguments.run(arguments)
            sys.stdout.flush()
    except InputError as error:
        print(f"mmloc: error: {escape_control_characters(str(error))}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return exit_status or 0


class _WarningFormatter(logging.Formatter):
    """Escapes control characters, since a warning may quote a device's name."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"mmloc: warning: {escape_control_characters(record.message)}"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")


class _VersionAction(argparse.Action):
    """Like argparse's "version" action, but reads the version only on request."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(read_version())
        parser.exit()


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="mmloc", description="Indoor localization by mmWave and light.")
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="print the version and exit"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMAND_MODULES:
        module.register_commands(commands)
    # argparse accepts no positional argument after an option, so name:=value is parsed here.
    assignments = [argument for argument in argv if _ASSIGNMENT.match(argument)]
    arguments = parser.parse_args([argument for argument in argv if argument not in assignments])
    if assignments:
        if "assignments" not in arguments:
            parser.error(f"this command takes no name:=value, such as {assignments[0]}")
        arguments.assignments = [*arguments.assignments, *assignments]
    return arguments


if __name__ == "__main__":
    sys.exit(main())
