"""Writes brick programs that mix the ways in which Python holds state. Each is made from its seed alone.

A piece of state is a value, within some wrappers, in a home. In the templates, `{it}` stands for what is wrapped.
"""

import re
import textwrap
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple


class Value(NamedTuple):
    make: str
    change: str
    show: str
    rebinds: bool = False
    picklable: bool = True


VALUES = [
    Value("0", "{it} += n", "{it}", rebinds=True),
    Value("''", "{it} = {it}[-5:] + str(n)", "{it}", rebinds=True),
    Value("()", "{it} = (*{it}[-2:], n)", "list({it})", rebinds=True),
    Value("MISSING", "{it} = MISSING if n % 3 else n", "{it} is MISSING", rebinds=True),
    Value("abs", "{it} = double if n % 2 else (lambda x, n=n: x + n + LATEST[0])", "{it}(1)", rebinds=True),
    Value("[]", "{it} = [] if n % 4 == 0 else {it}; {it}.append(n)", "list({it})", rebinds=True),
    Value("decimal.Decimal(0)", "{it} += decimal.Decimal(n) / 8", "str({it})", rebinds=True),
    Value("[]", "{it}.append(n)", "list({it})"),
    Value("[3, 2, 1]", "{it}[n % 3] += n", "list({it})"),
    Value("[9]", "heapq.heappush({it}, -n % 7)", "list({it})"),
    Value("{{1, 2}}", "{it}.symmetric_difference_update([n % 5])", "sorted({it})"),
    Value("set()", "{it}.add(hash(str(n % 4)))", "len({it})"),
    Value("{{0: 'a', 1: 'b'}}", "{it}[n % 3] = {it}.pop(n % 3, '') + 'x'", "list(map(list, {it}.items()))"),
    Value("collections.Counter()", "{it}[str(n % 3)] += 1", "dict({it})"),
    Value("collections.defaultdict(lambda: LATEST[0])", "{it}[str(n % 9)]", "dict({it})"),
    Value(
        "collections.defaultdict(lambda: collections.defaultdict(lambda: [LATEST[0]]))",
        "{it}[n % 2][n % 5].append(n)",
        "{it}[n % 2][n % 5][:]",
    ),
    Value("collections.OrderedDict(a=1, b=2, c=3)", "{it}.move_to_end('abc'[n * n % 3])", "list({it})"),
    Value("collections.deque(maxlen=3)", "{it}.append(n)", "list({it})"),
    Value("queue.LifoQueue()", "{it}.put(n); n % 3 or {it}.get()", "list({it}.queue)"),
    Value("queue.PriorityQueue()", "{it}.put(n % 7)", "sorted({it}.queue)"),
    Value("bytearray(2)", "{it}[n % 2] ^= n", "list({it})"),
    Value("array.array('i')", "{it}.append(n)", "list({it})"),
    Value("io.BytesIO()", "{it}.write(b'%d' % n)", "{it}.getvalue()"),
    Value("itertools.count()", "pass", "next({it})"),
    Value("itertools.cycle('abc')", "pass", "next({it})"),
    Value("iter(list(range(99)))", "pass", "next({it})"),
    Value("random.Random(7)", "pass", "{it}.random()"),
    Value("numpy.random.default_rng(7)", "pass", "{it}.random()"),
    Value("numpy.zeros((2, 2))", "{it}[n % 2] += n", "{it}.tolist()"),
    Value("sched.scheduler()", "{it}.enterabs(n, 1, abs)", "len({it}.queue)"),
    Value("Guarded()", "{it}.bump(n)", "{it}.total"),
    Value("Pickled()", "{it}.total += n", "{it}.total"),
    Value("Link(None)", "{it}.next = Link({it}.next, {it})", "{it}.depth()"),
    Value("counter()", "pass", "{it}()"),
    Value("[]", "{it}.append(counter()); {it}[0]()", "{it}[0]()"),
    Value("[]", "{it}.append(Guarded()); {it}[n % len({it})].bump(n)", "[each.total for each in {it}]"),
    Value(
        "{{}}", "{it}[Colour(n % 2)] = Point(n, MISSING)", "[[k.name, p.x, p.y is MISSING] for k, p in {it}.items()]"
    ),
    Value("{{k: [] for k in range(1500)}}", "{it}[n % 2].append(n)", "{it}[1][:]"),
    Value("functools.lru_cache(2)(lambda k: k * k)", "pass", "{it}(n % 3)"),
    Value("(k for k in range(99))", "pass", "next({it})", picklable=False),
    Value("hashlib.md5()", "{it}.update(b'%d' % n)", "{it}.hexdigest()", picklable=False),
    Value("database()", "{it}.execute('insert into t values (0)')", "{it}.total_changes", picklable=False),
    Value("zlib.compressobj()", "{it}.compress(b'%d' % n)", "{it}.copy().flush()", picklable=False),
]
DRAWN = ["uuid.uuid4().hex", "random.SystemRandom().random()", "time.time_ns()", "list(os.urandom(4))"]

