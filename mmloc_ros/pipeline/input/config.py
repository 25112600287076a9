"""Thresholds of input validation and time synchronization."""

from dataclasses import dataclass

SAME_TIME_S = 1e-5
"""Stamps this close are equal: a float of the Unix epoch resolves only 0.2 microseconds."""


@dataclass(frozen=True)
class InputConfig:
    """Thresholds of the `Assembler` and of its buffers."""

    # Stamps.
    max_lateness_s: float = 1.0
    """A message at most this old is late. An older one may be the start of a clock jump."""
    max_gap_s: float = 5.0
    """A longer gap in a sensor that was faster, and in the odometry, is a clock jump."""
    clock_jump_timeout_count: float = 4.0
    """A gap must also exceed this many of the stream's timeouts to be a clock jump."""
    clock_jump_message_count: int = 3
    """This many consecutive messages with increasing stamps confirm a clock jump."""
    max_consecutive_late_count: int = 20
    """After this many consecutive late messages, it was the newest stamp that was wrong."""
    dropout_period_count: float = 2.5
    """A step of up to this many periods is one lost message, and needs no confirmation."""
    isolation_period_count: float = 10.0
    """A stamp this many periods from its only neighbour is isolated."""
    max_held_count: int = 16
    """For each source; bounds the memory of a stream whose stamps never form an increasing run."""

    # Synchronization.
    min_timeout_s: float = 0.5
    """A stream has stopped after `dropout_period_count` periods, but no sooner than this."""
    jitter_s: float = 1e-3
    """A stamp may precede the one that the stream's shortest period predicts by this much."""
    max_odometry_age_s: float = 0.11
    """Odometry is extrapolated this far without waiting: 1 cm of error at 1 m/s^2."""
    max_odometry_lag_s: float = 2.5
    """Odometry that keeps arriving is awaited up to this lag, above the largest clock offset."""
    max_cycle_s: float = 0.095
    """mmWave messages within this of the first form one snapshot: just under a 10 Hz cycle."""
    max_report_age_s: float = 0.35
    """A late mmWave message joins the next snapshot, unless it precedes the last by more."""
    max_pending_count: int = 256
    """Bounds the memory of snapshots that wait for a message."""

    # Odometry.
    history_s: float = 10.0
    """The duration that is buffered, as in tf2's cache."""
    max_extrapolation_step_count: float = 1.5
    max_extrapolation_s: float = 0.1
    """There is no pose at a time that is past both this and `max_extrapolation_step_count`."""
    max_speed_m_s: float = 5.0
    """The speed that is assumed until the robot's own is known."""
    speed_decay: float = 0.9
    """The factor by which the estimate of the peak speed decays with each message."""
    speed_margin_m_s: float = 1.0
    """The robot may reach twice its recent peak speed plus this between two messages."""
    reset_distance_m: float = 0.3
    """A step this much longer than the robot's speed explains is an odometry reset."""
    max_pose_magnitude: float = 1e9
    """A pose with a larger sum of |x|, |y| and |yaw| is invalid."""

    # Measured values.
    max_power_db: float = 1000.0
    """No receiver spans this range: a power beyond it means 'no signal' or is invalid."""
    min_valid_beam_fraction: float = 0.5
    """A spectrum with no more valid beams than this is dropped instead of interpolated."""
    max_current_a: float = 1e12
    """A photodiode with a larger sample is invalid."""


CONFIG = InputConfig()
