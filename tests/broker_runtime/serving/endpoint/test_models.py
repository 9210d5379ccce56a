"""One watched solution with several routes on a port: streams, slow requests, crashes and new versions."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import IncompleteRead
from threading import Event
from types import SimpleNamespace

import grpc
import httpx
import psutil
import pytest
from playwright.sync_api import expect

from broker_runtime.engine.rpc.descriptors import Descriptors
from composer.folders import home_of
from tests.broker_runtime.engine.recovery.local import running
from tests.broker_runtime.serving.endpoint.calling import Caller, lines_of, serving
from tests.composer.studio.conftest import browser  # noqa: F401
from tests.conftest import Project
from tests.support import free_port, free_ports, wait_until

TALK = """
    import asyncio
    import os
    from dataclasses import dataclass
    from pathlib import Path

    @dataclass
    class Ask:
        gate: str  # a file that must be there before the second word
        then: str = "two"

    async def process(ask: Ask):
        try:
            yield str(os.getpid()) if ask.then == "random" else "one"
            while not Path(ask.gate).exists():
                await asyncio.sleep(0.01)
            while ask.then == "flood":
                Path("flooded").write_text(str(asyncio.get_running_loop().time()))
                yield "x" * 100_000
            yield ask.then
        finally:
            Path(f"{ask.gate}.ended").touch()
"""
LOOK = """
    from dataclasses import dataclass

    VERSION = 0

    @dataclass
    class Photo:
        image: bytes = b""

    def process(photo: Photo) -> dict:
        return {"size": len(photo.image), "version": VERSION}
"""


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    project, (port, grpc_port, metrics) = Project(tmp_path_factory.mktemp("models")), free_ports(3)
    project.write("talk.py", TALK)
    project.write("look.py", LOOK)
    endpoint = {"broker": "endpoint", "port": port, "public": True, "timeout": 200}
    components = {
        "photos": endpoint | {"route": "/look", "max_body": "50MB", "replicas": 2},
        "look": {"brick": "look.py"},
        "words": endpoint | {"route": "/v1/talk", "grpc_port": grpc_port},
        "talk": {"brick": "talk.py", "in_flight": 8},
        "answer": {"sink": "reply"},
    }
    project.solution(components, ["photos -> look -> answer", "words -> talk -> answer"], metrics_port=metrics)
    with running(project, "--watch") as run:
        call = Caller(port, "")
        wait_until(lambda: call.is_up() and call({"gate": "."}, "/v1/talk/all").status == 200)
        yield SimpleNamespace(project=project, run=run, call=call, port=port, grpc_port=grpc_port, metrics=metrics)
        run.terminate()
        run.wait(60)


@contextmanager
def stream(flow, **ask):
    with closing(flow.call.connection()) as connection:
        connection.request("POST", "/v1/talk", json.dumps(ask), {"Accept": "application/x-ndjson"})
        with connection.getresponse() as response:
            yield response


def pid_of(flow, component):
    [found] = [it for it in psutil.Process(flow.run.pid).children(True) if f"/{component}/" in " ".join(it.cmdline())]
    return found


def metric(flow, name):
    lines = httpx.get(f"http://127.0.0.1:{flow.metrics}/metrics", trust_env=False).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"composer_{name}"))


def test_a_word_arrives_as_it_is_yielded_and_nothing_waits_for_its_request(flow):
    with stream(flow, gate="first") as response:
        assert response.readline() == b'"one"\n'
        before = metric(flow, "checkpoints_total")
        while metric(flow, "checkpoints_total") < before + 1:
            assert flow.call({"gate": "."}, "/v1/talk/all") == (200, ["one", "two"])
            assert flow.call({}, "/look").status == 200
        flow.project.write("first", "")
        assert response.read() == b'"two"\n'
    wait_until(lambda: metric(flow, "request_seconds_count") and metric(flow, "queue_seconds_count"))


def test_a_caller_who_leaves_ends_its_call(flow):
    with stream(flow, gate="left") as response:
        response.readline()
    wait_until((flow.project.root / "left.ended").exists)


def test_grpc_streams_and_cancels_too(flow):
    descriptors = Descriptors(
        (home_of(flow.project.root / "solution.json") / "staged/words/descriptors.binpb").read_bytes()
    )
    with grpc.insecure_channel(f"127.0.0.1:{flow.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        ask = descriptors.message_class("Ask")(gate="rpc").SerializeToString()
        replies = channel.unary_stream("/WordsService/processAll")(ask)
        assert b"one" in next(replies)
        replies.cancel()
        wait_until((flow.project.root / "rpc.ended").exists)


def test_a_caller_who_does_not_read_slows_only_its_own_call(flow):
    def stands_still():
        before = (flow.project.root / "flooded").read_text()
        assert all(flow.call({"gate": "."}, "/v1/talk/all").status == 200 for _ in range(20))
        return before and before == (flow.project.root / "flooded").read_text()

    with stream(flow, gate=".", then="flood") as response:
        wait_until((flow.project.root / "flooded").exists)
        wait_until(stands_still)
        assert len(response.read(200_000_000)) == 200_000_000  # more than any buffer on the way


def test_50_megabytes_arrive_beside_idle_connections(flow):
    idle = [socket.create_connection(("127.0.0.1", flow.port)) for _ in range(200)]
    answer = httpx.post(
        f"http://127.0.0.1:{flow.port}/look", files={"image": bytes(49_999_000)}, trust_env=False, timeout=120
    )
    assert answer.json()["size"] == 49_999_000
    for connection in idle:
        connection.close()


def test_a_person_tries_it_on_its_page(flow, browser):  # noqa: F811
    page, fetched = browser.new_page(), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"http://127.0.0.1:{flow.port}/look")
    page.get_by_label("image").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": b"12345"})
    page.get_by_role("button", name="Send").click()
    expect(page.locator("pre")).to_contain_text('"size":5')

    page.goto(f"http://127.0.0.1:{flow.port}/v1/talk")
    page.get_by_label("Request").fill('{"gate": "page", "then": "<b>"}')
    page.get_by_label("Show each reply").check()
    page.get_by_role("button", name="Send").click()
    expect(page.locator("pre")).to_have_text('"one"')
    flow.project.write("page", "")
    expect(page.locator("pre")).to_have_text('"one" "<b>"')
    assert all(url.startswith(f"http://127.0.0.1:{flow.port}/") for url in fetched)


def test_after_a_crash_a_stream_goes_on_exactly_or_ends_with_an_error(flow):
    with stream(flow, gate="crash") as same, stream(flow, gate="crash", then="random") as other:
        assert same.readline() == b'"one"\n' and other.readline()
        pid_of(flow, "talk").kill()
        with pytest.raises(IncompleteRead) as cut:
            other.read()
        assert "recovered from a crash" in json.loads(cut.value.partial)["error"]
        flow.project.write("crash", "")
        assert same.read() == b'"two"\n'


@contextmanager
def callers(port, path):
    """Half keep their connections. Gives each one's versions, and raises if any request has failed."""

    def keep_calling(keeps):
        seen = []
        with closing(Caller(port, "").connection()) as connection:
            while not done.wait(0.01):
                connection.request("POST", path, "{}", {} if keeps else {"Connection": "close"})
                response = connection.getresponse()
                assert response.status == 200
                seen.append(json.load(response)["version"])
        assert seen == sorted(seen)

    done = Event()
    with ThreadPoolExecutor(8) as pool:
        calling = [pool.submit(keep_calling, number % 2) for number in range(8)]
        try:
            yield
        finally:
            done.set()
        for each in calling:
            each.result()


