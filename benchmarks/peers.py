"""Mapping and smoothing beside GTSAM, on the same data and one core.

GTSAM starts near the truth. Unless a row says otherwise, its time is that of its solve alone.
Costs are those of GTSAM's graph, for its answer and for ours.
"""

import math
import os
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from _gtsam import (
    Problem,
    build_graph,
    build_values,
    compute_covariances,
    extract_anchors,
    extract_poses,
    solve_graph,
)
from _timing import SHARED, measure_command, measure_cpu_time, print_header, print_row

from mmloc_ros.channel.image_sources import DIRECT, compute_image_sources, compute_path_visibility
from mmloc_ros.core import geometry
from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.measurements import Measurement, Odometry, Paths
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.estimation.pose_chain import create_pose_chain
from mmloc_ros.io.model_file import load_model
from mmloc_ros.io.poses import read_poses
from mmloc_ros.io.recordings import open_recording, write_recording
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.mapping.bundle_adjustment import run_bundle_adjustment
from mmloc_ros.mmwave.mapping.measurement_factors import WeightedObservations
from mmloc_ros.mmwave.mapping.slam_state import SlamState
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.measurement_model import predict_measurements
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel
from mmloc_ros.report.metrics import compare
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, simulate

SEED_COUNTS = {1_200: 5, 12_000: 1}
"""How many cases there are of each size."""
ANGLE_STD_RAD = math.radians(5)
RECEIVER = ReceiverModel(angle_std_rad=ANGLE_STD_RAD)
PERIOD_S = 0.1
INITIAL_POSE_STD = np.array([0.3, 0.3, ANGLE_STD_RAD])
INITIAL_ANCHOR_STD_M = 0.5


class Case:
    """Labelled azimuths in the L-shaped room: at scattered poses, or on a drive with odometry."""

    def __init__(self, count: int, has_odometry: bool, seed: int) -> None:
        rng, site = np.random.default_rng([count, seed]), named_site("lroom")
        settings = SimSettings(sensors="mmwave", motion="drive" if has_odometry else "scattered")
        self.truth = simulate(site, settings, count * PERIOD_S, seed=seed).truth
        self.site, poses = Site(access_points=site.access_points), self.truth.poses
        sources = np.array(list(site.access_points.values()))
        xy, ap, wall = compute_image_sources(sources, site.walls)
        is_detected = compute_path_visibility(poses[:, :2], sources[ap], wall, site.walls)
        is_kept = is_detected.sum(axis=0) >= 20
        self.access_point_index: Ints = ap[is_kept]
        self.anchors_xy, self.virtual = xy[is_kept], wall[is_kept] != DIRECT
        prediction = predict_measurements(poses, np.zeros(3), self.anchors_xy)
        self.power_db = rng.normal(
            -50 - 10 * np.log10(prediction.squared_range_m2) - np.where(self.virtual, 8, 0), 2
        )
        increments = geometry.compute_relative_pose(np.roll(poses, 1, axis=0), poses)
        increment_std = np.sqrt(MotionModel().compute_increment_variance(increments, PERIOD_S))
        start = rng.normal(poses, INITIAL_POSE_STD)
        start_xy = rng.normal(
            self.anchors_xy, np.where(self.virtual[:, None], INITIAL_ANCHOR_STD_M, 0)
        )
        self.problem = Problem(
            azimuth_rad=geometry.wrap_angle(rng.normal(prediction.azimuth_rad, ANGLE_STD_RAD)),
            angle_std_rad=np.sqrt(
                predict_measurements(start, np.zeros(3), start_xy).compute_noise_variance(RECEIVER)
            ),
            is_detected=is_detected[:, is_kept],
            surveyed_xy=np.where(self.virtual[:, None], np.nan, self.anchors_xy),
            poses=start,
            anchors_xy=start_xy,
            increments=rng.normal(increments, increment_std) if has_odometry else None,
            increment_std=increment_std,
        )

    def build_slam_state(self) -> SlamState:
        """Return the problem's initial values for mmloc's solver."""
        problem, count = self.problem, len(self.problem.poses)
        constraints: list[tuple[float, Floats | None]] = [(math.nan, None)] * count
        if problem.increments is not None:
            constraints[1:] = [(PERIOD_S, step) for step in problem.increments[1:]]
        chain = replace(
            create_pose_chain(constraints), poses=problem.poses, has_pose=np.ones(count, dtype=bool)
        )
        anchors = Anchors.create_virtual(self.access_point_index, problem.anchors_xy)
        anchors = replace(anchors, virtual=self.virtual, surveyed_xy=problem.surveyed_xy)
        keyframes = Keyframes.from_pose_chain(
            chain, DetectionBatch.create_empty(count, len(self.site.access_points))
        )
        return SlamState(keyframes, anchors, MotionModel(), RECEIVER)

    def save_recording(self, path: Path) -> None:
        """The same measurements as a CSV directory, with no initial values and no ground truth."""
        problem, names = self.problem, list(self.site.access_points)
        measurements: list[Measurement] = []
        odom_from_base = np.zeros(3)
        for n, time_s in enumerate(self.truth.time_s.tolist()):
            if problem.increments is not None:
                if n > 0:
                    odom_from_base = geometry.compose_poses(odom_from_base, problem.increments[n])
                measurements.append(Odometry(time_s, odom_from_base))
            indices = np.flatnonzero(problem.is_detected[n])
            aps, labels = (
                tuple(names[a] for a in self.access_point_index[indices]),
                tuple(f"p{k}" for k in indices),
            )
            azimuth_rad = np.radians(np.degrees(problem.azimuth_rad[n, indices]).round(3))
            power_db = self.power_db[n, indices].round(1)
            measurements.append(Paths(time_s, aps, azimuth_rad, power_db, labels))
        write_recording(Recording("case", measurements, (0, time_s), self.site), path, "csv")

    def compute_anchor_error_m(self, xy: Floats) -> float:
        """The median distance from a true virtual anchor to the nearest anchor found."""
        distances_m = geometry.compute_norm(self.anchors_xy[self.virtual, None] - xy)
        return float(np.median(distances_m.min(axis=1)))


