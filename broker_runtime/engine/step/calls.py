"""One call of a brick: from its packets to their outcomes, whether it returns or raises."""

from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from inspect import isasyncgen
from typing import Any

from msgspec import Struct

from broker_runtime.api.brick import Retry
from broker_runtime.data import unread
from broker_runtime.data.codec.batches import batch_form, item_of
from broker_runtime.data.codec.loads import NO_REQUEST
from broker_runtime.data.codec.packets import Reader
from broker_runtime.data.dead_letters import Undeliverable, dead_letter, letter_for_error
from broker_runtime.engine.step.blame import timed_out
from broker_runtime.engine.step.brick import Brick
from broker_runtime.engine.step.call import Call
from broker_runtime.engine.step.deadlines import TimedOut
from broker_runtime.engine.step.emitter import LOOK_AGAIN, Emitter
from broker_runtime.engine.step.failure import failing_the_run
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.requests import Cancelled, Notices
from broker_runtime.engine.step.results import aligned_entries, batch_results
from broker_runtime.engine.step.setting import Setting
from broker_runtime.engine.step.work import Outcome, Work, dump_outcome
from broker_runtime.errors import RunError
from broker_runtime.system.debugging import ADVICE, post_mortem
from broker_runtime.system.retry import backoff


class Ended(Struct):
    """What follows from a call."""

    outcomes: list[Outcome] = []
    failed: list[tuple[int, Exception]] = []  # single packets of an ALIGNED batch, by index
    again: list[Work] = []
    backoff: float = 0.0  # seconds before those are tried
    hold_all: float = 0.0  # seconds before any call is made


