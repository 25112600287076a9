"""Reads and writes sites as YAML. `_SITE_KEYS`, at the end, defines the format."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import (
    compute_cross_product,
    compute_segment_distances,
    contains_points,
    get_polygon_edges,
    intersect_lines,
)
from mmloc_ros.core.settings import parse_settings
from mmloc_ros.core.site import DEFAULT_SURVEY_STD_M, Optics, Site
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.input_guards import ENCODING, guard_file_read, prefix_errors, quote_text
from mmloc_ros.io.yaml_nodes import (
    build_node_error,
    compose_yaml,
    is_null,
    parse_mapping,
    parse_number,
    parse_optional_keys,
    parse_sequence,
)
from mmloc_ros.sim.sites import SITE_NAMES, named_site

MAX_BYTES = 200_000
MAX_CORNERS = 2_000
MAX_DEVICES = 1_000

_EPSILON = 1e-9
_ENDPOINT_MARGIN = 1e-6
"""The fraction of an edge's length within which an intersection is a shared corner."""

_log = logging.getLogger(__name__)


class _FlowMapping(dict[str, Any]):
    """A mapping that is written on one line."""


class _SiteDumper(yaml.SafeDumper):
    def represent_flow_mapping(self, mapping: _FlowMapping) -> yaml.Node:
        return self.represent_mapping(self.DEFAULT_MAPPING_TAG, mapping, flow_style=True)


_SiteDumper.add_representer(_FlowMapping, _SiteDumper.represent_flow_mapping)


def load_site(path: str | Path) -> Site:
    """Read the site in a YAML file."""
    path = Path(path)
    with guard_file_read(path, MAX_BYTES):
        return parse_site(path.read_text(encoding=ENCODING), str(path))


def find_site(name: str | Path) -> Site:
    """Return the site in the file `name`, or else the built-in site of that name."""
    path = Path(name).expanduser()
    if str(name) in SITE_NAMES and not path.is_file():
        return named_site(str(name))
    if str(name).isidentifier() and not path.exists():
        raise InputError(f"{name}: no such file, and no built-in site ({', '.join(SITE_NAMES)})")
    return load_site(path)


def parse_site(text: str, name: str = "site") -> Site:
    """Parse a site from YAML `text`. `name` prefixes the error messages."""
    with prefix_errors(name):
        if len(text) > MAX_BYTES:
            raise InputError(f"has {len(text):,} characters; the limit is {MAX_BYTES:,}")
        root = compose_yaml(text.replace("\N{NO-BREAK SPACE}", " "))
        if root is None or is_null(root):
            return Site()
        nodes = parse_optional_keys(root, "a site", _SITE_KEYS)
        _check_corner_count(nodes)
        values = {
            _SITE_KEYS[key].field: _SITE_KEYS[key].parse(node, key) for key, node in nodes.items()
        }
        if "access_points" in nodes:
            values["access_point_std_m"] = _parse_access_point_stds(nodes["access_points"])
        site = Site(**values)
        if site.photodiodes and site.optical.emitter_height >= site.height:
            raise InputError("the photodiodes' height must be above optical.emitter_height")
    _warn_outside_devices(site, name)
    return site


def format_site(site: Site) -> str:
    """Return text that `parse_site` parses as the same site. Empty values are omitted."""
    values = {key: entry.format(getattr(site, entry.field)) for key, entry in _SITE_KEYS.items()}
    for name, position in values["access_points"].items():
        if name in site.access_point_std_m:
            std_m = float(site.access_point_std_m[name])
            values["access_points"][name] = _FlowMapping(position=position, std_m=std_m)
    if not site.photodiodes and site.optical == Optics():
        del values["optical"]
    if site.survey_std_m == DEFAULT_SURVEY_STD_M:
        del values["survey_std_m"]
    return "".join(
        yaml.dump(
            {key: value},
            Dumper=_SiteDumper,
            default_flow_style=None if _SITE_KEYS[key].has_points else False,
            sort_keys=False,
        )
        for key, value in values.items()
        if value not in (None, [], {})
    )


def _check_corner_count(nodes: dict[str, yaml.Node]) -> None:
    """Count before parsing, since YAML aliases can repeat a polygon many times."""
    polygons = parse_sequence(nodes["obstacles"], "obstacles") if "obstacles" in nodes else []
    if "outline" in nodes:
        polygons.append(nodes["outline"])
    if sum(len(polygon.value) for polygon in polygons) > MAX_CORNERS:
        raise InputError(f"has more than {MAX_CORNERS:,} corners, which is the limit")


def _warn_outside_devices(site: Site, name: str) -> None:
    if site.outline is None:
        return
    edges = get_polygon_edges(site.outline)
    for device, xy in (*site.access_points.items(), *site.photodiodes.items()):
        is_on_wall = compute_segment_distances(edges, xy).min() < CONFIG.wall_tolerance_m
        if not is_on_wall and not contains_points(site.outline, xy):
            _log.warning("%s: %s lies outside the outline", name, quote_text(device))


def _parse_positive_number(node: yaml.Node, label: str) -> float:
    value = parse_number(node, label)
    if value <= 0:
        raise build_node_error(node, f"{label} must be above 0")
    return value


def _parse_point(node: yaml.Node, label: str) -> Floats:
    if not isinstance(node, yaml.SequenceNode) or len(node.value) != 2:
        cause = f"{label} must be two numbers with decimal points, [x, y] in metres"
        raise build_node_error(node, cause)
    return np.array([parse_number(item, label) for item in node.value])


