import collections
import dataclasses
import enum
import math
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy
import pandas
import pytest
from google.protobuf import duration_pb2, timestamp_pb2, type_pb2, wrappers_pb2
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.data.codec.packets import Unencodable, decode, encode, encoder_for, join, split

ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-3, minutes=-30)), ZoneInfo("Europe/Berlin")])
KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.times(timezones=st.sampled_from([None, UTC])).map(lambda time: time.replace(fold=0)),
    st.datetimes(timezones=ZONES).map(lambda moment: moment.replace(fold=0)),
    st.timedeltas(),
    st.uuids(),
)
VALUES = st.recursive(
    KEYS | st.floats() | st.complex_numbers(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text() | KEYS | st.tuples(KEYS), inner, max_size=4),
    max_leaves=8,
)


def sent(value):
    """What arrives, encoded as the runner does it."""
    try:
        return decode(encoder_for(type(value))(value))
    except Exception:
        return decode(encode(value))


@dataclasses.dataclass
class Inner:
    _value: float
    kind: ClassVar[str] = "no field"


@dataclasses.dataclass(slots=True)
class Outer:
    value: int
    inner: Inner


class Struct(msgspec.Struct):
    value: int
    inner: Inner


class Tuple(NamedTuple):
    value: int
    inner: Inner


@given(VALUES)
def test_every_value_arrives_as_it_was(value):
    assert repr(sent(value)) == repr(value)
    assert repr(decode(encode({"field": value}))) == repr({"field": value})


@given(VALUES, VALUES, st.sampled_from([Outer, Struct, Tuple]))
def test_a_record_keeps_its_values_whatever_its_annotations_say(first, second, cls):
    assert repr(sent(cls(first, Inner(second)))) == repr({"value": first, "inner": {"_value": second}})
    assert repr(sent(cls(first, second))) == repr({"value": first, "inner": second})


@pytest.mark.parametrize("width", [2, 20])
def test_a_dataclass_sends_its_fields_and_no_other_attribute(width):
    fields = {f"_field{number}": Decimal(number) for number in range(width)}
    record = dataclasses.make_dataclass("Wide", list(fields))(**fields)
    assert sent(record) == fields
    record.cached = object()
    assert sent(record) == fields


@pytest.mark.parametrize("count", [0, 15, 16, 2**16 - 1, 2**16])
def test_split_undoes_join(count):
    packets = [encode(number) for number in range(count)]
    assert split(b"".join(join(packets))) == packets


class Colour(enum.Enum):
    RED = "red"
    DAY = date(2024, 1, 1)


class Level(enum.IntEnum):
    HIGH = 3


class Renamed(msgspec.Struct, rename="camel", tag=True, omit_defaults=True):
    top_speed: int = 1
    unset: Any = msgspec.UNSET


class Listed(msgspec.Struct, array_like=True):
    x: int


def reordered():
    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        ([Colour.RED, Colour.DAY, Level.HIGH, {Level.HIGH: 1}], ["red", date(2024, 1, 1), 3, {3: 1}]),
        ([(1, 2), {3, 1, 2}, frozenset({1, "a"}), collections.deque([1])], [[1, 2], [1, 2, 3], ["a", 1], [1]]),
        ([reordered(), collections.Counter("aa")], [{"b": 2, "a": 1}, {"a": 2}]),
        ([bytearray(b"a"), numpy.arange(4, dtype="u1").data[::2]], [b"a", b"\0\2"]),
        ([numpy.float32(0.5), numpy.float64(1), numpy.uint64(2**64 - 1)], [0.5, 1.0, 2**64 - 1]),
        ([numpy.bool_(True), numpy.str_("a"), numpy.bytes_(b"a")], [True, "a", b"a"]),
        ([numpy.datetime64("2024-05-17"), numpy.datetime64("NaT", "ns")], [date(2024, 5, 17), None]),
        (numpy.datetime64("2024-05-17T01:00", "ns"), datetime(2024, 5, 17, 1)),
        ([numpy.array(["a", "b"]), numpy.ma.array([1, 2], mask=[0, 1])], [["a", "b"], [1, None]]),
        ([pandas.NA, pandas.NaT, pandas.Timedelta("1s")], [None, None, timedelta(seconds=1)]),
        (pandas.Timestamp("2024-05-17", tz="Asia/Tokyo"), datetime(2024, 5, 17, tzinfo=ZoneInfo("Asia/Tokyo"))),
        (Renamed(), {"type": "Renamed", "topSpeed": 1}),
        (Listed(1), {"x": 1}),
        ([wrappers_pb2.Int64Value(), duration_pb2.Duration(nanos=-1000)], [0, timedelta(microseconds=-1)]),
        (timestamp_pb2.Timestamp(seconds=60), datetime(1970, 1, 1, 0, 1, tzinfo=UTC)),
        (
            type_pb2.EnumValue(name="a", options=[{"name": "b"}]),
            {"name": "a", "number": 0, "options": [{"name": "b", "value": None}]},
        ),
    ],
)
def test_other_types_arrive_as_plain_values(value, plain):
    assert repr(sent(value)) == repr(plain)


