import json
import os
import socket
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.broker_runtime.engine.recovery.local import running
from tests.support import free_port, wait_until

AWAY_FOR = float(os.environ.get("COMPOSER_TEST_OUTAGE", "0"))  # seconds, beyond what it takes to see the status


@contextmanager
def reachable(port, server_port):
    """The server is at `port` too, until the block ends and cuts every connection."""
    sockets = [socket.create_server(("127.0.0.1", port))]

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                pair = [sockets[0].accept()[0], socket.create_connection(("127.0.0.1", server_port))]
                sockets.extend(pair)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    try:
        yield
    finally:
        for each in sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def test_an_endless_run_outlasts_its_database_and_says_so_meanwhile(project, postgresql):
    def waiting():
        members = json.loads(project.compose("status", "solution.json", "--json").stdout)["members"]
        return {name for name, member in members.items() if member["beat"]["outage"]}

    def copied():
        return [row[0] for row in postgresql.run(f"SELECT id FROM {copy} ORDER BY id")]

    orders, copy = postgresql.new_table("id int PRIMARY KEY"), postgresql.new_table("id int")
    port, real_port = free_port(), urlsplit(postgresql.url).port
    rows = {"broker": "sql", "url": "${URL}", "table": orders, "key": "id", "poll": 0.2}
    project.solution({"rows": rows, "out": {"sink": "sql", "url": "${URL}", "table": copy}}, ["rows -> out"])
    postgresql.run(f"INSERT INTO {orders} VALUES (1)")
    with running(project, env={"URL": postgresql.url.replace(str(real_port), str(port))}) as run:
        with reachable(port, real_port):
            wait_until(lambda: copied() == [1])
        postgresql.run(f"INSERT INTO {orders} VALUES (2)")
        wait_until(lambda: "rows" in waiting())
        time.sleep(AWAY_FOR)
        assert "rows waits for its server: " in project.compose("status", "solution.json").stdout
        with reachable(port, real_port):
            wait_until(lambda: copied() == [1, 2] and not waiting())
            run.terminate()
            assert run.wait(60) == 0
