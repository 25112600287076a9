"""Comparing and combining fixes that hold several hypotheses."""

from dataclasses import replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.optical.config import ESTIMATION


def compute_squared_mahalanobis(offsets: Floats, covariance: Floats) -> Floats:
    """Return squared Mahalanobis norms (...) of `offsets` (..., 2) under `covariance`."""
    return np.asarray(
        np.einsum("...i,...ij,...j->...", offsets, np.linalg.inv(covariance), offsets)
    )


def are_fixes_consistent(first: PositionFix, second: PositionFix) -> bool:
    """Whether any hypothesis of `first` is statistically consistent with any of `second`."""
    offsets = first.xy[:, None] - second.xy
    covariance = first.covariance[:, None] + second.covariance
    return bool(
        compute_squared_mahalanobis(offsets, covariance).min() < ESTIMATION.consistency_chi2
    )


def reweight_hypotheses(fix: PositionFix, log_likelihood: Floats) -> PositionFix | None:
    """Add `log_likelihood` (H,) to the weights and prune hypotheses; None if none remains."""
    log_weight = fix.log_weight + log_likelihood
    threshold = log_weight.max() - ESTIMATION.pruning_log_weight
    kept = [index for index in np.argsort(-log_weight) if log_weight[index] > threshold]
    if not kept:
        return None
    log_weight = log_weight[kept] - np.logaddexp.reduce(log_weight[kept])
    return replace(fix, xy=fix.xy[kept], covariance=fix.covariance[kept], log_weight=log_weight)
