"""The optical paper's figures, each with our method and the bound beside the paper's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mmloc_ros.channel.optical_pulse import compute_shot_noise_a
from mmloc_ros.core.arrays import Floats
from mmloc_ros.report.papers.optical_trials import DC_MSPS, Condition
from mmloc_ros.report.plots import Scene, draw_scene
from mmloc_ros.sim.optical_sensor import OpticalSensor

Row = dict[str, Any]

_EMITTER_XY = np.array([3.2, 2.9])

_COLOURS = ("#0060b0", "#56b4e9", "#d55e00", "#e69f00", "#009e73", "#cc79a7")
_METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "net": ("the paper's net", {"ls": "-", "marker": "o", "ms": 4}),
    "ours": ("ours (optical-ml)", {"ls": "--", "marker": "s", "ms": 4, "mfc": "none"}),
    "bound": ("Cramér-Rao bound", {"ls": ":", "lw": 1.2}),
    "trilateration": ("trilateration", {"ls": "-.", "marker": "x", "ms": 5}),
}
_AXIS_LABELS = {
    "energy_uj": "pulse energy (µJ)",
    "rate_msps": "sampling rate (Msps)",
    "width_ns": "pulse width (ns)",
}
_LEGEND_OPTIONS: dict[str, Any] = {
    "loc": "upper center",
    "bbox_to_anchor": (0.5, -0.13),
    "ncols": 2,
    "frameon": False,
    "fontsize": "small",
    "handlelength": 3,
}
_MIN_AVAILABILITY = 0.9
"""The error of optical-ml is drawn only where it gives an estimate for this fraction of CIRs."""


def summarize_errors(condition: Condition, errors: Mapping[str, Floats]) -> Row:
    """One row of a table: the condition, and each method's RMSE and median error in cm."""
    row: Row = condition._asdict()
    for method in _METHODS:
        errors_cm = 100 * errors.get(method, np.empty(0))
        errors_cm = errors_cm[np.isfinite(errors_cm)]
        if not len(errors_cm):
            errors_cm = np.array([np.nan])
        row[f"{method}_rmse_cm"] = np.sqrt(np.mean(errors_cm**2))
        row[f"{method}_median_cm"] = np.median(errors_cm)
    return row | {"ours_fix_share": np.isfinite(errors["ours"]).mean()}


def plot_responses(canvas: Figure) -> list[Row]:
    """Fig. 1: the room, and three photodiodes' CIRs for a very short and for the default pulse."""
    room_axes, short_pulse_axes, default_pulse_axes = canvas.subplots(1, 3)
    site = Condition(3).site
    room_axes.plot(*_EMITTER_XY, "k*", ms=10, label="emitter")
    draw_scene(room_axes, Scene(site))
    short_pulse_optics = replace(site.optical, pulse_width_ns=0.3, bandwidth_mhz=1e4)
    rows = []
    for axes, optics, title in (
        (short_pulse_axes, short_pulse_optics, "0.3 ns pulse, no filters"),
        (default_pulse_axes, site.optical, "10 ns pulse, 500 MHz filters"),
    ):
        sensor = OpticalSensor(
            replace(site, optical=optics),
            np.random.default_rng(0),
            sampling_rate_hz=1e10,
            reflectivity_spread=0,
            element_m=0.02,
        )
        delay_ns = 1e9 * sensor.delay_s
        currents = sensor.compute_mean_currents(_EMITTER_XY[None])[0]
        for name, current_a, colour in zip(site.photodiodes, currents, _COLOURS[::2], strict=True):
            axes.semilogy(delay_ns, np.maximum(current_a, 1e-12), color=colour, label=name)
            rows += [
                {"pulse": title, "photodiode": name, "delay_ns": delay, "current_a": value}
                for delay, value in zip(delay_ns, current_a, strict=True)
            ]
        axes.axhline(
            compute_shot_noise_a(500e6), color="#777777", ls=":", label="noise at 500 Msps"
        )
        axes.set(title=title, xlabel="delay (ns)", ylabel="current (A)", ylim=(2e-7, 0.2))
        axes.legend(frameon=False)
    return rows


