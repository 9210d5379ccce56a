import math
import statistics
from collections import defaultdict
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.builtin.bricks.summary import Summary
from broker_runtime.errors import RunError
from composer.testing import run_brick
from tests.broker_runtime.builtin.bricks.bench import Bench

LATENESS = 7
ALL = {name: f"{name}(v)" for name in ("sum", "mean", "min", "max", "stddev", "median", "distinct", "first", "last")}
ALL |= {"n": "count", "values": "count(v)", "list": "list(v)"}


@st.composite
def arrivals(draw):
    """Events at distinct times, each delayed by less than the lateness, and each perhaps followed by a restart."""
    times = draw(st.lists(st.integers(-40, 80), unique=True, max_size=30))
    events = [{"at": at, "k": draw(st.sampled_from("ab")), "v": draw(st.none() | st.integers(-9, 9))} for at in times]
    delays = {at: draw(st.integers(0, LATENESS)) for at in times}
    events.sort(key=lambda event: event["at"] + delays[event["at"]])
    return [(event, max(0, draw(st.integers(-20, 4)))) for event in events]


def stream_through(bench, arriving):
    latest = -math.inf
    for event, replicas in arriving:
        latest = max(latest, event["at"])
        bench.feed(event).watermark(latest - LATENESS)
        assert all(result["end"] <= latest - LATENESS for result in bench.results)
        if replicas:
            bench.crash(replicas)
    early = len(bench.results)
    results = bench.finish()
    assert all(result["end"] > latest - LATENESS for result in results[early:]), "a window closed later than it could"
    assert not bench.causes and not bench.ports["late"]
    return sorted(results, key=lambda result: (result["k"], result["start"]))


def directly(key, start, end, events):
    values = [event["v"] for event in sorted(events, key=lambda event: event["at"]) if event["v"] is not None]
    functions = {"sum": sum, "mean": statistics.mean, "min": min, "max": max, "median": statistics.median}
    functions |= {"first": lambda all: all[0], "last": lambda all: all[-1]}
    result = {name: pytest.approx(function(values)) if values else None for name, function in functions.items()}
    result["stddev"] = pytest.approx(statistics.stdev(values), abs=1e-9) if len(values) > 1 else None
    counts = {"n": len(events), "values": len(values), "distinct": len(set(values)), "list": values}
    return {"k": key, "start": start, "end": end, **result, **counts}


@given(arrivals(), st.integers(1, 12), st.integers(1, 12), st.integers(0, 5))
def test_tumbling_and_sliding_windows_equal_a_direct_computation(arriving, size, slide, offset):
    slide = min(size, slide)
    name, own = ("tumbling-window", {}) if slide == size else ("sliding-window", {"slide": slide})
    bench = Bench(name, key="k", time="at", size=size, offset=offset, aggregates=ALL, **own)
    windows = defaultdict(list)
    for event, _ in arriving:
        for start in range(event["at"] - size + 1, event["at"] + 1):
            if (start - offset) % slide == 0:
                windows[event["k"], start].append(event)
    expected = [directly(key, start, start + size, events) for (key, start), events in sorted(windows.items())]
    assert stream_through(bench, arriving) == expected
    assert bench.held == (0, 0)


@given(arrivals(), st.integers(1, 12))
def test_sessions_equal_a_direct_computation(arriving, gap):
    sessions = []
    for event in sorted((event for event, _ in arriving), key=lambda event: (event["k"], event["at"])):
        if sessions and sessions[-1][-1]["k"] == event["k"] and event["at"] < sessions[-1][-1]["at"] + gap:
            sessions[-1].append(event)
        else:
            sessions.append([event])
    bench = Bench("session-window", key="k", time="at", gap=gap, aggregates=ALL)
    expected = [directly(events[0]["k"], events[0]["at"], events[-1]["at"] + gap, events) for events in sessions]
    assert stream_through(bench, arriving) == expected
    assert bench.held == (0, 0)


