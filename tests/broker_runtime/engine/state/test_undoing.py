"""A call that is made again counts once."""

import pytest

from broker_runtime.data.blueprint import OnError
from broker_runtime.engine.step import brick_state
from broker_runtime.engine.step.brick_state import CannotUndo
from broker_runtime.errors import RunError
from tests.broker_runtime.engine.state.lives import brick
from tests.broker_runtime.engine.state.test_state import COUNTING

RETRYING = {"on_error": OnError(retries=1, backoff=0)}
FAILS_ONCE = """
def flaky(call):
    def process(*given):
        result = call(*given)
        if given[-1] == "flaky" and not os.path.exists("failed"):
            open("failed", "a").close()
            raise OSError
        return result
    return process
if "Brick" in globals():
    Brick.process = (lambda inner: lambda self, n: inner(self, n))(flaky(Brick.process))
else:
    inner = flaky(process)
    def outer(n): return inner(n)
    Brick = type("Brick", (), {"process": lambda self, n: outer(n)})
"""
BATCHES = """
import sched
class Brick:
    def setup(self):
        self.timers, self.alias = sched.scheduler(), []
        self.rows = self.alias
    def process_batch(self, batch: list):
        for n in batch:
            self.rows.append(n)
            self.timers.enter(3600, 1 / (n != 20), print)
    def finish(self):
        return [len(self.timers.queue), len(self.alias)]
"""
SINGLE = {name: code for name, code in COUNTING.items() if isinstance(code, str)}


@pytest.mark.parametrize("code", SINGLE.values(), ids=SINGLE)
def test_a_retried_packet_counts_once(live, code):
    life = live(f"{code}\n{FAILS_ONCE}", node=RETRYING, guarded=None)
    assert life.feed("first", "flaky", "last") == [1, 2, 3]


def test_a_row_of_a_halved_batch_counts_once(live):
    life = live(BATCHES, guarded=None)
    life.feed(*range(100))
    assert life.finish() == [99, 99] and [letter.payload for letter in life.output.letters] == [20]


def test_a_call_with_no_savepoint_asks_for_a_recovery_only_in_a_brick_with_state(live, monkeypatch, tmp_path):
    monkeypatch.setattr(brick_state, "GUARD_SHARE", 1e-9)
    assert live(brick("pass", "return n") + FAILS_ONCE, node=RETRYING).feed(1, "flaky") == [1, "flaky"]
    (tmp_path / "failed").unlink()
    with pytest.raises(CannotUndo) as raised:
        live(SINGLE["attribute"] + FAILS_ONCE, node=RETRYING).feed(1, "flaky")
    (tmp_path / "failed").unlink()
    assert live(SINGLE["attribute"] + FAILS_ONCE, node=RETRYING, guarded=raised.value.names).feed(1, "flaky") == [1, 2]


def test_a_retry_draws_another_random_number(live):
    life = live(brick("random.seed(1)", "assert random.random() > 0.5; return n"), node=RETRYING, guarded=None)
    assert life.feed(7) == [7]


def test_a_retry_that_cannot_be_undone_is_refused(live):
    code = brick("self.ids = (n for n in range(9))", "return next(self.ids)") + FAILS_ONCE
    with pytest.raises(RunError, match=r"cannot be undone: self\.ids cannot be saved \(it is a generator\)"):
        live(code, node=RETRYING).feed("flaky")
