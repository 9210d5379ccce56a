"""Deals replica numbers to pods that are all alike. A pod holds its number for as long as its stream is open.

Each version of a component is numbered from 0, so the first new pod of a roll-out succeeds the first old one. Where a
pod has gone and no other has come, the last takes its number: to the run, it is always the last replicas that are away.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from queue import SimpleQueue

import grpc
import msgspec
from msgspec import Struct

from broker_runtime.engine.wire.numbers import Claim

GAP_CLOSES_AFTER = 4.0  # seconds; a member that starts over for a new generation is back sooner
_MOST_REMEMBERED = 10_000


class Holder(Struct, eq=False):
    claim: Claim
    number: int
    tell: Callable[[int], None]


class Numbering:
    def __init__(self) -> None:
        self._holders: list[Holder] = []
        self._last: dict[str, int] = {}  # by pod
        self._stirred_at: dict[str, float] = {}  # by component
        self._lock = threading.Lock()

    def take(self, claim: Claim, tell: Callable[[int], None], now: float) -> Holder:
        with self._lock:
            self._holders = [it for it in self._holders if it.claim.pod != claim.pod]
            taken = {it.number for it in self._of(claim.component) if it.claim.version == claim.version}
            own = (it for it in (claim.held, self._last.get(claim.pod)) if it is not None)
            number = next(it for numbers in (own, count()) for it in numbers if it not in taken)
            self._holders.append(holder := Holder(claim, number, tell))
            self._give(holder, number, now)
            return holder

    def release(self, holder: Holder, now: float) -> None:
        with self._lock:
            self._holders = [it for it in self._holders if it is not holder]
            self._stirred_at[holder.claim.component] = now

    def close_gaps(self, now: float) -> None:
        with self._lock:
            for component in [name for name, at in self._stirred_at.items() if now > at + GAP_CLOSES_AFTER]:
                del self._stirred_at[component]
                held = {it.number for it in self._of(component)}
                gaps = [number for number in range(len(held)) if number not in held]
                moves = dict(zip(sorted(held, reverse=True), gaps, strict=False))
                for holder in (it for it in self._of(component) if it.number in moves):
                    self._give(holder, moves[holder.number], now)

    def serve(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        numbers: SimpleQueue[int | None] = SimpleQueue()
        with suppress(grpc.RpcError, StopIteration):
            holder = self.take(msgspec.msgpack.decode(next(requests), type=Claim), numbers.put, time.monotonic())

            def end() -> None:
                self.release(holder, time.monotonic())
                numbers.put(None)

            if not context.add_callback(end):  # type: ignore[func-returns-value, unused-ignore]
                end()
            yield from map(msgspec.msgpack.encode, iter(numbers.get, None))

    def _of(self, component: str) -> list[Holder]:
        return [it for it in self._holders if it.claim.component == component]

    def _give(self, holder: Holder, number: int, now: float) -> None:
        holder.number = self._last[holder.claim.pod] = number
        if len(self._last) > _MOST_REMEMBERED:
            del self._last[next(iter(self._last))]
        self._stirred_at[holder.claim.component] = now
        holder.tell(number)
