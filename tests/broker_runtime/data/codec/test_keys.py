import enum
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.data.codec.batches import batch_form
from broker_runtime.data.codec.columns import to_rows
from broker_runtime.data.codec.keys import Partitioner, field_values
from broker_runtime.data.codec.packets import decode, encode

KINDS = [
    st.integers(),
    st.integers(-3, 3),
    st.floats(),
    st.booleans(),
    st.text(),
    st.dates(),
    st.datetimes(),
    st.lists(st.integers()),
]


def replica_of(key, replicas=1000):
    shares, _ = Partitioner(("key",), replicas).rows([encode({"key": key})])
    return next(replica for replica, share in enumerate(shares) if share)


@given(
    keys=st.sampled_from(KINDS).flatmap(
        lambda kind: st.lists(kind, min_size=1) | st.lists(kind | st.none(), min_size=1)
    ),
    fields=st.sampled_from([("key",), ("key", "odd"), ("inner.key",)]),
)
def test_both_layouts_agree_and_keep_the_order(keys, fields):
    rows = [{"n": n, "key": key, "odd": n % 2, "inner": {"key": key}} for n, key in enumerate(keys * 2)]
    by_rows, _ = Partitioner(fields, 3).rows(list(map(encode, rows)))
    by_columns, _ = Partitioner(fields, 3).columns(batch_form(dict[str, numpy.ndarray]).from_rows(rows))
    numbers = [[decode(packet)["n"] for packet in share] for share in by_rows]
    assert numbers == [[row["n"] for row in to_rows(share)] for share in by_columns]
    assert numbers == [sorted(share) for share in numbers]
    assert sum(map(len, numbers)) == len(rows)


@pytest.mark.parametrize(
    "equal",
    [
        [1, 1.0, True, Decimal("1.00"), numpy.int8(1)],
        [0.0, -0.0],
        [float("nan"), Decimal("NaN")],
        [datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))],
        [datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=fold) for fold in (0, 1)],
        [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}],
        [(1, 2), [1, 2], numpy.array([1, 2])],
    ],
)
def test_equal_keys_go_together(equal):
    assert len(set(map(replica_of, equal))) == 1


class Colour(enum.Enum):
    RED = "red"


def test_a_column_of_enums_goes_where_its_values_go():
    shares, _ = Partitioner(("key",), 1000).columns({"key": [Colour.RED]})
    assert shares[replica_of("red")] == {"key": [Colour.RED]}


def test_the_hash_is_the_one_that_saved_state_was_split_by():
    assert [replica_of(key) for key in ("a", 7, 0.5, None, b"a", date(2024, 5, 17))] == [737, 334, 530, 388, 223, 56]


@pytest.mark.parametrize("keys", [range(0, 64000, 8), [f"sensor-{number}" for number in range(8000)]])
def test_similar_keys_spread_evenly(keys):
    shares, _ = Partitioner(("key",), 8).rows([encode({"key": key}) for key in keys])
    assert all(900 < len(share) < 1100 for share in shares)


@pytest.mark.parametrize("field", ["key", "a.b", 'say "x"'])
def test_a_packet_without_the_key_is_rejected(field):
    for odd in ({"a": 1}, 5):
        shares, [rejected] = Partitioner((field,), 1).rows([encode({field: None}), encode(odd)])
        assert shares == [[encode({field: None})]]
        assert rejected.payload == odd
        assert rejected.cause == f'The field "{field}" is missing, and the connection groups by it.'
    _, [rejected] = Partitioner((field,), 2).columns({"a": [1]})
    assert rejected.payload == {"a": 1}


def test_field_values():
    packets = [encode({"at": {"day": date.min}}), encode({"at": 1}), encode({1: 2})]
    assert field_values(packets, "at.day") == [date.min, None, None]
