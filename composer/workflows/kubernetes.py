"""Finds a file's deployment on Kubernetes, scales it, and gives it its keys."""

import time
from collections import defaultdict
from pathlib import Path

import msgspec

from broker_runtime.data.blueprint import MOST_REPLICAS, Blueprint
from broker_runtime.engine.connector.records import Status
from broker_runtime.serving.endpoint.paths import TOKEN_FILE
from broker_runtime.system.wording import did_you_mean
from composer.check.plan import Plan
from composer.check.planning import plan
from composer.deploy import names
from composer.deploy.keys import FILES, ensure_keys
from composer.deploy.kubernetes import secrets
from composer.deploy.kubernetes.manifests import described
from composer.deploy.kubernetes.site import KubernetesSite
from composer.deploy.kubernetes.watching import GLANCE, HoldUps
from composer.errors import UsageError
from composer.spec.books import book_file
from composer.workflows.validate import checked

_REFUSAL_STANDS_AFTER = 60.0  # seconds; until then it may be that of an earlier wish


def kubernetes_site(file: Path, namespace: str = "") -> KubernetesSite:
    from composer.spec.books.reading import read_book
    from composer.spec.frontends import load

    subject = read_book(book) if (book := book_file(file)) else load(file)
    return KubernetesSite(names.solution_name(subject.name), namespace or subject.kubernetes.namespace or "")


def scale(file: Path, counts: dict[str, int], namespace: str) -> None:
    """Returns once the run has followed its Deployments. What it refuses is taken back."""
    site, blueprint = kubernetes_site(file, namespace), plan(file).blueprint
    for name, count in counts.items():
        _check_scalable(blueprint, name, count)
    before = _running(site)
    for name, count in counts.items():
        # The last replicas hand their keys over and leave, where any other's end would be a crash.
        site.prefer_to_end([it.address for it in before.members.values() if it.component == name][count:])
        site.scale(name, count)
    hold_ups, settled_at = HoldUps(site.kubectl), time.monotonic() + _REFUSAL_STANDS_AFTER
    while waiting := [name for name, count in counts.items() if (status := _running(site)).replicas[name] != count]:
        hold_ups.look(site.kubectl.own("pods"))
        refused = [it for it in waiting if it in status.refusals and it not in status.wanted]
        if refused and (status.refusals != before.refusals or time.monotonic() > settled_at):
            for name in waiting:
                site.scale(name, before.replicas[name])
            raise UsageError(f"{status.refusals[refused[0]]} The run goes on as it was.")
        time.sleep(GLANCE)


def _check_scalable(blueprint: Blueprint, name: str, count: int) -> None:
    if name not in (known := [node.name for node in blueprint.nodes]):
        raise UsageError(f'The run has no component "{name}". {did_you_mean(name, known)}'.strip())
    if (node := blueprint.node(name)).scaling:
        raise UsageError(f'{name} follows its load. Change its "replicas".')
    if node.fixed:
        raise UsageError(f"The replicas of {name} cannot change while it runs: {node.fixed}.")
    if not 1 <= count <= MOST_REPLICAS:
        raise UsageError(f"{name} can have from 1 to {MOST_REPLICAS} replicas.")


def _running(site: KubernetesSite) -> Status:
    if not (answer := site.ask("status")) or (status := msgspec.json.decode(answer, type=Status)).verdict:
        raise UsageError('It is not running. For its next start, change "replicas" in the file.')
    return status


def provide_keys(file: Path, namespace: str, renew: bool) -> str:
    """Returns what it has done."""
    if renew:
        subject = checked(file, "kubernetes")
        for each in [subject] if isinstance(subject, Plan) else subject.plans.values():
            ensure_keys(each.home, renew=True)
        send_keys(file, namespace, replace=FILES)
        return "The cluster has new keys. Its pods keep the old ones until the next `compose up --on kubernetes`."
    return "The cluster now has keys." if send_keys(file, namespace) else "The cluster keeps the keys that it has."


def send_keys(file: Path, namespace: str, replace: tuple[str, ...] = ()) -> bool:
    """Those that the cluster lacks, and the files to `replace`. Returns whether there were any."""
    deployment = described(checked(file, "kubernetes"), defaultdict(str))
    return secrets.provide_keys(kubernetes_site(file, namespace).kubectl, deployment, replace)


def token_there(file: Path, namespace: str) -> str:
    kubectl = kubernetes_site(file, namespace).kubectl
    if not (token := secrets.read(kubectl, f"{kubectl.name}-keys").get(TOKEN_FILE)):
        raise UsageError(f"The cluster has no token of {file}. Run `compose up {file} --on kubernetes`.")
    return token.decode().strip()
