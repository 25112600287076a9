"""Rejects unavailable lifecycle transitions, on which Jazzy's rclpy raises and ends the node."""

from typing import Any

from rclpy.node import Node


def guard_transitions(node: Node) -> None:
    """Make the change_state service of a lifecycle node check each transition first."""
    service = _find_service(node, "change_state")
    change_state = service.callback

    def respond(request: Any, response: Any) -> Any:
        requested = request.transition.label or request.transition.id  # As in rclpy.
        for available in _call_service(node, "get_available_transitions").available_transitions:
            if requested in (available.transition.label, available.transition.id):
                return change_state(request, response)
        state = _call_service(node, "get_state").current_state.label
        node.get_logger().warning(f"transition {requested!r} is invalid in state '{state}'")
        response.success = False
        return response

    service.callback = respond


def _find_service(node: Node, name: str) -> Any:
    return next(service for service in node.services if service.srv_name.endswith(f"/{name}"))


def _call_service(node: Node, name: str) -> Any:
    """The response of one of the node's own services to an empty request."""
    service = _find_service(node, name)
    return service.callback(service.srv_type.Request(), service.srv_type.Response())
