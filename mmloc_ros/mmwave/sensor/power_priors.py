"""Weak position priors from received power, for directions that bearings leave unobservable.

In a corridor all anchors are nearly collinear, so without odometry the pose can drift along it by
metres. Power errors are correlated between snapshots, so each one has a low weight.
"""

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.sensor.association import Associations
from mmloc_ros.mmwave.sensor.config import ASSOCIATION
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import Linearization
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel


def compute_power_priors(
    poses: Floats,
    detections: DetectionBatch,
    anchors: Anchors,
    prediction: Linearization,
    associations: Associations,
    receiver: ReceiverModel,
) -> tuple[Floats, Floats]:
    """The prior poses (N, 3) that the powers imply near `poses`, and their information."""
    residual_db = associations.gain_db - anchors.gain_db[associations.cell_index % len(anchors)]
    pair_weight = np.where(np.isfinite(residual_db), associations.probability, 0.0)
    max_residual_db = ASSOCIATION.max_power_residual_stds * receiver.power_std_db
    residual_db = np.clip(np.nan_to_num(residual_db), -max_residual_db, max_residual_db)
    variance = ASSOCIATION.power_correlation_length * receiver.power_std_db**2
    is_far = prediction.squared_range_m2 > ASSOCIATION.min_power_range_m**2
    precision = np.where(is_far, 1 / variance, 0.0)
    jacobian = prediction.power_jacobian
    information = np.zeros((len(poses), 3, 3))
    weighted = jacobian * (precision * associations.sum_by_anchor(pair_weight))[:, None]
    information[:, :2, :2] = detections.sum_by_snapshot(
        weighted @ jacobian.transpose(0, 2, 1)
    ) + 1e-4 * np.eye(2)
    negative_gradient = detections.sum_by_snapshot(
        jacobian @ (precision * associations.sum_by_anchor(pair_weight * residual_db))[..., None]
    )
    prior_poses = poses.copy()
    prior_poses[:, :2] += np.linalg.solve(information[:, :2, :2], negative_gradient)[..., 0]
    return prior_poses, information
