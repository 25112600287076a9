"""A driver for a receiver that prints one sweep a line: receiver | python driver.py

A line is JSON with each access point's power in dB, beam by beam, clockwise from straight ahead:
{"door": [-71.5, -64.0, ...], "window": [-80.2, -79.9, ...]}
"""

import array
import json
import math
import sys

import rclpy
from geometry_msgs.msg import TransformStamped
from mmloc_ros.msg import Spectra
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from tf2_msgs.msg import TFMessage

rclpy.init()
node = rclpy.create_node("mmwave_driver")
publisher = node.create_publisher(Spectra, "mmloc/mmwave/spectra", qos_profile_sensor_data)

# The receiver's extrinsics. Omit this if the robot's URDF has the frame.
mount = TransformStamped(child_frame_id="mmwave")
mount.header.frame_id = "base_link"
mount.transform.translation.x = 0.2
latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
node.create_publisher(TFMessage, "tf_static", latched_qos).publish(TFMessage(transforms=[mount]))

for line in sys.stdin:
    sweep = json.loads(line)
    beam_count = len(next(iter(sweep.values())))
    message = Spectra(access_points=list(sweep))
    message.header.stamp = node.get_clock().now().to_msg()  # Better: the middle of the sweep.
    message.header.frame_id = "mmwave"
    message.azimuth = array.array(
        "d", [-math.tau * index / beam_count for index in range(beam_count)]
    )
    message.power_db = array.array("f", [power for row in sweep.values() for power in row])
    publisher.publish(message)
