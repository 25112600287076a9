from dataclasses import replace

import pytest

from mmloc_ros.channel.optical_pulse import compute_sample_delays
from mmloc_ros.io.model_file import decode, encode
from mmloc_ros.optical.estimator import create_uncalibrated_model
from mmloc_ros.optical.localizer import OpticalLocalizer
from mmloc_ros.pipeline.mapping_job import InlineExecutor
from mmloc_ros.pipeline.model import Model
from mmloc_ros.pipeline.model_validation import ModelValidator
from mmloc_ros.sim.sites import named_site


@pytest.mark.parametrize(("delay_shift_s", "is_validated"), [(0.0, False), (1e-9, True)])
def test_only_a_changed_optical_model_is_validated(delay_shift_s, is_validated):
    site = named_site("optical")
    optical = create_uncalibrated_model(site, compute_sample_delays(500e6), "auto")
    current = Model(site, optical=optical, frame="site")
    candidate = replace(current, optical=replace(optical, delay_s=optical.delay_s + delay_shift_s))
    validator = ModelValidator(InlineExecutor())
    validator.add_candidate(
        decode(encode(candidate), Model), current, OpticalLocalizer(site, optical)
    )
    assert (validator.poll_result() is not None) == is_validated
