"""msgspec rounds where it can; a reader must not, in any kind of record, in rows or in columns."""

import dataclasses
import math
from datetime import datetime
from typing import Any, NamedTuple, TypedDict

import msgspec
import numpy
import pytest
from numpy.typing import NDArray

from broker_runtime.api.types import Field, Type
from broker_runtime.data.codec.packets import Reader, encode

BIG = 2**53 + 1


@dataclasses.dataclass
class AsDataclass:
    x: float


class AsStruct(msgspec.Struct, rename={"value": "x"}):
    value: float


class AsTuple(NamedTuple):
    x: float


class AsDict(TypedDict):
    x: float


@dataclasses.dataclass
class Outer:
    items: list[AsStruct | None]


@dataclasses.dataclass
class Timed:
    at: datetime


@pytest.mark.parametrize("cls", [AsDataclass, AsStruct, AsTuple, AsDict])
def test_an_integer_that_a_float_would_round_is_set_aside_alone(cls):
    values, reader = [math.nan, 1, BIG, 1e300, math.inf], Reader(cls)

    for taken, (rejected,) in (reader.rows(encode([{"x": x} for x in values])), reader.columns({"x": values})):
        assert encode(taken) == encode([{"x": x} for x in (math.nan, 1.0, 1e300, math.inf)])
        assert rejected.payload == {"x": BIG}
        assert rejected.cause.startswith('The field "x" does not fit') and "would be rounded" in rejected.cause


def test_it_is_found_deep_in_a_record():
    taken, (rejected,) = Reader(Outer).rows(encode([{"items": [None, {"x": x}]} for x in (BIG, 2)]))

    assert taken == [Outer([None, AsStruct(2.0)])]
    assert rejected.cause.startswith('The field "items[1].x"')


def test_a_proto_float_takes_no_number_that_would_be_infinite():
    reader = Reader(Any, Type("record", name="Row", fields=(Field("x", Type("float", proto="float"), 1, True),)))

    taken, (rejected,) = reader.rows(encode([{"x": 1e39}, {"x": 1e38}, {"x": math.inf}]))

    assert taken == [{"x": 1e38}, {"x": math.inf}]
    assert "does not fit in a 32-bit float" in rejected.cause


@pytest.mark.parametrize("other", ["2024-05-17T08:30:00", datetime(2024, 5, 17, 8, 30)])
def test_text_keeps_its_nanoseconds(other):
    values, reader = ["2024-05-17T08:30:00.123456789", other], Reader(Timed)

    for taken, _ in (reader.rows(encode([{"at": at} for at in values])), reader.columns({"at": values})):
        assert [it.at.isoformat() for it in taken] == ["2024-05-17T08:30:00.123456789", "2024-05-17T08:30:00"]


@pytest.mark.parametrize(
    ("dtype", "value", "cause"), [(numpy.float32, 1e39, "too large"), (numpy.float64, BIG, "would be rounded")]
)
def test_an_array_is_not_cast_to_other_numbers(dtype, value, cause):
    taken, (rejected,) = Reader(NDArray[dtype]).rows(encode([numpy.array([1, value]), numpy.array([1, 2**60])]))

    assert [array.tolist() for array in taken] == [[1, 2**60]]
    assert cause in rejected.cause
