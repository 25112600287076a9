from dataclasses import fields

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.site import Optics, Site
from mmloc_ros.io.site_file import MAX_BYTES, format_site, load_site, parse_site
from mmloc_ros.sim.rooms import random_room

TEXT = """\
outline: [[0, 0], [5, 0], [5, 5], [0, 5], [0, 0]]  # closed, as GIS tools write it
obstacles:
  - [[2, 2], [3, 2], [3, 3]]
height: "2.5"
access_points: {no: [0.6, 0.8], 007: {position: [5, 1.5], std_m: 0.03}}
survey_std_m: 0.1
photodiodes:
  pd1:
    - 1e0
    - 010
optical: {pulse_energy_j: 1e-5, reflectivity: .7}
"""


def test_scalars_are_typed_by_their_keys(tmp_path, caplog):
    (tmp_path / "site.yaml").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    site = load_site(tmp_path / "site.yaml")
    assert site.outline.tolist() == [[0, 0], [5, 0], [5, 5], [0, 5]]
    assert (len(site.walls), site.height) == (7, 2.5)
    assert list(site.access_points) == ["no", "007"]
    assert [site.get_survey_std(name) for name in site.access_points] == [0.1, 0.03]
    assert site.photodiodes["pd1"].tolist() == [1, 10]
    assert (site.optical.pulse_energy_j, site.optical.reflectivity) == (1e-5, 0.7)
    assert [record.getMessage().split(": ")[1] for record in caplog.records] == [
        "'pd1' lies outside the outline"
    ]


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n", "{}", "outline:\noptical: null"])
def test_every_key_is_optional(text):
    site = parse_site(text)
    assert (site.outline, site.access_points, site.height) == (None, {}, 3.0)


def test_a_yaml_round_trip_is_bit_identical(plain):
    rooms = [random_room(np.random.default_rng(seed)) for seed in range(6)]
    for site in (parse_site(TEXT), *rooms):
        assert plain(parse_site(format_site(site))) == plain(site)


def test_every_field_of_a_site_has_a_key():
    document = yaml.safe_load(format_site(parse_site(TEXT)))
    assert document["access_points"]["007"] == {"position": [5, 1.5], "std_m": 0.03}
    assert len(document) + 1 == len(fields(Site))  # access_point_std_m is within access_points.
    assert len(document["optical"]) == len(fields(Optics))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("height: 3\nacces_points: {}", "line 2: unknown key 'acces_points'; did you mean"),
        ("optical:\n  reflectivty: 1", "line 2: unknown key 'reflectivty'"),
        ("optical: {reflectivity: 80}", "reflectivity must lie between 0 and 1"),
        ("access_points:\n  a: [0, 0]\n  a: [1, 1]", "line 3: 'a' is given twice"),
        ("access_points: {a: [0,6, 0,8]}", "'a' must be two numbers with decimal points"),
        ("access_points: {a: [.nan, 1]}", "expected a number"),
        ("access_points: {a: {std_m: 1}}", "line 1: 'a' needs a position"),
        ("access_points: {a: {position: [0, 0], std: 1}}", "unknown key 'std'; did you mean"),
        ("access_points: {a: {position: [0, 0], std_m: 0}}", "std_m of 'a' must be above 0"),
        ("access_points: [[0, 0]]", "must be made of 'name: value' pairs"),
        ("access_points:\n\ta: [0, 0]", "line 2: .*spaces, not tabs"),
        ("height: 2,5", "line 1: height: expected a number such as 1.5"),
        ("height: -1", "above 0"),
        ("height: 0.5\nphotodiodes: {a: [0, 0]}", "must be above optical.emitter_height"),
        ("outline: [[0, 0], [5, 5], [5, 0], [0, 5]]", "crosses itself"),
        ("outline: [[0, 0], [1, 1], [2, 2]]", "encloses no area"),
        ("outline: [[0, 0], [1, 1]]", "at least 3"),
        ("outline: &a [*a, *a, *a]", "must be two numbers"),
        ("height: !!python/object/apply:os.getcwd []", "height must be a number"),
        ("height: 3\n---\nheight: 4", "line 2: not valid YAML"),
        ("[" * 5_000, "nested more than"),
        ("#" * (MAX_BYTES + 1), "the limit is"),
        (f"obstacles: [&a [{'[0, 0],' * 50}], {'*a,' * 50}]", "more than 2,000 corners"),
    ],
    ids=lambda value: value[:30],
)
def test_an_invalid_site_is_refused_with_line_and_cause(text, message):
    with pytest.raises(InputError, match=f"^hall.yaml: .*{message}"):
        parse_site(text, "hall.yaml")


FRAGMENTS = [
    *"[]{}:,-#&*!|>'\"\n\t ?%0\0",
    "&a ",
    "*a",
    "<<: ",
    "1e999",
    '"\\UFFFFFFFF"',
    "~",
    "---\n",
]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 270), st.integers(0, 9), st.sampled_from(FRAGMENTS)), max_size=4
    )
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_corrupted_text_gives_a_valid_site_or_an_input_error(plain, edits):
    text = TEXT
    for start, removed, fragment in edits:
        text = text[:start] + fragment + text[start + removed :]
    try:
        site = parse_site(text, "hall.yaml")
    except InputError as error:
        assert str(error).startswith("hall.yaml: ")
    else:
        assert plain(parse_site(format_site(site))) == plain(site)
