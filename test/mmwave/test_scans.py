"""Reports of several panels and stamps in one `DetectionBatch`."""

import numpy as np
import pytest

from mmloc_ros.core.geometry import compose_poses, wrap_angle
from mmloc_ros.core.measurements import Mounts, Paths, RadioReport, Snapshot
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.measurement_model import linearize_measurements
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel
from mmloc_ros.mmwave.sensor.scans import build_detections

MOUNTS = Mounts(panels={"front": np.array([0.3, 0.0, 0.1]), "rear": np.array([-0.3, 0.1, 2.0])})
BASE_POSE, VELOCITY = np.array([1.0, 2.0, 0.7]), np.array([1.0, 0.0, 1.5])
ACCESS_POINTS = {"a": np.array([8.0, 1.0]), "b": np.array([-3.0, 9.0])}


def make_report(name, panel, time_s=0.0, has_odometry=True):
    """The exact LOS path at `time_s`, for a robot that is at BASE_POSE at time 0."""
    base_motion = VELOCITY * time_s
    x, y, yaw = compose_poses(compose_poses(BASE_POSE, base_motion), MOUNTS.panels[panel])
    azimuth_rad = np.arctan2(ACCESS_POINTS[name][1] - y, ACCESS_POINTS[name][0] - x) - yaw
    paths = Paths(time_s, (name,), np.array([azimuth_rad]), np.zeros(1), ("",), panel)
    return RadioReport(paths, base_motion if has_odometry else None)


def build_batch(*snapshots, velocity=None):
    return build_detections(snapshots, IdentifierRegistry(tuple(ACCESS_POINTS)), MOUNTS, velocity)


@pytest.mark.parametrize("has_odometry", [True, False])
def test_prediction_uses_each_reports_own_panel_and_stamp(has_odometry):
    sources = [("a", "front", -0.2), ("b", "rear", -0.1), ("b", "front", -0.05), ("a", "front", 0)]
    snapshot = Snapshot(0.0, tuple(make_report(*source, has_odometry) for source in sources))
    detections = build_batch(snapshot, velocity=None if has_odometry else VELOCITY)
    anchors = Anchors.create_virtual(np.arange(2), np.array([*ACCESS_POINTS.values()]))
    prediction = linearize_measurements(BASE_POSE[None], detections, anchors, ReceiverModel())
    is_valid = detections.is_valid[:, :, 0]
    residual_rad = wrap_angle(detections.azimuth_rad[:, :, 0] - prediction.azimuth_rad)[is_valid]
    assert (len(detections), detections.scan_count) == (1, 3)
    assert residual_rad == pytest.approx(np.zeros(4), abs=1e-9)


def test_idle_source_and_repeated_scan_are_not_missed_detections():
    reports = make_report("a", "front", -0.1), make_report("a", "front"), make_report("a", "rear")
    detections = build_batch(Snapshot(0.0, reports, idle_sources=frozenset({("rear", "b")})))
    assert detections.is_idle.tolist() == [[False, False], [False, True], [False, True]]


def test_indexing_selects_all_scans_of_a_snapshot():
    one_panel = Snapshot(0.0, (make_report("a", "front"),))
    two_panels = Snapshot(0.0, (make_report("a", "rear"), make_report("b", "front")))
    detections = build_batch(one_panel, two_panels, Snapshot(0.0))
    assert detections.snapshot_index.tolist() == [0, 1, 1, 2]
    assert detections[np.array([1, 0])].snapshot_index.tolist() == [0, 0, 1]
    assert np.array_equal(detections[1:2].azimuth_rad, build_batch(two_panels).azimuth_rad)


def test_merged_scans_match_the_first_panel_up_to_parallax():
    reports = make_report("a", "front", -0.1), make_report("b", "rear", -0.2)
    merged = build_batch(Snapshot(0.0, reports)).merge_scans()
    expected = build_batch(Snapshot(0.0, (make_report("a", "front"), make_report("b", "front"))))
    assert merged.is_valid.tolist() == expected.is_valid.tolist()
    assert np.array_equal(merged.mount, expected.mount)
    max_parallax_rad = 0.8 / 7  # The largest offset of a panel over the shortest range.
    assert np.abs(wrap_angle(merged.azimuth_rad - expected.azimuth_rad)).max() < max_parallax_rad
