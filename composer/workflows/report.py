"""`compose status`: of a solution or a book, on this machine or on a cluster."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from broker_runtime.engine.connector.records import Status
from composer.errors import ComposerError, UsageError
from composer.spec.books import book_file
from composer.workflows.status import state_of, status_json, status_table, stored_status


@dataclass(frozen=True)
class StatusReport:
    table: str
    json: str
    worth_watching: bool = False


def report(file: Path, cluster: str | None = None, namespace: str = "") -> StatusReport:
    if book := book_file(file):
        return _of_book(book, cluster, namespace)
    status = _from_cluster(file, cluster, namespace) if cluster else stored_status(file)
    if not status:
        raise ComposerError(f"{file} has not run yet. Start it with `compose run` or `compose up`.")
    return StatusReport(status_table(status), status_json(status), state_of(status) in ("starting", "running"))


def _from_cluster(file: Path, cluster: str, namespace: str) -> Status:
    from composer.deploy.docker import swarm
    from composer.deploy.kubernetes import kubectl
    from composer.spec.frontends import load

    read_status = swarm.read_status if cluster == "swarm" else kubectl.read_status
    try:
        return msgspec.json.decode(read_status(load(file).name, namespace), type=Status)
    except msgspec.DecodeError as error:
        raise ComposerError(
            f"The connector's status cannot be read ({error}). Use the Composer that built it."
        ) from None


def _of_book(file: Path, cluster: str | None, namespace: str) -> StatusReport:
    from composer.books.status import book_status, summarised
    from composer.deploy.names import solution_name
    from composer.spec.books.reading import read_book

    if cluster == "swarm":
        stack = namespace or solution_name(read_book(file).name)
        raise UsageError(f"A channel on Swarm has no status of its own. See `docker stack ps {stack}`.")
    if cluster:
        from composer.deploy.kubernetes.kubectl import read_records

        book = read_book(file)
        status = summarised(book, True, read_records(book, namespace))
    else:
        status = book_status(file)
    return StatusReport(status.as_table(), status.as_json())
