"""The radio map: anchors with their covariance and visibility, and the reflecting walls."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mmloc_ros.channel.image_sources import DIRECT
from mmloc_ros.channel.radio import SpecularPaths
from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import compute_segment_distances, contains_points, get_cell_indices
from mmloc_ros.core.site import Site
from mmloc_ros.mmwave.map.anchors import FIXED_STD_M, Anchors
from mmloc_ros.mmwave.map.config import CONFIG
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.survey import SurveyAssessment
from mmloc_ros.mmwave.map.visibility_grid import Grid, VisibilityGrid, smooth_visibility
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel


@dataclass(frozen=True)
class RadioMap:
    """An immutable map of K anchors.

    covariance (2K, 2K): of the anchors' coordinates in the map frame.
    conditional_covariances (K, 2, 2): of each anchor, relative to the others.
    walls (W, 2, 2): the reflecting segments.
    is_registered: false while the transform to the site's frame remains to be found.
    is_scale_fixed: whether the map's scale comes from odometry.
    survey: the latest test of the survey, with the frame's uncertainty.
    """

    access_point_names: tuple[str, ...]
    label_names: tuple[str, ...]
    anchors: Anchors
    covariance: Floats
    conditional_covariances: Floats
    visibility: VisibilityGrid
    walls: Floats
    receiver: ReceiverModel
    keyframes: Keyframes
    is_registered: bool
    is_scale_fixed: bool = False
    survey: SurveyAssessment = field(default_factory=SurveyAssessment)

    @classmethod
    def from_site(cls, site: Site) -> "RadioMap":
        """The prior map of a site; empty unless `site.fixes_mmwave_frame`."""
        access_points = site.access_points if site.fixes_mmwave_frame else {}
        sources = np.reshape(list(access_points.values()), (-1, 2)).astype(float)
        if access_points and site.outline is not None:
            anchors, visibility = _predict_from_floor_plan(site, site.outline, sources)
        else:
            anchors = replace(
                Anchors.create_virtual(np.arange(len(access_points)), sources),
                virtual=np.zeros(len(access_points), bool),
            )
            grid = Grid.from_points(
                sources if access_points else np.zeros((1, 2)), CONFIG.search_margin_m
            )
            visibility = VisibilityGrid.create_uniform(
                grid, len(access_points), CONFIG.surveyed_detection_probability
            )
            visibility = replace(
                visibility, confidence=visibility.confidence + CONFIG.site_confidence
            )
        std_m = np.array([*map(site.get_survey_std, access_points)])[anchors.access_point_index]
        if site.outline is not None:  # Images share their errors: see compute_frame_covariance.
            std_m = np.minimum(std_m, FIXED_STD_M)
        return cls(
            access_point_names=tuple(access_points),
            label_names=(),
            anchors=replace(anchors, surveyed_xy=anchors.xy, survey_std_m=std_m),
            covariance=np.diag(std_m.repeat(2) ** 2),
            conditional_covariances=std_m[:, None, None] ** 2 * np.eye(2),
            visibility=visibility,
            walls=site.walls if access_points and site.outline is not None else np.empty((0, 2, 2)),
            receiver=ReceiverModel(),
            keyframes=Keyframes.create_empty(),
            is_registered=not access_points or site.outline is not None,
            survey=SurveyAssessment(survey_std_m=site.survey_std_m),
        )

    @property
    def access_point_index(self) -> Ints:
        return self.anchors.access_point_index

    @property
    def xy(self) -> Floats:
        return self.anchors.xy

    @property
    def virtual(self) -> Bools:
        return self.anchors.virtual

    @property
    def angle_std_rad(self) -> float:
        return self.receiver.angle_std_rad

    @cached_property
    def is_from_floor_plan(self) -> bool:
        """Whether the virtual anchors were computed from a floor plan."""
        return bool((self.anchors.is_surveyed & self.virtual).any())

    @cached_property
    def has_virtual_anchors(self) -> bool:
        return bool(self.virtual.any())

    @cached_property
    def mapped_area_m2(self) -> float:
        """The area of the 1 m cells that contain a keyframe."""
        return float(
            get_cell_indices(self.keyframes.poses[self.keyframes.has_pose], 1.0).max(initial=-1) + 1
        )

    def compute_frame_covariance(self, poses: Floats) -> Floats:
        """The covariance (..., 3, 3) of poses (..., 3) that is not in `covariance`.

        A floor plan's anchors are held rigid, and the survey's error is taken to shift them all.
        """
        covariance = self.survey.compute_pose_covariance(poses)
        if self.is_from_floor_plan:
            covariance[..., :2, :2] += self.survey.survey_std_m**2 * np.eye(2)
        return covariance

    def select_anchors(self, is_kept: Bools) -> "RadioMap":
        """A copy with the anchors where `is_kept` (K,)."""
        is_coordinate_kept = is_kept.repeat(2)
        visibility = replace(
            self.visibility,
            detection_probability=self.visibility.detection_probability[:, is_kept],
            reliability=self.visibility.reliability[:, is_kept],
        )
        return replace(
            self,
            anchors=self.anchors[is_kept],
            covariance=self.covariance[np.ix_(is_coordinate_kept, is_coordinate_kept)],
            conditional_covariances=self.conditional_covariances[is_kept],
            visibility=visibility,
        )

    def get_detection_probability(self, points: Floats) -> Floats:
        """The detection probability (N, K) of each anchor at points (N, 2)."""
        return self.visibility.detection_probability[self.visibility.grid.get_cell_indices(points)]


def _predict_from_floor_plan(
    site: Site, outline: Floats, sources: Floats
) -> tuple[Anchors, VisibilityGrid]:
    """The anchors and their visibility, by the image-source method for `sources` (A, 2)."""
    grid = Grid.from_points(outline, CONFIG.outline_margin_m)
    is_inside = contains_points(outline, grid.centres)
    for obstacle in site.obstacles:
        is_inside &= ~contains_points(obstacle, grid.centres)
    has_second_order = len(sources) * len(site.walls) ** 2 <= CONFIG.max_second_order_count
    rays = SpecularPaths.from_sources(sources, site.walls, second_bounces=has_second_order)
    is_visible = np.zeros((len(is_inside), len(rays.xy)), dtype=bool)
    for rows in np.array_split(np.flatnonzero(is_inside), 1 + len(site.walls) // 4):
        is_visible[rows] = rays.compute_visibility(grid.centres[rows])
    # Perpendicular walls give the same image in either order; adding 0 turns -0.0 into 0.0.
    _, first_ray, image_index = np.unique(
        np.c_[rays.source_index, rays.xy.round(6) + 0],
        axis=0,
        return_index=True,
        return_inverse=True,
    )
    is_visible = is_visible @ (image_index.reshape(-1, 1) == np.arange(len(first_ray)))
    reflection_order = (rays.wall_indices[first_ray] != DIRECT).sum(axis=1)
    is_observable = (reflection_order == 0) | is_visible.any(axis=0)
    anchors = replace(
        Anchors.create_virtual(rays.source_index[first_ray], rays.xy[first_ray]),
        virtual=reflection_order > 0,
    )[is_observable]
    is_free = is_inside | (
        compute_segment_distances(site.walls, grid.centres).min(axis=1)
        < CONFIG.wall_margin_cells * grid.cell_m
    )
    detection_probability = smooth_visibility(
        grid,
        is_visible[:, is_observable],
        is_inside,
        np.where(
            reflection_order[is_observable] < 2,
            CONFIG.visible_detection_probability,
            CONFIG.second_order_detection_probability,
        ),
    )
    return anchors, VisibilityGrid.from_prediction(
        grid,
        detection_probability,
        np.where(is_free, CONFIG.site_confidence, 0.0),
        np.where(is_free, 1, 1e-9),
    )
