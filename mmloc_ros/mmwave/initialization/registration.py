"""Registration of a map to the site's frame, by matching its anchors to surveyed access points.

Positions are complex numbers here, so that a rotation with a scale is one factor.
"""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.geometry import TAU, compute_norm, fit_similarity_transform, transform_points
from mmloc_ros.core.site import Site
from mmloc_ros.mmwave.map.anchors import NO_WALL, Anchors
from mmloc_ros.mmwave.map.wall_constraints import assign_wall_constraints, count_shared_walls
from mmloc_ros.mmwave.mapping.slam_state import SlamState


@dataclass(frozen=True)
class RegistrationConfig:
    """Priors and acceptance thresholds of the registration."""

    max_anchor_std_m: float = 1.2
    max_paired_anchor_count: int = 16
    survey_error_std_m: float = 0.15
    """Of an access point's surveyed position, along each axis."""
    odometry_scale_std: float = 0.03
    max_odometry_scale_ratio: float = 1.15
    outlier_area_m2: float = 300.0
    """The area over which the anchors that are not access points are distributed."""
    los_prior_odds: float = 3.0
    """That an access point is itself among its anchors."""
    min_inlier_odds: float = 3.0
    shared_wall_log_odds: float = 2.0
    """For each wall that reflects two of the matched access points."""
    distinct_distance_m: float = 2.0
    """A hypothesis is an alternative if the last pose differs by this or by distinct_yaw_rad."""
    distinct_yaw_rad: float = 0.3
    min_log_odds_over_null: float = 4.0
    min_log_odds_over_alternatives: float = 3.0
    max_yaw_std_rad: float = 0.1
    undetected_anchor_variance_m2: float = 1e-4


CONFIG = RegistrationConfig()


@dataclass(frozen=True)
class Registration:
    """The similarity transform site_xy = transform_points(site_from_map, scale * map_xy).

    Attributes:
        anchor_indices: The anchors that match their surveyed positions.
        log_odds_over_null: Against a coincidental match.
        log_odds_over_alternatives: Against all distinct registrations together.
    """

    site_from_map: Floats
    scale: float
    anchor_indices: Ints
    log_odds_over_null: float
    log_odds_over_alternatives: float
    yaw_std_rad: float

    def is_reliable(
        self,
        prior_log_odds: float = 0.0,
        min_log_odds_over_alternatives: float = CONFIG.min_log_odds_over_alternatives,
    ) -> bool:
        """Return whether to accept it. prior_log_odds adds to log_odds_over_null."""
        return (
            self.log_odds_over_null + prior_log_odds > CONFIG.min_log_odds_over_null
            and self.log_odds_over_alternatives > min_log_odds_over_alternatives
            and self.yaw_std_rad < CONFIG.max_yaw_std_rad
        )

    def compute_rms_displacement_m(self, points: Floats) -> float:
        """Return the root mean square distance by which it moves points (N, 2) of the map."""
        displacement = transform_points(self.site_from_map, self.scale * points) - points
        return float(np.sqrt(np.mean(compute_norm(displacement) ** 2)))


@dataclass(frozen=True)
class _Candidates:
    """C anchors that may be surveyed access points. Each array is (C,); positions are complex."""

    anchor_index: Ints
    access_point_index: Ints
    prior_odds: Floats
    map_position: Floats
    site_position: Floats
    variance: Floats


@dataclass(frozen=True)
class _Hypotheses:
    """H transforms, each of which maps the candidates first and second (H,) onto their survey.

    factor (H,) is the complex rotation and scale. inlier_odds (H, C) are the other candidates'.
    """

    first: Ints
    second: Ints
    factor: Floats
    inlier_odds: Floats
    log_odds: Floats


def get_surveyed_positions(site: Site, access_point_names: tuple[str, ...]) -> Floats:
    """Return the surveyed positions (A, 2), with NaN for the names that site lacks."""
    positions = [site.access_points.get(name, (np.nan, np.nan)) for name in access_point_names]
    return np.array(positions, dtype=float).reshape(-1, 2)


