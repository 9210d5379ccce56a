import socket
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import psutil

from tests.broker_runtime.builtin.sinks.support import store
from tests.broker_runtime.builtin.sql import servers
from tests.containers.conftest import containers, engine  # noqa: F401
from tests.support import wait_until

ROWS = 3000
BRICK = """
    from dataclasses import dataclass
    from datetime import datetime
    from decimal import Decimal

    @dataclass
    class Row:
        id: int
        price: Decimal
        note: str | None
        at: datetime
        picture: bytes

    def process(row: Row) -> Row:
        return row
"""
# Each holds the sink at one step of publishing for as long as the test has that lock.
GATES = [
    "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS "
    "'BEGIN PERFORM pg_advisory_xact_lock_shared(TG_ARGV[0]::bigint); RETURN NULL; END'",
    "CREATE TRIGGER before_commit AFTER INSERT ON composer_published_v1 FOR EACH ROW EXECUTE FUNCTION gate(1)",
    "CREATE TRIGGER after_commit AFTER DELETE ON composer_staged_v1 FOR EACH ROW EXECUTE FUNCTION gate(2)",
]


def test_values_pass_unchanged_and_once_though_the_sink_is_killed_as_it_publishes(containers, require, monkeypatch):  # noqa: F811
    require(servers.postgres_programs() and servers.mariadb_program(), "PostgreSQL and MariaDB")
    interface = containers.engine.networks.get("bridge").attrs["Options"]["com.docker.network.bridge.name"]
    bridge = next(each.address for each in psutil.net_if_addrs()[interface] if each.family == socket.AF_INET)
    with servers.mariadb(bridge) as mariadb, servers.postgres(bridge) as postgres, postgres.connect() as keeper:
        mariadb.run(
            "CREATE TABLE a (id bigint, price decimal(38,10), note text, at timestamp(6), picture blob)",
            "SET time_zone = '+05:30'",
            f"INSERT INTO a SELECT {2**53} + seq, 1234567890123456789012345678.0123456789, NULL, "
            f"'2024-01-01 05:30:00.123456', x'00ff5c27' FROM seq_1_to_{ROWS}",
        )
        postgres.run("CREATE TABLE b (id bigint, price numeric(38,10), note text, at timestamptz, picture bytea)")
        store("sql", {"url": postgres.url, "table": "b"})
        postgres.run(*GATES)
        keeper.run("SELECT pg_advisory_lock(1), pg_advisory_lock(2)")
        monkeypatch.setenv("FROM", mariadb.url)
        monkeypatch.setenv("TO", postgres.url)
        containers.project.write("keep.py", BRICK)
        components = {
            "a": {"broker": "sql", "url": "${FROM}", "table": "a", "key": "id"},
            "keep": {"brick": "keep.py"},
            "b": {"sink": "sql", "url": "${TO}", "table": "b"},
        }
        containers.project.solution(components, ["a -> keep -> b"])
        containers.build()
        containers.start()

        for gate, visible in (1, 0), (2, ROWS):
            waiting = f"SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = {gate} AND NOT granted"
            wait_until(lambda waiting=waiting: keeper.run(waiting))
            assert keeper.run("SELECT count(*) FROM b") == [(visible,)]
            containers.crash("b")
            keeper.run(f"SELECT pg_advisory_unlock({gate})")

        assert set(containers.wait().values()) == {0}, containers.logs()
        price, at = Decimal("1234567890123456789012345678.0123456789"), datetime(2024, 1, 1, 0, 0, 0, 123456, UTC)
        expected = [(2**53 + number, price, None, at, b"\0\xff\\'") for number in range(1, ROWS + 1)]
        assert postgres.run("SELECT * FROM b ORDER BY id") == expected
        assert servers.PASSWORD not in containers.logs()


def test_sqlite_files_are_mounted(containers):  # noqa: F811
    project = containers.project
    with closing(sqlite3.connect(project.write("data/in.db", b""))) as source:
        source.executescript("PRAGMA journal_mode = WAL; CREATE TABLE a AS SELECT 1 AS id")
    components = {
        "a": {"broker": "sql", "url": "sqlite:///data/in.db", "table": "a"},
        "b": {"sink": "sql", "url": "sqlite:///out/out.db", "table": "b"},
    }
    project.solution(components, ["a -> b"])
    containers.compose_up()
    assert servers.Server(f"sqlite:///{project.root}/out/out.db").run("SELECT * FROM b") == [(1,)]
