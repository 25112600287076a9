"""Table II's 189 settings as one batch, against a plain torch loop over them. One core."""

import time

import numpy as np
import torch
from torch import nn

from mmloc_ros.mmwave.baselines.adoa_net import (
    TABLE_II,
    AngleDifferences,
    build_hyperparameters,
    build_training_config,
    search_paper_net,
)
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.scans import build_detections
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.sim.settings import parse_sim_settings
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import simulate

STEPS = 500
"""For each net on both sides. A full search takes 20 times as many, each at the same cost."""


def train_sequentially(inputs, xy):
    """Each setting's best validation RMSE, with the same scaling, split, batches and epochs."""
    config, size_m = build_training_config(len(xy), STEPS), np.sqrt(xy.var(axis=0).mean())
    order = np.random.default_rng(0).permutation(len(xy))
    inputs, xy = inputs[order], xy[order]
    x = torch.tensor((inputs - inputs.mean(axis=0)) / inputs.std(axis=0), dtype=torch.float32)
    y = torch.tensor((xy - xy.mean(axis=0)) / size_m, dtype=torch.float32)
    validation_count = round(config.validation_fraction * len(x))
    errors_m = []
    for grid_point in TABLE_II:
        hyperparameters = build_hyperparameters(x.shape[1], grid_point)
        layers = []
        for input_count, units in zip(
            (x.shape[1], hyperparameters.hidden_sizes[0]), hyperparameters.hidden_sizes, strict=True
        ):
            layers += [
                nn.Linear(input_count, units),
                nn.ReLU(),
                nn.Dropout(hyperparameters.dropout),
            ]
        net = nn.Sequential(*layers, nn.Linear(hyperparameters.hidden_sizes[1], 2))
        optimizer, best = torch.optim.Adam(net.parameters(), hyperparameters.learning_rate), np.inf
        for _ in range(config.epoch_count):
            net.train()
            for rows in (validation_count + torch.randperm(len(x) - validation_count)).split(
                config.batch_size
            ):
                optimizer.zero_grad()
                (net(x[rows]) - y[rows]).square().sum(dim=1).mean().backward()
                optimizer.step()
            with torch.no_grad():
                best = min(
                    best,
                    float(
                        (net.eval()(x[:validation_count]) - y[:validation_count])
                        .square()
                        .sum(1)
                        .mean()
                    ),
                )
        errors_m.append(size_m * best**0.5)
    return np.array(errors_m)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    recording = simulate(named_site(), parse_sim_settings({"preset": "paper"}), 120, seed=0)
    snapshots = list(assemble_snapshots(recording.measurements))
    detections, xy = build_detections(snapshots, IdentifierRegistry()), recording.truth.poses[:, :2]

    def train_batched(steps):
        return search_paper_net(detections, xy, np.random.default_rng(0), steps=steps)[1]

    train_batched(1)  # torch loads its optimizers on first use.
    runs = {
        "one batch": lambda: train_batched(STEPS),
        "plain torch loop": lambda: train_sequentially(
            AngleDifferences.from_detections(detections)(detections), xy
        ),
    }
    print(f"189 settings, 1,200 samples, about {STEPS} steps each")
    print(f"{'':18}{'CPU time':>10}{'best RMSE':>11}")
    seconds = []
    for name, run in runs.items():
        start_s = time.process_time()
        best_m = run().min()
        seconds.append(time.process_time() - start_s)
        print(f"{name:18}{seconds[-1]:8.2f} s{best_m:9.2f} m")
    print(f"speed-up: {seconds[1] / seconds[0]:.0f}x (target 10x)")


if __name__ == "__main__":
    main()
