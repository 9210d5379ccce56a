"""State is whatever has changed since `setup`, wherever Python holds it, and it comes back into the same objects."""

import pytest

from broker_runtime.engine.state import nodes
from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.errors import RunError
from tests.broker_runtime.engine.state.lives import brick

HOLDER = "class Holder:\n    def __init__(self):\n        self.lock, self.n = threading.Lock(), 0"
CLOSURE = """
def make(n):
    def bump():
        nonlocal n
        n += 1
        return n
    return bump
"""
SLOTS = """
class Base:
    __slots__ = ("n",)
class Derived(Base):
    __slots__ = ("other",)
"""
DECORATOR = """
def counted(function):
    calls = []
    @functools.wraps(function)
    def wrapper():
        calls.append(0)
        return len(calls)
    return wrapper
@counted
def bump(): pass
"""
SAYS_HOW = """
class Store:
    def __init__(self):
        self.db = sqlite3.connect(":memory:")
        self.db.execute("create table t(a)")
    def __getstate__(self):
        return list(self.db.iterdump())
    def __setstate__(self, lines):
        self.db = sqlite3.connect(":memory:")
        self.db.executescript("\\n".join(lines))
"""
NUMPY = "import numpy"
COUNTING = {
    "attribute": brick("self.n = 0", "self.n += 1; return self.n"),
    "new attribute": brick("pass", "self.n = getattr(self, 'n', 0) + 1; return self.n"),
    "class attribute": brick("pass", "Brick.total += 1; return Brick.total", more="total = 0"),
    "inner class": brick("pass", "A.B.n += 1; return A.B.n", "class A:\n    class B:\n        n = 0"),
    "global": brick("pass", "global total; total += 1; return total", "total = 0"),
    "lambda": brick("pass", "seen['a'] += 1; return seen['a']", "seen = collections.defaultdict(lambda: 0)"),
    "two names": brick("self.a = self.b = []", "self.a.append(0); return len(self.b)"),
    "bound method": brick("self.a = []; self.add = self.a.append", "self.add(0); return len(self.a)"),
    "beside a lock": brick("self.it = Holder()", "self.it.n += 1; self.it.lock.locked(); return self.it.n", HOLDER),
    "beside a new lock": brick("self.by = {}", "it = self.by.setdefault(0, Holder()); it.n += 1; return it.n", HOLDER),
    "beside a file": brick(
        "self.d = {'file': open(__file__), 'n': 0}", "self.d['n'] += 1; self.d['file'].fileno(); return self.d['n']"
    ),
    "queue": brick("self.q = queue.Queue()", "self.q.put(0); return self.q.qsize()"),
    "simple queue": brick("self.q = queue.SimpleQueue()", "self.q.put(0); return self.q.qsize()"),
    "closure": brick("pass", "return bump()", CLOSURE + "bump = make(0)"),
    "new closure": brick("self.by = {}", "return self.by.setdefault(0, make(0))()", CLOSURE),
    "refers to the brick": brick("self.all = []", "self.all.append(self); return sum(it is self for it in self.all)"),
    "default argument": "def process(n, seen=[]):\n    seen.append(n)\n    return len(seen)",
    "keyword default": "def process(n, *, ids=itertools.count(1)):\n    return next(ids)",
    "method's default": brick("pass", "return self.f()", more="def f(self, a=[]):\n    a.append(0); return len(a)"),
    "static method": brick(
        "pass", "return self.f()", more="@staticmethod\ndef f(a=[]):\n    a.append(0); return len(a)"
    ),
    "function attribute": "def process(n):\n    process.n = getattr(process, 'n', 0) + 1\n    return process.n",
    "inherited slot": brick("self.it = Derived(); self.it.n = 0", "self.it.n += 1; return self.it.n", SLOTS),
    "decorator": brick("pass", "return bump()", DECORATOR),
    "partial": brick("self.f = functools.partial(lambda a: a.append(0) or len(a), [])", "return self.f()"),
    "in a tuple": brick("self.t = ('x', [])", "self.t[1].append(0); return len(self.t[1])"),
    "bound counter": brick("self.next = itertools.count(1).__next__", "return self.next()"),
    "library object": brick(
        "import sched; self.s = sched.scheduler()", "self.s.enter(9, 1, id); return len(self.s.queue)"
    ),
    "options": brick("pass", "self.options['n'] = self.options.get('n', 0) + 1; return self.options['n']"),
    "thread-local": brick("self.own = threading.local(); self.own.n = 0", "self.own.n += 1; return self.own.n"),
    "context variable": brick(
        "pass", "V.set(V.get() + 1); return V.get()", "import contextvars; V = contextvars.ContextVar('v', default=0)"
    ),
    "cached singleton": brick("pass", "get().append(0); return len(get())", "@functools.cache\ndef get(): return []"),
    "bounded cache": brick(
        "pass",
        "get(1, b=2).append(0); return len(get(1, b=2))",
        "@functools.lru_cache(4, typed=True)\ndef get(a, b): return []",
    ),
    "objects in a set": brick("self.all = {Holder()}", "(it,) = self.all; it.n += 1; return it.n", HOLDER),
    "text buffer": brick("self.text = io.StringIO()", "self.text.write('a'); return len(self.text.getvalue())"),
    "says how": brick("self.it = Store()", "return self.it.db.execute('insert into t values (0)').lastrowid", SAYS_HOW),
    "array view": brick("self.a = numpy.zeros(4); self.b = self.a[1:]", "self.b += 1; return int(self.a[2])", NUMPY),
    "new array view": brick(
        "self.a = numpy.zeros(4); self.b = []",
        "self.b.append(self.a[1:]); self.b[0] += 1; return int(self.a[2])",
        NUMPY,
    ),
    "large array": brick("self.a = numpy.zeros(500_000)", "row = self.a[9:]; row += 1; return int(self.a[9])", NUMPY),
    "large table": brick("self.t = {n: [] for n in range(50_000)}", "self.t[7].append(0); return len(self.t[7])"),
    "late import": {
        "own": "def process(n):\n    import late\n    return late.bump()",
        "late": "def bump(seen=[]):\n    seen.append(0)\n    return len(seen)",
    },
    "late global": {
        "own": "def process(n):\n    import late\n    late.n += 1\n    return late.n",
        "late": "n = 0",
    },
}


