"""Position fixes as filter inputs. A fix may have several hypotheses, and has no heading."""

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import UNKNOWN_YAW_VARIANCE, PositionFix
from mmloc_ros.core.geometry import compute_norm, rotate_vectors
from mmloc_ros.estimation.config import CONFIG
from mmloc_ros.estimation.pose_chain import PosePrior


def _compute_hypothesis_probabilities(fix: PositionFix, xy: Floats, covariance: Floats) -> Floats:
    """The posterior (H,) of the hypotheses, given a predicted position and its covariance."""
    innovation_covariance = fix.covariance + covariance
    nis = _compute_nis(fix.xy - xy, innovation_covariance)
    log_weight = fix.log_weight - (nis + np.log(np.linalg.det(innovation_covariance))) / 2
    weight = np.exp(log_weight - log_weight.max())
    return np.asarray(weight / weight.sum())


def _compute_nis(innovation: Floats, covariance: Floats) -> Floats:
    """The squared Mahalanobis norms (...) of innovations (..., 2) with covariances (..., 2, 2)."""
    weighted = np.linalg.solve(covariance, innovation[..., None])[..., 0]
    return np.asarray((innovation * weighted).sum(axis=-1))


def compute_sensor_position(
    pose: Floats, covariance: Floats, mount: Floats
) -> tuple[Floats, Floats, Floats]:
    """A sensor's position (2,), its covariance (2, 2), and its Jacobian (2, 3) by the pose."""
    lever_arm = rotate_vectors(mount, pose[2])
    jacobian = np.array([[1.0, 0.0, -lever_arm[1]], [0.0, 1.0, lever_arm[0]]])
    return pose[:2] + lever_arm, jacobian.dot(covariance).dot(jacobian.T), jacobian


def convert_fix_to_prior(
    fix: PositionFix, pose: Floats, covariance: Floats, mount: Floats
) -> PosePrior | None:
    """The prior that a fix puts on a tracked base pose; None if it fails the gate."""
    xy, xy_covariance, pose_jacobian = compute_sensor_position(pose, covariance, mount)
    best_index = 0
    fix_xy, fix_covariance = fix.xy[0], fix.covariance[0]
    if len(fix.xy) > 1:
        weight = _compute_hypothesis_probabilities(fix, xy, xy_covariance)
        best_index = int(weight.argmax())
        fix_xy, fix_covariance = _merge_about_best(fix, weight, best_index)
    innovation = fix_xy - xy
    if _compute_nis(innovation, fix.covariance[best_index] + xy_covariance) > CONFIG.fix_gate:
        return None
    weighted_jacobian = np.linalg.solve(fix.correlation_length * fix_covariance, pose_jacobian)
    return pose + np.array([*innovation, 0]), pose_jacobian.T.dot(weighted_jacobian)


def convert_fix_to_pose(
    fix: PositionFix, mount: Floats, prediction: tuple[Floats, Floats] | None = None
) -> tuple[Floats, Floats]:
    """The base's pose (3,) and covariance (3, 3) from one fix, with an unknown heading.

    The covariance covers the other hypotheses and the mount's lever arm. `prediction` is a
    position (2,) and covariance (2, 2) that reweights the hypotheses.
    """
    weight = np.exp(fix.log_weight - fix.log_weight.max())
    weight = weight / weight.sum()
    if prediction is not None:
        aided = CONFIG.prediction_weight * _compute_hypothesis_probabilities(fix, *prediction) ** 4
        is_plausible = weight > CONFIG.min_hypothesis_probability
        weight = np.where(is_plausible, aided, 0.0) + CONFIG.unaided_weight * weight
    xy, xy_covariance = _merge_about_best(fix, weight / weight.sum(), int(weight.argmax()))
    covariance = np.diag([0, 0, UNKNOWN_YAW_VARIANCE])
    covariance[:2, :2] = xy_covariance + compute_norm(mount) ** 2 / 2 * np.eye(2)
    return np.r_[xy, 0], covariance


def _merge_about_best(fix: PositionFix, weight: Floats, best_index: int) -> tuple[Floats, Floats]:
    """The best hypothesis's position, and the mixture's second moment (2, 2) about it."""
    offset = fix.xy - fix.xy[best_index]
    return fix.xy[best_index], (fix.covariance + offset[:, :, None] * offset[:, None]).T @ weight
