"""The files that a solution or a book reads, and how they get into its data volume."""

import glob
import hashlib
import io
import json
import os
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from broker_runtime.data.blueprint import Mount
from broker_runtime.errors import RunError
from broker_runtime.system.delivery import NOTE
from broker_runtime.system.variables import REFERENCE, fill
from composer.build.images.layout import PYTHON
from composer.build.images.progress import say, size_text
from composer.build.images.recipe import baked_mounts
from composer.check.book_plan import BookPlan
from composer.check.plan import Plan
from composer.deploy.description.service import Data, Deployment
from composer.deploy.kubernetes import labels, manifests, pods
from composer.deploy.kubernetes.kubectl import Kubectl, is_live, label, name_of
from composer.deploy.kubernetes.watching import own_pod
from composer.errors import ComposerError
from composer.spec.own_files import files_under, is_made, public_files

_DELIVERY = (PYTHON, "-S", "-m", "broker_runtime.system.delivery")


def inputs_of(subject: Plan | BookPlan, deployment: Deployment) -> dict[str, Path]:
    """By path in the volume. What the run itself writes is left out, so that a local run's results stay here."""
    plans, root = [subject] if isinstance(subject, Plan) else list(subject.plans.values()), subject.root
    found = {path: file for plan in plans for path, file in _read_by(plan, deployment)}
    written = [plan.root / it.source / it.rest for plan in plans for it in _outputs(plan)]
    if isinstance(subject, BookPlan):
        written += [root / folder for folder in subject.programme.folders]
        if any(not it.solution for it in subject.applications):
            found |= {os.path.relpath(file, root): file for file in files_under(root)}
    patterns = [REFERENCE.sub("*", glob.escape(os.path.normpath(it))) + end for it in written for end in ("", "/*")]
    return {path: file for path, file in found.items() if not any(fnmatch(str(file), it) for it in patterns)}


def digests_of(files: dict[str, Path]) -> dict[str, str]:
    def digest(file: Path) -> str:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()

    return {path: digest(file) for path, file in files.items()}


def deliver(kubectl: Kubectl, deployment: Deployment, files: dict[str, Path], digests: dict[str, str]) -> None:
    """Sends those that the volume lacks, and removes those that were sent before and are gone here."""
    kubectl.apply(manifests.volume_claim(deployment, "data"))
    users = [it for it in kubectl.own("pods") if is_live(it) and label(it, labels.VOLUMES)]
    is_in_use = any(it["spec"].get("nodeName") and it["metadata"].get("ownerReferences") for it in users)
    pod = manifests.shell(deployment, picks_the_node=not is_in_use)
    pod["metadata"]["generateName"] = f"{pod['metadata'].pop('name')}-"
    kubectl.delete(it for it in users if name_of(it).startswith(pod["metadata"]["generateName"]))
    with own_pod(kubectl, pod) as name:
        there = json.loads(kubectl("exec", name, "--", *_DELIVERY, "list", "/data"))
        new = {path: file for path, file in files.items() if there.get(path) != digests[path]}
        if new:
            size = size_text(sum(file.stat().st_size for file in new.values()))
            say(f"Copying {len(new):,} file{'s' * (len(new) != 1)} ({size}) to the claim {deployment.name}-data")
        if there != digests:
            _send(kubectl, name, new, json.dumps(digests).encode())


def _send(kubectl: Kubectl, pod: str, files: dict[str, Path], note: bytes) -> None:
    command = ("exec", "--stdin", pod, "--", *_DELIVERY, "take", "/data")
    with kubectl.process(*command, stdin=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        with suppress(BrokenPipeError), tarfile.open(fileobj=process.stdin, mode="w|", dereference=True) as archive:
            (first := tarfile.TarInfo(NOTE)).size = len(note)
            archive.addfile(first, io.BytesIO(note))
            for path, file in files.items():
                archive.add(file, path)
        said = process.communicate()[0].decode(errors="replace").strip().rpartition("\n")
    if process.returncode:
        cause = said[0].rpartition("\n")[2] or said[2]  # the last line is kubectl's
        raise ComposerError(f'The data could not be copied: {cause}. If the claim is full, raise "storage_size".')


def _outputs(plan: Plan) -> list[Mount]:
    return [it for node in plan.blueprint.nodes if node.kind != "service" for it in node.mounts if it.writable]


def _read_by(plan: Plan, deployment: Deployment) -> Iterator[tuple[str, Path]]:
    for node in plan.blueprint.nodes:
        for mount in (it for it in node.mounts if it not in (*baked_mounts(plan, node), *_outputs(plan))):
            with suppress(RunError):  # a variable that only the cluster knows names nothing here
                source = Path(os.path.normpath(plan.root / Path(fill(mount.source, os.environ)).expanduser()))
                data = Data(plan.root, mount.source, mount.target, setting=f"{node.name}/{mount.setting}")
                place = Path(pods.data_path(deployment, data))
                yield from ((str(place / it.relative_to(source)), it) for it in _named(plan.root, source, mount))


def _named(root: Path, source: Path, mount: Mount) -> Iterator[Path]:
    """A secret is taken only where the solution names that very file."""
    rest = fill(mount.rest, os.environ)
    if (exact := source / rest).is_file():
        yield from filter(Path.is_file, [exact, *([Path(f"{exact}-wal")] if mount.prefix else [])])
        return
    matches = [rest] if exact.exists() else glob.glob(rest, root_dir=source, recursive=True) if rest else []  # noqa: PTH207
    files = (source / match / it for match in matches for it in public_files(source / match))
    yield from (file for file in files if source != root or not is_made(file, root))
