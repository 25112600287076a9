"""Each access point's report rate, last detection and residual, and whether it is silent."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.findings import AccessPointStatus
from mmloc_ros.core.geometry import compose_poses
from mmloc_ros.mmwave.localization.measurement_update import MeasurementUpdate
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import predict_measurements


@dataclass(frozen=True)
class AccessPointMonitorConfig:
    """The moving averages, and the test for silence."""

    smoothing: float = 0.05
    """The weight of the newest report."""
    test_interval_s: float = 0.5
    silence_timeout_s: float = 5.0
    """Of expected detections. A person who passes blocks an access point for less."""
    silence_period_count: float = 10.0
    """The timeout is at least this many of the access point's own report periods."""
    min_detection_probability: float = 0.7
    """The map expects an access point if one of its paths is detected this often."""
    min_path_count: float = 1.8
    """An obstacle blocks paths one at a time. If about two end at once, their source has failed."""
    path_count_smoothing: float = 0.3
    range_only_weight: float = 0.3
    """Of time at which an access point is only expected because a more distant one is detected."""


CONFIG = AccessPointMonitorConfig()


@dataclass
class _History:
    report_time_s: float = math.nan
    detection_time_s: float = math.nan
    period_s: float = math.nan
    mean_square_rad2: float = math.nan
    path_count: float = 0.0
    """The moving average over the snapshots that have a detection."""
    missed_s: float = 0.0
    """The time since the last detection during which one was expected."""

    @property
    def is_silent(self) -> bool:
        timeout_s = np.fmax(CONFIG.silence_timeout_s, CONFIG.silence_period_count * self.period_s)
        return bool(self.missed_s > timeout_s)


class AccessPointMonitor:
    """Keeps a history for each access point's name, so that it outlasts a change of map."""

    def __init__(self, surveyed_xy: dict[str, Floats]) -> None:
        """`surveyed_xy` has the positions (2,) in the map frame that the site gives."""
        self._surveyed_xy = surveyed_xy
        self._histories = defaultdict(_History, {name: _History() for name in surveyed_xy})
        self._time_s = self._test_time_s = 0.0

    def add_reports(self, dt_s: float, names: Iterable[str]) -> None:
        """Advance by dt_s (NaN at a gap) to a snapshot in which `names` have reported."""
        self._time_s += dt_s if dt_s > 0 else 0.0
        for name in names:
            history = self._histories[name]
            if (interval_s := self._time_s - history.report_time_s) > 0:
                history.period_s = _update_mean(history.period_s, interval_s)
            history.report_time_s = self._time_s

    def add_detections(
        self,
        names: Sequence[str],
        detections: DetectionBatch,
        update: MeasurementUpdate | None,
        radio_map: RadioMap,
        pose: Floats | None,
    ) -> None:
        """Add the snapshot's detections, whose columns are `names`, at the tracked pose, if any."""
        path_counts = detections.is_valid.sum(axis=2).max(axis=0).tolist()
        detected = {name: count for name, count in zip(names, path_counts, strict=False) if count}
        for name, count in detected.items():
            history = self._histories[name]
            history.detection_time_s, history.missed_s = self._time_s, 0.0
            history.path_count += CONFIG.path_count_smoothing * (count - history.path_count)
        if update is not None:
            for name, mean_square in zip(names, update.compute_mean_squares(), strict=False):
                if not math.isnan(mean_square):
                    history = self._histories[name]
                    history.mean_square_rad2 = _update_mean(history.mean_square_rad2, mean_square)
        if (elapsed_s := self._time_s - self._test_time_s) < CONFIG.test_interval_s:
            return
        self._test_time_s = self._time_s
        if pose is None or not radio_map.is_registered or len(detected) == len(self._histories):
            return
        sensor_poses = compose_poses(pose, detections.mount)
        weights = self._compute_expectations({*detected}, names, radio_map, sensor_poses)
        for name in weights.keys() & self._histories.keys() - detected.keys():
            history = self._histories[name]
            interval_s = np.fmin(elapsed_s, self._time_s - history.detection_time_s)
            history.missed_s += weights[name] * float(interval_s)

    def get_statuses(self, excluded_names: Collection[str] = ()) -> list[AccessPointStatus]:
        """The status of each access point that is surveyed or has reported, sorted by name."""
        return [
            AccessPointStatus(
                name,
                rate_hz=1 / max(history.period_s, self._time_s - history.report_time_s),
                detection_age_s=self._time_s - history.detection_time_s,
                residual_rad=math.sqrt(history.mean_square_rad2),
                is_silent=history.is_silent,
                is_excluded=name in excluded_names,
            )
            for name, history in sorted(self._histories.items())
        ]

    def _compute_expectations(
        self, detected: set[str], names: Sequence[str], radio_map: RadioMap, sensor_poses: Floats
    ) -> dict[str, float]:
        """The weight (0 to 1) with which each missing detection counts towards silence."""
        visibility, receiver = radio_map.visibility, radio_map.receiver
        # The map learns a silent access point as a blocked one, and so cannot rule out a failure.
        positions = self._surveyed_xy | {
            names[radio_map.access_point_index[row]]: radio_map.xy[row]
            for row in np.flatnonzero(~radio_map.virtual)
        }
        xy = np.reshape(list(positions.values()), (-1, 2))
        direct = predict_measurements(sensor_poses, np.zeros(3), xy)
        is_in_view = receiver.is_in_field_of_view(direct.azimuth_rad)
        is_detected = np.array([name in detected for name in positions], dtype=bool)
        is_near = direct.squared_range_m2 < direct.squared_range_m2[0, is_detected].max(initial=0)
        weights = dict.fromkeys(
            compress(positions, (is_near & is_in_view).any(axis=0)), CONFIG.range_only_weight
        )
        for name in compress(positions, is_in_view.any(axis=0)):
            if (
                name in self._histories
                and self._histories[name].path_count >= CONFIG.min_path_count
            ):
                weights[name] = 1.0

        azimuth_rad = predict_measurements(sensor_poses, np.zeros(3), radio_map.xy).azimuth_rad
        cells = visibility.grid.get_cell_indices(sensor_poses)
        probability = visibility.get_confident_detection_probability(cells)
        is_expected = probability > CONFIG.min_detection_probability
        is_expected &= receiver.is_in_field_of_view(azimuth_rad)
        expected = radio_map.access_point_index[is_expected.any(axis=0)].tolist()
        return weights | {names[index]: 1.0 for index in expected}


def _update_mean(mean: float, value: float) -> float:
    """An exponential moving average, which starts at its first value."""
    return value if math.isnan(mean) else mean + CONFIG.smoothing * (value - mean)
