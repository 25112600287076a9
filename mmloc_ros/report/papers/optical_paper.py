"""`mmloc reproduce optical`: the paper's figures, each with a CSV table of its data."""

import math
from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path

from mmloc_ros.core.arrays import Floats
from mmloc_ros.learning.config import Scaling
from mmloc_ros.report.papers import optical_figures as figures
from mmloc_ros.report.papers.optical_trials import (
    DC_MSPS,
    Condition,
    compute_learning_curves,
    run_full_training,
    run_trial,
)
from mmloc_ros.report.papers.outputs import create_figure, write_table
from mmloc_ros.report.papers.sweep import Result, run_sweep

Subplots = dict[str, tuple[str, list[Condition]]]
"""By title: the parameter on a subplot's x axis, and its conditions."""

_PHOTODIODE_COUNTS = (1, 2)
_LOW_AND_HIGH_UJ = (0.1, 10.0)
_SCALINGS: tuple[Scaling, ...] = ("global", "range")
_LEARNING_CONDITIONS = [
    Condition(count, energy_uj=energy)
    for count, energy in product(_PHOTODIODE_COUNTS, _LOW_AND_HIGH_UJ)
]
_HEADLINES = {
    "2 photodiodes, 500 Msps": (Condition(2), "net", 2.5),
    "2 photodiodes, 50 Msps": (Condition(2, 50), "net", 9.0),
    "1 photodiode, 500 Msps": (Condition(1), "net", 4.0),
    "3 DC strengths, net": (Condition(3, DC_MSPS), "net", 5.0),
    "3 DC strengths, trilateration": (Condition(3, DC_MSPS), "trilateration", 30.0),
}


def reproduce_paper(
    output_directory: Path, is_quick: bool = False, seed: int = 0, job_count: int = -1
) -> str:
    """Run the trials that `output_directory` lacks, write all outputs, and return a summary.

    A quick run has fewer points on each curve, a quarter of the samples and shorter training.
    """
    sample_count = 2000 if is_quick else 8000
    test_count = 200 if is_quick else 600

    def run_conditions(
        run: Callable[..., dict[str, Floats]], conditions: list[Condition], **counts: int
    ) -> dict[Condition, Result]:
        common = {"sample_count": sample_count, "seed": seed, **counts}
        cases = [{"condition": condition, **common} for condition in conditions]
        results = run_sweep(run, cases, output_directory / "trials", job_count)
        return dict(zip(conditions, results, strict=True))

    layouts = _define_figures(is_quick)
    plotted = [entry for subplots in layouts.values() for entry in _list_conditions(subplots)]
    conditions = list(dict.fromkeys(plotted + _LEARNING_CONDITIONS))
    epoch_count = 150 if is_quick else 250
    errors = run_conditions(run_trial, conditions, epoch_count=epoch_count, test_count=test_count)
    rows = {entry: figures.summarize_errors(entry, errors[entry]) for entry in conditions}
    curves = run_conditions(
        compute_learning_curves, _LEARNING_CONDITIONS, epoch_count=400 if is_quick else 1500
    )

    with create_figure(output_directory / "fig1_responses.png", 14, 4.8) as canvas:
        write_table(output_directory / "fig1_responses.csv", figures.plot_responses(canvas))
    _write_learning_curves(output_directory, curves, rows)
    for name, subplots in layouts.items():
        _write_rmse_figure(output_directory / name, subplots, rows)

    full_rmse_cm = {}
    if not is_quick:
        nets = [condition for condition, method, _ in _HEADLINES.values() if method == "net"]
        errors = run_conditions(run_full_training, nets, test_count=test_count)
        full_rmse_cm = {net: 100 * math.sqrt((errors[net]["net"] ** 2).mean()) for net in nets}
    headlines = _build_headlines(rows, full_rmse_cm)
    write_table(output_directory / "headlines.csv", headlines)
    return _format_summary(headlines)


