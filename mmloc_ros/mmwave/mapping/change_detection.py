"""Detection of a moved access point: its direct path keeps its power but changes its origin."""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import TAU, compute_norm, to_unit_vector
from mmloc_ros.core.site import Site
from mmloc_ros.mmwave.initialization.registration import get_surveyed_positions
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.measurement_model import compute_gaussian_density
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel


@dataclass(frozen=True)
class ChangeDetectionConfig:
    """Parameters of the change-point test."""

    window_keyframe_count: int = 600
    min_detection_count: int = 20
    min_detection_probability: float = 0.3
    min_move_log_odds: float = 50.0
    min_log_odds_ratio: float = 3.0
    """Over every other access point, since a wrong pose affects all of them."""
    min_duration_keyframe_count: int = 40
    min_duration_without_odometry_keyframe_count: int = 120
    displacement_limits_m: tuple[float, float] = (0.5, 12.0)
    displacement_radius_count: int = 12
    displacement_direction_count: int = 24
    position_error_std_m: float = 0.1
    blockage_probability: float = 0.2
    max_power_loss_db: float = 3.0
    """Behind a new obstacle the strongest path is a reflection, which loses more than this."""
    survey_tolerance_m: float = 0.2


CONFIG = ChangeDetectionConfig()


def _build_displacement_grid() -> Floats:
    """Return the displacement hypotheses (H, 2) in metres. The first is zero."""
    radii_m = np.geomspace(*CONFIG.displacement_limits_m, CONFIG.displacement_radius_count)
    count = CONFIG.displacement_direction_count
    rings = radii_m[:, None, None] * to_unit_vector(np.arange(count) * TAU / count)
    return np.asarray(np.vstack([np.zeros(2), *rings], dtype=np.float32))


_DISPLACEMENTS = _build_displacement_grid()


def remove_moved_access_point(
    radio_map: RadioMap, keyframes: Keyframes
) -> tuple[RadioMap, Keyframes]:
    """If an access point has moved, remove its anchors and its detections before the move."""
    rows = np.flatnonzero(keyframes.has_pose)[-CONFIG.window_keyframe_count :]
    physical_indices = np.flatnonzero(~radio_map.virtual)
    min_access_point_count = 2 if keyframes.has_increment[rows].any() else 3
    if (
        len(rows) < CONFIG.min_duration_keyframe_count
        or len(physical_indices) < min_access_point_count
        or not radio_map.receiver.is_calibrated
    ):
        return radio_map, keyframes
    window = keyframes[rows].merge_scans()
    change_points = [_find_change_point(radio_map, window, i) for i in physical_indices.tolist()]
    log_odds = np.array([value for value, _ in change_points])
    is_ambiguous = np.sort(log_odds)[-2] > log_odds.max() / CONFIG.min_log_odds_ratio
    if not (log_odds > CONFIG.min_move_log_odds).any() or is_ambiguous:
        return radio_map, keyframes

    best = int(log_odds.argmax())
    access_point = radio_map.access_point_index[physical_indices[best]]
    name = radio_map.access_point_names[access_point]
    # An anchor that was wrong from the start is an error of the survey or of the registration.
    earlier_count = window.detections.is_valid[: change_points[best][1], access_point, 0].sum()
    is_valid = keyframes.detections.is_valid.copy()
    is_before = keyframes.detections.snapshot_index < rows[change_points[best][1]]
    is_valid[is_before, access_point] = False
    keyframes = replace(keyframes, detections=replace(keyframes.detections, is_valid=is_valid))
    radio_map = radio_map.select_anchors(radio_map.access_point_index != access_point)
    if earlier_count >= CONFIG.min_duration_keyframe_count and name in radio_map.survey.names:
        survey = replace(radio_map.survey, moved_names=(*radio_map.survey.moved_names, name))
        radio_map = replace(radio_map, survey=survey)
    anchors = radio_map.anchors
    if anchors.is_surveyed.sum() == 1:  # One survey prior cannot fix the gauge.
        needs_prior = ~anchors.virtual & ~anchors.is_surveyed
        anchors = anchors.replace_rows(needs_prior, surveyed_xy=anchors.xy[needs_prior])
        radio_map = replace(radio_map, anchors=anchors)
    return radio_map, keyframes


