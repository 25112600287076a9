import csv

import numpy as np

from mmloc_ros.report.papers import optical_paper
from mmloc_ros.report.papers.optical_trials import (
    DC_MSPS,
    Condition,
    compute_learning_curves,
    run_trial,
)


def test_methods_rank_as_in_the_paper_and_optical_ml_reaches_the_bound():
    errors = run_trial(
        Condition(3, DC_MSPS), sample_count=1000, epoch_count=150, test_count=150, seed=0
    )
    rmse = {method: np.sqrt(np.mean(values**2)) for method, values in errors.items()}
    assert 0.8 < rmse["ours"] / rmse["bound"] < 1.4
    assert 1.4 * rmse["bound"] < rmse["net"] < rmse["trilateration"]


def test_every_figure_has_a_table(tmp_path, monkeypatch):
    # The result of one small trial substitutes for every case of the sweep.
    errors = run_trial(Condition(2), sample_count=300, epoch_count=2, test_count=5, seed=0)
    curves = compute_learning_curves(Condition(2), sample_count=100, epoch_count=3, seed=0)
    results = {run_trial: errors | {"trilateration": np.ones(5)}, compute_learning_curves: curves}
    monkeypatch.setattr(
        optical_paper, "run_sweep", lambda run, cases, *_: [results[run]] * len(cases)
    )
    assert "2 photodiodes, 50 Msps" in optical_paper.reproduce_paper(tmp_path, is_quick=True)
    figure_paths = sorted(tmp_path.glob("*.png"))
    assert [path.stem[:4] for path in figure_paths] == ["fig1", "fig3", "fig4", "fig5", "scal"]
    assert all(path.with_suffix(".csv").exists() for path in figure_paths)
    with (tmp_path / "fig4_energy.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["width_ns"] for row in rows} == {"1", "10"}
    assert {row["trilateration_rmse_cm"] for row in rows} == {"100"}
