"""`navigation:=true` against the installed Nav2's launch file. No process is started."""

import pytest

from mmloc_ros.ros.launching.profiles import PROFILES

launch_ros = pytest.importorskip("launch_ros", reason="only a ROS distribution has launch_ros")


def collect_nodes(entity, context):
    """Visit a launch entity, and yield its nodes with resolved names instead of starting them."""
    if isinstance(entity, launch_ros.actions.Node):
        entity._perform_substitutions(context)
        yield entity
    else:
        for child in entity.visit(context) or ():
            yield from collect_nodes(child, context)


@pytest.mark.parametrize(
    ("namespace", "pushed_namespace", "expected"),
    [("", None, "/"), ("r1", None, "/r1"), ("r1", "/r1", "/r1"), ("", "/r1", "/r1")],
)
def test_the_servers_and_one_manager_are_processes_in_the_namespace(
    namespace, pushed_namespace, expected
):
    from ament_index_python import get_packages_with_prefixes
    from launch import LaunchContext

    from mmloc_ros.ros.launching.description import create_navigation

    if "nav2_bringup" not in get_packages_with_prefixes():
        pytest.skip("needs nav2_bringup")
    context = LaunchContext()
    context.launch_configurations["use_composition"] = "True"
    if pushed_namespace:
        context.launch_configurations["ros_namespace"] = pushed_namespace
    plan = PROFILES["nav2"].create_plan({"navigation": "true", "namespace": namespace})
    nodes = list(collect_nodes(create_navigation(plan, context), context))
    executables = [node.node_executable for node in nodes]
    assert "controller_server" in executables
    assert executables.count("lifecycle_manager") == 1
    assert {node.expanded_node_namespace for node in nodes} == {expected}
