"""Where one process stands in its deployment. Every target says this through the same environment variables."""

import os
from pathlib import Path
from typing import Any, Self

import msgspec

from broker_runtime.data.blueprint import GRPC_PORT, Mount, Node
from broker_runtime.system.variables import fill

PREFIX = "COMPOSER_"
UNNUMBERED = -1  # as `replica`: the connector deals it a number
WORKING_COPIES = "working"  # of keyed state, by member: within `state` in a local run, and else within `scratch`
ATTENDED = "--attended"  # the argument of a connector whose exit status is read
VERDICT = 64  # such a one exits with this plus the status of a run that failed or was refused


class Placement(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Each field is the variable COMPOSER_<FIELD>. The defaults are those of a container."""

    blueprint: str = "/composer/blueprint.json"
    replica: int = 0
    listen: str = f"[::]:{GRPC_PORT}"
    address: str = ""  # at which the others reach this member
    host: str = ""  # in place of `address`, a pod's IP address
    version: str = ""  # of a pod's template
    ready_port: int = 0  # where a member listens once it takes part in the run
    connector: str = ""  # with none, a component serves its plain RPC alone
    model: str = ""  # the address of a service's container
    graphene: str = ""  # the rpcs to serve to Graphene's orchestrator, with no TLS and no connector
    keys: str = ""  # a folder with ca.pem, cert.pem and key.pem; TCP is never served without one
    root: str = ""  # the solution's folder, in a local run; in a container, paths are at their mounts' targets
    state: str = "/composer/state"  # the connector's
    dead_letters: str = "/composer/dead-letters"  # the connector's
    solution: str = ""  # the name of its file, by which the connector claims its dead letters
    scratch: str = ""  # a folder that outlasts a crash of this process; with none, no packet is blamed for one
    sockets: str = "/composer/sockets"  # a folder that members on one host share, and nobody else
    cache: str = "/composer/cache"  # of bricks' results
    launch: str = ""  # differs for each `compose run` or `compose up`, which tells a new start from a restart
    default_launch: str = ""  # where none is given
    fresh: bool = False  # discard the stored run, once for this launch
    forget: str = ""  # the components, with commas between, whose state this launch drops
    replay: bool = False  # feed the dead letters in, in place of the sources
    cohort: int = 0  # so many members of a new version are started together, and take over together
    evictable: bool = False  # on a cluster, SIGTERM to one member is a crash to recover from, not a stop
    follow: bool = False  # the run takes in members that arrive, and lets the last ones leave
    log_format: str = "text"  # or "json"
    patience: float = 120.0  # seconds that a member or the connector may stay away; five times that at the start

    @classmethod
    def from_environment(cls) -> Self:
        given = {name: os.environ.get(PREFIX + name.upper()) for name in cls.__struct_fields__}
        if host := given["host"]:
            given["address"] = f"[{host}]:{GRPC_PORT}" if ":" in host else f"{host}:{GRPC_PORT}"
        given["launch"] = given["launch"] or given["default_launch"]
        return msgspec.convert({name: value for name, value in given.items() if value}, cls, strict=False)

    def environment(self) -> dict[str, str]:
        values = msgspec.to_builtins(self).items()
        return {PREFIX + name.upper(): str(int(value) if isinstance(value, bool) else value) for name, value in values}

    def settings_of(self, node: Node) -> dict[str, Any]:
        """The node's settings with variables filled in, and with paths as this process finds them."""
        mounted = {mount.setting for mount in node.mounts}
        settings = {key: fill(value, os.environ) for key, value in node.settings.items() if key not in mounted}
        for mount in node.mounts:
            settings[mount.setting] = mount.prefix + str(self.place_of(mount) / fill(mount.rest, os.environ))
        return settings

    def place_of(self, mount: Mount) -> Path:
        return Path(self.root, fill(mount.source, os.environ)).expanduser() if self.root else Path(mount.target)
