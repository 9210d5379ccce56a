"""What one image holds and how it starts. The layers and the Dockerfile are both made from this."""

import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from broker_runtime.data.blueprint import CHOSEN_STATE, CONNECTOR, GRPC_PORT, Mount, Node
from broker_runtime.engine.placement import Placement
from broker_runtime.system import variables
from composer import folders
from composer.build.images.base import Base
from composer.build.images.layout import COMPONENT, HEALTH_CHECK, HEALTH_INTERVAL, PACKAGES, PYTHON, RUNTIME, USER
from composer.check.plan import Part, Plan
from composer.errors import UsageError
from composer.generated import listed_files
from composer.spec.own_files import public_files
from composer.tuning import ENVIRONMENT

# Python reads no .pth file on PYTHONPATH, and some packages depend on theirs.
SITE_HOOK = {"sitecustomize.py": f'import site\n\nsite.addsitedir("/{PACKAGES}")\n'.encode()}
_DRIVERS = "/usr/local/nvidia/lib64"  # where GKE mounts them
_USUAL_PATH = "/usr/local/bin:/usr/bin:/bin"
_PACKAGE = r"[a-z0-9][a-z0-9+.-]*(:\w+)?([=/][\w.+:~-]+)?"
_LABEL = "org.opencontainers.image"


@dataclass(frozen=True)
class ImageRecipe:
    part: Part
    context: Path  # build/COMPONENT
    labels: Mapping[str, str]
    command: tuple[str, ...] = (PYTHON, f"/{COMPONENT}/wrapper.py")
    workdir: str = f"{COMPONENT}/app"
    runtime_requirements: tuple[str, ...] = folders.RUNTIME_REQUIREMENTS
    code: Mapping[str, Path] = field(default_factory=dict)  # by path in the context
    baked: Mapping[str, Path] = field(default_factory=dict)  # by path in the image
    volumes: tuple[str, ...] = ()  # folders that any user may write to, as a new volume takes their mode
    uses_gpus: bool = False

    def own_settings(self, base: Base) -> dict[str, Any]:
        """What is set on top of the base's settings."""
        env = base.image.env
        libraries = ":".join(filter(None, (env.get("LD_LIBRARY_PATH"), _DRIVERS)))
        return {
            "Env": {
                "PATH": f"/{PACKAGES}/bin:{env.get('PATH', _USUAL_PATH)}",
                "PYTHONPATH": ":".join(filter(None, (f"/{RUNTIME}", f"/{PACKAGES}", env.get("PYTHONPATH")))),
                **ENVIRONMENT,
                **({"LD_LIBRARY_PATH": libraries} if self.uses_gpus else {}),
                # The user has no entry in /etc/passwd, and libraries look for a name and for a place to cache.
                "HOME": "/tmp",
                "USER": "composer",
            },
            "Labels": {f"{_LABEL}.base.name": base.name, f"{_LABEL}.base.digest": base.digest, **self.labels},
            "User": f"{USER}:{USER}",
            "WorkingDir": f"/{self.workdir}",
            "Entrypoint": [],
            "Cmd": list(self.command),
            "ExposedPorts": {f"{GRPC_PORT}/tcp": {}},
            "Healthcheck": {"Test": ["CMD", *HEALTH_CHECK], "Interval": HEALTH_INTERVAL * 10**9},
            "StopSignal": "SIGTERM",
        }


def recipes(
    plan: Plan, contexts: Mapping[str, Path], folder: Path, labels: Mapping[str, str]
) -> dict[str, ImageRecipe]:
    def labelled(name: str) -> dict[str, str]:
        return {**standard_labels(plan.name, name, plan.blueprint.version), **labels}

    found = {}
    for name, context in contexts.items():
        code = {path: context / path for path in listed_files(context)}
        nodes, part = plan.blueprint.group(name), plan.part_of(name)
        baked = {path: file for node in nodes for path, file in _baked(plan, node).items()}
        volumes = (Placement().cache[1:],) if any(node.cache for node in nodes) else ()
        needs = part.runtime_requirements
        found[name] = ImageRecipe(
            part,
            context,
            labelled(name),
            runtime_requirements=needs,
            code=code,
            baked=baked,
            volumes=volumes,
            uses_gpus=any(node.resources.gpus for node in nodes),
        )
    found[CONNECTOR] = connector_recipe([plan], folder / CONNECTOR, labelled(CONNECTOR))
    return found


