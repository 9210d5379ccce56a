"""Composer beside Bytewax and the hand-written ceiling, in one run. Every result is checked.

./compose benchmark [--rounds 3] [--containers] [--ceiling PATH] [--chart docs/performance.svg]
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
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


def shapes(name, **keys):
    return {"brick": f"shapes.py:{name}", **keys}


def throughput(folder, arguments):
    """Each round runs everything once, so that a machine whose speed drifts treats all alike."""
    rates = defaultdict(list)
    large = chain(
        source=shapes("source", options={"count": 3000, "shape": "large"}), on=shapes("forward"), sink=shapes("Count")
    )
    for _ in range(arguments.rounds):
        rates["Bytewax"].append(small_records_rate(on_bytewax("small_records(1000000)"), 1_000_000))
        for name, (form, mode, count) in FORMS.items():
            for place in ["local", "containers"][: 1 + arguments.containers]:
                figures = on_composer(folder, small_records(form, count), containers=place == "containers")
                rates[name, place].append(small_records_rate(figures, count))
            if arguments.ceiling.exists():
                rates[name, "ceiling"].append(on_ceiling(arguments.ceiling, mode))
        rates["1 MiB payloads", "local"].append(rate(on_composer(folder, large), 3000))
        if arguments.ceiling.exists():
            rates["1 MiB payloads", "ceiling"].append(on_ceiling(arguments.ceiling, "large"))
    return {key: statistics.median(values) for key, values in rates.items()}


def print_throughput(rates):
    def share(part, whole):
        return f"{rates[part] / rates[whole]:.0%}" if part in rates and whole in rates else ""

    print("| Workload | A second | To Bytewax | Of the ceiling | In containers |\n|---|---|---|---|---|")
    print(f"| Bytewax, two processes | {rates['Bytewax']:,.0f} | | | |")
    for name in [*FORMS, "1 MiB payloads"]:
        local = (name, "local")
        times = f"{rates[local] / rates['Bytewax']:.1f}x" if name in FORMS else ""
        shares = f"{share(local, (name, 'ceiling'))} | {share((name, 'containers'), local)}"
        print(f"| {name} | {rates[local]:,.0f} | {times} | {shares} |")


def latency(folder):
    source = shapes("paced", options={"count": 2000, "rate": 200}, live=True)
    stages = {name: {"brick": f"dicts.py:{name}"} for name in ("enrich", "keep")}
    figures = on_composer(folder, chain(source=source, **stages, sink=shapes("Delays")))
    print(f"Latency at 200 records/s: median {figures['median']:.2f} ms, p99 {figures['p99']:.2f} ms")


def start(folder):
    def seconds(*arguments):
        started = time.perf_counter()
        subprocess.run([*COMPOSE, *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    ours = statistics.median(on_composer(folder, small_records("dicts", 10))["wall"] for _ in range(5))
    theirs = statistics.median(on_bytewax("small_records(10)")["wall"] for _ in range(5))
    print(f"Ten records, command to exit: {ours:.2f} s; Bytewax {theirs:.2f} s")
    for command in (["--help"], ["validate", folder / "solution.json"]):
        print(f"compose {command[0]}: {statistics.median(seconds(*command) for _ in range(5)):.2f} s")


def memory(folder):
    for count in (10, 10_000_000):
        file = write_solution(folder, small_records("dicts", count))
        run = psutil.Popen([*COMPOSE, "run", file], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        total = largest = 0
        while run.poll() is None:
            try:
                usage = [process.memory_full_info() for process in (run, *run.children())]
            except psutil.Error:
                continue
            total, largest = max(total, sum(each.pss for each in usage)), max(largest, *(each.rss for each in usage))
            time.sleep(0.05)
        print(f"With {count:,} records: {total >> 20} MiB PSS in all, {largest >> 20} MiB RSS in the largest")


def replicas(folder):
    rates = {}
    for many, count in ((1, 150), (8, 1200)):
        flow = chain(
            source=shapes("source", options={"count": count}), wait=shapes("wait", replicas=many), sink=shapes("Count")
        )
        rates[many] = rate(on_composer(folder, flow), count)
    print(f"A brick that waits 20 ms: {rates[1]:.0f}/s, and {rates[8] / rates[1]:.1f}x that with 8 replicas")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--containers", action="store_true", help="also in containers, on the host base")
    parser.add_argument("--ceiling", type=Path, default=HERE.parent.parent / "shared/yardsticks/ceiling.py")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rates = throughput(folder, arguments)
        print_throughput(rates)
        if arguments.containers:
            subprocess.run(["docker", "compose", "down", "--rmi", "all"], cwd=folder, capture_output=True)
        for measure in (latency, start, memory, replicas):
            measure(folder)
    if arguments.chart:
        bars = {"Bytewax, two processes": rates["Bytewax"]} | {
            f"Composer, {name}": rates[name, "local"] for name in FORMS
        }
        arguments.chart.write_text(bar_chart(bars, "records/s"))


if __name__ == "__main__":
    main()
