"""`compose status`: of a solution or a book, on this machine or on a cluster."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from broker_runtime.engine.connector.records import Status
from composer.errors import ComposerError, UsageError
from composer.spec.books import book_file
from composer.workflows.sites import Where, decoded, site_of
from composer.workflows.status import state_of, status_json, status_table, stored_status


@dataclass(frozen=True)
class StatusReport:
    table: str
    json: str
    worth_watching: bool = False


def report(file: Path, where: Where) -> StatusReport:
    if book := book_file(file):
        return _of_book(book, where.target if where.is_cluster else None, where.namespace)
    if not (status := status_at(file, where)):
        raise ComposerError(f"{file} has not run yet. Start it with `compose run` or `compose up`.")
    return StatusReport(status_table(status), status_json(status), state_of(status) in ("starting", "running"))


def status_at(file: Path, where: Where) -> Status | None:
    """A `state` may be that of a run elsewhere, so it counts unless there is one on this machine."""
    if not where.is_cluster:
        local = stored_status(file)
        if (local and state_of(local) in ("starting", "running")) or not _names_state(file):
            return local
    answer = site_of(file, where).ask("status")
    return decoded(answer, Status) if answer else None


def _names_state(file: Path) -> bool:
    from composer.spec.frontends import state_named_in

    with suppress(ComposerError):  # it is being edited
        return bool(state_named_in(file))
    return False


def _of_book(file: Path, cluster: str | None, namespace: str) -> StatusReport:
    from composer.books.status import book_status, summarised
    from composer.deploy.names import solution_name
    from composer.spec.books.reading import read_book

    if cluster == "swarm":
        stack = namespace or solution_name(read_book(file).name)
        raise UsageError(f"A channel on Swarm has no status of its own. See `docker stack ps {stack}`.")
    if cluster:
        from composer.deploy.kubernetes.books import read_records
        from composer.workflows.kubernetes import kubernetes_site

        book = read_book(file)
        records = read_records(book, kubernetes_site(file, namespace).kubectl)
        status = summarised(book, all(it.state != "stopped" for it in records.values()), records)
    else:
        status = book_status(file)
    return StatusReport(status.as_table(), status.as_json())
