"""`mmloc reproduce mmwave`: the paper's figures, each with a CSV table of its data."""

from itertools import product
from pathlib import Path

import numpy as np

from mmloc_ros.mmwave.baselines.adoa_net import STEP_COUNT, TABLE_II
from mmloc_ros.report.papers import mmwave_figures as figures
from mmloc_ros.report.papers.mmwave_results import Condition, Results, find_visible_anchors
from mmloc_ros.report.papers.mmwave_trials import run_trial
from mmloc_ros.report.papers.outputs import create_figure, write_table
from mmloc_ros.report.papers.sweep import run_sweep

ROOMS = ("rectangle3", "rectangle4", "lroom")

_MAX_SAMPLE_COUNT = 1200
_TRAJECTORY_COUNT = 30
_FIG_4 = [Condition(room, noise, _MAX_SAMPLE_COUNT) for room, noise in product(ROOMS[:2], (5, 10))]
_FIG_6 = [Condition("lroom", noise, _MAX_SAMPLE_COUNT) for noise in (5, 10)]
_FIG_7 = [
    Condition("lroom", noise, size)
    for noise, size in product((5, 7), (250, 750, _MAX_SAMPLE_COUNT))
]
_COMMON_METHODS = ("net", "auto", "bound")
_RECTANGLE_METHODS = ("paper-net", "jade", "triangulate-validate", "adoa", *_COMMON_METHODS)
_L_ROOM_METHODS = ("paper-net", "paper-net-jade", "jade", *_COMMON_METHODS)
_HYPERPARAMETERS = ("node_factor", "dropout", "learning_rate")
_SEARCH_COLUMNS = ("noise_deg", "labels", *_HYPERPARAMETERS, "validation_rmse_m")


def reproduce_paper(
    output_directory: Path, is_quick: bool = False, seed: int = 0, job_count: int = -1
) -> str:
    """Run the trials that `output_directory` lacks, write all outputs, and return a summary.

    A full run pools two seeds. A quick run has one seed, a third of the test points, and a quarter
    of the training steps of the paper's net.
    """
    seed_count = 1 if is_quick else 2
    test_count = 300 if is_quick else 900
    step_count = STEP_COUNT // 4 if is_quick else STEP_COUNT
    runs = list(product(dict.fromkeys(_FIG_6 + _FIG_4 + _FIG_7), range(seed, seed + seed_count)))
    cases = [
        {
            "room": condition.room,
            "noise_deg": condition.noise_deg,
            "sample_count": condition.samples,
            "test_count": test_count,
            "trajectory_count": _TRAJECTORY_COUNT if index == 0 else 0,
            "step_count": step_count,
            "seed": trial_seed,
        }
        for index, (condition, trial_seed) in enumerate(runs)
    ]
    trials = run_sweep(run_trial, cases, output_directory / "trials", job_count)
    results = Results([condition for condition, _ in runs], trials, test_count)
    _write_rooms(output_directory)
    _write_error_figures(output_directory, results)
    _write_trajectories(output_directory, results)
    _write_search(output_directory, results)
    return _format_summary(results)


def _write_rooms(output_directory: Path) -> None:
    with create_figure(output_directory / "fig3_rooms.png", 14, 6) as canvas:
        figures.plot_rooms(canvas, ROOMS)
    anchors = [
        {"room": room, "x": x, "y": y, "virtual": int(virtual)}
        for room in ROOMS
        for (x, y), virtual in zip(*find_visible_anchors(room), strict=True)
    ]
    write_table(output_directory / "fig3_rooms.csv", anchors)


def _write_error_figures(output_directory: Path, results: Results) -> None:
    for name, plot, conditions, methods in (
        ("fig4_methods", figures.plot_errors_by_room, _FIG_4, _RECTANGLE_METHODS),
        ("fig6_labels", figures.plot_error_distributions, _FIG_6, _L_ROOM_METHODS),
        ("fig7_samples", figures.plot_errors_by_sample_count, _FIG_7, _L_ROOM_METHODS),
    ):
        with create_figure(output_directory / f"{name}.png", 12, 5) as canvas:
            plot(canvas, results, conditions, methods)
        rows = [results.summarize_errors(*pair) for pair in product(conditions, methods)]
        write_table(output_directory / f"{name}.csv", rows)


def _write_trajectories(output_directory: Path, results: Results) -> None:
    trajectories = results.get_trajectories(
        _FIG_6[0], ("truth", "paper-net", "jade", "auto", "bound")
    )
    with create_figure(output_directory / "fig5_path.png", 14, 5.5) as canvas:
        figures.plot_trajectory(canvas, trajectories)
    points = [
        {"method": method, "walk": trajectory, "point": point, "x": x, "y": y}
        for method, xy in trajectories.items()
        for (trajectory, point), (x, y) in zip(
            np.ndindex(xy.shape[:2]), xy.reshape(-1, 2), strict=True
        )
    ]
    write_table(output_directory / "fig5_path.csv", points)


def _write_search(output_directory: Path, results: Results) -> None:
    searches = {
        (condition.noise_deg, labels): results.get_search_errors(condition, key)
        for condition in _FIG_6
        for labels, key in (("true", "search"), ("JADE", "search-jade"))
    }
    with create_figure(output_directory / "table2_search.png", 12, 8) as canvas:
        figures.plot_hyperparameter_search(canvas, searches)
    rows = [
        dict(zip(_SEARCH_COLUMNS, (*key, *hyperparameters, error_m), strict=True))
        for key, errors_m in searches.items()
        for hyperparameters, error_m in zip(TABLE_II, errors_m, strict=True)
    ]
    write_table(output_directory / "table2_search.csv", rows)


def _format_summary(results: Results) -> str:
    lines = [f"{'L-shaped room, 5 deg, 1,200 samples':38}{'median':>8}{'under 1 m':>11}"]
    for method in _L_ROOM_METHODS:
        row = results.summarize_errors(_FIG_6[0], method)
        lines.append(
            f"{figures.METHOD_LABELS[method]:38}{row['median_m']:6.2f} m{row['under_1m']:11.1%}"
        )
    return "\n".join(lines)
