"""mmWave accuracy beside its references: the Cramér-Rao bound, the true map and odometry alone.

Also wall extraction and recovery from kidnapping. regression.py measures all other conditions.

Usage: mmwave_accuracy.py [--rooms 30] [--first-seed 1000] [--method auto] [--cases NAME ...]
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from _accuracy import (
    compute_errors,
    compute_tracking_bound_m,
    extract_odometry,
    score_walls,
    simulate_recording,
)
from _timing import SHARED, print_header, print_row
from joblib import Parallel, delayed

from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.io.recordings import open_recording
from mmloc_ros.pipeline.offline import localize, train
from mmloc_ros.report.bounds import compute_rmse_m
from mmloc_ros.report.metrics import compare
from mmloc_ros.report.mmwave_bound import radio_bound
from mmloc_ros.sim.sites import named_site

Metrics = dict[str, float]
WARMUP_S = 60.0
KIDNAP_S = 120.0
MEDIAN_TO_RMS_RATIO = 0.83
"""The median norm of an isotropic 2D Gaussian, divided by its root mean square."""


def measure_tracking(seed: int, settings: Settings, **sim_values: object) -> Metrics:
    site, recording = simulate_recording(seed, **sim_values)
    errors = compute_errors(recording, settings, after_s=WARMUP_S)
    if errors is None:
        return {"median (m)": np.inf, "availability": 0.0}
    frozen = replace(settings, method="jade", freeze_map=True)
    on_true_map = compute_errors(replace(recording, site=site), frozen, after_s=WARMUP_S)
    metrics = {
        "median (m)": float(np.median(errors.distance_m)),
        "availability": errors.availability,
        "filter on the true map (m)": float(np.median(on_true_map.distance_m)),
    }
    if sim_values.get("odometry", True):
        metrics["Cramér-Rao bound (m)"] = MEDIAN_TO_RMS_RATIO * compute_tracking_bound_m(
            site, recording, **sim_values
        )
    return metrics


def measure_smoothing(seed: int, settings: Settings, **sim_values: object) -> Metrics:
    _, recording = simulate_recording(seed, survey="none", **sim_values)
    errors = compute_errors(recording, settings, "smooth", align="scale")
    odometry = extract_odometry(recording)
    odometry_errors = compare(odometry, recording.truth, "scale")
    true_length_m, odometry_length_m = (
        np.linalg.norm(poses[10:, :2] - poses[:-10, :2], axis=1).sum()
        for poses in (recording.truth.poses, odometry.poses)
    )
    return {
        "median (m)": float(np.median(errors.distance_m)),
        "RMSE over that of odometry alone": errors.summary()["rmse_m"]
        / odometry_errors.summary()["rmse_m"],
        "scale error relative to odometry": abs(
            errors.scale * odometry_length_m / true_length_m - 1
        ),
    }


def measure_kidnap_recovery(seed: int, settings: Settings) -> Metrics:
    _, recording = simulate_recording(seed, duration_s=KIDNAP_S + 20, kidnap_time_s=KIDNAP_S)
    errors = compute_errors(recording, settings, after_s=KIDNAP_S)
    if errors is None:
        return {"recovery to 0.5 m (s)": np.inf}
    last_outlier_s = errors.time_s[errors.distance_m > 0.5].max(initial=-np.inf)
    recovery_s = errors.time_s[errors.time_s > last_outlier_s].min(initial=np.inf)
    return {
        "recovery to 0.5 m (s)": float(recovery_s - KIDNAP_S),
        "poses over 0.5 m off": float((errors.distance_m > 0.5).sum()),
    }


def measure_wall_extraction(seed: int, settings: Settings) -> Metrics:
    site, recording = simulate_recording(seed, duration_s=300)
    model = train([recording], replace(settings, method="jade"))
    recall, precision = score_walls(site.walls, model.atlas.walls)
    return {"wall recall": recall, "wall precision": precision}


def measure_snapshots(seed: int, settings: Settings) -> Metrics:
    site = named_site("lroom")
    _, recording = simulate_recording(seed, site, duration_s=300)
    model = train([recording], settings)
    _, test = simulate_recording(seed + 1, site, duration_s=90, motion="scattered", room_seed=seed)
    errors = compare(localize(test, model, settings, "snapshot"), test.truth)
    distance_m = np.r_[
        errors.distance_m, np.full(len(test.truth.time_s) - len(errors.time_s), np.inf)
    ]
    bound = radio_bound(site, test.truth.poses[:, :2], np.radians(5))
    return {
        "median (m)": float(np.median(distance_m)),
        "fraction under 1 m": float(np.mean(distance_m < 1)),
        "truth in the 95% ellipse": errors.summary()["in_95_ellipse"],
        "Cramér-Rao bound (m)": MEDIAN_TO_RMS_RATIO * float(np.median(compute_rmse_m(bound))),
    }


CASES: dict[str, tuple[Callable[..., Metrics], float]] = {
    "odometry": (measure_tracking, 1),
    "no-survey": (measure_smoothing, 1),
    "no-odometry": (partial(measure_tracking, odometry=False), 1),
    "kidnap": (measure_kidnap_recovery, 1),
    "walls": (measure_wall_extraction, 1),
    "harsh": (partial(measure_smoothing, preset="harsh"), 1),
    "snapshot": (measure_snapshots, 0.2),
}
"""Each case's function, and its number of runs as a fraction of --rooms."""
HIGHER_IS_BETTER = ("wall", "fraction", "availability", "truth in")


