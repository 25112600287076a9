"""Markers for RViz. The viewer reads the same markers back by their namespaces."""

import numpy as np
from geometry_msgs.msg import Point
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import transform_points
from mmloc_ros.core.site import Site
from mmloc_ros.pipeline.model import Model

_STYLES = {
    "room": (Marker.LINE_LIST, 0.08, (0.55, 0.55, 0.55, 1.0)),
    "walls": (Marker.LINE_LIST, 0.05, (0.9, 0.6, 0.0, 1.0)),
    "access_points": (Marker.SPHERE_LIST, 0.35, (0.85, 0.2, 0.2, 1.0)),
    "virtual_anchors": (Marker.SPHERE_LIST, 0.25, (0.85, 0.2, 0.2, 0.4)),
    "photodiodes": (Marker.CUBE_LIST, 0.2, (0.95, 0.85, 0.2, 1.0)),
    "rays": (Marker.LINE_LIST, 0.01, (0.35, 0.7, 0.9, 0.7)),
}


def create_marker(name: str, points: Floats, frame: str) -> Marker:
    """A marker of `points` (..., 2) in the style `name`. With no points, it deletes the marker."""
    marker_type, size_m, (red, green, blue, alpha) = _STYLES[name]
    marker = Marker(ns=name, type=marker_type, color=ColorRGBA(r=red, g=green, b=blue, a=alpha))
    marker.header.frame_id = frame
    marker.action = Marker.ADD if points.size else Marker.DELETE
    marker.scale.x = size_m
    if marker_type != Marker.LINE_LIST:
        marker.scale.y = marker.scale.z = size_m
    marker.points = [Point(x=x, y=y) for x, y in points.reshape(-1, 2).astype(float).tolist()]
    return marker


def create_model_markers(model: Model, frame: str) -> list[Marker]:
    """Markers of the site and the radio map, in the published frame."""
    atlas, site = model.atlas, model.site
    physical = _stack_positions(site.access_points)
    virtual: Floats = np.empty((0, 2))
    walls: Floats = np.empty((0, 2))
    if atlas is not None:
        physical = atlas.xy[~atlas.virtual]
        virtual = atlas.xy[atlas.virtual]
        walls = atlas.walls
    points = {
        "room": site.walls,
        "walls": walls,
        "access_points": physical,
        "virtual_anchors": virtual,
        "photodiodes": _stack_positions(site.photodiodes),
    }
    return [
        create_marker(name, transform_points(model.tie, xy), frame) for name, xy in points.items()
    ]


def create_room_markers(site: Site, frame: str) -> MarkerArray:
    """The true floor plan of a simulation."""
    return MarkerArray(markers=[create_marker("room", site.walls, frame)])


def create_ray_marker(xy: Floats, anchors_xy: Floats, frame: str) -> Marker:
    """A line from the position `xy` (2,) to each anchor (R, 2)."""
    return create_marker("rays", np.stack(np.broadcast_arrays(xy, anchors_xy), axis=1), frame)


def parse_marker_points(markers: MarkerArray) -> dict[str, Floats]:
    """The points (N, 2) of each marker, by its name."""
    points = {
        marker.ns: [(point.x, point.y) for point in marker.points] for marker in markers.markers
    }
    return {name: np.reshape(points.get(name, []), (-1, 2)) for name in _STYLES}


def _stack_positions(positions: dict[str, Floats]) -> Floats:
    """The positions (N, 2) of a site's access points or photodiodes."""
    return np.reshape(list(positions.values()), (-1, 2))
