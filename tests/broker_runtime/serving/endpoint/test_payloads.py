import json
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Literal

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.api.types import ANY
from broker_runtime.data.codec.packets import Reader, decode, join
from broker_runtime.data.schema.annotations import type_of
from broker_runtime.serving.endpoint.openapi import schema_of
from broker_runtime.serving.endpoint.payloads import Payloads
from broker_runtime.serving.endpoint.refusal import Refusal


@dataclass
class Item:
    price: Decimal
    count: int = 1


@dataclass
class Order:
    name: str
    note: str | None
    day: date = date(2024, 1, 1)
    items: list[Item] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    stock: dict[int, bool] = field(default_factory=dict)
    size: Literal["S", "L"] = "S"
    seal: bytes = b""


ORDER = type_of(Order, batch=False)


def read(body, target=ORDER, **mapping):
    return decode(Payloads(target, mapping).packet(body if isinstance(body, bytes) else json.dumps(body).encode()))


def refusal(body, target=ORDER, **mapping):
    with pytest.raises(Refusal) as caught:
        read(body, target, **mapping)
    return caught.value.status, caught.value.field, str(caught.value)


def test_json_becomes_the_declared_types_and_fits_the_schema():
    body = {
        "name": "", "day": "2024-05-17", "items": [{"price": 19.9}], "weights": [1, 2.5], "stock": {"7": True},
        "size": "L", "seal": "AQI=", "other": 1,
    }  # fmt: skip

    assert read(body) == {
        "name": "", "note": None, "day": date(2024, 5, 17), "items": [{"price": Decimal("19.9")}],
        "weights": [1.0, 2.5], "stock": {7: True}, "size": "L", "seal": b"\x01\x02",
    }  # fmt: skip
    jsonschema.validate(body, schema_of(ORDER))


@pytest.mark.parametrize(
    ("change", "field", "problem"),
    [
        ({"name": 5}, "name", "must be a string, but is a number."),
        ({"name": None}, "name", "must be a string, but is null."),
        ({"weights": 1.5}, "weights", "must be an array, but is a number."),
        ({"weights": [1.5, True]}, "weights[1]", "must be a number, but is true or false."),
        ({"items": [{"price": 1}, {}]}, "items[1].price", "is missing."),
        ({"items": [{"price": 1, "count": 1.5}]}, "items[0].count", "does not fit: 1.5 "),
        ({"items": [{"price": 1, "count": ""}]}, "items[0].count", "does not fit: "),
        ({"stock": {"x": True}}, "stock.x", "does not fit: "),
        ({"size": "M"}, "size", 'does not fit: "M" is not one of S, L.'),
        ({"day": "someday"}, "day", "does not fit: "),
    ],
)
def test_a_misfit_names_its_field(change, field, problem):
    status, named, message = refusal({"name": "a"} | change)

    assert (status, named) == (422, field)
    assert message.startswith(f'The field "{field}" {problem}')


@pytest.mark.parametrize("body", [b"", b"{", b'"\xff"', b"[" * 65 + b"]" * 65, b'{"a":' * 100_000, b"1" * 10_000])
def test_what_is_no_json_or_too_deep_is_refused(body):
    assert refusal(body, ANY)[0] == 400


def test_an_untyped_flow_takes_any_json_but_null():
    deep = json.loads("[" * 64 + "]" * 63 + ",[]]")

    assert read(deep, ANY) == deep
    assert read(b'\xef\xbb\xbf"hi"', ANY) == "hi"
    assert refusal(None, ANY)[0] == 422
    assert refusal([1])[2] == "The request must be an object, but is an array."


def test_a_mapping_says_how_callers_spell_a_field():
    mapping = {"name": "title", "day": "when.date"}

    assert read({"title": "a", "when": {"date": "2024-05-17"}}, **mapping) == {
        "name": "a",
        "note": None,
        "day": date(2024, 5, 17),
    }
    assert refusal({"name": "a"}, **mapping)[:2] == (422, "title")
    assert refusal({"title": "a", "when": {"date": "x"}}, **mapping)[:2] == (422, "when.date")


NAMES = st.sampled_from(["name", "note", "day", "items", "weights", "stock", "size", "seal", "price", "count", "1"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
)


@given(NAMES, JSON)
def test_a_request_is_refused_or_else_fits_the_brick(name, value):
    try:
        packet = Payloads(ORDER, {}).packet(json.dumps({"name": "a", name: value}).encode())
    except Refusal as error:
        assert error.field.startswith(name)
    else:
        assert Reader(Order).rows(b"".join(join([packet])))[1] == []
