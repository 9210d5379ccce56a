"""Every form of brick, through `compose run`."""

import csv
from collections import Counter

from tests.containers.weather import four_years

NUMBERS = """
    def process(count: int = 10):
        for n in range(count):
            yield {"n": n}
"""
OUT = {"sink": "jsonl", "path": "out.jsonl"}


def run_through(project, code, count=10, expect=0, **keys):
    project.write("numbers_in.py", NUMBERS)
    project.write("brick.py", code)
    numbers = {"brick": "numbers_in.py", "options": {"count": count}}
    project.solution(
        {"numbers": numbers, "brick": {"brick": "brick.py", **keys}, "out": OUT}, ["numbers -> brick -> out"]
    )
    return project.compose("run", "solution.json", expect=expect)


def test_a_typed_selector_and_a_counting_class_match_a_direct_computation(project):
    project.write(
        "grade.py",
        """
        from dataclasses import dataclass

        @dataclass
        class Day:
            weather: str
            high: float

        def process(day: Day, limit: float = 25) -> Day | tuple[Day, str]:
            return (day, "hot") if day.high > limit else day
        """,
    )
    project.write(
        "count.py",
        """
        from collections import Counter
        from broker_runtime import BrickBase

        class Brick(BrickBase):
            OPTIONS = ["field"]

            def setup(self):
                self.counts = Counter()

            def process(self, packet):
                self.counts[packet[self.options["field"]]] += 1

            def finish(self):
                for key, count in self.counts.items():
                    self.adapter.emit_new_packet({"key": key, "count": count})
        """,
    )
    data = project.write("weather.csv", four_years())
    components = {
        "days": {"broker": "csv", "path": str(data), "mapping": {"high": "temp_max"}},
        "grade": {"brick": "grade.py", "options": {"limit": 30}, "replicas": 2},
        "count": {"brick": "count.py", "options": {"field": "weather"}},
        "hot": {"sink": "stdout"},
        "out": OUT,
    }
    project.solution(components, ["days -> grade -> count -> out", "grade.hot -> hot"])
    done = project.compose("run", "solution.json")
    days = list(csv.DictReader(data.read_text().splitlines()))
    mild = Counter(day["weather"] for day in days if float(day["temp_max"]) <= 30)
    assert {row["key"]: row["count"] for row in project.jsonl("out.jsonl")} == mild
    assert len(done.stdout.splitlines()) == len(days) - mild.total()


