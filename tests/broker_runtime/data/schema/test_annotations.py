from __future__ import annotations

import dataclasses
import enum
from collections.abc import Generator, Iterator
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import msgspec
import numpy
import pandas
import pytest
from google.protobuf import descriptor_pb2, type_pb2
from numpy.typing import NDArray

from broker_runtime.api.types import ANY, Field, Type
from broker_runtime.data.codec.packets import Reader
from broker_runtime.data.schema.annotations import result_type, type_of
from broker_runtime.data.schema.fit import describe, misfits
from broker_runtime.errors import RunError


@dataclasses.dataclass
class Day:
    date: str
    high: float | None = None


class DictDay(TypedDict):
    date: str
    high: NotRequired[float | None]


class TupleDay(NamedTuple):
    date: str
    high: float | None = None


class StructDay(msgspec.Struct):
    date: str
    top: float | None = msgspec.field(default=None, name="high")


class Columns(TypedDict):
    id: NDArray[numpy.int64]
    other: numpy.ndarray


@dataclasses.dataclass
class Tree:
    parent: Tree | None
    children: list[Tree]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


def record(name, **fields):
    return dataclasses.make_dataclass(name, fields.items())


@pytest.mark.parametrize("cls", [Day, DictDay, TupleDay, StructDay])
def test_every_kind_of_record_reads_alike(cls):
    fields = Field("date", Type("str"), 1), Field("high", Type("float", nullable=True), 2, required=False)
    assert type_of(cls) == Type("record", name=cls.__name__, fields=fields)


@pytest.mark.parametrize(
    ("annotation", "described"),
    [
        (Any, "any"),
        (dict[str, Any], "any"),
        (int | str, "any"),
        (int | float | None, "float | None"),
        (Annotated[datetime, "note"], "datetime"),
        (dict[int, set[bool]], "dict[int, list[bool]]"),
        (tuple[int, ...], "list[int]"),
        (tuple[int, str], "list[any]"),
        (Literal["a", 1, None], "Literal['a', 1] | None"),
        (Colour, "Colour"),
        (NDArray[numpy.uint8], "array"),
        (numpy.float32, "float"),
        (pandas.Timestamp, "datetime"),
        (type_pb2.Option, "Option"),
    ],
)
def test_annotations(annotation, described):
    assert describe(type_of(annotation)) == described


def test_a_batch_has_the_type_of_its_rows():
    assert type_of(list[Day]) == type_of(list[Day], batch=True) == type_of(Day)
    assert type_of(list[Day], batch=False).kind == "list"
    assert type_of(pandas.DataFrame) == type_of(dict[str, numpy.ndarray]) == ANY
    assert [field.type for field in type_of(Columns).fields] == [Type("int"), ANY]


def test_a_recursive_type_ends_where_it_meets_itself():
    assert [describe(field.type) for field in type_of(Tree).fields] == ["any", "list[any]"]
    assert type_of(descriptor_pb2.FileDescriptorSet).kind == "record"


def test_types_that_all_refer_to_each_other_stay_small():
    classes = [record(f"Node{n}", **{f"to{m}": Any for m in range(12)}) for n in range(12)]
    for cls in classes:
        cls.__annotations__.update({f"to{m}": other | None for m, other in enumerate(classes)})
    assert len(msgspec.json.encode(type_of(classes[0]))) < 500_000
    assert len(Reader(classes[0]).values([{f"to{m}": None for m in range(12)}])[0]) == 1


def test_an_unknown_name_in_an_annotation_is_explained():
    with pytest.raises(RunError, match="An annotation of Broken cannot be read: name 'Nowhere'"):
        type_of(record("Broken", field="Nowhere"))


@pytest.mark.parametrize(
    "annotation",
    [
        Day | None,
        Day | tuple[Day, str],
        tuple[Day, Literal["hot", "cold"]],
        Iterator[Day | tuple[Day, str]],
        Generator[Day, None, None],
        list[Day],
        tuple[list[Day], str],
    ],
)
def test_results(annotation):
    assert result_type(annotation) == type_of(Day)


@pytest.mark.parametrize("annotation", [None, Any, Day | TupleDay, Iterator, pandas.DataFrame])
def test_mixed_or_unknown_results(annotation):
    assert result_type(annotation) == ANY


@pytest.mark.parametrize(
    ("sent", "wanted", "problems"),
    [
        (record("In", date=str, high=int, more=int), Day, []),
        (record("In", date=Colour), Day, []),
        (record("In", date=Any), Day, []),
        (Any, Day, []),
        (list[float], numpy.ndarray, []),
        (Literal["red"], Colour, []),
        (str, Colour, []),
        (type_pb2.Option, record("Mine", value=record("Any", type_url=str) | None), []),
        (record("In", data=str), Day, ['Day.date (str) is needed, but In has no such field. Did you mean "data"?']),
        (record("In", x=str), Day, ["Day.date (str) is needed, but In has no such field. Its fields are x."]),
        (Day, record("Out", high=float), ["Out.high is float, but may be sent None. Declare it as float | None."]),
        (float, int, ["the packet is int, but is sent as float."]),
        (Literal["red", "green"], Colour, ["the packet is Colour, but may be sent 'green'. Add that to its choices."]),
        (
            record("In", days=list[record("Inner", date=int, high=str)]),
            record("Out", days=list[Day]),
            ["Out.days[].date is str, but is sent as int.", "Out.days[].high is float | None, but is sent as str."],
        ),
    ],
)
def test_misfits(sent, wanted, problems):
    assert misfits(type_of(sent, batch=False), type_of(wanted, batch=False)) == problems
