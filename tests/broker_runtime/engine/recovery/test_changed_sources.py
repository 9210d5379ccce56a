"""A position belongs to its source."""

import re
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from broker_runtime.engine.connector.origins import origins_of, to_run_anew
from broker_runtime.engine.connector.roster import Seat
from broker_runtime.engine.member.hosted_broker import HostedBroker
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.placement import Placement
from broker_runtime.errors import RunError
from composer.check.planning import plan
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import wait_until

OUT = {"sink": "jsonl", "path": "out.jsonl"}
ORDERS = {"broker": "sql", "url": "postgresql://me:${PASSWORD}@db/shop", "table": "orders", "key": "id", "poll": 1}
CLICKS = {"broker": "kafka", "servers": "a:9092,b:9092", "topic": "clicks"}
PRICES = {"broker": "csv", "path": "prices.csv"}
JOIN = {"brick": "join", "options": {"key": "item"}}
FIRST = {"from": "prices", "to": "priced.right", "first": True}
OWN_LOOKUP = """
    from broker_runtime import BrickBase

    class Brick(BrickBase):
        def process(self, packet, port): ...
"""
PRICING = ["rows -> priced.left", FIRST, "priced -> out"]


@pytest.fixture
def start(project, monkeypatch):
    """Compares a solution with the one before, as a connector does, and gives the components that start over."""
    stored = {}

    def start(components, connections=("rows -> out",), forget=(), in_container=False, **variables):
        for name, value in {"PASSWORD": "first", **variables}.items():
            monkeypatch.setenv(name, value)
        blueprint = plan(project.solution(components | {"out": OUT}, connections)).blueprint
        placement, seats = Placement(root="" if in_container else str(project.root)), {}
        for node in blueprint.nodes:
            seats[node.name] = Seat("")
            if node.kind == "broker":
                broker = HostedBroker(Assignment(blueprint, node, placement, project.root), Mock())
                seats[node.name].origin = broker.origin()
        now = origins_of(blueprint, seats)
        anew = to_run_anew(blueprint, stored or now, now, now.keys() - set(forget))
        stored.update(now)
        return anew

    return start


@pytest.mark.parametrize(
    ("source", "change", "named"),
    [
        (ORDERS, {"table": "staging"}, "table"),
        (ORDERS, {"key": "at"}, "key"),
        (ORDERS, {"url": "postgresql://me:${PASSWORD}@db/other"}, "url"),
        (ORDERS, {"url": "postgresql://me:${PASSWORD}@test-db/shop"}, "url"),
        (ORDERS, {"url": "postgresql://me:${PASSWORD}@db/shop?options=-csearch_path%3Ddev"}, "url"),
        (ORDERS | {"table": "", "query": "SELECT * FROM a"}, {"query": "SELECT * FROM b"}, "query"),
        (CLICKS, {"topic": "views"}, "topic"),
        (CLICKS, {"servers": "test:9092"}, "servers"),
    ],
)
def test_another_source_is_refused_by_name_with_two_ways_out(start, source, change, named):
    start({"rows": source})
    with pytest.raises(RunError, match=f'rows has a position that belongs to another "{named}"') as refusal:
        start({"rows": source | change})
    consent = {"same_source": re.search(r'"same_source": "(\w+)"', str(refusal.value))[1]}
    start({"rows": source | change | consent})
    with pytest.raises(RunError, match="--forget rows"):  # the consent was to one change
        start({"rows": source | consent})
    start({"rows": source}, forget=["rows"])


@pytest.mark.parametrize(
    ("source", "change"),
    [
        (ORDERS, {"poll": 5, "retry_for": "1h", "mapping": {"number": "id"}}),
        (ORDERS, {"url": "${URL}"}),
        (CLICKS, {"servers": "b:9092, a:9092", "config": {"sasl.password": "${PASSWORD}"}}),
        ({"broker": "mqtt", "url": "mqtt://hub", "topic": "a"}, {"topic": "b"}),
    ],
)
def test_the_same_source_goes_on(start, source, change):
    start({"rows": source})
    url = "jdbc:postgresql://DB:5432/shop?user=you&password=rotated&sslmode=require"
    assert start({"rows": source | change}, PASSWORD="rotated", URL=url) == set()


def test_a_path_is_the_same_in_a_container(start, project):
    project.write("in.db", b"")
    start({"rows": ORDERS | {"url": "sqlite:///in.db"}})
    assert start({"rows": ORDERS | {"url": "sqlite:///./in.db"}}, in_container=True) == set()


def test_reference_data_is_read_again_only_where_that_is_right(start, project):
    project.write("own.py", OWN_LOOKUP)
    joined = {"rows": ORDERS, "prices": PRICES, "priced": JOIN}
    project.write("prices.csv", "item,price\ntea,1\n")
    start(joined, PRICING)
    project.write("prices.csv", "item,price\ntea,1\n")  # as a checkout does
    assert start(joined, PRICING) == set()
    for forgotten in ("prices", "priced"):
        assert start(joined, PRICING, forget=[forgotten]) == {"prices", "priced"}
    with pytest.raises(RunError, match=r"needs prices again\. Add --forget prices"):
        start(joined | {"priced": {"brick": "own.py"}}, PRICING, forget=["priced"])
    with pytest.raises(RunError, match=r"beside the new\. Add --forget priced"):
        start(joined, [*PRICING, "prices -> out"], forget=["prices"])

    project.write("prices.csv", "item,price\ntea,2\n")
    with pytest.raises(RunError, match="prices has read data that has changed since"):
        start(joined | {"priced": {"brick": "own.py"}}, PRICING)
    with pytest.raises(RunError, match="prices has read data that has changed since"):
        start(joined, [*PRICING, "prices -> out"])
    assert start(joined, PRICING) == {"prices", "priced"}

    table = joined | {"prices": {"broker": "sql", "url": ORDERS["url"], "table": "prices"}}
    assert start(table, PRICING) == start(table, PRICING) == {"prices", "priced"}


