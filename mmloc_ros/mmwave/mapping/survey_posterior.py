"""The posterior over the survey's hypotheses: findings, and the uncertainty of the frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.estimates import INTEGRITY_RISK, PROTECTION_NIS
from mmloc_ros.core.findings import Finding, FindingKind
from mmloc_ros.mmwave.mapping.free_network import build_similarity_jacobian
from mmloc_ros.mmwave.mapping.survey_hypotheses import (
    OUTLIER,
    Fits,
    GrossFault,
    Hypothesis,
    SurveyProblem,
    fit_hypotheses,
    rotate_covariance,
    split_complex,
)

_MIN_VARIANCE = 1e-10


@dataclass(frozen=True)
class SurveyPosteriorConfig:
    """Posterior probabilities at which a fault is reported."""

    min_finding_probability: float = 0.9
    min_named_probability: float = 0.2
    """Of an access point, where the data cannot tell which of several is the outlier."""
    min_gross_fault_probability: float = 0.5
    """Lower, since the alternative is a pose with a protection level of many metres."""


CONFIG = SurveyPosteriorConfig()


class SurveyPosterior:
    """`best` is the likeliest hypothesis that has a registration, and `fit` (1 row) is that.

    `fit` is at the survey's expected noise, and takes the map's covariance as it is stated. So it
    is what bundle adjustment computes from the survey priors that `best` implies.
    """

    def __init__(
        self,
        problem: SurveyProblem,
        hypotheses: Sequence[Hypothesis],
        fits: Fits,
        stated_covariance: Floats,
    ) -> None:
        self._problem, self._fits = problem, fits
        self._hypotheses = [hypotheses[index] for index in fits.hypothesis_index.tolist()]
        self._probability: Floats = softmax(fits.log_weight)
        self._faults = np.array([hypothesis.fault for hypothesis in self._hypotheses])
        log_weight = np.where(self._faults == GrossFault.MIRRORED, -np.inf, fits.log_weight)
        weight = softmax(log_weight)
        best_index = int(np.bincount(fits.hypothesis_index, weight).argmax())
        self.best = hypotheses[best_index]
        inlier_std_m = np.sqrt(weight @ fits.inlier_std_m**2)
        stated = replace(problem, covariance=stated_covariance)
        self.fit = fit_hypotheses(stated, [self.best], inlier_std_m[None], np.ones(1))

    def compute_positions(self) -> tuple[Floats, Floats]:
        """Each access point's position (A, 2) in the site's frame, and its covariance (A, 2, 2)."""
        problem, fit = self._problem, self.fit
        candidates = problem.get_candidates(np.array(self.best.choices))
        offset = split_complex(fit.factor * (problem.xy[candidates] @ [1, 1j]))
        covariance = problem.covariance[candidates][:, :, candidates].reshape(1, offset.size, -1)
        covariance = rotate_covariance(covariance, fit.factor)[0]
        jacobian = build_similarity_jacobian(offset).reshape(-1, 4)
        absorbed = jacobian @ fit.gain[0] @ covariance
        covariance += jacobian @ fit.covariance[0] @ jacobian.T - absorbed - absorbed.T
        blocks = np.einsum("aiaj->aij", covariance.reshape(*offset.shape, *offset.shape))
        return offset + split_complex(fit.origin), blocks.copy()

    def compute_frame_covariance(self) -> Floats:
        """The covariance (5, 5) that the other hypotheses add to that of `fit`.

        It is the mixture's second moment, widened until the protection level covers each
        hypothesis whose probability exceeds the integrity risk.
        """
        probability, shifts, covariances = self._list_frame_errors()
        moment = np.einsum("h,hij->ij", probability, covariances)
        moment += (probability * shifts.T) @ shifts
        plausible = np.flatnonzero(probability > INTEGRITY_RISK)
        for row in plausible[np.argsort(-probability[plausible])].tolist():
            nis = 2 * math.log(probability[row] / INTEGRITY_RISK)
            bound = np.outer(shifts[row], shifts[row]) + nis * covariances[row]
            moment = _bound_covariances(moment, bound / PROTECTION_NIS)
        variances, axes = np.linalg.eigh(moment - _append_heading(self.fit.covariance)[0])
        return np.asarray((axes * np.maximum(variances, 0)) @ axes.T)

    def build_findings(self, names: Sequence[str], is_direct: Bools) -> list[Finding]:
        """is_direct (A,) marks the access points whose likeliest anchor is no reflection."""
        probability = {
            fault: self._probability[self._faults == fault].sum() for fault in GrossFault
        }
        if 1 - probability.pop(GrossFault.NONE) < CONFIG.min_gross_fault_probability:
            return self._describe_outliers(names, is_direct) or self._describe_noise()
        faults = sorted(probability, key=probability.__getitem__, reverse=True)
        others = [
            fault for fault in faults[1:] if probability[fault] > CONFIG.min_named_probability
        ]
        return [self._describe_gross_fault(fault, names) for fault in (faults[0], *others)]

    def _list_frame_errors(self) -> tuple[Floats, Floats, Floats]:
        """The probability (H,), mean (H, 5) and covariance (H, 5, 5) of each error of `fit`."""
        fits, origin = self._fits, self.fit.origin
        is_scaled = self._faults == GrossFault.SCALED
        # A wrong scale is as likely the survey's, about its origin, as the odometry's.
        scale = np.abs(fits.factor[is_scaled]) / (self._problem.odometry_scale or 1.0)
        rescaled = fits[is_scaled]
        rescaled = replace(rescaled, origin=rescaled.origin / scale, factor=rescaled.factor / scale)
        probability = np.where(is_scaled, self._probability / 2, self._probability)
        probability = np.r_[probability, probability[is_scaled]]
        is_mirrored = np.r_[self._faults == GrossFault.MIRRORED, np.zeros(len(scale), bool)]
        fits = Fits.concatenate_tables([fits, rescaled])
        ratio = fits.factor / self.fit.factor
        shifts = np.c_[
            split_complex(fits.origin - origin), split_complex(ratio - 1), np.angle(ratio)
        ]
        # A mirrored survey has no registration. A half turn stands for it, which is as invalid.
        covariances = _append_heading(fits.covariance)
        shifts[is_mirrored], covariances[is_mirrored] = (0, 0, -2, 0, np.pi), 0
        # All errors below the integrity risk together leave the protection level valid.
        order = np.argsort(-np.linalg.norm(shifts, axis=1))
        probability[order[probability[order].cumsum() < INTEGRITY_RISK]] = 0
        return probability, shifts, covariances

    def _describe_gross_fault(self, fault: GrossFault, names: Sequence[str]) -> Finding:
        row = int(np.where(self._faults == fault, self._probability, 0).argmax())
        if fault is GrossFault.SWAPPED:
            first, second = sorted(names[index] for index in self._hypotheses[row].swap)
            message = (
                f"{first} and {second} are each at the other's surveyed position, so there is no "
                "pose; swap their names in the site"
            )
            return Finding(FindingKind.SWAPPED_NAMES, message, (first, second))
        if fault is GrossFault.SCALED:
            ratio = abs(self._fits.factor[row]) / (self._problem.odometry_scale or 1.0)
            message = (
                f"distances in the survey are {ratio:.2f} times those by odometry, so there is no "
                "pose; check that the survey is in metres, and check the wheel radius"
            )
            return Finding(FindingKind.SCALE_MISMATCH, message)
        message = (
            "the access points lie as a mirror image of the survey, so there is no pose; check "
            "that the survey's y axis and the azimuths are counter-clockwise from the x axis"
        )
        return Finding(FindingKind.MIRRORED_GEOMETRY, message)

    def _describe_outliers(self, names: Sequence[str], is_direct: Bools) -> list[Finding]:
        is_outlier = (np.array([h.choices for h in self._hypotheses]) == OUTLIER) & is_direct
        if self._probability @ is_outlier.any(axis=1) < CONFIG.min_finding_probability:
            return []
        weight = self._probability[:, None] * is_outlier
        probability = weight.sum(axis=0)
        distance_m = (weight * np.abs(self._fits.residual)).sum(axis=0) / (probability + 1e-12)
        rows = np.argsort(-probability)[: (probability > CONFIG.min_named_probability).sum()]
        descriptions = [
            f"{names[row]} is {distance_m[row]:.1f} m from its surveyed position "
            f"(probability {probability[row]:.2f})"
            for row in rows
        ]
        message = f"{'; '.join(descriptions)}; survey it again"
        named = tuple(names[row] for row in rows)
        return [Finding(FindingKind.SURVEY_OUTLIER, message, named)] if named else []

    def _describe_noise(self) -> list[Finding]:
        stated_std_m = self._problem.stated_std_m
        is_refuted = (self._fits.inlier_std_m > stated_std_m).any(axis=1)
        if self._probability[is_refuted].sum() < CONFIG.min_finding_probability:
            return []
        message = (
            f"the survey's standard deviation is about {np.median(self.fit.inlier_std_m):.2f} m, "
            f"and not the stated {np.median(stated_std_m):.2f} m; the covariance includes that"
        )
        return [Finding(FindingKind.SURVEY_NOISE, message)]


def _bound_covariances(first: Floats, second: Floats) -> Floats:
    """The covariance of least volume whose ellipsoid contains those of both."""
    root = np.linalg.cholesky(first + _MIN_VARIANCE * np.eye(len(first)))
    ratios, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, second).T))
    axes = root @ axes
    return np.asarray((axes * np.maximum(ratios, 1)) @ axes.T)


def _append_heading(covariance: Floats) -> Floats:
    """Covariances (H, 4, 4) of a small similarity, as those (H, 5, 5) of a frame's error."""
    indices = [0, 1, 2, 3, 3]
    return covariance[:, indices][:, :, indices]
