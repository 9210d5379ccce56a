"""The file brokers: CSV to JSON Lines beside a plain script, each reader's own rate, and memory on a large file.

python benchmarks/files.py flows [--rows N]
python benchmarks/files.py readers [--rows N]
python benchmarks/files.py memory [--rows N]
"""

import argparse
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import psutil

from broker_runtime.api.plugin import Context
from broker_runtime.api.types import ANY, Type
from broker_runtime.engine.plugins import load_plugin
from broker_runtime.mapping import source_table

KINDS = {"id": "int", "day": "date", "sensor": "str", "value": "float", "humidity": "float"}

PLAIN = """
import csv, json
from datetime import date

with open("readings.csv", newline="") as source, open("plain.jsonl", "w") as out:
    for row in csv.DictReader(source):
        value = float(row["value"])
        reading = {
            "id": int(row["id"]), "day": date.fromisoformat(row["day"]).isoformat(), "sensor": row["sensor"],
            "value": value, "humidity": float(row["humidity"]), "fahrenheit": value * 1.8 + 32,
        }
        out.write(json.dumps(reading) + "\\n")
"""
PER_PACKET = """
from dataclasses import dataclass
from datetime import date

@dataclass
class Reading:
    id: int
    day: date
    sensor: str
    value: float
    humidity: float

@dataclass
class Converted(Reading):
    fahrenheit: float

def process(r: Reading) -> Converted:
    return Converted(r.id, r.day, r.sensor, r.value, r.humidity, r.value * 1.8 + 32)
"""
UNTYPED = """
def process(reading):
    reading["fahrenheit"] = reading["value"] * 1.8 + 32
    return reading
"""
BATCH = """
import numpy

def process_batch(batch: dict[str, numpy.ndarray]) -> dict[str, numpy.ndarray]:
    return {**batch, "fahrenheit": batch["value"] * 1.8 + 32}
"""
FLOWS = {"typed brick": (PER_PACKET, []), "untyped brick": (UNTYPED, []), "batch brick": (BATCH, ["numpy"])}


def write_csv(file, rows, note=""):
    tails = [f",2024-{n % 12 + 1:02}-{n % 28 + 1:02},s{n % 100},{n / 100},{n * 7 % 1000 / 10}\n" for n in range(9973)]
    tails = [f"{tail[:-1]},{note}\n" for tail in tails] if note else tails
    with file.open("w") as out:
        out.write(",".join([*KINDS, "note"] if note else KINDS) + "\n")
        out.writelines(f"{n}{tails[n % len(tails)]}" for n in range(rows))


def write_solution(folder, brick, requirements):
    (folder / "convert.py").write_text(brick)
    components = {
        "readings": {"broker": "csv", "path": "readings.csv"},
        "convert": {"brick": "convert.py", "requirements": requirements},
        "out": {"sink": "jsonl", "path": "out/readings.jsonl"},
    }
    solution = {"name": "files", "components": components, "connections": ["readings -> convert -> out"]}
    (folder / "solution.json").write_text(json.dumps(solution))
    subprocess.run(compose("validate"), cwd=folder, check=True, capture_output=True)  # installs the requirements


def compose(command):
    return [sys.executable, "-m", "composer", command, "solution.json"]


def measured(command, folder):
    """Seconds from command to exit, and the CPU seconds and peak MB of each process."""
    started, seen = time.perf_counter(), {}
    with psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as run:
        while True:
            with suppress(psutil.Error):
                for process in (run, *run.children(recursive=True)):
                    peak = max(seen.get(process.pid, (0, 0))[1], process.memory_info().rss >> 20)
                    seen[process.pid] = sum(process.cpu_times()[:2]), peak
            with suppress(psutil.TimeoutExpired):
                assert run.wait(0.2) == 0, f"{command} failed"
                return time.perf_counter() - started, list(seen.values())


def check_output(folder, rows, against=None):
    with (folder / "out/readings.jsonl").open("rb") as out:
        assert sum(1 for _ in out) == rows
        if against:
            out.seek(0)
            with against.open() as expected:
                for ours, theirs in islice(zip(out, expected, strict=True), 0, None, 97):
                    assert json.loads(ours) == json.loads(theirs), (ours, theirs)


