"""Three nights from PostgreSQL into partitioned Parquet on S3 and an upserted table, with kills in each."""

import fcntl
import os
import random
import re
from contextlib import contextmanager, suppress

import duckdb
import psutil

from tests.broker_runtime.builtin.sql.support import SECRET, write_solution
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import wait_until

SEED = int(os.environ.get("COMPOSER_TEST_SEED", "0"))
ROWS = [9_000, 6_000, 3_000]
ADD = """
INSERT INTO {table} (day, price, code{new})
SELECT DATE '2024-01-01' + {night} + n % 3, n / 100.0, lpad(n::text, 6, '0'){value} FROM generate_series(1, {count}) n
"""


@contextmanager
def held_back(folder):
    """A sink that appends there cannot publish, so the run cannot end before it has been hit."""
    folder.mkdir(exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield lambda: fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def kill_everything(run):
    """As if the machine had gone down."""
    everyone = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
    for act in psutil.Process.suspend, psutil.Process.kill:
        for process in everyone:
            with suppress(psutil.Error):
                act(process)
    run.wait()


def test_three_nights_give_exactly_the_sources_rows(project, postgresql, bucket):
    table = postgresql.new_table("id bigserial PRIMARY KEY, day date NOT NULL, price numeric(10, 2), code text")
    copy = postgresql.new_table()
    components = {
        "orders": {"broker": "sql", "url": postgresql.url, "table": table, "key": "id", "incremental": True},
        "lake": {"sink": "parquet", "mode": "append", "partition_by": "day", **bucket.at("lake")},
        "copy": {"sink": "sql", "url": postgresql.url, "table": copy, "mode": "upsert", "key": "id"},
        "last": {"sink": "csv", "path": "out/all.csv", "mode": "append"},
    }
    components["lake"]["storage"] = components["lake"]["storage"] | {"secret": "${S3_SECRET}"}
    write_solution(project, components, ["orders -> lake", "orders -> copy", "orders -> last"])
    env, dice = SECRET | {"S3_SECRET": bucket.at("")["storage"]["secret"]}, random.Random(SEED)

    def found(pattern):
        return {key for key in bucket.store.find(bucket.key) if re.search(pattern, key)}

    for night, count in enumerate(ROWS):
        new, value = (", weight", ", n * 0.5") if night == 2 else ("", "")
        if new:
            postgresql.run(f"ALTER TABLE {table} ADD weight real")
        postgresql.run(ADD.format(table=table, night=night, count=count, new=new, value=value))
        earlier = found(r"\.parquet$")
        with held_back(project.root / "out") as let_go, running(project, env=env) as run:
            wait_until(lambda earlier=earlier: found(r"\.staged$|\.parquet$") - earlier, "the first rows")
            wait_until(lambda: kill(run, dice.choice([*components, "connector"])))
            wait_until(lambda earlier=earlier: found(r"\.parquet$") - earlier, "the lake's first new file")
            if night == 1:
                kill_everything(run)
            else:
                wait_until(lambda night=night: kill(run, "copy" if night else "lake"))
            let_go()
            assert night == 1 or run.wait() == 0
        log = (project.root / "log.txt").read_text()
        if night == 1:
            log = project.compose("run", "solution.json", env=env).stderr
        assert re.search(rf"orders +0 +{count:,} +0\nlake +{count:,} +0 +0\ncopy +{count:,} +0 +0\n", log), log

    for name, content in bucket.files().items():
        project.write(name, content)
    columns = "id, day, price, code, weight"
    source = list(map(tuple, postgresql.run(f"SELECT {columns} FROM {table} ORDER BY id")))
    assert len(source) == sum(ROWS)
    assert duckdb.sql(f"SELECT {columns} FROM '{project.root}/lake/**/*.parquet' ORDER BY id").fetchall() == source
    in_csv = duckdb.read_csv(
        str(project.root / "out/all.csv"), dtype={"price": "decimal", "code": "text", "weight": "real"}
    )
    assert in_csv.fetchall() == source
    assert list(map(tuple, postgresql.run(f"SELECT {columns} FROM {copy} ORDER BY id"))) == source
