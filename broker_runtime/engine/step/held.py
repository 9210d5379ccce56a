"""Keeps an inlet's packets back until it says that its state covers them."""

import threading
from collections.abc import Callable, Sequence

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.loads import NO_REQUEST, Load, Tag
from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.engine.step.output import Buffer, Output, OwnBuffer, Result

PACKET_OVERHEAD = 40


class HeldOutput(Output):
    """All passes straight through until `hold`. Any thread may send."""

    def __init__(self, output: Output, grown: Callable[[int], None] = lambda size: None) -> None:
        """`grown` is told the bytes that are held, and may release them, or raise."""
        self.ports, self.takes_tables = output.ports, output.takes_tables
        self.encoder, self.join = output.encoder, output.join  # type: ignore[method-assign]
        self.holding = False
        self._output, self._grown = output, grown
        self._lock = threading.Lock()
        self._hot = OwnBuffer()
        self._results: list[Result] = []
        self._letters: list[DeadLetter] = []
        self._size = 0

    @property
    def packets(self) -> int:
        with self._lock:
            sealed = sum(item.packets if isinstance(item, Load) else 1 for _, item in self._results)
            return sealed + len(self._hot.buffer) + len(self._letters)

    def hold(self) -> None:
        if not self.holding and (lent := self._output.buffer()):
            self._hot.buffer, lent.buffer = lent.buffer, []  # a hot loop may be appending to it already
        self.holding = True

    def release(self) -> None:
        results, letters = self._take()
        self._output.send(results, NO_REQUEST)
        if letters:
            self._output.set_aside(letters)

    def discard(self) -> None:
        self._take()

    def send(self, results: Sequence[Result], tag: Tag, last: bool = True) -> Tag:
        if not self.holding:
            return self._output.send(results, tag, last)
        with self._lock:
            self._seal()
            self._results += results
            for _, item in results:
                self._size += item.size if isinstance(item, Load) else len(item) + PACKET_OVERHEAD
        self._grown(self._size)
        return tag

    def set_aside(self, letters: list[DeadLetter], tags: Sequence[Tag] = ()) -> None:
        if not self.holding:
            return self._output.set_aside(letters, tags)
        with self._lock:
            self._letters += letters

    def refuse(self, letters: list[DeadLetter], tags: Sequence[Tag]) -> None:
        (self.set_aside if self.holding else self._output.refuse)(letters, tags)

    def buffer(self) -> Buffer | None:
        direct = self._output.buffer()
        return self._hot if direct and self.holding else direct

    @property
    def may_refer(self) -> bool:
        return self._output.may_refer and not self.holding

    @property
    def may_defer(self) -> bool:
        return self._output.may_defer and not self.holding

    def refer(self, fields: frozenset[str], size_each: int) -> Buffer:
        return self._output.refer(fields, size_each)

    def stop_referring(self) -> None:
        self._output.stop_referring()

    def flush(self, may_chain: bool = True) -> None:
        if not self.holding:
            return self._output.flush(may_chain)
        with self._lock:
            self._seal()
        self._grown(self._size)

    def _take(self) -> tuple[list[Result], list[DeadLetter]]:
        with self._lock:
            self._seal()
            taken = self._results, self._letters
            self._results, self._letters, self._size = [], [], 0
        return taken

    def _seal(self) -> None:
        if packets := self._hot.take():
            self._results += [(DEFAULT_PORT, packet) for packet in packets]
            self._size += sum(map(len, packets)) + PACKET_OVERHEAD * len(packets)
