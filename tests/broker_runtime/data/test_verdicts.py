"""A value and a type get one verdict, whichever way the value comes in, but for what that way's policy names."""

import dataclasses
import enum
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, NamedTuple
from uuid import UUID

import msgspec
import numpy
import pytest

from broker_runtime.api.plugin import Context
from broker_runtime.data.codec.packets import Reader, decode, encode
from broker_runtime.data.convert import CELL, LINK, REQUEST
from broker_runtime.data.schema.annotations import type_of
from broker_runtime.data.schema.nanoseconds import with_nanosecond
from broker_runtime.engine.plugins import load_plugin
from broker_runtime.engine.rpc.descriptors import Descriptors
from broker_runtime.engine.rpc.messages import read_packet, write_packet
from broker_runtime.errors import RunError
from broker_runtime.mapping import as_rows
from broker_runtime.serving.endpoint.payloads import Payloads
from broker_runtime.serving.endpoint.pending import Refusal
from composer.build.codegen.render import render
from composer.build.codegen.specification import DESCRIPTORS, Specification
from composer.testing import run_brick

REFUSED = "<refused>"
BIG = 2**53 + 1


class Sky(enum.Enum):
    CLEAR = "sun"


@dataclasses.dataclass
class Point:
    x: int
    label: str = ""


@dataclasses.dataclass
class Note:
    id: int
    text: str | None


class Case(NamedTuple):
    annotation: Any
    value: Any
    verdict: Any
    but: Any = None  # the test of a policy, and the verdict where that holds


def takes_text_for(kind):
    return lambda policy: policy.takes is None or str in policy.takes[kind]


def takes_any_cell(policy):
    return policy.takes is None


CASES = [
    Case(int, 5, 5),
    Case(int, 5.0, 5),
    Case(int, Decimal("5.00"), 5),
    Case(int, BIG, BIG),
    Case(int, 5.5, REFUSED),
    Case(int, 2.0**60, REFUSED),
    Case(int, None, REFUSED),
    Case(int, "five", REFUSED),
    Case(int | None, None, None),
    Case(int | None, 5.0, 5),
    Case(float, 5, 5.0),
    Case(float, Decimal("0.1234567890123456789012"), 0.12345678901234568),
    Case(float, 10**400, REFUSED),
    Case(float, True, REFUSED),
    Case(Decimal, 0.1, Decimal("0.1")),
    Case(Decimal, "19.90", Decimal("19.90")),
    Case(Decimal, "cheap", REFUSED),
    Case(bool, True, True),
    Case(bool, 2, REFUSED),
    Case(str, "NA", "NA"),
    Case(str, None, REFUSED),
    Case(bytes, b"\0\xff", b"\0\xff"),
    Case(date, "2024-05-17", date(2024, 5, 17)),
    Case(date, "17 May 2024", date(2024, 5, 17)),
    Case(date, "01/02/2024", REFUSED),
    Case(date, "2024-05-17T08:30:00", REFUSED),
    Case(datetime, "2024-05-17T08:30:00Z", datetime(2024, 5, 17, 8, 30, tzinfo=UTC)),
    Case(datetime, "2024-05-17", datetime(2024, 5, 17)),
    Case(datetime, 1_700_000_000, REFUSED),
    Case(time, "08:30", time(8, 30)),
    Case(timedelta, "0:01:30", timedelta(seconds=90)),
    Case(UUID, str(UUID(int=1)), UUID(int=1)),
    Case(UUID, "1", REFUSED),
    Case(Sky, "sun", Sky.CLEAR),
    Case(Sky, "fog", REFUSED),
    Case(list[int], [1, 2.0], [1, 2]),
    Case(list[int], [1, None], REFUSED),
    Case(list[float], [1, 2.5], [1.0, 2.5]),
    Case(list[float], [2.5, 10**400], REFUSED),
    Case(dict[str, int], {"a": 5.0}, {"a": 5}),
    Case(Point, {"x": 5.0, "more": 1}, Point(5)),
    Case(Point, {"label": "a"}, REFUSED),
    Case(list[Point], [{"x": 1}, {"x": 1.5}], REFUSED),
    Case(numpy.ndarray, [[1.5], 2.5], REFUSED),
    Case(float, BIG, REFUSED),
    Case(float, 2**60, 2.0**60),
    Case(float, 1e300, 1e300),
    Case(float | None, -BIG, REFUSED),
    Case(list[float], [0.5, BIG], REFUSED),
    Case(dict[str, float], {"a": BIG}, REFUSED),
    Case(numpy.float32, 1e39, REFUSED),
    Case(datetime, "2024-05-17T08:30:00.123456789", with_nanosecond(datetime(2024, 5, 17, 8, 30, 0, 123456), 789)),
    Case(time, "08:30:00.123456789", REFUSED),
    Case(Annotated[int, msgspec.Meta(ge=0)] | None, -1, REFUSED),
    Case(Annotated[int, msgspec.Meta(ge=0)] | None, 5.0, 5),
    Case(Annotated[int, msgspec.Meta(ge=0)] | None, None, None),
    Case(Annotated[int | None, msgspec.Meta(ge=0)], -1, REFUSED),
    Case(Annotated[int | None, msgspec.Meta(ge=0)], None, None),
    Case(int, "5", REFUSED, (takes_text_for("int"), 5)),
    Case(bytes, "AP8=", REFUSED, (takes_text_for("bytes"), b"\0\xff")),
    Case(Sky, "clear", REFUSED, (lambda policy: policy.names_members, Sky.CLEAR)),
    Case(dict[int, bool], {"7": True}, REFUSED, (lambda policy: policy.text_keys, {7: True})),
    Case(Note, {"id": 1}, REFUSED, (lambda policy: policy.absent_is_null, Note(1, None))),
    Case(numpy.ndarray, [1], numpy.array([1]), (lambda policy: policy.arrays_of_floats, numpy.array([1.0]))),
    Case(str, 5, REFUSED, (takes_any_cell, "5")),
    Case(bool, 1, REFUSED, (takes_any_cell, True)),
    Case(int, True, REFUSED, (takes_any_cell, 1)),
    Case(int | None, "NA", REFUSED, (takes_any_cell, None)),
    Case(list[int], 5, REFUSED, (takes_any_cell, [5])),
    Case(Point, {"X": 1}, REFUSED, (takes_any_cell, Point(1))),
    Case(Point, {"x": 1, "label": None}, REFUSED, (takes_any_cell, Point(1))),
]


