"""Windows, joins and collators with more than their memory holds, through changes of replicas."""

import math
import random
from collections import Counter

import pytest

from broker_runtime.builtin.bricks import summary
from tests.broker_runtime.builtin.bricks.bench import Bench

SMALL, EVENTS, LATENESS = 64 << 10, 2400, 300
AGGREGATES = {"n": "count", "sum": "sum(v)", "first": "first(v)"}
TIMES = {"times": {"left": "at", "right": "at"}}
BRICKS = {
    "tumbling": ("tumbling-window", {}, {"size": 700, "aggregates": AGGREGATES}),
    "sliding": ("sliding-window", {}, {"size": 900, "slide": 200, "aggregates": AGGREGATES}),
    "sliding values": ("sliding-window", {}, {"size": 900, "slide": 300, "aggregates": {"all": "list(v)"}}),
    "sessions": ("session-window", {}, {"gap": 4, "aggregates": AGGREGATES | {"all": "list(v)"}}),
    "timed join": ("join", TIMES, {"within": 12, "how": "outer"}),
    "finite join": ("join", {}, {"how": "outer"}),
    "collator": ("collator", {"inputs": ["left", "right"]}, {"into": "both"}),
}


def outcome(case, replicas=(), **settings):
    """A third of the events have one key, and a few have none."""
    name, wiring, options = BRICKS[case]
    is_window, chance, spilled = name.endswith("window"), random.Random(1), False
    bench = Bench(name, wiring, key="k", **options, **settings, **({"time": "at"} if is_window else {}))
    for n, at in enumerate(sorted(range(EVENTS), key=lambda at: at + chance.uniform(0, LATENESS))):
        hot = "hot" if case != "finite join" or n % 8 == 0 else None
        key = chance.choice([hot, chance.randrange(1500), chance.choice([None, math.nan, *range(20)])])
        port = None if is_window else ("left" if n < 2 else "right") if n < 4 else chance.choice(["left", "right"])
        bench.feed({"k": key, "at": at, "v": at}, port=port)
        if n % 50 == 49 and name != "collator":
            bench.watermark(n - 2 * LATENESS)
        if n % 300 == 299 and replicas:
            spilled |= any(space._store._disk for space in bench.checkpoint().spaces)
            bench.crash(replicas[n // 600]) if n % 600 == 299 else None
    bench.finish()
    assert bench.held == (0, 0) and not bench.causes and spilled == bool(replicas)
    return {port: Counter(map(repr, packets)) for port, packets in bench.ports.items()}


@pytest.mark.parametrize("case", BRICKS)
def test_results_are_those_of_one_replica_with_all_in_memory(case, monkeypatch):
    expected = outcome(case)
    monkeypatch.setattr(summary, "MOST_VALUES", 3)
    assert outcome(case, (2, 4, 1, 3), memory=SMALL) == expected


def test_results_come_in_the_order_of_their_windows_and_first_packets_wherever_they_were_kept():
    keys, bench = (
        random.Random(1).sample(range(2000), 2000),
        Bench("tumbling-window", {}, SMALL, key="k", time="at", size=5),
    )
    for key in keys:
        bench.feed({"k": key, "at": key % 10})
        bench.checkpoint() if key % 300 == 0 else None
    assert [row["k"] for row in bench.finish()] == sorted(keys, key=lambda key: key % 10 >= 5)


def test_a_key_is_late_by_the_watermark_of_the_replica_that_it_came_from():
    bench = Bench("tumbling-window", key="k", time="at", size=10)
    bench.crash(2)
    events = [{"k": key, "at": 5} for key in range(20)]
    closed = len(bench.feed(*events).call("on_watermark", 10, bricks=bench.bricks[:1]).results)
    for replicas in (3, 1):
        bench.crash(replicas)
    results = bench.feed(*events).watermark(10).feed(*events).finish()
    assert [row["count"] for row in results] == [1] * closed + [2] * (20 - closed) and 0 < closed < 20
    assert len(bench.ports["late"]) == closed + 20


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tumbling-window", {"time": "at", "size": 10**6, "aggregates": {"m": "median(at)"}}),
        ("sliding-window", {"time": "at", "size": 10**4, "slide": 1}),
        ("join", {}),
        ("collator", {}),
    ],
)
def test_a_checkpoint_does_not_save_all_of_one_busy_key_again(name, options):
    bench, sizes = Bench(name, {"inputs": ["left", "right"]}, key="k", **options), []
    for at in range(8192):
        bench.feed({"k": 1, "at": at}, port=None if "time" in options else "left")
        bench.watermark(at) if "slide" in options else None
        if at % 1024 == 1023:
            before = sum(map(len, bench.files.values()))
            sizes.append(sum(map(len, bench.checkpoint().files.values())) - before)
    assert sizes[-1] < 3 * sizes[0]  # and not 8 times


def test_nan_and_null_are_one_key_however_many_replicas_there_are(project):
    project.write("rows.py", "def process():\n    yield from ({'k': k, 'at': 1} for k in (None, float('nan'), 0.0))")
    components = {
        "rows": {"brick": "rows.py", "event_time": "at"},
        "count": {"brick": "tumbling-window", "options": {"key": "k", "size": 10}, "replicas": 3},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.compose("run", project.solution(components, ["rows -> count -> out"]))
    assert {(row["k"], row["count"]) for row in project.jsonl("out.jsonl")} == {(None, 2), (0, 1)}
