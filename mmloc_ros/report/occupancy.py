"""A model's walls and free space, as an occupancy grid for Nav2."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from mmloc_ros.core import geometry
from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.errors import InputError
from mmloc_ros.io.output_guard import (
    CREATOR,
    MAP_IMAGE,
    MAP_YAML,
    check_replaceable,
    replace_output,
)
from mmloc_ros.pipeline.model import Model

UNKNOWN, FREE, OCCUPIED = -1, 0, 100


@dataclass(frozen=True)
class OccupancyConfig:
    """Parameters of the rasterization."""

    resolution_m: float = 0.05
    max_side_cell_count: int = 1_000
    """A larger site gets coarser cells, so that the message stays within a megabyte."""
    margin_m: float = 1.0
    robot_radius_m: float = 0.3
    """Cells this close to a keyframe are free, since the robot occupied them."""
    max_ray_length_m: float = 4.0
    """A ray that hits a wall clears cells up to this distance. One that hits none has passed
    through a gap in the map, and clears only `robot_radius_m`."""
    ray_count: int = 360
    max_viewpoint_count: int = 400
    """Bounds the time of ray casting."""


CONFIG = OccupancyConfig()


@dataclass(frozen=True)
class OccupancyGrid:
    """Cells (rows along y, columns along x); `origin` (2,) is the outer corner of the first."""

    cells: Ints
    origin: Floats
    resolution_m: float


def build_occupancy_grid(
    model: Model, resolution_m: float = CONFIG.resolution_m
) -> OccupancyGrid | None:
    """The grid in the output frame; None if the model has no walls and no keyframes."""
    walls = model.site.walls
    viewpoints: Floats = np.empty((0, 2))
    has_floor_plan = model.site.outline is not None
    if model.atlas is not None and not has_floor_plan:
        keyframes = model.atlas.keyframes
        walls = np.concatenate([walls, model.atlas.walls])
        viewpoints = keyframes.poses[keyframes.has_pose, :2]
    walls = geometry.transform_points(model.tie, walls)
    viewpoints = geometry.transform_points(model.tie, viewpoints)
    return rasterize_walls(walls, None if has_floor_plan else viewpoints, resolution_m)


def rasterize_walls(
    walls: Floats, viewpoints: Floats | None, resolution_m: float
) -> OccupancyGrid | None:
    """The grid of `walls` (W, 2, 2); None if there is nothing to draw.

    Free space is what is visible from `viewpoints` (N, 2) or, for None, what the walls enclose.
    """
    points = np.concatenate(
        [walls.reshape(-1, 2), np.empty((0, 2)) if viewpoints is None else viewpoints]
    )
    if not len(points):
        return None
    low, high = points.min(axis=0) - CONFIG.margin_m, points.max(axis=0) + CONFIG.margin_m
    resolution_m = max(resolution_m, float((high - low).max()) / (CONFIG.max_side_cell_count - 2))
    origin = np.floor(low / resolution_m) * resolution_m
    width, height = np.floor((high - origin) / resolution_m).astype(int) + 1
    walls = (walls - origin) / resolution_m
    if viewpoints is None:
        is_free = _find_enclosed_cells(walls, (height, width))
    else:
        is_free = _find_visible_cells(
            walls, (viewpoints - origin) / resolution_m, (height, width), resolution_m
        )
    cells = np.where(is_free, np.int8(FREE), np.int8(UNKNOWN))
    for start, end in walls:
        sample_count = int(4 * geometry.compute_norm(end - start)) + 2
        x, y = np.linspace(start, end, sample_count).astype(int).T
        # Walls are 4-connected, so that a planner cannot cross them diagonally.
        cells[y, x] = cells[y[1:], x[:-1]] = OCCUPIED
    return OccupancyGrid(cells, origin, resolution_m)


def check_grid_output(path: Path) -> None:
    """Raise `InputError` unless `save_grid` may write `path` and the image beside it."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{path}: the name of a map must end in .yaml")
    check_replaceable(path, MAP_YAML)
    check_replaceable(path.with_suffix(".pgm"), MAP_IMAGE)


