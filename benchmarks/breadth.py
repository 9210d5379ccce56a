"""Each feature of a brick and each shape of packet, through each way to run it, at one size and at ten times that.

./compose benchmark breadth [WORD ...] [--ways apart together containers Flow run_brick] [--components]

The figure is the time that one more packet takes, from the difference of the two sizes. Words pick among the rows.
"""

import argparse
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple

from compare import shapes, together
from harness import COMPOSE, HERE, chain, on_composer, write_solution

from composer import Flow, PacketsSetAside
from composer.testing import run_brick


class Case(NamedTuple):
    count: int  # the smaller size
    brick: str = "forward"
    shape: str = "small"
    keys: dict = {}
    each: float = 1  # results for a packet
    bricks: int = 1
    sinks: int = 1
    replicas: int = 1  # of each sink
    link: dict = {}


CASES = {
    "3 fields": Case(100_000),
    "50 fields": Case(10_000, shape="wide"),
    "50 fields, typed": Case(10_000, "forward_wide", "wide"),
    "dates and decimals": Case(15_000, "forward_sale", "sale"),
    "nested dataclasses": Case(30_000, "forward_nested", "nested"),
    "optional fields": Case(60_000, "forward_optional", "optional"),
    "10 kB of text": Case(4000, shape="text"),
    "a result that is yielded": Case(50_000, "by_yield"),
    "a result that is emitted": Case(30_000, "by_emit"),
    "a result for another port": Case(50_000, "by_port", link={"from": "on0.other"}),
    "100 results for each": Case(500, "multiply", each=100),
    "batches of 64": Case(40_000, "process_batch", keys={"batch_size": 64}),
    "async def": Case(5000, "by_await"),
    "async def, 50 in flight": Case(3000, "by_await", keys={"in_flight": 50}),
    "8 in flight, on threads": Case(3000, keys={"in_flight": 8}),
    "a timeout": Case(10_000, keys={"timeout": "10s"}),
    "a rate": Case(5000, keys={"rate": "10000000/s"}),
    "retries allowed": Case(30_000, keys={"on_error": {"retries": 3}}),
    "a cache that misses": Case(2000, keys={"cache": True}),
    "a dead letter in ten": Case(4000, "fail_some", keys={"on_error": {"limit": 10**6}}, each=0.9),
    "keyed, to 3 replicas": Case(50_000, link={"grouping": {"fields": ["sensor"]}}, replicas=3),
    "fan-out to five": Case(50_000, sinks=5, each=5),
    "a chain of 20 bricks": Case(20_000, bricks=20),
}


def solution_of(case, count):
    source = shapes("source", options={"count": count, "shape": case.shape})
    flow = chain(source=source, **{f"on{n}": shapes(case.brick, **case.keys) for n in range(case.bricks)})
    for n in range(case.sinks):
        flow["components"][f"sink{n}"] = shapes("Count", replicas=case.replicas)
        flow["connections"].append({"from": f"on{case.bricks - 1}", "to": f"sink{n}", **case.link})
    return flow


def in_a_run(case, count, folder, arrange=lambda solution: solution, containers=False):
    shutil.rmtree(folder / ".composer/solution.json/cache", ignore_errors=True)
    figures = on_composer(folder, arrange(solution_of(case, count)), containers, expect=3 * (case.each < 1))
    assert figures["count"] == count * case.each, figures
    return figures["ended"] - figures["started"]


def in_python(call, case, count, folder):
    """None for a case that is no single brick."""
    if max(case.bricks, case.sinks, case.replicas) > 1:
        return None
    module = importlib.import_module("shapes")
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        packets, started = list(module.source(count, case.shape)), time.perf_counter()
        results = call(getattr(module, case.brick), packets, dict(case.keys), "other" if case.link else "A", folder)
    assert len(results) == count * case.each
    return time.perf_counter() - started


def by_run_brick(brick, packets, keys, port, folder):
    cache = keys.pop("cache", False) and tempfile.mkdtemp(dir=folder)
    return run_brick(brick, packets, cache=cache, retries=keys.pop("on_error", {}).get("retries", 0), **keys).ports[
        port
    ]


def by_flow(brick, packets, keys, port, folder):
    shutil.rmtree(folder / ".composer/flow.collect/kept", ignore_errors=True)
    try:
        return Flow.of(packets).then(brick, **keys).port(port).collect()
    except PacketsSetAside as aside:
        return aside.results


WAYS = {
    "apart": in_a_run,
    "together": partial(in_a_run, arrange=together),
    "containers": partial(in_a_run, containers=True),
    "Flow": partial(in_python, by_flow),
    "run_brick": partial(in_python, by_run_brick),
}


def one_more_packet(way, case, folder, rounds):
    """In microseconds."""
    sizes = (size := case.count // (10 if way == "run_brick" else 1)), 10 * size
    small, large = ([WAYS[way](case, count, folder) for _ in range(rounds)] for count in sizes)
    return None if None in small else (min(large) - min(small)) / (9 * size) * 1e6


def hundred_components(folder):
    file = write_solution(folder, solution_of(Case(0, bricks=98), 10))
    build = ["build", file, "--base-image", "host", "--archive", folder / "images.tar"]
    for command in (["validate", file], ["validate", file], ["run", file], build, build):
        started = time.perf_counter()
        subprocess.run([*COMPOSE, *command], check=True, capture_output=True)
        print(f"100 components, {command[0]}: {time.perf_counter() - started:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--ways", nargs="*", choices=WAYS, default=[way for way in WAYS if way != "containers"])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--components", action="store_true", help="also time the commands on 100 components")
    given = parser.parse_args()
    sys.path.append(str(HERE / "flows"))
    with tempfile.TemporaryDirectory() as name:
        os.chdir(folder := Path(name))
        print(f"| µs a packet | {' | '.join(given.ways)} |")
        for label, case in ((label, case) for label, case in CASES.items() if any(it in label for it in given.words)):
            cells = (one_more_packet(way, case, folder, given.rounds) for way in given.ways)
            print(f"| {label} | {' | '.join('' if it is None else f'{it:.1f}' for it in cells)} |", flush=True)
        if given.components:
            hundred_components(folder)
        if "containers" in given.ways:
            subprocess.run(["docker", "compose", "down", "--rmi", "all"], cwd=folder, capture_output=True)


if __name__ == "__main__":
    main()
