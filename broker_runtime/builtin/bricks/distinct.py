"""Drops packets whose key has been seen."""

import time
from typing import Any

from broker_runtime.api.keyed import KeyedState
from broker_runtime.builtin.bricks.base import ReadyBrick
from broker_runtime.builtin.bricks.fields import PLAIN_KEYS, hashable, read, read_time
from broker_runtime.builtin.bricks.options import MICROS, DistinctOptions, names


class Distinct(ReadyBrick[DistinctOptions]):
    SETTINGS = DistinctOptions

    def prepare(self) -> None:
        self.fields = names(self.settings.key)
        # When each key was last seen. The saved state is named by the fields, and so is refused under another key.
        name = ", ".join(self.fields) + (" with expiry" if self.settings.expire_after else "")
        self.held = {name: KeyedState[Any, float](expire_after=self.settings.expire_after)}

    def process(self, packet: Any, port: str) -> Any:
        [seen], key, span = self.held.values(), self._key_of(packet), self.settings.expire_after
        now, last = self._time_of(packet, port) if span else 0, seen.get(key)
        seen[key] = now if last is None else max(now, last)
        return packet if last is None or (span and now - last > span) else None

    def _key_of(self, packet: Any) -> Any:
        """It must begin with the values by which the packet was routed, where NaN goes with null."""
        values = [read(packet, field) for field in self.fields]
        if len(values) == 1 and values[0].__class__ in PLAIN_KEYS:
            return values[0]
        parts = [hashable(value, packet, field) for value, field in zip(values, self.fields, strict=True)]
        nans = [at for at, part in enumerate(parts) if part is None and values[at] is not None]
        if len(parts) == 1 and not (nans or isinstance(parts[0], tuple)):
            return parts[0]
        return (*parts, *nans)

    def _time_of(self, packet: Any, port: str) -> float:
        if (field := self.wiring.times.get(port)) is None:
            return time.time()
        seconds, _ = read_time(packet, field)
        self.refuse_other_unit(round(seconds * MICROS))
        return seconds
