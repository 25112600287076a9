"""The transitions of the localizer's state machines, each from the event that causes it."""

from concurrent.futures import Executor, Future
from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.core.settings import Settings
from mmloc_ros.estimation.motion_model import MotionModel
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.mapping.map_update import MapUpdate
from mmloc_ros.mmwave.mapping.site_match import SiteMatch, classify_site
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.keyframe_buffer import KeyframeBuffer, stack_keyframes
from mmloc_ros.pipeline.localizer import Localizer, Phase
from mmloc_ros.pipeline.mapping_job import MappingResult
from mmloc_ros.pipeline.mapping_scheduler import (
    CONFIG,
    MappingScheduler,
    SchedulerState,
    SiteVerification,
)
from mmloc_ros.pipeline.pose_tracker import PoseTracker
from mmloc_ros.sim.sites import named_site

SETTINGS = Settings("jade")


@pytest.fixture(scope="module")
def recording(simulate_drive):
    return simulate_drive("rectangle4", duration_s=30, seed=1, radio="paths")


@pytest.fixture(scope="module")
def snapshots(recording):
    return list(assemble_snapshots(recording.measurements))


@pytest.fixture(scope="module")
def keyframes(recording, snapshots, rectangle_model):
    """One keyframe for each snapshot, tracked in the stored map."""
    localizer = Localizer(recording.site, SETTINGS, model=rectangle_model)
    return [localizer.step(snapshot, own_fixes=False).keyframe for snapshot in snapshots]


# SchedulerState


class ManualExecutor(Executor):
    """Holds one job until `run_job` is called."""

    def submit(self, function, /, *arguments):
        self.future = Future()
        self.run_job = lambda: self.future.set_result(function(*arguments))
        return self.future


class SchedulerDriver:
    """A scheduler with its executor and its keyframe buffer."""

    def __init__(self, site, radio_map, snapshots, keyframes):
        self.executor, self.buffer = ManualExecutor(), KeyframeBuffer()
        self.scheduler = MappingScheduler(site, SETTINGS, radio_map, MotionModel(), self.executor)
        self._identifiers = IdentifierRegistry(tuple(site.access_points))
        self._inputs = zip(snapshots, keyframes, strict=True)

    def advance_to(self, keyframe_count):
        while self.buffer.count < keyframe_count:
            self.buffer.add_snapshot(*next(self._inputs))
        receiver = self.scheduler.radio_map.receiver
        self.scheduler.submit_if_due(self.buffer, self._identifiers, receiver)

    def poll_when_due(self):
        self.advance_to(CONFIG.first_job_count + CONFIG.max_result_delay)
        return self.scheduler.poll_result(self.buffer)


@pytest.fixture
def driver(recording, rectangle_model, snapshots, keyframes):
    return SchedulerDriver(recording.site, rectangle_model.atlas, snapshots, keyframes)


def test_idle_becomes_solving_at_the_first_job_count(driver):
    driver.advance_to(CONFIG.first_job_count - 1)
    assert driver.scheduler.state is SchedulerState.IDLE
    driver.advance_to(CONFIG.first_job_count)
    assert driver.scheduler.state is SchedulerState.SOLVING


def test_solving_continues_while_the_job_is_due_but_not_done(driver):
    driver.advance_to(CONFIG.first_job_count)
    assert driver.poll_when_due() is None
    assert driver.scheduler.state is SchedulerState.SOLVING


