"""Fitting positions to CIRs: a grid search over the table, then Gauss-Newton from each start."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from mmloc_ros.channel.optical import SPEED_OF_LIGHT_M_PER_S
from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.optical.config import ESTIMATION
from mmloc_ros.optical.noise import WeightedCirs
from mmloc_ros.optical.response import CirModel

_CHUNK_SIZE = 256


@dataclass(frozen=True)
class Minima:
    """Local minima of the CIRs `cir_index` (K,): `xy` (K, 2) and its `covariance` (K, 2, 2).

    `cost` (K,) is the sum of squared whitened residuals, with the calibration marginalized.
    """

    cir_index: Ints
    xy: Floats
    covariance: Floats
    cost: Floats

    @property
    def min_cost(self) -> float:
        """The lowest cost; infinite if there is no minimum."""
        return float(self.cost.min(initial=np.inf))

    def select_best(self, cost_margin: float = 0.0) -> Ints:
        """Return the index of each CIR's best minimum, if all others cost `cost_margin` more."""
        order = np.lexsort((self.cost, self.cir_index))
        _, first, group = np.unique(self.cir_index[order], return_index=True, return_inverse=True)
        best = order[first]
        is_distinct = (
            compute_norm(self.xy[order] - self.xy[best[group]])
            > ESTIMATION.distinct_minimum_distance_m
        )
        is_rival = is_distinct & (self.cost[order] < self.cost[best[group]] + cost_margin)
        return np.delete(best, group[is_rival])


def compute_residual_rows(
    cir_model: CirModel, cirs: WeightedCirs, cir_index: Ints, xy: Floats
) -> Floats:
    """Return whitened residuals and their Jacobian (K, Q, 3 + R, S), in the rows of `predict`."""
    rows = cir_model.predict(xy)
    rows[:, :, 0] = cirs.current_a.take(cir_index, axis=0) - rows[:, :, 0]
    return cirs.whiten_rows(rows, cir_index)


def regularize_normal_matrices(normal: Floats) -> Floats:
    """Inflate the diagonals of (K, P, P), to stay invertible when data far outweigh the priors."""
    return np.asarray(normal * (1 + 1e-10 * np.eye(normal.shape[-1])))


class CirGridSearch:
    """Finds the table's nodes whose predicted CIR is closest to a measured one."""

    def __init__(self, cir_model: CirModel) -> None:
        table = cir_model.table
        # Leading edges vary no faster than the pulse, and their table extends far beyond the room.
        max_spacing_m = (
            ESTIMATION.max_edge_node_spacing * SPEED_OF_LIGHT_M_PER_S * table.pulse.spread_s
        )
        can_subsample = 2 * table.spacing_m < max_spacing_m
        stride = 2 if cir_model.calibration.is_leading_edge and can_subsample else 1
        grid_xy = np.rint((table.nodes - table.nodes[0]) / table.spacing_m)
        node_index = np.flatnonzero((grid_xy % stride == 0).all(axis=1))
        self._nodes = table.nodes[node_index]
        block_m = ESTIMATION.start_block_size * stride * table.spacing_m
        blocks = np.floor((self._nodes - self._nodes.min(axis=0)) / block_m + 1e-6).astype(int)
        self._block = blocks[:, 0] * (blocks[:, 1].max() + 1) + blocks[:, 1]
        # Only leading edges weight each sample separately. Otherwise the sum of squares suffices.
        delay_count = len(cir_model.delay_s)
        self._has_sample_weights = cir_model.calibration.is_leading_edge
        shape = (
            len(cir_model.calibration.log_gain),
            len(self._nodes),
            delay_count + (delay_count if self._has_sample_weights else 1),
        )
        self._terms = np.empty(shape, dtype=np.float32)
        self._unit_a = cir_model.current_scale_a
        for start in range(0, len(self._nodes), _CHUNK_SIZE):
            nodes = slice(start, start + _CHUNK_SIZE)
            currents = cir_model.evaluate_at_nodes(node_index[nodes]) / self._unit_a
            squares = (
                currents**2
                if self._has_sample_weights
                else (currents**2).sum(axis=-1, keepdims=True)
            )
            self._terms[:, nodes, :delay_count] = currents
            self._terms[:, nodes, delay_count:] = squares

    def find_starts(self, cirs: WeightedCirs) -> tuple[Ints, Floats]:
        """Return the best nodes of each CIR: the CIR's index (K,) and the position (K, 2)."""
        weight = (cirs.weight / cirs.weight.max(initial=1e-300)) ** 2
        linear = -2 * weight * cirs.current_a / self._unit_a
        factors = np.concatenate(
            [linear, weight if self._has_sample_weights else weight[..., :1]], axis=-1
        )
        costs = np.zeros((len(weight), len(self._nodes)), dtype=np.float32)
        for photodiode in np.flatnonzero(cirs.channel_mask.any(axis=0)):
            costs += factors[:, photodiode].astype(np.float32) @ self._terms[photodiode].T
        selected = []
        for cost, channel_mask in zip(costs, cirs.channel_mask, strict=True):
            start_count = (
                ESTIMATION.start_count
                if channel_mask.sum() > 1
                else ESTIMATION.single_photodiode_start_count
            )
            count = min(start_count * ESTIMATION.start_block_size**2, len(cost))
            best = np.argpartition(cost, count - 1)[:count]
            best = best[np.argsort(cost[best])]
            first = np.unique(self._block[best], return_index=True)[1]
            selected.append(best[np.sort(first)[:start_count]])
        cir_index = np.repeat(np.arange(len(selected)), list(map(len, selected)))
        return cir_index, self._nodes[np.concatenate(selected)]


