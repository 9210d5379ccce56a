import math
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from broker_runtime.api.types import Type
from broker_runtime.builtin.sinks.parquet import ParquetSink
from broker_runtime.data.schema.annotations import type_of
from broker_runtime.mapping import source_table
from composer.testing.conformance import SinkConformance
from tests.broker_runtime.builtin.sinks.support import start_sink, store


class TestConformance(SinkConformance):
    plugin = ParquetSink

    def settings(self):
        return {"path": str(self.folder / "out")}

    def published(self):
        out = self.folder / "out"
        return pq.read_table(out).to_pylist() if out.exists() else []


@pytest.fixture
def at(tmp_path):
    return {"path": str(tmp_path / "out.parquet")}


def rows(at):
    return pq.read_table(at["path"]).to_pylist()


def test_values_are_kept(at, tmp_path):
    packet = {
        "big": 2**53 + 1,
        "huge": 2**70,
        "price": Decimal("1234567890123456789012345678.0123456789"),
        "at": datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=2))),
        "day": date(2024, 1, 1),
        "clock": time(1, 2),
        "span": timedelta(1),
        "blob": b"\xff",
        "ratio": math.inf,
        "nested": {"items": [{"n": 1}, None], "none": None},
    }
    assert store("parquet", at, [packet]) == []
    assert rows(at) == [packet]
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"]


def test_the_schema_widens_with_later_packets(at):
    batches = (
        [{"n": 1, "note": None, "price": Decimal("1.5"), "inner": {"a": 1}, "list": []}],
        [{"n": 1.5, "note": "x", "price": Decimal("100.125"), "inner": {"b": "y"}, "list": [1], "new": True}],
    )
    assert store("parquet", at, *batches) == []
    assert rows(at) == [
        batches[0][0] | {"inner": {"a": 1, "b": None}, "new": None},
        batches[1][0] | {"inner": {"a": None, "b": "y"}},
    ]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (2**53 + 1, 0.5),
        (0.5, 2**53 + 1),
        (1, "1"),
        (1, True),
        ("a", b"a"),
        (Decimal("0.1"), 0.5),
        ([date(2024, 1, 1)], [datetime(2024, 1, 1, 5)]),
        (datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)),
        (Decimal(1), Decimal("NaN")),
        (Decimal(10**70), Decimal("0.0000001")),
    ],
    ids=str,
)
def test_a_value_that_would_change_a_value_is_set_aside(at, first, second):
    rejected = store("parquet", at, [{"v": first}, {"v": second}])
    assert len(rejected) == 1 and rejected[0].payload["v"] is second
    assert rows(at) == [{"v": first}]


def test_more_decimal_places_never_overflow(at):
    packets = [{"v": Decimal(10**37)}, {"v": Decimal("0.001")}]
    assert store("parquet", at, packets[:1], packets[1:]) == []
    assert rows(at) == packets


def test_arrays_and_declared_maps(at):
    takes = source_table({"n": Type("int"), "v": Type("array"), "m": Type("map", key=Type("str"), item=Type("int"))})
    with closing(start_sink("parquet", at, takes=takes)) as sink:
        assert sink.write_columns({"n": np.arange(2, dtype="i4"), "v": np.eye(2), "m": [{"a": 1}, {}]}) == []
        sink.publish(sink.stage())
    assert rows(at) == [{"n": 0, "v": [1, 0], "m": [("a", 1)]}, {"n": 1, "v": [0, 1], "m": []}]


def test_an_empty_result_has_the_declared_columns(at):
    store("parquet", at, takes=source_table({"n": Type("int")}))
    assert pq.read_table(at["path"]).schema.names == ["n"]
    store("parquet", at, run_id="untyped")
    assert rows(at) == []


def test_nulls_and_empty_records_may_be_anywhere(at):
    packets = [{"items": [{"sku": "a", "note": None}, {"sku": "b", "note": None}], "gaps": [None, None], "meta": {}}]
    packets.append({"items": [], "gaps": None, "meta": {}})
    assert store("parquet", at, packets) == []
    assert pq.read_table(at["path"]).to_pylist(maps_as_pydicts="strict") == packets
    assert store("parquet", at | {"mode": "append"}, [{"meta": {"a": 1}, "gaps": [1]}], run_id="next") == []
    assert [dict(row["meta"]).get("a") for row in rows(at)] == [None, None, 1]


@pytest.mark.parametrize(
    ("later", "type_"),
    [(np.ones(3, "f4"), pa.list_(pa.float32(), 3)), (None, pa.list_(pa.float32())), ([0.1], pa.list_(pa.float64()))],
    ids=["alike", "none", "finer"],
)
def test_an_embedding_is_float32(at, later, type_):
    first = np.full(3, 0.1, "f4")
    assert store("parquet", at, [{"v": first}], [{"v": later}]) == []
    assert pq.read_schema(at["path"]).types == [type_]
    assert [row["v"] for row in rows(at)] == [first.tolist(), later if later is None else list(later)]


def test_declared_columns_have_their_types_though_all_values_are_null(at):
    declared = {
        "n": (Type("int", bits=16), pa.field("n", pa.int16(), False)),
        "day": (Type("date", True), pa.field("day", pa.date32())),
        "price": (Type("decimal", True, precision=10, scale=2), pa.field("price", pa.decimal128(10, 2))),
        "at": (Type("datetime", True, zone="UTC"), pa.field("at", pa.timestamp("us", "UTC"))),
        "x": (replace(type_of(np.float32), nullable=True), pa.field("x", pa.float32())),
    }
    with closing(start_sink("parquet", at)) as sink:
        sink.declare(source_table({name: type_ for name, (type_, _) in declared.items()}))
        [zero_date] = sink.write([{"n": 1, "day": "0000-00-00"}, {"n": 2}])
        sink.publish(sink.stage())
    assert zero_date.cause.startswith("day: the column holds date32")
    assert pq.read_schema(at["path"]) == pa.schema([field for _, field in declared.values()])


VALUES = [None, 1, 2**53 + 1, 2**70, 0.5, "01234", Decimal("1.5"), Decimal("0.125"), {}, {"a": 1}, [], [0.5], {1: "a"}]
VALUES += [np.ones(2, "f4"), np.ones(3, "f4"), date(2024, 1, 1)]


@given(st.lists(st.sampled_from(range(len(VALUES))), min_size=2, max_size=5))
def test_the_result_does_not_depend_on_how_packets_are_batched(tmp_path_factory, choices):
    at = {"path": str(tmp_path_factory.mktemp("batched") / "out.parquet")}
    packets, results = [{"n": n, "v": VALUES[choice]} for n, choice in enumerate(choices)], []
    for batches in [packets], [[packet] for packet in packets]:
        rejected = [each.payload["n"] for each in store("parquet", at, *batches)]
        results.append((rejected, pq.read_schema(at["path"]).types, rows(at)))
    assert results[0] == results[1]
