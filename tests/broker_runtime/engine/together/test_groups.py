"""Components that share a process, in real runs."""

import json
import os
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection
from random import Random

import pytest

from tests.broker_runtime.engine.recovery import chaos
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import free_port, wait_until

KILLS = int(os.environ.get("COMPOSER_TEST_KILLS", "0"))

BRICKS = """
    import ctypes, decimal, os, time
    from broker_runtime import BrickBase

    def slow(row):
        time.sleep(0.01)
        return row

    def poisoned(row, hangs=(), crashes=(), killed=()):
        if row["n"] in hangs:
            sum(range(10**15))  # in C, with the GIL held, so that its neighbours' calls are overdue too
        if row["n"] in crashes:
            ctypes.string_at(0)
        if row["n"] in killed:
            os.kill(os.getpid(), 9)
        return row

    class Sleeps(BrickBase):
        OPTIONS = ["at"]

        def setup(self):
            decimal.getcontext().prec = self.options["at"]

        def process(self, row):
            time.sleep(60 * (row["n"] == self.options["at"]))
            return row | {str(self.options["at"]): str(decimal.Decimal(1) / 3)}

        def teardown(self):
            print("done in", os.getpid(), end="")
"""
LOPSIDED = """
    import os, time
    from broker_runtime import BrickBase

    class Rows(BrickBase):
        def setup(self):
            self.n = 0

        def process(self):
            while self.n < 20_000 and not self.context["replica"]:
                time.sleep(0.0005 * (self.n > 18_800))
                yield {"n": self.n}
                self.n += 1
                self.adapter.checkpoint()

    def work(row):
        if row["n"] > 18_800:
            time.sleep(0.001)
        return row | {"pid": os.getpid()}
"""
SIGN = "    part.SEEN.append(1)\n    return row | {utils.NAME: len(part.SEEN)}\n"


