"""Docker Compose: the file that versions 2 and 1.29 both take."""

import fcntl
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from composer.build.images import store
from composer.build.images.layout import HEALTH_CHECK, HEALTH_INTERVAL
from composer.check.book_plan import BookPlan
from composer.check.plan import Plan
from composer.deploy import names
from composer.deploy.dead_letters import settle_claims
from composer.deploy.description import describe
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
)
from composer.deploy.description.solution import BLUEPRINT, env_files
from composer.deploy.docker import spelling
from composer.deploy.docker.containers import containers_of
from composer.deploy.docker.isolation import isolation
from composer.deploy.docker.spelling import SOLUTION_LABEL, Entry, bind, given, path_text
from composer.deploy.yaml_text import yaml_text
from composer.errors import UsageError
from composer.folders import cache_folder
from composer.generated import NOTICE, check_generated, write_generated

FILE = "docker-compose.yml"
RESTARTS = "COMPOSER_RESTARTS"  # 0 is no limit


def check_folder(file: Path, out: Path) -> None:
    """Refuse, before any long work, to replace the user's files or those that another solution is running from."""
    check_generated(out / FILE)
    check_generated(out / BLUEPRINT)
    owner = (out / FILE).exists() and re.search(rf"{SOLUTION_LABEL}: \W?(\w+)", (out / FILE).read_text("utf-8"))
    if owner and owner[1] != names.solution_id(file) and containers_of(owner[1]):
        raise UsageError(f"Another solution is running from {out / FILE}. Stop it, or build elsewhere with --out.")


def write(subject: Plan | BookPlan, images: Mapping[str, str], out: Path) -> Deployment:
    deployment = describe(subject, images, "compose", _host_names(names.solution_id(subject.file), out))
    deployment = replace(deployment, private=tuple(dict.fromkeys((*deployment.private, *env_files(out)))))
    spelling.make_data_folders(deployment)
    settle_claims(subject.root)
    # By the folder of keys, `stop` and `status` know that there may be containers.
    kept = (
        volume for service in deployment.services for volume in service.volumes if isinstance(volume, Stored | Scratch)
    )
    for folder in (subject.home / "keys", *(volume.folder for volume in kept if volume.folder)):
        folder.mkdir(parents=True, exist_ok=True)
    for config in deployment.mounted(Config):
        write_generated(out / config.file, config.content)
    write_document(deployment, out)
    return deployment


def write_document(deployment: Deployment, out: Path) -> None:
    spelled = document(deployment, out)
    # Importing PyYAML would be a tenth of a build with nothing to do.
    write_generated(out / FILE, store.remember(("yaml", repr(spelled)), str, lambda: yaml_text(spelled)))


def document(deployment: Deployment, out: Path) -> Entry:
    """No network has a fixed name, so each Compose project that is made of this file gets its own."""
    networks: Entry = {_network(deployment, name): {} for service in deployment.services for name in service.networks}
    for service in deployment.services:
        if service.name in service.networks and service.origin == "model":
            networks[service.name] = {"internal": not service.outbound}
    return {"services": {it.name: _service(deployment, it, out) for it in deployment.services}, "networks": networks}


def _network(deployment: Deployment, name: str) -> str:
    """Solutions in folders of one name are one project."""
    return f"{name}-{deployment.identity}" if name == OWN_NETWORK else name


def _service(deployment: Deployment, service: Service, out: Path) -> Entry:
    gpus = service.resources.gpus and {"devices": [{"capabilities": ["gpu"], "count": service.resources.gpus}]}
    resources = given({"limits": spelling.limits(service), "reservations": gpus})
    completed = {name: {"condition": "service_completed_successfully"} for name in service.after}
    volumes = list(_volumes(deployment, service, out))
    keys: Entry = {
        **spelling.process_keys(service),
        "labels": spelling.labels(deployment, service),
        "restart": _restart(service.restart),
        "security_opt": ["no-new-privileges:true"],
        "networks": [_network(deployment, name) for name in service.networks],
        "depends_on": completed or list(service.needs),
        "volumes": volumes,
        "ports": [f"{port}:{port}" for port in service.ports],
        "shm_size": service.resources.shared_memory,
        "deploy": resources and {"resources": resources},
    }
    if service.origin != "model":
        check = {"test": ["CMD", *HEALTH_CHECK], "interval": f"{HEALTH_INTERVAL}s"}
        keys |= {
            "healthcheck": check if service.listens else {"disable": True},
            "tmpfs": ["/tmp:exec,mode=1777"],
        }
    if service.origin != "model" and not service.picks_its_user:
        keys |= {"volumes": [_remade_if_missing(volume) for volume in volumes], "group_add": _groups(service)}
        # Else it could not read its keys, or write as whoever built it. Labelling would change the user's own files.
        keys |= {"userns_mode": "userns" in isolation() and "host"}
        keys["security_opt"] += ["label:disable"] * ("selinux" in isolation())
    return given(keys)


def _restart(restart: Restart) -> str:
    if restart.always:
        return "unless-stopped"
    if restart.limit is None:
        return "on-failure"
    if restart.liftable:
        return f"on-failure:${{{RESTARTS}:-{restart.limit}}}"
    return f"on-failure:{restart.limit}" if restart.limit else "no"


def _volumes(deployment: Deployment, service: Service, out: Path) -> Iterator[Entry]:
    for volume in service.volumes:
        match volume:
            case Data():
                yield from spelling.data_volumes(deployment, volume, out)
            case Config():
                yield bind(f"./{volume.file}", volume.target)
            case Secret():
                yield bind(path_text(volume.folder, out), volume.target)
            case Stored():
                yield bind(path_text(volume.folder, out), volume.target, volume.writable)
            case Scratch(folder=Path() as folder):
                yield bind(path_text(folder, out), volume.target, True)
            case _:
                yield spelling.tmpfs(volume.target)


def _remade_if_missing(volume: Entry) -> Entry | str:
    """In the short form, Docker makes a deleted output folder again, but as root: right for root alone."""
    short = f"{volume.get('source')}:{volume['target']}"
    is_output = volume["type"] == "bind" and not volume.get("read_only")
    return short if is_output and spelling.user() == "0:0" and short.count(":") == 1 and short[0] in "./" else volume


def _groups(service: Service) -> list[str]:
    """Those of the user's other groups that data is shared through."""
    paths = map(spelling.host_path, service.mounted(Data))
    owners = {path.stat().st_gid for path in paths if path and path.exists()}
    return [str(group) for group in sorted(owners & set(os.getgroups()) - {os.getgid()})]


def _host_names(identity: str, out: Path) -> Callable[[str], str]:
    """Compose knows a container by its folder's name and its service's, and 1.29 lets no file name the project.

    So the first solution to use a folder name keeps plain service names, and any other gets its own ID after them.
    """
    project = re.sub(r"[^a-z0-9_-]", "", out.resolve().name.lower()).lstrip("_-")
    claim, file = cache_folder("projects") / f"{project}.txt", out.resolve() / FILE
    with claim.open("a+b") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        holder = claim.read_bytes()
        if holder != os.fsencode(file) and os.path.lexists(holder):
            return lambda name: f"{name}-{identity}"
        claim.write_bytes(os.fsencode(file))
        if not file.exists():
            write_generated(file, f"# {NOTICE}\n")  # or a build beside this one would take the name too
    return str
