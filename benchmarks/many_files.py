"""100,000 small files: a run that reads them all, and an incremental run that finds nothing new.

python benchmarks/many_files.py [--files N] [--kinds csv jsonl json bytes]

Each figure is a whole `compose run`, from its start to its exit, with the files in the page cache.
"""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from harness import COMPOSE, chain

ROWS = 3  # in each file
IN_A_FOLDER = 1000


def content(kind, number):
    rows = [{"id": number * ROWS + row, "sensor": f"s{number % 97}", "value": row + 0.5} for row in range(ROWS)]
    if kind == "csv":
        return "id,sensor,value\n" + "".join(f"{row['id']},{row['sensor']},{row['value']}\n" for row in rows)
    return json.dumps(rows) if kind == "json" else "".join(f"{json.dumps(row)}\n" for row in rows)


def write_files(folder, kind, count):
    for number in range(count):
        subfolder = folder / f"{number // IN_A_FOLDER:03}"
        if not number % IN_A_FOLDER:
            subfolder.mkdir(parents=True)
        (subfolder / f"{number:06}.{kind}").write_text(content(kind, number))


def run(file):
    """Seconds on the clock, and of CPU over all processes."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run([*COMPOSE, "run", file], capture_output=True, text=True)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == 0, done.stderr
    return f"{wall:5.2f} s ({after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime:.2f} s of CPU)"


def measure(folder, kind, data, count):
    source = {"broker": kind, "path": str(data), "incremental": True, "settle": 0}
    sink = {"sink": "jsonl", "path": f"{kind}.jsonl", "mode": "append"}
    (file := folder / f"{kind}.json").write_text(json.dumps({"name": kind, **chain(files=source, out=sink)}))
    everything, nothing = run(file), run(file)
    assert (folder / sink["path"]).read_bytes().count(b"\n") == count * (1 if kind == "bytes" else ROWS)
    print(f"{kind:6} all files: {everything}   nothing new: {nothing}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--kinds", nargs="+", default=["csv", "jsonl", "json", "bytes"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for kind in arguments.kinds:
            stored = "csv" if kind == "bytes" else kind
            if not (data := Path(temporary, stored)).exists():
                write_files(data, stored, arguments.files)
            measure(Path(temporary), kind, data, arguments.files)


if __name__ == "__main__":
    main()
