"""The field mapper, which is also what "mapping" on a connection stands for."""

from contextlib import suppress
from typing import Any

from broker_runtime.builtin.bricks.base import ReadyBrick
from broker_runtime.builtin.bricks.fields import read, record
from broker_runtime.builtin.bricks.options import MapperOptions
from broker_runtime.data.dead_letters import Undeliverable


class Mapper(ReadyBrick[MapperOptions]):
    SETTINGS = MapperOptions

    def prepare(self) -> None:
        self.moves = [(target.split("."), source) for target, source in self.settings.mapping.items()]
        self.moved = set(self.settings.mapping.values())

    def process(self, packet: Any) -> dict[str, Any]:
        mapped = {name: value for name, value in record(packet).items() if name not in self.moved}
        for path, source in self.moves:
            if source in self.wiring.optional:
                with suppress(Undeliverable):
                    _put(mapped, path, read(packet, source))
            else:
                _put(mapped, path, read(packet, source))
        return mapped


def _put(packet: dict[str, Any], path: list[str], value: Any) -> None:
    for name in path[:-1]:
        inner = packet.get(name)
        packet[name] = packet = dict(inner) if isinstance(inner, dict) else {}  # a copy, as it may yet be read
    packet[path[-1]] = value