def run_gauss_newton(
    cir_model: CirModel, cirs: WeightedCirs, cir_index: Ints, xy: Floats
) -> Minima:
    """Return the minima on the floor that the starts `xy` (K, 2) reach. Some may coincide."""
    table = cir_model.table
    best = [math.inf] * len(cirs.channel_mask)
    finished: list[_Iterate] = []
    for remaining_count in reversed(range(ESTIMATION.max_iteration_count)):
        normals = _compute_normal_matrices(cir_model, cirs, cir_index, xy)
        starts = zip(cir_index.tolist(), xy.tolist(), normals.tolist(), strict=True)
        steps = [_take_step(*start, table.spacing_m) for start in starts]
        steps = list(compress(steps, table.contains_points(_stack_positions(steps)).tolist()))
        for step in steps:
            best[step.cir_index] = min(best[step.cir_index], step.cost)
        active: list[_Iterate] = []
        for step in steps:
            cost_limit = (
                ESTIMATION.pruning_cost_factor * best[step.cir_index]
                + ESTIMATION.pruning_cost_margin
            )
            if remaining_count > 0 and step.predicted_cost < cost_limit and not step.is_converged:
                active.append(step)
            else:
                finished.append(step)
        if not active:
            break
        cir_index = np.array([step.cir_index for step in active])
        xy = _stack_positions(active)
    finished = [step for step in finished if math.isfinite(step.cost)]
    return Minima(
        np.array([step.cir_index for step in finished], dtype=int),
        _stack_positions(finished),
        np.array([step.covariance for step in finished]).reshape(-1, 2, 2),
        np.array([step.cost for step in finished]),
    )


def _compute_normal_matrices(
    cir_model: CirModel, cirs: WeightedCirs, cir_index: Ints, xy: Floats
) -> Floats:
    """Return normal matrices (K, 3, 3) of the residual, x and y, marginalizing the calibration."""
    rows = compute_residual_rows(cir_model, cirs, cir_index, xy)
    damping = ESTIMATION.damping_per_m2
    prior = np.diag([0, damping, damping, *np.ones(rows.shape[2] - 3)])
    normal = regularize_normal_matrices((rows @ rows.swapaxes(-1, -2)).sum(axis=1)) + prior
    coupling = normal[:, 3:, :3]
    correction = coupling.swapaxes(1, 2) @ np.linalg.solve(normal[:, 3:, 3:], coupling)
    return np.asarray(normal[:, :3, :3] - correction)


class _Iterate(NamedTuple):
    """The iterate of one start. `predicted_cost` is the linearized model's minimum."""

    cir_index: int
    xy: tuple[float, float]
    covariance: tuple[float, ...]
    cost: float
    predicted_cost: float
    is_converged: bool


def _take_step(
    cir_index: int, xy: list[float], normal: list[list[float]], spacing_m: float
) -> _Iterate:
    """Take one bounded Gauss-Newton step from the normal matrix (3, 3) of one start."""
    (cost, _, _), (gradient_x, information_xx, information_xy), (gradient_y, _, information_yy) = (
        normal
    )
    determinant = information_xx * information_yy - information_xy * information_xy or math.nan
    variance_x = information_yy / determinant
    variance_y = information_xx / determinant
    covariance_xy = -information_xy / determinant
    dx = variance_x * gradient_x + covariance_xy * gradient_y
    dy = covariance_xy * gradient_x + variance_y * gradient_y
    decrease = gradient_x * dx + gradient_y * dy
    step_m = math.hypot(dx, dy)
    scale = 1 / max(step_m / (ESTIMATION.max_step_spacings * spacing_m), 1)
    tolerance = ESTIMATION.converged_cost_decrease + ESTIMATION.converged_relative_decrease * cost
    is_converged = decrease < tolerance or step_m < ESTIMATION.converged_step_spacings * spacing_m
    predicted_cost = cost - decrease
    return _Iterate(
        cir_index,
        (xy[0] + scale * dx, xy[1] + scale * dy),
        (variance_x, covariance_xy, covariance_xy, variance_y),
        predicted_cost if is_converged else cost,
        predicted_cost,
        is_converged,
    )


def _stack_positions(steps: list[_Iterate]) -> Floats:
    return np.array([step.xy for step in steps]).reshape(-1, 2)
