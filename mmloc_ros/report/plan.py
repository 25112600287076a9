"""`mmloc plan`: the accuracy bound and the ambiguity of a placement of devices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import check_names
from mmloc_ros.core.site import Site
from mmloc_ros.report import bounds
from mmloc_ros.report.mmwave_bound import radio_bound
from mmloc_ros.report.papers.outputs import create_figure
from mmloc_ros.report.plots import Scene, draw_scene
from mmloc_ros.sim.free_space import is_free


@dataclass(frozen=True)
class PlanConfig:
    """Parameters of the placement report."""

    point_count: int = 2500
    margin_m: float = 3.0
    """With no outline, the plot extends this far beyond the devices."""
    ambiguity_threshold: float = 0.01
    """A point is ambiguous if its probability of confusion is higher."""
    probability_range: tuple[float, float] = (1e-4, 0.5)
    """Of the colour scale. An exact mirror solution has 0.5."""


CONFIG = PlanConfig()


@dataclass(frozen=True)
class _SensorModel:
    """A sensor's assumed parameters. A point is weak if its bound is above `rmse_range_m`."""

    title: str
    site_field: str
    parameter: float
    """The last argument of both functions: the angle noise in rad, or the sampling rate in Hz."""
    compute_bound: Callable[[Site, Floats, float], Floats]
    compute_confusion: Callable[[Site, Floats, float], Floats]
    rmse_range_m: tuple[float, float]


_SENSORS = {
    "mmwave": _SensorModel(
        "mmWave, 5° of noise",
        "access_points",
        np.radians(5.0),
        radio_bound,
        bounds.radio_confusion,
        (0.1, 1.0),
    ),
    "optical": _SensorModel(
        "optical, 500 Msps",
        "photodiodes",
        500e6,
        bounds.optical_bound,
        bounds.optical_confusion,
        (0.0003, 0.1),
    ),
}


def plot_placement(site: Site, output_path: Path, sensor: str = "auto") -> str:
    """Save the plots for "mmwave", "optical" or all of the site's sensors; return a summary."""
    check_names([sensor], ("auto", *_SENSORS), "sensor")
    requested = [model for name, model in _SENSORS.items() if sensor in ("auto", name)]
    present = [model for model in requested if getattr(site, model.site_field)]
    if not present:
        missing = " and no ".join(model.site_field for model in requested)
        raise InputError(f"the site has no {missing}")
    grid, free_mask = _create_grid(site)
    with create_figure(output_path, 12, 5.6 * len(present)) as canvas:
        axes_rows = canvas.subplots(len(present), 2, squeeze=False)
        lines = [
            _plot_sensor(bound_axes, confusion_axes, site, model, grid, free_mask)
            for model, (bound_axes, confusion_axes) in zip(present, axes_rows, strict=True)
        ]
    return "\n".join(lines)


def _plot_sensor(
    bound_axes: Axes,
    confusion_axes: Axes,
    site: Site,
    model: _SensorModel,
    grid: Floats,
    free_mask: Bools,
) -> str:
    """Plot one sensor's bound and ambiguity at `grid[free_mask]`, and return their summary."""
    rmse_m = bounds.compute_rmse_m(model.compute_bound(site, grid[free_mask], model.parameter))
    max_rmse_m = model.rmse_range_m[1]
    is_weak = rmse_m > max_rmse_m
    probability = model.compute_confusion(site, grid[free_mask], model.parameter)
    is_ambiguous = ~is_weak & (probability > CONFIG.ambiguity_threshold)

    devices = {model.site_field: getattr(site, model.site_field)}
    scene = Scene(replace(replace(site, access_points={}, photodiodes={}), **devices))
    label = "lowest RMSE of one snapshot (m)"
    _draw_heat_map(bound_axes, scene, grid, free_mask, rmse_m, model.rmse_range_m, label)
    values = np.where(is_weak, np.inf, probability)
    label = "probability of confusion"
    _draw_heat_map(confusion_axes, scene, grid, free_mask, values, CONFIG.probability_range, label)
    bound_axes.set_title(f"{model.title}: Cramér-Rao bound")
    confusion_axes.set_title(f"{model.title}: ambiguity")

    median, p95 = map(_format_bound, np.quantile(rmse_m, [0.5, 0.95]))
    return (
        f"{model.title}: bound {median} at the median and {p95} at 95%; "
        f"weak (over {max_rmse_m:g} m) on {is_weak.mean():.0%} of the floor, "
        f"ambiguous on {is_ambiguous.mean():.0%}"
    )


def _create_grid(site: Site) -> tuple[Floats, Bools]:
    """A grid (Y, X, 2) over the site, and which of its points (Y, X) are in free space."""
    if site.outline is None:
        devices = np.array([*site.access_points.values(), *site.photodiodes.values()])
        x0, y0 = devices.min(axis=0) - CONFIG.margin_m
        x1, y1 = devices.max(axis=0) + CONFIG.margin_m
        site = replace(site, outline=np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]))
    assert site.outline is not None
    origin = site.outline.min(axis=0)
    extent = np.ptp(site.outline, axis=0)
    spacing_m = np.sqrt(extent.prod() / CONFIG.point_count)
    counts = np.clip(np.rint(extent / spacing_m), 2, CONFIG.point_count)
    fractions = np.meshgrid(*((np.arange(count) + 0.5) / count for count in counts))
    grid = origin + extent * np.stack(fractions, axis=-1)
    free_mask = is_free(site, grid, 0.01)
    if not free_mask.any():
        raise InputError("the site's obstacles leave no free floor area")
    return grid, free_mask


def _draw_heat_map(
    axes: Axes,
    scene: Scene,
    grid: Floats,
    free_mask: Bools,
    values: Floats,
    value_range: tuple[float, float],
    label: str,
) -> None:
    """Draw `values` at `grid[free_mask]`, in grey where they are above `value_range`."""
    image = np.full(free_mask.shape, np.nan)
    image[free_mask] = np.clip(values, value_range[0], 2 * value_range[1])
    mesh = axes.pcolormesh(
        *grid.transpose(2, 0, 1), image, norm=LogNorm(*value_range), cmap="YlGnBu"
    )
    mesh.set_cmap(mesh.get_cmap().with_extremes(over="#999999"))
    axes.figure.colorbar(mesh, ax=axes, label=f"{label}; grey is weak", extend="max", shrink=0.85)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()
    draw_scene(axes, scene)


def _format_bound(value_m: float) -> str:
    return f"{value_m:.2g} m" if value_m < bounds.UNOBSERVABLE_STD_M / 10 else "none"
