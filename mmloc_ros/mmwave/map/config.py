"""Tuning constants of the radio map."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MapConfig:
    """Keyframe selection, the visibility grid, site priors and wall constraints."""

    keyframe_run_length: int = 25
    """Keyframes are removed in runs, since odometry only constrains an unbroken sequence."""
    keyframe_cell_m: float = 1.5
    """The cell size over which the keyframe density is measured."""
    recent_keyframe_fraction: float = 0.15
    """The newest keyframes, as a fraction of the limit, are never removed."""
    oldest_run_weight: float = 1.2
    """The removal priority of the oldest run, relative to the newest."""

    min_detection_probability: float = 0.03
    max_detection_probability: float = 0.95
    target_cell_count: int = 2000
    max_cells_per_axis: int = 200
    min_cell_m: float = 0.25
    patch_m: float = 2.0
    """The size of the area within which an anchor's errors are taken as correlated."""
    min_kernel_std_m: float = 0.6
    kernel_std_cells: float = 0.7
    prior_visit_count: float = 1.5
    """The weight of a cell's predicted visibility, in snapshots."""

    search_margin_m: float = 10.0
    """How far the grid extends beyond the access points if the site has no outline."""
    outline_margin_m: float = 0.5
    wall_margin_cells: float = 0.7
    """A cell this close to a wall counts as free space, since part of it may be."""
    site_confidence: float = 0.7
    """The confidence of a visibility that is predicted from the site alone."""
    surveyed_detection_probability: float = 0.6
    visible_detection_probability: float = 0.75
    """Of an unobstructed direct path or first-order reflection."""
    second_order_detection_probability: float = 0.2
    max_second_order_count: int = 80
    """With few access points, unmapped second-order reflections pass for first-order ones."""

    wall_gate: float = 13.0
    """The maximum squared Mahalanobis distance of a virtual anchor from a wall's image."""
    wall_model_error_m: float = 0.06
    """The deviation of a virtual anchor from the exact mirror image, apart from noise."""
    max_wall_anchor_std_m: float = 0.8
    """A less certain anchor starts no wall, and a less certain match may be a coincidence."""
    min_image_distance_m: float = 0.3
    """A virtual anchor closer to its access point does not define a wall."""
    anchor_area_m2: float = 1500.0
    """The area that one access point's anchors occupy, which sets the rate of chance matches."""
    wall_prior_variance: tuple[float, float] = (4.0, 1.0)
    """Of a new wall's offset (m^2) and rotation (rad^2)."""

    max_frame_std_rad: float = 0.3
    """Of the map's rotation in the site's frame, above which no pose is published."""


CONFIG = MapConfig()
