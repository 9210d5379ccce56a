"""KeyedState with all else that a brick can do."""

import io
import itertools
import json
from collections import defaultdict

import pytest

from broker_runtime import BrickBase, KeyedState
from broker_runtime.engine.keyed.manifest import read_blocks
from broker_runtime.engine.member import hosted_brick
from broker_runtime.engine.wire.frames import Mark
from broker_runtime.errors import RunError
from composer.testing import run_brick
from tests.broker_runtime.engine.member.bench import CHECKPOINT, CRASH, END, HAND_IN, Bench


@pytest.fixture(autouse=True)
def _archive_in_memory(monkeypatch):
    files = defaultdict(bytes)

    class Archive:
        def __init__(self, *_):
            pass

        def append(self, name, block):
            files[name] += block

        def read(self, part, start):
            return read_blocks(io.BytesIO(files[part.name][start:]), part.size - start)

    monkeypatch.setattr(hosted_brick, "ConnectorArchive", Archive)


class Visits(BrickBase):
    def setup(self):
        numbers = itertools.count()
        self.ids = KeyedState(default=lambda: next(numbers))
        self.seen = KeyedState(default=list)
        self.seen["seeded"].append(0)

    def process(self, user):
        self.seen.pop("seeded", None)
        self.seen[user].append(self.ids[user])

    def finish(self):
        return dict(self.seen)


@pytest.mark.parametrize("checkpoint", [CHECKPOINT, HAND_IN])
def test_it_comes_back_with_the_plain_state_that_its_default_closes_over(checkpoint):
    results = Bench(Visits).run("a", "b", checkpoint, "a", CRASH, "c", checkpoint, CRASH, END)
    assert results == [{"a": [0, 0], "b": [1], "c": [2]}]


def test_a_renamed_one_is_refused():
    class Brick(BrickBase):
        name = "before"

        def setup(self):
            setattr(self, self.name, KeyedState(default=int))

        def process(self, user):
            getattr(self, self.name)[user] += 1

    bench = Bench(Brick)
    bench.run("a", CHECKPOINT)
    Brick.name = "after"
    with pytest.raises(RunError, match=r"has keys in self\.before, and it has no such KeyedState"):
        bench.start()


def test_one_that_is_made_in_process_is_not_taken_for_saved():
    class Brick(BrickBase):
        counts = None

        def process(self, user):
            if self.counts is None:
                self.counts = KeyedState(default=int)
            self.counts[user] += 1

    bench = Bench(Brick)
    bench.run("a", CHECKPOINT)
    assert "must be made in `setup`" in "".join(getattr(report, "unsaveable", "") for report in bench.reports)


def test_keys_expire_by_event_time_and_those_that_are_left_stay_for_finish():
    class Sessions(BrickBase):
        def setup(self):
            self.clicks = KeyedState(default=int, expire_after=60, on_expire=self.close)

        def process(self, click):
            self.clicks[click["user"]] += 1

        def close(self, user, clicks):
            yield {"closed": user, "clicks": clicks}

        def finish(self):
            return {"open": list(self.clicks)}

    def at(time, user):
        return {"at": time, "user": user}, Mark(time)

    events = *at(1000, "a"), *at(1050, "a"), CHECKPOINT, *at(1100, "b"), CRASH, *at(1120, "b"), END
    assert Bench(Sessions, timed=True).run(*events) == [{"closed": "a", "clicks": 2}, {"open": ["b"]}]


class Flaky(BrickBase):
    TRANSIENT = ["failed"]

    def setup(self):
        self.seen, self.failed = KeyedState(default=list), set()

    def process(self, number):
        self.seen[number % 2].append(number)
        if number not in self.failed:
            self.failed.add(number)
            self.seen.pop(1 - number % 2, None)
            raise OSError("once")

    def finish(self):
        return {str(key): value for key, value in self.seen.items()}


def test_a_retried_call_is_undone():
    assert run_brick(Flaky, range(5), retries=1).packets == [{"0": [0, 2, 4], "1": [1, 3]}]


def test_a_retry_beside_other_calls_is_refused():
    with pytest.raises(RunError, match=r"keeps state \(self\.seen\)"):
        run_brick(Flaky, range(5), retries=1, in_flight=2)


def test_calls_on_several_threads():
    class Brick(Visits):
        def process(self, user):
            self.seen[user % 700].append(user)

        def finish(self):
            return sum(map(sum, self.seen.values()))

    assert run_brick(Brick, range(3000), in_flight=4).packets == [sum(range(3000))]


def test_an_inlet_is_refused():
    class Inlet(BrickBase):
        def setup(self):
            self.seen = KeyedState()

        def process(self):
            return 1

    with pytest.raises(RunError, match=r"An inlet cannot keep a KeyedState \(self\.seen\)"):
        run_brick(Inlet, polls=1)


def test_outside_a_run_it_is_a_mapping_and_never_passes_for_a_smaller_dict():
    state = KeyedState(default=int)
    state["a"] += 2
    assert (state.get("b"), "b" in state, ("b", 0) in state.items(), state) == (None, False, False, {"a": 2})
    with pytest.raises(KeyError):
        del state["b"]
    with pytest.raises(TypeError):
        json.dumps(state)
