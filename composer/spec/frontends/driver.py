"""A Python driver: the graph that it describes, as a solution."""

import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

from broker_runtime import foreign as dialects
from broker_runtime.foreign.erdos import graph as notes
from broker_runtime.system.logs import users_traceback
from composer.errors import InvalidSolution, Mistake, UsageError
from composer.spec.document import shown
from composer.spec.frontends.driver_graph import DriverTranslation
from composer.spec.frontends.solution import read_solution
from composer.spec.model import Solution


class _Described(BaseException):
    """Ends a driver where it would start its flow."""


def read_driver(file: Path) -> Solution:
    found: list[Solution] = []

    def describe(graph: notes.Graph, _: str | None) -> NoReturn:
        found.append(solution_of(graph, file, local=False))
        raise _Described

    try:
        with redirect_stdout(sys.stderr):
            execute(file, describe)
    except (_Described, SystemExit):
        pass
    except UsageError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise InvalidSolution([Mistake(shown(file), line or 1, "", traceback_of(error))]) from None
    if not found:
        raise UsageError(f"{shown(file)} never calls run() or run_async(), so it describes no flow.")
    return found[0]


def solution_of(graph: notes.Graph, file: Path, local: bool) -> Solution:
    """`local` is for a run on this machine alone, which may use the packages that the driver has."""
    solution = read_solution(file, DriverTranslation(graph, file, local).document())
    solution.local = local
    for vertex in (vertex for vertex in graph.vertices if vertex.kind in ("ingest", "extract")):
        solution.unbuildable = (
            f"{shown(file)}:{vertex.line}: An {vertex.kind} stream needs the driver, which runs in no container. "
            "Use `compose run`, or put a broker or a sink in its place."
        )
    return solution


def execute(file: Path, launch: Callable[[notes.Graph, str | None], Any]) -> None:
    """As `python FILE` would, but for what starts the flow."""
    if not file.is_file():
        raise UsageError(f"There is no file {shown(file)}.")
    dialects.install()
    notes.reset()
    before = notes.launch, sys.argv, sys.path.copy()
    notes.launch, sys.argv = launch, [str(file)]
    sys.path.insert(0, str(file.absolute().parent))
    try:
        runpy.run_path(str(file.absolute()), run_name="__main__")
    finally:
        notes.launch, sys.argv, sys.path[:] = before


def driver_file() -> Path:
    """A notebook or a prompt has none, and keeps its state under that of its folder."""
    return Path(getattr(sys.modules["__main__"], "__file__", None) or "flow.py").absolute()


def traceback_of(error: BaseException) -> str:
    return users_traceback(error, also_without=Path(__file__).parents[2])
