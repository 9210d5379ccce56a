import json
import sqlite3
import zlib
from contextlib import chdir, closing

import pytest

from broker_runtime.errors import RunError
from composer.errors import UsageError
from composer.testing import run_brick
from tests.conftest import INPUTS

PAID = """
    from broker_runtime import BrickBase

    class Brick(BrickBase):
        OPTIONS = {"factor": 2}
        PORTS = ["odd"]

        def setup(self):
            print("setup")

        def process(self, n):
            print("call", n)
            if n < 0:
                raise ValueError("negative")
            if n % 2:
                self.adapter.emit_new_packet(n, "odd")
            yield from range(0, n * self.options["factor"], n or 1)
"""
BATCHED = """
    ALIGNED = True

    def process_batch(numbers: list[int]):
        print("call", *numbers)
        return [ValueError("negative") if n < 0 else n * 2 or None for n in numbers]
"""
KEPT = "def process(n, note): return {'n': n, 'note': note}"
COUNTING = """
    seen = []

    def remember(n, where):
        where.append(n)

    def process(n):
        remember(n, seen)
        return len(seen)
"""


def test_a_hit_gives_all_that_the_call_gave_and_needs_no_setup(project, capsys):
    def run(packets, **options):
        result = run_brick(project.write("paid.py", PAID), packets, options, cache=project.root / "cache")
        return dict(result.ports), result.cached, capsys.readouterr().out.splitlines()

    ports = {"A": [0, 3, 0, 3], "odd": [3, 3]}
    assert run([3, 0, -1, 3]) == (ports, 1, ["setup", "call 3", "call 0", "call -1"])
    assert run([3, 0, 3]) == (ports, 3, [])
    assert run([3, -1, 3]) == (ports, 2, ["setup", "call -1"])
    assert run([3], factor=1) == ({"A": [0], "odd": [3]}, 0, ["setup", "call 3"])


def test_a_batch_holds_only_the_misses(project, capsys):
    brick, cache = project.write("batched.py", BATCHED), project.root / "cache"
    assert run_brick(brick, [1, -1, 0, 3], cache=cache).packets == [2, 6]
    assert run_brick(brick, [0, 1, 2, -1, 3, 4], cache=cache).packets == [2, 4, 6, 8]
    assert capsys.readouterr().out.splitlines() == ["call 1 -1 0 3", "call 2 -1 4"]


def test_a_brick_with_state_is_refused_then_and_later(project):
    for _ in range(2):
        with pytest.raises(RunError, match=r"keeps state \(counting.seen\)"):
            run_brick(project.write("counting.py", COUNTING), [5], cache=project.root / "cache")


def test_a_brick_whose_thread_emits_is_refused_as_a_hit_would_lack_those_packets(project):
    code = """
        from threading import Thread

        def process(n, adapter):
            thread = Thread(target=adapter.emit_new_packet, args=(n,))
            thread.start()
            thread.join()
    """
    for _ in range(2):
        with pytest.raises(RunError, match="emits from `setup` or from a thread of its own"):
            run_brick(project.write("loose.py", code), [5], cache=project.root / "cache")


def test_what_the_first_format_holds_is_still_found(project):
    """A change to how code, options or packets are digested would make users pay for every result again."""
    (project.root / "cache").mkdir()
    with closing(sqlite3.connect(project.root / "cache/results.sqlite")) as database:
        database.executescript((INPUTS / "results-1.sql").read_text())
    packets = [3, 1 << 70]
    with chdir(project.root):
        result = run_brick(project.write("kept.py", KEPT), packets, {"note": "xxx"}, cache="cache")
    assert (result.cached, result.packets) == (2, [{"n": n, "note": "xxx"} for n in packets])


def test_a_function_whose_text_does_not_say_all_is_refused(tmp_path):
    with pytest.raises(UsageError, match="at the top of a module"):
        run_brick(lambda n: n, [1], cache=tmp_path)


def test_a_run_with_state_in_a_cached_brick_publishes_nothing(project):
    project.write("counting.py", COUNTING)
    project.write("rows.csv", "n\n1\n2\n")
    components = {
        "rows": {"broker": "csv", "path": "rows.csv"},
        "count": {"brick": "counting.py", "cache": True},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["rows -> count -> out"])
    assert "count: keeps state (counting.seen)" in project.compose("run", "solution.json", expect=1).stderr
    assert not (project.root / "out.jsonl").exists()