@pytest.mark.parametrize("code", COUNTING.values(), ids=COUNTING)
def test_a_count_goes_on_after_a_crash_and_counts_as_state(live, code):
    saved = None
    for expected in (1, 2, 3):
        life = live(code, saved)
        assert life.feed(0) == [expected], life.output.letters
        saved = life.save()
        assert life.names


def test_restoring_keeps_threads_aliases_sentinels_and_globals_joined(live):
    module = """
        MISSING, latest = object(), 0
        first_seen = collections.defaultdict(lambda: latest)

        def work(jobs, totals):
            while True:
                jobs.get()
                totals["n"] += 1
                jobs.task_done()
    """
    setup = """
        self.last, self.groups, self.current, self.nested = {}, {"a": []}, None, {}
        self.jobs, self.totals = queue.Queue(), {"n": 0}
        threading.Thread(target=work, args=(self.jobs, self.totals), daemon=True).start()
    """
    process = """
        global latest
        latest = n
        self.jobs.put(n)
        self.jobs.join()
        if n == 1:
            self.current, self.last["never"] = self.groups["a"], MISSING
            self.nested[0] = collections.defaultdict(lambda: latest)
        else:
            self.current.append(n)
        return [self.totals["n"], self.groups["a"], self.last["never"] is MISSING, first_seen[n], self.nested[0][n]]
    """
    first = live(brick(setup, process, module))
    first.feed(1)
    assert live(brick(setup, process, module), first.save()).feed(2) == [[2, [2], True, 2, 2]]


def test_an_alias_into_a_large_table_stays_one(live):
    process = """
        if n == 1:
            self.row = self.table[5]
        else:
            self.row.append(n)
        return self.table[5]
    """
    code = brick("self.table = {n: [] for n in range(5000)}", process)
    first = live(code)
    first.feed(1)
    assert live(code, first.save()).feed(2) == [[2]]


