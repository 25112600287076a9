"""Self-calibration against the installation's errors: the array's bias, then the survey."""

import math
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats, Ints
from mmloc_ros.core.findings import Finding, FindingKind
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.core.site import Site
from mmloc_ros.estimation.motion_model import BIAS_COUNT
from mmloc_ros.mmwave.map.anchors import NO_WALL, Anchors, get_diagonal_blocks
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.map.survey import SurveyAssessment
from mmloc_ros.mmwave.mapping import survey_hypotheses
from mmloc_ros.mmwave.mapping.array_calibration import ArrayCalibration, estimate_array_bias
from mmloc_ros.mmwave.mapping.bundle_adjustment import NormalEquations
from mmloc_ros.mmwave.mapping.expectation_maximization import EmState, run_em_iteration
from mmloc_ros.mmwave.mapping.free_network import (
    adjust_free_network,
    compute_anchor_covariance_root,
)
from mmloc_ros.mmwave.mapping.slam_state import SlamState
from mmloc_ros.mmwave.mapping.survey_hypotheses import (
    OUTLIER,
    SurveyProblem,
    search_hypotheses,
    split_complex,
)
from mmloc_ros.mmwave.mapping.survey_posterior import SurveyPosterior


@dataclass(frozen=True)
class InstallationConfig:
    """Priors of which anchor is an access point, and thresholds for adjusting the map again."""

    candidate_count: int = 2
    """For each access point, besides the anchor that has its survey prior."""
    max_candidate_std_m: float = 2.0
    min_candidate_probability: float = 0.01
    blunder_probability: float = 0.01
    """Of each surveyed position."""
    gross_fault_probability: float = 5e-4
    """Below the integrity risk, since a site of two access points could never refute it."""
    untested_gross_fault_probability: float = 0.05
    """Applies instead where three access points are received, so that poses wait for the test."""
    tested_area_m2: float = 15.0
    """The mapped area from which a test that is still open, as in a corridor, is given up."""
    unseen_odds: float = 0.3
    """That none of an access point's anchors is the line of sight, before any exploration."""
    exploration_area_m2: float = 15.0
    """Divides those odds by e."""
    shared_wall_log_odds: float = 2.0
    """That a physical anchor is right, for each wall that also reflects another access point."""
    max_direct_loss_db: float = 3.0
    """An anchor that is weaker than the other access points by more is probably a reflection."""
    min_odometry_fraction: float = 0.5
    max_unchanged_bias_rad: float = math.radians(0.3)
    max_unchanged_shift_m: float = 0.1
    max_agreement_distance_m: float = 0.5
    """Of an anchor from its survey, in the hypothesis from which the search starts."""


CONFIG = InstallationConfig()


@dataclass(frozen=True)
class _Candidates:
    """The anchors (C,) that may be the A located access points, and the test of their survey."""

    names: tuple[str, ...]
    anchor_index: Ints
    problem: SurveyProblem
    stated_covariance: Floats


def calibrate_installation(
    state: EmState, radio_map: RadioMap, site: Site
) -> tuple[EmState, SurveyAssessment]:
    """Return state with the array's bias and the survey priors that the measurements support.

    If radio_map is not registered, the survey is only tested.
    """
    if not len(state.anchors):
        return state, radio_map.survey
    network = adjust_free_network(state)
    array = estimate_array_bias(network)
    bias_change_rad = np.subtract(array.harmonics_rad, state.estimate.receiver.bias_harmonics_rad)
    receiver = replace(state.estimate.receiver, bias_harmonics_rad=array.harmonics_rad)
    state = _replace_slam_state(state, replace(state.estimate.slam_state, receiver=receiver))
    has_changed = bool(np.abs(bias_change_rad).max() > CONFIG.max_unchanged_bias_rad)
    if has_changed:
        network = adjust_free_network(state)

    moved_names = radio_map.survey.moved_names
    findings = [*array.build_findings(receiver), *map(_describe_move, moved_names)]
    survey = SurveyAssessment(
        survey_std_m=site.survey_std_m, findings=tuple(findings), moved_names=moved_names
    )
    candidates = _select_candidates(state, network, array, radio_map, site)
    if candidates is None:
        return state, survey
    problem = candidates.problem
    initial_choices = _list_initial_choices(candidates, state.anchors)
    posterior = SurveyPosterior(
        problem, *search_hypotheses(problem, initial_choices), candidates.stated_covariance
    )
    is_direct = _classify_direct_anchors(state.anchors, candidates, posterior)
    xy, covariances = posterior.compute_positions()
    survey = replace(
        survey,
        names=candidates.names,
        xy=xy,
        covariances=covariances,
        survey_std_m=float(np.median(posterior.fit.inlier_std_m)),
        findings=(*findings, *posterior.build_findings(candidates.names, is_direct)),
    )
    # A floor plan or pose priors fix the frame, whatever the access points' survey says.
    if not radio_map.is_registered or radio_map.is_from_floor_plan:
        return state, survey
    if survey.frame_fault:
        return _release_survey_priors(state, network, candidates), survey
    if state.keyframes.has_prior.sum() <= 1:
        origin, covariance = posterior.fit.origin[0], posterior.compute_frame_covariance()
        survey = replace(survey, frame_origin=split_complex(origin), frame_covariance=covariance)
    return _apply_hypothesis(state, network, candidates, posterior, is_direct, has_changed), survey


