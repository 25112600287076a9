"""Validates a recording in a subprocess, with the interpreter that the nodes use.

A distribution's `ros2` runs on the system's Python, which cannot import rosbags from a virtual
environment. The subprocess prints the recording's site, or an error message with exit status 2.
"""

import dataclasses
import json
import logging
import subprocess
import sys

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.site import Site
from mmloc_ros.io.site_file import format_site, parse_site
from mmloc_ros.ros import file_parameters
from mmloc_ros.ros.options import PlayerOptions, TrainerOptions


def check_recording(options: PlayerOptions | TrainerOptions, python: str) -> Site:
    """Return the site of the recording in `options`, or raise the `InputError` of its node."""
    values = json.dumps(dataclasses.asdict(options))
    command = [python, "-m", __name__, type(options).__name__, values]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if result.returncode not in (0, 2):
        raise InputError(f"{python} exited with status {result.returncode} reading the recording")
    output: str = json.loads(result.stdout)
    if result.returncode == 2:
        raise InputError(output)
    return parse_site(output)


def _read_site(options_type: str, values: str) -> Site:
    try:
        if options_type == PlayerOptions.__name__:
            return file_parameters.open_playback_recording(PlayerOptions(**json.loads(values))).site
        return file_parameters.open_training_recording(TrainerOptions(**json.loads(values))).site
    except ModuleNotFoundError as error:
        raise InputError(
            f"{sys.executable} cannot import {error.name}; "
            "activate the virtual environment of docs/install.md"
        ) from None


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # The node that reads the recording logs the same warnings.
    try:
        print(json.dumps(format_site(_read_site(*sys.argv[1:]))))
    except InputError as error:
        print(json.dumps(str(error)))
        sys.exit(2)
