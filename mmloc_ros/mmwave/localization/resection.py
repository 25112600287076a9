"""Three-point resection."""

import numpy as np

from mmloc_ros.core.arrays import Floats


def solve_three_point_resection(anchors: Floats, azimuth_rad: Floats) -> Floats:
    """The poses (G, 3) at which three anchors (G, 3, 2) have azimuths (G, 3); NaN if none.

    The points at which two anchors subtend a given angle lie on an arc through both. Two such arcs
    share the first anchor; their other intersection is its reflection in the line of their centres.
    """
    points = anchors[..., 0] + 1j * anchors[..., 1]
    chord = points[:, 1:] - points[:, :1]
    with np.errstate(divide="ignore", invalid="ignore"):
        centre = chord / 2 * (1 + 1j / np.tan(azimuth_rad[:, 1:] - azimuth_rad[:, :1]))
        line = centre[:, 1] - centre[:, 0]
        xy = points[:, 0] + centre[:, 0] - line / line.conj() * centre[:, 0].conj()
        heading = (points - xy[:, None]) * np.exp(-1j * azimuth_rad)
        # On the complementary arc, an anchor would lie opposite to its azimuth.
        is_on_arcs = ((heading[:, 1:] * heading[:, :1].conj()).real > 1e-9).all(axis=1)
    poses = np.column_stack([xy.real, xy.imag, np.angle(heading[:, 0])])
    return np.where(is_on_arcs[:, None], poses, np.nan)
