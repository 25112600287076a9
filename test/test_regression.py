"""The regression harness, and the part of it that runs in CI against absolute bounds."""

import math
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "benchmarks"))

import regression  # noqa: E402
from harness import comparison, runner, scores, trials, worker  # noqa: E402
from harness.cases import CASES  # noqa: E402

from mmloc_ros.sim.settings import parse_sim_settings  # noqa: E402
from mmloc_ros.sim.sites import named_site  # noqa: E402
from mmloc_ros.sim.world import simulate  # noqa: E402

# Odometry and a wide field of view: these are pooled for the statistical bounds.
NOMINAL_CASES = (
    *("odometry", "odometry", "10-degrees", "clutter", "multipath"),
    *("no-powers", "labelled", "mount", "wide-beams"),
)
DEGRADED_CASES = ("no-odometry", "handheld", "sector", "floor-plan")
CI_CASES = NOMINAL_CASES + DEGRADED_CASES


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A trial and its result for each of CI_CASES, each in another random room."""
    cache = tmp_path_factory.mktemp("cache")
    selected = [trials.Trial(name, CASES[name], seed, cache) for seed, name in enumerate(CI_CASES)]
    results = runner.run_trials(selected, runner.export_source(ROOT, None, cache))
    return list(zip(selected, results, strict=True))


def score_nominal_runs(runs, covariance_scale=1.0):
    def scale_covariance(result):
        covariance = covariance_scale * result.estimates.covariance
        return replace(result, estimates=replace(result.estimates, covariance=covariance))

    nominal_runs = runs[: len(NOMINAL_CASES)]
    return [scores.score_trial(trial, scale_covariance(result)) for trial, result in nominal_runs]


def find_violated_bounds(run_scores):
    pooled = scores.aggregate_scores(run_scores)
    pooled["mean_nees"] = stats.gmean([score["mean_nees"] for score in run_scores])
    bounds = {
        "median_m": (0, 0.06),
        "p95_m": (0, 0.15),
        "availability": (0.75, 1),
        "mean_nees": (0.5, 2.5),
        "in_95_ellipse": (0.88, 1),
        "misleading": (0, 10),
        "hazardous": (0, 0),
    }
    return {
        key: pooled[key] for key, (low, high) in bounds.items() if not low <= pooled[key] <= high
    }


@pytest.mark.parametrize("index", range(len(CI_CASES)), ids=CI_CASES)
def test_each_case_converges(runs, index):
    trial, result = runs[index]
    assert (result.crash, result.rejection) == ("", "")
    assert result.estimates.time_s[-1] > trial.case.duration_s - 1
    max_median_m = 0.15 if trial.name in NOMINAL_CASES else 0.3
    assert scores.score_trial(trial, result)["median_m"] < max_median_m


def test_pooled_statistics_are_within_bounds(runs):
    assert find_violated_bounds(score_nominal_runs(runs)) == {}


@pytest.mark.parametrize("covariance_scale", [4, 1 / 4])
def test_scaled_covariance_fails_the_bounds_and_the_comparison(runs, covariance_scale):
    baseline, candidate = score_nominal_runs(runs), score_nominal_runs(runs, covariance_scale)
    assert "mean_nees" in find_violated_bounds(candidate)
    assert "mean_nees" in find_regressions({"nominal": baseline}, {"nominal": candidate})


def find_regressions(baseline, candidate):
    changes = comparison.find_changes(baseline, candidate)
    return {change.metric for change in changes if change.verdict == comparison.Verdict.WORSE}


def draw_scores(rng, case_count=10, seed_count=6, error_factor=1.0):
    """Synthetic scores: a large effect of the room, which pairing removes, and 10% of noise."""

    def draw_score(seed):
        median_m, p95_m, nees = (1 + seed) * rng.lognormal(0, 0.1, 3) * [0.03, 0.08, 0.5]
        return {
            "median_m": error_factor * median_m,
            "p95_m": p95_m,
            "mean_nees": nees,
            "availability": rng.normal(0.85, 0.02),
            "misleading": 0,
            "hazardous": 0,
        }

    return {f"case{i}": list(map(draw_score, range(seed_count))) for i in range(case_count)}


def test_noise_alone_is_rarely_a_regression():
    rng = np.random.default_rng(0)
    regressions = [find_regressions(draw_scores(rng, 4), draw_scores(rng, 4)) for _ in range(60)]
    assert sum(map(bool, regressions)) <= 5


def test_larger_errors_are_a_regression_and_smaller_ones_are_not():
    rng = np.random.default_rng(1)
    baseline, candidate = draw_scores(rng), draw_scores(rng, error_factor=1.25)
    assert "median_m" in find_regressions(baseline, candidate)
    assert "median_m" not in find_regressions(candidate, baseline)
    assert comparison.find_changes(baseline, baseline) == []


def test_single_run_is_compared_by_margins_and_losing_all_poses_is_a_regression():
    baseline = draw_scores(np.random.default_rng(2), case_count=1, seed_count=1)
    (score,) = baseline["case0"]

    def find_with(**changed):
        return find_regressions(baseline, {"case0": [score | changed]})

    assert find_with(median_m=1.3 * score["median_m"], misleading=2) == set()
    assert find_with(median_m=2 * score["median_m"], hazardous=20) == {"median_m", "hazardous"}
    assert find_with(median_m=math.nan, mean_nees=math.nan, availability=0) == {"availability"}


@pytest.mark.parametrize("panels", [1, 2])
@pytest.mark.parametrize("radio", ["spectra", "paths"])
def test_worker_restores_the_simulated_arrival_order(tmp_path, radio, panels):
    values = {"radio": radio, "panels": panels, "max_latency_s": 0.2}
    case = replace(CASES["late-messages"], sim=values, site="rectangle3", duration_s=3)
    trial = trials.Trial("late", case, 0, tmp_path)
    restored = worker.load_input(trial.create_request()).measurements
    expected = simulate(named_site("rectangle3"), parse_sim_settings(values), 3).measurements
    for message, original in zip(restored, expected, strict=True):
        assert (type(message), message.time_s) == (type(original), original.time_s)
        if hasattr(original, "aps"):
            assert (message.aps, message.panel) == (original.aps, original.panel)
            assert np.sort(message.power_db) == pytest.approx(np.sort(original.power_db))


def test_panel_case_is_not_applicable_to_a_commit_without_panels(tmp_path, capsys):
    source = runner.export_source(ROOT, None, tmp_path)
    with (source / "mmloc_ros/core/measurements.py").open("a") as file:
        file.write("del Spectra.panel\n")
    options = ["two-panels", "--seeds", "1", "--duration", "1", "--cache", str(tmp_path)]
    arguments = regression.parse_arguments(options)
    selected = regression.create_trials(arguments)
    assert regression.measure_source(selected, source, arguments) == ({}, False)
    assert "| two-panels | not applicable |" in capsys.readouterr().out
    assert comparison.find_changes({}, draw_scores(np.random.default_rng(0))) == []


def test_every_case_has_valid_settings(tmp_path):
    for name, case in CASES.items():
        settings = parse_sim_settings(trials.Trial(name, case, 0, tmp_path).sim_values)
        assert (settings.is_asynchronous or settings.panels > 1) == (case.mode == "stream")


def test_absent_recording_is_skipped_with_the_reason(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(regression, "SHARED", tmp_path)
    assert regression.create_trials(regression.parse_arguments(["mrclam"])) == []
    assert f"{tmp_path}/recordings/mrclam is absent" in capsys.readouterr().out


INFLATE_COVARIANCE = """
from dataclasses import replace as _replace
_localize = localize
def localize(*arguments):
    return (_replace(e, covariance=4 * e.covariance) for e in _localize(*arguments))
"""


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_command_compares_a_commit_with_the_working_tree(tmp_path, capsys):
    def run_command(*options):
        selection = ["odometry", "--seeds", "2", "--duration", "8", "--cache", str(cache)]
        return regression.main([*selection, *options], repository)

    repository, cache = tmp_path / "repository", tmp_path / "cache"
    shutil.copytree(ROOT / "mmloc_ros", repository / "mmloc_ros")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "*.py"], ["commit", "--no-gpg-sign", "-m", "Baseline"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    with (repository / "mmloc_ros/pipeline/offline.py").open("a") as file:
        file.write(INFLATE_COVARIANCE)

    assert run_command("--baseline", "HEAD") == 1
    rows = [line for line in capsys.readouterr().out.splitlines() if "| odometry | NEES |" in line]
    assert [row.endswith("| worse |") for row in rows] == [True]

    modified_ns = {path: path.stat().st_mtime_ns for path in cache.rglob("*.npz")}
    assert len(modified_ns) == 4
    assert run_command("--baseline", "HEAD", "--commit", "HEAD") == 0
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*.npz")} == modified_ns
    assert run_command("--commit", "missing") == 2
