"""Drives to each point in turn, by /mmloc/pose alone: python steer.py X,Y [X,Y ...]"""

import math
import sys

import rclpy
from geometry_msgs.msg import PoseStamped, Twist
from rclpy.utilities import remove_ros_args
from transforms3d.euler import quat2euler

goals = [tuple(map(float, argument.split(","))) for argument in remove_ros_args(sys.argv)[1:]]
rclpy.init()
node = rclpy.create_node("steer")
publisher = node.create_publisher(Twist, "cmd_vel", 1)


def on_pose(message: PoseStamped) -> None:
    position, quaternion = message.pose.position, message.pose.orientation
    dx_m, dy_m = goals[0][0] - position.x, goals[0][1] - position.y
    yaw_rad = quat2euler([quaternion.w, quaternion.x, quaternion.y, quaternion.z])[2]
    bearing_rad = math.remainder(math.atan2(dy_m, dx_m) - yaw_rad, math.tau)
    command = Twist()
    if math.hypot(dx_m, dy_m) < 0.2:
        print("reached", goals.pop(0))
    else:
        command.linear.x = min(math.hypot(dx_m, dy_m), 1.0) * max(math.cos(bearing_rad), 0.0)
        command.angular.z = 1.5 * bearing_rad
    publisher.publish(command)  # Sent only with a pose, so the base stops without one.


node.create_subscription(PoseStamped, "mmloc/pose", on_pose, 1)
while goals:
    rclpy.spin_once(node)