# How to make it, how to reach what it wraps, and whether that can be assigned to.
WRAPPERS = [
    ("Box({it})", "{it}.held", True),
    ("Slots({it})", "{it}.held", True),
    ("Record(held={it})", "{it}.held", True),
    ("types.SimpleNamespace(held={it})", "{it}.held", True),
    ("{{'held': {it}, 'limit': 5}}", "{it}['held']", True),
    ("[None, {it}]", "{it}[1]", True),
    ("collections.UserDict({{1: {it}}})", "{it}[1]", True),
    ("(0, {it})", "{it}[1]", False),
    ("Point({it}, 0)", "{it}.x", False),
    ("Frozen({it})", "{it}.held", False),
    ("functools.partial(same, {it})", "{it}()", False),
    ("closing({it})", "{it}()", False),
    ("Box({it}).get", "{it}()", False),
    ("{{0: {it}}}.get", "{it}(0)", False),
]


class Home(NamedTuple):
    reach: str
    module: str = ""
    body: str = ""
    setup: str = ""
    helper: str = ""
    assignable: bool = True
    alias: str = ""  # another way to the same object, through which it is shown


HOMES = [
    Home("self.{name}", setup="self.{name} = {it}"),
    Home("{name}", module="{name} = {it}"),
    Home("Brick.{name}", body="{name} = {it}"),
    Home("helpers.{name}", helper="{name} = {it}"),
    Home("same.{name}", module="same.{name} = {it}"),
    Home("self.options['{name}']", setup="self.options['{name}'] = {it}"),
    Home("{name}()", module="def {name}(held={it}):\n    return held", assignable=False),
    Home("self.{name}()", body="def {name}(self, *, held={it}):\n    return held", assignable=False),
    Home("{name}()", module="@functools.cache\ndef {name}():\n    return {it}", assignable=False),
    Home("{name}()", module="@functools.lru_cache(1)\ndef {name}():\n    return {it}", assignable=False),
    Home("self.{name}", body="@functools.cached_property\ndef {name}(self):\n    return {it}", assignable=False),
    Home(
        "self.get_{name}()",
        body="{name} = None\ndef get_{name}(self):\n    if self.{name} is None:\n        self.{name} = {it}\n"
        "    return self.{name}",
        assignable=False,
    ),
    Home(
        "self.{name}",
        module="{name}_too = {it}",
        setup="self.{name} = {name}_too",
        assignable=False,
        alias="{name}_too",
    ),
    Home(
        "self.{name}",
        setup="self.{name} = {it}; self.{name}_too = [self.{name}]",
        assignable=False,
        alias="self.{name}_too[0]",
    ),
]

COMMON = """
import array, collections, concurrent.futures, dataclasses, decimal, enum, functools, hashlib, heapq, io, itertools
import os, queue, random, sched, sqlite3, threading, time, types, uuid, zlib
import numpy

MISSING, LATEST = object(), [0]
Point = collections.namedtuple("Point", "x y")

class Colour(enum.Enum):
    RED, BLUE = 0, 1

class Box:
    def __init__(self, held):
        self.held = held
    def get(self):
        return self.held

class Slots:
    __slots__ = ("held",)
    def __init__(self, held):
        self.held = held

@dataclasses.dataclass(slots=True)
class Record:
    held: object

@dataclasses.dataclass(frozen=True)
class Frozen:
    held: object

class Guarded:
    def __init__(self):
        self.lock, self.total = threading.RLock(), 0
    def bump(self, n):
        with self.lock:
            self.total += n

class Pickled:
    total = 0
    def __getstate__(self):
        return [self.total]
    def __setstate__(self, state):
        (self.total,) = state

class Link:
    def __init__(self, following, head=None):
        self.next, self.head = following, head
    def depth(self):
        return 1 + self.next.depth() * (self.next.head is (self.head or self)) if self.next else 0

def double(x):
    return 2 * x

def same(held):
    return held

def closing(held):
    return lambda: held

def counter():
    count = 0
    def bump():
        nonlocal count
        count += 1
        return count
    return bump

def database():
    made = sqlite3.connect(":memory:", check_same_thread=False)
    made.execute("create table t(a)")
    return made
"""
WORKER = """
def work_{name}(jobs, held):
    while True:
        n = jobs.get()
        {change}
        jobs.task_done()
"""


