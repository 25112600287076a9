"""Corrects the tracker's input by the estimated extrinsics, and its output back to the base.

Errors of any size are found with no map, and removed from the input. What remains is small enough
for the motion model's linearized biases, from which `refine_extrinsics` corrects the output.
"""

import copy
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import UNKNOWN_YAW_VARIANCE, Estimate
from mmloc_ros.core.findings import Finding, FindingKind
from mmloc_ros.core.geometry import (
    build_rotation_matrix,
    compose_poses,
    compute_relative_pose,
    wrap_angle,
)
from mmloc_ros.core.measurements import Mounts, Snapshot
from mmloc_ros.estimation.extrinsic_priors import CONFIG as PRIORS
from mmloc_ros.estimation.extrinsic_priors import estimate_error, retain_likelihoods
from mmloc_ros.estimation.motion_model import DELAY, MotionModel
from mmloc_ros.mmwave.mapping.panel_calibration import PanelErrors
from mmloc_ros.optical.model import OPTICAL_METHODS
from mmloc_ros.pipeline.calibration.clock_offset import ClockOffsetEstimator
from mmloc_ros.pipeline.calibration.extrinsics import REVERSED_ROTATION_MESSAGE, Extrinsics
from mmloc_ros.pipeline.calibration.mount_yaw import MountYawEstimator, share_evidence
from mmloc_ros.pipeline.calibration.odometry_history import OdometryHistory
from mmloc_ros.pipeline.calibration.refinement import Refinement, refine_extrinsics
from mmloc_ros.pipeline.calibration.retiming import Retimer
from mmloc_ros.pipeline.calibration.scan_samples import ScanSample, sample_snapshot


@dataclass(frozen=True)
class CalibratorConfig:
    """The sampling of the snapshots, and the coarse estimators' noise."""

    sample_interval_s: float = 0.39
    """Every fourth snapshot at 10 Hz."""
    azimuth_std_rad: float = 0.07
    """Fixed, since a receiver model that is learned under a gross fault overstates the noise."""
    velocity_interval_s: float = 0.1
    correction_time_s: float = 1.0
    """The time in which the measurements correct an error of the tracker's prediction."""
    max_panel_count: int = 16
    max_alignment_count: int = 3
    """Each alignment of the panels restarts the localizer."""


CONFIG = CalibratorConfig()


class Recalibration(Enum):
    """Whether the data refutes the coarse corrections in use."""

    NONE = auto()
    INITIAL = auto()
    """They were never confirmed, so that all that was learned with them is invalid."""
    CHANGED = auto()
    """They were right until recently."""


@dataclass(frozen=True)
class AlignedSnapshot:
    """A snapshot on the odometry's clock, and what carries its pose to the original `stamp_s`.

    `motion` (3,) is the odometry from `snapshot.time_s` to `stamp_s`, or None if that is missing.
    `velocity` (3,) is the base's, and `covariance` (3, 3) covers gross errors that are still
    plausible; both are in the base frame, and None where the radio has no odometry to compare with.
    """

    snapshot: Snapshot
    stamp_s: float
    motion: Floats | None
    velocity: Floats | None = None
    covariance: Floats | None = None


