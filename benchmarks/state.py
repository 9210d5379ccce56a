"""What one checkpoint of a brick's state costs, beside a bare pickle of the same state."""

import pickle
import sys
import tempfile
import time
import timeit
from pathlib import Path

from broker_runtime.engine.state.tracker import StateTracker, Subject
from broker_runtime.engine.step.loading import Entry
from broker_runtime.foreign.loading import load_brick

BRICK = """
import dataclasses, numpy

@dataclasses.dataclass
class Visit:
    hits: int

class Brick:
    def setup(self):
        self.count, self.kept = 0, {setup}

    def process(self, n):
        self.count += 1
        {process}
"""
CASES = {
    "a counter": ("{}", "pass"),
    "1,000,000 keys": ("{}", "self.kept.update((str(key), key) for key in range(1_000_000))"),
    "200,000 objects": ("{}", "self.kept.update((key, Visit(key)) for key in range(200_000))"),
    "a counter beside a 200 MB model": ("numpy.ones((50_000, 500))", "return self.kept[n].sum()"),
    "a counter beside a table of 500,000 rows": ("{key: [key] for key in range(500_000)}", "return self.kept.get(n)"),
}


def seconds(work):
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=7))


def measure(folder, module, setup, process):
    (folder / f"{module}.py").write_text(BRICK.format(setup=setup, process=process))
    brick = load_brick(Entry(module), folder)()
    brick.setup()
    tracker = StateTracker(Subject(folder, module, brick))
    brick.process(0)
    return seconds(tracker.save), seconds(lambda: pickle.dumps(vars(brick), pickle.HIGHEST_PROTOCOL))


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    for number, (name, case) in enumerate(CASES.items()):
        with tempfile.TemporaryDirectory() as folder:
            ours, bare = measure(Path(folder), f"case{number}", *case)
        print(f"{name}: {ours * 1000:.2f} ms of CPU a checkpoint; a bare pickle takes {bare * 1000:.2f} ms")
