"""A site whose access points are estimated from a drive."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import Trajectory
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site, match_device_names, match_site_names
from mmloc_ros.estimation.motion_model import BIAS_PRIOR_STD
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.pipeline import frame_alignment
from mmloc_ros.pipeline.commissioning.access_point_estimates import (
    AccessPointEstimate,
    estimate_access_points,
)
from mmloc_ros.pipeline.model import SITE_FRAME
from mmloc_ros.pipeline.offline import collect_samples


@dataclass(frozen=True)
class SurveyConfig:
    """Tuning values of the survey."""

    max_alignment_error_m: float = 0.5
    """An access point with a larger error does not support an alignment of two frames."""
    frame_difference_ratio: float = 3.0
    """Two frames differ if aligning them reduces the access points' errors by this factor."""
    min_std_m: float = 0.01
    """An antenna's phase centre is not defined better than this."""
    decimals: int = 3


CONFIG = SurveyConfig()


class SurveyFrame(StrEnum):
    """What defines the frame of a survey."""

    REFERENCE = "the reference poses"
    SITE = "the input site"
    ODOMETRY = "the odometry"


@dataclass(frozen=True)
class Survey:
    """The new `site`, which has those of the `estimates` that are not ambiguous.

    `warnings` name what the drive did not determine, and what was changed besides.
    """

    site: Site
    frame: SurveyFrame
    estimates: dict[str, AccessPointEstimate]
    warnings: list[str]


def survey_recording(
    recording: Recording, reference: Trajectory | None = None, settings: Settings | None = None
) -> Survey:
    """Estimate the access points in the frame of `reference`, else the site's or the odometry's."""
    recording = replace(recording, truth=reference)
    labels = "jade" if reference is None else "truth"
    max_gap_s = frame_alignment.CONFIG.max_gap_s  # AMCL publishes only after some motion.
    model = collect_samples(recording, settings or Settings(), labels, max_gap_s).model
    if model.atlas is None or not (estimates := estimate_access_points(model.atlas)):
        raise InputError(f"{recording.name}: the drive locates no access point")
    if fault := model.atlas.survey.frame_fault:
        raise InputError(
            f"{recording.name}: the site defines no frame ({fault.kind}); correct that first, or "
            "give reference poses"
        )
    site = match_site_names(recording.site, model.atlas.access_point_names, ())
    frame, warnings = SurveyFrame.SITE, list[str]()
    if reference is not None:
        frame = SurveyFrame.REFERENCE
        site, warnings = _align_site(site, estimates)
    elif model.frame != SITE_FRAME:
        frame = SurveyFrame.ODOMETRY
        if _has_other_geometry(site):
            raise InputError(
                f"{recording.name}: the site's floor plan and photodiodes cannot be related to the "
                "odometry's frame; give reference poses in their frame, or two access points"
            )
        site = replace(site, access_points={}, access_point_std_m={})
    for name, estimate in estimates.items():
        estimates[name] = AccessPointEstimate(
            estimate.xy,
            estimate.covariance + _compute_frame_covariance(estimate.xy, model.atlas, frame),
            estimate.is_ambiguous and not _is_as_stated(site, name, estimate),
        )
    names = dict.fromkeys([*recording.site.access_points, *model.atlas.access_point_names])
    warnings += [
        _describe_undetermined(name, estimates.get(name), site)
        for name in match_device_names(list(names), model.atlas.access_point_names)
        if name not in estimates or estimates[name].is_ambiguous
    ]
    return Survey(_update_site(site, estimates), frame, estimates, list(dict.fromkeys(warnings)))


def _has_other_geometry(site: Site) -> bool:
    return len(site.walls) > 0 or bool(site.photodiodes)


def _is_as_stated(site: Site, name: str, estimate: AccessPointEstimate) -> bool:
    return name in site.access_points and estimate.is_near(site.access_points[name])


def _align_site(site: Site, estimates: dict[str, AccessPointEstimate]) -> tuple[Site, list[str]]:
    """`site` in the frame of `estimates`, as far as its access points relate the two; warnings."""
    names = [name for name in site.access_points if name in estimates]
    if len(names) >= 2:
        stated_xy = np.array([site.access_points[name] for name in names])
        estimated_xy = np.array([estimates[name].xy for name in names])
        reference_from_site, errors_m = frame_alignment.fit_rigid_transform(stated_xy, estimated_xy)
        unaligned_error_m = np.median(compute_norm(estimated_xy - stated_xy))
        noise_m = max(float(errors_m.mean()), *(site.get_survey_std(name) for name in names))
        # Two of three access points also fit if their names are swapped.
        is_fitted = (errors_m < CONFIG.max_alignment_error_m).sum() >= min(len(names), 3)
        if is_fitted and unaligned_error_m > CONFIG.frame_difference_ratio * noise_m:
            x, y, yaw_rad = reference_from_site.tolist()
            warning = (
                f"the input site's frame is at ({x:.3f}, {y:.3f}) m, {math.degrees(yaw_rad):.2f} "
                "deg in that of the reference poses; all its coordinates are transformed"
            )
            return site.transform_coordinates(reference_from_site), [warning]
        if unaligned_error_m < CONFIG.max_alignment_error_m:
            return site, []
    elif names and _is_as_stated(site, names[0], estimates[names[0]]):
        return site, []
    site = replace(site, access_points={}, access_point_std_m={})
    warning = (
        "the access points do not relate the input site's frame to that of the reference poses; "
        "its floor plan and photodiodes are copied unchanged, so check that the frames are equal"
    )
    return site, [warning] if _has_other_geometry(site) else []


def _compute_frame_covariance(xy: Floats, radio_map: RadioMap, frame: SurveyFrame) -> Floats:
    """The covariance (2, 2) that the error of the frame adds to a position `xy` (2,)."""
    if frame is not SurveyFrame.ODOMETRY:
        return radio_map.compute_frame_covariance(np.append(xy, 0.0))[:2, :2]
    # Angles do not observe the scale, so the map has odometry's error about its first pose.
    origin_xy = radio_map.keyframes.poses[radio_map.keyframes.has_pose.argmax(), :2]
    error = BIAS_PRIOR_STD[0] * (xy - origin_xy)
    return np.outer(error, error)


def _describe_undetermined(name: str, estimate: AccessPointEstimate | None, site: Site) -> str:
    treatment = "keeps its input position" if name in site.access_points else "is left out"
    if estimate is None:
        return f"access point {name!r} {treatment}: the drive does not locate it"
    x, y = estimate.xy.tolist()
    return (
        f"access point {name!r} {treatment}: it cannot be told from its mirror images in the "
        f"walls. The likeliest position is [{x:.3f}, {y:.3f}]; check that on site, or drive where "
        "it is in line of sight"
    )


def _update_site(site: Site, estimates: dict[str, AccessPointEstimate]) -> Site:
    positions: dict[str, Floats] = dict(site.access_points)
    stds_m = dict(site.access_point_std_m)
    for name, estimate in estimates.items():
        if not estimate.is_ambiguous:
            positions[name] = estimate.xy.round(CONFIG.decimals)
            stds_m[name] = round(max(estimate.std_m, CONFIG.min_std_m), CONFIG.decimals)
    return replace(site, access_points=positions, access_point_std_m=stds_m)
