"""Calls a Titan brick of either generation, with Ujo on its side of the edge and plain packets on ours."""

import inspect
import pickle
from functools import partial
from types import SimpleNamespace
from typing import Any

from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.engine.step.host import Host, Surroundings, hosted_shape
from broker_runtime.engine.step.shape import Shape
from broker_runtime.errors import RunError
from broker_runtime.foreign.titanfe.adapter import TitanAdapter
from broker_runtime.foreign.ujotypes.variants.container import UjoList, UjoMap, viewed

TRIGGER = "TRIGGER"


class TitanHost(Host):
    DIALECT = "titan"
    DOCUMENT = "self.adapter_state"

    def __init__(self, brick: Any, around: Surroundings) -> None:
        is_class = inspect.isclass(brick)
        self.object = brick.__new__(brick) if is_class else SimpleNamespace()
        self._adapter = TitanAdapter(around, self.object)
        self.fixtures = {"titan adapter": self._adapter, "titan state": self._adapter.state}
        if is_class:
            self.object.__init__(self._adapter, around.options)
        self._process = self.object.process if is_class else partial(brick, self._adapter, around.options)
        self._takes_port = is_class and _accepts(self._process, 2)
        self._is_inlet = not around.blueprint.inputs(around.node.name)

    @staticmethod
    def shape(brick: Any, inlet: bool) -> Shape:
        if inspect.isclass(brick) and not hasattr(brick, "process"):
            raise RunError(f"The class {brick.__name__} has no method process(self, input). Define one.")
        # Titan has no way to declare a parameter that has no default.
        return hosted_shape(any_option=True, ports=getattr(brick, "PORTS", ()))

    def process(self, packet: Any, port: str) -> Any:
        if not self._takes_port:
            # Titan 0.1 drops all that is false, and so an empty map too.
            result = self._process(viewed(packet)) or None
        elif self._is_inlet:
            result = self._process(None, TRIGGER)
        else:
            result = self._process(viewed(packet), port)
        if result.__class__ is UjoMap or result.__class__ is UjoList:
            return result.plain
        if isinstance(result, tuple):
            payload, port = result
            self._adapter.emit_new_packet(payload, port)
        elif result is not None:
            self._adapter.emit_new_packet(result)
        return None

    def progress(self) -> int:
        return self._adapter.state.writes

    def document(self) -> bytes:
        try:
            return pickle.dumps(self._adapter.state.get()) if self._adapter.state.writes else b""
        except Exception as error:
            raise Unsaveable(f"adapter.state cannot be saved ({error})") from None

    def restore_document(self, document: bytes) -> None:
        self._adapter.state.set(pickle.loads(document))

    def setup(self) -> None:
        self._call("setup")

    def teardown(self) -> None:
        self._call("teardown")

    def stop_processing(self) -> None:
        if self._adapter.stop_processing:
            self._adapter.stop_processing()
        self._call("stop_processing")

    def _call(self, name: str) -> None:
        if method := getattr(self.object, name, None):
            method()


def _accepts(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True
