"""Simulated drives through the whole localizer."""

import math

import numpy as np
import pytest

from mmloc_ros.core.diagnostics import DiagnosticKey
from mmloc_ros.core.findings import FindingKind
from mmloc_ros.core.settings import Settings
from mmloc_ros.io.model_file import load_model, save_model
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.offline import localize
from mmloc_ros.report.metrics import compare
from mmloc_ros.sim.rooms import random_room
from mmloc_ros.sim.world import SimSettings, simulate

FAULTS = {"radio_clock_offset_s": 0.6, "mount_yaw_error_deg": 100, "mount_x_error": 0.25}


def simulate_drive(duration_s, **values):
    settings = SimSettings(sensors="mmwave", radio="paths", **values)
    return simulate(random_room(np.random.default_rng(1)), settings, duration_s, seed=1)


def run_localizer(recording):
    localizer = Localizer(recording.site, Settings("jade"), recording.mounts)
    results = [localizer.step(one) for one in assemble_snapshots(recording.measurements)]
    return localizer, [result.estimate for result in results if result.estimate]


def test_a_wrong_clock_and_mount_are_corrected_reported_and_stored(tmp_path):
    recording = simulate_drive(60, **FAULTS)
    localizer, estimates = run_localizer(recording)
    assert compare(estimates, recording.truth).summary()["misleading"] == 0
    assert compare(estimates, recording.truth, "none", 40).summary()["median_m"] < 0.12
    kinds = [finding.kind for finding in localizer.findings]
    assert kinds == [FindingKind.CLOCK_OFFSET, FindingKind.MOUNT_YAW, FindingKind.MOUNT_POSITION]
    assert float(localizer.status()[DiagnosticKey.CLOCK_OFFSET_S]) == pytest.approx(0.6, abs=0.05)

    save_model(localizer.model, tmp_path / "room.mmloc")
    stored = load_model(tmp_path / "room.mmloc").extrinsics
    assert math.degrees(stored.yaw_errors_rad[""]) == pytest.approx(100, abs=4)
    assert stored.position_error_m == pytest.approx([0.25, 0], abs=0.08)


def test_the_smoother_corrects_the_whole_drive():
    recording = simulate_drive(40, **FAULTS)
    estimates = list(localize(recording, None, Settings("jade"), "smooth"))
    summary = compare(estimates, recording.truth).summary()
    assert len(estimates) > 380
    assert summary["median_m"] < 0.12
    assert summary["misleading"] == 0


def test_a_panel_is_aligned_with_the_other():
    recording = simulate_drive(
        30, panels=2, sector_deg=180, mount_error_panel=2, mount_yaw_error_deg=12
    )
    errors_rad = run_localizer(recording)[0].model.extrinsics.yaw_errors_rad
    assert math.degrees(errors_rad["panel2"] - errors_rad["panel1"]) == pytest.approx(12, abs=3)
