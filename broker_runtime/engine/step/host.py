"""What stands between the runner and a brick that was written for another system."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from msgspec import Struct

from broker_runtime.api.brick import Adapter
from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.engine.step.shape import Option, Shape


class Surroundings(Struct, frozen=True):
    adapter: Adapter
    options: dict[str, Any]
    blueprint: Blueprint
    node: Node
    conf: dict[str, Any]
    context: dict[str, Any]
    set_aside: Callable[[Any, str, str], None]  # given a payload, the cause and the input port


class Host(ABC):
    """The runner looks for `process` and every hook here, so no method of the brick is taken for one by its name."""

    DIALECT: ClassVar[str]
    CHECKPOINTS_BETWEEN_CALLS: ClassVar[bool] = False  # it calls a source over and over
    DOCUMENT: ClassVar[str] = ""  # the name of the state that `document` holds

    object: Any  # its attributes are the state
    fixtures: dict[str, Any]  # what that state may refer to, and is never saved

    @abstractmethod
    def __init__(self, brick: Any, around: Surroundings) -> None: ...

    @staticmethod
    @abstractmethod
    def shape(brick: Any, inlet: bool) -> Shape: ...

    @abstractmethod
    def process(self, packet: Any, port: str) -> Any: ...

    def setting_aside(self, packet: Any) -> Any:
        """`process` has raised on this for good. Returns the payload of its dead letter."""
        return packet

    def progress(self) -> Any:
        """As `Source.progress`."""
        return None

    def document(self) -> bytes:
        """What its own system keeps of a source that starts anew. Called on another thread."""
        return b""

    def restore_document(self, document: bytes) -> None:  # noqa: B027
        pass

    def note(self) -> bytes:
        """As `Role.note`."""
        return b""

    def checkpointed(self, notes: list[bytes]) -> None:  # noqa: B027
        """As `Role.checkpointed`."""


def storm_settings(blueprint: Blueprint, node: Node, replica: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `conf` and the `context` that every brick is given, in Storm's words."""
    tasks = dict(enumerate((each.name for each in blueprint.nodes for _ in range(each.replicas)), start=1))
    first_task = min(task for task, name in tasks.items() if name == node.name)
    conf = {"storm.id": blueprint.name, "topology.name": blueprint.name, "topology.tick.tuple.freq.secs": node.tick}
    place = {"component": node.name, "replica": replica, "replicas": node.replicas}
    return conf, {"taskid": first_task + replica, "task->component": tasks, **place}


def hosted_shape(options: Any = (), any_option: bool = False, ports: Any = ()) -> Shape:
    return Shape(
        is_class=True,
        batch=False,
        takes_packet=True,
        takes_port=True,
        takes_adapter=False,
        yields=False,
        packet=Any,
        returns=Any,
        options={name: Option() for name in options},
        any_option=any_option,
        ports=tuple(ports),
    )
