"""Packets in shared memory stay whole. The long form: COMPOSER_TEST_KILLS=100 ./compose test -k large_packets"""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from random import Random
from zlib import crc32

import psutil
import pytest

from broker_runtime.data.codec.packets import decode
from broker_runtime.data.dead_letters import read_dead_letters
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import wait_until

KILLS = int(os.environ.get("COMPOSER_TEST_KILLS", "2"))
SEED = int(os.environ.get("COMPOSER_TEST_SEED", "1"))
PACKETS = 300
BRICKS = """
    import random
    import time
    import zlib
    import numpy
    from broker_runtime import BrickBase

    def content(n):
        return random.Random(n).randbytes(70_000 + n % 7 * 50_000)

    def camera(count: int):
        image = numpy.empty((200, 200), "int32")
        for n in range(count):
            time.sleep(0.004)
            image[:] = n
            yield {"n": n, "content": content(n), "views": [{"image": image}]}

    def brighten(packet):
        packet["views"][0]["image"] += 1
        if packet["n"] % 97 == 50:
            raise ValueError("unlucky")
        return packet

    class Check(BrickBase):
        TRANSIENT = ["kept"]

        def setup(self):
            self.kept = []

        def process_batch(self, packets):
            self.kept = [*self.kept[-40:], *packets]
            assert all((it["views"][0]["image"] == it["n"] + 1).all() for it in self.kept)
            shared = any("r--s" in line and "memfd:composer" in line for line in open("/proc/self/maps"))
            return [{"n": it["n"], "sum": zlib.crc32(it["content"]), "shared": shared} for it in packets]
"""


def write_flow(project, live=False, **keys):
    project.write("bricks.py", BRICKS)
    needs = {"requirements": ["numpy"], **keys}
    components = {
        "camera": {"brick": "bricks.py:camera", "options": {"count": PACKETS}, "live": live, **needs},
        "brighten": {"brick": "bricks.py:brighten", "replicas": 2, "on_error": {"retries": 1, "backoff": 0}, **needs},
        "check": {"brick": "bricks.py:Check", "batch_size": 16, **needs},
        "sums": {"sink": "jsonl", "path": "out/sums.jsonl"},
    }
    project.solution(components, ["camera -> brighten -> check -> sums"])


def check_result(project):
    def content(n):
        return Random(n).randbytes(70_000 + n % 7 * 50_000)

    expected = [{"n": n, "sum": crc32(content(n))} for n in range(PACKETS) if n % 97 != 50]
    rows = sorted(project.jsonl("out/sums.jsonl"), key=lambda row: row["n"])
    assert sum(row.pop("shared") for row in rows) > PACKETS / 2  # not those that come back from a checkpoint
    assert rows == expected
    letters = [decode(it.packet()) for it in read_dead_letters(project.root / "dead-letters/brighten.jsonl")]
    assert sorted((it["n"], it["content"], it["views"][0]["image"].tolist()) for it in letters) == [
        (n, content(n), [[n] * 200] * 200) for n in range(50, PACKETS, 97)
    ]


@pytest.mark.timeout(300 + 20 * KILLS)
@pytest.mark.parametrize("live", [False, True], ids=["finite", "kept by a live source"])
def test_kills_tear_no_large_packets_and_leave_nothing(project, live):
    write_flow(project, live)
    random, kills, everyone = Random(SEED), 0, set()
    victims = ["brighten.0", "brighten.1", "check", "connector", *([] if live else ["camera"])]
    while kills < KILLS:
        for folder in ("out", "dead-letters", ".composer/solution.json/state"):
            shutil.rmtree(project.root / folder, ignore_errors=True)
        with running(project) as run:
            wait_until(lambda: "unlucky" in (project.root / "log.txt").read_text())
            for _ in range(2):
                time.sleep(random.uniform(0, 0.6))
                with suppress(psutil.Error):
                    everyone |= set(psutil.Process(run.pid).children())
                kills += kill(run, random.choice(victims))
            assert run.wait(200) == 3
        check_result(project)
    # The memory has no name, and so lasts only as long as some process does.
    assert not psutil.wait_procs(everyone, 10)[1]
    assert not [*Path("/dev/shm").glob("*composer*")]
