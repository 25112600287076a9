"""The simulator's user settings and presets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.geometry import compose_poses, to_unit_vector
from mmloc_ros.core.measurements import Mounts
from mmloc_ros.core.settings import check_fields, check_names, declare_setting, parse_settings
from mmloc_ros.core.site import DEFAULT_SURVEY_STD_M, Site
from mmloc_ros.sim.config import CONFIG


@dataclass(frozen=True)
class SimSettings:
    """The robot, its sensors and their faults. Only the simulator reads these."""

    sensors: str = declare_setting(
        "auto",
        "The sensors that report; auto selects all that the site has.",
        choices=("auto", "mmwave", "optical", "both"),
    )
    survey: str = declare_setting(
        "access_points",
        "The prior given to the localizer: device positions, also the floor plan, or none.",
        choices=("access_points", "plan", "none"),
    )
    rate_hz: float = declare_setting(10.0, "Snapshot rate.", low=0.01, high=1000)
    room_seed: int = declare_setting(
        0,
        "Seed of what is static: wall losses, scatterers, furniture, survey errors, array bias.",
        low=0,
        high=2**31 - 1,
    )

    motion: str = declare_setting(
        "drive",
        "Differential drive, holonomic drive, a handheld device, or independent random poses.",
        choices=("drive", "sideways", "handheld", "scattered"),
    )
    speed: float = declare_setting(0.8, "Mean speed, in m/s.", low=0, high=5)
    kidnap_time_s: float = declare_setting(
        0.0, "When the robot is displaced with no change in odometry; 0 is never.", low=0
    )
    odometry: bool = declare_setting(
        True, "Report odometry; handheld and scattered devices have none."
    )
    odom_scale_error: float = declare_setting(
        0.01, "Standard deviation of a run's relative scale error.", low=0, high=0.2
    )
    odom_slip_deg: float = declare_setting(
        0.5, "Standard deviation of a run's slip angle.", low=0, high=45
    )
    odom_drift_deg: float = declare_setting(
        0.05, "Standard deviation of a run's yaw drift per second.", low=0, high=9
    )
    odom_noise: float = declare_setting(
        0.01, "Standard deviation of the position noise after 1 m, in m.", low=0, high=1
    )
    odom_yaw_noise_deg: float = declare_setting(
        0.5, "Standard deviation of the yaw noise after 1 m or 1 rad.", low=0, high=45
    )
    mmwave_x: float = declare_setting(
        0.0, "The mmWave receiver's x in the base frame, in m.", low=-2, high=2
    )
    mmwave_y: float = declare_setting(
        0.0, "The mmWave receiver's y in the base frame, in m.", low=-2, high=2
    )
    mmwave_yaw_deg: float = declare_setting(
        0.0, "The mmWave receiver's yaw in the base frame.", low=-360, high=360
    )
    optical_x: float = declare_setting(
        0.0, "The optical emitter's x in the base frame, in m.", low=-2, high=2
    )
    optical_y: float = declare_setting(
        0.0, "The optical emitter's y in the base frame, in m.", low=-2, high=2
    )

    radio: str = declare_setting(
        "spectra",
        "The mmWave output: angular spectra, unlabelled paths, or labelled paths.",
        choices=("spectra", "paths", "labelled"),
    )
    noise_deg: float = declare_setting(
        5.0, "Standard deviation of each angle of arrival.", low=0, high=90
    )
    beams: int = declare_setting(180, "Number of beams in a spectrum.", low=3, high=3600)
    beam_width_deg: float = declare_setting(12.0, "Half-power beam width.", low=0.1, high=180)
    sector_deg: float = declare_setting(
        360.0, "Field of view of the receiver, or of each panel.", low=1, high=360
    )
    panels: int = declare_setting(
        1,
        "Number of antenna panels, evenly spaced in yaw; each has its own messages.",
        low=1,
        high=4,
    )
    panel_radius_m: float = declare_setting(
        0.1, "Distance of each of several panels from the receiver's mount.", low=0, high=0.2
    )
    noise_floor_db: float = declare_setting(
        -88.0, "Noise floor; weaker paths are not detected.", low=-300, high=0
    )
    fading_db: float = declare_setting(
        2.0, "Standard deviation of each path's power.", low=0, high=30
    )
    path_powers: bool = declare_setting(True, "Report each path's power.")
    max_paths: int = declare_setting(
        0, "Report only this many strongest paths per access point; 0 is all.", low=0
    )
    max_access_points: int = declare_setting(
        0, "Use only this many of the site's first access points; 0 is all.", low=0
    )
    missed_share: float = declare_setting(
        0.0, "Probability of a missed detection, for each path.", low=0, high=1
    )
    false_paths: float = declare_setting(
        0.0, "Mean number of false paths (clutter) per access point and snapshot.", low=0, high=50
    )
    scatterers: int = declare_setting(
        0, "Number of static point scatterers, which give intermittent paths.", low=0, high=200
    )
    second_bounces: bool = declare_setting(False, "Add second-order wall reflections.")
    echoes: bool = declare_setting(False, "Add floor and ceiling reflections.")
    blocked_share: float = declare_setting(
        0.0, "Fraction of time for which the line of sight is blocked (NLOS).", low=0, high=1
    )
    ap_move_time_s: float = declare_setting(
        0.0, "When the first access point is moved; 0 is never.", low=0
    )
    ap_move_distance: float = declare_setting(
        2.0, "The distance by which it is moved, in m.", low=0, high=100
    )

    separate_messages: bool = declare_setting(
        False, "Each access point reports in its own message."
    )
    staggered: bool = declare_setting(
        False, "Access points and panels report in turn, evenly spaced in a period."
    )
    min_ap_rate_hz: float = declare_setting(
        0.0, "Access points' rates are evenly spaced from this to rate_hz; 0 is off.", low=0
    )
    max_latency_s: float = declare_setting(
        0.0, "Each access point's message arrives up to this long after its stamp.", low=0, high=10
    )

    wheel_slip_time_s: float = declare_setting(
        0.0, "When the wheels start to slip; 0 is never.", low=0
    )
    wheel_slip_duration_s: float = declare_setting(15.0, "Duration of the slip.", low=0)
    wheel_slip_speed: float = declare_setting(
        0.5, "Forward speed that odometry then reads above the true one, in m/s.", low=-5, high=5
    )
    odom_freeze_time_s: float = declare_setting(
        0.0, "When odometry starts to repeat its pose while the robot drives; 0 is never.", low=0
    )
    odom_freeze_duration_s: float = declare_setting(10.0, "Duration of that fault.", low=0)
    push_time_s: float = declare_setting(
        0.0, "When the robot is pushed for 1 s with no change in odometry; 0 is never.", low=0
    )
    push_distance_m: float = declare_setting(1.0, "Distance of the push.", low=0, high=5)
    standstill_time_s: float = declare_setting(0.0, "When the robot stops; 0 is never.", low=0)
    standstill_duration_s: float = declare_setting(60.0, "Duration of the stop.", low=0)
    noise_correlation_m: float = declare_setting(
        0.0,
        "Correlation distance of angle errors, which are then constant at rest; 0 is white noise.",
        low=0,
        high=100,
    )

    survey_noise_m: float = declare_setting(
        0.0, "Standard deviation of each surveyed access point coordinate.", low=0, high=10
    )
    survey_noise_stated: bool = declare_setting(
        False, "The site states that noise as its survey_std_m."
    )
    survey_outlier_m: float = declare_setting(
        0.0, "Error of the first access point's surveyed position.", low=0, high=100
    )
    survey_mirrored: bool = declare_setting(
        False, "The access points' surveyed y coordinates are negated."
    )
    survey_swapped: bool = declare_setting(
        False, "The first two access points' names are swapped in the survey."
    )
    survey_scale: float = declare_setting(
        1.0, "Factor on the access points' surveyed coordinates.", low=0.001, high=1000
    )

    mount_x_error: float = declare_setting(
        0.0, "The mmWave receiver's true x minus its declared x, in m.", low=-2, high=2
    )
    mount_y_error: float = declare_setting(
        0.0, "The mmWave receiver's true y minus its declared y, in m.", low=-2, high=2
    )
    mount_yaw_error_deg: float = declare_setting(
        0.0, "The mmWave receiver's true yaw minus its declared yaw.", low=-360, high=360
    )
    mount_error_panel: int = declare_setting(
        0, "The number of the only panel with those errors; 0 is the whole receiver.", low=0, high=4
    )
    clockwise_azimuth: bool = declare_setting(False, "Azimuths are reported clockwise.")
    array_bias_deg: float = declare_setting(
        0.0, "Amplitude of each of the first two harmonics of an azimuth bias.", low=0, high=15
    )
    radio_clock_offset_s: float = declare_setting(
        0.0, "Added to each mmWave stamp; positive is late.", low=-2, high=2
    )
    ap_silence_time_s: float = declare_setting(
        0.0, "When the last access point stops reporting; 0 is never.", low=0
    )
    ap_fault_time_s: float = declare_setting(
        0.0, "When the last access point's azimuths gain an offset; 0 is never.", low=0
    )
    ap_fault_deg: float = declare_setting(25.0, "That access point's offset.", low=-180, high=180)
    panel_fault_time_s: float = declare_setting(
        0.0, "When the last panel's azimuths gain an offset; 0 is never.", low=0
    )
    panel_fault_deg: float = declare_setting(25.0, "That panel's offset.", low=-180, high=180)

    optical_rate_msps: float = declare_setting(
        500.0, "Sampling rate of a channel impulse response (CIR).", low=1, high=20_000
    )
    optical_pulses: int = declare_setting(
        1, "Number of pulses summed in one CIR.", low=1, high=10**9
    )
    reflectivity_spread: float = declare_setting(
        0.2, "Largest difference between a wall's true and nominal reflectivity.", low=0, high=1
    )
    gain_spread: float = declare_setting(
        0.0, "Largest relative gain error of a photodiode.", low=0, high=1
    )
    timing_offset_ns: float = declare_setting(
        0.0, "Constant delay added to each CIR.", low=-20, high=20
    )
    furniture: int = declare_setting(
        0, "Number of dark shelves, which affect only the optical channel.", low=0, high=50
    )

    def __post_init__(self) -> None:
        check_fields(self)

    def select_access_points(self, site: Site) -> tuple[str, ...]:
        """The names of the access points of `site` that transmit."""
        return tuple(site.access_points)[: self.max_access_points or None]

    @property
    def panel_names(self) -> tuple[str, ...]:
        """The `panel` of each antenna panel's measurements; "" for a single receiver."""
        if self.panels == 1:
            return ("",)
        return tuple(f"panel{number}" for number in range(1, self.panels + 1))

    @property
    def mounts(self) -> Mounts:
        """The sensors' poses on the base, as declared to the localizer."""
        return self._build_mounts(
            np.array([self.mmwave_x, self.mmwave_y, np.radians(self.mmwave_yaw_deg)])
        )

    @property
    def true_mounts(self) -> Mounts:
        """The sensors' poses on the base, with the undeclared mount error."""
        declared = self.mounts
        yaw_error_rad = np.radians(self.mount_yaw_error_deg)
        error = np.array([self.mount_x_error, self.mount_y_error, yaw_error_rad])
        if self.mount_error_panel == 0 or self.panels == 1:
            return self._build_mounts(declared.mmwave + error)
        panel = self.panel_names[self.mount_error_panel - 1]
        return replace(declared, panels=declared.panels | {panel: declared.panels[panel] + error})

    @property
    def stated_survey_std_m(self) -> float:
        """The `survey_std_m` of the localizer's site. Noise that is not stated has the default."""
        if self.survey_noise_m and not self.survey_noise_stated:
            return DEFAULT_SURVEY_STD_M
        return self.survey_noise_m or CONFIG.exact_survey_std_m

    def _build_mounts(self, mmwave: Floats) -> Mounts:
        """Panels face outwards from a circle around the receiver's pose `mmwave` (3,)."""
        optical = np.array([self.optical_x, self.optical_y, 0.0])
        if self.panels == 1:
            return Mounts(mmwave, optical)
        yaw_rad = np.arange(self.panels) * math.tau / self.panels
        mmwave_from_panel = np.column_stack(
            [self.panel_radius_m * to_unit_vector(yaw_rad), yaw_rad]
        )
        poses = compose_poses(mmwave, mmwave_from_panel)
        return Mounts(mmwave, optical, dict(zip(self.panel_names, poses, strict=True)))

    @property
    def kidnap_index(self) -> int:
        """The index of the first snapshot after the kidnapping; 0 if there is none."""
        return math.ceil(self.kidnap_time_s * self.rate_hz - 1e-9)

    def get_fault_steps(self, start_s: float, duration_s: float) -> range:
        """The indices of the snapshots whose motion a fault affects; empty if `start_s` is 0."""
        if not start_s:
            return range(0)
        first_index = math.floor(start_s * self.rate_hz + 1e-9) + 1
        return range(first_index, first_index + math.ceil(duration_s * self.rate_hz - 1e-9))

    @property
    def has_odometry(self) -> bool:
        """Whether odometry is enabled and the device has wheels."""
        return self.odometry and self.motion in ("drive", "sideways")

    @property
    def has_separate_stamps(self) -> bool:
        """Whether the access points measure at different times."""
        return self.staggered or self.min_ap_rate_hz > 0

    @property
    def is_asynchronous(self) -> bool:
        """Whether each access point reports in its own message."""
        return self.separate_messages or self.has_separate_stamps or self.max_latency_s > 0


