"""Assembly of a radio map from an EM state: walls, the anchors they imply, and visibility."""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.channel.image_sources import DIRECT, compute_path_visibility, is_segment_blocked
from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import TAU, reflect_points, to_unit_vector
from mmloc_ros.estimation.motion_model import BIAS_COUNT
from mmloc_ros.mmwave.map.anchors import NO_WALL, Anchors
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.map.visibility_grid import Grid, VisibilityGrid, smooth_visibility
from mmloc_ros.mmwave.mapping.anchor_initialization import MAX_ANCHORS, NewAnchors
from mmloc_ros.mmwave.mapping.expectation_maximization import (
    Adjustment,
    EmState,
    MapEstimate,
    add_anchors,
    run_em_iteration,
)
from mmloc_ros.mmwave.mapping.wall_extraction import extract_walls


@dataclass(frozen=True)
class MapAssemblyConfig:
    """Priors of the predicted anchors and of the visibility grid."""

    grid_margin_m: float = 4.0
    visible_detection_probability: float = 0.8
    occluded_detection_probability: float = 0.12
    """Walls are only partly known, so an anchor that they occlude may still be detected."""
    unmodelled_detection_probability: float = 0.25
    """Of a virtual anchor that no wall explains."""
    predicted_anchor_variance_m2: float = 0.01
    min_wall_distance_m: float = 0.2
    """Of an access point whose reflection in that wall is predicted."""
    exterior_prior_limits: tuple[float, float] = (0.01, 0.4)
    """Of the position prior outside the free space, where it is 1."""
    free_space_blur_cells: float = 0.7
    hull_direction_count: int = 48
    viewpoint_count: int = 24


CONFIG = MapAssemblyConfig()


@dataclass(frozen=True)
class AssembledMap:
    """A radio map, and the results of the final EM iteration from which it was built."""

    radio_map: RadioMap
    estimate: MapEstimate
    adjustment: Adjustment


def assemble_radio_map(state: EmState, previous_map: RadioMap) -> AssembledMap:
    """Return previous_map with the contents of state. The caller sets the map's keyframes."""
    sensor_xy = state.keyframes.sensor_poses[:, :2]
    if previous_map.is_from_floor_plan:
        walls = previous_map.walls
        state, adjustment = run_em_iteration(state, max_step_count=1)
        prior = _extend_floor_plan_visibility(previous_map.visibility, state.anchors)
    else:
        weight = state.assignment.association_probability * state.assignment.reliability
        walls, wall_indices = extract_walls(state.anchors, sensor_xy, weight)
        state = _add_predicted_anchors(state, wall_indices)
        state, adjustment = run_em_iteration(state, max_step_count=1)
        prior = _predict_visibility(state.anchors, walls, wall_indices, sensor_xy)
    assignment = state.assignment
    visibility = prior.update_with_detections(
        sensor_xy,
        assignment.association_probability,
        assignment.reliability,
        assignment.prediction.is_observable,
    )
    # These arrays are half of a model's size, and a node holds several models at a time.
    single_precision = {
        name: getattr(visibility, name).astype(np.float32)
        for name in ("detection_probability", "reliability")
    }
    radio_map = replace(
        previous_map,
        anchors=state.anchors,
        covariance=adjustment.covariance[BIAS_COUNT:, BIAS_COUNT:],
        conditional_covariances=state.estimate.conditional_covariances,
        visibility=replace(visibility, **single_precision),
        walls=walls,
        receiver=state.estimate.receiver,
        is_scale_fixed=state.estimate.slam_state.is_scale_fixed,
    )
    return AssembledMap(radio_map, state.estimate, adjustment)


def _extend_floor_plan_visibility(visibility: VisibilityGrid, anchors: Anchors) -> VisibilityGrid:
    """The floor plan's anchors come first and are never pruned, so their columns carry over."""
    surveyed_count = int(anchors.is_surveyed.sum())
    shape = (len(visibility.confidence), len(anchors))
    probability = np.full(shape, CONFIG.unmodelled_detection_probability)
    probability[:, :surveyed_count] = visibility.detection_probability[:, :surveyed_count]
    return replace(visibility, detection_probability=probability)


def _add_predicted_anchors(state: EmState, wall_indices: Ints) -> EmState:
    anchors = _predict_missing_anchors(state.anchors, wall_indices)
    if not len(anchors):
        return state
    covariances = np.tile(CONFIG.predicted_anchor_variance_m2 * np.eye(2), (len(anchors), 1, 1))
    shape = (state.keyframes.detections.scan_count, len(anchors))
    probability = np.full(shape, CONFIG.occluded_detection_probability)
    return add_anchors(state.estimate, NewAnchors(anchors, covariances, probability))


