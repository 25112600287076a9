import numpy as np
import pytest

from mmloc_ros.core.findings import FindingKind
from mmloc_ros.core.settings import Settings
from mmloc_ros.io.model_file import load_model, save_model
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.offline import localize
from mmloc_ros.report.metrics import compare


@pytest.fixture
def run_drive(simulate_drive):
    def localize_drive(**faults):
        recording = simulate_drive(1, 40, radio="paths", rate_hz=5, **faults)
        localizer = Localizer(recording.site, Settings("jade"), recording.mounts)
        snapshots = assemble_snapshots(recording.measurements)
        results = [localizer.step(snapshot, own_fixes=False) for snapshot in snapshots]
        return recording, localizer, [result.estimate for result in results if result.estimate]

    return localize_drive


@pytest.mark.parametrize(
    ("faults", "kind"),
    [
        ({"survey_outlier_m": 2.0}, FindingKind.SURVEY_OUTLIER),
        ({"array_bias_deg": 3.0}, FindingKind.ARRAY_BIAS),
    ],
)
def test_fault_is_named_and_compensated(run_drive, faults, kind, tmp_path):
    recording, localizer, estimates = run_drive(**faults)
    errors = compare(estimates, recording.truth, "none", 20)
    assert localizer.findings[0].kind is kind
    assert np.median(errors.distance_m) < 0.12
    assert len(estimates) > 100
    save_model(localizer.model, tmp_path / "model.mmloc")
    stored_map = load_model(tmp_path / "model.mmloc").atlas
    assert stored_map.survey.findings[0].kind is kind
    assert stored_map.receiver == localizer.model.atlas.receiver


def test_mirrored_survey_is_named_and_gives_no_pose(run_drive):
    _, localizer, estimates = run_drive(survey_mirrored=True)
    assert estimates == []
    assert localizer.findings[0].kind is FindingKind.MIRRORED_GEOMETRY


def test_isolated_snapshots_give_wide_poses_on_the_survey_alone(simulate_drive):
    recording = simulate_drive(1, 200, radio="paths", rate_hz=0.1, odometry=False)
    errors = compare(localize(recording, None, Settings("jade")), recording.truth)
    assert len(errors.time_s) >= 10
    assert not errors.is_misleading.any()
