import json
import re
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from broker_runtime.builtin.brokers.sql import SqlBroker
from broker_runtime.builtin.sql.address import DatabaseSettings, address_of
from broker_runtime.builtin.sql.script import statements
from broker_runtime.errors import RunError
from broker_runtime.mapping import as_rows, table_rows
from composer.testing.conformance import BrokerConformance, records
from tests.broker_runtime.builtin.sinks.support import make, read_all, store, take
from tests.broker_runtime.builtin.sql.servers import PASSWORD
from tests.support import free_port


def type_name(type_):
    return type_.kind + " | None" * type_.nullable


def filled(database, rows, columns=None):
    settings = {"url": database.url, "table": database.new_table(columns)}
    assert store("sql", settings, rows) == []
    return settings


class TestConformance(BrokerConformance):
    plugin = SqlBroker

    @pytest.fixture(autouse=True)
    def _database(self, database):
        self.database = database

    def source(self, rows):
        return filled(self.database, rows) | {"key": "id"}


class TestPollingConformance(BrokerConformance):
    plugin = SqlBroker

    def source(self, rows):
        settings = {"url": f"sqlite:///{self.folder}/shop.db", "table": "items"}
        store("sql", settings, rows)
        return settings | {"key": "id", "poll": 0.01}


def test_a_script_runs_in_one_session_with_bound_parameters(database):
    table = filled(database, records(0, 5))["table"]
    query = f"""
        CREATE TEMPORARY TABLE chosen AS SELECT * FROM {table} WHERE name LIKE 'n%';  -- a comment; with :no parameter
        SELECT id, ';:x' AS text FROM chosen WHERE id >= :least AND name <> :name ORDER BY id;
    """
    params = {"least": 3, "name": "x'; DROP TABLE chosen; --"}
    found = read_all("sql", {"url": database.url, "query": query, "params": params})
    assert found == [{"id": 3, "text": ";:x"}, {"id": 4, "text": ";:x"}]


def test_equal_keys_are_never_split_between_positions(database):
    rows = [{"id": number, "price": Decimal(10**20 + number // 7)} for number in range(200)]
    settings = filled(database, rows) | {"key": "price"}
    with closing(make("broker", "sql", settings)) as broker:
        chunks = list(broker.read(None))
    seen = []
    for chunk in chunks:
        seen += as_rows(chunk.packets)
        assert sorted(row["id"] for row in seen + read_all("sql", settings, chunk.position)) == list(range(200))
    assert len(chunks) > 3


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"query": "SELECT 1 AS a, 2 AS a"}, 'two columns named "a"'),
        ({"query": "SELECT :x"}, 'Add "x" to "params"'),
        ({"query": "SELECT NULL AS a", "key": "a"}, "has NULL"),
        ({"table": "nowhere"}, "nowhere"),
    ],
)
def test_mistakes_are_named(database, more, message):
    database.new_table("id int")
    with pytest.raises(RunError, match=message):
        read_all("sql", {"url": database.url, **more})


def test_polling_brings_only_new_rows(database):
    settings = filled(database, records(0, 2))
    with closing(make("broker", "sql", settings | {"key": "id", "poll": 0.01})) as broker:
        chunks = broker.read(None)
        assert take(chunks, 2)[0] == records(0, 2)
        next(chunks)
        store("sql", settings, records(2, 4), run_id="later")
        assert take(chunks, 2)[0] == records(2, 4)


@pytest.mark.parametrize("key", ["id", []])
def test_a_broken_connection_is_resumed_by_the_key_or_else_named(postgresql, key):
    settings = filled(postgresql, records(0, 500)) | {"key": key}
    with closing(make("broker", "sql", settings)) as broker:
        chunks = broker.read(None)
        first = take(chunks, 5)[0]
        postgresql.run(f"SELECT pg_terminate_backend({broker.database.connection.info.backend_pid}, 10000)")
        if key:
            assert first + [row for chunk in chunks for row in as_rows(chunk.packets)] == records(0, 500)
        else:
            with pytest.raises(RunError, match='Give a "key"'):
                list(chunks)


