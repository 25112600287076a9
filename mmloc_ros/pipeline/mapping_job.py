"""The work of one background solve: an immutable job in, an immutable result out."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.map_update import (
    MapUpdate,
    MapUpdateRequest,
    calibrate_in_fixed_map,
    update_map,
)
from mmloc_ros.mmwave.mapping.panel_calibration import PanelErrors, estimate_panel_errors
from mmloc_ros.mmwave.mapping.site_match import SiteMatch, classify_site
from mmloc_ros.pipeline.keyframe_buffer import PendingKeyframe, stack_keyframes
from mmloc_ros.pipeline.replay import fill_missing_poses

_PANEL_CALIBRATION_COUNT = 300
"""Keyframes. A panel that disagrees with the others only later is a fault, and is excluded."""


class InlineExecutor(Executor):
    """Runs each call at once. As on any executor, `Future.result` raises its exception."""

    def submit[**P, T](
        self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


@dataclass(frozen=True)
class MappingJob:
    """A map update with the new `keyframes`, or a calibration if `calibration_keyframes` has any.

    If there is a `reference_map`, the drive's `recent_keyframes` are also tested against it.
    """

    radio_map: RadioMap
    motion_model: MotionModel
    site: Site
    settings: Settings
    round_count: int
    keyframe_count: int
    keyframes: Sequence[PendingKeyframe]
    calibration_keyframes: Sequence[PendingKeyframe]
    reference_map: RadioMap | None
    recent_keyframes: Sequence[PendingKeyframe]


@dataclass(frozen=True)
class MappingResult:
    """The update, the keyframes that its rows correspond to, and the result of the site test."""

    update: MapUpdate
    keyframes: Sequence[PendingKeyframe]
    site_match: SiteMatch
    panel_errors: PanelErrors | None = None


def run_mapping_job(job: MappingJob) -> MappingResult:
    """The result depends on `job` alone, whichever executor runs it."""
    if job.calibration_keyframes:
        keyframes = stack_keyframes(job.calibration_keyframes, is_linked=False)
        update = calibrate_in_fixed_map(job.radio_map, keyframes, job.motion_model)
        update = update.select_latest(len(job.keyframes))
    else:
        request = MapUpdateRequest(
            job.radio_map,
            stack_keyframes(job.keyframes),
            job.motion_model,
            job.site,
            job.settings.max_keyframes,
            job.round_count,
            fill_missing_poses,
        )
        update = update_map(request, np.random.default_rng([job.settings.seed, job.keyframe_count]))
    site_match = SiteMatch.UNDECIDED
    if job.reference_map is not None:
        recent = stack_keyframes(job.recent_keyframes, is_linked=False)
        site_match = classify_site(job.reference_map, recent, job.motion_model)
    return MappingResult(update, job.keyframes, site_match, _calibrate_panels(job, update))


def _calibrate_panels(job: MappingJob, update: MapUpdate) -> PanelErrors | None:
    """A loaded map's keyframes may be other robots', so that only its anchors are used."""
    if job.keyframe_count > _PANEL_CALIBRATION_COUNT:
        return None
    radio_map, is_loaded = update.radio_map, job.reference_map is not None
    keyframes = radio_map.keyframes
    if is_loaded or job.calibration_keyframes:
        keyframes = stack_keyframes(job.recent_keyframes or job.calibration_keyframes, False)
    is_map_fixed = keyframes is not radio_map.keyframes
    return estimate_panel_errors(radio_map, keyframes, update.motion_model, is_map_fixed)
