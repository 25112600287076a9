"""Typed access to a YAML node tree, with errors that name the line.

Every scalar is loaded as text and converted by its consumer, so `1e-5` is a number, and a name may
be `no` or `007`.
"""

import math
from collections.abc import Collection

import yaml

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import check_names
from mmloc_ros.io.input_guards import prefix_errors, quote_text

MAX_MAGNITUDE = 1e7
_MAX_DEPTH = 16


def compose_yaml(text: str) -> yaml.Node | None:
    """Return the root node of the one document in `text`; None if there is no document."""
    try:
        _check_depth(text)
        root: yaml.Node | None = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; YAML takes spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise InputError(f"line {line_number}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}") from None
    return root


def parse_number(node: yaml.Node, label: str) -> float:
    """Return a scalar as a number within MAX_MAGNITUDE. `label` names it in error messages."""
    if not isinstance(node, yaml.ScalarNode):
        raise build_node_error(node, f"{label} must be a number")
    try:
        value = float(node.value.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not abs(value) <= MAX_MAGNITUDE:
        expected = f"a number such as 1.5, within \N{PLUS-MINUS SIGN}{MAX_MAGNITUDE:g}"
        raise build_node_error(
            node, f"{label}: expected {expected}, found {quote_text(node.value)}"
        )
    return value


def parse_sequence(node: yaml.Node, label: str) -> list[yaml.Node]:
    """Return the items of a sequence."""
    if not isinstance(node, yaml.SequenceNode):
        raise build_node_error(node, f"{label} must be a list")
    return list(node.value)


def parse_mapping(
    node: yaml.Node, label: str, known_keys: Collection[str] | None = None
) -> dict[str, yaml.Node]:
    """Return the entries of a mapping. Keys must be unique, and among any `known_keys`."""
    if not isinstance(node, yaml.MappingNode):
        raise build_node_error(node, f"{label} must be made of 'name: value' pairs")
    entries: dict[str, yaml.Node] = {}
    for key_node, value_node in node.value:
        if not isinstance(key_node, yaml.ScalarNode) or not key_node.value.strip():
            raise build_node_error(key_node, f"a name in {label} must be plain text")
        key = key_node.value.strip()
        if known_keys is not None:
            with prefix_errors(f"line {key_node.start_mark.line + 1}"):
                check_names([key], known_keys, "key")
        if key in entries:
            raise build_node_error(key_node, f"{quote_text(key)} is given twice in {label}")
        entries[key] = value_node
    return entries


def parse_optional_keys(
    node: yaml.Node, label: str, known_keys: Collection[str]
) -> dict[str, yaml.Node]:
    """As `parse_mapping`, without the entries whose value is null."""
    entries = parse_mapping(node, label, known_keys)
    return {key: value for key, value in entries.items() if not is_null(value)}


def is_null(node: yaml.Node) -> bool:
    """Whether `node` is an empty scalar, `~` or `null`."""
    return isinstance(node, yaml.ScalarNode) and node.value.lower() in ("", "~", "null")


def build_node_error(node: yaml.Node, cause: str) -> InputError:
    """Return an error that names the line of `node`."""
    return InputError(f"line {node.start_mark.line + 1}: {cause}")


def _check_depth(text: str) -> None:
    """The scanner's time is quadratic in the nesting depth, so stop it early."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _MAX_DEPTH:
            raise InputError(f"is nested more than {_MAX_DEPTH} deep")
