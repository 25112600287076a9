import numpy as np
import pytest

from mmloc_ros.core.estimates import compute_protection_level
from mmloc_ros.core.findings import FindingKind
from mmloc_ros.core.geometry import compute_relative_pose
from mmloc_ros.mmwave.map.survey import SurveyAssessment
from mmloc_ros.mmwave.mapping.survey_hypotheses import (
    CONFIG,
    Hypothesis,
    SurveyProblem,
    fit_hypotheses,
    search_hypotheses,
    split_complex,
)
from mmloc_ros.mmwave.mapping.survey_posterior import SurveyPosterior

NAMES = ("a", "b", "c", "d")
TRUE_XY = np.array([[1.0, 1.0], [12.0, 2.5], [9.0, 9.0], [3.0, 6.5]])
TRAJECTORY_CENTRE = np.array([6.0, 4.0, 0.7])
MAP_STD_M = 0.04
OUTLIER_OFFSETS = np.array([[0, 0], [0, 0], [1.2, -1.6], [0, 0]])
NOISE_OFFSETS = np.array([[0.3, 0], [0, 0.3], [-0.3, -0.3], [0.3, 0.4]])


def create_problem(surveyed_xy, rng):
    count = len(surveyed_xy)
    map_xy = compute_relative_pose(TRAJECTORY_CENTRE, np.c_[TRUE_XY, np.zeros(4)])[:count, :2]
    return SurveyProblem(
        surveyed_xy=surveyed_xy,
        stated_std_m=np.full(count, 0.05),
        outlier_probability=np.full(count, 0.01),
        likeliest=np.arange(count),
        access_point=np.arange(count),
        probability=np.ones(count),
        xy=map_xy + rng.normal(0, MAP_STD_M, (count, 2)),
        covariance=MAP_STD_M**2 * np.eye(2 * count).reshape(count, 2, count, 2),
        odometry_scale=1.0,
        gross_fault_probability=5e-4,
    )


def compute_posterior(surveyed_xy, rng):
    problem = create_problem(surveyed_xy, rng)
    hypotheses, fits = search_hypotheses(problem, [tuple(problem.likeliest.tolist())])
    return SurveyPosterior(problem, hypotheses, fits, problem.covariance)


def list_findings(posterior):
    findings = posterior.build_findings(NAMES, np.ones(len(NAMES), dtype=bool))
    return [(finding.kind, *finding.access_points) for finding in findings]


def test_fit_covariance_matches_the_scatter_of_the_fits():
    rng = np.random.default_rng(0)
    survey_std_m = np.hypot(0.05, CONFIG.anchor_model_std_m)
    errors = []
    for _ in range(400):
        problem = create_problem(TRUE_XY + rng.normal(0, survey_std_m, (4, 2)), rng)
        fit = fit_hypotheses(problem, [Hypothesis((0, 1, 2, 3))], np.full((1, 4), 0.05), np.ones(1))
        estimate = [*split_complex(fit.origin[0]), np.angle(fit.factor[0])]
        errors.append(estimate - TRAJECTORY_CENTRE)
    expected_std = np.sqrt(fit.covariance[0].diagonal()[[0, 1, 3]])
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(errors), axis=0)), expected_std, rtol=0.12)


def test_sound_surveys_have_no_finding_and_keep_their_standard_deviation():
    rng = np.random.default_rng(1)
    for _ in range(20):
        posterior = compute_posterior(TRUE_XY + rng.normal(0, 0.05, (4, 2)), rng)
        assert list_findings(posterior) == []
        assert posterior.fit.inlier_std_m.max() < 0.08


@pytest.mark.parametrize(
    ("surveyed_xy", "expected"),
    [
        (TRUE_XY + OUTLIER_OFFSETS, (FindingKind.SURVEY_OUTLIER, "c")),
        (TRUE_XY * [1, -1], (FindingKind.MIRRORED_GEOMETRY,)),
        (TRUE_XY[[3, 1, 2, 0]], (FindingKind.SWAPPED_NAMES, "a", "d")),
        (TRUE_XY / 0.3048, (FindingKind.SCALE_MISMATCH,)),
        (TRUE_XY + NOISE_OFFSETS, (FindingKind.SURVEY_NOISE,)),
    ],
)
def test_each_fault_of_the_survey_is_named(surveyed_xy, expected):
    assert list_findings(compute_posterior(surveyed_xy, np.random.default_rng(2))) == [expected]


def test_outlier_is_located_by_the_other_access_points():
    surveyed_xy = TRUE_XY + OUTLIER_OFFSETS
    xy, covariances = compute_posterior(surveyed_xy, np.random.default_rng(3)).compute_positions()
    error = xy[2] - TRUE_XY[2]
    assert np.linalg.norm(error) < 0.2
    assert error @ np.linalg.solve(covariances[2], error) < 9


def test_protection_level_covers_an_outlier_that_three_access_points_cannot_identify():
    rng = np.random.default_rng(4)
    for direction_rad in np.linspace(0, 2 * np.pi, 24, endpoint=False):
        surveyed_xy = TRUE_XY[:3] + rng.normal(0, 0.05, (3, 2))
        surveyed_xy[1] += 2 * split_complex(np.exp(1j * direction_rad))
        posterior = compute_posterior(surveyed_xy, rng)
        origin = split_complex(posterior.fit.origin[0])
        survey = SurveyAssessment(
            frame_origin=origin, frame_covariance=posterior.compute_frame_covariance()
        )
        covariance = survey.compute_pose_covariance(np.append(origin, 0))[:2, :2]
        covariance += posterior.fit.covariance[0, :2, :2]
        assert np.linalg.norm(origin - TRAJECTORY_CENTRE[:2]) < compute_protection_level(covariance)