def save_grid(grid: OccupancyGrid, path: Path) -> None:
    """Write `path`, a .yaml file for Nav2's map server, and its .pgm image beside it."""
    check_grid_output(path)
    image_path = path.with_suffix(".pgm")
    pixels = np.select([grid.cells == OCCUPIED, grid.cells == FREE], [0, 254], 205)
    metadata = {
        "image": image_path.name,
        "mode": "trinary",
        "resolution": grid.resolution_m,
        "origin": [*grid.origin.tolist(), 0.0],
        "negate": 0,
        "occupied_thresh": 0.65,
        "free_thresh": 0.196,  # Just under 1 - 205/255, so that unknown cells stay unknown.
    }
    with (
        replace_output(path, MAP_YAML) as temporary_yaml_path,
        replace_output(image_path, MAP_IMAGE) as temporary_image_path,
    ):
        header = f"P5\n# {CREATOR}\n{pixels.shape[1]} {pixels.shape[0]}\n255\n".encode()
        temporary_image_path.write_bytes(header + pixels[::-1].astype(np.uint8).tobytes())
        text = yaml.safe_dump(metadata, default_flow_style=None, sort_keys=False)
        temporary_yaml_path.write_text(f"# {CREATOR}\n{text}", encoding="utf-8")


def _find_enclosed_cells(walls: Floats, shape: tuple[int, int]) -> Bools:
    """The cells inside `walls` (W, 2, 2) by the even-odd rule. Coordinates are in cells."""
    crossings = np.zeros(shape, dtype=bool)
    y = np.arange(shape[0]) + 0.5
    for (x0, y0), (x1, y1) in walls:
        rows = np.flatnonzero((y0 <= y) != (y1 <= y))
        crossings[rows, np.rint(x0 + (y[rows] - y0) / (y1 - y0) * (x1 - x0)).astype(int)] ^= True
    return np.logical_xor.accumulate(crossings, axis=1)


def _find_visible_cells(
    walls: Floats, viewpoints: Floats, shape: tuple[int, int], resolution_m: float
) -> Bools:
    """The cells at `viewpoints` (N, 2) or between them and a wall. Coordinates are in cells."""
    robot_radius = CONFIG.robot_radius_m / resolution_m
    max_range = int(min(CONFIG.max_ray_length_m / resolution_m, CONFIG.max_side_cell_count))
    offsets = np.stack(np.meshgrid(*2 * [np.arange(-max_range, max_range + 1.0)]), axis=-1)
    distance = geometry.compute_norm(offsets).astype(np.float32)
    revolutions = geometry.to_angle(offsets) / geometry.TAU
    ray_index = np.rint(revolutions * CONFIG.ray_count).astype(int) % CONFIG.ray_count
    ray_angle_rad = np.arange(CONFIG.ray_count) * geometry.TAU / CONFIG.ray_count
    directions = geometry.to_unit_vector(ray_angle_rad)[:, None]
    is_free = np.zeros((shape[0] + 2 * max_range, shape[1] + 2 * max_range), dtype=bool)
    for x, y in _subsample_points(viewpoints, robot_radius / 2).astype(int):
        centre = np.array([x + 0.5, y + 0.5])
        ray_distance, wall_fraction = geometry.intersect_lines(centre, centre + directions, walls)
        is_hit = (ray_distance > 0) & (wall_fraction >= 0) & (wall_fraction <= 1)
        hit_distance = np.where(is_hit, ray_distance, np.inf).min(axis=1, initial=np.inf)
        free_distance = np.where(
            np.isfinite(hit_distance), np.minimum(hit_distance, max_range), robot_radius
        )
        window = is_free[y : y + 2 * max_range + 1, x : x + 2 * max_range + 1]
        window |= distance < free_distance.astype(np.float32).take(ray_index)
    return is_free[max_range : max_range + shape[0], max_range : max_range + shape[1]]


def _subsample_points(points: Floats, spacing: float) -> Floats:
    """One of `points` (N, 2) for each cell of a grid, coarsened to `max_viewpoint_count`."""
    while True:
        _, indices = np.unique(np.floor(points / spacing), axis=0, return_index=True)
        if len(indices) <= CONFIG.max_viewpoint_count:
            return points[indices]
        spacing *= 1.2
