"""A channel as one Swarm stack. Swarm orders nothing, so it has no books."""

import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from broker_runtime.books import topics
from broker_runtime.books.programme import LEDGER, PROGRAMME, Application
from composer.books.compose_file import command_entry
from composer.books.containers import Containers, check_placement, describe_book, node_labels
from composer.books.model import Book
from composer.books.starting import make_folders, variables_of
from composer.deploy import compose_spec as spec
from composer.deploy import swarm
from composer.deploy.deployment import yaml_text
from composer.errors import UsageError
from composer.generated import sync_folder

Stack = dict[str, Any]


def check(book: Book) -> None:
    if book.programme.kind == "book":
        raise UsageError('Swarm has no "after_success" and no end of a book. Export it to kubernetes, or use Compose.')
    for topic in book.programme.topics:
        if any(variables_of(topic).values()) or topics.addressed([topic]):
            raise UsageError(f"Swarm cannot create the kafka_topic {topic.name} first. Create it, and remove it here.")
    for application in book.applications:
        keys = book.stated[application.name].keys
        asked = {key: getattr(keys, key) for key in ("timeout", "schedule", "quartzcron_schedule")}
        asked["exit"] = application.success or application.failure
        for key in (key for key, value in asked.items() if value and (application.solution or application.image)):
            book.refuse(application, key, f'Swarm has "{key}" only for a command with no image. Use kubernetes.')
    check_placement(book)


def write(book: Book, images: Mapping[str, str], folder: Path) -> str:
    containers = describe_book(book, images, evictable=True)
    make_folders(book)
    files = {"programme.json": containers.programme}
    stack: Stack = {"version": "3.8", "services": {}, "networks": {"default": {"driver": "overlay"}}}
    stack |= {
        "volumes": {},
        "secrets": {},
        "configs": {f"programme-{containers.revision}": {"file": "./programme.json"}},
    }
    for application in book.applications:
        if deployment := containers.solutions.get(application.name):
            files[f"{containers.hosts[application.name]}.blueprint.json"] = deployment.blueprint
        own = _solution(containers, application, folder) if deployment else _command(containers, application)
        for service in own["services"].values():
            _place(service["deploy"], application)
        for section in ("services", "volumes", "secrets", "configs"):
            stack[section] |= own.get(section, {})
    sync_folder(folder, {swarm.FILE: yaml_text(stack).encode(), **files})
    labels = dict.fromkeys(" --label-add ".join(_node_labels(it)) for it in book.applications)
    steps = [f"# docker node update --label-add {it} NODE" for it in labels if it]
    return "\n".join(
        (*steps, f"docker stack deploy --with-registry-auth --prune -c {folder / swarm.FILE} {containers.name}")
    )


def _solution(containers: Containers, application: Application, folder: Path) -> Stack:
    """Its own stack, with volumes that no other application has."""
    deployment, prefix = containers.solutions[application.name], containers.hosts[application.name]
    spec.make_output_folders(deployment)
    stack = swarm.stack_of(deployment, folder)
    stack["volumes"] = {f"{prefix}-{name}": {} for name in stack["volumes"]}
    stack["configs"] = {name: {"file": f"./{prefix}.blueprint.json"} for name in stack["configs"]}
    for volume in (it for service in stack["services"].values() for it in service["volumes"] if it["type"] == "volume"):
        volume["source"] = f"{prefix}-{volume['source']}"
    return stack


def _command(containers: Containers, application: Application) -> Stack:
    entry = command_entry(containers, application, None)
    entry["volumes"] += [{"type": "tmpfs", "target": it} for it in ("/tmp", LEDGER)]
    entry["configs"] = [{"source": f"programme-{containers.revision}", "target": PROGRAMME}]
    pinned = f"node.hostname == ${{COMPOSER_DATA_NODE:-{socket.gethostname()}}}"  # as it mounts the book's folder
    entry["deploy"] = {"endpoint_mode": "dnsrr", "placement": {"constraints": [pinned]}}
    return {"services": {containers.hosts[application.name]: entry}}


def _place(deploy: dict[str, Any], application: Application) -> None:
    # A solution's members exit with 0 after a failure too.
    deploy["restart_policy"] = {"condition": "any", "delay": f"{round(application.backoff * 1000)}ms"}
    if wanted := [f"node.labels.{label.replace('=', ' == ')}" for label in _node_labels(application)]:
        deploy["placement"] = {"constraints": [*deploy.get("placement", {}).get("constraints", ()), *wanted]}


def _node_labels(application: Application) -> list[str]:
    return [f"composer.{key}={value}" for key, value in node_labels(application, "").items()]
