"""Slow calls, from command to exit, beside a bare script: `./compose benchmark calls`."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from bisect import bisect_left
from itertools import pairwise
from pathlib import Path

from harness import COMPOSE, HERE, chain, on_composer, write_solution

CALLS, IN_FLIGHT = 8000, 200
OUT = {"sink": "jsonl", "path": "out.jsonl"}


def called(folder, function, count, **keys):
    """The seconds, and the results."""
    (folder / "rows.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(count)))
    rows = {"broker": "csv", "path": "rows.csv"}
    figures = on_composer(folder, chain(rows=rows, ask={"brick": f"remote.py:{function}", **keys}, out=OUT))
    return figures["wall"], [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]


def beside_a_script(folder, function):
    called(folder, function, 1)  # the first run of a brick probes it
    started = time.perf_counter()
    subprocess.run([sys.executable, HERE / "flows/remote.py", function, str(CALLS), str(IN_FLIGHT)], check=True)
    bare = time.perf_counter() - started
    ours, results = called(folder, function, CALLS, in_flight=IN_FLIGHT)
    assert [row["n"] for row in results] == list(range(0, 2 * CALLS, 2))
    print(f"{function}: {CALLS / ours:.0f} calls a second, the bare script {CALLS / bare:.0f}: {bare / ours:.0%}")


def thousands_in_flight(folder):
    _, results = called(folder, "ask_all_at_once", 5000, in_flight=5000)
    starts = sorted(row["started"] for row in results)
    print(f"{len(starts):,} calls of 5 s all began within {starts[-1] - starts[0]:.2f} s")


def rate(folder):
    _, results = called(folder, "stamp", 1000, replicas=4, rate="50/s")
    starts = sorted(row["started"] for row in results)
    most = max(bisect_left(starts, start + 1) - index for index, start in enumerate(starts))
    average = (len(starts) - 1) / (starts[-1] - starts[0])
    print(f"50/s over 4 replicas: at most {most} in a second, {average:.1f} on average")


def publishing_beside_a_long_call(folder):
    source = {"brick": "remote.py:ticking", "poll": "20ms"}
    slow = {"brick": "remote.py:sometimes_a_minute", "in_flight": 4, "ordered": False}
    file, out, grew = write_solution(folder, chain(ticks=source, ask=slow, out=OUT)), folder / "out.jsonl", []
    out.unlink(missing_ok=True)
    with subprocess.Popen([*COMPOSE, "run", file, "--fresh"], stderr=subprocess.DEVNULL) as run:
        size, until = 0, time.monotonic() + 20
        while time.monotonic() < until:
            time.sleep(0.02)
            if out.exists() and out.stat().st_size > size:
                size = out.stat().st_size
                grew.append(time.monotonic())
        run.send_signal(signal.SIGINT)
    assert '"slow":true' not in out.read_text()
    gap, stop = max(later - earlier for earlier, later in pairwise(grew)), time.monotonic() - until
    print(f"Beside a call of a minute: published at least every {gap:.1f} s, and stopped in {stop:.1f} s")


with tempfile.TemporaryDirectory() as name:
    for function in ("ask", "ask_blocking"):
        beside_a_script(Path(name), function)
    thousands_in_flight(Path(name))
    rate(Path(name))
    publishing_beside_a_long_call(Path(name))
