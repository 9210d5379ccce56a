"""The one model of a solution, as its author stated it. Front ends fill it, and `plan_of` checks it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from broker_runtime.data.blueprint import Connection, Kind
from composer.errors import Mistake
from composer.spec.document import Location
from composer.spec.keys import BrickKeys, BrokerKeys, KubernetesKeys, ServiceKeys, SharedKeys, SinkKeys


@dataclass
class Component:
    name: str
    kind: Kind
    uses: str
    keys: BrickKeys | BrokerKeys | SinkKeys | ServiceKeys
    at: Location
    settings: dict[str, Any] = field(default_factory=dict)  # a broker's or sink's own keys, still unchecked
    ready_made: bool = False  # a brick of the library's


@dataclass
class Link:
    connection: Connection
    at: Location
    mapping: dict[str, str] = field(default_factory=dict)  # source fields by target field
    sender: str = ""  # as the author named it, where a mapper has been put in between
    reads: tuple[str, ...] = ()  # fields that the receiver's options name


@dataclass
class Group:
    components: list[str]
    at: Location
    replicas: int | None = None


@dataclass
class Solution:
    file: Path  # absolute
    name: str
    at: Location
    components: dict[str, Component] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    defaults: SharedKeys = field(default_factory=SharedKeys)
    metrics_port: int | None = None
    kubernetes: KubernetesKeys = field(default_factory=KubernetesKeys)
    state: str = ""
    storage: dict[str, Any] = field(default_factory=dict)
    has_profiles: bool = False
    local: bool = False  # it will run on this machine alone, so its bricks may use the packages that Composer has
    unbuildable: str = ""  # why it cannot run as containers
    awaited: tuple[Path, ...] = ()  # files and folders that a book's earlier applications will have written

    mistakes: list[Mistake] = field(default_factory=list)  # found while reading; reported together with the rest
    notices: list[str] = field(default_factory=list)  # what another system's file asks for, and does not get
    unreadable: set[str] = field(default_factory=set)  # names of components that the file has, but the model lacks
    lost_links: bool = False  # some connection could not be read, so a component may only seem unconnected

    @property
    def root(self) -> Path:
        return self.file.parent


def name_from_folder(folder: Path) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", folder.name).strip("-")[:63] or "solution"
