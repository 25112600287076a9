"""Simulated recordings, and the references that accuracy is compared with."""

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.geometry import compute_norm, compute_relative_pose, compute_segment_distances
from mmloc_ros.core.measurements import Odometry
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.schmidt_filter import SchmidtFilter
from mmloc_ros.mmwave.sensor.measurement_model import predict_measurements
from mmloc_ros.pipeline.offline import localize
from mmloc_ros.report.metrics import Errors, compare
from mmloc_ros.report.mmwave_bound import create_site_rays
from mmloc_ros.sim.rooms import random_room
from mmloc_ros.sim.settings import parse_sim_settings
from mmloc_ros.sim.world import simulate

WALL_TOLERANCE_M = 0.3


def simulate_recording(
    seed: int, site: Site | None = None, duration_s: float = 180, **sim_values: object
) -> tuple[Site, Recording]:
    """The site and an mmWave recording in it. `site` is by default the seed's random room."""
    site = site or random_room(np.random.default_rng(seed))
    settings = parse_sim_settings({"sensors": "mmwave", "room_seed": seed, **sim_values})
    return site, simulate(site, settings, duration_s, seed)


def compute_errors(
    recording: Recording,
    settings: Settings,
    mode: str = "live",
    align: str = "none",
    after_s: float = 0.0,
) -> Errors | None:
    """The errors of a run with no model; None if it gives no pose from `after_s` on."""
    estimates = list(localize(recording, None, settings, mode))
    if not estimates or estimates[-1].time_s < recording.span_s[0] + after_s:
        return None
    return compare(estimates, recording.truth, align, after_s)


def extract_odometry(recording: Recording) -> Trajectory:
    readings = [entry for entry in recording.measurements if isinstance(entry, Odometry)]
    poses = np.array([entry.odom_from_base for entry in readings])
    return Trajectory(np.array([entry.time_s for entry in readings]), poses)


def compute_tracking_bound_m(site: Site, recording: Recording, **sim_values: object) -> float:
    """The posterior Cramér-Rao bound along the true trajectory, as a median RMSE.

    It is the covariance of a filter that is given the map, every path with its anchor, and the
    simulator's noise levels.
    """
    settings = parse_sim_settings(sim_values)
    truth = recording.truth
    rays = create_site_rays(site)
    pose_jacobians = predict_measurements(truth.poses, np.zeros(3), rays.xy).pose_jacobian
    visibility = rays.compute_visibility(truth.poses[:, :2])
    position_variance = settings.odom_noise**2
    yaw_variance = np.radians(settings.odom_yaw_noise_deg) ** 2
    motion = MotionModel(
        odometry_noise=np.array(
            [[0, position_variance, 0], [0, position_variance, 0], [0, yaw_variance, yaw_variance]]
        )
    )
    tracker = SchmidtFilter.from_pose(truth.poses[0], np.eye(3), motion, np.empty((0, 0)))
    variances = []
    increments = compute_relative_pose(truth.poses[:-1], truth.poses[1:])
    for increment, jacobian, is_visible in zip(
        increments, pose_jacobians[1:], visibility[1:], strict=True
    ):
        tracker.predict_state(increment, 1 / settings.rate_hz)
        information = (
            jacobian[is_visible].T @ jacobian[is_visible] / np.radians(settings.noise_deg) ** 2
        )
        tracker.apply_pose_prior(tracker.pose, information)
        variances.append(np.trace(tracker.covariance[:2, :2]))
    return float(np.sqrt(np.median(variances[len(variances) // 3 :])))


def score_walls(true_walls: Floats, extracted_walls: Floats) -> tuple[float, float]:
    """Recall and precision of the extracted walls (W, 2, 2), weighted by length."""

    def compute_matched_fraction(walls: Floats, others: Floats) -> float:
        if not len(walls) or not len(others):
            return 0.0
        points = np.linspace(walls[:, 0], walls[:, 1], 50)
        is_matched = compute_segment_distances(others, points).min(axis=-1) < WALL_TOLERANCE_M
        return float(
            np.average(is_matched.mean(axis=0), weights=compute_norm(walls[:, 1] - walls[:, 0]))
        )

    return compute_matched_fraction(true_walls, extracted_walls), compute_matched_fraction(
        extracted_walls, true_walls
    )
