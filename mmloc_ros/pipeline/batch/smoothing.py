"""Every pose from the whole recording: track and map through it, then adjust all poses at once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Estimate
from mmloc_ros.core.findings import sort_findings
from mmloc_ros.core.measurements import Mounts, Snapshot
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.panel_calibration import estimate_panel_errors
from mmloc_ros.mmwave.mapping.site_match import SITE_MISMATCH_MESSAGE, SiteMatch, classify_site
from mmloc_ros.mmwave.mapping.trajectory_smoothing import smooth_poses
from mmloc_ros.mmwave.sensor.scans import convert_to_paths
from mmloc_ros.pipeline.batch.smoother_initialization import track_subsampled
from mmloc_ros.pipeline.calibration.calibrator import ExtrinsicCalibrator, calibrate_recording
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.methods import uses_mmwave
from mmloc_ros.pipeline.model import Model, Samples
from mmloc_ros.pipeline.output import log_findings, transform_to_output_frame
from mmloc_ros.pipeline.replay import fill_missing_poses
from mmloc_ros.pipeline.trainer import Trainer


@dataclass(frozen=True)
class SmoothingConfig:
    """The effort of the initialization."""

    interval_factor: float = 3.0
    """Map updates are this much rarer than live, since no pose is needed at once."""
    retracking_factor: int = 12
    """Times the snapshot count: the budget for tracking through those that have no pose."""


CONFIG = SmoothingConfig()


def smooth_snapshots(
    stream: Iterable[Snapshot], site: Site, mounts: Mounts, model: Model | None, settings: Settings
) -> Iterator[Estimate]:
    """One estimate for each snapshot that has a pose, or is linked by odometry to one that has."""
    snapshots = [_reduce_snapshot(snapshot, settings.method) for snapshot in stream]
    stored = model.extrinsics if model else None
    for calibrator, aligned in calibrate_recording(snapshots, mounts, stored):
        retimed = [one.snapshot for one in aligned]
        estimates = _smooth_retimed(retimed, site, mounts, model, settings, calibrator)
        for index in sorted(estimates):
            if estimate := calibrator.correct_estimate(estimates[index], aligned[index]):
                yield estimate


def _smooth_retimed(
    snapshots: list[Snapshot],
    site: Site,
    stated_mounts: Mounts,
    model: Model | None,
    settings: Settings,
    calibrator: ExtrinsicCalibrator,
) -> dict[int, Estimate]:
    """The tracked frame's poses by snapshot index. `calibrator` receives the odometry's biases."""
    is_map_fixed, frozen = model is not None, replace(settings, freeze_map=True)
    factor, mounts = CONFIG.interval_factor, calibrator.correct_mounts(stated_mounts)
    localizer = Localizer(site, frozen if is_map_fixed else settings, mounts, model, None, factor)
    keyframes, estimates = track_subsampled(localizer, snapshots)
    samples = localizer.finish_recording()
    localizer.check_possible()
    if samples.model.atlas is not None:
        calibrator.set_motion_model(localizer.motion_model)
    findings = localizer.findings
    if not is_map_fixed and samples.optical is not None and samples.model.site.photodiodes:
        # Optical fixes are precise only once calibrated, which takes a second pass.
        localizer = Localizer(site, frozen, mounts, _train_optical(samples, settings), None, factor)
        keyframes, estimates = track_subsampled(localizer, snapshots)

    radio_map = localizer.model.atlas or RadioMap.from_site(Site())
    if radio_map.survey.frame_fault:
        raise InputError(radio_map.survey.frame_fault.message)
    motion_model, rng = localizer.motion_model, np.random.default_rng(settings.seed)
    budget = CONFIG.retracking_factor * len(keyframes)
    keyframes = fill_missing_poses(keyframes, radio_map, motion_model, rng, budget)
    sample = keyframes.select_rows(keyframes.select_keyframes(settings.max_keyframes))
    if calibrator.align_panels(
        estimate_panel_errors(radio_map, sample, motion_model, is_map_fixed)
    ):
        return _smooth_retimed(snapshots, site, stated_mounts, model, settings, calibrator)
    log_findings(sort_findings(findings + calibrator.findings))
    is_loaded = is_map_fixed and len(radio_map.keyframes) > 0
    if is_loaded and classify_site(radio_map, sample, motion_model) is SiteMatch.OTHER_SITE:
        raise InputError(SITE_MISMATCH_MESSAGE)

    if keyframes.has_pose.sum() >= 3:
        indices = np.flatnonzero(keyframes.has_pose).tolist()
        keyframes = keyframes.select_rows(keyframes.has_pose)
        poses, covariances = smooth_poses(keyframes, radio_map, motion_model, is_map_fixed)
        phase = localizer.tracking_phase.value
        for index, pose, covariance in zip(indices, poses, covariances, strict=True):
            source = estimates[index].source if index in estimates else phase
            estimate = Estimate(snapshots[index].time_s, pose, covariance, source)
            estimates[index] = transform_to_output_frame(estimate, localizer.tie)
    return estimates


def _reduce_snapshot(snapshot: Snapshot, method: str) -> Snapshot:
    """The snapshot with paths in place of spectra, since all snapshots stay in memory."""
    return convert_to_paths(snapshot) if uses_mmwave(method) else replace(snapshot, reports=())


def _train_optical(samples: Samples, settings: Settings) -> Model:
    """The samples' model with an optical model, and with no mmWave net."""
    trainer = Trainer(settings)
    trainer.add(replace(samples, model=replace(samples.model, atlas=None)))
    trained = trainer.train()
    return replace(samples.model, optical=trained.optical if trained else None)
