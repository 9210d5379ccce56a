"""A copy changes no value. Across systems a value keeps its meaning, or its row is set aside."""

import json
import math
import os
import random
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import permutations
from uuid import UUID

import msgspec
import numpy
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from broker_runtime.api.types import Type
from broker_runtime.mapping import as_rows, source_table
from tests.broker_runtime.builtin.sinks.support import make, read_all, store
from tests.broker_runtime.builtin.sql.column_types import BY_SERVER, POSTGRESQL_TYPES
from tests.broker_runtime.builtin.sql.support import SECRET, copy, into, new_run, rows, run_copy

AS_STORED = {
    "postgresql": "{0}::text",
    "mysql": "hex(cast({0} AS binary))",
    "mariadb": "hex({0}), hex(concat({0}))",
    "sqlite": "typeof({0}), {0}",
}


def randomly(examples):
    """For a longer search, set COPIES to a factor."""
    return settings(
        max_examples=examples * int(os.environ.get("COPIES", 1)), deadline=None, derandomize=True,
        phases=[Phase.generate], suppress_health_check=list(HealthCheck),
    )  # fmt: skip


def random_table(data, name, server, types, sparse):
    """In a sparse one each row has one value, so that no value's fate hides another's."""
    if name == "postgresql":
        server.run(POSTGRESQL_TYPES)
    definitions = "id int PRIMARY KEY, " + ", ".join(f"c{place} {each}" for place, each in enumerate(types))
    table = server.new_table(definitions)
    values = [[data.draw(BY_SERVER[name][each] | st.just("NULL")) for each in types] for _ in range(3 if sparse else 8)]
    if sparse:
        places = range(len(types))
        values = [[row[at] if at == only else "NULL" for at in places] for row in values for only in places]
    listed = ", ".join(f"({number}, {', '.join(map(str, row))})" for number, row in enumerate(values))
    server.run(f"INSERT INTO {table} VALUES {listed}")
    return table, definitions


def stored(name, server, table, types):
    def shown(place, declared):
        is_float = name in ("mysql", "mariadb") and declared.startswith(("float", "double"))
        return f"c{place} + 0e0" if is_float else AS_STORED[name].format(f"c{place}")

    return server.run(f"SELECT {', '.join(map(shown, range(len(types)), types))} FROM {table} ORDER BY id")


def declared_types(server, table):
    with server.connect() as database:
        return [(column.name, column.declared) for column in database.source_columns(table)][1:]


@pytest.mark.parametrize("name", BY_SERVER)
def test_a_copy_within_one_system_changes_no_value(request, name):
    server, every_type = request.getfixturevalue(name), list(BY_SERVER[name])

    @randomly(3)
    @given(data=st.data())
    def check(types, data):
        table, definitions = random_table(data, name, server, types, sparse=False)
        targets = into(server, definitions), into(server), into(server, mode="upsert", key="id")
        for target in targets:
            assert copy({"url": server.url, "table": table}, target) == []
            assert stored(name, server, target["table"], types) == stored(name, server, table, types)
            assert declared_types(server, target["table"]) == declared_types(server, table)

    for start in range(0, len(every_type), 30):
        check(types=every_type[start : start + 30])


def meaning(value, of):
    """What `value` says, read as a value of the kind that the source `of` has."""
    if of is None or value is None:
        return value
    if isinstance(of, datetime):
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        return moment.replace(tzinfo=UTC) if of.tzinfo and not moment.tzinfo else moment
    if isinstance(of, date | time) and isinstance(value, str):
        return type(of).fromisoformat(value)
    if isinstance(of, time) and isinstance(value, timedelta):
        return (datetime.min + value).time()
    if isinstance(of, timedelta | str) and isinstance(value, timedelta | str) and type(of) is not type(value):
        return of if as_span(of) == as_span(value) else value
    if isinstance(of, bool | int | float | Decimal) and not isinstance(value, bytes):
        number = Decimal(str(value + 0 if isinstance(value, bool) else value))
        return "not a number" if number.is_nan() else number
    return str(value) if isinstance(of, UUID) else value


def as_span(value):
    if isinstance(value, timedelta):
        return value
    if "P" in value:
        return msgspec.convert(value, timedelta)
    if days := re.fullmatch(r"(-?\d+) days? ?(.*)", value):
        return timedelta(int(days[1])) + as_span(days[2] or "0:0:0")
    hours, minutes, seconds = value.lstrip("-").split(":")
    span = timedelta(hours=int(hours), minutes=int(minutes), microseconds=int(Decimal(seconds) * 10**6))
    return -span if value[0] == "-" else span


def document(text):
    return json.loads(text, parse_float=Decimal)


