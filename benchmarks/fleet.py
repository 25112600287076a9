"""Model accuracy against driving time for one and three robots, and the trainer's CPU time."""

import numpy as np
from _accuracy import simulate_recording
from _timing import measure_cpu_time, print_header, print_row

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import Settings
from mmloc_ros.pipeline.model import Model, Samples
from mmloc_ros.pipeline.offline import localize, train
from mmloc_ros.pipeline.trainer import Trainer
from mmloc_ros.report.metrics import compare
from mmloc_ros.sim.sites import named_site

SITE = named_site("lroom")
ROOM_SEED = 2000
DURATIONS_S = (20, 40, 80)
FLEET_COUNT = 3


def collect_samples(seed: int, duration_s: float) -> Samples:
    _, recording = simulate_recording(seed, SITE, duration_s, room_seed=ROOM_SEED)
    return Samples(f"robot{seed}", train([recording], Settings(method="jade")))


def train_fleet_model(fleet: list[Samples], method: str = "auto") -> Model | None:
    trainer = Trainer(Settings(method))
    for samples in fleet:
        trainer.add(samples)
    return trainer.train()


def compute_fraction_under_1m(model: Model | None) -> float:
    """The fraction of random positions in the room at which the net's error is under 1 m."""
    _, test = simulate_recording(ROOM_SEED - 1, SITE, 50, motion="scattered", room_seed=ROOM_SEED)
    try:
        errors = compare(localize(test, model, Settings("net"), "snapshot"), test.truth)
    except InputError:
        return 0.0
    return float((errors.distance_m < 1).sum() / len(test.truth.time_s))


def main() -> None:
    print(f"The net's fixes under 1 m in the whole L-shaped room; means of {FLEET_COUNT} fleets.")
    print_header("each robot has driven", "1 robot", "3 robots")
    for duration_s in DURATIONS_S:
        fractions = []
        for first_seed in range(ROOM_SEED, ROOM_SEED + 3 * FLEET_COUNT, 3):
            fleet = [collect_samples(first_seed + robot, duration_s) for robot in range(3)]
            fractions.append(
                [
                    compute_fraction_under_1m(train_fleet_model(robots))
                    for robots in (fleet[:1], fleet)
                ]
            )
        print_row(
            f"{duration_s} s", *(f"{fraction:.0%}" for fraction in np.mean(fractions, axis=0))
        )

    fleet = [collect_samples(ROOM_SEED + robot, 60) for robot in range(30)]
    print_header("robots, 60 s each", "merging the maps", "with training", "fixes under 1 m")
    for size in (3, 30):
        merging_s, _ = measure_cpu_time(lambda size=size: train_fleet_model(fleet[:size], "jade"))
        total_s, model = measure_cpu_time(lambda size=size: train_fleet_model(fleet[:size]))
        print_row(
            size,
            f"{merging_s:.1f} s",
            f"{total_s:.1f} s",
            f"{compute_fraction_under_1m(model):.0%}",
        )


if __name__ == "__main__":
    main()
