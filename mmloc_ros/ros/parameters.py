"""Declares dataclasses of settings as ROS parameters."""

from __future__ import annotations

import dataclasses
import difflib
import sys
from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.node import Node
from rclpy.parameter import Parameter

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import check_names, parse_settings
from mmloc_ros.ros.options import DYNAMIC_PARAMETERS, NODE_OPTIONS, get_fields

_RCLPY_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")


class Parameters:
    """The parameters of a node, which must have declared its overrides automatically."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._overrides = {
            name: parameter.value for name, parameter in node.get_parameters_by_prefix("").items()
        }
        known = get_fields(*(group for groups in NODE_OPTIONS.values() for group in groups))
        unknown = [
            name
            for name in self._overrides
            if name not in known and not name.startswith(_RCLPY_PARAMETERS)
        ]
        # A file may hold other programs' parameters, such as AMCL's, but no misspelling of ours.
        misspelt = [name for name in unknown if difflib.get_close_matches(name, known, cutoff=0.8)]
        check_names(misspelt, known, "parameter")
        if unknown:
            node.get_logger().warning(f"ignoring unknown parameters: {', '.join(unknown)}")

    def declare_group[T](self, group: type[T]) -> T:
        """Declare the fields of the dataclass `group`, and return their validated values."""
        fields = get_fields(group)
        overrides = {name: value for name, value in self._overrides.items() if name in fields}
        values = parse_settings(group, overrides, "parameter")
        for name, field in fields.items():
            if name in overrides:
                self._node.undeclare_parameter(name)
            descriptor = _create_descriptor(field)
            self._node.declare_parameter(
                name, getattr(values, name), descriptor, ignore_override=True
            )
        return values

    def watch_group(self, group: type, apply_changes: Callable[[dict[str, Any]], None]) -> None:
        """Validate each later change to `group`, and pass the new values to `apply_changes`."""

        def validate_changes(parameters: list[Parameter[Any]]) -> SetParametersResult:
            changes = {
                parameter.name: parameter.value
                for parameter in parameters
                if parameter.name in get_fields(group)
            }
            try:
                checked: object = parse_settings(group, changes, "parameter")
            except InputError as error:
                return SetParametersResult(successful=False, reason=str(error))
            apply_changes({name: getattr(checked, name) for name in changes})
            return SetParametersResult(successful=True)

        self._node.add_on_set_parameters_callback(validate_changes)


def _create_descriptor(field: dataclasses.Field[Any]) -> ParameterDescriptor:
    is_dynamic = field.name in DYNAMIC_PARAMETERS
    low, high = field.metadata["low"], field.metadata["high"]
    descriptor = ParameterDescriptor(
        description=field.metadata["description"],
        additional_constraints=", ".join(field.metadata["choices"]),
        read_only=not is_dynamic,
        dynamic_typing=is_dynamic and isinstance(field.default, float),  # Accepts 1 for 1.0.
    )
    if (low, high) != (None, None):
        low = -sys.maxsize if low is None else low
        high = sys.maxsize if high is None else high
        if isinstance(field.default, float):
            limits = FloatingPointRange(from_value=float(low), to_value=float(high))
            descriptor.floating_point_range = [limits]
        else:
            descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high))]
    return descriptor