def run_simulated_case(name: str, seeds: range, settings: Settings) -> list[list[str]]:
    run, run_fraction = CASES[name]
    seeds = range(seeds[0], seeds[0] + max(round(run_fraction * len(seeds)), 1))
    results = Parallel(n_jobs=-1)(delayed(run)(seed, settings) for seed in seeds)
    rows = []
    for metric in dict.fromkeys(key for result in results for key in result):
        values = np.array([result.get(metric, np.nan) for result in results])
        worst = (np.nanargmin if metric.startswith(HIGHER_IS_BETTER) else np.nanargmax)(values)
        summary = np.nanmedian(values), np.nanmean(values), values[worst]
        rows.append([name, metric, *(f"{value:.3f}" for value in summary), str(seeds[worst])])
    return rows


def run_recorded_cases(settings: Settings) -> list[list[str]]:
    def open_shared_recording(name: str):
        return open_recording(SHARED / "recordings" / name)

    nist = compute_errors(open_shared_recording("nist_lroom"), settings)
    woods = open_shared_recording("lost_in_the_woods")
    is_early = nist.time_s < 120
    unsurveyed = compute_errors(replace(woods, site=Site()), settings, "smooth", align="scale")
    metrics = [
        ("nist_lroom", "poses at times 0 to 119", is_early.sum()),
        ("nist_lroom", "their largest error (m)", nist.distance_m[is_early].max()),
        ("nist_lroom", "poses later, of 80", (~is_early).sum()),
        ("nist_lroom", "their largest error (m)", nist.distance_m[~is_early].max(initial=0)),
        (
            "lost_in_the_woods",
            "smoothed RMSE (m)",
            compute_errors(woods, settings, "smooth").summary()["rmse_m"],
        ),
        ("lost_in_the_woods", "the same with no site, aligned", unsurveyed.summary()["rmse_m"]),
    ]
    return [[name, metric, f"{value:.4g}"] for name, metric, value in metrics]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--method", default="auto")
    parser.add_argument(
        "--cases", nargs="+", choices=[*CASES, "recorded"], default=[*CASES, "recorded"]
    )
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.rooms)
    settings = Settings(arguments.method)
    print_header("case", "metric", "median room", "mean", "worst", "its seed")
    for name in filter(CASES.__contains__, arguments.cases):
        for cells in run_simulated_case(name, seeds, settings):
            print_row(*cells)
    if "recorded" in arguments.cases and (SHARED / "recordings").is_dir():
        print_header("recording", "metric", "value")
        for cells in run_recorded_cases(settings):
            print_row(*cells)
    elif "recorded" in arguments.cases:
        print(f"Skipped the external recordings: there is no {SHARED / 'recordings'}.")


if __name__ == "__main__":
    main()
