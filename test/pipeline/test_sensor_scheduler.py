"""The mmWave update is decimated while optical fixes are far more precise."""

from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.geometry import compose_poses, compute_norm, compute_relative_pose
from mmloc_ros.core.measurements import RadioReport, Snapshot
from mmloc_ros.core.settings import Settings
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.offline import train

SIM_VALUES = {"sensors": "both", "survey": "plan"}


@pytest.fixture(scope="module")
def model(simulate_drive):
    return train([simulate_drive("office", duration_s=80, seed=3, **SIM_VALUES)])


@pytest.fixture(scope="module")
def recording(simulate_drive):
    return simulate_drive("office", duration_s=20, seed=3, **SIM_VALUES)


def run_localizer(recording, model, snapshots, own_fixes=False):
    localizer = Localizer(recording.site, Settings(), recording.mounts, model)
    return [localizer.step(snapshot, own_fixes) for snapshot in snapshots]


def get_mmwave_mask(results):
    return np.array([result.keyframe.detections.has_detections for result in results])


def test_four_of_five_mmwave_updates_are_skipped_until_optical_input_stops(recording, model):
    snapshots = list(assemble_snapshots(recording.measurements))
    results = run_localizer(
        recording,
        model,
        snapshots[:100] + [replace(snapshot, cir=None) for snapshot in snapshots[100:]],
    )
    poses = np.array([result.estimate.pose for result in results[10:100]])
    assert np.median(compute_norm(poses - recording.truth.poses[10:100])) < 0.005
    assert get_mmwave_mask(results[10:100]).sum() == 18
    assert get_mmwave_mask(results[100:]).all()


def test_distance_between_mmwave_updates_is_bounded(recording, model):
    snapshots = list(assemble_snapshots(recording.measurements))[::3]
    is_updated = get_mmwave_mask(run_localizer(recording, model, snapshots))[5:]
    distance_m = compute_norm(np.diff(recording.truth.poses[::3], axis=0)).cumsum()[4:]
    assert 0.25 < is_updated.mean() < 0.7
    assert np.diff(distance_m[is_updated]).max() < 0.4 + np.diff(distance_m).max() + 0.05


def test_own_fixes_include_every_method_and_change_no_pose(recording, model):
    snapshots = list(assemble_snapshots(recording.measurements))
    without_fixes, with_fixes = (
        run_localizer(recording, model, snapshots, own_fixes)[10:] for own_fixes in (False, True)
    )
    assert np.array_equal(
        [result.estimate.pose for result in without_fixes],
        [result.estimate.pose for result in with_fixes],
    )
    assert all(result.fixes.keys() == {"jade", "net", "optical"} for result in with_fixes)
    mmwave_poses = np.array([result.fixes["jade"] for result in with_fixes])
    assert 0.02 < np.median(compute_norm(mmwave_poses - recording.truth.poses[10:])) < 0.3


@pytest.mark.parametrize("kidnap_index", [40, 41, 42, 43, 44])
@pytest.mark.parametrize("has_mmwave", [True, False])
def test_kidnap_in_any_phase_of_the_schedule_gives_no_misleading_pose(
    recording, model, kidnap_index, has_mmwave
):
    snapshots, truth = list(assemble_snapshots(recording.measurements)), recording.truth.poses
    target_index = int(compute_norm(truth[:150] - truth[kidnap_index]).argmax())
    before, target = snapshots[kidnap_index], snapshots[target_index]

    def relink_snapshot(snapshot):
        """The snapshot with stamps and odometry that continue those before the kidnap."""
        time_s = snapshot.time_s - target.time_s + before.time_s
        motion = compute_relative_pose(target.odom_from_base, snapshot.odom_from_base)
        report = RadioReport(replace(snapshot.reports[0].measurement, time_s=time_s))
        return Snapshot(
            time_s, (report,), snapshot.cir, compose_poses(before.odom_from_base, motion)
        )

    kidnapped = list(map(relink_snapshot, snapshots[target_index : target_index + 40]))
    snapshots = [
        snapshot if has_mmwave else replace(snapshot, reports=())
        for snapshot in snapshots[:kidnap_index] + kidnapped
    ]
    estimates = [
        result.estimate for result in run_localizer(recording, model, snapshots)[kidnap_index:]
    ]
    for estimate, true_pose in zip(estimates, truth[target_index:], strict=False):
        if estimate is not None:
            assert (
                compute_norm(estimate.pose - true_pose)
                < 0.3 + 3 * estimate.covariance[:2, :2].trace() ** 0.5
            )
    assert compute_norm(estimates[-1].pose - truth[target_index + 39]) < 0.02
