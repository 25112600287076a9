from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from mmloc_ros.core.geometry import compose_poses, reflect_points, wrap_angle
from mmloc_ros.estimation.motion_model import BIAS_COUNT, MotionModel
from mmloc_ros.estimation.pose_chain import NO_MOTION_CONSTRAINT, create_pose_chain
from mmloc_ros.mmwave.map.anchors import FIXED_STD_M, NO_WALL, Anchors
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.wall_constraints import assign_wall_constraints
from mmloc_ros.mmwave.mapping import array_calibration
from mmloc_ros.mmwave.mapping.anchor_management import check_reflection_geometry
from mmloc_ros.mmwave.mapping.array_calibration import estimate_array_bias
from mmloc_ros.mmwave.mapping.bundle_adjustment import run_bundle_adjustment
from mmloc_ros.mmwave.mapping.measurement_factors import WeightedObservations
from mmloc_ros.mmwave.mapping.slam_state import SlamState
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import predict_measurements
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel

MOUNT = np.array([0.3, -0.1, 0.4])
WALL = np.array([[-6.0, 1.0], [-5.0, 9.0]])
PHYSICAL_XY = np.array([[-4.0, -4.0], [5.0, -3.0], [0.0, 6.0]])


def create_room_anchors():
    anchors = Anchors.create_virtual(
        np.tile([0, 1, 2], 2), np.vstack([PHYSICAL_XY, reflect_points(PHYSICAL_XY, WALL)])
    )
    return anchors.replace_rows(slice(3), virtual=False, surveyed_xy=PHYSICAL_XY)


def compute_azimuths(poses, xy):
    sensors = compose_poses(poses, MOUNT)
    return np.angle((xy - sensors[:, None, :2]) @ [1, 1j]) - sensors[:, 2:]


def test_solution_and_covariance_match_scipy_least_squares():
    rng = np.random.default_rng(0)
    anchors = create_room_anchors()
    pose_count = 25
    poses = rng.uniform(-2, 2, (pose_count, 3))
    azimuth_rad = compute_azimuths(poses, anchors.xy) + rng.uniform(-0.01, 0.01, (pose_count, 6))
    chain = replace(
        create_pose_chain([NO_MOTION_CONSTRAINT] * pose_count),
        poses=poses + rng.normal(0, 0.1, poses.shape),
    )
    initial_anchors = replace(anchors, xy=anchors.xy + rng.normal(0, 0.3, (6, 2)))
    detections = replace(
        DetectionBatch.create_empty(pose_count, 3), mount=np.tile(MOUNT, (pose_count, 1))
    )
    state = SlamState(
        Keyframes.from_pose_chain(chain, detections),
        initial_anchors,
        MotionModel(),
        ReceiverModel(angle_std_rad=0.01, anchor_extent_m=0),
    )
    equations = run_bundle_adjustment(
        state, WeightedObservations(azimuth_rad, np.ones((pose_count, 6)))
    )

    def compute_residuals(values):
        xy = values[:12].reshape(6, 2)
        normalized = (
            wrap_angle(compute_azimuths(values[12:].reshape(-1, 3), xy) - azimuth_rad) / 0.01
        )
        return np.r_[normalized.ravel(), (xy[:3] - PHYSICAL_XY).ravel() / FIXED_STD_M]

    reference = least_squares(compute_residuals, np.r_[anchors.xy.ravel(), poses.ravel()])
    assert np.allclose(equations.state.anchors.xy.ravel(), reference.x[:12], atol=0.01)
    assert np.allclose(equations.state.keyframes.poses.ravel(), reference.x[12:], atol=0.002)
    covariance = np.linalg.inv(reference.jac.T @ reference.jac)[:12, :12]
    assert np.allclose(
        equations.compute_covariance()[BIAS_COUNT:, BIAS_COUNT:], covariance, rtol=0.03, atol=1e-4
    )


