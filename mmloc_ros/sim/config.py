"""The simulator's fixed parameters. Those that users can set are in `SimSettings`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SimulatorConfig:
    """Fixed parameters of the simulator. A pair is the range of a uniform distribution."""

    batch_size: int = 200
    """Snapshots simulated at a time. It determines the order of random draws."""
    max_snapshot_count: int = 5_000_000
    """The ground truth of a whole recording is held in memory."""
    stamp_decimals: int = 6

    # Free space and random rooms.
    wall_margin_m: float = 0.2
    """The default distance of sampled positions from all walls."""
    max_sampling_round_count: int = 50
    """Rejection sampling reports a site with no free space after this many rounds."""
    room_side_m: tuple[float, float] = (8.0, 20.0)
    max_room_diameter_m: float = 25.0
    pillar_radius_m: tuple[float, float] = (0.3, 0.7)
    pillar_clearance_m: float = 2.0
    """From a pillar's centre to any wall, so that the robot can pass on all sides."""
    access_point_margin_m: float = 0.5

    # Routes.
    route_clearance_m: float = 0.5
    route_spacing_m: float = 0.05
    roadmap_node_count: int = 120
    """Uniformly sampled nodes. Up to twice as many are added around corners."""
    revisit_distance_m: float = 150.0
    """Over this travelled distance, a visited area regains its priority as a goal."""

    # Path following.
    look_ahead_m: float = 0.45
    """Bounds the distance from the route. Below `route_clearance_m`, it prevents collisions."""
    control_step_m: float = 0.08
    max_curvature_rad_per_m: float = 2.0
    acceleration_distance_m: float = 0.4
    cruise_speed_factor: float = 1.1
    """Cruise speed over mean speed, which compensates for slowing down in turns."""
    sideways_yaw_rate_std_rad_s: float = 0.15
    sideways_yaw_rate_correlation_s: float = 5.0
    handheld_yaw_rate_std_rad_s: float = 0.8
    handheld_yaw_rate_correlation_s: float = 1.0

    # The robot that follows velocity commands.
    robot_radius_m: float = 0.2
    max_speed_m_s: float = 2.0
    max_yaw_rate_rad_s: float = 4.0
    collision_step_s: float = 0.05
    """At `max_speed_m_s`, a step is shorter than `robot_radius_m`, so it cannot skip a wall."""

    # mmWave propagation and reception.
    wall_loss_db: tuple[float, float] = (5.0, 11.0)
    echo_loss_db: float = 10.0
    """Of a floor or ceiling reflection."""
    scatterer_loss_db: tuple[float, float] = (8.0, 16.0)
    scattering_probability: float = 0.4
    """That a visible scatterer contributes a path to one snapshot."""
    blockage_correlation_s: float = 2.0
    receiver_height_fraction: float = 0.35
    """Of the room's height."""
    access_point_height_fraction: float = 0.65
    noise_floor_std_db: float = 1.5
    clutter_attenuation_db: tuple[float, float] = (3.0, 20.0)
    """Relative to the strongest true path, which puts clutter among the reflections."""
    min_clutter_reference_db: float = 25.0
    """Above the noise floor. It replaces the strongest true path if that is weaker or absent."""

    # Faults.
    exact_survey_std_m: float = 0.01
    """The `survey_std_m` that a site with exact positions states."""
    push_duration_s: float = 1.0
    array_bias_harmonic_count: int = 2

    # Optical furniture.
    shelf_width_m: tuple[float, float] = (1.0, 2.0)
    shelf_depth_m: float = 0.15
    shelf_reflectivity: float = 0.25
    max_shelf_wall_fraction: float = 0.8


CONFIG = SimulatorConfig()