def standard_labels(solution: str, component: str, version: str = "1") -> dict[str, str]:
    description = f"The component {component} of the Composer solution {solution}"
    standard = {"title": f"{solution}/{component}", "description": description, "version": version}
    return {f"{_LABEL}.{key}": value for key, value in standard.items()}


def connector_recipe(plans: list[Plan], context: Path, labels: Mapping[str, str]) -> ImageRecipe:
    """It takes the base that most components have, so that no other needs fetching."""
    choices = [(part.base_image, part.python) for plan in plans for part in plan.parts.values()]
    remote = folders.REMOTE_STATE_REQUIREMENTS if any(plan.blueprint.state_is_remote for plan in plans) else ()
    chosen = (CHOSEN_STATE[1:],) if any(folders.chosen_folder(it.file, it.blueprint.state) for it in plans) else ()
    base_image, python = max(choices, key=choices.count, default=("", ""))
    return ImageRecipe(
        Part(CONNECTOR, base_image=base_image, python=python),
        context,
        labels,
        command=(PYTHON, "-m", "broker_runtime.engine.connector"),
        workdir=RUNTIME,
        runtime_requirements=(*folders.RUNTIME_REQUIREMENTS, *folders.CONNECTOR_REQUIREMENTS, *remote),
        volumes=(Placement().state[1:], Placement().dead_letters[1:], *chosen),
    )


def baked_mounts(plan: Plan, node: Node) -> list[Mount]:
    part = plan.parts[node.name]
    return [it for it in node.mounts if it.setting in part.models or (part.bake_files and not it.writable)]


def apt_command(packages: Sequence[str]) -> str:
    for package in packages:
        if not re.fullmatch(_PACKAGE, package):
            raise UsageError(f'"{package}" in system_packages is not a Debian package. Write NAME or NAME=VERSION.')
    install = f"DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {' '.join(sorted(packages))}"
    return f"apt-get update && {install} && rm -rf /var/lib/apt/lists/*"


def runtime_files() -> dict[str, Path]:
    """By path in the image's runtime folder."""
    return {(path := Path(name)).relative_to(folders.RUNTIME.parent).as_posix(): path for name, _ in runtime_stamps()}


@functools.cache
def runtime_stamps() -> list[tuple[str, int]]:
    """Changes whenever those files may have, and is far quicker than reading them."""
    return sorted(_stamps(str(folders.RUNTIME)))


def _stamps(folder: str) -> Iterator[tuple[str, int]]:
    for entry in os.scandir(folder):
        if entry.name != "__pycache__" and not entry.name.startswith("."):
            yield from _stamps(entry.path) if entry.is_dir() else [(entry.path, entry.stat().st_ctime_ns)]


def _baked(plan: Plan, node: Node) -> dict[str, Path]:
    baked: dict[str, Path] = {}
    for mount in baked_mounts(plan, node):
        place = f"components.{node.name}.files.{mount.setting}"
        if any(variables.references([mount.source, mount.rest])):
            raise UsageError(f"{place} holds a variable, so it is known only at start and cannot be baked in.")
        source = plan.root / Path(variables.fill(mount.source, {})).expanduser()
        # Of a mounted folder, only what the setting names is wanted.
        rest = mount.rest if (source / mount.rest).exists() else ""
        files = public_files(source / rest)
        if not files:
            raise UsageError(f"{place} has nothing to bake in: keys and .env files never go into an image.")
        baked |= {Path(mount.target[1:], rest, name).as_posix(): file for name, file in files.items()}
    return baked
