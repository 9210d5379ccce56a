"""KeyedState: checkpoints and recovery with many keys, its cost beside a dict, and expiry.

python benchmarks/large_state.py [KEYS] [--only large|small|expiry] [--seconds N] [--folder KEPT]
"""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import psutil
from harness import COMPOSE, HERE, chain, on_composer, write_solution

OUT = {"sink": "jsonl", "path": "out.jsonl"}


class Run:
    def __init__(self, folder, process):
        self.process, self.out, self.state = process, folder / "out.jsonl", folder / ".composer/solution.json/state"

    def status(self):
        return json.loads((self.state / "status.json").read_text())

    def replica(self):
        children = psutil.Process(self.process.pid).children()
        return next(it for it in children if "/count/" in "".join(it.cmdline()))

    def published(self):
        return self.out.stat().st_size if self.out.exists() else 0

    def probes(self, since):
        """When the counting brick came to each 500th packet."""
        lines = self.out.read_text().split("\n")[:-1] if self.out.exists() else []
        return [at for line in lines if (at := json.loads(line)["at"]) > since]

    def wait_for_probe(self, since):
        while not (probes := self.probes(since)):
            assert self.process.poll() is None
            time.sleep(0.2)
        return probes[0]

    def disk_mib(self):
        total = 0
        for file in self.state.rglob("*"):
            with suppress(FileNotFoundError):
                total += file.stat().st_size
        return total >> 20


@contextmanager
def endless(folder, keys, expire_after=None):
    source = {"brick": "keyed.py:Updates", "live": True, "options": {"keys": keys}}
    count = {"brick": "keyed.py:Probed", "options": {"expire_after": expire_after}}
    file = write_solution(folder, chain(updates=source, count=count, out=OUT))
    with subprocess.Popen([*COMPOSE, "run", file], stdout=subprocess.DEVNULL) as process:
        try:
            yield Run(folder, process)
        finally:
            process.send_signal(signal.SIGINT)


def large(folder, keys, seconds):
    with endless(folder, keys) as run:
        begun = time.time()
        print(f"filled in {run.wait_for_probe(begun) - begun:.0f} s")
        time.sleep(5)
        started, before, sizes = time.time(), run.status(), {}
        cpu = sum(run.replica().cpu_times()[:2])
        while time.time() < started + seconds:
            sizes.setdefault(run.published(), time.time())
            time.sleep(0.02)
        after, probes = run.status(), run.probes(started)
        peak = Path(f"/proc/{run.replica().pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        busy = sum(run.replica().cpu_times()[:2]) - cpu
        pause = (after["paused_seconds"] - before["paused_seconds"]) / (after["checkpoints"] - before["checkpoints"])
        print(f"{after['members']['count']['keyed']['self.counts']['keys']:,} keys, {run.disk_mib()} MiB on disk")
        print(f"  updates a second          {500 * (len(probes) - 1) / (probes[-1] - probes[0]):,.0f}")
        print(f"  longest wait for output   {longest_gap([*sizes.values(), started + seconds]):.2f} s")
        print(f"  longest standstill        {1000 * longest_gap(probes):.0f} ms")
        print(f"  mean pause of checkpoints {1000 * pause:.0f} ms")
        print(f"  the replica's use of a core {busy / seconds:.0%}")
        print(f"  the replica's peak memory {int(peak) >> 10} MiB")
        print(f"  moving again after a kill {recovery(run, files_survive=True):.1f} s")
        print(f"  ... that takes its files  {recovery(run, files_survive=False):.1f} s")


def longest_gap(times):
    return max(later - earlier for earlier, later in pairwise(times))


def recovery(run, files_survive):
    time.sleep(3)
    (replica := run.replica()).suspend()
    if not files_survive:
        shutil.rmtree(run.state / "working", ignore_errors=True)
    killed = time.time()
    replica.kill()
    return run.wait_for_probe(killed) - killed


def expiry(folder, seconds):
    with endless(folder, keys=0, expire_after=5) as run:
        run.wait_for_probe(0)
        print("50,000 new keys a second, which expire after 5 s")
        for turn in range(1, 7):
            disk = max(time.sleep(seconds / 20) or run.disk_mib() for _ in range(10))
            count, memory = run.status()["members"]["count"], run.replica().memory_info().rss >> 20
            keys, seen = count["keyed"]["self.counts"]["keys"], count["beat"]["counts"]["received"]
            print(f"  {turn * seconds / 2:4.0f} s: {keys:,} of {seen:,} keys, {memory} MiB of memory, {disk} on disk")


def small(folder):
    def best(source, keys):
        """Of five turns each, with a dict and with a KeyedState: from command to exit, and the counter's CPU time."""
        counts = [{"brick": "keyed.py:Count", "options": {"keyed": keyed}} for keyed in (False, True)]
        turns = [[on_composer(folder, chain(rows=source, count=it, out=OUT)) for it in counts] for _ in range(5)]
        assert all(run["keys"] == keys for turn in turns for run in turn)
        return [[min(run[name] for run in runs) for runs in zip(*turns, strict=True)] for name in ("wall", "cpu")]

    print("1.5 million packets over 1,000 keys")
    hot = best({"brick": "keyed.py:hot_keys", "options": {"count": 1_500_000}}, 1000)
    for name, (plain, keyed) in zip(("from command to exit", "the counter's CPU time"), hot, strict=True):
        print(f"  {name}: dict {plain:.2f} s, KeyedState {keyed:.2f} s ({plain / keyed:.0%})")
    (folder / "rows.csv").write_text("key\n" + "".join(f"user-{row % 300_000}\n" for row in range(400_000)))
    (plain, keyed), _ = best({"broker": "csv", "path": "rows.csv"}, 300_000)
    print(f"400,000 CSV rows over 300,000 keys: dict {plain:.2f} s, KeyedState {keyed:.2f} s")
    if importlib.util.find_spec("bytewax"):
        peer = on_bytewax_with_recovery(folder)
        print(f"  Bytewax with recovery {peer:.2f} s: {peer / plain:.1f}x and {peer / keyed:.1f}x")


def on_bytewax_with_recovery(folder):
    (folder / "recovery").mkdir()
    (folder / "bytewax.jsonl").touch()
    subprocess.run([sys.executable, "-m", "bytewax.recovery", "recovery", "1"], cwd=folder, check=True)
    command = [sys.executable, "-m", "bytewax.run", "bytewax_counts:flow", "-r", "recovery", "-s", "1", "-b", "0"]
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(HERE.resolve())}, check=True)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="?", type=int, default=2_000_000)
    parser.add_argument("--only", choices=["large", "small", "expiry"])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--folder", type=Path, help="keeps the keys, so that a later run need not fill them in again")
    given = parser.parse_args()
    parts = {
        "large": lambda folder: large(folder, given.keys, given.seconds),
        "small": small,
        "expiry": lambda folder: expiry(folder, given.seconds),
    }
    for name in [given.only] if given.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name]((given.folder or Path(folder)) / name)


if __name__ == "__main__":
    main()
