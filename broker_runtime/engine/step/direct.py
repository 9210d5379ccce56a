"""Calls a brick with plain packets, outside any run: for its plain RPC, and for the test kit."""

from collections.abc import Iterator
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.types import ANY, Type
from broker_runtime.data.codec.batches import batch_form, item_of
from broker_runtime.data.codec.packets import Reader, decode, encode
from broker_runtime.engine.step.instance import Instance
from broker_runtime.engine.step.results import addressed, batch_results


class Misfit(ValueError):
    """The packet is not of the type that the brick takes."""


class DirectCaller:
    def __init__(self, instance: Instance, declared: Type = ANY) -> None:
        self._instance = instance
        self._batch = instance.shape.batch
        self._form = batch_form(instance.shape.packet) if self._batch else None
        self._reader = Reader(item_of(instance.shape.packet) if self._batch else instance.shape.packet, declared)

    def call(self, packet: Any, port: str = DEFAULT_PORT) -> Iterator[tuple[Any, str]]:
        """Each result with its port. A batch brick gets a batch of one."""
        packets, rejected = self._reader.values([as_it_travels(packet)])
        if rejected:
            raise Misfit(rejected[0].cause)
        argument = self._form.from_rows(packets) if self._form else packets if self._batch else packets[0]
        return self._results(self._instance.caller(port)(argument))

    def generate(self) -> Iterator[tuple[Any, str]]:
        """An inlet's one call."""
        return self._results(self._instance.caller(DEFAULT_PORT)(None))

    def _results(self, result: Any) -> Iterator[tuple[Any, str]]:
        return batch_results(result) if self._batch else addressed(result)


def as_it_travels(value: Any) -> Any:
    return decode(encode(value))
