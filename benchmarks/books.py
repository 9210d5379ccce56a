"""What a book adds to its applications in a local run: `python benchmarks/books.py`."""

import json
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from harness import COMPOSE

COMMANDS = 200
SOLUTIONS = 6
STAMP = "date +%s.%N >> stamps"
BRICK = """
import time

def process():
    print(time.time(), file=open("stamps", "a"), flush=True)
    yield {"n": 1}
"""


def run_book(folder, applications, chained):
    """Its wall time, and each application's record."""
    for before, application in pairwise(applications) if chained else ():
        application["after_success"] = [before["name"]]
    book = folder / "book_structure.json"
    book.write_text(json.dumps({"applications": applications}))
    (folder / "stamps").write_text("")
    started = time.perf_counter()
    subprocess.run([*COMPOSE, "run", book], check=True, capture_output=True)
    wall = time.perf_counter() - started
    records = json.loads(subprocess.check_output([*COMPOSE, "status", book, "--json"]))["applications"]
    assert len(stamps(folder)) == len(applications)
    return wall, [records[application["name"]] for application in applications]


def stamps(folder):
    return [float(line) for line in (folder / "stamps").read_text().splitlines()]


def report(what, seconds):
    print(f"{what}: median {statistics.median(seconds) * 1000:.0f} ms, worst {max(seconds) * 1000:.0f} ms")


def commands(folder):
    started = time.perf_counter()
    subprocess.run(["sh", "-c", f"for _ in $(seq {COMMANDS}); do sh -c '{STAMP}'; done"], cwd=folder, check=True)
    print(f"{COMMANDS} commands in a shell loop: {time.perf_counter() - started:.2f} s")
    for chained in (False, True):
        applications = [{"name": f"c{n}", "command": "sh", "args": ["-c", STAMP]} for n in range(COMMANDS)]
        wall, _ = run_book(folder, applications, chained)
        print(f"{COMMANDS} commands {'in a chain' if chained else 'side by side'}: {wall:.2f} s")
    report("From one command's work to the next one's", [after - before for before, after in pairwise(stamps(folder))])


def solutions(folder):
    (folder / "stamp.py").write_text(BRICK)
    for n in range(SOLUTIONS):
        components = {"stamp": {"brick": "stamp.py"}, "out": {"sink": "jsonl", "path": f"out/{n}.jsonl"}}
        (folder / f"{n}.json").write_text(json.dumps({"components": components, "connections": ["stamp -> out"]}))
    _, records = run_book(folder, [{"name": f"s{n}", "solution": f"{n}.json"} for n in range(SOLUTIONS)], chained=True)
    ends = [record["ended"] for record in records[:-1]]
    for what, times in (("start", [record["started"] for record in records]), ("first packet", stamps(folder))):
        report(
            f"From one solution's end to the next one's {what}", [b - a for a, b in zip(ends, times[1:], strict=True)]
        )


if __name__ == "__main__":
    for measure in (commands, solutions):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch))
