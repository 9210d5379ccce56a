"""Small records with all four components in one group: beside Bytewax in one process, and a plain loop.

./compose benchmark together [--rounds 3]

Bytewax may report its usage, so run this in a network namespace with loopback alone.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from harness import HERE, chain, figures_in, on_bytewax, on_composer, small_records, small_records_rate

PLAIN_LOOP = """
from dicts import Sink, enrich, keep, source

def run(sink):
    sink.setup()
    for reading in source({count}):
        if (kept := keep(enrich(reading))) is not None:
            sink.process(kept)
    sink.finish()

run(Sink.__new__(Sink))
"""


def together(solution):
    return solution | {"together": [list(solution["components"])]}


def in_one_process(folder, *arguments):
    return figures_in(subprocess.check_output([sys.executable, *arguments], cwd=folder, text=True))


def rates(folder, rounds, count=3_000_000):
    bytewax = "-m", "bytewax.run", f"bytewax_flow:in_one_process({count})"
    ways = {
        "A plain loop": lambda: in_one_process(HERE / "flows", "-c", PLAIN_LOOP.format(count=count)),
        "Bytewax, one process": lambda: in_one_process(HERE, *bytewax),
        "Composer, together": lambda: on_composer(folder, together(small_records("dicts", count))),
        "Composer, apart": lambda: on_composer(folder, small_records("dicts", count)),
    }
    found = defaultdict(list)
    for _ in range(rounds):
        for name, run in ways.items():
            found[name].append(small_records_rate(run(), count))
    for name, each in found.items():
        print(f"{name}: {median(each):,.0f} a second, {median(each) / median(found['A plain loop']):.0%} of the loop")


def latency(folder, count=400):
    steps = {name: {"brick": f"dicts.py:{name}"} for name in ("enrich", "keep")}
    source = {"brick": "shapes.py:paced", "options": {"count": count, "rate": 200}}
    flow = chain(source=source, **steps, sink={"brick": "shapes.py:Delays"})
    found = {
        "Composer, together": on_composer(folder, together(flow)),
        "Bytewax, two processes": on_bytewax(f"paced({count})"),
    }
    for name, figures in found.items():
        print(f"{name}, at 200 records/s: median {figures['median']:.2f} ms, p99 {figures['p99']:.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        rates(Path(folder), parser.parse_args().rounds)
        latency(Path(folder))


if __name__ == "__main__":
    main()