def test_what_has_ended_behind_a_forgotten_source_starts_over_with_all_its_input(start, project):
    project.write("prices.csv", "item,price\ntea,1\n")
    components = {"rows": ORDERS, "prices": PRICES, "taxes": PRICES, "both": JOIN}
    connections = ["rows -> out", "prices -> both.left", "taxes -> both.right", "both -> out"]
    with pytest.raises(RunError, match="Add --forget taxes"):
        start(components, connections, forget=["prices"])
    assert start(components, connections, forget=["prices", "taxes"]) == {"both"}


def add_orders(project, file, *ids):
    with closing(sqlite3.connect(project.root / file)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT)")
        database.executemany("INSERT INTO orders VALUES (?, 'tea')", [(number,) for number in ids])


def published(project):
    return project.jsonl("out.jsonl") if (project.root / "out.jsonl").exists() else []


def run_until(project, count, *options, **env):
    with running(project, *options, env=env) as run:
        wait_until(lambda: len(published(project)) >= count or run.poll() is not None)
        run.terminate()
        assert run.wait(60) == 0


def test_a_position_is_not_kept_across_databases(project):
    add_orders(project, "dev.db", 1, 2)
    add_orders(project, "prod.db", 1, 2, 3)
    project.solution({"rows": ORDERS | {"url": "sqlite:///${STAGE}.db"}, "out": OUT}, ["rows -> out"])
    run_until(project, 2, STAGE="dev")
    assert 'another "url"' in project.compose("run", "solution.json", env={"STAGE": "prod"}, expect=2).stderr
    assert [row["id"] for row in published(project)] == [1, 2]
    run_until(project, 5, "--forget", "rows", STAGE="prod")
    assert [row["id"] for row in published(project)] == [1, 2, 1, 2, 3]


def test_a_forgotten_file_passes_again_through_what_had_ended(project):
    add_orders(project, "in.db", 1)
    project.write("prices.csv", "item,price\ntea,1\n")
    components = {"rows": ORDERS | {"url": "sqlite:///in.db"}, "orders": OUT | {"path": "orders.jsonl"}}
    components |= {"prices": PRICES, "copy": {"brick": "splitter"}, "out": OUT}
    project.solution(components, ["rows -> orders", "prices -> copy -> out"])
    run_until(project, 1)
    project.write("prices.csv", "item,price\ntea,2\n")
    assert "prices has read data that has changed" in project.compose("run", "solution.json", expect=2).stderr
    run_until(project, 2, "--forget", "prices")
    assert [row["price"] for row in published(project)] == [1, 2]
    assert project.jsonl("orders.jsonl") == [{"id": 1, "item": "tea"}]


def test_an_incremental_position_is_not_kept_across_databases(project):
    add_orders(project, "dev.db", 1, 2)
    add_orders(project, "prod.db", 1, 2, 3)
    rows = {"broker": "sql", "url": "sqlite:///${STAGE}.db", "table": "orders", "key": "id", "incremental": True}
    out = {"sink": "sql", "url": "sqlite:///out/copy.db", "table": "orders", "mode": "append"}
    project.solution({"rows": rows, "out": out}, ["rows -> out"])
    project.compose("run", "solution.json", env={"STAGE": "dev"})
    assert 'another "url"' in project.compose("run", "solution.json", env={"STAGE": "prod"}, expect=2).stderr
    add_orders(project, "dev.db", 3)
    project.compose("run", "solution.json", env={"STAGE": "dev"})
    project.compose("run", "solution.json", "--forget", "rows", env={"STAGE": "prod"})
    with closing(sqlite3.connect(project.root / "out/copy.db")) as database:
        assert database.execute("SELECT id FROM orders").fetchall() == [(1,), (2,), (3,)] * 2


def test_edited_reference_data_counts_from_the_next_start_and_not_from_a_crash(project):
    add_orders(project, "in.db", 1)
    project.write("prices.csv", "item,price\ntea,1\n")
    project.write("double.py", "def process(row):\n    return row | {'price': 2 * row['price']}\n")
    rows = ORDERS | {"url": "sqlite:///in.db", "poll": 0.1}
    components = {"rows": rows, "prices": PRICES, "double": {"brick": "double.py"}, "priced": JOIN, "out": OUT}
    project.solution(
        components, ["rows -> priced.left", "prices -> double", FIRST | {"from": "double"}, "priced -> out"]
    )
    with running(project) as run:
        wait_until(lambda: published(project))
        project.write("prices.csv", "item,price\ntea,50\n")
        assert kill(run, "priced")
        add_orders(project, "in.db", 2)
        wait_until(lambda: len(published(project)) == 2)
        run.terminate()
        assert run.wait(60) == 0
    add_orders(project, "in.db", 3)
    run_until(project, 3)
    assert [(row["id"], row["price"]) for row in published(project)] == [(1, 2), (2, 2), (3, 100)]
