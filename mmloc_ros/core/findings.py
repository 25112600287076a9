"""What the localizer has found wrong with an installation, and the state of each access point."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class FindingKind(StrEnum):
    """The causes in order of precedence: an earlier one can produce the symptoms of a later one."""

    OTHER_SITE = "other_site"
    CLOCK_OFFSET = "clock_offset"
    MIRRORED_GEOMETRY = "mirrored_geometry"
    SWAPPED_NAMES = "swapped_names"
    MOUNT_YAW = "mount_yaw"
    SCALE_MISMATCH = "scale_mismatch"
    SURVEY_OUTLIER = "survey_outlier"
    MOUNT_POSITION = "mount_position"
    ARRAY_BIAS = "array_bias"
    PANEL_FAULT = "panel_fault"
    ODOMETRY_FAULT = "odometry_fault"
    SURVEY_NOISE = "survey_noise"
    SILENT_ACCESS_POINT = "silent_access_point"
    ACCESS_POINT_FAULT = "access_point_fault"
    OPTICAL_FAULT = "optical_fault"
    UNSURVEYED_ACCESS_POINT = "unsurveyed_access_point"


@dataclass(frozen=True)
class Finding:
    """One cause. `message` gives the estimated values and the remedy."""

    kind: FindingKind
    message: str
    access_points: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """The kind and the access points, such as `swapped_names (ap1, ap2)`."""
        names = ", ".join(self.access_points)
        return f"{self.kind} ({names})" if names else str(self.kind)

    def __str__(self) -> str:
        return f"{self.title}: {self.message}"


@dataclass(frozen=True)
class AccessPointStatus:
    """One access point's recent reports. A value that is not yet known is NaN.

    `detection_age_s` is the time since its last detection, and `residual_rad` the RMS azimuth
    residual of its matched paths. It `is_silent` if it does not report where the map expects it.
    """

    name: str
    rate_hz: float
    detection_age_s: float
    residual_rad: float
    is_silent: bool = False
    is_excluded: bool = False


def sort_findings(findings: Iterable[Finding]) -> list[Finding]:
    """The findings with the likeliest root cause first."""
    kinds = list(FindingKind)
    return sorted(findings, key=lambda finding: kinds.index(finding.kind))
