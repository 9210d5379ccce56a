"""The containers that Docker Compose has made of a solution or a book."""

import math
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from broker_runtime.books.programme import LEDGER
from broker_runtime.data.blueprint import CONNECTOR
from broker_runtime.engine.placement import Placement
from broker_runtime.system.frozen import FrozenWatch
from composer.deploy import names
from composer.deploy.description.service import STOP_GRACE
from composer.deploy.docker.spelling import MEMBER_LABEL, MODEL_LABEL, SOLUTION_LABEL
from composer.folders import home_of

_FOLDER_LABEL = "com.docker.compose.project.working_dir"
_SERVICE_LABEL = "com.docker.compose.service"


def may_exist(file: Path) -> bool:
    """Without asking an engine, which whoever only runs it locally need not have."""
    return (home_of(file) / "keys").is_dir()


def stop(file: Path, grace: int = STOP_GRACE) -> bool:
    """Signal all of the solution's containers at once and wait for them. False if none was running."""
    running = own_containers(file) if may_exist(file) else []
    if running:
        from composer.build.images.engine import connect, reporting

        with reporting("stop the containers"), ThreadPoolExecutor(len(running)) as pool:
            for is_model in (False, True):  # a stopping run still calls its models
                now = [container for container in running if (MODEL_LABEL in container["Labels"]) == is_model]
                list(pool.map(lambda container: connect().api.stop(container["Id"], grace), now))
    return bool(running)


def last_ran_at(file: Path) -> float:
    """0 where it has no containers."""
    from composer.build.images.engine import connect, reporting

    found = own_containers(file, stopped_too=True) if may_exist(file) else []
    with reporting("look at the containers"):
        states = [connect().api.inspect_container(it["Id"])["State"] for it in found]
    ends = (math.inf if it["Running"] else datetime.fromisoformat(it["FinishedAt"]).timestamp() for it in states)
    return max([0, *ends])


def logs(file: Path, follow: bool, tail: int | None) -> Iterator[tuple[str, bytes]]:
    from composer.build.images.engine import connect, reporting
    from composer.deploy.docker.past_logs import Printer, merged, printer_name

    def printers() -> list[Printer]:
        read = partial(connect().api.logs, stream=True)
        return [
            Printer(it["Id"], printer_name(it["Labels"]), it["State"] == "running", partial(read, it["Id"]))
            for it in own_containers(file, stopped_too=True)
        ]

    with reporting("read the logs"):
        yield from merged(printers, follow, tail)


def restart_paused(file: Path, watch: FrozenWatch) -> None:
    """Where all are paused, somebody has paused the solution, and nothing waits."""
    from composer.build.images.engine import connect, reporting

    states = {container["Id"]: container["State"] for container in containers_of(names.solution_id(file))}
    paused = [container for container, state in states.items() if state == "paused"]
    with reporting("restart a paused container"):
        for container in watch.overdue(paused if len(paused) < len(states) else []):
            connect().api.restart(container, 0)


def connector_has_exited(file: Path) -> bool:
    found = own_containers(file, stopped_too=True)
    return all(it["State"] == "exited" for it in found if it["Labels"].get(MEMBER_LABEL) == CONNECTOR)


def remove_all_but(file: Path, services: Collection[str]) -> None:
    """Compose's own --remove-orphans would take those of another solution in a folder of the same name."""
    from composer.build.images.engine import connect, reporting

    with reporting("remove old containers"):
        for container in own_containers(file, stopped_too=True):
            if container["Labels"][_SERVICE_LABEL] not in services:
                connect().api.remove_container(container["Id"], force=True)


def own_containers(file: Path, stopped_too: bool = False) -> list[dict[str, Any]]:
    """Not those of a copy of its Compose file, which have the same labels and keep their state elsewhere."""
    found = containers_of(names.solution_id(file), stopped_too=True)
    copies = {it["Labels"].get(_FOLDER_LABEL) for it in found if _home_of(it) not in (None, home_of(file).resolve())}
    own = (it for it in found if it["Labels"].get(_FOLDER_LABEL) not in copies)
    return [it for it in own if stopped_too or it["State"] in ("running", "restarting", "paused")]


def _home_of(container: dict[str, Any]) -> Path | None:
    """None too where the engine's paths are not this machine's."""
    sources = {mount["Destination"]: Path(mount["Source"]) for mount in container["Mounts"] if mount["Type"] == "bind"}
    folder = sources.get(LEDGER) or sources.get(Placement().state)
    return folder.parent.resolve() if folder and folder.exists() else None


def containers_of(solution_id: str, stopped_too: bool = False) -> list[dict[str, Any]]:
    from composer.build.images.engine import find_engine, reporting

    labels = [f"{SOLUTION_LABEL}={solution_id}", _SERVICE_LABEL]
    with reporting("list containers"):
        engine = find_engine()
        return list(engine.api.containers(all=stopped_too, filters={"label": labels})) if engine else []
