"""The measurement model: the angle of arrival and the power of an anchor's path.

The filter, the smoother, the mapper and the global localizer all call `linearize_measurements`.
"""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import TAU, compose_poses
from mmloc_ros.core.tables import Table
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel, build_harmonics

_DB_PER_LOG_RANGE = 20 / np.log(10)


@dataclass(frozen=True)
class Linearization(Table):
    """Predictions for S scans and K anchors, each (S, K). The azimuth is not wrapped.

    `x_jacobian` and `y_jacobian` are its derivatives by the anchor's position, and the negatives
    of those by the base's position. `yaw_jacobian` is its derivative by the base's heading.
    `is_observable`: the anchor is in the field of view, and its access point is not idle.
    """

    azimuth_rad: Floats
    squared_range_m2: Floats
    x_jacobian: Floats
    y_jacobian: Floats
    yaw_jacobian: Floats
    is_observable: Bools

    @property
    def path_loss_db(self) -> Floats:
        """The free-space loss relative to a range of 1 m."""
        return np.asarray(10 * np.log10(self.squared_range_m2))

    @property
    def power_jacobian(self) -> Floats:
        """The Jacobian (S, 2, K) of the power in dB by the base's position."""
        return np.asarray(_DB_PER_LOG_RANGE * np.stack([self.y_jacobian, -self.x_jacobian], axis=1))

    @property
    def pose_jacobian(self) -> Floats:
        """The Jacobian (S, K, 3) by the base's pose."""
        return np.array([-self.x_jacobian, -self.y_jacobian, self.yaw_jacobian]).transpose(1, 2, 0)

    @property
    def jacobian(self) -> Floats:
        """The Jacobian (S, K, 5) by the base's pose and the anchor's position."""
        x_jacobian, y_jacobian = self.x_jacobian, self.y_jacobian
        return np.array(
            [-x_jacobian, -y_jacobian, self.yaw_jacobian, x_jacobian, y_jacobian]
        ).transpose(1, 2, 0)

    def compute_noise_variance(
        self, receiver: ReceiverModel, angle_std_rad: Floats | None = None
    ) -> Floats:
        """The measurement variance (S, K), in which an anchor's extent dominates at short range.

        `angle_std_rad` (S, 1) replaces the receiver's.
        """
        std_rad = receiver.angle_std_rad if angle_std_rad is None else angle_std_rad
        return np.asarray(std_rad**2 + receiver.anchor_extent_m**2 / self.squared_range_m2)

    def project_pose_covariance(self, covariance: Floats) -> Floats:
        """The azimuth variance (S, K) due to the pose covariances (S, 3, 3)."""
        pose_jacobian = self.pose_jacobian.transpose(0, 2, 1)
        return np.asarray(np.einsum("nik,nik->nk", covariance @ pose_jacobian, pose_jacobian))

    def project_anchor_covariance(self, covariance: Floats) -> Floats:
        """The azimuth variance (S, K) due to the anchor covariances (K, 2, 2)."""
        xx, xy, yy = covariance[:, 0, 0], covariance[:, 0, 1], covariance[:, 1, 1]
        return np.asarray(
            self.x_jacobian * (xx * self.x_jacobian + 2 * xy * self.y_jacobian)
            + yy * self.y_jacobian**2
        )


def compute_gaussian_density(residual_rad: Floats, variance: Floats | float) -> Floats:
    """The zero-mean Gaussian density of `residual_rad`."""
    return np.asarray(np.exp(-0.5 * residual_rad**2 / variance) / np.sqrt(TAU * variance))


def linearize_measurements(
    poses: Floats, detections: DetectionBatch, anchors: Anchors, receiver: ReceiverModel
) -> Linearization:
    """Each anchor as each scan's sensor would detect it, given the snapshots' poses (N, 3)."""
    access_point = anchors.access_point_index
    sensor_poses = detections.compute_sensor_poses(poses)[:, access_point]
    linearization = _linearize_azimuths(poses[detections.snapshot_index], sensor_poses, anchors.xy)
    if any(receiver.bias_harmonics_rad):
        bias_rad = build_harmonics(linearization.azimuth_rad) @ receiver.bias_harmonics_rad
        linearization = replace(linearization, azimuth_rad=linearization.azimuth_rad + bias_rad)
    is_observable = ~detections.is_idle[:, access_point]
    if receiver.half_field_of_view_rad < np.pi:
        is_observable &= receiver.is_in_field_of_view(linearization.azimuth_rad)
    return replace(linearization, is_observable=is_observable)


def predict_measurements(poses: Floats, mount: Floats, anchors_xy: Floats) -> Linearization:
    """Anchors (K, 2) from base poses (S, 3), for an ideal sensor at `mount` (3,)."""
    return _linearize_azimuths(poses, compose_poses(poses, mount)[:, None], anchors_xy)


def _linearize_azimuths(
    base_poses: Floats, sensor_poses: Floats, anchors_xy: Floats
) -> Linearization:
    """`base_poses` is (S, 3), and `sensor_poses` (S, K, 3) or (S, 1, 3)."""
    sensor_x, sensor_y = sensor_poses[..., 0], sensor_poses[..., 1]
    dx, dy = anchors_xy[:, 0] - sensor_x, anchors_xy[:, 1] - sensor_y
    squared_range_m2 = dx * dx + dy * dy + 1e-9
    x_jacobian, y_jacobian = -dy / squared_range_m2, dx / squared_range_m2
    lever_x, lever_y = sensor_x - base_poses[:, :1], sensor_y - base_poses[:, 1:2]
    return Linearization(
        azimuth_rad=np.arctan2(dy, dx) - sensor_poses[..., 2],
        squared_range_m2=squared_range_m2,
        x_jacobian=x_jacobian,
        y_jacobian=y_jacobian,
        yaw_jacobian=x_jacobian * lever_y - y_jacobian * lever_x - 1,
        is_observable=np.ones(dx.shape, dtype=bool),
    )
