"""Endless runs whose state has grown large."""

import signal

from tests.broker_runtime.engine.keyed.test_runs import STATE
from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.broker_runtime.engine.recovery.local import running
from tests.support import wait_until

USERS, GAP = 12_000, 9
BRICKS = """
    import time
    from broker_runtime import BrickBase

    class Users(BrickBase):
        OPTIONS = ["last"]
        n = 0

        def process(self):
            while not self.adapter.terminated:
                for self.n in range(self.n + 1, min(self.n + 100, self.options["last"]) + 1):
                    self.adapter.emit_new_packet({"user": f"user-{self.n}", "at": self.n / 1000})
                self.adapter.checkpoint()
                time.sleep(0.001)

    class Dear:
        def __reduce__(self):
            time.sleep(0.6)
            return Dear, ()

    class Hoard(BrickBase):
        kept = None

        def process(self, click):
            self.kept = self.kept or [Dear(), bytearray(5 << 20)]
            return click
"""


def write_flow(project, brick, last=USERS):
    project.write("bricks.py", BRICKS)
    source = {"brick": "bricks.py:Users", "live": True, "event_time": "at", "options": {"last": last}}
    project.solution(
        {"users": source, "big": brick, "out": {"sink": "jsonl", "path": "out.jsonl"}}, ["users -> big -> out"]
    )


def run_until_published(project, count):
    with running(project) as run:
        file = project.root / "out.jsonl"
        wait_until(lambda: file.exists() and file.read_bytes().count(b"\n") >= count, "all output", 120)
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 0


def test_closed_sessions_are_published_while_many_are_open_and_those_move_to_more_replicas(project):
    sessions = {
        "brick": "session-window",
        "options": {"key": "user", "gap": GAP},
        "env": {"COMPOSER_KEYED_MEMORY": "2Mi"},
    }
    write_flow(project, sessions | {"replicas": 2})
    run_until_published(project, USERS - 1000 * GAP)
    assert (project.root / STATE / "checkpoint").stat().st_size < 20_000
    assert sum(it["keyed"]["self.held"]["keys"] for it in status_of(project)["members"].values() if it["keyed"]) == 9000

    write_flow(project, sessions | {"replicas": 4}, 2 * USERS)
    run_until_published(project, 2 * USERS - 1000 * GAP)
    rows = sorted((row["start"], row["user"], row["count"]) for row in project.jsonl("out.jsonl"))
    assert rows == [(n / 1000, f"user-{n}", 1) for n in range(1, 2 * USERS - 1000 * GAP + 1)]


def test_dear_plain_state_is_named_and_its_output_is_published_with_no_stop(project):
    write_flow(project, {"brick": "bricks.py:Hoard"})
    run_until_published(project, USERS)
    log = (project.root / "log.txt").read_text()
    assert "big saves all 5 MiB of self.kept at each checkpoint" in log and "KeyedState" in log
