"""Reads ROS parameter files, so that an error in one is found before any node starts."""

from collections.abc import Callable, Iterator
from typing import Any

import yaml

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.input_guards import ENCODING, guard_file_read, quote_text
from mmloc_ros.ros.file_parameters import parse_path

MAX_BYTES = 1_000_000
WILDCARD = "**"
_MAX_SECTION_COUNT = 10_000


def read_sections(text: str, namespace: str) -> dict[str, dict[str, Any]]:
    """The parameters of each node by its name, and those for all nodes under WILDCARD.

    As in Nav2, a section with no namespace applies in any; one for another namespace is ignored.
    """
    path = parse_path(text)
    with guard_file_read(path, MAX_BYTES):
        try:
            tree = yaml.safe_load(path.read_text(encoding=ENCODING))
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    sections: dict[str, dict[str, Any]] = {}
    for name, values in _iterate_sections(tree or {}, str(path)):
        section_namespace, _, node = name.strip("/").rpartition("/")
        if section_namespace in ("", "*", WILDCARD, namespace.strip("/")):
            sections.setdefault(WILDCARD if node == "*" else node, {}).update(values)
    return sections


def expand_substitutions(value: Any, substitute: Callable[[str], str] | None) -> Any:
    """Expand `$(find-pkg-share ...)` and other launch substitutions in a parameter's value."""
    if not isinstance(value, str) or "$(" not in value:
        return value
    if substitute is None:
        raise InputError(
            f"{quote_text(value)} has a substitution, which only `ros2 launch` expands"
        )
    expanded = substitute(value)
    try:
        scalar = yaml.safe_load(expanded)
    except (yaml.YAMLError, ValueError):
        return expanded
    # As in Nav2, `$(var use_sim_time)` is a bool and not a string.
    return scalar if isinstance(scalar, int | float) else expanded


def _iterate_sections(tree: object, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    queue = [("", tree)]
    for name, branch in queue:
        if not isinstance(branch, dict) or len(queue) > _MAX_SECTION_COUNT:
            key_path = quote_text(name.strip("/")) if name else "the file"
            raise InputError(f"{path}: {key_path} must be a node's section, with ros__parameters")
        for key, value in branch.items():
            if key != "ros__parameters":
                queue.append((f"{name}/{str(key).strip('/')}", value))
            elif isinstance(value or {}, dict):
                yield name, value or {}
            else:
                raise InputError(f"{path}: ros__parameters must be 'name: value' pairs")
