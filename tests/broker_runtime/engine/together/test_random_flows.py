"""Any flow gives the same results, dead letters and counts, however its components are grouped.

COMPOSER_TEST_FLOWS=200 is the long form.
"""

import json
import os
import shutil
from random import Random

import pytest

from tests.broker_runtime.engine.recovery.chaos import status_of

FLOWS = int(os.environ.get("COMPOSER_TEST_FLOWS", "2"))

# All bricks lie in one file, so that each would see the others' globals if it had no copy of its own.
BRICKS = """
    import asyncio, collections, dataclasses, datetime, enum
    from broker_runtime import BrickBase
    import helper

    SEEN, TRIED, REUSED, TAGS = collections.Counter(), set(), {}, []
    TRANSIENT = ["TRIED", "REUSED", "TAGS"]

    class Colour(enum.StrEnum):
        RED = "red"

    ODD = [(1, 2), Colour.RED, "\\ud800", "é" * 5000, 2**70, datetime.date(2020, 1, 2), {"a": [1]}, None, True, object]

    def source(count: int):
        for n in range(count):
            yield {"n": n, "key": f"k{n % 7}", "value": n / 4}

    def odd_source(count: int):
        for n in range(count):
            yield {"n": n, "key": f"é{n % 7}", "value": n, "odd": ODD[n % 10] if n > count - 30 else 0}

    def reusing_source(count: int):
        for n in range(count):
            REUSED.update(n=n, key="k", value=1)
            yield REUSED

    def adds(row):
        row["twice"] = row["value"] * 2
        return row

    def adds_and_raises(row):
        row["seen"] = True
        row["share"] = 1 / (row["n"] % 211)
        return row

    def overwrites_and_raises(row):
        row["value"] += 1
        return row if 1 / (row["n"] % 173 - 5) else None

    def adds_odd(row):
        row["odder"] = ODD[row["n"] // 301 % 10] if row["n"] % 301 == 0 else "plain"
        return row

    def shares_a_list(row):
        TAGS[:] = [row["n"]]
        return {**row, "tags": TAGS}

    def spoils_the_last(row):
        REUSED.get("last", {})["value"] = -1
        REUSED["last"] = row
        return row

    def drops(row):
        return row if row["n"] % 10 else None

    def rebuilds(row):
        made = {"n": row["n"], "key": row["key"].upper()}
        made["value"] = row.get("value", 0) + 1
        return made

    def emits(row, adapter):
        if row["n"] % 400 == 3:
            adapter.emit_new_packet({"n": -row["n"], "key": "extra", "value": 0})
        return row

    def doubles(row):
        yield row
        row["value"] += 1
        yield row

    def fails_once(row):
        row["tries"] = row.get("tries", 0) + 1
        if row["n"] % 250 == 1 and row["n"] not in TRIED:
            TRIED.add(row["n"])
            raise OSError("once")
        return row

    async def waits(row):
        await asyncio.sleep(0)
        return row

    @dataclasses.dataclass
    class Row:
        n: int
        key: str
        value: float

    def typed(row: Row) -> Row:
        row.value /= 2
        return row

    class Batches(BrickBase):
        def process_batch(self, rows):
            for row in rows:
                row["value"] += 1 / (row["n"] % 509 - 8)
            return rows

    class Counts(BrickBase):
        def process(self, row):
            import late

            SEEN[row["key"]] += 1
            helper.TOTAL[row["key"]] += 1
            late.TOTAL[row["key"]] += 1
            return row

        def finish(self):
            import late

            for key, count in SEEN.items():
                yield {"n": 7, "key": key, "value": count, "others": [helper.TOTAL[key], late.TOTAL[key]]}
"""
COUNTER = "import collections\nTOTAL = collections.Counter()\n"
STEPS = {
    **{name: {} for name in ["adds", "adds_and_raises", "overwrites_and_raises", "adds_odd", "shares_a_list", "drops"]},
    **{name: {} for name in ["rebuilds", "emits", "doubles", "typed", "Counts"]},
    "spoils_the_last": {},
    "fails_once": {"on_error": {"retries": 20, "backoff": "1ms"}},
    "waits": {"in_flight": 4},
    "Batches": {"batch_size": 16},
}


