"""The localizer and the trainer, for a real robot.

`ros2 launch mmloc_ros localize.launch.py --show-args` lists the arguments.
mmloc_ros/ros/launching/profiles.py declares them, and the nodes that they select.
"""

from launch import LaunchDescription

from mmloc_ros.ros.launching.description import create_launch_description


def generate_launch_description() -> LaunchDescription:
    return create_launch_description("localize")
