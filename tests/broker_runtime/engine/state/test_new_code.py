"""An endless run starts again with other options, secrets or code."""

import base64

import pytest

from broker_runtime.errors import RunError
from tests.broker_runtime.engine.state.lives import brick

CLIENT = """
class Client:
    def __init__(self, token, limit):
        self.token, self.limit, self.calls = token, limit, 0
"""
OLD, NEW = "old-s3cr3t v/alue", "a-new-and-longer-s3cr3t"


def given(token, limit=0):
    return {"options": {"token": token, "limit": limit}, "secrets": [("TOKEN", token)]}


@pytest.mark.parametrize(
    ("setup", "process"),
    [
        ("self.it = Client(token, limit)", "self.it.calls += 1; return list(vars(self.it).values())"),
        ("self.it = {'t': token, 'l': limit, 'n': 0}", "self.it['n'] += 1; return list(self.it.values())"),
        ("self.it = [token, limit, 0]", "self.it[2] += 1; return self.it"),
        (
            "self.it = {'a': [Client(token, limit)]}",
            "(c,) = self.it['a']; c.calls += 1; return [c.token, c.limit, c.calls]",
        ),
        ("a = []; self.it = lambda: a.append(0) or [token, limit, len(a)]", "return self.it()"),
        (
            "self.t, self.it = token, collections.deque(maxlen=limit)",
            "q = self.it; q.append(0); return [self.t, q.maxlen, len(q)]",
        ),
    ],
)
def test_new_options_and_secrets_apply_beside_a_counter(live, setup, process):
    code = brick(f"token, limit = self.options['token'], self.options['limit']\n{setup}", process, CLIENT)
    first = live(code, **given(OLD, 25))
    first.feed(0)
    saved = first.save()
    assert b"s3cr3t" not in saved.state
    assert live(code, saved, **given(NEW, 99)).feed(0) == [[NEW, 99, 2]]


KEEPS_THE_SECRET = brick(
    "pass",
    """
    if n == 0:
        token = self.options["token"]
        self.kept = {token: [f"Bearer {token}!" * 30, quote_plus(token), dumps(token), b64encode(token.encode())]}
        self.filler = list(range(100_000))
    return [self.kept, sum(self.filler)]
    """,
    "from base64 import b64encode; from json import dumps; from urllib.parse import quote_plus",
)


@pytest.mark.parametrize("later", [OLD, OLD.upper(), NEW])
def test_a_secret_that_a_call_has_kept_is_not_saved_and_comes_back_as_it_is_now(live, later):
    first = live(KEEPS_THE_SECRET, **given(OLD))
    first.feed(0)
    saved = first.save()
    assert b"s3cr3t" not in saved.state and base64.b64encode(OLD.encode()) not in saved.state
    assert live(KEEPS_THE_SECRET, saved, **given(later)).feed(1) == live(KEEPS_THE_SECRET, **given(later)).feed(0)


def test_data_that_equals_a_secret_stays_exact_and_never_becomes_another(live):
    code = brick("self.users = []", "self.users.append(n); return self.users")
    first = live(code, **given("admin"))
    first.feed("admin")
    assert live(code, first.save(), **given("admin")).feed("ann") == [["admin", "ann"]]
    with pytest.raises(RunError, match=r"holds the value of \$\{TOKEN\}, which has changed.*--forget"):
        live(code, first.save(), **given("other"))


def visits(kind, name="SEEN", count="hits", more="", result="None"):
    return f"""{kind}\n{name} = {{}}\n{more}
def process(user):
    visit = {name}.setdefault(user, Visit())
    visit.{count} += 1
    return [visit.{count}, {result}]
"""


DATACLASS = "@dataclass\nclass Visit:\n    hits: int = 0\n"
FROM_INIT = "class Visit:\n    def __init__(self, most=3):\n        self.hits = 0\n"
PYDANTIC = "import pydantic\nclass Visit(pydantic.BaseModel):\n    hits: int = 0\n"
ATTRS = "import attrs\n@attrs.define\nclass Visit:\n    hits: int = 0\n"
SLOTS = DATACLASS.replace("@dataclass", "@dataclass(slots=True)")


def saved_by(live, code):
    life = live(code)
    life.feed("ann", "bob")
    return life.save()


