"""Acumos's splitter."""

from collections.abc import Iterator
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.builtin.bricks.base import ReadyBrick
from broker_runtime.builtin.bricks.fields import read
from broker_runtime.builtin.bricks.options import SplitterOptions
from broker_runtime.data.dead_letters import Undeliverable, summary


class Splitter(ReadyBrick[SplitterOptions]):
    SETTINGS = SplitterOptions

    def prepare(self) -> None:
        outputs = self.wiring.outputs
        self.ports = [*self.settings.fields] or [DEFAULT_PORT] if outputs is None else outputs

    def process(self, packet: Any) -> Iterator[tuple[Any, str]]:
        for port in [self._named_port(packet, self.settings.by)] if self.settings.by else self.ports:
            fields = self.settings.fields.get(port)
            yield packet if fields is None else {field: read(packet, field) for field in fields}, port

    def _named_port(self, packet: Any, field: str) -> str:
        value = read(packet, field)
        for port in (str(value).lower() if isinstance(value, bool) else str(value), DEFAULT_PORT):
            if self.is_connected(port):
                return port
        raise Undeliverable(packet, f'Its "{field}" is {summary(value)}. Connect that port, or the default one.')