class Calls:
    def __init__(self, brick: Brick, setting: Setting, emitter: Emitter, notices: Notices | None = None) -> None:
        node, cache, self._gets_references = setting.node, setting.cache, setting.gets_references
        shape = self._shape = brick.shape
        self.form = batch_form(shape.packet) if shape.batch else None
        self.reader = Reader(item_of(shape.packet) if shape.batch else shape.packet, node.takes)
        self._brick, self._node, self._emitter, self._cache = brick, node, emitter, cache
        self._notices = notices

    def context_for(self, work: Work, spills: bool) -> Call:
        """What a batch of several callers' packets emits on the side is none of theirs."""
        return Call(NO_REQUEST if self._shape.aligned else work.parcel.tag(work.start), spills=spills)

    def run(self, work: Work, call: Call) -> Ended:
        self._emitter.enter(call)
        return self._returned(work, call, self._brick.instance.caller(work.parcel.port)(self._argument(work)))

    async def run_async(self, work: Work, call: Call) -> Ended:
        self._emitter.enter(call).is_task = True
        if not (self._notices and call.tag[0]):
            return await self._awaited(work, call)
        with self._cancellable(call, self._notices):
            return await self._awaited(work, call)

    def if_cancelled(self, work: Work, error: BaseException | None = None) -> Ended | None:
        """Nothing becomes of packets whose callers have left, before their call or with this `error` in it."""
        is_cancellation = error is None or type(error).__name__ in (Cancelled.__name__, "CancelledError")
        if self._notices and self._notices.cancelled and is_cancellation and self._notices.are_cancelled(work.tags):
            return Ended([Outcome(place, 1) for place in work.places[work.start : work.stop]])
        return None

    @contextmanager
    def _cancellable(self, call: Call, notices: Notices) -> Iterator[None]:
        notices.cancellers[call] = call.tag[0], self._brick.instance.loop.canceller()
        try:
            yield
        finally:
            notices.cancellers.pop(call, None)

    async def _awaited(self, work: Work, call: Call) -> Ended:
        import asyncio  # slow to import, and only an async brick has it already

        result = self._brick.instance.caller(work.parcel.port, awaited=False)(self._argument(work))
        if not isasyncgen(result):
            return self._returned(work, call, await result)
        if self._shape.aligned:
            return self._returned(work, call, iter([batch async for batch in result]))
        async with aclosing(result):
            async for each in result:
                self._deliver(each)
                while self._emitter.is_ahead(call):
                    await asyncio.sleep(LOOK_AGAIN)
        return self._returned(work, call, None)

    def raised(self, work: Work, call: Call, error: BaseException) -> Ended:
        """A batch is halved until the packets at fault are found. Each is then retried, or set aside."""
        error = self.of_the_packet(error)
        # Results that have left would be sent twice.
        if work.count > 1 and call.spilled:
            return Ended(self._set_aside(work, error, "in a batch that was partly done"))
        if call.spilled:
            return Ended(self._set_aside(work, error, f"after {call.spilled} of its results were sent"))
        if work.count > 1 and not isinstance(error, Retry):
            return Ended(again=[work.again(0, work.count // 2), work.again(work.count // 2, work.count)])
        ended = Ended()
        self._retry_or_set_aside(work.again(0, work.count, work.failures), error, ended)
        return ended

    def settle_failed(self, work: Work, ended: Ended) -> None:
        for index, error in ended.failed:
            self._retry_or_set_aside(work.again(index, index + 1, work.failures), self.of_the_packet(error), ended)

    def of_the_packet(self, error: BaseException) -> Exception:
        """Raises what is the run's failure, and not the packet's."""
        if isinstance(error, TimedOut):
            return TimeoutError(timed_out(self._node.timeout or 0)).with_traceback(error.__traceback__)
        if type(error).__name__ == "BdbQuit":
            raise RunError(f"The debugger has quit. {ADVICE}")
        if isinstance(error, Exception) and not isinstance(error, RunError):
            return error
        if type(error).__name__ == "CancelledError":
            return RuntimeError("The call was cancelled.").with_traceback(error.__traceback__)
        with failing_the_run("process"):
            raise error

    def guilty(self, work: Work, cause: str, traceback: str) -> Ended:
        [payload] = self._payloads(work)
        letter = dead_letter(self._node.name, payload, cause, "", traceback, work.parcel.port)
        return Ended([Outcome(work.place, 1, (), [letter], work.tags)])

    def has_references(self, packets: Parcel) -> bool:
        """Such packets are read, and checked, only for their call."""
        return self._gets_references and unread.MARK in bytes(packets.body)

    def _argument(self, work: Work) -> Any:
        if work.read is None and self.has_references(work.packets):
            read, misfits = self.reader.values(unread.filled_in(work.packets.plain()))
            if misfits:
                raise Undeliverable(None, misfits[0].cause)
        elif self.form and work.parcel.columnar:
            return self.form.from_columns(work.packets.columns())
        elif work.read is not None:
            read = work.read[work.start : work.stop]
        elif self.form and self.reader.takes_anything and (table := self.form.from_large(work.packets.large_packets)):
            return table
        else:
            read = work.packets.read(self.reader)[0][:]
        return self.form.from_rows(read) if self.form else read if self._shape.batch else read[0]

    def _deliver(self, result: Any) -> None:
        (self._emitter.deliver_batch if self._shape.batch else self._emitter.deliver)(result)

    def _returned(self, work: Work, call: Call, result: Any) -> Ended:
        if self._shape.aligned and (self._cache or work.parcel.tag(work.start)[0] or _has_failures(result)):
            ended = self._by_position(work, call, result)
        else:
            call.streams = call.streams and (call.spilled > 0 or isinstance(result, Iterator))
            self._deliver(result)
            tags = [call.tag, *work.tags[1:]] if work.parcel.tags else ()
            ended = Ended([Outcome(work.place, work.count, call.results, call.letters, tags)])
        if self._cache and not (call.letters or call.spilled or (self._shape.aligned and call.results)):
            keys = dict(zip(work.places[work.start : work.stop], cache_keys(work.packets), strict=True))
            for outcome in ended.outcomes:
                self._cache.put(keys[outcome.place], dump_outcome(outcome))
        return ended

    def _by_position(self, work: Work, call: Call, result: Any) -> Ended:
        ended, (entries, port) = Ended(), aligned_entries(result, work.count)
        is_plain = not (self._cache or call.results or call.letters or isinstance(entries[0], Exception))
        if is_plain and work.parcel.tags and (alike := self._emitter.packed_alike(entries, port)):
            return Ended([Outcome(work.place, work.count, alike, (), work.tags, one_each=True)])
        for index, entry in enumerate(entries):
            if isinstance(entry, Exception):
                ended.failed.append((index, entry))
                continue
            results = [sent for one in batch_results(([entry], port)) for sent in self._emitter.packed(*one)]
            at = work.start + index
            ended.outcomes.append(Outcome(work.places[at], 1, results, (), work.parcel.tags[at : at + 1]))
        if ended.outcomes:
            ended.outcomes[0].aside, ended.outcomes[0].letters_aside = call.results, call.letters
        return ended

    def _retry_or_set_aside(self, work: Work, error: Exception, ended: Ended) -> None:
        policy = self._node.on_error
        if isinstance(error, Retry):
            ended.hold_all = max(ended.hold_all, error.after)
            ended.again.append(work)
        elif work.failures < policy.retries:
            ended.backoff = backoff(work.failures, policy.backoff)
            work.failures += 1
            ended.again.append(work)
        else:
            ended.outcomes += self._set_aside(work, error)

    def _set_aside(self, work: Work, error: Exception, partly: str = "") -> list[Outcome]:
        """A packet that was `partly` done cannot be fed in again."""
        post_mortem(error)
        port, tags = None if partly else work.parcel.port, work.parcel.tags
        letters = (letter_for_error(self._node.name, payload, error, partly, port) for payload in self._payloads(work))
        return [
            Outcome(work.places[at], 1, (), [letter], tags[at : at + 1])
            for at, letter in enumerate(letters, work.start)
        ]

    def _payloads(self, work: Work) -> Iterator[Any]:
        host, packets = self._brick.host, work.packets.plain()
        packets = unread.filled_in(packets) if self._gets_references else packets
        return map(host.setting_aside, packets) if host else iter(packets)


def cache_keys(packets: Parcel) -> list[bytes]:
    port = packets.port.encode() + b"\0"
    return [port + row for row in packets.encoded()]


def _has_failures(result: Any) -> bool:
    batch = result[0] if result.__class__ is tuple else result
    return isinstance(batch, list) and any(isinstance(entry, Exception) for entry in batch)
