import asyncio
import threading

import pytest

from broker_runtime import BrickBase, InletBrickBase
from broker_runtime.data.blueprint import Blueprint, Connection, Node, OnError
from broker_runtime.data.codec.packets import encode
from broker_runtime.engine.step import emitter
from broker_runtime.engine.step.output import ListOutput
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.setting import Setting
from broker_runtime.engine.step.step import Step
from broker_runtime.errors import RunError
from composer.testing import run_brick
from tests.broker_runtime.engine.member.bench import Bench


def step_of(brick, output, inlet=False, waits=None, **keys):
    waits = [] if waits is None else waits
    node = Node(container_name="brick", kind="brick", uses="x", **keys)
    inputs = [] if inlet else [Connection(source="test", target="brick")]
    return Step(
        brick,
        Setting(
            Blueprint(name="test", nodes=[node], connections=inputs), node, sleep=waits.append, now=lambda: sum(waits)
        ),
        output,
    )


def test_retries_wait_twice_as_long_each_time_up_to_a_minute():
    waits, output = [], ListOutput()
    step_of(lambda _: 1 / 0, output, waits=waits, on_error=OnError(4, 20)).consume(Parcel.of([encode(1)], "A"))
    assert (waits, [letter.payload for letter in output.letters]) == ([20, 40, 60, 60], [1])


def test_a_packet_does_not_inherit_the_results_that_another_call_let_go_early(monkeypatch):
    monkeypatch.setattr(emitter, "HELD_BYTES", 150)
    tried = []

    def process(packet, adapter):
        tried.append(packet)
        for _ in range(2 * (packet == "large")):
            adapter.emit_new_packet("part")
        if packet == "flaky" and tried.count(packet) == 1:
            raise OSError
        return packet

    bench = Bench(process, on_error=OnError(retries=1, backoff=0))
    assert bench.run(["usual", "large", "flaky"]) == ["usual", "part", "part", "large", "flaky"]
    assert not bench.letters


def test_a_call_whose_results_have_begun_to_leave_is_not_retried(monkeypatch):
    monkeypatch.setattr(emitter, "HELD_BYTES", 150)

    def process(packet):
        yield from range(3)
        raise OSError

    result = run_brick(process, ["x"], retries=3)
    assert result.packets == [0, 1]
    assert [(it.where, it.port) for it in result.dead_letters] == [("after 2 of its results were sent", None)]


def test_the_adapter_may_come_before_the_packet():
    def process(adapter, packet, factor=2):
        adapter.emit_new_packet(packet * factor)

    assert run_brick(process, [1, 2], {"factor": 3}).packets == [3, 6]


def test_a_method_that_asks_for_the_adapter_is_refused():
    class Brick(BrickBase):
        def process(self, adapter, packet):
            pass

    with pytest.raises(RunError, match=r"Remove that parameter, and use self\.adapter"):
        run_brick(Brick, [1])


def test_an_async_stop_processing_ends_an_async_inlet():
    started = threading.Event()

    class Inlet(InletBrickBase):
        async def process(self):
            self.stopped = asyncio.Event()
            started.set()
            await self.stopped.wait()
            return "stopped"

        async def stop_processing(self):
            self.stopped.set()
            await asyncio.sleep(0.001)  # `process` returns meanwhile, and leaves the loop to this thread

    step = step_of(Inlet, output := ListOutput(), inlet=True)
    producing = threading.Thread(target=step.producer.produce)
    producing.start()
    started.wait()
    step.terminate()
    producing.join()
    assert output.results == [("A", "stopped")]


def test_a_task_that_outlives_its_call_emits_for_no_packet():
    class Brick(BrickBase):
        async def process(self, packet):
            if packet == "first":
                self.task = asyncio.create_task(self.later(go := asyncio.Event()))
                self.go = go
                return
            self.go.set()
            await self.task
            raise ValueError

        async def later(self, go):
            await go.wait()
            self.adapter.emit_new_packet("late")

    result = run_brick(Brick, ["first", "second"])
    assert (result.packets, [letter.payload for letter in result.dead_letters]) == (["late"], ["second"])
