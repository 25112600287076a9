"""Pose hypotheses: Gauss-Newton refinement on the map, model evidence, and merging."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.estimates import INTEGRITY_RISK, MIN_COVERING_WEIGHT
from mmloc_ros.core.geometry import TAU, compose_poses, compute_norm, subtract_poses
from mmloc_ros.core.tables import Table
from mmloc_ros.mmwave.localization.config import CONFIG
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.association import (
    Associations,
    associate_detections,
    compute_detection_log_odds,
)
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import Linearization, linearize_measurements
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel

_WEAK_PRIOR_INFORMATION = np.diag(np.array(CONFIG.weak_prior_std) ** -2)


@dataclass(frozen=True)
class PoseHypotheses(Table):
    """Poses (H, 3) with covariances (H, 3, 3), each refined at a noise level `angle_std_rad`.

    log_evidence (H,): relative to uniformly random detections, under a uniform pose prior.
    matched_count (H,): the number of detected anchors.
    detection_log_odds (H,): the sum of `compute_detection_log_odds`.
    gain_db (H, K): the gain that each anchor's detections imply; NaN if it is unmatched.
    """

    poses: Floats
    covariances: Floats
    angle_std_rad: Floats
    log_evidence: Floats
    matched_count: Ints
    detection_log_odds: Floats
    gain_db: Floats

    def remove_duplicates(self) -> "PoseHypotheses":
        """Sort best first, and drop those that converged to a better one of equal noise level."""
        hypotheses = self[np.argsort(-self.log_evidence)]
        offset = subtract_poses(hypotheses.poses, hypotheses.poses[:, None])
        squared_distance = np.einsum(
            "hgi,hij,hgj->hg", offset, np.linalg.inv(hypotheses.covariances), offset
        )
        is_duplicate = (squared_distance < CONFIG.duplicate_gate) & (
            hypotheses.angle_std_rad == hypotheses.angle_std_rad[:, None]
        )
        return hypotheses[~np.triu(is_duplicate, 1).any(axis=0)]

    def merge_hypotheses(self) -> tuple[Floats, Floats]:
        """One pose (3,), with a covariance (3, 3) that covers the alternative hypotheses."""
        return merge_by_moment_matching(
            self.poses, self.covariances, self.log_evidence, self.log_evidence.argmax()
        )

    def compute_covering_covariance(self, pose: Floats) -> Floats:
        """The covariance (3, 3) about `pose` whose protection level covers each plausible one."""
        probability = softmax(self.log_evidence)
        weight = np.where(probability > INTEGRITY_RISK, MIN_COVERING_WEIGHT, 0.0)
        offset = subtract_poses(self.poses, pose)
        spread = (offset.T * np.maximum(probability, weight)) @ offset
        return np.asarray(np.tensordot(probability, self.covariances, 1) + spread)


def merge_by_moment_matching(
    poses: Floats, covariances: Floats, log_weight: Floats, best_index: np.intp
) -> tuple[Floats, Floats]:
    """The mean of the poses near the best one, and the covariance of all about that mean."""
    weight = np.exp(log_weight - log_weight.max()) + 1e-300
    weight /= weight.sum()
    offset = subtract_poses(poses, poses[best_index])
    radius_m = max(
        CONFIG.min_merge_radius_m, 3 * np.sqrt(np.trace(covariances[best_index][:2, :2]))
    )
    mean_offset = np.average(
        offset, axis=0, weights=np.where(compute_norm(offset) < radius_m, weight, 0.0)
    )
    offset -= mean_offset
    covariance = np.tensordot(weight, covariances + offset[:, :, None] * offset[:, None], 1)
    return subtract_poses(poses[best_index], -mean_offset), covariance


@dataclass(frozen=True)
class _WindowFit:
    """H poses against a window's S scans. Each array has H x S rows."""

    detections: DetectionBatch
    linearization: Linearization
    noise_variance: Floats
    associations: Associations
    cells: Ints


