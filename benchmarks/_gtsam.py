"""Bearing-only SLAM problems, and GTSAM's solution of them."""

from dataclasses import dataclass

import gtsam
import numpy as np
from _timing import measure_cpu_time
from gtsam.symbol_shorthand import L, X

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.mmwave.map.anchors import FIXED_STD_M
from mmloc_ros.mmwave.mapping.bundle_adjustment import CONFIG


@dataclass(frozen=True)
class Problem:
    """N poses that detect some of K anchors, with initial values for both.

    azimuth_rad, angle_std_rad and is_detected are (N, K); surveyed_xy (K, 2) is NaN if virtual.
    increments and increment_std (N, 3) are odometry from the previous pose, or None.
    """

    azimuth_rad: Floats
    angle_std_rad: Floats
    is_detected: Bools
    surveyed_xy: Floats
    poses: Floats
    anchors_xy: Floats
    increments: Floats | None = None
    increment_std: Floats | None = None


def build_graph(problem: Problem) -> gtsam.NonlinearFactorGraph:
    """Return azimuth factors with mmloc's Huber loss, survey priors and any odometry factors."""
    graph = gtsam.NonlinearFactorGraph()
    noise = gtsam.noiseModel
    huber = noise.mEstimator.Huber.Create(CONFIG.huber_threshold)
    for n, k in np.argwhere(problem.is_detected).tolist():
        model = noise.Robust.Create(huber, noise.Isotropic.Sigma(1, problem.angle_std_rad[n, k]))
        graph.add(gtsam.BearingFactor2D(X(n), L(k), gtsam.Rot2(problem.azimuth_rad[n, k]), model))
    for k in np.flatnonzero(np.isfinite(problem.surveyed_xy[:, 0])).tolist():
        survey_noise = noise.Isotropic.Sigma(2, FIXED_STD_M)
        graph.add(gtsam.PriorFactorPoint2(L(k), problem.surveyed_xy[k], survey_noise))
    if problem.increments is not None and problem.increment_std is not None:
        for n in range(1, len(problem.increments)):
            increment = gtsam.Pose2(*problem.increments[n])
            model = noise.Diagonal.Sigmas(problem.increment_std[n])
            graph.add(gtsam.BetweenFactorPose2(X(n - 1), X(n), increment, model))
    return graph


def build_values(poses: Floats, anchors_xy: Floats) -> gtsam.Values:
    """Poses (N, 3) and anchors (K, 2) under the graph's keys."""
    values = gtsam.Values()
    for n, pose in enumerate(poses.tolist()):
        values.insert(X(n), gtsam.Pose2(*pose))
    for k, xy in enumerate(anchors_xy):
        values.insert(L(k), xy)
    return values


def solve_graph(
    graph: gtsam.NonlinearFactorGraph, problem: Problem, target_cost: float = 0.0
) -> tuple[float, gtsam.Values]:
    """Levenberg-Marquardt from the initial values, until it converges or reaches target_cost.

    Returns the time of the solve alone, with the better of two orders of elimination: GTSAM's own
    choice, and poses before anchors as in ours.
    """
    initial_values = build_values(problem.poses, problem.anchors_xy)
    poses_first = gtsam.Ordering()
    for key in (*map(X, range(len(problem.poses))), *map(L, range(len(problem.anchors_xy)))):
        poses_first.push_back(key)

    def run_optimizer(ordering: gtsam.Ordering | None) -> tuple[float, gtsam.Values]:
        settings = gtsam.LevenbergMarquardtParams()
        settings.setErrorTol(target_cost)
        if ordering is not None:
            settings.setOrdering(ordering)
        return measure_cpu_time(
            lambda: gtsam.LevenbergMarquardtOptimizer(graph, initial_values, settings).optimize(),
            repeats=3 if len(problem.poses) < 5_000 else 1,
        )

    return min(run_optimizer(None), run_optimizer(poses_first), key=lambda result: result[0])


def compute_covariances(
    graph: gtsam.NonlinearFactorGraph, values: gtsam.Values, count: int
) -> Floats:
    """Return each pose's marginal covariance (N, 3, 3)."""
    marginals = gtsam.Marginals(graph, values)
    return np.array([marginals.marginalCovariance(X(n)) for n in range(count)])


def extract_poses(values: gtsam.Values) -> Floats:
    """The poses (N, 3), in order."""
    return np.asarray(gtsam.utilities.extractPose2(values))


def extract_anchors(values: gtsam.Values) -> Floats:
    """The anchors (K, 2), in order."""
    return np.asarray(gtsam.utilities.extractPoint2(values))