@pytest.mark.filterwarnings("error")
def test_a_huge_result_is_streamed_and_can_be_left(postgresql, mariadb):
    for server, query in (
        (postgresql, "SELECT generate_series(1, 1e12::bigint) AS n"),
        (mariadb, "SELECT seq AS n FROM seq_1_to_1000000000000"),
    ):
        with closing(make("broker", "sql", {"url": server.url, "query": query})) as broker:
            assert take(broker.read(None), 1)[0] == [{"n": 1}]


def test_values_keep_their_meaning(postgresql, mariadb):
    query = """SELECT '1 month'::interval AS span, '{"n": 0.12345678901234567890123}'::jsonb AS doc,
                      '10.0.0.1'::inet AS ip, int4range(1, 3) AS r"""
    doc = {"n": Decimal("0.12345678901234567890123")}
    assert read_all("sql", {"url": postgresql.url, "query": query}) == [
        {"span": "1 mon", "doc": doc, "ip": "10.0.0.1", "r": "[1,3)"}
    ]
    table = mariadb.new_table("at timestamp")
    mariadb.run("SET time_zone = '+02:00'", f"INSERT INTO {table} VALUES ('2024-01-01 02:00')")
    assert read_all("sql", {"url": mariadb.url, "table": table}) == [{"at": datetime(2024, 1, 1, tzinfo=UTC)}]


def test_failures_to_connect_never_show_the_password(server, caplog):
    closed = re.sub(r":\d+/", f":{free_port()}/", server.url)
    with pytest.raises(RunError, match=r"Gave up after \d+ tries") as unreachable:
        read_all("sql", {"url": closed, "table": "t", "retry_for": 0.2})
    with pytest.raises(RunError, match=r"authentication failed|Access denied") as refused:
        read_all("sql", {"url": server.url, "table": "t", "password": "not-the-word"})
    said = f"{unreachable.value} {refused.value} {caplog.text}"
    assert PASSWORD not in said and "not-the-word" not in said and "127.0.0.1" in said


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("postgresql+psycopg2://me:p%40ss@db:5433/shop", ("postgresql", "me", "p@ss", "db", 5433, "shop")),
        ("postgres://me:p@s/s#?@db/shop", ("postgresql", "me", "p@s/s#?", "db", None, "shop")),
        ("jdbc:mysql://db:3306/shop?user=me&password=p@ss", ("mysql", "me", "p@ss", "db", 3306, "shop")),
        ("jdbc:mariadb://[::1]/shop", ("mysql", "", "", "::1", None, "shop")),
        ("sqlite:////data/a.db", ("sqlite", "", "", "", None, "/data/a.db")),
    ],
)
def test_urls(url, parts):
    found = address_of(DatabaseSettings(url=url))
    assert (found.dialect, found.user, found.password, found.host, found.port, found.database) == parts


def test_statements_are_split_outside_quotes_and_comments():
    script = "SELECT $a$;$a$, x::int, E'\\';' /* ; */ ;;\nSELECT :p"
    assert [(each.line, each.parameters) for each in statements(script, "postgresql")] == [(1, []), (2, ["p"])]


def test_the_live_table_is_discovered(database):
    settings = {"url": database.url, "table": database.new_table("id int NOT NULL, name varchar(9)")}
    found = make("broker", "sql", settings).discover()
    assert [(row.name, type_name(row.type)) for row in table_rows(found)] == [("id", "int"), ("name", "str | None")]


@pytest.mark.parametrize(
    ("dialect", "url"), [("mysql", "mysql://db/x"), ("postgres", "postgres://db/x"), ("sqlite", "sqlite:///x")]
)
@pytest.mark.parametrize("url_is_known", [True, False])
def test_every_sakila_table_gives_a_source_table(samples, dialect, url, url_is_known):
    schema = samples / "sql/jOOQ+sakila" / f"{dialect}-sakila-schema.sql"
    names = re.findall(r"^CREATE TABLE (\w+)", schema.read_text(), re.MULTILINE)
    settings = {"url": url if url_is_known else "${URL}", "schema": str(schema)}
    tables = {name: make("broker", "sql", settings | {"table": name}).describe() for name in names}
    assert len(tables) >= 16 and all(table.fields for table in tables.values())
    film = {field.name: type_name(field.type) for field in tables["film"].fields}
    assert len(film) == (14 if dialect == "postgres" else 13)
    assert (film["film_id"], film["title"], film["description"]) == ("int", "str", "str | None")
    assert [field.name for field in tables["film_actor"].fields] == ["actor_id", "film_id", "last_update"]
    if dialect == "postgres":
        assert tables["payment_p2007_01"].fields == tables["payment"].fields


