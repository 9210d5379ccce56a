"""A stack, as the operating commands reach it through a manager."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from broker_runtime.data.blueprint import CONNECTOR
from composer.build.images.engine import connect, reporting
from composer.build.images.layout import SHOW_STATUS
from composer.deploy.docker.past_logs import Printer, merged, printer_name
from composer.deploy.docker.spelling import FROM_THE_SHELL, MEMBER_LABEL
from composer.deploy.docker.swarm import CONNECTOR_LABEL
from composer.errors import ComposerError

GLANCE = 0.2
QUERY_PATIENCE = 120.0
_STACK = "com.docker.stack.namespace"
_OVER = ("complete", "failed", "shutdown", "rejected", "orphaned", "remove")

Object = dict[str, Any]


class SwarmSite:
    def __init__(self, name: str, stack: str = "") -> None:
        self._api, self._name, self._stack = connect().api, name, stack

    def ask(self, *words: str) -> bytes:
        with reporting("ask the connector"):
            connector = next(it for it in self._services() if _labels(it).get(MEMBER_LABEL) == CONNECTOR)
            for container in self._api.containers(filters={"label": f"com.docker.swarm.service.id={connector['ID']}"}):
                if (answer := self._ask_within(container["Id"], words)) is not None:
                    return answer
            is_pinned = connector["Spec"]["TaskTemplate"].get("Placement", {}).get("Constraints")
            if words != ("stop",):
                return self._ask_one_like(connector, words)
            if not any(task["Status"]["State"] == "running" for task in self._tasks([connector])):
                return b""
            if not is_pinned:
                raise ComposerError("The connector runs on another node. Set DOCKER_HOST to it, and make it a manager.")
            return self._ask_one_like(connector, words)

    def logs(self, follow: bool, tail: int | None) -> Iterator[tuple[str, bytes]]:
        def printers() -> list[Printer]:
            read = partial(self._api.service_logs, is_tty=False)
            return [Printer(it["ID"], _member(it), True, partial(read, it["ID"])) for it in self._services()]

        with reporting("read the logs"):
            yield from merged(printers, follow, tail)

    def halt(self) -> bool:
        with reporting("stop the stack"):
            services = self._services()
            was_up = bool(self._tasks(services))
            # The connector goes first, so that it takes no member's end for a crash.
            for service in sorted(services, key=lambda it: _member(it) != CONNECTOR):
                self._update(service, 0, {})
            while self._tasks(services):
                time.sleep(GLANCE)
        return was_up

    def start(self, environment: Mapping[str, str]) -> None:
        with reporting("start the stack"):
            for service in self._services():
                self._update(service, 1, environment)

    def _services(self) -> list[Object]:
        deployed = self._api.services(filters={"label": f"{_STACK}={self._stack}" if self._stack else _STACK})
        theirs = {it["Spec"]["Labels"][_STACK] for it in deployed if _labels(it).get(CONNECTOR_LABEL) == self._name}
        stack, *others = sorted(theirs) or [self._stack or self._name]
        if others:
            raise ComposerError(
                f"{self._name} runs in the stacks {', '.join(sorted(theirs))}. Name one with --namespace."
            )
        found = [it for it in deployed if it["Spec"]["Labels"][_STACK] == stack]
        if not any(_labels(it).get("composer.revision") for it in found):
            raise ComposerError(f"The swarm has nothing of {self._name}. Deploy it, or give its stack as --namespace.")
        return found

    def _tasks(self, services: list[Object]) -> list[Object]:
        """Those that run, or are about to. One on a node that is down keeps its last state for ever."""
        tasks = self._api.tasks({"service": [it["ID"] for it in services]})
        down = {node["ID"] for node in self._api.nodes() if node["Status"]["State"] != "ready"}
        return [it for it in tasks if it["Status"]["State"] not in _OVER and it.get("NodeID") not in down]

    def _update(self, service: Object, replicas: int, environment: Mapping[str, str]) -> None:
        service = self._api.inspect_service(service["ID"])
        task = service["Spec"]["TaskTemplate"]
        pairs = (it.partition("=") for it in task["ContainerSpec"].get("Env", ()))
        task["ContainerSpec"]["Env"] = [
            f"{name}={environment.get(name, '')}" if name in FROM_THE_SHELL else name + equals + value
            for name, equals, value in pairs
        ]
        mode = {"Replicated": {"Replicas": replicas}}
        self._api.update_service(service["ID"], service["Version"]["Index"], task, mode=mode, fetch_current_spec=True)

    def _ask_within(self, container: str, words: tuple[str, ...]) -> bytes | None:
        """None where it has ended meanwhile."""
        try:
            query = self._api.exec_create(container, [*SHOW_STATUS, *words])["Id"]
            answer, complaint = self._api.exec_start(query, demux=True)
            status = self._api.exec_inspect(query)["ExitCode"]
        except OSError:
            return None
        if status == 1 and complaint:
            raise ComposerError(complaint.decode(errors="replace").strip())
        return None if status else answer or b""

    def _ask_one_like(self, connector: Object, words: tuple[str, ...]) -> bytes:
        """A task with the connector's variables, volumes and node, and neither its name nor its ports."""
        task = connector["Spec"]["TaskTemplate"]
        process = task["ContainerSpec"] | {"Args": [*SHOW_STATUS, *words], "Labels": {}}
        query = {
            "ContainerSpec": process,
            "Placement": task.get("Placement", {}),
            "RestartPolicy": {"Condition": "none"},
        }
        service, deadline = self._api.create_service(query)["ID"], time.monotonic() + QUERY_PATIENCE
        try:
            status: Object = {"State": ""}
            while status["State"] not in _OVER and time.monotonic() < deadline:
                time.sleep(GLANCE)
                status = next((it["Status"] for it in self._api.tasks({"service": service})), status)
            if status["State"] == "complete":
                return b"".join(self._api.service_logs(service, stdout=True))
            said = b"".join(self._api.service_logs(service, stderr=True)) if status["State"] == "failed" else b""
            raise ComposerError(said.decode(errors="replace").strip() or f"No task could ask: {status.get('Err')}.")
        finally:
            self._api.remove_service(service)


def _labels(service: Object) -> dict[str, str]:
    return dict(service["Spec"]["TaskTemplate"]["ContainerSpec"].get("Labels") or {})


def _member(service: Object) -> str:
    return printer_name(_labels(service))