def flows(folder, rows):
    plain, [(used, _)] = min(measured([sys.executable, "-c", PLAIN], folder) for _ in range(2))
    print(f"{'plain script':14} {rows / plain:10,.0f} rows/s        (CPU seconds: {used:.1f})")
    for name, (brick, requirements) in FLOWS.items():
        write_solution(folder, brick, requirements)
        seconds, processes = min(measured(compose("run"), folder) for _ in range(2))
        check_output(folder, rows, folder / "plain.jsonl")
        cpu = " ".join(f"{used:.1f}" for used, _ in processes)
        print(f"{name:14} {rows / seconds:10,.0f} rows/s  {plain / seconds:.1f}x  (CPU seconds by process: {cpu})")


def memory(folder, rows):
    write_solution(folder, PER_PACKET, [])
    seconds, processes = measured(compose("run"), folder)
    check_output(folder, rows)
    size = (folder / "readings.csv").stat().st_size / 1e9
    print(f"{rows:,} rows ({size:.2f} GB) in {seconds:.0f} s; peak MB by process: {[peak for _, peak in processes]}")


def write_other_formats(folder):
    import pyarrow.csv
    import pyarrow.parquet

    table = pyarrow.csv.read_csv(folder / "readings.csv")
    pyarrow.parquet.write_table(table, folder / "readings.parquet")
    pyarrow.csv.write_csv(table, folder / "quoted.csv")
    lines = [json.dumps(row, default=str) for row in table.to_pylist()]
    (folder / "readings.jsonl").write_text("\n".join(lines))
    (folder / "readings.json").write_text("[" + ",\n".join(lines) + "]")
    (folder / "commas.csv").write_text((folder / "readings.csv").read_text().replace(",", ";").replace(".", ","))
    with (folder / "readings.csv").open("rb") as source, gzip.open(folder / "readings.csv.gz", "wb", 6) as packed:
        shutil.copyfileobj(source, packed)
    with zipfile.ZipFile(folder / "readings.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(folder / "readings.csv", "readings.csv")
    (folder / "images").mkdir()
    for number in range(2000):
        (folder / "images" / f"{number}.png").write_bytes(bytes(100_000))


def reading_rate(kind, path, takes):
    """Records for each second of CPU, the broker alone."""
    plugin, count, started = load_plugin("broker", kind), 0, time.process_time()
    with closing(plugin(plugin.SETTINGS(path=str(path)), Context("timed", takes))) as broker:
        for chunk in broker.read(None):
            assert not chunk.rejected
            count += len(chunk.packets if isinstance(chunk.packets, list) else next(iter(chunk.packets.values())))
    return count / (time.process_time() - started)


def readers(folder, rows):
    write_other_formats(folder)
    typed = source_table({name: Type(kind) for name, kind in KINDS.items()})
    files = [("csv", name) for name in ("readings.csv", "quoted.csv", "commas.csv", "readings.csv.gz")]
    for kind, name in files + [(kind, f"readings.{kind}") for kind in ("zip", "jsonl", "json", "parquet")]:
        rates = (reading_rate(kind, folder / name, takes) for takes in (typed, ANY))
        print("{:18} {:10,.0f} typed {:10,.0f} untyped rows/s".format(name, *rates))
    print(f"{'100 kB files':18} {reading_rate('bytes', folder / 'images', ANY):10,.0f} files/s")


if __name__ == "__main__":
    parts = {"flows": (flows, 5_000_000), "readers": (readers, 1_000_000), "memory": (memory, 10_000_000)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int)
    arguments = parser.parse_args()
    part, usual_rows = parts[arguments.part]
    with tempfile.TemporaryDirectory() as scratch:
        write_csv(Path(scratch, "readings.csv"), arguments.rows or usual_rows, note="x" * 170 if part is memory else "")
        part(Path(scratch), arguments.rows or usual_rows)
