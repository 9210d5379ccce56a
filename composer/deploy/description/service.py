"""What is deployed, in no target's words. Producers fill it in, and each target's writer only spells it."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

from broker_runtime.data.blueprint import CONNECTOR, Resources
from composer.spec.keys import KubernetesKeys, PodKeys

STOP_GRACE = 120  # seconds; the connector gives a stop up after 100, and then says what was lost
OWN_NETWORK = "composer"  # joins all of a deployment but its models

Target = Literal["compose", "swarm", "kubernetes"]


@dataclass(frozen=True)
class Data:
    """A file or a folder of the user's."""

    root: Path
    source: str  # from `root`, or absolute; it may hold variables
    target: str
    writable: bool = False
    setting: str = ""  # as COMPONENT/KEY


@dataclass(frozen=True)
class Config:
    """A file that Composer generates."""

    name: str
    target: str
    content: bytes
    file: str  # from a build's output folder
    owner: str = ""  # the service of the application that has it alone; by default, it is the whole deployment's


@dataclass(frozen=True)
class Secret:
    """Files of one folder that stay out of images and of git."""

    name: str
    target: str
    folder: Path
    files: tuple[str, ...]
    owner: str = ""
    is_made: bool = True  # or else the target keeps its own, and `folder` may not exist


@dataclass(frozen=True)
class Stored:
    """A folder that outlasts the containers: `folder` on this machine, and a volume on a cluster."""

    name: str
    target: str
    folder: Path
    writable: bool = True
    owner: str = ""


@dataclass(frozen=True)
class Scratch:
    """An empty folder that goes with its container, or its pod."""

    name: str
    target: str
    folder: Path | None = None  # where Compose keeps one that must outlast a restart of its container, as a pod's does


Volume = Data | Config | Secret | Stored | Scratch
V = TypeVar("V", bound=Volume)


@dataclass(frozen=True)
class Restart:
    always: bool = False  # and not only after a failure
    limit: int | None = None
    liftable: bool = False  # whoever starts it, and tells its verdict, may lift the limit
    delay: float = 1.0  # seconds


NEVER = Restart(limit=0)


@dataclass(frozen=True)
class Cron:
    expression: str
    timezone: str


@dataclass(frozen=True, kw_only=True)
class Service:
    """One container. Its command and the values of its environment may hold ${NAME}s, which the target fills in."""

    name: str  # also its host name
    member: str = ""  # of a solution, such as "grade.1" or "price.model"
    application: str = ""  # of a book
    revision: str = ""  # changes with what it reads only once, so that the target replaces it

    image: str
    # Whose image it is: one that Composer built, one that a book names for a command, or a model's.
    origin: Literal["built", "command", "model"] = "built"
    command: tuple[str, ...] = ()  # by default, the image's
    picks_its_user: bool = False  # it starts as root, with no other right than to become someone else
    working_dir: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, bool] = field(default_factory=dict)  # passed on from the start, and whether each must be
    volumes: tuple[Volume, ...] = ()

    listens: int | None = None  # the port at which it answers for as long as it runs
    ports: tuple[int, ...] = ()  # published
    networks: tuple[str, ...] = (OWN_NETWORK,)
    outbound: bool = True  # it may reach what is outside its networks

    resources: Resources = field(default_factory=Resources)
    node_labels: Mapping[str, str] = field(default_factory=dict)  # what a cluster's node must have
    pod: PodKeys = field(default_factory=PodKeys)
    replicas: int | None = None  # where one service stands for all replicas of the component that `member` names
    overlaps: bool = False  # with its next version, which takes over once it is ready

    needs: tuple[str, ...] = ()  # services that start before it, and stop after it
    after: tuple[str, ...] = ()  # services that must have succeeded first
    endless: bool = False
    restart: Restart = Restart()
    schedule: Cron | None = None
    timeout: float | None = None  # seconds

    # Where a target has pods: what runs to its end first, and what runs beside it, on the same loopback.
    preparations: tuple["Service", ...] = ()
    sidecars: tuple["Service", ...] = ()

    @property
    def is_connector(self) -> bool:
        return self.member == CONNECTOR

    @property
    def containers(self) -> tuple["Service", ...]:
        return (*self.preparations, *self.sidecars, self)

    @property
    def holds_data(self) -> bool:
        """Which then lies on some node."""
        return any(isinstance(volume, Data | Stored) for it in self.containers for volume in it.volumes)

    def mounted(self, kind: type[V]) -> list[V]:
        """By any of its containers."""
        return [volume for it in self.containers for volume in it.volumes if isinstance(volume, kind)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Deployment:
    name: str
    kind: Literal["solution", "book", "channel"]
    identity: str  # tells it from all others on this machine
    root: Path  # the folder of its file
    services: tuple[Service, ...]
    shell_image: str  # one with Composer's runtime, for looking into volumes
    private: tuple[Path, ...]  # what no container may see, whichever folder it mounts
    outside_callers: Mapping[str, str] = field(default_factory=dict)  # labels of the only pods that may call, if any
    kubernetes: KubernetesKeys = field(default_factory=KubernetesKeys)
    architectures: tuple[str, ...] = ()  # of the images that Composer built, where that is known

    def mounted(self, kind: type[V]) -> list[V]:
        return list(dict.fromkeys(volume for service in self.services for volume in service.mounted(kind)))


def literal(text: str) -> str:
    """So that no variable is seen in it."""
    return text.replace("${", "$${")


def revision_of(volumes: Iterable[Volume]) -> str:
    return hashlib.sha256(b"".join(_contents(volumes))).hexdigest()[:12]


def _contents(volumes: Iterable[Volume]) -> Iterator[bytes]:
    for volume in volumes:
        if isinstance(volume, Config):
            yield volume.content
        elif isinstance(volume, Secret) and volume.is_made:
            yield from ((volume.folder / name).read_bytes() for name in volume.files)
