"""Geometric ADoA, a baseline of the mmWave paper: intersect two arcs, validate by other paths."""

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.site import Site
from mmloc_ros.mmwave.baselines.geometric import search_anchor_hypotheses
from mmloc_ros.mmwave.localization.resection import solve_three_point_resection
from mmloc_ros.mmwave.sensor.detections import DetectionBatch


def localize_by_adoa(detections: DetectionBatch, site: Site) -> Floats:
    """Return sensor positions (N, 2) in a known floor plan, NaN where there is no solution."""
    return search_anchor_hypotheses(
        detections, site, "adoa", solve_three_point_resection, subset_size=3
    )
