import json
import sqlite3
from contextlib import closing

import pytest

from broker_runtime.api.plugin import Context, Outage
from broker_runtime.builtin.net.retries import Backoff, Unavailable
from broker_runtime.builtin.sql.address import DatabaseSettings
from broker_runtime.errors import RunError
from tests.broker_runtime.builtin.sinks.support import make
from tests.broker_runtime.engine.recovery.local import running
from tests.support import free_port, wait_until


def seconds_until_it_gives_up(context, **settings):
    now = 0.0
    backoff = Backoff(DatabaseSettings.read({"url": "sqlite:///x", **settings}).retry_for, context, lambda: now)
    with pytest.raises(RunError, match="Gave up"):
        while True:
            now += backoff.after(Unavailable("It is away"))
    return round(now)


def test_only_an_endless_run_with_no_retry_for_outlasts_a_long_outage():
    endless = Context("rows", endless=True)
    assert seconds_until_it_gives_up(endless) == 86400
    assert endless.health.outage == Outage("It is away", overdue=True)
    assert seconds_until_it_gives_up(endless, retry_for=30) == seconds_until_it_gives_up(Context("rows")) == 30
    assert endless.health.outage == Outage("It is away", overdue=False)


def nowhere(**settings):
    return {"url": f"postgresql://tester@127.0.0.1:{free_port()}/shop", "table": "orders", **settings}


def test_a_source_that_cannot_connect_is_not_inactive(project):
    rows = {"broker": "sql", **nowhere(key="id", poll=1, retry_for=5)}
    project.solution({"rows": rows, "out": {"sink": "jsonl", "path": "out.jsonl"}}, ["rows -> out"])
    condition = {"condition": {"success": {"inactive_for_more_than": "1s"}}}
    book = {"name": "down", "applications": [{"name": "load", "solution": "solution.json", "exit": condition}]}
    said = project.compose("run", project.write("book_structure.json", book), expect=1).stderr
    assert "Gave up" in said and "inactive" not in said


def test_status_names_a_sink_that_waits_for_its_server(project):
    def waiting():
        shown = project.compose("status", "solution.json", "--json", expect=None).stdout or '{"members": {}}'
        return {name for name, member in json.loads(shown)["members"].items() if member["beat"]["outage"]}

    with closing(sqlite3.connect(project.root / "in.db", isolation_level=None)) as database:
        database.executescript("CREATE TABLE orders (id INTEGER PRIMARY KEY); INSERT INTO orders VALUES (1)")
        rows = {"broker": "sql", "url": "sqlite:///in.db", "table": "orders", "key": "id", "poll": 0.1}
        project.solution({"rows": rows, "out": {"sink": "sql", **nowhere()}}, ["rows -> out"])
        with running(project):
            wait_until(lambda: waiting() == {"out"})
            said = project.compose("status", "solution.json").stdout
    assert "out waits for its server: " in said and "stalled" not in said
    assert "Trying again for a day." in (project.root / "log.txt").read_text()


def test_a_kafka_broker_that_resumes_while_kafka_is_away_says_so():
    settings = {"servers": f"127.0.0.1:{free_port()}", "topic": "clicks"}
    with closing(make("broker", "kafka", settings, endless=True)) as broker:
        chunks = broker.read({"topic": "clicks", "offsets": [[0, 5]], "ends": [[0, 5]]})
        wait_until(lambda: next(chunks) and "Kafka at" in str(broker.context.health.outage))