def test_order_holds_and_a_reused_object_is_sent_as_it_was(project):
    code = """
        total = {"sum": 0, "seen": []}

        def process(packet):
            total["sum"] += packet["n"]
            total["seen"] = total["seen"][-1:] + [packet["n"]]
            return total
    """
    run_through(project, code, count=20_000)
    assert [row["sum"] for row in project.jsonl("out.jsonl")] == [n * (n + 1) // 2 for n in range(20_000)]


def test_a_call_that_raises_sends_nothing_and_its_packet_is_set_aside_as_it_came(project):
    code = """
        def process(packet):
            n = packet.pop("n")
            yield {"first": n}
            if n == 3:
                raise ValueError("three")
            yield {"second": n}, ("A" if n != 5 else "tpyo")
    """
    done = run_through(project, code, count=6, expect=3)
    assert project.jsonl("out.jsonl") == [{key: n} for n in (0, 1, 2, 4) for key in ("first", "second")]
    three, five = project.jsonl("dead-letters/brick.jsonl")
    assert (three["payload"], three["cause"]) == ({"n": 3}, "ValueError: three")
    assert '"tpyo" is neither connected nor listed' in five["cause"]
    assert 'File "brick.py", line 5' in done.stderr
    assert "broker_runtime" not in done.stderr


def test_retries_get_the_packet_as_it_came(project):
    code = """
        from collections import Counter
        tries, TRANSIENT = Counter(), ["tries"]

        async def process(packet):
            n = packet.pop("n")
            tries[n] += 1
            if tries[n] <= n:
                raise OSError("not yet")
            return {"n": n}
    """
    run_through(project, code, count=4, expect=3, on_error={"retries": 2, "backoff": 0.01})
    assert project.jsonl("out.jsonl") == [{"n": 0}, {"n": 1}, {"n": 2}]
    assert [letter["payload"] for letter in project.jsonl("dead-letters/brick.jsonl")] == [{"n": 3}]


def test_failure_leaves_the_last_good_output_and_a_clean_run_clears_old_letters(project):
    run_through(project, "def process(packet): return packet", count=2)
    done = run_through(project, "def process(packet): return packet['m']", count=10**9, expect=1)
    assert "brick: fails on everything" in done.stderr
    done = run_through(project, "def process(packet): return 1 / (packet['n'] % 2)", expect=1, on_error={"limit": 2})
    assert "more than its limit of 2" in done.stderr
    assert project.jsonl("out.jsonl") == [{"n": 0}, {"n": 1}]
    assert project.jsonl("dead-letters/brick.jsonl")
    run_through(project, "def process(packet): return packet", count=1)
    assert not (project.root / "dead-letters/brick.jsonl").exists()


def test_the_seed_systems_life_cycle(project):
    project.write("config.yml", "greeting: hello\n")
    code = """
        import threading
        from broker_runtime import BrickBase

        diary = open("diary.txt", "w")

        class Brick(BrickBase):
            OUTPUT_FIELDS = ["word", "port", "task"]

            def __init__(self, adapter, parameters):
                super().__init__(adapter, parameters)

            def initialize(self):
                diary.write(f"{self.conf['storm.id']} {self.context['task->component'][2]} ")

            def process(self, packet, port):
                row = [self.options["greeting"], port, self.context["taskid"]]
                thread = threading.Thread(target=self.emit, args=(row,))
                thread.start()
                thread.join()

            def teardown(self):
                self.adapter.log.warning("bye")
                diary.write("teardown")
    """
    done = run_through(project, code, count=2)
    assert project.jsonl("out.jsonl") == [{"word": "hello", "port": "A", "task": 2}] * 2
    assert (project.root / "diary.txt").read_text() == "test brick teardown"
    assert "brick     | warning: bye" in done.stderr


def test_a_hook_that_raises_fails_the_run_with_the_users_traceback(project):
    for hook in ("setup", "finish", "teardown"):
        code = f"class Brick:\n    def process(self, packet): pass\n    def {hook}(self): 1 / 0\n"
        done = run_through(project, code, expect=1)
        assert f'brick: {hook} raised:\nTraceback (most recent call last):\n  File "brick.py", line 3' in done.stderr


def test_a_large_packet_passes_and_one_above_the_limit_is_refused_by_name(project):
    project.write("big.py", "def process():\n    for size in (20, 65, 1):\n        yield {'data': bytes(size << 20)}\n")
    project.write("size.py", "def process(packet):\n    return len(packet['data']) >> 20\n")
    project.solution({"big": {"brick": "big.py"}, "size": {"brick": "size.py"}, "out": OUT}, ["big -> size -> out"])
    project.compose("run", "solution.json", expect=3)
    assert project.jsonl("out.jsonl") == [20, 1]
    assert "above the limit of 64 MiB" in project.jsonl("dead-letters/big.jsonl")[0]["cause"]


def test_a_batch_that_raises_loses_only_the_packets_at_fault_and_counts_none_twice(project):
    code = """
        import numpy
        from broker_runtime import BrickBase

        class Brick(BrickBase):
            seen = 0

            def process_batch(self, batch: dict[str, numpy.ndarray]):
                self.seen += len(batch["n"])
                assert len(batch["n"]) <= 500
                if (batch["n"] % 1000 == 7).any():
                    raise ValueError("seven")
                return {"n": batch["n"] * 2}

            def finish(self):
                return {"n": -self.seen}
    """
    run_through(project, code, count=3000, expect=3, requirements=["numpy"], batch_size=500)
    assert [row["n"] for row in project.jsonl("out.jsonl")] == [2 * n for n in range(3000) if n % 1000 != 7] + [-2997]
    assert [letter["payload"]["n"] for letter in project.jsonl("dead-letters/brick.jsonl")] == [7, 1007, 2007]


def test_an_env_file_fills_the_named_variables_that_the_shell_does_not(project):
    project.write(".env", "A='from file'\nB=from file\nOTHER=secret\n")
    project.write("show.py", "import os\ndef process(a, b):\n    yield [a, b, os.environ.get('OTHER')]\n")
    project.solution({"show": {"brick": "show.py", "options": {"a": "${A}", "b": "${B}"}}, "out": OUT}, ["show -> out"])
    project.compose("run", "solution.json", env={"B": "from shell"})
    assert project.jsonl("out.jsonl") == [["from file", "from shell", None]]


def test_variables_reach_only_their_component_and_no_log_or_file(project):
    project.write(
        "numbers_in.py", "import os\ndef process():\n    yield {'leak': os.environ.get('TOKEN')}\n    yield 0\n"
    )
    project.write(
        "brick.py",
        """
        def process(packet, key: str, size: int):
            if not packet:
                raise ValueError(f"refused {key}")
            return {**packet, "length": len(key) + size}
        """,
    )
    brick = {"brick": "brick.py", "options": {"key": "${TOKEN}", "size": "${SIZE:-100}"}}
    project.solution({"numbers": {"brick": "numbers_in.py"}, "brick": brick, "out": OUT}, ["numbers -> brick -> out"])
    assert "${TOKEN}, which is not set" in project.compose("run", "solution.json", expect=2).stderr
    done = project.compose("run", "solution.json", "--json-logs", env={"TOKEN": "s3cr3t-value"}, expect=3)
    assert project.jsonl("out.jsonl") == [{"leak": None, "length": 112}]
    assert "refused ${TOKEN}" in done.stderr
    assert all(line.startswith('{"time":') for line in done.stderr.splitlines())
    files = [file.read_bytes() for file in project.root.rglob("*") if file.is_file()]
    assert not any(b"s3cr3t" in content for content in [done.stderr.encode(), *files])


def test_a_brick_can_terminate_a_process_that_it_forked(project):
    code = """
        import multiprocessing, time

        def process():
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[8])
            child.start()
            child.terminate()
            child.join()
            yield {"status": child.exitcode}
    """
    project.write("make.py", code)
    project.solution({"make": {"brick": "make.py"}, "show": {"sink": "stdout"}}, ["make -> show"])
    assert project.compose("run", "solution.json").stdout == '{"status":-15}\n'
