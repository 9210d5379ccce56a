from typing import Any

from broker_runtime.foreign.pyleus.spout_host import SpoutHost, by_default
from broker_runtime.foreign.pyleus.storm.component import Component


class Spout(Component):
    COMPOSER_HOST = SpoutHost

    def next_tuple(self) -> None:
        pass

    @by_default
    def ack(self, tup_id: Any) -> None:
        pass

    @by_default
    def fail(self, tup_id: Any) -> None:
        pass

    def emit(
        self,
        values: Any,
        stream: str | None = None,
        tup_id: Any = None,
        direct_task: int | None = None,
        need_task_ids: bool = True,
    ) -> Any:
        tasks = self._composer.emit(values, stream, tup_id, direct_task)
        return list(tasks) if need_task_ids else None
