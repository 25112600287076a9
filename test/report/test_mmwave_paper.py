import csv

import numpy as np
import pytest
from matplotlib.image import imread

from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.report.papers import mmwave_paper
from mmloc_ros.report.papers.mmwave_results import Condition, Results
from mmloc_ros.report.papers.mmwave_trials import run_trial


def test_our_methods_reach_the_bound_and_outperform_the_baselines():
    result = run_trial(
        "rectangle3", 5, 400, test_count=150, trajectory_count=0, step_count=600, seed=0
    )
    median_m = {
        name: np.median(compute_norm(result[name] - result["truth"]))
        for name in ("bound", "jade", "auto", "net", "paper-net", "adoa", "triangulate-validate")
    }
    for name in ("jade", "auto", "net"):
        assert median_m[name] == pytest.approx(median_m["bound"], rel=0.3)
    for name in ("paper-net", "adoa", "triangulate-validate"):
        assert median_m["auto"] < median_m[name] < 1
    assert result["search"].shape == (189,)


def test_snapshot_without_an_estimate_has_an_infinite_error():
    condition = Condition("lroom", 5, 10)
    estimated_xy = np.array([[0.3, 0.4], [0, 0.1], [np.nan, np.nan], [0, 2], [9, 9]])
    row = Results(
        [condition], [{"truth": np.zeros((5, 2)), "m": estimated_xy}], 4
    ).summarize_errors(condition, "m")
    assert (row["median_m"], row["under_1m"], row["no_position"]) == (0.5, 0.5, 0.25)


def test_each_figure_shows_the_trials_of_its_own_conditions(tmp_path, monkeypatch):
    def run_fake_trial(
        room, noise_deg, sample_count, test_count, trajectory_count, step_count, seed
    ):
        """Every method's error encodes the condition."""
        truth = np.full((test_count + 30 * trajectory_count, 2), 5.0)
        estimated_xy = truth + np.array([noise_deg / 10 + sample_count / 1e5, 0])
        searches = dict.fromkeys(("search", "search-jade"), np.linspace(1, 2, 189))
        return (
            dict.fromkeys(mmwave_paper.figures.METHOD_LABELS, estimated_xy)
            | searches
            | {"truth": truth}
        )

    monkeypatch.setattr(mmwave_paper, "run_trial", run_fake_trial)
    assert "0.51 m" in mmwave_paper.reproduce_paper(tmp_path, is_quick=True, job_count=1)
    tables = {
        path.stem: list(csv.DictReader(path.read_text().splitlines()))
        for path in tmp_path.glob("*.csv")
    }
    assert {name: len(rows) for name, rows in tables.items()} == {
        "fig3_rooms": 15 + 20 + 19,
        "fig4_methods": 4 * 7,
        "fig5_path": 5 * 900,
        "fig6_labels": 2 * 6,
        "fig7_samples": 6 * 6,
        "table2_search": 4 * 189,
    }
    for row in tables["fig4_methods"] + tables["fig6_labels"] + tables["fig7_samples"]:
        expected_m = float(row["noise_deg"]) / 10 + int(row["samples"]) / 1e5
        assert float(row["median_m"]) == pytest.approx(expected_m)
    assert all(imread(tmp_path / f"{name}.png").std() > 0.05 for name in tables)
