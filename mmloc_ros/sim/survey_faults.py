"""The access points' positions as a faulty survey states them."""

from dataclasses import replace

import numpy as np

from mmloc_ros.core.geometry import to_unit_vector
from mmloc_ros.core.site import Site
from mmloc_ros.sim.settings import SimSettings

_RANDOM_STREAM = 5


def apply_survey_faults(site: Site, settings: SimSettings) -> Site:
    """`site` with the survey's errors, which `room_seed` determines, and its stated accuracy."""
    rng = np.random.default_rng([settings.room_seed, _RANDOM_STREAM])
    xy = np.array(list(site.access_points.values()), dtype=float).reshape(-1, 2)
    xy[:1] += settings.survey_outlier_m * to_unit_vector(rng.uniform(-np.pi, np.pi))
    xy += rng.normal(0, settings.survey_noise_m, xy.shape)
    xy *= settings.survey_scale
    if settings.survey_mirrored:
        xy[:, 1] *= -1
    if settings.survey_swapped:
        xy[:2] = xy[:2][::-1].copy()
    return replace(
        site,
        access_points=dict(zip(site.access_points, xy, strict=True)),
        survey_std_m=settings.stated_survey_std_m,
        access_point_std_m={},
    )
