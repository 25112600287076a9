"""Tuning constants of the optical channel model, estimators, calibration and training.

A cost is a sum of squared residuals in units of the noise, that is, a chi-squared statistic.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class CirModelConfig:
    """The response table and the noise model."""

    max_range_m: float = 12.0
    """Of the table from the photodiodes: a 50 ns window ends at a path length of 15 m."""
    max_table_size: int = 3_200_000
    """Values. It bounds the memory (7 MB) and the build time; a large site gets a coarser grid."""
    min_spacing_m: float = 0.1
    max_spacing_m: float = 0.9
    max_wall_group_count: int = 12
    search_values_per_node: int = 100
    """The grid search's memory for each photodiode, which also bounds a table without walls."""
    basis_tolerance: float = 1e-4
    """The smallest relative singular value that the delay basis keeps."""
    table_precision: float = 2e-4
    """The table's error as a fraction of the peak, and so a lower bound on the noise."""
    noise_subspace_tolerance: float = 3e-4
    """Singular vectors of the pulse shapes below this relative singular value hold only noise."""

    stray_spacing: float = 0.35
    """Stray light is modelled as pulses of random amplitude, this many pulse spreads apart."""
    stray_onset: float = -0.25
    """In pulse spreads after the estimated direct path. The full level follows one spread later."""
    stray_amplitude: float = 0.1
    """A fraction of the peak that covers first and second reflections next to a white wall."""
    max_stray_pulse_count: int = 400


@dataclass(frozen=True)
class OpticalEstimationConfig:
    """The search for positions, the tests that accept a fix, and the fallbacks."""

    start_count: int = 12
    single_photodiode_start_count: int = 32
    """With one photodiode, the positions that fit form a ring."""
    start_block_size: int = 3
    """Each square of this many nodes a side gives at most one start, which spreads the starts."""
    max_edge_node_spacing: float = 0.6
    """Of the leading-edge search, in standard deviations of the pulse's length."""
    max_iteration_count: int = 8
    damping_per_m2: float = 1.0
    """A prior of 1 m about each iterate keeps a step finite in an unobservable direction."""
    converged_cost_decrease: float = 1.0
    """A step with a smaller predicted decrease is within the fix's standard deviation."""
    converged_relative_decrease: float = 0.002
    converged_step_spacings: float = 0.15
    """The response is linear over this fraction of the table's spacing."""
    max_step_spacings: float = 3.0
    pruning_cost_factor: float = 3.0
    pruning_cost_margin: float = 60.0
    """A start is abandoned if its predicted cost exceeds factor * best cost + margin."""
    distinct_minimum_distance_m: float = 0.1

    residual_test_sigmas: float = 4.0
    """A fix is rejected if its cost is this many standard deviations above the chi-squared mean."""
    multipath_cost_margin: float = 15.0
    """Added to that limit for the multipath model."""
    max_fix_std_m: float = 0.5
    """Beyond this the likelihood is an arc, which no ellipse describes."""
    arc_radius_m: float = 1.0
    """A long ellipse approximates an arc of about this radius, and is inflated to contain it."""
    max_hypothesis_count: int = 5
    hypothesis_cost_margin: float = 24.0
    """Minima within this cost of the best are hypotheses."""
    distinct_hypothesis_chi2: float = 4.0
    absorbed_error_ratio: float = 0.5
    """Model error absorbed by the position, relative to that which shows in the residual."""
    max_excluded_candidate_count: int = 4
    """Fault exclusion tries to leave out each of this many of the brightest photodiodes."""
    noise_window_size: int = 9
    """CIRs: enough for a stable median of their noise, and few enough to follow ambient light."""
    gain_change_cost_decrease: float = 12.0
    """The gains have changed if freeing them lowers the cost by this much."""
    gain_change_std: float = 0.25
    """Of the log gain, for an emitter or photodiode that has dimmed since calibration."""

    consistency_chi2: float = 25.0
    """The squared Mahalanobis distance within which two estimates are consistent."""
    pruning_log_weight: float = 8.0
    """A hypothesis whose log weight is this far below the best is dropped."""
    prior_distance_m: float = 0.3
    """A fix within this distance of the prior position confirms it."""
    min_floor_probability: float = 0.1
    """A mirror solution has half the weight; one with far less is a poor fit that lies inside."""
    uncalibrated_covariance_scale: float = 9.0
    """Shelves that the site omits are absorbed by the reflectivities, and triple a fix's error."""
    shadowed_covariance_scale: float = 4.0
    """A range's variance grows by this factor if a shadow removes half of the direct path."""

    uncalibrated_strength_error: float = 0.4
    """The relative error of a DC strength without calibration: what white walls add to it."""
    trilateration_iteration_count: int = 10
    max_trilateration_std_m: float = 2.0


