import math
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest

from broker_runtime.builtin.sinks.sql import SqlSink
from broker_runtime.builtin.sql.loader import Loader
from broker_runtime.errors import RunError
from composer.testing.conformance import TABLE, SinkConformance, records
from tests.broker_runtime.builtin.sinks.support import start_sink, store
from tests.broker_runtime.builtin.sql.support import into, new_run, rows

ITEMS = "id bigint PRIMARY KEY, name varchar(40)"


class TestConformance(SinkConformance):
    plugin = SqlSink

    @pytest.fixture(autouse=True, params=["append", "upsert", "replace"])
    def _table(self, database, request):
        self.database = database
        self.given = into(database, None if request.param == "append" else ITEMS, mode=request.param)
        self.given |= {"key": "id"} if request.param == "upsert" else {}

    def settings(self):
        return self.given

    def published(self):
        with self.database.connect() as database:
            exists = database.columns(self.given["table"])
        return rows(self.database, self.given["table"]) if exists else []


class TestConformanceBehindAPooler(TestConformance):
    @pytest.fixture
    def database(self, pgbouncer):
        return pgbouncer


def test_replace_keeps_the_old_rows_until_it_publishes(database):
    settings = into(database, ITEMS, mode="replace")
    store("sql", settings, records(0, 3), **new_run())
    with closing(start_sink("sql", settings)) as sink:
        assert sink.write(records(2, 4)) == []
        receipt = sink.stage()
        assert rows(database, settings["table"]) == records(0, 3)
        sink.publish(receipt)
    assert rows(database, settings["table"]) == records(2, 4)
    store("sql", settings, **new_run())
    assert rows(database, settings["table"]) == []


def test_upsert_takes_the_last_row_and_leaves_absent_fields(database):
    settings = into(database, ITEMS + ", stock int", mode="upsert", key="ID")
    store("sql", settings, [{"id": 1, "name": "a", "stock": 5}], **new_run())
    rejected = store("sql", settings, [{"id": 1, "name": "b"}, {"id": 1, "name": "c"}, {"id": 2}, {"name": "x"}])
    assert rows(database, settings["table"]) == [
        {"id": 1, "name": "c", "stock": 5},
        {"id": 2, "name": None, "stock": None},
    ]
    assert [each.cause for each in rejected] == ["the packet lacks the key id"]


def test_upsert_needs_a_unique_index(database):
    with pytest.raises(RunError, match="CREATE UNIQUE INDEX"):
        start_sink("sql", into(database, ITEMS, mode="upsert", key="name"))


def test_rows_that_break_the_tables_rules_are_set_aside(database):
    settings = into(database, "id bigint PRIMARY KEY, stock int NOT NULL DEFAULT 7 CHECK (stock >= 0)")
    store("sql", settings, [{"id": 1}], **new_run())
    bad = [{"id": 1}, {"id": 2}, {"id": 4, "stock": -1}, {"id": 5, "stock": None}, {"id": 6, "colour": "red"}]
    rejected = store("sql", settings, [{"id": 2}], [{"id": 3, "stock": 1}, *bad])
    assert [each.payload for each in rejected] == bad
    assert rows(database, settings["table"]) == [{"id": 1, "stock": 7}, {"id": 2, "stock": 7}, {"id": 3, "stock": 1}]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("int", 1.5),
        ("int", 2**40),
        ("bigint", 2**63),
        ("decimal(10,2)", Decimal("1.005")),
        ("decimal(10,2)", 0.1 + 0.2),
        ("double precision", 2**53 + 1),
        ("varchar(3)", "abcd"),
        ("varchar(3)", "\ud800"),
        ("date", datetime(2024, 1, 2, 3)),
        ("date", "01/02/2024"),
        ("time(0)", time(1, 2, 3, 4)),
    ],
    ids=ascii,
)
def test_no_value_is_rounded_cut_or_guessed(server, column, value):
    settings = into(server, f"id int, v {column}")
    assert len(store("sql", settings, [{"id": 1, "v": value}, {"id": 2, "v": None}])) == 1
    assert rows(server, settings["table"]) == [{"id": 2, "v": None}]


def test_sqlite_neither_rounds_a_decimal_nor_makes_null_of_nan(sqlite):
    packets = [{"v": Decimal("0.12345678901234567890123")}, {"v": math.nan}, {"v": 2**64 + 1}, {"v": Decimal("1.5")}]
    settings = into(sqlite, "v DECIMAL(38,30)")
    assert len(store("sql", settings, packets)) == 3
    assert rows(sqlite, settings["table"], "v") == [{"v": 1.5}]


def test_a_new_table_holds_every_kind_of_value(server):
    packet = {
        "id": 2**53 + 1,
        "huge": 2**70,
        "price": Decimal("1234567890123456789012345678.0123456789"),
        "ratio": 0.1 + 0.2,
        "text": "a\tb\\N\n😀 %s ?",
        "blob": bytes(range(256)),
        "day": date(2024, 2, 29),
        "moment": datetime(2024, 1, 2, 3, 4, 5, 678901),
        "span": -timedelta(hours=30, microseconds=5),
        "yes": True,
        "nothing": None,
        'odd "name` 5% ?': 1,
    }
    settings = into(server)
    assert store("sql", settings, [packet]) == []
    assert rows(server, settings["table"]) == [packet]


@pytest.mark.parametrize("value", ["", None, "\\.", "NULL", "x'); --", "\\'", '"a",\r\n', " =1 "], ids=ascii)
def test_text_stays_text(database, value):
    settings = into(database, "v text")
    assert store("sql", settings, [{"v": value}] * 2) == []
    assert rows(database, settings["table"], "v") == [{"v": value}] * 2