SEEDED = {
    "random": brick("random.seed(1)", "return random.random()"),
    "imported": brick("random.seed(1)", "return draw()", "from random import random as draw"),
    "own": brick("self.rng = random.Random(1); self.draw = self.rng.random", "return self.draw()"),
    "numpy": brick("numpy.random.seed(1)", "return numpy.random.rand()", NUMPY),
    "numpy's own": brick("self.rng = numpy.random.default_rng(1)", "return self.rng.random()", NUMPY),
    "cached object": brick(
        "pass", "return get().__next__()", "@functools.lru_cache\ndef get(): return itertools.count(1)"
    ),
    "a file's position": brick("self.file = open(__file__)", "return self.file.readline()"),
}


@pytest.mark.parametrize("code", SEEDED.values(), ids=SEEDED)
def test_a_sequence_goes_on(live, code):
    undisturbed = live(code).feed(0, 0, 0)
    first = live(code)
    assert first.feed(0) + live(code, first.save()).feed(0, 0) == undisturbed
    assert bool(first.names) == ("self.file" in code)


LOAD = "def load(path=''):\n    return {'a': 1}\n"
NO_STATE = {
    "lru_cache": brick("pass", "return f(n)", "@functools.lru_cache\ndef f(n): return n + 1"),
    "memo": brick("self.memo = {}", "if n not in self.memo:\n    self.memo[n] = abs(n)\nreturn self.memo[n]"),
    "default memo": brick(
        "pass",
        "return f(n)",
        "def f(n, memo={}):\n    if n in memo: return memo[n]\n    memo[n] = r = -n\n    return r",
    ),
    "lazy": brick("self.m = None", "if self.m is None:\n    self.m = load()\nreturn self.m['a']", LOAD),
    "lazy global": LOAD
    + "m = None\ndef process(n, path=''):\n    global m\n    if not m: m = load(path)\n    return m",
    "lazy flag": brick("self.ok = False", "if not self.ok:\n    self.m = load(); self.ok = True\nreturn self.m", LOAD),
    "cached_property": brick("pass", "return self.m", LOAD, "@functools.cached_property\ndef m(self): return load()"),
    "scratch list": brick("self.a = []", "self.a.append(n); self.a = []; return n"),
    "new generator": brick("pass", "self.rng = random.Random(n); return self.rng.random()"),
    "late constants": {"own": "def process(n):\n    import late\n    return late.A[0]", "late": "A = [1]"},
    "leftovers": brick("pass", "return n", "import re\nwith open(__file__) as f: found = re.match('', f.read())"),
    "drawn": brick("self.id = uuid.uuid4().hex", "return self.id"),
    "lazy connection": brick(
        "self.ok = False",
        "if not self.ok:\n    self.db = sqlite3.connect('a.db'); self.ok = True\nreturn self.db.total_changes",
    ),
}


@pytest.mark.parametrize("code", NO_STATE.values(), ids=NO_STATE)
def test_caches_and_generators_do_not_count_against_replicas(live, code):
    first = live(code, shared_blindly_by=2)
    results = first.feed(1, 2)
    second = live(code, first.save(), shared_blindly_by=2)
    assert second.feed(1, 2) == results and len(results) == 2
    second.save()
    assert second.names == []


LOOKS_LIKE_A_CACHE = {
    "duplicates": "def process(n, seen=set()):\n    if n not in seen:\n        seen.add(n)\n        return n",
    "duplicates by dict": "a = {}\ndef process(n):\n    if n not in a:\n        a[n] = abs(n)\n        return n",
    "numbering": "ids = {}\ndef process(n):\n    if n not in ids:\n        ids[n] = len(ids)\n    return ids[n]",
    "first of a key": "a = {}\ndef process(n):\n    k = n % 2\n    if k not in a:\n        a[k] = n\n    return a[k]",
    "groups": "a = {}\ndef process(n):\n    if n not in a:\n        a[n] = list()\n    a[n].append(0)\n    return a[n]",
    "first packet": brick("self.first = None", "if self.first is None:\n    self.first = abs(n)\nreturn self.first"),
    "lazy counter": brick(
        "self.c = None", "if self.c is None:\n    self.c = dict()\nself.c[n] = 1\nreturn len(self.c)"
    ),
}