def test_reflections_in_one_wall_share_a_constraint_and_an_outlier_does_not():
    anchors = Anchors.concatenate_tables(
        [create_room_anchors(), Anchors.create_virtual(np.array([1]), np.array([-12.0, 9.0]))]
    )
    xy = anchors.xy + np.random.default_rng(0).normal(0, 0.05, (7, 2)) * anchors.virtual[:, None]
    wall_index = assign_wall_constraints(
        anchors, xy, np.tile(0.05**2 * np.eye(2), (7, 1, 1))
    ).wall_index
    assert (wall_index[:3] == NO_WALL).all()
    assert wall_index[3] == wall_index[4] == wall_index[5] != wall_index[6]


def test_scatterer_nearer_than_its_physical_anchor_is_not_a_reflection():
    anchors = Anchors.concatenate_tables(
        [create_room_anchors(), Anchors.create_virtual(np.array([1]), np.array([-1.0, 1.0]))]
    )
    prediction = predict_measurements(
        np.random.default_rng(0).uniform(-4, 4, (60, 3)), MOUNT, anchors.xy
    )
    can_be_reflection = check_reflection_geometry(anchors, prediction, np.ones((60, 7)))
    assert can_be_reflection[3:].tolist() == [True, True, True, False]
    assert (
        assign_wall_constraints(
            anchors, anchors.xy, np.tile(0.05**2 * np.eye(2), (7, 1, 1)), can_be_reflection
        ).wall_index[6]
        == NO_WALL
    )


def test_increment_of_constrained_anchors_matches_parameter_jacobian():
    anchors = create_room_anchors().replace_rows(slice(3, 6), wall_index=0)
    increment = np.random.default_rng(0).normal(0, 1e-6, 8)
    displacement = (anchors.apply_increment(increment).xy - anchors.xy).ravel()
    assert np.allclose(displacement, anchors.compute_parameter_jacobian() @ increment, atol=1e-9)


def test_array_bias_matches_a_joint_least_squares_solution():
    rng = np.random.default_rng(1)
    anchors, pose_count, std_rad = create_room_anchors(), 40, 0.01
    poses = rng.uniform(-2.5, 2.5, (pose_count, 3))

    def predict_azimuths(poses, xy, harmonics):
        azimuth_rad = compute_azimuths(poses, xy)
        basis = [function(k * azimuth_rad) for k in (1, 2) for function in (np.cos, np.sin)]
        return azimuth_rad + np.tensordot(harmonics, basis, 1)

    true_harmonics = np.radians([1.0, -1.5, 0.8, 1.2])
    azimuth_rad = predict_azimuths(poses, anchors.xy, true_harmonics)
    azimuth_rad += rng.uniform(-std_rad, std_rad, azimuth_rad.shape)
    chain = replace(create_pose_chain([NO_MOTION_CONSTRAINT] * pose_count), poses=poses)
    detections = replace(
        DetectionBatch.create_empty(pose_count, 3, 2),
        is_valid=np.ones((pose_count, 3, 2), dtype=bool),
        mount=np.tile(MOUNT, (pose_count, 1)),
    )
    receiver = ReceiverModel(angle_std_rad=std_rad, anchor_extent_m=0)
    state = SlamState(
        Keyframes.from_pose_chain(chain, detections), anchors, MotionModel(), receiver
    )
    observations = WeightedObservations(azimuth_rad, np.ones((pose_count, 6)))
    for _ in range(3):
        harmonics = estimate_array_bias(run_bundle_adjustment(state, observations)).harmonics_rad
        state = replace(state, receiver=replace(receiver, bias_harmonics_rad=harmonics))

    def compute_residuals(values):
        xy, harmonics = values[:12].reshape(6, 2), values[12:16]
        error = azimuth_rad - predict_azimuths(values[16:].reshape(-1, 3), xy, harmonics)
        return np.r_[
            wrap_angle(error).ravel() / std_rad,
            (xy[:3] - PHYSICAL_XY).ravel() / FIXED_STD_M,
            harmonics / array_calibration.CONFIG.uncalibrated_std_rad,
        ]

    initial = np.r_[anchors.xy.ravel(), np.zeros(4), poses.ravel()]
    expected = least_squares(compute_residuals, initial, method="lm").x[12:16]
    np.testing.assert_allclose(harmonics, expected, atol=np.radians(0.05))
