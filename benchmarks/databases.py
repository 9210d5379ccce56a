"""PostgreSQL to Parquet, and CSV to PostgreSQL, beside dlt at its fastest documented settings.

    python -m benchmarks.databases [parquet] [csv] [new] [--dlt PYTHON] [--rows N] [--repeats N]

Times run from command to exit, with the server on the same cores, and the CPU time includes the server's.
`new` times an incremental run that finds nothing new in a table of ten million rows.
"""

import argparse
import compileall
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.compute
import pyarrow.parquet

from benchmarks.harness import COMPOSE, HERE
from tests.broker_runtime.builtin.sql import servers

SALES = """
    CREATE TABLE sales AS SELECT n::bigint AS id, 'customer ' || mod(n, 1000) AS name,
        (mod(n, 100000) / 100.0)::numeric(12,2) AS price, n / 7::float8 AS weight,
        timestamp '2024-01-01' + n * interval '1 second' AS sold
    FROM generate_series(1, {}) AS n"""
TOTALS = "SELECT count(*), sum(id), sum(price::numeric), max(sold::timestamp) FROM {}"


class Bench:
    def __init__(self, folder, server, dlt, repeats):
        self.folder, self.server, self.dlt, self.repeats = folder, server, dlt, repeats
        with server.connect() as database:
            self.postmaster = psutil.Process(database.connection.info.backend_pid).parent()

    def composer(self, source, sink):
        solution = {"name": "bench", "components": {"a": source, "b": sink}, "connections": ["a -> b"]}
        (self.folder / "solution.json").write_text(json.dumps(solution))
        return [*COMPOSE, "run", "solution.json"]

    def peer(self, setting):
        return [self.dlt, HERE / "dlt_loads.py", setting, self.server.url]

    def cpu(self):
        ours = resource.getrusage(resource.RUSAGE_CHILDREN)
        return ours.ru_utime + ours.ru_stime + sum(self.postmaster.cpu_times()[:4])

    def timed(self, command):
        environment = os.environ | {"URL": self.server.url, "PYTHONDONTWRITEBYTECODE": ""}
        cpu, began = self.cpu(), time.perf_counter()
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        wall = time.perf_counter() - began
        assert done.returncode == 0, done.stderr
        time.sleep(0.2)  # for the server's processes to end, and be counted
        return wall, self.cpu() - cpu

    def compare(self, title, commands, clear, totals):
        """The best of some runs, taken in turns. Each result is checked."""
        wanted, times = self.server.run(TOTALS.format("sales"))[0], {name: [] for name in commands}
        for _ in range(self.repeats):
            for name, command in commands.items():
                clear()
                times[name].append(self.timed(command))
                assert totals(name) == wanted, (name, totals(name), wanted)
        print(f"{title}, {wanted[0]:,} rows")
        best = {name: [min(each) for each in zip(*runs, strict=True)] for name, runs in times.items()}
        for name, (wall, cpu) in best.items():
            ratios = f"   Composer is {wall / best['Composer'][0]:.2f}x, and {cpu / best['Composer'][1]:.2f}x by CPU"
            print(f"  {name:<30}{wall:6.2f} s, CPU {cpu:6.2f} s{ratios * (name != 'Composer')}", flush=True)

    def clear(self):
        for name in "lake", "state":
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / "out.parquet").unlink(missing_ok=True)
        self.server.run("DROP TABLE IF EXISTS loaded", "DROP SCHEMA IF EXISTS dlt CASCADE", "CHECKPOINT")

    def to_parquet(self):
        def totals(name):
            table = pyarrow.parquet.read_table(
                self.folder / ("out.parquet" if name == "Composer" else "lake/out/sales")
            )
            sums = (pyarrow.compute.sum(table[column]).as_py() for column in ("id", "price"))
            return len(table), *sums, pyarrow.compute.max(table["sold"]).as_py().replace(tzinfo=None)

        ours = self.composer(
            {"broker": "sql", "url": "${URL}", "table": "sales"}, {"sink": "parquet", "path": "out.parquet"}
        )
        theirs = {f"dlt, connectorx, {setting}": self.peer(setting) for setting in ("arrow", "arrow_stream")}
        self.compare("PostgreSQL to Parquet", {"Composer": ours, **theirs}, self.clear, totals)

    def from_csv(self):
        def totals(name):
            return self.server.run(TOTALS.format("loaded" if name == "Composer" else "dlt.loaded"))[0]

        export = [servers.postgres_programs() / "psql", self.server.url, "-c", r"\copy sales TO sales.csv CSV HEADER"]
        subprocess.run(export, cwd=self.folder, check=True, capture_output=True)
        ours = self.composer(
            {"broker": "csv", "path": "sales.csv"}, {"sink": "sql", "url": "${URL}", "table": "loaded"}
        )
        theirs = {f"dlt, Arrow, {setting} files": self.peer(setting) for setting in ("csv", "parquet")}
        self.compare("CSV to PostgreSQL", {"Composer": ours, **theirs}, self.clear, totals)

    def nothing_new(self, rows=10_000_000):
        self.server.run(
            f"CREATE UNLOGGED TABLE big AS SELECT generate_series(1, {rows}) AS id",
            "ALTER TABLE big ADD PRIMARY KEY (id)",
        )
        source = {"broker": "sql", "url": "${URL}", "table": "big", "key": "id", "incremental": True}
        command = self.composer(source, {"sink": "parquet", "path": "big", "mode": "append"})
        first = self.timed(command)[0]
        again, cpu = min(self.timed(command) for _ in range(3))
        assert pyarrow.parquet.read_table(self.folder / "big").num_rows == rows
        print(
            f"Incremental, {rows:,} rows: {first:.2f} s at first; with nothing new {again:.2f} s, CPU {cpu:.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"parquet": Bench.to_parquet, "csv": Bench.from_csv, "new": Bench.nothing_new}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--dlt", default=sys.executable, help="a Python that has the peers extra")
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    for package in "broker_runtime", "composer":  # as an installer does
        compileall.compile_dir(HERE.parent / package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch, servers.postgres(durable=True) as postgres:
        postgres.run(SALES.format(arguments.rows), "VACUUM ANALYZE sales")
        bench = Bench(Path(scratch), postgres, arguments.dlt, arguments.repeats)
        for part in arguments.parts:
            parts[part](bench)
