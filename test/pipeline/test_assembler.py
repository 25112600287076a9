import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmloc_ros.core.diagnostics import Fault, FaultKind, Stream
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir, Mounts, Odometry, Paths, RadioReport, Snapshot, Spectra
from mmloc_ros.pipeline.assembler import Assembler, assemble_snapshots
from mmloc_ros.pipeline.input.sanitization import sanitize_measurement

AZIMUTHS_RAD = np.linspace(0, 2 * np.pi, 8, endpoint=False)


def make_spectra(time_s, power_db=None):
    return Spectra(
        time_s, ("a", "b"), AZIMUTHS_RAD, np.zeros((2, 8)) if power_db is None else power_db
    )


def make_cir(time_s):
    return Cir(time_s, ("p", "q"), np.arange(3.0), np.ones((2, 3)))


def make_odometry(time_s, x=None):
    return Odometry(time_s, np.array([time_s if x is None else x, 1.0, 0.0]))


def assemble_live(measurements):
    """Add one message at a time, as a node does. Return the snapshots and the faults by key."""
    assembler = Assembler()
    snapshots = [
        snapshot for measurement in measurements for snapshot in assembler.add(measurement)
    ]
    snapshots += assembler.flush()
    return snapshots, Counter({fault.key: count for fault, count in assembler.faults.items()})


def make_stamps(start, stop, step=0.1):
    return np.round(np.arange(start, stop - 1e-9, step), 6).tolist()


@pytest.mark.parametrize("step_s", [0.01, 0.1, 1.0, 4.0])
def test_messages_of_one_time_join_in_any_order_of_arrival(step_s):
    rng, times_s = np.random.default_rng(0), make_stamps(0, 40 * step_s, step_s)
    factories = [make_spectra, make_cir, make_odometry]
    snapshots, faults = assemble_live(
        factories[i](time_s) for time_s in times_s for i in rng.permutation(3)
    )
    assert [snapshot.time_s for snapshot in snapshots] == times_s
    assert all(
        snapshot.reports
        and snapshot.cir
        and snapshot.odom_from_base[0] == snapshot.time_s
        and not snapshot.segment_index
        for snapshot in snapshots
    )
    assert not faults


def test_a_snapshot_is_released_at_once_when_no_message_is_due():
    assembler = Assembler()
    for time_s in make_stamps(0, 2, 0.02):
        assembler.add(make_odometry(time_s))
        if round(time_s * 50) % 5 == 0:
            snapshots = assembler.add(make_spectra(time_s + 0.007))
            if time_s > 0.2:
                assert snapshots[0].odom_from_base[0] == pytest.approx(time_s + 0.007)


def test_a_slower_sensor_loses_nothing():
    times_s = make_stamps(0, 3)
    snapshots, faults = assemble_live(
        message
        for index, time_s in enumerate(times_s)
        for message in (
            [make_spectra(time_s)] if index % 3 else [make_spectra(time_s), make_cir(time_s)]
        )
    )
    assert [snapshot.time_s for snapshot in snapshots if snapshot.cir] == times_s[::3]
    assert not faults


def test_a_sensor_that_always_arrives_later_loses_only_its_first_messages():
    snapshots, _ = assemble_live(
        message
        for time_s in make_stamps(1, 5)
        for message in (make_spectra(time_s), make_cir(time_s - 0.25))
    )
    assert sum(bool(snapshot.reports) for snapshot in snapshots) == 40
    assert sum(snapshot.cir is not None for snapshot in snapshots) >= 36


def test_slow_odometry_is_interpolated_along_the_shorter_arc():
    poses = [
        Odometry(time_s, np.array([time_s, 0, 3.0 if time_s < 1.5 else -3.0]))
        for time_s in (0.0, 1.0, 2.0)
    ]
    (snapshot,) = assemble_snapshots([*poses[:2], make_spectra(1.5), poses[2]])
    assert np.abs(snapshot.odom_from_base) == pytest.approx([1.5, 0, np.pi])


