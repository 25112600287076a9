"""Anchor initialization by voting: the rays of unassociated detections intersect at an anchor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.geometry import (
    TAU,
    compute_cross_product,
    compute_norm,
    reflect_points,
    to_unit_vector,
)
from mmloc_ros.core.tables import Table
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.map.visibility_grid import get_patch_indices
from mmloc_ros.mmwave.mapping.slam_state import SlamState
from mmloc_ros.mmwave.sensor.detections import MAX_DETECTIONS

MAX_ANCHORS = 200


@dataclass(frozen=True)
class AnchorInitializationConfig:
    """Parameters of ray selection, candidate generation and the birth test."""

    max_relative_pose_std: tuple[float, float, float] = (0.3, 0.3, 0.04)
    """In m, m and rad. Whatever the drift, poses that vote together agree to within this."""
    max_clutter_per_scan: int = 3
    strongest_detection_counts: tuple[int, ...] = (1, 2, 4, MAX_DETECTIONS)
    """Above max_clutter_per_scan, a round uses a randomly chosen number of the strongest."""
    min_ray_count: int = 5
    max_ray_count: int = 1500
    min_clutter_rate: float = 0.5

    candidate_count: int = 120
    pairs_per_candidate: int = 8
    neighbour_sample_count: int = 4
    min_baseline_m: float = 1.0
    min_parallax_sine: float = 0.1
    min_intersection_range_m: float = 0.5
    max_range_m: float = 150.0
    refined_candidate_count: int = 10
    refinement_step_count: int = 4
    max_relative_step: float = 0.4
    max_relative_range_std: float = 0.2
    """An anchor is initialized only once parallax gives its range to this fraction."""
    reflection_std_m: float = 0.1

    detection_probability: float = 0.6
    """Of a new anchor, in the patches from which it is visible."""
    occluded_detection_probability: float = 0.05
    min_visible_detection_rate: float = 0.15
    min_ray_range_m: float = 0.2
    min_patch_log_odds: float = -0.2
    min_birth_log_odds: float = 14.0
    min_reflection_birth_log_odds: float = 7.0
    """Lower, because a reflection in a known wall has no parameter to overfit with."""
    min_support: float = 4.0
    explained_ray_probability: float = 0.2
    """A ray that a new anchor explains with this probability supports no further candidate."""


CONFIG = AnchorInitializationConfig()


@dataclass(frozen=True)
class NewAnchors:
    """K anchors, their covariances (K, 2, 2) and their detection_probability (S, K)."""

    anchors: Anchors
    covariances: Floats
    detection_probability: Floats


@dataclass(frozen=True)
class _RayFit:
    """C candidates against R rays. Each array is (C, R); offset is candidate - origin, x + iy."""

    likelihood_ratio: Floats
    residual_rad: Floats
    variance: Floats
    offset: Floats


@dataclass(frozen=True)
class _Rays(Table):
    """R rays in the map frame, sorted by patch_index.

    Attributes:
        origin: (R, 2).
        direction: (R, 2), unit vectors.
        keyframe_count: (R,), of the sampled keyframes in the ray's patch.
        clutter_density: (R,), per radian.
    """

    origin: Floats
    direction: Floats
    angle_variance: Floats
    origin_variance_m2: Floats
    patch_index: Ints
    keyframe_count: Floats
    clutter_density: Floats

    def fit_candidates(self, candidates: Floats) -> _RayFit:
        """Compare candidates (C, 2) with each ray."""
        offset = (candidates @ [1, 1j])[:, None] - self.origin @ [1, 1j]
        ray_frame_offset = offset * (self.direction @ [1, -1j])
        range_m = np.maximum(ray_frame_offset.real, 1e-3)
        residual_rad = -ray_frame_offset.imag / range_m
        variance = self.angle_variance + self.origin_variance_m2 / np.maximum(range_m, 1) ** 2
        kernel = np.exp(-0.5 * np.minimum(residual_rad**2 / variance, 50))
        kernel = np.where(ray_frame_offset.real > CONFIG.min_ray_range_m, kernel, 0)
        normalizer = np.sqrt(TAU * variance) * self.clutter_density
        likelihood_ratio = CONFIG.detection_probability * kernel / normalizer
        return _RayFit(likelihood_ratio, residual_rad, variance, offset)

    def score_candidates(self, likelihood_ratio: Floats) -> tuple[Floats, Floats]:
        """Return each candidate's existence log odds (C,) and association probabilities (C, R).

        A candidate is either visible or occluded in each patch, with equal prior probability.
        """
        _, starts, patch = np.unique(self.patch_index, return_index=True, return_inverse=True)
        expected_count = CONFIG.detection_probability * self.keyframe_count[starts]
        visible_log_odds = (
            np.add.reduceat(np.log1p(likelihood_ratio), starts, axis=1) - expected_count
        )
        log_normalizer = np.logaddexp(visible_log_odds, 0)
        visibility = np.exp(visible_log_odds - log_normalizer)[:, patch]
        patch_log_odds = np.maximum(log_normalizer - np.log(2), CONFIG.min_patch_log_odds)
        return patch_log_odds.sum(axis=1), visibility * likelihood_ratio / (1 + likelihood_ratio)


def initialize_anchors(
    state: SlamState,
    clutter_probability: Floats,
    pose_covariances: Floats,
    rng: np.random.Generator,
) -> NewAnchors:
    """Return new anchors for the detections with a high clutter_probability (S, A, P)."""
    anchors = state.anchors
    wall_lines, _ = anchors.compute_wall_lines()
    has_single_paths = state.keyframes.detections.has_one_path_per_access_point
    keyframe_index = state.keyframes.detections.snapshot_index
    patch_index = get_patch_indices(state.keyframes.poses)[keyframe_index]
    new_anchors = [anchors[:0]]
    covariances: list[Floats] = [np.empty((0, 2, 2))]
    detection_probabilities = [np.empty((len(keyframe_index), 0))]
    groups = _group_rays(
        state, patch_index, clutter_probability, pose_covariances[keyframe_index], rng
    )
    for access_point, label, rays in groups:
        is_sibling = anchors.access_point_index == access_point
        if has_single_paths and is_sibling.any():
            continue
        physical_xy = anchors.xy[is_sibling & ~anchors.virtual]
        reflections = reflect_points(physical_xy[:, None], wall_lines).reshape(-1, 2)
        births = _extract_anchors(rays, reflections, rng)
        for xy, covariance, probability in islice(births, 1 if has_single_paths else None):
            anchor = Anchors.create_virtual(np.array([access_point]), xy)
            new_anchors.append(replace(anchor, label=np.array([label])))
            covariances.append(covariance[None])
            rate = np.bincount(
                rays.patch_index, probability / rays.keyframe_count, len(patch_index)
            )
            is_visible = rate[patch_index, None] > CONFIG.min_visible_detection_rate
            detection_probabilities.append(
                np.where(
                    is_visible, CONFIG.detection_probability, CONFIG.occluded_detection_probability
                )
            )
    capacity = max(MAX_ANCHORS - len(anchors), 0)
    return NewAnchors(
        Anchors.concatenate_tables(new_anchors)[:capacity],
        np.concatenate(covariances)[:capacity],
        np.hstack(detection_probabilities)[:, :capacity],
    )


def _group_rays(
    state: SlamState,
    patch_index: Ints,
    clutter_probability: Floats,
    pose_covariances: Floats,
    rng: np.random.Generator,
) -> Iterator[tuple[int, int, _Rays]]:
    """Yield (access point, label, unassociated rays) for each group, the largest first."""
    detections = state.keyframes.detections
    sensor_poses = detections.compute_sensor_poses(state.keyframes.poses)
    covariances = np.minimum(pose_covariances, np.diag(CONFIG.max_relative_pose_std) ** 2)
    origin_variance_m2 = (covariances[:, 0, 0] + covariances[:, 1, 1]) / 2
    angle_variance = state.receiver.angle_std_rad**2 + covariances[:, 2, 2]

    # Each of several panels covers a part of the azimuths, so that only one of them detects a path.
    view_count = len(np.unique(detections.mount[:, 2].round(1)))
    scans_per_keyframe = min(view_count, detections.scan_count / len(detections))
    slot_count = None
    max_clutter_count = CONFIG.max_clutter_per_scan * detections.is_valid[:, :, 0].sum()
    if clutter_probability.sum() > max_clutter_count and np.isfinite(detections.power_db).any():
        slot_count = rng.choice(CONFIG.strongest_detection_counts)
    keyframe, access_point, slot = (clutter_probability[:, :, :slot_count] > 0.5).nonzero()
    keys, group_index, sizes = np.unique(
        access_point + 1j * detections.label[keyframe, access_point, slot],
        return_inverse=True,
        return_counts=True,
    )
    group_count = min(MAX_ANCHORS, (sizes >= CONFIG.min_ray_count).sum())
    for group in np.argsort(-sizes, kind="stable")[:group_count]:
        is_sampled = rng.random(len(sensor_poses)) < CONFIG.max_ray_count / sizes[group]
        members = np.flatnonzero((group_index == group) & is_sampled[keyframe])
        members = members[np.argsort(patch_index[keyframe[members]], kind="stable")]
        rows = keyframe[members]
        patch = patch_index[rows]
        group_access_point = int(keys[group].real)
        is_scanned = is_sampled & ~detections.is_idle[:, group_access_point]
        keyframe_count = np.bincount(patch_index, is_scanned)[patch] / scans_per_keyframe
        clutter_rate = np.bincount(patch)[patch] / keyframe_count
        azimuth_rad = detections.azimuth_rad[rows, access_point[members], slot[members]]
        rays = _Rays(
            origin=sensor_poses[rows, group_access_point, :2],
            direction=to_unit_vector(sensor_poses[rows, group_access_point, 2] + azimuth_rad),
            angle_variance=angle_variance[rows],
            origin_variance_m2=origin_variance_m2[rows],
            patch_index=patch,
            keyframe_count=keyframe_count,
            clutter_density=np.maximum(clutter_rate, CONFIG.min_clutter_rate) / TAU,
        )
        yield group_access_point, int(keys[group].imag), rays


def _extract_anchors(
    rays: _Rays, reflections: Floats, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Greedily yield anchors as (position (2,), covariance (2, 2), ray probabilities (R,)).

    The candidates are ray intersections, and reflections (C, 2) in the known walls.
    """
    triangulated, covariances = _triangulate_candidates(rays, rng)
    candidates = np.concatenate([triangulated, reflections])
    reflection_covariance = CONFIG.reflection_std_m**2 * np.eye(2)
    covariances = np.concatenate(
        [covariances, np.tile(reflection_covariance, (len(reflections), 1, 1))]
    )
    threshold = np.r_[
        np.full(len(triangulated), CONFIG.min_birth_log_odds),
        np.full(len(reflections), CONFIG.min_reflection_birth_log_odds),
    ]
    likelihood_ratio = rays.fit_candidates(candidates).likelihood_ratio
    while len(candidates):
        log_odds, probability = rays.score_candidates(likelihood_ratio)
        best = int(np.argmax(log_odds - threshold))
        if log_odds[best] < threshold[best] or probability[best].sum() < CONFIG.min_support:
            return
        yield candidates[best], covariances[best], probability[best]
        is_unexplained = probability[best] < CONFIG.explained_ray_probability
        likelihood_ratio = np.where(is_unexplained, likelihood_ratio, 0)
        likelihood_ratio[best] = 0


