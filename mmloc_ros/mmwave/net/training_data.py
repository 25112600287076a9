"""Synthetic training data from the learned map, which also covers positions never visited."""

from dataclasses import replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import wrap_angle
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.receiver_calibration import estimate_receiver_limits
from mmloc_ros.mmwave.net.config import CONFIG
from mmloc_ros.mmwave.sensor.detections import MAX_DETECTIONS, NO_LABEL, DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import predict_measurements


def sample_training_data(
    radio_map: RadioMap, count: int, rng: np.random.Generator
) -> tuple[DetectionBatch, Floats]:
    """Return simulated detections, and the random sensor poses (count, 3) that they are from."""
    if not radio_map.keyframes.detections.is_first.all():  # The net gets the merged panels.
        receiver = estimate_receiver_limits(
            radio_map.receiver, radio_map.keyframes.detections.merge_scans()
        )
        radio_map = replace(radio_map, receiver=receiver)
    cells, poses = _sample_poses(radio_map, count, rng)
    azimuth_rad, power_db, is_detected = _sample_paths(radio_map, cells, poses, rng)
    detections = _build_detections(radio_map, azimuth_rad, power_db, is_detected, rng)
    _remove_unresolved_detections(detections, radio_map.receiver.resolution_rad)
    if np.isnan(radio_map.anchors.gain_db).all():
        detections.power_db[:] = np.nan
    return detections, poses


def _sample_poses(radio_map: RadioMap, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Draw visibility grid cells (count,) from the position prior, and a pose in each."""
    grid = radio_map.visibility.grid
    prior = radio_map.visibility.position_prior
    prior = np.where(prior > CONFIG.min_position_prior, prior, 0)
    cells = rng.choice(len(prior), count, p=prior / prior.sum())
    xy = grid.centres[cells] + grid.cell_m * rng.uniform(-0.5, 0.5, (count, 2))
    return cells, np.column_stack([xy, rng.uniform(-np.pi, np.pi, count)])


def _sample_paths(
    radio_map: RadioMap, cells: Ints, poses: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats, Bools]:
    """Draw each anchor's azimuth, power and whether it is detected, all of shape (N, K)."""
    anchors = radio_map.anchors
    receiver = radio_map.receiver
    prediction = predict_measurements(poses, np.zeros(3), anchors.xy)
    shape = prediction.azimuth_rad.shape
    noise_rad = receiver.angle_std_rad * rng.normal(size=shape)
    azimuth_rad = wrap_angle(prediction.azimuth_rad + noise_rad)
    default_gain_db = np.where(anchors.virtual, -CONFIG.default_reflection_loss_db, 0.0)
    gain_db = np.where(np.isnan(anchors.gain_db), default_gain_db, anchors.gain_db)
    mean_power_db = gain_db - prediction.path_loss_db
    power_db = rng.normal(mean_power_db, receiver.power_std_db)
    # Undo the lower bound that data association needs: it would add paths that never occur.
    probability = np.clip(1.3 * radio_map.visibility.detection_probability[cells] - 0.12, 0, 1)
    is_detected = (rng.random(shape) < probability) & receiver.is_in_field_of_view(azimuth_rad)
    return azimuth_rad, power_db, is_detected


def _build_detections(
    radio_map: RadioMap,
    azimuth_rad: Floats,
    power_db: Floats,
    is_detected: Bools,
    rng: np.random.Generator,
) -> DetectionBatch:
    """Group the paths (N, K) by access point, add clutter, and sort by descending power."""
    anchors = radio_map.anchors
    receiver = radio_map.receiver
    row_count = len(azimuth_rad)
    clutter_count = CONFIG.max_clutter_count
    clutter_shape = (row_count, clutter_count)
    width = min(int(np.bincount(anchors.access_point_index).max()) + clutter_count, MAX_DETECTIONS)
    detections = DetectionBatch.create_empty(row_count, len(radio_map.access_point_names), width)
    outputs = (detections.azimuth_rad, detections.power_db, detections.label, detections.is_valid)
    for access_point in np.unique(anchors.access_point_index):
        mask = anchors.access_point_index == access_point
        offset_rad = receiver.half_field_of_view_rad * rng.uniform(-1, 1, clutter_shape)
        clutter_rad = wrap_angle(receiver.boresight_rad + offset_rad)
        clutter_db = rng.choice(power_db[:, mask].ravel(), clutter_shape) - CONFIG.clutter_loss_db
        has_clutter = rng.random(clutter_shape) < receiver.clutter_rate / clutter_count

        azimuths_rad = np.column_stack([azimuth_rad[:, mask], clutter_rad])
        powers_db = np.column_stack([power_db[:, mask], clutter_db])
        is_valid = np.column_stack([is_detected[:, mask], has_clutter])
        labels = np.r_[anchors.label[mask], np.full(clutter_count, NO_LABEL)]
        columns = (azimuths_rad, powers_db, np.broadcast_to(labels, is_valid.shape), is_valid)
        order = np.argsort(np.where(is_valid, -powers_db, np.inf), axis=1)[:, :width]
        for output, column in zip(outputs, columns, strict=True):
            output[:, access_point, : order.shape[1]] = np.take_along_axis(column, order, axis=1)
    return detections


def _remove_unresolved_detections(detections: DetectionBatch, resolution_rad: float) -> None:
    """Invalidate, in place, each detection within `resolution_rad` of a stronger one."""
    azimuth_rad = detections.azimuth_rad
    for slot in range(1, azimuth_rad.shape[2]):
        separation_rad = np.abs(wrap_angle(azimuth_rad[..., :slot] - azimuth_rad[..., slot, None]))
        is_masking = detections.is_valid[..., :slot] & (separation_rad < resolution_rad)
        detections.is_valid[..., slot] &= ~is_masking.any(axis=2)
