"""Runs that take only new files, and brokers that watch a folder."""

import os
import re
import signal
import sys
import threading
import zipfile
from contextlib import closing

import pytest

from broker_runtime.builtin.brokers.csv import CsvBroker
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.errors import RunError
from composer.testing.conformance import BrokerConformance
from tests.broker_runtime.builtin.files.reading import assert_resumes, broker, chunks, contents
from tests.broker_runtime.builtin.sinks.support import take
from tests.support import wait_until


class Nights:
    """Each call is a finished run, which goes on from the last."""

    def __init__(self, kind, path, **settings):
        self.kind, self.settings = kind, {"path": path, "incremental": True, "settle": 0, **settings}
        self.position = None

    def __call__(self, **settings):
        read = chunks(self.kind, position=self.position, **self.settings | settings)
        self.position = decode(encode(read[-1].position))
        return [row["n"] for row in contents(read)[0]]


@pytest.fixture
def put(project):
    (project.root / "in").mkdir()
    return lambda name, *numbers: project.write(f"in/{name}", "n\n" + "".join(f"{n}\n" for n in numbers))


@pytest.fixture
def night(project, put):
    return Nights("csv", project.root / "in")


class TestPolling(BrokerConformance):
    plugin = CsvBroker

    def source(self, rows):
        quoted = (row["name"].replace('"', '""') for row in rows)
        lines = (f'{row["id"]},"{name}"\n' for row, name in zip(rows, quoted, strict=True))
        (self.folder / "a.csv").write_text("id,name\n" + "".join(lines))
        return {"path": str(self.folder), "poll": 0.05, "settle": 0}


def test_each_file_is_taken_once_whatever_its_name_and_age(night, put):
    assert night() == []
    put("m.csv", 1), put("n.csv", 2)
    assert night() == [1, 2]
    os.utime(put("a/early.csv", 3), (0, 0))
    assert (night(), night()) == ([3], [])


def test_a_run_resumes_at_each_chunk(night, put):
    put("a.csv", 0)
    night()
    put("b.csv", *range(40_000)), put("c.csv", 1), put("d.csv", 2)
    whole = chunks("csv", position=night.position, **night.settings)
    for done, chunk in enumerate(whole, 1):
        assert contents(chunks("csv", position=chunk.position, **night.settings)) == contents(whole[done:])
    assert len(contents(whole)[0]) == 40_002


@pytest.mark.parametrize(("changed", "then"), [("take", [1, 22]), ("skip", [])])
def test_a_file_that_changes_after_it_was_taken(night, put, caplog, changed, then):
    put("a.csv", 1)
    night()
    put("a.csv", 1, 22)
    with pytest.raises(RunError, match=r'a\.csv changed after being taken\. Set "changed"'):
        night()
    assert night(changed=changed) == then and "a.csv changed" in caplog.text
    assert night() == []


def test_a_file_that_was_away_is_not_taken_again_but_a_new_one_of_its_name_is(project, night, put):
    file = put("a.csv", 1)
    night()
    file.rename(project.root / "away")
    assert night() == []
    (project.root / "away").rename(file)
    assert night() == []
    file.unlink()
    night()
    put("a.csv", 22)
    assert night() == [22]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a file is open for writing")
def test_a_file_is_left_for_as_long_as_its_writer_has_it_open(project, night, put, caplog):
    put("b.csv", 2)
    with (project.root / "in/a.csv").open("w") as file:
        file.write("n\n1")
        file.flush()
        assert night() == [2] and "left for the next run: a.csv" in caplog.text
        file.write("00\n")
    assert night() == [100]


def test_a_run_waits_once_for_a_young_file_and_leaves_one_that_still_grows(project, night, put):
    put("done.csv", 1)
    growing, empty = put("growing.csv", 2), project.write("in/empty.csv", "")
    with closing(broker("csv", **night.settings | {"settle": 0.3})) as opened:
        wait = opened.context.stopping.wait
        opened.context.stopping.wait = lambda seconds: wait(seconds) or growing.write_text("n\n2\n3\n")
        read = list(opened.read(None))
    assert contents(read)[0] == [{"n": 1}]
    empty.write_text("n\n4\n")
    night.position = read[-1].position
    assert night() == [4, 2, 3]


def test_a_file_that_changes_before_its_turn_is_merely_not_ready(night, put):
    put("a.csv", *range(40_000)), put("b.csv", 1)
    reading = broker("csv", **night.settings).read(None)
    read = [next(chunk for chunk in reading if chunk.packets)]
    put("b.csv", 1, 2)
    assert [row["n"] for row in contents([*read, *reading])[0]] == [*range(40_000), 1, 2]


def test_only_the_new_members_of_archives(project):
    night = Nights("zip", project.root / "*.zip")
    assert night() == []
    for number in 1, 2:
        with zipfile.ZipFile(project.root / "a.zip", "a") as archive:
            archive.writestr(f"{number}.csv", f"n\n{number}\n")
        assert night() == [number]


def test_only_the_new_objects_of_a_bucket(bucket):
    night = Nights("csv", **bucket.at("in"), settle=60)
    assert night() == []
    for number in 2, 1:
        bucket.store.pipe(f"{bucket.key}/in/{number}.csv", b"n\n%d\n" % number)
        assert night() == [number]


