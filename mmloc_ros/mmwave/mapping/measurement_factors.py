"""The measurement factors of bundle adjustment: its only use of the measurement model."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import wrap_angle
from mmloc_ros.mmwave.mapping.slam_state import SlamState
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import Linearization, linearize_measurements


@dataclass(frozen=True)
class WeightedObservations:
    """The measured azimuth of K anchors in S scans, and its weight (0 to 1). Both (S, K)."""

    azimuth_rad: Floats
    weight: Floats


@dataclass(frozen=True)
class MeasurementBlocks:
    """The measurements' terms of the normal equations, for N poses and K anchors.

    Attributes:
        pose_information: (N, 3, 3).
        pose_negative_gradient: (N, 3).
        anchor_information: (K, 2, 2).
        anchor_negative_gradient: (K, 2).
        cross_information: (K, 2, N, 3), between anchors and poses.
    """

    pose_information: Floats
    pose_negative_gradient: Floats
    anchor_information: Floats
    anchor_negative_gradient: Floats
    cross_information: Floats


@dataclass(frozen=True)
class MeasurementFactors:
    """Linearized azimuth factors. The arrays are (S, K); weight includes the Huber weight."""

    detections: DetectionBatch
    prediction: Linearization
    residual_rad: Floats
    noise_variance: Floats
    weight: Floats
    cost: float

    def compute_blocks(self) -> MeasurementBlocks:
        """Return JᵀWJ and JᵀWr in blocks."""
        sum_by_pose = self.detections.sum_by_snapshot
        pose_count, anchor_count = len(self.detections), self.weight.shape[1]
        pose_information = np.empty((pose_count, 3, 3))
        pose_gradient = np.empty((pose_count, 3))
        anchor_information = np.empty((anchor_count, 2, 2))
        anchor_gradient = np.empty((anchor_count, 2))
        cross_information = np.empty((anchor_count, 2, pose_count, 3))
        # The Jacobian by the base's position is the negative of that by the anchor's.
        prediction = self.prediction
        jacobians = (prediction.x_jacobian, prediction.y_jacobian, prediction.yaw_jacobian)
        signs = (-1, -1, 1)
        for i, row_jacobian in enumerate(jacobians):
            weighted = self.weight * row_jacobian
            pose_gradient[:, i] = signs[i] * sum_by_pose(
                np.einsum("nk,nk->n", weighted, self.residual_rad)
            )
            if i < 2:
                anchor_gradient[:, i] = np.einsum("nk,nk->k", weighted, self.residual_rad)
            for j, column_jacobian in enumerate(jacobians):
                product = sum_by_pose(weighted * column_jacobian)
                pose_information[:, i, j] = signs[i] * signs[j] * (product @ np.ones(anchor_count))
                if i < 2:
                    np.multiply(product.T, signs[j], out=cross_information[:, i, :, j])
                if i < 2 and j < 2:
                    anchor_information[:, i, j] = product.sum(axis=0)
        return MeasurementBlocks(
            pose_information, pose_gradient, anchor_information, anchor_gradient, cross_information
        )


def linearize_measurement_factors(
    state: SlamState,
    observations: WeightedObservations,
    huber_threshold: float,
    noise_variance: Floats | None,
) -> MeasurementFactors:
    """Linearize observations at state. noise_variance (S, K) defaults to its value at state."""
    keyframes = state.keyframes
    prediction = linearize_measurements(
        keyframes.poses, keyframes.detections, state.anchors, state.receiver
    )
    residual_rad = wrap_angle(observations.azimuth_rad - prediction.azimuth_rad)
    if noise_variance is None:
        noise_variance = prediction.compute_noise_variance(state.receiver)
    normalized = np.abs(residual_rad) / np.sqrt(noise_variance)
    clipped = np.minimum(normalized, huber_threshold)
    huber_weight = huber_threshold / np.maximum(normalized, huber_threshold)
    return MeasurementFactors(
        keyframes.detections,
        prediction,
        residual_rad,
        noise_variance,
        weight=observations.weight / noise_variance * huber_weight,
        cost=float(np.vdot(observations.weight, clipped * (normalized - clipped / 2))),
    )
