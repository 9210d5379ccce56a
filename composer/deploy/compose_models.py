"""Adds the models of `service` components to a Compose or a Swarm file."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from composer.deploy import compose_spec as spec
from composer.deploy import names
from composer.deploy.deployment import Deployment, Service
from composer.deploy.models import LABEL, Model

Document = dict[str, Any]


def add_to_compose(document: Document, deployment: Deployment, out: Path) -> None:
    for model in deployment.models:
        service = _as_service(model)
        resources = spec.limits(service)
        if service.resources.gpus:
            resources["reservations"] = {"devices": [{"capabilities": ["gpu"], "count": service.resources.gpus}]}
        own = {"restart": "on-failure", "security_opt": ["no-new-privileges:true"]}
        document["services"][model.name] = model_entry(deployment, model, out) | own
        if resources:
            document["services"][model.name]["deploy"] = {"resources": resources}
        network = f"{document['networks']['composer']['name']}-{model.name}"
        document["networks"][model.name] = {"name": network, "internal": not model.outbound}
        for caller in _callers(document, deployment, model):
            # Compose then stops the model last, so that a stopping run can drain.
            caller |= {"networks": ["composer", model.name], "depends_on": [model.name]}


def add_to_stack(document: Document, deployment: Deployment, deploy: Callable[[Service, bool], Document]) -> None:
    for model in deployment.models:
        own = {"deploy": deploy(_as_service(model), bool(model.node.mounts))}
        document["services"][model.name] = model_entry(deployment, model, None) | own
        document["networks"][model.name] = {"driver": "overlay", "internal": not model.outbound}
        for caller in _callers(document, deployment, model):
            caller["networks"] = ["default", model.name]


def model_entry(deployment: Deployment, model: Model, start: Path | None) -> Document:
    labels = {spec.SOLUTION_LABEL: names.solution_id(deployment.plan.file), spec.MEMBER_LABEL: model.title, LABEL: "1"}
    optional = {
        "environment": {name: spec.interpolated(value) for name, value in model.env.items()},
        "volumes": spec.data_volumes(deployment.plan, _as_service(model), start),
    }
    return {
        "image": model.image,
        "init": True,
        "cap_drop": ["NET_RAW"],
        "labels": labels,
        "networks": [model.name],
        **{key: value for key, value in optional.items() if value},
    }


@contextmanager
def once(condition: Callable[[], object], action: Callable[[], object]) -> Iterator[None]:
    """Meanwhile, do `action` as soon as `condition` holds."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.2):
            if condition():
                action()
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def _as_service(model: Model) -> Service:
    node = model.node
    return Service(model.name, model.title, model.image, {}, mounts=tuple(node.mounts), resources=node.resources)


def _callers(document: Document, deployment: Deployment, model: Model) -> list[Document]:
    return [document["services"][it.name] for it in deployment.services if it.member in model.callers]
