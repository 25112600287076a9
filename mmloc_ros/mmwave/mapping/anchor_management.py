"""Per-anchor statistics: gain, label, reliability, existence and line-of-sight classification.

Throughout, association_probability (S, K) is the probability that anchor k has a detection in
scan s. Its sum over the scans is the anchor's support.
"""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import wrap_angle
from mmloc_ros.mmwave.map.anchors import NO_WALL, Anchors
from mmloc_ros.mmwave.map.visibility_grid import get_patch_indices
from mmloc_ros.mmwave.sensor.association import Associations
from mmloc_ros.mmwave.sensor.detections import NO_LABEL, DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import Linearization


@dataclass(frozen=True)
class AnchorManagementConfig:
    """Thresholds of the per-anchor tests."""

    min_gain_support: float = 3.0
    min_fading_support_per_anchor: float = 10.0
    label_majority_fraction: float = 0.8
    label_majority_margin: float = 2.0

    half_reliability_nis: float = 8.0
    """The normalized squared mean residual of a patch at which its reliability is 0.5."""
    nominal_median_nis: float = 0.55
    """The median is 0.45 for independent errors; the remainder is a margin for sampling error."""
    min_relative_information: float = 0.01
    min_patch_detection_count: int = 10
    min_patch_count: int = 30
    """More well-observed patches than this are needed to estimate their median NIS."""

    min_support: float = 4.0
    min_existence_log_odds: float = 8.0
    min_constrained_existence_log_odds: float = 3.0
    """Lower, because an anchor with a wall constraint adds no parameter."""
    max_association_probability: float = 0.995
    min_association_probability: float = 0.05
    min_detection_probability: float = 0.1
    exclusive_detection_log_odds: float = 2.0
    """Of a detection that no other anchor could explain."""
    duplicate_gate_std_count: float = 3.0
    duplicate_threshold_factor: float = 1.5

    min_reflection_range_ratio: float = 0.9
    """A virtual anchor's range over its physical anchor's, with a margin for range errors."""
    max_violation_fraction: float = 0.1
    """Allows for wrong associations."""
    violation_count_margin: float = 2.0

    confident_association_probability: float = 0.7
    shorter_path_squared_range_ratio: float = 0.9
    shorter_path_penalty_db: float = 10.0
    support_exponent: float = 1.5
    """An immature map has false anchors, which are often near and rarely detected."""
    direct_score_db_per_nat: float = 3.0
    """A typical reflection loss then makes a path about seven times less likely to be direct."""


CONFIG = AnchorManagementConfig()


def estimate_anchor_gains(anchors: Anchors, associations: Associations) -> tuple[Floats, float]:
    """Return each anchor's gain_db (K,), and the fading's standard deviation in dB or NaN."""
    anchor_count = len(anchors)
    anchor_index = associations.cell_index % max(anchor_count, 1)
    weight = np.where(np.isfinite(associations.gain_db), associations.probability, 0)
    gain_db = np.nan_to_num(associations.gain_db)
    support = np.bincount(anchor_index, weight, anchor_count)
    mean_db = np.bincount(anchor_index, weight * gain_db, anchor_count) / np.maximum(support, 1e-9)
    fading_std_db = np.nan
    if weight.sum() > CONFIG.min_fading_support_per_anchor * (anchor_count + 1):
        sum_of_squares = weight @ (gain_db - mean_db[anchor_index]) ** 2
        fading_std_db = float(np.sqrt(sum_of_squares / weight.sum()))
    return np.where(support > CONFIG.min_gain_support, mean_db, anchors.gain_db), fading_std_db


def estimate_anchor_labels(
    anchors: Anchors, detections: DetectionBatch, associations: Associations
) -> Ints:
    """Return each anchor's label (K,): that of a clear majority of its detections, or NO_LABEL."""
    labels, label_index = np.unique(
        detections.label.take(associations.detection_index), return_inverse=True
    )
    if labels.max(initial=NO_LABEL) == NO_LABEL:
        return anchors.label
    bins = associations.cell_index % len(anchors) * len(labels) + label_index
    flat_votes = np.bincount(bins, associations.probability, len(anchors) * len(labels))
    votes = flat_votes.reshape(len(anchors), -1)
    majority = CONFIG.label_majority_fraction * votes.sum(axis=1) + CONFIG.label_majority_margin
    return np.where(votes.max(axis=1) > majority, labels[votes.argmax(axis=1)], NO_LABEL)