def test_odometry_that_stops_is_neither_extrapolated_nor_awaited():
    assembler = Assembler()
    for time_s in make_stamps(0, 1):
        assembler.add(make_odometry(time_s), make_spectra(time_s))
    snapshots = [
        snapshot for time_s in make_stamps(1, 3) for snapshot in assembler.add(make_spectra(time_s))
    ]
    assert len(snapshots) == 20
    assert all(snapshot.odom_from_base is None for snapshot in snapshots[1:])


@pytest.mark.parametrize("restart_x", [0.0, 50.0])
def test_an_odometry_reset_starts_a_segment(restart_x):
    stream = [
        message
        for time_s in make_stamps(0, 6)
        for message in (
            make_odometry(time_s, time_s if time_s < 3 else time_s - 3 + restart_x),
            make_spectra(time_s),
        )
    ]
    snapshots, faults = assemble_live(stream)
    assert [snapshot.segment_index for snapshot in snapshots] == [0] * 30 + [1] * 30
    assert faults == {"odometry_reset": 1}


@pytest.mark.parametrize("second_start_s", [0.0, 97.0, 5000.0])
def test_a_clock_jump_starts_one_segment_and_loses_nothing(second_start_s):
    times_s = make_stamps(100, 103) + make_stamps(second_start_s, second_start_s + 3)
    snapshots, faults = assemble_live(
        message
        for time_s in times_s
        for message in (make_odometry(time_s), make_spectra(time_s), make_cir(time_s))
    )
    assert [snapshot.time_s for snapshot in snapshots] == times_s
    assert [snapshot.segment_index for snapshot in snapshots] == [0] * 30 + [1] * 30
    assert all(
        snapshot.reports and snapshot.cir and snapshot.odom_from_base[0] == snapshot.time_s
        for snapshot in snapshots
    )
    assert faults["clock_jump"] == 1


def test_stale_repeated_and_zero_stamps_are_dropped_and_a_slightly_late_report_is_kept():
    snapshots, faults = assemble_live(
        map(make_spectra, [10.0, 10.1, 10.2, 10.2, 10.15, 0, 0, 0, 0, 5.0, 10.3, np.nan])
    )
    assert [(snapshot.time_s, snapshot.segment_index) for snapshot in snapshots] == [
        (10.0, 0),
        (10.1, 0),
        (10.2, 0),
        (10.3, 0),
    ]
    assert [report.measurement.time_s for report in snapshots[-1].reports] == [10.15, 10.3]
    assert faults == {"mmwave_repeated": 1, "mmwave_late": 5, "invalid_stamp": 1}


@pytest.mark.parametrize("index", [0, 1, 2, 3, 6, 11, 12])
@pytest.mark.parametrize("offset_s", [3600.0, -3600.0, 30.0])
@pytest.mark.parametrize("period_s", [0.1, 2.0])
@pytest.mark.parametrize(
    ("streams", "outliers"),
    [
        ([make_spectra], [make_spectra]),
        ([make_odometry, make_spectra], [make_spectra]),
        ([make_odometry, make_spectra], [make_cir]),
        ([make_odometry, make_spectra], [make_odometry]),
        ([make_odometry, make_spectra, make_cir], [make_odometry, make_spectra, make_cir]),
    ],
)
def test_an_outlying_stamp_changes_no_snapshot(streams, outliers, period_s, offset_s, index):
    times_s = make_stamps(5000, 5000 + 12 * period_s, period_s)
    cycles = [[factory(time_s) for factory in streams] for time_s in times_s]
    outlier_s = 5000 + index * period_s + offset_s * max(period_s, 1) ** 2
    cycles.insert(index, [factory(outlier_s) for factory in outliers])
    measurements = [message for cycle in cycles for message in cycle]
    for snapshots in assemble_live(measurements)[0], list(assemble_snapshots(measurements)):
        assert [(snapshot.time_s, snapshot.segment_index) for snapshot in snapshots] == [
            (time_s, 0) for time_s in times_s
        ]
        assert make_odometry not in streams or all(
            snapshot.odom_from_base[0] == snapshot.time_s for snapshot in snapshots
        )


