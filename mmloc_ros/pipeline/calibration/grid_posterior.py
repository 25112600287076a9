"""A Bayes filter on a grid, for one constant that may change abruptly."""

from dataclasses import dataclass

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.estimation import extrinsic_priors


@dataclass(frozen=True)
class GridPosteriorConfig:
    """Thresholds of the decisions."""

    max_log_likelihood_ratio: float = 20.0
    """Against any hypothesis. As in a CUSUM, this bounds the time to detect a change."""
    refuted_probability: float = 1e-3
    confirmed_risk: float = 1e-6
    accepted_probability: float = 0.95


CONFIG = GridPosteriorConfig()


class GridPosterior:
    """The posterior of G values, jointly with R values of a nuisance parameter.

    `probability` (G,) and `nuisance_probability` (R,) are the two marginals.
    """

    def __init__(self, prior: Floats, nuisance_prior: Floats) -> None:
        self._log_prior = np.log(np.outer(nuisance_prior, prior))
        self._log_likelihood = np.zeros(self._log_prior.shape)
        self.probability, self.nuisance_probability = prior, nuisance_prior

    def compute_likelihood(self) -> Floats:
        """The likelihood (G,) of the evidence so far, whose maximum is at most 1."""
        return np.asarray(np.exp(self._log_likelihood).mean(axis=0))

    def add_evidence(
        self, log_likelihood: Floats | float, provisional: Floats | float = 0.0
    ) -> None:
        """Update by log likelihoods (R, G). `provisional` counts only until the next call."""
        total = self._log_likelihood + log_likelihood
        self._log_likelihood = np.maximum(total - total.max(), -CONFIG.max_log_likelihood_ratio)
        log_joint = self._log_prior + self._log_likelihood + provisional
        joint = np.exp(log_joint - log_joint.max())
        joint /= joint.sum()
        self.probability, self.nuisance_probability = joint.sum(axis=0), joint.sum(axis=1)

    def is_refuted(self, is_included: Bools) -> bool:
        """Whether the values where `is_included` (G,) are together implausible."""
        return bool(self.probability[is_included].sum() < CONFIG.refuted_probability)

    def is_confirmed(self, is_included: Bools) -> bool:
        """Whether the true value is all but certainly one of those where `is_included` (G,)."""
        return bool(self.probability[~is_included].sum() < CONFIG.confirmed_risk)

    def is_accepted(self, is_included: Bools) -> bool:
        """Whether the true value is very probably one of those where `is_included` (G,)."""
        return bool(self.probability[is_included].sum() > CONFIG.accepted_probability)


def build_prior(
    is_nominal: Bools, is_stored: Bools, fault_density: Floats, fault_probability: float
) -> Floats:
    """A prior (G,): most mass on the nominal values, some on the stored ones, and a wide tail."""
    prior = (1 - fault_probability) * is_nominal / is_nominal.sum()
    prior = prior + fault_probability * fault_density / fault_density.sum()
    if not is_stored.any():
        return np.asarray(prior)
    weight = extrinsic_priors.CONFIG.stored_probability
    return np.asarray((1 - weight) * prior + weight * is_stored / is_stored.sum())
