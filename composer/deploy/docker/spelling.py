"""The part of the Compose file format that Compose and Swarm share."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from broker_runtime.engine.placement import PREFIX
from broker_runtime.errors import RunError
from broker_runtime.system.files import PRIVATE, write_atomically
from broker_runtime.system.variables import fill
from composer.deploy.description.service import STOP_GRACE, Data, Deployment, Service
from composer.deploy.docker.isolation import isolation
from composer.deploy.variables import escaped, respelled

Entry = dict[str, Any]

SOLUTION_LABEL = "composer.solution"
MEMBER_LABEL = "composer.member"
APPLICATION_LABEL = "composer.application"
MODEL_LABEL = "composer.model"
_NO_VARIABLES_YET = b"# NAME=VALUE, for each ${NAME} in this folder's solutions. No container sees this file.\n"
FROM_THE_SHELL = tuple(f"{PREFIX}{name}" for name in ("LAUNCH", "FRESH", "FORGET", "REPLAY", "LOG_FORMAT"))


def process_keys(service: Service) -> Entry:
    """What runs, and with which rights. A model's image may need its own user and a writable root."""
    command = [_interpolated(word, may_be_empty=True) for word in service.command]
    keys = {"image": service.image, "init": True, "environment": _environment(service)}
    if service.origin == "model":
        return keys | {"cap_drop": ["NET_RAW"]}
    own_image = service.origin == "command"
    return keys | {
        # With an entrypoint, the image's own arguments are dropped too.
        **({"entrypoint": command[:1], "command": command[1:]} if own_image else {"command": command}),
        "working_dir": service.working_dir,
        "user": "0:0" if service.picks_its_user else user(),
        "cap_add": service.picks_its_user and ["SETUID", "SETGID", "KILL"],  # the last, for init to pass a stop on
        "read_only": not own_image,
        "cap_drop": ["ALL"],
        "stop_grace_period": f"{STOP_GRACE}s",
    }


def given(keys: Entry) -> Entry:
    """Without those that say nothing."""
    return {key: value for key, value in keys.items() if value}


def labels(deployment: Deployment, service: Service) -> Entry:
    return given(
        {
            SOLUTION_LABEL: deployment.identity,
            MEMBER_LABEL: escaped(service.member),
            APPLICATION_LABEL: service.application,
            MODEL_LABEL: "1" if service.origin == "model" else "",
            "composer.revision": service.revision,
        }
    )


def limits(service: Service) -> Entry:
    wanted = {"cpus": service.resources.cpus, "memory": service.resources.memory}
    return {name: str(value) for name, value in wanted.items() if value}


def bind(source: str, target: str, writable: bool = False) -> Entry:
    return {"type": "bind", "source": source, "target": escaped(target), **({} if writable else {"read_only": True})}


def tmpfs(target: str) -> Entry:
    return {"type": "tmpfs", "target": escaped(target)}


def path_text(path: Path, start: Path | None) -> str:
    """From `start`, so that a solution's folder can be moved, or absolute where there is none."""
    relative = os.path.relpath(path, start.resolve()) if start else str(path)
    return escaped(relative if not start or relative.startswith("../") else f"./{relative}")


def data_volumes(deployment: Deployment, data: Data, start: Path | None) -> Iterator[Entry]:
    """Its bind, and a cover for each private thing in it."""
    source = _interpolated(data.source)
    if not data.source.startswith(("/", "~", "${")):
        source = f"{path_text(data.root, start).removesuffix('/.')}/{source}"
    yield bind(source, data.target, data.writable)
    for target, is_folder in covers(data, deployment.private):
        yield tmpfs(target) if is_folder else bind(os.devnull, target)


def covers(data: Data, private: Iterable[Path]) -> Iterator[tuple[str, bool]]:
    """Where each private thing would show in a folder that is mounted, and whether it is itself a folder."""
    folder = host_path(data)
    for path in (path for path in private if folder in path.parents):
        assert folder
        is_folder = path.name == ".composer"
        if not (is_folder or path.exists()):  # Docker would make it as root, or fail where the mount is read-only
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, _NO_VARIABLES_YET, PRIVATE)
        yield str(Path(data.target, path.relative_to(folder))), is_folder


def host_path(data: Data) -> Path | None:
    """Where it is with this shell's variables, if they say."""
    with contextlib.suppress(RunError):
        return (data.root / Path(fill(data.source, os.environ)).expanduser()).resolve()
    return None


def make_data_folders(deployment: Deployment) -> None:
    """Those of outputs, and of what an earlier application writes. Docker would refuse them, or make them as root."""
    for data in deployment.mounted(Data):
        if (data.writable or "${" not in data.source) and (path := host_path(data)) and not path.exists():
            path.mkdir(parents=True)


def user() -> str:
    """Whoever builds it, so that they own the output. A rootless engine maps them to root."""
    return "0:0" if os.getuid() and "rootless" in isolation() else f"{os.getuid()}:{os.getgid()}"


def _environment(service: Service) -> Entry:
    may_be_empty = service.origin == "command"
    environment: Entry = {name: _interpolated(value, may_be_empty) for name, value in service.environment.items()}
    # With no value, a variable is passed on where it is set and stays unset where it is not.
    environment |= dict.fromkeys(service.variables)
    return environment | {name: f"${{{name}:-}}" for name in FROM_THE_SHELL if service.origin == "built"}


def _interpolated(text: str, may_be_empty: bool = False) -> str:
    """Compose fills in variables as Composer does, but would also take `$NAME`, and an unset one for nothing."""

    def variable(name: str, default: str | None) -> str:
        if default is not None:
            return f"${{{name}:-{escaped(default)}}}"
        return f"${{{name}{'?' if may_be_empty else ':?'}{name} is not set}}"

    return respelled(text, variable)