def test_a_timeout_releases_no_unconfirmed_stamp_but_the_receivers_clock_does():
    assembler = Assembler()
    assert not assembler.add(make_spectra(3700.0)) + assembler.expire_pending()
    for time_s in 100.0, 160.0, 900.0:
        snapshots = assembler.add(make_spectra(time_s)) + assembler.confirm_time(time_s + 0.05)
        assert [snapshot.time_s for snapshot in snapshots + assembler.expire_pending()] == [time_s]
    assert assembler.faults[Fault(FaultKind.OUTLIER, Stream.MMWAVE)] == 1


def test_irregular_increasing_stamps_are_all_kept():
    intervals_s = 10 ** np.random.default_rng(0).uniform(-1, 4, 300)
    times_s = np.cumsum([1, 1, 1, *intervals_s, 1, 1, 1]).tolist()
    assert [
        snapshot.time_s for snapshot in assemble_snapshots(map(make_spectra, times_s))
    ] == times_s


@pytest.mark.parametrize(
    ("measurement", "cause"),
    [
        (None, "must be of type Spectra or Paths or Cir or Odometry, not NoneType"),
        ([make_spectra(0.0)], "not list"),
        (Snapshot(0.0), "not Snapshot"),
        (make_spectra("12:00"), "Spectra.time_s must be a number"),
        (make_spectra(0.0, [[0.0] * 8] * 2), "power_db must be a NumPy array, not list"),
        (make_spectra(0.0, np.zeros((8, 2))), r"power_db must have shape \(2, 8\), not \(8, 2\)"),
        (make_spectra(0.0, np.zeros((2, 8), complex)), "must hold real numbers"),
        (Spectra(0.0, "ab", AZIMUTHS_RAD, np.zeros((2, 8))), "aps must be a tuple of str"),
        (Spectra(0.0, ("a",), AZIMUTHS_RAD[None], np.zeros((1, 8))), "azimuth_rad must have shape"),
        (Paths(0.0, (1,), np.ones(1), np.ones(1), ("",)), "aps must be a tuple of str"),
        (Paths(0.0, ("a",), np.ones(1), np.ones(1), ()), "labels must have length 1"),
        (Cir(0.0, ("p",), np.ones(3), np.ones(3)), "current_a must have shape"),
        (Odometry(0.0, np.zeros(2)), "odom_from_base must have shape"),
    ],
)
def test_a_wrong_type_or_shape_raises_input_error_and_changes_nothing(measurement, cause):
    assembler = Assembler()
    with pytest.raises(InputError, match=cause):
        assembler.add(make_spectra(0.0), measurement)
    assert not assembler.flush()
    with pytest.raises(InputError, match=cause):
        list(assemble_snapshots([measurement]))


def test_snapshots_and_mounts_check_their_fields():
    with pytest.raises(InputError, match="measurement must be of type Spectra or Paths, not Cir"):
        RadioReport(make_cir(0.0))
    with pytest.raises(InputError, match="reports must be of type RadioReport, not Spectra"):
        Snapshot(0.0, (make_spectra(0.0),))
    with pytest.raises(InputError, match="mmwave must have shape"):
        Mounts(mmwave=np.zeros(2))


def test_odometry_on_another_clock_is_ignored():
    snapshots, _ = assemble_live(
        message
        for time_s in make_stamps(0, 5)
        for message in (make_odometry(time_s + 1e6, time_s), make_spectra(time_s))
    )
    assert len(snapshots) == 50
    assert all(
        snapshot.odom_from_base is None and snapshot.segment_index == 0 for snapshot in snapshots
    )


