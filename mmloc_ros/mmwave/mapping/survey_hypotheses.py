"""Hypotheses about the survey's errors, and the registration of a free network under each.

A hypothesis says which anchor each access point is, which coordinates are blunders, and whether the
survey is mirrored, scaled or has two names swapped. Its evidence is the density of the surveyed
coordinates, with the similarity transform integrated out. Positions are complex where a rotation
with a scale is one factor. There are A access points, C candidate anchors and H fits.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import combinations, product

import numpy as np

from mmloc_ros.core.arrays import Floats, Ints
from mmloc_ros.core.tables import Table
from mmloc_ros.mmwave.mapping.free_network import build_similarity_jacobian

OUTLIER = -1
"""In place of a candidate: the access point's likeliest anchor is not at its surveyed position."""


@dataclass(frozen=True)
class SurveyHypothesisConfig:
    """Prior probabilities of the survey's faults, and limits of the search."""

    understated_stds_m: tuple[float, ...] = (0.12, 0.35)
    """What the survey's standard deviation may be instead of the stated one."""
    understated_probability: float = 0.02
    map_variance_factors: tuple[float, ...] = (1.0, 6.0)
    map_variance_probabilities: tuple[float, ...] = (0.9, 0.1)
    """Wrong associations make the errors of a map heavy-tailed."""
    anchor_model_std_m: float = 0.03
    """Unresolved paths shift an anchor by about this much, however many detections it has."""
    outlier_std_m: float = 2.0
    odometry_scale_std: float = 0.03
    unknown_scale_std: float = 0.3
    max_varied_count: int = 6
    """Access points with the largest residuals, whose choices one round of the search varies."""
    beam_width: int = 3
    max_round_count: int = 8
    min_log_odds: float = -9.0
    """Against the best hypothesis, below which the search does not continue from one."""


CONFIG = SurveyHypothesisConfig()


class GrossFault(Enum):
    """An error of the survey as a whole."""

    NONE = auto()
    MIRRORED = auto()
    SCALED = auto()
    SWAPPED = auto()


@dataclass(frozen=True)
class Hypothesis:
    """`choices` has each access point's candidate or OUTLIER; `swap` is a pair of access points."""

    choices: tuple[int, ...]
    fault: GrossFault = GrossFault.NONE
    swap: tuple[int, ...] = ()

    @property
    def survey_rows(self) -> list[int]:
        """The row of the survey that belongs to each access point."""
        partners = dict(zip(self.swap, reversed(self.swap), strict=True))
        return [partners.get(row, row) for row in range(len(self.choices))]


@dataclass(frozen=True)
class SurveyProblem:
    """A free network's candidate anchors, and the survey of their access points.

    surveyed_xy (A, 2), stated_std_m (A,), outlier_probability (A,): of each access point.
    likeliest (A,): the index of its likeliest candidate.
    access_point (C,), probability (C,): each candidate's access point, and the prior of being it.
    xy (C, 2), covariance (C, 2, C, 2): relative to the trajectory's centre.
    odometry_scale: metres per map unit according to odometry, if there is any.
    gross_fault_probability: the prior of a mirrored survey, of a wrong scale, and of each swap.
    """

    surveyed_xy: Floats
    stated_std_m: Floats
    outlier_probability: Floats
    likeliest: Ints
    access_point: Ints
    probability: Floats
    xy: Floats
    covariance: Floats
    odometry_scale: float | None
    gross_fault_probability: float

    def get_candidates(self, choices: Ints) -> Ints:
        """The candidates (..., A) that choices (..., A) refer to."""
        return np.where(choices == OUTLIER, self.likeliest, choices)


@dataclass(frozen=True)
class Fits(Table):
    """H registrations site = origin + factor * map, each of one hypothesis at one noise level.

    hypothesis_index (H,): into the list of hypotheses. log_weight (H,): the log posterior, up to a
    constant. origin, factor (H,): complex. covariance (H, 4, 4): of the origin, the log scale and
    the rotation. inlier_std_m (H, A): the survey's noise. residual (H, A): complex, survey minus
    map. gain (H, 4, 2A): the derivative of the parameters by the survey's coordinates.
    """

    hypothesis_index: Ints
    log_weight: Floats
    origin: Floats
    factor: Floats
    covariance: Floats
    inlier_std_m: Floats
    residual: Floats
    gain: Floats


