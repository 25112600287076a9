"""Spike-and-slab priors for the odometry biases that stem from a sensor's mount and clock.

Most installations are as stated. Bundle adjustment therefore keeps a narrow Gaussian prior on such
a bias, which costs no accuracy, until the likelihood shows that a wide one is needed.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import wrap_angle
from mmloc_ros.estimation.motion_model import BIAS_PRIOR_STD, DELAY, LEVER_ARM, SKEW, MotionModel


@dataclass(frozen=True)
class ErrorPrior:
    """With `fault_probability` the error has the deviation `fault_std`, and otherwise it is zero.

    `odometry_std` is that of an effect of the odometry which cannot be told from this error.
    """

    fault_probability: float
    fault_std: float
    odometry_std: float


@dataclass(frozen=True)
class ExtrinsicPriorConfig:
    """The priors, in seconds, radians and metres."""

    delay: ErrorPrior = ErrorPrior(0.02, 0.15, 0.03)
    """An odometry's velocity filter delays it."""
    synchronized_delay: ErrorPrior = ErrorPrior(0.02, 0.15, 0.1)
    """For the output, with no sign of a clock fault: integrating velocities at 10 Hz shifts an
    odometry by up to a period, which must not shift the pose."""
    max_synchronized_delay_s: float = 0.16
    """That period, and two deviations of a velocity filter's delay. More is a clock fault."""
    skew: ErrorPrior = ErrorPrior(0.03, 0.25, 0.04)
    """Misaligned wheels skew the direction of travel."""
    lever_arm: ErrorPrior = ErrorPrior(0.05, 0.2, 0.015)
    """The centre of rotation shifts with the load on the wheels."""
    stored_probability: float = 0.3
    """The prior of a model's stored value, which may be another robot's or out of date."""
    wide_prior_probability: float = 0.9
    """Of a fault, from which bundle adjustment uses the slab. A young map's errors mimic one."""
    min_lever_arm_rotation_rad: float = math.pi
    """With less turning, the odometry's rotation is mostly noise, which mimics a lever arm."""
    rotation_baseline_count: int = 10
    weak_std_count: float = 3.0
    """A likelihood that is wider than this many `odometry_std` does not replace a better one."""


CONFIG = ExtrinsicPriorConfig()

_BLOCKS = ((SKEW, CONFIG.skew), (DELAY, CONFIG.delay), (LEVER_ARM, CONFIG.lever_arm))
_SPIKE_STD = 1e-5


@dataclass(frozen=True)
class ErrorEstimate:
    """The posterior mean (D,) and covariance (D, D) of an error, and the slab's probability."""

    mean: Floats
    covariance: Floats
    fault_probability: float

    @property
    def max_std(self) -> float:
        return float(np.sqrt(self.covariance.diagonal().max()))


def update_extrinsic_priors(
    model: MotionModel, mean: Floats, covariance: Floats, has_lever_arm_evidence: bool = True
) -> MotionModel:
    """`model` with the likelihoods in the biases' posterior, and the next adjustment's priors.

    The lever arm gets no likelihood unless it `has_lever_arm_evidence`.
    """
    information, gradient = np.zeros(covariance.shape), np.zeros(mean.shape)
    for biases, _ in _BLOCKS:
        posterior = np.linalg.inv(covariance[biases, biases])
        information[biases, biases] = posterior - np.diag(model.bias_prior_std[biases] ** -2.0)
        gradient[biases] = posterior @ mean[biases]
    if not has_lever_arm_evidence:
        information[LEVER_ARM, LEVER_ARM] = gradient[LEVER_ARM] = 0
    model = replace(model, bias_information=information, bias_gradient=gradient)
    prior_std = BIAS_PRIOR_STD.copy()
    for biases, prior in _BLOCKS:
        if estimate_error(model, biases, prior).fault_probability > CONFIG.wide_prior_probability:
            prior_std[biases] = prior.fault_std
    return replace(model, bias_prior_std=prior_std)


def has_turned(poses: Floats) -> bool:
    """Whether the trajectory (N, 3) turns enough to show a lever arm."""
    rotation_rad = wrap_angle(np.diff(poses[:: CONFIG.rotation_baseline_count, 2]))
    return float(np.abs(rotation_rad).sum()) >= CONFIG.min_lever_arm_rotation_rad


def retain_likelihoods(model: MotionModel, previous: MotionModel) -> MotionModel:
    """`model` with each of `previous`'s likelihoods that is better than its own weak one.

    The keyframes of one adjustment may include no turn.
    """
    information, gradient = model.bias_information.copy(), model.bias_gradient.copy()
    for biases, prior in _BLOCKS:
        earlier = previous.bias_information[biases, biases]
        weak = (CONFIG.weak_std_count * prior.odometry_std) ** -2
        if information[biases, biases].diagonal().mean() < min(
            weak, float(earlier.diagonal().mean())
        ):
            information[biases, biases], gradient[biases] = earlier, previous.bias_gradient[biases]
    return replace(model, bias_information=information, bias_gradient=gradient)


def estimate_error(
    motion_model: MotionModel,
    biases: slice,
    prior: ErrorPrior,
    is_faulty: bool = False,
    nominal: Floats | float = 0.0,
    stored: Floats | float = 0.0,
) -> ErrorEstimate:
    """The posterior of the D `biases` under `prior`, whose spike is at `nominal` (D,).

    `stored` (D,) is a model's value relative to `nominal`, and is a further hypothesis.
    """
    information = motion_model.bias_information[biases, biases]
    identity = np.eye(len(information))
    attenuation = np.linalg.inv(identity + information * prior.odometry_std**2)
    information = attenuation @ information
    gradient = attenuation @ motion_model.bias_gradient[biases]

    components = [(prior.fault_probability, 0.0, prior.fault_std)]
    if not is_faulty:
        components.append((1 - prior.fault_probability, 0.0, _SPIKE_STD))
    if np.linalg.norm(stored) > 2 * prior.odometry_std:
        components.append((CONFIG.stored_probability, 1.0, 2 * prior.odometry_std))
    probability, stored_factor, std = np.array(components).T
    centres = nominal + stored_factor[:, None] * stored * np.ones(len(identity))
    covariances = np.linalg.inv(information + identity / std[:, None, None] ** 2)
    gradients = gradient - centres @ information
    steps = np.einsum("kij,kj->ki", covariances, gradients)
    log_weight = (
        np.log(probability)
        + np.sum(centres * (gradient + gradients) + steps * gradients, axis=1) / 2
        + np.linalg.slogdet(covariances / std[:, None, None] ** 2)[1] / 2
    )
    weight = np.exp(log_weight - log_weight.max())
    weight /= weight.sum()
    mean = weight @ (centres + steps)
    deviations = centres + steps - mean
    spread = deviations[:, :, None] * deviations[:, None]
    return ErrorEstimate(mean, np.tensordot(weight, covariances + spread, 1), float(weight[0]))
