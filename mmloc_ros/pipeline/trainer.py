"""The trainer: it merges the robots' maps, and trains the nets on their labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm, transform_points
from mmloc_ros.core.settings import Settings
from mmloc_ros.mmwave.baselines.adoa_net import train_adoa_net
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.net.position_net import train_position_net
from mmloc_ros.mmwave.net.training_data import sample_training_data
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.optical.model import OpticalSamples, train_optical_model
from mmloc_ros.optical.samples import concatenate_samples
from mmloc_ros.pipeline.map_merging import merge_maps
from mmloc_ros.pipeline.methods import uses_optical
from mmloc_ros.pipeline.model import SITE_FRAME, Model, Samples, check_site_compatibility

MAX_ROBOTS = 200
_RAYLEIGH_95 = 2.45
"""The radius that holds 95% of an isotropic Gaussian, in standard deviations."""


@dataclass(frozen=True)
class TrainerConfig:
    """Counts of the snapshots that are sampled from the map."""

    synthetic_sample_count: int = 20_000
    test_sample_count: int = 1000
    unknown_error_m: float = 10.0
    """Stated for a net that gives no position on any test sample."""


CONFIG = TrainerConfig()


class Trainer:
    """Keeps each robot's latest samples. `unmerged_robot_names` share no area with the others."""

    def __init__(self, settings: Settings) -> None:
        self.unmerged_robot_names: list[str] = []
        self._settings, self._round_count = settings, 0
        self._maps: dict[str, Model] = {}
        self._optical_samples: dict[str, tuple[Model, OpticalSamples]] = {}
        self._frame_poses: dict[str, Floats] = {}
        self._model: Model | None = None
        self._has_new_map = self._has_new_cirs = False

    def add(self, samples: Samples) -> None:
        """Replace a robot's previous samples by these."""
        robots = self._maps.keys() | self._optical_samples.keys()
        if samples.robot not in robots and len(robots) >= MAX_ROBOTS:
            raise InputError(f"robot '{samples.robot}' is past the limit of {MAX_ROBOTS}")
        if robots:
            check_site_compatibility(self._get_reference().site, samples.model.site)
        if samples.model.atlas is not None:
            self._maps[samples.robot] = samples.model
            self._has_new_map = True
        if samples.optical is not None:
            self._optical_samples[samples.robot] = samples.model, samples.optical
            self._has_new_cirs = True

    def train(self) -> Model | None:
        """The model for all robots; None if no samples have arrived since the previous call."""
        has_new_map, has_new_cirs = self._has_new_map, self._has_new_cirs
        if not has_new_map and not has_new_cirs:
            return None
        self._has_new_map = self._has_new_cirs = False
        self._round_count += 1
        rng = np.random.default_rng([self._settings.seed, self._round_count])
        reference, method = self._get_reference(), self._settings.method
        model = self._model if self._model and self._model.frame == reference.frame else reference
        model = replace(model, site=reference.site, tie=reference.tie)
        if has_new_map and reference.atlas is not None:
            others = {name: other for name, other in self._maps.items() if other is not reference}
            radio_map, self._frame_poses = merge_maps(reference, others, self._settings, rng)
            self.unmerged_robot_names = sorted(others.keys() - self._frame_poses.keys())
            model = _train_mmwave_net(replace(model, atlas=radio_map), radio_map, method, rng)
        if has_new_cirs and uses_optical(method) and (samples := self._merge_cirs(reference)):
            model = replace(model, optical=train_optical_model(model.site, samples, rng, method))
        self._model = model
        return model

    def _get_reference(self) -> Model:
        """The model of the first robot in the site's frame, or else of the first robot."""
        models = [*self._maps.values(), *(model for model, _ in self._optical_samples.values())]
        return next((model for model in models if model.frame == SITE_FRAME), models[0])

    def _merge_cirs(self, reference: Model) -> OpticalSamples | None:
        """All robots' optical samples whose labels can be put in the reference's frame."""
        parts = []
        for robot, (model, samples) in self._optical_samples.items():
            if model.frame == reference.frame:
                parts.append(samples)
            elif robot in self._frame_poses:
                xy = transform_points(self._frame_poses[robot], samples.xy)
                parts.append(replace(samples, xy=xy))
        return concatenate_samples(parts) if parts else None


def _train_mmwave_net(
    model: Model, radio_map: RadioMap, method: str, rng: np.random.Generator
) -> Model:
    """The default net learns from JADE's labels and from the map; the paper's from labels alone."""
    keyframes = radio_map.keyframes[radio_map.keyframes.has_pose].merge_scans()
    detections, sensor_poses = keyframes.detections, keyframes.sensor_poses
    if method == "paper-net":
        paper_net = train_adoa_net(detections, sensor_poses[:, :2], rng)
        error_m = _estimate_net_std(paper_net, radio_map, rng)
        return replace(model, paper_net=paper_net, net_error_m=error_m)
    if method not in ("auto", "net") or len(radio_map.anchors) < 3 or not len(keyframes):
        return model
    synthetic, synthetic_poses = sample_training_data(radio_map, CONFIG.synthetic_sample_count, rng)
    detections = DetectionBatch.concatenate_tables([detections, synthetic])
    net = train_position_net(detections, np.concatenate([sensor_poses, synthetic_poses]), rng)
    return replace(model, net=net, net_error_m=_estimate_net_std(net, radio_map, rng))


def _estimate_net_std(
    net: Callable[[DetectionBatch], Floats], radio_map: RadioMap, rng: np.random.Generator
) -> float:
    """The standard deviation of a Gaussian with the net's 95% radius, on new synthetic samples.

    JADE's labels cannot measure it, since they share each snapshot's noise with the net.
    """
    detections, poses = sample_training_data(radio_map, CONFIG.test_sample_count, rng)
    errors_m = compute_norm(net(detections) - poses[:, :2])
    errors_m = errors_m[np.isfinite(errors_m)]
    if not len(errors_m):
        return CONFIG.unknown_error_m
    return float(np.quantile(errors_m, 0.95)) / _RAYLEIGH_95
