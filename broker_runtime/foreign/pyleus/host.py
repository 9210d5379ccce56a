"""What hosting a spout and hosting a bolt share: settings, and tuples as packets."""

import json
import os
from typing import Any, NamedTuple

from broker_runtime.api.brick import DEFAULT_PORT, DEFAULT_STREAM, output_streams
from broker_runtime.engine.step.host import Host, Surroundings, hosted_shape
from broker_runtime.engine.step.shape import Shape
from broker_runtime.errors import RunError
from broker_runtime.foreign.pyleus.tuples import ROOTS, TRACED

DIALECT = "pyleus"
CONF, LOGGING_CONFIG = "PYLEUS_CONF", "PYLEUS_LOGGING_CONFIG"  # environment variables
TIMEOUT, SPOUT_WAIT = "topology.message.timeout.secs", "topology.sleep.spout.wait.strategy.time.ms"

started: list[Any] = []  # the components whose `run` was called


class StormConfig(dict[str, Any]):
    @property
    def tick_tuple_freq(self) -> float | None:
        return self.get("topology.tick.tuple.freq.secs")


class StormStream(NamedTuple):
    fields: tuple[str, ...] | None
    plain_port: str | None
    traced_port: str | None
    tasks: tuple[int, ...]


class ComponentHost(Host):
    DIALECT = DIALECT

    def __init__(self, brick: Any, around: Surroundings) -> None:
        self.object = next((made for made in reversed(started) if type(made) is brick), None) or brick()
        self.object.options, self.object.context = around.options, around.context
        given = json.loads(os.environ.get(CONF, "{}"))
        self.object.conf = self.conf = StormConfig({TIMEOUT: 30, SPOUT_WAIT: 1, **given, **around.conf})
        self.object._composer = self
        self.fixtures = {"pyleus host": self}
        self.log = around.adapter.log
        self._send = around.adapter.emit_new_packet
        self._streams: dict[str | None, StormStream] = {
            port: _stream(port, fields, around) for port, fields in _declared(brick).items()
        }
        if default := self._streams.get(DEFAULT_PORT):
            self._streams |= {None: default, DEFAULT_STREAM: default}

    @staticmethod
    def shape(brick: Any, inlet: bool) -> Shape:
        if inlet != hasattr(brick, "next_tuple"):
            role = "a bolt, but nothing is connected to it" if inlet else "a spout, but it is given inputs"
            raise RunError(f"{brick.__name__} is {role}. Check its module, and its groupings.")
        return hosted_shape(brick.OPTIONS or (), ports=_declared(brick))

    def setup(self) -> None:
        self.object.initialize()

    def send(self, values: Any, name: str | None, roots: Any, direct_task: int | None) -> tuple[int, ...]:
        if direct_task is not None:
            raise RunError("Composer has no direct grouping. Emit a key, and use a fields_grouping on it.")
        if (stream := self._streams.get(name)) is None:
            raise ValueError(f'The stream "{name}" is not in OUTPUT_FIELDS.')
        fields, plain_port, traced_port, tasks = stream
        if not isinstance(values, list | tuple) or (fields and len(fields) != len(values)):
            raise ValueError(f"emit() takes a list or a tuple of {', '.join(fields or ['values'])}, not {values!r}.")
        packet: Any = dict(zip(fields, values, strict=False)) if fields else list(values)
        if plain_port:
            self._send(packet, plain_port)
        if traced_port:
            if roots:
                packet = packet if fields else {str(index): value for index, value in enumerate(packet)}
                packet[ROOTS] = roots
            self._send(packet, traced_port)
        return tasks


def _declared(brick: Any) -> dict[str, tuple[str, ...] | None]:
    return output_streams(brick.OUTPUT_FIELDS) or {DEFAULT_PORT: None}


def _stream(port: str, fields: tuple[str, ...] | None, around: Surroundings) -> StormStream:
    blueprint = around.blueprint
    outputs = [one for one in blueprint.outputs(around.node.name) if one.source_port.removesuffix(TRACED) == port]
    traced = next((one.source_port for one in outputs if blueprint.node(one.target).dialect == DIALECT), None)
    receivers = {one.target for one in outputs}
    tasks = tuple(task for task, name in around.context["task->component"].items() if name in receivers)
    return StormStream(fields, None if traced == port else port, traced, tasks)
