"""Docker Compose: the file that versions 2 and 1.29 both take, and the containers that they make of it."""

import fcntl
import os
import re
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from broker_runtime.data.blueprint import CONNECTOR
from composer.build.images import store
from composer.build.images.layout import HEALTH_CHECK, HEALTH_INTERVAL
from composer.check.plan import Plan
from composer.deploy import compose_spec as spec
from composer.deploy import models, names, tgif
from composer.deploy.compose_models import add_to_compose
from composer.deploy.deployment import KEYS, PLACES, STOP_GRACE, Deployment, Service, describe, yaml_text
from composer.errors import UsageError
from composer.folders import cache_folder, home_of
from composer.generated import NOTICE, check_generated, write_generated

FILE = "docker-compose.yml"
BLUEPRINT = "blueprint.json"
_SERVICE_LABEL = "com.docker.compose.service"


def check_folder(plan: Plan, out: Path) -> None:
    """Refuse, before any long work, to replace the user's files or those that another solution is running from."""
    check_generated(out / FILE)
    check_generated(out / BLUEPRINT)
    owner = (out / FILE).exists() and re.search(rf"{spec.SOLUTION_LABEL}: \W?(\w+)", (out / FILE).read_text("utf-8"))
    if owner and owner[1] != names.solution_id(plan.file) and containers_of(owner[1]):
        raise UsageError(f"Another solution is running from {out / FILE}. Stop it, or build elsewhere with --out.")


def write(plan: Plan, images: Mapping[str, str], out: Path) -> Deployment:
    deployment = describe(plan, images, host_names(plan, out))
    spec.make_output_folders(deployment)
    for folder in _connector_folders(plan).values():
        folder.mkdir(parents=True, exist_ok=True)
    document = {
        "services": {service.name: service_entry(deployment, service, out) for service in deployment.services},
        "networks": {"composer": {"name": f"{deployment.name}-{names.solution_id(plan.file)}"}},
    }
    add_to_compose(document, deployment, out)
    tgif.write_all(plan.blueprint, images, out / "build")
    write_generated(out / BLUEPRINT, deployment.blueprint)
    # Importing PyYAML would be a tenth of a build with nothing to do.
    write_generated(out / FILE, store.remember(("yaml", repr(document)), str, lambda: yaml_text(document)))
    return deployment


def stop(file: Path, grace: int = STOP_GRACE) -> bool:
    """Signal all of the solution's containers at once and wait for them. False if none was running."""
    running = containers_of(names.solution_id(file)) if (home_of(file) / "keys").is_dir() else []
    if running:
        from composer.build.images.engine import connect, reporting

        with reporting("stop the containers"), ThreadPoolExecutor(len(running)) as pool:
            for is_model in (False, True):  # a stopping run still calls its models
                now = [container for container in running if (models.LABEL in container["Labels"]) == is_model]
                list(pool.map(lambda container: connect().api.stop(container["Id"], grace), now))
    return bool(running)


def connector_has_exited(file: Path) -> bool:
    found = containers_of(names.solution_id(file), stopped_too=True)
    return all(it["State"] == "exited" for it in found if it["Labels"].get(spec.MEMBER_LABEL) == CONNECTOR)


def remove_all_but(file: Path, services: Collection[str]) -> None:
    """Compose's own --remove-orphans would take those of another solution in a folder of the same name."""
    from composer.build.images.engine import connect, reporting

    with reporting("remove old containers"):
        for container in containers_of(names.solution_id(file), stopped_too=True):
            if container["Labels"][_SERVICE_LABEL] not in services:
                connect().api.remove_container(container["Id"], force=True)


def containers_of(solution_id: str, stopped_too: bool = False) -> list[dict[str, Any]]:
    from composer.build.images.engine import find_engine, reporting

    labels = [f"{spec.SOLUTION_LABEL}={solution_id}", _SERVICE_LABEL]
    with reporting("list containers"):
        engine = find_engine()
        return list(engine.api.containers(all=stopped_too, filters={"label": labels})) if engine else []


def host_names(plan: Plan, out: Path) -> Callable[[str], str]:
    """Compose knows a container by its folder's name and its service's, and 1.29 lets no file name the project.

    So the first solution to use a folder name keeps plain service names, and any other gets its own ID after them.
    """
    project = re.sub(r"[^a-z0-9_-]", "", out.resolve().name.lower()).lstrip("_-")
    claim, file = cache_folder("projects") / f"{project}.txt", out.resolve() / FILE
    with claim.open("a+b") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        holder = claim.read_bytes()
        if holder != os.fsencode(file) and os.path.lexists(holder):
            return lambda name: f"{name}-{names.solution_id(plan.file)}"
        claim.write_bytes(os.fsencode(file))
        if not file.exists():
            write_generated(file, f"# {NOTICE}\n")  # or a build beside this one would take the name too
    return str


def service_entry(deployment: Deployment, service: Service, out: Path) -> dict[str, Any]:
    plan = deployment.plan
    volumes = [
        spec.bind(f"./{BLUEPRINT}", PLACES.blueprint),
        spec.bind(spec.path_text(deployment.keys.member, out), KEYS),
        *spec.data_volumes(plan, service, out),
    ]
    if service.is_connector:
        volumes += [spec.bind(spec.path_text(it, out), place, True) for place, it in _connector_folders(plan).items()]
    resources = spec.limits(service)
    if service.resources.gpus:
        resources["reservations"] = {"devices": [{"capabilities": ["gpu"], "count": service.resources.gpus}]}
    optional = {
        "group_add": _groups(plan, service),
        "ports": [f"{port}:{port}" for port in service.ports],
        "deploy": resources and {"resources": resources},
    }
    return {
        **spec.common_keys(deployment, service),
        "restart": "on-failure",
        "security_opt": ["no-new-privileges:true"],
        "healthcheck": {"test": ["CMD", *HEALTH_CHECK], "interval": f"{HEALTH_INTERVAL}s"},
        "networks": ["composer"],
        "tmpfs": ["/tmp:exec,mode=1777"],
        "volumes": [_remade_if_missing(volume) for volume in volumes],
        **{key: value for key, value in optional.items() if value},
    }


def _connector_folders(plan: Plan) -> dict[str, Path]:
    return {PLACES.state: plan.home / "state", PLACES.dead_letters: plan.root / "dead-letters"}


def _remade_if_missing(volume: dict[str, Any]) -> dict[str, Any] | str:
    """In the short form, Docker makes a deleted output folder again, but as root: right for root alone."""
    short = f"{volume.get('source')}:{volume['target']}"
    is_output = volume["type"] == "bind" and not volume.get("read_only")
    return short if is_output and spec.user() == "0:0" and short.count(":") == 1 and short[0] in "./" else volume


def _groups(plan: Plan, service: Service) -> list[str]:
    """Those of the user's other groups that data is shared through."""
    paths = (spec.host_path(plan, mount) for mount in service.mounts)
    owners = {path.stat().st_gid for path in paths if path and path.exists()}
    return [str(group) for group in sorted(owners & set(os.getgroups()) - {os.getgid()})]
