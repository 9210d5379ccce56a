"""Shuffled and delayed events from two sources, through replicas, into windows."""

import json
import random
import shutil
from collections import Counter

from composer.workflows.status import stored_status
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.conftest import REPOSITORY
from tests.support import wait_until

EVENTS, LATENESS = 3000, 20
GATE = """
    import os
    import time

    def process(event):
        if os.path.exists("slow"):
            time.sleep(0.05)  # the windows stay open for as long as the test needs
        return event
"""


def events(seed):
    chance = random.Random(seed)
    made = [{"at": n / 5, "key": chance.choice("abcdefg"), "value": chance.randrange(100)} for n in range(EVENTS)]
    return sorted(made, key=lambda event: event["at"] + chance.uniform(0, LATENESS))


def totals(size):
    expected = Counter()
    for event in events(1) + events(2):
        expected[event["key"], event["at"] // size * size] += event["value"]
    return sorted(expected.items())


def found(project, name):
    return sorted(((row["key"], row["start"]), row["total"]) for row in project.jsonl(f"{name}.jsonl"))


def window(size, field):
    return {
        "brick": "tumbling-window",
        "options": {"key": "key", "size": size, "aggregates": {"total": f"sum({field})"}},
    }


def test_totals_equal_a_direct_computation_through_kills_while_windows_are_open(project):
    sources = {}
    for seed, name in enumerate(("north", "south"), 1):
        project.write(f"{name}.jsonl", "".join(json.dumps(event) + "\n" for event in events(seed)))
        sources[name] = {"broker": "jsonl", "path": f"{name}.jsonl", "event_time": "at", "lateness": LATENESS}
    project.write("gate.py", GATE)
    sinks = {f"{name}-out": {"sink": "jsonl", "path": f"{name}.jsonl"} for name in ("short", "long")}
    bricks = {"gate": {"brick": "gate.py", "replicas": 3}, "short": window(30, "value") | {"replicas": 3}}
    connections = ["north -> gate", "south -> gate -> short -> short-out", "short -> long -> long-out"]
    file = project.solution(sources | bricks | sinks | {"long": window(120, "total")}, connections)
    project.write("slow", "")

    def checkpoints_with_open_windows():
        status = stored_status(file)
        return status.checkpoints if status and status.members["short.1"].saved else 0

    with running(project) as run:
        for victim in ("short.1", "north"):
            before = checkpoints_with_open_windows()
            wait_until(lambda before=before: checkpoints_with_open_windows() > before)
            assert kill(run, victim)
            wait_until(lambda victim=victim: stored_status(file).members[victim].restarts)
        (project.root / "slow").unlink(missing_ok=True)
        assert run.wait(200) == 0
    assert (found(project, "short"), found(project, "long")) == (totals(30), totals(120))


def test_the_sensor_alert_example(project):
    ignored = shutil.ignore_patterns(".composer", "out", "build")
    shutil.copytree(REPOSITORY / "examples/sensor-alert", project.root, dirs_exist_ok=True, ignore=ignored)
    project.compose("run", "solution.json")
    assert [(alert["place"], alert["since"], alert["mean"]) for alert in project.jsonl("out/alerts.jsonl")] == [
        ("vaccine fridge", "2026-03-02T08:02:00", 9.3)
    ]
    assert len(project.jsonl("out/late.jsonl")) == 1
