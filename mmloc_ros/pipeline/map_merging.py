"""Merges several robots' maps into one, in the reference model's frame."""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import (
    compose_poses,
    compute_norm,
    fit_similarity_transform,
    invert_pose,
    rotate_vectors,
    transform_points,
)
from mmloc_ros.core.settings import Settings
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.map_update import MapUpdateRequest, update_map
from mmloc_ros.mmwave.sensor.detections import NO_LABEL
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.pipeline.methods import get_mmwave_site
from mmloc_ros.pipeline.model import Model
from mmloc_ros.pipeline.pose_tracker import PoseTracker
from mmloc_ros.pipeline.replay import fill_missing_poses, replay_keyframes


@dataclass(frozen=True)
class MapMergingConfig:
    """A robot's frame is found by localizing segments of its drive in the reference map."""

    segment_count: int = 8
    segment_length: int = 25
    min_inlier_count: int = 3
    inlier_distance_m: float = 0.7
    drift_fraction: float = 0.05
    """Of the distance between two segments, added to `inlier_distance_m`."""
    heading_lever_m: float = 2.0
    """Weighs a segment's heading against its position."""
    round_count: int = 4


CONFIG = MapMergingConfig()


def merge_maps(
    reference: Model, others: dict[str, Model], settings: Settings, rng: np.random.Generator
) -> tuple[RadioMap, dict[str, Floats]]:
    """The merged map, and the pose in it of each robot's own frame.

    A robot whose keyframes cannot be localized in the reference map is missing from both.
    """
    radio_map = reference.atlas
    assert radio_map is not None
    identifiers = IdentifierRegistry(radio_map.access_point_names, radio_map.label_names)
    parts = [radio_map.keyframes]
    frame_poses: dict[str, Floats] = {}
    for robot, model in others.items():
        assert model.atlas is not None
        keyframes = _renumber_keyframes(model.atlas, identifiers).replace_rows(0, dt_s=np.nan)
        if model.frame == reference.frame:
            parts.append(keyframes)
            frame_poses[robot] = np.zeros(3)
        elif (frame_pose := _estimate_frame_pose(keyframes, radio_map)) is not None:
            parts.append(keyframes.transform_poses(frame_pose))
            frame_poses[robot] = frame_pose
    if not frame_poses:
        return radio_map, frame_poses
    request = MapUpdateRequest(
        replace(
            radio_map,
            access_point_names=identifiers.access_point_names,
            label_names=identifiers.label_names,
            keyframes=Keyframes.create_empty(),
        ),
        _remove_duplicates(Keyframes.concatenate_tables(parts)),
        MotionModel(),
        get_mmwave_site(reference.site, settings),
        settings.max_keyframes,
        CONFIG.round_count,
        fill_missing_poses,
    )
    return update_map(request, rng).radio_map, frame_poses


def _renumber_keyframes(radio_map: RadioMap, identifiers: IdentifierRegistry) -> Keyframes:
    """The map's keyframes, with access points and labels indexed as in `identifiers`."""
    names = radio_map.access_point_names
    for name in names:
        identifiers.register_access_point(name)
    order = [names.index(name) if name in names else -1 for name in identifiers.access_point_names]
    detections = radio_map.keyframes.detections.reorder_access_points(np.array(order))
    labels = np.array([*map(identifiers.register_label, radio_map.label_names), NO_LABEL])
    detections = replace(detections, label=labels[detections.label])
    return replace(radio_map.keyframes, detections=detections)


def _remove_duplicates(keyframes: Keyframes) -> Keyframes:
    """A robot that took a merged map sends the other robots' keyframes back with its own."""
    detections = keyframes.detections.merge_scans()
    azimuths_rad = np.where(detections.is_valid, detections.azimuth_rad, 0)
    checksums = np.sort(azimuths_rad.reshape(len(keyframes), -1)).sum(axis=1)
    first_indices = np.unique(checksums.round(9), return_index=True)[1]
    is_first = np.isin(np.arange(len(keyframes)), first_indices)
    return keyframes.select_rows(is_first | (checksums == 0))


def _estimate_frame_pose(keyframes: Keyframes, radio_map: RadioMap) -> Floats | None:
    """The pose of the keyframes' frame in the map, if most localized segments agree on it."""
    own_poses, map_poses = _localize_segments(keyframes, radio_map)
    if len(own_poses) < CONFIG.min_inlier_count:
        return None
    candidates = compose_poses(map_poses, invert_pose(own_poses))
    distances_m = compute_norm(own_poses[:, None] - own_poses)
    errors_m = compute_norm(transform_points(candidates[:, None], own_poses) - map_poses[:, :2])
    inliers = errors_m < CONFIG.inlier_distance_m + CONFIG.drift_fraction * distances_m
    is_inlier = inliers[inliers.sum(axis=1).argmax()]
    if is_inlier.sum() < max(CONFIG.min_inlier_count, len(own_poses) / 2):
        return None
    points = np.array([[0.0, 0.0], [CONFIG.heading_lever_m, 0.0]])
    source = transform_points(own_poses[is_inlier, None], points).reshape(-1, 2)
    target = transform_points(map_poses[is_inlier, None], points).reshape(-1, 2)
    yaw_rad = fit_similarity_transform(source, target)[0][2]
    return np.append(target.mean(axis=0) - rotate_vectors(source.mean(axis=0), yaw_rad), yaw_rad)


def _localize_segments(keyframes: Keyframes, radio_map: RadioMap) -> tuple[Floats, Floats]:
    """The last pose (S, 3) of each segment that was localized, in its own frame and in the map."""
    tracker, own_poses, map_poses = PoseTracker(radio_map, MotionModel()), [], []
    last_start = max(len(keyframes) - CONFIG.segment_length, 0)
    for start in np.unique(np.linspace(0, last_start, CONFIG.segment_count).astype(int)):
        segment = keyframes[start : start + CONFIG.segment_length]
        segment = segment.replace_rows(slice(None), prior_information=0)
        tracker.reset_state()
        tracked = replay_keyframes(tracker, segment.replace_rows(0, dt_s=np.nan))
        if segment.has_pose[-1] and tracked.has_pose[-1]:
            own_poses.append(segment.poses[-1])
            map_poses.append(tracked.poses[-1])
    return np.array(own_poses), np.array(map_poses)
