"""What runs, with which addresses, mounts and secrets. It is derived once, and each target only spells it."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from broker_runtime.data.blueprint import CONNECTOR, GRPC_PORT, Blueprint, Mount, Node, Resources, dump_blueprint
from broker_runtime.engine.placement import PREFIX, Placement
from broker_runtime.system import variables
from composer.build.images.recipe import baked_mounts
from composer.check.plan import Plan
from composer.deploy import names
from composer.deploy.keys import FILES, Keys, ensure_keys
from composer.deploy.models import Model, models_of
from composer.deploy.token import ensure_token, needs_token
from composer.generated import NOTICE

KEYS = "/composer/keys"
STOP_GRACE = 30  # seconds
FROM_THE_SHELL = tuple(f"{PREFIX}{name}" for name in ("LAUNCH", "FRESH", "REPLAY", "LOG_FORMAT"))
PLACES = Placement()


@dataclass(frozen=True)
class Service:
    """One container."""

    name: str  # also its host name
    member: str
    image: str
    environment: dict[str, str]  # plain text
    variables: dict[str, bool] = field(default_factory=dict)  # given at start, and whether each must be
    mounts: tuple[Mount, ...] = ()
    ports: tuple[int, ...] = ()  # published
    resources: Resources = field(default_factory=Resources)

    @property
    def is_connector(self) -> bool:
        return self.member == CONNECTOR


@dataclass(frozen=True)
class Deployment:
    plan: Plan
    name: str
    blueprint: bytes
    keys: Keys
    services: tuple[Service, ...]
    secrets: tuple[str, ...] = FILES  # the files in the members' folder of keys
    models: tuple[Model, ...] = ()

    @property
    def revision(self) -> str:
        """Changes with what the containers mount and read only once, so that the targets replace them."""
        mounted = [self.blueprint, *((self.keys.member / name).read_bytes() for name in self.secrets)]
        return hashlib.sha256(b"".join(mounted)).hexdigest()[:12]


def describe(
    plan: Plan, images: Mapping[str, str], host: Callable[[str], str] = str, evictable: bool = False
) -> Deployment:
    """`images` are by component. `host` turns a service's plain name into the one that it has on the target."""
    nodes = [msgspec.structs.replace(node, image=images[node.name]) for node in plan.blueprint.nodes]
    blueprint = msgspec.structs.replace(plan.blueprint, nodes=nodes, connector_image=images[CONNECTOR])
    hosts = {member: host(name) for member, name in names.service_names(blueprint).items()}
    models = models_of(blueprint, host)
    called = {member: f"{model.name}:{model.port}" for model in models for member in model.callers}

    def placement(member: str, replica: int = 0) -> dict[str, str]:
        address, connector = (f"{hosts[name]}:{GRPC_PORT}" for name in (member, CONNECTOR))
        placed = Placement(replica=replica, address=address, connector=connector, keys=KEYS, evictable=evictable)
        return msgspec.structs.replace(placed, model=called.get(member, "")).environment()

    def members(node: Node) -> Iterator[Service]:
        needed = _variables(node)
        mounts = tuple(mount for mount in node.mounts if mount not in baked_mounts(plan, node))
        for replica, member in enumerate(node.members):
            environment = ({} if member in called else _plain_env(node, needed)) | placement(member, replica)
            ports = () if replica else tuple(node.published_ports)
            resources = Resources() if member in called else node.resources
            yield Service(hosts[member], member, node.image, environment, needed, mounts, ports, resources)

    metrics = (blueprint.metrics_port,) if blueprint.metrics_port else ()
    connector = Service(hosts[CONNECTOR], CONNECTOR, images[CONNECTOR], placement(CONNECTOR), ports=metrics)
    services = (connector, *(service for node in nodes for service in members(node)))
    keys = ensure_keys(plan.home, hosts.values())
    secrets = (*FILES, ensure_token(plan.home).name) if needs_token(blueprint) else FILES
    name = names.solution_name(blueprint.name)
    return Deployment(plan, name, _blueprint_text(blueprint), keys, services, secrets, models)


def yaml_text(*documents: Any, about: str = "") -> str:
    import yaml

    class Dumper(yaml.CSafeDumper if yaml.__with_libyaml__ else yaml.SafeDumper):  # type: ignore[misc]
        def ignore_aliases(self, data: Any) -> bool:
            return True

        def represent_str(self, text: str) -> yaml.ScalarNode:
            # Go's readers take more for numbers and booleans than PyYAML does, such as 1e3, 0o7 and y.
            doubtful = text[:1] in "0123456789+-." or len(text) == 1
            node: yaml.ScalarNode = self.represent_scalar(
                "tag:yaml.org,2002:str", text, style="|" if "\n" in text else '"' if doubtful else None
            )
            return node

    Dumper.add_representer(str, Dumper.represent_str)
    comments = "".join(f"# {line}".rstrip() + "\n" for line in (NOTICE, *about.splitlines()))
    return comments + yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, width=1000, allow_unicode=True)


def _variables(node: Node) -> dict[str, bool]:
    paths = [mount.rest for mount in node.mounts]
    found = list(variables.references([node.settings, node.env, paths]))
    return {name: (name, None) in found for name in sorted({name for name, _ in found})}


def _plain_env(node: Node, needed: Mapping[str, bool]) -> dict[str, str]:
    """The runtime sets all of `env`, but too late for what the loader or Python reads, such as LD_PRELOAD or TZ."""
    plain = {
        name: value for name, value in node.env.items() if name not in needed and not any(variables.references(value))
    }
    filled: dict[str, str] = variables.fill(plain, {})
    return filled


def _blueprint_text(blueprint: Blueprint) -> bytes:
    return dump_blueprint(blueprint).replace(b"{", b'{\n  "notice": ' + msgspec.json.encode(NOTICE) + b",", 1)