def search_hypotheses(
    problem: SurveyProblem, initial_choices: Iterable[tuple[int, ...]]
) -> tuple[list[Hypothesis], Fits]:
    """Beam search from initial_choices. Returns each hypothesis that was tried, and their fits."""
    hypotheses = [Hypothesis(choices) for choices in dict.fromkeys(initial_choices)]
    fits = _fit_noise_levels(problem, hypotheses, 0)
    expanded: set[int] = set()
    beam = list(range(len(hypotheses)))
    for _round in range(CONFIG.max_round_count):
        expanded.update(beam)
        neighbours: dict[Hypothesis, None] = {}
        for index in beam:
            row = np.where(fits.hypothesis_index == index, fits.log_weight, -np.inf).argmax()
            neighbours |= dict.fromkeys(
                _list_neighbours(problem, hypotheses[index], np.abs(fits.residual[row]))
            )
        known = set(hypotheses)
        if new := [hypothesis for hypothesis in neighbours if hypothesis not in known]:
            fits = Fits.concatenate_tables([fits, _fit_noise_levels(problem, new, len(hypotheses))])
            hypotheses += new
        log_odds = fits.log_weight.reshape(len(hypotheses), -1).max(axis=1) - fits.log_weight.max()
        order = np.argsort(-log_odds)[: CONFIG.beam_width].tolist()
        beam = [i for i in order if i not in expanded and log_odds[i] > CONFIG.min_log_odds]
        if not beam:
            break
    return hypotheses, fits


def fit_hypotheses(
    problem: SurveyProblem,
    hypotheses: Sequence[Hypothesis],
    inlier_std_m: Floats,
    map_variance_factor: Floats,
) -> Fits:
    """Fit each hypothesis at each of L noise levels, given as arrays (L, A) and (L,)."""
    index = np.arange(len(hypotheses)).repeat(len(inlier_std_m))
    inlier_std_m = np.tile(inlier_std_m, (len(hypotheses), 1))
    choices = np.array([hypothesis.choices for hypothesis in hypotheses])[index]
    faults = np.array([hypothesis.fault for hypothesis in hypotheses])[index]
    surveyed = (problem.surveyed_xy @ [1, 1j])[[h.survey_rows for h in hypotheses]][index]
    # The mirror image of the survey is fitted, since that leaves the map's covariance as it is.
    surveyed = np.where((faults == GrossFault.MIRRORED)[:, None], surveyed.conj(), surveyed)
    candidates, is_outlier = problem.get_candidates(choices), choices == OUTLIER
    position = (problem.xy @ [1, 1j])[candidates]
    coordinates = (2 * candidates[..., None] + [0, 1]).reshape(len(index), -1)
    covariance = problem.covariance.reshape(problem.xy.size, -1)
    covariance = covariance[coordinates[:, :, None], coordinates[:, None]]
    covariance *= np.tile(map_variance_factor, len(hypotheses))[:, None, None]

    variance = np.where(is_outlier, CONFIG.outlier_std_m, inlier_std_m) ** 2
    variance += CONFIG.anchor_model_std_m**2
    map_variance = np.einsum("hii->hi", covariance).reshape(*position.shape, 2).mean(axis=2)
    origin, factor = _fit_similarity(position, surveyed, 1 / (variance + map_variance))
    residual = surveyed - origin[:, None] - factor[:, None] * position
    # An outlier's distribution is heavy-tailed: its width adapts to the residual, at a cost.
    tail_factor = np.where(is_outlier, np.maximum(np.abs(residual) ** 2 / 2 / variance, 1), 1)
    log_prior = np.log(
        np.where(is_outlier, problem.outlier_probability, problem.probability[choices])
    )
    log_prior = (log_prior - np.log(tail_factor) / 2).sum(axis=1)
    log_prior += np.where(faults == GrossFault.NONE, 0, np.log(problem.gross_fault_probability))

    covariance = rotate_covariance(covariance, factor)
    np.einsum("hii->hi", covariance)[:] += (variance * tail_factor).repeat(2, axis=1)
    has_scale = (faults != GrossFault.SCALED) & (problem.odometry_scale is not None)
    scale_std = np.where(has_scale, CONFIG.odometry_scale_std, CONFIG.unknown_scale_std)
    scale_residual = np.log((problem.odometry_scale or 1.0) / np.abs(factor))
    scale_std = np.where(has_scale, scale_std, np.maximum(scale_std, np.abs(scale_residual)))
    step, parameter_covariance, gain, log_evidence = _refine_similarity(
        factor[:, None] * position, residual, covariance, scale_residual, scale_std
    )
    origin = origin + step[:, :2] @ [1, 1j]
    factor = factor * np.exp(step[:, 2:] @ [1, 1j])
    residual = surveyed - origin[:, None] - factor[:, None] * position
    return Fits(
        index,
        log_prior + log_evidence,
        origin,
        factor,
        parameter_covariance,
        inlier_std_m,
        residual,
        gain,
    )


