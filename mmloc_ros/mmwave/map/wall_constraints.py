"""Shared-wall constraints: a wall has two parameters, however many anchors it reflects."""

from dataclasses import replace

import numpy as np

from mmloc_ros.core.arrays import Bools, Floats
from mmloc_ros.core.geometry import TAU, compute_norm, reflect_points
from mmloc_ros.mmwave.map.anchors import (
    NO_WALL,
    Anchors,
    compute_reflection_jacobian,
    displace_lines,
)
from mmloc_ros.mmwave.map.config import CONFIG


def assign_wall_constraints(
    anchors: Anchors, xy: Floats, conditional_covariances: Floats, is_eligible: Bools | bool = True
) -> Anchors:
    """Reassign `wall_index`, given unconstrained positions `xy` (K, 2) and their covariances.

    The most certain unassigned virtual anchor seeds a wall, until none is left. Only anchors
    where `is_eligible` (K,) are assigned.
    """
    source = anchors.physical_index
    source_xy = anchors.xy[source]
    covariances = conditional_covariances + CONFIG.wall_model_error_m**2 * np.eye(2)
    std_m = np.sqrt(np.trace(conditional_covariances, axis1=1, axis2=2))
    is_separated = compute_norm(xy - source_xy) > CONFIG.min_image_distance_m
    is_unassigned = anchors.virtual & ~anchors.is_surveyed & (source >= 0) & is_separated
    is_unassigned &= is_eligible
    unconstrained = replace(anchors, xy=np.where(anchors.virtual[:, None], xy, anchors.xy))
    bisectors = unconstrained.compute_bisectors()
    wall_index = np.full(len(anchors), NO_WALL)
    constrained_xy = anchors.xy.copy()
    for seed in np.argsort(std_m).tolist():
        if not is_unassigned[seed] or std_m[seed] > CONFIG.max_wall_anchor_std_m:
            continue
        members, line = _fit_wall(anchors, xy, covariances, is_unassigned, seed, bisectors[seed])
        is_unassigned[members] = False
        wall_index[members] = seed
        constrained_xy[members] = reflect_points(source_xy[members], line)
    return replace(anchors, xy=constrained_xy, wall_index=wall_index)


def _fit_wall(
    anchors: Anchors, xy: Floats, covariances: Floats, is_candidate: Bools, seed: int, line: Floats
) -> tuple[list[int], Floats]:
    """The anchors that share the wall of `seed`, and its refined `line` (2, 2).

    One anchor per access point joins, best fit first, each by a Kalman update of the line.
    """
    access_point = anchors.access_point_index
    anchor_density = np.bincount(access_point)[access_point] / CONFIG.anchor_area_m2
    source_xy = anchors.xy[anchors.physical_index]
    jacobian = compute_reflection_jacobian(source_xy, line)
    offset = xy - reflect_points(source_xy, line)
    increment = np.zeros(2)
    line_covariance = np.diag(CONFIG.wall_prior_variance)
    innovation_covariance = covariances + jacobian @ line_covariance @ jacobian.transpose(0, 2, 1)
    members = [seed]
    while True:
        member = members[-1]
        gain = line_covariance @ jacobian[member].T @ np.linalg.inv(innovation_covariance[member])
        increment = increment + gain @ (offset[member] - jacobian[member] @ increment)
        line_covariance = line_covariance - gain @ jacobian[member] @ line_covariance
        is_candidate = is_candidate & (access_point != access_point[member])
        if not is_candidate.any():
            break
        innovation_covariance = covariances + jacobian @ line_covariance @ jacobian.transpose(
            0, 2, 1
        )
        residual = offset - jacobian @ increment
        nis = np.einsum("ki,kij,kj->k", residual, np.linalg.inv(innovation_covariance), residual)
        area_m2 = np.sqrt(np.linalg.det(innovation_covariance))
        gate = np.minimum(-2 * np.log(TAU * area_m2 * anchor_density), CONFIG.wall_gate)
        is_match = is_candidate & (nis < gate) & (area_m2 < CONFIG.max_wall_anchor_std_m**2)
        if not is_match.any():
            break
        members.append(int(np.where(is_match, nis, np.inf).argmin()))
    return members, displace_lines(line, increment)


def count_shared_walls(anchors: Anchors) -> int:
    """The number of walls that reflect several access points, which confirms their positions."""
    return int((np.bincount(anchors.wall_index[anchors.wall_index != NO_WALL]) >= 2).sum())
