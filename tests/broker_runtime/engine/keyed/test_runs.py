"""Keyed state in real runs: kills, changes of replicas, damaged files, and what is refused."""

import random
import signal
import time
from collections import Counter

import pytest

from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import wait_until

BRICKS = """
    import time
    from broker_runtime import BrickBase, KeyedState

    class Clicks(BrickBase):
        n = 0

        def process(self):
            while not self.adapter.terminated:
                for self.n in range(self.n + 1, self.n + 61):
                    user = self.n * self.n % 2003 if self.n % 50 else -self.n  # only compaction writes these again
                    self.adapter.emit_new_packet({"n": self.n, "user": f"user {user}"})
                self.adapter.checkpoint()
                time.sleep(0.02)

    class Count(BrickBase):
        def setup(self):
            self.seen = KeyedState(default=list)

        def process(self, click):
            self.seen[click["user"]].append(click["n"])
            return click | {"count": len(self.seen[click["user"]])}

    class Mixed(Count):
        total = 0

        def process(self, click):
            self.total += 1
            return super().process(click)

    class Forgetful(Count):
        def setup(self):
            self.seen = KeyedState(default=list, expire_after=0.2, on_expire=lambda user, _: {"gone": user})

    def few(adapter):
        adapter.emit_new_packet({"n": 1, "user": "only"})
        while not adapter.terminated:
            time.sleep(0.05)
"""
STATE = ".composer/solution.json/state"


def write_flow(project, replicas, brick="Count", memory="256Ki", source="Clicks", **keys):
    project.write("bricks.py", BRICKS)
    components = {
        "clicks": {"brick": f"bricks.py:{source}", "live": True},
        "count": {"brick": f"bricks.py:{brick}", "replicas": replicas, "env": {"COMPOSER_KEYED_MEMORY": memory}} | keys,
        "out": {"sink": "jsonl", "path": "out/counts.jsonl"},
    }
    project.solution(components, [{"from": "clicks", "to": "count", "grouping": {"fields": ["user"]}}, "count -> out"])


def published(project):
    file = project.root / "out/counts.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def wait_for_more(project, count=1):
    before = published(project)
    wait_until(lambda: published(project) >= before + count, "more output", 120)


def check_counts(project):
    rows, counts = sorted(project.jsonl("out/counts.jsonl"), key=lambda row: row["n"]), Counter()
    assert [row["n"] for row in rows] == [*range(1, len(rows) + 1)]
    for row in rows:
        counts[row["user"]] += 1
        assert row["count"] == counts[row["user"]]
    return counts


def run_for_a_while(project, *options):
    with running(project, *options) as run:
        wait_for_more(project)
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 0


def refusal(project, status, *options):
    with running(project, *options) as run:
        assert run.wait(120) == status
    return (project.root / "log.txt").read_text()


def test_counts_are_exact_through_kills_compaction_and_changes_of_replicas(project):
    chance, parts = random.Random(17), set()
    for replicas in (2, 4, 1, 3):
        write_flow(project, replicas)
        members = ["connector", *(f"count.{at}" for at in range(replicas))] if replicas > 1 else ["count"]
        with running(project) as run:
            generation = (status_of(project) or {}).get("generation", 0)
            wait_until(lambda: (status_of(project) or {}).get("generation", 0) > generation, "the start", 120)  # noqa: B023
            for _ in range(2):  # the first as the keys move, and before any checkpoint holds them
                time.sleep(chance.uniform(0, 0.6))
                wait_until(lambda: kill(run, chance.choice(members)), "a kill")  # noqa: B023
                wait_for_more(project, 1500)
            run.send_signal(signal.SIGINT)
            assert run.wait(120) == 0
        parts |= (left := {path.name for path in (project.root / STATE / "keyed").iterdir()})
    counts = check_counts(project)
    assert left < parts
    tables = [member["keyed"]["self.seen"] for member in status_of(project)["members"].values() if member["keyed"]]
    assert sum(table["keys"] for table in tables) == len(counts)
    assert f"self.seen ({tables[0]['keys']:,} keys, " in project.compose("status", "solution.json").stdout


def test_a_damaged_or_missing_part_is_named_and_can_be_forgotten(project):
    write_flow(project, 1, memory="1Gi")
    run_for_a_while(project)
    [part] = (project.root / STATE / "keyed").iterdir()
    part.write_bytes(part.read_bytes().replace(b"user", b"usEr", 1))
    assert f"{part}, a part of the keyed state of count, is damaged" in refusal(project, 1)
    part.unlink()
    assert f"{part}, a part of the keyed state of count, is missing" in refusal(project, 2)
    before = published(project)
    run_for_a_while(project, "--forget", "count")
    assert project.jsonl("out/counts.jsonl")[before]["count"] == 1


def test_plain_state_beside_it_cannot_move(project):
    write_flow(project, 1, "Mixed")
    run_for_a_while(project)
    write_flow(project, 2, "Mixed")
    assert "count was a brick with 1 replica, and is now a brick with 2 replicas" in refusal(project, 2)


def test_keys_expire_by_the_clock_while_no_packet_comes(project):
    write_flow(project, 1, "Forgetful", source="few")
    with running(project):
        wait_until(lambda: published(project) == 2, "the key to expire", 120)
    assert project.jsonl("out/counts.jsonl")[1] == {"gone": "only"}


def test_a_cache_is_refused(project):
    write_flow(project, 1, cache=True)
    with running(project) as run:
        assert run.wait(120) in (1, 2)
    assert "seen" in (project.root / "log.txt").read_text()
    assert not published(project)


@pytest.mark.parametrize("options", [{"key": "id", "expire_after": "1m"}, {"key": ["id", "kind"]}])
def test_distinct_over_replicas(project, options):
    ids = [1, 1.0, "1", [1, 2], [1, 3], [1, 2], None, None, 0, *range(100, 140), *range(100, 140)]
    rows = [{"id": it, "kind": "a", "at": 0} for it in ids] + [
        {"id": 1, "kind": "a", "at": at} for at in (50, 100, 161)
    ]
    project.write("rows.jsonl", "".join(f"{row}\n".replace("'", '"').replace("None", "null") for row in rows))
    components = {
        "rows": {"broker": "jsonl", "path": "rows.jsonl", "event_time": "at"},
        "once": {"brick": "distinct", "options": options, "replicas": 2},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["rows -> once -> out"])
    project.compose("run", "solution.json")
    expected = [(it, 0) for it in (1, "1", [1, 2], [1, 3], None, 0, *range(100, 140))]
    expected += [(1, 161)] if "expire_after" in options else []
    assert sorted(str((row["id"], row["at"])) for row in project.jsonl("out.jsonl")) == sorted(map(str, expected))
