from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir
from mmloc_ros.core.site import Site
from mmloc_ros.io.model_file import decode, encode
from mmloc_ros.io.recordings import open_recording
from mmloc_ros.optical.localizer import OpticalLocalizer
from mmloc_ros.optical.model import train_optical_model
from mmloc_ros.pipeline.model import Model
from mmloc_ros.pipeline.offline import localize
from mmloc_ros.report.metrics import compare
from mmloc_ros.sim.free_space import sample_free_points
from mmloc_ros.sim.optical_sensor import OpticalSensor
from mmloc_ros.sim.sites import name_devices, named_site
from mmloc_ros.sim.world import SimSettings, World, simulate

BOX, L_ROOM = named_site("optical"), named_site("lroom")
RECORDINGS = Path(__file__).parents[3] / "shared" / "recordings"
requires_recordings = pytest.mark.skipif(not RECORDINGS.is_dir(), reason=f"{RECORDINGS} is absent")


def create_box(*positions):
    return replace(BOX, photodiodes=name_devices("pd", np.array(positions, dtype=float)))


def simulate_cirs(site, xy, seed=0, **options):
    rng, room_rng = np.random.default_rng(seed), np.random.default_rng(42)
    sensor = OpticalSensor(site, rng, room_rng=room_rng, element_m=0.07, **options)
    return sensor.measure(np.arange(len(xy)) / 10, xy)


def train_localizer(site, labels, method="optical-ml", assumed_site=None, count=300, **options):
    """Return a localizer trained on scattered exact labels, or a drive with noisy or no labels."""
    rng = np.random.default_rng(1)
    assumed_site = site if assumed_site is None else assumed_site
    xy = World(site, SimSettings(), 1).create_robot().advance(2 * count)[1][::2, :2]
    xy = sample_free_points(site, count, rng) if labels == "true" else xy
    localizer = OpticalLocalizer(Site())
    error = np.array([0.1, -0.05])
    for cir, position in zip(simulate_cirs(site, xy, **options), xy, strict=True):
        error = 0.98 * error + 0.02 * rng.normal(size=2)
        arguments = {"true": (position,), "radio": (position + error, 0.01 * np.eye(2)), "none": ()}
        localizer.add_sample(cir, *arguments[labels])
    return OpticalLocalizer(
        assumed_site,
        train_optical_model(assumed_site, localizer.get_samples(), rng, method),
        method,
    )


class Score:
    """The errors of fixes, and the truth's chi-squared distance to the nearest hypothesis."""

    def __init__(self, fixes, xy):
        pairs = [(fix, fix.xy - position) for fix, position in zip(fixes, xy, strict=True) if fix]
        self.fixes = [fix for fix, _ in pairs]
        self.availability = len(pairs) / len(xy)
        self.errors = np.array([np.linalg.norm(offsets[0]) for _, offsets in pairs])
        self.chi2 = np.array(
            [
                np.einsum("hi,hij,hj->h", offsets, np.linalg.inv(fix.covariance), offsets).min()
                for fix, offsets in pairs
            ]
        )
        self.sources = {fix.source for fix in self.fixes}
        self.wrong_count = np.sum((self.chi2 > 30) & (self.errors > 0.1))

    @property
    def rmse(self):
        return np.sqrt(np.mean(self.errors**2))

    @property
    def ellipse_coverage(self):
        return np.mean(self.chi2 < 5.99)


def evaluate_fixes(localizer, site, count=150, corrupt_cir=lambda cir: cir, **options):
    """Return the score at new random positions."""
    xy = sample_free_points(site, count, np.random.default_rng(2))
    return Score(
        [
            localizer.estimate_position(corrupt_cir(cir))
            for cir in simulate_cirs(site, xy, seed=3, **options)
        ],
        xy,
    )


@cache
def get_calibrated_localizer():
    return train_localizer(BOX, "true", "auto")


def test_exact_labels_give_millimetre_error_and_consistent_covariance():
    score = evaluate_fixes(get_calibrated_localizer(), BOX, 300)
    assert (score.availability, score.sources) == (1, {"optical-ml"})
    assert score.rmse < 0.004
    assert 0.9 < score.ellipse_coverage < 0.99


def test_three_samples_a_photodiode_are_enough():
    slow = {"sampling_rate_hz": 50e6}
    score = evaluate_fixes(train_localizer(BOX, "true", **slow), BOX, **slow)
    assert score.availability > 0.98
    assert np.median(score.errors) < 0.01
    assert score.ellipse_coverage > 0.88


