"""Prior knowledge of the site: floor plan and surveyed devices. Every field is optional."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import get_polygon_edges, transform_points
from mmloc_ros.core.measurements import Cir, RadioReport, Snapshot, Spectra
from mmloc_ros.core.settings import declare_setting

DEFAULT_SURVEY_STD_M = 0.05
"""What a tape measure or a laser distance meter achieves across a room."""


@dataclass(frozen=True)
class Optics:
    """The `optical` block of a site, in the units of the file."""

    reflectivity: float = declare_setting(0.8, "Diffuse reflectance of the walls.", low=0, high=1)
    emitter_height: float = declare_setting(0.85, "Height of the emitter, in m.", low=0, high=100)
    field_of_view_deg: float = declare_setting(
        85.0, "Half-angle field of view of a photodiode.", low=1, high=90
    )
    pulse_width_ns: float = declare_setting(
        10.0, "Pulse width (full width at half maximum).", low=0.01, high=1e4
    )
    pulse_energy_j: float = declare_setting(1e-5, "Energy of one pulse.", low=1e-15, high=1)
    bandwidth_mhz: float = declare_setting(
        500.0, "Bandwidth of the LED and of each photodiode.", low=0.1, high=1e6
    )


@dataclass(frozen=True)
class Site:
    """A floor plan (V, 2) with obstacles (polygons too), and named positions (2,), in metres.

    `survey_std_m` is the standard deviation of each surveyed coordinate. `access_point_std_m`
    replaces it for the access points that it names.
    """

    outline: Floats | None = None
    obstacles: tuple[Floats, ...] = ()
    height: float = 3.0
    access_points: dict[str, Floats] = field(default_factory=dict)
    photodiodes: dict[str, Floats] = field(default_factory=dict)
    optical: Optics = field(default_factory=Optics)
    survey_std_m: float = DEFAULT_SURVEY_STD_M
    access_point_std_m: dict[str, float] = field(default_factory=dict)

    def get_survey_std(self, access_point: str) -> float:
        """The stated standard deviation of each of an access point's coordinates, in metres."""
        return self.access_point_std_m.get(access_point, self.survey_std_m)

    def transform_coordinates(self, pose: Floats, scale: float = 1.0) -> "Site":
        """A copy whose positions are scaled by `scale`, then transformed by `pose` (3,)."""

        def transform(points: Floats) -> Floats:
            return transform_points(pose, scale * points)

        return replace(
            self,
            outline=None if self.outline is None else transform(self.outline),
            obstacles=tuple(map(transform, self.obstacles)),
            access_points={name: transform(xy) for name, xy in self.access_points.items()},
            photodiodes={name: transform(xy) for name, xy in self.photodiodes.items()},
        )

    @property
    def walls(self) -> Floats:
        """The edges (W, 2, 2) of the outline, in its order, then those of the obstacles."""
        polygons = self.obstacles if self.outline is None else (self.outline, *self.obstacles)
        return np.concatenate([np.empty((0, 2, 2)), *map(get_polygon_edges, polygons)])

    @property
    def fixes_mmwave_frame(self) -> bool:
        """Whether the survey suffices to register a bearing-only map to the site's frame."""
        return len(self.access_points) >= (2 if self.outline is None else 1)


def match_device_names(names: Sequence[str], known_names: Iterable[str]) -> tuple[str, ...]:
    """`names`, each spelt as the known name that it equals but for letter case and outer spaces.

    An exact match takes precedence, and a name with no match is unchanged. A name with several
    inexact matches is an InputError.
    """
    known = dict.fromkeys(known_names)
    replacements = {}
    for name in set(names).difference(known):
        key = name.strip().casefold()
        matches = [other for other in known if other.strip().casefold() == key]
        if len(matches) > 1:
            matches = [other for other in matches if other == name.strip()] or matches
        if len(matches) > 1:
            raise InputError(
                f"the device name {name!r} is ambiguous: it matches {matches[0]!r} and "
                f"{matches[1]!r}, which differ only in letter case or outer spaces"
            )
        if matches:
            replacements[name] = matches[0]
    return tuple(replacements.get(name, name) for name in names)


def match_site_names(site: Site, access_points: Iterable[str], photodiodes: Iterable[str]) -> Site:
    """`site` with its device names spelt as in `access_points` and `photodiodes`."""
    access_points = tuple(access_points)
    return replace(
        site,
        access_points=_rename_devices(site.access_points, access_points),
        access_point_std_m=_rename_devices(site.access_point_std_m, access_points),
        photodiodes=_rename_devices(site.photodiodes, photodiodes),
    )


def match_snapshot_names(
    snapshot: Snapshot, access_points: Iterable[str], photodiodes: Iterable[str]
) -> Snapshot:
    """`snapshot` with its device names spelt as in `access_points` and `photodiodes`.

    A renamed measurement is sorted by name again, as the readers sort it.
    """
    known = tuple(access_points)
    reports = tuple(_match_report_names(report, known) for report in snapshot.reports)
    idle_sources = frozenset(
        (panel, match_device_names([name], known)[0]) for panel, name in snapshot.idle_sources
    )
    cir = snapshot.cir
    if cir is not None:
        names = match_device_names(cir.photodiodes, photodiodes)
        if names != cir.photodiodes:
            names, rows = _sort_unique_names(names)
            cir = Cir(cir.time_s, names, cir.delay_s, cir.current_a[rows])
    return replace(snapshot, reports=reports, cir=cir, idle_sources=idle_sources)


def _match_report_names(report: RadioReport, known_names: Iterable[str]) -> RadioReport:
    message = report.measurement
    names = match_device_names(message.aps, known_names)
    if names == message.aps:
        return report
    if isinstance(message, Spectra):
        names, rows = _sort_unique_names(names)
        message = replace(message, aps=names, power_db=message.power_db[rows])
    else:
        rows = sorted(range(len(names)), key=names.__getitem__)
        message = replace(
            message,
            aps=tuple(sorted(names)),
            azimuth_rad=message.azimuth_rad[rows],
            power_db=message.power_db[rows],
            labels=tuple(message.labels[row] for row in rows),
        )
    return replace(report, measurement=message)


def _rename_devices[T](positions: dict[str, T], known_names: Iterable[str]) -> dict[str, T]:
    """Devices that one site distinguishes by letter case stay distinct."""
    names = match_device_names(list(positions), known_names)
    return {
        new if names.count(new) == 1 else old: position
        for new, (old, position) in zip(names, positions.items(), strict=True)
    }


def _sort_unique_names(names: tuple[str, ...]) -> tuple[tuple[str, ...], list[int]]:
    """The distinct names in sorted order, and the index of the first occurrence of each."""
    distinct = tuple(sorted(set(names)))
    return distinct, [names.index(name) for name in distinct]