def _parse_polygon(node: yaml.Node, label: str) -> Floats:
    """Return the corners (N, 2) of a simple polygon, without successive duplicates."""
    points = [_parse_point(item, f"a corner of {label}") for item in parse_sequence(node, label)]
    corners = np.reshape(points, (-1, 2))
    corners = corners[np.linalg.norm(corners - np.roll(corners, -1, axis=0), axis=1) > _EPSILON]
    if len(corners) < 3:
        raise build_node_error(node, f"{label} needs at least 3 different corners")
    edges = get_polygon_edges(corners)
    for start, end in edges:
        fractions = np.array(intersect_lines(start, end, edges))
        if (np.abs(fractions - 0.5) < 0.5 - _ENDPOINT_MARGIN).all(axis=0).any():
            cause = f"{label} crosses itself; list its corners in order along the walls"
            raise build_node_error(node, cause)
    double_area_m2 = compute_cross_product(edges[:, 0] - corners[0], edges[:, 1] - corners[0]).sum()
    if abs(double_area_m2) < _EPSILON:
        raise build_node_error(node, f"{label} encloses no area")
    return np.asarray(corners)


def _format_polygon(corners: Floats | None) -> Any:
    return None if corners is None else corners.tolist()


def _parse_obstacles(node: yaml.Node, label: str) -> tuple[Floats, ...]:
    return tuple(_parse_polygon(item, "an obstacle") for item in parse_sequence(node, label))


def _format_obstacles(obstacles: tuple[Floats, ...]) -> list[Any]:
    return [corners.tolist() for corners in obstacles]


def _parse_device_entries(node: yaml.Node, label: str) -> dict[str, yaml.Node]:
    entries = parse_mapping(node, label)
    if len(entries) > MAX_DEVICES:
        raise InputError(f"has {len(entries):,} {label}; the limit is {MAX_DEVICES:,}")
    return entries


def _parse_photodiodes(node: yaml.Node, label: str) -> dict[str, Floats]:
    entries = _parse_device_entries(node, label)
    return {name: _parse_point(item, quote_text(name)) for name, item in entries.items()}


def _parse_access_point_keys(node: yaml.Node, name: str) -> dict[str, yaml.Node]:
    """The entries of `{position: [x, y], std_m: s}`, or of its short form `[x, y]`."""
    if not isinstance(node, yaml.MappingNode):
        return {"position": node}
    entries = parse_optional_keys(node, quote_text(name), ("position", "std_m"))
    if "position" not in entries:
        raise build_node_error(node, f"{quote_text(name)} needs a position, [x, y] in metres")
    return entries


def _parse_access_points(node: yaml.Node, label: str) -> dict[str, Floats]:
    return {
        name: _parse_point(_parse_access_point_keys(item, name)["position"], quote_text(name))
        for name, item in _parse_device_entries(node, label).items()
    }


def _parse_access_point_stds(node: yaml.Node) -> dict[str, float]:
    return {
        name: _parse_positive_number(std_node, f"std_m of {quote_text(name)}")
        for name, item in _parse_device_entries(node, "access_points").items()
        if (std_node := _parse_access_point_keys(item, name).get("std_m")) is not None
    }


def _format_devices(positions: dict[str, Floats]) -> dict[str, Any]:
    return {str(name): xy.tolist() for name, xy in positions.items()}


def _parse_optics(node: yaml.Node, label: str) -> Optics:
    entries = parse_optional_keys(node, label, _OPTICS_FIELDS)
    values = {_OPTICS_FIELDS[key]: parse_number(item, key) for key, item in entries.items()}
    with prefix_errors(label):
        return parse_settings(Optics, values)


def _format_optics(optics: Optics) -> dict[str, float]:
    return {key: float(getattr(optics, field)) for key, field in _OPTICS_FIELDS.items()}


@dataclass(frozen=True)
class _SiteKey:
    """A top-level key: its field of `Site`, `parse(node, key)`, and the inverse, `format(value)`.

    With `has_points`, each innermost list is written on one line.
    """

    field: str
    parse: Callable[[yaml.Node, str], Any]
    format: Callable[[Any], Any]
    has_points: bool = False


_SITE_KEYS = {
    "outline": _SiteKey("outline", _parse_polygon, _format_polygon, has_points=True),
    "obstacles": _SiteKey("obstacles", _parse_obstacles, _format_obstacles, has_points=True),
    "height": _SiteKey("height", _parse_positive_number, float),
    "access_points": _SiteKey(
        "access_points", _parse_access_points, _format_devices, has_points=True
    ),
    "survey_std_m": _SiteKey("survey_std_m", _parse_positive_number, float),
    "photodiodes": _SiteKey("photodiodes", _parse_photodiodes, _format_devices, has_points=True),
    "optical": _SiteKey("optical", _parse_optics, _format_optics),
}

_OPTICS_FIELDS = {
    "reflectivity": "reflectivity",
    "emitter_height": "emitter_height",
    "field_of_view_deg": "field_of_view_deg",
    "pulse_width_ns": "pulse_width_ns",
    "pulse_energy_j": "pulse_energy_j",
    "bandwidth_mhz": "bandwidth_mhz",
}
"""The field of `Optics` for each key under `optical`."""
