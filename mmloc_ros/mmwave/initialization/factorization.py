"""Map initialization from labelled paths alone, without odometry, ordering or an initial pose.

Most anchors lie outside the room, so their directions in the map vary little between poses. The
matrix of measured directions is therefore nearly of rank one, and its leading eigenvector gives
each anchor's mean direction. The circular variance of a direction gives an initial range.
"""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.visibility_grid import Grid
from mmloc_ros.mmwave.mapping.bundle_adjustment import run_bundle_adjustment
from mmloc_ros.mmwave.mapping.measurement_factors import WeightedObservations
from mmloc_ros.mmwave.mapping.slam_state import SlamState
from mmloc_ros.mmwave.sensor.detections import NO_LABEL, DetectionBatch
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel


@dataclass(frozen=True)
class FactorizationConfig:
    """Sample sizes and search grids of the factorization."""

    min_labelled_fraction: float = 0.8
    nominal_radius_m: float = 4.0
    """The poses' median distance from their centre. The scale is arbitrary; this is a room's."""
    min_keyframe_count: int = 20
    max_keyframe_count: int = 300
    min_anchor_detection_count: int = 10
    max_keyframes_per_detection: int = 12
    min_path_count: int = 4
    """Of a keyframe: one more than resection needs."""
    power_iteration_count: int = 10
    round_count: int = 4
    adjustment_step_count: int = 8
    relative_grid_margin: float = 2.5
    relative_range_limits: tuple[float, float] = (0.15, 12.0)
    range_count: int = 24
    direction_count: int = 72
    resection_batch_size: int = 1000


CONFIG = FactorizationConfig()


def has_path_labels(detections: DetectionBatch) -> bool:
    """Return whether most detections have a label."""
    labelled_count = (detections.label[detections.is_valid] != NO_LABEL).sum()
    return bool(labelled_count > CONFIG.min_labelled_fraction * detections.is_valid.sum() > 0)


def factorize_directions(keyframes: Keyframes, rng: np.random.Generator) -> SlamState | None:
    """Return a state for a sample of keyframes, or None if there are too few labelled paths.

    The state has no motion constraints, and an arbitrary frame and scale.
    """
    rows = np.sort(rng.permutation(len(keyframes))[: CONFIG.max_keyframe_count])
    keyframes = replace(keyframes, dt_s=np.full(len(keyframes), np.nan))[rows].merge_scans()
    anchors = _create_labelled_anchors(keyframes.detections)
    observations = associate_by_label(keyframes.detections, anchors)
    is_usable = observations.weight.sum(axis=1) >= CONFIG.min_path_count
    if len(anchors) <= CONFIG.min_path_count or is_usable.sum() < CONFIG.min_keyframe_count:
        return None
    observations = WeightedObservations(
        observations.azimuth_rad[is_usable], observations.weight[is_usable]
    )
    keyframes = keyframes[is_usable].replace_rows(slice(None), has_pose=True)
    keyframes = replace(
        keyframes, detections=keyframes.detections.replace_rows(slice(None), mount=0)
    )
    anchors = replace(anchors, xy=_estimate_initial_anchor_positions(observations))

    grid = Grid.from_points(np.zeros((1, 2)), CONFIG.relative_grid_margin * CONFIG.nominal_radius_m)
    state = SlamState(keyframes, anchors, MotionModel(), ReceiverModel())
    for round_index in range(CONFIG.round_count):
        poses = resect_on_grid(observations, state.anchors.xy, grid)
        if round_index > 0:
            anchors = replace(anchors, xy=_triangulate_on_grid(observations, poses))
        state = replace(state, keyframes=replace(state.keyframes, poses=poses), anchors=anchors)
        equations = run_bundle_adjustment(state, observations, CONFIG.adjustment_step_count)
        state = _normalize_state(equations.state)
    return state


def associate_by_label(detections: DetectionBatch, anchors: Anchors) -> WeightedObservations:
    """Return, for each scan and anchor, the detection that has the anchor's label."""
    access_point = anchors.access_point_index
    label = anchors.label[:, None]
    is_match = detections.is_valid[:, access_point] & (detections.label[:, access_point] == label)
    is_match &= label != NO_LABEL
    slot: Ints = is_match.argmax(axis=2)
    azimuth_rad = detections.azimuth_rad[
        np.arange(detections.scan_count)[:, None], access_point, slot
    ]
    return WeightedObservations(azimuth_rad, is_match.any(axis=2).astype(float))


