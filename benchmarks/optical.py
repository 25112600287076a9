"""The optical estimators' accuracy and speed, through the pipeline that the commands use.

    python benchmarks/optical.py [SEED] [--runs N] [--only accuracy|mismatch|shared|speed]

Each run has its own walls, whose reflectivities differ from the site's by up to 0.2.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
from _timing import SHARED, measure_cpu_time, print_header, print_row
from threadpoolctl import threadpool_limits

from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.io.recordings import open_recording
from mmloc_ros.optical.localizer import OpticalLocalizer
from mmloc_ros.optical.model import train_optical_model
from mmloc_ros.optical.response_table import ResponseTable
from mmloc_ros.pipeline.offline import localize, train
from mmloc_ros.report.metrics import compare
from mmloc_ros.sim.free_space import sample_free_points
from mmloc_ros.sim.optical_sensor import OpticalSensor
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, simulate

BOX = named_site("optical")
SINGLE_PHOTODIODE = replace(BOX, photodiodes={"pd1": np.array([0.9, 1.8])})
MOVED = replace(
    BOX, photodiodes={name: xy + np.array([0.2, 0.1]) for name, xy in BOX.photodiodes.items()}
)
COLUMNS = ("RMSE (cm)", "worst run", "median (cm)", "poses", "in 95% ellipse", "training (s)")


def simulate_scattered(site, count, seed, room_seed, **options):
    """Simulate labelled CIRs, uniform to 0.2 m from the walls, with 5 cm wall elements."""
    rng = np.random.default_rng(seed)
    sensor = OpticalSensor(site, rng, room_rng=np.random.default_rng(room_seed), **options)
    time_s, xy = np.arange(count) / 10, sample_free_points(site, count, rng)
    truth = Trajectory(time_s, np.column_stack([xy, np.zeros(count)]))
    return Recording("scattered", sensor.measure(time_s, xy), (0, time_s[-1]), site, truth=truth)


def evaluate_run(recording, model=None, method="auto", mode="live", after_s=0.0):
    """Return the errors of one run, and the fraction of its snapshots that gave a pose."""
    estimates = list(localize(recording, model, Settings(method=method), mode))
    time_s = recording.truth.time_s
    start_s = time_s[0] + after_s
    estimates = [item for item in estimates if item.time_s >= start_s]
    return compare(estimates, recording.truth), len(estimates) / (time_s >= start_s).sum()


def run_snapshots(seed, label_count, method="auto", assumed_site=BOX, **options):
    training = replace(
        simulate_scattered(BOX, label_count, [seed, 0], seed, **options), site=assumed_site
    )
    training_s, model = measure_cpu_time(
        lambda: train([training], Settings(method=method), "truth")
    )
    test_recording = replace(
        simulate_scattered(BOX, 1000, [seed, 1], seed, **options), site=assumed_site
    )
    return *evaluate_run(test_recording, model, method, "snapshot"), training_s


def run_single_photodiode(seed):
    training = simulate_scattered(SINGLE_PHOTODIODE, 300, [seed, 0], seed)
    training_s, model = measure_cpu_time(lambda: train([training], labels="truth"))
    return *evaluate_run(
        simulate(SINGLE_PHOTODIODE, SimSettings(room_seed=seed), 120, seed), model
    ), training_s


def run_unlabelled(seed, site, after_s=180, **options):
    drive = simulate(site, SimSettings(room_seed=seed, **options), after_s + 60, seed)
    return *evaluate_run(drive, after_s=after_s), np.nan


def print_case(name, runs):
    errors, availabilities, times_s = zip(*runs, strict=True)
    summaries = [item.summary() for item in errors]
    pooled_cm = 100 * np.concatenate([item.distance_m for item in errors])
    print_row(
        name,
        f"{np.sqrt(np.mean(pooled_cm**2)):.2f}",
        f"{100 * max(item['rmse_m'] for item in summaries):.2f}",
        f"{np.median(pooled_cm):.2f}",
        f"{np.mean(availabilities):.1%}",
        f"{np.mean([item['in_95_ellipse'] for item in summaries]):.0%}",
        f"{max(times_s):.0f}".replace("nan", ""),
    )


def print_table(cases, seeds):
    print_header("case", *COLUMNS)
    for name, case in cases.items():
        print_case(name, [case(seed) for seed in seeds])


def report_accuracy(seeds):
    office = named_site("office")
    cases = {
        "`optical-net`, 8,000 true labels, no site": lambda seed: run_snapshots(
            seed, 8000, "optical-net", Site()
        ),
        "`auto --snapshot`, 300 true labels": lambda seed: run_snapshots(seed, 300),
        "the same at 50 Msps": lambda seed: run_snapshots(seed, 300, sampling_rate_hz=50e6),
        "1 photodiode, 300 true labels, tracked with odometry": run_single_photodiode,
        "both sensors, no true label, live, after 180 s": lambda seed: run_unlabelled(
            seed, office, survey="plan"
        ),
        "the same with no floor plan": lambda seed: run_unlabelled(seed, office),
        "light alone, no label at all, live, after 60 s": lambda seed: run_unlabelled(
            seed, BOX, 60
        ),
    }
    print_table(cases, seeds)


def report_mismatch(seeds):
    second, office = {"second_bounces": True}, named_site("office")
    cases = {
        "second bounces: `optical-net`, 8,000": lambda seed: run_snapshots(
            seed, 8000, "optical-net", **second
        ),
        "second bounces: `auto --snapshot`, 300": lambda seed: run_snapshots(seed, 300, **second),
        "the same at 50 Msps": lambda seed: run_snapshots(
            seed, 300, sampling_rate_hz=50e6, **second
        ),
        "second bounces: both sensors, live": lambda seed: run_unlabelled(
            seed, office, survey="plan", **second
        ),
        "three shelves: `auto --snapshot`, 300": lambda seed: run_snapshots(seed, 300, furniture=3),
        "photodiodes 22 cm off: the same": lambda seed: run_snapshots(
            seed, 300, assumed_site=MOVED
        ),
    }
    print_table(cases, seeds)


def run_leave_one_out(recording, method):
    cirs = list(recording.measurements)
    settings = Settings(method=method)
    estimates = []
    for cir in cirs:
        others = replace(recording, measurements=[other for other in cirs if other is not cir])
        model = train([others], settings, "truth")
        estimates += localize(replace(recording, measurements=[cir]), model, settings, "snapshot")
    return compare(estimates, recording.truth).distance_m


def report_recordings(_):
    if not (SHARED / "recordings").is_dir():
        print(f"\nSkipped box_cir and wuhan_rss: {SHARED} is absent.")
        return
    box = open_recording(SHARED / "recordings" / "box_cir")
    print_header("box_cir, no label", *COLUMNS)
    print_case("live", [(*evaluate_run(box), np.nan)])
    print_case("live, after 20 s", [(*evaluate_run(box, after_s=20), np.nan)])
    print_case("`--snapshot`, the site alone", [(*evaluate_run(box, mode="snapshot"), np.nan)])
    training_s, model = measure_cpu_time(lambda: train([box]))
    print_case(
        "`--snapshot`, self-calibrated", [(*evaluate_run(box, model, mode="snapshot"), training_s)]
    )

    wuhan = open_recording(SHARED / "recordings" / "wuhan_rss")
    print_header("wuhan_rss, each point left out", "median (m)", "90% (m)", "poses")
    for method in ("trilateration", "rss-net", "optical-ml"):
        errors_m = run_leave_one_out(wuhan, method)
        median_m, p90_m = np.quantile(errors_m, [0.5, 0.9])
        print_row(
            f"`{method}`",
            f"{median_m:.3f}",
            f"{p90_m:.3f}",
            f"{len(errors_m)} of {len(wuhan.truth.time_s)}",
        )


def measure_speed(site, rng):
    sensor, xy = OpticalSensor(site, rng, element_m=0.1), sample_free_points(site, 1800, rng)
    simulation_s, cirs = measure_cpu_time(lambda: sensor.measure(np.arange(len(xy)) / 10, xy))
    table_s, _ = measure_cpu_time(lambda: ResponseTable(site))
    localizer = OpticalLocalizer(site)
    for cir, label in zip(cirs, rng.normal(xy, 0.1), strict=True):
        localizer.add_sample(cir, label, 0.01 * np.eye(2))
    training_s, model = measure_cpu_time(
        lambda: train_optical_model(site, localizer.get_samples(), rng), repeats=2
    )
    localizer.set_model(model)
    fixes_ms = [
        1e3 * measure_cpu_time(partial(localizer.estimate_position, cir))[0] for cir in cirs[:1000]
    ]
    cells = (table_s, training_s, *np.quantile(fixes_ms, [0.5, 0.99]))
    return f"{len(xy) / simulation_s:,.0f}", *(f"{cell:.2f}" for cell in cells)


def report_speed(seeds):
    print_header(
        "site", "CIRs simulated a second", "table (s)", "live training (s)", "fix (ms)", "99%"
    )
    for name in ("optical", "lroom"):
        print_row(f"`{name}`", *measure_speed(named_site(name), np.random.default_rng(seeds[0])))


if __name__ == "__main__":
    parts = {
        "accuracy": report_accuracy,
        "mismatch": report_mismatch,
        "shared": report_recordings,
        "speed": report_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int, nargs="?", default=700)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for part in [parts[arguments.only]] if arguments.only else parts.values():
            part(range(arguments.seed, arguments.seed + arguments.runs))
