import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.image import imread

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.site import Site
from mmloc_ros.report.metrics import compare
from mmloc_ros.report.plots import COLOURS, Scene, draw_scene, save_plot

TIME_S = np.arange(100) / 10
POSES = np.column_stack([np.cos(TIME_S), np.sin(TIME_S), TIME_S])


def test_saved_plot_shows_each_trajectory_and_escapes_names(tmp_path):
    site = Site(access_points={r"$\nosuch$": np.zeros(2)})
    tracks = {"truth": POSES, "net": 2 * POSES, "fused": 3 * POSES}
    errors = {r"$\nosuch$": compare(Trajectory(TIME_S, 1.1 * POSES), Trajectory(TIME_S, POSES))}
    save_plot(Scene(site, tracks=tracks), tmp_path / "run.png", errors)
    room_pixels = imread(tmp_path / "run.png")[:600, :600, :3]
    for name in tracks:
        assert (np.abs(room_pixels - to_rgb(COLOURS[name])).max(axis=-1) < 0.1).sum() > 50, name
    with pytest.raises(InputError, match="must end in"):
        save_plot(Scene(), tmp_path / "run.txt")


def test_ellipse_has_95_percent_coverage_and_lines_break_at_jumps():
    axes = Figure().add_subplot()
    kidnapped = np.concatenate([POSES, POSES + 5])
    covariance = np.array([[2.5, 1.5, 0], [1.5, 2.5, 0], [0, 0, 1]])
    draw_scene(axes, Scene(tracks={"fused": kidnapped}, pose=np.zeros(3), covariance=covariance))
    (ellipse,) = axes.patches
    assert (ellipse.width, ellipse.height) == pytest.approx((2 * 2.4477, 4 * 2.4477), rel=1e-4)
    assert ellipse.angle % 180 == pytest.approx(135)
    assert np.flatnonzero(np.isnan(axes.lines[0].get_xdata())).tolist() == [100]
