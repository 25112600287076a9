"""Chooses, for each CIR, between a local search near the track and a search of the whole floor."""

from dataclasses import dataclass

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.core.measurements import Cir
from mmloc_ros.optical.hypotheses import are_fixes_consistent
from mmloc_ros.optical.localizer import OpticalLocalizer
from mmloc_ros.pipeline.pose_tracker import PoseTracker


@dataclass(frozen=True)
class OpticalFrontEndConfig:
    """When a local search is enough."""

    global_search_period: int = 5
    """While fixes are unambiguous and agree with the track, one in so many is checked globally."""
    max_local_std_m: float = 0.2
    """From a track this precise, a local search finds the fix if there is one."""


CONFIG = OpticalFrontEndConfig()


class OpticalFrontEnd:
    """`fix` is the current snapshot's, and `has_input` is whether any CIR has arrived."""

    def __init__(self, localizer: OpticalLocalizer) -> None:
        self.localizer = localizer
        self.fix: PositionFix | None = None
        self.has_input = False
        self._has_searched = self._was_accepted = False
        self._unambiguous_count = 0
        self._unchecked_cir: Cir | None = None

    @property
    def is_global_search_due(self) -> bool:
        period_count, remainder = divmod(self._unambiguous_count, CONFIG.global_search_period)
        return self._unchecked_cir is not None and period_count > 0 and remainder == 0

    def start_snapshot(self, has_odometry: bool) -> None:
        if not (self._was_accepted and has_odometry):
            self._unambiguous_count = 0
        self.fix, self._has_searched, self._was_accepted = None, False, False

    def estimate_position(
        self, cir: Cir, mount: Floats, tracker: PoseTracker, is_confirmed: bool
    ) -> PositionFix | None:
        """The snapshot's fix, computed once. `is_confirmed`: mmWave paths support the track."""
        if self._has_searched:
            return self.fix
        prior = tracker.predict_sensor_position(mount)
        is_local = (is_confirmed or self._unambiguous_count > 0) and tracker.is_undisputed
        self.fix = self.localizer.estimate_position(cir, prior, is_local, is_confirmed and is_local)
        is_precise = prior is not None and prior[1].trace() < CONFIG.max_local_std_m**2
        if self.fix is None and is_local and not (is_confirmed and is_precise):
            self.fix = self.localizer.estimate_position(cir, prior, False, is_confirmed)
        self.has_input = self._has_searched = True
        self._unchecked_cir = cir if is_local and not is_confirmed else None
        return self.fix

    def report_accepted_fix(self) -> None:
        """The tracker has fused the current fix."""
        is_unambiguous = self.fix is not None and len(self.fix.xy) == 1
        self._unambiguous_count = self._unambiguous_count + 1 if is_unambiguous else 0
        self._was_accepted = True

    def run_global_search(self) -> None:
        """Check a local fix against the whole floor, if due. It is slow and can be deferred."""
        is_due, cir, self._unchecked_cir = self.is_global_search_due, self._unchecked_cir, None
        if not is_due or cir is None or self.fix is None:
            return
        result = self.localizer.estimate_position(cir, (self.fix.xy[0], self.fix.covariance[0]))
        if result is None or not are_fixes_consistent(result, self.fix):
            self._unambiguous_count = 0  # The next search is global from the start.
        elif len(result.xy) > 1:
            self._unambiguous_count = CONFIG.global_search_period - 1  # Check the next fix too.