def estimate_registration(
    state: SlamState,
    conditional_covariances: Floats,
    direct_path_probability: Floats,
    surveyed_xy: Floats,
    odometry_scale: float | None,
) -> Registration | None:
    """Return the most probable registration, or None if there is no plausible one.

    Each pair of anchors gives a hypothesis, which the other access points score.

    Args:
        conditional_covariances: (K, 2, 2).
        direct_path_probability: (K,), that each anchor is its access point.
        surveyed_xy: (A, 2), NaN where not surveyed.
        odometry_scale: Metres per map unit according to odometry, if there is any.
    """
    anchors = state.anchors
    is_surveyed = np.isfinite(surveyed_xy[anchors.access_point_index, 0])
    indices = np.flatnonzero((direct_path_probability > 0) & is_surveyed)
    access_point = anchors.access_point_index[indices]
    candidates = _Candidates(
        anchor_index=indices,
        access_point_index=access_point,
        prior_odds=CONFIG.los_prior_odds * direct_path_probability[indices],
        map_position=anchors.xy[indices] @ [1, 1j],
        site_position=surveyed_xy[access_point] @ [1, 1j],
        # New anchors are overconfident, so the trace is used as the variance of one axis.
        variance=np.trace(conditional_covariances[indices], axis1=1, axis2=2),
    )
    first, second = _select_pairs(candidates)
    if not len(first):
        return None
    hypotheses = _score_hypotheses(candidates, first, second, odometry_scale)
    best = int(hypotheses.log_odds.argmax())

    inliers = _select_inliers(candidates, hypotheses, best)
    anchor_indices = candidates.anchor_index[inliers]
    site_from_map, scale = fit_similarity_transform(
        anchors.xy[anchor_indices],
        surveyed_xy[access_point[inliers]],
        1 / (candidates.variance[inliers] + CONFIG.survey_error_std_m**2),
    )
    max_ratio = CONFIG.max_odometry_scale_ratio
    if odometry_scale and not 1 / max_ratio < scale / odometry_scale < max_ratio:
        return None
    log_odds = hypotheses.log_odds[best]
    wall_count = _count_implied_walls(anchors, conditional_covariances, anchor_indices)
    null_log_odds = np.log1p(candidates.prior_odds.sum())
    last_xy = state.keyframes.poses[-1, :2]
    return Registration(
        site_from_map,
        scale,
        anchor_indices,
        log_odds_over_null=log_odds - null_log_odds + CONFIG.shared_wall_log_odds * wall_count,
        log_odds_over_alternatives=log_odds
        - _sum_alternatives(candidates, hypotheses, best, last_xy),
        yaw_std_rad=_compute_yaw_std_rad(candidates, inliers),
    )


def apply_registration(
    state: SlamState,
    conditional_covariances: Floats,
    registration: Registration,
    surveyed_xy: Floats,
) -> tuple[SlamState, Floats]:
    """Return state in the site's frame, and its anchors' isotropic covariances (K, 2, 2).

    Each access point in surveyed_xy (A, 2) without a matched anchor gets a new one. The survey
    priors are wide until the survey has been tested.
    """
    state = state.transform_frame(registration.site_from_map, registration.scale)
    anchors = state.anchors
    matched = anchors.access_point_index[registration.anchor_indices]
    anchors = replace(
        anchors,
        virtual=anchors.virtual | np.isfinite(surveyed_xy[anchors.access_point_index, 0]),
        wall_index=np.full(len(anchors), NO_WALL),
        surveyed_xy=np.full_like(anchors.xy, np.nan),
    ).replace_rows(registration.anchor_indices, virtual=False, surveyed_xy=surveyed_xy[matched])

    unmatched = np.setdiff1d(np.flatnonzero(np.isfinite(surveyed_xy[:, 0])), matched)
    added = Anchors.create_virtual(unmatched, surveyed_xy[unmatched])
    added = added.replace_rows(slice(None), virtual=False, surveyed_xy=added.xy)
    variance = np.r_[
        np.trace(conditional_covariances, axis1=1, axis2=2) / 2,
        np.full(len(added), CONFIG.undetected_anchor_variance_m2),
    ]
    anchors = Anchors.concatenate_tables([anchors, added])
    anchors = anchors.replace_rows(slice(None), survey_std_m=CONFIG.survey_error_std_m)
    return replace(state, anchors=anchors), variance[:, None, None] * np.eye(2)


def _select_pairs(candidates: _Candidates) -> tuple[Ints, Ints]:
    """Return all pairs of the best candidates that are distinct in the map and in the site."""
    variance = candidates.variance
    order = np.argsort(-candidates.prior_odds / np.sqrt(variance + CONFIG.survey_error_std_m**2))
    precise = order[variance[order] < CONFIG.max_anchor_std_m**2][: CONFIG.max_paired_anchor_count]
    first, second = precise[np.array(np.triu_indices(len(precise), 1))]
    is_distinct = candidates.site_position[first] != candidates.site_position[second]
    is_distinct &= candidates.map_position[first] != candidates.map_position[second]
    return first[is_distinct], second[is_distinct]


