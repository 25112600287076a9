"""Periods and buffer sizes of the localizer node that are not ROS parameters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LocalizerNodeConfig:
    """Constants of the localizer's publishers."""

    diagnostics_period_s: float = 1.0
    min_transform_period_s: float = 0.05
    """Between two broadcasts of map -> odom with no new pose."""
    max_unresolved_pose_count: int = 50
    """Poses that wait for the odometry on /tf to reach their stamps."""
    path_pose_count: int = 600
    path_spacing_m: float = 0.1
    path_period_s: float = 1.0
    marker_period_s: float = 0.15
    model_period_s: float = 2.0
    """Between two conversions of a changed model to markers and an occupancy grid."""
    unsubscribed_period_s: float = 10.0
    """A latched topic with no current subscriber is refreshed only this often."""
    initial_position_std_m: float = 0.5
    initial_yaw_std_deg: float = 15.0
    """RViz's values, for an initial pose with zero covariance, as BasicNavigator sends."""
    max_initial_coordinate_m: float = 1e7
    max_initial_variance: float = 1e6


CONFIG = LocalizerNodeConfig()
