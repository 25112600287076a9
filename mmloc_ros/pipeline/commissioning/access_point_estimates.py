"""The access points' positions in a radio map, and whether each is told from its mirror images."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.map.anchors import NO_WALL, Anchors, get_diagonal_blocks
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.expectation_maximization import initialize_em_from_map
from mmloc_ros.mmwave.mapping.slam_state import SlamState


@dataclass(frozen=True)
class AccessPointEstimateConfig:
    """The evidence that an anchor is an access point, and not one of its mirror images."""

    min_direct_path_probability: float = 0.8
    """By its gain and range, against the access point's other anchors."""
    min_shared_wall_count: int = 2
    """Walls that reflect it and another access point. An image has one such wall by chance."""
    min_explained_fraction: float = 0.5
    """Of the access point's other detections, as its first-order reflections in those walls."""
    min_image_support: float = 10.0
    """The detections of an image that counts. A map also has images that it only predicts."""
    match_distance_m: float = 0.5
    """Two positions within this distance are those of one anchor."""


CONFIG = AccessPointEstimateConfig()


@dataclass(frozen=True)
class AccessPointEstimate:
    """A position (2,) and its covariance (2, 2) in the map frame.

    If it `is_ambiguous`, the position may be that of a mirror image of the access point.
    """

    xy: Floats
    covariance: Floats
    is_ambiguous: bool

    @property
    def std_m(self) -> float:
        """The standard deviation in the least certain direction."""
        return float(np.sqrt(np.linalg.eigvalsh(self.covariance)[-1]))

    def is_near(self, xy: Floats) -> bool:
        """Whether `xy` (2,) is a position of the same anchor."""
        return bool(compute_norm(self.xy - xy) < CONFIG.match_distance_m)


def estimate_access_points(radio_map: RadioMap) -> dict[str, AccessPointEstimate]:
    """The estimate of each access point that the map locates, sorted by name.

    A surveyed access point has the position that the measurements alone give it. If the map is
    not in the site's frame, only those have an estimate.
    """
    survey = radio_map.survey
    estimates = _estimate_physical_anchors(radio_map) if has_valid_frame(radio_map) else {}
    for name, xy, covariance in zip(survey.names, survey.xy, survey.covariances, strict=True):
        anchor = estimates.get(name)
        is_ambiguous = anchor is None or anchor.is_ambiguous or not anchor.is_near(xy)
        estimates[name] = AccessPointEstimate(xy, covariance, is_ambiguous)
    return dict(sorted(estimates.items()))


def has_valid_frame(radio_map: RadioMap) -> bool:
    """Whether the map is registered, by a survey that is not mirrored, swapped or scaled."""
    return radio_map.is_registered and radio_map.survey.frame_fault is None


def _estimate_physical_anchors(radio_map: RadioMap) -> dict[str, AccessPointEstimate]:
    """The physical anchors that the map's keyframes observe, by name."""
    anchors = radio_map.anchors
    keyframes = radio_map.keyframes.select_rows(radio_map.keyframes.has_pose)
    if not len(anchors) or not len(keyframes):
        return {}
    slam_state = SlamState(keyframes, anchors, MotionModel(), radio_map.receiver)
    state = initialize_em_from_map(slam_state, radio_map)
    probability = state.compute_direct_path_probability()
    is_confirmed = probability >= CONFIG.min_direct_path_probability
    if not keyframes.detections.has_one_path_per_access_point:
        support = state.assignment.association_probability.sum(axis=0)
        is_confirmed &= ~anchors.virtual
        # Only confirmed access points confirm each other, so a rejection can cause another.
        while (
            is_rejected := is_confirmed & ~_has_consistent_images(anchors, support, is_confirmed)
        ).any():
            is_confirmed &= ~is_rejected
    covariances = get_diagonal_blocks(radio_map.covariance)
    return {
        radio_map.access_point_names[anchors.access_point_index[row]]: AccessPointEstimate(
            anchors.xy[row], covariances[row], not is_confirmed[row]
        )
        for row in np.flatnonzero(~anchors.virtual & (probability > 0))
    }


def _has_consistent_images(anchors: Anchors, support: Floats, is_confirmed: Bools) -> Bools:
    """For each anchor (K,), whether shared walls explain its access point's reflections.

    `support` (K,) is the expected number of detections of each anchor. Only the images of physical
    anchors that are `is_confirmed` (K,) count.
    """
    is_image = (anchors.wall_index != NO_WALL) & (support >= CONFIG.min_image_support)
    is_image &= is_confirmed[anchors.physical_index]
    walls, image_counts = np.unique(anchors.wall_index[is_image], return_counts=True)
    is_shared = is_image & np.isin(anchors.wall_index, walls[image_counts >= 2])
    index = anchors.access_point_index
    has_walls = np.bincount(index, is_shared) >= CONFIG.min_shared_wall_count
    min_support = CONFIG.min_explained_fraction * np.bincount(index, support * anchors.virtual)
    return np.asarray((has_walls & (np.bincount(index, support * is_shared) >= min_support))[index])