@pytest.mark.parametrize("code", LOOKS_LIKE_A_CACHE.values(), ids=LOOKS_LIKE_A_CACHE)
def test_state_that_replicas_would_split_is_refused(live, code):
    with pytest.raises(RunError, match=r"keeps state \((own|self)\..*2 replicas"):
        live(code, shared_blindly_by=2).feed(1, 2)


DRAWN = {
    "uuid": brick("self.it = uuid.uuid4().hex", "return self.it"),
    "global": brick("pass", "return SALT", "SALT = os.urandom(8)"),
    "time": brick("self.it = time.time_ns()", "return self.it"),
    "by a helper": brick(
        "self.it = f'a-{new()}'", "return self.it", "def new():\n    n = random.random()\n    return n"
    ),
    "shuffled": brick("self.deck = list(range(52)); random.shuffle(self.deck)", "return self.deck"),
    "keys": brick("self.by = {uuid.uuid4().hex: [] for _ in range(3)}", "return self.by"),
    "weights": brick("rng = numpy.random.default_rng(); self.w = rng.normal(size=200_000)", "return self.w[-1]", NUMPY),
    "record": brick("self.it = {'salt': random.random(), 'limit': self.options['limit']}", "return self.it['salt']"),
    "argument": brick(
        "self.it = It(self.options['limit'], uuid.uuid4())",
        "return str(self.it.id)",
        "@dataclass\nclass It:\n    limit: int\n    id: object",
    ),
    "default": brick("pass", "return f()", "@dataclass\nclass A: a: float\ndef f(b=A(random.random())): return b.a"),
    "partial": brick("self.f = functools.partial(max, random.random())", "return self.f(0)"),
    "closure": brick("salt = random.random(); self.f = lambda: salt", "return self.f()"),
}


@pytest.mark.parametrize("code", DRAWN.values(), ids=DRAWN)
def test_what_setup_drew_stays_also_with_other_options(live, code):
    saved, results = None, []
    for limit in (1, 1, 2):
        life = live(code, saved, {"limit": limit}, launch=f"start {limit}")
        results += life.feed(0)
        saved = life.save()
    assert results == [results[0]] * 3 and life.names == []


def test_what_is_drawn_from_a_new_option_or_read_from_outside_is_new(live, tmp_path):
    setup = "self.id = f\"{self.options['name']}-{uuid.uuid4()}\"; self.table = open('table').read()"
    code = brick(setup, "return [self.id[0], self.table]")
    (tmp_path / "table").write_text("old")
    saved = live(code, None, {"name": "a"}).save()
    (tmp_path / "table").write_text("new")
    assert live(code, saved, {"name": "b"}).feed(0) == [["b", "new"]]


def test_what_setup_opens_or_loads_is_not_saved(live):
    setup = (
        "self.model = list(range(1000)); self.file = open(__file__); self.log = logging.getLogger(); self.cache = {}"
    )
    process = "self.cache[n] = 1; self.db = sqlite3.connect('a.db')"
    life = live(brick(setup, process, more="TRANSIENT = ['cache']"))
    life.feed(0)
    assert life.save().state == b""


LARGE = {
    "array": brick(
        "self.m = numpy.ones((2000, 500))", "self.n = n; return float((self.m @ self.m[n]).argmax())", NUMPY
    ),
    "table": brick("self.m = {n: [n] for n in range(200_000)}", "self.n = n; row = {}; row['a'] = self.m.get(n)"),
    "lazy": brick(
        "self.m = None", "self.n = n\nif self.m is None:\n    self.m = numpy.ones(10**6)\nreturn self.m[n]", NUMPY
    ),
}


