"""The Cramér-Rao bound on the position from one snapshot of angles of arrival."""

import numpy as np

from mmloc_ros.channel.radio import SpecularPaths
from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.site import Site

_UNOBSERVABLE_STD_M = 1e3
"""The standard deviation that is reported along an unobservable direction."""


def create_site_rays(site: Site) -> SpecularPaths:
    """The LOS paths and first-order reflections of the site's access points."""
    return SpecularPaths.from_sources(np.array(list(site.access_points.values())), site.walls)


def radio_bound(site: Site, xy: Floats, noise_rad: float) -> Floats:
    """The lowest covariance (N, 2, 2) of an unbiased position estimate at each of `xy` (N, 2).

    Every visible LOS path and first-order reflection gives an angle with standard deviation
    `noise_rad`. The map and the data association are known, and the heading is not.
    """
    rays = create_site_rays(site)
    offset = rays.xy - xy[:, None]
    is_visible = rays.compute_visibility(xy)[..., None]
    squared_range_m2 = np.maximum((offset**2).sum(axis=2, keepdims=True), 1e-6)
    jacobian = np.where(is_visible, offset[..., ::-1] * np.array([1, -1]) / squared_range_m2, 0.0)
    # Subtracting the mean marginalizes the heading, which shifts all angles equally.
    mean_jacobian = jacobian.sum(axis=1) / np.maximum(is_visible.sum(axis=1), 1)
    jacobian -= np.where(is_visible, mean_jacobian[:, None], 0.0)
    information = jacobian.transpose(0, 2, 1) @ jacobian / noise_rad**2
    return np.asarray(np.linalg.inv(information + np.eye(2) / _UNOBSERVABLE_STD_M**2))