def _describe_move(name: str) -> Finding:
    message = f"{name} has moved from its surveyed position; survey it again"
    return Finding(FindingKind.SURVEY_OUTLIER, message, (name,))


def _replace_slam_state(state: EmState, slam_state: SlamState) -> EmState:
    return replace(state, estimate=replace(state.estimate, slam_state=slam_state))


def _select_candidates(
    state: EmState,
    network: NormalEquations,
    array: ArrayCalibration,
    radio_map: RadioMap,
    site: Site,
) -> _Candidates | None:
    """None unless at least two surveyed access points have an anchor that is well located."""
    anchors, keyframes = state.anchors, network.state.keyframes
    information = get_diagonal_blocks(network.information[BIAS_COUNT:, BIAS_COUNT:])
    variance_m2 = np.trace(np.linalg.inv(information), axis1=1, axis2=2)
    odds = state.compute_direct_path_probability()
    is_located = (odds > 0) & (variance_m2 < CONFIG.max_candidate_std_m**2)
    wall_sizes = np.bincount(anchors.wall_index - NO_WALL)[anchors.wall_index - NO_WALL]
    is_shared = (anchors.wall_index != NO_WALL) & (wall_sizes >= 2)
    wall_count = np.bincount(anchors.access_point_index, is_shared)[anchors.access_point_index]
    odds = np.maximum(odds, CONFIG.min_candidate_probability)
    odds *= np.exp(np.where(anchors.virtual, 0, CONFIG.shared_wall_log_odds * wall_count))
    unseen_odds = CONFIG.unseen_odds * math.exp(
        -radio_map.mapped_area_m2 / CONFIG.exploration_area_m2
    )
    if keyframes.detections.has_one_path_per_access_point:
        unseen_odds = 0.0

    groups: dict[str, Ints] = {}
    for index, name in enumerate(radio_map.access_point_names):
        rows = np.flatnonzero((anchors.access_point_index == index) & is_located)
        if len(rows) and name in site.access_points and name not in radio_map.survey.moved_names:
            rows = rows[np.argsort(-odds[rows])]
            is_likely = np.arange(len(rows)) < CONFIG.candidate_count
            groups[name] = rows[is_likely | ~anchors.virtual[rows]]
    if len(groups) < 2:
        return None
    anchor_index = np.concatenate(list(groups.values()))
    access_point = np.arange(len(groups)).repeat([len(rows) for rows in groups.values()])
    total_odds = np.bincount(access_point, odds[anchor_index]) + unseen_odds
    root = compute_anchor_covariance_root(network)[anchor_index]
    bias_root = array.anchor_covariance_root[anchor_index]
    covariance = np.tensordot(root, root, (2, 2))
    has_odometry = keyframes.has_increment.mean() > CONFIG.min_odometry_fraction
    gross_fault_probability = CONFIG.gross_fault_probability
    is_test_open = len(groups) < 3 or radio_map.mapped_area_m2 < CONFIG.tested_area_m2
    if is_test_open and _count_received_access_points(keyframes, radio_map, site) >= 3:
        gross_fault_probability = CONFIG.untested_gross_fault_probability
    problem = SurveyProblem(
        surveyed_xy=np.array([site.access_points[name] for name in groups]),
        stated_std_m=np.array([site.get_survey_std(name) for name in groups]),
        outlier_probability=CONFIG.blunder_probability + unseen_odds / total_odds,
        likeliest=access_point.searchsorted(np.arange(len(groups))),
        access_point=access_point,
        probability=odds[anchor_index] / total_odds[access_point],
        xy=network.state.anchors.xy[anchor_index] - keyframes.poses[:, :2].mean(axis=0),
        covariance=covariance + np.tensordot(bias_root, bias_root, (2, 2)),
        odometry_scale=keyframes.estimate_scale_error() if has_odometry else None,
        gross_fault_probability=gross_fault_probability,
    )
    return _Candidates(tuple(groups), anchor_index, problem, covariance)


def _count_received_access_points(keyframes: Keyframes, radio_map: RadioMap, site: Site) -> int:
    """The number of access points that have detections and a valid surveyed position."""
    is_received = keyframes.detections.is_valid.any(axis=(0, 2))
    names = set(compress(radio_map.access_point_names, is_received))
    return len(names.intersection(site.access_points).difference(radio_map.survey.moved_names))


