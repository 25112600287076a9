"""Estimation of the antenna array's azimuth bias, as circular harmonics of the azimuth.

The harmonics are solved jointly with poses and anchors, by one more Schur complement of the normal
equations. Their prior is a mixture of a calibrated and an uncalibrated array, so that a calibrated
one loses no accuracy to parameters that it does not need.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.findings import Finding, FindingKind
from mmloc_ros.estimation.motion_model import BIAS_COUNT
from mmloc_ros.mmwave.mapping.bundle_adjustment import NormalEquations
from mmloc_ros.mmwave.mapping.free_network import compute_relative_sensitivity
from mmloc_ros.mmwave.sensor.receiver_model import HARMONIC_COUNT, ReceiverModel, build_harmonics


@dataclass(frozen=True)
class ArrayCalibrationConfig:
    """The prior of each harmonic's coefficient."""

    calibrated_std_rad: float = math.radians(0.25)
    """Also absorbs what unresolved paths and wrong associations add to the estimate."""
    uncalibrated_std_rad: float = math.radians(2)
    uncalibrated_log_odds: float = -4.0
    min_reported_bias_rad: float = math.radians(2)
    """Of the peak-to-peak bias across the field of view."""
    edge_margin_std_count: float = 5.0
    """Any array's detections are biased inwards near the edge of its field of view."""
    min_reported_probability: float = 0.999


CONFIG = ArrayCalibrationConfig()


@dataclass(frozen=True)
class ArrayCalibration:
    """The harmonics to use, which are 0 unless the array is probably uncalibrated.

    anchor_covariance_root (K, 2, C) is a square root of the covariance that their uncertainty adds
    to the anchors, relative to the trajectory.
    """

    harmonics_rad: tuple[float, ...]
    uncalibrated_probability: float
    anchor_covariance_root: Floats

    def build_findings(self, receiver: ReceiverModel) -> list[Finding]:
        """A finding if the bias is certain, and large across receiver's field of view."""
        half_view_rad = receiver.half_field_of_view_rad
        if half_view_rad < np.pi:
            margin_rad = CONFIG.edge_margin_std_count * receiver.angle_std_rad
            half_view_rad = max(half_view_rad - margin_rad, half_view_rad / 2)
        view_rad = receiver.boresight_rad + half_view_rad * np.linspace(-1, 1, 73)
        span_rad = float(np.ptp(build_harmonics(view_rad) @ self.harmonics_rad))
        is_certain = self.uncalibrated_probability > CONFIG.min_reported_probability
        if not is_certain or span_rad < CONFIG.min_reported_bias_rad:
            return []
        message = (
            f"the azimuth has a bias that varies by {math.degrees(span_rad):.1f} deg with "
            "direction; it is compensated, but the antenna array should be calibrated"
        )
        return [Finding(FindingKind.ARRAY_BIAS, message)]


def estimate_array_bias(equations: NormalEquations) -> ArrayCalibration:
    """Return the posterior of the harmonics, with all variables of equations marginalized."""
    regressors = build_harmonics(equations.measurement_factors.prediction.azimuth_rad)
    information, gradient, sensitivity = eliminate_other_variables(equations, regressors)
    gradient = gradient + information @ equations.state.receiver.bias_harmonics_rad
    if not equations.measurement_factors.detections.is_redundant:
        information, gradient = np.zeros_like(information), np.zeros_like(gradient)
    identity = np.eye(HARMONIC_COUNT)
    stds_rad = (CONFIG.calibrated_std_rad, CONFIG.uncalibrated_std_rad)
    covariances = [np.linalg.inv(information + identity / std**2) for std in stds_rad]
    log_evidence = [
        (gradient @ covariance @ gradient + np.linalg.slogdet(covariance / std**2)[1]) / 2
        for covariance, std in zip(covariances, stds_rad, strict=True)
    ]
    probability = float(expit(CONFIG.uncalibrated_log_odds + log_evidence[1] - log_evidence[0]))
    mean = covariances[1] @ gradient
    harmonics = mean if probability > 0.5 else np.zeros(HARMONIC_COUNT)
    mean_square_error = probability * (
        covariances[1] + np.outer(mean - harmonics, mean - harmonics)
    )
    mean_square_error += (1 - probability) * np.outer(harmonics, harmonics)
    variances, axes = np.linalg.eigh(mean_square_error)
    root = sensitivity @ (axes * np.sqrt(np.maximum(variances, 0)))
    return ArrayCalibration(tuple(harmonics.tolist()), probability, root)


def eliminate_other_variables(
    equations: NormalEquations, regressors: Floats
) -> tuple[Floats, Floats, Floats]:
    """The information (C, C) and gradient (C,) of C parameters, and the anchors' derivative.

    regressors (S, K, C) is the Jacobian of the predicted azimuths by the parameters.
    """
    factors = equations.measurement_factors
    count = regressors.shape[-1]
    weighted = factors.weight[..., None] * regressors
    jacobian = factors.prediction.jacobian
    pose_cross = factors.detections.sum_by_snapshot(jacobian[..., :3].swapaxes(1, 2) @ weighted)
    anchor_cross = jacobian[..., 3:].transpose(1, 2, 0) @ weighted.swapaxes(0, 1)

    whitened = equations.pose_cholesky.solve_lower(pose_cross.reshape(-1, count))
    coupling = equations.whitened_columns.T @ whitened
    global_cross = -coupling[:-1]
    global_cross[BIAS_COUNT:] += anchor_cross.reshape(-1, count)
    global_sensitivity = -equations.compute_covariance() @ global_cross
    pose_sensitivity = -equations.pose_cholesky.solve_upper(
        whitened + equations.whitened_columns[:, :-1] @ global_sensitivity
    )

    information = np.tensordot(weighted, regressors, ([0, 1], [0, 1])) - whitened.T @ whitened
    information += global_cross.T @ global_sensitivity
    gradient = np.tensordot(weighted, factors.residual_rad, ([0, 1], [0, 1])) - coupling[-1]
    gradient += global_sensitivity.T @ equations.negative_gradient
    sensitivity = compute_relative_sensitivity(equations, global_sensitivity, pose_sensitivity)
    return information, gradient, sensitivity
