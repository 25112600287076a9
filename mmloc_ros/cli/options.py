"""Arguments that several commands share."""

import argparse
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.atomic import check_file_output
from mmloc_ros.io.output_guard import OutputKind, check_replaceable

if TYPE_CHECKING:
    from mmloc_ros.core.recording import Recording
    from mmloc_ros.io.bag.topics import BagOptions

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]


def add_command(commands: Commands, name: str, summary: str) -> argparse.ArgumentParser:
    """Add a subcommand, with `summary` as both its help line and its description."""
    sentence = f"{summary[0].upper()}{summary[1:]}."
    return commands.add_parser(name, help=summary, description=sentence)


def add_output_option(
    parser: argparse.ArgumentParser, metavar: str, summary: str | None = None
) -> None:
    """Add the required option --out."""
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help=summary)


def add_bag_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `parse_bag_options` reads."""
    group = parser.add_argument_group("bag options")
    group.add_argument(
        "--topic",
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="the topic for spectra, paths, cir, odom, truth or site; an empty NAME omits it",
    )
    group.add_argument("--base-frame", metavar="FRAME", help="default: the odometry's child frame")
    group.add_argument(
        "--odom-frame", metavar="FRAME", help="the odometry frame on /tf, with no odometry topic"
    )
    group.add_argument("--emitter", metavar="NAME", help="the emitter whose CIRs are read")


def parse_bag_options(arguments: argparse.Namespace) -> "BagOptions":
    """The topics and frames that the options of `add_bag_options` select."""
    from mmloc_ros.io.bag.topics import BagOptions

    return BagOptions(
        parse_assignments(arguments.topic, "="),
        base_frame=arguments.base_frame,
        emitter=arguments.emitter,
        odom_frame=arguments.odom_frame,
    )


def open_input_recording(
    path: str | Path, arguments: argparse.Namespace, truth: bool = False
) -> "Recording":
    """The recording at `path`, with the site of --site and the options of `add_bag_options`."""
    from mmloc_ros.io.recordings import open_recording
    from mmloc_ros.io.site_file import find_site

    site = find_site(arguments.site) if arguments.site else None
    return open_recording(path, site=site, truth=truth, bag=parse_bag_options(arguments))


def add_assignments(parser: argparse.ArgumentParser, summary: str) -> None:
    """Accept name:=value arguments, for `parse_assignments(arguments.assignments)`."""
    parser.add_argument("assignments", nargs="*", default=[], metavar="name:=value", help=summary)


def parse_assignments(texts: Iterable[str], separator: str = ":=") -> dict[str, str]:
    """The values by name, from `texts` such as "name:=value"."""
    values = {}
    for text in texts:
        name, found_separator, value = text.partition(separator)
        if not name or not found_separator:
            raise InputError(f"unexpected argument '{text}'; expected name{separator}value")
        values[name] = value
    return values


def check_output(
    output_path: Path, *inputs: str | Path | None, kind: OutputKind | None = None
) -> None:
    """Raise `InputError` if the path is unwritable, in `inputs`, or a file of another `kind`."""
    from mmloc_ros.io.recordings import is_part_of

    check_file_output(output_path)
    for input_path in inputs:
        if input_path is not None and is_part_of(output_path, Path(input_path)):
            raise InputError(
                f"{output_path}: belongs to the input {input_path}; choose another name"
            )
    if kind is not None:
        check_replaceable(output_path, kind)


def parse_positive(text: str) -> float:
    """An argparse type: a positive, finite number."""
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0 and finite, not {text}")
    return value


def parse_count(text: str) -> int:
    """An argparse type: a positive integer."""
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return value


def parse_seed(text: str) -> int:
    """An argparse type: an integer in the range of `Settings.seed`."""
    if not 0 <= (value := int(text)) < 2**31:
        raise argparse.ArgumentTypeError(f"must lie between 0 and {2**31 - 1}, not {text}")
    return value
