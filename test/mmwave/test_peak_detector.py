import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.geometry import wrap_angle
from mmloc_ros.core.measurements import Paths, RadioReport, Snapshot, Spectra
from mmloc_ros.mmwave.sensor.identifiers import IdentifierRegistry
from mmloc_ros.mmwave.sensor.peak_detector import detect_spectrum_peaks
from mmloc_ros.mmwave.sensor.scans import build_detections

FULL_CIRCLE_DEG = np.arange(-180, 180, 2.0)


def detect_azimuths_deg(beams_deg, paths, width_deg=12.0, has_side_lobes=False, seed=0):
    """The detected azimuths, strongest first, for paths (azimuth_deg, dB above the floor)."""
    power = 10 ** np.random.default_rng(seed).normal(0, 0.1, len(beams_deg))
    for azimuth_deg, height_db in paths:
        offset = np.degrees(wrap_angle(np.radians(beams_deg - azimuth_deg))) / width_deg
        power += 10 ** (height_db / 10) * (
            np.sinc(0.886 * offset) ** 2 if has_side_lobes else 16 ** -(offset**2)
        )
    detected = detect_spectrum_peaks(
        Spectra(0.0, ("a",), np.radians(beams_deg), 10 * np.log10(power)[None] - 90)
    )
    return np.degrees(detected.azimuth_rad[np.argsort(-detected.power_db)])


@pytest.mark.parametrize(
    ("beams_deg", "width_deg"),
    [
        (FULL_CIRCLE_DEG, 12),
        (np.arange(0, 360, 10.0), 20),
        (np.arange(0, 360, 0.25), 5),
        (np.random.default_rng(0).permutation(np.arange(-180, 181, 3.0)), 12),
    ],
)
def test_paths_are_detected_between_beams_and_across_the_wraparound(beams_deg, width_deg):
    detected = detect_azimuths_deg(beams_deg, [(179.3, 30), (-41.4, 22)], width_deg)
    assert np.abs(wrap_angle(np.radians(detected - [179.3, -41.4]))).max() < np.radians(0.5)


def test_a_shoulder_without_a_local_maximum_is_detected():
    assert detect_azimuths_deg(FULL_CIRCLE_DEG, [(20, 30), (35, 21)]) == pytest.approx(
        [20, 35], abs=1
    )


def test_side_lobes_are_rejected():
    assert detect_azimuths_deg(FULL_CIRCLE_DEG, [(20, 25)], has_side_lobes=True) == pytest.approx(
        [20], abs=0.3
    )


def test_paths_outside_a_sector_are_rejected():
    detected = detect_azimuths_deg(np.arange(-60, 61, 2.0), [(57, 30), (-66, 30)])
    assert detected == pytest.approx([57], abs=1)


def test_a_flank_at_a_sector_edge_is_rejected_and_masks_no_path():
    beams_rad = np.radians(np.arange(-60, 61, 2.0))
    for seed in range(40):
        power = 10 ** np.random.default_rng(seed).normal(0, 0.1, (2, len(beams_rad)))
        power[0] += 1e6 * 16 ** -(((np.degrees(beams_rad) - 76) / 12) ** 2) + 1
        power[0, -1] *= 3
        power[1] += 100 * 16 ** -(((np.degrees(beams_rad) + 20) / 12) ** 2)
        detected = detect_spectrum_peaks(Spectra(0.0, ("a", "b"), beams_rad, 10 * np.log10(power)))
        is_second_access_point = np.array(detected.aps) == "b"
        assert np.degrees(detected.azimuth_rad[is_second_access_point]) == pytest.approx(
            [-20], abs=1
        )
        assert detected.power_db.max() < 10 * np.log10(power.max()) + 6


def test_false_alarm_rate_on_noise_is_low():
    assert sum(len(detect_azimuths_deg(FULL_CIRCLE_DEG, [], seed=seed)) for seed in range(200)) < 25


def test_too_few_beams_raise_an_input_error():
    with pytest.raises(InputError, match="at least 4 beams"):
        detect_azimuths_deg(np.array([0.0, 10, 20]), [(10, 30)])


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_detections_are_order_invariant_and_deduplicated(order):
    azimuth_rad, power_db = np.array([0.5, 2.0, 0.5])[order], np.array([-70.0, -60, -80])[order]
    paths = Paths(0.0, ("a",) * 3, azimuth_rad, power_db, ("",) * 3)
    detections = build_detections([Snapshot(0.0, (RadioReport(paths),))], IdentifierRegistry())
    assert detections.azimuth_rad[detections.is_valid].tolist() == [2.0, 0.5]
