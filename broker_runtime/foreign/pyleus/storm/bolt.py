from typing import Any

from broker_runtime.foreign.pyleus.bolt_host import BoltHost, SimpleBoltHost
from broker_runtime.foreign.pyleus.storm.component import Component
from broker_runtime.foreign.pyleus.tuples import StormTuple


class Bolt(Component):
    COMPOSER_HOST: type[BoltHost] = BoltHost

    def process_tuple(self, tup: StormTuple) -> None:
        pass

    def ack(self, tup: StormTuple) -> None:
        self._composer.ack(tup)

    def fail(self, tup: StormTuple) -> None:
        self._composer.fail(tup)

    def emit(
        self,
        values: Any,
        stream: str | None = None,
        anchors: list[StormTuple] | None = None,
        direct_task: int | None = None,
        need_task_ids: bool = True,
    ) -> Any:
        tasks = self._composer.emit(values, stream, anchors, direct_task)
        return list(tasks) if need_task_ids else None


class SimpleBolt(Bolt):
    COMPOSER_HOST = SimpleBoltHost

    def process_tick(self) -> None:
        pass
