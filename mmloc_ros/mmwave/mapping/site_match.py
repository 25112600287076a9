"""Whether keyframes come from the site of a stored map, or from another one that resembles it.

The test is a Bayes factor on the anchor displacements that the keyframes imply. In the same site, a
few reflectors and a minority of the access points may have moved. In another site, all have.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.estimation.motion_model import BIAS_COUNT, MotionModel
from mmloc_ros.mmwave.map.anchors import FIXED_STD_M, Anchors
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.expectation_maximization import (
    EmState,
    adjust_state,
    initialize_em_from_map,
    run_em_iteration,
)
from mmloc_ros.mmwave.mapping.slam_state import fix_anchors

SITE_MISMATCH_MESSAGE = (
    "this is another site: most of the model's anchors disagree with the measurements, so there "
    "is no pose and the model stays unchanged; start with no model to map this site"
)


class SiteMatch(Enum):
    """The outcome of the site test."""

    UNDECIDED = auto()
    SAME_SITE = auto()
    OTHER_SITE = auto()


@dataclass(frozen=True)
class SiteMatchConfig:
    """Thresholds of the site test."""

    min_keyframe_count: int = 50
    min_extent_m: float = 2.0
    """From one position, a receiver's systematic angle errors look like displaced anchors."""
    min_detection_count: float = 5.0
    em_iteration_count: int = 2
    adjustment_step_count: int = 2
    static_std_m: float = 0.05
    """Of an anchor that has not moved, beyond the map's own covariance."""
    moved_std_m: float = 0.7
    other_site_stds_m: tuple[float, ...] = (0.25, 0.7)
    move_log_prior: float = -3.0
    """Of each reflector or access point that has moved within the same site: 5%."""
    same_site_log_odds: float = 4.0
    other_site_log_odds: float = -7.0
    """A false alarm stops the poses, so it must have a probability under 0.001."""


CONFIG = SiteMatchConfig()


def classify_site(
    radio_map: RadioMap, keyframes: Keyframes, motion_model: MotionModel
) -> SiteMatch:
    """Test tracked keyframes against a map that was built without them."""
    keyframes = keyframes.select_rows(keyframes.has_pose)
    if len(keyframes) < CONFIG.min_keyframe_count:
        return SiteMatch.UNDECIDED
    if np.ptp(keyframes.poses[:, :2], axis=0).max() < CONFIG.min_extent_m:
        return SiteMatch.UNDECIDED
    state = initialize_em_from_map(fix_anchors(radio_map, keyframes, motion_model), radio_map)
    for _iteration in range(CONFIG.em_iteration_count):
        state, _ = run_em_iteration(state, CONFIG.adjustment_step_count)
    detection_count = state.assignment.association_probability.sum(axis=0)
    is_detected = detection_count > CONFIG.min_detection_count
    likelihood = _compute_displacement_likelihood(state, radio_map)
    log_odds = _compute_same_site_evidence(likelihood, radio_map.anchors, is_detected) - max(
        likelihood.compute_log_evidence(np.ones_like(is_detected), std_m)
        for std_m in CONFIG.other_site_stds_m
    )
    if log_odds > CONFIG.same_site_log_odds:
        return SiteMatch.SAME_SITE
    return SiteMatch.OTHER_SITE if log_odds < CONFIG.other_site_log_odds else SiteMatch.UNDECIDED


@dataclass(frozen=True)
class _DisplacementLikelihood:
    """Information (2K, 2K) and negative gradient (2K,) of the anchors' displacements."""

    information: Floats
    negative_gradient: Floats

    def compute_log_evidence(self, has_moved: Bools, std_m: float) -> float:
        """The log Bayes factor of these anchors (K,) having moved by std_m, against none."""
        columns = has_moved.repeat(2)
        gradient = std_m * self.negative_gradient[columns]
        system = np.eye(len(gradient)) + std_m**2 * self.information[np.ix_(columns, columns)]
        gain = gradient @ np.linalg.solve(system, gradient)
        return float(gain - np.linalg.slogdet(system)[1]) / 2


def _compute_displacement_likelihood(
    state: EmState, radio_map: RadioMap
) -> _DisplacementLikelihood:
    """Marginalizes the poses, the odometry biases and the map's own error."""
    equations = adjust_state(state)
    biases, anchors = slice(BIAS_COUNT), slice(BIAS_COUNT, None)
    identity = np.eye(len(radio_map.covariance))
    joint = equations.information
    coupling = np.linalg.solve(joint[biases, biases], joint[biases, anchors])
    information = joint[anchors, anchors] - joint[anchors, biases] @ coupling
    gradient = (
        equations.negative_gradient[anchors] - coupling.T @ equations.negative_gradient[biases]
    )
    # The adjustment held the anchors by a prior, which is not part of the likelihood.
    information -= identity / FIXED_STD_M**2
    gradient -= (radio_map.xy - equations.state.anchors.xy).ravel() / FIXED_STD_M**2
    system = identity + information @ (radio_map.covariance + CONFIG.static_std_m**2 * identity)
    return _DisplacementLikelihood(
        np.linalg.solve(system, information), np.linalg.solve(system, gradient)
    )


def _compute_same_site_evidence(
    likelihood: _DisplacementLikelihood, anchors: Anchors, is_detected: Bools
) -> float:
    """The log evidence of the best greedy selection of moved reflectors and access points."""
    access_points = np.unique(anchors.access_point_index[is_detected])
    access_point_groups = list(access_points[:, None] == anchors.access_point_index)
    single_anchors = list(np.eye(len(anchors), dtype=bool)[is_detected & anchors.virtual])
    remaining_count = max((len(access_points) - 1) // 2, 1)
    has_moved = np.zeros(len(anchors), dtype=bool)
    best_score = 0.0
    log_prior = 0.0
    while groups := single_anchors + (access_point_groups if remaining_count else []):
        log_prior += CONFIG.move_log_prior
        scores = [
            log_prior + likelihood.compute_log_evidence(has_moved | group, CONFIG.moved_std_m)
            for group in groups
        ]
        index = int(np.argmax(scores))
        if scores[index] <= best_score:
            break
        has_moved = has_moved | groups[index]
        best_score = scores[index]
        if index >= len(single_anchors):
            remaining_count -= 1
    return best_score
