"""`compose status --on`: each application's state, as the cluster's own objects tell it."""

from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.books.kubernetes_jobs import end_of
from broker_runtime.books.ledger import Record
from composer.books.kubernetes import APPLICATION
from composer.books.reading import read_book
from composer.books.status import BookStatus, summarised
from composer.deploy import kubernetes, names
from composer.errors import ComposerError, UsageError


def cluster_status(cluster: str, file: Path, namespace: str) -> BookStatus:
    book = read_book(file)
    name = names.solution_name(book.programme.name)
    if cluster != "kubernetes":
        raise UsageError(f"A channel on Swarm has no status of its own. See `docker stack ps {namespace or name}`.")
    where = [f"--namespace={namespace}"] if namespace else []
    listing = kubernetes.kubectl(
        *where, "get", "jobs,cronjobs,deployments", "-l", f"app.kubernetes.io/part-of={name}", "-o", "json"
    )
    objects = {
        it["metadata"].get("annotations", {}).get(APPLICATION): it for it in msgspec.json.decode(listing)["items"]
    }
    if not objects:
        raise ComposerError(f"The cluster has no application of {name}. Apply the export, or give --namespace.")
    known: dict[str, Record] = {}
    for application in book.applications:
        record = _record(objects[application.name]) if application.name in objects else Record()
        # The Job of one that waits is active at its gate, and that of one that is skipped fails there.
        at_the_gate = record.state != "succeeded" and any(known[it].state != "succeeded" for it in application.after)
        known[application.name] = Record() if at_the_gate else record
    return summarised(book, True, known)


def _record(workload: dict[str, Any]) -> Record:
    status = workload.get("status", {})
    if workload["kind"] == "Job":
        return Record(end_of(workload) or "running", runs=1)
    if workload["kind"] == "CronJob":
        last = status.get("lastSuccessfulTime")
        return Record("running" if status.get("active") else "scheduled", f"last success at {last}" if last else "")
    return Record("running" if status.get("readyReplicas") else "waiting")