def test_the_repeated_hour_of_a_zone_keeps_its_side():
    for fold in (0, 1):
        moment = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=fold)
        assert repr(sent(moment)) == repr(moment)


def test_nanoseconds_survive_being_passed_on():
    text = "2024-05-17T08:30:00.123456789"
    assert sent(sent(pandas.Timestamp(text, tz="UTC"))).isoformat() == f"{text}+00:00"
    assert sent(sent(numpy.datetime64(text))).isoformat() == text
    assert sent(sent(pandas.Timedelta(-1001))).nanoseconds == 999


ARRAYS = [
    numpy.arange(24, dtype="u1").reshape(2, 3, 4),
    numpy.arange(6, dtype=">i4").reshape(2, 3).T,
    numpy.array([1.5, math.inf], "f2"),
    numpy.array([True, False]),
    numpy.array([1 + 2j]),
    numpy.array(5),
    numpy.zeros((0, 3)),
    numpy.array(["2024-05-17T08:30", "NaT"], "M8[s]"),
    numpy.array(["2024-05"], "M8[M]"),
    numpy.array([90], "m8[ms]"),
]


@pytest.mark.parametrize("array", ARRAYS)
def test_an_array_arrives_writable_and_with_memory_of_its_own(array):
    frame = bytearray(encode({"array": array}))
    arrived = decode(frame)["array"]
    frame[:] = bytes(len(frame))
    numpy.testing.assert_array_equal(arrived, array, strict=True)
    assert arrived.flags.writeable and arrived.flags.aligned


@pytest.mark.parametrize("array", ARRAYS)
def test_without_numpy_an_array_arrives_as_lists(array, monkeypatch):
    monkeypatch.setattr("broker_runtime.data.arrays.has_numpy", lambda: False)
    assert repr(sent(array)) == repr(array.tolist())


def cyclic():
    packet = {"self": []}
    packet["self"].append(packet)
    return packet


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [1, Inner(object())]}, r'The field "a\[1\]._value" has the type object'),
        (print, "The packet has the type builtin_function_or_method"),
        ({"table": pandas.DataFrame()}, r'The field "table" has the type pandas\..*DataFrame'),
        ({"text": "\ud800"}, 'The field "text" has the type str: .*surrogate'),
        ({"x": numpy.longdouble(1)}, 'The field "x" has the type numpy.longdouble'),
        ({Tuple(1, 2): 1, "x": object()}, 'The field "x"'),
        ({(1, Renamed): 1}, "has the type"),
        (cyclic(), "contains itself"),
    ],
)
def test_what_cannot_travel_is_named(value, message):
    with pytest.raises(Unencodable, match=message):
        encode(value)


@dataclasses.dataclass(frozen=True)
class Key:
    x: int


def test_a_record_as_a_map_key_arrives_as_a_tuple():
    assert sent({Key(1): 1, Tuple(1, Decimal(2)): 2, frozenset({3}): 3}) == {(1,): 1, (1, Decimal(2)): 2, (3,): 3}


def test_the_codec_and_the_rpc_handler_load_no_heavy_library():
    code = """
import sys
from broker_runtime.data.codec import batches, columns, keys, packets
from broker_runtime.engine.rpc.service import handler
handler(b"", None)
packets.Reader(dict).rows(packets.encode([{"a": {1}}]))
print({"numpy", "pandas", "pyarrow", "google.protobuf"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
