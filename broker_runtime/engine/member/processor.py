"""A brick with inputs: the calling loop, and what follows when a call raises."""

import time
from collections.abc import Callable, Iterator
from operator import length_hint
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.packets import Reader, encode
from broker_runtime.engine.member.hosted_brick import HostedBrick, failing_the_run
from broker_runtime.engine.member.parcel import Parcel
from broker_runtime.engine.member.role import Assignment, Consumer, Outlets
from broker_runtime.engine.wire.frames import PACKET_LIMIT
from broker_runtime.engine.wire.outbox import Port
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.errors import RunError

LONGEST_BACKOFF = 60.0


class Processor(HostedBrick, Consumer):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.pace = Pace()
        self.lag = getattr(self.instance.object, "watermark_lag", 0.0)
        self.reader = self._reader()
        self._remaining: Iterator[Any] = iter(())
        self._usual: type | None = None  # the class of the payloads that it returns for the default port
        self._splits_state = self.node.replicas > 1 and any(
            connection.grouping is None for connection in assignment.blueprint.inputs(self.node.name)
        )
        self._next_split_check = 0.0

    def consume(self, parcel: Parcel) -> None:
        self.emitter.calling = self.emitter.holding = True
        try:
            self._consume(parcel)
        except SystemExit:
            with failing_the_run("process"):
                raise
        self.emitter.calling = False
        self.emitter.release_loose()
        if self._splits_state and time.monotonic() > self._next_split_check:
            self._refuse_split_state()

    def progress(self) -> int:
        return length_hint(self._remaining)

    def release(self) -> bool:
        return self.emitter.release_loose()

    def tick(self) -> None:
        self.run_hook("on_tick")

    def watermark(self, time: Any) -> None:
        self.run_hook("on_watermark", time)

    def snapshot(self, finished: bool) -> bytes:
        if not finished:
            self._refuse_split_state()
        return super().snapshot(finished)

    def finish(self) -> None:
        self._refuse_split_state()
        super().finish()

    def _reader(self) -> Reader:
        return Reader(self.instance.shape.packet, self.node.takes)

    def _consume(self, parcel: Parcel) -> None:
        packets, rejected = parcel.read(self.reader)
        if rejected and packets:
            # Keep positions in the parcel and in the list the same, for `_mend`.
            for half in parcel.halves():
                self._consume(half)
            return
        self.letters.rejected(rejected, parcel.port)
        process = self.instance.caller(parcel.port)
        remaining = self._remaining = iter(packets)
        while True:
            try:
                return self._call_each(process, remaining)
            except RunError:
                raise
            except Exception as error:
                index = len(packets) - length_hint(remaining) - 1
                self._mend(parcel.part(index, index + 1), error)

    def _call_each(self, process: Callable[[Any], Any], packets: Iterator[Any]) -> None:
        """The hot loop. Whatever is not a plain payload for the default port takes the general path."""
        emitter, held = self.emitter, self.emitter.held
        port = self.outbox.ports.get(DEFAULT_PORT) or Port(DEFAULT_PORT)
        usual = self._usual
        pack = emitter.encoder(usual) if usual else encode
        append, room = port.buffer.append, port.budget
        for packet in packets:
            result = process(packet)
            if result.__class__ is usual and not held:
                try:
                    data = pack(result)
                except Exception:
                    data = emitter.pack(result)
                room -= len(data)
                if room >= 0:
                    append(data)
                    continue
                append(data if len(data) <= PACKET_LIMIT else emitter.pack(result))
                self.outbox.flush()
                room = port.budget
            elif result is not None or held:
                emitter.deliver(result)
                emitter.release()
                if port.routes and result is not None and not isinstance(result, tuple | Iterator):
                    usual = self._usual = result.__class__
                    pack = emitter.encoder(usual)

    def _call_once(self, parcel: Parcel) -> None:
        self._call_each(self.instance.caller(parcel.port), iter(parcel.read(self.reader)[0]))

    def _mend(self, one: Parcel, error: Exception) -> None:
        """Retry one packet as it came, and set it aside if that does not help."""
        policy = self.node.on_error
        spilled = self.emitter.discard()
        for attempt in range(policy.retries):
            if spilled:
                break  # a retry would send them twice
            time.sleep(min(policy.backoff * 2**attempt, max(LONGEST_BACKOFF, policy.backoff)))
            try:
                return self._call_once(one)
            except RunError:
                raise
            except Exception as again:
                error, spilled = again, self.emitter.discard()
        where = f"after {spilled} of its results were sent" if spilled else ""
        payload = self.instance.host.setting_aside(one.plain()[0]) if self.instance.host else one.plain()[0]
        self.letters.raised(payload, error, None if spilled else one.port, where)

    def _refuse_split_state(self) -> None:
        if not self._splits_state:
            return
        started = time.monotonic()
        if names := self.tracker.changed():
            raise RunError(
                f"keeps state ({', '.join(names)}), and each of its {self.node.replicas} replicas would see only some "
                'of a key\'s packets. Give its connection "grouping": {"fields": ["KEY"]}; or list a mere cache in '
                'TRANSIENT; or state "grouping": "shuffle" if each replica is meant to keep its own.'
            )
        self._next_split_check = time.monotonic() + max(1.0, 100 * (time.monotonic() - started))