def test_a_watched_folder_gives_a_file_once_it_is_whole(project, put):
    with closing(broker("bytes", project.root / "in", poll=0.02, settle=0.1)) as watching:
        reading = watching.read(None)
        unfinished = project.write("in/a.png.part", b"1")
        project.write("in/b.png", b"2")
        assert take(reading, 1)[0] == [{"name": "b.png", "content": b"2", "size": 1}]
        threading.Timer(0.1, unfinished.rename, [unfinished.with_suffix("")]).start()
        assert take(reading, 1)[0] == [{"name": "a.png", "content": b"1", "size": 1}]


def test_small_files_give_what_they_give_one_by_one(project):
    texts = ["n,x\n1,1.5\n", "n,x\r\n2,2\r\n", "n,x\n3,", 'n,x\n4,"open\n', "n,x\n5,7\n6\n", "x,n\n1.25,7\n"]
    for first in range(len(texts)):
        folder = project.root / f"in{first}"
        files = [
            project.write(f"{folder.name}/{n:02}.csv", text.encode()) for n, text in enumerate(texts[: first + 1] * 2)
        ]
        alone = [chunk for file in files for chunk in chunks("csv", file)]
        rows, rejected = contents(assert_resumes("csv", folder))
        assert [row["n"] for row in rows] == [row["n"] for row in contents(alone)[0]]
        assert rejected == contents(alone)[1]


def test_one_small_files_notation_does_not_rub_off_on_another(project):
    project.write("in/a.csv", "n;x\n1;1,5\n")
    project.write("in/b.csv", "n;x\n2;1.25\n")
    assert contents(chunks("csv", project.root / "in"))[0] == [{"n": 1, "x": 1.5}, {"n": 2, "x": 1.25}]


def nightly(project, sink=None, **source):
    source = {"broker": "csv", "path": "in/*.csv", "incremental": True, "settle": 0} | source
    sink = {"sink": "jsonl", "path": "out.jsonl"} | ({"mode": "append"} if sink is None else sink)
    project.solution({"rows": source, "out": sink}, ["rows -> out"])


def test_nightly_runs_add_only_what_is_new_until_a_fresh_start(project, put):
    nightly(project)
    project.compose("run", "solution.json")
    put("b.csv", 1, 2, '"3')
    project.compose("run", "solution.json", expect=3)
    put("a.csv", 5)
    assert re.search(r"rows +0 +1 +0\nout +1 +0 +0\n", project.compose("run", "solution.json").stderr)
    assert [row["n"] for row in project.jsonl("out.jsonl")] == [1, 2, 5]
    assert [letter["payload"] for letter in project.jsonl("dead-letters/rows.jsonl")] == ['"3']
    (project.root / "out.jsonl").unlink()
    project.compose("run", "solution.json", "--fresh", expect=3)
    assert [row["n"] for row in project.jsonl("out.jsonl")] == [5, 1, 2]


@pytest.mark.parametrize("sink", [{}, {"sink": "bytes", "path": "out", "mode": "sync"}], ids=["replace", "sync"])
def test_a_sink_that_would_erase_the_last_night_is_refused(project, put, sink):
    nightly(project, sink)
    assert "each run would erase the last" in project.compose("validate", "solution.json", expect=2).stderr


TOTALS = """
    from broker_runtime import KeyedState

    SUMS = KeyedState(default=int)

    def process(row):
        SUMS["all"] += row["n"]
        return {"n": SUMS["all"]}
"""


@pytest.mark.parametrize(
    "brick",
    [{"brick": "totals.py"}, {"brick": "tumbling-window", "options": {"size": "1h", "aggregates": {"n": "sum(n)"}}}],
    ids=["own", "window"],
)
def test_state_that_the_next_night_would_lack_is_refused_until_that_is_meant(project, brick):
    project.write("totals.py", TOTALS)
    project.write("in/a.csv", "at,n\n2026-03-02T09:10,1\n2026-03-02T09:20,2\n")
    project.write("names.csv", "n,name\n1,one\n2,two\n")
    components = {
        "rows": {"broker": "csv", "path": "in", "incremental": True, "settle": 0, "event_time": "at"},
        "names": {"broker": "csv", "path": "names.csv"},
        "named": {"brick": "join", "options": {"key": "n"}},
        "out": {"sink": "jsonl", "path": "out.jsonl", "mode": "append"},
    }
    ways = ["rows -> named.left", {"from": "names", "to": "named.right", "first": True}, "named -> total -> out"]
    project.solution(components | {"total": brick}, ways)
    assert 'give total "per_run": true' in project.compose("run", "solution.json", expect=1).stderr
    assert not (project.root / "out.jsonl").exists()
    project.solution(components | {"total": brick | {"per_run": True}}, ways)
    project.compose("run", "solution.json")
    assert project.jsonl("out.jsonl")[-1]["n"] == 3


def test_a_watching_run_holds_rows_for_their_age_and_goes_on_after_a_stop(project, put):
    import pyarrow.parquet as pq

    def published():
        return sorted(n for file in project.root.glob("lake/*.parquet") for n in pq.read_table(file)["n"].to_pylist())

    nightly(project, {"sink": "parquet", "path": "lake", "file_age": "3s"}, incremental=False, poll="50ms")
    for number in 1, 2:
        put(f"{number}.csv", number)
        with project.start("run", "solution.json") as run:
            try:
                wait_until(lambda number=number: number in published())
            finally:
                run.send_signal(signal.SIGINT)
                log = run.communicate()[1]
        assert run.returncode == 0, log
    assert published() == [1, 2]
