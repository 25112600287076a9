"""Measure accuracy, consistency and integrity over seeds and recordings; compare two commits.

The exit status is 1 if the estimator crashes or is worse than the baseline. See docs/benchmarks.md.
"""

import argparse
import math
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from _timing import SHARED, print_header, print_row
from harness.cases import CASES
from harness.comparison import POOLED_CASE, ScoresByCase, Verdict, find_changes
from harness.faults import Fault
from harness.runner import export_source, run_trials
from harness.scores import aggregate_scores, score_trial
from harness.trials import Trial

from mmloc_ros.core.settings import METHODS

REPOSITORY = Path(__file__).resolve().parents[1]
COLUMNS = {
    "median_m": ("median (m)", ".4f"),
    "p95_m": ("95% (m)", ".4f"),
    "max_m": ("max (m)", ".3f"),
    "availability": ("availability", ".1%"),
    "late_availability": ("after 20 s", ".1%"),
    "mean_nees": ("NEES", ".2f"),
    "in_95_ellipse": ("in ellipse", ".1%"),
    "misleading": ("misleading", ".0f"),
    "hazardous": ("hazardous", ".0f"),
    "right_cause": ("right cause", ".0%"),
    "false_finding": ("false finding", ".0%"),
    "cpu_s": ("CPU (s)", ".1f"),
}
CASE_GROUPS = {
    "simulated": [name for name, case in CASES.items() if not case.recording],
    "faults": [name for name, case in CASES.items() if isinstance(case.sim, Fault)],
    "recorded": [name for name, case in CASES.items() if case.recording],
}


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*CASE_GROUPS, *CASES]
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(names))
    parser.add_argument("--commit", help="the commit to measure; default: the working tree")
    parser.add_argument("--baseline", metavar="COMMIT", help="the commit to compare it with")
    parser.add_argument("--seeds", type=int, help="seeds for each case; default: the case's own")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--duration", type=float, metavar="S", help="default: the case's own")
    parser.add_argument("--method", choices=METHODS, help="default: the case's own")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes; default: 1")
    parser.add_argument("--per-seed", action="store_true", help="also print a row for each seed")
    parser.add_argument("--cache", type=Path, default=REPOSITORY / ".regression_cache")
    arguments = parser.parse_args(argv)
    for name in set(arguments.cases) - set(names):
        parser.error(f"unknown case '{name}'; known: {', '.join(names)}")
    for name in ("seeds", "duration", "jobs"):
        if (value := getattr(arguments, name)) is not None and not value > 0:
            parser.error(f"--{name} must be positive, not {value}")
    if arguments.first_seed < 0:
        parser.error(f"--first-seed must not be negative, not {arguments.first_seed}")
    return arguments


def create_trials(arguments: argparse.Namespace) -> list[Trial]:
    """The trials of the selected cases. Prints the reason for each case that it skips."""
    names = [name for given in arguments.cases for name in CASE_GROUPS.get(given, [given])]
    trials = []
    cache_directory = arguments.cache.resolve()
    for name in dict.fromkeys(names or CASES):
        case = replace(CASES[name], method=arguments.method or CASES[name].method)
        if not case.recording:
            case = replace(case, duration_s=float(arguments.duration or case.duration_s))
            seeds = [arguments.first_seed + i for i in range(arguments.seeds or case.seed_count)]
            trials += [Trial(name, case, seed, cache_directory) for seed in seeds]
        elif (SHARED / case.recording).is_dir():
            trials.append(Trial(name, case, 0, cache_directory))
        else:
            print(f"Skipped {name}: {SHARED / case.recording} is absent.")
    return trials


def format_metric(key: str, value: float) -> str:
    return "-" if math.isnan(value) else format(value, COLUMNS[key][1])


def measure_source(
    trials: Sequence[Trial], source: Path, arguments: argparse.Namespace
) -> tuple[ScoresByCase, bool]:
    """Print one revision's table as it runs. Returns the scores, and whether a trial crashed."""
    print(f"\n### {source.name}")
    print_header("case", "runs", *(title for title, _ in COLUMNS.values()))
    scores = {}
    notes = []
    has_crashed = False
    results = zip(trials, run_trials(trials, source, arguments.jobs), strict=True)
    for name, pairs in groupby(results, key=lambda pair: pair[0].name):
        for trial, result in pairs:
            if result is None:
                continue
            score = score_trial(trial, result)
            scores.setdefault(name, []).append(score)
            label = name if trial.case.recording else f"{name}, seed {trial.seed}"
            if arguments.per_seed and not trial.case.recording:
                print_row(label, 1, *(format_metric(key, score[key]) for key in COLUMNS))
            if arguments.per_seed and result.findings is not None:
                causes = ", ".join(trial.causes or ["none"])
                notes.append(
                    f"{label}: found {', '.join(result.findings) or 'none'}; true: {causes}"
                )
            if result.rejection:
                notes.append(f"{label}: input rejected: {result.rejection}")
            if result.crash:
                notes.append(f"{label}: CRASHED\n{result.crash}")
                has_crashed = True
        if name not in scores:
            print_row(name, "not applicable", *["-"] * len(COLUMNS))
            continue
        aggregated = aggregate_scores(scores[name])
        print_row(
            name, len(scores[name]), *(format_metric(key, aggregated[key]) for key in COLUMNS)
        )
    print("", *notes, sep="\n")
    print(f"CPU time: {sum(score['cpu_s'] for case in scores.values() for score in case):.0f} s")
    return scores, has_crashed


def report_changes(baseline: ScoresByCase, candidate: ScoresByCase) -> bool:
    """Print the changes beyond noise. Returns whether any is a regression."""
    changes = find_changes(baseline, candidate)
    print("\n### Changes")
    print_header("case", "metric", "baseline", "candidate", "p", "verdict")
    for change in changes:
        names = [change.case]
        if change.case == POOLED_CASE:
            names = [name for name in candidate if name in baseline and len(candidate[name]) > 1]
        values = [
            aggregate_scores([score for name in names for score in scores[name]])[change.metric]
            for scores in (baseline, candidate)
        ]
        cells = [format_metric(change.metric, value) for value in values]
        p_value = "-" if math.isnan(change.p_value) else f"{change.p_value:.1g}"
        print_row(change.case, COLUMNS[change.metric][0], *cells, p_value, change.verdict)
    verdicts = [change.verdict for change in changes]
    print("\n" + ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in Verdict))
    if Verdict.SUSPECT in verdicts:
        print("Run the suspect cases again with more seeds and another --first-seed.")
    return Verdict.WORSE in verdicts


def main(argv: Sequence[str] | None = None, repository: Path = REPOSITORY) -> int:
    arguments = parse_arguments(argv)
    cache_directory = arguments.cache.resolve()
    try:
        source = export_source(repository, arguments.commit, cache_directory)
        baseline_source = None
        if arguments.baseline:
            baseline_source = export_source(repository, arguments.baseline, cache_directory)
    except subprocess.CalledProcessError as error:
        print(f"git cannot export the commit {error.cmd[-1]}", file=sys.stderr)
        return 2
    trials = create_trials(arguments)
    if baseline_source is None:
        return int(measure_source(trials, source, arguments)[1])
    baseline, _ = measure_source(trials, baseline_source, arguments)
    candidate, has_crashed = measure_source(trials, source, arguments)
    return int(report_changes(baseline, candidate) or has_crashed)


if __name__ == "__main__":
    sys.exit(main())
