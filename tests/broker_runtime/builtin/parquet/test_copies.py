"""Parquet to Parquet changes no value and no type."""

import os
from contextlib import closing
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from broker_runtime.data.codec.columns import decode_columns, encode_columns, to_rows
from tests.broker_runtime.builtin.files.reading import chunks
from tests.broker_runtime.builtin.parquet.random_tables import random_table
from tests.broker_runtime.builtin.sinks.support import start_sink

TABLES = int(os.environ.get("COMPOSER_TEST_TABLES", "150"))


def copy(source, target, form):
    """As the engine does it, through a link's encoding. Returns what was set aside."""
    rejected = []
    with closing(start_sink("parquet", {"path": str(target)})) as sink:
        for chunk in chunks("parquet", source, form=form):
            rejected += chunk.rejected
            if chunk.type:
                sink.declare(chunk.type)
            if chunk.packets:
                columns = decode_columns(encode_columns(chunk.packets))
                rejected += sink.write_columns(columns) if form == "arrow" else sink.write(to_rows(columns))
        sink.publish(sink.stage())
    return rejected


def exactly(array):
    """Values in which NaN equals itself, -0.0 differs from 0.0, and a time is its count."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if pa.types.is_dictionary(array.type):
        return exactly(array.dictionary_decode())
    if pa.types.is_struct(array.type):
        rows = zip(*map(exactly, array.flatten()), strict=True)
        return [row if scalar.is_valid else None for scalar, row in zip(array, rows, strict=True)]
    if pa.types.is_nested(array.type):
        return [exactly(scalar.values) if scalar.is_valid else None for scalar in array]
    if pa.types.is_temporal(array.type):
        return [(scalar.value, str(array.type)) if scalar.is_valid else None for scalar in array]
    return list(map(repr, array.to_pylist()))


@pytest.mark.parametrize("form", ["arrow", "values"])
def test_random_nested_tables_arrive_unchanged(tmp_path, form):
    source, target = tmp_path / "in.parquet", tmp_path / "out.parquet"
    for seed in range(TABLES):
        pq.write_table(random_table(seed, extremes=form == "arrow"), source, row_group_size=16)
        before = pq.read_table(source)
        assert copy(source, target, form) == [], f"seed {seed}"
        after = pq.read_table(target)
        assert list(map(exactly, after.columns)) == list(map(exactly, before.columns)), f"seed {seed}"
        assert form == "values" or after.schema == before.schema, f"seed {seed}"


@pytest.mark.parametrize(
    "odd",
    [
        pa.array([0, 2**31 - 1, 0], pa.date32()),
        pa.array([0, 2**62, 0], pa.timestamp("us")),
        pa.array([b"a", b"\xff", b"a"]).view(pa.string()),
        pa.array([[], [("a", 1), ("a", 2)], []], pa.map_(pa.string(), pa.int8())),
    ],
    ids=lambda odd: str(odd.type),
)
def test_a_value_that_python_cannot_hold_costs_its_row_alone(tmp_path, odd):
    pq.write_table(pa.table({"n": [1, 2, 3], "odd": odd}), tmp_path / "in.parquet")
    [rejected] = copy(tmp_path / "in.parquet", tmp_path / "out.parquet", "values")
    assert (rejected.where, rejected.cause[:3], rejected.payload["n"]) == ("in.parquet, row 2", "odd", 2)
    assert pq.read_table(tmp_path / "out.parquet")["n"].to_pylist() == [1, 3]


def test_files_with_other_columns_and_layouts_make_one_table(tmp_path):
    (tmp_path / "in").mkdir()
    first = {"n": pa.array([1], pa.int8()), "word": pa.array(["a"]).dictionary_encode(), "v": pa.array([[None]])}
    second = {"n": [2**40], "word": pa.array(["b"], pa.string_view()), "v": [[1.5]], "new": [True]}
    for name, columns in ("a", first), ("b", second):
        pq.write_table(pa.table(columns), tmp_path / f"in/{name}.parquet")
    assert copy(tmp_path / "in", tmp_path / "out.parquet", "arrow") == []
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [
        {"n": 1, "word": "a", "v": [None], "new": None},
        {"n": 2**40, "word": "b", "v": [1.5], "new": True},
    ]


def test_a_run_copies_what_python_cannot_hold(project):
    table = next(each for seed in count() if len(each := random_table(seed, extremes=True)) > 9)
    table = table.append_column("far", pa.array([2**31 - 1] * len(table), pa.date32()))
    pq.write_table(table, project.root / "in.parquet")
    components = {"a": {"broker": "parquet", "path": "in.parquet"}, "b": {"sink": "parquet", "path": "out.parquet"}}
    project.solution(components, ["a -> b"])
    project.compose("run", "solution.json")
    before, after = (pq.read_table(project.root / f"{name}.parquet") for name in ("in", "out"))
    assert len(after) and after.schema == before.schema
    assert list(map(exactly, after.columns)) == list(map(exactly, before.columns))
