"""A checkpoint covers a packet only once the brick's own threads, pools and files are done with it."""

import pytest

from broker_runtime.data.codec.packets import decode
from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.engine.step import brick_state
from tests.broker_runtime.engine.state.lives import brick

CALL = """
def call(self, n):
    time.sleep(0.03)
    self.adapter.emit_new_packet(n)

def work(self):
    while (n := self.jobs.get()) is not None:
        self.call(n)

def poll(self):
    while not self.over:
        try:
            n = self.jobs.get_nowait()
        except queue.Empty:
            time.sleep(0.01)
            continue
        self.call(n)

def teardown(self):
    self.over = True
    getattr(self, "end", str)()
"""
WORKER = "self.over, self.jobs = False, queue.%s(); threading.Thread(target=self.%s, daemon=True).start()"
ENDS = "; self.end = lambda: self.jobs.put(None)"
POOLS = "import concurrent.futures as futures, multiprocessing"
ELSEWHERE = {
    "pool": (
        "self.pool = futures.ThreadPoolExecutor(2); self.end = self.pool.shutdown",
        "self.pool.submit(self.call, n)",
    ),
    "kept futures": (
        "self.pool, self.all = futures.ThreadPoolExecutor(2), []; self.end = self.pool.shutdown",
        "self.all.append(self.pool.submit(self.call, n))",
    ),
    "thread": ("self.all = []", "self.all.append(threading.Thread(target=self.call, args=[n])); self.all[-1].start()"),
    "timer": ("pass", "threading.Timer(0.05, self.call, [n]).start()"),
    "queue": (WORKER % ("Queue", "work") + ENDS, "self.jobs.put(n)"),
    "simple queue": (WORKER % ("SimpleQueue", "work") + ENDS, "self.jobs.put(n)"),
    "polled queue": (WORKER % ("Queue", "poll"), "self.jobs.put(n)"),
    "processes": (
        "self.pool = multiprocessing.get_context('spawn').Pool(1); self.end = self.pool.terminate",
        "self.pool.apply_async(abs, [n], callback=self.call)",
    ),
}


@pytest.mark.parametrize(("setup", "process"), ELSEWHERE.values(), ids=ELSEWHERE)
def test_work_in_the_bricks_own_threads_is_done_before_a_checkpoint_and_the_end(live, setup, process):
    code = brick(setup, process, POOLS, CALL)
    first = live(code)
    sent = first.feed(1, 2, 3, 4, 5)
    saved = first.save()
    first.step.close()
    second = live(code, saved)
    assert sorted(sent + [decode(packet) for _, packet in saved.unsent]) == [1, 2, 3, 4, 5]
    assert sorted(sent + second.feed(6, 7) + second.finish()) == [1, 2, 3, 4, 5, 6, 7]
    second.step.close()


def test_tasks_that_a_call_has_started_are_done_before_a_checkpoint(live):
    code = """
        import asyncio
        async def later(n, adapter):
            await asyncio.sleep(0.03)
            adapter.emit_new_packet(n)
        async def process(n, adapter):
            asyncio.create_task(later(n, adapter))
    """
    first = live(code)
    sent = first.feed(1, 2)
    assert sent + live(code, first.save()).results() == [1, 2]


REFRESH = """
def refresh(self):
    import datetime
    while not self.over:
        with %s:
            for _ in range(200):
                self.seen["by"][len(self.seen["by"])] = datetime.datetime.now()
            self.count += 200
        time.sleep(0.001 if self.count < 100_000 else 1)
"""


@pytest.mark.parametrize("guard", ["self.lock", "open(os.devnull)"])
def test_a_busy_background_thread_neither_fails_nor_delays_a_checkpoint(live, guard):
    setup = "self.lock, self.seen, self.count, self.over = threading.Lock(), {}, 0, False"
    start = "self.seen['by'] = {}; threading.Thread(target=self.refresh, daemon=True).start()"
    code = brick(
        setup, f"if n == 0:\n    {start}\nelse:\n    return len(self.seen['by']) - self.count", "", REFRESH % guard
    )
    life = live(code)
    life.feed(0)
    checkpoints = [life.save() for _ in range(15)]
    life.step.instance.object.over = True
    if guard == "self.lock":
        assert [live(code, saved).feed(1) for saved in checkpoints[-3:]] == [[0]] * 3


def test_state_in_a_threads_locals_is_named(live):
    more = "def work(self):\n    total = 0\n    while n := self.jobs.get():\n        total += n"
    life = live(brick(WORKER % ("Queue", "work"), "self.jobs.put(n)", more=more))
    life.feed(5)
    with pytest.raises(Unsaveable, match=r"work:total cannot be saved \(it is a local of a thread"):
        life.save()
    life.feed(0)


def test_work_that_does_not_end_is_named(live, monkeypatch):
    monkeypatch.setattr(brick_state, "WORK_PATIENCE", 0.05)
    process = "threading.Thread(target=lambda: self.over.wait(), name='stuck').start()"
    life = live(brick("self.over = threading.Event()", process))
    life.feed(0)
    with pytest.raises(Unsaveable, match="the thread stuck is still at work"):
        life.save()
    life.step.instance.object.over.set()


@pytest.mark.parametrize(
    ("setup", "process"),
    [
        ("self.file = open('log', 'a')", "print(n, file=self.file)"),
        ("import csv; self.rows = csv.writer(open('log', 'a'))", "self.rows.writerow([n])"),
        ("self.files = {}", "self.files.setdefault(0, open('log', 'ab')).write(b'%d\\n' % n)"),
        ("self.cache = [open('log', 'a')]", "print(n, file=self.cache[0])"),
    ],
)
def test_the_bricks_own_files_are_flushed_at_a_checkpoint(live, tmp_path, setup, process):
    life = live(brick(setup, process, more="TRANSIENT = ['cache']"))
    life.feed(1, 2)
    life.save()
    assert (tmp_path / "log").read_text().split() == ["1", "2"]
