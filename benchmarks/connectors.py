"""Rows a second of each sink, and of the SQL and network brokers, beside their drivers' own bulk rates.

    python -m benchmarks.connectors [files] [sql] [network] [flows] [--rows N]

The servers are those of the tests, on loopback. `flows` are whole `compose run`s, with their peak memory.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, closing, redirect_stdout, suppress
from functools import partial
from http.server import HTTPServer
from pathlib import Path

import psutil

from broker_runtime.api.types import Type
from broker_runtime.mapping import source_table
from tests.broker_runtime.builtin.net import servers as network
from tests.broker_runtime.builtin.net.conftest import Handler
from tests.broker_runtime.builtin.sinks.support import make, start_sink
from tests.broker_runtime.builtin.sql import servers

TABLE = source_table({"id": Type("int"), "sensor": Type("str"), "value": Type("float"), "count": Type("int")})
NAMES = [field.name for field in TABLE.fields]
COLUMNS = "id bigint, sensor varchar(20), value double precision, count bigint"
FRAME = 5000
REPEATS = 3


def frames(count):
    """As columns, which is how a typed link brings them."""
    rows = [(number, f"sensor-{number % 100}", number / 7, number % 1000) for number in range(count)]
    parts = (rows[start : start + FRAME] for start in range(0, count, FRAME))
    return rows, [dict(zip(NAMES, map(list, zip(*part, strict=True)), strict=True)) for part in parts]


def as_packets(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def timed(work, before):
    before()
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def report(name, count, ours, theirs=None, before=lambda: None):
    """The best of some runs, taken in turns: by the clock, and by this process's CPU time."""
    gc.freeze()
    runs = [[timed(work, before) for work in filter(None, (ours, theirs))] for _ in range(REPEATS)]
    line = f"{name:<36}"
    for index, clock in enumerate(("wall", "CPU")):
        rates = [count / min(times[index] for times in each) for each in zip(*runs, strict=True)]
        beside = f", driver {rates[1]:>10,.0f}/s, {rates[0] / rates[1]:>4.0%}" if theirs else ""
        line += f"   {clock} {rates[0]:>10,.0f}/s{beside}"
    print(line, flush=True)


def write(name, settings, batches):
    with closing(start_sink(name, settings, takes=TABLE, run_id=uuid.uuid4().hex)) as sink:
        for batch in batches:
            rejected = sink.write_columns(batch) if isinstance(batch, dict) else None
            if rejected is None:
                rejected = sink.write(as_packets(batch) if isinstance(batch, dict) else batch)
            assert not rejected, rejected[0]
        sink.publish(sink.stage())


def read(name, settings, count, takes=TABLE):
    with closing(make("broker", name, settings, takes=takes, run_id=uuid.uuid4().hex)) as broker:
        for chunk in broker.read(None):
            count -= len(chunk.packets if isinstance(chunk.packets, list) else next(iter(chunk.packets.values())))
            if count <= 0:
                return
    raise AssertionError(f"{count} records are missing")


def files(folder, count):
    columns = frames(count)[1]
    packets = list(map(as_packets, columns))
    for name in "jsonl", "csv", "parquet":
        for form, batches in ("columns", columns), ("packets", packets):
            report(f"{name} sink, {form}", count, partial(write, name, {"path": f"{folder}/{name}"}, batches))
    with Path(folder, "stdout").open("w") as file:
        sink = start_sink("stdout", {})

        def print_all():
            with redirect_stdout(file):
                list(map(sink.write, packets))

        report("stdout sink, into a file", count, print_all)


def databases(stack, folder):
    yield "SQLite", servers.Server(f"sqlite:///{folder}/bench.db")
    yield "PostgreSQL", stack.enter_context(servers.postgres(durable=True))
    yield "MariaDB", stack.enter_context(servers.mariadb(durable=True))


def driver_write(server, table, rows):
    with server.connect() as database:
        cursor = database.connection.cursor()
        cursor.execute("BEGIN")
        if database.address.dialect == "postgresql":
            with cursor.copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            cursor.executemany(f"INSERT INTO {table} VALUES ({', '.join([database.MARK] * len(NAMES))})", rows)
        cursor.execute("COMMIT")


def driver_read(server, table):
    with server.connect() as database:
        database.run("BEGIN")
        with database.streaming(f"SELECT * FROM {table}", (), is_query=True) as cursor:
            while cursor.fetchmany(FRAME):
                pass