def resect_on_grid(observations: WeightedObservations, anchor_xy: Floats, grid: Grid) -> Floats:
    """Return the sensor poses (N, 3) on grid that best fit the azimuths of anchor_xy (K, 2)."""
    centres = grid.centres
    offsets = (anchor_xy @ [1, 1j])[:, None] - centres @ [1, 1j]
    directions = np.exp(1j * np.angle(offsets)).astype(np.complex64)
    phasors = (observations.weight * np.exp(-1j * observations.azimuth_rad)).astype(np.complex64)
    poses = np.empty((len(phasors), 3))
    for start in range(0, len(poses), CONFIG.resection_batch_size):
        rows = slice(start, start + CONFIG.resection_batch_size)
        resultants = phasors[rows] @ directions
        best = np.abs(resultants).argmax(axis=1)
        yaw_rad = np.angle(resultants[np.arange(len(best)), best])
        poses[rows] = np.column_stack([centres[best], yaw_rad])
    return poses


def _create_labelled_anchors(detections: DetectionBatch) -> Anchors:
    """Return an anchor at the origin for each frequent pair of access point and label."""
    _, access_point, _ = detections.is_valid.nonzero()
    keys, counts = np.unique(
        access_point + 1j * detections.label[detections.is_valid], return_counts=True
    )
    min_count = max(
        CONFIG.min_anchor_detection_count, len(detections) // CONFIG.max_keyframes_per_detection
    )
    keys = keys[(counts >= min_count) & (keys.imag != NO_LABEL)]
    anchors = Anchors.create_virtual(keys.real.astype(int), np.zeros((len(keys), 2)))
    return replace(anchors, label=keys.imag.astype(int))


def _estimate_initial_anchor_positions(observations: WeightedObservations) -> Floats:
    """Return anchor positions (K, 2) from the rank-one approximation of the directions."""
    phasors = observations.weight * np.exp(1j * observations.azimuth_rad)
    mean_direction = np.linalg.eigh(phasors.T @ phasors.conj())[1][:, -1]
    for _ in range(CONFIG.power_iteration_count):
        heading = np.exp(-1j * np.angle(phasors @ mean_direction.conj()))
        mean_direction = heading @ phasors / np.maximum(observations.weight.sum(axis=0), 1)
    # The 0.02 limits the range of an anchor whose direction never varies.
    parallax = np.sqrt(2.02 - 2 * np.abs(mean_direction) ** 2)
    positions = CONFIG.nominal_radius_m * mean_direction / parallax
    return np.column_stack([positions.real, positions.imag])


def _triangulate_on_grid(observations: WeightedObservations, poses: Floats) -> Floats:
    """Return the anchor positions (K, 2) on a log-polar grid that best fit their rays."""
    relative_ranges = np.geomspace(*CONFIG.relative_range_limits, CONFIG.range_count)
    unit_vectors = np.exp(2j * np.pi * np.arange(CONFIG.direction_count) / CONFIG.direction_count)
    candidates = np.outer(CONFIG.nominal_radius_m * relative_ranges, unit_vectors).ravel()
    directions = np.exp(1j * np.angle(candidates - (poses[:, :2] @ [1, 1j])[:, None]))
    rays = observations.weight * np.exp(-1j * (observations.azimuth_rad + poses[:, 2:]))
    best = candidates[(rays.T @ directions).real.argmax(axis=1)]
    return np.column_stack([best.real, best.imag])


def _normalize_state(state: SlamState) -> SlamState:
    """Centre the poses at the origin, and scale them to nominal_radius_m."""
    poses = state.keyframes.poses.copy()
    centre = np.median(poses[:, :2], axis=0)
    radius_m = float(np.median(compute_norm(poses[:, :2] - centre)))
    scale = CONFIG.nominal_radius_m / max(radius_m, 1e-6)
    poses[:, :2] = (poses[:, :2] - centre) * scale
    anchors = replace(state.anchors, xy=(state.anchors.xy - centre) * scale)
    return replace(state, keyframes=replace(state.keyframes, poses=poses), anchors=anchors)
