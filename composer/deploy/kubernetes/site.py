"""A solution or a book on Kubernetes, as the operating commands reach it."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime

from broker_runtime.books.kubernetes_jobs import end_of
from broker_runtime.data.blueprint import CONNECTOR
from composer.build.images.layout import SHOW_STATUS
from composer.deploy.kubernetes import labels, pods
from composer.deploy.kubernetes.kubectl import (
    WORKLOADS,
    Kubectl,
    Object,
    annotation,
    containers,
    is_live,
    label,
    name_of,
)
from composer.deploy.kubernetes.manifests import IDLE
from composer.deploy.kubernetes.watching import GLANCE, Logs, own_pod
from composer.errors import ComposerError, UsageError

_HALTED = "composer/halted-replicas"
_FROM_THE_CONTROLLER = ("controller-uid", "job-name")


class KubernetesSite:
    def __init__(self, name: str, namespace: str = "") -> None:
        self.kubectl = Kubectl(name, namespace)

    def ask(self, *words: str) -> bytes:
        workload = self._workload(CONNECTOR)
        theirs = [it for it in self.kubectl.own("pods") if label(it, labels.COMPONENT) == CONNECTOR and is_live(it)]
        for pod in (it for it in theirs[-1:] if _runs(it)):
            try:
                return self._run_in(name_of(pod), words)
            except ComposerError:
                time.sleep(2 * GLANCE)  # for the kubelet to tell if it has just ended
                if (now := self.kubectl.find("pod", name_of(pod))) and containers(now) == containers(pod):
                    raise
        with own_pod(self.kubectl, _idle_like(workload, theirs)) as name:
            return self._run_in(name, words)

    def logs(self, follow: bool, tail: int | None) -> Iterator[tuple[str, bytes]]:
        self._workloads()
        with closing(Logs(self.kubectl, follow, f"--tail={-1 if tail is None else tail}")) as logs:
            while follow:
                logs.attach(self.kubectl.own("pods"))
                yield from logs.for_a_while(2 * GLANCE)
            for pod in self.kubectl.own("pods"):
                logs.attach([pod])
                yield from logs.lines(logs.are_over)

    def halt(self) -> bool:
        running = [it for it in self.kubectl.applied(WORKLOADS) if _is_up(it)]
        # The connector goes first, so that it takes no member's end for a crash.
        for workload in sorted(running, key=lambda it: _member(it) != CONNECTOR):
            if workload["kind"] == "Deployment":
                note = {"annotations": {_HALTED: str(workload["spec"]["replicas"])}}
                self.kubectl.patch(workload, metadata=note, spec={"replicas": 0})
            else:
                self.kubectl.patch(workload, spec={"suspend": True})
        self.kubectl.delete(it for it in self.kubectl.own("jobs") if _is_scheduled(it) and not end_of(it))
        while any(map(_may_run, self.kubectl.own("pods"))):
            time.sleep(GLANCE / 2)
        self.tell({})
        return bool(running)

    def start(self, environment: Mapping[str, str]) -> None:
        self.tell(environment)
        workloads = self._workloads()
        if jobs := [it for it in workloads if it["kind"] == "Job"]:
            self.kubectl.delete(jobs, "--cascade=foreground")
            self.kubectl.create(*map(_anew, jobs))
        for workload in (it for it in workloads if it["kind"] == "Deployment" and not _is_up(it)):
            self.kubectl.patch(workload, spec={"replicas": int(annotation(workload, _HALTED) or 1)})

    def scale(self, component: str, replicas: int) -> None:
        workload = self._workload(component)
        if workload["kind"] != "Deployment":
            raise UsageError('On Kubernetes a finite run keeps its replicas. Change "replicas", and start it again.')
        self.kubectl.patch(workload, spec={"replicas": replicas})

    def prefer_to_end(self, addresses: Collection[str]) -> None:
        """At the next scale-down, the pods that have these."""
        hosts = {address.rpartition(":")[0].strip("[]") for address in addresses}
        for pod in (it for it in self.kubectl.own("pods") if is_live(it) and it["status"].get("podIP") in hosts):
            self.kubectl.patch(pod, metadata={"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}})

    def tell(self, environment: Mapping[str, str]) -> None:
        """The containers that start from now on get these variables."""
        name = f"{self.kubectl.name}-{pods.LAUNCH}"
        self.kubectl("delete", "configmap", name, "--ignore-not-found")
        if environment:
            told = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": dict(environment)}
            self.kubectl.create(told)

    def _run_in(self, pod: str, words: tuple[str, ...]) -> bytes:
        return self.kubectl("exec", pod, "--container=main", "--", *SHOW_STATUS, *words)

    def _workloads(self) -> list[Object]:
        found, name = self.kubectl.applied(WORKLOADS), self.kubectl.name
        if not found:
            raise ComposerError(
                f"The cluster has nothing of {name}. Run `compose up --on kubernetes`, or give --namespace."
            )
        return found

    def _workload(self, member: str) -> Object:
        found = [it for it in self._workloads() if _member(it) == member]
        if len(found) != 1:
            several = f"has {' and '.join(map(name_of, found))}. Give each copy a namespace of its own"
            raise ComposerError(f"The cluster {several if found else f'has no workload for {member} alone'}.")
        return found[0]


def _member(workload: Object) -> str:
    template = workload["spec"].get("template")
    return annotation(template, labels.MEMBER) or label(template, labels.COMPONENT) if template else ""


def _is_up(workload: Object) -> bool:
    spec = workload["spec"]
    return not (spec.get("replicas") == 0 or spec.get("suspend") or end_of(workload))


def _is_scheduled(job: Object) -> bool:
    return any(owner["kind"] == "CronJob" for owner in job["metadata"].get("ownerReferences", ()))


def _runs(pod: Object) -> bool:
    return any("running" in container["state"] for container in containers(pod))


def _may_run(pod: Object) -> bool:
    """One on a node that is lost stays listed for ever."""
    if not pod["metadata"].get("ownerReferences") or pod["status"]["phase"] in ("Succeeded", "Failed"):
        return False
    with suppress(KeyError):
        return datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) > datetime.now(UTC)
    return True


def _idle_like(workload: Object, theirs: list[Object]) -> Object:
    """With the connector's image, variables and volumes, and none of the labels that its Service selects."""
    metadata, spec = (workload["spec"]["template"][key] for key in ("metadata", "spec"))
    container = {key: value for key, value in spec["containers"][0].items() if not key.endswith("Probe")}
    spec = spec | {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": 3600,
        "containers": [container | {"command": IDLE}],
    }
    if theirs and any("persistentVolumeClaim" in it for it in spec["volumes"]):  # which may be attached to that node
        spec["nodeName"] = theirs[-1]["spec"].get("nodeName")
    ours = (labels.PART_OF, labels.COMPONENT, labels.INSTANCE)
    kept = {key: value for key, value in _without_the_controllers(metadata["labels"]).items() if key not in ours}
    about = {"generateName": f"{name_of(workload)}-query-", "labels": kept, "annotations": metadata.get("annotations")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": about, "spec": spec}


def _anew(job: Object) -> Object:
    spec = {key: value for key, value in job["spec"].items() if key not in ("selector", "suspend")}
    template = spec["template"]["metadata"]
    template["labels"] = _without_the_controllers(template["labels"])
    metadata = {key: job["metadata"][key] for key in ("name", "labels", "annotations") if key in job["metadata"]}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _without_the_controllers(given: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in given.items() if not key.endswith(_FROM_THE_CONTROLLER)}
