"""Each anchor's detection probability over the site: predicted from walls, updated by data."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import find_nearest_node, get_cell_indices
from mmloc_ros.mmwave.map.config import CONFIG

DEFAULT_DETECTION_PROBABILITY = 0.4
"""The detection probability of an anchor where there is neither a prediction nor data."""


@dataclass(frozen=True)
class Grid:
    """Square cells with flat index `x * rows + y`; `origin` (2,) is the centre of cell 0."""

    origin: Floats
    cell_m: float
    columns: int
    rows: int

    @classmethod
    def from_points(cls, points: Floats, margin_m: float) -> "Grid":
        """A grid of a bounded number of cells that covers points (N, 2) with a margin."""
        low = points.min(axis=0) - margin_m
        size = np.ptp(points, axis=0) + 2 * margin_m
        cell_m = max(
            float(np.sqrt(size.prod() / CONFIG.target_cell_count)),
            float(size.max()) / CONFIG.max_cells_per_axis,
            CONFIG.min_cell_m,
        )
        columns, rows = (size // cell_m).astype(int) + 1
        return cls(
            low + (size - cell_m * np.array([columns - 1, rows - 1])) / 2,
            cell_m,
            int(columns),
            int(rows),
        )

    @property
    def centres(self) -> Floats:
        """The cell centres (G, 2)."""
        return self.origin + self.cell_m * np.indices((self.columns, self.rows)).reshape(2, -1).T

    def get_cell_indices(self, points: Floats) -> Ints:
        """The index of the cell nearest to each point (..., 2)."""
        return find_nearest_node(points, self.origin, self.cell_m, (self.columns, self.rows))

    def build_gaussian_kernel(self, std_m: float) -> list[Floats]:
        """A separable Gaussian kernel with peak 1, as one matrix for x and one for y."""
        steps = np.arange(max(self.columns, self.rows))
        profile = np.exp(-0.5 * (steps * self.cell_m / std_m) ** 2).round(4)
        kernel = profile[np.abs(steps[:, None] - steps)]
        return [kernel[:side, :side] for side in (self.columns, self.rows)]

    def blur_values(self, values: Floats, std_m: float) -> Floats:
        """Convolve `values` (G, C) with the kernel of `build_gaussian_kernel`."""
        x_kernel, y_kernel = self.build_gaussian_kernel(std_m)
        shape = self.columns, self.rows, values.shape[1]
        blurred_in_x = (x_kernel @ values.reshape(self.columns, shape[1] * shape[2])).reshape(shape)
        return np.asarray(y_kernel @ blurred_in_x).reshape(values.shape)

    def sum_near_cells(self, cell_indices: Ints, values: Floats) -> Floats:
        """Kernel-weighted sums (G, C) of `values` (N, C) observed in `cell_indices` (N,)."""
        cell_count = self.columns * self.rows
        channel_count = values.shape[1]
        flat_indices = cell_indices[:, None] * channel_count + np.arange(channel_count)
        sums = np.asarray(
            np.bincount(flat_indices.ravel(), values.ravel(), cell_count * channel_count),
            dtype=float,
        )
        return self.blur_values(
            sums.reshape(cell_count, channel_count),
            max(CONFIG.min_kernel_std_m, CONFIG.kernel_std_cells * self.cell_m),
        )


@dataclass(frozen=True)
class VisibilityGrid:
    """Per-cell statistics of K anchors.

    detection_probability (G, K): of each anchor.
    confidence (G,): in those probabilities, from 0 to 1.
    position_prior (G,): the unnormalized prior of the robot's position; 1 in free space.
    reliability (G, K): 1, or less where an anchor's bearings were found to be biased.
    """

    grid: Grid
    detection_probability: Floats
    confidence: Floats
    position_prior: Floats
    reliability: Floats

    @classmethod
    def create_uniform(
        cls, grid: Grid, anchor_count: int, probability: float = DEFAULT_DETECTION_PROBABILITY
    ) -> "VisibilityGrid":
        cell_count = grid.columns * grid.rows
        return cls.from_prediction(
            grid,
            np.full((cell_count, anchor_count), probability),
            np.zeros(cell_count),
            np.ones(cell_count),
        )

    @classmethod
    def from_prediction(
        cls, grid: Grid, detection_probability: Floats, confidence: Floats, position_prior: Floats
    ) -> "VisibilityGrid":
        return cls(
            grid,
            detection_probability,
            confidence,
            position_prior,
            np.ones_like(detection_probability),
        )

    @property
    def pose_volume(self) -> float:
        """The volume of the uniform pose prior, in m^2 rad."""
        return float(self.position_prior.sum() * self.grid.cell_m**2 * 2 * np.pi)

    def get_confident_detection_probability(self, cell_indices: Ints) -> Floats:
        """Probabilities (N, K) scaled by confidence, so that a missed detection is evidence."""
        return self.detection_probability[cell_indices] * self.confidence[cell_indices, None]

    def update_with_detections(
        self,
        points: Floats,
        association_probability: Floats,
        reliability: Floats,
        is_in_view: Bools,
    ) -> "VisibilityGrid":
        """The posterior grid, given associations (N, K) observed at `points` (N, 2)."""
        grid = self.grid
        cell_indices = grid.get_cell_indices(points)
        hit_count = grid.sum_near_cells(cell_indices, association_probability * reliability)
        trial_count = grid.sum_near_cells(
            cell_indices, np.maximum(association_probability, is_in_view)
        )
        visit_count = grid.sum_near_cells(cell_indices, np.ones((len(cell_indices), 1)))[:, 0]
        cell_reliability = 1 / (
            grid.sum_near_cells(cell_indices, association_probability) + CONFIG.prior_visit_count
        )
        cell_reliability *= hit_count + CONFIG.prior_visit_count
        return VisibilityGrid(
            grid,
            _compute_posterior_probability(hit_count, trial_count, self.detection_probability),
            np.maximum(self.confidence, visit_count / (visit_count + 4 * CONFIG.prior_visit_count)),
            np.maximum(self.position_prior, np.minimum(visit_count, 1)),
            cell_reliability,
        )


def estimate_detection_probability(
    points: Floats, association_probability: Floats, reliability: Floats, is_in_view: Bools
) -> Floats:
    """The probabilities (N, K) of `update_with_detections` at `points`, from a uniform prior."""
    grid = Grid.from_points(points, 0)
    cell_indices = grid.get_cell_indices(points)
    hit_count, trial_count = (
        grid.sum_near_cells(cell_indices, values)[cell_indices]
        for values in (
            association_probability * reliability,
            np.maximum(association_probability, is_in_view),
        )
    )
    return _compute_posterior_probability(hit_count, trial_count, DEFAULT_DETECTION_PROBABILITY)


def _compute_posterior_probability(
    hit_count: Floats, trial_count: Floats, prior_probability: Floats | float
) -> Floats:
    detection_probability = 1 / (trial_count + CONFIG.prior_visit_count)
    detection_probability *= hit_count + CONFIG.prior_visit_count * prior_probability
    return np.clip(
        detection_probability,
        CONFIG.min_detection_probability,
        CONFIG.max_detection_probability,
        out=detection_probability,
    )


def get_patch_indices(points: Floats) -> Ints:
    """The index (N,) of the patch of size `CONFIG.patch_m` that contains each point."""
    return get_cell_indices(points, CONFIG.patch_m)


def smooth_visibility(
    grid: Grid, is_visible: Bools, is_inside: Bools, probability: Floats | float
) -> Floats:
    """Detection probabilities (G, K) from `is_visible` (G, K) in the cells where `is_inside`."""
    weight = np.where(is_inside, 1.0, 0.0)[:, None] + 1e-3
    sums = grid.blur_values(
        np.column_stack([np.where(is_visible, weight, 0.0), weight]),
        CONFIG.kernel_std_cells * grid.cell_m,
    )
    return np.asarray(
        np.clip(
            probability * sums[:, :-1] / sums[:, -1:],
            CONFIG.min_detection_probability,
            CONFIG.max_detection_probability,
        )
    )