def same_in_json(found, value, declared):
    if value is None:
        return found is None
    if isinstance(value, list):
        return len(found) == len(value) and all(map(same_in_json, found, value, [declared] * len(value)))
    if declared.startswith("json"):
        return found == document(value)
    if isinstance(value, bytes | timedelta):
        return isinstance(found, str)  # as Base64, or in ISO 8601
    return meaning(found, value) == meaning(value, value)


def is_same(found, value, declared):
    if value is None or found is None:
        return value is found
    if isinstance(value, list):
        return same_in_json(document(found), value, declared)
    if declared in ("json", "jsonb"):
        return document(found) == document(value)
    return found == value or meaning(found, value) == meaning(value, value)


def as_stored_rows(server, table):
    found = read_all("sql", {"url": server.url, "table": table}, form="native")
    return {row.pop("id"): list(row.values()) for row in found}


@pytest.mark.parametrize(("source", "target"), list(permutations(BY_SERVER, 2)))
def test_across_systems_a_value_keeps_its_meaning_or_its_row_is_set_aside(request, source, target):
    origin, destination = map(request.getfixturevalue, (source, target))
    every_type, counts = list(BY_SERVER[source]), [0, 0]

    @randomly(2)
    @given(data=st.data())
    def check(types, data):
        table, _ = random_table(data, source, origin, types, sparse=True)
        settings = into(destination)
        rejected = copy({"url": origin.url, "table": table}, settings)
        causes = {each.payload["id"]: each.cause for each in rejected}
        sent, arrived = as_stored_rows(origin, table), as_stored_rows(destination, settings["table"])
        assert sorted([*arrived, *causes]) == sorted(sent)
        for number, values in arrived.items():
            for found, value, declared in zip(values, sent[number], types, strict=True):
                assert is_same(found, value, declared if source != "sqlite" else ""), (declared, value, found)
        for number, cause in causes.items():
            assert f"c{number % len(types)}" in cause, (cause, sent[number])
        counts[0] += sum(any(value is not None for value in values) for values in arrived.values())
        counts[1] += len(causes)

    for start in range(0, len(every_type), 30):
        check(types=every_type[start : start + 30])
    assert counts[0] > counts[1] * (1 if source == "sqlite" else 5), "Most values arrive."


def test_json_keeps_its_digits_and_its_null_also_through_a_replay(project, postgresql):
    source, target = (
        into(postgresql, "id int, j jsonb"),
        into(postgresql, "id int CONSTRAINT small CHECK (id < 4), j jsonb"),
    )
    long = '{"rate": 0.1234567890123456789012}'
    postgresql.run(f"INSERT INTO {source['table']} VALUES (1, '{long}'), (2, 'null'), (3, NULL), (4, '{long}')")
    run_copy(project, source, target, expect=3)
    postgresql.run(f"ALTER TABLE {target['table']} DROP CONSTRAINT small")
    project.compose("replay", "solution.json", env=SECRET)
    assert postgresql.run(f"SELECT j FROM {target['table']} ORDER BY id") == [(long,), ("null",), (None,), (long,)]


@pytest.mark.parametrize("form", ["values", "native"])
@pytest.mark.parametrize("name", ["mariadb", "mysql"])
def test_json_of_mysql_arrives_as_a_document(request, postgresql, name, form):
    server, target = request.getfixturevalue(name), into(postgresql, "id int, doc jsonb")
    table = server.new_table("id int, j json")
    server.run(f"""INSERT INTO {table} VALUES (1, '{{"size": 1}}')""")
    assert copy({"url": server.url, "query": f"SELECT id, j AS doc FROM {table}", "key": "id"}, target, form) == []
    assert postgresql.run(f"SELECT doc->>'size' FROM {target['table']}") == [("1",)]


@pytest.mark.parametrize("text", ["", "NULL", "{oops"])
def test_a_json_column_of_sqlite_holds_any_text(sqlite, postgresql, text):
    source, twin, strict = (into(server, "id int, j json") for server in (sqlite, sqlite, postgresql))
    sqlite.run(f"INSERT INTO {source['table']} VALUES (1, '{text}'), (2, '[1]')")
    assert copy(source, twin) == []
    assert rows(sqlite, twin["table"]) == rows(sqlite, source["table"])
    assert [each.payload["id"] for each in copy(source, strict)] == [1]
    assert rows(postgresql, strict["table"]) == [{"id": 2, "j": [1]}]


def test_types_of_the_users_own_reach_another_system_and_a_row_value_its_own(postgresql, sqlite):
    domain = postgresql.new_table()
    postgresql.run(POSTGRESQL_TYPES, f"CREATE DOMAIN {domain} AS positive")
    source = into(postgresql, f"id int, moods mood[], size {domain}")
    postgresql.run(f"INSERT INTO {source['table']} VALUES (1, '{{sad}}', 1.5)")
    target, twin = into(sqlite), into(postgresql)
    assert copy(source, target) == []
    assert rows(sqlite, target["table"]) == [{"id": 1, "moods": "{sad}", "size": "1.5"}]
    assert copy({"url": postgresql.url, "query": "SELECT 1 AS id, ROW(1, 'a') AS pair"}, twin) == []
    assert rows(postgresql, twin["table"]) == [{"id": 1, "pair": ["1", "a"]}]


