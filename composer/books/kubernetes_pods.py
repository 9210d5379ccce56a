"""An application as one pod: its keeper or its own image, with a solution's members as sidecars."""

import dataclasses
import os
from typing import Any

import msgspec

from broker_runtime.books.kubernetes_jobs import ACCOUNT, REVISION
from broker_runtime.books.programme import LEDGER, PROGRAMME, Application
from broker_runtime.data.blueprint import GRPC_PORT, Mount
from broker_runtime.engine.placement import Placement
from composer.books.containers import FOLDER, Containers, follower, node_labels, own_plan, respelled, role
from composer.books.starting import variables_of
from composer.deploy import kubernetes_pods as pods
from composer.deploy.deployment import Deployment, Service
from composer.deploy.keys import Keys

Spec = dict[str, Any]
_KEEPERS_MOUNTS = (
    {"name": "programme", "mountPath": PROGRAMME, "subPath": "programme.json", "readOnly": True},
    {"name": "ledger", "mountPath": LEDGER},
)
_WHOLE_FOLDER = Mount("folder", ".", FOLDER, writable=True)
_NAMESPACE = {"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}
_ACCOUNT = [
    {"serviceAccountToken": {"path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt"}},
    {"downwardAPI": {"items": [_NAMESPACE]}},
]


class Pods:
    def __init__(self, containers: Containers) -> None:
        self._containers, self._book = containers, containers.book
        self.revision = containers.revision
        self.spread = len({frozenset(node_labels(it).items()) for it in self._book.applications}) > 1
        self._own = Service("keeper", "keeper", containers.keeper_image, {}, mounts=(_WHOLE_FOLDER,))
        plan = own_plan(self._book)
        # The book as the solutions' own manifests see a deployment: it names the claims and the variables' secret.
        self.whole = Deployment(plan, containers.name, b"", Keys(plan.home, 0), (self._own,), secrets=())

    def name(self, application: str) -> str:
        return self._containers.hosts[application]

    def labels(self, application: Application) -> dict[str, str]:
        return pods.selector(self.whole.name, self.name(application.name).removeprefix(f"{self.whole.name}-"))

    def template(self, application: Application, keeper_role: str) -> Spec:
        template = pods.template(self.whole, self._own)
        main, *members = self._solution(application) if application.solution else [self._command(application)]
        main |= {"name": "main"} | ({} if application.image else {"command": role(keeper_role, application.name)})
        everyone = [*self._preparations(application), *members, main]
        used = {mount["name"] for container in everyone for mount in container["volumeMounts"]}
        spec = template["spec"] | {
            "initContainers": everyone[:-1],
            "containers": [main],
            "volumes": [{"name": name, **it} for name, it in self._volumes(application).items() if name in used],
            **({"nodeSelector": node_labels(application)} if node_labels(application) else {}),
            **({"serviceAccountName": self.whole.name} if application.after else {}),
        }
        if self.spread:
            del spec["affinity"]
        labels = template["metadata"]["labels"] | self.labels(application)
        return {"metadata": {"labels": labels, "annotations": {REVISION: self.revision}}, "spec": spec}

    def _preparations(self, application: Application) -> list[Spec]:
        programme, found = self._book.programme, []
        if programme.topics or programme.folders:
            opening = self._container(dataclasses.replace(self._own, variables=variables_of(*programme.topics)))
            found.append(opening | {"name": "opening", "command": role("open"), "workingDir": FOLDER})
        if application.after:
            gate = self._container(dataclasses.replace(self._own, mounts=()))
            gate["volumeMounts"].append({"name": "account", "mountPath": ACCOUNT, "readOnly": True})
            command = role("await_jobs", self.revision, *map(self.name, application.after))
            found.append(gate | {"name": "gate", "command": command})
        return found

    def _command(self, application: Application) -> Spec:
        container = self._container(dataclasses.replace(self._own, variables=variables_of(application)))
        if application.image:
            command = [respelled(word, _variable) for word in application.command]
            container["env"] += [
                {"name": name, "value": respelled(it, _variable)} for name, it in application.env.items()
            ]
            mounts = [mount for mount in container["volumeMounts"] if mount not in _KEEPERS_MOUNTS]
            container |= {"image": application.image, "command": command, "volumeMounts": mounts}
        return container | {"workingDir": FOLDER}

    def _solution(self, application: Application) -> list[Spec]:
        """The connector first. Members reach each other on the pod's loopback."""
        deployment, found = self._containers.solutions[application.name], []
        published = {port for service in deployment.services for port in service.ports}
        ports = [
            it for it in range(GRPC_PORT, GRPC_PORT + len(deployment.services) + len(published)) if it not in published
        ]
        for number, service in enumerate(deployment.services):
            own, connector = f"localhost:{ports[number]}", f"localhost:{ports[0]}"
            environment = service.environment | Placement(listen=own, address=own, connector=connector).environment()
            mounts = tuple(self._from_the_book(deployment, mount) for mount in service.mounts)
            container = self._container(dataclasses.replace(service, environment=environment, mounts=mounts), True)
            for mount in container["volumeMounts"]:
                if mount["name"] in ("state", "dead-letters"):
                    mount["subPath"] = application.name
            sidecar = {"name": f"member-{number}", "command": follower(application), "restartPolicy": "Always"}
            found.append(container | (sidecar if number else {}))
        return found

    def _from_the_book(self, deployment: Deployment, mount: Mount) -> Mount:
        """The data volume is laid out like the book's folder."""
        if mount.source.startswith(("/", "~", "${")):
            return mount
        return msgspec.structs.replace(
            mount, source=os.path.relpath(deployment.plan.root / mount.source, self._book.root)
        )

    def _container(self, service: Service, of_solution: bool = False) -> Spec:
        container: Spec = pods.template(self.whole, service)["spec"]["containers"][0]
        mounts = [it for it in container["volumeMounts"] if of_solution or it["name"] not in ("blueprint", "keys")]
        kept = {key: value for key, value in container.items() if key != "ports" and not key.endswith("Probe")}
        return kept | {"volumeMounts": [*mounts, *_KEEPERS_MOUNTS]}

    def _volumes(self, application: Application) -> dict[str, Spec]:
        book, own = self.whole.name, self.name(application.name)
        return {
            "tmp": {"emptyDir": {}},
            "ledger": {"emptyDir": {}},
            "programme": {"configMap": {"name": f"{book}-programme"}},
            "blueprint": {"configMap": {"name": f"{own}-blueprint"}},
            "keys": {"secret": {"secretName": f"{own}-keys", "defaultMode": 0o440}},
            "account": {"projected": {"sources": _ACCOUNT}},
            **{it: {"persistentVolumeClaim": {"claimName": f"{book}-{it}"}} for it in pods.claims(self.whole)},
        }


def _variable(name: str, default: str | None) -> str:
    return f"$({name})"
