"""Shapes of packet and flow that the small-records workload leaves out, each at one size and at ten times that."""

import subprocess
import tempfile
import time
from pathlib import Path

from compare import shapes
from harness import COMPOSE, chain, on_composer, rate, write_solution


def source(count, shape="small"):
    return shapes("source", options={"count": count, "shape": shape})


def through(shape, brick="forward"):
    return lambda count: chain(source=source(count, shape), on=shapes(brick), sink=shapes("Count"))


def images(count):
    made = {"brick": "images.py:source", "options": {"count": count}, "requirements": ["numpy"]}
    return chain(
        source=made, on=shapes("forward", requirements=["numpy"]), sink=shapes("Count", requirements=["numpy"])
    )


def keyed(count):
    connection = {"from": "source", "to": "sink", "grouping": {"fields": ["sensor"]}}
    return {"components": {"source": source(count), "sink": shapes("Count", replicas=3)}, "connections": [connection]}


def fan_out(count):
    sinks = {f"sink{n}": shapes("Count") for n in range(5)}
    return {"components": {"source": source(count), **sinks}, "connections": [f"source -> {name}" for name in sinks]}


def long_chain(count, bricks=20):
    return chain(source=source(count), **{f"on{n}": shapes("forward") for n in range(bricks)}, sink=shapes("Count"))


# The flow, the smaller count, and how many packets arrive for each
FLOWS = {
    "4 fields": (through("small"), 300_000, 1),
    "50 fields": (through("wide"), 30_000, 1),
    "nested dataclasses": (through("nested", "forward_nested"), 100_000, 1),
    "optional fields": (through("optional", "forward_optional"), 300_000, 1),
    "10 kB of text": (through("text"), 10_000, 1),
    "224x224x3 NumPy images": (images, 1000, 1),
    "keyed, to 3 replicas": (keyed, 300_000, 1),
    "100 yields for each": (through("small", "multiply"), 3000, 100),
    "fan-out to five": (fan_out, 200_000, 5),
    "a chain of 20 bricks": (long_chain, 50_000, 1),
}


def hundred_components(folder):
    file = write_solution(folder, long_chain(10, bricks=98))
    build = ["build", file, "--base-image", "host", "--archive", folder / "images.tar"]
    for command in (["validate", file], ["validate", file], build, build):
        started = time.perf_counter()
        subprocess.run([*COMPOSE, *command], check=True, capture_output=True)
        print(f"100 components, {command[0]}: {time.perf_counter() - started:.2f} s")


def main():
    with tempfile.TemporaryDirectory() as name:
        print("| Shape | Packets a second | At a tenth of the size | Largest process, MiB | At a tenth |")
        for label, (flow, small, factor) in FLOWS.items():
            runs = {count: on_composer(Path(name), flow(count)) for count in (10 * small, small)}
            cells = [f"{rate(figures, count, count * factor):,.0f}" for count, figures in runs.items()]
            cells += [str(figures["largest MiB"]) for figures in runs.values()]
            print(f"| {label} | {' | '.join(cells)} |", flush=True)
        hundred_components(Path(name))


if __name__ == "__main__":
    main()
