"""Each feature through Python and through the command, on a short and a long input.

Times are processor time on one core. A command's time includes starting Python and its imports.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from _timing import measure_command, measure_cpu_time, print_header, print_row

from mmloc_ros.core.settings import Settings
from mmloc_ros.io.model_file import load_model, save_model
from mmloc_ros.io.poses import read_poses, write_poses
from mmloc_ros.io.recordings import open_recording, write_recording
from mmloc_ros.io.site_file import format_site, load_site
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.offline import localize, train
from mmloc_ros.report.metrics import compare
from mmloc_ros.report.occupancy import build_occupancy_grid
from mmloc_ros.report.summaries import summarize_path
from mmloc_ros.sim.rooms import random_room
from mmloc_ros.sim.world import SimSettings, simulate

ROOM_SEED = 9041
"""Of a room that no parameter was tuned on."""


def time_recording_commands(root: Path, duration_s: float) -> None:
    """Time each command on one recording of raw spectra with odometry."""
    directory = root / f"{duration_s:g}"
    site = root / "site.yaml"
    bag = directory / "bag"
    csv_directory = directory / "csv"
    model = directory / "model"
    poses = directory / "poses.csv"
    print_header(
        f"{duration_s:g} s of raw spectra", "Python", "command", "real time", "peak memory"
    )

    def run_simulation() -> None:
        write_recording(simulate(load_site(site), SimSettings(), duration_s), directory / "bag2")

    def create_conversion(source: Path, name: str, output_format: str) -> Callable[[], None]:
        return lambda: write_recording(open_recording(source), directory / name, output_format)

    def create_localization(
        source: Path, mode: str = "live", model_path: Path | None = None
    ) -> Callable[[], int]:
        def run() -> int:
            initial_model = None if model_path is None else load_model(model_path)
            return write_poses(
                localize(open_recording(source), initial_model, Settings(), mode), poses
            )

        return run

    def create_training(method: str) -> Callable[[], None]:
        return lambda: save_model(train([open_recording(bag)], Settings(method=method)), model)

    def run_evaluation() -> object:
        return compare(read_poses(poses), open_recording(bag, measurements=False).truth).summary()

    def time_api_and_command(name: str, api_call: Callable[[], object], line: str) -> None:
        python_s, _ = measure_cpu_time(api_call)
        cost = measure_command(line, directory)
        speed = f"{duration_s / cost.cpu_s:,.0f}x"
        print_row(name, f"{python_s:.2f} s", f"{cost.cpu_s:.2f} s", speed, f"{cost.peak_mb:.0f} MB")

    base = "localize bag --out poses.csv"
    model_option = "--model model"
    time_api_and_command(
        "simulate", run_simulation, f"simulate ../site.yaml --duration {duration_s} --out bag"
    )
    time_api_and_command(
        "convert to CSV", create_conversion(bag, "csv2", "csv"), "convert bag --out csv"
    )
    time_api_and_command(
        "convert to a bag",
        create_conversion(csv_directory, "bag3", "bag"),
        "convert csv --out bag4",
    )
    time_api_and_command("info, a bag", lambda: summarize_path(bag), "info bag")
    time_api_and_command(
        "info, CSV (reads it all)", lambda: summarize_path(csv_directory), "info csv"
    )
    time_api_and_command(
        "train, the map alone", create_training("jade"), "train bag --method jade --out model"
    )
    time_api_and_command("train", create_training("auto"), "train bag --out model")
    time_api_and_command(
        "localize with a model", create_localization(bag, "live", model), f"{base} {model_option}"
    )
    time_api_and_command(
        "the same, --snapshot",
        create_localization(bag, "snapshot", model),
        f"{base} {model_option} --snapshot",
    )
    time_api_and_command(
        "localize --smooth", create_localization(bag, "smooth"), f"{base} --smooth"
    )
    time_api_and_command("localize, mapping and training", create_localization(bag), base)
    time_api_and_command("evaluate", run_evaluation, "evaluate poses.csv bag")
    print(f"\nMedian error of the last localize: {run_evaluation()['median_m']:.3f} m")


def time_fixed_cost_operations(root: Path, directory: Path) -> None:
    """Time the operations that do not depend on a recording's length."""
    model = load_model(directory / "model")
    print_header("work", "time")
    for line in "--help", "info model", "info bag", "map model --out map.yaml", "plan ../site.yaml":
        print_row(f"`mmloc {line}`", f"{measure_command(line, directory, repeats=3).cpu_s:.2f} s")
    for name, function in (
        ("save a model", lambda: save_model(model, root / "copy")),
        ("load a model", lambda: load_model(root / "copy")),
        ("an occupancy grid", lambda: build_occupancy_grid(model)),
    ):
        print_row(name, f"{1e3 * measure_cpu_time(function, repeats=3)[0]:.0f} ms")

    recording = simulate(load_site(root / "site.yaml"), SimSettings(), duration_s=120, seed=1)
    for name, own_fixes in (
        ("one snapshot in the net phase, spectra to pose", False),
        ("the same with the net's and JADE's own fixes", True),
    ):
        localizer = Localizer(recording.site, Settings(), recording.mounts)
        localizer.load(model)
        steps_ms = []
        snapshots = assemble_snapshots(list(recording.measurements))
        while True:
            start_s = time.process_time()
            if (snapshot := next(snapshots, None)) is None:
                break
            localizer.step(snapshot, own_fixes)
            if localizer.phase == "net":
                steps_ms.append(1e3 * (time.process_time() - start_s))
        median, p99 = np.percentile(steps_ms, [50, 99])
        print_row(name, f"{median:.2f} ms; p99 {p99:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("durations", nargs="*", type=float, default=[180, 1800], metavar="S")
    durations_s = parser.parse_args().durations
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        (root / "site.yaml").write_text(format_site(random_room(np.random.default_rng(ROOM_SEED))))
        for duration_s in durations_s:
            time_recording_commands(root, duration_s)
        time_fixed_cost_operations(root, root / f"{durations_s[-1]:g}")


if __name__ == "__main__":
    main()
