"""The keys of the diagnostics. Their values are released: users' monitors match on them."""

from dataclasses import dataclass
from enum import StrEnum


class DiagnosticKey(StrEnum):
    """A key of `Localizer.status()` or of a node's status on /diagnostics."""

    PHASE = "phase"
    PROBLEM = "problem"
    FRAME = "frame"
    HANDOVER = "handover"
    ANCHOR_COUNT = "anchors"
    WALL_COUNT = "walls"
    KEYFRAME_COUNT = "keyframes"
    MATCHED_PATH_COUNT = "matched_paths"
    RESIDUAL_DEG = "residual_deg"
    ANGLE_NOISE_DEG = "angle_noise_deg"
    ODOMETRY_SCALE = "odometry_scale"
    CLOCK_OFFSET_S = "clock_offset_s"
    CLOCK_OFFSET_STD_S = "clock_offset_std_s"
    MOUNT_YAW_ERROR_DEG = "mount_yaw_error_deg"
    MOUNT_YAW_STD_DEG = "mount_yaw_std_deg"
    MOUNT_POSITION_ERROR_M = "mount_position_error_m"
    MOUNT_POSITION_STD_M = "mount_position_std_m"
    OPTICAL_MODEL = "optical_model"
    OPTICAL_SAMPLE_COUNT = "optical_samples"
    OPTICAL_FAULTY = "optical_faulty"
    OPTICAL_FIX = "optical_fix"
    MMWAVE_HZ = "mmwave_hz"
    OPTICAL_HZ = "optical_hz"
    ODOMETRY_HZ = "odometry_hz"
    POSE_HZ = "pose_hz"
    LATENCY_MS = "latency_ms"
    AGE_MS = "age_ms"
    DROPPED_COUNT = "dropped"
    PROTECTION_LEVEL_M = "protection_level_m"
    ALERT_LIMIT_M = "alert_limit_m"


class AccessPointKey(StrEnum):
    """A key of an access point's status on /diagnostics."""

    NAME = "access_point"
    RATE_HZ = "rate_hz"
    DETECTION_AGE_S = "last_detection_s"
    RESIDUAL_DEG = "residual_deg"


class FindingKey(StrEnum):
    """A key of a finding's status on /diagnostics."""

    KIND = "kind"
    ACCESS_POINTS = "access_points"


class Stream(StrEnum):
    """A stream of messages, whose rate and faults are reported under its name."""

    MMWAVE = "mmwave"
    OPTICAL = "optical"
    ODOMETRY = "odometry"
    TF = "tf"
    POSE = "pose"


class FaultKind(StrEnum):
    """A kind of fault that is counted. See `Fault.key` for its key."""

    # Faults of one stream.
    LATE = "late"
    REPEATED = "repeated"
    OUTLIER = "outlier"
    UNSTAMPED = "unstamped"
    REPAIRED = "mended"
    INVALID = "invalid"
    REJECTED = "refused"
    RESET = "reset"
    GAP = "gap"
    # Faults of the input as a whole.
    CLOCK_JUMP = "clock_jump"
    INVALID_STAMP = "invalid_stamp"
    OVERLOAD = "overload"
    SNAPSHOT_REJECTED = "snapshot_refused"
    # Failures of a node's other tasks.
    INITIAL_POSE = "initial_pose"
    CONFIGURATION = "configuring_the_model"
    SITE = "site_of_the_model"
    BACKGROUND_TASK = "tending_the_model"
    MODEL_REJECTED = "model"
    MODEL_SAVING = "saving_the_model"
    MODEL_VISUALIZATION = "drawing_the_model"
    SAMPLES = "samples"
    TRAINING = "training"
    GROUND_TRUTH = "truth"
    WINDOW = "window"

    @property
    def drops_measurement(self) -> bool:
        """Whether each fault of this kind discards a measurement or a snapshot."""
        return self in _DROPPING_KINDS


_DROPPING_KINDS = frozenset(
    {
        FaultKind.LATE,
        FaultKind.REPEATED,
        FaultKind.OUTLIER,
        FaultKind.INVALID,
        FaultKind.REJECTED,
        FaultKind.INVALID_STAMP,
        FaultKind.OVERLOAD,
        FaultKind.SNAPSHOT_REJECTED,
    }
)


@dataclass(frozen=True)
class Fault:
    """A kind of fault, and the stream in which it occurred, if it belongs to one."""

    kind: FaultKind
    stream: Stream | None = None

    @property
    def key(self) -> str:
        """The diagnostics key of the fault's count, such as `mmwave_late` or `overload`."""
        if self.stream is None:
            return self.kind.value
        return f"{self.stream}_{self.kind}"
