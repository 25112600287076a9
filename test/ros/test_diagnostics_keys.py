"""Users' monitors match on the diagnostics keys, so the released ones must not change."""

from mmloc_ros.core.diagnostics import DiagnosticKey, Fault, FaultKind, Stream

RELEASED_STATUS_KEYS = """
    phase problem frame handover anchors walls keyframes matched_paths residual_deg angle_noise_deg
    odometry_scale optical_model optical_samples optical_faulty optical_fix mmwave_hz optical_hz
    odometry_hz pose_hz latency_ms age_ms dropped
"""
RELEASED_FAULT_KEYS = """
    clock_jump invalid_stamp overload snapshot_refused initial_pose model samples saving_the_model
    drawing_the_model tending_the_model configuring_the_model site_of_the_model odometry_reset
    odometry_gap odometry_clock_jump tf_refused
"""


def test_released_status_keys_exist():
    assert set(RELEASED_STATUS_KEYS.split()) <= {key.value for key in DiagnosticKey}


def test_released_fault_keys_exist():
    expected = set(RELEASED_FAULT_KEYS.split()) | {
        f"{stream}_{kind}"
        for stream in ("mmwave", "optical", "odometry")
        for kind in ("late", "repeated", "unstamped", "mended", "invalid", "refused")
    }
    assert expected <= {Fault(kind, stream).key for kind in FaultKind for stream in (None, *Stream)}
