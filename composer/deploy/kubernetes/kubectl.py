"""What the cluster that kubectl points at tells of an export."""

import subprocess
from typing import Any

import msgspec

from broker_runtime.books.kubernetes_jobs import end_of
from broker_runtime.books.ledger import Record
from broker_runtime.data.blueprint import CONNECTOR
from composer.build.images.layout import SHOW_STATUS
from composer.deploy import names
from composer.deploy.kubernetes import pods
from composer.deploy.kubernetes.manifests import APPLICATION
from composer.errors import ComposerError
from composer.spec.books.model import Book


def read_status(solution: str, namespace: str = "") -> bytes:
    """The connector's status.json, by the solution's name."""
    where = [f"--namespace={namespace}"] if namespace else []
    labels = pods.selector(names.solution_name(solution), CONNECTOR)
    chosen = ",".join(f"{key}={value}" for key, value in labels.items())
    listing = kubectl(*where, "get", "pods", "-l", chosen, "-o", "json", "--sort-by=.metadata.creationTimestamp")
    found = msgspec.json.decode(listing)["items"]
    if not found:
        raise ComposerError(f"The cluster has no connector of {solution}. Apply the export, or give --namespace.")
    name, spec, status = found[-1]["metadata"]["name"], found[-1]["spec"], found[-1]["status"]
    if any("running" in container["state"] for container in status.get("containerStatuses", ())):
        return kubectl(*where, "exec", name, "--", *SHOW_STATUS)
    if status["phase"] == "Pending":
        raise ComposerError(f"The connector has not started. See `kubectl describe pod {name}`.")
    return _read_verdict(spec, where)


def _read_verdict(connector: dict[str, Any], where: list[str]) -> bytes:
    """The connector has exited, so a pod like it reads its volume."""
    like_it = {key: value for key, value in connector["containers"][0].items() if not key.endswith("Probe")}
    spec = {**connector, "restartPolicy": "Never", "containers": [{**like_it, "command": SHOW_STATUS}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "composer-status-"}, "spec": spec}
    name = kubectl(*where, "create", "-f", "-", "-o", "name", given=msgspec.json.encode(pod)).decode().strip()
    try:
        kubectl(*where, "wait", name, "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s")
        return kubectl(*where, "logs", name)
    finally:
        kubectl(*where, "delete", name, "--wait=false")


def read_records(book: Book, namespace: str = "") -> dict[str, Record]:
    """Each application's state, as its workload tells it."""
    name, where = names.solution_name(book.name), [f"--namespace={namespace}"] if namespace else []
    listing = kubectl(*where, "get", "jobs,cronjobs,deployments", "-l", f"{pods.PART_OF}={name}", "-o", "json")
    workloads = {
        it["metadata"].get("annotations", {}).get(APPLICATION): it for it in msgspec.json.decode(listing)["items"]
    }
    if not workloads:
        raise ComposerError(f"The cluster has no application of {name}. Apply the export, or give --namespace.")
    known: dict[str, Record] = {}
    for application in book.applications:
        record = _record(workloads[application.name]) if application.name in workloads else Record()
        # The Job of one that waits is active at its gate, and that of one that is skipped fails there.
        at_the_gate = record.state != "succeeded" and any(known[it].state != "succeeded" for it in application.after)
        known[application.name] = Record() if at_the_gate else record
    return known


def _record(workload: dict[str, Any]) -> Record:
    status = workload.get("status", {})
    if workload["kind"] == "Job":
        return Record(end_of(workload) or "running", runs=1)
    if workload["kind"] == "CronJob":
        last = status.get("lastSuccessfulTime")
        return Record("running" if status.get("active") else "scheduled", f"last success at {last}" if last else "")
    return Record("running" if status.get("readyReplicas") else "waiting")


def kubectl(*arguments: str, given: bytes = b"") -> bytes:
    try:
        done = subprocess.run(["kubectl", *arguments], input=given, capture_output=True)
    except FileNotFoundError:
        raise ComposerError("kubectl is not installed. Install it, and point it at the cluster.") from None
    if done.returncode:
        raise ComposerError(f"kubectl failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
