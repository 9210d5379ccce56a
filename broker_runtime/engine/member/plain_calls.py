"""What stands behind a component's plain RPC: a copy of the brick or broker that is no part of the run.

During a run the copy lives in a process of its own, so that a caller cannot touch the run's state.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cached_property
from typing import Any

from broker_runtime.data.codec.columns import to_rows
from broker_runtime.data.codec.packets import encode
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.step.output import ListOutput
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.step import Step
from broker_runtime.errors import RunError
from broker_runtime.system.logs import fit_to_show

PULLED_AT_ONCE = 256


class Copy:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._output = ListOutput()
        self._passes: dict[int, Iterator[list[Any]]] = {}

    @cached_property
    def _step(self) -> Step:
        return self._assignment.step(self._output)

    def call(self, packet: Any, port: str) -> list[tuple[str, Any]]:
        parcel = Parcel.of([encode(packet)], port)
        self._step.release()
        self._output.take()  # what `setup` or a thread has emitted is no caller's
        self._step.consume(parcel)
        results, letters = self._output.take()
        if letters:
            raise (ValueError if parcel.misfits(self._step.scheduler.calls.reader) else RunError)(letters[0].cause)
        return results

    def more(self, number: int) -> list[Any] | None:
        if number not in self._passes:
            self._passes[number] = self._read() if self._assignment.node.kind == "broker" else self._generate()
        return next(self._passes[number], None)

    def forget(self, number: int) -> None:
        self._passes.pop(number, None)

    def _read(self) -> Iterator[list[Any]]:
        if self._assignment.node.live and self._assignment.placement.connector:
            raise NotImplementedError(
                "A live source's records belong to its run. Start the component alone to pull from it."
            )
        broker = self._assignment.plugin()
        try:
            for chunk in broker.read(None):
                yield to_rows(chunk.packets) if isinstance(chunk.packets, dict) else chunk.packets
                if chunk.rejected:
                    raise RunError(fit_to_show(f"{chunk.rejected[0].where}: {chunk.rejected[0].cause}"))
        finally:
            broker.close()

    def _generate(self) -> Iterator[list[Any]]:
        output, node = ListOutput(), self._assignment.node
        step = self._assignment.step(output)
        if node.live and (self._assignment.placement.connector or not step.shape.yields):
            raise NotImplementedError("A live inlet's packets belong to its run, and cannot be pulled.")
        for _ in step.producer.produce_on_demand():
            if node.live or len(output.results) >= PULLED_AT_ONCE:
                yield from _pulled(output)
        yield from _pulled(output)


def _pulled(output: ListOutput) -> Iterator[list[Any]]:
    results, letters = output.take()
    yield [value for _, value in results]
    if letters:
        raise RunError(letters[0].cause)


_copies: list[Copy] = []


def _make_copy(assignment: Assignment, prepare: Callable[[Assignment], None] | None) -> None:
    if prepare:
        prepare(assignment)
        threading.Thread(target=_end_with_parent, daemon=True).start()
    _copies.append(Copy(assignment))


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    parent = parent_process()
    assert parent
    parent.join()
    os._exit(0)


def _ask_copy(method: str, *arguments: Any) -> Any:
    return getattr(_copies[0], method)(*arguments)


class PlainBackend:
    def __init__(self, assignment: Assignment, ready: Callable[[], bool], prepare: Callable[[Assignment], None]):
        self.takes, self.gives = assignment.node.takes, assignment.node.gives
        self._ready = ready
        self._assignment = assignment
        self._prepare = prepare
        self._lock = threading.Lock()
        self._executor: Executor | None = None
        self._passes = itertools.count()

    def ready(self) -> bool:
        return self._ready()

    def call(self, packet: Any, port: str) -> list[tuple[str, Any]]:
        if self._assignment.node.kind != "brick":
            raise NotImplementedError("Only a brick can be called; a sink takes the packets of its run alone.")
        results: list[tuple[str, Any]] = self._ask("call", packet, port)
        return results

    def pull(self) -> Iterator[Any]:
        if self._assignment.node.kind == "service":
            raise NotImplementedError("A service's records belong to its run.")
        number = next(self._passes)
        try:
            while (records := self._ask("more", number)) is not None:
                yield from records
        finally:
            self._ask("forget", number)

    def _ask(self, method: str, *arguments: Any) -> Any:
        with self._lock:
            executor = self._executor = self._executor or self._start()
        return executor.submit(_ask_copy, method, *arguments).result()

    def _start(self) -> Executor:
        if not self._assignment.placement.connector:
            return ThreadPoolExecutor(1, initializer=_make_copy, initargs=(self._assignment, None))
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        return ProcessPoolExecutor(1, get_context("spawn"), _make_copy, (self._assignment, self._prepare))
