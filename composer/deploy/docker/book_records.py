"""What only the Docker engine knows of a book that Compose runs."""

import signal
from datetime import datetime
from typing import Any

from broker_runtime.books.ledger import Record
from composer.build.images.engine import connect, reporting
from composer.deploy.description.book import OPENING
from composer.deploy.docker.containers import own_containers
from composer.deploy.docker.spelling import APPLICATION_LABEL
from composer.spec.books.model import Book


def look(book: Book) -> tuple[bool, dict[str, Record]]:
    found = own_containers(book.file, stopped_too=True)
    running = any(container["State"] in ("running", "restarting") for container in found)
    ids = {container["Labels"].get(APPLICATION_LABEL): container["Id"] for container in found}
    unkept = [it.name for it in book.applications if it.image and book.ledger.read(it.name).state == "waiting"]
    if not unkept or OPENING not in ids:
        return running, {}
    with reporting("look at the containers"):
        opened = _time(connect().api.inspect_container(ids[OPENING])["State"]["StartedAt"])
        records = {name: _record(connect().api.inspect_container(ids[name])) for name in unkept if name in ids}
    current = {name: it for name, it in records.items() if it.state == "running" or (it.started or 0) > opened}
    return running, current


def _record(container: dict[str, Any]) -> Record:
    state, runs = container["State"], container["RestartCount"] + 1
    started, ended, status = _time(state["StartedAt"]), _time(state["FinishedAt"]), state["ExitCode"]
    if state["Running"]:
        return Record("restarting" if state["Restarting"] else "running", runs=runs, started=started)
    if status in (0, 128 + signal.SIGTERM):
        return Record("stopped" if status else "succeeded", runs=runs, started=started, ended=ended)
    return Record("failed", f"exited with {status}", runs, runs, started, ended)


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
