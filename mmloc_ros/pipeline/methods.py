"""What each method needs, and the mmWave methods that give a position from one snapshot."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.diagnostics import DiagnosticKey
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.mmwave.baselines.adoa import localize_by_adoa
from mmloc_ros.mmwave.baselines.triangulate_validate import localize_by_triangulate_validate
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.optical.localizer import OpticalLocalizer
from mmloc_ros.optical.model import OPTICAL_METHODS
from mmloc_ros.pipeline.model import Model

type PositionEstimator = Callable[[DetectionBatch], PositionFix | None]

NET_METHODS = ("net", "paper-net")
GEOMETRIC_METHODS = {
    "triangulate-validate": localize_by_triangulate_validate,
    "adoa": localize_by_adoa,
}
MAX_LISTED = 1000
"""Names of received access points that are kept for a message."""

WAITING_MESSAGE = "the measurements do not fix the pose yet; driving a few metres usually does"
NARROW_VIEW_MESSAGE = (
    "all paths come from one side, which is too little to map from with no odometry; give "
    "odometry, the floor plan, or a model that was mapped with odometry"
)
NO_MAP_MESSAGE = (
    "no map could be built: that takes snapshots from many positions, with line of sight to "
    "two surveyed access points (three with no odometry)"
)
_NO_SCALE_MESSAGE = (
    "nothing fixes the scale, which angles of arrival leave open: "
    "supply odometry, or a site with two or more surveyed access points"
)
_NO_PHOTODIODES_MESSAGE = (
    "CIRs alone need a site with the photodiodes, or a model trained on labelled CIRs"
)
_GEOMETRIC_STD_M = 1.0
"""The paper's geometric baselines estimate no covariance, so they report this."""
_MIN_NET_STD_M = 0.01


def uses_optical(method: str) -> bool:
    return method == "auto" or method in OPTICAL_METHODS


def uses_mmwave(method: str) -> bool:
    return method not in OPTICAL_METHODS


def uses_map(method: str) -> bool:
    """Whether the method tracks angles of arrival in the radio map."""
    return method in ("auto", "jade")


def get_mmwave_site(site: Site, settings: Settings) -> Site:
    """The part of the site that the mmWave estimators may use."""
    return site if settings.radio_floor_plan else replace(site, outline=None, obstacles=())


def is_frame_fixed_by_site(site: Site, settings: Settings) -> bool:
    """Whether the site has positions of devices that the method can localize by."""
    if uses_mmwave(settings.method) and get_mmwave_site(site, settings).fixes_mmwave_frame:
        return True
    return uses_optical(settings.method) and bool(site.photodiodes)


def get_blocking_reason(model: Model, received: set[str], optical: OpticalLocalizer | None) -> str:
    """Why the `received` access points, and the CIRs if `optical` had any, give no pose; or ""."""
    if not model.frame:
        return _NO_SCALE_MESSAGE if received or optical is None else _NO_PHOTODIODES_MESSAGE
    known = model.access_point_names
    if (optical is not None and optical.is_ready) or not received.isdisjoint(known):
        return ""
    if optical is not None:
        description = optical.get_status()[DiagnosticKey.OPTICAL_MODEL]
        return f"the CIRs give no fix with optical model {description}"
    if not known:
        return "the frame is the photodiodes', and there are no CIRs; survey two access points too"
    if not received:
        return ""
    names = ", ".join(sorted(received))
    return f"the access points received ({names}) are none of {', '.join(known)}"


def check_trained(model: Model, method: str) -> None:
    """Raise InputError if training did not produce what `method` needs."""
    if method in OPTICAL_METHODS:
        OpticalLocalizer(model.site, model.optical, method)
    elif method != "auto" and model.atlas is None:
        raise InputError(NO_MAP_MESSAGE)
    elif method == "net" and model.net is None:
        raise InputError("the net needs a map of three or more anchors")


def create_position_estimator(
    method: str, model: Model, identifiers: IdentifierRegistry
) -> PositionEstimator | None:
    """The method as a function of one snapshot's detections, if it gives only a position."""
    locate: Callable[[DetectionBatch], Floats] | None
    if method in GEOMETRIC_METHODS:
        locate, std_m = _bind_site(method, model.site, identifiers), _GEOMETRIC_STD_M
    elif method in NET_METHODS:
        locate = model.net if method == "net" else model.paper_net
        std_m = max(model.net_error_m, _MIN_NET_STD_M)
    else:
        return None
    if locate is None:
        raise InputError(
            f"{method} needs a model that holds it: see `mmloc train --method {method}`"
        )

    def estimate_position(detections: DetectionBatch) -> PositionFix | None:
        xy = np.asarray(locate(detections), dtype=float)
        covariance = std_m**2 * np.eye(2)[None]
        return PositionFix(xy, covariance, np.zeros(1), method) if np.isfinite(xy).all() else None

    return estimate_position


def _bind_site(
    method: str, site: Site, identifiers: IdentifierRegistry
) -> Callable[[DetectionBatch], Floats]:
    if site.outline is None or not site.access_points:
        raise InputError(f"{method} needs a site with an outline and access points")
    order = np.array([identifiers.register_access_point(name) for name in site.access_points])
    estimate_positions = GEOMETRIC_METHODS[method]
    return lambda detections: estimate_positions(detections.reorder_access_points(order), site)
