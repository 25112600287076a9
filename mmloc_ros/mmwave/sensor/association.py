"""Probabilistic data association of detections and anchors, by loopy belief propagation.

An anchor generates at most one detection in a scan, and a detection comes from one anchor or is
clutter. The likelihood combines azimuth, power, path labels and detection probability.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.geometry import wrap_angle
from mmloc_ros.core.tables import Table
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.sensor.config import ASSOCIATION
from mmloc_ros.mmwave.sensor.detections import NO_LABEL, DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import Linearization, compute_gaussian_density
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel
from mmloc_ros.mmwave.sensor.resolution_bias import compute_resolution_bias


@dataclass(frozen=True)
class Associations:
    """Candidate pairs of a detection and an anchor, with one entry per pair.

    detection_index: into the flattened `DetectionBatch`. cell_index: into the flattened (S, K).
    residual_rad: the azimuth residual, corrected for the resolution bias.
    resolution_probability: that no stronger detection masks the path.
    gain_db: the detection's power at 1 m from the anchor.
    density: of the detection's azimuth, given the pair. probability: the pair's marginal.
    log_likelihood (S,): per scan, relative to all detections being clutter. shape: (S, K).
    """

    detection_index: Ints
    cell_index: Ints
    residual_rad: Floats
    resolution_probability: Floats
    gain_db: Floats
    density: Floats
    probability: Floats
    log_likelihood: Floats
    shape: tuple[int, int]

    def sum_by_anchor(self, values: Floats) -> Floats:
        """The sums (S, K) over each anchor's pairs of one value per pair."""
        total = np.bincount(self.cell_index, values, self.shape[0] * self.shape[1])
        return np.asarray(total, dtype=float).reshape(self.shape)

    @cached_property
    def anchor_probability(self) -> Floats:
        """The probability (S, K) that each anchor was detected."""
        return self.sum_by_anchor(self.probability)

    def compute_residual_moments(self) -> tuple[Floats, Floats, Floats]:
        """The measurement weight, mean residual and mean squared residual, each (S, K)."""
        pair_weight = self.probability * self.resolution_probability
        weight = self.sum_by_anchor(pair_weight)
        weighted_residual = pair_weight * self.residual_rad
        divisor = np.maximum(weight, 1e-12)
        return (
            weight,
            self.sum_by_anchor(weighted_residual) / divisor,
            self.sum_by_anchor(weighted_residual * self.residual_rad) / divisor,
        )

    def compute_clutter_probability(
        self, detections: DetectionBatch, reliability: Floats | None = None
    ) -> Floats:
        """The probability (S, A, P) that no anchor explains each detection.

        `reliability` (S, K) discounts each anchor's associations.
        """
        pair_weight = self.probability
        if reliability is not None:
            pair_weight = pair_weight * reliability.take(self.cell_index)
        assigned_probability = np.bincount(
            self.detection_index, pair_weight, detections.is_valid.size
        )
        return np.asarray(
            np.maximum(
                detections.is_valid - assigned_probability.reshape(detections.is_valid.shape), 0
            )
        )


def associate_detections(
    detections: DetectionBatch,
    anchors: Anchors,
    prediction: Linearization,
    variance: Floats,
    detection_probability: Floats,
    receiver: ReceiverModel,
) -> Associations:
    """Associate detections, given each prediction's variance and detection probability (S, K)."""
    row_count, anchor_count = variance.shape
    if row_count <= ASSOCIATION.chunk_row_count:
        return _associate_chunk(
            detections, anchors, prediction, variance, detection_probability, receiver
        )
    chunks = []
    for start in range(0, row_count, ASSOCIATION.chunk_row_count):
        rows = slice(start, start + ASSOCIATION.chunk_row_count)
        chunk = _associate_chunk(
            detections.select_scans(rows),
            anchors,
            prediction[rows],
            variance[rows],
            detection_probability[rows],
            receiver,
            ASSOCIATION.min_pair_probability,
        )
        chunks.append(
            replace(
                chunk,
                detection_index=chunk.detection_index + start * detections.is_valid[0].size,
                cell_index=chunk.cell_index + start * anchor_count,
            )
        )
    columns = {
        field.name: np.concatenate([getattr(chunk, field.name) for chunk in chunks])
        for field in fields(Associations)
        if field.name != "shape"
    }
    return Associations(**columns, shape=(row_count, anchor_count))


