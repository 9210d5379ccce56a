"""Between a database and Parquet a value keeps its meaning, or its row is set aside. pyarrow judges the files."""

import os
import re
import struct
from base64 import b64decode
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.broker_runtime.builtin.parquet.random_tables import random_table as random_arrow_table
from tests.broker_runtime.builtin.sql.column_types import BY_SERVER
from tests.broker_runtime.builtin.sql.support import copy, into
from tests.broker_runtime.builtin.sql.test_sql_copies import as_stored_rows, document, meaning, random_table, randomly

TABLES = 30 * int(os.environ.get("COPIES", 1))
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def is_same_in_parquet(found, value, declared):
    if value is None or found is None:
        return value is found
    if value == "[0:1]={1,2}":  # a list has no lower bound of its own
        return found == [1, 2]
    if isinstance(value, list):
        return len(found) == len(value) and all(map(is_same_in_parquet, found, value, [declared] * len(value)))
    if declared in ("json", "jsonb", "jsonb[]"):
        return document(found) == document(value)
    if declared.startswith(("real", "float")) and isinstance(found, float) and found == found:
        return struct.pack("f", found) == struct.pack("f", value)
    return found == value or meaning(found, value) == meaning(value, value)


@pytest.mark.parametrize(("name", "form"), [*((name, "native") for name in BY_SERVER), ("postgresql", "arrow")])
def test_from_a_database_to_parquet(request, tmp_path, name, form):
    server, every_type, counts = request.getfixturevalue(name), list(BY_SERVER[name]), [0, 0]

    @randomly(2)
    @given(data=st.data())
    def check(types, data):
        table, _ = random_table(data, name, server, types, sparse=True)
        path = tmp_path / f"{table}.parquet"
        rejected = copy({"url": server.url, "table": table}, {"path": str(path)}, form, sink="parquet")
        causes, sent = {each.payload["id"]: each.cause for each in rejected}, as_stored_rows(server, table)
        arrived = {row.pop("id"): list(row.values()) for row in pq.read_table(path).to_pylist()}
        assert sorted([*arrived, *causes]) == sorted(sent)
        for number, values in arrived.items():
            for found, value, declared in zip(values, sent[number], types, strict=True):
                assert is_same_in_parquet(found, value, declared if name != "sqlite" else ""), (declared, value, found)
        for number, cause in causes.items():
            assert f"c{number % len(types)}" in cause, (cause, sent[number])
        counts[0] += sum(any(value is not None for value in values) for values in arrived.values())
        counts[1] += len(causes)

    width = 3 if form == "arrow" else 30  # one array column has a whole table read row by row
    for start in range(0, len(every_type), width):
        check(types=every_type[start : start + width])
    assert counts[0] > counts[1] * (0.3 if name == "sqlite" else 5), "Most values arrive."


def nanoseconds_in(found):
    """Since 1970 or midnight, or as a length."""
    if isinstance(found, timedelta):
        return found // timedelta(microseconds=1) * 1000
    if isinstance(found, datetime | time):
        found = found.isoformat()
    if span := re.fullmatch(r"(-?)P(?:(\d+)D)?T?(?:([\d.]+)S)?|(-?)(\d+):(\d\d):([\d.]+)", found):
        days, seconds, hours, minutes, rest = (Decimal(span[group] or 0) for group in (2, 3, 5, 6, 7))
        whole = ((days * 24 + hours) * 60 + minutes) * 60 + seconds + rest
        return int(whole * 10**9) * (-1 if found[0] == "-" else 1)
    moment, fine = datetime.fromisoformat(found), re.search(r"\.\d{6}(\d+)", found)
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return nanoseconds_in(since) + int(fine[1].ljust(3, "0") if fine else 0)


def holds(found, scalar, in_json=False):
    """Whether what a database gives back says what the Arrow scalar does."""
    kind, types = scalar.type, pa.types
    if not scalar.is_valid:
        return found is None
    if types.is_dictionary(kind):
        return holds(found, scalar.value)
    if types.is_nested(kind):
        return holds_parts(document(found) if isinstance(found, str) else found, scalar, not isinstance(found, list))
    if kind == pa.json_():
        return (found if in_json else document(found)) == document(scalar.as_py())
    if types.is_date(kind):
        return str(found) == str(scalar.as_py())
    if types.is_temporal(kind):
        return nanoseconds_in(found) == scalar.value * NANOSECONDS[kind.unit]
    value = scalar.as_py()
    if types.is_floating(kind):
        return repr(pa.scalar(float(found)).cast(kind).as_py() + 0) == repr(value + 0)
    if isinstance(value, bytes) and isinstance(found, str):
        return b64decode(found) == value
    return str(found) == str(value) if isinstance(value, UUID) else meaning(found, value) == meaning(value, value)


def holds_parts(found, scalar, in_json):
    if pa.types.is_struct(scalar.type):
        parts = dict(scalar.items())
    elif pa.types.is_map(scalar.type):
        parts = {str(pair["key"].as_py()): pair["value"] for pair in scalar.values}
    else:
        found, parts = dict(enumerate(found)), dict(enumerate(scalar.values))
    return found.keys() == parts.keys() and all(holds(found[key], part, in_json=True) for key, part in parts.items())


def test_from_parquet_to_a_database(database, tmp_path):
    path, counts = tmp_path / "in.parquet", [0, 0]
    for seed in range(TABLES):
        table = random_arrow_table(seed, extremes=seed % 2).slice(0, 7)
        pq.write_table(table.add_column(0, "id", pa.array(range(len(table)), pa.int32())), path)
        target = into(database)
        causes = {
            each.payload["id"]: f"{each.where} {each.cause}"
            for each in copy({"path": str(path)}, target, broker="parquet")
        }
        arrived = as_stored_rows(database, target["table"])
        assert sorted([*arrived, *causes]) == list(range(len(table))), f"seed {seed}"
        for number, values in arrived.items():
            for found, column in zip(values, table.columns, strict=True):
                assert holds(found, column[number]), (seed, column.type, column[number], found)
        for cause in causes.values():
            assert re.search(r"\b(c\d|word)\b", cause), (seed, cause)
        counts[0] += len(arrived)
        counts[1] += len(causes)
    assert counts[0] > counts[1], "Most rows arrive."
