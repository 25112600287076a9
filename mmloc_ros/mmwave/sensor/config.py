"""Tuning constants of the peak detector, and of data association and its sensor model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectorConfig:
    """Thresholds of peak detection. Heights are above the noise floor."""

    min_beam_count: int = 4
    max_beam_count: int = 360
    """Finer spectra are averaged down, which bounds the cost and still resolves any real beam."""
    max_circle_gap_steps: float = 2.5
    """A beam grid with a wider gap is a sector."""
    lobe_depth_db: float = 6.0
    """A lobe's half width is measured this far below its peak."""
    window_fraction: float = 0.28
    """The smoothing window per half width of a lobe; a wider one hides shoulders."""
    max_window_fraction: float = 0.6
    ripple_window_gain: float = 0.1
    """Widens the window until ripple changes the curvature by about an eighth of a lobe's."""
    min_ripple_width_steps: float = 2.5
    """A narrower lobe has too few beams for an estimate of its ripple."""
    reference_height_fraction: float = 0.7
    """Lobes above this fraction of the highest one define the main lobe's curvature."""
    min_curvature_ratio: float = 0.3
    """Relative to the main lobe; a flatter interval is not a lobe."""
    max_curvature_ratio: float = 2.2
    """Relative to the main lobe; a sharper weak peak is a side lobe or a spike."""
    noise_threshold_stds: float = 4.0
    min_height_threshold_db: float = 3.0
    max_height_threshold_db: float = 8.0
    """Where lobes fill a spectrum, its lower quantiles overestimate the noise."""
    dynamic_range_db: float = 50.0
    min_separation_fraction: float = 0.7
    """A peak within this fraction of a half width of a stronger one is part of its lobe."""
    side_lobe_db: float = 11.0
    """A uniform array's first side lobes are 13 dB down; no practical beam has stronger ones."""
    side_lobe_symmetry_db: float = 2.0
    """The maximum height difference within a pair of side lobes."""
    duplicate_azimuth_rad: float = 1e-4
    """A ray tracer repeats an azimuth for floor and ceiling echoes, which adds no information."""


@dataclass(frozen=True)
class AssociationConfig:
    """Parameters of data association, and of the likelihoods of power and labels."""

    chunk_row_count: int = 400
    """Larger batches are split, to bound temporary memory and stay in the processor's cache."""
    min_pair_probability: float = 1e-3
    """A batch that is split omits less probable pairs."""
    gate_stds: float = 4.5
    max_iteration_count: int = 40
    convergence_tolerance: float = 0.003
    """Per detection: the excess of the anchors' marginals over the detections' marginals."""
    clutter_power_std_db: float = 9.0
    power_outlier_fraction: float = 0.08
    """Of detections whose power is uninformative, such as merged or partly blocked paths."""
    same_label_ratio: float = 30.0
    other_label_ratio: float = 1e-3
    strongest_direct_ratio: float = 2.0
    weaker_direct_ratio: float = 0.05
    """Likelihood ratios by rank, for a physical anchor of unknown gain."""
    min_resolution_stds: float = 0.3
    """The bias of a finer resolution, in standard deviations of the angle, is negligible."""
    power_correlation_length: float = 4.0
    """Power errors are correlated over this many snapshots."""
    min_power_range_m: float = 2.0
    """At shorter range, heights and antenna patterns affect the power more than range does."""
    max_power_residual_stds: float = 3
    narrow_field_of_view_deg: float = 210
    """Maps from a 180 degree field of view often have errors of metres; from 240, distortion."""


DETECTOR = DetectorConfig()
ASSOCIATION = AssociationConfig()