DUMPS = {
    "mysql://db/x": """
        SET @OLD_SQL_MODE=@@SQL_MODE; /* CREATE TABLE hidden (id INT); */
        CREATE TABLE `book` (`id` SMALLINT UNSIGNED NOT NULL AUTO_INCREMENT, title VARCHAR(80) NOT NULL,
          blurb TEXT DEFAULT NULL, PRIMARY KEY (id), FULLTEXT KEY words (title, blurb)) ENGINE=InnoDB;
    """,
    "postgres://db/x": """
        CREATE FUNCTION touch() RETURNS trigger AS $$ BEGIN RETURN NEW; END $$ LANGUAGE plpgsql;
        CREATE TABLE item (id integer DEFAULT nextval('ids'::regclass) NOT NULL, title character varying(80) NOT NULL);
        CREATE TABLE book (blurb text, CONSTRAINT positive CHECK ((id > 0))) INHERITS (item);
    """,
    "sqlite:///x": """
        CREATE TABLE book (id INTEGER NOT NULL, title VARCHAR(80) NOT NULL, blurb TEXT, PRIMARY KEY (id));
        CREATE TRIGGER tidy AFTER INSERT ON book BEGIN UPDATE book SET blurb = ';' WHERE rowid = new.rowid; END;
    """,
}


@pytest.mark.parametrize("url", DUMPS)
@pytest.mark.parametrize("url_is_known", [True, False])
def test_a_dump_gives_a_source_table(project, url, url_is_known):
    schema = project.write("dump.sql", DUMPS[url])
    settings = {"url": url if url_is_known else "${URL}", "schema": str(schema), "table": "book"}
    fields = [(field.name, type_name(field.type)) for field in make("broker", "sql", settings).describe().fields]
    assert fields == [("id", "int"), ("title", "str"), ("blurb", "str | None")]


def test_validation_checks_the_mapping_against_a_schema_file_with_no_connection(project):
    project.write("shop.sql", "CREATE TABLE `items` (`id` int NOT NULL, `title` text, KEY `date` (`id`));")
    project.write(
        "brick.py", "from typing import TypedDict\nclass Item(TypedDict):\n  name: str\ndef process(item: Item): pass\n"
    )
    broker = {"broker": "sql", "url": "mysql://me:${PASSWORD}@${HOST}/shop", "table": "items", "schema": "shop.sql"}
    project.solution({"items": broker, "use": {"brick": "brick.py"}}, ["items -> use"])
    assert "Its columns are id, title." in project.compose("validate", "solution.json", expect=2).stderr


def test_inspect_shows_a_live_table(project, postgresql):
    table = filled(postgresql, records(0, 2))["table"]
    components = {"items": {"broker": "sql", "url": "${URL}", "table": table}, "out": {"sink": "stdout"}}
    project.solution(components, ["items -> out"])
    shown = project.compose("inspect", "solution.json", "items", env={"URL": postgresql.url}).stdout
    assert "name" in shown and "née" in shown and PASSWORD not in shown
    printed = project.compose("run", "solution.json", env={"URL": postgresql.url}).stdout
    assert list(map(json.loads, printed.splitlines())) == records(0, 2)


def test_asking_for_tls_never_falls_back_to_plain_text(server):
    with pytest.raises(RunError, match="SSL"):
        read_all("sql", {"url": f"{server.url}?ssl=true", "query": "SELECT 1", "retry_for": 0})


def test_a_schema_file_as_windows_macos_or_a_web_page_leaves_it(tmp_path):
    schema = tmp_path / "shop.sql"
    schema.write_bytes("\ufeffcreate table items (\r\n cafe\u0301\xa0int not null\r\n)".encode())
    table = make("broker", "sql", {"url": "mysql://db/shop", "table": "Items", "schema": str(schema)}).describe()
    assert [(field.name, type_name(field.type)) for field in table.fields] == [("cafe\u0301", "int")]