def flow(project, count, out=None, **steps):
    project.write("bricks.py", BRICKS)
    project.write("rows.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(count)))
    components = {"rows": {"broker": "jsonl", "path": "rows.jsonl"}, **steps}
    components["out"] = out or {"sink": "jsonl", "path": "out.jsonl"}
    project.solution(components, [" -> ".join(components)], together=[list(components)])


@pytest.mark.parametrize(
    ("way", "cause"),
    [
        ("crashes", "It killed its process: Segmentation fault."),
        *[("killed", "out-of-memory killer"), ("hangs", 'took longer than its "timeout" of 1 s')] * bool(KILLS),
    ],
)
def test_a_death_is_pinned_on_its_packet_and_not_on_a_call_beside_it(project, way, cause):
    slow = {"brick": "bricks.py:slow", "timeout": "0.9s" if way == "hangs" else "30s"}
    poisoned = {"brick": "bricks.py:poisoned", "options": {way: [10]}} | ({"timeout": "1s"} if way == "hangs" else {})
    flow(project, 30, before=slow, poisoned=poisoned, after=slow)
    project.compose("run", "solution.json", expect=3)
    assert [file.name for file in project.root.glob("dead-letters/*.jsonl")] == ["poisoned.jsonl"]
    [letter] = project.jsonl("dead-letters/poisoned.jsonl")
    assert (letter["payload"], cause in letter["cause"]) == ({"n": 10}, True)
    assert [row["n"] for row in project.jsonl("out.jsonl")] == [n for n in range(30) if n != 10]


def test_each_brick_has_its_own_timeout_and_its_own_lines(project):
    steps = {
        name: {"brick": "bricks.py:Sleeps", "timeout": "1s", "options": {"at": at}} for name, at in (("a", 2), ("b", 1))
    }
    flow(project, 4, out={"sink": "stdout"}, **steps)
    run = project.compose("run", "solution.json", expect=3)
    assert list(map(json.loads, run.stdout.splitlines())) == [{"n": n, "2": "0.33", "1": "0.3"} for n in (0, 3)]
    assert [[it["payload"]["n"] for it in project.jsonl(f"dead-letters/{name}.jsonl")] for name in "ab"] == [[2], [1]]
    said = dict(line.replace(" ", "").split("|donein") for line in run.stderr.splitlines() if "done in" in line)
    assert said.keys() == {"a", "b"}
    assert said["a"] == said["b"]
    assert not any(member["restarts"] for member in chaos.status_of(project)["members"].values())


def regroup(project, *groups):
    solution = json.loads((project.root / "solution.json").read_text())
    project.write("solution.json", solution | {"together": groups})


def test_state_moves_between_apart_and_together_and_outlasts_a_kill(project):
    chaos.write_flow(project, 1200, endless=True)
    published = project.root / "out/rolls.jsonl"
    project.write("hold-900", "")
    with running(project) as run:
        wait_until(lambda: published.exists() and published.stat().st_size)
        run.terminate()
        assert run.wait(60) in (0, 3)
    regroup(project, ["rows", "more", "dice", "tally", "rolls", "sums"])
    hold, size = (project.root / "hold-900").rename(project.root / "hold-1199"), published.stat().st_size
    with running(project) as run:
        wait_until(lambda: published.stat().st_size > size)
        assert kill(run, "dice.0")
        hold.unlink()
        assert run.wait(120) == 3
    chaos.check_result(project, 1200)


@pytest.mark.long
@pytest.mark.timeout(300 + 20 * KILLS)
@pytest.mark.parametrize("endless", [False, True], ids=["finite", "endless"])
def test_random_kills_lose_and_double_nothing(project, endless, monkeypatch):
    chaos.write_flow(project, 6000, endless)
    regroup(project, ["rows", "dice", "rolls"], ["more", "tally", "sums"])
    leads = {"rows": "dice.0", "rolls": "dice.0", "more": "tally.0", "sums": "tally.0"}
    with running(project) as run:
        log, kill_process = project.root / "log.txt", partial(kill, run)
        killer = chaos.Killer(project, run, log, lambda member: kill_process(leads.get(member, member)), Random(KILLS))
        print("kills:", dict(killer.run(KILLS)))
        assert run.wait(200) == 3
    chaos.check_result(project, 6000)


def test_an_endpoint_its_brick_and_its_reply_share_a_process(project):
    project.write("double.py", "def process(request):\n    return {'y': 2 / request['x']}\n")
    api = {"broker": "endpoint", "port": (port := free_port()), "route": "/y", "public": True}
    components = {"api": api, "double": {"brick": "double.py"}, "out": {"sink": "reply"}}
    project.solution(components, ["api -> double -> out"], together=[list(components)])

    def ask(x):
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST", "/y", json.dumps({"x": x}), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)

    with running(project) as run:
        wait_until(lambda: ask(4) == (200, {"y": 0.5}))
        assert ask(0)[0] == 500
        run.terminate()
        assert run.wait(60) in (0, 3)
    assert "does not return" not in (project.root / "log.txt").read_text()


def test_a_live_source_with_one_busy_replica_feeds_all_once_its_brick_turns_slow(project):
    project.write("lopsided.py", LOPSIDED)
    components = {
        "rows": {"brick": "lopsided.py:Rows", "live": True, "replicas": 2},
        "work": {"brick": "lopsided.py:work", "replicas": 2},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["rows -> work -> out"], together=[list(components)])
    project.compose("run", "solution.json")
    rows = sorted(project.jsonl("out.jsonl"), key=lambda row: row["n"])
    assert [row["n"] for row in rows] == list(range(20_000))
    assert len({row["pid"] for row in rows[-1000:]}) == 2


def test_modules_of_one_name_stay_apart(project):
    for name in "ab":
        project.write(f"{name}/select.py", "import utils\nfrom lib import part\n\ndef process(row):\n" + SIGN)
        project.write(f"{name}/utils.py", f"NAME = {name!r}\n")
    project.write("lib/__init__.py", "")
    project.write("lib/part.py", "from .counts import SEEN\n")
    project.write("lib/counts.py", "SEEN = []\n")
    flow(project, 2, a={"brick": "a/select.py"}, b={"brick": "b/select.py"})
    project.compose("run", "solution.json")
    assert project.jsonl("out.jsonl") == [{"n": 0, "a": 1, "b": 1}, {"n": 1, "a": 2, "b": 2}]
