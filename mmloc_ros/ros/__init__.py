"""The ROS 2 layer: thin adapters between topics and the pipeline."""
