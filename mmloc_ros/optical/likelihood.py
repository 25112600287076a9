"""`optical-ml`: the maximum-likelihood estimator, with a chi-squared test of its residual."""

from collections import deque
from functools import cached_property
from statistics import median_high

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.optical.config import ESTIMATION
from mmloc_ros.optical.hypotheses import are_fixes_consistent, compute_squared_mahalanobis
from mmloc_ros.optical.noise import OpticalNoiseModel, WeightedCirs, get_illuminated_channel_mask
from mmloc_ros.optical.response import CirModel
from mmloc_ros.optical.search import CirGridSearch, Minima, run_gauss_newton


class MaximumLikelihoodEstimator:
    """Estimates positions under one calibrated channel model."""

    def __init__(self, cir_model: CirModel) -> None:
        self._cir_model = cir_model
        self._noise = OpticalNoiseModel(cir_model.table.pulse, cir_model.delay_s)
        self._recent_noise_a: deque[float] = deque(maxlen=ESTIMATION.noise_window_size)
        self._calibration = cir_model.calibration
        free_gain = self._calibration.inflate_gain_uncertainty()
        self._free_gain_model = CirModel(cir_model.table, free_gain, cir_model.delay_s)
        self._can_detect_dimming = self._noise.can_resolve_edge and (
            self._calibration.is_leading_edge or self._calibration.explains_all_samples
        )
        self.source = "optical-edge" if self._calibration.is_leading_edge else "optical-ml"

    def estimate_position(
        self, current_a: Floats, prior_xy: Floats | None = None, is_local_search: bool = False
    ) -> PositionFix | None:
        """Return the position hypotheses that explain a CIR (Q, S), or None.

        The search also starts from `prior_xy` (2,), and with `is_local_search` from there alone.
        """
        noise_a = self._estimate_noise(current_a, prior_xy is not None)
        if noise_a is None:
            return None
        channel_mask = get_illuminated_channel_mask(current_a, noise_a)
        return self._fit_channels(current_a, channel_mask, noise_a, prior_xy, is_local_search)

    def estimate_with_fault_exclusion(
        self, current_a: Floats, prior_xy: Floats | None = None, is_local_search: bool = False
    ) -> PositionFix | None:
        """Like `estimate_position`, assuming that one photodiode is shadowed or clipped."""
        noise_a = self._estimate_noise(current_a, prior_xy is not None)
        if noise_a is None:
            return None
        channel_mask = get_illuminated_channel_mask(current_a, noise_a)
        peak_a = np.where(channel_mask, current_a.max(axis=-1), 0)
        brightest = np.argsort(-peak_a)[: channel_mask.sum()]
        masks = [
            channel_mask & (np.arange(len(channel_mask)) != excluded)
            for excluded in brightest[: ESTIMATION.max_excluded_candidate_count]
        ]
        fixes = [
            self._fit_channels(
                current_a, mask, noise_a, prior_xy, is_local_search, is_exclusion=True
            )
            for mask in masks
        ]
        valid_fixes = [fix for fix in fixes if fix is not None]
        if not valid_fixes or not all(
            are_fixes_consistent(valid_fixes[0], other) for other in valid_fixes[1:]
        ):
            return None
        # Any subset may include the faulty photodiode, so return the least precise fix.
        return max(valid_fixes, key=lambda fix: fix.total_variance_m2)

    @cached_property
    def _grid_search(self) -> CirGridSearch:
        """Built on first use: the leading-edge search is large, and most rooms never need it."""
        return CirGridSearch(self._cir_model)

    def _estimate_noise(self, current_a: Floats, is_tracking: bool) -> Floats | None:
        """Return the noise's standard deviation (Q,): calibrated, or else estimated from the CIR.

        One CIR often gives half the true value, and then fails the residual test. While tracking,
        the median of the recent estimates is therefore a lower bound.
        """
        if self._calibration.noise_std_a is not None:
            return self._calibration.noise_std_a
        noise_a = self._noise.estimate_from_cir(current_a)
        if noise_a is None or not is_tracking:
            return noise_a
        self._recent_noise_a.append(float(noise_a[0]))
        return np.maximum(noise_a, median_high(self._recent_noise_a))

    def _fit_channels(
        self,
        current_a: Floats,
        channel_mask: Bools,
        noise_a: Floats,
        prior_xy: Floats | None,
        is_local_search: bool,
        is_exclusion: bool = False,
    ) -> PositionFix | None:
        """Fit the channels in `channel_mask` (Q,). With `is_exclusion`, the tests are stricter."""
        if np.count_nonzero(channel_mask) < self._get_min_channel_count(is_exclusion):
            return None
        cirs = self._noise.weight_cirs(
            current_a[None], channel_mask[None], noise_a, self._calibration.is_leading_edge
        )
        starts = np.empty((0, 2)) if prior_xy is None else prior_xy.reshape(-1, 2)
        if prior_xy is None or not is_local_search:
            starts = np.vstack([self._grid_search.find_starts(cirs)[1], starts])
        cir_index = np.zeros(len(starts), dtype=int)
        minima = run_gauss_newton(self._cir_model, cirs, cir_index, starts)
        excess_cost = self._compute_excess_cost(cirs, minima, is_strict=is_exclusion)
        if (
            self._can_detect_dimming
            and (excess_cost is None or self._calibration.is_leading_edge)
            and channel_mask.sum() > 1
        ):
            # A dimmer leading edge fits as a later one, so edges are always tested for dimming.
            if excess_cost is not None:
                is_competitive = minima.cost < minima.min_cost + ESTIMATION.hypothesis_cost_margin
                starts = np.unique(minima.xy[is_competitive].round(2), axis=0)
            free_gain_minima = run_gauss_newton(
                self._free_gain_model, cirs, cir_index[: len(starts)], starts
            )
            if free_gain_minima.min_cost < minima.min_cost - ESTIMATION.gain_change_cost_decrease:
                minima = free_gain_minima
                excess_cost = self._compute_excess_cost(cirs, minima, is_strict=True)
        return None if excess_cost is None else self._build_fix(minima, excess_cost)

    def _build_fix(self, minima: Minima, excess_cost: float) -> PositionFix | None:
        """Return the distinct minima with near-minimal cost; None if too many or too imprecise."""
        inflation = 1 + ESTIMATION.absorbed_error_ratio * excess_cost
        covariance_scale = inflation * self._calibration.covariance_scale
        xy = minima.xy
        covariance = covariance_scale * minima.covariance
        log_weight: Floats = np.zeros(1)
        sagitta_m = (covariance[:, :1, :1] + covariance[:, 1:, 1:]) / ESTIMATION.arc_radius_m
        covariance += sagitta_m * sagitta_m * np.eye(2)
        if len(xy) > 1:
            kept, log_weight = _select_distinct_minima(minima, covariance, covariance_scale)
            xy, covariance = xy[kept], covariance[kept]
        correlated_fraction = self._get_correlated_error_fraction()
        fix = PositionFix(
            xy, covariance, log_weight, self.source, correlated_fraction, correlation_length=1
        )
        max_variance_m2 = ESTIMATION.max_fix_std_m**2
        if self._calibration.noise_std_a is None and len(self._calibration.log_gain) > 1:
            # With one photodiode the limit is not relaxed, because its likelihood is a ring.
            max_variance_m2 *= self._calibration.covariance_scale
        if len(xy) > ESTIMATION.max_hypothesis_count or fix.total_variance_m2 > max_variance_m2:
            return None
        return fix

    def _get_correlated_error_fraction(self) -> float:
        if self._calibration.noise_std_a is None:
            return 1.0  # The error of an uncalibrated model is systematic.
        return PositionFix.correlated_error_fraction if self._calibration.is_leading_edge else 0.0

    def _get_min_channel_count(self, is_exclusion: bool) -> int:
        """Return how many channels a fix needs. After an exclusion, the rest must be redundant."""
        delay_count = len(self._cir_model.delay_s)
        if self._calibration.is_leading_edge:
            return 3 if is_exclusion or self._calibration.noise_std_a is None else 2
        if delay_count == 1 or not self._cir_model.table.group_count:
            return 4 if is_exclusion else 3
        return 2 if is_exclusion and delay_count < 8 else 1

    def _compute_excess_cost(
        self, cirs: WeightedCirs, minima: Minima, is_strict: bool
    ) -> float | None:
        """Return the lowest cost beyond what noise explains; None if the residual test fails."""
        value_count = int(np.count_nonzero(cirs.channel_mask)) * len(self._cir_model.delay_s)
        degrees_of_freedom = max(value_count - 2, 1)
        cost_std = (2 * degrees_of_freedom) ** 0.5
        margin = ESTIMATION.residual_test_sigmas * cost_std
        if not self._calibration.is_leading_edge:
            margin += ESTIMATION.multipath_cost_margin
        min_cost = minima.min_cost
        if self._calibration.noise_std_a is None:
            # The noise was estimated from few values, so it is uncertain itself.
            margin += 2 * degrees_of_freedom
        if (
            not self._calibration.is_leading_edge
            and not is_strict
            and min_cost >= degrees_of_freedom + margin
        ):
            signal = cirs.weight * cirs.current_a
            margin += self._calibration.model_error_fraction**2 * np.vdot(signal, signal)
        if not min_cost < degrees_of_freedom + margin:
            return None
        return float(max(min_cost - degrees_of_freedom - 2 * cost_std, 0))


def _select_distinct_minima(
    minima: Minima, covariance: Floats, covariance_scale: float
) -> tuple[list[int], Floats]:
    """Return the indices of distinct minima by descending weight, and their log weights."""
    log_weight = (np.log(np.linalg.det(minima.covariance)) - minima.cost / covariance_scale) / 2
    is_remaining = (
        minima.cost - minima.min_cost < ESTIMATION.hypothesis_cost_margin * covariance_scale
    )
    kept: list[int] = []
    while is_remaining.any():
        best = int(np.where(is_remaining, minima.cost, np.inf).argmin())
        kept.append(best)
        distances = compute_squared_mahalanobis(minima.xy - minima.xy[best], covariance[best])
        is_remaining &= distances > ESTIMATION.distinct_hypothesis_chi2
    kept.sort(key=lambda index: -log_weight[index])
    return kept, log_weight[kept] - np.logaddexp.reduce(log_weight[kept])
