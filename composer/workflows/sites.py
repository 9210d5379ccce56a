"""Finds where a file is deployed: on this machine, as processes or by Compose, or on a cluster."""

import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from broker_runtime.data.blueprint import Blueprint, Node, dump_blueprint
from broker_runtime.engine.placement import Placement
from composer.build.images.layout import SHOW_STATUS
from composer.deploy import names
from composer.deploy.docker import containers
from composer.deploy.local.lock import stop_local_run
from composer.deploy.local.log import RunLog
from composer.deploy.site import Cluster, Site
from composer.errors import ComposerError
from composer.folders import home_of, letters_folder
from composer.selection import in_profile
from composer.spec.books import book_file

T = TypeVar("T")


@dataclass(frozen=True)
class Where:
    target: str = ""  # "compose", "swarm" or "kubernetes"; by default, this machine
    namespace: str = ""

    @property
    def is_cluster(self) -> bool:
        return self.target in ("swarm", "kubernetes")


def site_of(file: Path, where: Where) -> Site:
    return cluster_of(file, where) if where.is_cluster else ThisMachine(book_file(file) or file)


def cluster_of(file: Path, where: Where) -> Cluster:
    from composer.deploy.docker.swarm_site import SwarmSite
    from composer.spec.books.reading import read_book
    from composer.spec.frontends import load

    if where.target == "kubernetes":
        from composer.workflows.kubernetes import kubernetes_site

        return kubernetes_site(file, where.namespace)
    subject = read_book(book) if (book := book_file(file)) else load(file)
    return SwarmSite(names.solution_name(subject.name), where.namespace)


def decoded(answer: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=kind)
    except msgspec.DecodeError as error:
        raise ComposerError(
            f"The connector's answer cannot be read ({error}). Use the Composer that built it."
        ) from None


class ThisMachine:
    """Local runs and Compose's containers share their state."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def ask(self, *words: str) -> bytes:
        from composer.deploy.local.programs import connectors_python
        from composer.workflows.variables import environment_for

        file, blueprint = self._outline()
        with tempfile.NamedTemporaryFile() as written:
            written.write(dump_blueprint(blueprint))
            written.flush()
            placement = Placement(
                blueprint=written.name,
                root=str(file.parent),
                state=str(home_of(file) / "state"),
                dead_letters=str(letters_folder(file, blueprint.state)),
                solution=in_profile(file.name),
            )
            env = environment_for(file.parent, {name for _, name, _ in blueprint.variables}) | placement.environment()
            command = [connectors_python(blueprint), "-P", *SHOW_STATUS[1:], *words]
            done = subprocess.run(command, env=env, capture_output=True)
        if done.returncode:
            raise ComposerError(done.stderr.decode(errors="replace").strip())
        return done.stdout

    def logs(self, follow: bool, tail: int | None) -> Iterator[tuple[str, bytes]]:
        """Of whichever ran last."""
        local = RunLog(home_of(self._file))
        if containers.last_ran_at(self._file) > local.written_at():
            return containers.logs(self._file, follow, tail)
        if local.written_at():
            return local.lines(follow, tail)
        if book_file(self._file):
            raise ComposerError(f"{self._file} has no containers. A local run's log is kept for each solution's file.")
        raise ComposerError(f"{self._file} has no log here. Start it, or say with --on where it runs.")

    def halt(self) -> bool:
        return stop_local_run(home_of(self._file)) or containers.stop(self._file)

    def _outline(self) -> tuple[Path, Blueprint]:
        """Its names and its `state`, for which no brick has to be sound."""
        from composer.check.ready_made import with_ready_made
        from composer.spec.frontends import load

        solution = with_ready_made(load(self._file))
        nodes = [Node(container_name=it.name, kind=it.kind, uses=it.uses) for it in solution.components.values()]
        blueprint = Blueprint(name="", nodes=nodes, connections=[], state=solution.state, storage=solution.storage)
        return solution.file, blueprint