def random_flow(random):
    inlet = {"brick": f"bricks.py:{random.choice(['source', 'source', 'odd_source', 'reusing_source'])}"}
    start = random.choice([inlet | {"options": {"count": 3000}}] * 3 + [{"broker": "jsonl", "path": "rows.jsonl"}])
    components, connections = {"start": start}, []
    for number, step in enumerate(random.choices(list(STEPS), k=random.randint(3, 5))):
        senders = [list(components)[-1], *random.sample(list(components)[:-1], number > 1 and random.random() < 0.2)]
        replicas = 2 if random.random() < 0.2 else 1
        components[name := f"{step.lower()}-{number}"] = {
            "brick": f"bricks.py:{step}",
            "replicas": replicas,
            **STEPS[step],
        }
        grouping = {"fields": ["key"]} if step == "Counts" or random.random() < 0.2 else "shuffle"
        if step == "fails_once":  # which of two equal packets fails must not matter
            senders = senders[:1]
        connections += [{"from": sender, "to": name, "grouping": grouping} for sender in senders]
    connections.append(f"{list(components)[-1]} -> out")
    components["out"] = {"sink": "jsonl", "path": "out.jsonl"}
    names, cut = list(components), random.randrange(2, len(components) - 1)
    some = random.sample(names, len(names))
    return (
        components,
        connections,
        random.choice([[names], [names], [names[:cut], names[cut:]], [some[:cut], some[cut:]]]),
    )


def outcome(project, components, connections, groups):
    shutil.rmtree(project.root / "dead-letters", ignore_errors=True)
    project.solution(components, connections, together=groups)
    exit_status = (run := project.compose("run", "solution.json", expect=None)).returncode
    assert exit_status in (0, 3), run.stderr
    members = status_of(project)["members"].values()
    is_a_line = len(members) == len(components) == len(connections) + 1
    counts = {
        (name, way): sum(it["beat"]["counts"][way] for it in members if it["component"] == name)
        for name in components
        for way in ("received", "sent")
    }
    letters = {
        file.name: sorted(json.dumps([it["payload"], it["cause"], it.get("traceback")]) for it in project.jsonl(file))
        for file in project.root.glob("dead-letters/*.jsonl")
    }
    lines = (project.root / "out.jsonl").read_text().splitlines()
    return exit_status, counts, letters, lines if is_a_line else sorted(lines)


@pytest.fixture
def bricks(project):
    project.write("bricks.py", BRICKS)
    project.write("helper.py", COUNTER)
    project.write("late.py", COUNTER)
    project.write("rows.jsonl", "".join(f'{{"n": {n}, "key": "k{n % 5}", "value": 1.5}}\n' for n in range(3000)))
    return project


@pytest.mark.parametrize("seed", range(FLOWS))
def test_a_random_flow_is_the_same_apart_and_together(bricks, seed):
    components, connections, groups = random_flow(Random(seed))
    assert outcome(bricks, components, connections, groups) == outcome(bricks, components, connections, [])


def test_each_way_to_spoil_a_reference_is_the_same_apart_and_together(bricks):
    steps = ["adds", "adds_and_raises", "overwrites_and_raises", "fails_once", "emits", "adds_odd", "shares_a_list"]
    components = {"start": {"brick": "bricks.py:odd_source", "options": {"count": 6000}}}
    components |= {step: {"brick": f"bricks.py:{step}", **STEPS[step]} for step in steps}
    components |= {name: {"brick": "bricks.py:Counts"} for name in ("one", "other")}
    components["out"] = {"sink": "jsonl", "path": "out.jsonl"}
    chain = [" -> ".join(components)]
    together = outcome(bricks, components, chain, [list(components)])
    assert together == outcome(bricks, components, chain, [])
    assert together[2].keys() >= {f"{name}.jsonl" for name in ("start", "adds_odd", *steps[1:3])}