def _predict_missing_anchors(anchors: Anchors, wall_indices: Ints) -> Anchors:
    """Return the undetected reflections of the access points on each wall's interior side."""
    lines, _ = anchors.compute_wall_lines()
    line_wall_indices = np.unique(anchors.wall_index[anchors.wall_index != NO_WALL])
    predicted = [anchors[:0]]
    for wall_index in np.unique(wall_indices):
        line = lines[np.searchsorted(line_wall_indices, wall_index)]
        is_member = anchors.wall_index == wall_index
        outward = (anchors.xy - anchors.xy[anchors.physical_index])[is_member][0]
        min_projection = CONFIG.min_wall_distance_m * np.linalg.norm(outward)
        is_interior = (line[0] - anchors.xy) @ outward > min_projection
        has_reflection = np.isin(anchors.access_point_index, anchors.access_point_index[is_member])
        sources = anchors[~anchors.virtual & ~has_reflection & is_interior]
        reflections = Anchors.create_virtual(
            sources.access_point_index, reflect_points(sources.xy, line)
        )
        wall_gain_db = (anchors.gain_db - anchors.gain_db[anchors.physical_index])[is_member].mean()
        gain_db = sources.gain_db + wall_gain_db
        predicted.append(
            reflections.replace_rows(slice(None), wall_index=wall_index, gain_db=gain_db)
        )
    return Anchors.concatenate_tables(predicted)[: max(MAX_ANCHORS - len(anchors), 0)]


def _predict_visibility(
    anchors: Anchors, walls: Floats, wall_indices: Ints, sensor_xy: Floats
) -> VisibilityGrid:
    """Return the visibility grid that ray tracing against walls (W, 2, 2) predicts."""
    points = np.concatenate([sensor_xy, walls.reshape(-1, 2), anchors.xy[~anchors.virtual]])
    grid = Grid.from_points(points, CONFIG.grid_margin_m)
    is_free = _find_free_space(grid.centres, points, sensor_xy, walls)

    path_anchor, path_wall = (anchors.wall_index[:, None] == wall_indices).nonzero()
    physical_indices = np.flatnonzero(~anchors.virtual)
    path_anchor = np.r_[path_anchor, physical_indices]
    path_wall = np.r_[path_wall, np.full(len(physical_indices), DIRECT)]
    source_xy = anchors.xy[anchors.physical_index[path_anchor]]
    has_path = compute_path_visibility(grid.centres[is_free], source_xy, path_wall, walls)
    is_visible = np.zeros((len(is_free), len(anchors)), dtype=bool)
    is_visible[is_free] = has_path @ (path_anchor[:, None] == np.arange(len(anchors)))
    probability = np.maximum(
        smooth_visibility(grid, is_visible, is_free, CONFIG.visible_detection_probability),
        CONFIG.occluded_detection_probability,
    )
    is_modelled = np.isin(np.arange(len(anchors)), path_anchor)
    probability[:, ~is_modelled] = CONFIG.unmodelled_detection_probability

    blur_m = CONFIG.free_space_blur_cells * grid.cell_m
    free_fraction = grid.blur_values(is_free[:, None].astype(float), blur_m)[:, 0]
    min_prior, max_prior = CONFIG.exterior_prior_limits
    position_prior = np.where(is_free, 1, np.clip(max_prior * free_fraction, min_prior, max_prior))
    return VisibilityGrid.from_prediction(grid, probability, np.zeros(len(is_free)), position_prior)


def _find_free_space(centres: Floats, points: Floats, sensor_xy: Floats, walls: Floats) -> Bools:
    """Return which centres (G, 2) are in the hull of points and in line of sight of sensor_xy."""
    normals = to_unit_vector(np.linspace(0, TAU, CONFIG.hull_direction_count, endpoint=False)).T
    is_free = (centres @ normals <= (points @ normals).max(axis=0)).all(axis=1)
    occluded = np.flatnonzero(is_free)
    for viewpoint in sensor_xy[:: 1 + len(sensor_xy) // CONFIG.viewpoint_count]:
        occluded = occluded[is_segment_blocked(viewpoint, centres[occluded], walls)]
    is_free[occluded] = False
    return np.asarray(is_free)