def rotate_covariance(covariance: Floats, factor: Floats) -> Floats:
    """The joint covariances (H, 2A, 2A) of points after multiplication by a complex factor (H,)."""
    rotation = np.array([[factor.real, -factor.imag], [factor.imag, factor.real]])
    rotation = rotation.transpose(2, 0, 1)[:, None]
    count, size, _ = covariance.shape
    rotated = (rotation @ covariance.reshape(count, -1, 2, size)).reshape(count, size, size)
    rotated = rotation @ rotated.swapaxes(1, 2).reshape(count, -1, 2, size)
    return np.asarray(rotated.reshape(count, size, size))


def split_complex(values: Floats) -> Floats:
    """The real and imaginary parts (..., 2)."""
    return np.stack([values.real, values.imag], axis=-1)


def _fit_noise_levels(
    problem: SurveyProblem, hypotheses: Sequence[Hypothesis], first_index: int
) -> Fits:
    """Fit each hypothesis at each combination of the survey's noise and the map's."""
    understated = [(std, CONFIG.understated_probability) for std in CONFIG.understated_stds_m]
    map_levels = zip(CONFIG.map_variance_factors, CONFIG.map_variance_probabilities, strict=True)
    levels = np.array([(*a, *b) for a, b in product([(0.0, 1.0), *understated], map_levels)])
    std_m, std_probability, factor, factor_probability = levels.T
    fits = fit_hypotheses(
        problem, hypotheses, np.hypot(problem.stated_std_m, std_m[:, None]), factor
    )
    log_prior = np.tile(np.log(std_probability * factor_probability), len(hypotheses))
    return replace(
        fits,
        hypothesis_index=fits.hypothesis_index + first_index,
        log_weight=fits.log_weight + log_prior,
    )


def _list_neighbours(
    problem: SurveyProblem, hypothesis: Hypothesis, residual_m: Floats
) -> list[Hypothesis]:
    """The hypotheses that differ in one access point's choice, or in the gross fault."""
    varied = sorted(np.argsort(-residual_m)[: CONFIG.max_varied_count].tolist())
    choices = hypothesis.choices
    neighbours = [
        replace(hypothesis, choices=(*choices[:row], choice, *choices[row + 1 :]))
        for row in varied
        for choice in (OUTLIER, *np.flatnonzero(problem.access_point == row).tolist())
    ]
    inliers = tuple(problem.get_candidates(np.array(choices)).tolist())
    faults = [GrossFault.NONE, GrossFault.MIRRORED]
    if problem.odometry_scale is not None:
        faults.append(GrossFault.SCALED)
    neighbours += [Hypothesis(inliers, fault) for fault in faults]
    for pair in combinations(varied, 2):
        swapped = tuple(inliers[row] if row in pair else old for row, old in enumerate(choices))
        neighbours.append(Hypothesis(swapped, GrossFault.SWAPPED, pair))
    return neighbours


def _fit_similarity(source: Floats, target: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """The weighted least-squares origin and factor (H,) that take source (H, A) to target."""
    weight = weight / weight.sum(axis=1, keepdims=True)
    source_mean, target_mean = (weight * source).sum(axis=1), (weight * target).sum(axis=1)
    offset = source - source_mean[:, None]
    correlation = (weight * offset.conj() * (target - target_mean[:, None])).sum(axis=1)
    factor = (correlation + 1e-9) / ((weight * np.abs(offset) ** 2).sum(axis=1) + 1e-9)
    return target_mean - factor * source_mean, factor


def _refine_similarity(
    offset: Floats, residual: Floats, covariance: Floats, scale_residual: Floats, scale_std: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """One generalized least-squares step (H, 4), its covariance and gain, and the log evidence."""
    jacobian = build_similarity_jacobian(split_complex(offset)).reshape(len(offset), -1, 4)
    columns = np.dstack([jacobian, split_complex(residual).reshape(len(offset), -1)])
    weighted = np.linalg.solve(covariance, columns).swapaxes(1, 2)
    system = weighted @ columns
    scale_row = np.zeros((len(offset), 5))
    scale_row[:, 2], scale_row[:, 4] = 1 / scale_std, scale_residual / scale_std
    system += scale_row[:, :, None] * scale_row[:, None]
    parameter_covariance = np.linalg.inv(system[:, :4, :4] + 1e-9 * np.eye(4))
    step = (parameter_covariance @ system[:, :4, 4:])[..., 0]
    cost = system[:, 4, 4] - (step * system[:, :4, 4]).sum(axis=1)
    log_volume = np.linalg.slogdet(parameter_covariance)[1] - np.linalg.slogdet(covariance)[1]
    log_evidence = (log_volume - cost) / 2 - np.log(scale_std)
    return step, parameter_covariance, parameter_covariance @ weighted[:, :4], log_evidence
