"""The filter's measurement update with one snapshot's bearings."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import transform_points, wrap_angle
from mmloc_ros.estimation.pose_measurement import PoseMeasurement
from mmloc_ros.estimation.schmidt_filter import SchmidtFilter
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.association import associate_detections, compute_detection_log_odds
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import (
    compute_gaussian_density,
    linearize_measurements,
)
from mmloc_ros.mmwave.sensor.power_priors import compute_power_priors


@dataclass(frozen=True)
class MeasurementUpdateConfig:
    """Thresholds of the filter update and of its consistency statistics."""

    max_innovation_std_rad: float = 0.5
    """A less certain prediction is not used, since its association is unreliable."""
    min_measurement_weight: float = 0.05
    min_update_weight: float = 1e-3
    min_information_fraction: float = 0.4
    """Bounds the information that an uncertain association loses."""
    min_match_probability: float = 0.5
    min_position_prior: float = 1e-6
    """A cell with a lower prior is outside the floor plan."""
    outside_log_odds: float = 4.0
    """The penalty per snapshot of a pose outside the floor plan."""
    excess_clutter_count: float = 3.0
    excess_clutter_fraction: float = 0.35
    """Clutter is excessive above both this fraction of the detections and the count."""
    ambiguous_variance_ratio: float = 4.0
    """Of innovation to noise, above which a floor plan's virtual anchors are confusable."""
    weak_prior_information: float = 0.01
    """Regularizes a single-snapshot fix, in 1/m^2 and 1/rad^2."""


CONFIG = MeasurementUpdateConfig()


