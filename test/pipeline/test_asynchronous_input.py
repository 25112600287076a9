"""Access points and panels that report in separate messages, at their own times, or late."""

import numpy as np
import pytest

from mmloc_ros.core.measurements import Odometry, Paths
from mmloc_ros.pipeline.assembler import Assembler

NAMES = ("a", "b", "c")
CYCLE_COUNT, SETTLING_COUNT = 20, 5
"""The assembler learns the sources' rates in the first snapshots."""


def make_paths(time_s, name, panel=""):
    return Paths(round(time_s, 6), (name,), np.ones(1), np.zeros(1), ("",), panel)


def make_odometry(time_s):
    """A robot that drives along x at 1 m/s."""
    return Odometry(round(time_s, 6), np.array([time_s, 0.0, 0.0]))


def assemble_messages(messages):
    """Return each snapshot with the message that released it, and the faults by key."""
    assembler = Assembler()
    released = [(snapshot, message) for message in messages for snapshot in assembler.add(message)]
    return released, {fault.key: count for fault, count in assembler.faults.items()}


def get_sources(snapshot):
    return sorted((one.measurement.panel, *one.measurement.aps) for one in snapshot.reports)


@pytest.mark.parametrize("offset_s", [0.0, 0.03], ids=["one stamp", "staggered"])
@pytest.mark.parametrize(
    "sources",
    [[("", name) for name in NAMES], [("front", "a"), ("left", "a"), ("rear", "a")]],
    ids=["access points", "panels"],
)
def test_one_cycle_is_one_snapshot_that_its_last_message_releases(sources, offset_s):
    released, faults = assemble_messages(
        make_paths(1 + cycle / 10 + index * offset_s, name, panel)
        for cycle in range(CYCLE_COUNT)
        for index, (panel, name) in enumerate(sources)
    )
    assert not faults
    assert len(released) >= CYCLE_COUNT - 1
    for snapshot, message in released[SETTLING_COUNT:]:
        assert get_sources(snapshot) == sources
        assert snapshot.reports[-1].measurement is message
        assert snapshot.time_s == message.time_s


@pytest.mark.parametrize("jump_s", [3600.0, -3600.0])
def test_messages_of_one_stamp_survive_the_start_and_a_clock_jump(jump_s):
    times_s = [start_s + cycle / 10 for start_s in (5000, 5000 + jump_s) for cycle in range(10)]
    released, faults = assemble_messages(
        make_paths(time_s, name) for time_s in times_s for name in NAMES
    )
    assert faults == {"clock_jump": 1}
    assert sum(len(snapshot.reports) for snapshot, _ in released) == len(times_s) * len(NAMES)


def test_repeated_source_and_stamp_is_dropped():
    released, faults = assemble_messages(
        make_paths(1 + cycle / 10, name) for cycle in range(CYCLE_COUNT) for name in "aabc"
    )
    assert faults == {"mmwave_repeated": CYCLE_COUNT}
    assert all(len(snapshot.reports) == 3 for snapshot, _ in released[SETTLING_COUNT:])


def test_slow_source_is_idle_between_its_reports_and_delays_no_snapshot():
    released, _ = assemble_messages(
        make_paths(1 + cycle / 10, name)
        for cycle in range(2 * CYCLE_COUNT)
        for name in ("a" if cycle % 5 else "ab")
    )
    assert len(released) == 2 * CYCLE_COUNT
    for snapshot, message in released[CYCLE_COUNT:]:
        is_due = round(10 * snapshot.time_s) % 5 == 0
        assert snapshot.time_s == message.time_s
        assert snapshot.access_point_names == ({"a", "b"} if is_due else {"a"})
        assert snapshot.idle_sources == (set() if is_due else {("", "b")})


@pytest.mark.parametrize(("latency_s", "is_accepted"), [(0.2, True), (0.6, False)])
def test_late_report_has_the_base_pose_of_its_own_stamp_unless_it_is_stale(latency_s, is_accepted):
    messages = []
    for cycle in range(CYCLE_COUNT):
        time_s = 1 + cycle / 10
        messages += [make_odometry(time_s), make_paths(time_s, "a")]
        if cycle == 12:
            messages.append(make_paths(time_s - latency_s, "b"))
    released, faults = assemble_messages(messages)
    late = [
        (report.base_motion, report.measurement.time_s - snapshot.time_s)
        for snapshot, _ in released
        for report in snapshot.reports
        if report.measurement.aps == ("b",)
    ]
    assert len(released) == CYCLE_COUNT
    assert (len(late), faults) == ((1, {}) if is_accepted else (0, {"mmwave_late": 1}))
    for base_motion, offset_s in late:
        assert base_motion == pytest.approx([offset_s, 0, 0])


def test_asynchronous_input_is_as_accurate_as_synchronous_input(
    simulate_drive, compute_errors, rectangle_model
):
    def compute_median_m(**values):
        recording = simulate_drive("rectangle4", 12, seed=2, radio="paths", speed=1.5, **values)
        errors = compute_errors(recording, rectangle_model, after_s=2)
        assert np.diff([2, *errors.time_s, 12]).max() < 0.45
        assert errors.summary()["in_95_ellipse"] > 0.8
        return np.median(errors.distance_m)

    synchronous_m = compute_median_m()
    assert compute_median_m(staggered=True) < 1.5 * synchronous_m
    assert compute_median_m(staggered=True, max_latency_s=0.2) < 2 * synchronous_m
