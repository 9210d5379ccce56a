"""One deployment's objects in the cluster that kubectl points at."""

import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from composer.deploy.kubernetes import labels
from composer.errors import ComposerError

Object = dict[str, Any]

WORKLOADS = "deployments,jobs,cronjobs"


@dataclass(frozen=True)
class Kubectl:
    name: str  # of the solution or the book, as in its labels
    namespace: str = ""

    def __call__(self, *arguments: str, given: bytes = b"") -> bytes:
        with self.process(*arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            output, errors = process.communicate(given)
        if process.returncode:
            raise ComposerError(f"kubectl {arguments[0]} failed: {errors.decode(errors='replace').strip()}")
        return output

    def process(self, *arguments: str, **streams: Any) -> subprocess.Popen[bytes]:
        where = [f"--namespace={self.namespace}"] if self.namespace else []
        try:
            return subprocess.Popen(["kubectl", *where, *arguments], stdout=subprocess.PIPE, **streams)
        except FileNotFoundError:
            raise ComposerError("kubectl is not installed. Install it, and point it at the cluster.") from None

    def get(self, kinds: str, *options: str) -> list[Object]:
        """The oldest first."""
        found = msgspec.json.decode(self("get", kinds, *options, "--output=json"))["items"]
        return sorted(found, key=lambda it: it["metadata"]["creationTimestamp"])

    def applied(self, kinds: str) -> list[Object]:
        """Those of our manifests, and none that the user has labelled as part of the same."""
        return self.get(kinds, f"--selector={labels.PART_OF}={self.name},{labels.MANAGED_BY}=composer")

    def own(self, kinds: str) -> list[Object]:
        """Also what controllers have made of them."""
        found = self.get(kinds, f"--selector={labels.INSTANCE}")
        return [it for it in found if self.name in (label(it, labels.PART_OF), label(it, labels.MODEL_OF))]

    def find(self, kind: str, name: str) -> Object | None:
        found = self("get", kind, name, "--ignore-not-found", "--output=json")
        return msgspec.json.decode(found) if found.strip() else None

    def create(self, *objects: Object) -> list[str]:
        return self("create", "--filename=-", "--output=name", given=_listed(objects)).decode().split()

    def apply(self, *objects: Object) -> None:
        self("apply", "--server-side", "--force-conflicts", "--filename=-", given=_listed(objects))

    def patch(self, it: Object, **changes: Any) -> None:
        self("patch", reference(it), "--type=merge", "--patch-file=/dev/stdin", given=msgspec.json.encode(changes))

    def delete(self, objects: Iterable[Object], *options: str) -> None:
        if references := [reference(it) for it in objects]:
            self("delete", *references, "--ignore-not-found", *options)


def name_of(it: Object) -> str:
    return str(it["metadata"]["name"])


def reference(it: Object) -> str:
    return f"{it['kind'].lower()}/{name_of(it)}"


def label(it: Object, key: str) -> str:
    return str(it["metadata"].get("labels", {}).get(key, ""))


def annotation(it: Object, key: str) -> str:
    return str(it["metadata"].get("annotations", {}).get(key, ""))


def is_live(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Pending", "Running") and "deletionTimestamp" not in pod["metadata"]


def containers(pod: Object) -> list[Object]:
    """Their statuses."""
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def _listed(objects: Sequence[Object]) -> bytes:
    return msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": objects})
