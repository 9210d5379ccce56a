import collections
import dataclasses
import enum
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID

import msgspec
import numpy
import numpy.typing
import pandas
import pytest
from google.protobuf import descriptor_pb2, type_pb2
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.data.codec.columns import decode_columns, encode_columns
from broker_runtime.data.codec.packets import Reader, encode
from broker_runtime.data.schema.annotations import type_of

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: float = 0.5


@dataclasses.dataclass
class Day:
    date: str
    high: float
    note: str | None = None


@dataclasses.dataclass(kw_only=True, frozen=True)
class KeywordDay:
    note: str | None = None
    date: str
    high: float


class StructDay(msgspec.Struct):
    date: str
    high: float
    note: str | None = None


class TupleDay(NamedTuple):
    date: str
    high: float
    note: str | None = None


class DictDay(TypedDict):
    date: str
    high: float
    note: NotRequired[str | None]


@dataclasses.dataclass
class Rich:
    count: int
    price: Decimal
    day: date
    moment: datetime | None
    span: timedelta
    id: UUID
    colour: Colour
    tags: set[str]
    pair: tuple[int, bytes]
    by_day: dict[date, list[Point]]
    either: str | date
    day_or_none: Day | None


@dataclasses.dataclass
class Tree:
    at: Point
    children: list["Tree"]


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


class Cat(msgspec.Struct, tag=True, rename="camel"):
    top_speed: int


class Dog(msgspec.Struct, tag=True, array_like=True):
    top_speed: int


@dataclasses.dataclass
class Date:
    date: str


@dataclasses.dataclass
class Derived:
    x: int
    double: int = dataclasses.field(init=False)

    def __post_init__(self):
        if self.x < 0:
            raise ValueError("x is negative")
        self.double = 2 * self.x


def read(annotation, *packets, **options):
    return Reader(annotation, **options).rows(encode(packets))


RICH = st.builds(
    Rich, price=st.decimals(allow_nan=False), by_day=st.just({date.min: [Point(1)]}), day_or_none=st.none()
)


@given(st.lists(RICH, max_size=3))
def test_typed_packets_arrive_equal_in_rows_and_in_columns(packets):
    assert read(Rich, *packets) == (packets, [])
    columns = {name: [getattr(packet, name) for packet in packets] for name in Rich.__annotations__}
    assert Reader(Rich).columns(decode_columns(encode_columns(columns))) == (packets, [])


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Tree, Tree(Point(1), [Tree(Point(2), [Tree(Point(3), [])])])),
        (Box[Day], Box(Day("a", 1.0))),
        (Box[Point], Box(Point(1))),
        (Cat | Dog, Cat(1)),
        (Cat | Dog, Dog(1)),
        (Date | Day, Day("a", 1.0)),
        (Day | Date, Date("a")),
        (Point | None, None),
        (Rights, Rights.READ | Rights.WRITE),
        (Literal[Colour.RED, 1], Colour.RED),
        (NewType("Id", int), 2**80),
        (collections.Counter[str], collections.Counter("aab")),
        (collections.deque[Point], collections.deque([Point(1)])),
        (tuple[Point, ...], (Point(1),)),
        (dict[tuple[int, int], str], {(1, 2): "a"}),
        (Path, Path("a/b")),
        (numpy.float32, numpy.float32(0.5)),
        (pandas.Timestamp, pandas.Timestamp("2024-05-17T08:30:00.123456789", tz="Asia/Tokyo")),
        (Derived, Derived(2)),
        (type_pb2.Enum, type_pb2.Enum(name="a", enumvalue=[{"number": 1}], source_context={}, syntax=1)),
        (descriptor_pb2.DescriptorProto, descriptor_pb2.DescriptorProto(name="", nested_type=[{"name": "b"}])),
    ],
)
def test_an_annotation_restores_its_type(annotation, value):
    [arrived], rejected = read(annotation, value)
    assert (arrived, type(arrived), rejected) == (value, type(value), [])


@pytest.mark.parametrize("cls", [Day, KeywordDay, StructDay, TupleDay, DictDay])
def test_only_the_packets_at_fault_are_rejected(cls):
    packets = [{"date": "a", "high": 1, "more": 1}, {"date": "b", "high": "warm"}, {"date": "c"}, 7]
    days, rejected = read(cls, *packets)
    assert repr(days) == repr([cls(date="a", high=1.0)])
    assert [(each.payload, each.cause) for each in rejected] == [
        (packets[1], 'The field "high" does not fit: Expected float, got str.'),
        (packets[2], 'The field "high" is missing.'),
        (7, "The packet does not fit: Expected a record, got int."),
    ]