def _list_initial_choices(candidates: _Candidates, anchors: Anchors) -> list[tuple[int, ...]]:
    """The likeliest anchors, and those that agree with the survey in the map's present frame."""
    problem, rows = candidates.problem, candidates.anchor_index
    distance_m = compute_norm(anchors.xy[rows] - problem.surveyed_xy[problem.access_point])
    is_agreeing = anchors.is_surveyed[rows] & (distance_m < CONFIG.max_agreement_distance_m)
    present = np.full(len(problem.likeliest), OUTLIER)
    present[problem.access_point[is_agreeing]] = np.flatnonzero(is_agreeing)
    likeliest = tuple(problem.likeliest.tolist())
    return [likeliest, tuple(present.tolist())] if is_agreeing.sum() >= 2 else [likeliest]


def _classify_direct_anchors(
    anchors: Anchors, candidates: _Candidates, posterior: SurveyPosterior
) -> Bools:
    """Whether each access point's likeliest anchor (A,) has the gain of a line-of-sight path."""
    choices = np.array(posterior.best.choices)
    gain_db = anchors.gain_db[candidates.anchor_index[candidates.problem.get_candidates(choices)]]
    reference_db = gain_db[(choices != OUTLIER) & np.isfinite(gain_db)]
    if not len(reference_db):
        return np.ones(len(choices), dtype=bool)
    return np.asarray(~(gain_db < np.median(reference_db) - CONFIG.max_direct_loss_db))


def _apply_hypothesis(
    state: EmState,
    network: NormalEquations,
    candidates: _Candidates,
    posterior: SurveyPosterior,
    is_direct: Bools,
    has_changed: bool,
) -> EmState:
    """Set the survey priors of the best hypothesis, and register the map anew if it must move."""
    problem, best, fit = candidates.problem, posterior.best, posterior.fit
    choices = np.array(best.choices)
    rows = candidates.anchor_index[problem.get_candidates(choices)]
    previous = state.anchors
    outlier_std_m = np.maximum(survey_hypotheses.CONFIG.outlier_std_m, np.abs(fit.residual[0]))
    std_m = np.where(choices == OUTLIER, outlier_std_m, fit.inlier_std_m[0])
    # An access point that is received only by reflection keeps its undetected physical anchor.
    is_assigned = (choices != OUTLIER) | is_direct | ~previous.virtual[rows]
    rows, std_m = rows[is_assigned], std_m[is_assigned]
    surveyed_xy = problem.surveyed_xy[best.survey_rows][is_assigned]

    slam_state = state.estimate.slam_state
    centre = network.state.keyframes.poses[:, :2].mean(axis=0) @ [1, 1j]
    translation = split_complex(fit.origin - fit.factor * centre)[0]
    site_from_network = np.append(translation, np.angle(fit.factor))
    registered = network.state.transform_frame(site_from_network, float(abs(fit.factor[0])))
    shift_m = compute_norm(registered.keyframes.poses - slam_state.keyframes.poses).mean()
    has_changed |= bool(shift_m > CONFIG.max_unchanged_shift_m or previous.virtual[rows].any())
    anchors = previous
    if has_changed and slam_state.keyframes.has_prior.sum() <= 1:
        slam_state = registered
        is_held = previous.is_surveyed & ~np.isin(np.arange(len(previous)), candidates.anchor_index)
        anchors = replace(registered.anchors, surveyed_xy=previous.surveyed_xy)
        anchors = anchors.replace_rows(is_held, xy=previous.xy[is_held], wall_index=NO_WALL)

    anchors = _assign_survey_priors(anchors, rows, surveyed_xy, std_m)
    state = _replace_slam_state(state, replace(slam_state, anchors=anchors))
    return run_em_iteration(state)[0] if has_changed else state


def _release_survey_priors(
    state: EmState, network: NormalEquations, candidates: _Candidates
) -> EmState:
    """Continue from the free network, which a survey that cannot fit it would only bend.

    Wide priors at the access points' own positions keep the gauge.
    """
    anchors, rows = network.state.anchors, candidates.anchor_index[candidates.problem.likeliest]
    std_m = np.full(len(rows), survey_hypotheses.CONFIG.outlier_std_m)
    anchors = _assign_survey_priors(anchors, rows, anchors.xy[rows], std_m)
    keyframes = replace(state.keyframes, poses=network.state.keyframes.poses)
    slam_state = replace(network.state, anchors=anchors, keyframes=keyframes)
    return run_em_iteration(_replace_slam_state(state, slam_state))[0]


def _assign_survey_priors(anchors: Anchors, rows: Ints, xy: Floats, std_m: Floats) -> Anchors:
    """Make the anchors in rows (R,) the physical ones, with priors at xy (R, 2)."""
    reassigned = anchors.access_point_index[rows[anchors.virtual[rows]]]
    return anchors.replace_rows(
        np.isin(anchors.access_point_index, reassigned),
        virtual=True,
        wall_index=NO_WALL,
        surveyed_xy=np.nan,
    ).replace_rows(rows, virtual=False, surveyed_xy=xy, survey_std_m=std_m)
