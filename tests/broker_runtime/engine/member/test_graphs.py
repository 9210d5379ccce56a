"""Groupings, reference data, loops, ticks and watermarks, through `compose run`."""

from collections import Counter

BRICKS = """
    import os, time
    from collections import Counter
    from broker_runtime import BrickBase

    DEADLINE = time.monotonic() + 60

    def numbers(count: int = 100):
        for n in range(count):
            yield {"n": n, "key": n % 7}

    class Stamp(BrickBase):
        def process(self, packet):
            return {**packet, "by": self.context["component"], "replica": self.context["replica"]}

    class Count(BrickBase):
        def setup(self):
            self.counts = Counter()

        def process(self, packet):
            self.counts[packet["key"]] += 1

        def finish(self):
            yield from ({"key": key, "count": count} for key, count in self.counts.items())

    class Uneven(BrickBase):
        TRANSIENT, handled = ["handled"], 0

        def process(self, packet):
            '''The second replica is busy until the first has done most of the work, which it must do in a minute.'''
            self.handled += 1
            if self.handled > 80:
                open("mostly-done", "w").close()
            while self.context["replica"] and not os.path.exists("mostly-done") and time.monotonic() < DEADLINE:
                time.sleep(0.02)
            return self.context["replica"]

    def names():
        time.sleep(0.5)
        for key in range(7):
            yield {"key": key, "name": f"key {key}"}

    class LookUp(BrickBase):
        def setup(self):
            self.names = {}

        def process(self, packet, port):
            if port == "names":
                self.names[packet["key"]] = packet["name"]
            else:
                return self.names[packet["key"]]

    def collatz(packet):
        n = packet.setdefault("at", packet["n"] + 1)
        packet["steps"] = packet.get("steps", -1) + 1
        return (packet, "done") if n == 1 else {**packet, "at": 3 * n + 1 if n % 2 else n // 2}

    def events():
        for at in (1, 5, 4, 12, 3, 20):
            yield {"at": at}
            time.sleep(0.1)

    class Diary(BrickBase):
        def process(self, packet):
            return packet

        def on_watermark(self, time):
            return {"watermark": str(time)}

        def on_tick(self):
            return "tick", "ticks"
"""


def brick(name, **keys):
    return {"brick": f"bricks.py:{name}", **keys}


def sink(name):
    return {"sink": "jsonl", "path": f"{name}.jsonl"}


def run(project, components, connections, expect=0):
    project.write("bricks.py", BRICKS)
    project.solution({**components, "out": sink("out")}, connections)
    return project.compose("run", "solution.json", expect=expect)


def test_each_grouping_picks_its_replicas(project):
    groupings = {"global": "global", "all": "all", "fields": {"fields": ["key"]}}
    components = {"numbers": brick("numbers"), **{name: brick("Stamp", replicas=2) for name in groupings}}
    connections = [{"from": "numbers", "to": name, "grouping": grouping} for name, grouping in groupings.items()]
    run(project, components, connections + [f"{name} -> out" for name in groupings])
    rows = {name: [row for row in project.jsonl("out.jsonl") if row["by"] == name] for name in groupings}
    assert [(row["n"], row["replica"]) for row in rows["global"]] == [(n, 0) for n in range(100)]
    assert sorted((row["n"], row["replica"]) for row in rows["all"]) == [(n, r) for n in range(100) for r in (0, 1)]
    assert sorted(row["n"] for row in rows["fields"]) == list(range(100))
    homes = {(row["key"], row["replica"]) for row in rows["fields"]}
    assert len(homes) == 7 and {replica for _, replica in homes} == {0, 1}


def test_shuffle_favours_the_replica_that_is_free(project):
    run(project, {"numbers": brick("numbers"), "work": brick("Uneven", replicas=2)}, ["numbers -> work -> out"])
    shares = Counter(project.jsonl("out.jsonl"))
    assert shares.total() == 100 and shares[1] < 20


def test_replicas_that_would_split_a_keys_state_are_caught(project):
    done = run(
        project, {"numbers": brick("numbers"), "count": brick("Count", replicas=2)}, ["numbers -> count -> out"], 1
    )
    assert "keeps state (self.counts)" in done.stderr
    assert not (project.root / "out.jsonl").exists()


def test_a_first_input_is_read_to_its_end_before_the_others(project):
    components = {"numbers": brick("numbers"), "names": brick("names"), "look": brick("LookUp")}
    run(project, components, ["numbers -> look -> out", {"from": "names", "to": "look.names", "first": True}])
    assert project.jsonl("out.jsonl") == [f"key {n % 7}" for n in range(100)]


def test_a_loop_ends_when_its_input_has_ended_and_it_has_drained(project):
    components = {"numbers": brick("numbers"), "step": brick("collatz"), "back": brick("Stamp", replicas=2)}
    run(project, components, ["numbers -> step -> back -> step", "step.done -> out"])
    steps = {row["n"] + 1: row["steps"] for row in project.jsonl("out.jsonl")}
    assert (len(steps), steps[1], steps[27], steps[97]) == (100, 0, 111, 118)


def test_watermarks_follow_the_packets_that_they_cover_and_late_ones_leave_by_their_port(project):
    events = brick("events", event_time="at", lateness=2)
    components = {"events": events, "diary": brick("Diary", tick="50ms"), "late": sink("late"), "ticks": sink("ticks")}
    run(project, components, ["events -> diary -> out", "events.late -> late", "diary.ticks -> ticks"])
    rows = project.jsonl("out.jsonl")
    assert [row["at"] for row in rows if "at" in row] == [1, 5, 4, 12, 20]
    for index, row in enumerate(rows):
        assert all(later["at"] >= float(row.get("watermark", "-inf")) for later in rows[index:] if "at" in later)
    assert {"watermark": "10.0"} in rows or {"watermark": "18.0"} in rows
    assert rows[-1] == {"watermark": "inf"}
    assert project.jsonl("late.jsonl") == [{"at": 3}]
    assert project.jsonl("ticks.jsonl")
