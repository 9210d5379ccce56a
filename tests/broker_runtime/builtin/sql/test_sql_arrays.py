"""Columns stay columns between PostgreSQL and files, with the values that rows would have."""

from contextlib import closing
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.builtin.sql import pages
from broker_runtime.data.codec.columns import to_rows
from broker_runtime.data.codec.loads import has_arrow
from tests.broker_runtime.builtin.sinks.support import make, start_sink, store
from tests.broker_runtime.builtin.sql.column_types import POSTGRESQL
from tests.broker_runtime.builtin.sql.support import SECRET, copy, into, new_run, rows, write_solution
from tests.broker_runtime.builtin.sql.test_sql_copies import random_table, randomly

ROW_BY_ROW = ("oid", "timetz", "interval", "interval(0)")
PACKED = [declared for declared in POSTGRESQL if not declared.endswith("]") and declared not in ROW_BY_ROW]


def read(source, form="arrow", position=None):
    with closing(make("broker", "sql", source, form=form)) as broker:
        return list(broker.read(position))


def ids_in(chunks):
    return [row["id"] for chunk in chunks if chunk.packets for row in to_rows(chunk.packets)]


def test_a_table_gives_the_same_parquet_file_by_columns_as_by_rows(postgresql, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "FIRST_ROWS", 1)
    monkeypatch.setattr(pages, "PAGE_BYTES", 1)

    @randomly(2)
    @given(data=st.data())
    def check(types, data):
        table, _ = random_table(data, "postgresql", postgresql, types, sparse=True)
        source, results = {"url": postgresql.url, "table": table, "key": "id"}, []
        for form in "arrow", "stored":
            path = tmp_path / f"{form}.parquet"
            rejected = copy(source, {"path": str(path)}, form, sink="parquet")
            assert all(f"c{each.payload['id'] % len(types)}" in each.cause for each in rejected)
            results.append((pq.read_schema(path), repr(pq.read_table(path).to_pylist())))
        assert results[0] == results[1]
        assert any(has_arrow(chunk.packets) for chunk in read(source) if chunk.packets)

    for start in range(0, len(PACKED), 12):
        check(types=PACKED[start : start + 12])


def test_values_that_look_like_the_marks_for_null_and_between_stay_values(postgresql):
    source = into(postgresql, "id int, text text, small smallint")
    for values in (
        "(1, chr(30), 1), (2, NULL, 1)",
        "(1, chr(31), 1)",
        "(1, '', -32768), (2, '', NULL)",
        "(1, chr(30), 1)",
    ):
        postgresql.run(f"TRUNCATE {source['table']}", f"INSERT INTO {source['table']} VALUES {values}")
        assert [row for chunk in read(source) for row in to_rows(chunk.packets)] == rows(postgresql, source["table"])


def test_pages_show_one_moment_and_each_can_be_resumed(postgresql):
    source = into(postgresql, "id int PRIMARY KEY, name text")
    postgresql.run(f"INSERT INTO {source['table']} SELECT n, 'name' FROM generate_series(1, 30000) AS n")
    with closing(make("broker", "sql", source, form="arrow")) as broker:
        chunks = broker.read(None)
        first = [next(chunks), next(chunks)]
        postgresql.run(f"UPDATE {source['table']} SET name = 'moved' WHERE mod(id, 100) = 0")
        assert ids_in([*first, *chunks]) == list(range(1, 30001))
    for keyed in source | {"key": "id"}, source | {"key": "id", "incremental": True}:
        chunks = read(keyed)
        assert ids_in(chunks) == list(range(1, 30001)) and has_arrow(chunks[2].packets)
        assert ids_in(read(keyed, position=chunks[2].position)) == ids_in(chunks[3:])


@pytest.mark.parametrize("name", ["postgresql", "mariadb"])
def test_parquet_has_the_tables_types_and_lacks_only_the_row_that_it_cannot_hold(request, project, name):
    server, odd = request.getfixturevalue(name), "infinity" if name == "postgresql" else "0000-00-00"
    source = into(server, "id int PRIMARY KEY, day date, weight decimal(6,2)")
    server.run(f"INSERT INTO {source['table']} VALUES (1, '{odd}', NULL), (2, '2024-01-02', NULL)")
    write_solution(
        project, {"a": {"broker": "sql", **source}, "b": {"sink": "parquet", "path": "out.parquet"}}, ["a -> b"]
    )
    project.compose("run", "solution.json", expect=3, env=SECRET)
    table = pq.read_table(project.root / "out.parquet")
    assert table.to_pylist() == [{"id": 2, "day": date(2024, 1, 2), "weight": None}]
    assert table.schema.types == [pa.int32(), pa.date32(), pa.decimal128(6, 2)]
    [letter] = project.jsonl("dead-letters/b.jsonl")
    assert letter["payload"]["day"] == odd and letter["cause"].startswith("day")


