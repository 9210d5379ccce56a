"""A keyed run with its state and output in a real object store, which is away for COMPOSER_TEST_OUTAGE seconds."""

import json
import os
import shutil
import signal
import time
from collections import Counter

from tests.broker_runtime.builtin.files.servers import relay
from tests.broker_runtime.engine.keyed.test_runs import BRICKS
from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import free_port, wait_until

PICKY = """
    def picky(click):
        if click["n"] % 100 == 0:
            raise ValueError("a round number")
        return click
"""


def write_flow(project, bucket, storage, replicas):
    storage = storage | {"secret": "${S3_SECRET}"}
    project.write("bricks.py", BRICKS + PICKY)
    components = {
        "clicks": {"brick": "bricks.py:Clicks", "live": True},
        "count": {"brick": "bricks.py:Count", "replicas": replicas},
        "picky": {"brick": "bricks.py:picky"},
        "out": {"sink": "jsonl", "path": f"s3://{bucket.key}/out", "storage": storage},
    }
    links = [{"from": "clicks", "to": "count", "grouping": {"fields": ["user"]}}, "count -> picky -> out"]
    project.solution(components, links, state=f"s3://{bucket.key}/state", storage=storage)


def published(bucket, folder):
    return [key for key in bucket.store.find(f"{bucket.key}/{folder}") if "/." not in key]


def lines_of(bucket, folder):
    return [json.loads(line) for key in published(bucket, folder) for line in bucket.store.cat_file(key).splitlines()]


def test_it_is_exact_through_a_kill_an_outage_and_a_move_to_another_machine(project, bucket, s3_storage):
    port, real_port = free_port(), int(s3_storage["endpoint_url"].rpartition(":")[2])
    storage, env = s3_storage | {"endpoint_url": f"http://127.0.0.1:{port}"}, {"S3_SECRET": s3_storage["secret"]}

    def wait_for_more():
        before = len(published(bucket, "out"))
        wait_until(lambda: run.poll() is not None or len(published(bucket, "out")) > before + 1, "more output")
        assert run.poll() is None

    write_flow(project, bucket, storage, replicas=2)
    with running(project, env=env) as run:
        with relay(port, to=real_port):
            wait_for_more()
            assert kill(run, "connector")
            wait_for_more()
        wait_until(lambda: status_of(project)["outage"] or status_of(project)["members"]["out"]["beat"].get("outage"))
        time.sleep(float(os.environ.get("COMPOSER_TEST_OUTAGE", 0)))
        with relay(port, to=real_port):
            wait_for_more()
            run.send_signal(signal.SIGINT)
            assert run.wait(120) == 3

    shutil.rmtree(project.root / ".composer")
    write_flow(project, bucket, s3_storage, replicas=1)
    with running(project, env=env) as run:
        wait_for_more()
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 3

    shutil.rmtree(project.root / ".composer")
    history = json.loads(project.compose("history", "solution.json", "--json", env=env).stdout)
    assert [entry["outcome"] for entry in history] == ["stopped"] * 2 and history[0]["restarts"] >= 1
    aside = [
        json.loads(line)["payload"] for line in project.compose("letters", "solution.json", env=env).stdout.splitlines()
    ]
    rows, counts = sorted(lines_of(bucket, "out") + aside, key=lambda row: row["n"]), Counter()
    assert [row["n"] for row in rows] == [*range(1, len(rows) + 1)] and len(aside) == len(rows) // 100
    for row in rows:
        counts[row["user"]] += 1
        assert row["count"] == counts[row["user"]]
    assert not (project.root / "dead-letters").exists()

    project.write("bricks.py", BRICKS + PICKY.replace("% 100 == 0", "== 100"))
    project.compose("replay", "solution.json", env=env, expect=3)
    assert [letter["payload"]["n"] for letter in lines_of(bucket, "state/dead-letters")] == [100]
    assert sorted(row["n"] for row in lines_of(bucket, "out")) == [row["n"] for row in rows if row["n"] != 100]