def test_json_stays_json_within_an_array_and_is_never_rounded_by_mysql(postgresql, sqlite, mariadb, mysql):
    target = into(sqlite)
    assert copy({"url": postgresql.url, "query": "SELECT 1 AS id, ARRAY['{}', '1.50']::jsonb[] AS j"}, target) == []
    assert rows(sqlite, target["table"]) == [{"id": 1, "j": "[{},1.50]"}]
    source = into(mariadb, "id int, j json")
    mariadb.run(f"INSERT INTO {source['table']} VALUES (1, '[0.1234567890123456789012]')")
    assert ["would be rounded" in each.cause for each in copy(source, into(mysql))] == [True]


def test_floats_in_json_keep_their_last_digit(database):
    dice, target = random.Random(1), into(database, "id int, j json")
    floats = [1e-30, -0.0, 5e-324, *(dice.uniform(-1, 1) * 10 ** dice.randint(-300, 300) for _ in range(200))]
    documents = [floats, {"it's": [dice.random(), True, None, 2**64 - 1, "\\ é 😀", {}]}, 0.9187219868413551, "1e5"]
    assert store("sql", target, [{"id": number, "j": each} for number, each in enumerate(documents)]) == []
    found = [row["j"] for row in rows(database, target["table"])]
    assert (list(map(json.loads, map(str, found))) if "sqlite" in database.url else found) == documents


def test_an_upsert_leaves_a_row_with_another_key_alone(database):
    target = into(database, "id int PRIMARY KEY, mail varchar(9) UNIQUE, n int", mode="upsert", key="id")
    packets = [{"id": id, "mail": mail, "n": n} for n, (id, mail) in enumerate([(1, "a"), (2, "a"), (1, "a")])]
    assert [each.payload["id"] for each in store("sql", target, packets)] == [2]
    assert rows(database, target["table"]) == [{"id": 1, "mail": "a", "n": 2}]


@pytest.mark.parametrize("name", ["mariadb", "mysql"])
@pytest.mark.parametrize("ending", ["", "LIMIT 2", "-- the last first"])
def test_a_query_gives_every_digit_of_a_float_in_its_own_order(request, name, ending):
    server = request.getfixturevalue(name)
    table = server.new_table("id int PRIMARY KEY, weight float")
    server.run(f"INSERT INTO {table} VALUES (1, 0.1), (2, 16777215)")
    found = read_all("sql", {"url": server.url, "query": f"SELECT id, weight FROM {table} ORDER BY id DESC {ending}"})
    assert found == [{"id": 2, "weight": 16777215}, {"id": 1, "weight": 0.1}]


def test_a_bit_is_a_truth_value_and_more_of_them_a_number(mariadb):
    source = into(mariadb, "id int, active bit(1), mask bit(9)")
    mariadb.run(f"INSERT INTO {source['table']} VALUES (1, 1, 256), (2, 0, 0)")
    assert repr(read_all("sql", source)) == repr(
        [{"id": 1, "active": True, "mask": 256}, {"id": 2, "active": False, "mask": 0}]
    )
    assert read_all("sql", source, takes=source_table({"active": Type("bool")})) == [
        {"active": True},
        {"active": False},
    ]


def test_a_time_that_python_lacks_is_text_and_only_its_row_fails_a_typed_receiver(postgresql):
    source = into(postgresql, "id int, until timestamptz")
    postgresql.run(f"INSERT INTO {source['table']} VALUES (1, '2024-01-01Z'), (2, 'infinity'), (3, '2025-01-01Z')")
    first, last = datetime(2024, 1, 1, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC)
    assert [row["until"] for row in read_all("sql", source)] == [first, "infinity", last]
    chunks = list(make("broker", "sql", source, takes=source_table({"until": Type("datetime")})).read(None))
    assert [row["until"] for chunk in chunks for row in as_rows(chunk.packets)] == [first, last]
    assert [each.where for chunk in chunks for each in chunk.rejected] == [
        f"the table {source['table']}, row 2, column until"
    ]


def test_text_of_sqlite_that_is_not_utf8_sets_its_row_aside(sqlite):
    source, target = into(sqlite, "id int, name text"), into(sqlite)
    sqlite.run(f"INSERT INTO {source['table']} VALUES (1, 'a'), (2, 'b'), (3, CAST(x'e9' AS text)), (4, 'é')")
    [rejected] = copy(source, target)
    assert (rejected.payload, rejected.where[-18:]) == ({"id": 3, "name": b"\xe9"}, "row 3, column name")
    assert [row["name"] for row in rows(sqlite, target["table"])] == ["a", "b", "é"]


