"""Endpoints with no reply sink, and what happens when callers cannot be served."""

import http.client
import socket
import ssl

import psutil

from composer.deploy.keys import ensure_keys
from tests.broker_runtime.engine.recovery.local import kill, process_of, running
from tests.broker_runtime.serving.endpoint.calling import Caller, lines_of, serving
from tests.support import free_port, wait_until


def test_what_was_acknowledged_survives_the_death_of_every_process(project):
    port = free_port()
    components = {"api": {"broker": "endpoint", "port": port}, "out": {"sink": "jsonl", "path": "out.jsonl"}}
    project.solution(components, ["api -> out"])
    with serving(project, port) as (run, call):
        assert kill(run, "out")
        assert call({"n": 110}).status == 202
        everyone = [psutil.Process(run.pid), *(process_of(run, name) for name in ("connector", "api", "out"))]
        answers = call.together([{"n": n} for n in range(100)]) + [call({"n": n}) for n in range(100, 110)]
        for process in everyone:
            process.suspend()
        for process in reversed(everyone):
            process.kill()
    assert answers == [(202, None)] * 110

    with serving(project, port):
        wait_until(lambda: len(lines_of(project, "out.jsonl")) >= 111)
    assert sorted(line["n"] for line in lines_of(project, "out.jsonl")) == list(range(111))


def test_a_port_in_use_fails_the_run_and_says_so(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        project.solution({"api": {"broker": "endpoint", "port": port}, "out": {"sink": "reply"}}, ["api -> out"])
        assert f"api: Cannot listen on 127.0.0.1:{port}" in project.compose("run", "solution.json", expect=1).stderr


def test_overload_and_timeouts_over_tls_with_a_token_of_ones_own(project):
    port, keys = free_port(), ensure_keys(project.root / "tls")
    project.write(
        "slow.py",
        """
        import time
        from pathlib import Path

        def process(packet):
            Path("held").touch()
            while not Path("released").exists():
                time.sleep(0.01)
            return packet
        """,
    )
    tls = {"cert_file": "tls/keys/member/cert.pem", "key_file": "tls/keys/member/key.pem"}
    api = {"broker": "endpoint", "port": port, "token": "${API_TOKEN}", "timeout": 1, "max_pending": 4, **tls}
    project.solution({"api": api, "slow": {"brick": "slow.py"}, "out": {"sink": "reply"}}, ["api -> slow -> out"])
    trust = ssl.create_default_context(cafile=keys.member / "ca.pem")
    call = Caller(port, "open-sesame")
    call.connection = lambda: http.client.HTTPSConnection("127.0.0.1", port, context=trust, timeout=120)

    with running(project, env={"API_TOKEN": "open-sesame"}):
        wait_until(call.is_up)
        assert call({"n": 0}) == (504, {"error": "There was no answer in 1 s. The request may still be processed."})
        errors = wait_until(lambda: _refusals(call))
        project.write("released", "")
        assert wait_until(lambda: (answer := call({"n": -1})).status == 200 and answer.body) == {"n": -1}
    assert errors == {
        "4 callers are waiting already, so the request was not taken. Try again.",
        "The solution was too busy to take the request for 1 s. Try again.",
    }


def _refusals(call):
    answers = call.together([{"n": n} for n in range(12)])
    assert {answer.status for answer in answers} <= {503, 504}
    errors = {answer.body["error"] for answer in answers if answer.status == 503}
    return errors if len(errors) > 1 else None
