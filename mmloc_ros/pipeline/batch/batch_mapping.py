"""Maps from a whole recording with no tracking: from the ground truth, or from labelled paths."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import transform_points
from mmloc_ros.core.measurements import Cir, Mounts, Paths, Snapshot
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.pose_chain import (
    FIXED_POSE_INFORMATION,
    MotionConstraint,
    compute_motion_constraint,
    create_pose_chain,
)
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.map_update import MapUpdateRequest, update_map
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.scans import build_detections
from mmloc_ros.optical.localizer import OpticalLocalizer
from mmloc_ros.optical.model import OpticalSamples
from mmloc_ros.pipeline import methods
from mmloc_ros.pipeline.model import SITE_FRAME, Model, Samples
from mmloc_ros.pipeline.output import log_findings
from mmloc_ros.pipeline.replay import fill_missing_poses

_TRUTH_FRAME = "truth"


@dataclass(frozen=True)
class BatchMappingConfig:
    """Limits of one solve over a whole recording."""

    inspected_count: int = 50
    """The first snapshots, from which the kind of recording is decided."""
    max_keyframe_count: int = 20_000
    segment_length: int = 500
    """Snapshots are converted, and a longer recording is subsampled, in runs of this length."""
    attempt_count: int = 4
    ground_truth_round_count: int = 6


CONFIG = BatchMappingConfig()


def convert_to_keyframes(
    snapshots: Iterable[Snapshot], identifiers: IdentifierRegistry, mounts: Mounts
) -> Keyframes:
    """All snapshots as one table, with their motion constraints and no poses."""
    constraints: list[MotionConstraint] = []
    batches, previous = [], None
    for segment in batched(snapshots, CONFIG.segment_length):
        batches.append(build_detections(segment, identifiers, mounts))
        constraints += map(compute_motion_constraint, [previous, *segment], segment)
        previous = segment[-1]
    detections = DetectionBatch.concatenate_tables(batches)
    return Keyframes.from_pose_chain(create_pose_chain(constraints), detections)


def supports_batch_initialization(first_snapshots: Sequence[Snapshot], site: Site) -> bool:
    """Whether these are labelled multipath with no odometry, in a survey with no floor plan."""
    if not site.fixes_mmwave_frame or site.outline is not None:
        return False
    if any(one.odom_from_base is not None or one.cir is not None for one in first_snapshots):
        return False
    radios = [report.measurement for one in first_snapshots for report in one.reports]
    labelled = [radio for radio in radios if isinstance(radio, Paths) and all(radio.labels)]
    has_multipath = any(len(set(paths.aps)) < len(paths.aps) for paths in labelled)
    return has_multipath and len(labelled) > len(radios) / 2


def map_from_labelled_paths(
    snapshots: Iterable[Snapshot], recording: Recording, settings: Settings
) -> Samples:
    """The map in the site's frame, with no initial pose."""
    site = recording.site
    survey_map = RadioMap.from_site(site)
    identifiers = IdentifierRegistry(survey_map.access_point_names)
    keyframes = convert_to_keyframes(snapshots, identifiers, recording.mounts)
    rng = np.random.default_rng(settings.seed)
    for _ in range(CONFIG.attempt_count):
        radio_map = _build_map(keyframes, identifiers, site, settings, rng, round_count=0)
        if radio_map.is_registered:
            log_findings(radio_map.survey.findings)
            return Samples("", Model(site, radio_map, frame=SITE_FRAME))
    raise InputError(methods.NO_MAP_MESSAGE)


def map_from_ground_truth(
    snapshots: Iterable[Snapshot], recording: Recording, settings: Settings, max_gap_s: float
) -> Samples:
    """The map and the CIRs' labels in the frame of the ground truth.

    Snapshots in a gap of the truth that exceeds `max_gap_s` are left out.
    """
    if recording.truth is None:
        raise InputError("there is no truth to take the labels from")
    times_s: list[float] = []
    cirs: list[Cir | None] = []

    def record_snapshots() -> Iterator[Snapshot]:
        """Keeps what is needed later, so that the spectra need not stay in memory."""
        for snapshot in snapshots:
            times_s.append(snapshot.time_s)
            cirs.append(snapshot.cir)
            yield snapshot

    identifiers = IdentifierRegistry()
    keyframes = convert_to_keyframes(record_snapshots(), identifiers, recording.mounts)
    poses = recording.truth.interpolate_poses(np.array(times_s), max_gap_s)
    has_truth = np.isfinite(poses[:, 0])
    if not has_truth.any():
        raise InputError("the truth covers none of the snapshots' times")
    radio_map = optical_samples = None
    if methods.uses_optical(settings.method) and any(cirs):
        optical_samples = _label_cirs(cirs, transform_points(poses, recording.mounts.optical))
    keyframes = keyframes.replace_rows(
        slice(None),
        poses=poses,
        has_pose=True,
        prior_poses=poses,
        prior_information=FIXED_POSE_INFORMATION,
        dt_s=np.nan,
    )[has_truth]
    if methods.uses_mmwave(settings.method) and keyframes.detections.has_detections:
        rng, round_count = np.random.default_rng(settings.seed), CONFIG.ground_truth_round_count
        radio_map = _build_map(keyframes, identifiers, Site(), settings, rng, round_count)
    return Samples("", Model(recording.site, radio_map, frame=_TRUTH_FRAME), optical_samples)


def _label_cirs(cirs: Sequence[Cir | None], emitter_xy: Floats) -> OpticalSamples | None:
    optical = OpticalLocalizer(Site())
    for cir, xy in zip(cirs, emitter_xy, strict=True):
        if cir is not None and np.isfinite(xy[0]):
            optical.add_sample(cir, xy, np.zeros((2, 2)))
    return optical.get_samples()


def _build_map(
    keyframes: Keyframes,
    identifiers: IdentifierRegistry,
    site: Site,
    settings: Settings,
    rng: np.random.Generator,
    round_count: int,
) -> RadioMap:
    """The map from all keyframes, of which it then keeps at most `settings.max_keyframes`."""
    max_count, length = CONFIG.max_keyframe_count, CONFIG.segment_length
    if len(keyframes) > max_count:
        segments = np.linspace(0, len(keyframes) // length, max_count // length).astype(int)
        keyframes = keyframes.select_rows(np.isin(np.arange(len(keyframes)) // length, segments))
    survey_map = replace(
        RadioMap.from_site(site),
        access_point_names=identifiers.access_point_names,
        label_names=identifiers.label_names,
    )
    request = MapUpdateRequest(
        survey_map, keyframes, MotionModel(), site, max_count, round_count, fill_missing_poses
    )
    radio_map = update_map(request, rng).radio_map
    is_kept = radio_map.keyframes.select_keyframes(settings.max_keyframes)
    return replace(radio_map, keyframes=radio_map.keyframes.select_rows(is_kept))
