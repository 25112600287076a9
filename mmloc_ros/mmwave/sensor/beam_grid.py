"""Cached quantities that depend only on a receiver's beam directions."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.geometry import TAU, wrap_angle
from mmloc_ros.mmwave.sensor.config import DETECTOR


@dataclass(frozen=True)
class BeamGrid:
    """B beams in increasing azimuth.

    order: the message's columns in that order. group_start (B,): where each beam's group starts
    in `order`, if a fine spectrum is averaged down. previous_index (B,): the cyclic predecessor.
    neighbour_indices (B, B): per beam, all beams by distance. offset_rad (B, B): their angles.
    """

    azimuth_rad: Floats
    order: Ints
    group_start: Ints
    previous_index: Ints
    neighbour_indices: Ints
    offset_rad: Floats
    step_rad: float
    is_full_circle: bool

    def contains_azimuth(self, azimuth_rad: float) -> bool:
        first_rad, last_rad = self.azimuth_rad.item(0), self.azimuth_rad.item(-1)
        return (azimuth_rad - first_rad) % TAU <= last_rad - first_rad


@lru_cache(maxsize=4)
def build_beam_grid(azimuth_bytes: bytes) -> BeamGrid:
    """The grid of a message's float64 azimuths, passed as bytes so that they are hashable."""
    input_rad = np.frombuffer(azimuth_bytes) % TAU
    _, order = np.unique(np.round(input_rad, 6) % round(TAU, 6), return_index=True)
    gaps_rad = np.diff(input_rad[order], append=input_rad[order[0]] + TAU)
    order = np.roll(order, -1 - int(gaps_rad.argmax()))
    azimuth_rad = input_rad[order[0]] + (input_rad[order] - input_rad[order[0]]) % TAU
    group_start = np.arange(0, len(order), math.ceil(len(order) / DETECTOR.max_beam_count))
    group_sizes = np.diff(group_start, append=len(order))
    azimuth_rad = np.add.reduceat(azimuth_rad, group_start) / group_sizes
    offset_rad = wrap_angle(azimuth_rad - azimuth_rad[:, None])
    neighbour_indices = np.abs(offset_rad).argsort(axis=1)
    return BeamGrid(
        azimuth_rad,
        order,
        group_start,
        previous_index=np.roll(np.arange(len(azimuth_rad)), 1),
        neighbour_indices=neighbour_indices,
        offset_rad=np.take_along_axis(offset_rad, neighbour_indices, axis=1),
        step_rad=float(np.median(gaps_rad) * group_sizes[0]),
        is_full_circle=bool(gaps_rad.max() < DETECTOR.max_circle_gap_steps * np.median(gaps_rad)),
    )


@lru_cache(maxsize=6)
def build_parabola_fit(azimuth_bytes: bytes, window_steps: float) -> tuple[Ints, Floats, float]:
    """The linear operator of a local parabola fit with a Gaussian window, at each beam.

    Returns the neighbour indices (W, B), their weights (3, W, B) for the level, slope and negative
    curvature, and the noise gain of the level.
    """
    grid = build_beam_grid(azimuth_bytes)
    order, offset_rad = grid.neighbour_indices, grid.offset_rad
    window_rad = np.maximum(window_steps * grid.step_rad, 0.45 * np.abs(offset_rad[:, 2:3]))
    is_in_window = np.abs(offset_rad) < 4 * window_rad
    neighbour_count = is_in_window.sum(axis=1).max()
    offset_rad = offset_rad[:, :neighbour_count]
    weight = np.where(
        is_in_window[:, :neighbour_count], np.exp(-0.5 * (offset_rad / window_rad) ** 2), 0.0
    )
    basis = np.stack([np.ones_like(offset_rad), offset_rad, -(offset_rad**2) / 2], axis=1)
    weighted = basis * weight[:, None]
    fit_weights = np.linalg.solve(weighted @ basis.transpose(0, 2, 1), weighted)
    noise_gain = float(np.median(np.linalg.norm(fit_weights[:, 0], axis=1)))
    return order[:, :neighbour_count].T.copy(), fit_weights.transpose(1, 2, 0).copy(), noise_gain
