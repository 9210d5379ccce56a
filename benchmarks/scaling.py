"""Changing replicas: how long a move stops the flow, how soon they follow the load, and when the bottleneck is named.

python benchmarks/scaling.py [--only moves|load|bottleneck] [--keys N] [--containers]
"""

import argparse
import json
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from harness import COMPOSE, chain, write_solution
from large_state import OUT, Run, longest_gap

WAITS = {"a": 0.005, "b": 0.08, "c": 0.02}


@contextmanager
def running(folder, solution, containers=False):
    file = write_solution(folder, solution)
    command = ["up", file, "--base-image", "host"] if containers else ["run", file, "--fresh"]
    (folder / ".composer/solution.json/state/status.json").unlink(missing_ok=True)
    with subprocess.Popen([*COMPOSE, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield Run(folder, process)
        finally:
            process.send_signal(signal.SIGINT)
    if containers:
        subprocess.run(["docker", "compose", "down"], cwd=folder, capture_output=True)


def statuses(run, seconds):
    """Each new one, with the seconds since the command."""
    started, last = time.time(), None
    while time.time() < started + seconds:
        assert run.process.poll() is None
        time.sleep(0.05)
        if (run.state / "status.json").exists() and (status := run.status()) != last:
            yield (last := status)["updated"] - started, status


def moves(folder, keys, containers):
    components = {
        "updates": {"brick": "waiting.py:updates", "live": True, "options": {"keys": keys}},
        "count": {"brick": "keyed.py:Probed", "replicas": 2},
        "out": OUT,
    }
    connections = [{"from": "updates", "to": "count", "grouping": {"fields": ["key"]}}, "count -> out"]
    with running(folder, {"components": components, "connections": connections}, containers) as run:
        run.wait_for_probe(0)
        print(f"{keys:,} keys, 20,000 updates a second")
        for count in (4, 1, 3):
            time.sleep(2)
            asked = time.time()
            subprocess.run([*COMPOSE, "scale", folder / "solution.json", f"count={count}"], check=True)
            done = run.wait_for_probe(time.time())
            run.wait_for_probe(done + 1)
            held = sum(it["keyed"]["self.counts"]["keys"] for it in run.status()["members"].values() if it["keyed"])
            assert held == keys, held
            stop = longest_gap(sorted(run.probes(asked - 1)))
            print(f"  to {count}: the flow stands still for {stop:.2f} s, of {done - asked:.1f} s in all")


def waiting(waits, replicas):
    steps = {
        name: {"brick": "waiting.py:wait", "options": {"seconds": seconds}, "replicas": replicas[name]}
        for name, seconds in waits.items()
    }
    return chain(numbers={"brick": "waiting.py:numbers"}, **steps, out=OUT)


def rates(run, seconds):
    """Of the packets that have reached the sink, each over two seconds or more."""
    seen = []
    for at, status in statuses(run, seconds):
        beat = status["members"]["out"]["beat"]
        seen.append((beat["times"][0], beat["counts"]["received"]))
        if earlier := [it for it in seen if it[1] and it[0] <= seen[-1][0] - 1.9]:
            yield at, (seen[-1][1] - earlier[-1][1]) / (seen[-1][0] - earlier[-1][0]), status


def load(folder):
    with running(folder, waiting(WAITS, {"a": 3, "b": 32, "c": 10})) as run:
        best = max(rate for _, rate, _ in rates(run, 14))
    print(f"steps of 5, 80 and 20 ms with 3, 32 and 10 replicas: {best:.0f} a second")
    with running(folder, waiting(WAITS, {name: {"min": 1, "max": 32} for name in WAITS})) as run:
        seen = [
            (at, rate, [sum(it["component"] == name for it in status["members"].values()) for name in WAITS])
            for at, rate, status in rates(run, 26)
        ]
    reached = next((f"after {at:.1f} s" for at, rate, _ in seen if rate >= 0.8 * best), "never")
    counts = dict.fromkeys(json.dumps(counts) for *_, counts in seen)
    print(f"  from 1 to 32 each: 80% of that {reached}, {seen[-1][1]:.0f} at the end; replicas {' '.join(counts)}")


def bottleneck(folder):
    waits = {"a": 0.05, "b": 0.2, "c": 0.01}
    with running(folder, waiting(waits, dict.fromkeys(waits, 1))) as run:
        named = [(at, status["bottleneck"]) for at, status in statuses(run, 6) if status["bottleneck"]]
    assert {name for _, name in named} == {"b"}, named
    print(f"steps of 50, 200 and 10 ms: the second is named {named[0][0]:.1f} s after the command")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["moves", "load", "bottleneck"])
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--containers", action="store_true", help="for the moves")
    given = parser.parse_args()
    parts = {"moves": lambda at: moves(at, given.keys, given.containers), "load": load, "bottleneck": bottleneck}
    for name in [given.only] if given.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