def _score_hypotheses(
    candidates: _Candidates, first: Ints, second: Ints, odometry_scale: float | None
) -> _Hypotheses:
    in_site, in_map = candidates.site_position, candidates.map_position
    access_point = candidates.access_point_index
    prior_odds = candidates.prior_odds
    baseline = in_site[second] - in_site[first]
    factor = baseline / (in_map[second] - in_map[first])

    # A candidate's residual has its own variance, plus the pair's interpolated to its position.
    variance = candidates.variance * np.abs(factor[:, None]) ** 2 + CONFIG.survey_error_std_m**2
    rows = np.arange(len(first))
    fraction = (in_site - in_site[first, None]) / baseline[:, None]
    variance += (
        np.abs(1 - fraction) ** 2 * variance[rows, first, None]
        + np.abs(fraction) ** 2 * variance[rows, second, None]
    )
    residual = in_site[first, None] + factor[:, None] * (in_map - in_map[first, None]) - in_site
    kernel = np.exp(-(np.abs(residual) ** 2) / (2 * variance))
    inlier_odds = prior_odds * CONFIG.outlier_area_m2 / (TAU * variance) * kernel
    is_other = (access_point != access_point[first, None]) & (
        access_point != access_point[second, None]
    )
    inlier_odds = np.where(is_other, inlier_odds, 0)

    log_odds = np.log(prior_odds[first]) + np.log(prior_odds[second])
    log_odds += np.log1p(inlier_odds @ (access_point[:, None] == np.unique(access_point))).sum(
        axis=1
    )
    if odometry_scale:
        log_odds += _compute_baseline_log_odds(
            np.abs(baseline),
            odometry_scale * np.abs(baseline / factor),
            odometry_scale**2 * (candidates.variance[first] + candidates.variance[second]),
        )
    return _Hypotheses(first, second, factor, inlier_odds, log_odds)


def _compute_baseline_log_odds(surveyed_m: Floats, mapped_m: Floats, variance: Floats) -> Floats:
    """Return the log odds that two distances agree other than by coincidence (Student's t)."""
    scale_variance = (CONFIG.odometry_scale_std * surveyed_m) ** 2
    variance = variance + 2 * CONFIG.survey_error_std_m**2 + scale_variance
    log_kernel = -2.5 * np.log1p((mapped_m - surveyed_m) ** 2 / (4 * variance))
    return np.asarray(log_kernel + np.log(CONFIG.outlier_area_m2 / (TAU * variance)) / 2)


def _select_inliers(candidates: _Candidates, hypotheses: _Hypotheses, index: int) -> Ints:
    """Return the pair of hypothesis index, and each other access point's best inlier."""
    odds = hypotheses.inlier_odds[index]
    others = [
        np.where(candidates.access_point_index == access_point, odds, 0).argmax()
        for access_point in set(candidates.access_point_index[odds > CONFIG.min_inlier_odds])
    ]
    return np.array([hypotheses.first[index], hypotheses.second[index], *others])


def _sum_alternatives(
    candidates: _Candidates, hypotheses: _Hypotheses, index: int, last_xy: Floats
) -> float:
    """Return the total log odds of the hypotheses that give another last pose than index does."""
    first, factor = hypotheses.first, hypotheses.factor
    offset = last_xy @ [1, 1j] - candidates.map_position[first]
    position = candidates.site_position[first] + factor * offset
    is_distinct = np.abs(np.angle(factor / factor[index])) > CONFIG.distinct_yaw_rad
    is_distinct |= np.abs(position - position[index]) > CONFIG.distinct_distance_m
    return float(np.logaddexp.reduce(hypotheses.log_odds[is_distinct], initial=-np.inf))


def _compute_yaw_std_rad(candidates: _Candidates, inliers: Ints) -> float:
    weight = 1 / (candidates.variance[inliers] + 1e-3)
    position = candidates.map_position[inliers]
    squared_lever_arm = np.abs(position - np.average(position, weights=weight)) ** 2
    return float((weight @ squared_lever_arm) ** -0.5)


def _count_implied_walls(anchors: Anchors, covariances: Floats, physical_indices: Ints) -> int:
    """Return the number of shared walls if the anchors physical_indices are the access points."""
    is_matched = np.isin(anchors.access_point_index, anchors.access_point_index[physical_indices])
    is_virtual = ~np.isin(np.arange(len(anchors)), physical_indices)
    anchors = replace(anchors, virtual=is_virtual)[is_matched]
    return count_shared_walls(assign_wall_constraints(anchors, anchors.xy, covariances[is_matched]))
