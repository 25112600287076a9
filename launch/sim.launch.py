"""A simulated robot and its sensors, the localizer, the trainer and a viewer.

`ros2 launch mmloc_ros sim.launch.py --show-args` lists the arguments.
mmloc_ros/ros/launching/profiles.py declares them, and the nodes that they select.
"""

from launch import LaunchDescription

from mmloc_ros.ros.launching.description import create_launch_description


def generate_launch_description() -> LaunchDescription:
    return create_launch_description("sim")