def estimate_patch_reliability(
    poses: Floats, information: Floats, residual_rad: Floats, correlated_variance: Floats | None
) -> Floats:
    """Return each observation's reliability (S, K), from its anchor's mean residual in its patch.

    One anchor can absorb the detections of two that are visible from different areas. No single
    residual shows this, but the means do. correlated_variance (S, K) does not average out.
    """
    patch_index = get_patch_indices(poses)
    order = np.argsort(patch_index, kind="stable")
    starts = np.flatnonzero(np.diff(patch_index[order], prepend=-1))

    def sum_by_patch(values: Floats | Bools) -> Floats:
        return np.asarray(np.add.reduceat(values[order], starts, dtype=float))

    variance = sum_by_patch(information)
    if correlated_variance is not None:
        variance = variance * (1 + sum_by_patch(information * correlated_variance))
    nis = sum_by_patch(information * residual_rad) ** 2 / (variance + 1e-9)
    is_informative = information > CONFIG.min_relative_information * information.max(axis=0)
    samples = nis[sum_by_patch(is_informative) >= CONFIG.min_patch_detection_count]
    scale = 1.0
    if len(samples) > CONFIG.min_patch_count:
        scale = max(float(np.median(samples)) / CONFIG.nominal_median_nis, 1.0)
    return np.asarray(1 / (1 + (nis / (CONFIG.half_reliability_nis * scale)) ** 2))[patch_index]


def select_supported_anchors(
    anchors: Anchors,
    prediction: Linearization,
    association_probability: Floats,
    detection_probability: Floats,
    angle_std_rad: float,
) -> Bools:
    """Return which anchors (K,) to keep. Of two duplicates, the better supported one is kept."""
    support = association_probability.sum(axis=0)
    clipped = np.minimum(association_probability, CONFIG.max_association_probability)
    log_odds = np.log1p(-detection_probability) - np.log1p(-clipped)
    is_expected = detection_probability > CONFIG.min_detection_probability
    threshold = np.where(
        anchors.wall_index == NO_WALL,
        CONFIG.min_existence_log_odds,
        CONFIG.min_constrained_existence_log_odds,
    )
    exists = (support > CONFIG.min_support) & (log_odds.sum(axis=0, where=is_expected) > threshold)
    is_kept = anchors.is_surveyed | exists
    for index in np.argsort(support).tolist():
        is_sibling = is_kept & (anchors.access_point_index == anchors.access_point_index[index])
        is_sibling[index] = False
        if is_kept[index] and not anchors.is_surveyed[index] and is_sibling.any():
            distinct_log_odds = _compute_distinct_log_odds(
                index,
                np.flatnonzero(is_sibling),
                prediction,
                association_probability,
                detection_probability,
                angle_std_rad,
            )
            is_kept[index] = (
                distinct_log_odds > CONFIG.duplicate_threshold_factor * threshold[index]
            )
    return np.asarray(is_kept)