PRESETS: dict[str, dict[str, object]] = {
    # The mmWave paper's data: labelled angles, with no powers, at independent poses.
    "paper": {
        "sensors": "mmwave",
        "radio": "labelled",
        "path_powers": False,
        "motion": "scattered",
    },
    # Like 60 GHz measurement campaigns: one access point, a snapshot every 0.5 m, 4 to 11 paths of
    # which many are not first-order specular reflections, and NLOS a third of the time.
    "harsh": {
        "sensors": "mmwave",
        "radio": "paths",
        "motion": "sideways",
        "max_access_points": 1,
        "rate_hz": 1.0,
        "speed": 0.5,
        "noise_deg": 3.0,
        "fading_db": 4.0,
        "blocked_share": 1 / 6,
        "missed_share": 0.2,
        "false_paths": 1.5,
        "scatterers": 6,
        "second_bounces": True,
        "noise_floor_db": -78.0,
        "max_paths": 11,
    },
}


def parse_sim_settings(values: Mapping[str, object]) -> SimSettings:
    """Validated settings from `values` or their text. The key `preset` selects the defaults."""
    overrides = dict(values)
    preset = str(overrides.pop("preset", ""))
    check_names([preset] if preset else [], PRESETS, "preset")
    return parse_settings(SimSettings, PRESETS.get(preset, {}) | overrides)
