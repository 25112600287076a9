"""Triangulate-Validate, a baseline of the mmWave paper: intersect two rays, validate by others."""

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compute_cross_product, to_unit_vector
from mmloc_ros.core.site import Site
from mmloc_ros.mmwave.baselines.geometric import CONFIG, search_anchor_hypotheses
from mmloc_ros.mmwave.sensor.detections import DetectionBatch


def localize_by_triangulate_validate(detections: DetectionBatch, site: Site) -> Floats:
    """Return sensor positions (N, 2) in a known floor plan, NaN where there is no solution."""
    return search_anchor_hypotheses(
        detections, site, "triangulate-validate", _intersect_rays, subset_size=2
    )


def _intersect_rays(anchors: Floats, azimuth_rad: Floats) -> Floats:
    """Return poses (H, G, 3) for each heading and anchor pair; NaN if a range is not positive."""
    heading_rad = np.radians(np.arange(-180, 180, CONFIG.heading_step_deg))[:, None, None]
    first, second = np.moveaxis(to_unit_vector(azimuth_rad + heading_rad), 2, 0)
    baseline = anchors[:, 1] - anchors[:, 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        range_m = np.stack(
            [compute_cross_product(second, baseline), compute_cross_product(first, baseline)]
        ) / compute_cross_product(first, second)
        first_range_m = np.where((range_m > 0).all(axis=0), range_m[0], np.nan)
        xy = anchors[:, 0] - first_range_m[..., None] * first
    return np.concatenate([xy, np.broadcast_to(heading_rad, (*xy.shape[:2], 1))], axis=2)
