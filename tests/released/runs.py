"""How each program is fed and run, by the release that stores a run and by the code that goes on with it."""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

HERE = Path(__file__).parent
PROGRAMS, STORED = HERE / "programs", HERE / "0.1.0"
FIRST_PART, SECOND_PART = range(1, 41), range(41, 81)
FILE_TIME = 1_700_000_000  # git keeps no times, and a finite run resumes only while its data files keep theirs


def lay_out(name, root, stored=True):
    shutil.copytree(PROGRAMS / name, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    for file in root.iterdir():
        os.utime(file, (FILE_TIME, FILE_TIME))
    if stored:
        shutil.copytree(STORED / name, root, dirs_exist_ok=True)


def add_readings(root, ids):
    """A reading every three seconds, and a pause after every 25. The first part ends inside every kind of window."""
    rows = [(n, 3 * n + 30 * (n // 25), "b" if n % 3 == 0 else "a", 1, n * 7 % 31) for n in ids]
    (root / "in").mkdir(exist_ok=True)
    with closing(sqlite3.connect(root / "in/readings.db")) as database, database:
        columns = "id INTEGER PRIMARY KEY, at INTEGER, sensor TEXT, site INTEGER, value INTEGER"
        database.execute(f"CREATE TABLE IF NOT EXISTS readings ({columns})")
        database.executemany("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", rows)


def status(root):
    with suppress(StopIteration):
        return json.loads(next(root.glob(".composer/*/state/status.json")).read_text())


def results(root):
    """In an order of their own, as several senders share the sink."""
    with suppress(FileNotFoundError):
        return sorted((root / "out/results.jsonl").read_text().splitlines())
    return []


def run_until(condition, command, root, env=None):
    """Stops the run as Ctrl-C does, and returns its exit status."""
    with tempfile.TemporaryFile("w+") as log:
        run = subprocess.Popen(command, cwd=root, env=os.environ | (env or {}), stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 280
            while run.poll() is None and not condition():
                assert time.monotonic() < deadline, "waited in vain"
                time.sleep(0.1)
            run.terminate()
            return run.wait(120)
        finally:
            run.kill()
            log.seek(0)
            print(log.read()[-6000:])
