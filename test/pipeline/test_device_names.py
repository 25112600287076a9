"""Device names that differ in letter case between a bag, its site and a model."""

from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.measurements import Paths
from mmloc_ros.core.settings import Settings
from mmloc_ros.io.recordings import open_recording, write_recording
from mmloc_ros.pipeline.offline import localize


@pytest.fixture(scope="module")
def bags(simulate_drive, tmp_path_factory):
    """One drive under the model's names, with upper-case messages, and with such a site too."""
    recording = simulate_drive("rectangle4", duration_s=2, seed=3, radio="paths")
    measurements = [
        replace(message, aps=tuple(map(str.upper, message.aps)))
        if isinstance(message, Paths)
        else message
        for message in recording.measurements
    ]
    positions = {name.upper(): xy for name, xy in recording.site.access_points.items()}
    renamed = replace(recording, measurements=measurements)
    variants = (
        recording,
        renamed,
        replace(renamed, site=replace(renamed.site, access_points=positions)),
    )
    paths = [tmp_path_factory.mktemp("drive") / "bag" for _ in variants]
    for variant, path in zip(variants, paths, strict=True):
        write_recording(variant, path)
    return paths


@pytest.mark.parametrize("mode", ["live", "snapshot", "smooth"])
def test_letter_case_changes_no_pose(bags, rectangle_model, mode):
    expected, *renamed = (
        [one.pose for one in localize(open_recording(bag), rectangle_model, Settings("jade"), mode)]
        for bag in bags
    )
    assert len(expected) > 15
    for poses in renamed:
        np.testing.assert_array_equal(poses, expected)
