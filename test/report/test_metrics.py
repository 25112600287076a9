import json
import math

import numpy as np
import pytest

from mmloc_ros.cli.main import main
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import (
    UNKNOWN_YAW_VARIANCE,
    Estimate,
    Trajectory,
    compute_protection_level,
)
from mmloc_ros.core.geometry import compose_poses
from mmloc_ros.io.poses import PoseFile, write_poses
from mmloc_ros.report.metrics import compare, format_table

TIME_S = np.arange(4000) / 10
TRUTH = Trajectory(
    TIME_S, np.column_stack([5 * np.sin(TIME_S), np.cos(TIME_S / 3), np.sin(TIME_S)])
)
COVARIANCE = np.array([[0.04, 0.015, 0], [0.015, 0.01, 0], [0, 0, 0.001]])
NOISY_POSES = TRUTH.poses + np.random.default_rng(0).multivariate_normal(
    [0, 0, 0], COVARIANCE, 4000
)


def create_transformed_estimates(scale):
    """The noisy poses and their covariance, in a frame that is translated, rotated and scaled."""
    poses = compose_poses(np.array([7, -3, math.pi / 2]), NOISY_POSES * [scale, scale, 1])
    jacobian = np.array([[0, -scale, 0], [scale, 0, 0], [0, 0, 1]])
    return PoseFile(TIME_S, poses, np.tile(jacobian @ COVARIANCE @ jacobian.T, (4000, 1, 1)))


@pytest.mark.parametrize("align", ["none", "rigid", "scale"])
def test_error_statistics_match_evo(align):
    from evo.core import metrics, trajectory

    def convert_to_evo(poses):
        xyz, quaternions = poses * [1, 1, 0], np.tile([1.0, 0, 0, 0], (len(poses), 1))
        return trajectory.PosePath3D(xyz, quaternions)

    estimates = create_transformed_estimates(scale=1.1)
    evo_estimates, truth = convert_to_evo(estimates.poses), convert_to_evo(TRUTH.poses)
    if align != "none":
        evo_estimates.align(truth, correct_scale=align == "scale")
    ape = metrics.APE(metrics.PoseRelation.translation_part)
    ape.process_data((truth, evo_estimates))
    summary, expected = compare(estimates, TRUTH, align).summary(), ape.get_all_statistics()
    for name in "median", "rmse", "max":
        assert summary[f"{name}_m"] == pytest.approx(expected[name])


def test_consistent_ellipse_covers_95_percent_in_any_frame():
    errors = compare(create_transformed_estimates(scale=2), TRUTH, "scale")
    assert errors.scale == pytest.approx(0.5, rel=0.01)
    assert errors.summary()["in_95_ellipse"] == pytest.approx(0.95, abs=0.01)
    assert errors.summary()["yaw_median_deg"] == pytest.approx(
        0.674 * math.degrees(0.001**0.5), rel=0.1
    )


def test_poses_without_truth_and_unknown_headings_are_excluded():
    truth = Trajectory(np.array([10, 10.2, 20]), np.array([[0, 0, 3.1], [2, 0, -3.1], [0, 0, 0]]))
    no_heading = np.diag([1, 1, UNKNOWN_YAW_VARIANCE])
    estimates = [
        Estimate(9.0, np.zeros(3), np.eye(3), "before"),
        Estimate(10.1, np.array([1, 0.5, math.pi]), np.zeros((3, 3)), "between"),
        Estimate(15.0, np.zeros(3), np.eye(3), "in a gap"),
        Estimate(20.0, np.array([0, 2, 1.0]), no_heading, "at the end"),
    ]
    errors = compare(estimates, truth)
    assert errors.distance_m == pytest.approx([0.5, 2])
    assert errors.summary()["yaw_median_deg"] == pytest.approx(0, abs=1e-6)
    assert errors.summary()["in_95_ellipse"] == 0.5
    assert compare(estimates, truth, after_s=5).time_s.tolist() == [20]
    assert format_table({"run": errors}).splitlines()[1].split()[:4] == ["run", "2", "1.2500", "m"]
    with pytest.raises(InputError, match="no pose has a truth at its time"):
        compare(estimates[:1], truth)
    with pytest.raises(InputError, match="at least 3 poses"):
        compare(estimates, truth, "rigid")


def create_estimates(offsets, covariance, time_s=TIME_S):
    """The true poses at `time_s` plus `offsets`, all with one covariance."""
    return PoseFile(
        time_s, TRUTH.interpolate_poses(time_s) + offsets, np.tile(covariance, (len(time_s), 1, 1))
    )


