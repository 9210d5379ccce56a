"""The keys of a solution file. Validation, the JSON Schema and forms all read these declarations."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from broker_runtime.api.plugin import Settings
from broker_runtime.data.blueprint import GRPC_PORT, MOST_REPLICAS
from broker_runtime.units import Duration, Period, Rate, Size

FORMAT_VERSION = 1


def about(description: str) -> Meta:
    return Meta(description=description)


def shaped(pattern: str, wanted: str) -> Meta:
    """A pattern, and what a message says in its place."""
    return Meta(pattern=f"^(?:{pattern})$(?!\\n)", extra={"wanted": wanted})


Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Python = Annotated[str, shaped(r"3\.(1[1-9]|[2-9]\d)(\.\d+)?", 'a Python version from "3.11" on')]
Image = Annotated[str, shaped(r"[A-Za-z0-9][\w.:/@-]*", 'an image, such as "python:3.12-slim", or "host"')]
Package = Annotated[str, shaped(r"[a-z0-9][a-zA-Z0-9+.:=~-]*", 'a Debian package, such as "libgomp1"')]
Variable = Annotated[str, shaped(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name: letters, digits and _")]


Replicas = Annotated[int, Meta(ge=1, le=MOST_REPLICAS)]


class ReplicaRange(Settings, kw_only=True, frozen=True):
    min: Annotated[Replicas, about("The replicas that it starts with, and keeps when it is idle.")] = 1
    max: Annotated[Replicas, about("The most that it gets while it is the bottleneck.")]


class ResourceKeys(Settings, frozen=True):
    cpus: Annotated[Annotated[float, Meta(gt=0)] | None, about("Processor cores for each replica.")] = None
    memory: Annotated[Size | None, about('Memory for each replica, such as "512Mi".')] = None
    gpus: Annotated[Count | None, about("GPUs for each replica.")] = None
    shared_memory: Annotated[Size | None, about("The size of /dev/shm (64Mi), for PyTorch's loaders.")] = None


DnsName = Annotated[str, shaped(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a name of small letters, digits, . and -")]
_WORD = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
LabelKey = Annotated[str, shaped(rf"([a-z0-9.-]+/)?{_WORD}", 'a label\'s key, such as "example.com/pool"')]
LabelValue = Annotated[str, shaped(f"({_WORD})?", "a label's value: up to 63 letters, digits, dots, - and _")]


class TolerationKeys(Settings, frozen=True):
    """In Kubernetes' own spelling."""

    key: LabelKey | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: LabelValue | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    seconds: Count | None = field(default=None, name="tolerationSeconds")


class PodKeys(Settings, frozen=True):
    """A component's are added to the solution's."""

    node_selector: Annotated[dict[LabelKey, LabelValue], about("Labels that a pod's node must have.")] = {}
    tolerations: Annotated[list[TolerationKeys], about("Taints that a pod accepts, as Kubernetes spells them.")] = []
    service_account: Annotated[DnsName | None, about("An existing service account for the pods.")] = None
    pull_secrets: Annotated[list[DnsName], about("Existing Secrets with which to pull images.")] = []
    runtime_class: Annotated[DnsName | None, about('A RuntimeClass, such as "nvidia".')] = None
    labels: Annotated[dict[LabelKey, LabelValue], about("More labels for the pods.")] = {}
    annotations: Annotated[dict[LabelKey, str], about("Annotations for the pods.")] = {}


class ConnectorKeys(PodKeys, frozen=True):
    resources: ResourceKeys = ResourceKeys()


class KubernetesKeys(PodKeys, frozen=True):
    namespace: Annotated[DnsName | None, about("Where it runs; by default kubectl's namespace.")] = None
    registry: Annotated[Text | None, about("HOST/PREFIX to push to, where no --registry is given.")] = None
    storage_class: Annotated[DnsName | None, about("Of the volume claims; by default the cluster's.")] = None
    storage_size: Annotated[Size | None, about("Of each volume claim (10Gi).")] = None
    shared_storage: Annotated[bool, about("Ask for ReadWriteMany, so that a claim ties no pods to one node.")] = False
    user: Annotated[
        Annotated[int, Meta(ge=1, lt=2**31)] | Literal["assigned"] | None,
        about('The uid of the pods, or "assigned" where the cluster chooses it, as OpenShift does.'),
    ] = None
    patience: Annotated[Period | None, about("How long a pod may stay away before the run fails (15m).")] = None
    connector: ConnectorKeys = ConnectorKeys()


