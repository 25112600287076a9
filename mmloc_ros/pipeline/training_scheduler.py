"""Labels the training samples, and decides when to send them. The clock is the keyframe count."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.estimation.position_fix import compute_sensor_position
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.optical.localizer import OpticalLocalizer
from mmloc_ros.pipeline.mapping_job import MappingResult


@dataclass(frozen=True)
class TrainingScheduleConfig:
    """The schedule, in keyframes."""

    min_mmwave_count: int = 300
    min_optical_count: int = 60
    retry_interval: int = 250
    """While no net has been accepted; it doubles after every `retries_per_interval` attempts."""
    retries_per_interval: int = 3
    max_retry_count: int = 24
    max_interval: int = 36_000
    area_growth_factor: float = 1.6
    """Of the mapped area, which calls for a new net."""
    optical_interval_factor: float = 1.5
    """Of the count at the previous optical samples."""
    loaded_optical_count: int = 360
    """The count that a loaded optical model is taken to have been trained on."""
    map_error_std: tuple[float, float, float] = (0.03, 0.03, 0.005)
    """What the map's own error adds to a label, in m and rad."""


CONFIG = TrainingScheduleConfig()


def add_optical_samples(optical: OpticalLocalizer, result: MappingResult, mount: Floats) -> None:
    """Give `optical` the keyframes' CIRs, labelled by the adjusted poses where there are any."""
    update, map_error = result.update, np.diag(CONFIG.map_error_std) ** 2
    if not len(update.radio_map.keyframes):
        return
    poses, covariances = update.keyframes.poses, update.pose_covariances
    for keyframe, pose, covariance in zip(result.keyframes, poses, covariances, strict=True):
        if keyframe.cir is None:
            continue
        if np.isfinite(covariance[0, 0]) and len(update.radio_map.anchors):
            label = compute_sensor_position(pose, covariance + map_error, mount)[:2]
            optical.add_sample(keyframe.cir, *label)
        else:
            optical.add_sample(keyframe.cir)


class TrainingScheduler:
    """Each `poll_*` method returns whether samples are due, and if so counts them as sent."""

    def __init__(self, radio_map: RadioMap, has_optical_model: bool) -> None:
        self._mmwave_count = self._retry_count = 0
        self._optical_count = CONFIG.loaded_optical_count if has_optical_model else 0
        self._area_m2 = radio_map.mapped_area_m2
        self._surveyed_count = int(radio_map.anchors.is_surveyed.sum())
        self._polled_map: RadioMap | None = None

    def poll_mmwave(self, keyframe_count: int, radio_map: RadioMap, has_net: bool) -> bool:
        """With no net, at growing intervals; with one, if the area grew or an AP moved."""
        is_new, self._polled_map = radio_map is not self._polled_map, radio_map
        if not is_new or not radio_map.is_registered or len(radio_map.anchors) < 3:
            return False
        elapsed_count = keyframe_count - self._mmwave_count
        if len(radio_map.keyframes) < CONFIG.min_mmwave_count:
            return False
        if elapsed_count < self._get_retry_interval():
            return False
        surveyed_count = int(radio_map.anchors.is_surveyed.sum())
        has_grown = radio_map.mapped_area_m2 > CONFIG.area_growth_factor * self._area_m2
        has_changed = has_grown or surveyed_count < self._surveyed_count
        if has_net and not has_changed and elapsed_count < CONFIG.max_interval:
            return False
        if has_net:
            self._retry_count = 0
        elif self._mmwave_count:
            self._retry_count = min(self._retry_count + 1, CONFIG.max_retry_count)
        self._mmwave_count, self._area_m2 = keyframe_count, radio_map.mapped_area_m2
        self._surveyed_count = surveyed_count
        return True

    def poll_optical(self, keyframe_count: int) -> bool:
        """Each time the drive has grown by a fixed factor."""
        interval = CONFIG.optical_interval_factor * self._optical_count
        interval = min(max(interval, CONFIG.min_optical_count), CONFIG.max_interval)
        if keyframe_count < self._optical_count + interval:
            return False
        self._optical_count = keyframe_count
        return True

    def _get_retry_interval(self) -> int:
        if not self._mmwave_count:
            return 0
        doubling_count = self._retry_count // CONFIG.retries_per_interval
        return min(CONFIG.retry_interval << doubling_count, CONFIG.max_interval)
