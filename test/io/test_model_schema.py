"""The schema, and the changes to the code that it must absorb without a migration."""

import dataclasses
import enum

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.model import schema
from mmloc_ros.io.model.document import parse_document, serialize_document
from mmloc_ros.io.model.field_types import Array, Choice, Field, Record, Scalar

RECORDS = {name: value for name, value in vars(schema).items() if isinstance(value, Record)}


class Status(enum.Enum):
    TENTATIVE = enum.auto()
    CONFIRMED = enum.auto()


Old = dataclasses.make_dataclass("Old", ["points"])
New = dataclasses.make_dataclass("New", ["variance", "positions", "status", "scale"])
OLD = Record(Old, Field("xy", "points", Array(float, ("row", 2))))
NEW = Record(
    New,
    Field("variance", "variance", Array(float, ("row",), allow_nan=True), default=np.nan),
    Field("xy", "positions", Array(float, ("row", 2))),
    Field("status", "status", Choice({"a": Status.TENTATIVE, "b": Status.CONFIRMED}), default="a"),
    Field("scale", "scale", Scalar(float, above=0), default=1.0),
)


def convert(value, writer, reader):
    data = serialize_document(writer.encode(value))
    return reader.decode(parse_document(memoryview(data)), "root", {})


@pytest.mark.parametrize("name", RECORDS)
def test_each_dataclass_field_is_stored_under_one_key(name):
    record = RECORDS[name]
    expected = [field.name for field in dataclasses.fields(record.python_type) if field.init]
    assert sorted(field.attribute for field in record.fields) == sorted(expected)
    assert len({field.key for field in record.fields}) == len(expected)


def test_renamed_attributes_and_new_fields_with_defaults_need_no_migration():
    value = convert(Old(np.ones((3, 2))), OLD, NEW)
    assert value.positions.tolist() == [[1, 1]] * 3
    assert np.isnan(value.variance).tolist() == [True] * 3
    assert (value.status, value.scale) == (Status.TENTATIVE, 1.0)


def test_an_enum_is_stored_as_the_schemas_string():
    value = New(np.zeros(1), np.zeros((1, 2)), Status.CONFIRMED, 2.0)
    assert NEW.encode(value)["status"] == "b"
    assert convert(value, NEW, NEW).status is Status.CONFIRMED


def test_an_older_reader_refuses_a_new_field_instead_of_dropping_it():
    with pytest.raises(InputError, match=r"root\.scale is unknown; a newer mmloc"):
        convert(New(np.zeros(1), np.zeros((1, 2)), Status.CONFIRMED, 2.0), NEW, OLD)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"status": "CONFIRMED"}, "status is not one of a, b"),
        ({"scale": 0.0}, "scale is outside"),
        ({"scale": np.nan}, "scale is outside"),
        ({"variance": np.zeros(2)}, "xy has the shape .* the row count is 2"),
        ({"xy": np.zeros((3, 3))}, "axis 1 must have size 2"),
        ({"xy": np.zeros((3, 2), dtype=int)}, "expected array of float"),
        ({"xy": np.full((3, 2), np.nan)}, "xy is not finite"),
    ],
)
def test_a_value_that_contradicts_its_field_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        NEW.decode({"xy": np.zeros((3, 2))} | change, "root", {})
