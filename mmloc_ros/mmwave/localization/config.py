"""Tuning constants of global localization."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GlobalLocalizerConfig:
    """The grid search, the refinement of its hypotheses, and their posterior."""

    heading_count: int = 60
    quantization_std_rad: float = 0.09
    """Added to the angle noise in the grid search, for the size of a cell and a heading bin."""
    max_table_count: int = 64
    """Bounds the memory of the cached likelihood tables."""
    label_weight: float = 10
    """Of an anchor whose label equals the detection's."""
    weaker_direct_weight: float = 0.1
    """Of a physical anchor, for a detection that is not its access point's strongest."""
    min_clutter_density: float = 0.08
    """Per radian; bounds the score of a single detection."""
    suppression_radius_cells: int = 2
    proposal_count: int = 8
    proposal_std: tuple[float, float, float] = (0.5, 0.5, 0.07)
    """The error (m, m, rad) of a proposal."""

    trial_angle_stds_deg: tuple[float, ...] = (11.0, 2.5, 1.0, 0.25)
    """An uncalibrated receiver's hypotheses are also refined at these noise levels."""
    single_path_clutter_rate: float = 0.003
    """If every access point has one path, almost none of them is clutter."""
    resection_detection_count: int = 6
    """Three-point resection combines this many of the strongest detections."""
    max_triple_count: int = 30_000
    max_resection_count: int = 1500
    min_resection_prior: float = 1e-3

    iteration_count: int = 4
    weak_prior_std: tuple[float, float, float] = (6.0, 6.0, 2.0)
    """Bounds unobservable directions (m, m, rad) to the size of a room and a full rotation."""
    odometry_drift_rad2_per_m: float = 2e-4
    """The variance that each metre of odometry adds to an earlier snapshot's bearings."""
    min_match_probability: float = 0.4
    duplicate_gate: float = 1.5
    """The squared Mahalanobis distance within which two hypotheses are duplicates."""
    min_merge_radius_m: float = 1.5
    """Hypotheses this close to the best one contribute to the merged mean."""

    sampled_hypothesis_count: int = 3
    max_log_evidence_gap: float = 5
    """Hypotheses further below the best one are not sampled."""
    sample_pair_count: int = 40
    """Antithetic pairs of importance samples per hypothesis."""
    sample_std_scale: float = 1.25
    """The proposal distribution must be wider than the posterior."""
    kernel_covariance_fraction: float = 0.1
    """Of the best hypothesis's covariance, which is added to each sample."""


CONFIG = GlobalLocalizerConfig()
