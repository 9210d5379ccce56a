"""State through real runs, with kills, stops and edits."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.broker_runtime.engine.recovery.local import running
from tests.broker_runtime.engine.state.lives import PRELUDE, brick
from tests.broker_runtime.engine.state.programs import program
from tests.support import wait_until

ROWS = 80
PACE = """
import glob, json, os, time
TRANSIENT = ["first"]
first = None

def process(row, crashes=1):
    '''Is slow until two more checkpoints are taken, and then dies.'''
    global first
    if (done := len(glob.glob("crashed.*"))) < crashes:
        taken = json.load(open(".composer/solution.json/state/status.json"))["checkpoints"]
        first = taken if first is None else first
        time.sleep(0.2)
        if taken > first + 1 or row["n"] == 30 * (done + 1):
            open(f"crashed.{done}", "w").close()
            os.kill(os.getpid(), 9)
    return row["n"]
"""
POOL = """
def call(self, n):
    time.sleep(0.3)
    self.adapter.emit_new_packet(n)
"""
CHILDREN = """
def finish(self):
    return len(open(f"/proc/self/task/{os.getpid()}/children").read().split())
"""
BRICKS = {
    "hashes": "def process(n, a=set()):\n    if (h := hash(f'n {n % 5}')) not in a:\n        return a.add(h) or n",
    "drawn": brick("self.id = uuid.uuid4().hex", "return self.id"),
    "pool": brick(
        "from concurrent.futures import ThreadPoolExecutor; self.pool = ThreadPoolExecutor(99)",
        "self.pool.submit(self.call, n)",
        more=POOL,
    ),
    "workers": brick(
        "import multiprocessing; self.pool, self.log = multiprocessing.Pool(2), open('audit.log', 'a')",
        "print(n, file=self.log)",
        more=CHILDREN,
    ),
}


def fan_out(project, bricks, crashes, **keys):
    project.write("rows.csv", "n\n" + "".join(f"{n}\n" for n in range(1, ROWS + 1)))
    project.write("pace.py", PACE)
    components = {
        "rows": {"broker": "csv", "path": "rows.csv"},
        "pace": {"brick": "pace.py", "options": {"crashes": crashes}},
    }
    connections = ["rows -> pace"]
    for name, file in bricks.items():
        components |= {name: {"brick": file, **keys}, f"{name}-out": {"sink": "jsonl", "path": f"{name}.jsonl"}}
        connections.append(f"pace -> {name} -> {name}-out")
    project.solution(components, connections)


def written(project, bricks):
    return {name: project.write(f"{name}_brick.py", PRELUDE + code).name for name, code in bricks.items()}


def test_two_crashes_change_no_result_and_leave_no_worker(project):
    fan_out(project, written(project, BRICKS), crashes=2)
    project.compose("run", "solution.json")
    assert len(list(project.root.glob("crashed.*"))) == 2
    assert project.jsonl("hashes.jsonl") == [1, 2, 3, 4, 5]
    assert len(set(ids := project.jsonl("drawn.jsonl"))) == 1 and len(ids) == ROWS
    assert sorted(project.jsonl("pool.jsonl")) == list(range(1, ROWS + 1))
    assert project.jsonl("workers.jsonl") == [2]
    assert set(map(int, (project.root / "audit.log").read_text().split())) == set(range(1, ROWS + 1))


def test_generated_programs_give_the_same_with_a_crash_as_without(project):
    made = [it for it in map(program, range(20)) if it.picklable and "numpy" not in it.files()["common"]][:2]
    for number, one in enumerate(made):
        for module, text in one.files().items():
            project.write(f"p{number}/{module}.py", text)
    results = []
    for crashes in (0, 1):
        fan_out(project, {f"p{number}": f"p{number}/own.py" for number in range(len(made))}, crashes)
        project.compose("run", "solution.json")
        results.append([[row["state"] for row in project.jsonl(f"p{number}.jsonl")] for number in range(len(made))])
    assert results[0] == results[1] and [len(rows) for rows in results[0]] == [ROWS] * 2


def test_a_finite_run_with_a_database_in_memory_says_so_once_and_starts_over(project):
    code = brick(
        "import duckdb; self.db = duckdb.connect(); self.db.execute('create table t(n int)')",
        "self.db.execute(f'insert into t values ({n})')",
        more="def finish(self): return self.db.execute('select count(*) from t').fetchone()[0]",
    )
    fan_out(project, written(project, {"count": code}), crashes=1, requirements=["duckdb"])
    log = project.compose("run", "solution.json").stderr
    assert project.jsonl("count.jsonl") == [ROWS]
    assert log.count("self.db cannot be saved (it is a database in memory") == 1 and "TRANSIENT" in log


def test_the_workers_of_a_brick_that_was_killed_are_ended(project):
    process = """
        if not os.path.exists("workers"):
            open("workers", "w").write(" ".join(str(it.pid) for it in multiprocessing.active_children()))
            os.kill(os.getpid(), 9)
    """
    alive = "def finish(self):\n    return [it for it in open('workers').read().split() if is_alive(it)]"
    module = """
        import multiprocessing, pathlib
        def is_alive(pid):
            status = pathlib.Path(f"/proc/{pid}/stat")
            return status.exists() and status.read_text().split()[2] != "Z"
    """
    setup = "multiprocessing.Process(target=time.sleep, args=[600], daemon=True).start()"
    fan_out(project, written(project, {"left": brick(setup, process, module, alive)}), crashes=0)
    project.compose("run", "solution.json")
    assert project.jsonl("left.jsonl") == [[]] and (project.root / "workers").read_text()


def test_a_retry_counts_once_also_where_the_state_is_too_large_to_copy_unasked(project):
    process = """
        self.seen[n] = self.seen.get(n, "") + "x" * 1_000_000 * (n < 9)
        self.total += 1
        if n == 40 and not os.path.exists("failed"):
            open("failed", "w").close()
            raise OSError
        return self.total
    """
    bricks = written(project, {"total": brick("self.seen, self.total = {}, 0", process)})
    fan_out(project, bricks, crashes=0, on_error={"retries": 1, "backoff": 0.01})
    project.compose("run", "solution.json")
    assert project.jsonl("total.jsonl") == list(range(1, ROWS + 1))


ALARM = """
class Client:
    def __init__(self, token, limit):
        self.token, self.limit, self.calls = token, limit, 0

