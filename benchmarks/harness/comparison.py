"""Paired tests of whether a candidate is worse than a baseline; see docs/benchmarks.md."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy import stats

from mmloc_ros.core.arrays import Floats

from .scores import Score

type ScoresByCase = Mapping[str, Sequence[Score]]

FALSE_DISCOVERY_RATE = 0.05
POOLED_CASE = "all simulated"


class Verdict(StrEnum):
    WORSE = "worse"
    SUSPECT = "suspect"
    BETTER = "better"


@dataclass(frozen=True)
class Criterion:
    """How one metric is tested. The thresholds are in the units of the transformed metric."""

    transform: Callable[[Floats], Floats]
    """Maps the metric to a scale with additive noise, on which the ideal is 0 or less."""
    tolerance: float
    """The smallest mean deterioration that counts, however significant it is."""
    single_run_margin: float
    """The smallest deterioration that counts in a single run, whose noise is unknown."""
    is_two_sided: bool = False
    """Whether values below 0 (pessimistic) are bad, like those above (overconfident)."""


_ERROR = Criterion(lambda error_m: np.log(error_m + 1e-4), math.log(1.05), math.log(1.5))
# The offset keeps a few poses from counting as a large factor.
_COUNT = Criterion(lambda count: np.log(count + 10), math.log(1.05), math.log(1.5))
_NEES = Criterion(lambda nees: np.log(nees.clip(1e-9, 1e9) / 2), math.log(1.2), math.log(2), True)
CRITERIA = {
    "median_m": _ERROR,
    "p95_m": _ERROR,
    "availability": Criterion(lambda availability: 1 - availability, 0.01, 0.05),
    "mean_nees": _NEES,
    "misleading": _COUNT,
    "hazardous": _COUNT,
}


@dataclass(frozen=True)
class Change:
    """A change in one metric of one case. `p_value` is unadjusted, and NaN for a single run."""

    case: str
    metric: str
    verdict: Verdict
    p_value: float


@dataclass(frozen=True)
class _PairedTest:
    case: str
    metric: str
    deterioration: float
    p_value: float


def find_changes(baseline: ScoresByCase, candidate: ScoresByCase) -> list[Change]:
    """The changes beyond noise, in the cases that both have, with scores in one seed order."""
    candidate = {case: scores for case, scores in candidate.items() if case in baseline}
    tests = [test for metric in CRITERIA for test in _test_metric(metric, baseline, candidate)]
    p_values = np.array([test.p_value for test in tests])
    adjusted = p_values.copy()
    is_tested = ~np.isnan(p_values)
    if is_tested.any():
        adjusted[is_tested] = stats.false_discovery_control(p_values[is_tested])
    return [
        Change(test.case, test.metric, verdict, test.p_value)
        for test, adjusted_p_value in zip(tests, adjusted, strict=True)
        if (verdict := _decide_verdict(test, adjusted_p_value))
    ]


def _test_metric(
    metric: str, baseline: ScoresByCase, candidate: ScoresByCase
) -> Iterator[_PairedTest]:
    """One test for each case, and one on each seed's mean over the cases with several seeds."""
    criterion = CRITERIA[metric]
    pooled_differences: dict[int, list[float]] = {}
    deteriorations = []
    for case in candidate:
        values = [[score[metric] for score in scores[case]] for scores in (baseline, candidate)]
        pairs = criterion.transform(np.array(values, dtype=float))
        (seed_indices,) = np.nonzero(~np.isnan(pairs).any(axis=0))
        if not len(seed_indices):
            continue
        before, after = pairs[:, seed_indices]
        deterioration = _compute_deterioration(criterion, before.mean(), after.mean())
        yield _PairedTest(case, metric, deterioration, _compute_p_value(after - before))
        if len(seed_indices) > 1:
            deteriorations.append(deterioration)
            for index, difference in zip(seed_indices, after - before, strict=True):
                pooled_differences.setdefault(index, []).append(difference)
    if len(deteriorations) > 1:
        # Cases share rooms and routes, so seeds are the independent samples and trials are not.
        means = np.array([np.mean(values) for values in pooled_differences.values()])
        yield _PairedTest(POOLED_CASE, metric, np.mean(deteriorations), _compute_p_value(means))


def _compute_deterioration(criterion: Criterion, before: float, after: float) -> float:
    """How much worse the transformed mean `after` is than `before`; negative if it is better.

    The t-test sees only the signed shift, which is far less noisy than a distance from the ideal.
    """
    if not criterion.is_two_sided:
        return after - before
    overconfidence_increase = after - max(before, 0)
    if overconfidence_increase > criterion.tolerance:  # No former pessimism makes up for it.
        return overconfidence_increase
    return abs(after) - abs(before)


def _compute_p_value(differences: Floats) -> float:
    """Of the two-sided t-test for a mean of zero; NaN for a single difference."""
    if len(differences) < 2:
        return math.nan
    if np.ptp(differences) < 1e-9:  # The t statistic is undefined without variance.
        return 1.0 if abs(differences[0]) < 1e-9 else 0.0
    return float(stats.ttest_1samp(differences, 0).pvalue)


def _decide_verdict(test: _PairedTest, adjusted_p_value: float) -> Verdict | None:
    criterion = CRITERIA[test.metric]
    size = abs(test.deterioration)
    if math.isnan(test.p_value):
        is_significant = size > criterion.single_run_margin
    else:
        is_significant = size > criterion.tolerance and adjusted_p_value < FALSE_DISCOVERY_RATE
    if is_significant:
        return Verdict.WORSE if test.deterioration > 0 else Verdict.BETTER
    is_nominal = test.deterioration > criterion.tolerance and test.p_value < FALSE_DISCOVERY_RATE
    if is_nominal or test.deterioration > criterion.single_run_margin:
        return Verdict.SUSPECT
    return None
