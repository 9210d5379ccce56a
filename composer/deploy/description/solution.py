"""A solution as services: its connector, each replica of each component, and their models."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from broker_runtime.data.blueprint import CHOSEN_STATE, CONNECTOR, GRPC_PORT, Blueprint, Node, Resources, dump_blueprint
from broker_runtime.engine.connector.attendant import RESTARTS
from broker_runtime.engine.placement import Placement
from broker_runtime.serving.endpoint.paths import TOKEN_FILE
from broker_runtime.serving.models.settings import SHARED_FOLDER, settings_of
from broker_runtime.system import variables
from composer.build.images.layout import PYTHON
from composer.build.images.recipe import baked_mounts
from composer.check.plan import Plan
from composer.deploy import names
from composer.deploy.description.groups import joined
from composer.deploy.description.links import with_link_targets
from composer.deploy.description.models import DeployedModel, models_of
from composer.deploy.description.service import (
    OWN_NETWORK,
    Config,
    Data,
    Deployment,
    Restart,
    Scratch,
    Secret,
    Service,
    Stored,
    Volume,
    literal,
    revision_of,
)
from composer.deploy.keys import FILES, ensure_keys
from composer.deploy.token import ensure_token, needs_token
from composer.deploy.variables import variables_in
from composer.folders import chosen_folder, letters_folder, results_folder
from composer.generated import NOTICE
from composer.selection import env_file_in, in_profile

BLUEPRINT = "blueprint.json"
KEYS = "/composer/keys"
SCRATCH = "/composer/scratch"
PLACES = Placement()
_AWS = (
    "ACCESS_KEY_ID",
    "SECRET_ACCESS_KEY",
    "SESSION_TOKEN",
    "DEFAULT_REGION",
    "ENDPOINT_URL",
    "EC2_METADATA_DISABLED",
)


def describe_solution(
    plan: Plan,
    images: Mapping[str, str],
    host: Callable[[str], str] = str,
    evictable: bool = False,
    makes_keys: bool = True,
) -> Deployment:
    """`images` are by component."""
    solution = _Solution(plan, images, host, evictable, makes_keys)
    return Deployment(
        name=names.solution_name(plan.name),
        kind="solution",
        identity=names.solution_id(plan.file),
        root=plan.root,
        services=(solution.connector(), *solution.members(), *solution.models()),
        shell_image=images[CONNECTOR],
        private=private_paths(plan.root, plan.home),
    )


def ending_with_its_verdict(deployment: Deployment) -> Deployment:
    """For an engine that shows exit statuses, and that starts each container after those that it needs.

    A member that finds no connector then knows that the run is over.
    """
    connector, *others = deployment.services
    command = (PYTHON, "-m", "broker_runtime.engine.connector.attendant")
    attended = dataclasses.replace(connector, command=command, restart=Restart(limit=RESTARTS, liftable=True))
    later = (
        it if it.origin == "model" else dataclasses.replace(it, needs=(connector.name, *it.needs)) for it in others
    )
    return dataclasses.replace(deployment, services=(attended, *later))


def private_paths(root: Path, *homes: Path) -> tuple[Path, ...]:
    """The folders that hold an authority's key, and the files of variables beside them."""
    folders = dict.fromkeys(home.parent for home in homes)
    beside = dict.fromkeys((root, *(folder.parent for folder in folders)))
    return (*folders, *dict.fromkeys(file for folder in beside for file in env_files(folder)))


def env_files(folder: Path) -> list[Path]:
    """`.env` counts also where it is yet to be written. A folder of that name is a virtual environment."""
    found = (folder / ".env", env_file_in(folder), *sorted(folder.glob(".env.*")))
    return [file.resolve() for file in found if not file.is_dir()]


def state_variables(blueprint: Blueprint) -> dict[str, bool]:
    """With no key in `storage`, AWS's library goes by its own variables, as it does in a local run."""
    implied = _AWS if blueprint.state_is_remote and "key" not in blueprint.storage else ()
    return {f"AWS_{name}": False for name in implied} | variables_in([blueprint.state, blueprint.storage])


def blueprint_config(content: bytes) -> Config:
    return Config("blueprint", PLACES.blueprint, content, BLUEPRINT)


