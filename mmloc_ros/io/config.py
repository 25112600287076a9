"""The thresholds of the file and message readers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReaderConfig:
    """Tolerances for bags and tf, and the evidence needed to reject a file as ambiguous."""

    max_tilt_deg: float = 10.0
    """This tilt of a sensor changes an azimuth by up to 0.44 degrees; more is not planar."""

    constant_link_timeout_s: float = 2.0
    """A link on /tf that has never changed is valid this long after its stamp, so that a fixed
    joint which is published slowly does not delay the odometry."""

    tf_preview_s: float = 10.0
    """The initial part of a bag's /tf that defines the robot's frames; tf2's cache is as long."""

    mount_tolerance_m: float = 0.05
    """A recording has one mount for each sensor, from which /tf may deviate by this distance."""

    mount_tolerance_deg: float = 1.0
    """As `mount_tolerance_m`, for the yaw."""

    reorder_window_s: float = 2.0
    """Messages that were logged this late are sorted by stamp. A longer step is a clock jump."""

    max_reorder_count: int = 5_000
    """Bounds the memory of the reordering buffer when stamps do not advance."""

    zero_stamp_count: int = 200
    """A topic is unstamped if this many initial stamps are zero; a few may be real times."""

    same_path_deg: float = 5.0
    """Successive detections of one path differ by less than this, unless the robot spins."""

    max_neighbour_fraction: float = 0.6
    """Ray-traced multipath reaches 0.45 in one snapshot; five merged snapshots give about 0.7."""

    max_restart_fraction: float = 0.2
    """One snapshot gives about 0; n merged snapshots give up to 1 - 1/n."""

    min_sample_count: int = 10
    """Fewer paths or odometry steps are no evidence of rounded times or of radians."""

    min_beam_count: int = 3
    """Fewer beam azimuths are no evidence of radians."""

    min_azimuth_span_rad: float = 0.5
    """A narrower range of azimuths is as plausible in degrees as in radians."""

    angle_rounding_rad: float = 0.01
    """Allows for pi and 2 pi written with two decimals."""

    min_wrap_fraction: float = 0.95
    """A yaw step above this fraction of 2 pi is a wrap-around, not a rotation."""

    min_course_agreement: float = 0.8
    """Yaws are radians if, read as such, they follow the direction of travel this well (0 to 1)."""

    min_agreement_margin: float = 0.15
    """They must also exceed the agreement in degrees by this, as straight motion fits both."""

    quarter_turn_tolerance_rad: float = 0.003
    """Allows for multiples of pi/2 written with two decimals."""

    min_delay_span_ns: float = 1e-3
    """No impulse response is shorter than a picosecond; such delays are in seconds."""

    max_inferred_period_s: float = 10.0
    """An uptime in a finer unit can have the magnitude of a Unix time, but not its period."""

    max_serial_period_days: float = 1e-4
    """As days this is 8.6 s; as seconds it is faster than any sensor."""

    wall_tolerance_m: float = 0.01
    """A device this close to a site's outline is mounted on the wall, not outside it."""


CONFIG = ReaderConfig()
