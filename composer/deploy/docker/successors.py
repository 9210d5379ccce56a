"""Containers of a new version, which start beside those that they are to replace."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from broker_runtime.data.blueprint import GRPC_PORT
from broker_runtime.engine.placement import Placement
from composer.build.images.engine import connect
from composer.deploy.description.service import STOP_GRACE

_FROM_THE_IMAGE = ("Cmd", "Entrypoint", "WorkingDir", "Hostname", "ExposedPorts", "Volumes")
_SUFFIX = "-next"


@dataclass(frozen=True)
class Successor:
    """A copy of the old container, which alone knows how the start was meant, but for what the version changes."""

    id: str
    address: str
    old: dict[str, Any]

    @classmethod
    def start(
        cls, old_id: str, image: str, variables: Mapping[str, str | None], blueprint: Path, cohort: int
    ) -> "Successor":
        api, host = connect().api, f"v-{os.urandom(6).hex()}"
        old, address = api.inspect_container(old_id), f"{host}:{GRPC_PORT}"
        given = {**variables, **Placement(address=address, cohort=cohort).environment()}
        inherited = api.inspect_image(old["Image"])["Config"]
        kept = [it for it in old["Config"]["Env"] if it not in inherited["Env"] and it.partition("=")[0] not in given]
        networks, mounts = list(old["NetworkSettings"]["Networks"]), old["HostConfig"]["Mounts"]
        copy = {key: value for key, value in old["Config"].items() if key not in _FROM_THE_IMAGE} | {
            "Image": image,
            "Env": kept + [f"{name}={value}" for name, value in given.items() if value is not None],
            "Labels": dict(old["Config"]["Labels"].items() - (inherited["Labels"] or {}).items()),
            "HostConfig": old["HostConfig"] | {"RestartPolicy": {"Name": "no"}, **_with_blueprint(mounts, blueprint)},
            "NetworkingConfig": {"EndpointsConfig": {networks[0]: {"Aliases": [host]}}},
        }
        name = old["Name"].lstrip("/") + _SUFFIX
        made = cls(api.create_container_from_config(copy, name)["Id"], address, old)
        for network in networks[1:]:
            api.connect_container_to_network(made.id, network, aliases=[host])
        api.start(made.id)
        return made

    @property
    def is_running(self) -> bool:
        return bool(connect().api.inspect_container(self.id)["State"]["Running"])

    def log(self) -> str:
        return str(connect().api.logs(self.id, tail=60).decode(errors="replace"))

    def take_over(self) -> None:
        api = connect().api
        api.update_container(self.id, restart_policy=self.old["HostConfig"]["RestartPolicy"])
        with suppress(OSError):  # its `teardown` is slow, or it has come back
            api.wait(self.old["Id"], timeout=STOP_GRACE)
        api.remove_container(self.old["Id"], force=True)
        api.rename(self.id, self.old["Name"].lstrip("/"))

    def remove(self) -> None:
        connect().api.remove_container(self.id, force=True)


def is_left_over(container: dict[str, Any]) -> bool:
    """Of a roll-out that was cut off."""
    return bool(container["Names"][0].endswith(_SUFFIX))


def _with_blueprint(mounts: list[dict[str, Any]], blueprint: Path) -> dict[str, Any]:
    target = Placement().blueprint
    return {"Mounts": [it | {"Source": str(blueprint)} if it["Target"] == target else it for it in mounts]}
