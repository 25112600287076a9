"""A plot of the access points' surveyed positions against their estimates."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.core.site import Site
from mmloc_ros.pipeline.commissioning.diagnosis import Diagnosis
from mmloc_ros.report.papers.outputs import create_figure
from mmloc_ros.report.plots import COLOURS, Scene, create_ellipse, draw_scene

_MAX_DETAIL_COUNT = 6
"""The access points with the largest offsets get a subplot each."""
_SURVEY_COLOUR = "#d55e00"
_ESTIMATE_COLOUR = COLOURS["fused"]
_ELLIPSE_ALPHA = 0.25


def save_survey_plot(diagnosis: Diagnosis, path: Path) -> None:
    """Save an overview of the site, and details in which the 95% ellipses are large enough."""
    site, estimates = diagnosis.site, diagnosis.estimates
    offsets_m = {
        name: float(compute_norm(estimates[name].xy - xy))
        for name, xy in site.access_points.items()
        if name in estimates
    }
    detail_names = sorted(offsets_m, key=offsets_m.__getitem__, reverse=True)[:_MAX_DETAIL_COUNT]
    with create_figure(path, width_in=13 if detail_names else 8, height_in=7.5) as canvas:
        grid = canvas.add_gridspec(max(math.ceil(len(detail_names) / 2), 2), 5)
        _draw_overview(canvas.add_subplot(grid[:, : 3 if detail_names else 5]), diagnosis)
        for index, name in enumerate(detail_names):
            axes = canvas.add_subplot(grid[index // 2, 3 + index % 2])
            _draw_access_point(axes, diagnosis, name)
            axes.set_title(
                f"{name}: {offsets_m[name]:.2f} m apart", size="medium", parse_math=False
            )
            axes.set_aspect("equal", adjustable="datalim")
            axes.margins(0.15)
            axes.locator_params(nbins=4)
            axes.tick_params(labelsize="small")
        kinds = dict.fromkeys(finding.kind.value for finding in diagnosis.findings)
        title = f"Findings: {', '.join(kinds) or 'none'}"
        canvas.suptitle(f"{title} (incomplete check)" if diagnosis.problem else title, wrap=True)


def _draw_overview(axes: Axes, diagnosis: Diagnosis) -> None:
    site = diagnosis.site
    for name in dict.fromkeys([*site.access_points, *diagnosis.estimates]):
        _draw_access_point(axes, diagnosis, name)
        xy = (
            site.access_points[name] if name in site.access_points else diagnosis.estimates[name].xy
        )
        axes.text(xy[0], xy[1], f"  {name}", size="small", parse_math=False, clip_on=True, zorder=9)
    floor_plan = Site(site.outline, site.obstacles, photodiodes=site.photodiodes)
    tracks = {"drive": diagnosis.trajectory_xy}
    draw_scene(axes, Scene(floor_plan, walls=diagnosis.walls, tracks=tracks))
    handles = [
        Line2D([], [], ls="", marker="^", color=_SURVEY_COLOUR, label="surveyed"),
        Patch(color=_SURVEY_COLOUR, alpha=_ELLIPSE_ALPHA, label="95% as stated"),
        Line2D([], [], ls="", marker="+", color=_ESTIMATE_COLOUR, label="estimated"),
        Patch(color=_ESTIMATE_COLOUR, alpha=_ELLIPSE_ALPHA, label="95% as estimated"),
        *axes.get_legend_handles_labels()[0],
    ]
    axes.legend(
        handles=handles, loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=4, frameon=False
    )


def _draw_access_point(axes: Axes, diagnosis: Diagnosis, name: str) -> None:
    """Draw the surveyed and the estimated position, their ellipses, and the line between them."""
    site = diagnosis.site
    layers: list[tuple[Floats, Floats, str, str]] = []
    if name in site.access_points:
        stated_covariance = site.get_survey_std(name) ** 2 * np.eye(2)
        layers.append((site.access_points[name], stated_covariance, "^", _SURVEY_COLOUR))
    if (estimate := diagnosis.estimates.get(name)) is not None:
        layers.append((estimate.xy, estimate.covariance, "+", _ESTIMATE_COLOUR))
    axes.plot(*np.array([layer[0] for layer in layers]).T, "k:", lw=1, zorder=7)
    for xy, covariance, marker, colour in layers:
        ellipse = create_ellipse(xy, covariance)
        ellipse.set(color=colour, alpha=_ELLIPSE_ALPHA)
        axes.add_patch(ellipse)
        axes.plot(xy[0], xy[1], marker=marker, color=colour, ms=8, mew=1.5, zorder=8)