def test_due_result_is_replayed_and_then_the_tracker_switches_maps(driver, rectangle_model):
    scheduler, tracker = driver.scheduler, PoseTracker(rectangle_model.atlas, MotionModel())
    driver.advance_to(CONFIG.first_job_count)
    driver.executor.run_job()
    assert scheduler.poll_result(driver.buffer) is None
    assert scheduler.state is SchedulerState.SOLVING

    assert driver.poll_when_due() is not None
    assert scheduler.radio_map is not rectangle_model.atlas
    replay_step_count = -(-len(driver.buffer.pending) // CONFIG.replay_count)
    for _ in range(replay_step_count):
        assert scheduler.state is SchedulerState.REPLAYING
        assert tracker.radio_map is rectangle_model.atlas
        scheduler.advance_replay(driver.buffer, tracker)
    assert scheduler.state is SchedulerState.IDLE
    assert tracker.radio_map is scheduler.radio_map


def test_invalidated_result_switches_maps_without_a_replay(driver, rectangle_model):
    tracker = PoseTracker(rectangle_model.atlas, MotionModel())
    driver.advance_to(CONFIG.first_job_count)
    driver.scheduler.invalidate_replay()
    driver.executor.run_job()
    driver.poll_when_due()
    assert driver.scheduler.advance_replay(driver.buffer, tracker)
    assert driver.scheduler.state is SchedulerState.IDLE
    assert tracker.valid_pose is None


def test_failed_job_returns_to_idle_and_keeps_the_map(driver, rectangle_model):
    driver.advance_to(CONFIG.first_job_count)
    driver.executor.future.set_exception(np.linalg.LinAlgError())
    assert driver.poll_when_due() is None
    assert driver.scheduler.state is SchedulerState.IDLE
    assert driver.scheduler.radio_map is rectangle_model.atlas


def test_unregistered_result_returns_to_idle_without_a_replay(recording, snapshots, keyframes):
    driver = SchedulerDriver(
        recording.site, RadioMap.from_site(recording.site), snapshots, keyframes
    )
    driver.advance_to(CONFIG.first_job_count)
    driver.executor.run_job()
    assert not driver.poll_when_due().update.radio_map.is_registered
    assert driver.scheduler.state is SchedulerState.IDLE


# Phase


def test_phase_goes_from_waiting_to_jade_to_lost_and_back(recording, snapshots, rectangle_model):
    localizer = Localizer(recording.site, SETTINGS, model=rectangle_model)

    def step_localizer(rows, has_reports):
        for snapshot in snapshots[rows]:
            snapshot = snapshot if has_reports else replace(snapshot, reports=())
            has_pose = localizer.step(snapshot).estimate is not None
            assert has_pose == (localizer.phase is Phase.JADE)
        return localizer.phase

    assert step_localizer(slice(2), has_reports=False) is Phase.WAITING
    assert step_localizer(slice(2, 7), has_reports=True) is Phase.JADE
    localizer.relocalize()
    assert step_localizer(slice(7, 9), has_reports=False) is Phase.LOST
    assert step_localizer(slice(9, 14), has_reports=True) is Phase.JADE


# SiteMatch


@pytest.mark.parametrize(
    ("keyframe_count", "displacement_std_m", "expected"),
    [(20, 0, SiteMatch.UNDECIDED), (150, 0, SiteMatch.SAME_SITE), (300, 0.5, SiteMatch.OTHER_SITE)],
)
def test_site_test_decides_by_the_anchor_displacements(
    rectangle_model, keyframes, keyframe_count, displacement_std_m, expected
):
    radio_map = rectangle_model.atlas
    xy = np.random.default_rng(0).normal(radio_map.xy, displacement_std_m)
    radio_map = replace(radio_map, anchors=replace(radio_map.anchors, xy=xy))
    tracked = stack_keyframes(keyframes[:keyframe_count], is_linked=False)
    assert classify_site(radio_map, tracked, MotionModel()) is expected


@pytest.mark.parametrize("second", SiteMatch)
@pytest.mark.parametrize("first", SiteMatch)
def test_latest_decision_holds_and_another_site_changes_no_map(rectangle_model, first, second):
    verification = SiteVerification(rectangle_model.atlas)
    expected, confirmed_map = SiteMatch.UNDECIDED, rectangle_model.atlas
    assert verification.site_match is expected
    for decision in first, second:
        new_map = replace(rectangle_model.atlas)
        update = MapUpdate.create_unchanged(new_map, new_map.keyframes, MotionModel())
        checked = verification.check_result(MappingResult(update, (), decision), MotionModel())
        if decision is not SiteMatch.UNDECIDED:
            expected = decision
        if decision is SiteMatch.SAME_SITE:
            confirmed_map = new_map
        assert verification.site_match is expected
        assert checked.radio_map is (confirmed_map if expected is SiteMatch.OTHER_SITE else new_map)


# RelocalizationAction, by its effect on the tracker


@pytest.fixture
def tracker(rectangle_model):
    return PoseTracker(rectangle_model.atlas, MotionModel())


def update_tracker(tracker, detections):
    tracker.predict_state(0.1, None)
    tracker.update_mmwave(detections)
    return tracker.build_report()


def test_search_with_no_track_reinitializes(tracker, recording, keyframes):
    report = update_tracker(tracker, keyframes[50].detections)
    assert report.was_reinitialized
    assert compute_norm(report.pose - recording.truth.poses[50]) < 0.7


def test_precise_track_starts_no_search(tracker, recording, keyframes):
    tracker.initialize_state(recording.truth.poses[50], 1e-4 * np.eye(3))
    assert not update_tracker(tracker, keyframes[50].detections).was_reinitialized
    assert tracker.state.search_pose is None


def test_search_corrects_a_track_with_ambiguous_association(recording, keyframes):
    """Only a floor plan's virtual anchors are confusable."""
    tracker = PoseTracker(RadioMap.from_site(named_site("rectangle4")), MotionModel())
    true_pose = recording.truth.poses[50]
    tracker.initialize_state(true_pose + np.array([0.8, 0.8, 0.5]), np.diag([1.0, 1.0, 0.5]))
    report = update_tracker(tracker, keyframes[50].detections)
    assert tracker.state.search_pose is not None
    assert not report.was_reinitialized
    assert compute_norm(report.pose - true_pose) < 0.7


def test_inconclusive_search_resets_a_track_of_independent_snapshots(tracker, recording, keyframes):
    detections = keyframes[50].detections
    is_valid = np.zeros_like(detections.is_valid)
    is_valid[0, 0, 0] = True
    tracker.initialize_state(recording.truth.poses[0], 1e-4 * np.eye(3))
    for _ in range(30):
        tracker.state.relocalizer.count_reinitialization(True)
    report = update_tracker(tracker, replace(detections, is_valid=is_valid))
    assert tracker.state.filter is None
    assert report.output is None