def test_a_new_table_has_the_sources_types_also_where_it_has_only_nulls_or_no_rows(project, postgresql):
    source = into(postgresql, "id int PRIMARY KEY, shipped date, weight numeric(6,2), code char(2) NOT NULL")
    for target in into(postgresql, mode="replace"), into(postgresql, mode="upsert", key="id"):
        run_copy(project, source, target)
        with postgresql.connect() as database:
            assert database.columns(target["table"]) == database.columns(source["table"])
            assert database.primary_key(target["table"]) == ("id",)
        postgresql.run(f"INSERT INTO {source['table']} VALUES (1, NULL, NULL, 'a') ON CONFLICT DO NOTHING")


def test_a_column_that_the_server_computes_is_left_to_it(database):
    columns = "id int, twice int GENERATED ALWAYS AS (id * 2) STORED"
    source, target = into(database, columns), into(database, columns)
    database.run(f"INSERT INTO {source['table']} (id) VALUES (4)")
    assert copy(source, target) == []
    assert rows(database, target["table"]) == [{"id": 4, "twice": 8}]
    assert "computes the column twice" in store("sql", target, [{"id": 1, "twice": 3}])[0].cause


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        ([12345, "01234", "1_000"], [12345]),
        (["01234", 12345], ["01234", "12345"]),
        ([None, 1, 1.5, "007", True], [None, 1, 1.5]),
        ([1, True, "7"], [1]),
        ([2**53 + 1, 0.5], [2**53 + 1, 0.5]),
        ([True, 1, "true"], [True]),
        ([date(2024, 1, 2), "2024-01-03", 5], [date(2024, 1, 2)]),
    ],
)
def test_a_guess_changes_no_value_however_the_packets_are_batched(database, values, kept):
    packets = [{"id": number, "v": value} for number, value in enumerate(values)]
    at_once, one_by_one, run_by_run = into(database), into(database), into(database)
    store("sql", at_once, packets)
    store("sql", one_by_one, *([packet] for packet in packets))
    for packet in packets:
        store("sql", run_by_run, [packet], **new_run())
    for target in at_once, one_by_one, run_by_run:
        found = [row["v"] for row in rows(database, target["table"])]
        assert [meaning(*pair) for pair in zip(found, kept, strict=True)] == list(map(meaning, kept, kept))


@pytest.mark.parametrize(("column", "value"), [("int", "01234"), ("int", "1_000"), ("decimal(9,2)", "+49")])
def test_text_that_a_number_would_change_is_set_aside(database, column, value):
    target = into(database, f"id int, v {column}")
    assert [each.payload["id"] for each in store("sql", target, [{"id": 1, "v": value}, {"id": 2, "v": "12"}])] == [1]
    assert rows(database, target["table"]) == [{"id": 2, "v": 12}]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("varchar(3)", "abc "),
        ("year", 24),
        ("enum('a','b')", 2),
        ("binary(3)", b"a"),
        ("float", 1e-60),
        ("json", 2**70 + 1),
    ],
)
def test_what_mysql_would_change_in_silence_is_set_aside(mysql, column, value):
    target = into(mysql, f"id int, v {column}")
    assert ["column v" in each.cause for each in store("sql", target, [{"id": 1, "v": value}])] == [True]


def test_keys_that_differ_in_a_space_or_in_case_stay_apart(database):
    target, packets = into(database, mode="upsert", key="id"), [{"id": key} for key in ("ABC", "abc", "abc ")]
    assert store("sql", target, packets) == []
    assert sorted(row["id"] for row in rows(database, target["table"])) == ["ABC", "abc", "abc "]


def test_an_embedding_becomes_a_vector_where_pgvector_is_installed(pgvector, postgresql):
    embedding = numpy.array([0.1, -math.pi, 3e-9], "float32")
    packets = [{"id": 1, "e": embedding}, {"id": 2, "e": embedding[:2]}, {"id": 3, "e": None}]
    target, plain = into(pgvector, mode="sync", key="id"), into(postgresql)
    assert ["expected 3 dimensions" in each.cause for each in store("sql", target, packets)] == [True]
    assert declared_types(pgvector, target["table"]) == [("e", "vector(3)")]
    [(found,)] = pgvector.run(f"SELECT e::real[] FROM {target['table']} ORDER BY e <-> '[0,0,0]' LIMIT 1")
    assert numpy.array_equal(numpy.array(found, "float32"), embedding)
    assert store("sql", plain, packets) == []
    assert rows(postgresql, plain["table"])[0]["e"] == embedding.tolist()
