"""Reading, recovering and writing rosbag2 files with no ROS installation."""
