"""Global localization: pose hypotheses from bearings, without a prior pose."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import TAU, compose_poses, invert_pose, subtract_poses
from mmloc_ros.mmwave.localization.config import CONFIG
from mmloc_ros.mmwave.localization.grid_search import GridSearch
from mmloc_ros.mmwave.localization.hypotheses import (
    PoseHypotheses,
    SnapshotWindow,
    merge_by_moment_matching,
)
from mmloc_ros.mmwave.localization.resection import solve_three_point_resection
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.sensor.detections import DetectionBatch

PRECISE_ANGLE_STD_RAD = 0.025
"""Below this angle noise, the grid search is too coarse to resolve the data association."""

_PROPOSAL_COVARIANCE = np.diag(CONFIG.proposal_std) ** 2
_TRIAL_STDS_RAD = np.radians(CONFIG.trial_angle_stds_deg)
_NORMAL_SAMPLES = np.random.default_rng(0).normal(size=(CONFIG.sample_pair_count, 3))
_ANTITHETIC_SAMPLES = np.concatenate([_NORMAL_SAMPLES, -_NORMAL_SAMPLES])


class GlobalLocalizer:
    """Localizes in one radio map, from one snapshot or several that odometry connects.

    In each method, the mounts of `detections` are relative to the base whose pose is sought.
    """

    def __init__(self, radio_map: RadioMap) -> None:
        self.radio_map = radio_map
        self._search = GridSearch(radio_map)

    def estimate_base_pose(self, detections: DetectionBatch, sensor_xy: Floats) -> Floats:
        """The base's pose (3,) for a sensor position, at one merged scan's most likely heading."""
        sensor_pose = np.array([*sensor_xy, self._search.estimate_heading(detections, sensor_xy)])
        return compose_poses(sensor_pose, invert_pose(detections.mount[0]))

    def find_hypotheses(
        self,
        detections: DetectionBatch,
        initial_poses: list[Floats],
        search: bool = True,
    ) -> PoseHypotheses:
        """Distinct hypotheses, best first, from `initial_poses` and, if `search`, the grid."""
        window = self._create_window(detections)
        receiver = self.radio_map.receiver
        poses = np.reshape(initial_poses, (-1, 3))
        if search:
            poses = np.concatenate(
                [poses, self._search.propose_poses(detections, CONFIG.proposal_count)]
            )
        refined = [
            window.refine_hypotheses(
                poses, np.full(len(poses), receiver.angle_std_rad), _PROPOSAL_COVARIANCE
            ).remove_duplicates()
        ]
        if not receiver.is_calibrated:
            poses = refined[0].poses.repeat(len(_TRIAL_STDS_RAD), axis=0)
            refined.append(
                window.refine_hypotheses(
                    poses, np.tile(_TRIAL_STDS_RAD, len(refined[0])), _PROPOSAL_COVARIANCE / 4
                )
            )
        min_std_rad = (
            receiver.angle_std_rad if receiver.is_calibrated else float(_TRIAL_STDS_RAD[-1])
        )
        if (
            min_std_rad < PRECISE_ANGLE_STD_RAD
            and len(detections) == 1
            and not detections.has_one_path_per_access_point
            and self.radio_map.is_registered
        ):
            merged = detections.merge_scans()
            poses = compose_poses(self._resect_triples(merged), invert_pose(merged.mount[0]))
            if len(poses):
                log_posterior = window.compute_log_posterior(
                    poses, np.full(len(poses), 2 * min_std_rad)
                )
                poses = poses[np.argsort(-log_posterior)[: 2 * CONFIG.proposal_count]]
                refined.append(
                    window.refine_hypotheses(
                        poses, np.full(len(poses), min_std_rad), _PROPOSAL_COVARIANCE / 1000
                    )
                )
        return PoseHypotheses.concatenate_tables(refined).remove_duplicates()

    def compute_posterior(
        self, detections: DetectionBatch, hypotheses: PoseHypotheses
    ) -> tuple[Floats, Floats]:
        """The posterior mean and covariance by importance sampling, with walls and visibility."""
        hypotheses = hypotheses[: CONFIG.sampled_hypothesis_count]
        hypotheses = hypotheses[
            hypotheses.log_evidence > hypotheses.log_evidence[0] - CONFIG.max_log_evidence_gap
        ]
        cholesky_factors = CONFIG.sample_std_scale * np.linalg.cholesky(hypotheses.covariances)
        poses = (
            hypotheses.poses[:, None] + _ANTITHETIC_SAMPLES @ cholesky_factors.transpose(0, 2, 1)
        ).reshape(-1, 3)
        whitened = np.linalg.solve(
            cholesky_factors, subtract_poses(poses, hypotheses.poses[:, None]).transpose(0, 2, 1)
        )
        density = (
            np.exp(-0.5 * (whitened**2).sum(axis=1)) / np.linalg.det(cholesky_factors)[:, None]
        )
        angle_std_rad = hypotheses.angle_std_rad.repeat(len(_ANTITHETIC_SAMPLES))
        log_weight = self._create_window(detections).compute_log_posterior(poses, angle_std_rad)
        log_weight -= np.log(density.sum(axis=0))
        # The best hypothesis is prepended with zero weight, as the reference of the merge.
        poses = np.vstack([hypotheses.poses[0], poses])
        log_weight = np.r_[-np.inf, log_weight]
        kernels = np.tile(
            CONFIG.kernel_covariance_fraction * hypotheses.covariances[0], (len(poses), 1, 1)
        )
        kernels[0] = hypotheses.covariances[0]
        return merge_by_moment_matching(poses, kernels, log_weight, np.intp(0))

    def compute_log_evidence(self, detections: DetectionBatch, pose: Floats) -> float:
        """The log evidence, as in `PoseHypotheses`, given that the base is at `pose` (3,)."""
        receiver = self.radio_map.receiver
        log_posterior = self._create_window(detections).compute_log_posterior(
            pose[None], np.array([receiver.angle_std_rad])
        )
        return float(log_posterior[0]) + receiver.compute_null_hypothesis_offset(detections)

    def compute_prior_log_odds(
        self, hypotheses: PoseHypotheses, pose: Floats, covariance: Floats
    ) -> Floats:
        """The log density ratio (H,) of a Gaussian prior to the uniform one, per hypothesis."""
        residual = subtract_poses(hypotheses.poses, pose)
        residual_covariance = hypotheses.covariances + covariance
        squared_distance = np.einsum(
            "hi,hij,hj->h", residual, np.linalg.inv(residual_covariance), residual
        )
        log_volume = np.log(self.radio_map.visibility.pose_volume)
        return np.asarray(
            log_volume - (squared_distance + np.linalg.slogdet(TAU * residual_covariance)[1]) / 2
        )

    def _create_window(self, detections: DetectionBatch) -> SnapshotWindow:
        receiver = self.radio_map.receiver
        if not receiver.is_calibrated and detections.has_one_path_per_access_point:
            receiver = replace(receiver, clutter_rate=CONFIG.single_path_clutter_rate)
        return SnapshotWindow(self.radio_map, receiver, detections)

    def _resect_triples(self, detections: DetectionBatch) -> Floats:
        """Sensor poses (G, 3) in free space, by resection of triples of strong detections."""
        anchors, visibility = self.radio_map.anchors, self.radio_map.visibility
        _, access_point, rank = detections.is_valid.nonzero()
        strongest = np.argsort(rank, kind="stable")[: CONFIG.resection_detection_count]
        pair_detection, pair_anchor = (
            access_point[strongest, None] == anchors.access_point_index
        ).nonzero()
        pairs_by_detection = [
            np.flatnonzero(pair_detection == index) for index in range(len(strongest))
        ]
        triples = [
            np.stack(
                np.meshgrid(pairs_by_detection[a], pairs_by_detection[b], pairs_by_detection[c]), -1
            ).reshape(-1, 3)
            for a, b, c in sorted(combinations(range(len(strongest)), 3), key=sum)
        ]
        pairs = np.concatenate([np.empty((0, 3), dtype=int), *triples])[: CONFIG.max_triple_count]
        poses = solve_three_point_resection(
            anchors.xy[pair_anchor[pairs]],
            detections.azimuth_rad[detections.is_valid][strongest][pair_detection[pairs]],
        )
        # Degenerate triples give NaN or distant solutions.
        is_finite = (np.abs(poses[:, :2] - visibility.grid.origin) < 1e4).all(axis=1)
        poses, pairs = poses[is_finite], pairs[is_finite]
        cells = visibility.grid.get_cell_indices(poses)
        joint_detection_probability = visibility.detection_probability[
            cells[:, None], pair_anchor[pairs]
        ].prod(axis=1)
        prior = visibility.position_prior[cells] * joint_detection_probability
        count = min(CONFIG.max_resection_count, int((prior > CONFIG.min_resection_prior).sum()))
        return np.asarray(poses[np.argsort(-prior, kind="stable")[:count]])
