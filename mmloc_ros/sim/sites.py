"""The built-in sites."""

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.settings import check_names
from mmloc_ros.core.site import Site
from mmloc_ros.sim.config import CONFIG

_Points = tuple[tuple[float, float], ...]

_L_SHAPE = ((0, 0), (14, 0), (14, 18), (6, 18), (6, 10), (0, 10))
_L_PHOTODIODES = ((2.5, 3.0), (8.0, 2.0), (7.5, 8.0), (12.0, 6.5))
_RECTANGLE = ((0, 0), (15, 0), (15, 10), (0, 10))
_BOX = ((0, 0), (5, 0), (5, 5), (0, 5))
_BOX_PHOTODIODES = ((1.0, 1.6), (3.9, 0.9))

# Outline, access points, photodiodes. The first three sites are the mmWave paper's, except for the
# photodiodes. The box is the optical paper's room.
_SITES: dict[str, tuple[_Points, _Points, _Points]] = {
    "lroom": (_L_SHAPE, ((4, 7), (10, 6), (13, 16)), _L_PHOTODIODES),
    "rectangle3": (_RECTANGLE, ((4, 3), (7.5, 6), (11, 3)), ()),
    "rectangle4": (_RECTANGLE, ((2, 1), (4, 7), (10, 4), (14, 9)), ()),
    "optical": (_BOX, (), _BOX_PHOTODIODES),
    "office": (_BOX, ((0.6, 0.8), (4.3, 1.5), (2.0, 4.4)), _BOX_PHOTODIODES),
}

SITE_NAMES = tuple(_SITES)


def named_site(name: str = "lroom") -> Site:
    """The built-in site `name`, one of SITE_NAMES."""
    check_names([name], SITE_NAMES, "built-in site")
    outline, access_points, photodiodes = _SITES[name]
    return Site(
        outline=np.array(outline, dtype=float),
        access_points=name_devices("ap", np.array(access_points, dtype=float)),
        photodiodes=name_devices("pd", np.array(photodiodes, dtype=float)),
        survey_std_m=CONFIG.exact_survey_std_m,
    )


def name_devices(prefix: str, points: Floats) -> dict[str, Floats]:
    """The `points` (N, 2) by name, from prefix1 to prefixN."""
    return {f"{prefix}{number}": xy for number, xy in enumerate(points, start=1)}