def test_a_port_that_is_connected_later_gets_what_was_kept_for_it(project):
    project.write("rows.csv", "n\n3\n")
    project.write("paid.py", PAID.replace("process(self, n)", "process(self, n: int)"))
    components = {
        "rows": {"broker": "csv", "path": "rows.csv"},
        "paid": {"brick": "paid.py", "cache": True},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["rows -> paid -> out"])
    project.compose("run", "solution.json")
    assert project.jsonl("out.jsonl") == [0, 3]
    project.solution(components, ["rows -> paid", "paid.odd -> out"])
    assert "paid took 1 of 1 packets from its cache." in project.compose("run", "solution.json").stderr
    assert project.jsonl("out.jsonl") == [3]


SUMMING = """
    import zlib
    from dataclasses import dataclass
    from pathlib import Path

    @dataclass
    class Whole:
        name: str
        content: bytes

        def __post_init__(self):
            assert self.content.startswith(b"file"), "no such file"

    @dataclass
    class Named:
        name: str
        path: Path

    def by_content(file: Whole):
        print("summing", file.name)
        return {"name": file.name, "crc": zlib.crc32(file.content)}

    def by_path(file: Named):
        return by_content(Whole(file.name, file.path.read_bytes()))
"""


def sums_solution(project, brick):
    project.write("summing.py", SUMMING)
    components = {
        "files": {"broker": "bytes", "path": "in"},
        "sum": {"brick": f"summing.py:{brick}", "cache": True},
        "table": {"sink": "sql", "url": "sqlite:///out/sums.db", "table": "sums", "mode": "sync", "key": ["name"]},
    }
    project.solution(components, ["files -> sum -> table"])


def summed(project, expect=0, **options):
    log = project.compose("run", "solution.json", expect=expect, **options)
    return [line.split()[-1] for line in (log.stdout + log.stderr).splitlines() if "| summing" in line]


@pytest.mark.parametrize(("brick", "largest"), [("by_content", 1 << 20), ("by_path", 33 << 20)])
def test_a_rerun_costs_what_changed(project, brick, largest):
    sizes = {"deleted": 200_000, "edited": 200_000, "same": largest, "small": 1, "touched": 200_000}
    files = {name: project.write(f"in/{name}", b"file" + name[0].encode() * size) for name, size in sizes.items()}
    sums_solution(project, brick)
    assert summed(project) == list(sizes)

    files.pop("deleted").unlink()
    files["edited"].write_bytes(b"file" + bytes(200_000))
    files["touched"].touch()
    files["added"] = project.write("in/added", b"file")
    assert summed(project) == ["added", "edited"]
    with closing(sqlite3.connect(project.root / "out/sums.db")) as database:
        rows = dict(database.execute("SELECT name, crc FROM sums"))
    assert rows == {name: zlib.crc32(file.read_bytes()) for name, file in files.items()}
    status = json.loads(project.compose("status", "solution.json", "--json").stdout)
    assert status["members"]["sum"]["beat"]["counts"]["cached"] == 3


def test_an_unchanged_large_file_is_not_opened_and_a_bad_one_is_set_aside_whole(project):
    project.write("in/good", b"file" + bytes(200_000))
    project.write("in/bad", bytes(200_000))
    sums_solution(project, "by_content")
    assert summed(project, expect=3) == ["good"]
    [letter] = project.jsonl("dead-letters/sum.jsonl")
    assert letter["payload"]["content"] == {"bytes": 200_000} and "no such file" in letter["cause"]

    hook = """
        import sys
        sys.addaudithook(lambda event, given: event == "open" and "/in/" in str(given[0]) and print("opened", given[0]))
    """
    spying = {"PYTHONPATH": str(project.write("spy/sitecustomize.py", hook).parent)}
    log = project.compose("run", "solution.json", expect=3, env=spying)
    assert "/in/bad" in log.stdout + log.stderr and "/in/good" not in log.stdout + log.stderr
