"""Sensor data. Times are in seconds from any origin, azimuths from the sensor's x axis."""

from dataclasses import dataclass, field

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError


@dataclass(frozen=True)
class Spectra:
    """One angular spectrum for each access point: power_db is (len(aps), len(azimuth_rad)).

    `panel` names the antenna panel; "" is the receiver at `Mounts.mmwave`.
    """

    time_s: float
    aps: tuple[str, ...]
    azimuth_rad: Floats
    power_db: Floats
    panel: str = ""


@dataclass(frozen=True)
class Paths:
    """Detected paths, with one entry per path in each field.

    An unknown power is NaN. A label identifies one path of its access point over time; "" is no
    label. `panel` is as in `Spectra`.
    """

    time_s: float
    aps: tuple[str, ...]
    azimuth_rad: Floats
    power_db: Floats
    labels: tuple[str, ...]
    panel: str = ""


@dataclass(frozen=True)
class Cir:
    """One impulse response for each photodiode: current_a is (len(photodiodes), len(delay_s))."""

    time_s: float
    photodiodes: tuple[str, ...]
    delay_s: Floats
    current_a: Floats


@dataclass(frozen=True)
class Odometry:
    """The pose (3,) of the base in the odometry frame."""

    time_s: float
    odom_from_base: Floats


Measurement = Spectra | Paths | Cir | Odometry  # Not a `type` alias: isinstance needs it.


type Source = tuple[str, str]
"""An antenna panel and an access point."""


@dataclass(frozen=True)
class RadioReport:
    """One mmWave message of a snapshot.

    `base_motion` (3,) is the base's pose at the message's stamp, in the base frame at the
    snapshot's. It is None where the stamps are equal or there is no odometry.
    """

    measurement: Spectra | Paths
    base_motion: Floats | None = None

    def __post_init__(self) -> None:
        check_type("RadioReport.measurement", self.measurement, Spectra, Paths)


@dataclass(frozen=True)
class Snapshot:
    """The measurements of one cycle of the sensors, at the stamp of the newest.

    `idle_sources` report at their own rate, and were not due in this cycle.

    `segment_index` changes at each clock jump or odometry reset: time and odometry must not be
    differenced across segments. Within a segment, `time_s` strictly increases.
    """

    time_s: float
    reports: tuple[RadioReport, ...] = ()
    cir: Cir | None = None
    odom_from_base: Floats | None = None
    segment_index: int = 0
    idle_sources: frozenset[Source] = frozenset()

    def __post_init__(self) -> None:
        _check_time(self)
        check_type("Snapshot.reports", self.reports, tuple)
        for report in self.reports:
            check_type("each of Snapshot.reports", report, RadioReport)
        if self.cir is not None:
            check_type("Snapshot.cir", self.cir, Cir)
        if self.odom_from_base is not None:
            _check_array(self, "odom_from_base", 3)

    @property
    def access_point_names(self) -> set[str]:
        return {name for report in self.reports for name in report.measurement.aps}


@dataclass(frozen=True)
class Mounts:
    """The extrinsics: the pose (3,) of each sensor in the base frame."""

    mmwave: Floats = field(default_factory=lambda: np.zeros(3))
    optical: Floats = field(default_factory=lambda: np.zeros(3))
    panels: dict[str, Floats] = field(default_factory=dict)

    def get_panel_pose(self, panel: str) -> Floats:
        """The pose (3,) of an antenna panel on the base; `mmwave` if `panels` has none for it."""
        return self.panels.get(panel, self.mmwave)

    def __post_init__(self) -> None:
        _check_array(self, "mmwave", 3)
        _check_array(self, "optical", 3)


def check_type(name: str, value: object, *expected: type) -> None:
    """Raise `InputError` unless `value` is an instance of one of the `expected` types."""
    if not isinstance(value, expected):
        names = " or ".join(kind.__name__ for kind in expected)
        raise InputError(f"{name} must be of type {names}, not {type(value).__name__}")


def check_measurement(measurement: Measurement) -> Measurement:
    """Return `measurement`, or raise `InputError` if it or a field has a wrong type or shape."""
    check_type("a measurement", measurement, Spectra, Paths, Cir, Odometry)
    _check_time(measurement)
    if isinstance(measurement, Odometry):
        _check_array(measurement, "odom_from_base", 3)
    elif isinstance(measurement, Cir):
        sample_count = _check_array(measurement, "delay_s", None)
        row_count = _check_names(measurement, "photodiodes")
        _check_array(measurement, "current_a", row_count, sample_count)
    elif isinstance(measurement, Spectra):
        beam_count = _check_array(measurement, "azimuth_rad", None)
        _check_array(measurement, "power_db", _check_names(measurement, "aps"), beam_count)
    else:
        path_count = _check_names(measurement, "aps")
        _check_array(measurement, "azimuth_rad", path_count)
        _check_array(measurement, "power_db", path_count)
        if (label_count := _check_names(measurement, "labels")) != path_count:
            raise InputError(f"Paths.labels must have length {path_count}, not {label_count}")
    return measurement


def _check_time(owner: Measurement | Snapshot) -> None:
    time_s: object = owner.time_s
    if isinstance(time_s, bool) or not isinstance(time_s, (float, int, np.floating, np.integer)):
        raise InputError(f"{type(owner).__name__}.time_s must be a number, not {time_s!r:.60}")


def _check_names(owner: object, name: str) -> int:
    """Check that the field `name` is a sequence of strings, and return its length."""
    names = getattr(owner, name)
    if not isinstance(names, (tuple, list)) or not all(isinstance(item, str) for item in names):
        raise InputError(f"{type(owner).__name__}.{name} must be a tuple of str, not {names!r:.60}")
    return len(names)


def _check_array(owner: object, name: str, *shape: int | None) -> int:
    """Check that the field `name` is a real array of `shape` (None: any), and return its length."""
    array = getattr(owner, name)
    if not isinstance(array, np.ndarray):
        problem = f"be a NumPy array, not {type(array).__name__}"
    elif array.dtype.kind not in "fiu":
        problem = f"hold real numbers, not {array.dtype}"
    elif array.shape != shape and not (shape == (None,) and array.ndim == 1):
        problem = f"have shape {str(shape).replace('None', 'N')}, not {array.shape}"
    else:
        return len(array)
    raise InputError(f"{type(owner).__name__}.{name} must {problem}")
