"""Waits for what has been applied: until it is under way, or until it has ended."""

import time
from collections.abc import Iterator
from contextlib import closing

from broker_runtime.books.kubernetes_jobs import end_of
from broker_runtime.data.blueprint import CONNECTOR
from broker_runtime.engine.placement import VERDICT
from composer.build.images.progress import say
from composer.deploy.console import Console
from composer.deploy.kubernetes import labels
from composer.deploy.kubernetes.kubectl import WORKLOADS, Kubectl, Object, containers, is_live, label, name_of
from composer.deploy.kubernetes.watching import GLANCE, HoldUps, Logs
from composer.errors import ComposerError

_MOST_RESTARTS = 2  # of a pod that is never ready
_LAST_LINES = 10.0  # seconds
_WORTH_SAYING = 45.0  # seconds


def until_ready(kubectl: Kubectl, patience: float) -> None:
    """Or until the run has failed. A member is ready once the connector has started it."""
    began, restarts, said = time.monotonic(), dict[str, int](), False
    for workloads, pods in _looks(kubectl):
        late = ", ".join(name_of(it) for it in workloads if not _is_ready(it))
        if not late or has_failed(pods):
            return
        _refuse_crash_loops(kubectl, pods, restarts)
        if time.monotonic() > began + patience:
            raise ComposerError(f"{late} is still not ready. See `compose status` and `compose logs`.")
        if time.monotonic() > began + _WORTH_SAYING and not said:
            said = True
            say(f"Waiting for {late}")
        time.sleep(GLANCE / 2)


def until_ended(kubectl: Kubectl, console: Console, whole: bool) -> None:
    """Shows the log until the connector's Job has ended, or with `whole`, until all have."""
    with closing(Logs(kubectl, follow=True)) as logs:
        for workloads, pods in _looks(kubectl):
            logs.attach(pods)
            awaited = (it for it in workloads if whole or _is_connector(it["spec"]["template"]))
            is_over = all(end_of(it) or it["spec"].get("suspend") for it in awaited)
            for member, line in logs.to_the_end(_LAST_LINES) if is_over else logs.for_a_while():
                console.show(member, [line], from_stdout=True)
            if is_over:
                return


def has_failed(pods: list[Object]) -> bool:
    theirs = [it for it in pods if _is_connector(it) and "deletionTimestamp" not in it["metadata"]]
    ends = (it[key].get("terminated", {}) for pod in theirs for it in containers(pod) for key in ("state", "lastState"))
    return any(end.get("exitCode") in (VERDICT + 1, VERDICT + 2) for end in ends)


def _looks(kubectl: Kubectl) -> Iterator[tuple[list[Object], list[Object]]]:
    """The workloads that we made, and their pods, for as long as all of them may yet start."""
    hold_ups = HoldUps(kubectl)
    while True:
        found = kubectl.own(f"{WORKLOADS},pods")
        pods = [it for it in found if it["kind"] == "Pod" and _is_owned(it)]
        workloads = [it for it in found if it["kind"] in ("Deployment", "Job") and not _is_owned(it)]
        hold_ups.look(pods, workloads)
        yield workloads, pods


def _is_owned(it: Object) -> bool:
    return bool(it["metadata"].get("ownerReferences"))


def _is_connector(pod: Object) -> bool:
    return label(pod, labels.COMPONENT) == CONNECTOR


def _is_ready(workload: Object) -> bool:
    spec, status = workload["spec"], workload["status"]
    if workload["kind"] == "Job":
        return bool(end_of(workload)) or status.get("ready") == spec["parallelism"]
    counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")}
    return status.get("observedGeneration") == workload["metadata"]["generation"] and counts == {spec["replicas"]}


def _refuse_crash_loops(kubectl: Kubectl, pods: list[Object], restarts_at_first: dict[str, int]) -> None:
    for pod in filter(is_live, pods):
        for container in containers(pod):
            first = restarts_at_first.setdefault(f"{name_of(pod)}/{container['name']}", container["restartCount"])
            if container["restartCount"] - first >= _MOST_RESTARTS and "running" not in container["state"]:
                log = kubectl("logs", name_of(pod), f"--container={container['name']}", "--tail=20")
                last_words = log.decode(errors="replace")
                raise ComposerError(f"{name_of(pod)} keeps ending before it is ready.\n{last_words}".rstrip())