def test_invalid_beams_are_interpolated_and_an_invalid_spectrum_is_removed():
    power_db = np.array([[1, np.nan, 3, -np.inf, 5, np.inf, 7, 8], [np.nan] * 8])
    (snapshot,) = assemble_snapshots([make_spectra(0.0, power_db)])
    (report,) = snapshot.reports
    assert report.measurement.aps == ("a",)
    assert report.measurement.power_db[0] == pytest.approx([1, 2, 3, 1, 5, 6, 7, 8])


def test_invalid_paths_and_photodiodes_are_removed():
    paths = Paths(0.0, ("a", "b"), np.array([np.nan, 1.0]), np.array([0, np.nan]), ("x", "y"))
    cir = Cir(0.0, ("p", "q"), np.arange(2.0), np.array([[1, np.inf], [1, 2]]))
    (snapshot,) = assemble_snapshots([paths, cir])
    (report,) = snapshot.reports
    assert (report.measurement.aps, report.measurement.labels) == (("b",), ("y",))
    assert snapshot.cir.photodiodes == ("q",)


def test_sanitization_preserves_the_panel():
    spectra = replace(make_spectra(0.0, np.array([[1.0] * 8, [np.nan] * 8])), panel="front")
    paths = Paths(0.0, ("a", "b"), np.array([np.nan, 1.0]), np.zeros(2), ("", ""), "rear")
    for measurement in spectra, paths:
        sanitized = sanitize_measurement(measurement)
        assert len(sanitized.aps) == 1
        assert sanitized.panel == measurement.panel


def test_empty_and_invalid_input_gives_no_snapshot():
    empty = Paths(2.0, (), np.empty(0), np.empty(0), ())
    snapshots, faults = assemble_live(
        [
            Spectra(0.0, ("a", "a"), AZIMUTHS_RAD, np.zeros((2, 8))),
            make_spectra(1.0, np.full((2, 8), np.nan)),
            empty,
        ]
    )
    assert not snapshots
    assert faults == {"mmwave_invalid": 3}


def test_memory_is_bounded():
    assembler, sizes = Assembler(), []
    tracemalloc.start()
    for time_s in make_stamps(0, 601):
        assembler.add(make_odometry(time_s), make_spectra(time_s), make_cir(time_s - 500))
        if time_s % 100 == 0:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 50_000


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from([make_spectra, make_cir, make_odometry]), st.integers(0, 200))
    )
)
def test_time_increases_within_a_segment_and_recovers_from_arbitrary_stamps(arbitrary):
    regular = [
        factory(time_s)
        for time_s in make_stamps(3, 9)
        for factory in (make_odometry, make_spectra, make_cir)
    ]
    snapshots, _ = assemble_live(
        [factory(tick**2 / 100) for factory, tick in arbitrary]
        + regular
        + [
            factory(time_s)
            for time_s in make_stamps(9, 10)
            for factory in (make_odometry, make_spectra, make_cir)
        ]
    )
    order = [(snapshot.segment_index, snapshot.time_s) for snapshot in snapshots]
    assert order == sorted(set(order))
    assert (9.9, True) in [(snapshot.time_s, bool(snapshot.reports)) for snapshot in snapshots[-3:]]


@pytest.mark.parametrize("offset_s", [-2.0, 0.3, 2.0])
def test_reports_with_a_clock_offset_get_the_odometry_of_their_stamps(offset_s):
    snapshots, _ = assemble_live(
        message
        for time_s in make_stamps(0, 10)
        for message in (make_odometry(time_s), make_spectra(round(time_s + offset_s, 6)))
    )
    assert len(snapshots) == 100
    covered = [snapshot for snapshot in snapshots if 3 <= snapshot.time_s < 7.9]
    assert [snapshot.odom_from_base[0] for snapshot in covered] == make_stamps(3, 7.9)
