"""Tuning constants of the mmWave position net. They apply to training only."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PositionNetConfig:
    """The net's architecture, its training schedule and the generation of its training data."""

    min_channel_fraction: float = 0.003
    """A path that is detected in a smaller fraction of the snapshots gets no channel."""
    max_label_count: int = 256
    clutter_density: float = 0.1
    """Uniform floor of each channel's density, so that one false detection vetoes no cell."""
    max_cell_count: int = 96
    min_samples_per_cell: int = 30
    likelihood_exponent: float = 0.7
    max_independent_detections: int = 16
    """A snapshot's detections share its offset from the cell's centre, so more are downweighted."""
    multipath_detection_count: float = 1.1
    """A channel that averages more detections, when it has any, gets higher skip features."""
    max_skip_order: int = 5
    max_higher_order_skip_count: int = 64
    hidden_sizes: tuple[int, ...] = (96, 48)
    learning_rate: float = 1e-2
    sample_budget: int = 1_200_000
    """Samples times epochs, within `epoch_count_range`."""
    epoch_count_range: tuple[int, int] = (5, 120)
    batch_size: int = 256
    validation_fraction: float = 0.03
    """Small, because the last epoch of an annealed run is the best."""

    augmented_fraction: float = 0.2
    """Of the snapshots, that are added a second time with faults."""
    blockage_probability: float = 0.4
    """That an augmented snapshot loses an access point. The others get missed and false paths."""
    max_fault_rate: float = 0.3
    replacement_factor: float = 0.2
    """The rate of false detections in occupied slots, relative to that in empty ones."""

    min_position_prior: float = 0.2
    """Synthetic poses are drawn only from cells of the map with a higher prior."""
    max_clutter_count: int = 4
    clutter_loss_db: float = 3.0
    default_reflection_loss_db: float = 8.0
    """Of a virtual anchor whose gain is unknown."""


CONFIG = PositionNetConfig()
