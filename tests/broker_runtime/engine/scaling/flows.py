"""A flow whose output shows any packet or key that a change of replicas has lost or doubled."""

import os
import random
import time
from collections import Counter

from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.support import wait_until

BRICKS = """
    import os
    import time
    from broker_runtime import BrickBase, KeyedState

    class Clicks(BrickBase):
        n = 0

        def process(self):
            while not self.adapter.terminated:
                for self.n in range(self.n + 1, self.n + 41):
                    self.adapter.emit_new_packet({"n": self.n, "at": self.n, "user": f"user {self.n * self.n % 211}"})
                self.adapter.checkpoint()
                time.sleep(0.02)

    class Count(BrickBase):
        def setup(self):
            self.seen = KeyedState(default=int)

        def process(self, click):
            self.seen[click["user"]] += 1
            return click | {"count": self.seen[click["user"]]}

    class Plain(BrickBase):
        total = 0

        def process(self, click):
            self.total += 1
            return click | {"count": self.total}

    def numbers(last: int):
        for n in range(last):
            yield {"n": n}

    class Slow(BrickBase):
        OPTIONS = ["hurry"]

        def process(self, row):
            time.sleep(0 if os.path.exists(self.options["hurry"]) else 0.05)
            return row | {"pid": os.getpid()}

        def teardown(self):
            print("torn down")
"""
SIZE = 500  # of a window
MOVES = int(os.environ.get("COMPOSER_TEST_MOVES", "0"))  # rounds of 4, 1, 3 with a kill in each move


def write_flow(project):
    project.write("bricks.py", BRICKS)
    window = {"size": SIZE, "key": "user", "aggregates": {"clicks": "count"}}
    components = {
        "clicks": {"brick": "bricks.py:Clicks", "live": True, "event_time": "at"},
        "count": {"brick": "bricks.py:Count", "replicas": 2},
        "window": {"brick": "tumbling-window", "options": window, "replicas": 2},
        "counts": {"sink": "jsonl", "path": "out/counts.jsonl"},
        "windows": {"sink": "jsonl", "path": "out/windows.jsonl"},
    }
    keyed = {"from": "clicks", "to": "count", "grouping": {"fields": ["user"]}}
    project.solution(components, [keyed, "count -> counts", "count -> window -> windows"])


def wait_for_more(project, name="windows"):
    file = project.root / f"out/{name}.jsonl"
    before = file.stat().st_size if file.exists() else 0
    wait_until(lambda: file.exists() and file.stat().st_size > before, "more output", 120)


def replicas(project, component):
    return sum(member["component"] == component for member in status_of(project)["members"].values())


def go_through_moves(project, kill):
    """From 2 replicas to 4, 1 and 3. The short form kills once, between the snapshots and the new replicas' start."""
    chance = random.Random(17)
    for count in (4, 1, 3) * max(1, MOVES):
        wait_for_more(project)
        with project.start("scale", "solution.json", f"count={count}", f"window={count}") as scaling:
            if MOVES or count == 1:
                wait_until(lambda: replicas(project, "count") == count or scaling.poll() is not None, "the move", 120)  # noqa: B023
                time.sleep(chance.uniform(0, 0.4) if MOVES else 0)
                victims = ["connector", "clicks", "windows", "count.0", "window.0"] if MOVES else ["count.0"]
                wait_until(lambda: kill(chance.choice(victims)), "a kill")  # noqa: B023
            assert scaling.wait(180) == 0, scaling.stderr.read()
        assert (replicas(project, "count"), replicas(project, "window")) == (count, count)
    wait_for_more(project)


def check_output(project):
    rows, counts = sorted(project.jsonl("out/counts.jsonl"), key=lambda row: row["n"]), Counter()
    assert [row["n"] for row in rows] == [*range(1, len(rows) + 1)]
    for row in rows:
        counts[row["user"]] += 1
        assert row["count"] == counts[row["user"]]
    windows = project.jsonl("out/windows.jsonl")
    closed = max(row["start"] for row in windows)  # only some replicas may have come to the last
    expected = Counter((row["user"], row["at"] // SIZE * SIZE) for row in rows if row["at"] < closed)
    found = sorted(((row["user"], row["start"]), row["clicks"]) for row in windows if row["start"] < closed)
    assert found == sorted(expected.items())
    totals = status_of(project)["members"].values()
    assert sum(it["beat"]["counts"]["received"] for it in totals if it["component"] == "count") >= len(rows)
    assert not status_of(project)["set_aside"]
