"""Whole drivers, under `compose run` and under Python."""

import signal
import subprocess
import sys

import psutil

from composer.workflows.status import stored_status
from tests.broker_runtime.engine.recovery.local import kill
from tests.containers.conftest import engine  # noqa: F401
from tests.support import wait_until

HEAD = """
    import os
    import time
    import erdos
    from erdos import Message, OperatorConfig, Timestamp, WatermarkMessage
    from erdos.operators.map import Map

    def at(n):
        return Timestamp(coordinates=[n])
"""
PIPELINE = (
    HEAD
    + """
    import helpers

    class Reading(Message):
        def __init__(self, timestamp, data, unit):
            super().__init__(timestamp, data)
            self.unit = unit

    class Count(erdos.Operator):
        def __init__(self, out, upto):
            self.out, self.upto = out, upto

        @staticmethod
        def connect():
            return [erdos.WriteStream()]

        def run(self):
            for n in range(self.upto):
                self.out.send(Reading(at(n), n, "m"))
                self.out.send(WatermarkMessage(at(n)))
            try:
                self.out.send(Message(at(0), 0))
            except ValueError as error:
                print(self.config.name, "was told:", error)

    class Pair(erdos.Operator):
        def __init__(self, left, right, out):
            self.held = {}
            for stream in (left, right):
                stream.add_callback(lambda msg, name=stream.name: self.held.update({(name, msg.timestamp): msg}))
            erdos.add_watermark_callback([left, right], [out], self.send)

        @staticmethod
        def connect(left, right):
            return [erdos.WriteStream()]

        def send(self, stamp, out):
            left, right = self.held.pop(("left", stamp)), self.held.pop(("right", stamp))
            out.send(Message(stamp, (left.data, left.unit, isinstance(left, Reading), right.data)))

    class Pull(erdos.Operator):
        def __init__(self, stream):
            self.stream = stream

        @staticmethod
        def connect(stream):
            return []

        def run(self):
            while True:
                print(self.stream.read())

        def destroy(self):
            print("destroyed")

    (numbers,) = erdos.connect(Count, OperatorConfig(name="counter"), [], 2)
    (scaled,) = erdos.connect(Map, OperatorConfig(), [numbers], lambda m: Message(m.timestamp, helpers.scale(m.data)))
    (pairs,) = erdos.connect(Pair, OperatorConfig(), [numbers, scaled])
    erdos.connect(Pull, OperatorConfig(), [pairs])
    erdos.run(graph_filename="graph.dot", start_port=9100)
"""
)
HELPERS = (
    "from composer import flow\n\ndef scale(n):\n    return flow.Timestamp(coordinates=[n + 1]).coordinates[0] * 10\n"
)
PULLED = [
    "{timestamp: [0], data: (0, 'm', True, 10)}",
    "{timestamp: [0], watermark: True}",
    "{timestamp: [1], data: (1, 'm', True, 20)}",
    "{timestamp: [1], watermark: True}",
    "{timestamp: [], watermark: True}",
    "destroyed",
]


def said_by(name, log):
    lines = (line.partition("| ") for line in log.splitlines())
    return [text for label, _, text in lines if label.lower().startswith(name.lower())]


def test_a_pipeline_with_a_lambda_a_join_and_a_reader(project):
    project.write("helpers.py", HELPERS)
    project.write("driver.py", PIPELINE)
    log = project.compose("run", "driver.py").stdout
    assert said_by("Pull", log) == PULLED
    assert "counter was told: The timestamp [0] is below the watermark [1] of the stream out." in log
    assert '"counter" -> "Map"' in (project.root / "graph.dot").read_text()


def test_the_same_driver_runs_as_containers(project, engine):  # noqa: F811
    project.write("helpers.py", HELPERS)
    project.write("driver.py", PIPELINE)
    try:
        log = project.compose("up", "driver.py", "--base-image", "host").stdout
        others = [line for line in log.splitlines() if not line.startswith("counter   | counter was told")]
        assert others == [f"Pull      | {line}" for line in PULLED]
    finally:
        subprocess.run(["docker", "compose", "down", "--rmi", "all"], cwd=project.root, capture_output=True)


def test_a_script_mixes_operators_with_bricks_and_brokers_and_starts_again_after_reset(project):
    project.write("rows.csv", "at,value\n1,1\n2,2\n3,oops\n11,4\n")
    project.write(
        "driver.py",
        """
        from dataclasses import dataclass
        from composer import flow as erdos

        @dataclass
        class Row:
            at: int
            value: str

        def double(row: Row, times: int = 1):
            return {"at": row.at, "value": row.value * times}, "twice"

        def number(msg):
            return erdos.Message(msg.timestamp, {**msg.data, "value": int(msg.data["value"])})

        into = erdos.IngestStream()
        erdos.sink("jsonl", into, path="sent.jsonl")
        handle = erdos.run_async()
        for n in range(3000):
            into.send(erdos.Message(erdos.Timestamp(coordinates=[n]), n))
        handle.shutdown()
        erdos.reset()

        rows = erdos.broker("csv", path="rows.csv", event_time="at")
        doubled = erdos.brick(double, rows, options={"times": 2}).port("twice")
        (numbers,) = erdos.connect(erdos.operators.map.Map, erdos.OperatorConfig(), [doubled], number)
        sums = erdos.brick("tumbling-window", numbers, options={"size": 10, "aggregates": {"sum": "sum(value)"}})
        out = erdos.ExtractStream(sums)
        handle = erdos.run_async()
        while not out.is_closed():
            if (msg := out.read()).data:
                print(msg.timestamp, msg.data["sum"])
        handle.wait()
        """,
    )
    done = subprocess.run([sys.executable, "driver.py"], cwd=project.root, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (3, "[10000] 33\n[20000] 44\n"), done.stderr
    assert project.jsonl("sent.jsonl") == list(range(3000))
    [letter] = project.jsonl("dead-letters/Map.jsonl")
    assert letter["payload"] == {"timestamp": [3000], "data": {"at": 3, "value": "oopsoops"}}


def test_an_endless_loop_keeps_all_its_state_through_a_kill_and_stops_on_ctrl_c(project):
    loop = """
    laps = 0

    class Lap(erdos.Operator):
        def __init__(self, back, out):
            self.out, self.laps, seen = out, 0, []

            def again(msg):
                global laps
                laps, self.laps = laps + 1, self.laps + 1
                seen.append(msg.data)
                time.sleep(0.01)
                out.send(Message(at(laps), [msg.data[0] + 1, laps, self.laps, len(seen)]))

            back.add_callback(again)

        @staticmethod
        def connect(back):
            return [erdos.WriteStream()]

        def run(self):
            self.out.send(Message(at(0), [0] * 4))

    back = erdos.LoopStream()
    (out,) = erdos.connect(Lap, OperatorConfig(), [back])
    back.set(out)
    erdos.sink("jsonl", out, path="laps.jsonl")
    erdos.run()
    """
    file, output = project.write("driver.py", HEAD + loop), project.root / "laps.jsonl"

    def published():
        return output.read_text().count("\n") if output.exists() else 0

    with project.start("run", "driver.py", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as run:
        try:
            wait_until(lambda: published() > 5)
            assert kill(launcher_of(run), "Lap")
            wait_until(lambda: stored_status(file).members["Lap"].restarts)
            before = published()
            wait_until(lambda: published() > before + 5)
            run.send_signal(signal.SIGINT)
            assert run.wait(60) == 0
        finally:
            run.kill()
    assert project.jsonl(output) == [[n] * 4 for n in range(published())]


def launcher_of(run):
    [launcher] = psutil.Process(run.pid).children()
    return launcher
