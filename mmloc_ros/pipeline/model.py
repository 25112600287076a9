"""The model that a trainer sends to a localizer, and the samples that it receives from one."""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.core.measurements import Snapshot
from mmloc_ros.core.site import Site, match_site_names, match_snapshot_names
from mmloc_ros.mmwave.baselines.adoa_net import AdoaNet
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.net.position_net import PositionNet
from mmloc_ros.optical.model import OpticalModel, OpticalSamples
from mmloc_ros.pipeline.calibration.extrinsics import Extrinsics

SITE_FRAME = "site"
_MAX_SURVEY_DIFFERENCE_M = 0.3


@dataclass(frozen=True)
class Model:
    """All that localization needs.

    `frame` names the map frame: SITE_FRAME, or a name that only maps in one frame share. `tie` is
    the map frame's pose in the output frame. `net_error_m` is the standard deviation of the mmWave
    net's positions along each axis, on samples that it was not trained on. `extrinsics` are
    those of the robot that saved the model, and only a hypothesis for the one that loads it.
    """

    site: Site = field(default_factory=Site)
    atlas: RadioMap | None = None
    net: PositionNet | None = None
    paper_net: AdoaNet | None = None
    optical: OpticalModel | None = None
    frame: str = ""
    tie: Floats = field(default_factory=lambda: np.zeros(3))
    net_error_m: float = 0.0
    extrinsics: Extrinsics | None = None

    @property
    def access_point_names(self) -> tuple[str, ...]:
        """Those of the map, or else those of the site."""
        if self.atlas is not None:
            return self.atlas.access_point_names
        return tuple(self.site.access_points)

    def release_frame(self) -> "Model":
        """The model with no frame, unless the site or something learned is in that frame."""
        is_used = self.frame == SITE_FRAME or self.atlas is not None or self.optical is not None
        return self if is_used else replace(self, frame="")


@dataclass(frozen=True)
class Samples:
    """A robot's map with its labelled keyframes, and its CIRs. A missing part has not changed."""

    robot: str
    model: Model
    optical: OpticalSamples | None = None


def name_odometry_frame(first: Snapshot) -> str:
    """A name for the odometry frame of a drive, from a checksum of its first snapshot."""
    arrays: list[Floats] = [np.array([first.time_s])]
    if first.odom_from_base is not None:
        arrays.append(first.odom_from_base)
    for report in first.reports:
        arrays += [report.measurement.azimuth_rad, report.measurement.power_db.ravel()]
    return f"odometry-{zlib.crc32(np.concatenate(arrays).astype('<f8').tobytes()):08x}"


def match_model_names(snapshot: Snapshot, model: Model) -> Snapshot:
    """`snapshot` with its device names in the model's letter case and spacing."""
    photodiodes = model.optical.photodiodes if model.optical else model.site.photodiodes
    return match_snapshot_names(snapshot, model.access_point_names, photodiodes)


def check_site_compatibility(site: Site, other: Site) -> None:
    """Raise InputError if `other` has one of the site's devices elsewhere, or none of them."""
    other = match_site_names(other, site.access_points, site.photodiodes)
    for kind, positions, other_positions in (
        ("access point", site.access_points, other.access_points),
        ("photodiode", site.photodiodes, other.photodiodes),
    ):
        shared_names = sorted(positions.keys() & other_positions.keys())
        if positions and other_positions and not shared_names:
            raise InputError(
                f"this is another site: it has {kind}s {', '.join(other_positions)}, "
                f"not {', '.join(positions)}"
            )
        for name in shared_names:
            distance_m = compute_norm(np.subtract(positions[name], other_positions[name]))
            if distance_m > _MAX_SURVEY_DIFFERENCE_M:
                raise InputError(
                    f"this is another site: its {kind} {name} is {distance_m:.1f} m from the site's"
                )