@dataclass(frozen=True)
class SnapshotWindow:
    """One or more snapshots, whose mounts are all relative to the last one's base."""

    radio_map: RadioMap
    receiver: ReceiverModel
    detections: DetectionBatch

    def compute_log_posterior(self, poses: Floats, angle_std_rad: Floats) -> Floats:
        """The log posterior (H,) of base poses (H, 3), up to a constant."""
        tiled = self._tile_detections(len(poses))
        return self._sum_log_posterior(self._associate_poses(poses, tiled, angle_std_rad, None))

    def refine_hypotheses(
        self, poses: Floats, angle_std_rad: Floats, covariance: Floats
    ) -> PoseHypotheses:
        """The local maxima nearest to `poses` (H, 3), whose errors have `covariance` (3, 3)."""
        pose_count, tiled = len(poses), self._tile_detections(len(poses))
        covariance = np.broadcast_to(covariance, (pose_count, 3, 3))
        for iteration in range(CONFIG.iteration_count + 1):
            size = np.maximum(np.trace(covariance, axis1=1, axis2=2), 1)[:, None, None]
            gate_covariance = covariance / size if iteration < CONFIG.iteration_count else None
            fit = self._associate_poses(poses, tiled, angle_std_rad, gate_covariance)
            weight, residual_rad, _ = fit.associations.compute_residual_moments()
            information = (weight / fit.noise_variance).reshape(pose_count, 1, -1)
            jacobian = fit.linearization.pose_jacobian.reshape(pose_count, -1, 3)
            weighted_jacobian = jacobian.transpose(0, 2, 1) * information
            covariance = np.linalg.inv(weighted_jacobian @ jacobian + _WEAK_PRIOR_INFORMATION)
            step = (covariance @ weighted_jacobian @ residual_rad.reshape(pose_count, -1, 1))[
                ..., 0
            ]
            poses = subtract_poses(poses, -step / np.maximum(compute_norm(step), 1)[:, None])

        visibility, associations = self.radio_map.visibility, fit.associations
        detection_log_odds = compute_detection_log_odds(
            fit.detections,
            self.radio_map.anchors,
            fit.linearization,
            associations,
            visibility.get_confident_detection_probability(fit.cells),
            self.receiver,
        )
        probability = self._average_over_snapshots(associations.anchor_probability)
        gain_db = associations.sum_by_anchor(associations.probability * associations.gain_db)
        gain_db = self._average_over_snapshots(gain_db) / (probability + 1e-9)
        is_matched = probability > CONFIG.min_match_probability
        log_volume = np.linalg.slogdet(TAU * covariance)[1] / 2 - np.log(visibility.pose_volume)
        null_offset = self.receiver.compute_null_hypothesis_offset(self.detections)
        return PoseHypotheses(
            poses,
            covariance + self._project_map_covariance(covariance, jacobian, weighted_jacobian),
            angle_std_rad,
            log_evidence=self._sum_log_posterior(fit) + log_volume + null_offset,
            matched_count=is_matched.sum(axis=1),
            detection_log_odds=detection_log_odds.reshape(pose_count, -1).sum(axis=1),
            gain_db=np.where(is_matched, gain_db, np.nan),
        )

    def _tile_detections(self, pose_count: int) -> DetectionBatch:
        """The window once for each pose, as one snapshot each."""
        scans = np.tile(np.arange(self.detections.scan_count), pose_count)
        return replace(self.detections.select_scans(scans), is_first=scans == 0)

    def _associate_poses(
        self,
        poses: Floats,
        tiled: DetectionBatch,
        angle_std_rad: Floats,
        gate_covariance: Floats | None,
    ) -> _WindowFit:
        radio_map, receiver, pose_index = self.radio_map, self.receiver, tiled.snapshot_index
        linearization = linearize_measurements(poses, tiled, radio_map.anchors, receiver)
        distance_m = compute_norm(tiled.mount - self.detections.mount[-1])
        noise_variance = (
            linearization.compute_noise_variance(receiver, angle_std_rad[pose_index, None])
            + CONFIG.odometry_drift_rad2_per_m * distance_m[:, None]
            + linearization.project_anchor_covariance(radio_map.conditional_covariances)
        )
        variance = noise_variance
        if gate_covariance is not None:
            variance = variance + linearization.project_pose_covariance(gate_covariance[pose_index])
        sensor_poses = compose_poses(poses[pose_index], tiled.mount)
        cells = radio_map.visibility.grid.get_cell_indices(sensor_poses)
        probability = radio_map.visibility.detection_probability[cells]
        associations = associate_detections(
            tiled, radio_map.anchors, linearization, variance, probability, receiver
        )
        return _WindowFit(tiled, linearization, noise_variance, associations, cells)

    def _sum_log_posterior(self, fit: _WindowFit) -> Floats:
        scan_count = self.detections.scan_count
        prior = self.radio_map.visibility.position_prior[fit.cells[scan_count - 1 :: scan_count]]
        log_likelihood = fit.associations.log_likelihood.reshape(-1, scan_count).sum(axis=1)
        return np.asarray(log_likelihood + np.log(prior + 1e-12))

    def _average_over_snapshots(self, values: Floats) -> Floats:
        """The means (H, K) of `values` (H x S, K) over the snapshots where an anchor is due."""
        detections = self.detections
        is_scanned = np.where(detections.is_idle[:, self.radio_map.access_point_index], 0, 1)
        snapshot_count = (detections.sum_by_snapshot(is_scanned) > 0).sum(axis=0)
        sums = values.reshape(-1, *is_scanned.shape).sum(axis=1)
        return np.asarray(sums / np.maximum(snapshot_count, 1))

    def _project_map_covariance(
        self, covariance: Floats, pose_jacobian: Floats, weighted_jacobian: Floats
    ) -> Floats:
        """The pose covariance (H, 3, 3) due to the anchors' errors, at the solution."""
        pose_count, scan_count = len(covariance), self.detections.scan_count
        anchor_jacobian = -pose_jacobian[..., :2].reshape(pose_count, scan_count, -1, 2)
        weighted_jacobian = weighted_jacobian.reshape(pose_count, 3, scan_count, -1)
        coupling = np.einsum("hink,hnkj->hikj", weighted_jacobian, anchor_jacobian)
        sensitivity = covariance @ coupling.reshape(pose_count, 3, -1)
        return np.asarray(sensitivity @ self.radio_map.covariance @ sensitivity.transpose(0, 2, 1))
