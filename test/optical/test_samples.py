import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir
from mmloc_ros.optical.samples import SampleBuffer, concatenate_samples

DELAY_S = np.arange(25) * 2e-9
MMWAVE_COVARIANCE = 0.01 * np.eye(2)


def create_cir(time_s, level=1.0, names=("a", "b"), delay_s=DELAY_S):
    return Cir(time_s, names, delay_s, np.full((len(names), len(delay_s)), level))


@pytest.mark.parametrize("has_label", [True, False])
def test_stationary_samples_do_not_evict_other_bins(has_label):
    buffer = SampleBuffer()
    for index in range(6000):
        x = min(index, 100) / 10
        buffer.add_sample(
            create_cir(index, np.exp(-x)),
            np.array([x, 0]) if has_label else None,
            MMWAVE_COVARIANCE,
        )
    time_s = buffer.get_samples().time_s
    assert len(time_s) == 2000
    assert (time_s < 100).sum() > 95
    assert time_s[-1] == 5999


def test_exact_labels_have_a_larger_capacity():
    buffer = SampleBuffer()
    for index in range(8000):
        buffer.add_sample(create_cir(index), np.zeros(2), None)
    assert buffer.get_samples().has_exact_label.sum() == 8000


def test_photodiodes_align_by_name_and_minority_delays_are_dropped():
    buffer = SampleBuffer()
    buffer.add_sample(create_cir(0, delay_s=DELAY_S[:3]), None, None)
    buffer.add_sample(create_cir(1, 1.0, ("b",)), None, None)
    buffer.add_sample(Cir(2, ("a", "b"), DELAY_S, np.outer([2, 3], np.ones(25))), None, None)
    samples = buffer.get_samples()
    assert samples.photodiodes == ("b", "a")
    np.testing.assert_array_equal(samples.current_a[:, :, 0], [[1, np.nan], [3, 2]])
    assert not samples.has_label.any()


def test_samples_with_different_delays_cannot_be_concatenated():
    fast, slow = SampleBuffer(), SampleBuffer()
    fast.add_sample(create_cir(0), None, None)
    slow.add_sample(create_cir(0, delay_s=DELAY_S[::10]), None, None)
    assert len(concatenate_samples([fast.get_samples(), fast.get_samples()])) == 2
    with pytest.raises(InputError, match=r"25 samples at 500 Msps.*3 samples at 50 Msps"):
        concatenate_samples([fast.get_samples(), slow.get_samples()])
