"""A group with an endpoint in each of its processes."""

import re
import socket
from contextlib import suppress
from functools import partial
from http.client import HTTPException

from tests.broker_runtime.engine.recovery.local import kill, running
from tests.broker_runtime.serving.endpoint.calling import Caller, serving
from tests.broker_runtime.serving.endpoint.test_models import LOOK, callers
from tests.support import free_port, wait_until

BRICKS = """
    import os, time
    from broker_runtime import BrickBase

    def slow(request):
        time.sleep(0.05)
        return {"pid": os.getpid()}

    def count_to(request):
        yield from range(request["n"])

    class Tally(BrickBase):
        def setup(self):
            self.counts = {}

        def process(self, request):
            self.counts[request["key"]] = self.counts.get(request["key"], 0) + 1
            return self.counts[request["key"]]
"""


def served(project, port, brick, together=True, **link):
    project.write("bricks.py", BRICKS)
    components = {
        "api": {"broker": "endpoint", "port": port, "replicas": 2},
        "model": {"brick": f"bricks.py:{brick}", "replicas": 2},
        "out": {"sink": "reply"},
    }
    connections = [{"from": "api", "to": "model", **link}, "model -> out"]
    project.solution(components, connections, together=[list(components)] * together)
    return serving(project, port)


def is_answered(call, request):
    with suppress(OSError, HTTPException):
        return call(request).status == 200


def test_slow_requests_of_one_connection_are_shared_by_all_processes(project):
    with served(project, free_port(), "slow") as (_, call), socket.create_connection(("127.0.0.1", call.port)) as line:
        line.sendall(
            f"POST / HTTP/1.1\r\nAuthorization: Bearer {call.token}\r\nContent-Length: 2\r\n\r\n{{}}".encode() * 60
        )
        line.sendall(b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n")
        with line.makefile("rb") as answers:
            pids = re.findall(rb'"pid":(\d+)', answers.read())
    assert (len(pids), len(set(pids))) == (60, 2)


def test_each_process_replies_for_itself_and_in_order(project):
    counts = range(2000, 2040)
    with served(project, free_port(), "count_to") as (_, call):
        answers = call.together([{"n": n} for n in counts], "/all")
    assert answers == [(200, list(range(n))) for n in counts]


def test_state_outlasts_a_kill_and_each_change_of_the_group(project):
    port, requests = free_port(), [{"key": key} for key in range(20)]
    for turn, together in enumerate((False, True, False), start=1):
        with served(project, port, "Tally", together, grouping={"fields": ["key"]}) as (run, call):
            if together:
                assert kill(run, "api.1")
                wait_until(partial(is_answered, call, {"key": "other"}))
            assert call.together(requests) == [(200, turn)] * 20
            run.terminate()
            assert run.wait(60) == 0


def test_a_new_version_takes_over_each_process_with_no_failed_request_and_none_outlives_the_watch(project):
    project.write("look.py", LOOK)
    api = {"broker": "endpoint", "port": (port := free_port()), "public": True, "replicas": 2, "timeout": 200}
    components = {"api": api, "look": {"brick": "look.py"}, "out": {"sink": "reply"}}
    project.solution(components, ["api -> look -> out"], together=[{"components": list(components), "replicas": 2}])
    with running(project, "--watch"):
        wait_until((call := Caller(port, "")).is_up)
        with callers(port, "/"):
            project.write("look.py", LOOK.replace("= 0", "= 1"))
            wait_until(lambda: "is serving" in (project.root / "log.txt").read_text())
            assert {answer.body["version"] for answer in call.together([{}] * 20)} == {1}
    wait_until(lambda: not call.is_up())