def test_single_precision_stays_single_in_parquet_also_from_a_query(postgresql, tmp_path):
    source = {"url": postgresql.url, "query": "SELECT 0.1::real AS x, ARRAY[0.1]::real[] AS xs"}
    assert copy(source, {"path": str(tmp_path / "out.parquet")}, "arrow", sink="parquet") == []
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["x"][0] == table["xs"][0][0] == pa.scalar(0.1, pa.float32())


def write_arrays(sink, **columns):
    arrays = {name: pa.array([values[0], *values])[1:] for name, values in columns.items()}
    rejected = sink.write_columns(arrays)
    return sink.write(to_rows(arrays)) if rejected is None else rejected


def test_arrays_are_stored_and_judged_as_their_values_would_be(postgresql):
    definitions = "id smallint PRIMARY KEY, n bigint, x float8, s text, day date, at timestamp"
    good = {
        "id": [1, 2, 3], "n": [-(2**63), None, 0], "x": [None, -0.0, 0.1], "s": ["", None, "é\\\n"],
        "day": ["0001-01-01", "2024-02-29", None], "at": [None, "1969-12-31 23:59:59.000001", "2024-01-02T03:04"],
    }  # fmt: skip
    odd = [
        {"id": [4, 1]}, {"id": [5, 2**15]}, {"id": [6, 7], "s": ["a", "\0"]}, {"id": [8], "x": [2**53 + 1]},
        {"id": [9], "day": ["0000-01-01"]}, {"id": [10], "at": ["2024-01-02 03:04:05.1234567"]},
        {"id": [11], "at": ["2024-01-02 03:04:05+01:00"]}, {"id": [12], "other": [1]},
    ]  # fmt: skip
    as_arrays, as_values = into(postgresql, definitions), into(postgresql, definitions)
    with closing(start_sink("sql", as_arrays)) as sink:
        assert sink.target.fit_arrays({name: pa.array(values) for name, values in good.items()})
        rejected = [each for columns in (good, *odd) for each in write_arrays(sink, **columns)]
        sink.publish(sink.stage())
    expected = store("sql", as_values, *map(to_rows, (good, *odd)))
    assert [each.payload for each in rejected] == [each.payload for each in expected] and len(expected) == 7
    assert repr(rows(postgresql, as_arrays["table"])) == repr(rows(postgresql, as_values["table"]))
    assert rows(postgresql, as_arrays["table"])[1]["at"] == datetime(1969, 12, 31, 23, 59, 59, 1)


def test_logged_arrays_are_redone_into_a_column_that_was_widened_since(postgresql):
    target, run = into(postgresql), new_run()
    with closing(start_sink("sql", target, **run)) as sink:
        for number, size in enumerate([1, 2, 2.5]):
            assert write_arrays(sink, id=[number], size=[size]) == []
        receipt = sink.stage()
    with closing(start_sink("sql", target, receipt, **run)) as sink:
        sink.publish(receipt)
    assert [row["size"] for row in rows(postgresql, target["table"])] == [1, 2, 2.5]


def test_a_large_csv_file_arrives_whole(project, postgresql):
    lines = [f'{number},"name, {number}",{number / 7!r}\n' for number in range(90_000)]
    lines[70_000] = "x,late,1.5\n"
    project.write("in.csv", "id,name,weight\n" + "".join(lines))
    target = into(postgresql)
    write_solution(project, {"a": {"broker": "csv", "path": "in.csv"}, "b": {"sink": "sql", **target}}, ["a -> b"])
    project.compose("run", "solution.json", expect=3, env=SECRET)
    assert postgresql.run(f"SELECT * FROM {target['table']} ORDER BY id") == [
        (number, f"name, {number}", number / 7) for number in range(90_000) if number != 70_000
    ]
