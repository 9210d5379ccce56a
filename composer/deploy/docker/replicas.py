"""More containers for a running component. Each is a copy of its first, which alone knows the start's variables.

To Docker Compose they are further containers of that service, so its own `logs`, `stop`, `down` and `up` cover them.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from broker_runtime.data.blueprint import GRPC_PORT
from broker_runtime.engine.placement import Placement
from composer.build.images.engine import connect, reporting
from composer.deploy.docker.containers import own_containers
from composer.deploy.docker.spelling import MEMBER_LABEL

_NUMBER_LABEL = "com.docker.compose.container-number"


def provide(file: Path, component: str, count: int) -> None:
    """Does nothing where the solution does not run in containers."""
    present = {it["Labels"].get(MEMBER_LABEL): it for it in own_containers(file)}
    if first := present.get(component) or present.get(f"{component}.0"):
        with reporting(f"start more containers of {component}"):
            original = connect().api.inspect_container(first["Id"])
            for replica in range(1, count):
                if f"{component}.{replica}" not in present:
                    _start_copy(original, component, replica)


def copies_among(file: Path, members: Collection[str]) -> dict[str, str]:
    """The ids of those that `provide` has made, by member. The Compose file's own containers stay, as spares."""
    copies = (it for it in own_containers(file, stopped_too=True) if it["Labels"].get(_NUMBER_LABEL) != "1")
    return {member: it["Id"] for it in copies if (member := it["Labels"].get(MEMBER_LABEL)) in members}


def remove(ids: Iterable[str]) -> None:
    with reporting("remove spare containers"):
        for container in ids:
            connect().api.remove_container(container, force=True)


def _start_copy(original: dict[str, Any], component: str, replica: int) -> None:
    api, config, number = connect().api, original["Config"], str(replica + 1)
    name, host = original["Name"].lstrip("/").removesuffix("1") + number, f"r{replica}-{original['Id'][:12]}"
    place = Placement(replica=replica, address=f"{host}:{GRPC_PORT}").environment()
    network = next(iter(original["NetworkSettings"]["Networks"]))
    copy = config | {
        "Hostname": "",
        "Env": [it for it in config["Env"] if it.partition("=")[0] not in place] + [*map("=".join, place.items())],
        "Labels": config["Labels"] | {MEMBER_LABEL: f"{component}.{replica}", _NUMBER_LABEL: number},
        "HostConfig": original["HostConfig"] | {"PortBindings": {}},
        "NetworkingConfig": {"EndpointsConfig": {network: {"Aliases": [host]}}},
    }
    for stale in api.containers(all=True, filters={"name": f"^/?{name}$"}):
        api.remove_container(stale["Id"], force=True)
    api.start(api.create_container_from_config(copy, name)["Id"])
