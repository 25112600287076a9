"""The diagnosis of an installation: the findings of a localizer over a whole drive."""

import math
from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.findings import AccessPointStatus, Finding, FindingKind, sort_findings
from mmloc_ros.core.measurements import Snapshot
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.pipeline import methods
from mmloc_ros.pipeline.commissioning.access_point_estimates import (
    AccessPointEstimate,
    estimate_access_points,
    has_valid_frame,
)
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.model import Model, check_site_compatibility
from mmloc_ros.pipeline.offline import prefix_recording_errors, read_snapshots

TRANSIENT_KINDS = frozenset(
    {
        FindingKind.ODOMETRY_FAULT,
        FindingKind.SILENT_ACCESS_POINT,
        FindingKind.ACCESS_POINT_FAULT,
        FindingKind.PANEL_FAULT,
        FindingKind.OPTICAL_FAULT,
    }
)
"""Faults that can end during a drive. The others are constant, so their last estimate is best."""


@dataclass(frozen=True)
class DiagnosisConfig:
    """Tuning values of the diagnosis."""

    poll_period_s: float = 0.5
    """Shorter than the period of the node's diagnostics, so it misses nothing that they show."""


CONFIG = DiagnosisConfig()


@dataclass(frozen=True)
class Diagnosis:
    """The result of one drive, with positions in the map frame.

    `availability` is the fraction of snapshots with a pose within the alert limit. `problem` says
    why the survey could not be checked, or is empty. `trajectory_xy` (N, 2) and `walls` (W, 2, 2)
    are those of the final map, and empty unless its frame is valid.
    """

    findings: list[Finding]
    site: Site
    statuses: list[AccessPointStatus]
    estimates: dict[str, AccessPointEstimate]
    availability: float
    problem: str
    trajectory_xy: Floats
    walls: Floats


class DriveMonitor:
    """Observes a localizer after each step, and gives its findings at the end of the drive."""

    def __init__(self) -> None:
        self._localizer: Localizer | None = None
        self._poll_time_s = -math.inf
        self._received_names: set[str] = set()
        self._transient_findings: dict[tuple[FindingKind, tuple[str, ...]], Finding] = {}

    def observe_step(self, localizer: Localizer, snapshot: Snapshot) -> None:
        """Record the state of `localizer`, which has just processed `snapshot`."""
        self._localizer = localizer
        if len(self._received_names) < methods.MAX_LISTED:
            self._received_names |= snapshot.access_point_names
        if abs(snapshot.time_s - self._poll_time_s) >= CONFIG.poll_period_s:
            self._poll_time_s = snapshot.time_s
            for finding in localizer.findings:
                if finding.kind in TRANSIENT_KINDS:
                    self._transient_findings[finding.kind, finding.access_points] = finding

    def finish_drive(self) -> list[Finding]:
        """Finish the map, and return the findings with the likeliest root cause first."""
        if self._localizer is None:
            return []
        self._localizer.finish_recording()
        findings = self._localizer.findings
        standing = {(finding.kind, finding.access_points) for finding in findings}
        ended = [item for key, item in self._transient_findings.items() if key not in standing]
        name_findings = _compare_names(self._localizer.model.site, self._received_names)
        # A name that never reports is also silent for the localizer, which cannot say "never".
        unreported = {(finding.kind, finding.access_points) for finding in name_findings}
        others = [
            item for item in findings + ended if (item.kind, item.access_points) not in unreported
        ]
        return sort_findings(name_findings + others)


def diagnose_recording(
    recording: Recording, model: Model | None = None, settings: Settings | None = None
) -> Diagnosis:
    """Localize over the whole drive, as the node would but with no training, and check it."""
    settings = settings or Settings()
    findings = []
    if model is not None:
        try:
            check_site_compatibility(recording.site, model.site)
        except InputError as error:
            message = f"the model was not used, since {error}; train a model in this site"
            findings.append(Finding(FindingKind.OTHER_SITE, message))
            model = None
    monitor = DriveMonitor()
    is_available = []
    with prefix_recording_errors(recording):
        localizer = Localizer(recording.site, settings, recording.mounts, model)
        for snapshot in read_snapshots(recording, settings, model):
            estimate = localizer.step(snapshot, own_fixes=False).estimate
            is_available.append(
                estimate is not None and estimate.is_within_limit(settings.alert_limit_m)
            )
            monitor.observe_step(localizer, snapshot)
    findings += monitor.finish_drive()
    radio_map = localizer.latest_map
    trajectory_xy: Floats = np.empty((0, 2))
    walls: Floats = np.empty((0, 2, 2))
    if has_valid_frame(radio_map):
        trajectory_xy = radio_map.keyframes.poses[radio_map.keyframes.has_pose, :2]
        walls = radio_map.walls
    return Diagnosis(
        findings,
        localizer.model.site,
        localizer.access_point_statuses,
        estimates=estimate_access_points(radio_map),
        availability=float(np.mean(is_available)),
        problem=_get_problem(localizer),
        trajectory_xy=trajectory_xy,
        walls=walls,
    )


def _compare_names(site: Site, received_names: set[str]) -> list[Finding]:
    """Findings for the access points that are only in the site, or only in the reports."""
    if not site.access_points or not received_names:
        return []
    silent = [
        Finding(
            FindingKind.SILENT_ACCESS_POINT,
            f"access point {name!r} is in the site, but never reports; check its power, its name "
            "and that the drive comes within its range",
            (name,),
        )
        for name in site.access_points
        if name not in received_names
    ]
    unknown = [
        Finding(
            FindingKind.UNSURVEYED_ACCESS_POINT,
            f"access point {name!r} reports, but is not in the site; correct its name there, or "
            "add it with `mmloc survey`",
            (name,),
        )
        for name in sorted(received_names - site.access_points.keys())
    ]
    return silent + unknown


def _get_problem(localizer: Localizer) -> str:
    """Why the drive gave no map to check the survey with; "" if it did, or has no mmWave."""
    try:
        localizer.check_possible()
    except InputError as error:
        return str(error)
    has_reports = any(
        math.isfinite(item.detection_age_s) for item in localizer.access_point_statuses
    )
    has_map = (
        localizer.model.atlas is not None or localizer.latest_map.survey.frame_fault is not None
    )
    return methods.NO_MAP_MESSAGE if has_reports and not has_map else ""
