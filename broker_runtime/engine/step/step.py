"""One brick through its life: set up, packets, hooks, checkpoints, and teardown."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec

from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.engine.step.brick_state import BrickState, Tracking
from broker_runtime.engine.step.calls import Calls
from broker_runtime.engine.step.emitter import Emitter
from broker_runtime.engine.step.failure import failing_the_run
from broker_runtime.engine.step.instance import Instance
from broker_runtime.engine.step.output import Output
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.producer import Producer
from broker_runtime.engine.step.results import hook_results
from broker_runtime.engine.step.shape import shape_of


class SavedBrick(msgspec.Struct, omit_defaults=True):
    state: bytes = b""
    modules: list[str] = []
    unsent: list[tuple[str, bytes]] = []  # emitted by the brick's own threads during the checkpoint


@dataclass(frozen=True)
class Setting:
    """Where a brick stands, and what it is given."""

    blueprint: Blueprint
    node: Node
    options: dict[str, Any] = field(default_factory=dict)
    replica: int = 0
    tracking: Tracking | None = None  # with none, the state is neither saved nor undone
    sleep: Callable[[float], None] = time.sleep


class Step:
    """Making one sets the brick up. What the brick raises comes as a dead letter, or else as RunError."""

    def __init__(self, brick: Any, setting: Setting, output: Output) -> None:
        blueprint, node = setting.blueprint, setting.node
        with failing_the_run("setup"):
            self.shape = shape_of(brick, inlet=not blueprint.inputs(node.name))
            self._emitter = Emitter(node.name, output, {*node.ports, *self.shape.ports})
            self.instance = Instance(
                brick, self.shape, blueprint, node, setting.options, setting.replica, self._emitter
            )
            self.instance.set_up()
        self._state = BrickState(self.instance, setting.tracking) if setting.tracking else None
        self.calls = Calls(self.instance, node, self._emitter, output, self._state, setting.sleep)
        self.producer = Producer(self.instance, node, self._emitter, output, self._state, setting.sleep)

    def consume(self, parcel: Parcel) -> None:
        try:
            with self._emitter.calling():
                self.calls.consume(parcel)
        except SystemExit:
            with failing_the_run("process"):
                raise
        self._emitter.release()
        if self._state:
            self._state.check_now_and_then()

    def stream(self) -> None:
        """From now on, what is emitted outside a call is sent at once, and needs no `release`."""
        self._emitter.stream()

    def release(self) -> bool:
        """Send what the brick's own threads have emitted, and return whether there was any."""
        return self._emitter.release()

    def run_hook(self, name: str, *arguments: Any) -> None:
        with self.outside_packets(), failing_the_run(name):
            for value, port in hook_results(self.instance.call_hook(name, *arguments), self.shape.batch):
                self._emitter.emit(value, port)

    @contextmanager
    def outside_packets(self) -> Iterator[None]:
        """A call that has no packet. What it emits is sent at once."""
        with self._emitter.calling():
            self._emitter.begin(holds=False)
            yield

    def finish(self) -> None:
        if self._state:
            self._state.refuse_if_split()
        self.run_hook("finish")
        self.release()

    def snapshot(self, finished: bool = False) -> tuple[list[str], SavedBrick]:
        """With the names of the state. Raises Unsaveable."""
        assert self._state
        self.instance.call_hook("_on_drained")
        names, state, modules = self._state.save(finished)
        return names, SavedBrick(state, modules, self.unsent())

    def unsent(self) -> list[tuple[str, bytes]]:
        return self._emitter.unsent()

    def restore(self, saved: SavedBrick) -> None:
        assert self._state
        self._emitter.restore(saved.unsent)
        if saved.state:
            self._state.restore(saved.state, saved.modules)

    def terminate(self) -> None:
        """The run is being stopped. Any thread may call this."""
        with failing_the_run("stop_processing"):
            self.instance.terminate()

    def close(self) -> None:
        with failing_the_run("teardown"):
            self.instance.call_hook("teardown")
