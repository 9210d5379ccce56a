"""JPEGs decoded, scored in batches of 32, and written to Parquet: beside Daft and a bare pool of processes.

./compose benchmark images [--count 6000] [--rounds 3]

Times run from command to exit. Daft may report its usage, so run this in a network namespace with loopback alone, once
`--rounds 0` has installed the bricks' requirements.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy
import pyarrow.parquet
from harness import COMPOSE, HERE, chain, write_solution
from PIL import Image

CORES = len(os.sched_getaffinity(0))
ENVIRONMENT = os.environ | {"DO_NOT_TRACK": "1", "DAFT_PROGRESS_BAR": "0", "PYTHONDONTWRITEBYTECODE": ""}


def write_images(folder, count):
    random, kinds = numpy.random.default_rng(1), []
    for _ in range(50):
        picture = Image.fromarray(random.integers(256, size=(47, 63, 3), dtype="uint8"))
        picture.resize((500, 375), Image.BICUBIC).save(file := io.BytesIO(), "JPEG", quality=85)
        kinds.append(file.getvalue())
    folder.mkdir(exist_ok=True)
    for number in range(count):
        (folder / f"{number:06}.jpg").write_bytes(kinds[number % len(kinds)])


def solution(together):
    needs = {"requirements": ["numpy", "pillow"]}
    flow = chain(
        files={"broker": "bytes", "path": "images"},
        decode={"brick": "imaging.py:decode_file", "replicas": CORES, **needs},
        score={"brick": "imaging.py:process_batch", "batch_size": 32, "replicas": CORES if together else 1, **needs},
        scores={"sink": "parquet", "path": f"out/{'together' if together else 'apart'}.parquet"},
    )
    return flow | ({"together": [["decode", "score"]]} if together else {})


def scored(folder, command):
    """How long it took, and each image's score."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    assert done.returncode == 0, done.stderr
    rows = pyarrow.parquet.read_table(folder / "out").to_pylist()
    return seconds, sorted((Path(row["path"]).name, row["score"]) for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=6000)
    parser.add_argument("--rounds", type=int, default=3)
    given, rates, results = parser.parse_args(), defaultdict(list), []
    with tempfile.TemporaryDirectory() as name:
        write_images((folder := Path(name)) / "images", 1)
        commands = {peer: [sys.executable, HERE / "images_peers.py", peer] for peer in ("Daft", "pool")}
        for way in ("apart", "together"):
            file = write_solution(folder, solution(way == "together")).rename(folder / f"{way}.json")
            subprocess.run([*COMPOSE, "run", file], check=True, stdout=subprocess.DEVNULL)
            commands[f"Composer, {way}"] = [*COMPOSE, "run", file]
        write_images(folder / "images", given.count)
        for _ in range(given.rounds):
            for who, command in commands.items():
                seconds, scores = scored(folder, command)
                results = results or scores
                assert scores == results and len(scores) == given.count, who
                rates[who].append(given.count / seconds)
    for who, each in rates.items():
        shares = (
            f"{median(each) / median(rates['Daft']):.2f}x Daft, {median(each) / median(rates['pool']):.0%} of the pool"
        )
        print(f"{who}: {median(each):,.0f} images a second, {shares}")


if __name__ == "__main__":
    main()