def _triangulate_candidates(rays: _Rays, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the refined intersections (C, 2) whose range is observable, and their covariances."""
    candidates = _sample_intersections(rays, rng)
    log_odds, _ = rays.score_candidates(rays.fit_candidates(candidates).likelihood_ratio)
    candidates = candidates[np.argsort(-log_odds)[: CONFIG.refined_candidate_count]]
    for _iteration in range(CONFIG.refinement_step_count):
        step, covariances, has_range = _compute_gauss_newton_step(rays, candidates)
        candidates = candidates + step
    return candidates[has_range], covariances[has_range]


def _sample_intersections(rays: _Rays, rng: np.random.Generator) -> Floats:
    """Return intersections (C, 2) of random ray pairs. Every second pair has nearby origins."""
    pair_index = np.arange(CONFIG.pairs_per_candidate * CONFIG.candidate_count)
    first = rng.integers(len(rays), size=len(pair_index))
    partners = rng.integers(len(rays), size=(len(first), CONFIG.neighbour_sample_count))
    baseline_m = compute_norm(rays.origin[partners] - rays.origin[first, None])
    nearest = np.where(baseline_m > CONFIG.min_baseline_m, baseline_m, np.inf).argmin(axis=1)
    second = partners[pair_index, np.where(pair_index % 2 == 1, nearest, 0)]

    sine = compute_cross_product(rays.direction[first], rays.direction[second])
    sine = np.where(np.abs(sine) > CONFIG.min_parallax_sine, sine, np.inf)
    offset = rays.origin[second] - rays.origin[first]
    first_range_m = compute_cross_product(offset, rays.direction[second]) / sine
    second_range_m = compute_cross_product(offset, rays.direction[first]) / sine
    is_in_front = np.minimum(first_range_m, second_range_m) > CONFIG.min_intersection_range_m
    intersections = rays.origin[first] + first_range_m[:, None] * rays.direction[first]
    is_valid = is_in_front & (first_range_m < CONFIG.max_range_m)
    return np.asarray(intersections[is_valid][: CONFIG.candidate_count])


def _compute_gauss_newton_step(rays: _Rays, candidates: Floats) -> tuple[Floats, Floats, Bools]:
    """Return each candidate's step (C, 2), covariance (C, 2, 2), and whether its range is known."""
    fit = rays.fit_candidates(candidates)
    _, probability = rays.score_candidates(fit.likelihood_ratio)
    distance_m = np.abs(fit.offset)
    normal = np.stack([-fit.offset.imag, fit.offset.real], axis=1)
    jacobian = normal / (distance_m[:, None] ** 2 + 1e-6)
    weighted = jacobian * (probability / fit.variance)[:, None]
    information = weighted @ jacobian.transpose(0, 2, 1) + np.eye(2) / CONFIG.max_range_m**2
    covariances = np.linalg.inv(information)
    step = (covariances @ weighted @ fit.residual_rad[..., None])[..., 0]
    range_m = (probability * distance_m).sum(axis=1) / (probability.sum(axis=1) + 1e-9)
    step *= np.minimum(1, CONFIG.max_relative_step * range_m / (compute_norm(step) + 1e-9))[:, None]
    max_variance_m2 = (CONFIG.max_relative_range_std * range_m) ** 2
    return step, covariances, np.trace(covariances, axis1=1, axis2=2) < max_variance_m2
