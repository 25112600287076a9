from itertools import permutations

import numpy as np
import pytest
from scipy.stats import norm

from mmloc_ros.core.measurements import Paths, RadioReport, Snapshot
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.sensor.association import associate_detections
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.measurement_model import predict_measurements
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel
from mmloc_ros.mmwave.sensor.resolution_bias import compute_resolution_bias
from mmloc_ros.mmwave.sensor.scans import build_detections


def create_detections(azimuth_rad):
    count = len(azimuth_rad)
    paths = Paths(0.0, ("a",) * count, azimuth_rad, np.full(count, np.nan), ("",) * count)
    return build_detections([Snapshot(0.0, (RadioReport(paths),))], IdentifierRegistry())


def test_marginals_match_exhaustive_enumeration():
    predicted_rad, measured_rad = np.array([0.0, 0.25, 2.0]), np.array([0.02, 0.2, -2.0])
    anchors = Anchors.create_virtual(
        np.zeros(3), 9 * np.column_stack([np.cos(predicted_rad), np.sin(predicted_rad)])
    )
    detections = create_detections(measured_rad)
    receiver = ReceiverModel(clutter_rate=1.0)
    prediction = predict_measurements(np.zeros((1, 3)), np.zeros(3), anchors.xy)
    associations = associate_detections(
        detections, anchors, prediction, np.full((1, 3), 0.08**2), np.full((1, 3), 0.7), receiver
    )

    total, marginals = 0.0, np.zeros(3)
    for assignment in set(permutations([0, 1, 2, None, None, None], 3)):
        likelihood = np.prod(
            [
                0.3
                if detection is None
                else 0.7 * norm.pdf(measured_rad[detection], predicted_rad[k], 0.08) * 2 * np.pi
                for k, detection in enumerate(assignment)
            ]
        )
        total, marginals = (
            total + likelihood,
            marginals + likelihood * np.array([detection is not None for detection in assignment]),
        )
    assert associations.anchor_probability[0] == pytest.approx(marginals / total, abs=0.02)
    assert associations.log_likelihood[0] == pytest.approx(np.log(total), abs=0.05)


def test_marginals_of_clustered_anchors_sum_to_the_detection_count():
    predicted_rad = np.linspace(-0.05, 0.05, 6)
    anchors = Anchors.create_virtual(
        np.zeros(6), 9 * np.column_stack([np.cos(predicted_rad), np.sin(predicted_rad)])
    )
    measured_rad = np.array([-0.02, 0.0, 0.01, 0.03, 0.04])
    detections = create_detections(measured_rad)
    receiver = ReceiverModel(clutter_rate=0.05)
    prediction = predict_measurements(np.zeros((1, 3)), np.zeros(3), anchors.xy)
    associations = associate_detections(
        detections, anchors, prediction, np.full((1, 6), 0.1**2), np.full((1, 6), 0.9), receiver
    )
    assert associations.anchor_probability.sum() == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("separation_rad", [-0.3, 0.1, 0.25])
def test_resolution_bias_matches_monte_carlo(separation_rad):
    noise = np.random.default_rng(0).normal(0, 0.1, 400_000)
    reported = noise[np.abs(noise - separation_rad) > 0.2]
    bias_rad, probability = compute_resolution_bias(np.array([separation_rad]), 0.1, 0.2)
    assert bias_rad[0] == pytest.approx(reported.mean(), abs=0.002)
    assert probability[0] == pytest.approx(len(reported) / len(noise), abs=0.005)
