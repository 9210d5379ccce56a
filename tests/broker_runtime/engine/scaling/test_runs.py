"""`compose scale` and replicas that follow the load, in real local runs."""

import itertools
import json
import signal
from contextlib import closing
from http.client import HTTPConnection
from itertools import takewhile

from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.broker_runtime.engine.recovery.local import kill, process_of, running
from tests.broker_runtime.engine.scaling.flows import BRICKS, check_output, go_through_moves, replicas, write_flow
from tests.support import free_port, wait_until


def test_counts_and_windows_are_exact_through_moves_and_kills(project):
    write_flow(project)
    with running(project) as run:
        go_through_moves(project, lambda member: kill(run, member))
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 0
    check_output(project)


def test_a_run_with_no_checkpoint_gets_replicas_and_no_process_starts_again(project):
    project.write("bricks.py", BRICKS)
    slow = {"brick": "bricks.py:Slow", "options": {"hurry": "hurry"}}
    components = {
        "numbers": {"brick": "bricks.py:numbers", "options": {"last": 20_000}},
        "asked": slow | {"in_flight": 2},  # so that it hands its calls in, and a leaver has some
        "following": slow | {"replicas": {"min": 1, "max": 2}},
        "plain": {"brick": "bricks.py:Plain"},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["numbers -> asked -> following -> plain -> out"])
    with running(project) as run:
        wait_until(lambda: (status_of(project) or {}).get("phase") == "running", "the start", 120)
        project.compose("scale", "solution.json", "asked=3")
        wait_until(lambda: replicas(project, "following") == 2, "the bottleneck to grow", 120)
        refused = project.compose("scale", "solution.json", "asked=2", "plain=2", expect=2).stderr
        assert "plain keeps plain state (self.total), which cannot move" in refused
        assert replicas(project, "asked") == 3
        project.compose("scale", "solution.json", "asked=2")
        wait_until(lambda: not process_of(run, "asked.2"), "the third replica to leave")
        project.write("hurry", "")
        assert run.wait(120) == 0
    rows, status, log = project.jsonl("out.jsonl"), status_of(project), (project.root / "log.txt").read_text()
    assert sorted(row["n"] for row in rows) == [*range(20_000)]
    assert [row["count"] for row in rows] == [*range(1, 20_001)]
    assert (status["generation"], len({row["pid"] for row in rows})) == (1, 2)
    assert (
        sum(it["beat"]["counts"]["received"] for it in status["members"].values() if it["component"] == "asked")
        == 20_000
    )
    assert log.count("torn down") == 5
    assert "is not running" in project.compose("scale", "solution.json", "asked=2", expect=2).stderr


def test_no_request_fails_while_the_brick_that_answers_it_is_scaled(project):
    project.write("bricks.py", "def double(row):\n    return {'n': 2 * row['n']}\n")
    components = {
        "api": {"broker": "endpoint", "port": (port := free_port()), "public": True},
        "double": {"brick": "bricks.py:double"},
        "answer": {"sink": "reply"},
    }
    project.solution(components, [{"from": "api", "to": "double", "grouping": {"fields": ["n"]}}, "double -> answer"])

    def ask(packet):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST", "/", json.dumps(packet), {"Content-Type": "application/json"})
            return (answer := connection.getresponse()).status, json.load(answer)

    with running(project):
        wait_until(lambda: "Listening" in (project.root / "log.txt").read_text())
        for count in (2, 1, 3):
            with project.start("scale", "solution.json", f"double={count}") as scaling:
                for n in takewhile(lambda _: scaling.poll() is None, itertools.count()):
                    assert ask({"n": n}) == (200, {"n": 2 * n})
                assert scaling.returncode == 0
        assert ask({"keyless": 1})[0] == 422
