"""The localizer: JADE maps and labels, the net takes over, and one filter fuses all sensors."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.diagnostics import DiagnosticKey
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Estimate
from mmloc_ros.core.findings import AccessPointStatus, Finding, FindingKind, sort_findings
from mmloc_ros.core.geometry import (
    compose_poses,
    compute_relative_pose,
    invert_pose,
    transform_points,
)
from mmloc_ros.core.measurements import Mounts, Snapshot, check_type
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.pose_chain import (
    FIXED_POSE_INFORMATION,
    NO_MOTION_CONSTRAINT,
    MotionConstraint,
    PosePrior,
    compute_motion_constraint,
)
from mmloc_ros.estimation.pose_hint import PoseHint
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.site_match import SITE_MISMATCH_MESSAGE, SiteMatch
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.scans import get_scan_panels
from mmloc_ros.pipeline import methods, output
from mmloc_ros.pipeline.calibration.calibrator import ExtrinsicCalibrator, Recalibration
from mmloc_ros.pipeline.keyframe_buffer import KeyframeBuffer, PendingKeyframe
from mmloc_ros.pipeline.mapping_job import InlineExecutor, MappingResult
from mmloc_ros.pipeline.mapping_scheduler import MappingScheduler, SchedulerState
from mmloc_ros.pipeline.model import (
    SITE_FRAME,
    Model,
    Samples,
    check_site_compatibility,
    match_model_names,
    name_odometry_frame,
)
from mmloc_ros.pipeline.model_validation import ModelPart, ModelValidator, ValidationResult
from mmloc_ros.pipeline.pose_tracker import PoseTracker, TrackReport
from mmloc_ros.pipeline.sensor_front_end import SensorFrontEnd
from mmloc_ros.pipeline.source_diagnostics import SourceDiagnostics
from mmloc_ros.pipeline.training_scheduler import TrainingScheduler, add_optical_samples


class Phase(StrEnum):
    """WAITING until the first pose; then JADE or NET while there is one, and LOST otherwise."""

    WAITING = "waiting"
    JADE = "jade"
    NET = "net"
    LOST = "lost"


@dataclass(frozen=True)
class StepResult:
    """The pose to publish, if any; each method's unfiltered pose; and the row for a smoother."""

    estimate: Estimate | None
    fixes: dict[str, Floats]
    keyframe: PendingKeyframe


