"""Files of format 1, as the first release wrote them.

format_1.mmloc.gz: a training on 40 s in the site `office` with seed 1, on 200 keyframes.
format_1_samples.bin.gz: `Samples` with 5 s of labelled paths in `rectangle3`, a briefly trained
paper-net and two optical samples. The expected net outputs were computed by the first release.
"""

import gzip
import hashlib
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from mmloc_ros.core.settings import Settings
from mmloc_ros.io.model.document import parse_document, serialize_document
from mmloc_ros.io.model.migrations import migrate_1_to_2
from mmloc_ros.io.model_file import decode, encode, load_model
from mmloc_ros.io.recordings import open_recording
from mmloc_ros.mmwave.baselines import adoa_net
from mmloc_ros.mmwave.net import harmonic_features, position_net
from mmloc_ros.pipeline.model import Model, Samples
from mmloc_ros.pipeline.offline import localize
from mmloc_ros.report.metrics import compare
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, simulate

HEADER_SIZE = 44
MODEL_FIXTURE, SAMPLES_FIXTURE = "format_1.mmloc.gz", "format_1_samples.bin.gz"


def read_fixture(name):
    return gzip.decompress((Path(__file__).parent / "data" / name).read_bytes())


def read_document(data):
    return parse_document(memoryview(data)[HEADER_SIZE:])


def count_leaves(node):
    """The multiset of all values in a document, without their keys."""
    if isinstance(node, dict | list):
        children = node.values() if isinstance(node, dict) else node
        return sum(map(count_leaves, children), Counter())
    if isinstance(node, np.ndarray):
        return Counter([(node.dtype.str, node.shape, node.tobytes())])
    return Counter([json.dumps(node)])


@pytest.mark.parametrize(
    ("name", "expected_type", "converted_count"),
    [(MODEL_FIXTURE, Model, 0), (SAMPLES_FIXTURE, Samples, 1)],
)
def test_every_value_survives_loading_and_saving(name, expected_type, converted_count):
    """Only the paper-net's path keys are converted, into two arrays of indices."""
    data = read_fixture(name)
    saved = encode(decode(data, expected_type))
    lost = count_leaves(read_document(data)) - count_leaves(read_document(saved))
    assert lost.total() == converted_count
    assert encode(decode(saved, expected_type)) == saved


@pytest.mark.parametrize("name", [MODEL_FIXTURE, SAMPLES_FIXTURE])
def test_the_migration_does_not_modify_its_argument(name):
    data = read_fixture(name)
    document = read_document(data)
    migrate_1_to_2(document)
    assert serialize_document(document) == data[HEADER_SIZE:]


def test_the_model_localizes_with_each_method():
    model = decode(read_fixture(MODEL_FIXTURE), Model)
    recording = simulate(named_site("office"), SimSettings(), duration_s=5, seed=1)
    for method, median_m in ("auto", 0.03), ("jade", 0.15), ("net", 0.6), ("optical-net", 0.5):
        errors = compare(localize(recording, model, Settings(method)), recording.truth)
        assert len(errors.time_s) > 30
        assert np.median(errors.distance_m) < median_m


def test_the_rss_net_and_the_ranging_migrate():
    """The fixture has neither. `rss_net` has the keys of `net`."""
    document = read_document(read_fixture(MODEL_FIXTURE))
    optical = document["Model"]["light"]
    ones = np.ones(len(optical["photodiodes"]))
    optical["ranging"] = {"below_a": ones, "power": 2 * ones, "noise_a": 3 * ones, "error": 0.25}
    optical["rss_net"] = optical["net"]
    body = serialize_document(document)
    model = decode(b"\x89MMLOC\r\n\1\0\0\0" + hashlib.sha256(body).digest() + body, Model)
    ranging = model.optical.ranging
    assert (ranging.nadir_current_a[0], ranging.cosine_exponent[0], ranging.noise_std_a[0]) == (
        1,
        2,
        3,
    )
    assert ranging.relative_error == 0.25
    assert model.optical.rss_net.novelty_threshold == optical["net"]["usual"]


def test_stored_nets_give_the_same_positions_whatever_the_module_constants(monkeypatch):
    monkeypatch.setattr(position_net, "ORDER_COUNT", 9)
    monkeypatch.setattr(harmonic_features, "ORDER_COUNT", 9)
    monkeypatch.setattr(harmonic_features, "HEADING_COUNT", 7)
    monkeypatch.setattr(adoa_net, "MAX_ACCESS_POINTS", 200)

    model = decode(read_fixture(MODEL_FIXTURE), Model)
    expected = [[3.136169, 2.068337], [2.751639, 2.093484]]
    np.testing.assert_allclose(model.net(model.atlas.keyframes.detections[:2]), expected, atol=1e-4)

    model = decode(read_fixture(SAMPLES_FIXTURE), Samples).model
    expected = [[12.976173, 0.898975], [13.349534, 0.663961]]
    positions = model.paper_net(model.atlas.keyframes.detections[:2])
    np.testing.assert_allclose(positions, expected, atol=1e-4)


@pytest.mark.parametrize(("method", "median_m"), [("auto", 0.008), ("jade", 0.022), ("net", 0.19)])
def test_the_released_model_localizes_the_released_bag(shared, method, median_m):
    recording = open_recording(shared / "released/drive.mcap")
    model = load_model(shared / "released/office.mmloc")
    errors = compare(localize(recording, model, Settings(method)), recording.truth)
    assert len(errors.time_s) >= 180
    assert np.median(errors.distance_m) < 1.2 * median_m
