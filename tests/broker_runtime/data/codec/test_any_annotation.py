"""What `validate` accepts can run: each annotation is refused with a mend, or its values arrive as they were sent."""

import collections
import dataclasses
import enum
import ipaddress
import numbers
import os
import random
import re
import typing
from collections import abc
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, Protocol, Self, TypeVar
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest
from typing_extensions import ReadOnly, TypeAliasType, TypedDict

from broker_runtime.data.codec.obstacles import obstacle
from broker_runtime.data.codec.options import option_as
from broker_runtime.data.codec.packets import Reader, as_it_travels, encode
from broker_runtime.data.schema.annotations import type_of
from broker_runtime.data.schema.fit import misfits
from broker_runtime.engine.step.emitter import pack

pytestmark = pytest.mark.filterwarnings("ignore:.*ReadOnly")

ROUNDS = int(os.environ.get("COMPOSER_TEST_ANNOTATIONS", 400))
BIG = 2**53 + 1
T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Ordinary:
    id: int


class Named(Protocol):
    name: str


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    y: int


@dataclasses.dataclass
class Box(Generic[T]):
    it: T


@dataclasses.dataclass
class PointBox(Box[Point]):
    pass


@dataclasses.dataclass
class Chain:
    x: float
    next: Self | None = None


@dataclasses.dataclass
class Tree:
    x: float
    children: "list[Tree]"


class Branch(pydantic.BaseModel):
    x: float
    children: "list[Branch]"