class Brick:
    OPTIONS = ["token", "limit"]
    def setup(self):
        self.client = Client(self.options["token"], self.options["limit"])
    def process(self, row):
        self.client.calls += 1
        return [row["id"], self.client.calls, self.client.limit, self.client.token[:3]]
"""
TOTAL = "total = 0\ndef process(row):\n    global total\n    total += 1\n    return [*row, total]\n"


class Stream:
    """An endless run that is given one more row at each start."""

    def __init__(self, project):
        self.project, self.rows = project, 0
        project.write("alarm.py", ALARM)
        project.write("sums.py", TOTAL)

    def prepare(self, limit):
        components = {
            "rows": {"broker": "sql", "url": "sqlite:///in/rows.db", "table": "t", "key": "id", "poll": "100ms"},
            "alarm": {"brick": "alarm.py", "options": {"token": "${API_TOKEN}", "limit": limit}},
            "sums": {"brick": "sums.py"},
            "out": {"sink": "jsonl", "path": "out.jsonl"},
        }
        self.project.solution(components, ["rows -> alarm -> sums -> out"])
        (self.project.root / "in").mkdir(exist_ok=True)
        with closing(sqlite3.connect(self.project.root / "in/rows.db")) as database:
            database.executescript("CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (NULL)")
        self.rows += 1

    def last_row(self, *options, token):
        out = self.project.root / "out.jsonl"
        with running(self.project, *options, env={"API_TOKEN": token}) as run:
            wait_until(lambda: run.poll() is not None or (out.exists() and out.read_text().count("\n") == self.rows))
            run.terminate()
            assert run.wait(120) == 0
        return json.loads(out.read_text().splitlines()[-1])


@pytest.mark.timeout(500)
def test_an_endless_run_takes_new_options_refuses_a_rename_and_forgets_one_component(project):
    stream = Stream(project)
    stream.prepare(limit=25)
    assert stream.last_row(token="old-s3cr3t") == [1, 1, 25, "old", 1]
    stored = [file for file in (project.root / ".composer").rglob("*") if file.is_file()]
    assert not [file for file in stored if b"s3cr3t" in file.read_bytes()]

    project.write("sums.py", TOTAL.replace("total", "count"))
    stream.prepare(limit=99)
    refused = project.compose("run", "solution.json", env={"API_TOKEN": "new-s3cr3t"}, expect=1)
    assert "no place for sums.total" in refused.stderr and len(project.jsonl("out.jsonl")) == 1
    assert stream.last_row("--forget", "sums", token="new-s3cr3t") == [2, 2, 99, "new", 1]
