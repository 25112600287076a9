"""A stored model in its own site and in another, and pose hints."""

from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.io.model_file import encode
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.offline import localize
from mmloc_ros.report.metrics import compare
from mmloc_ros.sim.settings import SimSettings
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import simulate

SITE = named_site("rectangle4")
HINT_COVARIANCE = np.diag([0.5, 0.5, 0.26]) ** 2


def simulate_paths(site=SITE, duration_s=40, seed=1, **settings):
    return simulate(site, SimSettings("mmwave", radio="paths", **settings), duration_s, seed)


def run_localizer(localizer, recording, hint=None):
    estimates = []
    for index, snapshot in enumerate(assemble_snapshots(recording.measurements)):
        if hint is not None and index % 10 == 0:
            localizer.set_pose(hint, HINT_COVARIANCE)
        estimates.append(localizer.step(snapshot, own_fixes=False).estimate)
    return estimates


def test_a_drive_in_a_similar_site_leaves_the_model_unchanged_and_reports_why(rectangle_model):
    offsets = 0.7 * np.array([[1, 0], [0, -1], [-0.7, -0.7], [0, -1]])
    positions = np.array([*SITE.access_points.values()]) + offsets
    moved = dict(zip(SITE.access_points, positions, strict=True))
    recording = simulate_paths(replace(SITE, access_points=moved), survey="none")
    localizer = Localizer(Site(), Settings(), model=rectangle_model)
    stored, revision = encode(localizer.model), localizer.revision
    estimates = run_localizer(localizer, recording)
    assert not any(estimates[-100:])
    assert "another site" in localizer.status()["problem"]
    assert (encode(localizer.model), localizer.revision) == (stored, revision)
    assert localizer.samples("robot") is None
    with pytest.raises(InputError, match="another site"):
        list(localize(recording, rectangle_model, mode="smooth"))


def test_one_moved_access_point_updates_the_model(rectangle_model):
    recording = simulate_paths(duration_s=60, ap_move_time_s=0.1, ap_move_distance=2)
    localizer = Localizer(Site(), Settings("jade"), model=rectangle_model)
    assert all(run_localizer(localizer, recording)[-100:])
    radio_map = localizer.model.atlas
    physical = radio_map.anchors[~radio_map.virtual]
    surveyed = np.array([SITE.access_points[name] for name in radio_map.access_point_names])[
        physical.access_point_index
    ]
    distances_m = np.linalg.norm(physical.xy - surveyed, axis=1)[
        np.argsort(physical.access_point_index)
    ]
    assert distances_m == pytest.approx([2, 0, 0, 0], abs=0.25)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("has_model", [True, False])
def test_a_repeated_wrong_hint_changes_no_pose(rectangle_model, has_model, seed):
    recording = simulate_paths(duration_s=6, seed=20 + seed)
    unhinted, hinted = (
        run_localizer(
            Localizer(
                recording.site, Settings("jade"), model=rectangle_model if has_model else None
            ),
            recording,
            hint,
        )
        for hint in (None, np.zeros(3))
    )
    assert [estimate and estimate.pose.tolist() for estimate in hinted] == [
        estimate and estimate.pose.tolist() for estimate in unhinted
    ]


def test_a_hint_resolves_a_symmetry_ambiguity():
    """One access point in the centre of a rectangle is invariant to a rotation by 180 degrees."""
    outline = np.array([[0.0, 0], [10, 0], [10, 6], [0, 6]])
    site = Site(outline, access_points={"ap1": np.array([5.0, 3])})
    recording = simulate_paths(site, duration_s=2, survey="plan", speed=0)
    assert not any(run_localizer(Localizer(site, Settings("jade")), recording))
    hinted = run_localizer(Localizer(site, Settings("jade")), recording, recording.truth.poses[0])
    errors = compare([estimate for estimate in hinted if estimate], recording.truth)
    assert len(errors.time_s) > 10
    assert errors.distance_m.max() < 1


def test_wrong_hint_is_not_published_with_optical_input():
    recording = simulate(named_site("office"), SimSettings("optical", "plan"), 2, seed=3)
    hint = recording.truth.poses[0] + [3.0, 3.0, 0]
    estimates = run_localizer(Localizer(recording.site, Settings()), recording, hint)
    errors = compare([estimate for estimate in estimates if estimate], recording.truth)
    assert len(errors.time_s) > 15
    assert errors.distance_m.max() < 0.5
