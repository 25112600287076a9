"""The trials of the mmWave paper, pooled over their seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mmloc_ros.channel.image_sources import DIRECT
from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.report.mmwave_bound import create_site_rays
from mmloc_ros.report.papers.mmwave_trials import TRAJECTORY_POINT_COUNT
from mmloc_ros.report.papers.sweep import Result
from mmloc_ros.sim.free_space import sample_free_points
from mmloc_ros.sim.sites import named_site

QUANTILES = {"p10_m": 0.1, "p25_m": 0.25, "median_m": 0.5, "p75_m": 0.75, "p90_m": 0.9}
"""The quantiles of the paper's boxes and whiskers."""


class Condition(NamedTuple):
    """The parameters of one box in the paper's figures."""

    room: str
    noise_deg: float
    samples: int


@dataclass(frozen=True)
class Results:
    """Each trial with its condition. A trial's first `test_count` points are scattered."""

    conditions: Sequence[Condition]
    trials: Sequence[Result]
    test_count: int

    def compute_errors(self, condition: Condition, method: str) -> Floats:
        """The position errors (N,) in metres; infinite for a snapshot with no estimate."""
        rows = slice(self.test_count)
        offsets = [
            trial[method][rows] - trial["truth"][rows] for trial in self._select_trials(condition)
        ]
        return np.nan_to_num(compute_norm(np.concatenate(offsets)), nan=np.inf)

    def summarize_errors(self, condition: Condition, method: str) -> dict[str, Any]:
        """The condition and the error statistics of one box, as a table row."""
        errors_m = self.compute_errors(condition, method)
        quantiles = np.quantile(errors_m, list(QUANTILES.values()), method="inverted_cdf")
        return {
            **condition._asdict(),
            "method": method,
            "points": len(errors_m),
            **dict(zip(QUANTILES, quantiles.tolist(), strict=True)),
            "under_1m": float(np.mean(errors_m < 1)),
            "no_position": float(np.mean(np.isinf(errors_m))),
        }

    def get_trajectories(self, condition: Condition, methods: Sequence[str]) -> dict[str, Floats]:
        """Each method's positions (walks, points, 2) in the first trial."""
        first = self._select_trials(condition)[0]
        return {
            name: first[name][self.test_count :].reshape(-1, TRAJECTORY_POINT_COUNT, 2)
            for name in methods
        }

    def get_search_errors(self, condition: Condition, key: str) -> Floats:
        """The mean validation error (189,) of each of Table II's settings."""
        return np.asarray(np.mean([trial[key] for trial in self._select_trials(condition)], axis=0))

    def _select_trials(self, condition: Condition) -> list[Result]:
        pairs = zip(self.conditions, self.trials, strict=True)
        return [trial for trial_condition, trial in pairs if trial_condition == condition]


def find_visible_anchors(room: str) -> tuple[Floats, Bools]:
    """The anchors (K, 2) that are visible somewhere in `room`, and which (K,) are virtual."""
    site = named_site(room)
    rays = create_site_rays(site)
    is_visible = rays.compute_visibility(
        sample_free_points(site, 2000, np.random.default_rng(0))
    ).any(axis=0)
    return rays.xy[is_visible], rays.wall_indices[is_visible, 0] != DIRECT