class _Solution:
    def __init__(
        self, plan: Plan, images: Mapping[str, str], host: Callable[[str], str], evictable: bool, makes_keys: bool
    ) -> None:
        nodes = [replace(node, image=images[node.together or node.name]) for node in plan.blueprint.nodes]
        self._plan, self._evictable = plan, evictable
        self._blueprint = replace(plan.blueprint, nodes=nodes, connector_image=images[CONNECTOR])
        self._hosts = {member: host(name) for member, name in names.service_names(self._blueprint).items()}
        self._models = models_of(self._blueprint, host)
        self._everyones: tuple[Volume, ...] = (blueprint_config(_text_of(self._blueprint)), self._keys(makes_keys))
        self._revision = revision_of(self._everyones)

    def connector(self) -> Service:
        metrics = self._blueprint.metrics_port
        return Service(
            name=self._hosts[CONNECTOR],
            member=CONNECTOR,
            revision=self._revision,
            image=self._blueprint.connector_image,
            environment=replace(
                self._placement(CONNECTOR), solution=literal(in_profile(self._plan.file.name))
            ).environment(),
            variables=state_variables(self._blueprint),
            volumes=(*self._everyones, *self._state()),
            listens=GRPC_PORT,
            ports=(metrics,) if metrics else (),
            endless=self._blueprint.endless,
        )

    def members(self) -> Iterator[Service]:
        for lead in self._blueprint.leads:
            for replica in range(lead.most_replicas):
                yield joined([self._member(node, replica) for node in self._blueprint.group(lead.name, replica)])

    def models(self) -> Iterator[Service]:
        for model in self._models:
            settings = settings_of(model.node)
            shared = {"SHARED_FOLDER_PATH": SHARED_FOLDER} if model.node.mounts else {}
            yield Service(
                name=model.name,
                member=model.title,
                image=settings.image,
                origin="model",
                environment=shared | model.node.env,
                volumes=self._data(model.node),
                listens=settings.port,
                networks=(model.name,),
                outbound=settings.outbound,
                resources=model.node.resources,
                endless=True,
            )

    def _member(self, node: Node, replica: int) -> Service:
        """The `env` and the `resources` of a component that calls a model are the model's."""
        member = node.member(replica)
        model = next((it for it in self._models if member in it.callers), None)
        needed = variables_in([node.settings, node.env, [mount.rest for mount in node.mounts]])
        scratch = self._scratch(node)
        placement = replace(self._placement(member, replica, model), scratch=SCRATCH if scratch else "").environment()
        return Service(
            name=self._hosts[member],
            member=member,
            revision=self._revision,
            image=node.image,
            environment=placement if model else _plain_env(node, needed) | placement,
            variables=needed,
            volumes=(*self._everyones, *scratch, *self._data(node), *self._cache(node), *self._sockets()),
            listens=GRPC_PORT,
            ports=() if replica else tuple(node.published_ports),
            networks=(OWN_NETWORK, model.name) if model else (OWN_NETWORK,),
            resources=Resources() if model else node.resources,
            needs=(model.name,) if model else (),
            endless=self._blueprint.endless,
        )

    def _placement(self, member: str, replica: int = 0, model: DeployedModel | None = None) -> Placement:
        return Placement(
            replica=replica,
            address=f"{self._hosts[member]}:{GRPC_PORT}",
            connector=f"{self._hosts[CONNECTOR]}:{GRPC_PORT}",
            model=f"{model.name}:{settings_of(model.node).port}" if model else "",
            keys=KEYS,
            evictable=self._evictable,
        )

    def _state(self) -> tuple[Volume, ...]:
        """With state in an object store, nothing here outlasts the connector's pod."""
        file, state, local = self._plan.file, self._blueprint.state, self._plan.home / "state"
        letters = Stored("dead-letters", PLACES.dead_letters, letters_folder(file, state))
        if not state:
            return Stored("state", PLACES.state, local), letters
        status, chosen = Scratch("status", PLACES.state, local), chosen_folder(file, state)
        return (status, Stored("state", CHOSEN_STATE, chosen), letters) if chosen else (status,)

    def _scratch(self, node: Node) -> tuple[Scratch, ...]:
        """Where a brick's next process finds which packet killed the last."""
        takes_packets = node.kind == "brick" and self._blueprint.inputs(node.name)
        return (Scratch("scratch", SCRATCH, self._plan.home / "scratch" / node.name),) if takes_packets else ()

    def _sockets(self) -> tuple[Scratch, ...]:
        """Through which members pass their shared memory. On a cluster they may be on different hosts."""
        return () if self._evictable else (Scratch("sockets", PLACES.sockets, self._plan.home / "sockets"),)

    def _keys(self, make: bool) -> Secret:
        home, token = self._plan.home, [TOKEN_FILE] if needs_token(self._blueprint) else []
        if make:
            ensure_keys(home, self._hosts.values())
        if make and token:
            ensure_token(home)
        return Secret("keys", KEYS, home / "keys" / "member", (*FILES, *token), is_made=make)

    def _data(self, node: Node) -> tuple[Data, ...]:
        own = [(node.name, mount) for mount in node.mounts if mount not in baked_mounts(self._plan, node)]
        mounts = [*own, *self._blueprint.borrowed_by(node)]
        return with_link_targets(
            [Data(self._plan.root, it.source, it.target, it.writable, f"{name}/{it.setting}") for name, it in mounts]
        )

    def _cache(self, node: Node) -> tuple[Stored, ...]:
        folder = results_folder(self._plan.file, self._blueprint.state)
        return (Stored("cache", PLACES.cache, folder),) if node.cache else ()


def _plain_env(node: Node, needed: Mapping[str, bool]) -> dict[str, str]:
    """The runtime sets all of `env`, but too late for what the loader or Python reads, such as LD_PRELOAD or TZ."""
    return {name: it for name, it in node.env.items() if name not in needed and not any(variables.references(it))}


def _text_of(blueprint: Blueprint) -> bytes:
    return dump_blueprint(blueprint).replace(b"{", b'{\n  "notice": ' + msgspec.json.encode(NOTICE) + b",", 1)