LEAVES = [
    (int, 2**70), (float, 1.5), (str, "007"), (bool, True), (bytes, b"\0"), (complex, 1j), (Decimal, Decimal("1.10")),
    (date, date(2024, 2, 29)), (time, time(1, 2)), (datetime, datetime(2024, 1, 1, tzinfo=UTC)),
    (timedelta, timedelta(1)), (UUID, UUID(int=7)), (Path, Path("a/b")), (Colour, Colour.RED), (Rights, Rights(3)),
    (Literal["a", 2], 2), (NewType("Id", int), 4), (Any, "x"), (Point, Point(1, 2)),
    (ipaddress.IPv4Address, ipaddress.IPv4Address("192.0.2.1")),
]  # fmt: skip
OTHERS = [
    (PointBox, PointBox(Point(1, 2))), (Box[date], Box(date(2020, 1, 1))), (Chain, Chain(1.0, Chain(2.0))),
    (Tree, Tree(1.0, [Tree(2.0, [])])), (Branch, Branch(x=1, children=[Branch(x=2, children=[])])),
    (TypeVar("P", bound=Point), Point(1, 2)), (typing.LiteralString, "a"), (numbers.Real, 1.5), (abc.Hashable, 1),
    (typing.SupportsFloat, 1.5), (abc.MutableSet[int], {1}), (abc.MutableMapping[str, Point], {"a": Point(1, 2)}),
    (collections.Counter[str], collections.Counter("aab")), (tuple[()], ()), (dict[Point, int], {Point(1, 2): 3}),
    (dict[tuple[int, str], int], {(1, "a"): 3}), (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/a")),
    (pydantic.RootModel[list[Point]], pydantic.RootModel[list[Point]]([Point(1, 2)])), (object, [1]),
]  # fmt: skip


def record(make):
    def wrap(annotation, value):
        try:
            cls = make(annotation)
        except pydantic.PydanticSchemaGenerationError:
            cls = model(annotation, arbitrary_types_allowed=True)
        return cls, cls(it=value)

    return wrap


def late():
    return dataclasses.field(init=False, default=1)


def model(annotation, field=..., **settings):
    return pydantic.create_model("Model", __config__=pydantic.ConfigDict(**settings), it=(annotation, field))


RECORDS = [
    record(lambda it: dataclasses.make_dataclass("Plain", [("it", it)])),
    record(lambda it: dataclasses.make_dataclass("Slots", [("it", it)], slots=True, frozen=True, kw_only=True)),
    record(lambda it: dataclasses.make_dataclass("Late", [("it", it), ("n", int, late())])),
    record(lambda it: dataclasses.make_dataclass("Init", [("it", it), ("n", dataclasses.InitVar[int], 1)])),
    record(lambda it: NamedTuple("Tuple", [("it", it)])),
    record(lambda it: TypedDict("Dict", {"it": ReadOnly[it]})),
    record(lambda it: msgspec.defstruct("Struct", [("it", it)], rename="upper")),
    record(lambda it: attrs.make_class("Attrs", {"it": attrs.field(type=it)}, slots=True)),
    record(lambda it: attrs.make_class("Private", {"_it": attrs.field(type=it)})),
    record(model),
    record(lambda it: model(it, pydantic.Field(alias="It"), populate_by_name=True)),
    record(lambda it: model(it, strict=True)),
    record(lambda it: pydantic.dataclasses.dataclass(dataclasses.make_dataclass("Checked", [("it", it)]))),
]  # fmt: skip
WRAPPERS = [
    lambda it, value: (list[it], [value, value]),
    lambda it, value: (abc.Sequence[it], [value]),
    lambda it, value: (tuple[it, ...], (value,)),
    lambda it, value: (tuple[str, it], ("a", value)),
    lambda it, value: (collections.deque[it], collections.deque([value])),
    lambda it, value: (dict[int, it], {1: value}),
    lambda it, value: (typing.Optional[it], value),  # noqa: UP045
    lambda it, value: (typing.Union[it, Literal["other"]], value),  # noqa: UP007
    lambda it, value: (Annotated[it, "a note"], value),
    lambda it, value: (TypeAliasType("Alias", it), value),
    *RECORDS,
]


def generated(seed, leaf=None):
    chance = random.Random(seed)
    annotation, value = leaf or chance.choice(LEAVES)
    for wrap in chance.choices(WRAPPERS, k=chance.randint(1, 3)):
        annotation, value = wrap(annotation, value)
    return annotation, value


def every_reading(annotation, plain):
    reader = Reader(annotation)
    yield reader.rows(encode([plain]))
    yield reader.values([plain])
    if type_of(annotation, batch=False).kind == "record":
        yield reader.columns({name: [cell] for name, cell in plain.items()})


def assert_it_arrives(annotation, value):
    assert obstacle(annotation, sent=False) == obstacle(annotation, sent=True) == ""
    assert misfits(type_of(annotation, False, sent=True), type_of(annotation, False)) == []
    assert pack(value) == encode(value)
    for taken, rejected in every_reading(annotation, as_it_travels(value)):
        assert (taken, rejected) == ([value], [])
        assert repr(taken) == repr([value])


def test_generated_annotations():
    for seed in range(ROUNDS):
        try:
            assert_it_arrives(*generated(seed))
        except Exception as error:
            raise AssertionError(f"seed {seed}: {generated(seed)}") from error


@pytest.mark.parametrize(("annotation", "value"), OTHERS, ids=lambda it: str(it)[:30])
def test_rarer_annotations(annotation, value):
    assert_it_arrives(annotation, value)
    assert_it_arrives(*RECORDS[0](annotation, value))


def with_big_number(plain):
    if isinstance(plain, dict):
        return {name: with_big_number(item) for name, item in plain.items()}
    return list(map(with_big_number, plain)) if isinstance(plain, list) else BIG if plain == 1.5 else plain


ROUNDING = [
    (float, 1.5), (float | str, 1.5), (Tree, Tree(0.0, [Tree(1.5, [])])), (Chain, Chain(0.0, Chain(1.5))),
    (Branch, Branch(x=0, children=[Branch(x=1.5, children=[])])),
]  # fmt: skip


@pytest.mark.parametrize("leaf", ROUNDING, ids=lambda leaf: str(leaf[0])[-12:])
def test_no_annotation_rounds_a_large_integer(leaf):
    for annotation, value in (leaf, *(generated(seed, leaf) for seed in range(ROUNDS // 8))):
        for taken, rejected in every_reading(annotation, with_big_number(as_it_travels(value))):
            assert (taken, len(rejected)) == ([], 1), (annotation, value)


def test_a_union_keeps_a_large_integer_where_it_can():
    assert Reader(float | int | str).rows(encode([BIG, 1e300]))[0] == [BIG, 1e300]
    assert Reader(float | Decimal).rows(encode([BIG]))[0] == [Decimal(BIG)]


def test_no_annotation_rounds_nanoseconds():
    text = "2024-01-01T00:00:00.123456789"
    for wrap in (*RECORDS[:-2], lambda it, value: (tuple[it | int, str], (value, ""))):
        annotation, value = wrap(datetime, datetime(2024, 1, 1))
        plain = as_it_travels(value)
        plain = [text, ""] if isinstance(plain, list) else plain | {next(iter(plain)): text}
        for (taken,), _ in every_reading(annotation, plain):
            assert b" 789 " in encode(taken), annotation


@pytest.mark.parametrize("cls", [Ordinary, Named, Fraction, re.Pattern[str], abc.Callable[[], int], type[int], range])
def test_what_cannot_arrive_is_refused_with_a_mend(cls):
    for annotation in (cls, list[cls], cls | None, RECORDS[0](cls, None)[0]):
        assert "Make it a dataclass" in obstacle(annotation, sent=False)
    assert not obstacle(cls | int, sent=False)
    assert not obstacle(dataclasses.make_dataclass("Unused", [("it", cls, None)]), sent=False)


def test_options_are_made_as_packets_are():
    for seed in range(ROUNDS // 4):
        annotation, value = generated(seed, (int, 7))
        assert option_as(annotation, as_it_travels(value), from_text=seed % 2) == value, annotation
    for annotation in (float, float | str):
        for from_text in (False, True):
            with pytest.raises(ValueError, match="rounded"):
                option_as(annotation, BIG, from_text)
