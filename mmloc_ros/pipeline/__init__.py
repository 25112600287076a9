"""The whole job with no ROS: localizer, trainer and model."""
