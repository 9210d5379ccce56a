"""Reads a broker's chunks, and knows at each moment where reading would go on."""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import NO_ANSWER_YET, Broker, Chunk, Outage, Rejected
from broker_runtime.data.codec.columns import length, take, to_rows
from broker_runtime.data.codec.loads import Load, has_arrow, load_of
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.engine.member.role import Assignment, Declined, Outlets, Source
from broker_runtime.engine.wire.control import DATA, Beat, Origin, Start, digest
from broker_runtime.errors import RunError
from broker_runtime.system.secrets import without_secrets
from broker_runtime.system.variables import fill

SILENCE = 1.0  # seconds; a live broker yields twice as often, unless a connection or a query holds it up


class HostedBroker(Source):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.broker: Broker[Any] = assignment.plugin()
        self.outlives_generations = self.node.live and not self.broker.REPLAYS
        self._position: Any = None
        self._beyond = 0  # packets sent since the position; a chunk may be minutes of work for a slow brick
        self._anchored = True  # the position, or the start, is where the current chunk begins
        self._named = False
        self._saved: Any = None
        self._to_replay: list[Rejected] = []
        self._committed: Any = None
        self._done_before: float | None = 0.0  # the current chunk; not known just after a resume
        self._asked_at = math.inf  # for the chunk that has yet to come

    @property
    def can_checkpoint(self) -> bool:
        return self._named or self.outlives_generations

    @property
    def urgent(self) -> bool:
        return self.broker.awaits_commit and self._position != self._saved

    def fingerprint(self) -> str:
        return "" if self.node.live else self.broker.fingerprint()

    def origin(self) -> Origin:
        if self.outlives_generations:
            return {}  # it has no position
        named = msgspec.to_builtins(self.broker.origin(), enc_hook=str)
        for mount in self.node.mounts:
            if mount.setting in named:  # as written, and so the same in a container or in a folder that has moved
                written = fill(self.node.settings[mount.setting], os.environ)
                named[mount.setting] = os.path.normpath(written.removeprefix(mount.prefix))
        if self.broker.context.endless and not self.node.live and (version := self.broker.data_version()):
            named[DATA] = version
        return {key: digest(value) for key, value in without_secrets(named).items()}

    def restore(self, saved: bytes, start: Start) -> None:
        shared_out = self.node.shares_fixed_data and self.fingerprint()
        self.broker.close()
        self.broker = self.assignment.plugin(start.run_id)
        if shared_out and shared_out != self.fingerprint():
            raise RunError("Its data changed as its replicas shared it out. Start again.")
        self._to_replay = [Rejected(decode(packet), "", where, mendable=True) for where, packet in start.letters]
        if saved:
            self._position, self._beyond = decode(saved)
            self._named, self._done_before = True, 0.0 if self._position is None else None

    def produce(self) -> bool:
        skip = self._beyond
        for chunk in self._chunks():
            count = len(chunk.packets) if isinstance(chunk.packets, list) else length(chunk.packets)
            self._send(chunk, min(skip, count), count, still_to_skip=max(0, skip - count))
            skip = max(0, skip - count)
            self._commit_position()
            if self.urgent:
                self.output.wake()
            if self.broker.context.stopping.is_set():
                return False
        if self.node.incremental and not self._anchored:
            raise RunError("It cannot say where it ended, so the next run would take the same records again.")
        return not self.broker.context.stopping.is_set()

    def replay(self) -> bool:
        """No chunk has a position, so that a replay that is cut off starts over, with all of its letters."""
        from broker_runtime.mapping import Mapper

        if letters := self._to_replay:
            mapper = Mapper(self.node.gives, self.node.mapping)
            for chunk in self.broker.reread(letters) or [mapper.again(letters)]:
                count = len(chunk.packets) if isinstance(chunk.packets, list) else length(chunk.packets)
                self._send(replace(chunk, position=None), 0, count, still_to_skip=0)
        return True

    def progress(self) -> object:
        return repr(self._position)

    def describe(self, beat: Beat) -> None:
        beat.lag = self.broker.context.health.lag

    def outage(self) -> Outage | None:
        silent = self.node.live and time.monotonic() > self._asked_at + SILENCE
        return self.broker.context.health.outage or (NO_ANSWER_YET if silent else None)

    def snapshot(self, finished: bool) -> bytes:
        if not (finished or self.can_checkpoint):
            raise Declined
        saved = encode([self._position, self._beyond])
        self._saved = decode(saved)[0]
        return saved

    def commit(self, publish: bool) -> None:
        if publish and (self.node.limit is None or not self.broker.REPLAYS):  # a trial leaves no position behind
            self._committed = self._saved

    def terminate(self) -> None:
        self.broker.context.stopping.set()

    def close(self) -> None:
        self._commit_position()
        self.broker.close()

    def _chunks(self) -> Iterator[Chunk]:
        self._asked_at = time.monotonic()
        for chunk in self.broker.read(self._position):
            self._asked_at = math.inf
            yield chunk
            self._asked_at = time.monotonic()
        self._asked_at = math.inf

    def _send(self, chunk: Chunk, start: int, count: int, still_to_skip: int) -> None:
        port = self.outbox.ports[DEFAULT_PORT]
        while True:
            # A live source may give its records in another order next time, so its chunks are sent whole.
            stop = count if self.node.live or chunk.whole else min(count, start + port.portion)
            load = self._load(chunk, start, stop, count)
            with self.outbox.turn():
                self.outbox.declare(chunk.type)
                if load.packets:
                    self.outbox.put(port, load)
                self._note_progress(chunk, stop / count if count else 1.0)
                if stop == count:
                    self.letters.rejected(chunk.rejected)
                    self.letters.give_up_if_hopeless(succeeded=self.outbox.packets_sent > 0)
                    self._position, self._beyond = chunk.position, still_to_skip
                    self._named = self._anchored = chunk.position is not None
                    return
                self._beyond, self._named = stop, self._anchored and chunk.position is not None
            start = stop

    def _note_progress(self, chunk: Chunk, sent: float) -> None:
        if chunk.done is not None:
            before = chunk.done if self._done_before is None else self._done_before
            self.done, self._done_before = before + (chunk.done - before) * sent, chunk.done if sent == 1 else before

    def _load(self, chunk: Chunk, start: int, stop: int, count: int) -> Load:
        packets = chunk.packets
        if self.node.live and isinstance(packets, dict) and not has_arrow(packets):
            packets = to_rows(packets)  # rows can be shared out a few at a time
        if stop - start < count:
            packets = packets[start:stop] if isinstance(packets, list) else take(packets, slice(start, stop))
        return load_of(packets)

    def _commit_position(self) -> None:
        position, self._committed = self._committed, None
        if position is not None:
            self.broker.commit(position)