@pytest.mark.parametrize("cls", [Day, KeywordDay, StructDay, TupleDay, DictDay])
def test_columns_become_records_of_python_values(cls):
    reader = Reader(cls)
    days, rejected = reader.columns({"more": [1, 2], "high": numpy.array([1, 2]), "date": ["a", "b"]})
    assert (repr(days), rejected) == (repr([cls(date="a", high=1.0), cls(date="b", high=2.0)]), [])
    days, [rejected] = reader.columns({"date": ["a", "b"], "high": [None, 2.0], "note": ["x", "y"]})
    assert days == [cls(date="b", high=2.0, note="y")]
    assert rejected.cause == 'The field "high" does not fit: Expected float, got None.'


@pytest.mark.parametrize(
    ("annotation", "packet", "cause"),
    [
        (Tree, {"at": {"x": 1}, "children": [{"at": {}, "children": []}]}, 'The field "children[0].at.x" is missing.'),
        (Box[bytes], {"item": "YWJj"}, 'The field "item" does not fit: Expected bytes, got str.'),
        (Box[int], {"item": 1.5}, 'The field "item" does not fit: Expected int, got float.'),
        (Box[date], {"item": datetime.min}, 'The field "item" does not fit: Expected date, got datetime.'),
        (Box[Colour], {"item": "green"}, "The field \"item\" does not fit: Invalid enum value 'green'."),
        (Annotated[int, msgspec.Meta(gt=0)], 0, "The packet does not fit: Expected int >= 1."),
        (Derived, {"x": -1}, "The packet does not fit: x is negative."),
        (numpy.typing.NDArray[numpy.uint8], [300], "The packet does not fit: Expected uint8 values, got others."),
        (numpy.int64, 1.5, "The packet does not fit: Expected int, got float."),
    ],
)
def test_a_cause_names_the_field(annotation, packet, cause):
    assert [each.cause for each in read(annotation, packet)[1]] == [cause]


def test_arrays_and_lists_stand_in_for_each_other():
    assert read(Box[list[float]], Box(numpy.array([1.5]))) == ([Box([1.5])], [])
    [box], _ = read(Box[numpy.typing.NDArray[numpy.float32]], Box([[1, 2]]))
    numpy.testing.assert_array_equal(box.item, numpy.array([[1, 2]], "f4"), strict=True)


def test_a_datetime_field_takes_nanoseconds_and_iso_text():
    boxes, _ = read(Box[datetime], Box(pandas.Timestamp(1)), Box("2024-05-17T08:30:00Z"))
    assert boxes[0].item.nanosecond == 1
    assert boxes[1].item == datetime(2024, 5, 17, 8, 30, tzinfo=UTC)


def test_an_untyped_brick_gets_plain_values():
    assert read(Any, Day("a", Decimal(1)), 5) == ([{"date": "a", "high": Decimal(1), "note": None}, 5], [])
    assert Reader(dict).columns({"it's": numpy.array([1])}) == ([{"it's": 1}], [])


@pytest.mark.parametrize("annotation", [Any, dict, dict[str, Any]])
def test_a_declared_message_checks_dicts_and_fills_in_its_defaults(annotation):
    reader = Reader(annotation, type_of(type_pb2.EnumValue))
    packets = [{"name": "a", "number": 1}, {"name": "b", "number": 2**31}]
    for dicts, [rejected] in reader.rows(encode(packets)), reader.columns({"name": ["a", "b"], "number": [1, 2**31]}):
        assert dicts == [{"name": "a", "number": 1, "options": []}]
        assert rejected.cause == 'The field "number" does not fit: Expected int <= 2147483647.'


def test_a_message_takes_an_enum_by_name_or_by_number():
    plain = {"name": "a", "edition": ""}
    enums, rejected = read(type_pb2.Enum, *({**plain, "syntax": syntax} for syntax in ("SYNTAX_PROTO3", 1, "no")))
    assert [each.syntax for each in enums] == [1, 1]
    assert [each.cause for each in rejected] == ["The field \"syntax\" does not fit: Invalid enum value 'no'."]


class Closed(msgspec.Struct, forbid_unknown_fields=True):
    count: Annotated[int, msgspec.Meta(gt=0)]
    tags: Annotated[list[str], msgspec.Meta(max_length=1)] = []


@pytest.mark.parametrize("packet", [{"count": 0.0}, {"count": 1.0, "tags": ["a", "b"]}, {"count": 1.0, "more": 1}])
def test_a_converted_value_still_meets_its_constraints(packet):
    taken, [rejected] = read(Closed, {"count": 1.0}, packet)
    assert (taken, rejected.payload) == ([Closed(1)], packet)


@dataclasses.dataclass
class Mixed:
    count: int
    number: int | float
    text: date | str


def test_a_union_keeps_a_value_that_fits_as_it_is():
    assert repr(read(Mixed, Mixed(1.0, 2.0, "17 May 2024"))) == repr(([Mixed(1, 2.0, "17 May 2024")], []))