def _compute_distinct_log_odds(
    index: int,
    sibling_indices: Ints,
    prediction: Linearization,
    association_probability: Floats,
    detection_probability: Floats,
    angle_std_rad: float,
) -> float:
    """Return the log odds that anchor index is no duplicate of its access point's other anchors.

    In each keyframe, this compares a mixture of the anchor and its nearest sibling in azimuth
    against that sibling alone with the detection probability of both.
    """
    rows = np.flatnonzero(
        (association_probability[:, index] > CONFIG.min_association_probability)
        | (detection_probability[:, index] > CONFIG.min_detection_probability)
    )
    azimuth_rad = prediction.azimuth_rad[rows]
    separation_rad = np.abs(
        wrap_angle(azimuth_rad[:, sibling_indices] - azimuth_rad[:, index, None])
    )
    nearest = sibling_indices[separation_rad.argmin(axis=1)]
    probability = association_probability[rows, index]
    pair_probability = probability + association_probability[rows, nearest]
    prior = detection_probability[rows, index]
    mixture_weight = prior / (prior + detection_probability[rows, nearest] + 1e-9)
    mixture_log_odds = pair_probability * np.log(
        (1.001 - mixture_weight)
        * (pair_probability + 1e-6)
        / (pair_probability - probability + 1e-6)
    )
    exclusive_log_odds = CONFIG.exclusive_detection_log_odds * probability
    second_detection = CONFIG.exclusive_detection_log_odds * np.maximum(pair_probability - 1, 0)
    shared_log_odds = np.minimum(mixture_log_odds, exclusive_log_odds) + second_detection
    is_in_gate = separation_rad.min(axis=1) < CONFIG.duplicate_gate_std_count * angle_std_rad
    return float(np.where(is_in_gate, shared_log_odds, exclusive_log_odds).sum())


def check_reflection_geometry(
    anchors: Anchors, prediction: Linearization, association_probability: Floats
) -> Bools:
    """Return which anchors (K,) can be reflections in a wall.

    Wherever one is detected, it is farther than its physical anchor. A scatterer need not be.
    """
    physical_range_m2 = prediction.squared_range_m2[:, anchors.physical_index]
    min_range_m2 = CONFIG.min_reflection_range_ratio**2 * physical_range_m2
    is_too_near = prediction.squared_range_m2 < min_range_m2
    violation_count = np.where(is_too_near, association_probability, 0).sum(axis=0)
    allowed_count = CONFIG.max_violation_fraction * association_probability.sum(axis=0)
    return np.asarray(violation_count < allowed_count + CONFIG.violation_count_margin)


def classify_direct_paths(
    anchors: Anchors, prediction: Linearization, association_probability: Floats
) -> Bools:
    """Mark (K,) each access point's most probable line-of-sight anchor, ignoring the survey."""
    score_db = _score_direct_paths(anchors, prediction, association_probability)
    is_direct = np.zeros(len(anchors), dtype=bool)
    for access_point in np.unique(anchors.access_point_index[np.isfinite(score_db)]):
        best = np.where(anchors.access_point_index == access_point, score_db, -np.inf).argmax()
        is_direct[best] = True
    return is_direct


def compute_direct_path_probability(
    anchors: Anchors, prediction: Linearization, association_probability: Floats
) -> Floats:
    """Return the probability (K,) that each anchor is its access point, given that one is."""
    score_db = _score_direct_paths(anchors, prediction, association_probability)
    likelihood = np.exp((score_db - score_db.max(initial=-1e9)) / CONFIG.direct_score_db_per_nat)
    weight = likelihood * association_probability.sum(axis=0) ** CONFIG.support_exponent
    total = np.bincount(anchors.access_point_index, weight)[anchors.access_point_index]
    return np.asarray(weight / np.where(total > 0, total, 1))


def _score_direct_paths(
    anchors: Anchors, prediction: Linearization, association_probability: Floats
) -> Floats:
    """Return scores (K,) in dB. A direct path is the shortest, and has no reflection loss."""
    support = association_probability.sum(axis=0)
    score_db = np.full(len(anchors), -np.inf)
    is_supported = support > CONFIG.min_support
    for access_point in np.unique(anchors.access_point_index[is_supported]):
        indices = np.flatnonzero((anchors.access_point_index == access_point) & is_supported)
        range_m2 = prediction.squared_range_m2[:, indices]
        probability = association_probability[:, indices]
        is_detected = probability > CONFIG.confident_association_probability
        shortest_m2 = np.where(is_detected, range_m2, np.inf).min(axis=1, keepdims=True)
        is_longer = shortest_m2 < CONFIG.shorter_path_squared_range_ratio * range_m2
        longer_fraction = np.where(is_longer, probability, 0).sum(axis=0) / support[indices]
        score_db[indices] = (
            np.nan_to_num(anchors.gain_db[indices])
            - CONFIG.shorter_path_penalty_db * longer_fraction
            + CONFIG.support_exponent * np.log(support[indices])
        )
    return score_db
