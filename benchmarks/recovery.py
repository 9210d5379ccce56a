"""What the guarantees cost: checkpoints, large state, recovery, an idle flow and a blocked sink."""

import json
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from compare import shapes
from harness import COMPOSE, chain, on_composer, small_records, small_records_rate, write_solution

COUNT = 8_000_000


def status(folder):
    return json.loads((folder / ".composer/solution.json/state/status.json").read_text())


@contextmanager
def running(folder, solution):
    command = [*COMPOSE, "run", "--fresh", write_solution(folder, solution)]
    run = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        run.stdout.readline()
        members = [child for child in run.children() if "python" in child.name()]
        yield run, {Path(child.cmdline()[-1]).parent.name or "connector": child for child in members}
    finally:
        run.kill()
        run.wait()


def checkpoints(folder):
    """A finite inlet has no position, so its run takes no checkpoint before the last."""
    ratios = []
    for _ in range(5):
        without, taking = (on_composer(folder, small_records("dicts", COUNT, live=live)) for live in (False, True))
        ratios.append(small_records_rate(taking, COUNT) / small_records_rate(without, COUNT))
    describe(folder, f"Live source, at {statistics.median(ratios):.0%} of the rate without checkpoints", taking)

    solution = small_records("dicts", 3 * COUNT, live=True)
    solution["components"]["sink"] = {"brick": "dicts.py:HeavySink"}
    heavy = on_composer(folder, solution)
    share = small_records_rate(heavy, 3 * COUNT) / small_records_rate(without, COUNT)
    describe(folder, f"With 100 MB of state, at {share:.0%}", heavy)


def describe(folder, what, figures):
    last, seconds = status(folder), figures["ended"] - figures["started"]
    each = last["paused_seconds"] / last["checkpoints"]
    print(f"{what}: {last['checkpoints']} checkpoints of {1000 * each:.0f} ms in {seconds:.0f} s")


def flow(rate, sink):
    source = shapes("paced", options={"count": 10**12, "rate": rate}, live=True)
    return chain(source=source, enrich={"brick": "dicts.py:enrich"}, keep=shapes("forward"), sink=shapes(sink))


def recovery(folder):
    with running(folder, flow(100, "Announce")) as (run, members):
        time.sleep(2)
        killed = time.monotonic()
        members["enrich"].kill()
        run.stdout.readline()
        print(f"Moving again {time.monotonic() - killed:.2f} s after a kill")


def idle(folder):
    solution = flow(1, "Announce")
    solution["components"]["source"] = shapes("once", live=True)
    with running(folder, solution) as (_, members):
        time.sleep(3)
        for member in members.values():
            member.cpu_percent()
        time.sleep(20)
        print("Idle, percent of a core:", {name: member.cpu_percent() for name, member in members.items()})


def blocked(folder):
    solution = flow(1, "Block")
    solution["components"]["source"] = shapes("source_quietly", live=True)
    with running(folder, solution) as (run, members):
        for seconds in (5, 50):
            time.sleep(seconds)
            print(
                "A blocked sink, MiB RSS:", {name: member.memory_info().rss >> 20 for name, member in members.items()}
            )
        print(run.stdout.readline().partition("| ")[2], end="")


if __name__ == "__main__":
    for measure in (checkpoints, recovery, idle, blocked):
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name))
