"""Cholesky solver for a pose chain. Motion couples only adjacent poses, so it is banded."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from mmloc_ros.core.arrays import Floats
from mmloc_ros.estimation.motion_factors import MotionFactors


@dataclass(frozen=True)
class BandedSolverConfig:
    """Parameters of the factorization, and of the probing that estimates marginal covariances."""

    relative_diagonal_loading: float = 1e-12
    probe_count: int = 48
    max_exact_row_count: int = 130
    """The probes' variance would exceed a short chain's small redundancy, so it gets more."""
    batch_element_count: int = 60_000
    """Bounds the memory of one batch of probes."""
    min_batch_probe_count: int = 12


CONFIG = BandedSolverConfig()


class BandedCholesky:
    """The factor L of the information matrix L Lᵀ (3N, 3N) of N poses."""

    def __init__(self, unary_information: Floats, motion_factors: MotionFactors) -> None:
        """Factorize the block diagonal unary_information (N, 3, 3) plus that of motion_factors."""
        self._pose_count = len(unary_information)
        self._motion_factors = motion_factors
        factor, status = lapack.dpbtrf(_build_band(unary_information, motion_factors), lower=True)
        if status != 0:
            raise np.linalg.LinAlgError("the poses' information is not positive definite")
        # LAPACK solves twice as fast with a unit diagonal and a transposed band, so the factor is
        # stored as a scale, a lower band, and that band's transpose.
        self._scale = 1 / factor[0, :, None]
        self._lower = factor / factor[0]
        self._upper = np.zeros_like(factor)
        for offset, diagonal in enumerate(self._lower):
            self._upper[-1 - offset, offset:] = diagonal[: max(len(diagonal) - offset, 0)]

    def solve_lower(self, columns: Floats) -> Floats:
        """Return L⁻¹ columns (3N, C). Overwrites columns if they are in Fortran order."""
        solution: Floats = lapack.dtbtrs(self._upper, columns, "U", "T", "U", overwrite_b=True)[0]
        solution *= self._scale
        return solution

    def solve_upper(self, columns: Floats) -> Floats:
        """Return L⁻ᵀ columns (3N, C), as (N, 3, C).

        Given only the last 3M rows of columns, it returns the solution for the last M poses.
        """
        band = self._lower[:, -len(columns) :]
        scaled = columns * self._scale[-len(columns) :]
        solution = lapack.dtbtrs(band, scaled, "L", "T", "U", overwrite_b=True)[0]
        return np.asarray(solution).reshape(len(columns) // 3, 3, -1)

    def estimate_marginal_covariances(
        self, probe_count: int = CONFIG.probe_count
    ) -> tuple[Floats, Floats]:
        """Return the pose covariances (N, 3, 3) and the motion factors' redundancy (N, 3).

        The redundancy is the fraction of a factor that the other measurements check. One probe
        solves for many distant poses at once. The result is exact except for their mutual
        correlation, which random signs turn from a bias into a small variance.
        """
        covariances = np.zeros((self._pose_count, 3, 3))
        residual_variance = np.zeros((self._pose_count, 3))
        for probes in _generate_probes(3 * self._pose_count, probe_count):
            pose_errors = np.ascontiguousarray(self.solve_upper(probes))
            covariances += pose_errors @ pose_errors.transpose(0, 2, 1)
            residual_errors = self._motion_factors.multiply_jacobian(pose_errors)
            residual_variance += np.einsum("...i,...i", residual_errors, residual_errors)
        return covariances, 1 - self._motion_factors.weight * residual_variance


def _build_band(unary_information: Floats, motion_factors: MotionFactors) -> Floats:
    """Return the information matrix in LAPACK's lower band storage (bandwidth, 3N)."""
    pose_count = len(unary_information)
    jacobian = motion_factors.pose_jacobian
    bandwidth = jacobian.shape[2]
    blocks = unary_information
    if bandwidth > 3:
        blocks = (jacobian * motion_factors.weight[..., None]).transpose(0, 2, 1) @ jacobian
        blocks[:, -3:, -3:] += unary_information
    band = np.zeros((3 * pose_count + bandwidth - 3, bandwidth))
    for column in range(bandwidth):
        band[column::3][:pose_count, : bandwidth - column] += blocks[:, column:, column]
    band[:, 0] *= 1 + CONFIG.relative_diagonal_loading
    return band[bandwidth - 3 :].T


def _generate_probes(row_count: int, probe_count: int) -> Iterator[Floats]:
    """Yield batches (row_count, C) of probes. Each row is ±1 in one probe and 0 in the others."""
    probe_count = min(max(probe_count, CONFIG.max_exact_row_count**2 // row_count), row_count)
    batch_size = max(CONFIG.batch_element_count // row_count, CONFIG.min_batch_probe_count)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], row_count)
    probe_index = np.arange(row_count) % probe_count
    for start in range(0, probe_count, batch_size):
        batch = np.arange(start, min(start + batch_size, probe_count))
        yield np.where(probe_index == batch[:, None], signs, 0).T