@pytest.mark.parametrize(
    ("text", "number"),
    [("],[", 0.1), ("null", 1e-300), ("", -0.0), ("a,é", 1e22), ('"\n', 1.0), (None, 1.0), ("x", math.inf)],
)
def test_postgresql_keeps_values_that_json_and_csv_spell_differently(postgresql, text, number):
    settings = into(postgresql, "id bigint, text text, number float8, flag boolean")
    given = [
        {"id": 1, "text": text, "number": number, "flag": True},
        {"id": 2, "text": "", "number": 2.0, "flag": False},
    ]
    assert store("sql", settings, given) == []
    assert repr(rows(postgresql, settings["table"])) == repr(given)


def test_postgresql_arrays_json_and_zones(postgresql):
    settings = into(postgresql, "id int, tags text[], grid int[], doc jsonb, at timestamptz, x float8, u uuid")
    packet = {
        "id": 1,
        "tags": ['a"b', None, "NULL", "c\\,"],
        "grid": [[1, 2], [3, 4]],
        "doc": {"a": [1, 2.5, None]},
        "at": datetime(2024, 1, 1, 5, 30, tzinfo=timezone(timedelta(hours=5, minutes=30))),
        "x": math.inf,
        "u": uuid.uuid4(),
    }
    rejected = store("sql", settings, [packet, {"at": datetime(2024, 1, 1)}, {"tags": ["\0"]}])
    assert "has no time zone" in rejected[0].cause and len(rejected) == 2
    assert rows(postgresql, settings["table"]) == [packet]
    assert rows(postgresql, settings["table"])[0]["at"].astimezone(UTC).hour == 0


def test_a_column_that_the_first_packets_left_open_is_widened(database):
    settings = into(database)
    batches = [{"id": 1, "size": 1, "note": None}], [{"id": 2, "size": 1.5, "note": 7}]
    assert store("sql", settings, *batches) == []
    assert rows(database, settings["table"]) == [batch[0] for batch in batches]


def test_an_empty_result_of_a_known_type_gives_an_empty_table(database):
    settings = into(database)
    store("sql", settings, takes=TABLE)
    assert rows(database, settings["table"]) == []
    untyped = into(database, mode="replace")
    assert store("sql", untyped) == []


@pytest.mark.parametrize("committed", [False, True])
def test_a_crash_around_the_commit_doubles_nothing(database, monkeypatch, committed):
    settings, commit = into(database, "id int, name text"), Loader._commit

    def crash(loader, end):
        if committed:
            loader.log.trim = lambda end: None
            commit(loader, end)
        raise KeyboardInterrupt

    with closing(start_sink("sql", settings)) as sink, monkeypatch.context() as patch:
        sink.write(records(0, 5))
        receipt = sink.stage()
        patch.setattr(Loader, "_commit", crash)
        with pytest.raises(KeyboardInterrupt):
            sink.publish(receipt)
    with closing(start_sink("sql", settings, receipt)) as sink:
        sink.publish(receipt)
    assert rows(database, settings["table"]) == records(0, 5)


def test_a_session_left_by_a_vanished_process_is_ended_and_a_lost_one_is_redone(server):
    settings = into(server, ITEMS)
    with closing(start_sink("sql", settings)) as first:
        first.write(records(0, 3))
        receipt = first.stage()
        with closing(start_sink("sql", settings, receipt)) as second:
            assert second.write(records(3, 4)) == []
        assert first.write(records(3, 5)) == []
        first.publish(first.stage())
    assert rows(server, settings["table"]) == records(0, 5)


def test_staged_rows_of_an_abandoned_run_go_but_not_those_of_a_live_one(database):
    settings = into(database, "id int, name text")
    with closing(start_sink("sql", settings, run_id="abandoned")) as abandoned:
        abandoned.write(records(0, 1))
        lost = abandoned.stage()
    with closing(start_sink("sql", settings, run_id="live")) as live:
        live.write(records(1, 2))
        receipt = live.stage()
        store("sql", settings, records(2, 3))
    with closing(start_sink("sql", settings, receipt, run_id="live")) as live:
        live.publish(receipt)
    assert rows(database, settings["table"]) == records(1, 3)
    with pytest.raises(RunError, match="are missing"):
        start_sink("sql", settings, lost, run_id="abandoned")


def test_rows_larger_than_a_piece_of_the_log_survive_a_crash(database):
    settings, packets = into(database), [{"id": number, "blob": bytes([number]) * 1_500_000} for number in range(3)]
    with closing(start_sink("sql", settings)) as sink:
        sink.write(packets)
        receipt = sink.stage()
    with closing(start_sink("sql", settings, receipt)) as sink:
        sink.publish(receipt)
    assert rows(database, settings["table"]) == packets


def test_a_table_without_transactions_is_refused(mariadb):
    settings = into(mariadb, ITEMS)
    mariadb.run(f"ALTER TABLE {settings['table']} ENGINE = MyISAM")
    with pytest.raises(RunError, match="ENGINE = InnoDB"):
        start_sink("sql", settings)


def test_one_sqlite_file_can_be_read_and_written_by_a_whole_solution(project, sqlite):
    store("sql", {"url": sqlite.url, "table": "items"}, records(0, 20_000))
    url = "sqlite:///shop.db"
    components = {
        "items": {"broker": "sql", "url": url, "table": "items", "key": "id"},
        "one": {"sink": "sql", "url": url, "table": "one", "mode": "upsert", "key": "id"},
        "two": {"sink": "sql", "url": "jdbc:sqlite:shop.db", "table": "two"},
    }
    project.solution(components, ["items -> one", "items -> two"])
    project.compose("run", "solution.json")
    assert rows(sqlite, "one") == rows(sqlite, "two") == records(0, 20_000)
    assert not list(project.root.glob(".shop.db*"))