class OnErrorKeys(Settings, frozen=True):
    retries: Annotated[Count, about("How often a packet is tried again before it is set aside.")] = 0
    backoff: Annotated[Duration | None, about("The wait before the first retry (0.5s); it doubles each time.")] = None
    limit: Annotated[Count | None, about("How many packets may be set aside before the run fails.")] = None


class CacheKeys(Settings, frozen=True):
    expire_after: Annotated[Duration | None, about("A result that is older is computed again.")] = None
    ignore: Annotated[list[Text], about("Options and variables with no effect on results, such as a key.")] = []


class SharedKeys(Settings, frozen=True):
    """A component's own, or on the solution the defaults of all."""

    replicas: Annotated[
        Replicas | ReplicaRange | None,
        about('How many processes share the work; or {"min": 1, "max": 8}, to follow the load.'),
        Meta(extra={"wanted": f'a whole number from 1 to {MOST_REPLICAS}, or {{"min": 1, "max": 8}}'}),
    ] = None
    env: Annotated[dict[Variable, str], about("Environment variables.")] = {}
    resources: Annotated[ResourceKeys, about("Limits in a container.")] = ResourceKeys()
    system_packages: Annotated[list[Package] | None, about("Debian packages for the image.")] = None
    base_image: Annotated[Image | None, about('The image to build on, or "host".')] = None
    python: Annotated[Python | None, about("The version of Python; by default that which runs Composer.")] = None


class ComponentKeys(SharedKeys, frozen=True):
    on_error: Annotated[OnErrorKeys, about("What happens to a packet that fails.")] = OnErrorKeys()
    kubernetes: Annotated[PodKeys, about("How its pods are placed and run.")] = PodKeys()


class SourceKeys(ComponentKeys, frozen=True):
    event_time: Annotated[Text | None, about("On a broker or an inlet, the field that carries time.")] = None
    lateness: Annotated[Duration | None, about("How far the watermark trails the latest event time.")] = None
    idle_after: Annotated[Duration | None, about("After this silence, the source holds no watermark back.")] = None


class CallKeys(SourceKeys, frozen=True):
    in_flight: Annotated[
        Annotated[int, Meta(ge=1, le=100_000)] | None, about("How many calls each replica has under way at once.")
    ] = None
    ordered: Annotated[bool, about("Whether results keep their packets' order, where calls overlap.")] = True
    rate: Annotated[Rate | None, about('The most calls begun, over all replicas, such as "50/s" or "3000/m".')] = None
    timeout: Annotated[Period | None, about("A call that takes longer has failed.")] = None


class BrickKeys(CallKeys, kw_only=True, frozen=True):
    brick: Annotated[Text, about("A file, package or dotted module, with an optional :name; or a ready-made one.")]
    options: Annotated[dict[str, Any], about("The brick's settings.")] = {}
    files: Annotated[
        dict[str, Text],
        about("Paths or hf:// models by option: mounted read-only, and given as that option."),
        Meta(extra={"wanted": 'paths by the option that gets each, such as {"model": "model.joblib"}'}),
    ] = {}
    outputs: Annotated[
        dict[str, Text],
        about("Folders by option: made, mounted writable, and given as that option."),
        Meta(extra={"wanted": 'folders by the option that gets each, such as {"folder": "out/thumbnails"}'}),
    ] = {}
    bake_files: Annotated[bool, about("Copy `files` into the image, where they would be mounted.")] = False
    requirements: Annotated[list[Text] | Text | None, about("Python packages, or a requirements file.")] = None
    include: Annotated[list[Text] | Text, about("More files, folders or patterns for the image.")] = []
    live: Annotated[bool | None, about("Whether this inlet goes on until it is stopped.")] = None
    poll: Annotated[Duration | None, about("Call this inlet again and again, with this wait between calls.")] = None
    tick: Annotated[Duration | None, about("How often on_tick is called.")] = None
    batch_size: Annotated[Annotated[int, Meta(ge=1)] | None, about("The packets for one process_batch.")] = None
    batch_wait: Annotated[Duration | None, about("How long a batch may wait to fill.")] = None
    cache: Annotated[
        bool | CacheKeys,
        about('Keep each packet\'s results for later runs: true, or {"expire_after": "30d", "ignore": ["api_key"]}.'),
    ] = False
    per_run: Annotated[bool, about("Behind an incremental broker: its state is meant to cover one run alone.")] = False
    proto: Annotated[Text | None, about("A .proto file that holds the messages `takes` and `gives`.")] = None
    takes: Annotated[Text | None, about("The message that the brick takes.")] = None
    gives: Annotated[Text | None, about("The message that the brick gives.")] = None


