
import pytest

from broker_runtime.errors import RunError
from composer.errors import UsageError
from composer.testing import run_brick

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