def _write_learning_curves(
    output_directory: Path,
    curves: Mapping[Condition, Result],
    rows: Mapping[Condition, figures.Row],
) -> None:
    with create_figure(output_directory / "fig3_learning.png", 12, 6) as canvas:
        figures.plot_learning_curves(canvas, curves, rows)
    points = []
    for condition, curve in curves.items():
        errors_cm = zip(100 * curve["training"], 100 * curve["validation"], strict=True)
        points += [
            condition._asdict()
            | {"epoch": epoch, "training_cm": training_cm, "validation_cm": validation_cm}
            for epoch, (training_cm, validation_cm) in enumerate(errors_cm, 1)
        ]
    write_table(output_directory / "fig3_learning.csv", points)


def _write_rmse_figure(
    stem: Path, subplots: Subplots, rows: Mapping[Condition, figures.Row]
) -> None:
    with create_figure(stem.with_suffix(".png"), 6.2 * len(subplots), 6.2) as canvas:
        axes_row = canvas.subplots(1, len(subplots), squeeze=False)[0]
        for axes, (title, (x_key, conditions)) in zip(axes_row, subplots.items(), strict=True):
            figures.plot_rmse(axes, [rows[condition] for condition in conditions], x_key, title)
    write_table(stem.with_suffix(".csv"), [rows[entry] for entry in _list_conditions(subplots)])


def _list_conditions(subplots: Subplots) -> list[Condition]:
    """The distinct conditions of one figure, in order."""
    return list(dict.fromkeys(entry for _, entries in subplots.values() for entry in entries))


def _define_figures(is_quick: bool) -> dict[str, Subplots]:
    energies = (0.1, 1.0, 10.0) if is_quick else (0.01, 0.1, 1.0, 10.0)
    rates = (50, 200, 500) if is_quick else (50, 100, 200, 500, 1000)
    widths = (1.0, 10.0) if is_quick else (1.0, 2.0, 5.0, 10.0, 20.0)
    pairs = list(product(_PHOTODIODE_COUNTS, _LOW_AND_HIGH_UJ))

    def vary_energy(width_ns: float) -> tuple[str, list[Condition]]:
        cases = product(_PHOTODIODE_COUNTS, (500, 50), energies)
        cir_conditions = [Condition(count, rate, width_ns, energy) for count, rate, energy in cases]
        return "energy_uj", cir_conditions + [
            Condition(3, DC_MSPS, energy_uj=energy) for energy in energies
        ]

    by_rate = [
        Condition(count, rate, energy_uj=energy) for (count, energy), rate in product(pairs, rates)
    ]
    by_width = [
        Condition(count, 500, width, energy) for (count, energy), width in product(pairs, widths)
    ]
    by_scaling = [
        Condition(2, energy_uj=energy, scaling=scaling)
        for scaling, energy in product(_SCALINGS, energies)
    ]
    return {
        "fig4_energy": {"1 ns pulse": vary_energy(1.0), "10 ns pulse": vary_energy(10.0)},
        "fig5_resolution": {
            "10 ns pulse": ("rate_msps", by_rate),
            "500 Msps": ("width_ns", by_width),
        },
        "scaling": {"10 ns pulse, 500 Msps": ("energy_uj", by_scaling)},
    }


def _build_headlines(
    rows: dict[Condition, figures.Row], full_rmse_cm: dict[Condition, float]
) -> list[figures.Row]:
    return [
        {
            "case": name,
            "published_cm": published_cm,
            "method_cm": rows[condition][f"{method}_rmse_cm"],
            "longer_cm": full_rmse_cm.get(condition, math.nan) if method == "net" else math.nan,
            "ours_cm": rows[condition]["ours_rmse_cm"],
            "bound_cm": rows[condition]["bound_rmse_cm"],
        }
        for name, (condition, method, published_cm) in _HEADLINES.items()
    ]


def _format_summary(headlines: list[figures.Row]) -> str:
    titles = ("published", "method", "longer", "ours", "bound")
    lines = [f"{'RMSE in cm at 10 uJ and 10 ns':32}" + "".join(f"{title:>10}" for title in titles)]
    for row in headlines:
        cells = (f"{row[f'{title}_cm']:10.2f}".replace("nan", "  -") for title in titles)
        lines.append(f"{row['case']:32}{''.join(cells)}")
    return "\n".join([*lines, "The published figures are those quoted for the 1 ns pulse."])