@pytest.mark.parametrize("code", LARGE.values(), ids=LARGE)
def test_a_large_model_is_neither_saved_nor_read_at_each_checkpoint(live, code, monkeypatch):
    monkeypatch.setattr(nodes, "RECHECK_SHARE", 1e-9)
    life = live(code)
    life.feed(0)
    life.save()
    monkeypatch.setattr(nodes.Memo, "digest", lambda *_: pytest.fail("it was read"))
    life.feed(1)
    assert len(life.save().state) < 2000 and life.names == ["self.n"]


def test_a_large_value_that_changes_in_a_way_the_code_hides_is_found_in_time(live, monkeypatch):
    monkeypatch.setattr(nodes, "RECHECK_SHARE", 1e9)
    life = live(brick("self.m = numpy.zeros(10**6)", "exec('self.m[0] = 1')", NUMPY))
    life.feed(0)
    life.save()
    assert life.names == ["self.m"]


UNSAVEABLE = {
    "generator": ("self.it = (n for n in range(9))", "next(self.it)"),
    "hash": ("self.it = hashlib.sha256()", "self.it.update(b'a')"),
    "database": (
        "self.it = sqlite3.connect(':memory:'); self.it.execute('create table t(a)')",
        "self.it.execute('insert into t values (1)')",
    ),
    "database with named rows": (
        "self.it = sqlite3.connect(':memory:'); self.it.row_factory = lambda *_: {}",
        "self.it.execute('create table t(a)'); self.it.execute('insert into t values (1)'); self.it.commit()",
    ),
    "new database": ("pass", "self.it = sqlite3.connect(':memory:')"),
    "uncommitted": (
        "self.it = sqlite3.connect('a.db'); self.it.execute('create table if not exists t(a)')",
        "self.it.execute('insert into t values (1)')",
    ),
    "cursor": ("self.it = sqlite3.connect('a.db').execute('select 1 union select 2')", "next(self.it)"),
    "nested file": ("self.it = []", "self.it.append((1, open(__file__)))"),
    "rewritten file": ("self.it = open('a.txt', 'w')", "self.it.write('a')"),
    "csv writer": ("import csv; self.it = csv.writer(open('a.txt', 'w'))", "self.it.writerow([1])"),
    "compressed file": ("import gzip; self.it = gzip.open('a.gz', 'ab')", "self.it.write(b'a')"),
    "unknown": ("import zlib; self.it = zlib.compressobj()", "self.it.compress(b'a')"),
    "unknown client": ("import xmlrpc.server as s; self.it = s.CGIXMLRPCRequestHandler(); self.it.s = SOCKET", "pass"),
}


@pytest.mark.parametrize(("setup", "process"), UNSAVEABLE.values(), ids=UNSAVEABLE)
def test_what_may_hold_data_and_cannot_be_saved_is_named_until_it_is_transient(live, setup, process):
    setup = setup.replace("SOCKET", "__import__('socket').socket()")
    life = live(brick(setup, process, more="TRANSIENT = ['it']"))
    life.feed(0)
    assert life.save().state == b""
    del life
    life = live(brick(setup.replace("a.db", "b.db"), process))
    life.feed(0)
    with pytest.raises(Unsaveable, match=r"self\.it cannot be saved"):
        life.save()


def test_transient_reaches_into_the_users_own_objects(live):
    module = "import zlib\nclass Index:\n    def __init__(self):\n        self.packer, self.n = zlib.compressobj(), 0"
    code = brick("self.index = Index()", "self.index.n += 1; return self.index.n", module)
    with pytest.raises(Unsaveable, match=r"self\.index\.packer cannot be saved \(it holds a zlib\.Compress\)"):
        live(code).save()
    code += "    TRANSIENT = ['index.packer']"
    first = live(code)
    first.feed(0)
    assert live(code, first.save()).feed(0) == [2]


def test_a_database_in_memory_that_is_only_read_is_no_state(live):
    life = live(brick("self.it = sqlite3.connect(':memory:')", "return self.it.execute('select 1').fetchone()[0]"))
    assert life.feed(0) == [1] and life.save().state == b""