@pytest.mark.parametrize("labels", ["true", "radio", "none"])
def test_calibration_finds_walls_gains_timing_and_noise(labels):
    deviations = {"gain_spread": 0.3, "timing_offset_s": 3e-9, "pulses": 4}
    localizer = train_localizer(BOX, labels, **deviations)
    sensor = OpticalSensor(BOX, None, room_rng=np.random.default_rng(42), element_m=1, **deviations)
    calibration = localizer.model.multipath_calibration
    np.testing.assert_allclose(calibration.reflectivity, sensor.reflectivity, atol=0.01)
    np.testing.assert_allclose(np.exp(calibration.log_gain), sensor.gain, rtol=0.005)
    np.testing.assert_allclose(calibration.time_offset_s, 3e-9, atol=2e-11)
    np.testing.assert_allclose(calibration.noise_std_a, sensor.noise_a, rtol=0.1)
    assert evaluate_fixes(localizer, BOX, **deviations).rmse < 0.004


def test_uncalibrated_fixes_have_consistent_covariance():
    score = evaluate_fixes(OpticalLocalizer(BOX), BOX)
    assert score.availability > 0.95
    assert np.median(score.errors) < 0.08
    assert score.ellipse_coverage > 0.88


def test_aided_estimation_skips_fallbacks_only_while_uncalibrated():
    xy = sample_free_points(BOX, 20, np.random.default_rng(2))
    cirs = simulate_cirs(BOX, xy, gain_spread=0.5)

    def count_fixes(localizer, is_aided):
        prior = [(position, 0.01 * np.eye(2)) for position in xy]
        return sum(
            bool(localizer.estimate_position(*arguments, is_aided=is_aided))
            for arguments in zip(cirs, prior, strict=True)
        )

    assert count_fixes(OpticalLocalizer(BOX), is_aided=True) < count_fixes(
        OpticalLocalizer(BOX), is_aided=False
    )
    assert (
        count_fixes(get_calibrated_localizer(), is_aided=True)
        == count_fixes(get_calibrated_localizer(), is_aided=False)
        > 10
    )


def test_track_stays_consistent_with_unmodelled_furniture():
    drive = simulate(BOX, SimSettings(furniture=3, room_seed=1), duration_s=40, seed=1)
    errors = compare(localize(drive), drive.truth)
    assert len(errors.time_s) > 350
    assert np.median(errors.distance_m) < 0.15
    assert errors.summary()["in_95_ellipse"] > 0.88


def test_local_search_matches_global_search_and_rejects_wrong_priors():
    (cir,) = simulate_cirs(BOX, np.array([[2.0, 3.0]]))
    right, *wrong = (
        get_calibrated_localizer().estimate_position(
            cir, (prior, 1e-4 * np.eye(2)), is_local_search=True
        )
        for prior in [
            np.array([2.02, 2.97]),
            *sample_free_points(BOX, 30, np.random.default_rng(0)),
        ]
    )
    np.testing.assert_allclose(
        right.xy[0], get_calibrated_localizer().estimate_position(cir).xy[0], atol=2e-4
    )
    assert sum(fix is not None for fix in wrong) <= 1  # Edges alone can fit by chance.


def test_a_symmetric_room_with_no_labels_keeps_both_mirror_images():
    site = create_box((1, 2.5), (4, 2.5))
    score = evaluate_fixes(train_localizer(site, "none"), site)
    assert np.mean([len(fix.xy) > 1 for fix in score.fixes]) > 0.8
    assert score.wrong_count == 0
    assert np.median(evaluate_fixes(train_localizer(site, "radio"), site).errors) < 0.005


@pytest.mark.parametrize(
    ("outline", "source"), [(L_ROOM.outline, "optical-ml"), (None, "optical-edge")]
)
def test_a_large_room_with_dark_parts(outline, source):
    localizer = train_localizer(L_ROOM, "radio", assumed_site=replace(L_ROOM, outline=outline))
    score = evaluate_fixes(localizer, L_ROOM)
    assert source in score.sources
    assert score.availability > 0.8
    assert np.median(score.errors) < 0.025
    assert score.ellipse_coverage > 0.88
    assert score.wrong_count <= 1


@pytest.mark.parametrize(
    ("assumed_site", "options"),
    [
        (BOX, {"second_bounces": True}),
        (create_box((1.3, 1.6), (3.9, 1.2)), {}),
        (replace(BOX, outline=1.1 * BOX.outline), {}),
    ],
    ids=["second bounces", "photodiodes moved", "walls moved"],
)
def test_auto_falls_back_where_the_channel_model_is_wrong(assumed_site, options):
    localizer = train_localizer(BOX, "true", "auto", assumed_site, **options)
    score = evaluate_fixes(localizer, BOX, **options)
    assert localizer.model.multipath_calibration is None
    assert "does not explain" in localizer.get_status()["optical_model"]
    assert "optical-net" in score.sources
    assert score.availability > 0.9
    assert np.median(score.errors) < 0.03
    assert score.wrong_count <= 1