def sql(folder, count):
    rows, columns = frames(count)
    with ExitStack() as stack:
        for name, server in databases(stack, folder):
            for kind, key in ("", ""), (", primary key", ", PRIMARY KEY (id)"):
                table = server.new_table(COLUMNS + key)
                settings = {"url": server.url, "table": table}
                empty = partial(server.run, f"{'DELETE FROM' if name == 'SQLite' else 'TRUNCATE'} {table}")
                ours, theirs = partial(write, "sql", settings, columns), partial(driver_write, server, table, rows)
                report(f"sql sink, {name}{kind}", count, ours, theirs, before=empty)
            for kind, more in ("", {}), (", by key", {"key": "id"}):
                ours = partial(read, "sql", settings | more, count)
                report(f"sql broker, {name}{kind}", count, ours, partial(driver_read, server, table))


def over_network(folder, count):
    from confluent_kafka import Producer
    from paho.mqtt.publish import multiple

    packets = [packet for columns in frames(min(count, 50_000))[1] for packet in as_packets(columns)]
    web, page = HTTPServer(("127.0.0.1", 0), Handler), json.dumps(packets).encode()
    web.requests, web.answer = [], lambda request: (200, {}, {} if request.body else page)
    threading.Thread(target=web.serve_forever, daemon=True).start()
    url = {"url": f"http://127.0.0.1:{web.server_port}"}
    report("http broker", len(packets), partial(read, "http", url, len(packets)))
    report("webhook sink", 2000, partial(write, "webhook", url, [packets[:2000]]))
    report("webhook sink, batch 500", len(packets), partial(write, "webhook", url | {"batch": 500}, [packets]))

    cluster = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    address = cluster.list_topics("bench", timeout=30).brokers[1]
    topic = {"servers": f"{address.host}:{address.port}", "topic": "bench"}
    batches = [packets[start : start + FRAME] for start in range(0, len(packets), FRAME)]
    report("kafka sink (mock cluster)", len(packets), partial(write, "kafka", topic, batches))
    report("kafka broker (mock cluster)", len(packets), partial(read, "kafka", topic, len(packets)))

    with network.mosquitto(Path(folder)) as port:
        login = {"username": "tester", "password": network.PASSWORD}
        retained = [(f"bench/{packet['id']}", json.dumps(packet), 1, True) for packet in packets[:20_000]]
        multiple(retained, "127.0.0.1", port, auth=login)
        settings = {"url": f"mqtt://tester:{network.PASSWORD}@127.0.0.1:{port}", "topic": "bench/#"}
        report("mqtt broker", len(retained), partial(read, "mqtt", settings, len(retained)))
    with network.snmpd(Path(folder), {f"1.{row}": f"integer {row}" for row in range(2000)}) as host:
        settings = {"host": host, "community": network.PASSWORD, "walk": {"value": f"{network.PRIVATE}.1"}}
        report("snmp broker, walk", 2000, partial(read, "snmp", settings, 2000, Type("any")))


def flows(folder, count):
    """MariaDB into PostgreSQL and back, with a tenth of the rows and with all."""
    with servers.mariadb() as mariadb, servers.postgres() as postgres:
        for size in count // 10, count:
            numbers = (
                f"SELECT seq AS id, concat('sensor-', seq % 100) AS sensor, seq / 7e0 AS value FROM seq_1_to_{size}"
            )
            table = postgres.new_table()
            source, target = {"url": "${FROM}", "query": numbers}, {"url": "${TO}", "table": table}
            run_flow(
                f"MariaDB to PostgreSQL, {size:,}", folder, size, source, {"sink": "sql", **target}, mariadb, postgres
            )
            assert postgres.run(f"SELECT count(*) FROM {table}") == [(size,)]
            file = {"sink": "parquet", "path": "out.parquet"}
            run_flow(f"PostgreSQL to Parquet, {size:,}", folder, size, target, file, mariadb, postgres)


def run_flow(name, folder, count, source, sink, origin, destination):
    solution = {"name": "bench", "components": {"a": {"broker": "sql", **source}, "b": sink}, "connections": ["a -> b"]}
    Path(folder, "solution.json").write_text(json.dumps(solution))
    command, began, peak = [sys.executable, "-m", "composer", "run", "solution.json"], time.perf_counter(), 0
    environment = os.environ | {"FROM": origin.url, "TO": destination.url}
    with psutil.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max([peak, *(member.memory_info().rss for member in run.children(recursive=True))])
            time.sleep(0.1)
    assert run.returncode == 0
    print(f"{name:<42}{count / (time.perf_counter() - began):>11,.0f}/s   largest process {peak >> 20} MB", flush=True)


if __name__ == "__main__":
    parts = {"files": files, "sql": sql, "network": over_network, "flows": flows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rows", type=int)
    arguments = parser.parse_args()
    gc.set_threshold(50_000, 20, 20)  # as in every member, and here for the drivers too
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](scratch, arguments.rows or (5_000_000 if part == "flows" else 300_000))
