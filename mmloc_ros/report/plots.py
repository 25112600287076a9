"""Plots of a run: the site, the anchors, the learned walls and the trajectories."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse

from mmloc_ros.core import geometry
from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.site import Site
from mmloc_ros.io.output_guard import PICTURE, check_replaceable
from mmloc_ros.pipeline.model import Model
from mmloc_ros.report.metrics import ELLIPSE_95, Errors
from mmloc_ros.report.papers.outputs import SAVE_OPTIONS, create_figure

SUFFIXES = tuple(SAVE_OPTIONS)

COLOURS = {
    "truth": "#b4b4b4",
    "jade": "#e69f00",
    "net": "#009e73",
    "optical": "#cc79a7",
    "fused": "#0060b0",
    "drive": "#8c8c8c",
}
"""A colour-blind-safe palette. Any other name gets the colour of "fused"."""

_ANCHOR_COLOUR = "#d55e00"
_UNFILTERED_NAMES = ("jade", "net", "optical")
"""The names of unfiltered estimates, which are drawn as points."""
_MAX_STEP_M = 1.0
"""A trajectory's line is interrupted at a longer step: a kidnapping, or a gap in the poses."""


@dataclass(frozen=True)
class Scene:
    """The contents of a plot, all in one coordinate frame. Every field is optional.

    `tracks` has trajectories (N, 2) by name. `rays` (R, 2) has the positions of the anchors that
    are associated with the detections at `pose`.
    """

    site: Site = field(default_factory=Site)
    anchors_xy: Floats = field(default_factory=lambda: np.empty((0, 2)))
    virtual: Bools = field(default_factory=lambda: np.empty(0, dtype=bool))
    walls: Floats = field(default_factory=lambda: np.empty((0, 2, 2)))
    tracks: Mapping[str, Floats] = field(default_factory=dict)
    rays: Floats = field(default_factory=lambda: np.empty((0, 2)))
    pose: Floats | None = None
    covariance: Floats | None = None

    @classmethod
    def from_model(cls, model: Model, **overrides: Any) -> "Scene":
        """The model's site and map in its output frame, with other fields from `overrides`."""
        scene = cls(model.site)
        atlas = model.atlas
        if atlas is not None:
            scene = cls(model.site, atlas.xy, atlas.virtual, atlas.walls)
        return replace(scene.transform_map(model.tie), **overrides)

    def transform_map(self, pose: Floats, scale: float = 1.0) -> "Scene":
        """A copy whose site and map are scaled by `scale`, then transformed by `pose` (3,)."""
        return replace(
            self,
            site=self.site.transform_coordinates(pose, scale),
            anchors_xy=geometry.transform_points(pose, scale * self.anchors_xy),
            walls=geometry.transform_points(pose, scale * self.walls),
        )


def draw_scene(axes: Axes, scene: Scene, room_only: bool = False) -> None:
    """Draw a scene on empty axes, with a legend below them.

    Virtual anchors lie up to a room's width outside; with `room_only` they may be out of view.
    """
    _draw_map(axes, scene)
    for name, (x, y) in (*scene.site.access_points.items(), *scene.site.photodiodes.items()):
        axes.text(x, y, f"  {name}", fontsize="small", parse_math=False, clip_on=True, zorder=6)
    for name, points in scene.tracks.items():
        _draw_trajectory(axes, name, points[:, :2])
    if scene.pose is not None:
        _draw_robot(axes, scene.pose, scene.covariance, scene.rays)
    if not room_only:
        axes.update_datalim(scene.anchors_xy)
    _configure_axes(axes)
    if axes.get_legend_handles_labels()[0]:
        legend_position: dict[str, Any] = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, -0.09),
            "ncols": 4,
        }
        axes.legend(**legend_position, frameon=False, fontsize="small", columnspacing=1.0)


def save_plot(scene: Scene, path: str | Path, errors: Mapping[str, Errors] | None = None) -> None:
    """Save a plot of `scene`, with subplots for its virtual anchors and for `errors`, if any."""
    check_plot_output(Path(path))
    # r: the room; a: all anchors; s: the error's distribution; t: the error over time.
    if errors:
        layout = "rras;rrtt" if scene.virtual.any() else "rs;rt"
    else:
        layout = "ra" if scene.virtual.any() else "r"
    with create_figure(Path(path), width_in=7 if layout == "r" else 13, height_in=7) as canvas:
        subplots = canvas.subplot_mosaic(layout)
        draw_scene(subplots["r"], scene, room_only=True)
        if "a" in subplots:
            _draw_map(subplots["a"], scene)
            subplots["a"].update_datalim(scene.anchors_xy)
            _configure_axes(subplots["a"])
        if errors:
            _draw_errors(subplots["t"], subplots["s"], errors)


