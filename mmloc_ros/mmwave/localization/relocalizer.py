"""Decides when to search the whole map for the pose, and whether to act on the result."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compose_poses, compute_norm, invert_pose, transform_points
from mmloc_ros.estimation.integrity import GaussianPose, IntegrityMonitor
from mmloc_ros.estimation.motion_model import correct_odometry
from mmloc_ros.estimation.pose_hint import PoseHint
from mmloc_ros.mmwave.localization.global_localizer import GlobalLocalizer
from mmloc_ros.mmwave.localization.hypotheses import PoseHypotheses
from mmloc_ros.mmwave.localization.measurement_update import MeasurementUpdate
from mmloc_ros.mmwave.localization.snapshot_pose import estimate_snapshot_pose
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.detections import DetectionBatch

type NetPosition = Callable[[], Floats | None]
"""Evaluates the net on demand: the sensor's position (2,), if the net gives one."""


@dataclass(frozen=True)
class RelocalizerConfig:
    """Thresholds of the global search. Log odds are natural logarithms."""

    window_length: int = 40
    searched_snapshot_count: int = 6
    """Of the window's snapshots, so many evenly spaced ones enter a search."""
    good_fit_log_odds: float = 3.0
    """Of one snapshot against random detections."""
    max_net_distance_m: float = 2.0
    min_anomaly_count: int = 2
    """Consecutive snapshots that fit poorly before a search starts."""
    max_backoff_count: int = 40
    max_lost_backoff_count: int = 10
    kidnap_probability: float = 1e-5
    """Prior, for each search, that a valid track is wrong."""
    lost_kidnap_probability: float = 0.01
    odometry_log_odds: float = 4.0
    """For each snapshot, in favour of a track with odometry: errors in a sparse map repeat."""
    fitting_track_factor: float = 2.0
    """Multiplies the prior log odds of a track that still fits better than random detections."""
    same_pose_std: tuple[float, float, float] = (0.3, 0.3, 0.1)
    """A hypothesis this near to a valid track, in m and rad, is the same pose."""
    max_initial_std_m: float = 1.0
    max_initial_std_rad: float = 0.3
    """A wider result, alternative hypotheses included, starts no track."""
    max_los_gain_range_db: float = 6.0
    """On the survey alone, only their similar gains tell LOS paths from reflections."""
    reinitialization_smoothing: float = 0.2
    independent_snapshot_rate: float = 0.25
    """Above this rate of reinitializations, successive snapshots are treated as unrelated."""
    min_isolated_interval_s: float = 3.0
    """With no odometry, no motion model links snapshots that are this far apart."""


CONFIG = RelocalizerConfig()
_SAME_POSE_COVARIANCE = np.diag(CONFIG.same_pose_std) ** 2


class RelocalizationAction(Enum):
    """What the tracker must do after a search."""

    CORRECT = auto()
    """The track is right, and the result replaces an ambiguous measurement update."""
    REINITIALIZE = auto()
    RESET = auto()


@dataclass(frozen=True)
class Relocalization:
    """A search's action, its merged pose, its best log evidence and all its hypotheses."""

    action: RelocalizationAction
    pose: GaussianPose
    log_evidence: float
    hypotheses: PoseHypotheses


