"""Calls a brick with its packets, one at a time or in batches, and decides what follows when a call raises."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import length_hint
from typing import Any

from broker_runtime.data.blueprint import Node
from broker_runtime.data.codec.batches import batch_form, item_of
from broker_runtime.data.codec.loads import NO_REQUEST, PACKET_LIMIT
from broker_runtime.data.codec.packets import Reader
from broker_runtime.data.dead_letters import letter_for_error
from broker_runtime.engine.step.brick_state import BrickState, Savepoint
from broker_runtime.engine.step.call import Call
from broker_runtime.engine.step.emitter import Emitter, encoder, pack
from broker_runtime.engine.step.instance import Instance
from broker_runtime.engine.step.output import Buffer, Output
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.results import aligned_results
from broker_runtime.errors import RunError
from broker_runtime.system.retry import backoff

UNREAD: Any = object()


@dataclass(slots=True)
class Work:
    """The packets of one call: a stretch of a parcel."""

    parcel: Parcel
    start: int
    stop: int
    read: Any = UNREAD  # the packet or the list of them, until a call has had it
    failures: int = 0

    @property
    def packets(self) -> Parcel:
        return self.parcel.part(self.start, self.stop)

    def halves(self) -> tuple["Work", "Work"]:
        middle = (self.start + self.stop) // 2
        return Work(self.parcel, self.start, middle), Work(self.parcel, middle, self.stop)


class Calls:
    def __init__(
        self,
        instance: Instance,
        node: Node,
        emitter: Emitter,
        output: Output,
        state: BrickState | None,
        sleep: Callable[[float], None],
    ) -> None:
        shape = instance.shape
        self.form = batch_form(shape.packet) if shape.batch else None
        self.reader = Reader(item_of(shape.packet) if shape.batch else shape.packet, node.takes)
        self.largest_batch = node.batch_size or (1 << 16 if self.form else 8192)
        self._instance, self._node, self._emitter, self._output = instance, node, emitter, output
        self._state, self._sleep = state if shape.batch else None, sleep
        self._waiting: deque[Work] = deque()
        self._remaining: Iterator[Any] = iter(())
        self._usual: type | None = None  # the class of the payloads that it returns for the default port

    def progress(self) -> int:
        return len(self._waiting) + length_hint(self._remaining)

    def consume(self, parcel: Parcel) -> None:
        packets = UNREAD
        if not (self.form and parcel.columnar):
            parcel, packets = self._emitter.fitting(parcel, self.reader)
        if self._instance.shape.batch:
            self._waiting += self._batches(parcel, packets)
        elif buffer := self._output.buffer():
            self._call_directly(parcel, packets, buffer)
        else:
            self._waiting += (Work(parcel, index, index + 1, packet) for index, packet in enumerate(packets))
        self._work_off()

    def _batches(self, parcel: Parcel, packets: Any) -> Iterator[Work]:
        """Nothing shows that a brick has not sorted its batch. So requests share one only where it is ALIGNED."""
        owners = [bool(request) if self._instance.shape.aligned else request for request, _ in parcel.tags]
        stop = 0
        for count in [len(list(run)) for _, run in groupby(owners)] or [parcel.count]:
            first, stop, size = stop, stop + count, self.largest_batch
            for start in range(first, stop, size):
                end = min(start + size, stop)
                yield Work(parcel, start, end, packets if packets is UNREAD else packets[start:end])

    def _call_directly(self, parcel: Parcel, packets: list[Any], buffer: Buffer) -> None:
        """The hot loop. It opens a new call only after one that did more than return a usual payload."""
        process, emitter, usual = self._instance.caller(parcel.port), self._emitter, self._usual
        remaining = self._remaining = iter(packets)
        append, room, encode = buffer.buffer.append, buffer.budget, encoder(usual or dict)
        call = emitter.begin()
        results, letters = call.results, call.letters
        for packet in remaining:
            try:
                result = process(packet)
                if not (results or letters):
                    if result.__class__ is usual:
                        try:
                            data = encode(result)
                        except Exception:
                            data = pack(result)
                        room -= len(data)
                        if room >= 0:
                            append(data)
                            continue
                        append(data if len(data) <= PACKET_LIMIT else pack(result))
                        self._output.flush()
                        room = buffer.budget
                        continue
                    if result is None:
                        continue
                emitter.deliver(result)
            except Exception as error:
                index = len(packets) - length_hint(remaining) - 1
                self._failed(Work(parcel, index, index + 1), call, error, None)
                self._work_off()
            else:
                emitter.conclude(call)
                if result.__class__ is not usual and emitter.goes_straight(result):
                    usual = self._usual = result.__class__
                    encode = encoder(usual)
            call = emitter.begin()
            results, letters = call.results, call.letters

    def _work_off(self) -> None:
        while self._waiting:
            work = self._waiting.popleft()
            savepoint = self._state.savepoint() if self._state else None
            call = self._emitter.begin(NO_REQUEST if self._is_shared(work) else work.parcel.tag(work.start))
            try:
                self._call(work, call)
            except Exception as error:
                self._failed(work, call, error, savepoint)

    def _call(self, work: Work, call: Call) -> None:
        emitter, tags = self._emitter, work.parcel.tags[work.start : work.stop]
        result = self._instance.caller(work.parcel.port)(self._argument(work))
        if self._is_shared(work):
            entries = aligned_results(result, len(tags))
            shares = [[sent for one in entry for sent in emitter.packed(*one)] for entry in entries]
        else:
            (emitter.deliver_batch if self._instance.shape.batch else emitter.deliver)(result)
            tags, shares = tags[1:], [[] for _ in tags[1:]]
        emitter.conclude(call)
        for tag, share in zip(tags, shares, strict=True):
            self._output.send(share, tag)

    def _is_shared(self, work: Work) -> bool:
        """A batch of several callers' packets. Whatever the brick emits on the side is none of theirs."""
        return self._instance.shape.aligned and work.parcel.tag(work.start)[0] != 0

    def _argument(self, work: Work) -> Any:
        if self.form and work.parcel.columnar:
            return self.form.from_columns(work.packets.columns())
        read, work.read = work.read, UNREAD
        if read is UNREAD:
            read = work.packets.read(self.reader)[0]
            read = read if self._instance.shape.batch else read[0]
        return self.form.from_rows(read) if self.form else read

    def _failed(self, work: Work, call: Call, error: Exception, savepoint: Savepoint | None) -> None:
        """A batch is halved until the packets at fault are found. Each is then retried, or set aside."""
        call.open = False
        if isinstance(error, RunError):
            raise error
        # Results that have left would be sent twice, and a batch that stays in the state would count twice.
        if self._state and savepoint and not call.spilled:
            self._state.undo(savepoint)
        policy = self._node.on_error
        if work.stop - work.start > 1:
            if call.spilled or (self._state and not savepoint):
                return self._set_aside(work, error, "in a batch that was partly done")
            self._waiting.extendleft(reversed(work.halves()))
        elif call.spilled:
            self._set_aside(work, error, f"after {call.spilled} of its results were sent")
        elif work.failures < policy.retries:
            self._sleep(backoff(work.failures, policy.backoff))
            self._waiting.appendleft(Work(work.parcel, work.start, work.stop, failures=work.failures + 1))
        else:
            self._set_aside(work, error)

    def _set_aside(self, work: Work, error: Exception, partly: str = "") -> None:
        """A packet that was `partly` done cannot be fed in again."""
        failed, host = work.packets, self._instance.host
        payloads = map(host.setting_aside, failed.plain()) if host else failed.plain()
        port = None if partly else failed.port
        letters = [letter_for_error(self._node.name, payload, error, partly, port) for payload in payloads]
        self._output.set_aside(letters, failed.tags)
