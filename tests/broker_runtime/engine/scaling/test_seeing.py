"""What status says of where the time goes, of what holds it up, and of how far a run is."""

import os
import pty
import re
import signal
import urllib.request

import pytest

from broker_runtime.data.blueprint import Blueprint, Connection, EventTime, Node
from broker_runtime.engine.connector.holdups import Holdups
from broker_runtime.engine.connector.load import Gauges, TimeLeft
from broker_runtime.engine.wire.control import Beat, Times
from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.broker_runtime.engine.recovery.local import running
from tests.support import free_port, wait_until

STEPS = """
    import asyncio, os, time

    def step(row, seconds: float):
        time.sleep(0 if os.path.exists("hurry") else seconds)
        return row

    async def overlapping(row):
        await asyncio.sleep(0 if os.path.exists("hurry") else 0.3)
        return row

    def busy(adapter):
        at = 0
        while not adapter.terminated:
            adapter.emit_new_packet({"at": (at := at + 1)})
            time.sleep(0.1)

    def quiet(adapter):
        while not adapter.terminated:
            time.sleep(0.1)
"""


def test_the_slow_step_is_named_in_status_the_metrics_the_bar_and_the_summary(project):
    project.write("steps.py", STEPS)
    project.write("rows.csv", "id\n" + "".join(f"{n}\n" for n in range(3000)))
    steps = {"a": 0.05, "b": 0.2, "c": 0.01}
    components = {
        "rows": {"broker": "csv", "path": "rows.csv"},
        **{name: {"brick": "steps.py:step", "options": {"seconds": seconds}} for name, seconds in steps.items()},
        "d": {"brick": "steps.py:overlapping", "in_flight": 20},  # slower than b, and yet not the bottleneck
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["rows -> a -> b -> c -> d -> out"], metrics_port=(port := free_port()))
    ours, terminal = pty.openpty()
    with (
        project.start("run", "solution.json", stderr=terminal, env={"TERM": "xterm"}) as run,
        os.fdopen(ours, "rb", 0) as screen,
    ):
        try:
            shown = b""
            while not re.search(rb"\[#*-+\] \d+%, about \d+ \w+.* left  b is the bottleneck", shown):
                shown += screen.read(4096)
            loads = wait_until(lambda: (it := status_of(project)["loads"])["d"]["seconds_each"] and it)
            assert loads["b"]["seconds_each"] > 0.15 and loads["a"]["blocked"] > loads["b"]["blocked"]
            assert loads["c"]["waiting"] > loads["b"]["waiting"] < loads["d"]["waiting"]
            table = project.compose("status", "solution.json").stdout
            assert (
                re.search(r"^b +1 +\d+% +\d+% +\d+% +\d+ ms$", table, re.MULTILINE) and "b is the bottleneck" in table
            )
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            metrics = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
            assert float(re.search(r'composer_packet_seconds\{component="b".*\} (.+)', metrics)[1]) > 0.15
            project.write("hurry", "")
            while b"test finished" not in shown:
                shown += screen.read(4096)
            assert re.search(rb"\r\x1b\[Kcomponent.*time of +replicas +busy", shown, re.DOTALL)
            assert run.wait(120) == 0
        finally:
            run.kill()
            os.close(terminal)


def test_a_silent_source_is_named_in_status_and_the_log(project):
    project.write("steps.py", STEPS)
    components = {
        **{name: {"brick": f"steps.py:{name}", "live": True, "event_time": "at"} for name in ("busy", "quiet")},
        "w": {"brick": "tumbling-window", "options": {"size": 10}},
        "o": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["busy -> w -> o", "quiet -> w"])
    with running(project) as run:
        wait_until(lambda: (status_of(project) or {}).get("holdups"))
        assert "quiet holds the watermark of w back" in project.compose("status", "solution.json").stdout
        run.send_signal(signal.SIGINT)
        run.wait(120)
    assert (project.root / "log.txt").read_text().count("quiet holds the watermark of w back") == 1


@pytest.mark.parametrize(
    ("behind", "is_named"),
    [
        (Beat(watermark=3), True),
        (Beat(), True),
        (Beat(watermark=9), False),
        (Beat(watermark=3, idle=True), False),
        (Beat(watermark=3, finished=True), False),
        (Beat(watermark=3, backlog=5), False),
    ],
)
def test_only_a_source_that_is_behind_and_silent_holds_time_back(behind, is_named):
    nodes = [Node(container_name=name, kind="broker", uses="x", event_time=EventTime("at")) for name in "ab"]
    nodes += [Node(container_name=name, kind="brick", uses="x") for name in ("both", "own")]
    ways = [Connection(source=a, target=b) for a, b in (("a", "both"), ("b", "both"), ("b", "own"))]
    blueprint, holdups, beats = (
        Blueprint(name="", nodes=nodes, connections=ways),
        Holdups(),
        {"a": Beat(watermark=9), "b": behind},
    )
    assert holdups.find(blueprint, beats, 0) == holdups.find(blueprint, beats, 4) == {}
    assert holdups.find(blueprint, beats, 6) == ({"b": ["both"]} if is_named else {})


def test_shares_are_of_the_last_seconds_and_totals_outlast_a_process():
    node, gauges = Node(container_name="a", kind="brick", uses="x"), Gauges()
    for second in range(1, 11):
        gauges.note({"a": Beat(times=Times(second, busy=second, packets=10 * second), began=1)})
    for second in range(1, 11):
        gauges.note({"a": Beat(times=Times(second, busy=second / 2, blocked=second / 4, packets=5 * second), began=2)})
    recent, whole = gauges.of(node, ["a"]), gauges.of_whole_run(node)
    assert (recent.busy, recent.waiting, recent.blocked, recent.seconds_each, recent.rate) == (0.5, 0.25, 0.25, 0.1, 5)
    assert (whole.busy, whole.seconds_each) == (0.75, 0.1)


def test_the_time_left_follows_a_change_of_pace_and_a_return_to_a_checkpoint():
    left = TimeLeft()
    assert [left.at(second / 1000, second) for second in range(101)][-1] == pytest.approx(900)
    assert [left.at(0.1 + second / 100, 100 + second) for second in range(41)][-1] == pytest.approx(50)
    assert left.at(0.2, 141) is None
    assert left.at(0.3, 151) == pytest.approx(70)