class Localizer:
    """Takes snapshots in time order. Map updates run on the executor `jobs`, or else inline.

    `revision` increases whenever `model` changes. An `interval_factor` above 1 makes map updates
    that much rarer, for callers that need no pose at once.
    """

    def __init__(
        self,
        site: Site,
        settings: Settings,
        mounts: Mounts | None = None,
        model: Model | None = None,
        jobs: Executor | None = None,
        interval_factor: float = 1.0,
    ) -> None:
        self.mounts, self.phase, self.revision = mounts or Mounts(), Phase.WAITING, 0
        self._site, self._settings = site, settings
        self._executor, self._interval_factor = jobs or InlineExecutor(), interval_factor
        self._validator = ModelValidator(self._executor)
        self._calibrator = ExtrinsicCalibrator(model.extrinsics if model else None)
        self._previous_snapshot: Snapshot | None = None
        self._estimate: Estimate | None = None
        self._has_advanced_replay = False
        self._notes: dict[str, str] = {}
        frame = SITE_FRAME if methods.is_frame_fixed_by_site(site, settings) else ""
        self.load(model or Model(site, frame=frame))

    def step(self, snapshot: Snapshot, own_fixes: bool = True) -> StepResult:
        """Process one snapshot. `own_fixes` also computes each method's unfiltered pose."""
        check_type("snapshot", snapshot, Snapshot)
        calibrator = self._calibrator
        if methods.uses_mmwave(self._settings.method):
            self._apply_recalibration(calibrator.add_snapshot(snapshot, self.mounts))
        aligned = calibrator.align_snapshot(snapshot)
        result = self.track_snapshot(aligned.snapshot, own_fixes)
        if self._scheduler.radio_map.is_registered:
            calibrator.set_motion_model(self.motion_model)
        self._estimate = result.estimate and calibrator.correct_estimate(result.estimate, aligned)
        fixes = calibrator.correct_fixes(result.fixes, aligned)
        return StepResult(self._estimate, fixes, result.keyframe)

    def track_snapshot(self, snapshot: Snapshot, own_fixes: bool) -> StepResult:
        """As `step`, for a snapshot on the odometry's clock, and with no correction of the pose."""
        self._apply_background_results()  # The only point at which the map or the model changes.
        snapshot = match_model_names(snapshot, self._model)
        tracker, sensors, mounts = self._tracker, self._sensors, self._corrected_mounts
        had_pose = tracker.valid_pose is not None

        constraint = compute_motion_constraint(self._previous_snapshot, snapshot)
        self._previous_snapshot = snapshot
        sensors.start_snapshot(snapshot, constraint[1], tracker)
        tracker.predict_state(*constraint)
        tracker.sources.start_snapshot(get_scan_panels(snapshot))
        origin = self._define_frame(snapshot)

        if self._scheduler.is_map_mature:
            sensors.try_optical_alone(tracker, mounts)
        detections = sensors.update_mmwave(tracker, mounts, self._model.net)
        sensors.update_optical(tracker, mounts)
        report = tracker.build_report()
        self._sources.add_snapshot(snapshot, constraint[0], detections, sensors)

        keyframe = self._build_keyframe(snapshot, detections, constraint, report, origin, had_pose)
        self._add_keyframe(snapshot, keyframe, report)
        self._validator.submit_if_due(self._model, self._scheduler.radio_map)
        fixes = self._compute_unfiltered_fixes() if own_fixes else {}
        return StepResult(self._build_estimate(snapshot.time_s, report), fixes, keyframe)

    # The pose.

    def set_pose(self, pose: Floats, covariance: Floats) -> None:
        """A hint of the base's pose in the output frame, used once measurements confirm it.

        With no map to localize in, it defines the output frame instead.
        """
        tracked = self._tracker.valid_pose
        if tracked is not None and not self._can_relocalize:
            self.tie = compose_poses(pose, invert_pose(tracked[0]))
            return
        self._tracker.set_hint(
            PoseHint.from_user(compute_relative_pose(self.tie, pose), covariance)
        )

    def relocalize(self) -> None:
        """Drop the pose, and search the whole map for it."""
        if self._can_relocalize:
            self._tracker.reset_state()
            self._interrupt_track()

    # The model.

    @property
    def model(self) -> Model:
        """All that has been learned so far."""
        model = self._model
        if self._scheduler.site_match is not SiteMatch.OTHER_SITE:
            model = replace(model, extrinsics=self._calibrator.extrinsics or model.extrinsics)
        if not methods.uses_map(self._settings.method):
            return model
        return replace(model, atlas=self._scheduler.export_map(self.identifiers))

    @property
    def tie(self) -> Floats:
        """The map frame's pose in the output frame."""
        return self._model.tie

    @tie.setter
    def tie(self, output_from_map: Floats) -> None:
        self._set_model(replace(self._model, tie=output_from_map))

    def load(self, model: Model) -> None:
        """Use this model, in its frame, and search for the pose. An InputError changes nothing."""
        self._start_model(model, MotionModel())

    def offer(self, model: Model) -> None:
        """A trainer's model. Each part is taken once it proves no worse than the present one."""
        self._validator.add_candidate(model, self._model, self._sensors.optical_localizer)
        if model.atlas is None and not self._model.frame:
            self.load(model)

    def samples(self, robot: str) -> Samples | None:
        """Training samples, whenever enough of them are new."""
        model, settings, count = self._model, self._settings, self._keyframes.count
        is_verified = self._scheduler.site_match is SiteMatch.SAME_SITE
        if not model.frame or settings.method == "jade" or not is_verified:
            return None
        radio_map, optical_samples, has_net = None, None, model.net is not None
        is_mmwave_due = self._training.poll_mmwave(count, self._scheduler.radio_map, has_net)
        if is_mmwave_due and not (settings.freeze_map and has_net):
            radio_map = self.model.atlas
            self._validator.clear_snapshots()
        if (optical := self._sensors.active_optical) and self._training.poll_optical(count):
            optical_samples = optical.get_samples()
        if radio_map is None and optical_samples is None:
            return None
        sent_model = Model(model.site, radio_map, frame=model.frame, tie=model.tie)
        return Samples(robot, sent_model, optical_samples)

    def finish_recording(self) -> Samples:
        """Map the remaining keyframes, and return all samples."""
        receiver, optical = self.radio_map.receiver, self._sensors.optical_localizer
        for result in self._scheduler.finish_mapping(self._keyframes, self.identifiers, receiver):
            self._apply_mapping_result(result)
        return Samples("", self.model, optical.get_samples() if optical else None)

    # Diagnostics.

    def status(self) -> dict[str, str]:
        """The diagnostics. `problem` says why there is no pose within the alert limit."""
        scheduler, optical = self._scheduler, self._sensors.active_optical
        values = output.build_diagnostics(self._tracker, scheduler.radio_map, self.motion_model)
        values |= self._notes | (optical.get_status() if optical else {})
        values |= self._calibrator.get_status()
        values |= output.build_integrity_diagnostics(self._estimate, self._settings.alert_limit_m)
        if reason := self._get_blocking_reason():
            values[DiagnosticKey.PROBLEM] = reason
        elif self.phase is Phase.LOST:
            values[DiagnosticKey.PROBLEM] = output.LOST_MESSAGE
        elif self.phase is Phase.WAITING and self._previous_snapshot is not None:
            values[DiagnosticKey.PROBLEM] = methods.WAITING_MESSAGE
        return {str(key): value for key, value in values.items()}

    @property
    def findings(self) -> list[Finding]:
        """What is wrong with the installation now, the likeliest root cause first."""
        findings = list(self._scheduler.radio_map.survey.findings)
        if self._scheduler.site_match is SiteMatch.OTHER_SITE:
            findings.append(Finding(FindingKind.OTHER_SITE, SITE_MISMATCH_MESSAGE))
        findings += self._sources.findings + self._calibrator.findings
        return sort_findings(findings)

    @property
    def access_point_statuses(self) -> list[AccessPointStatus]:
        """The status of each access point that is surveyed or has reported, sorted by name."""
        return self._sources.access_point_statuses

    def check_possible(self) -> None:
        """Raise InputError if the input so far can give no pose, or is of another site."""
        if reason := self._get_blocking_reason():
            raise InputError(reason)

    @property
    def radio_map(self) -> RadioMap:
        """The map in which the pose is tracked."""
        return self._tracker.radio_map

    @property
    def latest_map(self) -> RadioMap:
        """The result of the latest map update, which may be unregistered or not yet in use."""
        return self._scheduler.radio_map

    @property
    def motion_model(self) -> MotionModel:
        """The odometry's biases and noise, as estimated so far."""
        return self._scheduler.motion_model

    @property
    def identifiers(self) -> IdentifierRegistry:
        """The indices of access points and path labels in the map."""
        return self._sensors.identifiers

    @property
    def is_nominal(self) -> bool:
        """Whether the latest detections confirmed the pose in a registered map."""
        return self.radio_map.is_registered and self._tracker.is_nominal

    @property
    def tracking_phase(self) -> Phase:
        """The phase while there is a pose: NET once a trained model is in use."""
        model = self._model
        has_optical_only = model.optical is not None and not len(self.radio_map.keyframes)
        is_trained = model.net is not None or model.paper_net is not None or has_optical_only
        return Phase.NET if is_trained and self._settings.method != "jade" else Phase.JADE

    @property
    def matched_anchor_positions(self) -> Floats:
        """The anchors (R, 2) that the latest snapshot detected, in the output frame."""
        return transform_points(self.tie, self.radio_map.xy[self._tracker.matched_anchors])

    # Work that need not delay a pose.

    @property
    def has_deferred_work(self) -> bool:
        """Whether `run_deferred_work` or a map update may take some milliseconds."""
        is_mapping = self._scheduler.state is not SchedulerState.IDLE
        return is_mapping or self._sensors.is_global_search_due

    def run_deferred_work(self) -> None:
        """Do the next step's background work now: a node calls this once a pose is published."""
        self._sensors.run_global_search()
        if self._has_advanced_replay:
            return
        scheduler = self._scheduler
        if result := scheduler.poll_result(self._keyframes):
            self._apply_mapping_result(result)
        self._has_advanced_replay = scheduler.state is SchedulerState.REPLAYING
        has_switched = scheduler.advance_replay(self._keyframes, self._tracker)
        if has_switched and scheduler.site_match is SiteMatch.SAME_SITE:
            self.revision += 1

    # Implementation.

    @property
    def _can_relocalize(self) -> bool:
        return len(self.radio_map.anchors) > 0 or self._sensors.active_optical is not None

    @property
    def _corrected_mounts(self) -> Mounts:
        return self._calibrator.correct_mounts(self.mounts)

    def _apply_recalibration(self, recalibration: Recalibration) -> None:
        """Restart with new extrinsics, from the last model that the refuted ones did not affect."""
        if recalibration is Recalibration.NONE:
            return
        model = self.model if recalibration is Recalibration.CHANGED else self._initial_model
        self._calibrator.recalibrate()
        self._previous_snapshot, self._validator = None, ModelValidator(self._executor)
        self.load(replace(model.release_frame(), tie=self.tie))

    def _set_model(self, model: Model) -> None:
        self._model = model
        self.revision += 1

    def _start_model(self, model: Model, motion_model: MotionModel) -> None:
        check_site_compatibility(self._site, model.site)
        settings, uses_map = self._settings, methods.uses_map(self._settings.method)
        site = (
            methods.get_mmwave_site(model.site, settings) if model.frame == SITE_FRAME else Site()
        )
        radio_map = model.atlas or RadioMap.from_site(site)
        self._sensors = SensorFrontEnd(model, settings.method, radio_map)
        if not uses_map:  # Only the motion's noise is left to estimate.
            radio_map, settings = RadioMap.from_site(Site()), replace(settings, freeze_map=True)
        is_map_confirmed = model.atlas is None or not uses_map
        self._tracker = PoseTracker(
            radio_map, motion_model, is_map_confirmed=is_map_confirmed, detects_faults=True
        )
        self._sources = SourceDiagnostics(site, self._tracker)
        self._keyframes = KeyframeBuffer()
        self._scheduler = MappingScheduler(
            site, settings, radio_map, motion_model, self._executor, self._interval_factor
        )
        self._training = TrainingScheduler(radio_map, model.optical is not None)
        self._initial_model = model
        self._set_model(model)

    def _apply_background_results(self) -> None:
        while result := self._validator.poll_result():
            self._apply_validation_result(result)
        self.run_deferred_work()
        self._has_advanced_replay = False

    def _apply_mapping_result(self, result: MappingResult) -> None:
        self._tracker.report_site_match(self._scheduler.site_match is SiteMatch.OTHER_SITE)
        self._calibrator.align_panels(result.panel_errors)
        if optical := self._sensors.optical_localizer:
            add_optical_samples(optical, result, self.mounts.optical)

    def _apply_validation_result(self, result: ValidationResult) -> None:
        self._notes[DiagnosticKey.HANDOVER] = result.reason
        model, part, optical = result.model, result.accepted_part, self._sensors.optical_localizer
        is_frozen = self._settings.freeze_map and len(self.radio_map.keyframes) > 0
        if part is ModelPart.OPTICAL:
            if optical and model.optical and model.frame == self._model.frame:
                optical.set_model(model.optical)
                self._set_model(replace(self._model, optical=model.optical))
        elif part is ModelPart.MAP and not is_frozen:
            self._adopt_map(model)
        elif part is not ModelPart.NONE and model.atlas and model.frame == self._model.frame:
            names = model.atlas.access_point_names, model.atlas.label_names
            if self.identifiers.adopt_numbering(*names):
                self._set_model(replace(self._model, net=model.net, net_error_m=model.net_error_m))
            elif not is_frozen:
                self._adopt_map(model)

    def _adopt_map(self, model: Model) -> None:
        """Move into a fleet's map. In the same frame the pose carries over without a jump."""
        current, previous_track = self._model, self._tracker.state
        is_same_frame = model.frame == current.frame
        if is_same_frame:
            tie = current.tie if current.tie.any() else model.tie
            model = replace(model, tie=tie, optical=current.optical or model.optical)
        elif current.frame:
            note = f"changed from {current.frame} to the fleet's, {model.frame}"
            self._notes[DiagnosticKey.FRAME] = note
        self._start_model(model, self.motion_model)
        self._tracker.inherit_state(previous_track, is_same_frame)

    def _define_frame(self, snapshot: Snapshot) -> PosePrior | None:
        """If nothing else defines the map frame, the first odometry pose does."""
        if self._model.frame or snapshot.odom_from_base is None or not snapshot.reports:
            return None
        self._set_model(replace(self._model, frame=name_odometry_frame(snapshot)))
        covariance = np.linalg.inv(FIXED_POSE_INFORMATION)
        self._tracker.initialize_state(snapshot.odom_from_base, covariance)
        return snapshot.odom_from_base, FIXED_POSE_INFORMATION

    def _interrupt_track(self) -> None:
        self._keyframes.break_motion_chain()
        self._scheduler.invalidate_replay()

    def _build_keyframe(
        self,
        snapshot: Snapshot,
        detections: DetectionBatch,
        constraint: MotionConstraint,
        report: TrackReport,
        origin: PosePrior | None,
        had_pose: bool,
    ) -> PendingKeyframe:
        # An unregistered map rests on odometry alone, so a jump on the survey does not affect it.
        is_odometry_map = not self.radio_map.is_registered and snapshot.odom_from_base is not None
        if had_pose and (report.was_reinitialized or report.pose is None) and not is_odometry_map:
            self._keyframes.break_motion_chain()
            constraint = NO_MOTION_CONSTRAINT
        return PendingKeyframe(
            constraint,
            self._tracker.sources.remove_unmappable(detections),
            report.pose,
            origin or report.prior,
            snapshot.cir,
            is_unmapped=report.has_unmapped_detections or report.pose is None,
            needs_map_update=report.needs_map_update,
            is_stationary=report.is_stationary,
            odometry_state=self._tracker.odometry.state,
            fault_duration_s=report.slip.duration_s if report.slip else 0.0,
        )

    def _add_keyframe(
        self, snapshot: Snapshot, keyframe: PendingKeyframe, report: TrackReport
    ) -> None:
        if report.was_hint_accepted:
            self._interrupt_track()
        if report.slip is not None:
            self._keyframes.exclude_odometry(
                self._tracker.odometry.onset_state, report.slip.duration_s
            )
            self._scheduler.invalidate_replay()
        if snapshot.reports and methods.uses_map(self._settings.method):
            self._validator.add_snapshot(snapshot, report.pose, self._corrected_mounts)
        is_surveyed = self.radio_map.anchors.is_surveyed.any()
        if keyframe.prior is not None and keyframe.detections.has_detections and is_surveyed:
            keyframe = replace(keyframe, prior=None)  # The map must label the CIRs independently.
        if self._sensors.is_mmwave_skipped:
            self._keyframes.skip_snapshot()
        elif self._model.frame and self._keyframes.add_snapshot(snapshot, keyframe):
            receiver = self.radio_map.receiver
            self._scheduler.submit_if_due(self._keyframes, self.identifiers, receiver)
        optical = self._sensors.optical_localizer
        if optical and snapshot.cir is not None and not len(self._scheduler.radio_map.keyframes):
            optical.add_sample(snapshot.cir)

    def _build_estimate(self, time_s: float, report: TrackReport) -> Estimate | None:
        if report.output is None:
            self.phase = Phase.WAITING if self.phase is Phase.WAITING else Phase.LOST
            return None
        self.phase = self.tracking_phase
        estimate = Estimate(time_s, *report.output, report.source or self.phase.value)
        return output.transform_to_output_frame(estimate, self.tie)

    def _compute_unfiltered_fixes(self) -> dict[str, Floats]:
        if self._scheduler.site_match is SiteMatch.OTHER_SITE:
            return {}
        mounts, net = self._corrected_mounts, self._model.net
        fixes = self._sensors.compute_unfiltered_fixes(self._tracker, mounts, net)
        return {name: compose_poses(self.tie, pose) for name, pose in fixes.items()}

    def _get_blocking_reason(self) -> str:
        """Why further input of the same kind can give no pose; "" if it may."""
        if self._scheduler.site_match is SiteMatch.OTHER_SITE:
            return SITE_MISMATCH_MESSAGE
        if self.phase is not Phase.WAITING or self._previous_snapshot is None:
            return ""
        return self._sensors.get_blocking_reason(
            self._model, self._scheduler.radio_map, self._tracker
        )