def compute_rmse_m(time_s: Floats, poses: Floats, truth: Trajectory) -> float:
    return compare(Trajectory(time_s, poses), truth).summary()["rmse_m"]


def format_times(mmloc_s: float, gtsam_s: float) -> tuple[str, str, str]:
    return f"{mmloc_s:.3f} s", f"{gtsam_s:.3f} s", f"{gtsam_s / mmloc_s:.2g}x"


def compare_solvers(case: Case) -> tuple[float, float, float, float]:
    """Both times and both costs, from one start. GTSAM stops once its cost is as low as ours."""
    problem = case.problem
    state = case.build_slam_state()
    graph = build_graph(problem)
    observations = WeightedObservations(problem.azimuth_rad, problem.is_detected.astype(float))
    mmloc_s, equations = measure_cpu_time(
        lambda: run_bundle_adjustment(state, observations), repeats=3
    )
    cost = graph.error(build_values(equations.state.keyframes.poses, equations.state.anchors.xy))
    gtsam_s, gtsam_values = solve_graph(graph, problem, target_cost=cost)
    return mmloc_s, gtsam_s, cost, graph.error(gtsam_values)


def benchmark_train_command(case: Case, directory: Path) -> None:
    case.save_recording(directory)
    cost = measure_command("train . --method jade --out model", directory, repeats=2)
    gtsam_s, gtsam_values = solve_graph(build_graph(case.problem), case.problem)
    found = load_model(directory / "model").atlas.xy, extract_anchors(gtsam_values)
    errors = (f"{case.compute_anchor_error_m(xy):.3f} m" for xy in found)
    name = "`train --method jade`; median error of the anchors"
    print_row(name, f"{len(case.problem.poses):,}", *format_times(cost.cpu_s, gtsam_s), *errors)


