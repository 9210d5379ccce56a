"""What a rerun costs with `cache` and `"mode": "sync"`, beside CocoIndex. Times run from command to exit.

./compose benchmark rerun [--files 5000] [--large-files 2000]
"""

import argparse
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import closing
from pathlib import Path
from statistics import median

from harness import COMPOSE, HERE, chain, write_solution

ROUNDS, COLD_ROUNDS = 3, 2
LARGE = 5_000_000  # bytes
# CocoIndex reports its use as soon as it is imported. Both sides run from compiled bytecode, as once installed.
ENVIRONMENT = os.environ | {"COCOINDEX_DISABLE_USAGE_TRACKING": "1", "PYTHONDONTWRITEBYTECODE": ""}


def timed(folder, *command):
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - started


def on_composer(folder, brick="index", cache=True):
    table = {"sink": "sql", "url": "sqlite:///out/index.db", "table": "chunks", "mode": "sync", "key": ["name", "part"]}
    files, index = (
        {"broker": "bytes", "path": "texts"},
        {"brick": f"indexing.py:{brick}", "cache": cache, "replicas": 2},
    )
    return timed(folder, *COMPOSE, "run", write_solution(folder, chain(files=files, index=index, table=table)))


def on_cocoindex(folder):
    return timed(folder, sys.executable, HERE / "cocoindex_flow.py")


def cold(folder, cache):
    for made in (".composer", "out"):
        shutil.rmtree(folder / made, ignore_errors=True)
    return on_composer(folder, cache=cache)


def rows(file):
    with closing(sqlite3.connect(file)) as database:
        return database.execute("SELECT name, part, vector FROM chunks ORDER BY name, part").fetchall()


def side_by_side(folder, files):
    ours, theirs = on_composer(folder), on_cocoindex(folder)
    assert rows(folder / "out/index.db") == rows(folder / "coco.db")
    assert len(rows(folder / "coco.db")) == 4 * files
    return ours, theirs


def report(what, rounds):
    ours, theirs = map(median, zip(*rounds, strict=True))
    print(f"{what}: {ours:.2f} s; CocoIndex {theirs:.2f} s; {theirs / ours:.1f}x", flush=True)


def small_files(folder, count):
    chance = random.Random(1)
    (folder / "texts").mkdir()
    for number in range(count):
        (folder / f"texts/{number:05}.txt").write_text(chance.randbytes(2000).hex())

    colds = [(cold(folder, False), cold(folder, True)) for _ in range(COLD_ROUNDS)]
    plain, cached = map(min, zip(*colds, strict=True))
    print(f"cold: {plain:.2f} s with no cache, {cached:.2f} s with it ({cached / plain - 1:+.1%})", flush=True)
    report("cold", [(cached, on_cocoindex(folder))])
    report("unchanged", [side_by_side(folder, count) for _ in range(ROUNDS)])
    changed = []
    for turn in range(1, ROUNDS + 1):
        (folder / f"texts/{turn:05}.txt").write_text(chance.randbytes(2000).hex())
        (folder / f"texts/{count - turn:05}.txt").unlink()
        changed.append(side_by_side(folder, count - turn))
    report("one edit and one deletion", changed)


def large_files(folder, count):
    (folder / "texts").mkdir()
    filling, expected = random.Random(2).randbytes(LARGE - 8), []
    for number in range(count):
        (folder / f"texts/{number:05}.bin").write_bytes(content := filling + number.to_bytes(8))
        expected.append((f"{number:05}.bin", 0, str(zlib.crc32(content))))
    first = on_composer(folder, "checksum")
    again = median(on_composer(folder, "checksum") for _ in range(ROUNDS))
    assert rows(folder / "out/index.db") == expected
    print(f"{count * LARGE / 1e9:g} GB in {count:,} files: {first:.1f} s cold, {again:.2f} s unchanged")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--large-files", type=int, default=2000, help="of 5 MB each, in the temporary folder")
    arguments = parser.parse_args()
    for measure, count in ((small_files, arguments.files), (large_files, arguments.large_files)):
        with tempfile.TemporaryDirectory() as scratch:
            if count:
                measure(Path(scratch), count)