class ExtrinsicCalibrator:
    """For each snapshot call `add_snapshot`, `recalibrate` if it says so, and `align_snapshot`.

    `stored` may be another robot's, or out of date. It only raises the prior of its values.
    """

    def __init__(self, stored: Extrinsics | None = None) -> None:
        self._stored = stored or Extrinsics()
        self._clock = ClockOffsetEstimator(self._stored.clock_offset_s)
        self._yaws: dict[str, MountYawEstimator] = {}
        self._relative_yaws_rad: dict[str, float] = {}
        self._alignment_count, self._is_realigned = 0, False
        self._mounts = Mounts()
        self._odometry, self._retimer = OdometryHistory(), Retimer()
        self._samples: deque[ScanSample] = deque()
        self._sampled_s = -math.inf
        self._motion_model = self._received_model = MotionModel()
        self._refinement: Refinement | None = None

    # The input.

    def add_snapshot(self, snapshot: Snapshot, mounts: Mounts) -> Recalibration:
        """Update the coarse estimators. `mounts` are the stated ones."""
        self._mounts = mounts
        if not self._odometry.add_snapshot(snapshot):
            self._start_segment()
        if self._is_realigned:
            return Recalibration.INITIAL
        is_due = snapshot.time_s >= self._sampled_s + CONFIG.sample_interval_s
        if not is_due or not snapshot.reports or snapshot.odom_from_base is None:
            return Recalibration.NONE
        self._sampled_s, sample = snapshot.time_s, sample_snapshot(snapshot, mounts)
        self._clock.add_sample(sample, self._odometry, CONFIG.azimuth_std_rad)
        self._samples.append(sample)
        while self._samples and self._samples[0].time_s - self._clock.offset_s <= snapshot.time_s:
            self._update_yaws(self._samples.popleft())

        if self._clock.is_rotation_reversed:
            return Recalibration.NONE
        were_confirmed = [yaw.is_confirmed for yaw in self._yaws.values() if yaw.is_refuted]
        if self._clock.is_refuted:
            were_confirmed.append(self._clock.is_confirmed)
        if not were_confirmed:
            return Recalibration.NONE
        return Recalibration.CHANGED if all(were_confirmed) else Recalibration.INITIAL

    def align_panels(self, errors: PanelErrors | None) -> bool:
        """Correct the mapper's `errors`, if any, and return whether its map is now invalid."""
        if not errors or len(self._yaws) < 2 or self._alignment_count >= CONFIG.max_alignment_count:
            return False
        mounts, yaws_rad = self.correct_mounts(self._mounts), self._relative_yaws_rad
        for panel in self._yaws:
            is_panel = np.isclose(errors.mounts, mounts.get_panel_pose(panel)).all(axis=1)
            yaws_rad[panel] = yaws_rad.get(panel, 0.0) + float(errors.yaw_rad[is_panel].sum())
        self._alignment_count, self._is_realigned = self._alignment_count + 1, True
        return True

    def recalibrate(self) -> None:
        """Replace the refuted corrections. The motion model's biases are then invalid."""
        self._motion_model, self._refinement, self._is_realigned = MotionModel(), None, False
        if self._clock.is_refuted:
            if not self._clock.is_confirmed:  # The yaws' evidence rests on the wrong odometry.
                self._yaws = {panel: self._create_yaw_estimator(panel) for panel in self._yaws}
                self._relative_yaws_rad, self._alignment_count = {}, 0
            self._clock.adopt_estimate()
            self._retimer = Retimer(self._clock.offset_s)
            for yaw in self._yaws.values():
                yaw.start_segment()
        for yaw in self._yaws.values():
            if yaw.is_improbable:
                yaw.adopt_estimate()
                self._relative_yaws_rad, self._alignment_count = {}, 0

    def correct_mounts(self, mounts: Mounts) -> Mounts:
        """The stated `mounts` with the corrections of their yaw."""
        panels = {
            panel: mounts.get_panel_pose(panel) + np.array([0, 0, error_rad])
            for panel, error_rad in self._yaw_corrections_rad.items()
            if error_rad
        }
        if not panels:
            return mounts
        if len(self._yaws) == 1:
            mounts = replace(mounts, mmwave=next(iter(panels.values())))
        return replace(mounts, panels=mounts.panels | panels)

    def align_snapshot(self, snapshot: Snapshot) -> AlignedSnapshot:
        """Retime the snapshot that was last added."""
        retimed = self._retimer.retime_snapshot(snapshot, self._odometry)
        start, stop = retimed.odom_from_base, snapshot.odom_from_base
        motion: Floats | None = np.zeros(3)
        if retimed is not snapshot:
            motion = None if start is None or stop is None else compute_relative_pose(start, stop)
        if start is None or not self._yaws:
            return AlignedSnapshot(retimed, snapshot.time_s, motion)
        velocity = self._odometry.estimate_velocity(retimed.time_s, CONFIG.velocity_interval_s)
        covariance = self._clock.compute_covariance(self._odometry, snapshot.time_s)
        # Under a wrong yaw the tracker moves in a wrong direction, until its map corrects it.
        drift_m = math.hypot(*velocity[:2]) * CONFIG.correction_time_s
        variance = min(yaw.heading_variance for yaw in self._yaws.values())
        covariance += variance * np.diag([drift_m**2, drift_m**2, 1])
        return AlignedSnapshot(retimed, snapshot.time_s, motion, velocity, covariance)

    def align_recording(self, snapshots: list[Snapshot]) -> list[AlignedSnapshot]:
        """Retime all the snapshots that were added, by the final corrections."""
        self._odometry, self._retimer = OdometryHistory(), Retimer(self._clock.offset_s)
        aligned = []
        for snapshot in snapshots:
            self._odometry.add_snapshot(snapshot)
            aligned.append(self.align_snapshot(snapshot))
        return aligned

    # The output.

    def set_motion_model(self, motion_model: MotionModel) -> None:
        """The biases that were estimated in a registered map, from the corrected input."""
        if motion_model is not self._received_model:
            self._received_model, self._refinement = motion_model, None
            self._motion_model = retain_likelihoods(motion_model, self._motion_model)
            delay = estimate_error(self._motion_model, DELAY, PRIORS.delay, is_faulty=True)
            self._clock.linearized_offset_s = -float(delay.mean[0])

    def correct_estimate(self, estimate: Estimate, aligned: AlignedSnapshot) -> Estimate | None:
        """The base's pose at the stamp, with the extrinsics' uncertainty; None if it is unknown."""
        if aligned.motion is None or self._clock.is_rotation_reversed:
            return None
        if aligned.velocity is None or estimate.covariance[2, 2] >= UNKNOWN_YAW_VARIANCE:
            return replace(estimate, time_s=aligned.stamp_s)
        correction = self._compute_correction(aligned.motion, aligned.velocity)
        added = self._compute_added_covariance(aligned, aligned.velocity)
        if estimate.source in OPTICAL_METHODS and not self._clock.offset_s:
            correction[:2] = added[:2] = added[:, :2] = 0  # The radio gave only the heading.
        pose = compose_poses(estimate.pose, correction)
        jacobian, rotation = np.eye(3), build_rotation_matrix(pose[2])
        jacobian[:2, 2] = estimate.pose[1] - pose[1], pose[0] - estimate.pose[0]
        covariance = jacobian @ estimate.covariance @ jacobian.T + rotation @ added @ rotation.T
        return replace(estimate, time_s=aligned.stamp_s, pose=pose, covariance=covariance)

    def correct_fixes(
        self, fixes: dict[str, Floats], aligned: AlignedSnapshot
    ) -> dict[str, Floats]:
        """As `correct_estimate`, for each method's unfiltered pose (3,)."""
        corrected = {}
        for name, pose in fixes.items():
            source = OPTICAL_METHODS[0] if name == "optical" else name
            estimate = Estimate(aligned.stamp_s, pose, np.zeros((3, 3)), source)
            if result := self.correct_estimate(estimate, aligned):
                corrected[name] = result.pose
        return corrected

    # Diagnostics.

    @property
    def extrinsics(self) -> Extrinsics | None:
        """The present estimates; None until the radio and the odometry have both reported."""
        if not self._yaws:
            return None
        refinement = self._get_refinement()
        yaw_rad = float(refinement.yaw_rad.mean[0])
        return Extrinsics(
            self._clock.offset_s + float(refinement.clock_offset_s.mean[0]),
            refinement.clock_offset_s.max_std,
            refinement.position_m.mean,
            refinement.position_m.max_std,
            {name: wrap_angle(one + yaw_rad) for name, one in self._yaw_corrections_rad.items()},
            refinement.yaw_rad.max_std,
        )

    @property
    def findings(self) -> list[Finding]:
        if self._clock.is_rotation_reversed:
            return [Finding(FindingKind.MIRRORED_GEOMETRY, REVERSED_ROTATION_MESSAGE)]
        extrinsics = self.extrinsics
        return extrinsics.build_findings() if extrinsics else []

    def get_status(self) -> dict[str, str]:
        extrinsics = self.extrinsics
        return extrinsics.build_diagnostics() if extrinsics else {}

    # Implementation.

    @property
    def _yaw_corrections_rad(self) -> dict[str, float]:
        fine_rad = self._relative_yaws_rad
        return {name: yaw.error_rad + fine_rad.get(name, 0.0) for name, yaw in self._yaws.items()}

    def _start_segment(self) -> None:
        self._sampled_s = -math.inf
        self._samples.clear()
        self._clock.start_segment()
        for yaw in self._yaws.values():
            yaw.start_segment()

    def _create_yaw_estimator(self, panel: str) -> MountYawEstimator:
        return MountYawEstimator(self._stored.yaw_errors_rad.get(panel, 0.0))

    def _update_yaws(self, sample: ScanSample) -> None:
        odom_from_base = self._odometry.interpolate_pose(sample.time_s - self._clock.offset_s)
        for panel, scan in sample.panels.items():
            if panel not in self._yaws and len(self._yaws) < CONFIG.max_panel_count:
                self._yaws[panel] = self._create_yaw_estimator(panel)
                self._refinement = None
            if panel in self._yaws and odom_from_base is not None and self._clock.is_probable:
                mount = self._mounts.get_panel_pose(panel)
                self._yaws[panel].add_scan(scan, odom_from_base, mount, CONFIG.azimuth_std_rad)
        share_evidence(list(self._yaws.values()))

    def _get_refinement(self) -> Refinement:
        if self._refinement is None:
            self._refinement = refine_extrinsics(
                self._motion_model,
                np.mean([self._mounts.get_panel_pose(panel)[:2] for panel in self._yaws], axis=0),
                self._stored.position_error_m,
                has_clock_fault=self._clock.offset_s != 0,
                has_yaw_fault=any(self._yaw_corrections_rad.values()),
            )
        return self._refinement

    def _compute_correction(self, motion: Floats, velocity: Floats) -> Floats:
        """The base at the stamp, in the tracked frame at the retimed snapshot."""
        refinement = self._get_refinement()
        motion = motion + velocity * refinement.clock_offset_s.mean
        motion[:2] *= math.exp(self._motion_model.bias[0])
        return compose_poses(refinement.tracked_from_base, motion)

    def _compute_added_covariance(self, aligned: AlignedSnapshot, velocity: Floats) -> Floats:
        """The covariance (3, 3) of `_compute_correction`."""
        refinement = self._get_refinement()
        covariance = np.outer(velocity, velocity) * refinement.clock_offset_s.covariance
        covariance[:2, :2] += refinement.position_m.covariance
        covariance[2:, 2:] += refinement.yaw_rad.covariance
        if aligned.motion is not None and (lag_s := aligned.stamp_s - aligned.snapshot.time_s):
            x_m, y_m, _ = aligned.motion.tolist()
            lateral = np.array([-y_m, x_m, 0])
            covariance += np.outer(lateral, lateral) * refinement.yaw_rad.covariance
            variance = self._motion_model.compute_increment_variance(aligned.motion, lag_s)
            covariance += np.diag(variance)
        return np.asarray(covariance + aligned.covariance)


def calibrate_recording(
    snapshots: list[Snapshot], mounts: Mounts, stored: Extrinsics | None
) -> Iterator[tuple[ExtrinsicCalibrator, list[AlignedSnapshot]]]:
    """For each part of a recording with constant extrinsics, its calibrator and its snapshots."""
    calibrator, start = ExtrinsicCalibrator(stored), 0
    for index, snapshot in enumerate(snapshots):
        recalibration = calibrator.add_snapshot(snapshot, mounts)
        if recalibration is Recalibration.CHANGED:
            previous = copy.deepcopy(calibrator)
            yield previous, previous.align_recording(snapshots[start:index])
            start = index
        if recalibration is not Recalibration.NONE:
            calibrator.recalibrate()
    yield calibrator, calibrator.align_recording(snapshots[start:])
