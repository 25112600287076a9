import numpy as np
import pytest
import yaml
from matplotlib.image import imread
from matplotlib.path import Path as Polygon
from scipy.ndimage import label

from mmloc_ros.core.geometry import compute_segment_distances, get_polygon_edges
from mmloc_ros.report.occupancy import CONFIG, FREE, OCCUPIED, UNKNOWN, rasterize_walls, save_grid

ROOM = np.array([[-2.0, 1], [6, 2], [5, 7], [2, 6.5], [2.5, 4], [-2, 4]])
PILLAR = np.array([[3.5, 3], [4.5, 3], [4.5, 4], [3.5, 4]])


def compute_cell_centres(grid):
    y, x = np.indices(grid.cells.shape)
    return grid.origin + grid.resolution_m * (np.stack([x, y], axis=-1) + 0.5)


def is_inside(polygon, points):
    return Polygon(polygon).contains_points(points.reshape(-1, 2)).reshape(points.shape[:2])


def test_floor_plan_has_a_free_interior_and_gapless_walls():
    walls = np.concatenate([get_polygon_edges(ROOM), get_polygon_edges(PILLAR)])
    grid = rasterize_walls(walls, None, 0.05)
    points, is_occupied = compute_cell_centres(grid), grid.cells == OCCUPIED
    expected = is_inside(ROOM, points) & ~is_inside(PILLAR, points)
    assert ((grid.cells == FREE) == expected)[~is_occupied].all()
    assert compute_segment_distances(walls, points[is_occupied]).min(axis=1).max() < 0.06
    assert label(~is_occupied, structure=np.ones((3, 3)))[1] == 3


def test_learned_free_space_is_limited_to_the_route_and_rays_that_hit_walls():
    viewpoints = np.column_stack([np.linspace(-1, 2, 3000), np.full(3000, 2.5)])
    grid = rasterize_walls(get_polygon_edges(ROOM)[[0, 4]], viewpoints, 0.05)

    def get_cell(x, y):
        column, row = ((np.array([x, y]) - grid.origin) / grid.resolution_m).astype(int)
        return grid.cells[row, column]

    assert get_cell(0, 2.5) == get_cell(0, 3.8) == get_cell(1, 1.6) == get_cell(-1.2, 2.5) == FREE
    assert get_cell(0, 4.3) == get_cell(1, 1.0) == get_cell(5.5, 4.5) == UNKNOWN
    assert is_inside(ROOM, compute_cell_centres(grid))[grid.cells == FREE].mean() > 0.99


def test_large_site_gets_coarser_cells_and_empty_site_no_grid():
    grid = rasterize_walls(get_polygon_edges(100 * ROOM), np.array([[0, 250.0]]), 0.05)
    assert max(grid.cells.shape) <= CONFIG.max_side_cell_count
    assert grid.resolution_m == pytest.approx(0.8, rel=0.02)
    assert rasterize_walls(np.empty((0, 2, 2)), np.empty((0, 2)), 0.05) is None


def test_saved_map_round_trips_under_the_map_server_thresholds(tmp_path):
    grid = rasterize_walls(get_polygon_edges(ROOM), None, 0.1)
    save_grid(grid, tmp_path / "hall: 1.yaml")
    saved = yaml.safe_load((tmp_path / "hall: 1.yaml").read_text())
    occupancy = 1 - imread(tmp_path / saved["image"])[::-1] / 255
    conditions = [occupancy > saved["occupied_thresh"], occupancy < saved["free_thresh"]]
    assert (np.select(conditions, [100, 0], -1) == grid.cells).all()
    assert (saved["origin"], saved["resolution"]) == ([*grid.origin, 0], 0.1)
