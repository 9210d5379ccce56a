"""A flow is a component with all that leads to it. None ever changes, so a notebook's cell may run again."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.builtin import packed
from broker_runtime.data.codec.batches import columns_of
from broker_runtime.data.codec.columns import to_rows
from broker_runtime.data.codec.packets import Unencodable
from composer.errors import UsageError
from composer.notebook import saving
from composer.notebook.running import Running, awaited
from composer.notebook.writing import Output, Stage

BLOCK = 2000  # packets


@dataclass(frozen=True, eq=False)
class Flow:
    """Keywords are the keys that the component has in a solution file, and `name`."""

    _outputs: tuple[Output, ...]
    _keys: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, packets: Iterable[Any], /, name: str = "rows", **keys: Any) -> Flow:
        """From a list, or from the rows of a table such as a DataFrame. They are copied now."""
        if (columns := columns_of(packets)) is not None:
            packets = to_rows(columns)
        elif isinstance(packets, Mapping | str | bytes):
            raise UsageError("Flow.of takes a list of packets, or a table. Put this packet in brackets.")
        blocks, remaining = [], iter(packets)
        while block := list(itertools.islice(remaining, BLOCK)):
            if any(packet is None for packet in block):
                raise UsageError("None is no packet. Leave it out, or put it in a dict.")
            try:
                blocks.append(packed.block_of(block))
            except Unencodable as error:
                raise UsageError(f"These packets cannot be sent. {error}") from None
        return cls(())._then("packets", b"".join(blocks), keys | {"name": name})

    @classmethod
    def read(cls, broker: str, /, **keys: Any) -> Flow:
        return cls(())._then("broker", broker, keys)

    @classmethod
    def inlet(cls, brick: Any, /, **keys: Any) -> Flow:
        """From a brick that takes no packet, such as a generator function."""
        return cls(())._then("brick", brick, keys)

    @classmethod
    def merge(cls, *flows: Flow, **by_port: Flow) -> Flow:
        """Several as one. What follows gets the packets of all; those given by keyword, at that port."""
        outputs = [output for flow in flows for output in flow._outputs]
        outputs += [replace(output, into=port) for port, flow in by_port.items() for output in flow._outputs]
        return cls(tuple(outputs), {key: it for flow in (*flows, *by_port.values()) for key, it in flow._keys.items()})

    def then(self, brick: Any, /, **keys: Any) -> Flow:
        """A function, a class, or a brick as a solution names it."""
        return self._then("brick", brick, keys)

    def write(self, sink: str, /, **keys: Any) -> Flow:
        return self._then("sink", sink, keys)

    def port(self, name: str) -> Flow:
        """Another output port of the last brick."""
        for output in self._outputs:
            output.stage.ports.add(name)
        return replace(self, _outputs=tuple(replace(output, port=name) for output in self._outputs))

    def via(self, **keys: Any) -> Flow:
        """With the keys of the next connection: `grouping`, `first` and `mapping`."""
        return replace(self, _outputs=tuple(replace(it, keys=it.keys | keys) for it in self._outputs))

    def configure(self, **keys: Any) -> Flow:
        """With keys of the solution as a whole, such as `name` or `env`."""
        return replace(self, _keys=self._keys | keys)

    def collect(self, limit: int | None = None) -> list[Any]:
        """Run it, and return its packets. With a `limit` it is a trial on each source's first so many."""
        return Running.collecting(self._outputs, self._keys, limit).result()

    async def collect_async(self, limit: int | None = None) -> list[Any]:
        return await awaited(Running.collecting(self._outputs, self._keys, limit))

    def run(self, fresh: bool = False) -> None:
        """Run a flow that ends in sinks, as `compose run` would."""
        Running.writing(self._outputs, self._keys, fresh).result()

    async def run_async(self, fresh: bool = False) -> None:
        await awaited(Running.writing(self._outputs, self._keys, fresh))

    def save(self, file: str | Path = "solution.json") -> Path:
        """Write it as a solution file, with its functions in bricks/ and its fed packets in data/."""
        return saving.save(self._outputs, self._keys, Path(file))

    def _then(self, kind: str, uses: Any, keys: dict[str, Any]) -> Flow:
        if any(output.stage.kind == "sink" for output in self._outputs):
            raise UsageError("Nothing can follow a sink. Branch off before it, and join the ends with Flow.merge.")
        stage = Stage(kind, uses, keys.pop("name", ""), keys, self._outputs)
        return replace(self, _outputs=(Output(stage, DEFAULT_PORT),))

    def _repr_svg_(self) -> str:
        return saving.picture(self._outputs)

    def __repr__(self) -> str:
        return f"<Flow {saving.outline_text(self._outputs)}>"
