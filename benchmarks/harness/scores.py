"""The metrics of one trial, and their aggregates over seeds."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import UNKNOWN_YAW_VARIANCE
from mmloc_ros.io.recordings import open_recording
from mmloc_ros.report.metrics import compare, get_snapshot_times

from .runner import Result
from .trials import Trial

type Score = dict[str, float]

WHOLE_RUN_KEYS = ("availability", "misleading", "hazardous")
STEADY_STATE_KEYS = ("median_m", "p95_m", "max_m", "mean_nees", "in_95_ellipse")

STARTUP_S = 20.0
"""The initial interval that `late_availability` excludes."""

_AGGREGATES = {
    "median_m": np.median,
    "p95_m": np.median,
    "max_m": np.max,
    "availability": np.mean,
    "late_availability": np.mean,
    "mean_nees": np.median,
    "in_95_ellipse": np.mean,
    "misleading": np.sum,
    "hazardous": np.sum,
    "right_cause": np.mean,
    "false_finding": np.mean,
    "cpu_s": np.mean,
}


def score_trial(trial: Trial, result: Result) -> Score:
    """The trial's metrics. With no pose, availability is 0 and the errors are NaN."""
    case = trial.case
    estimates = result.estimates
    score = dict.fromkeys(WHOLE_RUN_KEYS, 0.0) | dict.fromkeys(STEADY_STATE_KEYS, math.nan)
    score |= {"cpu_s": result.cpu_s, "late_availability": 0.0} | _score_findings(trial, result)
    if not len(estimates.time_s):
        return score
    # A simulation's truth has the nominal snapshot times, also where its input is asynchronous.
    recording = open_recording(trial.recording_path, measurements=bool(case.recording))
    truth = recording.truth
    snapshot_time_s = get_snapshot_times(recording.measurements)
    if not case.has_true_heading:
        estimates = replace(estimates, covariance=estimates.covariance.copy())
        estimates.covariance[:, 2, 2] = UNKNOWN_YAW_VARIANCE
    warmup_s = case.warmup_fraction * np.ptp(truth.time_s)
    for keys, after_s in ((WHOLE_RUN_KEYS, 0.0), (STEADY_STATE_KEYS, warmup_s)):
        with suppress(InputError):  # No pose in this interval.
            summary = compare(estimates, truth, case.align, after_s, snapshot_time_s).summary()
            score |= {key: summary[key] for key in keys}
    if np.ptp(truth.time_s) <= STARTUP_S:
        score["late_availability"] = math.nan
    with suppress(InputError):
        errors = compare(estimates, truth, case.align, STARTUP_S, snapshot_time_s)
        score["late_availability"] = errors.availability
    return score


def _score_findings(trial: Trial, result: Result) -> Score:
    """Whether a faulty drive's first finding is a true cause, or a sound drive has a finding."""
    score = {"right_cause": math.nan, "false_finding": math.nan}
    if trial.causes is None or result.findings is None:
        return score
    if not trial.causes:
        return score | {"false_finding": float(bool(result.findings))}
    return score | {
        "right_cause": float(bool(result.findings) and result.findings[0] in trial.causes)
    }


def aggregate_scores(scores: Sequence[Score]) -> Score:
    """One value for each metric, over the trials in which it is defined."""
    aggregated = {}
    for key, aggregate in _AGGREGATES.items():
        values = [score[key] for score in scores if not math.isnan(score.get(key, math.nan))]
        aggregated[key] = float(aggregate(values)) if values else math.nan
    return aggregated
