"""A component on its way into the plan."""

from dataclasses import dataclass, field
from typing import Any

from broker_runtime.api.plugin import Plugin, Settings
from broker_runtime.data.blueprint import EventTime, Node, OnError, Resources, Scaling
from composer.check.plan import Part
from composer.check.probe_format import Findings
from composer.spec.document import Location
from composer.spec.keys import BrickKeys, ReplicaRange, SharedKeys, SourceKeys
from composer.spec.model import Component, Link

_NODE_TYPES = {"broker": "DataSource", "sink": "DataSink"}


@dataclass
class Draft:
    component: Component
    node: Node
    part: Part
    inputs: list[Link] = field(default_factory=list)
    outputs: list[Link] = field(default_factory=list)
    miswired: bool = False  # a connection of it may be lost, so nothing follows from having none
    is_grouped: bool = False

    # Each is None where a mistake kept us from knowing it, and the checks that need it are then left out.
    plugin: type[Plugin[Any]] | None = None
    settings: Settings | None = None  # a plugin's, with variables unfilled
    describable: bool = False  # a plugin whose settings are all right and all known
    findings: Findings | None = None
    declared_in: str = ""  # where its requirements come from, if not from a list or a requirements file
    used_ports: set[str] | None = None  # also None where a brick computes its ports

    @property
    def name(self) -> str:
        return self.component.name

    @property
    def at(self) -> Location:
        return self.component.at

    @property
    def is_known(self) -> bool:
        """Whether it is known what this brick takes."""
        return bool(self.findings) or self.component.ready_made

    @property
    def is_source(self) -> bool:
        return self.node.kind == "broker" or (self.node.kind != "sink" and not self.inputs)


def draft_of(component: Component, defaults: SharedKeys) -> Draft:
    """With all that follows from the keys alone."""
    keys = component.keys
    cpus, memory, gpus, shared = (
        _first(getattr(keys.resources, name), getattr(defaults.resources, name))
        for name in ("cpus", "memory", "gpus", "shared_memory")
    )
    backoff = float(_first(keys.on_error.backoff, OnError().backoff))
    node = Node(
        container_name=component.name,
        node_type=_NODE_TYPES.get(component.kind, "MLModel"),
        kind=component.kind,
        uses=component.uses,
        env=defaults.env | keys.env,
        resources=Resources(cpus, None if memory is None else int(memory), gpus or 0, int(shared) if shared else None),
        on_error=OnError(keys.on_error.retries, backoff, keys.on_error.limit),
        per_run=isinstance(keys, BrickKeys) and keys.per_run,
    )
    give_replicas(node, keys.replicas)
    if isinstance(keys, SourceKeys) and keys.event_time:
        idle_after = None if keys.idle_after is None else float(keys.idle_after)
        node.event_time = EventTime(keys.event_time, float(keys.lateness or 0), idle_after)
    part = Part(
        component.name,
        python=keys.python or defaults.python or "",
        base_image=keys.base_image or defaults.base_image or "",
        system_packages=tuple(_first(keys.system_packages, defaults.system_packages) or ()),
    )
    return Draft(component, node, part)


def give_replicas(node: Node, replicas: int | ReplicaRange | None) -> None:
    if isinstance(replicas, ReplicaRange):
        node.replicas = replicas.min
        node.scaling = None if replicas.min == replicas.max else Scaling(replicas.min, replicas.max)
    else:
        node.replicas = replicas or 1


def _first(own: Any, default: Any) -> Any:
    return default if own is None else own
