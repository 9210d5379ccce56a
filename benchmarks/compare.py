"""Composer beside Bytewax and the hand-written ceilings, in one run. Every result is checked.

./compose benchmark [PART ...] [--rounds 3] [--containers] [--yardsticks FOLDER] [--chart docs/performance.svg]

The parts are records, payloads, latency, start, memory and replicas. Bytewax may report its usage, so run this in a
network namespace with loopback alone, once `payloads --rounds 1`, which starts no peer, has installed NumPy for the
bricks.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path

import psutil
from chart import bar_chart
from harness import (
    COMPOSE,
    HERE,
    chain,
    on_bytewax,
    on_ceiling,
    on_composer,
    rate,
    small_records,
    small_records_rate,
    write_solution,
)

# Composer's flow, the ceiling's mode, and how many records
FORMS = {
    "dicts": ("dicts", "dicts", 4_000_000),
    "dataclasses": ("records", "dataclasses", 4_000_000),
    "Structs": ("structs", "structs", 4_000_000),
    "NumPy batches": ("columns", "columns", 32_000_000),
}
PAYLOADS = 10_000


def shapes(name, **keys):
    return {"brick": f"shapes.py:{name}", **keys}


def apart(solution):
    return solution


def together(solution):
    return solution | {"together": [list(solution["components"])]}


def throughput(folder, arguments):
    """Each round runs everything once, so that a machine whose speed drifts treats all alike."""
    rates = defaultdict(list)
    ceiling = arguments.yardsticks / "ceiling.py"
    for _ in range(arguments.rounds):
        rates["Bytewax"].append(small_records_rate(on_bytewax("small_records(1000000)"), 1_000_000))
        for name, (form, mode, count) in FORMS.items():
            for place in ["local", "containers"][: 1 + arguments.containers]:
                figures = on_composer(folder, small_records(form, count), containers=place == "containers")
                rates[name, place].append(small_records_rate(figures, count))
            if ceiling.exists():
                rates[name, "ceiling"].append(on_ceiling(ceiling, mode))
    return {key: statistics.median(values) for key, values in rates.items()}


def print_throughput(rates):
    def share(part, whole):
        return f"{rates[part] / rates[whole]:.0%}" if part in rates and whole in rates else ""

    print("| Workload | A second | To Bytewax | Of the ceiling | In containers |\n|---|---|---|---|---|")
    print(f"| Bytewax, two processes | {rates['Bytewax']:,.0f} | | | |")
    for name in FORMS:
        local = (name, "local")
        times = f"{rates[local] / rates['Bytewax']:.1f}x"
        shares = f"{share(local, (name, 'ceiling'))} | {share((name, 'containers'), local)}"
        print(f"| {name} | {rates[local]:,.0f} | {times} | {shares} |")


def records(folder, arguments):
    rates = throughput(folder, arguments)
    print_throughput(rates)
    if arguments.chart:
        ours = {f"Composer, {name}": rates[name, "local"] for name in FORMS}
        arguments.chart.write_text(bar_chart({"Bytewax, two processes": rates["Bytewax"]} | ours, "records/s"))


def payloads(folder, arguments):
    """From a source through a brick to a sink, 1 MiB each."""
    rates, ceiling = defaultdict(list), arguments.yardsticks / "shared_memory.py"
    for _ in range(arguments.rounds):
        if ceiling.exists():
            rates["The ceiling"].append(on_ceiling(ceiling, "bytes"))
        for name, needs in (("bytes", {}), ("arrays", {"requirements": ["numpy"]})):
            source = {"brick": f"payloads.py:as_{name}", "options": {"count": PAYLOADS}, **needs}
            flow = chain(source=source, on=shapes("forward", **needs), sink={"brick": "payloads.py:Weigh", **needs})
            for place in ["", " in containers"][: 1 + arguments.containers]:
                figures = on_composer(folder, flow, containers=bool(place))
                assert figures["total"] == PAYLOADS << 20, figures
                rates[f"As {name}{place}"].append(rate(figures, PAYLOADS))
    for name, each in rates.items():
        print(f"{name}: {statistics.median(each):,.0f} MiB/s")


def latency(folder, _):
    source = shapes("paced", options={"count": 2000, "rate": 200}, live=True)
    stages = {name: {"brick": f"dicts.py:{name}"} for name in ("enrich", "keep")}
    figures = on_composer(folder, chain(source=source, **stages, sink=shapes("Delays")))
    print(f"Latency at 200 records/s: median {figures['median']:.2f} ms, p99 {figures['p99']:.2f} ms")


def start(folder, _):
    def seconds(*arguments):
        started = time.perf_counter()
        subprocess.run([*COMPOSE, *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    ours = statistics.median(on_composer(folder, small_records("dicts", 10))["wall"] for _ in range(5))
    joined = statistics.median(on_composer(folder, together(small_records("dicts", 10)))["wall"] for _ in range(5))
    theirs = statistics.median(on_bytewax("small_records(10)")["wall"] for _ in range(5))
    print(f"Ten records, command to exit: {ours:.2f} s, together {joined:.2f} s; Bytewax {theirs:.2f} s")
    for command in (["--help"], ["validate", folder / "solution.json"]):
        print(f"compose {command[0]}: {statistics.median(seconds(*command) for _ in range(5)):.2f} s")


def memory(folder, _):
    for count, way in product((10, 3_000_000), (apart, together)):
        file = write_solution(folder, way(small_records("dicts", count)))
        run = psutil.Popen([*COMPOSE, "run", file], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        total = largest = 0
        while run.poll() is None:
            try:
                usage = [process.memory_full_info() for process in (run, *run.children())]
            except psutil.Error:
                continue
            total, largest = max(total, sum(each.pss for each in usage)), max(largest, *(each.rss for each in usage))
            time.sleep(0.05 if count > 10 else 0)
        print(f"With {count:,} records, {way.__name__}: {total >> 20} MiB PSS in all, {largest >> 20} MiB RSS at most")


def replicas(folder, _):
    rates = {}
    for many, count in ((1, 150), (8, 1200)):
        flow = chain(
            source=shapes("source", options={"count": count}), wait=shapes("wait", replicas=many), sink=shapes("Count")
        )
        rates[many] = rate(on_composer(folder, flow), count)
    print(f"A brick that waits 20 ms: {rates[1]:.0f}/s, and {rates[8] / rates[1]:.1f}x that with 8 replicas")


def main():
    parts = {part.__name__: part for part in (records, payloads, latency, start, memory, replicas)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", type=parts.__getitem__, default=parts.values())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--containers", action="store_true", help="also in containers, on the host base")
    parser.add_argument("--yardsticks", type=Path, default=HERE.parent.parent / "shared/yardsticks")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.parts:
            part(Path(folder), arguments)
        if arguments.containers:
            subprocess.run(["docker", "compose", "down", "--rmi", "all"], cwd=folder, capture_output=True)


if __name__ == "__main__":
    main()