@dataclass
class Program:
    """It gives {"n": the packet, "state": what every piece shows, "drawn": what `setup` drew}."""

    module: list[str] = field(default_factory=list)
    helper: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    drawn: list[str] = field(default_factory=list)
    globals: list[str] = field(default_factory=lambda: ["LATEST"])
    picklable: bool = True

    @property
    def draws_in_calls(self):
        return any(".random()" in shown for shown in self.shown)

    def files(self, fails_once_at=()):
        """With `fails_once_at`, the first attempt at each such packet raises when it has changed all its state."""
        process = [f"global {', '.join(self.globals)}", "LATEST[0] = n", *self.changes]
        process += [f"result = {{'n': n, 'state': [{', '.join(self.shown)}], 'drawn': [{', '.join(self.drawn)}]}}"]
        process += [f"if n in {list(fails_once_at)} and not os.path.exists(f'failed-{{n}}'):"]
        process += ["    open(f'failed-{n}', 'a').close()", "    raise OSError", "return result"]
        methods = [_block("def setup(self):", [*self.setup, "pass"]), _block("def process(self, n):", process)]
        own = ["import helpers", "from common import *", *self.module, _block("class Brick:", self.body + methods)]
        helpers = ["from common import *", *self.helper]
        return {
            "common": _common_for("".join(own + helpers)),
            "own": "\n".join(own) + "\n",
            "helpers": "\n".join(helpers) + "\n",
        }

    def place(self, random, name, make, rebinds):
        """Gives a value wrappers and a home. Returns how to reach it, twice."""
        inner, assignable = "{it}", None
        for wrap, reach, can_assign in random.choices(WRAPPERS, k=random.choice([0, 0, 1, 1, 2, 3])):
            if assignable is not None or can_assign or not rebinds:
                make, inner, assignable = wrap.format(it=make), inner.format(it=reach), True
        home = random.choice([it for it in HOMES if it.assignable or assignable or not rebinds])
        for part in ("module", "helper", "body", "setup"):
            if text := getattr(home, part):
                getattr(self, part).append(text.format(name=name, it=make))
        self.globals += [name] * (home.reach == "{name}")
        return [inner.format(it=way.format(name=name)) for way in (home.reach, home.alias or home.reach)]


def program(seed):
    random, made = Random(seed), Program()
    for number in range(random.randint(2, 6)):
        value, name = random.choice(VALUES), f"piece{number}"
        reach, other = made.place(random, name, value.make.format(), value.rebinds)
        made.picklable &= value.picklable
        made.shown.append(value.show.format(it=other))
        elsewhere = random.random() if value.change != "pass" else 1
        if elsewhere < 0.1 and not value.rebinds:
            made.module.append(WORKER.format(name=name, change=value.change.format(it="held")))
            thread = f"threading.Thread(target=work_{name}, args=(self.jobs{number}, {reach}), daemon=True)"
            made.setup += [f"self.jobs{number} = queue.Queue()", f"{thread}.start()"]
            made.changes += [f"self.jobs{number}.put(n)", f"self.jobs{number}.join()"]
        elif elsewhere < 0.15 and reach.startswith("self"):
            made.body.append(f"def change_{name}(self, n):\n    {value.change.format(it=reach)}")
            made.setup.append(f"self.pool{number} = concurrent.futures.ThreadPoolExecutor(1)")
            made.changes.append(f"self.pool{number}.submit(self.change_{name}, n).result()")
        else:
            made.changes.append(value.change.format(it=reach))
    if random.random() < 0.3:
        made.drawn.append(made.place(random, "drawn", random.choice(DRAWN), rebinds=False)[0])
    if random.random() < 0.15:
        made.setup.append("random.seed(3); numpy.random.seed(3)")
        made.shown += ["random.random()", "numpy.random.random()"]
    return made


def _common_for(text):
    imports, constants, *definitions = COMMON.split("\n\n")
    used = [it for it in definitions if re.search(r"(?:def|class) (\w+)", it)[1] in text]
    imports = imports if "numpy" in text else imports.replace("import numpy", "")
    return "\n".join([imports, constants, *used])


def _block(head, parts):
    return "\n".join([head, *(textwrap.indent(part, "    ") for part in parts)])
