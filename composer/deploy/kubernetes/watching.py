"""Waiting for pods: what holds one up, what they print, and a pod of our own to run commands in."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from composer.build.images.progress import say
from composer.deploy.kubernetes import labels
from composer.deploy.kubernetes.kubectl import Kubectl, Object, annotation, containers, is_live, name_of
from composer.errors import ComposerError

GLANCE = 1.0  # seconds
_INDEX = "batch.kubernetes.io/job-completion-index"
_PULLING = 'Check the registry, and name its credentials in "pull_secrets" of "kubernetes".'
# By reason, the seconds that it may last, and the mend. A cluster may have to make a node, or a volume.
_HOLD_UPS = {
    "Unschedulable": (
        600,
        'Check "resources", and "node_selector", "tolerations" and "storage_class" of "kubernetes".',
    ),
    "ErrImagePull": (60, _PULLING),
    "ImagePullBackOff": (60, _PULLING),
    "InvalidImageName": (0, ""),
    "CreateContainerConfigError": (30, ""),
    "CreateContainerError": (60, ""),
    "FailedCreate": (
        30,
        'Check the namespace\'s quota and policies, and "service_account" and "user" of "kubernetes".',
    ),
}
_WORTH_SAYING = 10  # seconds


class HoldUps:
    """Says once what keeps a pod from starting, and raises when that has lasted too long."""

    def __init__(self, kubectl: Kubectl) -> None:
        self._kubectl = kubectl
        self._since: dict[str, float] = {}
        self._said: set[str] = set()

    def look(self, pods: list[Object], workloads: list[Object] | None = None) -> None:
        found = [(name_of(pod), *hold_up) for pod in filter(is_live, pods) for hold_up in _hold_ups(pod)]
        found += [(name_of(it), "FailedCreate", refusal) for it in workloads or () if (refusal := self._refusal(it))]
        now = time.monotonic()
        self._since = {name: self._since.get(name, now) for name, _, _ in found}
        for name, reason, message in found:
            (patience, mend), lasted = _HOLD_UPS[reason], now - self._since[name]
            if lasted >= patience:
                raise ComposerError(f"{name} cannot start: {message.rstrip('. ')}. {mend}".rstrip())
            if lasted >= _WORTH_SAYING and name not in self._said:
                self._said.add(name)
                say(f"{name} waits: {message}")

    def _refusal(self, workload: Object) -> str:
        """Why the API server takes no pod of it. For a Job, only an event says."""
        status = workload["status"]
        if workload["kind"] != "Job":
            return next((it["message"] for it in status.get("conditions", ()) if it["reason"] == "FailedCreate"), "")
        if any(status.get(count) for count in ("active", "succeeded", "failed", "terminating")):
            return ""
        chosen = f"--field-selector=reason=FailedCreate,involvedObject.uid={workload['metadata']['uid']}"
        return next((it["message"] for it in self._kubectl.get("events", chosen)), "")


def _hold_ups(pod: Object) -> Iterator[tuple[str, str]]:
    waits = (it["state"].get("waiting", {}) for it in containers(pod))
    for each in (*pod["status"].get("conditions", ()), *waits):
        if each.get("reason") in _HOLD_UPS:
            yield each["reason"], each.get("message", each["reason"])


@contextmanager
def own_pod(kubectl: Kubectl, pod: Object) -> Iterator[str]:
    """Its name, once it runs."""
    [made], hold_ups = kubectl.create(pod), HoldUps(kubectl)
    name = made.removeprefix("pod/")
    try:
        while (found := kubectl.find("pod", name)) and found["status"]["phase"] == "Pending":
            hold_ups.look([found])
            time.sleep(GLANCE / 4)
        yield name
    finally:
        kubectl("delete", made, "--ignore-not-found", "--grace-period=1", "--wait=false")


class Logs:
    """The lines of every container that has started, each with its member. One kubectl reads each."""

    def __init__(self, kubectl: Kubectl, follow: bool, *options: str) -> None:
        self._kubectl, self._options = kubectl, (*options, *(["--follow"] if follow else []))
        self._lines: SimpleQueue[tuple[str, bytes]] = SimpleQueue()
        self._readers: dict[str, tuple[subprocess.Popen[bytes], threading.Thread]] = {}

    def attach(self, pods: list[Object]) -> None:
        """To the containers that are new."""
        for pod, container in ((each, it) for each in pods for it in containers(each)):
            if (identity := container.get("containerID")) and identity not in self._readers:
                source = (name_of(pod), f"--container={container['name']}")
                process = self._kubectl.process("logs", *source, *self._options, stderr=subprocess.DEVNULL)
                member = ".".join(filter(None, (annotation(pod, labels.MEMBER), _replica(pod))))
                reader = threading.Thread(target=self._read, args=(process, member), daemon=True)
                self._readers[identity] = process, reader
                reader.start()

    def lines(self, until: Callable[[], bool]) -> Iterator[tuple[str, bytes]]:
        while not until():
            with suppress(Empty):
                yield self._lines.get(timeout=0.05)

    def for_a_while(self, seconds: float = GLANCE) -> Iterator[tuple[str, bytes]]:
        end = time.monotonic() + seconds
        return self.lines(lambda: time.monotonic() > end)

    def to_the_end(self, within: float) -> Iterator[tuple[str, bytes]]:
        end = time.monotonic() + within
        return self.lines(lambda: self.are_over() or (time.monotonic() > end and self._lines.empty()))

    def are_over(self) -> bool:
        return not any(reader.is_alive() for _, reader in self._readers.values()) and self._lines.empty()

    def close(self) -> None:
        for process, _ in self._readers.values():
            process.kill()

    def _read(self, process: subprocess.Popen[bytes], member: str) -> None:
        with process:
            for line in process.stdout or ():
                self._lines.put((member, line.removesuffix(b"\n")))


def _replica(pod: Object) -> str:
    return annotation(pod, _INDEX) if annotation(pod, labels.REPLICAS) else ""
