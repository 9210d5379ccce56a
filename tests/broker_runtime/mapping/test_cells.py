import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker_runtime.api.types import Type
from broker_runtime.data.convert import CELL, MISSING, Ambiguous, Notation, Unreadable, column_reader, converter
from broker_runtime.data.schema.nanoseconds import nanoseconds_of
from tests.broker_runtime.mapping.declaring import list_of, of, record

SKY = Type("enum", choices=(("LIGHT_RAIN", "drizzle"), ("NA", "none")))
SIGN = Type("enum", choices=(("UP", 1), ("FLAT", 0)))


def read(type_, value, **notation):
    values, errors, _ = column_reader(of(type_), Notation(**notation))([value])
    if errors:
        raise errors[0]
    return values[0]


@pytest.mark.parametrize(
    ("type_", "value", "expected"),
    [
        ("int", "9007199254740993", 2**53 + 1),
        ("int", "9007199254740993.0", 2**53 + 1),
        ("int", " +007 ", 7),
        ("int", "1,234,567", 1234567),
        ("int", "12,34,567", 1234567),
        ("int", "1e3", 1000),
        ("int", Decimal("12.00"), 12),
        ("int?", "NA", None),
        ("float", "1,5", 1.5),
        ("float", "1.234,5", 1234.5),
        ("float", "1\u202f234,5", 1234.5),
        ("float", "1'234.5", 1234.5),
        ("float", "(3.25)", -3.25),
        ("float", "3.25-", -3.25),
        ("float", "\u22121.5", -1.5),
        ("float", "\uff11\uff12\uff0e\uff15", 12.5),
        ("float", "-Infinity", -math.inf),
        ("float", 3, 3.0),
        ("decimal", "1234567890123456789012345678.0123456789", Decimal("1234567890123456789012345678.0123456789")),
        ("decimal", 0.1, Decimal("0.1")),
        ("bool", "TRUE", True),
        ("bool", "no", False),
        ("bool", 1, True),
        ("str", " NA ", " NA "),
        ("str?", "", ""),
        ("str", Decimal("0E-10"), "0.0000000000"),
        ("str", {"a": [1]}, '{"a":[1]}'),
        ("bytes", "AP8=", b"\0\xff"),
        ("bytes", memoryview(b"ab"), b"ab"),
        ("uuid", "0" * 31 + "1", UUID(int=1)),
        ("date", "2024/1/5", date(2024, 1, 5)),
        ("date", "20240105", date(2024, 1, 5)),
        ("date", "05.01.2024", date(2024, 1, 5)),
        ("date", "13/01/2024", date(2024, 1, 13)),
        ("date", "1/13/2024 0:00", date(2024, 1, 13)),
        ("date", "5-Jan-2024", date(2024, 1, 5)),
        ("date", "January 5th, 2024", date(2024, 1, 5)),
        ("datetime", "1/13/2024 12:05 AM", datetime(2024, 1, 13, 0, 5)),
        ("datetime", "Fri, 05 Jan 2024 10:30:00 GMT", datetime(2024, 1, 5, 10, 30, tzinfo=UTC)),
        ("datetime", "2024-01-05 10:30+02", datetime(2024, 1, 5, 10, 30, tzinfo=timezone(timedelta(hours=2)))),
        ("time", "1:30 pm", time(13, 30)),
        ("time", timedelta(hours=1), time(1)),
        ("duration", "-1 day, 23:00:00", timedelta(hours=-1)),
        ("duration", "-PT1M30.5S", timedelta(seconds=-90.5)),
        ("duration", "90", timedelta(seconds=90)),
        (SKY, "light rain", "drizzle"),
        (SKY, "NA", "none"),
        (SIGN, "1", 1),
        (list_of("int"), "(1, 2)", [1, 2]),
        (list_of("int"), "{1,2}", [1, 2]),
        (list_of("int"), "", []),
        (list_of("int"), 3, [3]),
        (list_of("str"), "['a, b', 'c']", ["a, b", "c"]),
        (list_of("decimal"), "[0.10000000000000000001]", [Decimal("0.10000000000000000001")]),
        ("array", "[[1, 2], [3, 4]]", [[1.0, 2.0], [3.0, 4.0]]),
        (record(max_temp="float"), '{"Max Temp": "2.5"}', {"max_temp": 2.5}),
        (record(price="decimal"), '{"price": 0.10000000000000000001}', {"price": Decimal("0.10000000000000000001")}),
        (Type("map", key=of("int"), item=of("bool")), {"1": "yes"}, {1: True}),
    ],
)
def test_reads(type_, value, expected):
    assert repr(read(type_, value)) == repr(expected)


