"""The state of a book's applications, as their workloads tell it."""

from broker_runtime.books.kubernetes_jobs import end_of
from broker_runtime.books.ledger import Record
from composer.deploy.kubernetes import labels
from composer.deploy.kubernetes.kubectl import WORKLOADS, Kubectl, Object, annotation
from composer.errors import ComposerError
from composer.spec.books.model import Book


def read_records(book: Book, kubectl: Kubectl) -> dict[str, Record]:
    workloads = {annotation(it, labels.APPLICATION): it for it in kubectl.applied(WORKLOADS)}
    if not workloads:
        mend = "Run `compose up --on kubernetes`, or give --namespace."
        raise ComposerError(f"The cluster has no application of {kubectl.name}. {mend}")
    known: dict[str, Record] = {}
    for application in book.applications:
        record = _record(workloads[application.name]) if application.name in workloads else Record()
        # The Job of one that waits is active at its gate, and that of one that is skipped fails there.
        at_the_gate = record.state != "succeeded" and any(known[it].state != "succeeded" for it in application.after)
        known[application.name] = Record() if at_the_gate else record
    return known


def _record(workload: Object) -> Record:
    status = workload.get("status", {})
    is_halted = workload["spec"].get("suspend") or workload["spec"].get("replicas") == 0
    if is_halted and not end_of(workload):
        return Record("stopped")
    if workload["kind"] == "Job":
        return Record(end_of(workload) or "running", runs=1)
    if workload["kind"] == "CronJob":
        last = status.get("lastSuccessfulTime")
        return Record("running" if status.get("active") else "scheduled", f"last success at {last}" if last else "")
    return Record("running" if status.get("readyReplicas") else "waiting")
