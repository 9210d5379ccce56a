"""Runs a flow in a process beside its caller, whose threads, signals and event loop it leaves alone."""

from __future__ import annotations

import asyncio
import contextvars
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from broker_runtime.builtin import packed
from broker_runtime.data.dead_letters import DeadLetter, read_dead_letters
from broker_runtime.engine.plugins import RESULTS
from broker_runtime.system.child import Child
from composer.check.plan import Plan
from composer.check.planning import plan_of
from composer.errors import ComposerError, InvalidSolution, UsageError
from composer.folders import letters_of
from composer.generated import write_if_changed
from composer.notebook.writing import Output, Stage, write
from composer.spec.document import Document
from composer.spec.frontends.solution import read_solution
from composer.workflows.settings import RunSettings
from composer.workflows.status import stored_status
from composer.workflows.trial import trial_plan

STOP_PATIENCE = 30.0
_turns: dict[Path, threading.Lock] = {}  # flows of one name share their state, and so take turns


class FlowError(ComposerError):
    """The run failed, or was stopped before its end."""


class PacketsSetAside(FlowError):
    """The run came to its end without some packets. `results` are those of the others."""

    def __init__(self, results: list[Any], dead_letters: list[DeadLetter]) -> None:
        first = f" The first, at {dead_letters[0].component}: {dead_letters[0].cause}" if dead_letters else ""
        count = f"{len(dead_letters):,} packet{'s were' if len(dead_letters) != 1 else ' was'}"
        super().__init__(f"{count} set aside.{first}\nThis exception has all of them, and the other packets' results.")
        self.results, self.dead_letters = results, dead_letters


class Running:
    def __init__(self, outputs: tuple[Output, ...], keys: dict[str, Any], fresh: bool, limit: int | None) -> None:
        self._outputs, self._keys, self._fresh, self._limit = outputs, keys, fresh, limit
        self._file = Path(f"{keys.get('name', 'flow')}.{'collect' if self._collects else 'run'}").absolute()
        self._process: Child | None = None
        self._stopped = False
        self._began = 0.0
        self._context = contextvars.copy_context()  # by which a notebook knows the cell to print under

    @classmethod
    def collecting(cls, outputs: tuple[Output, ...], keys: dict[str, Any], limit: int | None) -> Running:
        if all(output.stage.kind == "sink" for output in outputs):
            raise UsageError("This flow ends in a sink, so there is nothing to collect. Call run().")
        if limit is not None and limit < 1:
            raise UsageError("The limit is how many packets each source gives. Give it a number from 1.")
        return cls(outputs, keys, True, limit)

    @classmethod
    def writing(cls, outputs: tuple[Output, ...], keys: dict[str, Any], fresh: bool) -> Running:
        if any(output.stage.kind != "sink" for output in outputs):
            raise UsageError("This flow's packets would go nowhere. End it with write(), or call collect().")
        return cls(outputs, keys, fresh, None)

    @property
    def _collects(self) -> bool:
        return any(output.stage.kind != "sink" for output in self._outputs)

    def result(self) -> list[Any]:
        with _turns.setdefault(self._file, threading.Lock()), tempfile.TemporaryDirectory() as scratch:
            plan = self._plan(results := Path(scratch, "results"))
            status = self._run(plan)
            found = list(packed.read(results)) if results.exists() else []
            verdict = stored_status(plan.file) if status in (1, 3) else None
            if status == 3 and verdict:
                files = (letters_of(plan.file, name, plan.blueprint.state) for name in verdict.set_aside)
                raise PacketsSetAside(found, [letter for file in files for letter in read_dead_letters(file)])
            if status:
                cause = verdict.verdict.message if verdict and verdict.verdict and verdict.updated > self._began else ""
                raise FlowError(cause or "The run did not come to its end. Its log above says why.")
            return found

    def stop(self) -> None:
        self._stopped = True
        if self._process:
            self._process.terminate()
            self._process.kill_after(STOP_PATIENCE)

    def _plan(self, results: Path) -> Plan:
        outputs = tuple(output for output in self._outputs if output.stage.kind == "sink")
        if loose := tuple(output for output in self._outputs if output not in outputs):
            outputs += (Output(Stage("sink", RESULTS, "results", {"path": str(results)}, loose), ""),)
        home = f".composer/{self._file.name}"
        written = write(outputs, self._file.parent, f"{home}/")
        for name, data in (written.files | {".composer/.gitignore": b"*\n"}).items():
            write_if_changed(self._file.parent / name, data)
        for name in written.modules:
            written.components[name].setdefault("requirements", [])  # it runs with the caller's packages
        private = {"state": f"{home}/kept"} if self._collects else {}
        try:
            solution = read_solution(self._file, Document("flow", value=written.value(self._keys | private)))
            solution.local = True
            plan = trial_plan(solution, self._limit) if self._limit else plan_of(solution)
        except InvalidSolution as error:
            raise UsageError(str(error).replace("flow:1: ", "").replace("components.", "")) from None
        if self._collects and plan.blueprint.endless and not self._limit:
            raise UsageError("This flow never ends. Call collect(limit=100) to try it, or end it with write().")
        if self._collects and plan.blueprint.incremental:
            raise UsageError('An "incremental" source needs a sink that keeps what earlier runs took. Use write().')
        return plan

    def _run(self, plan: Plan) -> int:
        for notice in plan.notices:
            print(notice, file=sys.stderr)
        self._began = time.time()
        command = [sys.executable, "-P", "-m", "composer.workflows.launcher"]
        shows = {name: partial(self._show, name) for name in ("stdout", "stderr")}
        process = self._process = Child(command, stdin=subprocess.PIPE, stdout=shows["stdout"], stderr=shows["stderr"])
        assert process.stdin
        try:
            with suppress(BrokenPipeError), process.stdin:
                pickle.dump((plan, RunSettings(fresh=self._fresh)), process.stdin)
                process.stdin.flush()
                if not self._stopped:
                    process.wait()
            return process.wait()
        except KeyboardInterrupt:
            self.stop()
            raise

    def _show(self, stream: str, lines: list[bytes]) -> None:
        text = b"".join(line + b"\n" for line in lines).decode(errors="replace")
        self._context.copy().run(print, text, end="", file=getattr(sys, stream), flush=True)


async def awaited(running: Running) -> list[Any]:
    try:
        return await asyncio.to_thread(running.result)
    except asyncio.CancelledError:
        await asyncio.to_thread(running.stop)
        raise