@pytest.mark.parametrize(
    ("type_", "value", "cause"),
    [
        ("int", "1.5", '"1.5" is not a whole number.'),
        ("int", "1.0000000000000000001", "is not a whole number"),
        ("int", "1_000", "is not a number"),
        ("int", "1,2", "is not a whole number"),
        ("int", "1e999999", "more than 4000 digits"),
        ("int", "9" * 5000, "more than 4000 digits"),
        ("int", 2.0**60, "too large"),
        ("int", "", "The value is empty."),
        ("int", "null", 'The value is "null".'),
        (Type("int", proto="int32"), "2147483648", "does not fit in int32"),
        (Type("int", proto="uint64"), -1, "does not fit in uint64"),
        ("float", "9007199254740993", "would be rounded"),
        ("float", 2**53 + 1, "would be rounded"),
        ("float", "1e999", "out of the range"),
        ("float", "1e-999", "out of the range"),
        ("float", "0." + "0" * 400 + "1", "out of the range"),
        ("float", 10**400, "out of the range"),
        ("float", "$3", "is not a number"),
        ("float", True, "is not a number"),
        (Type("float", proto="float"), "1e39", "32-bit"),
        ("bool", "2", "neither true nor false"),
        ("str", None, "The value is null."),
        ("str", b"\xff", "is not UTF-8"),
        ("date", "2024-02-30", "is not a date"),
        ("date", "2024-01-05 10:00", "has a time of day"),
        ("date", "2024-W01", "is not a date"),
        ("datetime", "1700000000", '"unix" or "unix_ms"'),
        ("time", "10:00:00.1234567", "finer than a microsecond"),
        (SIGN, "-1", "is not one of UP, FLAT"),
        (list_of("float"), "1,5", "one number or several"),
        (record(lat="float"), {"lon": 1}, "In lat: The value is missing."),
    ],
)
def test_refuses(type_, value, cause):
    with pytest.raises(Unreadable) as error:
        read(type_, value)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("type_", "value", "setting", "choice", "expected"),
    [
        ("float", "1,234", "decimal", ",", 1.234),
        ("float", "1,234", "decimal", ".", 1234),
        ("date", "01/02/2024", "date_format", "%d/%m/%Y", date(2024, 2, 1)),
        ("datetime", "01/02/2024 10:30", "date_format", "%m/%d/%Y", datetime(2024, 1, 2, 10, 30)),
        ("date", "13/1/99", "date_format", "%d/%m/%y", date(1999, 1, 13)),
    ],
)
def test_an_ambiguous_value_names_the_setting_that_settles_it(type_, value, setting, choice, expected):
    with pytest.raises(Ambiguous, match=f'Set "{setting}"'):
        read(type_, value)
    assert read(type_, value, **{setting: choice}) == expected


def test_times_keep_their_nanoseconds():
    assert nanoseconds_of(read("datetime", "1970-01-01T00:00:01.123456789Z")) == 1_123_456_789
    assert nanoseconds_of(read("datetime", "1500.000001", date_format="unix_ms")) == 1_500_000_001
    assert nanoseconds_of(read("duration", "-PT0.000000007S")) == -7


@pytest.mark.parametrize(
    "text", ["0870", "+4930123456", "12E3", "-0", "1" * 25, "0.12345678901234567890123", "(3)", "1e999", "123 456"]
)
def test_untyped_text_stays_text_where_a_number_would_lose_something(text):
    assert read("any", text, all_text=True, holds="float") == text


NUMBER_LIKE = st.one_of(
    st.text("0123456789.,-+eE n", max_size=6),
    st.integers(-(2**70), 2**70).map(str),
    st.floats().map(repr),
    st.sampled_from(
        [
            "null",
            "NA",
            "1e-999",
            "0e0",
            "",
            "true",
            "[1]",
            "1]",
            '"1"',
            "2024-01-05",
            "2024-01-05T10:00:00Z",
            "-0",
            "1e5",
        ]
    ),
)


@settings(max_examples=600)
@given(
    st.lists(NUMBER_LIKE, max_size=3),
    st.sampled_from(["int", "int?", "float", "float?", "any", "date", "datetime", "str?", "decimal"]).map(of),
    st.builds(
        Notation,
        all_text=st.just(True),
        decimal=st.sampled_from(["", ".", ",", "?"]),
        holds=st.sampled_from(["int", "float"]),
    ),
)
def test_a_column_at_once_equals_its_values_one_by_one(cells, type_, notation):
    values, errors, _ = column_reader(type_, notation)(cells)
    for row, cell in enumerate(cells):
        try:
            expected = converter(type_, CELL, notation)(cell)
        except Unreadable:
            assert row in errors
        else:
            assert row not in errors
            assert (type(values[row]), values[row]) == (type(expected), expected) or expected != expected


ANYTHING = st.one_of(
    NUMBER_LIKE,
    st.text(),
    st.none(),
    st.floats(),
    st.decimals(allow_nan=False),
    st.just(Decimal("NaN")),
    st.binary(),
    st.datetimes(),
)
KINDS = ["bool", "int", "float", "str", "bytes", "decimal", "date", "time", "datetime", "duration", "uuid", "array"]


@settings(max_examples=200)
@given(st.one_of(ANYTHING, st.lists(ANYTHING, max_size=2), st.just(MISSING)), st.sampled_from(["", "unix", "%d/%m/%Y"]))
def test_any_value_is_either_read_or_refused(value, date_format):
    for type_ in (*map(of, KINDS), SKY, list_of("int"), record(a="int"), Type("map")):
        values, errors, _ = column_reader(type_, Notation(date_format=date_format))([value])
        assert (values[0] is None) == bool(errors)
