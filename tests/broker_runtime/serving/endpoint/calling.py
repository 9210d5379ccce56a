"""Runs a solution with endpoints on loopback, and calls it."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from broker_runtime.data.codec.packets import decode
from composer.folders import home_of
from tests.broker_runtime.engine.recovery.local import running
from tests.support import wait_until


class Answer(NamedTuple):
    status: int
    body: Any


class Caller:
    def __init__(self, port, token):
        self.port, self.token = port, token

    def __call__(self, body=None, path="/", method="POST", **options):
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        data = json.dumps(body) if isinstance(body, dict | list) else body
        with closing(self.connection()) as connection:
            connection.request(method, path, data, headers, **options)
            response = connection.getresponse()
            text = response.read()
        return Answer(response.status, json.loads(text) if text else None)

    def connection(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def together(self, bodies, path="/"):
        with ThreadPoolExecutor(64) as pool:
            return list(pool.map(lambda body: self(body, path), bodies))

    def is_up(self):
        with suppress(OSError, http.client.HTTPException):
            return self(path="/health", method="GET").status == 200


@contextmanager
def serving(project, *ports, env=None):
    """Gives the run, and a caller with the generated token for each port."""
    with running(project, env=env) as run:
        callers = [Caller(port, "") for port in ports]
        wait_until(lambda: run.poll() is not None or all(caller.is_up() for caller in callers))
        assert run.poll() is None
        for caller in callers:
            caller.token = token_of(project)
        yield run, *callers


def token_of(project):
    return (home_of(project.root / "solution.json") / "keys/member/token").read_text().strip()


def lines_of(project, path):
    """The whole lines of a file that a run is still adding to."""
    file = project.root / path
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


class Listener:
    """A caller with no connection."""

    def __init__(self):
        self.streamed, self.outcome = [], None

    def pass_on(self, reply):
        self.streamed.append(decode(reply))

    def answer(self, replies):
        self.outcome = list(map(decode, replies))

    def refuse(self, refusal):
        self.outcome = refusal.status