def as_json(packet):
    return msgspec.json.Encoder(decimal_format="number").encode(packet)


def arriving(cls, packets):
    """What a brick that takes `cls` gets of the packets that one of the ways in has let through."""
    taken, _ = Reader(cls).rows(encode(packets))
    return taken[0].field if taken else REFUSED


def from_file(cls, packet, folder):
    (path := folder / "one.jsonl").write_bytes(as_json(packet))
    plugin = load_plugin("broker", "jsonl")
    try:
        with closing(plugin(plugin.SETTINGS(path=str(path)), Context("one", type_of(cls)))) as broker:
            return arriving(cls, [row for chunk in broker.read(None) for row in as_rows(chunk.packets)])
    except RunError as error:
        assert "has no such column" in str(error)
        return REFUSED


def from_link(cls, packet, folder):
    return arriving(cls, [packet])


def from_http(cls, packet, folder):
    try:
        return arriving(cls, [decode(Payloads(type_of(cls), {}).packet(as_json(packet)))])
    except Refusal as refusal:
        assert (refusal.status, refusal.field[:5]) == (422, "field")
        return REFUSED


def from_grpc(cls, packet, folder):
    generated = render(Specification("x", "processor", type_of(cls), type_of(cls), None))
    message = Descriptors(generated.files[DESCRIPTORS]).message_class(generated.operations[0].input_message_name)
    try:
        sent = write_packet(message(), type_of(cls), packet).SerializeToString()
        return arriving(cls, [read_packet(message.FromString(sent), type_of(cls))])
    except ValueError as error:
        assert str(error).startswith('The field "field')
        return REFUSED


def from_test_kit(cls, packet, folder):
    taken = []

    def process(packet: cls):
        taken.append(packet.field)

    letters = run_brick(process, [packet]).dead_letters
    assert len(taken) + len(letters) == 1
    return taken[0] if taken else REFUSED


WAYS = {from_file: CELL, from_link: LINK, from_http: REQUEST, from_grpc: LINK, from_test_kit: LINK}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.annotation}-{case.value!r:.30}")
def test_a_value_gets_one_verdict(case, tmp_path):
    cls = dataclasses.make_dataclass("Packet", [("field", case.annotation)])

    verdicts = {way.__name__: repr(way(cls, {"field": case.value}, tmp_path)) for way in WAYS}

    differs, other = case.but or (lambda policy: False, None)
    assert verdicts == {way.__name__: repr(other if differs(policy) else case.verdict) for way, policy in WAYS.items()}
