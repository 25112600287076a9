"""A recording from a bag, a CSV directory or a simulator."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.measurements import Measurement, Mounts
from mmloc_ros.core.site import Site


@dataclass(frozen=True)
class Recording:
    """Measurements in time order, odometry first at equal times, and their metadata.

    `measurements` can be iterated repeatedly, and may stream from disk. `name` identifies the
    recording in messages. `span_s` is its first and last time, for progress bars.
    """

    name: str
    measurements: Iterable[Measurement]
    span_s: tuple[float, float]
    site: Site = field(default_factory=Site)
    mounts: Mounts = field(default_factory=Mounts)
    truth: Trajectory | None = None
