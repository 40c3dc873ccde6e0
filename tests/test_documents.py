"""`dump` and `load`."""

import json

import pytest

from keelstore import InvalidValue, dump, load
from keelstore_conformance.tables import NOON, ORDERED, Point, Run, Sample


@pytest.mark.parametrize("end", [0, -1])
def test_every_type_goes_through_json_and_back(end):
    values = {name: values[end] for name, values in ORDERED.items()}
    sample = Sample(1, data={"a": [1.0, None]}, point=Point(1, NOON, ["a"]), **values)
    assert repr(load(Sample, json.loads(json.dumps(dump(sample))))) == repr(sample)


def test_auto_fields_are_left_out():
    assert dump(Run("a")) == {"name": "a", "items": 0}
    assert load(Run, {"name": "a"}) == Run("a")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("id", None), ("id", "1"), ("id", True), ("text", 5), ("flag", "no"), ("level", "LOW")),
        *(("time", "2031-03-04T12:00:00"), ("uuid", "x"), ("point", {}), ("nope", 1)),
    ],
)
def test_data_of_the_wrong_type_is_refused_by_field(field, value):
    with pytest.raises(InvalidValue) as caught:
        load(Sample, {"id": 1, field: value})
    assert caught.value.field == field


def test_a_missing_field_is_named():
    with pytest.raises(InvalidValue, match=r"`Run\.name` is required"):
        load(Run, {})
