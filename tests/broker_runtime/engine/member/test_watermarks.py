"""Idleness, backpressure, loops and the source's clock."""

import math
from types import SimpleNamespace

import pytest

from broker_runtime.data.blueprint import EventTime
from broker_runtime.data.codec.loads import Load
from broker_runtime.data.codec.packets import encode
from broker_runtime.data.times import time_of
from broker_runtime.engine.member.event_time import Watermarker, joint_mark
from broker_runtime.engine.wire.frames import Mark
from tests.broker_runtime.engine.recovery.local import running
from tests.support import wait_until

BRICKS = """
    import os
    import time
    from broker_runtime import BrickBase

    def wait_for(name):
        while not os.path.exists(name):
            time.sleep(0.02)

    def busy():
        yield from ({"at": at} for at in (1, 2, 11, 25))
        wait_for("end")

    def quiet():
        yield {"at": 3}
        wait_for("wake")
        yield from ({"at": at} for at in (4, 26))
        wait_for("end")

    def eager():
        yield from ({"at": 1000 + at} for at in range(3))

    def steady():
        yield from ({"at": at, "laps": at % 3 * 40} for at in range(300))

    class Stalls(BrickBase):
        def process(self, packet):
            time.sleep(2.5 if packet["at"] == 0 else 0)
            return packet

    def laps():
        for at in range(60):
            yield {"at": at, "laps": at % 3 * 20}
        wait_for("end")

    def lap(packet):
        return {**packet, "laps": packet["laps"] - 1} if packet["laps"] else (packet, "done")
"""
COUNT = {"brick": "tumbling-window", "options": {"size": 10}}
OUT = {"sink": "jsonl", "path": "out.jsonl"}


def source(name, **keys):
    return {"brick": f"bricks.py:{name}", "event_time": "at", **keys}


def counts(project):
    file = project.root / "out.jsonl"
    return {row["start"]: row["count"] for row in project.jsonl(file)} if file.exists() else {}


def test_a_window_closes_while_one_input_is_silent_and_what_that_brings_later_is_late(project):
    project.write("bricks.py", BRICKS)
    sources = {"busy": source("busy", live=True), "quiet": source("quiet", live=True, idle_after="1s")}
    components = sources | {"count": COUNT, "out": OUT, "late": {"sink": "jsonl", "path": "late.jsonl"}}
    project.solution(components, ["busy -> count", "quiet -> count -> out", "count.late -> late"])
    with running(project) as run:
        wait_until(lambda: counts(project) == {0: 3, 10: 1})
        project.write("wake", "")
        project.write("end", "")
        assert run.wait(60) == 0
    assert (counts(project), project.jsonl("late.jsonl")) == ({0: 3, 10: 1, 20: 2}, [{"at": 4}])


def test_an_input_that_is_held_back_is_not_idle(project):
    project.write("bricks.py", BRICKS)
    sources = {"eager": source("eager"), "steady": source("steady", idle_after="1500ms")}
    components = sources | {"stalls": {"brick": "bricks.py:Stalls"}, "count": COUNT, "out": OUT}
    project.solution(components, ["eager -> count", "steady -> stalls -> count -> out"])
    project.compose("run", "solution.json")
    assert counts(project) == dict.fromkeys(range(0, 300, 10), 10) | {1000: 3}


def test_a_watermark_waits_for_what_goes_round_a_loop(project):
    project.write("bricks.py", BRICKS)
    components = {"laps": source("laps", live=True), "lap": {"brick": "bricks.py:lap"}, "count": COUNT, "out": OUT}
    project.solution(components, ["laps -> lap -> lap", "lap.done -> count -> out"])
    with running(project) as run:
        wait_until(lambda: len(counts(project)) == 5)
        project.write("end", "")
        assert run.wait(60) == 0
    assert counts(project) == dict.fromkeys(range(0, 60, 10), 10)


@pytest.mark.parametrize(
    ("marks", "joint"),
    [
        ([Mark(5), Mark(3)], Mark(3)),
        ([Mark(5), Mark()], Mark()),
        ([Mark(5), Mark(3, idle=True), Mark(1, end=True)], Mark(5)),
        ([Mark(5, idle=True), Mark(idle=True)], Mark(5, idle=True)),
    ],
)
def test_the_watermark_is_the_least_of_the_active_inputs(marks, joint):
    assert joint_mark(marks) == joint


def test_nanoseconds_are_not_made_late_by_rounding():
    at, rejected = 1_700_000_000_000_000_129, []
    outlets = SimpleNamespace(outbox=SimpleNamespace(ports={}), letters=SimpleNamespace(rejected=rejected.extend))
    clock = Watermarker(EventTime("at"), outlets, Mark())
    for _ in range(2):
        _, mark = clock.screen("A", Load.of_rows([encode({"at": at})] * 2))
    assert not rejected and at - 256 < mark.watermark <= at


def test_a_watermark_beyond_the_calendar_is_its_first_or_last_day():
    assert [time_of(seconds, "date").year for seconds in (-1e12, math.inf)] == [1, 9999]
