"""Calls that are slow, hang or kill their process, in real runs."""

import signal
from collections import Counter
from random import Random

import pytest

from tests.broker_runtime.engine.recovery.chaos import status_of
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import wait_until

BRICKS = """
    import asyncio, ctypes, os, time

    def note(row):
        with open("calls", "a") as calls:
            calls.write(f"{row['n']}\\n")

    def poisoned(row: dict, hangs=(), crashes=(), killed=()):
        if row["n"] in hangs:
            sum(range(10**15))  # in C, with the GIL held and no look at signals
        if row["n"] in crashes:
            ctypes.string_at(0)
        if row["n"] in killed:
            os.kill(os.getpid(), 9)
        return row

    def stuck(row):
        note(row)
        while row["n"] == 300 and not os.path.exists("go"):
            time.sleep(0.02)
        return row

    async def slow(row):
        note(row)
        await asyncio.sleep(0.3 if row["n"] % 50 == 7 else 0.05)
        return row

    def fan(_):
        yield from ({"n": n} for n in range(200))

    def dies_once(row):
        note(row)
        while row["n"] == 180 and not os.path.exists("go"):
            time.sleep(0.02)
        return row

    def same(row):
        return row
"""


def flow(project, count, *steps, live=False, **keys):
    project.write("bricks.py", BRICKS)
    project.write("rows.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(count)))
    components = {"rows": {"broker": "jsonl", "path": "rows.jsonl"}}
    components |= {step: {"brick": f"bricks.py:{step}"} for step in steps}
    components[steps[-1]] |= keys
    components["out"] = {"sink": "jsonl", "path": "out.jsonl"}
    connections = [" -> ".join(components)]
    if live:
        project.write("idle.py", "import time\ndef process(adapter):\n while not adapter.terminated: time.sleep(0.1)")
        components["idle"] = {"brick": "idle.py", "live": True}
        connections.append("idle -> out")
    project.solution(components, connections)


def numbers(project):
    return [row["n"] for row in project.jsonl("out.jsonl")] if (project.root / "out.jsonl").exists() else []


def calls(project):
    file = project.root / "calls"
    return Counter(map(int, file.read_text().split())) if file.exists() else Counter()


def checkpoints(project):
    return (status_of(project) or {}).get("checkpoints", 0)


def check_poison(project, hangs, crashes):
    causes = {letter["payload"]["n"]: letter["cause"] for letter in project.jsonl("dead-letters/poisoned.jsonl")}
    assert numbers(project) == [n for n in range(1000) if n not in (*hangs, *crashes)]
    assert causes.keys() == {*hangs, *crashes}
    assert all('took longer than its "timeout" of 1 s' in causes[n] for n in hangs)
    assert all(causes[n] == "It killed its process: Segmentation fault." for n in crashes)


def test_packets_that_hang_in_c_or_segfault_are_set_aside(project):
    options = {"hangs": [100, 500, 501], "crashes": [0, 250, 999]}
    flow(project, 1000, "poisoned", timeout="1s", options=options)
    project.compose("run", "solution.json", expect=3)
    check_poison(project, **options)


@pytest.mark.parametrize("keys", [{}, {"in_flight": 8}])
def test_the_neighbours_of_a_packet_that_gets_its_process_killed_are_not_blamed(project, keys):
    flow(project, 1000, "poisoned", options={"killed": [700]}, **keys)
    project.compose("run", "solution.json", expect=3)
    [letter] = project.jsonl("dead-letters/poisoned.jsonl")
    assert (letter["payload"], "out-of-memory killer" in letter["cause"]) == ({"n": 700}, True)
    assert numbers(project) == [n for n in range(1000) if n != 700]


def test_a_brick_that_dies_on_everything_fails_the_run(project):
    flow(project, 50, "poisoned", options={"crashes": list(range(50))})
    said = "poisoned: dies on everything: on each of its first 3 packets. Of the last: It killed its process: Segm"
    assert said in project.compose("run", "solution.json", expect=1).stderr


def test_a_brick_that_dies_outside_its_calls_fails_the_run(project):
    flow(project, 1, "same")
    project.write("bricks.py", "import os\nclass same:\n def process(self, row): pass\n def finish(self): os._exit(9)")
    assert "same died 5 times" in project.compose("run", "solution.json", expect=1).stderr


def test_neither_checkpoints_nor_a_stop_wait_for_a_call_that_has_turned_slow(project):
    flow(project, 5000, "stuck", live=True)
    with running(project) as run:
        wait_until(lambda: numbers(project) == list(range(300)))
        run.send_signal(signal.SIGINT)
        assert run.wait(20) == 0
    project.write("go", "")
    # Other replicas now share what was handed in.
    flow(project, 5000, "stuck", live=True, replicas=2)
    with running(project):
        wait_until(lambda: len(numbers(project)) >= 5000)
    assert sorted(numbers(project)) == list(range(5000))
    assert calls(project) == Counter([*range(5000), 300])


def test_the_rest_is_published_beside_a_slow_call_where_order_allows(project):
    flow(project, 2000, "stuck", live=True, in_flight=4, ordered=False)
    with running(project):
        wait_until(lambda: len(numbers(project)) == 1999)
        project.write("go", "")
        wait_until(lambda: len(numbers(project)) == 2000)
    assert numbers(project)[-1] == 300


def test_a_fan_out_from_one_packet_resumes_part_way(project):
    flow(project, 1, "fan", "dies_once")
    with running(project) as run:
        wait_until(lambda: calls(project)[180])
        before = checkpoints(project)
        wait_until(lambda: status_of(project)["members"]["dies_once"]["beat"]["counts"]["received"] == 180)
        wait_until(lambda: checkpoints(project) > before or before)
        kill(run, "dies_once")
        project.write("go", "")
        assert run.wait(120) == 0
    assert numbers(project) == list(range(200))
    assert calls(project)[0] == 1


def test_kills_among_concurrent_calls_change_neither_the_results_nor_their_order(project):
    flow(project, 3000, "same", "slow", in_flight=40)
    random = Random(1)
    with running(project) as run:
        for victim in ("slow", "connector", "same"):
            target = len(calls(project)) + random.randrange(400, 800)
            wait_until(lambda target=target: len(calls(project)) >= target)
            kill(run, victim)
        assert run.wait(200) == 0
    assert numbers(project) == list(range(3000))


def test_large_packets_fill_their_batches(project):
    code = """
        import numpy

        def images():
            for n in range(200):
                yield {"image": numpy.full((224, 224, 3), n, "float32")}

        def process_batch(batch: list[dict]):
            return [{"n": len(batch)}]
    """
    project.write("model.py", code)
    needs = {"requirements": ["numpy"]}
    components = {
        "images": {"brick": "model.py:images", **needs},
        "model": {"brick": "model.py", "batch_size": 64, **needs},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["images -> model -> out"])
    project.compose("run", "solution.json")
    assert numbers(project) == [64, 64, 64, 8]
