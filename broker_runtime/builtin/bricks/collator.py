"""Acumos's collator. Packets belong together by their key, and within a key by their order."""

import math
from typing import Any

from broker_runtime.builtin.bricks.base import UNMATCHED_PORT
from broker_runtime.builtin.bricks.fields import key_fields, key_reader, read, record
from broker_runtime.builtin.bricks.keeping import KeepingBrick
from broker_runtime.builtin.bricks.options import CollatorOptions, names
from broker_runtime.builtin.bricks.queues import Queue
from broker_runtime.data.codec.values import encode
from broker_runtime.data.dead_letters import Undeliverable
from broker_runtime.engine.keyed.timed import TimedState
from broker_runtime.engine.step.call import current_request
from broker_runtime.errors import RunError


class Collator(KeepingBrick[CollatorOptions]):
    """Packets wait in the queue (key, port). Each has a timer, by which they are counted and the oldest is found."""

    SETTINGS = CollatorOptions
    PORTS = [UNMATCHED_PORT]

    def prepare(self) -> None:
        super().prepare()
        self.key = names(self.settings.key)
        self.key_of = key_reader(self.key)
        self.held.is_used = False
        # By order or key alone, two callers' packets could be put together.
        self.by_request: dict[int, TimedState] = {}

    def process(self, packet: Any, port: str) -> Any:
        if not (request := current_request()):
            self.held.is_used = True
            return self._collate(self.held, packet, port)
        if (held := self.by_request.get(request)) is None:
            held = self.by_request[request] = TimedState(self)
        result = self._collate(held, packet, port)
        if not held:
            del self.by_request[request]
        return result

    def finish(self) -> None:
        self._refuse_shifted_pairs()
        self._give_up(self.held)
        self.held.is_used = True

    def take_note(self, note: None) -> None:
        self.held.is_used = bool(self.held)

    def take_released(self, state: Any) -> None:
        self.held.is_used = True
        for key, queues in state.by_key.items():
            for port, packets in queues.items():
                for packet in packets:
                    _hold(self.held, key, port, packet)

    def _on_drained(self) -> None:
        """Nothing is on its way, so a request's packets that still wait will get no partner."""
        while self.by_request:
            self._give_up(self.by_request.popitem()[1])
        if self.wiring.endless and self.wiring.in_step:
            self._refuse_shifted_pairs()

    def _refuse_shifted_pairs(self) -> None:
        """By order, a packet that is left over does not tell which one lost its partner."""
        if self.key or not self.held:
            return
        counts = {port: len(Queue(self.held, ((), port))) for port in self.wiring.inputs}
        ahead, behind = max(counts, key=counts.__getitem__), min(counts, key=counts.__getitem__)
        raise RunError(
            f"pairs packets by order, but got {counts[ahead]:,} more from {ahead} than from {behind}, "
            'so its pairs may be shifted. Add "key" to its options: a field that partners share.'
        )

    def _collate(self, held: TimedState, packet: Any, port: str) -> Any:
        key, inputs = self.key_of(packet), self.wiring.inputs
        for other in inputs:
            if other != port and (key, other) not in held:
                _hold(held, key, port, packet)
                return self._stay_bounded(held)
        group = {each: packet if each == port else _take(held, key, each) for each in inputs}
        try:
            return self._collated(key, group)
        except Undeliverable as error:
            return self.adapter.set_aside(group, str(error))

    def _give_up(self, held: TimedState) -> None:
        while held:
            self._give_up_oldest(held)

    def _collated(self, key: Any, group: dict[str, Any]) -> dict[str, Any]:
        if self.settings.into:
            return {**key_fields(self.key, key), self.settings.into: list(group.values())}
        if self.settings.fields:
            picked = {name: read(group, source) for name, source in self.settings.fields.items()}
            return key_fields(self.key, key) | picked
        merged: dict[str, Any] = {}
        for port, packet in group.items():
            for name, value in record(packet).items():
                if name in merged and not _same(merged[name], value):
                    raise Undeliverable(
                        group, f'Its inputs differ in "{name}". Choose with "fields": {{"{name}": "{port}.{name}"}}.'
                    )
                merged[name] = value
        return merged

    def _stay_bounded(self, held: TimedState) -> None:
        if len(held.timers) <= self.settings.max_held:
            return
        if self.wiring.endless and self.key:
            return self._give_up_oldest(held)
        raise RunError(
            f"holds more than {self.settings.max_held:,} packets that wait for another input. "
            'Does one input drop packets? If it is only slow, raise "max_held".'
        )

    def _give_up_oldest(self, held: TimedState) -> None:
        """With all others of its key."""
        _, (key,) = next(held.timers.take(math.inf))
        absent = " or ".join(port for port in self.wiring.inputs if (key, port) not in held)
        for port in self.wiring.inputs:
            while (key, port) in held:
                self.divert(_take(held, key, port), UNMATCHED_PORT, f"No packet from {absent} came to go with it.")


def _hold(held: TimedState, key: Any, port: str, packet: Any) -> None:
    Queue(held, (key, port)).append((held.timers.add(0, (key,)), packet))


def _take(held: TimedState, key: Any, port: str) -> Any:
    timer, packet = Queue(held, (key, port)).popleft()
    held.timers.cancel(timer, (key,))
    return packet


def _same(one: Any, other: Any) -> bool:
    """Arrays and NaN are not equal to their own copies."""
    return encode(one) == encode(other) or (isinstance(one, int | float) and (one == other) is True)
