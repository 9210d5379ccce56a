"""A book or a channel as one Compose file.

    book-opening -> first (keeper, and a solution's members) -> first-gate -> second -> second-gate -> book-closing

Each arrow is `service_completed_successfully`. The opening forgets the last start's verdicts, a keeper stores this
start's, and a gate exits with it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from broker_runtime.books.programme import LEDGER, PROGRAMME, Application
from broker_runtime.books.roles import RESUME
from composer.books.containers import (
    CLOSING,
    FOLDER,
    OPENING,
    Containers,
    describe_book,
    follower,
    own_plan,
    respelled,
    role,
)
from composer.books.model import Book
from composer.books.starting import make_folders, variables_of
from composer.deploy import compose, names
from composer.deploy import compose_spec as spec
from composer.deploy.deployment import FROM_THE_SHELL, PLACES, STOP_GRACE, yaml_text
from composer.generated import write_generated

Entry = dict[str, Any]
APPLICATION_LABEL = "composer.application"
_PROGRAMME_FILE = "build/programme.json"


def folder_of(out: Path, application: str) -> Path:
    return out / "build" / "applications" / application


def check(book: Book) -> None:
    for application in (it for it in book.applications if it.image):
        keys = book.stated[application.name].keys
        for key in (key for key in ("timeout", "schedule", "quartzcron_schedule") if getattr(keys, key)):
            mend = 'Remove "image", or use `compose run` or Kubernetes.'
            book.refuse(application, key, f'Docker Compose has no "{key}" for a command in its own image. {mend}')


def write(book: Book, images: Mapping[str, str], out: Path) -> list[str]:
    """Returns the names of the services."""
    containers = describe_book(book, images, compose.host_names(own_plan(book), out))
    _make_folders(containers)
    write_generated(out / _PROGRAMME_FILE, containers.programme)
    for name, deployment in containers.solutions.items():
        write_generated(folder_of(out, name) / compose.BLUEPRINT, deployment.blueprint)
    services = _Services(containers, out).all()
    network = {"name": f"{containers.name}-{names.solution_id(book.file)}"}
    write_generated(out / compose.FILE, yaml_text({"services": services, "networks": {"composer": network}}))
    return list(services)


def command_entry(containers: Containers, application: Application, start: Path | None) -> Entry:
    """What Compose and Swarm both say of a command. Paths are from `start`, or absolute."""
    entry = plain_entry(containers, role("keep", application.name), variables_of(application))
    entry |= _in_the_books_folder(containers.book, start)
    if not application.image:
        return entry
    program, *arguments = (respelled(word, _variable) for word in application.command)
    environment = {name: respelled(value, _variable) for name, value in application.env.items()}
    own = {"image": application.image, "entrypoint": [program], "command": arguments, "environment": environment}
    return entry | own | {"read_only": False}


def plain_entry(containers: Containers, command: list[str], variables: Mapping[str, bool]) -> Entry:
    return {
        "image": containers.keeper_image,
        "command": command,
        "init": True,
        "user": spec.user(),
        "read_only": True,
        "cap_drop": ["ALL"],
        "stop_grace_period": f"{STOP_GRACE}s",
        "healthcheck": {"disable": True},
        "environment": dict.fromkeys(variables) | {name: f"${{{name}:-}}" for name in FROM_THE_SHELL},
        "volumes": [],
    }


class _Services:
    def __init__(self, containers: Containers, out: Path) -> None:
        self._containers, self._book, self._hosts, self._out = containers, containers.book, containers.hosts, out
        self._revision = containers.revision
        self._is_book = containers.book.programme.kind == "book"
        self._restart = "on-failure" if self._is_book else "unless-stopped"

    def all(self) -> dict[str, Entry]:
        services = {self._hosts[OPENING]: self._opening()}
        for application in self._book.applications:
            own = self._solution(application) if application.solution else self._command(application)
            after = [self._hosts[f"{name} gate"] for name in application.after] or [self._hosts[OPENING]]
            services |= {name: entry | _after(after) for name, entry in own.items()}
            if self._is_book:
                gate = self._helper(f"{application.name} gate", role("gate", application.name))
                services[self._hosts[f"{application.name} gate"]] = gate | _after([self._hosts[application.name]])
        if self._is_book:
            gates = [self._hosts[f"{it.name} gate"] for it in self._book.applications]
            services[self._hosts[CLOSING]] = self._helper(CLOSING, role("close")) | _after(gates)
        return services

    def _opening(self) -> Entry:
        variables = variables_of(*self._book.programme.topics) | {RESUME: False}
        entry = plain_entry(self._containers, role("open"), variables)
        entry |= _in_the_books_folder(self._book, self._out) if self._book.programme.folders else {}
        return self._finished(entry, OPENING, "no")

    def _helper(self, name: str, command: list[str]) -> Entry:
        return self._finished(plain_entry(self._containers, command, {}), name, "no")

    def _command(self, application: Application) -> dict[str, Entry]:
        restart = self._restart
        if application.image and self._is_book:
            restart = f"on-failure:{application.retries}" if application.retries else "no"
        entry = command_entry(self._containers, application, self._out)
        return {self._hosts[application.name]: self._finished(entry, application.name, restart, not application.image)}

    def _solution(self, application: Application) -> dict[str, Entry]:
        deployment, found = self._containers.solutions[application.name], {}
        sources = {
            PLACES.blueprint: folder_of(self._out, application.name).resolve() / compose.BLUEPRINT,
            PLACES.dead_letters: self._book.root.resolve() / application.dead_letters,
        }
        for service in deployment.services:
            entry = compose.service_entry(deployment, service, self._out)
            volumes = {_target(volume): volume for volume in entry["volumes"]}
            for target in sources.keys() & volumes:
                volumes[target] = spec.bind(self._path(sources[target]), target, target != PLACES.blueprint)
            entry |= {
                "command": role("keep", application.name) if service.is_connector else follower(application),
                "healthcheck": {"disable": True},  # nothing listens between two runs
                "volumes": list(volumes.values()),
            }
            found[service.name] = self._finished(entry, application.name, self._restart, writes=service.is_connector)
        return found

    def _finished(self, entry: Entry, name: str, restart: str, kept: bool = True, writes: bool = True) -> Entry:
        programme = spec.bind(f"./{_PROGRAMME_FILE}", PROGRAMME)
        ledger = spec.bind(self._path(self._book.ledger.folder), LEDGER, writes)
        labels = {
            spec.SOLUTION_LABEL: names.solution_id(self._book.file),
            APPLICATION_LABEL: name,
            "composer.revision": self._revision,
        }
        return entry | {
            "restart": restart,
            "security_opt": ["no-new-privileges:true"],
            "networks": ["composer"],
            "tmpfs": ["/tmp:exec,mode=1777"],
            "labels": entry.get("labels", {}) | labels,
            "volumes": [*entry["volumes"], *((programme, ledger) if kept else ())],
        }

    def _path(self, path: Path) -> str:
        return spec.path_text(path, self._out)


def _after(services: list[str]) -> Entry:
    return {"depends_on": {name: {"condition": "service_completed_successfully"} for name in services}}


def _in_the_books_folder(book: Book, start: Path | None) -> Entry:
    folder = spec.bind(spec.path_text(book.root.resolve(), start), FOLDER, writable=True)
    return {"working_dir": FOLDER, "volumes": [folder, {"type": "tmpfs", "target": f"{FOLDER}/.composer"}]}


def _target(volume: Entry | str) -> str:
    return volume.rpartition(":")[2] if isinstance(volume, str) else str(volume["target"])


def _variable(name: str, default: str | None) -> str:
    return f"${{{name}?{name} is not set}}" if default is None else f"${{{name}:-{spec.escaped(default)}}}"


def _make_folders(containers: Containers) -> None:
    """Docker would refuse to mount them, or make them as root."""
    book = containers.book
    make_folders(book)
    folders = [book.home / "keys"]  # by which `stop` and `status` know that there may be containers
    for name, deployment in containers.solutions.items():
        plan = deployment.plan
        folders += [plan.home / "state", book.root / book.programme.applications[name].dead_letters]
        mounts = (it for node in plan.blueprint.nodes for it in node.mounts if it.writable or "${" not in it.source)
        folders += filter(None, (spec.host_path(plan, mount) for mount in mounts))
    for folder in folders:
        if not folder.exists():
            folder.mkdir(parents=True)