class MeasurementUpdate:
    """One snapshot's data association at the filter's prediction, and its statistics.

    matched_anchors (R,): the indices of the detected anchors.
    excess_clutter: the number of unassociated detections beyond the expected clutter.
    mean_nis, residual_rad: the mean normalized innovation squared, and the RMS residual.
    map_confidence: the visibility grid's confidence at the predicted position.
    log_evidence, detection_log_odds: as in `PoseHypotheses`, at the predicted pose.
    """

    def __init__(
        self, radio_map: RadioMap, schmidt_filter: SchmidtFilter, detections: DetectionBatch
    ) -> None:
        receiver, visibility, anchors = radio_map.receiver, radio_map.visibility, radio_map.anchors
        self._radio_map, self._detections, self._pose = radio_map, detections, schmidt_filter.pose
        self._prediction = linearize_measurements(self._pose[None], detections, anchors, receiver)
        jacobian = self._prediction.jacobian
        noise_variance = self._prediction.compute_noise_variance(receiver)
        variance = noise_variance + schmidt_filter.compute_prediction_variance(jacobian)
        cells = visibility.grid.get_cell_indices(transform_points(self._pose, detections.mount))
        probability = visibility.detection_probability[cells].astype(float)
        self._variance, self._detection_probability = variance, probability
        self._associations = associate_detections(
            detections, anchors, self._prediction, variance, probability, receiver
        )

        self.map_confidence = visibility.confidence.item(cells[0])
        self.detection_log_odds = self._sum_detection_log_odds(probability, cells[0])
        null_offset = receiver.compute_null_hypothesis_offset(detections)
        self.log_evidence = float(self._associations.log_likelihood.sum()) + null_offset
        self.is_association_ambiguous = radio_map.is_from_floor_plan and bool(
            (variance / noise_variance).min() > CONFIG.ambiguous_variance_ratio
        )
        self._count_matches()
        self._select_measurements(jacobian, noise_variance, variance, visibility.reliability[cells])

    def update_filter(
        self, schmidt_filter: SchmidtFilter, with_power: bool, weight: float = 1.0
    ) -> None:
        """Update the filter with the bearings and, if `with_power`, with the received powers.

        `weight` multiplies the bearings' information.
        """
        if not len(self._anchor_indices) or weight < CONFIG.min_update_weight:
            return
        variance = 1.0 / (weight * self._weight * self._information_fraction)
        residual_rad = self._residual_rad / self._information_fraction
        schmidt_filter.update_state(residual_rad, self._jacobian, variance, self._anchor_indices)
        if with_power:
            prior_poses, information = compute_power_priors(
                self._pose[None],
                self._detections,
                self._radio_map.anchors,
                self._prediction,
                self._associations,
                self._radio_map.receiver,
            )
            schmidt_filter.apply_pose_prior(prior_poses[0], information[0])

    @property
    def is_pose_observable(self) -> bool:
        """Whether this snapshot alone has enough bearings to determine the pose."""
        return len(self.matched_anchors) >= 3

    @property
    def direct_path_count(self) -> int:
        """The number of matched anchors that are access points."""
        return int(np.count_nonzero(~self._radio_map.virtual[self.matched_anchors]))

    @property
    def pose_information(self) -> Floats:
        """The bearings' information (3, 3) on the pose, given the map."""
        pose_jacobian = self._jacobian[:, :3]
        return np.asarray((pose_jacobian.T * self._weight).dot(pose_jacobian))

    @property
    def position_information(self) -> float:
        """The trace of the bearings' position information for a known heading, in 1/m^2."""
        return float(self._weight.dot(self._jacobian**2)[:2].sum())

    def build_pose_measurement(self) -> PoseMeasurement:
        """The bearings' likelihood, in which each anchor's own uncertainty counts as noise."""
        pose_jacobian, anchor_jacobian = self._jacobian[:, :3], self._jacobian[:, 3:]
        covariances = self._radio_map.conditional_covariances[self._anchor_indices]
        variance = np.einsum("mi,mij,mj->m", anchor_jacobian, covariances, anchor_jacobian)
        weight = self._weight / (1 + self._weight * variance)
        return PoseMeasurement(
            self._pose,
            self._anchor_indices,
            residual=self._residual_rad / self._information_fraction,
            weight=weight * self._information_fraction,
            jacobian=pose_jacobian,
            match_count=len(self.matched_anchors) * (1 + self.map_confidence),
            log_evidence=self.log_evidence,
        )

    def compute_report_log_odds(self) -> Floats:
        """The terms (S, A) of `detection_log_odds`, by scan and access point."""
        return self._sum_by_access_point(self._anchor_log_odds)

    @property
    def has_unexplained_report(self) -> bool:
        """Whether anchors explain less than half of the detections of some report."""
        matched_count = self._sum_by_access_point(self._associations.anchor_probability)
        return bool((2 * matched_count < self._detections.is_valid.sum(axis=2)).any())

    def compute_offset_log_odds(
        self, offsets_rad: Floats, step_rad: float, clutter_density: float
    ) -> Floats:
        """Each report's log odds (S, A, H) against clutter, if its azimuths have these offsets.

        The offsets (H,) are `step_rad` apart. Several detections may share an anchor.
        """
        detections = self._detections
        scan, access_point, _ = detections.is_valid.nonzero()
        is_pair = access_point[:, None] == self._radio_map.access_point_index
        row, anchor = is_pair.nonzero()
        cell = scan[row], anchor
        azimuth_rad = detections.azimuth_rad[detections.is_valid][row]
        residual_rad = (azimuth_rad - self._prediction.azimuth_rad[cell])[:, None] - offsets_rad
        variance = self._variance[cell][:, None] + step_rad**2 / 12
        density = compute_gaussian_density(wrap_angle(residual_rad), variance)
        weight = (row == np.arange(len(scan))[:, None]) * self._detection_probability[cell]
        log_odds = np.zeros((*detections.is_idle.shape, len(offsets_rad)))
        np.add.at(log_odds, (scan, access_point), np.log1p(weight @ density / clutter_density))
        return log_odds

    def compute_mean_squares(self) -> list[float]:
        """Each access point's mean squared residual in rad^2; NaN if it has no matched path."""
        access_point = self._radio_map.access_point_index[self._anchor_indices]
        weight = np.bincount(access_point, self._match_weight)
        total = np.bincount(access_point, self._match_weight * self._mean_square)
        is_matched = weight > CONFIG.min_match_probability
        return list((total / np.where(is_matched, weight, np.nan)).tolist())

    def compute_snapshot_fix(self) -> Floats | None:
        """The pose (3,) from this snapshot alone; None if it is unobservable or ambiguous."""
        if not self.is_pose_observable or self.is_association_ambiguous:
            return None
        weighted_jacobian = self._jacobian[:, :3].T * self._weight
        information = self.pose_information + CONFIG.weak_prior_information * np.eye(3)
        return np.asarray(
            self._pose + np.linalg.solve(information, weighted_jacobian.dot(self._residual_rad))
        )

    def _sum_by_access_point(self, values: Floats) -> Floats:
        """The sums (S, A) of `values` (S, K)."""
        access_points = np.arange(self._detections.is_valid.shape[1])
        return np.asarray(values @ (self._radio_map.access_point_index[:, None] == access_points))

    def _sum_detection_log_odds(self, detection_probability: Floats, cell: int) -> float:
        radio_map = self._radio_map
        self._anchor_log_odds = log_odds = compute_detection_log_odds(
            self._detections,
            radio_map.anchors,
            self._prediction,
            self._associations,
            detection_probability * self.map_confidence,
            radio_map.receiver,
        )
        if radio_map.visibility.position_prior.item(cell) < CONFIG.min_position_prior:
            return float(log_odds.sum()) - CONFIG.outside_log_odds
        return float(log_odds.sum())

    def _count_matches(self) -> None:
        """Set `matched_anchors` and the clutter statistics."""
        detections = self._detections
        anchor_probability = self._associations.anchor_probability.sum(axis=0)
        detection_count = int(np.count_nonzero(detections.is_valid))
        access_point_count = int(np.count_nonzero(detections.is_valid[:, :, 0]))
        expected_clutter = self._radio_map.receiver.clutter_rate * access_point_count
        self.matched_anchors = (anchor_probability > CONFIG.min_match_probability).nonzero()[0]
        self.excess_clutter = detection_count - float(anchor_probability.sum()) - expected_clutter
        self.has_excess_clutter = self.excess_clutter > max(
            CONFIG.excess_clutter_count, CONFIG.excess_clutter_fraction * detection_count
        )

    def _select_measurements(
        self, jacobian: Floats, noise_variance: Floats, variance: Floats, reliability: Floats
    ) -> None:
        """Set the weighted residuals of the usable anchors. Each argument is (S, K, ...)."""
        weight, residual_rad, mean_square = self._associations.compute_residual_moments()
        is_usable = (weight > CONFIG.min_measurement_weight) & (
            variance < CONFIG.max_innovation_std_rad**2
        )
        used = np.flatnonzero(is_usable)
        weight, mean_square, variance = (
            weight.take(used),
            mean_square.take(used),
            variance.take(used),
        )
        self._anchor_indices = used % is_usable.shape[1]
        self._residual_rad = residual_rad.take(used)
        self._match_weight, self._mean_square = weight, mean_square
        self._jacobian = jacobian[is_usable]
        effective_variance = (
            noise_variance.take(used) * self._radio_map.receiver.autocorrelation_factor
        )
        self._weight = weight * reliability.take(used).astype(float) / effective_variance
        # An uncertain association reduces the information (Louis's identity), not the gradient.
        lost_fraction = (mean_square - weight * self._residual_rad**2) / variance
        self._information_fraction = np.maximum(
            1.0 - lost_fraction, CONFIG.min_information_fraction
        )
        total_weight = max(float(weight.sum()), 1e-9)
        self.residual_rad = (float(weight.dot(mean_square)) / total_weight) ** 0.5
        self.mean_nis = float(weight.dot(mean_square / variance)) / total_weight
