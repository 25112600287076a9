"""The cases of the harness. To add one, add a line to CASES."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mmloc_ros.core.findings import FindingKind

from .faults import FAULTS, SimValues, draw_mixed_values, get_mixed_causes

type Causes = tuple[FindingKind, ...]


@dataclass(frozen=True)
class Case:
    """A source of recordings, and how to localize and score them."""

    sim: SimValues | Callable[[int, float], SimValues] = field(default_factory=dict)
    """Values of SimSettings, or a function of the seed and the duration that returns them."""
    site: str = ""
    """A built-in site; by default the seed's random room."""
    access_point_count: int = 0
    """In the random room; by default 3 to 5."""
    recording: str = ""
    """A directory under ../shared, in place of a simulation."""
    duration_s: float = 60.0
    seed_count: int = 6
    method: str = "jade"
    mode: str = "live"
    """A mode of `localize`, or "stream": one message at a time, in arrival order."""
    training: SimValues | None = None
    """If set, a model is first trained on another run in the room, with these values changed."""
    training_duration_s: float = 60.0
    training_recording: str = ""
    """For a recorded case, a directory under ../shared on which a model is first trained."""
    labels: str = "jade"
    align: str = "none"
    warmup_fraction: float = 0.5
    """The initial part of the run that accuracy and consistency statistics exclude."""
    has_true_heading: bool = True
    causes: Causes | Callable[[int], Causes] | None = ()
    """The true causes, or a function of the seed: empty if sound, None if not scored."""


NO_POWERS = {"radio": "paths", "path_powers": False}
POOR_ODOMETRY = {"odom_noise": 0.03, "odom_yaw_noise_deg": 1.5, "odom_scale_error": 0.03}
CLUTTER = {"missed_share": 0.2, "false_paths": 1}
HARSH = {"preset": "harsh", "survey": "none"}
SCATTERED = {"motion": "scattered"}
BOTH_SENSORS = {"sensors": "both", "survey": "plan"}
OPTICAL = {"sensors": "optical"}

IMPAIRMENTS = (
    (0.4, {"radio": "paths"}, NO_POWERS),
    (0.35, {"sector_deg": 120}, {"sector_deg": 180}, {"sector_deg": 240}),
    (0.25, {"max_access_points": 2}, {"max_access_points": 3}),
    (0.25, {"echoes": True}),
    (0.25, {"second_bounces": True}),
    (0.3, {"false_paths": 0.5}, {"false_paths": 1}),
    (0.3, {"missed_share": 0.2}),
    (0.2, {"blocked_share": 0.15}),
    (0.2, {"scatterers": 4}),
    (0.25, {"noise_deg": 8}),
    (0.2, POOR_ODOMETRY),
)
"""The probability of each impairment, then its variants."""


def draw_impairments(seed: int, _duration_s: float) -> SimValues:
    """A random combination of IMPAIRMENTS."""
    rng = np.random.default_rng(seed)
    values = {}
    for probability, *variants in IMPAIRMENTS:
        if rng.random() < probability:
            values |= variants[rng.integers(len(variants))]
    return values


def schedule_kidnap(_seed: int, duration_s: float) -> SimValues:
    """A kidnapping after three quarters of the run."""
    return {"kidnap_time_s": 0.75 * duration_s}


def create_fault_case(name: str, **fields: object) -> Case:
    """The case with the one fault `name` of FAULTS."""
    return Case(FAULTS[name], causes=FAULTS[name].causes, **fields)


def create_recorded_fault_case(name: str, cause: FindingKind) -> Case:
    """The case of the recording `name` under ../shared/regressions."""
    return Case(recording=f"regressions/{name}", causes=(cause,))


# The default method gets fewer seeds, as training its nets is slow.
NetCase = partial(Case, method="auto", seed_count=3)
SnapshotCase = partial(NetCase, mode="snapshot", duration_s=30, warmup_fraction=0)
StartupCase = partial(Case, duration_s=40)
PositionCase = partial(Case, method="auto", warmup_fraction=0, has_true_heading=False)
WuhanCase = partial(PositionCase, training_recording="recordings/wuhan_level", labels="truth")


