"""Docker Swarm: a stack file, with the keys as secrets and the blueprint as a config."""

import socket
from collections.abc import Iterator, Mapping
from pathlib import Path

from composer.check.book_plan import BookPlan
from composer.check.plan import Plan
from composer.deploy.description import describe
from composer.deploy.description.service import OWN_NETWORK, Config, Data, Deployment, Scratch, Secret, Service, Stored
from composer.deploy.docker import spelling
from composer.deploy.docker.spelling import Entry, given
from composer.deploy.yaml_text import yaml_text
from composer.generated import sync_folder

FILE = "stack.yml"
CONNECTOR_LABEL = "composer.connector-of"


def write(subject: Plan | BookPlan, images: Mapping[str, str], folder: Path) -> str:
    deployment = describe(subject, images, "swarm")
    spelling.make_data_folders(deployment)
    configs = {_file_of(config): config.content for config in deployment.mounted(Config)}
    sync_folder(folder, {FILE: yaml_text(_stack(deployment, folder)).encode(), **configs})
    wanted = dict.fromkeys(" --label-add ".join(_node_labels(it, "=")) for it in deployment.services)
    steps = [f"# docker node update --label-add {labels} NODE" for labels in wanted if labels]
    return "\n".join((*steps, f"docker stack deploy --with-registry-auth --prune -c {folder / FILE} {deployment.name}"))


def _stack(deployment: Deployment, folder: Path) -> Entry:
    services = deployment.services
    models = {it.name: {"driver": "overlay", "internal": not it.outbound} for it in services if it.origin == "model"}
    return {
        "version": "3.8",
        "services": {service.name: _service(deployment, service) for service in services},
        "networks": {"default": {"driver": "overlay"}, **models},
        "volumes": {_volume_name(stored): {} for stored in deployment.mounted(Stored)},
        "configs": {name: {"file": f"./{_file_of(it)}"} for service in services for name, it in _configs(service)},
        "secrets": {
            name: {"file": spelling.path_text(file, folder)} for it in services for name, file, _ in _secrets(it)
        },
    }


def _service(deployment: Deployment, service: Service) -> Entry:
    uid, gid = spelling.user().split(":")
    private = {"uid": uid, "gid": gid, "mode": 0o400}
    connector = {CONNECTOR_LABEL: deployment.name} if service.is_connector else {}
    networks = ["default" if name == OWN_NETWORK else name for name in service.networks]
    return given(
        {
            **spelling.process_keys(service),
            "labels": spelling.labels(deployment, service) | connector,
            # Swarm keeps a task out of DNS until its first check has passed, which would hold up every recovery.
            "healthcheck": service.origin != "model" and {"disable": True},
            "networks": networks != ["default"] and networks,
            "configs": [{"source": name, "target": config.target} for name, config in _configs(service)],
            "secrets": [{"source": name, "target": target, **private} for name, _, target in _secrets(service)],
            "volumes": list(_volumes(deployment, service)),
            "ports": [{"target": port, "published": port, "mode": "host"} for port in service.ports],
            "deploy": _deploy(service),
        }
    )


def _configs(service: Service) -> list[tuple[str, Config]]:
    """Swarm never changes a config or a secret, so new contents need new names."""
    return [(f"{config.name}-{service.revision}", config) for config in service.mounted(Config)]


def _secrets(service: Service) -> Iterator[tuple[str, Path, str]]:
    """Each one's name, file and target."""
    for secret in service.mounted(Secret):
        for file in secret.files:
            yield f"{file}-{service.revision}", secret.folder / file, f"{secret.target}/{file}"


def _volumes(deployment: Deployment, service: Service) -> Iterator[Entry]:
    if service.origin != "model":
        yield {"type": "volume", "target": "/tmp"}  # it goes with its task; on a tmpfs no compiled code could be loaded
    if size := service.resources.shared_memory:
        yield spelling.tmpfs("/dev/shm") | {"tmpfs": {"size": size}}
    for volume in service.volumes:
        match volume:
            case Data():
                yield from spelling.data_volumes(deployment, volume, None)
            case Stored():
                yield {"type": "volume", "source": _volume_name(volume), "target": volume.target}
            case Scratch():
                yield spelling.tmpfs(volume.target)


def _deploy(service: Service) -> Entry:
    gpus = {"discrete_resource_spec": {"kind": "NVIDIA-GPU", "value": service.resources.gpus}}
    reserved = service.resources.gpus and {"generic_resources": [gpus]}
    constraints = [f"node.labels.{label}" for label in _node_labels(service, " == ")]
    # Binds and local volumes exist on one node, and on another a task would quietly start with none of their data.
    if service.holds_data or service.ports:
        constraints.insert(0, f"node.hostname == ${{COMPOSER_DATA_NODE:-{socket.gethostname()}}}")
    condition = "any" if service.restart.always else "on-failure"
    return given(
        {
            "replicas": 1,  # again, after `compose stop`
            "endpoint_mode": "dnsrr",
            "restart_policy": {"condition": condition, "delay": f"{round(service.restart.delay * 1000)}ms"},
            "resources": given({"limits": spelling.limits(service), "reservations": reserved}),
            "placement": constraints and {"constraints": constraints},
        }
    )


def _node_labels(service: Service, equals: str) -> list[str]:
    return [f"composer.{key}{equals}{value}" for key, value in service.node_labels.items()]


def _volume_name(stored: Stored) -> str:
    return f"{stored.owner}-{stored.name}" if stored.owner else stored.name


def _file_of(config: Config) -> str:
    return f"{config.owner}.{config.name}.json" if config.owner else f"{config.name}.json"
