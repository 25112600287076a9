"""The mmWave paper's figures, each with our methods and the bound beside the paper's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.core.site import Site
from mmloc_ros.mmwave.baselines.adoa_net import DROPOUT_RATES, LEARNING_RATES, NODE_FACTORS
from mmloc_ros.report.papers.mmwave_results import (
    QUANTILES,
    Condition,
    Results,
    find_visible_anchors,
)
from mmloc_ros.report.plots import COLOURS, Scene, draw_scene
from mmloc_ros.sim.sites import named_site

_STYLES = {
    "paper-net": ("paper's net, true labels", "#d55e00"),
    "paper-net-jade": ("paper's net, JADE's labels", "#cc79a7"),
    "jade": ("JADE", COLOURS["jade"]),
    "triangulate-validate": ("Triangulate-Validate", "#56b4e9"),
    "adoa": ("ADoA", "#f0e442"),
    "net": ("our net alone", COLOURS["net"]),
    "auto": ("ours (auto)", COLOURS["fused"]),
    "bound": ("Cramér-Rao bound", "#777777"),
}
METHOD_LABELS = {method: name for method, (name, _) in _STYLES.items()}

_TITLES = {
    "rectangle3": "Rectangle, 3 access points",
    "rectangle4": "Rectangle, 4 access points",
    "lroom": "L-shaped room",
}


def plot_rooms(canvas: Figure, names: Sequence[str]) -> None:
    """Fig. 3: each room with its physical and virtual anchors."""
    for axes, name in zip(canvas.subplots(1, len(names)), names, strict=True):
        site = named_site(name)
        xy, virtual = find_visible_anchors(name)
        draw_scene(axes, Scene(Site(site.outline, access_points=site.access_points), xy, virtual))
        axes.set_title(f"{_TITLES[name]}: {len(xy)} anchors")


def plot_errors_by_room(
    canvas: Figure, results: Results, conditions: Sequence[Condition], methods: Sequence[str]
) -> None:
    """Fig. 4: box plots of the error, by room and angle noise."""
    positions = [
        (_TITLES[condition.room], f"{condition.noise_deg}° of noise") for condition in conditions
    ]
    _draw_box_groups(canvas, results, dict(zip(conditions, positions, strict=True)), methods)


def plot_errors_by_sample_count(
    canvas: Figure, results: Results, conditions: Sequence[Condition], methods: Sequence[str]
) -> None:
    """Fig. 7: box plots of the error, by the number of training samples."""
    positions = [
        (_format_title(condition), f"{condition.samples:,} samples") for condition in conditions
    ]
    _draw_box_groups(canvas, results, dict(zip(conditions, positions, strict=True)), methods)


def plot_trajectory(canvas: Figure, trajectories: Mapping[str, Floats]) -> None:
    """Fig. 5: the first trajectory over all the others, with one subplot for each method."""
    truth = trajectories["truth"]
    methods = [name for name in trajectories if name != "truth"]
    for axes, method in zip(canvas.subplots(1, len(methods), sharey=True), methods, strict=True):
        axes.plot(*named_site("lroom").walls.T, color="black", lw=1.2)
        axes.plot(*truth.T, color="#dddddd", lw=0.7)
        axes.plot(*truth[0].T, color="black", lw=1.5)
        name, colour = _STYLES[method]
        xy = trajectories[method][0]
        axes.plot(*np.stack([truth[0], xy], axis=1).T, color=colour, lw=0.7)
        axes.plot(*xy.T, "o", color=colour, ms=4)
        median_m = np.nanmedian(compute_norm(xy - truth[0]))
        axes.set(title=f"{name}\nmedian {median_m:.2f} m", xlabel="x (m)", aspect="equal")
    canvas.supylabel("y (m)", fontsize="medium")
    canvas.suptitle("One trajectory at 5° of noise, each point localized independently")


def plot_error_distributions(
    canvas: Figure, results: Results, conditions: Sequence[Condition], methods: Sequence[str]
) -> None:
    """Fig. 6: the cumulative distribution of the error."""
    thresholds_m = np.linspace(0, 3, 301)
    for axes, condition in zip(canvas.subplots(1, 2, sharey=True), conditions, strict=True):
        for method in methods:
            cdf = np.mean(
                results.compute_errors(condition, method)[:, None] <= thresholds_m, axis=0
            )
            line_style = "--" if method == "bound" else "-"
            width = 4 if method == "jade" else 1.5  # The curve of auto often covers JADE's.
            axes.plot(thresholds_m, cdf, line_style, color=_STYLES[method][1], lw=width)
        axes.set(title=_format_title(condition), xlabel="error (m)", xlim=(0, 3), ylim=(0, 1.01))
        axes.grid(alpha=0.3)
    canvas.axes[0].set_ylabel("fraction of test points")
    _draw_legend(canvas, methods)


def plot_hyperparameter_search(
    canvas: Figure, searches: Mapping[tuple[float, str], Floats]
) -> None:
    """Table II: the validation error of all hyperparameters, with a star on the best."""
    rows = [f"k {factor}, p {dropout:.0%}" for factor in NODE_FACTORS for dropout in DROPOUT_RATES]
    subplots = canvas.subplots(2, 2, sharex=True, sharey=True).ravel()
    for axes, ((noise_deg, labels), errors_m) in zip(subplots, searches.items(), strict=True):
        grid = errors_m.reshape(len(rows), len(LEARNING_RATES))
        image = axes.imshow(grid, aspect="auto", cmap="viridis_r", vmax=2 * grid.min())
        axes.plot(*divmod(int(grid.argmin()), len(LEARNING_RATES))[::-1], "k*", ms=12)
        axes.set_title(f"{noise_deg}° of noise, {labels} labels")
        axes.set_yticks(range(len(rows)), rows)
        axes.set_xticks(
            range(0, len(LEARNING_RATES), 5), [f"{rate:.2g}" for rate in LEARNING_RATES[::5]]
        )
        canvas.colorbar(image, label="validation RMSE (m)", extend="max")
    canvas.supxlabel("learning rate", fontsize="medium")


def _draw_box_groups(
    canvas: Figure,
    results: Results,
    positions: Mapping[Condition, tuple[str, str]],
    methods: Sequence[str],
) -> None:
    """A group of boxes per condition, at its (subplot title, tick). Whiskers span 10 to 90%."""
    titles = list(dict.fromkeys(title for title, _ in positions.values()))
    for axes, title in zip(canvas.subplots(1, len(titles), sharey=True), titles, strict=True):
        ticks = {
            condition: tick
            for condition, (subplot_title, tick) in positions.items()
            if subplot_title == title
        }
        for group, condition in enumerate(ticks):
            for index, method in enumerate(methods):
                x = group + (index - (len(methods) - 1) / 2) / (len(methods) + 1.5)
                _draw_box(
                    axes,
                    x,
                    results.summarize_errors(condition, method),
                    0.75 / (len(methods) + 1.5),
                )
        axes.set_xticks(range(len(ticks)), list(ticks.values()))
        axes.set(title=title, xlim=(-0.5, len(ticks) - 0.5))
        axes.grid(axis="y", alpha=0.3)
    canvas.axes[0].set(ylabel="error (m)", ylim=(0, None))
    _draw_legend(canvas, methods)


def _draw_box(axes: Axes, x: float, row: Mapping[str, Any], width: float) -> None:
    keys = ("whislo", "q1", "med", "q3", "whishi")
    axes.bxp(
        [{key: row[column] for key, column in zip(keys, QUANTILES, strict=True)}],
        [x],
        widths=width,
        showfliers=False,
        manage_ticks=False,
        patch_artist=True,
        boxprops={"facecolor": _STYLES[row["method"]][1]},
        medianprops={"color": "black"},
    )


def _format_title(condition: Condition) -> str:
    return f"{_TITLES[condition.room]}, {condition.noise_deg}° of noise"


def _draw_legend(canvas: Figure, methods: Sequence[str]) -> None:
    handles = [Patch(label=METHOD_LABELS[method], color=_STYLES[method][1]) for method in methods]
    canvas.get_layout_engine().set(rect=(0, 0.07, 1, 0.93))  # type: ignore[union-attr,call-arg]
    canvas.legend(handles=handles, loc="lower center", ncols=len(methods), frameon=False)
