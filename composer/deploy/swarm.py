"""Docker Swarm: a stack file, with the keys as secrets and the blueprint as a config."""

import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from composer.build.images.layout import SHOW_STATUS
from composer.check.plan import Plan
from composer.deploy import compose_spec as spec
from composer.deploy import names
from composer.deploy.compose_models import add_to_stack
from composer.deploy.deployment import KEYS, PLACES, Deployment, Service, describe, yaml_text
from composer.errors import ComposerError
from composer.generated import sync_folder

FILE = "stack.yml"
_CONNECTOR_LABEL = "composer.connector-of"
_VOLUMES = {"state": PLACES.state, "dead-letters": PLACES.dead_letters}


def write(plan: Plan, images: Mapping[str, str], folder: Path) -> str:
    deployment = describe(plan, images, evictable=True)
    spec.make_output_folders(deployment)
    stack = stack_of(deployment, folder)
    add_to_stack(stack, deployment, _deploy)
    sync_folder(folder, {FILE: yaml_text(stack).encode(), "blueprint.json": deployment.blueprint})
    return f"docker stack deploy --with-registry-auth --prune -c {folder / FILE} {deployment.name}"


def stack_of(deployment: Deployment, folder: Path) -> dict[str, Any]:
    # Swarm never changes a config or a secret, so new contents need new names.
    revision = deployment.revision
    return {
        "version": "3.8",
        "services": {service.name: _service(deployment, service) for service in deployment.services},
        "networks": {"default": {"driver": "overlay"}},
        "volumes": {name: {} for name in _VOLUMES},
        "configs": {f"blueprint-{revision}": {"file": "./blueprint.json"}},
        "secrets": {
            f"{file}-{revision}": {"file": spec.path_text(deployment.keys.member / file, folder)}
            for file in deployment.secrets
        },
    }


def read_status(solution: str, stack: str = "") -> bytes:
    """The connector's status.json, by the solution's name. Docker must point at the node that the connector is on."""
    from composer.build.images.engine import connect, reporting

    api = connect().api
    labels = [f"{_CONNECTOR_LABEL}={names.solution_name(solution)}"]
    labels += [f"com.docker.stack.namespace={stack}"] if stack else []
    with reporting("read the connector's status"):
        containers = api.containers(all=True, filters={"label": labels})
        stacks = sorted({container["Labels"]["com.docker.stack.namespace"] for container in containers})
        if not stacks:
            raise ComposerError(f"This node has no connector of {solution}. Deploy it, or set DOCKER_HOST to its node.")
        if len(stacks) > 1:
            raise ComposerError(f"{solution} runs in the stacks {', '.join(stacks)}. Name one with --namespace.")
        # A container of its own also reads the verdict of a run that has ended.
        newest = containers[0]
        state = f"{stacks[0]}_state:{PLACES.state}:ro"
        host = api.create_host_config(binds=[state], network_mode="none", cap_drop=["ALL"])
        user = api.inspect_container(newest["Id"])["Config"]["User"]
        reader = api.create_container(newest["ImageID"], list(SHOW_STATUS), user=user, host_config=host)["Id"]
        try:
            api.start(reader)
            if api.wait(reader)["StatusCode"]:
                raise ComposerError(api.logs(reader).decode(errors="replace").strip())
            return bytes(api.logs(reader, stderr=False))
        finally:
            api.remove_container(reader, force=True)


def _service(deployment: Deployment, service: Service) -> dict[str, Any]:
    common = spec.common_keys(deployment, service)
    uid, gid = spec.user().split(":")
    volumes = spec.data_volumes(deployment.plan, service, None)
    if service.is_connector:
        common["labels"][_CONNECTOR_LABEL] = deployment.name
        volumes += [{"type": "volume", "source": name, "target": place} for name, place in _VOLUMES.items()]
    private = {"uid": uid, "gid": gid, "mode": 0o400}
    ports = [{"target": port, "published": port, "mode": "host"} for port in service.ports]
    return {
        **common,
        # Swarm keeps a task out of DNS until its first check has passed, which would hold up every recovery.
        "healthcheck": {"disable": True},
        "configs": [{"source": f"blueprint-{deployment.revision}", "target": PLACES.blueprint}],
        "secrets": [
            {"source": f"{it}-{deployment.revision}", "target": f"{KEYS}/{it}", **private} for it in deployment.secrets
        ],
        "volumes": [{"type": "tmpfs", "target": "/tmp"}, *volumes],
        **({"ports": ports} if ports else {}),
        "deploy": _deploy(service, pinned=bool(volumes or ports)),
    }


def _deploy(service: Service, pinned: bool) -> dict[str, Any]:
    resources = spec.limits(service)
    if service.resources.gpus:
        gpus = {"discrete_resource_spec": {"kind": "NVIDIA-GPU", "value": service.resources.gpus}}
        resources["reservations"] = {"generic_resources": [gpus]}
    # Binds and local volumes exist on one node, and on another a task would quietly start with none of their data.
    node = f"node.hostname == ${{COMPOSER_DATA_NODE:-{socket.gethostname()}}}"
    return {
        "endpoint_mode": "dnsrr",
        "restart_policy": {"condition": "on-failure", "delay": "1s"},
        **({"resources": resources} if resources else {}),
        **({"placement": {"constraints": [node]}} if pinned else {}),
    }
