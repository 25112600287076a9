"""Tracks the pose in one map. This is the only code that writes the filter and the monitor."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.core.geometry import build_rotation_matrix
from mmloc_ros.estimation.evidence_monitor import EvidenceMonitor
from mmloc_ros.estimation.integrity import GaussianPose, IntegrityMonitor, TrackingStatus
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.odometry_monitor import OdometryMonitor
from mmloc_ros.estimation.pose_chain import PosePrior
from mmloc_ros.estimation.pose_hint import PoseHint
from mmloc_ros.estimation.pose_measurement import PoseMeasurement
from mmloc_ros.estimation.position_fix import compute_sensor_position
from mmloc_ros.estimation.position_fix_gate import PositionFixGate
from mmloc_ros.estimation.schmidt_filter import SchmidtFilter
from mmloc_ros.estimation.slip_detector import SlipEstimate
from mmloc_ros.estimation.standstill import StandstillModel
from mmloc_ros.mmwave.localization.global_localizer import PRECISE_ANGLE_STD_RAD
from mmloc_ros.mmwave.localization.kidnap_detector import KidnapDetector
from mmloc_ros.mmwave.localization.map_fit import MapFit
from mmloc_ros.mmwave.localization.measurement_update import MeasurementUpdate
from mmloc_ros.mmwave.localization.relocalizer import (
    NetPosition,
    Relocalization,
    RelocalizationAction,
    Relocalizer,
)
from mmloc_ros.mmwave.localization.source_exclusion import SourceExclusion
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel


@dataclass(frozen=True)
class PoseTrackerConfig:
    """With no odometry, a track ends when it exceeds one of these limits."""

    max_position_std_m: float = 2.0
    max_coasting_s: float = 3.0
    min_coasting_count: int = 3
    """Snapshots with no fix that are allowed at any rate."""


CONFIG = PoseTrackerConfig()


@dataclass
class TrackState:
    """All state that depends on the map. A replay in a new map hands over one such value."""

    radio_map: RadioMap
    motion_model: MotionModel
    relocalizer: Relocalizer
    monitor: IntegrityMonitor
    filter: SchmidtFilter | None = None
    kidnap_detector: KidnapDetector = field(default_factory=KidnapDetector)
    map_fit: MapFit = field(default_factory=MapFit)
    coasting_count: int = 0
    # Of the current snapshot:
    update: MeasurementUpdate | None = None
    search_pose: Floats | None = None
    was_reinitialized: bool = False


@dataclass(frozen=True)
class TrackReport:
    """The result of one snapshot.

    `output` is the pose to publish, and `source` names the position fix in it, if any. `pose` is
    the filter's while the track is valid, and `prior` is what a position fix added to the filter.
    `slip` is the fault of the odometry, in the snapshot that excludes it.
    """

    status: TrackingStatus
    output: GaussianPose | None
    source: str
    pose: Floats | None
    prior: PosePrior | None
    was_reinitialized: bool
    was_hint_accepted: bool
    has_unmapped_detections: bool
    needs_map_update: bool
    is_stationary: bool
    slip: SlipEstimate | None


class PoseTracker:
    """For each snapshot, call `predict_state`, then the `update_*` methods, then `build_report`.

    `odometry` and `sources` exclude faulty measurements, but only if `detects_faults`.
    """

    def __init__(
        self,
        radio_map: RadioMap,
        motion_model: MotionModel,
        schmidt_filter: SchmidtFilter | None = None,
        is_map_confirmed: bool = True,
        detects_faults: bool = False,
    ) -> None:
        self.odometry, self.sources = OdometryMonitor(), SourceExclusion()
        self._detects_faults = detects_faults
        self._standstill, self._evidence = StandstillModel(), EvidenceMonitor()
        self._slip: SlipEstimate | None = None
        monitor = IntegrityMonitor(is_map_confirmed)
        if schmidt_filter is not None:
            monitor.report_initialization()
        relocalizer = Relocalizer(radio_map)
        self._track = TrackState(radio_map, motion_model, relocalizer, monitor, schmidt_filter)
        self._fix_gate = PositionFixGate()
        self._hint: PoseHint | None = None
        self._isolated_pose: GaussianPose | None = None
        self._was_hint_accepted = False
        self._source = ""

    # The steps of one snapshot.

    def predict_state(self, dt_s: float, increment: Floats | None) -> None:
        """Advance by an odometry increment (3), or by None. A dt_s of NaN is a gap."""
        track = self._track
        track.update, track.search_pose, track.was_reinitialized = None, None, False
        self._source, self._was_hint_accepted, self._slip = "", False, None
        self._isolated_pose = None
        self._standstill.add_increment(dt_s, increment)
        self.odometry.add_increment(
            dt_s, increment, track.motion_model, self._standstill.is_stationary
        )
        if self.odometry.is_excluded:
            increment = None
        # While position fixes correct the filter, its process noise keeps it responsive to them.
        is_stationary = self._is_stationary and not self.has_fused_position
        self._hint = self._hint and self._hint.predict_hint(increment)
        self._fix_gate.start_snapshot(increment)
        moving_s = 0.0 if is_stationary else dt_s
        track.relocalizer.start_snapshot(moving_s, increment, track.motion_model.bias)
        if track.filter is None:
            return
        if math.isnan(dt_s):
            track.filter.handle_odometry_gap()
            track.monitor.report_motion_gap()
            return
        track.filter.add_speed_offset(0.0, self.odometry.slip_noise * dt_s)
        track.filter.predict_state(increment, dt_s, is_stationary)
        track.coasting_count = track.coasting_count + 1 if increment is None else 0
        if increment is None and _has_diverged(track.filter, track.coasting_count, dt_s):
            self.reset_state()

    def update_mmwave(
        self, detections: DetectionBatch, get_net_position: NetPosition = lambda: None
    ) -> None:
        """Correct the track by one snapshot's detections, and search the map if they fit poorly."""
        if not detections.has_detections:
            return
        track, is_los_only = self._track, detections.has_one_path_per_access_point
        is_registered = track.radio_map.is_registered
        can_localize = is_registered or is_los_only or self.is_odometry_aided or track.filter
        if len(track.radio_map.anchors) and can_localize:
            self._update_track(detections, get_net_position)
        self._isolated_pose = track.relocalizer.localize_isolated_snapshot(detections)
        is_los_ambiguous = not is_registered and (track.monitor.is_los_ambiguous or not is_los_only)
        track.monitor.report_continuity(not track.was_reinitialized, is_los_ambiguous)

    def update_position(self, fix: PositionFix, mount: Floats, is_track_confirmed: bool) -> None:
        """Use a position fix. It never ends a track that another sensor confirms."""
        # A position says nothing of the heading, so it confirms no hint against a valid track.
        if self._hint and self.valid_pose is None and self._hint.agrees_with_fix(fix, mount):
            self._accept_hint((self._hint.pose, self._hint.covariance))
        if self.fuse_position(fix, mount):
            return
        if self.valid_pose is not None:
            self._fix_gate.count_rejection(is_track_confirmed)
            if is_track_confirmed or self._fix_gate.is_excluded:
                return
            if self._fix_gate.is_track_refuted:
                self.reset_state()
        self._source = fix.source
        if initial_pose := self._fix_gate.use_unfiltered(fix, self.valid_pose, mount):
            self.initialize_state(*initial_pose)

    def fuse_position(self, fix: PositionFix, mount: Floats) -> bool:
        """Correct a valid track by `fix`. If the two disagree, change nothing and return False."""
        pose = self.valid_pose
        prior = None if pose is None else self._fix_gate.accept_fix(fix, pose, mount)
        if prior is not None:
            self.apply_pose_prior(*prior)
            self._source = fix.source
        return prior is not None

    def reuse_update(self, update: MeasurementUpdate) -> None:
        """Report an earlier snapshot's matches for one whose detections are skipped."""
        self._track.update = update

    def build_report(self) -> TrackReport:
        track, gate, valid_pose = self._track, self._fix_gate, self.valid_pose
        filtered = None if valid_pose is None else self._add_unmodelled_errors(*valid_pose)
        if filtered is not None and not self._source:
            filtered = filtered[0], self.odometry.cover_faults(*filtered)
        if self._evidence.is_jump_suspected and not self._source:
            filtered = None
        output = track.monitor.select_output(filtered, gate.unfiltered_pose, bool(self._source))
        return TrackReport(
            status=track.monitor.status,
            output=output or self._isolated_pose,
            source=self._source,
            pose=None if valid_pose is None else valid_pose[0],
            prior=gate.prior,
            was_reinitialized=track.was_reinitialized,
            was_hint_accepted=self._was_hint_accepted,
            has_unmapped_detections=track.map_fit.has_unmapped_detections,
            needs_map_update=self.needs_map_update,
            is_stationary=self._is_stationary,
            slip=self._slip,
        )

    # Changes from outside.

    def initialize_state(self, pose: Floats, covariance: Floats) -> None:
        """Start a new track, whose error is independent of the map's."""
        track = self._track
        map_covariance = track.radio_map.covariance
        track.filter = SchmidtFilter.from_pose(pose, covariance, track.motion_model, map_covariance)
        track.was_reinitialized, track.coasting_count = True, 0
        track.kidnap_detector = KidnapDetector()
        track.monitor.report_initialization()
        track.relocalizer.reset_search(keep_window=True)
        self.odometry.restart_test()
        self._evidence = EvidenceMonitor()
        errors = track.map_fit.persistent_errors.reset_averages()
        track.map_fit = replace(track.map_fit, persistent_errors=errors)

    def reset_state(self) -> None:
        """Drop the pose, and search from the next snapshot on."""
        track = self._track
        track.filter, track.was_reinitialized = None, True
        track.monitor.report_reset()
        self.odometry.restart_test()
        track.relocalizer.reset_search()

    def apply_pose_prior(self, pose: Floats, information: Floats) -> None:
        """Correct the filter by a measured pose (3) with its information (3, 3)."""
        if self._track.filter is not None:
            self._track.filter.apply_pose_prior(pose, information)
            self._track.coasting_count = 0

    def add_motion_noise(self, variance: Floats) -> None:
        """Add to the latest increment's forward, lateral and yaw variance (3,)."""
        if (schmidt_filter := self._track.filter) is not None:
            rotation = build_rotation_matrix(schmidt_filter.pose[2])
            schmidt_filter.move_pose(schmidt_filter.pose, (rotation * variance) @ rotation.T)

    def set_hint(self, hint: PoseHint) -> None:
        self._hint = hint

    def report_site_match(self, is_other_site: bool) -> None:
        self._track.monitor.report_site_match(is_other_site)

    def switch_map(self, track: TrackState, is_replayed: bool) -> None:
        """Continue in a newer map of the same frame, from another tracker's `state`.

        The present pose carries over unless that state `is_replayed` up to now and is valid.
        """
        previous, self._track = self._track, track
        track.relocalizer.reinitialization_rate = previous.relocalizer.reinitialization_rate
        track.monitor.inherit_evidence(previous.monitor)
        was_registered = previous.radio_map.is_registered
        if not is_replayed or (was_registered and not track.monitor.is_track_valid):
            self._transfer_pose(previous)
        if was_registered and previous.filter is not None and track.filter is not None:
            self._standstill.clear_points()
            self.odometry.shift_pose(previous.filter.pose, track.filter.pose)
            if self.odometry.slip_noise:
                track.filter.add_speed_offset(*previous.filter.speed_offset)

    def inherit_state(self, previous: TrackState, is_same_frame: bool) -> None:
        """Continue from the tracker of another model. In the same frame the pose carries over."""
        self._track.monitor.inherit_evidence(previous.monitor)
        if is_same_frame and previous.radio_map.is_registered:
            self._transfer_pose(previous)

    # Queries.

    @property
    def state(self) -> TrackState:
        """For reading, or for `switch_map` once this tracker is no longer used."""
        return self._track

    @property
    def radio_map(self) -> RadioMap:
        return self._track.radio_map

    @property
    def valid_pose(self) -> GaussianPose | None:
        """The filter's pose and covariance, if the monitor holds the track to be valid."""
        schmidt_filter = self._track.filter
        if schmidt_filter is None or not self._track.monitor.is_track_valid:
            return None
        return schmidt_filter.pose, schmidt_filter.covariance

    @property
    def matched_anchors(self) -> Ints:
        """The indices (R) of the anchors that were detected in the latest snapshot."""
        update, is_valid = self._track.update, self._track.monitor.is_track_valid
        return update.matched_anchors if update and is_valid else np.empty(0, dtype=int)

    @property
    def base_velocity(self) -> Floats | None:
        """The filter's velocity (3,) in the base frame."""
        return None if self._track.filter is None else self._track.filter.base_velocity

    @property
    def is_odometry_aided(self) -> bool:
        """Whether the robot has odometry, be it excluded at present."""
        return self._track.relocalizer.is_odometry_aided or self.odometry.is_excluded

    @property
    def has_fused_position(self) -> bool:
        """Whether a position fix went into the filter in the latest snapshot."""
        return self._fix_gate.prior is not None

    @property
    def are_fixes_excluded(self) -> bool:
        """Whether position fixes keep contradicting a track that the bearings confirm."""
        return self._fix_gate.is_excluded

    @property
    def is_undisputed(self) -> bool:
        """Whether the track continues, and no detections speak against it."""
        return self._track.monitor.fault_cusum == 0 and not self._track.was_reinitialized

    @property
    def is_nominal(self) -> bool:
        """Whether the latest detections matched anchors, with no sign of a fault."""
        has_anomaly = self._track.relocalizer.anomaly_count > 0
        return len(self.matched_anchors) > 0 and self.is_undisputed and not has_anomaly

    @property
    def is_confirmed_by_mmwave(self) -> bool:
        return len(self.matched_anchors) >= 3 and not self._track.monitor.is_los_ambiguous

    @property
    def needs_map_update(self) -> bool:
        """Whether the map fits poorly, or the track is invalid or has no odometry."""
        is_aided = self.is_odometry_aided and self._track.monitor.is_track_valid
        return self._track.map_fit.is_poor or not is_aided

    def predict_sensor_position(self, mount: Floats) -> tuple[Floats, Floats] | None:
        """A sensor's expected position (2) and its covariance (2, 2), if there is a prior."""
        schmidt_filter = self._track.filter
        if schmidt_filter is None:
            return self._fix_gate.previous_position
        return compute_sensor_position(schmidt_filter.pose, schmidt_filter.covariance, mount)[:2]

    # Implementation.

    @property
    def _is_stationary(self) -> bool:
        return self._standstill.is_stationary and not self.odometry.is_excluded

    @property
    def _can_test_sources(self) -> bool:
        """Whether the map and the receiver's noise are known well enough to expose a fault."""
        radio_map = self.radio_map
        return self._detects_faults and radio_map.is_registered and radio_map.receiver.is_calibrated

    def _update_track(self, all_detections: DetectionBatch, get_net_position: NetPosition) -> None:
        track, prediction = self._track, None
        if not track.monitor.is_track_valid:
            self.sources.readmit_all()
        detections = self.sources.remove_excluded(all_detections)
        if track.filter is not None:
            prediction = track.filter.pose, track.filter.covariance
            update = full_update = MeasurementUpdate(track.radio_map, track.filter, all_detections)
            if detections is not all_detections:
                update = MeasurementUpdate(track.radio_map, track.filter, detections)
            if self._can_test_sources:
                self.sources.add_update(all_detections, full_update)
            track.map_fit = track.map_fit.add_update(full_update)  # A moved source needs mapping.
            if not detections.has_detections:
                return
            self._correct_state(track.filter, detections, update)
        if result := track.relocalizer.add_snapshot(
            detections, prediction, track.update, track.monitor, get_net_position
        ):
            self._apply_relocalization(result)
        if prediction is not None:
            has_failed = track.was_reinitialized or track.monitor.is_contradicted
            track.relocalizer.count_reinitialization(has_failed)
        if self._hint and (
            pose := track.relocalizer.verify_hint(detections, self._hint, self.valid_pose)
        ):
            self._accept_hint(pose)

    def _correct_state(
        self, schmidt_filter: SchmidtFilter, detections: DetectionBatch, update: MeasurementUpdate
    ) -> None:
        track, receiver = self._track, self._track.radio_map.receiver
        track.update = update
        detector, was_kidnapped = track.kidnap_detector, track.kidnap_detector.is_kidnapped
        is_continuous = not track.relocalizer.has_independent_snapshots
        if track.radio_map.is_registered and receiver.is_calibrated and is_continuous:
            covariance = schmidt_filter.covariance
            detector.add_snapshot(
                detections, schmidt_filter.pose, covariance, update.log_evidence, receiver
            )
        if not update.is_association_ambiguous and not detector.is_kidnapped:
            self._fuse_bearings(schmidt_filter, update)
            if update.is_pose_observable:
                track.coasting_count = 0
        track.monitor.report_detections(update.detection_log_odds)
        if detector.is_kidnapped or was_kidnapped:
            track.monitor.report_kidnap(detector.is_kidnapped)
        track.monitor.report_map_evidence(update.log_evidence)
        self._evidence.add_evidence(update.log_evidence)

    def _fuse_bearings(self, schmidt_filter: SchmidtFilter, update: MeasurementUpdate) -> None:
        has_odometry = self._track.relocalizer.is_odometry_aided
        if not self.is_odometry_aided:
            update.update_filter(schmidt_filter, with_power=True)
            return
        measurement = update.build_pose_measurement()
        weight = self._standstill.add_measurement(measurement)
        update.update_filter(schmidt_filter, not has_odometry, weight if has_odometry else 1.0)
        if self.sources.has_suspect_panel:
            self.odometry.restart_test()
        elif self._can_test_sources and (track := self.valid_pose):
            self._test_odometry(schmidt_filter, measurement, track)

    def _test_odometry(
        self, schmidt_filter: SchmidtFilter, measurement: PoseMeasurement, track: GaussianPose
    ) -> None:
        odometry, previous_state = self.odometry, self.odometry.state
        errors = self._track.map_fit.persistent_errors
        total_covariance = track[1] + errors.compute_covariance(track[1], self.radio_map, True)
        constant_fraction = 1 - self._standstill.white_fraction
        slip = odometry.add_measurement(measurement, track, total_covariance, constant_fraction)
        self._slip = slip
        if odometry.state is not previous_state:
            schmidt_filter.reset_biases()
        if slip is None:
            return
        schmidt_filter.move_pose(slip.pose, slip.covariance)
        if odometry.is_excluded:
            velocity = build_rotation_matrix(slip.pose[2]) @ slip.velocity
            variance = np.full(3, slip.velocity_variance.max())
            schmidt_filter.set_velocity(velocity, variance)
        else:
            schmidt_filter.add_speed_offset(slip.velocity_error[0], slip.velocity_variance[0])

    def _apply_relocalization(self, result: Relocalization) -> None:
        track, (pose, covariance) = self._track, result.pose
        match result.action:
            case RelocalizationAction.CORRECT:
                self.apply_pose_prior(pose, np.linalg.inv(covariance))
                track.monitor.report_initialization()
                track.search_pose, track.kidnap_detector = pose, KidnapDetector()
            case RelocalizationAction.REINITIALIZE:
                track.radio_map = _adopt_angle_noise(track.radio_map, result)
                track.monitor.report_map_evidence(result.log_evidence)
                self.initialize_state(pose, covariance)
                track.relocalizer.reset_search()
                track.search_pose = pose
            case RelocalizationAction.RESET:
                self.reset_state()

    def _accept_hint(self, pose: GaussianPose) -> None:
        self.initialize_state(*pose)
        self._hint, self._was_hint_accepted = None, True

    def _transfer_pose(self, previous: TrackState) -> None:
        self.reset_state()
        if previous.filter is not None:
            self.initialize_state(previous.filter.pose, previous.filter.covariance)
            self._track.monitor.report_initialization(previous.monitor.fault_cusum)
        self._track.kidnap_detector = previous.kidnap_detector

    def _add_unmodelled_errors(self, pose: Floats, covariance: Floats) -> GaussianPose | None:
        """The pose with the errors that the filter does not model; None if they have no bound."""
        track, radio_map = self._track, self._track.radio_map
        if self._source:
            covariance[:2, :2] += self._fix_gate.correlated_covariance
            return pose, covariance
        if track.monitor.is_los_ambiguous or not radio_map.survey.is_frame_valid:
            return None
        if not len(radio_map.anchors):  # The pose rests on earlier position fixes.
            covariance[:2, :2] += self._fix_gate.correlated_covariance
        errors = track.map_fit.persistent_errors
        if not self.is_odometry_aided and errors.is_unbounded(radio_map):
            return None
        is_aided = self.is_odometry_aided and self.odometry.is_trusted
        covariance += errors.compute_covariance(covariance, radio_map, is_aided)
        return pose, covariance + radio_map.compute_frame_covariance(pose)


def _has_diverged(schmidt_filter: SchmidtFilter, coasting_count: int, dt_s: float) -> bool:
    if np.trace(schmidt_filter.covariance[:2, :2]) > CONFIG.max_position_std_m**2:
        return True
    return coasting_count > max(CONFIG.max_coasting_s / dt_s, CONFIG.min_coasting_count)


def _adopt_angle_noise(radio_map: RadioMap, result: Relocalization) -> RadioMap:
    """Until the receiver is calibrated, use a search's noise level if it is far below default."""
    hypotheses, receiver = result.hypotheses, radio_map.receiver
    best = hypotheses.log_evidence.argmax()
    if receiver.is_calibrated or hypotheses.matched_count[best] <= 3:
        return radio_map
    angle_std_rad = float(hypotheses.angle_std_rad[best])
    if angle_std_rad >= PRECISE_ANGLE_STD_RAD:
        angle_std_rad = ReceiverModel().angle_std_rad
    return replace(radio_map, receiver=replace(receiver, angle_std_rad=angle_std_rad))