@pytest.mark.parametrize(
    ("kind", "added"),
    [
        (DATACLASS, "    ids: list = field(default_factory=list)"),
        (SLOTS, "    ids: list = field(default_factory=list)"),
        (FROM_INIT, "        self.ids = [0] * (most - 3)"),
        (PYDANTIC, "    ids: list = []"),
        (ATTRS, "    ids: list = attrs.Factory(list)"),
    ],
)
def test_an_added_field_gets_its_default(live, kind, added):
    later = visits(kind + added, result="visit.ids.append(user) or visit.ids")
    assert live(later, saved_by(live, visits(kind))).feed("ann", "bob") == [[2, ["ann"]], [2, ["bob"]]]


TOTAL = "total = 0\ndef process(n):\n    global total\n    total += 1\n    return {'total': total}\n"
COUNT = "count = 0\ndef process(n):\n    global count\n    count += 1\n    return {'total': count}\n"
GROUPS = "self.by = {name: [] for name in %r}"
NO_PLACE = {
    "own.total": (TOTAL, COUNT),
    "own.SEEN": (visits(DATACLASS), visits(DATACLASS, name="VISITS")),
    "Visit.hits": (visits(DATACLASS), visits(DATACLASS.replace("hits", "count"), count="count")),
    "self.a": (brick("self.a = 0", "self.a += 1"), brick("self.b = 0", "self.b += 1")),
    "self.late": (brick("pass", "self.late = n"), brick("pass", "self.later = n")),
    "self.it": (brick("self.it = []", "self.it.append(n)"), brick("self.it = set()", "self.it.add(n)")),
    "self.by['bob']": tuple(brick(GROUPS % names, "self.by[n].append(n)") for names in (["ann", "bob"], ["ann"])),
    "own.process:seen": ("def process(n, seen=[]): seen.append(n)", "def process(n, known=[]): known.append(n)"),
    "own.Visit is gone": (visits(DATACLASS), visits(DATACLASS).replace("Visit", "Stay")),
    "new field user of Visit": (
        visits(FROM_INIT),
        visits("class Visit:\n    def __init__(self, user):\n        self.hits, self.user = 0, user"),
    ),
}


@pytest.mark.parametrize("name", NO_PLACE)
def test_state_that_new_code_has_no_place_for_is_refused_by_name(live, name):
    before, after = NO_PLACE[name]
    with pytest.raises(RunError, match="--forget") as refusal:
        live(after, saved_by(live, before))
    assert name in str(refusal.value)


def test_fields_that_are_saved_by_position_cannot_be_reordered(live):
    code = "Pair = collections.namedtuple('Pair', %r)\nall = []\ndef process(n): all.append(Pair(a=n, b=0))"
    with pytest.raises(RunError, match="The fields of Pair were a, b"):
        live(code % "b a", saved_by(live, code % "a b"))


MIGRATED = {
    "global": (
        TOTAL,
        COUNT + "def migrate_state(saved):\n    global count\n    count = saved['total']",
        {"total": 3},
    ),
    "container": (
        visits(DATACLASS),
        visits(DATACLASS, name="VISITS", more="def migrate_state(saved): VISITS.update(saved['SEEN'])"),
        [2, None],
    ),
    "field": (
        visits(DATACLASS),
        visits(
            DATACLASS.replace("hits", "count") + "    def migrate_state(self, saved): self.count = saved['hits']",
            count="count",
        ),
        [2, None],
    ),
    "attribute": (
        brick("self.a = []", "self.a.append(n)"),
        brick("self.a = set()", "return sorted(self.a)", more="def migrate_state(self, saved): self.a = {*saved['a']}"),
        ["ann", "bob"],
    ),
}


@pytest.mark.parametrize(("before", "after", "result"), MIGRATED.values(), ids=MIGRATED)
def test_a_hook_takes_over_what_has_no_place_once(live, before, after, result):
    migrated = live(after, saved_by(live, before)).save()
    assert live(after.replace("saved[", "never["), migrated).feed("ann") == [result]


def test_what_had_not_changed_may_be_renamed_and_removed(live):
    before = brick("self.n, self.table = 0, {'a': [1]}", "self.n += helper(); return self.n", "def helper(): return 1")
    after = brick("self.other, self.n = [], 0", "self.n += 1; return self.n")
    assert live(after, saved_by(live, before)).feed(0) == [3]


def test_state_of_a_newer_format_is_refused(live):
    saved = saved_by(live, TOTAL)
    saved.state = saved.state[:-1] + b"\x09"
    with pytest.raises(RunError, match=r"has format 9.*Upgrade Composer"):
        live(TOTAL, saved)