@dataclass(frozen=True)
class _Pairs(Table):
    """Candidate pairs of a detection and an anchor, one row per pair.

    `valid_index` counts the valid detections only, and `rank` is 0 for an access point's
    strongest. The other fields are as in `Associations`.
    """

    valid_index: Ints
    detection_index: Ints
    rank: Ints
    anchor_index: Ints
    cell_index: Ints
    residual_rad: Floats
    density: Floats
    gain_db: Floats


def _associate_chunk(
    detections: DetectionBatch,
    anchors: Anchors,
    prediction: Linearization,
    variance: Floats,
    detection_probability: Floats,
    receiver: ReceiverModel,
    min_probability: float = 0.0,
) -> Associations:
    pairs = _gate_pairs(detections, anchors, prediction, variance)
    miss_probability = 1 - np.where(prediction.is_observable, detection_probability, 0.0)
    detection_odds = (detection_probability / miss_probability).take(pairs.cell_index)
    likelihood_ratio = pairs.density * detection_odds / receiver.clutter_density
    likelihood_ratio *= _compute_power_ratio(pairs, anchors, receiver.power_std_db)
    if np.count_nonzero(anchors.label != NO_LABEL):
        likelihood_ratio *= _compute_label_ratio(
            detections.label.take(pairs.detection_index), anchors.label[pairs.anchor_index]
        )
    probability, log_likelihood = _run_belief_propagation(
        pairs, likelihood_ratio, miss_probability, detections.is_valid.nonzero()[0]
    )

    if min_probability:
        kept = (probability > min_probability).nonzero()[0]
        pairs, probability = pairs[kept], probability[kept]
    residual_rad = pairs.residual_rad
    if receiver.resolution_rad > ASSOCIATION.min_resolution_stds * receiver.angle_std_rad:
        separation_rad = _find_stronger_separation(
            detections, pairs, prediction.azimuth_rad.take(pairs.cell_index)
        )
        bias_rad, resolution_probability = compute_resolution_bias(
            separation_rad, receiver.angle_std_rad, receiver.resolution_rad
        )
        residual_rad = residual_rad - bias_rad
    else:
        resolution_probability = np.ones(len(pairs))
    return Associations(
        pairs.detection_index,
        pairs.cell_index,
        residual_rad,
        resolution_probability,
        pairs.gain_db,
        pairs.density,
        probability,
        log_likelihood,
        (len(variance), len(anchors)),
    )


def _gate_pairs(
    detections: DetectionBatch, anchors: Anchors, prediction: Linearization, variance: Floats
) -> _Pairs:
    """The pairs of one access point whose azimuth residual is within the gate."""
    row, access_point, rank = detections.is_valid.nonzero()
    valid_index, anchor_index = (access_point[:, None] == anchors.access_point_index).nonzero()
    cell_index = row[valid_index] * variance.shape[1] + anchor_index
    detection_index = detections.is_valid.ravel().nonzero()[0][valid_index]
    residual_rad = wrap_angle(
        detections.azimuth_rad.take(detection_index) - prediction.azimuth_rad.take(cell_index)
    )
    pair_variance = variance.take(cell_index)
    gated = (residual_rad**2 < ASSOCIATION.gate_stds**2 * pair_variance).nonzero()[0]
    path_loss_db = prediction.path_loss_db.take(cell_index[gated])
    return _Pairs(
        valid_index=valid_index[gated],
        detection_index=detection_index[gated],
        rank=rank[valid_index[gated]],
        anchor_index=anchor_index[gated],
        cell_index=cell_index[gated],
        residual_rad=residual_rad[gated],
        density=compute_gaussian_density(residual_rad[gated], pair_variance[gated]),
        gain_db=detections.power_db.take(detection_index[gated]) + path_loss_db,
    )


