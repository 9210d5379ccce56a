"""State is whatever has changed since `setup`: each case is changed, saved, and put back into a fresh import."""

import sys
import textwrap

import pytest

from broker_runtime.engine.state.tracker import StateTracker, Unsaveable
from broker_runtime.engine.step.loading import Entry
from broker_runtime.errors import RunError
from broker_runtime.foreign.loading import load_brick

PRELUDE = "import collections, hashlib, itertools, logging, queue, sqlite3, threading\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def start(setup, process, module=""):
        methods = f"def setup(self):\n    {setup}\ndef process(self):\n    {process}\n"
        (tmp_path / "stateful.py").write_text(
            f"{PRELUDE}{module}\nclass Brick:\n    total = 0\n{textwrap.indent(methods, '    ')}"
        )
        sys.modules.pop("stateful", None)
        brick = load_brick(Entry("stateful"), tmp_path)()
        brick.setup()
        return brick, StateTracker(brick, {}, tmp_path, {"cache"})

    yield start
    sys.modules.pop("stateful", None)


HOLDER = "class Holder:\n    def __init__(self):\n        self.lock, self.n = threading.Lock(), 0"
CLOSURE = """
def make(n):
    def bump():
        nonlocal n
        n += 1
        return n
    return bump
bump = make(0)
"""
COUNTING = {
    "attribute": ("self.n = 0", "self.n += 1; return self.n"),
    "new attribute": ("pass", "self.n = getattr(self, 'n', 0) + 1; return self.n"),
    "class attribute": ("pass", "Brick.total += 1; return Brick.total"),
    "global": ("pass", "global n; n += 1; return n", "n = 0"),
    "lambda": ("pass", "seen['a'] += 1; return seen['a']", "seen = collections.defaultdict(lambda: 0)"),
    "two names": ("self.a = self.b = []", "self.a.append(0); return len(self.b)"),
    "bound method": ("self.a = []; self.add = self.a.append", "self.add(0); return len(self.a)"),
    "beside a lock": (
        "self.holder = Holder()",
        "self.holder.n += 1; self.holder.lock.locked(); return self.holder.n",
        HOLDER,
    ),
    "beside a file": (
        "self.d = {'file': open(__file__), 'n': 0}",
        "self.d['n'] += 1; self.d['file'].fileno(); return self.d['n']",
    ),
    "queue": ("self.q = queue.Queue()", "self.q.put(0); return self.q.qsize()"),
    "closure": ("pass", "return bump()", CLOSURE),
    "refers to the brick": ("self.calls = []", "self.calls.append(self); return sum(c is self for c in self.calls)"),
}


@pytest.mark.parametrize("case", COUNTING.values(), ids=COUNTING)
def test_a_count_goes_on_after_a_crash(start, case):
    data = None
    for expected in (1, 2, 3):
        brick, tracker = start(*case)
        assert tracker.changed() == []
        if data:
            tracker.restore(data, [])
        assert brick.process() == expected
        data = tracker.save()[1]


def test_what_setup_opens_or_loads_is_not_state(start):
    setup = (
        "self.model = list(range(1000)); self.file = open(__file__); self.log = logging.getLogger('x'); self.cache = {}"
    )
    brick, tracker = start(
        setup, "self.file.readline(); self.cache[1] = 1; self.db = sqlite3.connect(__file__ + '.db')"
    )
    brick.process()
    assert tracker.save() == ([], b"")


@pytest.mark.parametrize(
    ("setup", "process"),
    [
        ("self.it = (n for n in range(9))", "next(self.it)"),
        ("self.it = hashlib.sha256()", "self.it.update(b'a')"),
        (
            "self.it = sqlite3.connect(':memory:'); self.it.execute('create table t(a)')",
            "self.it.execute('insert into t values (1)')",
        ),
        ("self.it = []", "self.it.append((1, threading.Lock()))"),
    ],
)
def test_data_that_cannot_be_saved_is_named(start, setup, process):
    brick, tracker = start(setup, process)
    brick.process()
    with pytest.raises(Unsaveable, match=r"self\.it cannot be saved"):
        tracker.save()


def test_state_that_new_code_cannot_take_is_refused(start):
    brick, tracker = start("pass", "self.one = Old()", "class Old: pass")
    brick.process()
    _, data = tracker.save()
    with pytest.raises(RunError, match=r"does not fit the code as it is now.*Old.*--fresh"):
        start("pass", "pass")[1].restore(data, [])
