"""One robot's estimated extrinsics, and the diagnostics and findings that follow from them."""

import math
from dataclasses import dataclass, field

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.diagnostics import DiagnosticKey
from mmloc_ros.core.findings import Finding, FindingKind


@dataclass(frozen=True)
class FindingConfig:
    """An error is a finding if it exceeds its minimum, and also `min_std_count` deviations."""

    min_clock_offset_s: float = 0.12
    """Drivers commonly have a latency of up to 0.1 s."""
    min_yaw_error_rad: float = math.radians(7)
    min_position_error_m: float = 0.12
    min_std_count: float = 3.0


CONFIG = FindingConfig()

REVERSED_ROTATION_MESSAGE = (
    "the azimuths rotate with the odometry's yaw instead of against it: "
    "report both counter-clockwise, and check that the receiver is not upside down"
)


@dataclass(frozen=True)
class Extrinsics:
    """Each estimate is relative to the stated installation, and has its standard deviation.

    clock_offset_s: a radio stamp minus the odometry's stamp of the same instant.
    position_error_m (2,): the receiver's true position in the base frame minus the stated one.
    yaw_errors_rad: by panel, the true yaw minus the stated one.
    """

    clock_offset_s: float = 0.0
    clock_offset_std_s: float = 0.0
    position_error_m: Floats = field(default_factory=lambda: np.zeros(2))
    position_std_m: float = 0.0
    yaw_errors_rad: dict[str, float] = field(default_factory=dict)
    yaw_std_rad: float = 0.0

    def build_diagnostics(self) -> dict[str, str]:
        x_m, y_m = self.position_error_m.tolist()
        yaw_errors = ", ".join(
            f"{panel} {math.degrees(error_rad):.1f}".lstrip()
            for panel, error_rad in self.yaw_errors_rad.items()
        )
        return {
            DiagnosticKey.CLOCK_OFFSET_S: f"{self.clock_offset_s:.3f}",
            DiagnosticKey.CLOCK_OFFSET_STD_S: f"{self.clock_offset_std_s:.3f}",
            DiagnosticKey.MOUNT_YAW_ERROR_DEG: yaw_errors,
            DiagnosticKey.MOUNT_YAW_STD_DEG: f"{math.degrees(self.yaw_std_rad):.1f}",
            DiagnosticKey.MOUNT_POSITION_ERROR_M: f"{x_m:.2f}, {y_m:.2f}",
            DiagnosticKey.MOUNT_POSITION_STD_M: f"{self.position_std_m:.2f}",
        }

    def build_findings(self) -> list[Finding]:
        """The errors that are significant, and large enough to matter."""
        findings, offset_s = [], self.clock_offset_s
        if _is_significant(offset_s, self.clock_offset_std_s, CONFIG.min_clock_offset_s):
            message = (
                f"the radio's stamps are {abs(offset_s):.2f} s "
                f"{'late' if offset_s > 0 else 'early'} against the odometry's: "
                "synchronize the clocks, and stamp each report with the time of its measurement"
            )
            findings.append(Finding(FindingKind.CLOCK_OFFSET, message))
        for panel, error_rad in self.yaw_errors_rad.items():
            if _is_significant(error_rad, self.yaw_std_rad, CONFIG.min_yaw_error_rad):
                sensor = f"panel {panel}" if panel else "the receiver"
                message = (
                    f"{sensor} is rotated against its stated mount: "
                    f"add {math.degrees(error_rad):+.0f} degrees to the mount's yaw"
                )
                findings.append(Finding(FindingKind.MOUNT_YAW, message))
        x_m, y_m = self.position_error_m.tolist()
        distance_m = math.hypot(x_m, y_m)
        if _is_significant(distance_m, self.position_std_m, CONFIG.min_position_error_m):
            message = (
                f"the receiver is {distance_m:.2f} m from its stated mount: "
                f"add {x_m:+.2f} m to the mount's x and {y_m:+.2f} m to its y"
            )
            findings.append(Finding(FindingKind.MOUNT_POSITION, message))
        return findings


def _is_significant(error: float, std: float, min_error: float) -> bool:
    return abs(error) > max(min_error, CONFIG.min_std_count * std)