def test_a_wrong_site_with_no_labels_gives_no_fix():
    assert (
        evaluate_fixes(
            train_localizer(BOX, "none", "auto", create_box((1.3, 1.6), (3.9, 1.2))), BOX
        ).availability
        == 0
    )


def corrupt_first_channel(change):
    def corrupt_cir(cir):
        return replace(cir, current_a=np.array([change(cir.current_a[0]), cir.current_a[1]]))

    return corrupt_cir


FAULTS = {
    "zero": corrupt_first_channel(np.zeros_like),
    "not a number": corrupt_first_channel(lambda row: row * np.nan),
    "covered": corrupt_first_channel(
        lambda row: np.random.default_rng(0).normal(0, 6e-7, len(row))
    ),
    "saturated": corrupt_first_channel(lambda row: np.minimum(row, row.max() / 2)),
    "missing": lambda cir: replace(
        cir, photodiodes=cir.photodiodes[1:], current_a=cir.current_a[1:]
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_photodiode_inflates_the_covariance_and_disables_the_net(fault):
    def get_median_variance(score):
        return np.median([np.trace(fix.covariance[0]) for fix in score.fixes])

    score = evaluate_fixes(get_calibrated_localizer(), BOX, 80, FAULTS[fault])
    assert score.availability > 0.9
    assert get_median_variance(score) > 4 * get_median_variance(
        evaluate_fixes(get_calibrated_localizer(), BOX, 80)
    )
    assert score.ellipse_coverage > 0.85
    assert score.wrong_count == 0
    net = OpticalLocalizer(BOX, get_calibrated_localizer().model, "optical-net")
    assert evaluate_fixes(net, BOX, 80, FAULTS[fault]).availability == 0


def test_a_shadow_on_the_direct_path_gives_no_wrong_fix():
    xy = sample_free_points(BOX, 60, np.random.default_rng(2))
    direct = simulate_cirs(replace(BOX, outline=None), xy, seed=9, pulses=10**6)
    cirs = [
        replace(cir, current_a=cir.current_a - [[1e-6], [0]] * unaided.current_a)
        for cir, unaided in zip(simulate_cirs(BOX, xy), direct, strict=True)
    ]
    unaided = Score([get_calibrated_localizer().estimate_position(cir) for cir in cirs], xy)
    tracked = Score(
        [
            get_calibrated_localizer().estimate_position(cir, (position + 0.1, np.eye(2)))
            for cir, position in zip(cirs, xy, strict=True)
        ],
        xy,
    )
    assert tracked.availability > 0.2
    assert unaided.wrong_count == tracked.wrong_count == 0


def test_dimmed_emitter_does_not_bias_the_position():
    score = evaluate_fixes(
        get_calibrated_localizer(), BOX, 80, lambda cir: replace(cir, current_a=0.8 * cir.current_a)
    )
    assert np.median(score.errors) < 0.005
    assert score.wrong_count == 0


def test_darkness_gives_no_fix_and_status_names_dead_photodiodes():
    (cir,) = simulate_cirs(BOX, np.array([[2.0, 3.0]]))
    noise = np.random.default_rng(0).normal(0, 6e-7, cir.current_a.shape)
    for localizer in (get_calibrated_localizer(), OpticalLocalizer(BOX)):
        assert localizer.estimate_position(replace(cir, current_a=noise)) is None
        assert localizer.estimate_position(replace(cir, current_a=0 * noise)) is None
        assert localizer.get_status()["optical_faulty"] == "pd1, pd2"


def test_fix_is_invariant_to_photodiode_order_and_serialization():
    (cir,) = simulate_cirs(BOX, np.array([[2.0, 3.0]]))
    site = replace(BOX, photodiodes=dict(reversed(BOX.photodiodes.items())))
    loaded = decode(encode(Model(BOX, optical=get_calibrated_localizer().model)), Model).optical
    swapped = replace(cir, photodiodes=cir.photodiodes[::-1], current_a=cir.current_a[::-1])
    np.testing.assert_array_equal(
        OpticalLocalizer(site, loaded).estimate_position(swapped).xy,
        get_calibrated_localizer().estimate_position(cir).xy,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delay_s": np.arange(25) * 1e-9}, "25 samples at 1000 Msps.* 25 samples at 500 Msps"),
        (
            {"delay_s": np.arange(20) * 2e-9, "current_a": np.ones((2, 20))},
            "20 samples.* 25 samples",
        ),
        ({"photodiodes": ("pd1", "pd7")}, "'pd7'.* pd1, pd2"),
        ({"delay_s": np.arange(5000.0), "current_a": np.ones((2, 5000))}, "limits are"),
    ],
)
def test_cir_that_does_not_match_the_model_raises_input_error(change, message):
    with pytest.raises(InputError, match=message):
        get_calibrated_localizer().estimate_position(
            replace(simulate_cirs(BOX, np.ones((1, 2)))[0], **change)
        )


@pytest.mark.parametrize(
    ("site", "method", "message"),
    [
        (BOX, "trilateration", "three photodiodes"),
        (BOX, "rss-net", "three photodiodes"),
        (Site(), "optical-ml", "site with photodiodes"),
        (replace(BOX, outline=None), "optical-ml", "outline"),
    ],
)
def test_unmet_method_requirement_raises_input_error(site, method, message):
    with pytest.raises(InputError, match=message):
        OpticalLocalizer(site, None, method)


def test_validation_rejects_a_worse_model():
    good = get_calibrated_localizer().model
    poor = replace(good, multipath_calibration=None, leading_edge_calibration=None)
    for current, candidate, is_accepted in (
        (good, poor, False),
        (poor, good, True),
        (None, good, True),
    ):
        localizer = OpticalLocalizer(BOX, current)
        for cir in simulate_cirs(BOX, sample_free_points(BOX, 20, np.random.default_rng(0))):
            localizer.estimate_position(cir)
            localizer.add_sample(cir)
        assert localizer.validate_model(candidate) == is_accepted


def test_the_papers_net_needs_no_site():
    score = evaluate_fixes(train_localizer(BOX, "true", "optical-net", Site()), BOX)
    assert score.availability > 0.95
    assert np.median(score.errors) < 0.03
    assert score.ellipse_coverage > 0.85


def test_dc_strengths_alone_give_a_position():
    site, dc_options = create_box((1, 1.6), (3.9, 0.9), (2.8, 4.2)), {"sampling_rate_hz": 20e6}
    site_without_walls = replace(site, outline=None)
    (cir,) = simulate_cirs(site_without_walls, np.array([[2.0, 3.0]]), **dc_options)
    fix = OpticalLocalizer(site_without_walls, None, "trilateration").estimate_position(cir)
    assert fix.xy[0] == pytest.approx([2, 3], abs=0.01)
    ranges = evaluate_fixes(OpticalLocalizer(site, None, "trilateration"), site, **dc_options)
    net = evaluate_fixes(train_localizer(site, "true", "rss-net", **dc_options), site, **dc_options)
    assert np.median(net.errors) < 0.05 < np.median(ranges.errors) < 0.6
    assert ranges.ellipse_coverage > 0.85


@requires_recordings
def test_self_calibration_on_an_independent_simulators_recording():
    recording = open_recording(RECORDINGS / "box_cir")
    cirs = [measurement for measurement in recording.measurements if isinstance(measurement, Cir)]
    localizer = OpticalLocalizer(recording.site)
    for cir in cirs[:300]:
        localizer.add_sample(cir)
    localizer.set_model(
        train_optical_model(
            recording.site, localizer.get_samples(), np.random.default_rng(0), "optical-ml"
        )
    )
    estimated_xy = np.array([localizer.estimate_position(cir).xy[0] for cir in cirs[300:]])
    assert localizer.model.multipath_calibration.reflectivity == pytest.approx(
        [0.75, 0.62, 0.84, 0.7], abs=0.01
    )
    assert np.sqrt(2 * np.mean((estimated_xy - recording.truth.poses[300:, :2]) ** 2)) < 0.003


@requires_recordings
def test_trilateration_on_measured_strengths():
    recording, errors = open_recording(RECORDINGS / "wuhan_rss"), []
    pairs = list(zip(recording.measurements, recording.truth.poses[:, :2], strict=True))
    for cir, xy in pairs:
        localizer = OpticalLocalizer(recording.site, None, "trilateration")
        for other in pairs:
            if other[0] is not cir:
                localizer.add_sample(*other)
        localizer.set_model(
            train_optical_model(recording.site, localizer.get_samples(), None, "trilateration")
        )
        errors.append(np.linalg.norm(localizer.estimate_position(cir).xy[0] - xy))
    assert np.median(errors) < 0.09


def test_uncalibrated_tracking_rarely_fails_the_residual_test():
    xy = World(L_ROOM, SimSettings(), 1).create_robot().advance(300)[1][:, :2]
    localizer, cirs = OpticalLocalizer(L_ROOM, method="optical-ml"), simulate_cirs(L_ROOM, xy)
    fixes = [
        localizer.estimate_position(
            cir, (position, 0.01 * np.eye(2)), is_local_search=True, is_aided=True
        )
        for cir, position in zip(cirs, xy, strict=True)
    ]
    assert fixes.count(None) <= 3
