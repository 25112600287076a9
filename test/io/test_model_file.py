import dataclasses
import hashlib
import json
import pickle
import random
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.io.model_file import decode, encode, load_model, save_model
from mmloc_ros.optical.model import OpticalSamples
from mmloc_ros.pipeline.model import Model, Samples
from mmloc_ros.pipeline.offline import localize, train
from mmloc_ros.report.occupancy import build_occupancy_grid
from mmloc_ros.report.summaries import summarize_model
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, simulate


@pytest.fixture(scope="module")
def recording():
    return simulate(named_site("rectangle3"), SimSettings(), duration_s=1, seed=2)


@pytest.fixture(scope="module")
def model():
    drive = simulate(named_site("rectangle3"), SimSettings(), duration_s=30, seed=1)
    return train([drive], Settings(method="net"))


def seal_body(body, version=2):
    """A file around a body, built from the layout that the manual gives."""
    return b"\x89MMLOC\r\n" + struct.pack("<I", version) + hashlib.sha256(body).digest() + body


def edit_document(value, edit):
    """The bytes of a value whose JSON was changed, under a checksum that is right."""
    body = encode(value)[44:]
    end = 4 + int.from_bytes(body[:4], "little")
    tree = json.loads(body[4:end])
    edit(tree[type(value).__name__.lower()])
    text = json.dumps(tree).encode()
    return seal_body(struct.pack("<I", len(text)) + text + body[end:])


def change_field(value, path, change):
    name, _, rest = path.partition(".")
    part = getattr(value, name)
    return dataclasses.replace(
        value, **{name: change_field(part, rest, change) if rest else change(part)}
    )


def test_a_saved_model_is_the_same_model_and_gives_the_same_poses(
    model, recording, tmp_path, plain
):
    save_model(model, tmp_path / "hall")
    loaded = load_model(tmp_path / "hall")
    assert plain(loaded) == plain(model)
    assert encode(loaded) == (tmp_path / "hall").read_bytes()
    poses = plain(list(localize(recording, loaded)))
    assert poses
    assert poses == plain(list(localize(recording, model)))


def test_an_invalid_model_does_not_replace_a_valid_one(tmp_path):
    save_model(Model(frame="valid"), tmp_path / "hall")
    with pytest.raises(InputError, match=r"not saved: .*output_from_map is not finite"):
        save_model(Model(tie=np.full(3, np.nan)), tmp_path / "hall")
    assert load_model(tmp_path / "hall").frame == "valid"


def test_a_site_with_integer_positions_and_any_device_names_round_trips():
    site = Site(access_points={"dtype": np.array([1, 2]), "shape": np.array([3, 4])}, height=3)
    positions = decode(encode(Model(site)), Model).site.access_points
    assert {name: xy.tolist() for name, xy in positions.items()} == {
        "dtype": [1, 2],
        "shape": [3, 4],
    }


def test_samples_travel_as_models_do_and_neither_passes_for_the_other(model, plain):
    unlabelled = np.full((1, 2), np.nan), np.full((1, 2, 2), np.nan)
    light = OpticalSamples(("pd",), np.zeros(1), np.zeros(1), np.ones((1, 1, 1), "f4"), *unlabelled)
    samples = Samples("robot ü", model, light)
    assert plain(decode(memoryview(encode(samples)), Samples)) == plain(samples)
    with pytest.raises(InputError, match="holds something else"):
        decode(encode(samples), Model)


def test_any_cut_or_flipped_bit_is_noticed():
    data = encode(Model(named_site("office")))
    for index in range(len(data)):
        flipped = data[:index] + bytes([data[index] ^ 1 << index % 8]) + data[index + 1 :]
        for damaged in data[:index], flipped:
            with pytest.raises(InputError):
                decode(damaged, Model)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not an mmloc model"),
        (pickle.dumps({"weights": [1]}), "not an mmloc model"),
        (encode(Model())[:-1], "checksum is wrong"),
        (seal_body(b"\0" * 9, version=3), "format 3, not 2: it is newer"),
        (seal_body(b"\0" * 9, version=0), "there is no format 0"),
        (seal_body(b"\2\0\0\0{}", version=1), "not have the structure of format 1"),
        (seal_body(struct.pack("<I", 5000) + b"[" * 5000), "not JSON"),
        (seal_body(encode(Model())[44:] + b"\0"), "more array data than arrays"),
        (edit_document(Model(), lambda tree: tree.update(extra=1)), "model.extra is unknown"),
        (edit_document(Model(), lambda tree: tree.pop("frame")), "model.frame is missing"),
        (
            edit_document(Model(), lambda tree: tree.update(frame=7)),
            "model.frame is of the wrong type",
        ),
        (
            edit_document(Model(), lambda tree: tree["output_from_map"].update(dtype="|O")),
            "unsupported dtype",
        ),
        (
            edit_document(Model(), lambda tree: tree["output_from_map"].update(shape=[2**40])),
            "larger than the data",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_sound_model_is_refused_by_name(tmp_path, data, message):
    (tmp_path / "hall").write_bytes(data)
    with pytest.raises(InputError, match=f"hall: .*{message}"):
        load_model(tmp_path / "hall")


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        ("tie", lambda tie: tie[:2], r"model.output_from_map has the shape \(2,\)"),
        ("site.optical.reflectivity", lambda _: 7.0, "reflectivity must lie between"),
        ("atlas.access_point_names", lambda names: names[:1], "no access point"),
        (
            "atlas.anchors.access_point_index",
            lambda index: index + 9,
            "anchors.access_point_index is out of range",
        ),
        ("atlas.anchors.xy", lambda xy: xy * np.nan, "anchors.xy is not finite"),
        (
            "atlas.anchors.virtual",
            lambda flags: flags[1:],
            "is_virtual has the shape .* anchor count",
        ),
        ("atlas.receiver.clutter_rate", lambda rate: -rate, "receiver.clutter_rate"),
        ("site.survey_std_m", lambda _: 0.0, "site.survey_std_m"),
        ("atlas.covariance", lambda matrix: -matrix, "negative variance"),
        (
            "atlas.visibility.detection_probability",
            lambda cells: cells[1:],
            "has the shape .* cell count",
        ),
        ("net.dense.biases", lambda layers: (layers[0][1:], *layers[1:]), r"weights\[0\] has"),
        (
            "net.skip_feature_indices",
            lambda indices: indices + 10**6,
            "skip_feature_indices is out of range",
        ),
    ],
)
def test_parts_that_do_not_fit_each_other_are_refused(model, path, change, message):
    with pytest.raises(InputError, match=f"invalid model: .*{message}"):
        decode(encode(change_field(model, path, change)), Model)


def list_entries(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from list_entries(tree[key])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    value=st.sampled_from([None, True, 0, -1, 2, 0.0, np.nan, "", "<i8", "<f4", [], {}, "flat"]),
)
def test_a_model_with_any_field_changed_is_refused_or_works(model, recording, seed, value):
    def edit(tree):
        holder, key = random.Random(seed).choice(list(list_entries(tree)))
        flat = value == "flat" and key == "shape"
        holder[key] = [int(np.prod(holder[key]))] if flat else value

    try:
        loaded = decode(edit_document(model, edit), Model)
        estimates = list(localize(recording, loaded, mode="snapshot"))
    except InputError:
        return
    json.dumps(summarize_model(loaded), allow_nan=False)
    assert build_occupancy_grid(loaded, resolution_m=0.5) is not None or loaded.atlas is None
    assert all(np.isfinite(estimate.pose).all() for estimate in estimates)
