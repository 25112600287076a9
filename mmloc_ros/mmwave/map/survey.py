"""What the measurements say about the survey, and the resulting uncertainty of the map's frame."""

from dataclasses import dataclass, field

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.findings import Finding, FindingKind
from mmloc_ros.core.site import DEFAULT_SURVEY_STD_M
from mmloc_ros.mmwave.map.config import CONFIG

FRAME_PARAMETER_COUNT = 5
"""An error of the frame is a translation (x, y), the real and imaginary part of a complex factor
minus 1, and that factor's angle. The position error is then linear, for any rotation."""

_FRAME_FAULTS = (
    FindingKind.MIRRORED_GEOMETRY,
    FindingKind.SWAPPED_NAMES,
    FindingKind.SCALE_MISMATCH,
)


@dataclass(frozen=True)
class SurveyAssessment:
    """The result of testing a map against the survey. The default is that of an untested map.

    names, xy (A, 2), covariances (A, 2, 2): the surveyed access points that were located, with
    their positions as the measurements alone give them, in the site's frame.
    survey_std_m: the stated standard deviation of the survey, or more if the data refutes it.
    frame_covariance (5, 5): of the frame's error about `frame_origin` (2,), beyond the part that
    is in the map's covariance. It covers each registration that is still plausible.
    moved_names: the access points that were seen to leave their surveyed positions.
    """

    names: tuple[str, ...] = ()
    xy: Floats = field(default_factory=lambda: np.empty((0, 2)))
    covariances: Floats = field(default_factory=lambda: np.empty((0, 2, 2)))
    survey_std_m: float = DEFAULT_SURVEY_STD_M
    frame_origin: Floats = field(default_factory=lambda: np.zeros(2))
    frame_covariance: Floats = field(default_factory=lambda: np.zeros((FRAME_PARAMETER_COUNT,) * 2))
    findings: tuple[Finding, ...] = ()
    moved_names: tuple[str, ...] = ()

    @property
    def frame_fault(self) -> Finding | None:
        """The finding, if any, that leaves the site's frame undefined, so that no pose is valid."""
        return next((item for item in self.findings if item.kind in _FRAME_FAULTS), None)

    @property
    def is_frame_valid(self) -> bool:
        """False also while a rotation is plausible that is too large for a Gaussian to describe."""
        return self.frame_covariance[4, 4] < CONFIG.max_frame_std_rad**2 and not self.frame_fault

    def compute_pose_covariance(self, poses: Floats) -> Floats:
        """The covariance (..., 3, 3) that the frame's error adds to poses (..., 3)."""
        offset = poses[..., :2] - self.frame_origin
        jacobian = np.zeros((*poses.shape, FRAME_PARAMETER_COUNT))
        jacobian[..., [0, 1, 2], [0, 1, 4]] = 1
        jacobian[..., :2, 2] = offset
        jacobian[..., :2, 3] = offset[..., ::-1] * [-1, 1]
        return np.asarray(jacobian @ self.frame_covariance @ jacobian.swapaxes(-1, -2))