@pytest.mark.parametrize(
    ("at", "size", "start", "end"),
    [
        (0.3, "100ms", 0.3, 0.4),
        (1_700_000_000_999_999_999, 10**9, 1_700_000_000 * 10**9, 1_700_000_001 * 10**9),
        (datetime(2026, 3, 1, 10, 59), "1h", datetime(2026, 3, 1, 10), datetime(2026, 3, 1, 11)),
        ("2026-03-01T10:59+02:00", "1h", datetime(2026, 3, 1, 8, tzinfo=UTC), datetime(2026, 3, 1, 9, tzinfo=UTC)),
        (date(2026, 3, 1), "1d", date(2026, 3, 1), date(2026, 3, 2)),
        (date(2026, 3, 1), "1h", datetime(2026, 3, 1), datetime(2026, 3, 1, 1)),
    ],
)
def test_bounds_have_the_form_of_the_times(at, size, start, end):
    result = run_brick("tumbling-window", [{"at": at}], {"time": "at", "size": size})
    assert result.packets == [{"start": start, "end": end, "count": 1}]


def test_a_bad_packet_is_set_aside_and_leaves_no_trace():
    bench = Bench("tumbling-window", key="k", time="at", size=10, aggregates={"n": "count", "top": "max(m.v)"})
    good = {"at": 1, "k": 1, "m": {"v": 2}}
    bench.feed(good | {"m": {"v": "n/a"}}, good, good | {"m": {}}, good | {"at": "soon"}, good | {"k": {}}, 7)
    assert bench.finish() == [{"k": 1, "start": 0, "end": 10, "n": 1, "top": 2}]
    assert bench.causes[:4] == [
        "max(m.v) needs a number or a time, but \"m.v\" is 'n/a'.",
        'The field "m.v" is missing.',
        'Its "at" is missing, or is no number, date, time or ISO 8601 text.',
        'The field "k" is a dict. Name a field in it.',
    ]
    assert len(bench.causes) == 5


def test_decimals_stay_exact_and_nan_is_no_value():
    bench = Bench("tumbling-window", time="at", size=10, aggregates={"sum": "sum(v)", "n": "count(v)"})
    [result] = bench.feed(*({"at": 1, "v": v} for v in (Decimal("0.1"), math.nan, Decimal("0.2")))).finish()
    assert (result["sum"], result["n"]) == (Decimal("0.3"), 2)


@pytest.mark.parametrize(("name", "length"), [("tumbling-window", "size"), ("session-window", "gap")])
def test_a_packet_for_a_closed_window_is_late(name, length):
    for outputs, late, causes in ((["A", "late"], [{"at": 2}], 0), (["A"], [], 1)):
        bench = Bench(name, {"outputs": outputs}, time="at", **{length: 10})
        results = bench.feed({"at": 1}).watermark(20).feed({"at": 2}).finish()
        assert ([result["count"] for result in results], bench.ports["late"], len(bench.causes)) == ([1], late, causes)


def test_saved_windows_are_refused_under_other_options():
    bench = Bench("tumbling-window", time="at", size="1m").feed({"at": 1})
    bench.crash(size=60)
    with pytest.raises(RunError, match=r"other options .*size=60.*--forget"):
        bench.crash(size="5m")


def test_milliseconds_are_not_taken_for_seconds():
    with pytest.raises(RunError, match='hardly in seconds, which "size": "1m"'):
        Bench("tumbling-window", time="at", size="1m").feed({"at": 1_700_000_000_000}).finish()


@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from("abc"), st.integers(-50, 50), st.booleans())),
    st.integers(5, 12),
    st.integers(1, 3),
)
def test_a_window_of_many_panes_gives_what_merging_them_all_does(steps, size, slide):
    aggregates = {"sum": "sum(v)", "least": "min(v)", "first": "first(v)", "last": "last(v)"}
    results = []
    for more in ({}, {"values": "list(v)"}):  # a list keeps its values, and so has its panes merged
        bench, at = Bench("sliding-window", size=size, slide=slide, key="k", time="at", aggregates=aggregates | more), 0
        for gap, key, value, crashes in steps:
            bench.feed({"at": (at := at + gap), "k": key, "v": value}).watermark(at)
            if crashes:
                bench.crash()
        results.append(sorted([row[name] for name in ("end", "k", *aggregates)] for row in bench.finish()))
    assert results[0] == results[1]


def test_the_merges_for_one_result_do_not_grow_with_the_panes(monkeypatch):
    merges, merge = [], Summary.merge
    monkeypatch.setattr(Summary, "merge", lambda *cells: merges.append(merge(*cells)))
    bench = Bench("sliding-window", size=600, slide=1, time="at", aggregates={"s": "sum(v)"})
    for second in range(1000):
        bench.feed({"at": second, "v": 1}).watermark(second)
    assert [row["s"] for row in bench.finish()] == [min(n, 600, 1600 - n) for n in range(1, 1600)]
    assert len(merges) < 8 * 1600