def _run_belief_propagation(
    pairs: _Pairs, likelihood_ratio: Floats, miss_probability: Floats, detection_row: Ints
) -> tuple[Floats, Floats]:
    """Each pair's marginal probability, and each scan's log likelihood (S,).

    The messages are those of Williams and Lau. Stopped before convergence, they count every
    anchor of a cluster as detected, so that false anchors survive. `detection_row` is the
    scan of each valid detection.
    """
    row_count, anchor_count = miss_probability.shape
    cell_index, valid_index = pairs.cell_index, pairs.valid_index
    belief = likelihood_ratio
    pair_anchor_sum = 1 + np.bincount(cell_index, likelihood_ratio)[cell_index]
    for _ in range(ASSOCIATION.max_iteration_count):
        anchor_message = likelihood_ratio / (pair_anchor_sum - belief)
        detection_sum = 1 + np.bincount(valid_index, anchor_message, len(detection_row))
        pair_detection_sum = detection_sum[valid_index]
        detection_message = 1 / (pair_detection_sum - anchor_message)
        belief = likelihood_ratio * detection_message
        anchor_sum = 1 + np.bincount(cell_index, belief, row_count * anchor_count)
        pair_anchor_sum = anchor_sum[cell_index]
        probability = belief / pair_anchor_sum
        excess = (probability - anchor_message / pair_detection_sum).sum()
        if excess <= ASSOCIATION.convergence_tolerance * len(detection_row):
            break
    log_likelihood = (
        np.log(anchor_sum.reshape(row_count, anchor_count) * miss_probability).sum(axis=1)
        + np.bincount(detection_row, np.log(detection_sum), row_count)
        - np.bincount(
            detection_row[valid_index], np.log1p(anchor_message * detection_message), row_count
        )
    )
    return probability, log_likelihood


def _find_stronger_separation(
    detections: DetectionBatch, pairs: _Pairs, predicted_rad: Floats
) -> Floats:
    """Per pair, the angle from the prediction to the nearest stronger detection; pi if none."""
    nearest_rad = np.full(len(pairs), np.pi)
    weaker = pairs.rank.nonzero()[0]
    rank_offset = np.minimum(
        np.arange(1, max(detections.is_valid.shape[2], 2))[:, None], pairs.rank[weaker]
    )
    stronger_rad = detections.azimuth_rad.take(pairs.detection_index[weaker] - rank_offset)
    separation_rad = wrap_angle(stronger_rad - predicted_rad[weaker])
    nearest_rad[weaker] = separation_rad[
        np.abs(separation_rad).argmin(axis=0), np.arange(len(weaker))
    ]
    return nearest_rad


def _compute_power_ratio(pairs: _Pairs, anchors: Anchors, power_std_db: float) -> Floats:
    """The likelihood ratio of each pair's power; by rank for a physical anchor of unknown gain."""
    residual_db = pairs.gain_db - anchors.gain_db[pairs.anchor_index]
    kernel = np.exp(residual_db**2 * (-0.5 / power_std_db**2))
    peak_ratio = max(ASSOCIATION.clutter_power_std_db / power_std_db, 1.0)
    ratio = ASSOCIATION.power_outlier_fraction + peak_ratio * kernel
    is_unknown = np.isnan(ratio)
    if np.count_nonzero(is_unknown):
        rank_ratio = np.where(
            pairs.rank == 0, ASSOCIATION.strongest_direct_ratio, ASSOCIATION.weaker_direct_ratio
        )
        is_uninformative = anchors.virtual[pairs.anchor_index] | np.isnan(pairs.gain_db)
        ratio = np.where(is_unknown, np.where(is_uninformative, 1, rank_ratio), ratio)
    return np.asarray(ratio)


def _compute_label_ratio(detection_label: Ints, anchor_label: Ints) -> Floats:
    """The likelihood ratio of each pair's labels; 1 if either is missing."""
    ratio = np.where(
        detection_label == anchor_label, ASSOCIATION.same_label_ratio, ASSOCIATION.other_label_ratio
    )
    return np.where((detection_label == NO_LABEL) | (anchor_label == NO_LABEL), 1, ratio)


def compute_detection_log_odds(
    detections: DetectionBatch,
    anchors: Anchors,
    prediction: Linearization,
    associations: Associations,
    confident_probability: Floats,
    receiver: ReceiverModel,
) -> Floats:
    """Log odds (S, K) of detections at the predicted azimuths, against uniform azimuths.

    `confident_probability` (S, K) is a conservative detection probability. Detections of unmapped
    paths are not penalized, nor is an access point without detections.
    """
    detection_count = detections.is_valid.sum(axis=2, dtype=float).take(
        anchors.access_point_index, axis=1
    )
    source_probability = np.where(
        prediction.is_observable, confident_probability / np.maximum(detection_count, 1.0), 0.0
    )
    density_ratio_sum = associations.sum_by_anchor(associations.density) * (
        2 * receiver.half_field_of_view_rad
    )
    return np.asarray(np.log1p(source_probability * (density_ratio_sum - detection_count)))