def plot_learning_curves(
    canvas: Figure, curves: Mapping[Condition, Mapping[str, Floats]], rows: Mapping[Condition, Row]
) -> None:
    """Fig. 3: training and validation RMSE by epoch."""
    for axes, count in zip(canvas.subplots(1, 2, sharey=True), (1, 2), strict=True):
        conditions = [condition for condition in curves if condition.photodiodes == count]
        for condition, colour in zip(conditions, _COLOURS[::2], strict=False):
            name = f"{condition.energy_uj:g} µJ"
            curve = curves[condition]
            row = rows[condition]
            epochs = 1 + np.arange(len(curve["training"]))
            validation_cm = 100 * curve["validation"]
            axes.loglog(
                epochs, validation_cm, c=colour, lw=0.7, alpha=0.5, label=f"{name}, validation"
            )
            axes.loglog(epochs, 100 * curve["training"], c=colour, label=f"{name}, training")
            axes.axhline(row["bound_rmse_cm"], c=colour, ls=":", label=f"{name}, bound")
            if row["ours_fix_share"] >= _MIN_AVAILABILITY:
                axes.axhline(row["ours_rmse_cm"], c=colour, ls="--", label=f"{name}, ours")
        axes.set(title=_format_photodiode_count(count), xlabel="epoch", ylabel="RMSE (cm)")
        axes.legend(**_LEGEND_OPTIONS)
        axes.grid(alpha=0.3)


def plot_rmse(axes: Axes, rows: Sequence[Row], x_key: str, title: str) -> None:
    """A subplot of Figs. 4 and 5, with a colour per receiver and a line style per method."""
    curves: dict[str, list[Row]] = {}
    varied_keys = [
        key for key in (*_AXIS_LABELS, "scaling") if key != x_key and _has_several_values(rows, key)
    ]
    for row in rows:
        curves.setdefault(_format_receiver_label(row, varied_keys), []).append(row)
    handles = []
    for (name, curve), colour in zip(curves.items(), _COLOURS, strict=False):
        handles.append(Line2D([], [], color=colour, lw=4, label=name))
        available_rows = [row for row in curve if row["ours_fix_share"] >= _MIN_AVAILABILITY]
        for method, (_, style) in _METHODS.items():
            plotted_rows = available_rows if method == "ours" else curve
            errors_cm = [row[f"{method}_rmse_cm"] for row in plotted_rows]
            axes.loglog([row[x_key] for row in plotted_rows], errors_cm, color=colour, **style)
    axes.set(title=title, xlabel=_AXIS_LABELS[x_key], ylabel="RMSE (cm)", ylim=(0.01, 300))
    axes.grid(alpha=0.3)
    handles += [
        Line2D([], [], color="black", label=name, **style)
        for method, (name, style) in _METHODS.items()
        if any(np.isfinite(row[f"{method}_rmse_cm"]) for row in rows)
    ]
    axes.legend(handles=handles, **_LEGEND_OPTIONS)


def _has_several_values(rows: Sequence[Row], key: str) -> bool:
    return len({row[key] for row in rows if row["rate_msps"] != DC_MSPS}) > 1


def _format_receiver_label(row: Row, varied_keys: Sequence[str]) -> str:
    if row["rate_msps"] == DC_MSPS:
        return f"{_format_photodiode_count(row['photodiodes'])}, DC strength"
    labels = {
        "energy_uj": f"{row['energy_uj']:g} µJ",
        "rate_msps": f"{row['rate_msps']} Msps",
        "width_ns": f"{row['width_ns']:g} ns",
        "scaling": "standardized" if row["scaling"] == "global" else "normalized",
    }
    return ", ".join(
        [_format_photodiode_count(row["photodiodes"]), *(labels[key] for key in varied_keys)]
    )


def _format_photodiode_count(photodiodes: int) -> str:
    return "1 photodiode" if photodiodes == 1 else f"{photodiodes} photodiodes"
