"""The adapter as a Titan brick knows it."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.engine.step.host import Surroundings
from broker_runtime.foreign.titanfe import constants
from broker_runtime.foreign.ujotypes.variants.container import unwrapped


class Named(NamedTuple):
    uid: str
    name: str


class Meta(NamedTuple):
    brick: Named
    flow: Named


class AdapterState:
    """The document lies among the brick's attributes, and so is saved with them."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self.writes = 0

    def set(self, value: Any) -> None:
        self._owner.adapter_state = deepcopy(value)
        self.writes += 1

    def get(self) -> Any:
        return deepcopy(getattr(self._owner, "adapter_state", None))

    def reset(self) -> None:
        self.set(None)


class TitanAdapter:
    def __init__(self, around: Surroundings, owner: Any) -> None:
        self._ours = around.adapter
        self._renames_default = all(
            connection.source_port != constants.DEFAULT_PORT
            for connection in around.blueprint.outputs(around.node.name)
        )
        self._terminated = False
        self.log = around.adapter.log
        self.meta = Meta(*(Named(name, name) for name in (around.node.name, around.blueprint.name)))
        self.state = AdapterState(owner)
        self.stop_processing: Callable[[], None] | None = None

    @property
    def terminated(self) -> bool:
        return self._terminated or self._ours.terminated

    @terminated.setter
    def terminated(self, value: bool) -> None:
        self._terminated = value  # an inlet that ends its own loop has ended, and was not stopped

    def emit_new_packet(self, value: Any, port: str | None = None) -> None:
        if port == constants.DEFAULT_PORT and self._renames_default:
            port = DEFAULT_PORT
        self._ours.emit_new_packet(unwrapped(value), port)

    def checkpoint(self) -> None:
        self._ours.checkpoint()

    def decrypt_parameter(self, parameter: str) -> str:
        raise NotImplementedError("Composer stores no secrets. Give the parameter as ${NAME}, and use it as it is.")
