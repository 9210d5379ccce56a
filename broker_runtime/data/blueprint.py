"""The blueprint: all that a running member knows about its solution.

The keys of the Acumos/Graphene format come first in each structure, and ours follow.
`${NAME}` stays unfilled here; each member fills in its own when it starts.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import Form
from broker_runtime.api.types import ANY, Type
from broker_runtime.errors import RunError
from broker_runtime.system.variables import references

FORMAT_VERSION = 1
CONNECTOR = "connector"
GRPC_PORT = 8061
MOST_REPLICAS = 1000
PLACES = 1 << 32  # each key has one, and each replica a range of them
CHOSEN_STATE = "/composer/kept"  # where the connector's container has a folder that `state` names

Kind = Literal["brick", "broker", "sink", "service"]
Grouping = Literal["shuffle", "global", "all", "fields"]


class OperationSignature(Struct, omit_defaults=True):
    operation_name: str
    input_message_name: str = ""
    output_message_name: str = ""
    input_message_stream: bool = False
    output_message_stream: bool = False


class ConnectedTo(Struct):
    container_name: str
    operation_signature: OperationSignature


class Operation(Struct):
    operation_signature: OperationSignature
    connected_to: list[ConnectedTo]


class Mount(Struct, frozen=True):
    """A setting that names a path on the host. Its value is `source/rest` locally, and `target/rest` in a container."""

    setting: str
    source: str  # relative to the solution's folder, or absolute
    target: str
    rest: str = ""
    writable: bool = False
    prefix: str = ""  # comes before the path in the setting, as "sqlite:///" does


class OnError(Struct, frozen=True):
    retries: int = 0
    backoff: float = 0.5  # seconds before the first retry; doubles each time
    limit: int | None = None


class Resources(Struct, frozen=True, omit_defaults=True):
    cpus: float | None = None
    memory: int | None = None  # bytes
    gpus: int = 0
    shared_memory: int | None = None  # bytes at /dev/shm


class EventTime(Struct, frozen=True):
    field: str
    lateness: float = 0.0
    idle_after: float | None = None


class Caching(Struct, frozen=True):
    code: str  # a digest of what the brick's code can reach, and of its requirements
    expire_after: float | None = None
    ignore: tuple[str, ...] = ()  # options and variables that have no effect on results
    variables: tuple[str, ...] = ()  # those of the environment that its code reads


class Scaling(Struct, frozen=True):
    min: int
    max: int


class Node(Struct, kw_only=True):
    container_name: str
    node_type: str = "MLModel"
    image: str = ""
    proto_uri: str = ""
    operation_signature_list: list[Operation] = field(default_factory=list)

    kind: Kind
    uses: str  # a brick as the solution names it, or the name of a broker or sink
    settings: dict[str, Any] = field(default_factory=dict)  # a brick's options, or a broker's or sink's settings
    mounts: list[Mount] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    replicas: int = 1
    together: str = ""  # the component whose processes it shares; that one, the group's lead, has the most replicas
    any_thread: bool = False  # in a group, a brick whose code neither waits nor minds which thread calls it
    scaling: Scaling | None = None  # between these, the replicas follow the load
    fixed: str = ""  # why they cannot change while it runs
    knows_replica: bool = False  # its code may ask how many there are
    first_member: str = ""  # once they have changed, as a process keeps its name
    resources: Resources = Resources()
    on_error: OnError = OnError()
    live: bool = False  # a source that does not end by itself
    same_source: str = ""  # the user's consent to one change of a broker's source
    paired_by: str = ""  # a collator whose pairs would shift if this component lost a packet
    poll: float | None = None  # seconds between an inlet's calls
    checkpoints: bool = False  # an inlet whose code calls `adapter.checkpoint()`
    keeps_state: bool = False  # a brick whose code shows that; others may turn out to
    limit: int | None = None  # in a trial, the packets after which a source ends
    incremental: bool = False  # a broker that goes on where the last finished run ended
    per_run: bool = False  # a brick whose state is meant to begin anew with each incremental run
    ports: list[str] = field(default_factory=list)  # declared output ports, which may be left unconnected
    takes: Type = ANY
    gives: Type = ANY  # for a broker, the target table
    mapping: dict[str, str | int] = field(default_factory=dict)
    form: Form = "values"  # in which a broker may send its rows
    event_time: EventTime | None = None
    tick: float | None = None
    batch_size: int | None = None
    batch_wait: float | None = None
    in_flight: int = 1
    ordered: bool = True
    rate: float | None = None  # calls a second, over all replicas
    timeout: float | None = None
    cache: Caching | None = None
    borrows: list[str] = field(default_factory=list)  # the bytes brokers whose files a brick reads for itself
    by_reference: bool = False  # a bytes broker that leaves reading large files to its receivers
    published_ports: list[int] = field(default_factory=list)  # TCP ports that the solution asked to listen on
    dialect: str = ""  # the system that a brick was written for, where that is not Composer
    code_digest: str = ""  # changes with the component's code and requirements

    @property
    def name(self) -> str:
        return self.container_name

    @property
    def is_reply(self) -> bool:
        return self.kind == "sink" and self.uses == "reply"

    @property
    def has_step(self) -> bool:
        """Whether it is called as a brick is, and so can hand its unfinished packets in at a checkpoint."""
        return self.kind == "brick" or (self.kind == "service" and not self.settings.get("request_stream"))

    @property
    def shares_fixed_data(self) -> bool:
        """A broker whose replicas must all find the same data, as each works out its own share of that."""
        return self.kind == "broker" and self.replicas > 1 and not (self.live or self.incremental)

    def member(self, replica: int) -> str:
        """The name of one replica's process. No component's name holds a dot."""
        if replica == 0 and (self.first_member or self.most_replicas == 1):
            return self.first_member or self.name
        return f"{self.name}.{replica}"

    @property
    def most_replicas(self) -> int:
        return self.scaling.max if self.scaling else self.replicas

    def scaled(self, replicas: int) -> "Node":
        if replicas == self.replicas:
            return self
        return msgspec.structs.replace(self, replicas=replicas, first_member=self.member(0))

    @property
    def variables(self) -> list[tuple[str, str | None]]:
        """Each `${NAME}` in its settings and its environment, with its default."""
        return list(references([self.settings, self.env]))

    @property
    def deployed(self) -> list[str]:
        """The members that get a container. Those that the load does not call for wait in it as spares."""
        return self.scaled(self.most_replicas).members

    @property
    def members(self) -> list[str]:
        return [self.member(replica) for replica in range(self.replicas)]


class Connection(Struct, frozen=True, kw_only=True):
    source: str
    source_port: str = DEFAULT_PORT
    target: str
    target_port: str = DEFAULT_PORT
    grouping: Grouping | None = None  # None shuffles too, but refuses to split a brick's state
    fields: tuple[str, ...] = ()
    nan_is_null: bool = False  # in those, as it is to a ready-made brick
    first: bool = False
    back_edge: bool = False  # closes a loop

    @property
    def is_shuffled(self) -> bool:
        return self.grouping in (None, "shuffle")


class Blueprint(Struct, kw_only=True):
    name: str
    version: str = "1"
    type: str = "pipeline-topology/v2"
    nodes: list[Node]

    format_version: int = FORMAT_VERSION
    connections: list[Connection]
    connector_image: str = ""
    metrics_port: int | None = None
    state: str = ""  # an s3:// URL, or a folder
    storage: dict[str, Any] = field(default_factory=dict)  # how to reach that URL

    @property
    def state_is_remote(self) -> bool:
        return self.state.startswith("s3://")

    @property
    def variables(self) -> list[tuple[str, str, str | None]]:
        """Each `${NAME}` with who uses it, and its default."""
        own = [(CONNECTOR, *found) for found in references([self.state, self.storage])]
        return own + [(node.name, *found) for node in self.nodes for found in node.variables]

    @property
    def endless(self) -> bool:
        return any(node.live for node in self.nodes)

    @property
    def incremental(self) -> list[str]:
        """The members that carry their position from run to run."""
        return [member for node in self.nodes if node.incremental for member in node.members]

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def scaled(self, replicas: Mapping[str, int]) -> "Blueprint":
        nodes = [node.scaled(replicas.get(node.name, node.replicas)) for node in self.nodes]
        return msgspec.structs.replace(self, nodes=nodes)

    @property
    def leads(self) -> list[Node]:
        """The components that have processes and an image of their own."""
        return [node for node in self.nodes if node.together in ("", node.name)]

    def group(self, name: str, replica: int = 0) -> list[Node]:
        """The components in the process of that replica, with the lead first."""
        lead = self.node(self.node(name).together or name)
        others = (node for node in self.nodes if node.together == lead.name != node.name)
        return [lead, *(node for node in others if replica < node.replicas)]

    def housemates(self, member: str) -> list[str]:
        """The members in its process, with the lead first."""
        name, _, replica = member.partition(".")
        nodes = self.group(name, int(replica or 0)) if any(it.name == name and it.together for it in self.nodes) else []
        return [node.member(int(replica or 0)) for node in nodes] or [member]

    def borrowed_by(self, node: Node) -> list[tuple[str, Mount]]:
        """Each with the name of its broker."""
        return [(name, mount) for name in node.borrows for mount in self.node(name).mounts]

    def inputs(self, name: str) -> list[Connection]:
        return [connection for connection in self.connections if connection.target == name]

    def outputs(self, name: str) -> list[Connection]:
        return [connection for connection in self.connections if connection.source == name]


class _Versioned(Struct):
    format_version: int


def dump_blueprint(blueprint: Blueprint) -> bytes:
    return msgspec.json.format(msgspec.json.encode(blueprint), indent=2) + b"\n"


def read_blueprint(path: Path) -> Blueprint:
    try:
        text = path.read_bytes()
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise RunError(f"{path} has format {version}, and this Composer reads up to {FORMAT_VERSION}. Upgrade it.")
        return msgspec.json.decode(text, type=Blueprint)
    except (OSError, msgspec.DecodeError) as error:
        raise RunError(f"{path} is not a readable blueprint ({error}). Run `compose build` again.") from None