def check_plot_output(path: Path) -> None:
    """Raise `InputError` unless a plot may be written to `path`."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: the name of a picture must end in {', '.join(SUFFIXES)}")
    check_replaceable(path, PICTURE)


def create_ellipse(xy: Floats, covariance: Floats) -> Ellipse:
    """The 95% confidence ellipse of a position (2,) with `covariance` (2, 2)."""
    variances, directions = np.linalg.eigh(covariance)
    width, height = 2 * np.sqrt(ELLIPSE_95 * np.maximum(variances, 0))
    angle = float(np.degrees(geometry.to_angle(directions[:, 0])))
    return Ellipse((xy[0], xy[1]), width, height, angle=angle, zorder=7)


def _draw_map(axes: Axes, scene: Scene) -> None:
    site = scene.site
    for walls, label, colour, width in (
        (scene.walls, "learned walls", "#56b4e9", 4.0),
        (site.walls, "floor plan", "black", 1.2),
    ):
        if len(walls):
            axes.add_collection(LineCollection(list(walls), label=label, color=colour, lw=width))
    physical_xy = np.reshape(
        [*site.access_points.values(), *scene.anchors_xy[~scene.virtual]], (-1, 2)
    )
    photodiodes = np.reshape(list(site.photodiodes.values()), (-1, 2))
    for points, label, marker, edge, face in (
        (physical_xy, "access points", "^", _ANCHOR_COLOUR, _ANCHOR_COLOUR),
        (scene.anchors_xy[scene.virtual], "virtual anchors", "^", _ANCHOR_COLOUR, "none"),
        (photodiodes, "photodiodes", "s", "black", COLOURS["optical"]),
    ):
        if len(points):
            style = {"ls": "", "marker": marker, "mec": edge, "mfc": face, "ms": 6, "zorder": 6}
            axes.add_artist(Line2D(*points.T, label=label)).set(**style)
    axes.update_datalim(np.concatenate([physical_xy, photodiodes]))


def _configure_axes(axes: Axes) -> None:
    axes.set(xlabel="x (m)", ylabel="y (m)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.08)
    axes.autoscale_view()


def _draw_trajectory(axes: Axes, name: str, xy: Floats) -> None:
    if not len(xy):
        return
    colour = COLOURS.get(name, COLOURS["fused"])
    label = _format_label(name)
    jumps = np.flatnonzero(geometry.compute_norm(np.diff(xy, axis=0)) > _MAX_STEP_M) + 1
    if name in _UNFILTERED_NAMES:
        z_order = 2
    elif name == "truth":
        z_order = 3
    else:
        z_order = 4
    is_scattered = 2 * len(jumps) > len(xy) - 2
    if name in _UNFILTERED_NAMES or is_scattered:
        axes.plot(*xy.T, ".", color=colour, ms=3, mew=0, label=label, zorder=z_order)
    else:
        segments = np.insert(xy, jumps, np.nan, axis=0)
        width = 3.0 if name == "truth" else 0.9
        axes.plot(*segments.T, color=colour, lw=width, label=label, zorder=z_order)


def _draw_robot(axes: Axes, pose: Floats, covariance: Floats | None, rays: Floats) -> None:
    if len(rays):
        lines = [np.stack([pose[:2], anchor]) for anchor in rays]
        axes.add_collection(
            LineCollection(lines, color=_ANCHOR_COLOUR, lw=0.6, alpha=0.5), autolim=False
        )
    if covariance is not None and np.isfinite(covariance[:2, :2]).all():
        ellipse = create_ellipse(pose[:2], covariance[:2, :2])
        ellipse.set(color=COLOURS["fused"], alpha=0.3)
        axes.add_artist(ellipse)
    heading_tip = pose[:2] + 0.5 * geometry.to_unit_vector(float(pose[2]))
    axes.plot(*np.stack([pose[:2], heading_tip]).T, "k-o", markevery=[0], ms=4, zorder=8)


def _draw_errors(time_axes: Axes, cdf_axes: Axes, errors: Mapping[str, Errors]) -> None:
    start_s = min(run_errors.time_s.min() for run_errors in errors.values())
    for name, run_errors in errors.items():
        colour = COLOURS.get(name, COLOURS["fused"])
        distance_m = np.maximum(run_errors.distance_m, 1e-4)
        z_order = 2 if name in _UNFILTERED_NAMES else 3
        time_axes.plot(
            run_errors.time_s - start_s, distance_m, ".", c=colour, ms=3, mew=0, zorder=z_order
        )
        cdf = np.arange(1, len(distance_m) + 1) / len(distance_m)
        label = f"{_format_label(name)}: {np.median(run_errors.distance_m):.3f} m"
        cdf_axes.step(np.sort(distance_m), cdf, where="post", color=colour, label=label)
    time_axes.set(xlabel="time (s)", ylabel="error (m)", yscale="log")
    cdf_axes.set(xlabel="error (m)", ylabel="fraction of poses", xscale="log", ylim=(0, 1.01))
    legend_position: dict[str, Any] = {
        "loc": "center left",
        "bbox_to_anchor": (1, 0.5),
        "frameon": False,
    }
    cdf_axes.legend(title="median", fontsize="small", title_fontsize="small", **legend_position)
    for axes in (time_axes, cdf_axes):
        axes.grid(alpha=0.3)


def _format_label(name: str) -> str:
    return "JADE" if name == "jade" else name.replace("$", r"\$")