CASES = {
    # mmWave, with only the access points surveyed unless stated.
    "odometry": Case(),
    "no-odometry": Case({"odometry": False}),
    "handheld": Case({"motion": "handheld"}),
    "10-degrees": Case({"noise_deg": 10}),
    "clutter": Case(CLUTTER),
    "multipath": Case({"second_bounces": True, "echoes": True}),
    "sector": Case({"sector_deg": 120}),
    "wide-beams": Case({"beams": 48, "beam_width_deg": 20, "sector_deg": 240}),
    "no-powers": Case(NO_POWERS),
    "labelled": Case({"radio": "labelled", "path_powers": False}),
    "mount": Case({"mmwave_x": 0.4, "mmwave_y": -0.2, "mmwave_yaw_deg": 130}),
    "floor-plan": Case({"survey": "plan", "max_access_points": 1}),
    "no-survey": Case({"survey": "none"}, align="scale"),
    "kidnap": Case(schedule_kidnap, duration_s=80, warmup_fraction=0.75, causes=None),
    "smooth": Case(mode="smooth", warmup_fraction=0),
    "harsh": Case(HARSH, duration_s=180, mode="smooth", align="scale"),
    # Map initialization and registration, where they are most likely to fail.
    "two-aps-sector": StartupCase({"sector_deg": 120, "max_access_points": 2, "noise_deg": 8}),
    "sector-scatterers": StartupCase({"sector_deg": 120, "scatterers": 4, **CLUTTER}),
    "no-powers-multipath": StartupCase({**NO_POWERS, "second_bounces": True}),
    "poor-odometry": StartupCase({**POOR_ODOMETRY, "missed_share": 0.2}),
    "mixed": StartupCase(draw_impairments, seed_count=12),
    # Asynchronous input. The rooms and routes are those of "odometry".
    "staggered": Case({"staggered": True}, mode="stream"),
    "mixed-rates": Case({"staggered": True, "min_ap_rate_hz": 2}, mode="stream"),
    "separate-messages": Case({"separate_messages": True}, mode="stream"),
    "late-messages": Case({"max_latency_s": 0.2}, mode="stream"),
    "two-panels": Case({"panels": 2, "sector_deg": 180, "beams": 90}, mode="stream"),
    "four-panels": Case(
        {"panels": 4, "sector_deg": 120, "beams": 60, "staggered": True}, mode="stream"
    ),
    # Installation faults.
    "survey-as-stated": create_fault_case("survey-as-stated"),
    "slip-0.15": create_fault_case("slip-0.15"),
    "slip-0.5": create_fault_case("slip-0.5"),
    "frozen-odometry": create_fault_case("frozen-odometry"),
    "pushed": create_fault_case("pushed"),
    "standing": create_fault_case("standing", duration_s=120),
    "survey-noise-0.1": create_fault_case("survey-noise-0.1"),
    "survey-noise-0.3": create_fault_case("survey-noise-0.3"),
    "outlier-of-3": create_fault_case("outlier", access_point_count=3),
    "outlier-of-4": create_fault_case("outlier", access_point_count=4),
    "mirrored": create_fault_case("mirrored"),
    "clockwise": create_fault_case("clockwise"),
    "swapped": create_fault_case("swapped"),
    "scaled": create_fault_case("scaled"),
    "mount-yaw": create_fault_case("mount-yaw"),
    "mount-position": create_fault_case("mount-position"),
    "clock-offset": create_fault_case("clock-offset"),
    "array-bias": create_fault_case("array-bias"),
    "silent-ap": create_fault_case("silent-ap"),
    "faulty-ap": create_fault_case("faulty-ap"),
    "faulty-panel": create_fault_case("faulty-panel", mode="stream"),
    "mixed-faults": Case(draw_mixed_values, seed_count=12, causes=get_mixed_causes),
    # The default method, with its nets.
    "net": NetCase(),
    "snapshot": SnapshotCase(SCATTERED, training={"motion": "drive"}),
    "both-sensors": NetCase(BOTH_SENSORS, site="office"),
    "both-second-bounces": NetCase({**BOTH_SENSORS, "second_bounces": True}, site="office"),
    "optical": NetCase(OPTICAL, site="optical"),
    "optical-snapshot": SnapshotCase(OPTICAL | SCATTERED, "optical", training={}, labels="truth"),
    # Measured, ray-traced and independently simulated recordings.
    "lroom_spectra": Case(recording="recordings/lroom_spectra"),
    "nist_lroom": Case(recording="recordings/nist_lroom", warmup_fraction=0),
    "lost_in_the_woods": Case(recording="recordings/lost_in_the_woods", warmup_fraction=0),
    "mrclam": Case(recording="recordings/mrclam", warmup_fraction=0),
    "warehouse": Case(recording="recordings/warehouse"),
    "traced_paths": Case(recording="recordings/traced_paths"),
    "traced_transmit_sweeps": Case(recording="recordings/traced_transmit_sweeps"),
    "wsr": Case(recording="recordings/wsr", mode="snapshot", warmup_fraction=0),
    "multiloc": PositionCase(recording="recordings/multiloc", mode="snapshot"),
    "box_cir": Case(recording="recordings/box_cir", method="auto"),
    "wuhan_tilted": WuhanCase(recording="recordings/wuhan_tilted"),
    "wuhan_blocked": WuhanCase(recording="recordings/wuhan_blocked"),
    # Recordings of known faults.
    "wheel_slip": create_recorded_fault_case("wheel_slip", FindingKind.ODOMETRY_FAULT),
    "survey_outlier": create_recorded_fault_case("survey_outlier", FindingKind.SURVEY_OUTLIER),
    "survey_noise": create_recorded_fault_case("survey_noise", FindingKind.SURVEY_NOISE),
    "mirrored_survey": create_recorded_fault_case("mirrored_survey", FindingKind.MIRRORED_GEOMETRY),
    "swapped_names": create_recorded_fault_case("swapped_names", FindingKind.SWAPPED_NAMES),
    "mount_yaw": create_recorded_fault_case("mount_yaw", FindingKind.MOUNT_YAW),
    "clock_offset": create_recorded_fault_case("clock_offset", FindingKind.CLOCK_OFFSET),
    "array_bias": create_recorded_fault_case("array_bias", FindingKind.ARRAY_BIAS),
    "standstill": Case(recording="regressions/standstill"),
    "room_a": Case(recording="regressions/room_a"),
    "room_b": Case(recording="regressions/room_b", align="scale"),
    "staggered_recording": Case(recording="regressions/staggered"),
    "ambient_offset": Case(recording="regressions/ambient_offset", method="auto"),
    "emitter_height": Case(recording="regressions/emitter_height", method="auto"),
}