@dataclass(frozen=True)
class OpticalCalibrationConfig:
    """The calibration's prior, its fit and its validation."""

    reflectivity_stds: tuple[float, float] = (0.1, 0.15)
    """This and the next three: the site's common error, then each wall's or photodiode's own."""
    log_gain_stds: tuple[float, float] = (0.15, 0.08)
    time_offset_stds_s: tuple[float, float] = (0.5e-9, 0.2e-9)
    cosine_exponent_stds: tuple[float, float] = (0.5, 0.5)

    min_sample_count: int = 10
    fit_sample_count: int = 300
    validation_sample_count: int = 120
    scan_sample_count: int = 40
    scan_node_count: int = 600
    max_time_offset_s: float = 12e-9
    max_gain: float = 1e15

    annealing_round_count: int = 5
    iterations_per_round: int = 4
    initial_noise_fraction: float = 0.03
    """Of the signal. Overstating the noise at first flattens false minima."""
    annealing_factor: float = 4.0
    label_correlation_time_s: float = 10.0
    """A tracker's errors persist for about this long, so its labels in that time count as one."""
    min_label_std_m: float = 1e-3
    max_position_step_m: float = 0.2

    min_explained_fraction: float = 0.6
    """Of the samples, that must pass the residual test."""
    complete_explained_fraction: float = 0.95
    incomplete_covariance_scale: float = 25.0
    """What corrupts some CIRs biases the others by millimetres, which only exact labels reveal."""
    min_unambiguous_fraction: float = 0.2
    """Without labels, this fraction of samples must be unambiguous to calibrate the walls."""
    labelled_model_error_fraction: float = 0.01
    """A slightly wrong room can move a fix by decimetres, so only exact labels allow this much."""
    max_covariance_scale: float = 12.0
    """A model that needs more inflation to cover exact labels does not describe the room."""
    noise_bound_margin: float = 1.15
    """The bound on the noise is a median, and is itself uncertain by about this factor."""
    independent_edge_count: int = 20
    """Stray light is systematic, so any number of leading edges counts as at most this many."""
    label_margin_m: float = 0.2
    """Added to inexact labels' standard deviation, which may be understated."""
    relabel_cost_margin: float = 10.0
    """A fix replaces a label only if every other position costs this much more."""

    min_ranging_label_count: int = 5
    ranging_iteration_count: int = 5


@dataclass(frozen=True)
class OpticalTrainingConfig:
    """The sample buffer, the nets' novelty detector and the validation of a new model."""

    exact_label_std_m: float = 0.005
    """A label with a smaller total standard deviation counts as ground truth."""
    max_live_sample_count: int = 2000
    max_live_value_count: int = 250_000
    """Enough to calibrate, and small enough to send to a trainer every few seconds."""
    max_exact_sample_count: int = 20_000
    max_exact_value_count: int = 5_000_000
    min_buffer_capacity: int = 200
    recent_sample_count: int = 20
    cell_size_m: float = 0.25
    log_strength_bin_width: float = 0.2
    min_relative_strength: float = 0.02
    """Photodiodes below this fraction of the brightest share one bin."""

    min_net_sample_count: int = 30
    max_kernel_count: int = 300
    kernel_width_factor: float = 2.0
    """Relative to the largest distance from a sample to its nearest kernel centre."""
    compression_fraction: float = 0.1
    """Inputs are compared logarithmically above this fraction of a typical peak, linearly below."""
    max_novelty: float = 3.0
    """The largest reconstruction error accepted, relative to its 95% quantile in training."""

    missing_fix_std_m: float = 1.0
    """In validation, a missing fix scores as a fix with this standard deviation."""
    wrong_fix_std_m: float = 10.0
    global_search_interval: int = 3
    """Every nth validation sample is searched for globally, the others from their labels."""
    log_std_tolerance: float = 0.25
    """A newer model covers more floor, so it is accepted unless it scores this much worse."""


CIR_MODEL = CirModelConfig()
ESTIMATION = OpticalEstimationConfig()
CALIBRATION = OpticalCalibrationConfig()
TRAINING = OpticalTrainingConfig()
