"""The part of the Compose file format that Compose and Swarm share."""

import contextlib
import os
from pathlib import Path
from typing import Any

from broker_runtime.data.blueprint import Mount
from broker_runtime.errors import RunError
from broker_runtime.system import variables
from composer.check.plan import Plan
from composer.deploy import names
from composer.deploy.deployment import FROM_THE_SHELL, STOP_GRACE, Deployment, Service

SOLUTION_LABEL = "composer.solution"
MEMBER_LABEL = "composer.member"


def escaped(text: str) -> str:
    return text.replace("$", "$$")


def common_keys(deployment: Deployment, service: Service) -> dict[str, Any]:
    environment: dict[str, str | None] = {name: escaped(value) for name, value in service.environment.items()}
    # With no value, a variable is passed on where it is set and stays unset where it is not.
    environment |= dict.fromkeys(service.variables)
    environment |= {name: f"${{{name}:-}}" for name in FROM_THE_SHELL}
    return {
        "image": service.image,
        "init": True,
        "user": user(),
        "read_only": True,
        "cap_drop": ["ALL"],
        "stop_grace_period": f"{STOP_GRACE}s",
        "environment": environment,
        "labels": {
            SOLUTION_LABEL: names.solution_id(deployment.plan.file),
            MEMBER_LABEL: escaped(service.member),
            "composer.revision": deployment.revision,
        },
    }


def limits(service: Service) -> dict[str, Any]:
    wanted = {"cpus": service.resources.cpus, "memory": service.resources.memory}
    given = {name: str(value) for name, value in wanted.items() if value}
    return {"limits": given} if given else {}


def bind(source: str, target: str, writable: bool = False) -> dict[str, Any]:
    return {"type": "bind", "source": source, "target": escaped(target), **({} if writable else {"read_only": True})}


def path_text(path: Path, start: Path | None) -> str:
    """From `start`, so that a solution's folder can be moved, or absolute where there is none."""
    relative = os.path.relpath(path, start.resolve()) if start else str(path)
    return escaped(relative if not start or relative.startswith("../") else f"./{relative}")


def data_volumes(plan: Plan, service: Service, start: Path | None) -> list[dict[str, Any]]:
    volumes = []
    for mount in service.mounts:
        volumes.append(bind(_source(plan, mount, start), mount.target, mount.writable))
        # A mount of the solution's own folder would show the authority's key.
        if (path := host_path(plan, mount)) and plan.home.parent.is_relative_to(path):
            hidden = Path(mount.target, plan.home.parent.relative_to(path))
            volumes.append({"type": "tmpfs", "target": escaped(str(hidden))})
    return volumes


def host_path(plan: Plan, mount: Mount) -> Path | None:
    """Where the mount is with this shell's variables, if they say."""
    with contextlib.suppress(RunError):
        return (plan.root / Path(variables.fill(mount.source, os.environ)).expanduser()).resolve()
    return None


def make_output_folders(deployment: Deployment) -> None:
    """Docker would make them as root."""
    for mount in (mount for service in deployment.services for mount in service.mounts if mount.writable):
        if (path := host_path(deployment.plan, mount)) and not path.exists():
            path.mkdir(parents=True)


def interpolated(text: str) -> str:
    """Compose fills in variables as Composer does, but would also take `$NAME`, and an unset one for nothing."""
    pieces, end = [], 0
    for found in variables.REFERENCE.finditer(text):
        name, default = found["name"], found["default"]
        rule = f":?{name} is not set" if default is None else f":-{escaped(default)}"
        pieces += [escaped(text[end : found.start()]), f"${{{name}{rule}}}" if name else "$${"]
        end = found.end()
    return "".join((*pieces, escaped(text[end:])))


def _source(plan: Plan, mount: Mount, start: Path | None) -> str:
    text = interpolated(mount.source)
    if mount.source.startswith(("/", "~", "${")):
        return text
    return f"{path_text(plan.root, start).removesuffix('/.')}/{text}"


def user() -> str:
    """Whoever builds it, so that they own the output. A rootless engine maps them to root."""
    own_socket = Path(f"/run/user/{os.getuid()}/docker.sock")
    chosen = os.environ.get("DOCKER_HOST")
    rootless = chosen == f"unix://{own_socket}" if chosen else own_socket.exists()
    return "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"