@pytest.mark.parametrize("factor", [0.25, 1, 4])
def test_mean_nees_is_two_over_the_covariance_scale(factor):
    summary = compare(
        create_estimates(NOISY_POSES - TRUTH.poses, factor * COVARIANCE), TRUTH
    ).summary()
    assert summary["mean_nees"] == pytest.approx(2 / factor, rel=0.05)


@pytest.mark.parametrize("covariance", [np.eye(2), [[4, 1.5], [1.5, 1]], [[1e-6, 0], [0, 9]]])
def test_protection_level_bounds_the_sampled_error_quantile(covariance):
    samples = np.random.default_rng(1).multivariate_normal([0, 0], covariance, 400_000)
    quantile_m = np.quantile(np.linalg.norm(samples, axis=1), 0.999)
    assert 0.99 < compute_protection_level(np.array(covariance)) / quantile_m < 1.14


def test_availability_counts_snapshots_with_a_recent_pose():
    first_quarter = create_estimates(0, COVARIANCE, TIME_S[:1000])
    assert compare(first_quarter, TRUTH).availability == 1005 / 4000
    assert compare(first_quarter, TRUTH, after_s=50).availability == 505 / 3500
    snapshot_time_s = np.array([0, 100.4, 100.5, 200])
    assert compare(first_quarter, TRUTH, snapshot_time_s=snapshot_time_s).availability == 0.5
    assert compare(create_estimates(0, COVARIANCE, TIME_S[::10]), TRUTH).availability == 0.6


def test_availability_excludes_poses_beyond_the_alert_limit():
    estimates = create_estimates(0, 0.6**2 * np.eye(3))
    assert compare(estimates, TRUTH).availability == 0
    assert compare(estimates, TRUTH, alert_limit_m=2.5).availability == 1


@pytest.mark.parametrize(
    ("error_m", "std_m", "error_deg", "std_deg", "misleading", "hazardous"),
    [
        (0.4, 0.01, 19, 0.1, 0, 0),
        (0.6, 0.11, 0, 1, 1, 0),
        (0.6, 0.13, 0, 1, 0, 0),
        (0.0, 0.1, 21, 4, 1, 0),
        (0.0, 0.1, 21, 5, 0, 0),
        (0.0, 0.1, 170, 180, 0, 0),
        (2.1, 0.5, 0, 1, 0, 1),
        (2.1, 0.1, 0, 1, 1, 1),
        (9.0, 1.0, 0, 1, 1, 0),
    ],
)
def test_misleading_and_hazardous_poses(error_m, std_m, error_deg, std_deg, misleading, hazardous):
    covariance = np.diag([std_m, std_m, math.radians(std_deg)]) ** 2
    estimates = create_estimates([0, error_m, math.radians(error_deg)], covariance, TIME_S[:1])
    summary = compare(estimates, TRUTH).summary()
    assert (summary["misleading"], summary["hazardous"]) == (misleading, hazardous)


def test_poses_without_covariance_are_available_and_can_be_hazardous():
    summary = compare(Trajectory(TIME_S, TRUTH.poses + np.array([3, 0, 0])), TRUTH).summary()
    assert (summary["availability"], summary["hazardous"]) == (1, 4000)
    assert math.isnan(summary["misleading"])
    assert math.isnan(summary["mean_nees"])


def test_evaluate_takes_availability_over_the_snapshots_or_else_the_truth(tmp_path, capsys):
    def run_evaluate(*options):
        assert main(["evaluate", str(poses_path), str(directory), *options]) == 0
        return capsys.readouterr().out

    directory, poses_path = tmp_path / "recording", tmp_path / "poses.csv"
    directory.mkdir()
    truth_rows = "".join(f"{second},1,2,0\n" for second in range(8))
    (directory / "truth.csv").write_text("time,x,y,yaw_deg\n" + truth_rows)
    pose = np.array([1.1, 2, 0])
    write_poses([Estimate(t, pose, 0.01 * np.eye(3), "jade") for t in (0, 1)], poses_path)
    assert json.loads(run_evaluate("--json"))["availability"] == 0.25

    path_rows = "".join(f"{second},ap1,{40 * second}\n" for second in range(4))
    (directory / "paths.csv").write_text("time,ap,azimuth_deg\n" + path_rows)
    summary = json.loads(run_evaluate("--json"))
    assert (summary["availability"], summary["misleading"], summary["hazardous"]) == (0.5, 0, 0)
    assert summary["mean_nees"] == pytest.approx(1)
    assert run_evaluate().split()[-4:] == ["50.0%", "1.00", "0", "0"]
