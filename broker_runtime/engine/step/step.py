"""One brick through its life: set up, packets, hooks, checkpoints, and teardown."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from broker_runtime.api.brick import BrickBase
from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.engine.step.brick import Brick
from broker_runtime.engine.step.call import Call
from broker_runtime.engine.step.emitter import Emitter
from broker_runtime.engine.step.failure import failing_the_run
from broker_runtime.engine.step.instance import Instance
from broker_runtime.engine.step.output import Output
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.producer import Producer
from broker_runtime.engine.step.results import hook_results
from broker_runtime.engine.step.scheduler import Scheduler
from broker_runtime.engine.step.setting import Setting
from broker_runtime.engine.step.shape import shape_of
from broker_runtime.errors import RunError

LOOKING_SHARE = 0.02  # of the time


class SavedBrick(msgspec.Struct, omit_defaults=True):
    state: bytes = b""
    modules: list[str] = []
    unsent: list[tuple[str, bytes]] = []  # emitted by the brick's own threads during the checkpoint


class Step:
    """Making one sets the brick up, unless it has a cache. What it raises comes as a dead letter, or as RunError."""

    def __init__(self, brick: Any, setting: Setting, output: Output) -> None:
        blueprint, node = setting.blueprint, setting.node
        with failing_the_run("setup"):
            self.shape = shape_of(brick, inlet=not blueprint.inputs(node.name))
        self._code, self._setting, self._output = brick, setting, output
        self._emitter = emitter = Emitter(node.name, output, {*node.ports, *self.shape.ports}, bool(setting.cache))
        make = partial(Instance, brick, self.shape, blueprint, node, setting.options, setting.replica, emitter)
        self.brick = Brick(self.shape, make, setting.tracking)
        if setting.cache is None:
            self.brick.set_up()
        self.scheduler = Scheduler(self.brick, setting, emitter, output)
        self._halted = self._cache_was_checked = False
        self._look_again_at = 0.0
        self._saved_early: tuple[list[str], SavedBrick] | None = None  # when it halted, with calls under way

    @property
    def instance(self) -> Instance:
        return self.brick.instance

    @cached_property
    def producer(self) -> Producer:
        setting, passing = self._setting, self.scheduler.passing
        return Producer(
            self.instance, setting.node, self._emitter, self._output, self.brick.state, setting.sleep, passing
        )

    def consume(self, *parcels: Parcel) -> None:
        """Returns once all of them have their outcomes."""
        scheduler = self.scheduler
        for parcel in parcels:
            scheduler.intake.accept(parcel)
        self.advance(closing=True)
        while scheduler.backlog.unfinished:
            wait = scheduler.wait_time(closing=True)
            scheduler.call_ended.wait(min(wait, 1.0)) if scheduler.under_way else self._setting.sleep(wait)
            self.advance(closing=True)

    def advance(self, closing: bool) -> None:
        """Do what can be done now with the packets that the scheduler has accepted."""
        with self._emitter.calling():
            self.scheduler.advance(closing)
        self._emitter.release()
        self.look_for_state(urgently=True)
        if self.brick.state:
            self.brick.state.check_now_and_then()
            if (cache := self._setting.cache) and cache.has_stored and not self._cache_was_checked:
                self._refuse_if_uncacheable()

    def interrupt(self) -> None:
        """Begin no further call until `resume`. Any thread may call this."""
        self._emitter.own_thread.interrupt()

    def standing_in(self) -> AbstractContextManager[bool]:
        """Whether another thread may take the place of the step's own, which is in a call. That call then waits."""
        return self._emitter.own_thread.standing_in()

    def halt(self) -> bool:
        """Once interrupted: whether a snapshot and the backlog now tell all. From then on, nothing is sent.

        Calls under way are unfinished like any other packet, unless they may have changed the state.
        """
        if not self._halted:
            self.scheduler.settle()
            self.scheduler.catch_up_with_direct_loop()
            if self.scheduler.under_way and not self.keeps_state():
                with suppress(Unsaveable):  # which the snapshot after the calls will say
                    saved = self.snapshot()
                    self._saved_early = None if self.keeps_state() else saved
            self._halted = self._saved_early is not None or not self.scheduler.under_way
        return self._halted

    def resume(self) -> None:
        self._halted, self._saved_early = False, None
        self._emitter.own_thread.resume()

    def keeps_state(self) -> bool:
        return bool(self.brick.state and self.brick.state.names())

    def look_for_state(self, urgently: bool = False) -> None:
        """In place of a checkpoint, where the output asks for it."""
        if self._output.asks_for_state(urgently) and (urgently or self._setting.now() >= self._look_again_at):
            began = self._setting.now()
            self._output.learn_of_state(self.keeps_state())
            self._look_again_at = began + (self._setting.now() - began) / LOOKING_SHARE

    def stream(self) -> None:
        """From now on, what is emitted outside a call is sent at once, and needs no `release`."""
        self._emitter.stream()

    def release(self) -> bool:
        """Send what the brick's own threads have emitted, and return whether there was any."""
        return self._emitter.release()

    def run_hook(self, name: str, *arguments: Any) -> None:
        if not self.brick.is_set_up and getattr(self._code, name, None) in (None, getattr(BrickBase, name)):
            return
        with self.outside_packets(), failing_the_run(name):
            result = self.instance.call_hook(name, *arguments)
            self._emitter.deliver_at_once(hook_results(result, batch_brick=True) if self.shape.batch else result)

    def expire(self, watermark: float | None = None) -> bool:
        """Remove the keys whose time has come, by the clock or by a watermark. Returns whether anything changed."""
        keyed = self.brick.state.keyed if self.brick.state else None
        if not (keyed and keyed.expires):
            return False
        writes = keyed.writes
        with self.outside_packets(), failing_the_run("on_expire"):
            for on_expire, key, expired in keyed.expire(watermark):
                for value, port in hook_results(self.instance.synchronous(on_expire)(key, expired), self.shape.batch):
                    self._emitter.emit(value, port)
        keyed.tidy()
        return keyed.writes != writes

    @contextmanager
    def outside_packets(self) -> Iterator[None]:
        """A call that has no packet. What it emits is sent at once."""
        with self._emitter.calling():
            self._emitter.enter(Call(holds=False))
            yield

    def finish(self) -> None:
        if self.brick.state:
            self.brick.state.refuse_if_split()
        self.run_hook("finish")
        try:
            self._await_own_work()
        except Unsaveable as error:
            raise RunError(f"Its input has ended, but {error}.") from None
        self._refuse_if_uncacheable()
        self.release()

    def snapshot(self, finished: bool = False) -> tuple[list[str], SavedBrick]:
        """With the names of the state. Raises Unsaveable."""
        if self._saved_early:
            return self._saved_early[0], replace(self._saved_early[1], unsent=self.unsent())
        if self.brick.state is None:
            return [], SavedBrick(unsent=self.unsent())
        self.instance.call_hook("_on_drained")
        self._await_own_work()
        self._refuse_if_uncacheable()
        names, state, modules = self.brick.state.save(finished)
        return names, SavedBrick(state, modules, self.unsent())

    def unsent(self) -> list[tuple[str, bytes]]:
        return self._emitter.loose.unsent()

    def restore(self, saved: SavedBrick) -> None:
        if saved.state:
            self.brick.set_up()
        self._emitter.loose.restore(saved.unsent, self._output.ports)
        if saved.state and self.brick.state:
            self.brick.state.restore(saved.state, saved.modules)

    def terminate(self) -> None:
        """The run is being stopped. Any thread may call this."""
        if self.brick.is_set_up:
            with failing_the_run("stop_processing"):
                self.instance.terminate()

    def close(self) -> None:
        if self.brick.is_set_up:
            with failing_the_run("teardown"):
                self.instance.call_hook("teardown")
        if self._setting.cache:
            self._setting.cache.close()

    def _refuse_if_uncacheable(self) -> None:
        """After the first calls, so that few are paid for in vain, and before anything is published."""
        if (cache := self._setting.cache) and self.brick.state:
            self._cache_was_checked = cache.has_stored
            cache.refuse_state(self.brick.state.names())
            if self._emitter.has_sent_loosely:
                cache.refuse_loose_packets()

    def _await_own_work(self) -> None:
        if self.brick.state:
            with self._emitter.loose.unhindered():
                self.brick.state.await_work(tasks_too=not self.scheduler.under_way)
