"""Bricks for large_state.py."""

import json
import random
import time
from collections import defaultdict

from broker_runtime import BrickBase, KeyedState

BURST = 500


class Updates(BrickBase):
    """Each of `keys` once, as fast as they are taken; then `rate` a second, at random or ever new."""

    OPTIONS = {"keys": 0, "rate": 50_000}
    sent = 0

    def process(self):
        keys, due = self.options["keys"], 0
        while not self.adapter.terminated:
            filling = self.sent < keys
            for number in range(self.sent, self.sent + BURST):
                key = number if filling or not keys else random.randrange(keys)
                self.adapter.emit_new_packet({"key": f"user-{key}", "probe": not filling and number % BURST == 0})
            self.sent += BURST
            self.adapter.checkpoint()
            due = time.monotonic() if filling else max(due + BURST / self.options["rate"], time.monotonic() - 1)
            time.sleep(max(0, due - time.monotonic()))


class Probed(BrickBase):
    OPTIONS = {"expire_after": None}

    def setup(self):
        self.counts = KeyedState(default=int, expire_after=self.options["expire_after"])

    def process(self, packet):
        self.counts[packet["key"]] += 1
        return {"at": time.time()} if packet["probe"] else None


def hot_keys(count: int):
    names = [f"user-{key}" for key in range(1000)]
    for number in range(count):
        yield {"key": names[number % 1000]}


class Count(BrickBase):
    OPTIONS = ["keyed"]
    TRANSIENT = ["started"]

    def setup(self):
        self.counts = KeyedState(default=int) if self.options["keyed"] else defaultdict(int)
        self.started = time.process_time()

    def process(self, packet):
        self.counts[packet["key"]] += 1

    def finish(self):
        for key, count in self.counts.items():
            yield {"key": key, "count": count}

    def teardown(self):
        print("FIGURES", json.dumps({"keys": len(self.counts), "cpu": time.process_time() - self.started}))
