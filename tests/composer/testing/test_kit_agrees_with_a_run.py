"""Each brick goes through `run_brick` and through real processes, and both give what the table says."""

import pytest

from broker_runtime.errors import RunError
from composer.testing import run_brick

NUMBERS = list(range(1, 9))
HEADER = "from broker_runtime import BrickBase\nfrom broker_runtime.errors import RunError\n"

# The code, the component's keys, the results, and the packets that are set aside.
CASES = {
    "a batch is halved to find its bad packet": (
        "def process_batch(batch: list[int]): return [60 // (n - 3) for n in batch]",
        {},
        [60 // (n - 3) for n in NUMBERS if n != 3],
        [3],
    ),
    "no batch is larger than its size": (
        "def process_batch(batch: list[int]): return [len(batch) <= 3] * len(batch)",
        {"batch_size": 3},
        [True] * 8,
        [],
    ),
    "a failed batch is undone": (
        """
class Brick(BrickBase):
    def setup(self): self.seen = []
    def process_batch(self, batch: list[int]):
        self.seen += batch
        assert 5 not in batch
    def finish(self): return {"seen": self.seen}
""",
        {},
        [{"seen": [1, 2, 3, 4, 6, 7, 8]}],
        [5],
    ),
    "retries are counted for each packet": (
        """
TRANSIENT, tried = ["tried"], []
def process(n):
    tried.append(n)
    assert tried.count(n) > n // 2
    return n
""",
        {"retries": 2},
        [1, 2, 3, 4, 5],
        [6, 7, 8],
    ),
    "hooks run in order, and may give packets": (
        """
class Brick(BrickBase):
    def setup(self): self.adapter.emit_new_packet("setup")
    async def initialize(self): self.steps = ["initialize"]
    def process(self, n): self.steps.append(n)
    def finish(self): yield from (self.steps[0], len(self.steps))
""",
        {},
        ["setup", "initialize", 9],
        [],
    ),
    "a call that raises has sent nothing": (
        "def process(n):\n yield n\n assert n % 4\n yield -n",
        {},
        [each for n in NUMBERS if n % 4 for each in (n, -n)],
        [4, 8],
    ),
    "a result that cannot travel fails its packet": (
        "def process(n): return object() if n == 2 else n",
        {},
        [n for n in NUMBERS if n != 2],
        [2],
    ),
    "a misfit never reaches the brick": (
        "from typing import Literal\ndef process(n: Literal[1, 2, 3, 4, 5, 6]): return n",
        {},
        NUMBERS[:6],
        [7, 8],
    ),
}


def real_run(project, code, batch_size=None, retries=0, expect=None):
    project.write("source.py", f"def process(): yield from {NUMBERS}")
    project.write("brick.py", HEADER + code)
    keys = {"on_error": {"retries": retries, "backoff": 0}} | ({"batch_size": batch_size} if batch_size else {})
    components = {"numbers": {"brick": "source.py"}, "brick": {"brick": "brick.py", **keys}}
    project.solution(components | {"out": {"sink": "jsonl", "path": "out.jsonl"}}, ["numbers -> brick -> out"])
    return project.compose("run", "solution.json", expect=expect)


@pytest.mark.parametrize("case", CASES)
def test_results_and_dead_letters(project, case):
    code, keys, results, set_aside = CASES[case]
    real_run(project, code, **keys, expect=3 if set_aside else 0)
    letters = project.jsonl("dead-letters/brick.jsonl") if set_aside else []
    kit = run_brick(project.root / "brick.py", NUMBERS, **keys)
    assert kit.packets == project.jsonl("out.jsonl") == results
    assert [letter.payload for letter in kit.dead_letters] == [letter["payload"] for letter in letters] == set_aside
    assert [(it.cause, it.port) for it in kit.dead_letters] == [(it["cause"], it["port"]) for it in letters]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("def process(n): raise RunError('no way on')", RunError),
        (
            "class Brick(BrickBase):\n def process(self, n): pass\n def finish(self): raise OSError('no way on')",
            OSError,
        ),
    ],
)
def test_what_fails_a_run_raises_in_the_kit(project, code, error):
    assert "no way on" in real_run(project, code, expect=1).stderr
    with pytest.raises(error, match="no way on"):
        run_brick(project.root / "brick.py", NUMBERS)


def test_the_kit_gives_whole_batches():
    def process_batch(batch: list[int]):
        return [len(batch)]

    assert run_brick(process_batch, NUMBERS).packets == [8]
    assert run_brick(process_batch, NUMBERS, batch_size=3).packets == [3, 3, 2]