class BrokerKeys(SourceKeys, kw_only=True, frozen=True):
    broker: Annotated[Text, about("The kind of source.")]
    mapping: Annotated[dict[str, str | int], about("Source columns by target field; others match by name.")] = {}
    same_source: Annotated[str, about("The code from a refused start: the changed source keeps its position.")] = ""


class SinkKeys(ComponentKeys, kw_only=True, frozen=True):
    sink: Annotated[Text, about("The kind of destination.")]


class ServiceKeys(CallKeys, kw_only=True, frozen=True):
    service: Annotated[str, about("The image of a gRPC model.")] = ""
    address: Annotated[str, about("HOST:PORT of a model that already runs; then no container is started.")] = ""
    proto: Annotated[Text, about("The model's .proto file.")]
    rpc: Annotated[str, about("The rpc to call, where the file has several.")] = ""
    keep: Annotated[list[Text], about("Fields of a packet to copy into its results.")] = []
    live: Annotated[bool, about("Go on asking this source after it has ended.")] = False
    port: Annotated[int, Meta(ge=1, le=65535), about("Where the model listens in its container.")] = GRPC_PORT
    container: Annotated[str, about("Components with the same name here call one container.")] = ""
    shared_folder: Annotated[str, about("A folder that the model finds at $SHARED_FOLDER_PATH.")] = ""
    outbound: Annotated[bool, about("Let the model connect to the outside.")] = False


class FieldsGrouping(Settings, frozen=True):
    fields: Annotated[list[Text], Meta(min_length=1), about("Packets that agree in these go to the same replica.")]


class ConnectionKeys(Settings, kw_only=True, frozen=True):
    source: Annotated[Text, about("The sender, as name or name.port.")] = field(name="from")
    target: Annotated[Text, about("The receiver, as name or name.port.")] = field(name="to")
    grouping: Annotated[
        Literal["shuffle", "global", "all"] | FieldsGrouping | None, about("Which replica gets a packet.")
    ] = None
    first: Annotated[bool, about("Read this to its end before the receiver's other inputs.")] = False
    mapping: Annotated[dict[Text, Text], about("The sender's fields by the receiver's; others keep their names.")] = {}


Together = Annotated[list[Text], Meta(min_length=2)]


class GroupKeys(Settings, kw_only=True, frozen=True):
    components: Annotated[Together, about("These run in one process and one image.")]
    replicas: Annotated[Replicas | None, about("For each of them that can have replicas, and names none.")] = None


ProfileName = Annotated[str, shaped(r"[a-z][a-z0-9-]{0,29}", "a name of up to 30 small letters, digits and -")]


class SolutionKeys(SharedKeys, kw_only=True, frozen=True):
    schema: Annotated[str, about("Where an editor finds the JSON Schema.")] = field(default="", name="$schema")
    format_version: Annotated[int, Meta(ge=1), about("The version of this format.")] = FORMAT_VERSION
    name: Annotated[Text | None, about("Names the images; by default the name of the folder.")] = None
    description: Annotated[str, about("For the reader.")] = ""
    metrics_port: Annotated[Annotated[int, Meta(ge=1, le=65535)] | None, about("Serves Prometheus metrics.")] = None
    state: Annotated[
        Text | None, about('Where checkpoints, dead letters and history lie: a folder, or "s3://bucket/prefix".')
    ] = None
    storage: Annotated[dict[str, Any], about("For an s3:// state, options such as key, secret and endpoint_url.")] = {}
    components: Annotated[dict[str, Any], Meta(min_length=1), about("Bricks, brokers and sinks by name.")]
    connections: Annotated[list[Any], about('Chains such as "a -> b.port -> c", or objects with from and to.')] = []
    together: Annotated[
        list[Together | GroupKeys],
        about('Groups of components that share a process and an image, such as [["clean", "enrich"]].'),
        Meta(extra={"wanted": 'a list of groups, such as [["clean", "enrich"]]'}),
    ] = []
    kubernetes: Annotated[KubernetesKeys, about("How it is placed and run on a cluster.")] = KubernetesKeys()
    profiles: Annotated[dict[ProfileName, dict[str, Any]], about("By name, keys that --profile lays over these.")] = {}


KEYS_BY_KIND: dict[str, type[BrickKeys | BrokerKeys | SinkKeys | ServiceKeys]] = {
    "brick": BrickKeys,
    "broker": BrokerKeys,
    "sink": SinkKeys,
    "service": ServiceKeys,
}
