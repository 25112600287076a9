"""Localizes each snapshot alone: no odometry, no motion model, and no learning."""

from collections.abc import Iterable, Iterator

import numpy as np

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Estimate, PositionFix
from mmloc_ros.core.measurements import Mounts, Snapshot
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.integrity import GaussianPose
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.position_fix import convert_fix_to_pose, convert_fix_to_prior
from mmloc_ros.estimation.schmidt_filter import SchmidtFilter
from mmloc_ros.mmwave.localization.global_localizer import GlobalLocalizer
from mmloc_ros.mmwave.localization.snapshot_pose import estimate_snapshot_pose
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.scans import build_detections
from mmloc_ros.optical.localizer import OpticalLocalizer
from mmloc_ros.pipeline import methods
from mmloc_ros.pipeline.model import SITE_FRAME, Model, check_site_compatibility
from mmloc_ros.pipeline.output import transform_to_output_frame


def localize_snapshots(
    snapshots: Iterable[Snapshot],
    site: Site,
    mounts: Mounts,
    model: Model | None,
    settings: Settings,
) -> Iterator[Estimate]:
    """One estimate for each snapshot that gives a position by itself."""
    if model is None and not methods.is_frame_fixed_by_site(site, settings):
        raise InputError("single snapshots need a model, or a site with the devices' positions")
    model = model or Model(site, frame=SITE_FRAME)
    check_site_compatibility(site, model.site)
    localizer = _SnapshotLocalizer(model, mounts, settings)
    received: set[str] = set()
    has_cirs = has_pose = False
    for snapshot in snapshots:
        if (estimate := localizer.localize_snapshot(snapshot)) is not None:
            has_pose = True
            yield transform_to_output_frame(estimate, model.tie)
        elif not has_pose:
            has_cirs |= snapshot.cir is not None
            received.update(snapshot.access_point_names)
    optical = localizer.optical if has_cirs else None
    if not has_pose and (reason := methods.get_blocking_reason(model, received, optical)):
        raise InputError(reason)


class _SnapshotLocalizer:
    def __init__(self, model: Model, mounts: Mounts, settings: Settings) -> None:
        method = settings.method
        radio_map = model.atlas or RadioMap.from_site(methods.get_mmwave_site(model.site, settings))
        self._mounts, self._method = mounts, method
        self._identifiers = IdentifierRegistry(radio_map.access_point_names, radio_map.label_names)
        self._global_localizer = GlobalLocalizer(radio_map)
        self._estimate_position = methods.create_position_estimator(
            method, model, self._identifiers
        )
        self._net = model.net if method == "auto" else None
        self.optical: OpticalLocalizer | None = None
        if methods.uses_optical(method):
            self.optical = OpticalLocalizer(model.site, model.optical, method)

    def localize_snapshot(self, snapshot: Snapshot) -> Estimate | None:
        pose, source = None, "jade" if self._net is None else "net"
        if snapshot.reports and methods.uses_mmwave(self._method):
            detections = build_detections([snapshot], self._identifiers, self._mounts)
            if self._estimate_position is None:
                pose = self._localize_in_map(detections)
            elif fix := self._estimate_position(detections.merge_scans()):
                pose, source = convert_fix_to_pose(fix, detections.mount[0]), fix.source
        if snapshot.cir is not None and self.optical is not None:
            fix = self.optical.estimate_position(snapshot.cir)
            if fix is not None and (fused := self._fuse_optical_fix(fix, pose)):
                pose, source = fused, fix.source
        return None if pose is None else Estimate(snapshot.time_s, *pose, source)

    def _localize_in_map(self, detections: DetectionBatch) -> GaussianPose | None:
        localizer = self._global_localizer
        guesses, merged = [], detections.merge_scans()
        if self._net is not None and np.isfinite(net_xy := self._net(merged)[0]).all():
            guesses.append(localizer.estimate_base_pose(merged, net_xy))
        return estimate_snapshot_pose(localizer, detections, guesses)

    def _fuse_optical_fix(self, fix: PositionFix, pose: GaussianPose | None) -> GaussianPose | None:
        """The mmWave `pose` corrected by `fix`, or None if the two disagree."""
        if pose is None:
            return convert_fix_to_pose(fix, self._mounts.optical)
        if (prior := convert_fix_to_prior(fix, *pose, self._mounts.optical)) is None:
            return None
        schmidt_filter = SchmidtFilter.from_pose(*pose, MotionModel(), np.empty((0, 0)))
        schmidt_filter.apply_pose_prior(*prior)
        return schmidt_filter.pose, schmidt_filter.covariance
