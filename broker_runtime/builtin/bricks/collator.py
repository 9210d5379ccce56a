"""Acumos's collator. Packets belong together by their key, and within a key by their order."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any

from broker_runtime.builtin.bricks.base import UNMATCHED_PORT, ReadyBrick, State
from broker_runtime.builtin.bricks.fields import key_fields, key_reader, read, record
from broker_runtime.builtin.bricks.options import CollatorOptions, names
from broker_runtime.data.codec.values import encode
from broker_runtime.data.dead_letters import Undeliverable
from broker_runtime.engine.step.call import current_request
from broker_runtime.errors import RunError

Queues = dict[str, deque[Any]]  # by input port; none is empty


@dataclass(kw_only=True)
class Waiting(State):
    by_key: OrderedDict[Any, Queues] = field(default_factory=OrderedDict)
    count: int = 0


class Collator(ReadyBrick[CollatorOptions]):
    SETTINGS = CollatorOptions
    PORTS = [UNMATCHED_PORT]

    def prepare(self) -> None:
        self.key = names(self.settings.key)
        self.key_of = key_reader(self.key)
        self.state = Waiting()
        # By order or key alone, two callers' packets could be put together.
        self.by_request: dict[int, Waiting] = {}

    def process(self, packet: Any, port: str) -> Any:
        if not (request := current_request()):
            return self._collate(self.state, packet, port)
        result = self._collate(self.by_request.setdefault(request, Waiting()), packet, port)
        if not self.by_request[request].count:
            del self.by_request[request]
        return result

    def finish(self) -> None:
        self._refuse_shifted_pairs()
        self._give_up(self.state)
        self.state.ended = True

    def _on_drained(self) -> None:
        """Nothing is on its way, so a request's packets that still wait will get no partner."""
        while self.by_request:
            self._give_up(self.by_request.popitem()[1])
        if self.wiring.endless and self.wiring.in_step:
            self._refuse_shifted_pairs()

    def _refuse_shifted_pairs(self) -> None:
        """By order, a packet that is left over does not tell which one lost its partner."""
        if self.key or not self.state.count:
            return
        [queues] = self.state.by_key.values()
        ahead = max(queues, key=lambda port: len(queues[port]))
        behind = next(port for port in self.wiring.inputs if port not in queues)
        raise RunError(
            f"pairs packets by order, but got {len(queues[ahead]):,} more from {ahead} than from {behind}, "
            'so its pairs may be shifted. Add "key" to its options: a field that partners share.'
        )

    def _collate(self, state: Waiting, packet: Any, port: str) -> Any:
        key = self.key_of(packet)
        queues = state.by_key.setdefault(key, {})
        queues.setdefault(port, deque()).append(packet)
        state.count += 1
        if len(queues) < len(self.wiring.inputs):
            return self._stay_bounded(state)
        group = {port: queues[port].popleft() for port in self.wiring.inputs}
        state.count -= len(group)
        state.by_key[key] = {port: queue for port, queue in queues.items() if queue}
        if not state.by_key[key]:
            del state.by_key[key]
        try:
            return self._collated(key, group)
        except Undeliverable as error:
            return self.adapter.set_aside(group, str(error))

    def _give_up(self, state: Waiting) -> None:
        while state.by_key:
            self._give_up_oldest(state)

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

    def _stay_bounded(self, state: Waiting) -> None:
        if state.count <= self.settings.max_held:
            return
        if self.wiring.endless and self.key:
            return self._give_up_oldest(state)
        raise RunError(
            f"holds more than {self.settings.max_held:,} packets that wait for another input. "
            'Does one input drop packets? If it is only slow, raise "max_held".'
        )

    def _give_up_oldest(self, state: Waiting) -> None:
        _, queues = state.by_key.popitem(last=False)
        absent = " or ".join(port for port in self.wiring.inputs if port not in queues)
        for queue in queues.values():
            state.count -= len(queue)
            for packet in queue:
                self.divert(packet, UNMATCHED_PORT, f"No packet from {absent} came to go with it.")


def _same(one: Any, other: Any) -> bool:
    """Arrays and NaN are not equal to their own copies."""
    return encode(one) == encode(other) or (isinstance(one, int | float) and (one == other) is True)
