"""Exhaustive search of the detections' likelihood over all cells and headings of a map."""

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import TAU, rotate_vectors, to_angle, wrap_angle
from mmloc_ros.mmwave.localization.config import CONFIG
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.detections import NO_LABEL, DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import compute_gaussian_density

_BIN_RAD = TAU / CONFIG.heading_count


class GridSearch:
    """Proposes coarse poses, for `SnapshotWindow.refine_hypotheses` to refine."""

    def __init__(self, radio_map: RadioMap) -> None:
        self._radio_map = radio_map
        self._grid = radio_map.visibility.grid
        self._centres = self._grid.centres
        self._tables: dict[tuple[int, int, bool], Floats] = {}
        visibility = radio_map.visibility
        view_fraction = radio_map.receiver.half_field_of_view_rad / np.pi
        self._detection_probability = visibility.detection_probability * view_fraction

    def propose_poses(self, detections: DetectionBatch, count: int) -> Floats:
        """The `count` base poses (H, 3) with the highest scores."""
        grid = self._grid
        yaw_rad = np.arange(CONFIG.heading_count) * _BIN_RAD
        total_score = np.zeros((CONFIG.heading_count, len(self._centres)), dtype=np.float32)
        for row, offset in enumerate(detections.mount):
            score = self._score_scan(detections.select_scans(slice(row, row + 1)), offset[2])
            shifts = np.rint(rotate_vectors(offset, yaw_rad) / grid.cell_m).astype(int)
            if shifts.any():
                x = (np.arange(grid.columns) + shifts[:, :1]).clip(0, grid.columns - 1)
                y = (np.arange(grid.rows) + shifts[:, 1:]).clip(0, grid.rows - 1)
                cells = (x[:, :, None] * grid.rows + y[:, None]).reshape(CONFIG.heading_count, -1)
                score = np.take_along_axis(score, cells, axis=1)
            total_score += score
        cell_score = total_score.max(axis=0) + np.log(
            self._radio_map.visibility.position_prior + 1e-12
        )
        poses = []
        for _ in range(count):
            cell = int(cell_score.argmax())
            poses.append([*self._centres[cell], yaw_rad[total_score[:, cell].argmax()]])
            x, y = divmod(cell, grid.rows)
            radius = CONFIG.suppression_radius_cells
            x_range = slice(max(x - radius, 0), x + radius + 1)
            y_range = slice(max(y - radius, 0), y + radius + 1)
            cell_score.reshape(grid.columns, -1)[x_range, y_range] = -np.inf
        return np.array(poses)

    def estimate_heading(self, detections: DetectionBatch, sensor_xy: Floats) -> float:
        """The sensor's most likely heading at `sensor_xy` (2,), for one scan."""
        cell = int(self._grid.get_cell_indices(sensor_xy))
        return float(self._score_scan(detections, 0.0, slice(cell, cell + 1)).argmax() * _BIN_RAD)

    def _score_scan(
        self, detections: DetectionBatch, sensor_yaw_rad: float, cells: slice = slice(None)
    ) -> Floats:
        """Log odds (headings, cells) of one scan."""
        is_scanned = ~detections.is_idle[0, self._radio_map.access_point_index]
        expected_count = self._detection_probability[cells] @ is_scanned
        score = np.tile(-expected_count.astype(np.float32), (CONFIG.heading_count, 1))
        _, access_points, ranks = detections.is_valid.nonzero()
        base_azimuth_rad = detections.azimuth_rad[detections.is_valid] + sensor_yaw_rad
        base_azimuth_rad += detections.sensor_motion[0, access_points, 2]
        bins = np.rint(base_azimuth_rad / _BIN_RAD).astype(int) % CONFIG.heading_count
        is_strongest = (ranks == 0) | np.isnan(detections.power_db[detections.is_valid])
        for access_point, label, is_first, shift in zip(
            access_points, detections.label[detections.is_valid], is_strongest, bins, strict=True
        ):
            table = self._get_likelihood_table(int(access_point), int(label), bool(is_first))[
                :, cells
            ]
            score[: CONFIG.heading_count - shift] += table[shift:]
            score[CONFIG.heading_count - shift :] += table[:shift]
        return np.asarray(score)

    def _get_likelihood_table(self, access_point: int, label: int, is_strongest: bool) -> Floats:
        """The cached log odds (directions in the map frame, cells) of one detection."""
        radio_map, anchors = self._radio_map, self._radio_map.anchors
        has_label = (
            (anchors.access_point_index == access_point)
            & (anchors.label == label)
            & (label != NO_LABEL)
        )
        key = (
            (access_point, label, True)
            if has_label.any()
            else (access_point, NO_LABEL, is_strongest)
        )
        if key not in self._tables:
            candidates = np.flatnonzero(
                has_label if has_label.any() else anchors.access_point_index == access_point
            )
            weight = radio_map.visibility.detection_probability[:, candidates]
            if has_label.any():
                weight *= CONFIG.label_weight
            elif not is_strongest:
                weight *= np.where(anchors.virtual[candidates], 1, CONFIG.weaker_direct_weight)
            direction_bins = to_angle(anchors.xy[candidates] - self._centres[:, None]) / _BIN_RAD
            cell_count = len(self._centres)
            index = (
                np.rint(direction_bins).astype(int) % CONFIG.heading_count * cell_count
                + np.arange(cell_count)[:, None]
            )
            counts = np.bincount(index.ravel(), weight.ravel(), CONFIG.heading_count * cell_count)
            bins = np.arange(CONFIG.heading_count) * _BIN_RAD
            kernel = compute_gaussian_density(
                wrap_angle(bins - bins[:, None]),
                radio_map.angle_std_rad**2 + CONFIG.quantization_std_rad**2,
            )
            density = (kernel @ counts.reshape(CONFIG.heading_count, -1)).astype(np.float32)
            if len(self._tables) >= CONFIG.max_table_count:
                del self._tables[next(iter(self._tables))]
            self._tables[key] = np.log1p(
                density / max(radio_map.receiver.clutter_density, CONFIG.min_clutter_density)
            )
        return self._tables[key]