def benchmark_smooth_command(
    name: str, recording: Path, output_path: Path, problem: Problem, truth: Trajectory
) -> None:
    """The problem's poses are the sensor's, at the times of the recording's odometry."""
    cost = measure_command(f"localize . --smooth --out {shlex.quote(str(output_path))}", recording)
    ours, read = read_poses(output_path), open_recording(recording)
    graph_s, graph = measure_cpu_time(lambda: build_graph(problem))
    gtsam_s, gtsam_values = solve_graph(graph, problem)
    gtsam_total_s = (
        graph_s
        + gtsam_s
        + measure_cpu_time(lambda: compute_covariances(graph, gtsam_values, len(problem.poses)))[0]
    )
    time_s = np.array([one.time_s for one in read.measurements if isinstance(one, Odometry)])
    bases = geometry.compose_poses(
        extract_poses(gtsam_values), geometry.invert_pose(read.mounts.mmwave)
    )
    errors = compute_rmse_m(ours.time_s, ours.poses, truth), compute_rmse_m(time_s, bases, truth)
    name = f"`localize --smooth`, {name}; RMSE"
    print_row(
        name,
        f"{len(time_s):,}",
        *format_times(cost.cpu_s, gtsam_s),
        *(f"{e:.3f} m" for e in errors),
    )
    print_row(
        "the same; GTSAM also builds its graph and gives covariances",
        "",
        *format_times(cost.cpu_s, gtsam_total_s),
        "",
        "",
    )


def build_woods_problem(recording: Recording) -> Problem:
    """The measured drive, with the noise that its authors state, started near its truth."""
    rng, mount = np.random.default_rng(0), recording.mounts.mmwave
    measurements, names = list(recording.measurements), list(recording.site.access_points)
    odometry = [one for one in measurements if isinstance(one, Odometry)]
    rows = {one.time_s: n for n, one in enumerate(odometry)}
    azimuth_rad = np.full((len(odometry), len(names)), np.nan)
    for one in measurements:
        if isinstance(one, Paths):
            azimuth_rad[rows[one.time_s], list(map(names.index, one.aps))] = one.azimuth_rad
    sensors = geometry.compose_poses(np.array([one.odom_from_base for one in odometry]), mount)
    true_s = np.clip(list(rows), recording.truth.time_s[0], recording.truth.time_s[-1])
    start = geometry.compose_poses(
        recording.truth.interpolate_poses(true_s, max_gap_s=math.inf), mount
    )
    surveyed_xy = np.array(list(recording.site.access_points.values()))
    return Problem(
        azimuth_rad=azimuth_rad,
        angle_std_rad=np.full(azimuth_rad.shape, math.radians(1.48)),
        is_detected=np.isfinite(azimuth_rad),
        surveyed_xy=surveyed_xy,
        poses=rng.normal(start, INITIAL_POSE_STD / 3),
        anchors_xy=surveyed_xy,
        increments=geometry.compute_relative_pose(np.roll(sensors, 1, axis=0), sensors),
        increment_std=np.tile(PERIOD_S * np.array([0.0665, 0.0665, 0.0905]), (len(odometry), 1)),
    )


def main() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print_header("solver", "snapshots", "mmloc", "GTSAM", "speed-up", "our cost", "its cost")
    for name, has_odometry in ("mapping", False), ("smoothing with odometry", True):
        for count, seeds in SEED_COUNTS.items():
            results = [compare_solvers(Case(count, has_odometry, seed)) for seed in range(seeds)]
            mmloc_s, gtsam_s, *costs = np.mean(results, axis=0)
            print_row(
                name,
                f"{count:,}",
                *format_times(mmloc_s, gtsam_s),
                *(f"{cost:,.0f}" for cost in costs),
            )
    print_header("whole command", "snapshots", "mmloc", "GTSAM", "speed-up", "ours", "its")
    with tempfile.TemporaryDirectory() as scratch:
        directory, woods = Path(scratch), SHARED / "recordings/lost_in_the_woods"
        benchmark_train_command(
            Case(max(SEED_COUNTS), has_odometry=False, seed=0), directory / "scattered"
        )
        drive, output_path = (
            Case(max(SEED_COUNTS), has_odometry=True, seed=0),
            directory / "poses.csv",
        )
        drive.save_recording(directory / "drive")
        benchmark_smooth_command(
            "simulated", directory / "drive", output_path, drive.problem, drive.truth
        )
        if woods.is_dir():
            measured = open_recording(woods)
            benchmark_smooth_command(
                "Lost in the Woods",
                woods,
                output_path,
                build_woods_problem(measured),
                measured.truth,
            )
        else:
            print(f"\nSkipped the measured drive: {woods} is absent.")


if __name__ == "__main__":
    main()
