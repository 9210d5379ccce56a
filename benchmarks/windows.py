"""A keyed tumbling window, beside Bytewax's on two processes: python benchmarks/windows.py [EVENTS] [ROUNDS]"""

import math
import resource
import statistics
import sys
import tempfile
from pathlib import Path

from harness import chain, on_bytewax, on_composer, rate


def solution(count, replicas):
    options = {"key": "sensor", "size": "10s", "aggregates": {"count": "count", "total": "sum(value)"}}
    return chain(
        source={"brick": "events.py:source", "options": {"count": count}, "event_time": "at", "lateness": "1s"},
        window={"brick": "tumbling-window", "options": options, "replicas": replicas},
        sink={"brick": "events.py:Sink"},
    )


def measure(run, count):
    """Events a second, and the processor seconds of the whole command."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    figures = run()
    assert math.isclose(figures["total"], sum(i % 1000 for i in range(count)) / 10, rel_tol=1e-9), figures
    return rate(figures, count), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(count=2_000_000, rounds=3):
    with tempfile.TemporaryDirectory() as folder:
        runs = {
            "Bytewax, 2 processes": lambda: on_bytewax(f"tumbling({count})", "bytewax_windows"),
            "Composer, 1 replica": lambda: on_composer(Path(folder), solution(count, 1)),
            "Composer, 2 replicas": lambda: on_composer(Path(folder), solution(count, 2)),
        }
        results = [[measure(run, count) for run in runs.values()] for _ in range(rounds)]
    medians = [list(map(statistics.median, zip(*own, strict=True))) for own in zip(*results, strict=True)]
    for name, (speed, seconds) in zip(runs, medians, strict=True):
        print(f"{name:22} {speed:>10,.0f} events/s {speed / medians[0][0]:5.1f}x {seconds:6.1f} CPU s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
