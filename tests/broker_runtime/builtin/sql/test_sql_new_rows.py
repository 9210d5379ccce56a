"""`poll` and `incremental` take each row once, however late it comes."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from broker_runtime.builtin.sql import following, settling
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.errors import RunError
from broker_runtime.mapping import as_rows
from tests.broker_runtime.builtin.sinks.support import make, take
from tests.broker_runtime.builtin.sql.servers import Server
from tests.broker_runtime.builtin.sql.support import SECRET, into, rows, run_copy, write_solution


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(settling._InMySql, "PAGE", 7)
    monkeypatch.setattr(following, "PATIENCE", 0.2)


class Nights:
    """Each call is a finished incremental run, and gives what it took."""

    def __init__(self, source, **settings):
        self.settings, self.position = source | {"incremental": True, **settings}, None

    def __call__(self, column="id"):
        with closing(make("broker", "sql", self.settings)) as broker:
            chunks = list(broker.read(self.position))
        self.position = decode(encode(chunks[-1].position))
        return [row[column] for chunk in chunks for row in as_rows(chunk.packets)]


def events(server):
    """A table whose id and time the server assigns."""
    clock = "timestamptz DEFAULT now()" if server.url.startswith("postgres") else "datetime(6) DEFAULT now(6)"
    source = into(server, f"id serial PRIMARY KEY, at {clock} NOT NULL, what int")
    return source, f"INSERT INTO {source['table']} (what) VALUES (?)"


@pytest.mark.parametrize("columns", ["id int PRIMARY KEY, at int", "id int, at int"])
def test_a_row_with_the_last_key_is_taken_and_none_twice(database, columns):
    source = into(database, columns)
    night, add = Nights(source, key="at"), f"INSERT INTO {source['table']} (id, at) VALUES "
    assert night() == []
    database.run(add + "(1, 9), (2, 10)")
    assert night() == [1, 2]
    database.run(add + "(3, 10)", f"ALTER TABLE {source['table']} ADD COLUMN note text")
    assert (night(), night()) == ([3], [])
    database.run(add + "(4, 10), (5, 11)")
    assert (night(), night()) == ([4, 5], [])


def test_equal_rows_are_counted(sqlite):
    source = into(sqlite, "id int")
    night = Nights(source, key="id")
    for _ in range(3):
        sqlite.run(f"INSERT INTO {source['table']} VALUES (1), (1)")
        assert night() == [1, 1]


def test_a_changed_row_comes_again_only_where_its_key_is_too_coarse_to_tell(postgresql):
    source = into(postgresql, "id int PRIMARY KEY, day date, at timestamp, state text")
    postgresql.run(f"INSERT INTO {source['table']} VALUES (1, '2024-01-02', '2024-01-02', 'new')")
    query = {"url": postgresql.url, "query": f"SELECT *, random() AS noise FROM {source['table']}"}
    nights = [Nights(source, key="day"), Nights(source, key="at"), Nights(source, key="id"), Nights(query, key="day")]
    assert [night("state") for night in nights] == [["new"]] * 4
    postgresql.run(f"UPDATE {source['table']} SET state = 'paid'")
    assert [night("state") for night in nights] == [["paid"], [], [], []]


@pytest.mark.parametrize("key", ["id", "at", ["at", "id"]])
def test_a_row_that_commits_after_a_higher_key_was_taken_is_not_missed(server, key, monkeypatch):
    monkeypatch.setattr(settling._InMySql, "MARGIN", 0)
    source, insert = events(server)
    night = Nights(source, key=key)
    with server.connect() as slow, server.connect() as fast:
        for what in range(10):
            fast.run(insert, what)
        slow.begin()
        slow.run(insert, 100)
        for what in range(10, 20):
            fast.run(insert, what)
        assert (night("what"), night("what")) == (list(range(20)), [])
        slow.run("COMMIT")
    assert (night("what"), night("what")) == ([100], [])
    assert len(night.position["recent"]["rows"]) == 16, "Once all is settled, it remembers the last row alone."


@pytest.mark.parametrize("name", ["postgresql", "pgbouncer"])
def test_now_is_when_a_transaction_began_however_late_it_writes(request, name):
    server = request.getfixturevalue(name)
    source, insert = events(server)
    night = Nights(source, key="at")
    with Server(f"{server.url}?application_name=shop").connect() as slow:
        slow.begin()
        server.run(insert.replace("?", "1"))
        assert (night("what"), night("what")) == ([1], [])
        slow.run(insert, 2)
        slow.run("COMMIT")
    assert night("what") == [2]


def test_a_look_waits_for_an_open_transaction_rather_than_remember_too_much(server, monkeypatch):
    monkeypatch.setattr(following, "MOST_SEEN", 5)
    source, insert = events(server)
    with (
        server.connect() as slow,
        closing(make("broker", "sql", source | {"key": "id", "incremental": True})) as broker,
    ):
        slow.begin()
        slow.run(insert, 0)
        server.run(*(insert.replace("?", str(what)) for what in range(1, 100)))
        chunks = broker.read(None)
        early = take(chunks, 6)[0]
        assert [next(chunks).packets["id"] for _ in range(3)] == [[]] * 3
        slow.run("COMMIT")
        late = [row for chunk in chunks for row in as_rows(chunk.packets)]
    assert sorted(row["what"] for row in early + late) == list(range(100))


@pytest.mark.parametrize("key", ["id", "at"])
def test_eight_writers_with_slow_transactions_lose_no_row_to_a_broker_that_keeps_crashing(server, key):
    source, insert = events(server)
    writers = Server(server.url + "?application_name=shop" * server.url.startswith("postgres"))

    def write(writer):
        chance = random.Random(writer)
        with writers.connect() as database:
            for what in range(writer * 12, writer * 12 + 12):
                database.begin()
                time.sleep(chance.random() * 0.02)
                database.run(insert, what)
                time.sleep(1.6 if what == writer * 13 else chance.random() * 0.1)
                database.run("COMMIT")

    taken, position, deadline = [], None, time.monotonic() + 60
    with ThreadPoolExecutor(8) as pool:
        writing = [pool.submit(write, writer) for writer in range(8)]
        for life in range(10**6):
            with closing(make("broker", "sql", source | {"key": key, "poll": 0.02})) as broker:
                for _, chunk in zip(range(3 if life % 2 else 70), broker.read(position), strict=False):
                    taken += [row["what"] for row in as_rows(chunk.packets)]
                    position = decode(encode(chunk.position))
            if len(taken) >= 96 or time.monotonic() > deadline:
                break
        [each.result() for each in writing]
    assert sorted(taken) == list(range(96))
    assert taken != sorted(taken)


@pytest.mark.parametrize(
    ("column", "overlap", "keys"),
    [
        ("int", 5, (100, 96, 90)),
        ("timestamp", "1h", ("'2024-01-02 10:00:00'", "'2024-01-02 09:00:00'", "'2024-01-02 08:59:00'")),
        ("date", "2d", ("'2024-01-10'", "'2024-01-08'", "'2024-01-07'")),
    ],
)
def test_a_backdated_row_is_taken_within_the_overlap(database, column, overlap, keys, monkeypatch):
    monkeypatch.setattr(settling._InMySql, "MARGIN", 0)
    source = into(database, f"id int PRIMARY KEY, at {column} NOT NULL")
    night = Nights(source, key="at", overlap=overlap)
    database.run(f"INSERT INTO {source['table']} VALUES (1, {keys[0]})")
    assert night() == [1]
    database.run(f"INSERT INTO {source['table']} VALUES (2, {keys[1]}), (3, {keys[2]})")
    assert (night(), night()) == ([2], [])


def test_where_no_key_can_be_known_to_be_settled_an_overlap_is_asked_for(postgresql):
    source = into(postgresql, "id int GENERATED ALWAYS AS IDENTITY (CACHE 20)")
    with pytest.raises(RunError, match=r'Set "overlap" .* CACHE 1'):
        Nights(source, key="id")()
    assert Nights(source, key="id", overlap=1000)() == []


def test_a_later_row_with_no_key_is_not_passed_over(database):
    source = into(database, "id int")
    night = Nights(source, key="id")
    database.run(f"INSERT INTO {source['table']} VALUES (1)")
    assert night() == [1]
    database.run(f"INSERT INTO {source['table']} VALUES (NULL)")
    with pytest.raises(RunError, match="has NULL"):
        night()


def test_a_script_with_a_temporary_table_can_be_run_again_and_again(database):
    table = database.new_table("id int")
    query = f"CREATE TEMPORARY TABLE chosen AS SELECT * FROM {table}; SELECT * FROM chosen"
    database.run(f"INSERT INTO {table} VALUES (1), (2)")
    night = Nights({"url": database.url, "query": query}, key="id")
    assert (night(), night()) == ([1, 2], [])


def test_a_position_in_the_first_format_goes_on_after_its_key(database):
    source = into(database, "id int")
    database.run(f"INSERT INTO {source['table']} VALUES (1), (2), (3)")
    night = Nights(source, key="id")
    night.position = {"after": [["int", 2]], "count": 2}
    assert (night(), night()) == ([3], [])


def test_each_night_loads_what_has_changed_and_a_new_column_with_it(project, postgresql):
    source = into(postgresql, "id int PRIMARY KEY, state text, changed timestamptz NOT NULL DEFAULT now()")
    target, table = into(postgresql, mode="upsert", key="id"), source["table"]
    nights = [
        [f"INSERT INTO {table} VALUES (1, 'new'), (2, 'new')"],
        [],
        [
            f"ALTER TABLE {table} ADD price numeric(6,2)",
            f"UPDATE {table} SET price = 1.5, changed = now() WHERE id = 1",
        ],
    ]
    for statements, count in zip(nights, (2, 0, 1), strict=True):
        postgresql.run("SELECT 1", *statements)
        said = run_copy(project, source | {"key": "changed", "incremental": True}, target).stderr
        assert rows(postgresql, target["table"]) == rows(postgresql, table)
        assert [line.split()[1:3] for line in said.splitlines() if line.split()[:1] == ["b"]][-1][0] == str(count)


@pytest.mark.parametrize(
    ("reads", "mode", "message"),
    [({"incremental": True}, "sync", "erase the last"), ({"incremental": True}, "replace", "erase the last"),
     ({"poll": 1}, "sync", '"mode": "sync" needs an end')],
)  # fmt: skip
def test_validate_refuses_a_mode_that_needs_all_rows(project, reads, mode, message):
    table = {"url": "postgresql://db/shop", "table": "t", "key": "id"}
    write_solution(
        project, {"a": {"broker": "sql", **table, **reads}, "b": {"sink": "sql", **table, "mode": mode}}, ["a -> b"]
    )
    assert message in project.compose("validate", "solution.json", expect=2, env=SECRET).stderr