def test_new_versions_take_over_with_no_failed_request_and_a_broken_one_does_not(flow):
    def save(code, words):
        before = (log := flow.project.root / "log.txt").read_text().count(words)
        flow.project.write("look.py", code)
        wait_until(lambda: log.read_text().count(words) > before)
        return {flow.call({}, "/look").body["version"] for _ in range(10)}

    untouched = pid_of(flow, "talk")
    with callers(flow.port, "/look"):
        assert save(LOOK.replace("= 0", "= 1"), "of look is serving") == {1}
        assert save(LOOK + " (", "goes on serving") == {1}
        broken = LOOK + "\n    import os\n    assert not os.environ.get('COMPOSER_COHORT'), 'no weights'"
        assert save(broken, "goes on serving") == {1}
        other_type = LOOK.replace("= 0", "= 2").replace('= b""', '= b""\n        top: int = 1')
        assert save(other_type, "of look, photos is serving") == {2}
        assert flow.call({"top": "x"}, "/look").status == 422
    log = (flow.project.root / "log.txt").read_text()
    assert "no weights" in log and log.count("is gone") <= 1
    assert pid_of(flow, "talk") == untouched


def test_a_new_version_takes_over_keyed_state_and_counts_each_request_once(project):
    code = """
        from broker_runtime import BrickBase, KeyedState

        class Brick(BrickBase):
            def setup(self):
                self.seen = KeyedState(default=int)

            def process(self, _):
                self.seen["all"] += 1
                return [self.seen["all"], "old"]
    """
    project.write("count.py", code)
    components = {"api": {"broker": "endpoint", "port": (port := free_port()), "public": True, "timeout": 200}}
    project.solution(components | {"count": {"brick": "count.py"}, "out": {"sink": "reply"}}, ["api -> count -> out"])
    with running(project, "--watch") as run:
        wait_until((call := Caller(port, "")).is_up)
        counts = [call({}).body]
        project.write("count.py", code.replace("old", "new"))
        wait_until(lambda: counts.append(call({}).body) or counts[-1][1] == "new")
        run.terminate()
        run.wait(60)
    assert [count for count, _ in counts] == list(range(1, len(counts) + 1))


def test_the_dead_letter_of_a_request_is_kept_and_can_be_replayed(project):
    project.write("half.py", "def process(number: int):\n    return 1 / number")
    components = {"api": {"broker": "endpoint", "port": (port := free_port())}, "half": {"brick": "half.py"}}
    project.solution(components | {"out": {"sink": "reply"}}, ["api -> half -> out"])
    with serving(project, port) as (run, call):
        assert [call(body).status for body in ("2", "0")] == [200, 500]
        wait_until(lambda: lines_of(project, "dead-letters/half.jsonl"))
        run.terminate()
        run.wait(60)
    project.write("half.py", "def process(number: int):\n    return number")
    project.compose("replay", "solution.json")
    assert not lines_of(project, "dead-letters/half.jsonl")
