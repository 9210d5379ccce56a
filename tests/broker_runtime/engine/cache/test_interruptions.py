"""Nothing is paid for twice. The long form: COMPOSER_TEST_KILLS=20 ./compose test -s -k paid_for_twice"""

import os
import signal
from collections import Counter
from random import Random

import pytest

from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import wait_until

KILLS = int(os.environ.get("COMPOSER_TEST_KILLS", "4"))
SEED = int(os.environ.get("COMPOSER_TEST_SEED", "1"))
IN_FLIGHT, REPLICAS = 4, 2
BETWEEN = 100  # calls between two interruptions, on average
MEMBERS = ["connector", "rows", "ask.0", "ask.1", "later", "out"]
BRICKS = """
    import asyncio

    async def ask(row: dict, bill: str):
        with open(bill, "a") as file:
            file.write(f"{row['n']}\\n")
        await asyncio.sleep(0.2 if row["n"] % 50 == 7 else 0.04)
        return {"n": row["n"], "answer": row["n"] * 2}

    def later(row: dict):
        return {**row, "note": "before"}
"""


@pytest.mark.timeout(300 + 20 * KILLS)
def test_only_calls_under_way_are_paid_for_twice(project):
    random, interruptions = Random(SEED), [*["kill"] * KILLS, "stop", "stop", "edit"]
    random.shuffle(interruptions)
    packets, bill = BETWEEN * (len(interruptions) + 3), project.write("bill.txt", "")
    project.write("bricks.py", BRICKS)
    project.write("rows.csv", "n\n" + "".join(f"{n}\n" for n in range(packets)))
    ask = {"cache": True, "in_flight": IN_FLIGHT, "replicas": REPLICAS, "options": {"bill": str(bill)}}
    components = {
        "rows": {"broker": "csv", "path": "rows.csv"},
        "ask": {"brick": "bricks.py:ask", **ask},
        "later": {"brick": "bricks.py:later"},
        "out": {"sink": "jsonl", "path": "out/answers.jsonl"},
    }
    project.solution(components, ["rows -> ask -> later -> out"])

    def calls():
        return Counter(map(int, bill.read_text().split()))

    def interrupt(run):
        """Until the run has ended."""
        while interruptions:
            due = len(calls()) + random.randrange(BETWEEN // 2, BETWEEN)
            wait_until(lambda due=due: len(calls()) >= due or run.poll() is not None, "more calls")
            if run.poll() is not None:  # so many deaths with no checkpoint between them rightly end a run
                assert run.returncode == 1 and "crash" in (project.root / "log.txt").read_text()
                return
            if (interruption := interruptions.pop()) == "kill":
                wait_until(lambda: kill(run, random.choice(MEMBERS)))
                continue
            if interruption == "edit":
                project.write("bricks.py", BRICKS.replace("before", "after"))
            run.send_signal(signal.SIGINT)
            assert run.wait(120) == 130
            return

    allowed = packets + len(interruptions) * IN_FLIGHT * REPLICAS
    while not (project.root / "out/answers.jsonl").exists():
        with running(project) as run:
            interrupt(run)
            assert run.wait(200) in (0, 1, 130)

    answers = sorted(project.jsonl("out/answers.jsonl"), key=lambda row: row["n"])
    assert not interruptions
    assert answers == [{"n": n, "answer": n * 2, "note": "after"} for n in range(packets)]
    assert calls().total() <= allowed
    print(f"{calls().total()} calls for {packets} packets; {allowed} are allowed")
