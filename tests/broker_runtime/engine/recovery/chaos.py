"""A flow that shows any lost or doubled packet, and a seeded killer of its processes."""

import json
import time
from collections import Counter
from contextlib import suppress

BRICKS = """
    import os
    import random
    import sys
    import time
    from broker_runtime import BrickBase

    def announce(moment, seconds):
        print("NOW", moment, file=sys.stderr, flush=True)
        time.sleep(seconds)

    class Sensor(BrickBase):
        OPTIONS = ["first", "last"]

        def setup(self):
            self.n = self.options["first"]

        def process(self):
            while self.n < self.options["last"]:
                time.sleep(0.002)
                if os.path.exists(f"hold-{self.n}"):  # so that a test can be sure that the run is not over
                    continue
                yield {"n": self.n}
                self.n += 1
                self.adapter.checkpoint()

    def dice(packet):
        time.sleep(0.002)
        if packet["n"] % 97 == 0:
            raise ValueError("unlucky")
        return {"n": packet["n"], "key": packet["n"] % 11, "roll": random.randrange(10**6)}

    class Totals(dict):
        def __reduce__(self):
            if self:
                announce("snapshot", 0.01)
            return Totals, (dict(self),)

    class Tally(BrickBase):
        def setup(self):
            self.totals = Totals()

        def process(self, packet):
            count, total = self.totals.get(packet["key"], (0, 0))
            self.totals[packet["key"]] = count + 1, total + packet["roll"]
            return {"key": packet["key"], "count": count + 1}

        def finish(self):
            for key, (_, total) in self.totals.items():
                yield {"key": key, "total": total}
                announce("finish", 0.02)

    class Forgetful(Tally):
        TRANSIENT = ["totals"]
"""
MEMBERS = ["connector", "rows", "more", "dice.0", "dice.1", "tally.0", "tally.1", "rolls", "sums"]


def write_flow(project, packets, endless, tally="Tally"):
    half = packets // 2
    project.write("bricks.py", BRICKS)
    project.write("rows.csv", "n\n" + "".join(f"{n}\n" for n in range(half)))
    project.write("more.csv", "n\n" + "".join(f"{n}\n" for n in range(half, packets)))
    sensor = {"brick": "bricks.py:Sensor", "live": True, "options": {"first": half, "last": packets}}
    components = {
        "rows": {"broker": "csv", "path": "rows.csv"},
        "more": sensor if endless else {"broker": "csv", "path": "more.csv"},
        "dice": {"brick": "bricks.py:dice", "replicas": 2},
        "tally": {"brick": f"bricks.py:{tally}", "replicas": 2},
        "rolls": {"sink": "jsonl", "path": "out/rolls.jsonl"},
        "sums": {"sink": "jsonl", "path": "out/sums.jsonl"},
    }
    keyed = {"from": "dice", "to": "tally", "grouping": {"fields": ["key"]}}
    project.solution(components, ["rows -> dice -> rolls", "more -> dice", keyed, "tally -> sums"])


def check_result(project, packets):
    rolls, sums = project.jsonl("out/rolls.jsonl"), project.jsonl("out/sums.jsonl")
    assert sorted(roll["n"] for roll in rolls) == [n for n in range(packets) if n % 97]
    assert sorted(letter["payload"]["n"] for letter in project.jsonl("dead-letters/dice.jsonl")) == [
        *range(0, packets, 97)
    ]
    for key in range(11):
        own = [roll["roll"] for roll in rolls if roll["key"] == key]
        expected = [{"key": key, "count": count + 1} for count in range(len(own))] + [{"key": key, "total": sum(own)}]
        assert [row for row in sums if row["key"] == key] == expected


def status_of(project):
    with suppress(FileNotFoundError):
        return json.loads((project.root / ".composer/solution.json/state/status.json").read_text())


class Killer:
    """Kills at random times, and just as a snapshot, a publish or `finish` begins."""

    def __init__(self, project, process, log, kill, random):
        self.project, self.process, self.log, self.kill, self.random = project, process, log, kill, random
        self.kills = Counter()
        self.published = b""

    def run(self, most):
        since_checkpoint, last = Counter(), None
        while self.kills.total() < most and self.process.poll() is None:
            moment = self._wait_for(self.random.choice(["random", "random", "snapshot", "publish"]))
            if last != (last := self._checkpoint()):
                since_checkpoint.clear()
            near = {"publish": ["connector", "rolls", "sums"], "finish": ["connector", "tally.0", "tally.1", "sums"]}
            victim = self.random.choice(near.get(moment, MEMBERS))
            # More deaths than this with no checkpoint between them rightly end a run.
            if since_checkpoint.total() < 3 and self.kill(victim):
                since_checkpoint[victim] += 1
                self.kills[moment] += 1
            self._check_nothing_was_taken_back()
        return self.kills

    def _wait_for(self, moment):
        deadline = time.monotonic() + (self.random.uniform(0, 2.5) if moment == "random" else 10)
        offset, checkpoint = self.log.stat().st_size, self._checkpoint()
        while time.monotonic() < deadline and self.process.poll() is None:
            said = self.log.read_bytes()[offset:] if self.log.stat().st_size > offset else b""
            if b"NOW finish" in said and self.kills["finish"] < 2:
                return "finish"
            if (moment == "snapshot" and b"NOW snapshot" in said) or (
                moment == "publish" and self._checkpoint() != checkpoint
            ):
                return moment
            time.sleep(0.002)
        return "random"

    def _checkpoint(self):
        with suppress(FileNotFoundError):
            return (self.project.root / ".composer/solution.json/state/checkpoint").stat().st_mtime_ns

    def _check_nothing_was_taken_back(self):
        with suppress(FileNotFoundError):
            now = (self.project.root / "out/rolls.jsonl").read_bytes()
            assert now.startswith(self.published)
            self.published = now
