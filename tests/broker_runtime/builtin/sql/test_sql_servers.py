"""Servers as they are really set up: poolers, policies, views, TLS and several hosts."""

import re
from contextlib import closing

import pytest

from broker_runtime.errors import RunError
from composer.testing.conformance import records
from tests.broker_runtime.builtin.sinks.support import make, read_all, store
from tests.broker_runtime.builtin.sql import servers
from tests.broker_runtime.builtin.sql.support import into, new_run, rows
from tests.support import free_port


def test_a_pooler_is_left_with_no_lock_setting_or_prepared_statement(pgbouncer, postgresql):
    schema = pgbouncer.new_table()
    postgresql.run(f"CREATE SCHEMA {schema}")
    target = {"url": f"{pgbouncer.url}?currentSchema={schema}", "table": "items", "mode": "sync", "key": "id"}
    for _ in range(3):
        assert store("sql", target, *([row] for row in records(0, 8)), **new_run()) == []
    assert rows(postgresql, f"{schema}.items") == records(0, 8)
    for _ in range(5):
        assert pgbouncer.run(
            "SELECT current_setting('lock_timeout'), current_schema(), (SELECT count(*) FROM pg_prepared_statements), "
            "(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"
        ) == [("0", "public", 0, 0)]


def test_row_level_security_judges_each_row(postgresql):
    user = postgresql.new_table()
    table = f"{user}.items"
    postgresql.run(
        f"CREATE USER {user} PASSWORD '{servers.PASSWORD}'; CREATE SCHEMA AUTHORIZATION {user}",
        f"CREATE TABLE {table} (id int PRIMARY KEY, name text); GRANT ALL ON {table} TO {user}",
        f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON {table} USING (id < 2)",
    )
    target = {"url": f"{postgresql.as_user(user).url}?currentSchema={user}", "table": "items"}
    [rejected] = store("sql", target, records(0, 3))
    assert "row-level security" in rejected.cause
    assert rows(postgresql, table) == records(0, 2)


def test_a_view_takes_rows(server):
    table = server.new_table("id int, name varchar(40)")
    server.run(f"CREATE VIEW {table}_small AS SELECT * FROM {table} WHERE id < 2 WITH CHECK OPTION")
    [rejected] = store("sql", {"url": server.url, "table": f"{table}_small"}, records(0, 3))
    assert "check option" in rejected.cause.lower()
    assert rows(server, table) == records(0, 2)


def test_a_server_that_wants_a_primary_key_gets_a_hidden_one(mysql):
    admin, target = mysql.as_user("admin"), into(mysql)
    admin.run("SET GLOBAL sql_require_primary_key = ON")
    try:
        assert store("sql", target, records(0, 2)) == []
        assert store("sql", into(mysql, mode="sync", key="id"), records(0, 2)) == []
    finally:
        admin.run("SET GLOBAL sql_require_primary_key = OFF")
    assert rows(mysql, target["table"]) == records(0, 2)


def test_a_replica_needs_an_overlap(mariadb):
    admin, source = mariadb.as_user("admin"), into(mariadb, "id int", key="id", incremental=True)
    admin.run("SET GLOBAL read_only = ON")
    try:
        with pytest.raises(RunError, match='Set "overlap"'):
            read_all("sql", source)
        assert read_all("sql", source | {"overlap": 0}) == []
    finally:
        admin.run("SET GLOBAL read_only = OFF")


def test_the_first_host_that_answers_is_used(server):
    url = server.url.replace("@", f"@127.0.0.1:{free_port()},")
    assert read_all("sql", {"url": url, "query": "SELECT 1 AS one", "retry_for": 0}) == [{"one": 1}]


def test_parameters_of_jdbc_are_understood(postgresql):
    url = f"jdbc:{postgresql.url}?ApplicationName=nightly&reWriteBatchedInserts=true&targetServerType=master"
    assert read_all("sql", {"url": url, "query": "SHOW application_name"}) == [{"application_name": "nightly"}]


def uses_tls(url):
    query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    query = query if url.startswith("postgres") else "SHOW STATUS LIKE 'Ssl_cipher'"
    with closing(make("broker", "sql", {"url": url, "query": query})) as broker:
        return any(list(chunk.packets.values())[-1] not in ([], [""], [False]) for chunk in broker.read(None))


def refuses_the_certificate(url):
    with pytest.raises(RunError, match="certificate") as raised:
        uses_tls(url)
    return not re.search("Gave up", str(raised.value))


@pytest.mark.parametrize(
    ("parameters", "outcome"),
    [
        ("", True), ("ssl-mode=PREFERRED", True), ("ssl-mode=REQUIRED", True), ("ssl-mode=DISABLED", False),
        ("useSSL=false", False), ("useSSL=true", True), ("useSSL=true&verifyServerCertificate=false", True),
        ("ssl_ca={ca}", True), ("ssl-mode=VERIFY_CA&ssl_ca={ca}", True), ("sslMode=VERIFY_CA", "refused"),
        ("useSSL=true&verifyServerCertificate=true", "refused"), ("ssl-mode=VERIFY_IDENTITY&ssl_ca={ca}", "refused"),
    ],
)  # fmt: skip
def test_tls_to_mysql_with_its_own_certificates(mysql, parameters, outcome):
    url = f"{mysql.url}?{parameters.format(ca=mysql.authority)}"
    assert refuses_the_certificate(url) if outcome == "refused" else uses_tls(url) == outcome


def test_tls_to_mariadb(mariadb):
    assert not uses_tls(mariadb.url)
    with pytest.raises(RunError, match="Choose from DISABLED"):
        uses_tls(f"{mariadb.url}?ssl-mode=verify")
    with servers.mariadb(tls=True) as server:
        assert uses_tls(f"{server.url}?sslMode=verify-full&ssl_ca={server.authority}")
        assert refuses_the_certificate(f"{server.url.replace('mysql:', 'jdbc:mariadb:')}?useSsl=true")


def test_tls_to_postgresql(pgvector):
    assert uses_tls(f"{pgvector.url}?sslmode=verify-full&sslrootcert={pgvector.authority}")
    assert uses_tls(f"{pgvector.url}?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory")
    assert not uses_tls(f"{pgvector.url}?sslmode=disable")
    assert refuses_the_certificate(f"{pgvector.url}?ssl=true")
