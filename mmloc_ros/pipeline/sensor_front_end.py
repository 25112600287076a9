"""Turns one snapshot's measurements into the tracker's updates, by the selected method."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.core.measurements import Mounts, Snapshot
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.net.position_net import PositionNet
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.scans import build_detections
from mmloc_ros.optical.localizer import OpticalLocalizer
from mmloc_ros.pipeline import methods, output
from mmloc_ros.pipeline.model import Model
from mmloc_ros.pipeline.optical_front_end import OpticalFrontEnd
from mmloc_ros.pipeline.pose_tracker import PoseTracker
from mmloc_ros.pipeline.sensor_scheduler import SensorScheduler


@dataclass
class _SnapshotWork:
    """What has been computed of the current snapshot, so that nothing is computed twice."""

    snapshot: Snapshot
    detections: DetectionBatch | None = None
    mmwave_fix: PositionFix | None = None
    net_xy: Floats | None = None


class SensorFrontEnd:
    """For each snapshot, call `start_snapshot` before the tracker's prediction, then the rest."""

    def __init__(self, model: Model, method: str, radio_map: RadioMap) -> None:
        """Raises InputError if `method` needs something that `model` lacks."""
        self.identifiers = IdentifierRegistry(radio_map.access_point_names, radio_map.label_names)
        self.received_access_points: set[str] = set()
        self._method = method
        self._estimate_position = methods.create_position_estimator(method, model, self.identifiers)
        self._optical: OpticalFrontEnd | None = None
        if methods.uses_optical(method):
            self._optical = OpticalFrontEnd(OpticalLocalizer(model.site, model.optical, method))
        self._scheduler = SensorScheduler()
        self._work = _SnapshotWork(Snapshot(0.0))

    @property
    def optical_localizer(self) -> OpticalLocalizer | None:
        return self._optical.localizer if self._optical else None

    @property
    def active_optical(self) -> OpticalLocalizer | None:
        """The optical localizer, once a CIR has arrived."""
        return self._optical.localizer if self._optical and self._optical.has_input else None

    @property
    def is_mmwave_skipped(self) -> bool:
        return self._scheduler.is_mmwave_skipped

    @property
    def is_global_search_due(self) -> bool:
        return self._optical is not None and self._optical.is_global_search_due

    def start_snapshot(
        self, snapshot: Snapshot, increment: Floats | None, tracker: PoseTracker
    ) -> None:
        self._work = _SnapshotWork(snapshot)
        if len(self.received_access_points) < methods.MAX_LISTED:
            self.received_access_points.update(snapshot.access_point_names)
        if self._optical is not None:
            have_agreed = tracker.has_fused_position and tracker.is_nominal
            self._scheduler.start_snapshot(increment, tracker.state.update if have_agreed else None)
            self._optical.start_snapshot(has_odometry=increment is not None)

    def try_optical_alone(self, tracker: PoseTracker, mounts: Mounts) -> None:
        """Fuse the optical fix first, and skip the mmWave update if that would add little."""
        cir, update = self._work.snapshot.cir, self._scheduler.reference_update
        if cir is None or update is None or self._optical is None:
            return
        if tracker.needs_map_update or not tracker.is_undisputed:
            return
        fix = self._optical.estimate_position(cir, mounts.optical, tracker, is_confirmed=True)
        if fix and self._scheduler.is_dominant(fix) and tracker.fuse_position(fix, mounts.optical):
            self._optical.report_accepted_fix()
            self._scheduler.skip_mmwave()
            tracker.reuse_update(update)

    def update_mmwave(
        self, tracker: PoseTracker, mounts: Mounts, net: PositionNet | None
    ) -> DetectionBatch:
        """Update the tracker, and return the detections that were used."""
        if self.is_mmwave_skipped or not methods.uses_mmwave(self._method):
            return build_detections([Snapshot(0.0)], self.identifiers)
        detections = self._detect_paths(tracker, mounts)
        if self._estimate_position is None:
            tracker.update_mmwave(detections, lambda: self._evaluate_net(net, detections))
        elif detections.has_detections and (
            fix := self._estimate_position(detections.merge_scans())
        ):
            self._work.mmwave_fix = fix
            tracker.update_position(fix, detections.mount[0], is_track_confirmed=False)
        return detections

    def update_optical(self, tracker: PoseTracker, mounts: Mounts) -> None:
        cir = self._work.snapshot.cir
        if cir is None or self._optical is None or self.is_mmwave_skipped:
            return
        is_confirmed = tracker.is_confirmed_by_mmwave
        if fix := self._optical.estimate_position(cir, mounts.optical, tracker, is_confirmed):
            tracker.update_position(fix, mounts.optical, is_confirmed)
            if tracker.has_fused_position:
                self._optical.report_accepted_fix()

    def get_blocking_reason(self, model: Model, radio_map: RadioMap, tracker: PoseTracker) -> str:
        """Why further input of the same kind can give no first pose; "" if it may."""
        names = self.received_access_points
        if reason := methods.get_blocking_reason(model, names, self.active_optical):
            return reason
        can_map = radio_map.is_registered or tracker.is_odometry_aided
        is_too_narrow = radio_map.receiver.has_narrow_field_of_view and not can_map
        return methods.NARROW_VIEW_MESSAGE if is_too_narrow else ""

    def run_global_search(self) -> None:
        if self._optical is not None:
            self._optical.run_global_search()

    def compute_unfiltered_fixes(
        self, tracker: PoseTracker, mounts: Mounts, net: PositionNet | None
    ) -> dict[str, Floats]:
        """Each method's own pose (3,) of the base, under "jade", "net" and "optical"."""
        fixes = {}
        if methods.uses_mmwave(self._method):
            fixes = self._compute_mmwave_fixes(tracker, self._detect_paths(tracker, mounts), net)
        if self._optical is not None and self._optical.fix is not None:
            xy = output.select_nearest_hypothesis(tracker, self._optical.fix, mounts.optical)
            fixes["optical"] = output.compute_base_pose(tracker, xy, mounts.optical)
        return fixes

    def _compute_mmwave_fixes(
        self, tracker: PoseTracker, detections: DetectionBatch, net: PositionNet | None
    ) -> dict[str, Floats]:
        fixes, mount = {}, detections.mount[0]
        if fix := self._work.mmwave_fix:
            name = "net" if fix.source in methods.NET_METHODS else "jade"
            fixes[name] = output.compute_base_pose(tracker, fix.xy[0], mount)
        if methods.uses_map(self._method):
            if (net_xy := self._evaluate_net(net, detections)) is not None:
                fixes["net"] = output.compute_base_pose(tracker, net_xy, mount)
            skipped = detections if self.is_mmwave_skipped else None
            if (pose := output.compute_geometric_fix(tracker, skipped)) is not None:
                fixes["jade"] = pose
        return fixes

    def _detect_paths(self, tracker: PoseTracker, mounts: Mounts) -> DetectionBatch:
        work = self._work
        if work.detections is None:
            work.detections = build_detections(
                [work.snapshot], self.identifiers, mounts, tracker.base_velocity
            )
        return work.detections

    def _evaluate_net(self, net: PositionNet | None, detections: DetectionBatch) -> Floats | None:
        """The net's position (2,) of the sensor, which only the default method consults."""
        if net is None or self._method != "auto":
            return None
        if self._work.net_xy is None:
            self._work.net_xy = net(detections.merge_scans())[0]
        return self._work.net_xy if np.isfinite(self._work.net_xy[0]) else None
