"""Takes the place of Nav2's localization_launch.py.

`ros2 launch mmloc_ros nav2.launch.py --show-args` lists the arguments.
mmloc_ros/ros/systems.py declares them, and the nodes that they call for.
"""

from launch import LaunchDescription

from mmloc_ros.ros.launching import describe


def generate_launch_description() -> LaunchDescription:
    return describe("nav2")