def restore_survey_priors(radio_map: RadioMap, site: Site) -> RadioMap:
    """Restore the survey prior of each access point that is estimated at its surveyed position."""
    anchors = radio_map.anchors
    positions = get_surveyed_positions(site, radio_map.access_point_names)
    surveyed_xy = positions[radio_map.access_point_index]
    is_near = compute_norm(anchors.xy - surveyed_xy) < CONFIG.survey_tolerance_m
    variance_m2 = np.trace(radio_map.conditional_covariances, axis1=1, axis2=2)
    is_precise = variance_m2 < CONFIG.survey_tolerance_m**2
    is_restored = is_near & is_precise & ~anchors.virtual & ~anchors.is_surveyed
    anchors = anchors.replace_rows(is_restored, surveyed_xy=surveyed_xy[is_restored])
    restored = {radio_map.access_point_names[i] for i in anchors.access_point_index[is_restored]}
    moved_names = tuple(name for name in radio_map.survey.moved_names if name not in restored)
    survey = replace(radio_map.survey, moved_names=moved_names)
    return replace(radio_map, anchors=anchors, survey=survey)


def _find_change_point(
    radio_map: RadioMap, keyframes: Keyframes, anchor_index: int
) -> tuple[float, int]:
    """Return the log odds that a physical anchor has moved, and the first keyframe after that."""
    detections = keyframes.detections
    access_point = radio_map.access_point_index[anchor_index]
    anchor_gain_db = radio_map.anchors.gain_db[anchor_index]
    cells = radio_map.visibility.grid.get_cell_indices(keyframes.sensor_poses)
    probability = radio_map.visibility.get_confident_detection_probability(cells)[:, anchor_index]
    is_expected = probability > CONFIG.min_detection_probability
    rows = np.flatnonzero(detections.is_valid[:, access_point, 0] & is_expected)
    can_identify_path = not np.isnan(anchor_gain_db) or detections.has_one_path_per_access_point
    if len(rows) < CONFIG.min_detection_count or not can_identify_path:
        return 0.0, 0

    rays = keyframes.sensor_poses[rows]
    rays[:, :2] -= radio_map.xy[anchor_index]
    rays[:, 2] += detections.azimuth_rad[rows, access_point, 0]
    log_density = _compute_log_density(rays, radio_map.receiver)
    suffix_log_odds = (log_density - log_density[:, :1])[::-1].cumsum(axis=0)[::-1]
    start, hypothesis = np.unravel_index(suffix_log_odds.argmax(), suffix_log_odds.shape)

    range_m = compute_norm(rays[start:, :2] - _DISPLACEMENTS[hypothesis]) + 1e-6
    gain_db = detections.power_db[rows[start:], access_point, 0] + 20 * np.log10(range_m)
    is_blocked = np.median(gain_db) < anchor_gain_db - CONFIG.max_power_loss_db
    # A wrong pose can resemble a move for a short time. A move persists, and shows in both halves.
    min_duration = CONFIG.min_duration_keyframe_count
    if not keyframes.has_increment.any():
        min_duration = CONFIG.min_duration_without_odometry_keyframe_count
    if is_blocked or len(rows) - start < min_duration:
        return 0.0, int(rows[start])
    second_half = suffix_log_odds[(start + len(rows)) // 2, hypothesis]
    first_half = suffix_log_odds[start, hypothesis] - second_half
    return float(2 * min(second_half, first_half)), int(rows[start])


def _compute_log_density(rays: Floats, receiver: ReceiverModel) -> Floats:
    """Return the log density (N, H) of rays (N, 3), relative to the anchor, for each displacement.

    For speed it uses float32, and approximates the angular residual by its chord.
    """
    x, y, direction_rad = rays.T.astype(np.float32)[..., None]
    dx, dy = _DISPLACEMENTS[:, 0] - x, _DISPLACEMENTS[:, 1] - y
    squared_range_m2 = dx * dx + dy * dy + 1e-9
    cosine = (dx * np.cos(direction_rad) + dy * np.sin(direction_rad)) / np.sqrt(squared_range_m2)
    position_variance_m2 = receiver.anchor_extent_m**2 + CONFIG.position_error_std_m**2
    variance = receiver.angle_std_rad**2 + position_variance_m2 / squared_range_m2
    density = compute_gaussian_density(np.sqrt(np.abs(2 - 2 * cosine)), variance)
    mixture = (1 - CONFIG.blockage_probability) * density + CONFIG.blockage_probability / TAU
    return np.asarray(np.log(mixture) / receiver.autocorrelation_factor)