class Relocalizer:
    """Keeps the recent snapshots that fit poorly, linked by dead reckoning, for one map."""

    def __init__(self, radio_map: RadioMap) -> None:
        self.reinitialization_rate = 0.0
        self.anomaly_count = self._isolated_count = 0
        self.is_odometry_aided = False
        self._radio_map = radio_map
        self._global_localizer = GlobalLocalizer(radio_map)
        self._window: deque[tuple[DetectionBatch, Floats]] = deque(maxlen=CONFIG.window_length)
        self._dead_reckoned_pose: Floats = np.zeros(3)
        self._attempt_count = self._backoff_count = 0

    @property
    def has_independent_snapshots(self) -> bool:
        is_frequent = self.reinitialization_rate > CONFIG.independent_snapshot_rate
        return is_frequent and not self.is_odometry_aided

    def start_snapshot(self, dt_s: float, increment: Floats | None, odometry_bias: Floats) -> None:
        """Advance by an odometry increment (3,), or by None, over dt_s seconds of motion."""
        self.is_odometry_aided = increment is not None
        is_linked = self.is_odometry_aided or dt_s < CONFIG.min_isolated_interval_s
        self._isolated_count = 0 if is_linked else self._isolated_count + 1
        if increment is None:
            self._window.clear()
        elif self._window:
            corrected = correct_odometry(increment, dt_s, odometry_bias)[0]
            self._dead_reckoned_pose = compose_poses(self._dead_reckoned_pose, corrected)

    def reset_search(self, keep_window: bool = False) -> None:
        """Allow the next search at once."""
        self._attempt_count = self._backoff_count = 0
        if not keep_window:
            self._window.clear()

    def count_reinitialization(self, was_reinitialized: bool) -> None:
        """Add one tracked snapshot to the moving average `reinitialization_rate`."""
        difference = float(was_reinitialized) - self.reinitialization_rate
        self.reinitialization_rate += CONFIG.reinitialization_smoothing * difference

    def add_snapshot(
        self,
        detections: DetectionBatch,
        prediction: GaussianPose | None,
        update: MeasurementUpdate | None,
        monitor: IntegrityMonitor,
        get_net_position: NetPosition,
    ) -> Relocalization | None:
        """Search if that is due. `prediction` and `update` are None where there is no track."""
        is_ambiguous = update is not None and update.is_association_ambiguous
        is_nominal = False
        if prediction is not None and update is not None:
            is_anomaly = _is_anomaly(update, prediction[0], detections.mount[0], get_net_position)
            self.anomaly_count = self.anomaly_count + 1 if is_anomaly else 0
            is_nominal = monitor.fault_cusum == 0 and not is_anomaly
        if is_nominal:
            self.reset_search()
        must_search = is_ambiguous or self.has_independent_snapshots
        if must_search or not is_nominal:
            self._window.append((detections, self._dead_reckoned_pose))
        self._backoff_count -= 1
        has_anomalies = self.anomaly_count >= CONFIG.min_anomaly_count
        should_search = prediction is None or monitor.is_suspect or has_anomalies
        if not must_search and not (should_search and self._backoff_count < 0):
            return None
        self._attempt_count += 1
        if monitor.is_track_valid:
            self._backoff_count = min(2 * self._attempt_count, CONFIG.max_backoff_count)
        else:
            self._backoff_count = min(self._attempt_count // 4, CONFIG.max_lost_backoff_count)
        return self._search_map(
            prediction, monitor.is_track_valid, get_net_position(), is_ambiguous
        )

    def localize_isolated_snapshot(self, detections: DetectionBatch) -> GaussianPose | None:
        """A pose on the survey alone, if the snapshots are too far apart ever to give a map."""
        if self._isolated_count < 2 or self._radio_map.is_registered:
            return None
        return estimate_snapshot_pose(self._global_localizer, detections)

    def verify_hint(
        self, detections: DetectionBatch, hint: PoseHint, track: GaussianPose | None
    ) -> GaussianPose | None:
        """The pose near `hint`, if the detections confirm it and it differs from a valid track."""
        if not self._radio_map.is_registered:
            return None
        localizer = self._global_localizer
        for is_global in (False, True):  # The local test is cheap, and rejects most wrong hints.
            hypotheses = localizer.find_hypotheses(detections, [hint.pose], is_global)
            log_odds = localizer.compute_prior_log_odds(hypotheses, hint.pose, hint.covariance)
            hypotheses = _apply_prior(hypotheses, log_odds)
            best = hypotheses.log_evidence.argmax()
            if log_odds[best] < 0 or hypotheses.log_evidence[best] < CONFIG.good_fit_log_odds:
                return None
        if track is not None:
            covariance = track[1] + _SAME_POSE_COVARIANCE
            if localizer.compute_prior_log_odds(hypotheses, track[0], covariance)[best] > 0:
                return None
        pose = hypotheses.merge_hypotheses()
        return pose if self._is_conclusive(hypotheses, pose[1]) else None

    def _search_map(
        self,
        prediction: GaussianPose | None,
        is_track_valid: bool,
        net_xy: Floats | None,
        is_ambiguous: bool,
    ) -> Relocalization | None:
        """Weigh the predicted pose against all others."""
        detections = self._sample_window()
        hypotheses = self._find_hypotheses(detections, prediction, net_xy)
        log_evidence = float(hypotheses.log_evidence[0])
        is_dead_reckoned = is_track_valid and self.is_odometry_aided
        keeps_track = False
        if prediction is not None:
            pose, covariance = prediction
            if is_dead_reckoned:
                covariance = covariance + _SAME_POSE_COVARIANCE
            track_log_odds = self._compute_track_log_odds(is_track_valid, len(detections))
            log_odds = self._global_localizer.compute_prior_log_odds(hypotheses, pose, covariance)
            log_odds = log_odds + track_log_odds
            hypotheses = _apply_prior(hypotheses, log_odds)
            keeps_track = bool(log_odds[hypotheses.log_evidence.argmax()] > 0)
            if is_dead_reckoned and not keeps_track:
                # Refinement can leave a correct track, so that no hypothesis represents it.
                at_track = self._global_localizer.compute_log_evidence(detections, pose)
                factor = CONFIG.fitting_track_factor if at_track > 0 else 1.0
                if at_track + factor * track_log_odds > log_evidence:
                    return None

        merged = hypotheses.merge_hypotheses()
        # A filter soon forgets a competing hypothesis, so none may be plausible at its start.
        # With no odometry the window is one snapshot, so that waiting would add no evidence.
        can_wait = self._radio_map.is_registered and self.is_odometry_aided
        spread = hypotheses.compute_covering_covariance(merged[0]) if can_wait else merged[1]
        is_conclusive = self._is_conclusive(hypotheses, spread)
        if keeps_track:
            action = RelocalizationAction.CORRECT if is_ambiguous and is_conclusive else None
        elif is_conclusive and log_evidence > self._get_min_evidence(
            len(detections), is_dead_reckoned
        ):
            action = RelocalizationAction.REINITIALIZE
        elif prediction is not None and self.has_independent_snapshots:
            action = RelocalizationAction.RESET
        else:
            action = None
        return None if action is None else Relocalization(action, merged, log_evidence, hypotheses)

    def _sample_window(self) -> DetectionBatch:
        """Some of the recent snapshots, with their mounts relative to the present base."""
        positions = np.linspace(len(self._window) - 1, 0, CONFIG.searched_snapshot_count)
        entries = [self._window[index] for index in np.unique(positions.round().astype(int))]
        base_poses = np.array([pose for _, pose in entries])
        offsets = compose_poses(invert_pose(self._dead_reckoned_pose), base_poses)
        detections = DetectionBatch.concatenate_tables([batch for batch, _ in entries])
        return detections.transform_mounts(offsets)

    def _find_hypotheses(
        self,
        detections: DetectionBatch,
        prediction: GaussianPose | None,
        net_xy: Floats | None,
    ) -> PoseHypotheses:
        """A position from the net that explains the detections replaces the grid search."""
        localizer = self._global_localizer
        guesses = [] if prediction is None else [prediction[0]]
        if net_xy is not None:
            guesses.append(localizer.estimate_base_pose(detections[-1:].merge_scans(), net_xy))
            hypotheses = localizer.find_hypotheses(detections, guesses, False)
            if hypotheses.detection_log_odds[0] > 0 and hypotheses.log_evidence[0] > 0:
                return hypotheses
        return localizer.find_hypotheses(detections, guesses)

    def _compute_track_log_odds(self, is_track_valid: bool, snapshot_count: int) -> float:
        """The prior log odds of the tracked pose against all others."""
        probability = CONFIG.kidnap_probability
        if not self.is_odometry_aided:
            probability = max(probability, min(self.reinitialization_rate, 0.99))
        if not is_track_valid:
            probability = max(probability, CONFIG.lost_kidnap_probability)
        log_odds = math.log((1 - probability) / probability)
        if self.is_odometry_aided:
            log_odds += CONFIG.odometry_log_odds * snapshot_count
        return log_odds

    def _get_min_evidence(self, snapshot_count: int, is_dead_reckoned: bool) -> float:
        """In an unmapped area every pose fits poorly, and the best one is not the right one."""
        if self.has_independent_snapshots or not self._radio_map.is_registered:
            return -math.inf
        return CONFIG.good_fit_log_odds * snapshot_count if is_dead_reckoned else 0.0

    def _is_conclusive(self, hypotheses: PoseHypotheses, covariance: Floats) -> bool:
        """Whether the merged `covariance` is narrow, and the best hypothesis is plausible."""
        if np.trace(covariance[:2, :2]) >= 2 * CONFIG.max_initial_std_m**2:
            return False
        if covariance[2, 2] >= CONFIG.max_initial_std_rad**2:
            return False
        best = int(hypotheses.log_evidence.argmax())
        matched_count = int(hypotheses.matched_count[best])
        if self._radio_map.is_registered:
            return matched_count >= 2 and bool(hypotheses.detection_log_odds[best] >= 0)
        gains_db = hypotheses.gain_db[best][np.isfinite(hypotheses.gain_db[best])]
        if len(gains_db):
            max_range_db = CONFIG.max_los_gain_range_db + self._attempt_count / 4
            looks_like_los = bool(np.ptp(gains_db) < max_range_db)
        else:
            looks_like_los = self._window[-1][0].has_one_path_per_access_point
        return matched_count >= 5 or (matched_count >= 2 and looks_like_los)


def _is_anomaly(
    update: MeasurementUpdate, pose: Floats, mount: Floats, get_net_position: NetPosition
) -> bool:
    """Whether a snapshot fits poorly, and has excess clutter or a net position far from `pose`."""
    if update.log_evidence >= CONFIG.good_fit_log_odds:
        return False
    if update.has_excess_clutter:
        return True
    if (net_xy := get_net_position()) is None:
        return False
    return bool(compute_norm(net_xy - transform_points(pose, mount)) > CONFIG.max_net_distance_m)


def _apply_prior(hypotheses: PoseHypotheses, log_odds: Floats) -> PoseHypotheses:
    """The hypotheses under a mixture of the uniform prior and one with these log odds (H,)."""
    return replace(hypotheses, log_evidence=hypotheses.log_evidence + np.logaddexp(log_odds, 0))
