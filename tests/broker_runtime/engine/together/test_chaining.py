"""Members of a group for which their senders' threads work."""

import os
import time
from random import Random

import pytest

from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import wait_until

KILLS = int(os.environ.get("COMPOSER_TEST_KILLS", "0"))

INLETS = """
    import decimal, os, sys, time

    TRANSIENT, CALLED = ["CALLED"], set()

    def numbers(count: int, then_await: str = "", traced: bool = False):
        decimal.getcontext().prec = 2
        sys.setprofile((lambda frame, *_: CALLED.add(frame.f_code.co_name)) if traced else None)
        for n in range(count):
            yield {"n": n}
        sys.setprofile(None)
        print("on my thread:", *sorted(CALLED & {"third", "stored"}))
        while then_await and not os.path.exists(then_await):
            time.sleep(0.01)
"""
PLAIN = """
    import decimal
    from broker_runtime import BrickBase

    def same(row):
        return row

    def third(row):
        if row["n"] == 0:
            decimal.getcontext().prec = 4
        if row["n"] % 10_000 == 9_999:
            print("a line")
        row["third"] = str(decimal.Decimal(1) / 3)
        return row

    def exits(row):
        if row["n"] == 25_000:
            raise SystemExit("enough")

    def shows_last(row):
        if row["n"] == 30_010:
            print("the last has come")

    def picky(row):
        row["share"] = 1.0 / (row["n"] % 5003)
        return row

    class Counts(BrickBase):
        def setup(self):
            self.count = 0

        def process(self, row):
            self.count += 1
            return {"n": row["n"], "count": self.count} if row["n"] % 100 == 1 else None
"""
BOUND = """
    import sqlite3

    TRANSIENT, DATABASE = ["DATABASE"], sqlite3.connect(":memory:")

    def stored(row):
        return {**row, "one": DATABASE.execute("SELECT 1").fetchone()[0]}
"""


def flow(project, *steps, start=None, out=True, **options):
    for name, text in (("inlets", INLETS), ("plain", PLAIN), ("bound", BOUND)):
        project.write(f"{name}.py", text)
    components = {"start": start or {"brick": "inlets.py:numbers", "options": options}}
    components |= {f"{step.partition(':')[2].lower()}{n}": {"brick": step} for n, step in enumerate(steps)}
    components |= {"out": {"sink": "jsonl", "path": "out.jsonl"}} if out else {}
    project.solution(components, [" -> ".join(components)], together=[list(components)])


def test_a_brick_that_only_computes_runs_on_its_senders_thread_with_its_own_settings_and_lines(project):
    flow(project, "plain.py:third", "bound.py:stored", count=30_000, traced=True)
    lines = [line.replace(" ", "") for line in project.compose("run", "solution.json").stdout.splitlines()]
    assert sorted(lines) == ["start|onmythread:third", *["third0|aline"] * 3]
    assert project.jsonl("out.jsonl") == [{"n": n, "third": "0.3333", "one": 1} for n in range(30_000)]


def test_its_failure_is_its_own(project):
    flow(project, "plain.py:same", "plain.py:exits", out=False, count=30_000)
    said = project.compose("run", "solution.json", expect=1).stderr
    assert "The run failed. exits1:" in said and "does not return" not in said


def test_the_last_packets_of_a_burst_do_not_wait_for_the_next(project):
    flow(project, "plain.py:shows_last", out=False, count=30_011, then_await=str(project.root / "seen"))
    with running(project) as run:
        wait_until(lambda: "the last has come" in (project.root / "log.txt").read_text())
        project.write("seen", "")
        assert run.wait(60) == 0


def test_a_chain_may_be_longer_than_one_thread_can_follow(project):
    flow(project, *["plain.py:same"] * 70, count=20_000)
    project.compose("run", "solution.json")
    assert project.jsonl("out.jsonl") == [{"n": n} for n in range(20_000)]
    assert {it["beat"]["counts"]["received"] for it in status_of(project)["members"].values()} == {0, 20_000}


@pytest.mark.timeout(300 + 20 * KILLS)
def test_checkpoints_and_kills_at_full_speed_lose_and_double_nothing(project):
    count, random = 1_500_000 * (1 + KILLS // 2), Random(KILLS)
    project.write("rows.csv", "n\n" + "".join(f"{n}\n" for n in range(count)))
    flow(project, "plain.py:same", "plain.py:picky", "plain.py:Counts", start={"broker": "csv", "path": "rows.csv"})
    checkpoint = project.root / ".composer/solution.json/state/checkpoint"

    def stored():
        return checkpoint.exists() and checkpoint.stat().st_mtime_ns

    with running(project) as run:
        for _ in range(KILLS or 1):
            wait_until(lambda last=stored(): stored() != last or run.poll() is not None)  # noqa: B008
            time.sleep(random.uniform(0, 0.2))
            kill(run, "start")
        assert run.wait(200) == 3
    kept = enumerate((n for n in range(count) if n % 5003), start=1)
    assert project.jsonl("out.jsonl") == [{"n": n, "count": nth} for nth, n in kept if n % 100 == 1]
    assert [it["payload"] for it in project.jsonl("dead-letters/picky1.jsonl")] == [
        {"n": n} for n in range(0, count, 5003)
    ]
