"""Runs a driver's graph as `compose run` would, in a process beside the driver."""

import atexit
import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from broker_runtime.foreign.erdos import graph as notes
from broker_runtime.foreign.erdos.driver_ends import SOCKETS
from broker_runtime.foreign.erdos.message import StreamClosed, top
from broker_runtime.system.child import Child
from composer.check.plan import Plan
from composer.check.planning import plan_of
from composer.errors import UsageError
from composer.flow.ends import End, ExtractEnd, IngestEnd
from composer.generated import write_if_changed
from composer.spec.frontends.driver import driver_file, solution_of
from composer.workflows.pictures.text import dot
from composer.workflows.settings import RunSettings

STOP_PATIENCE = 30.0
_numbers = itertools.count(1)


class FlowFailed(SystemExit):
    """Ends the script with the run's exit status. The cause has been printed."""


class RunningFlow(notes.NodeHandle):
    settings = RunSettings()
    unfinished: ClassVar[list["RunningFlow"]] = []

    def __init__(self, graph: notes.Graph, graph_filename: str | None) -> None:
        plan = _checked(graph)
        if graph_filename:
            Path(graph_filename).write_text(dot(plan.blueprint) + "\n")
        write_if_changed(plan.home.parent / ".gitignore", b"*\n")
        self._graph = graph
        self._sockets = tempfile.mkdtemp(prefix="compose-")
        self._ends = [self._end_for(stream, number) for number, stream in enumerate(graph.ends)]
        fresh = _starts_anew(graph, plan) or self.settings.fresh
        sys.stdout.flush()
        launcher = [sys.executable, "-P", "-m", "composer.workflows.launcher"]
        self._process = Child(launcher, env=os.environ | {SOCKETS: self._sockets}, stdin=subprocess.PIPE)
        self.unfinished.append(self)
        assert self._process.stdin
        settings = RunSettings(fresh=fresh, forget=self.settings.forget, json_logs=self.settings.json_logs)
        pickle.dump((plan, settings), self._process.stdin)
        self._process.stdin.flush()

    def wait(self) -> None:
        try:
            self._process.wait()
        except KeyboardInterrupt:
            raise FlowFailed(self.stop()) from None
        if status := self._conclude():
            raise FlowFailed(status)

    def shutdown(self) -> None:
        patience = threading.Timer(10 * STOP_PATIENCE, self._process.terminate)
        patience.daemon = True
        patience.start()
        with suppress(StreamClosed):
            for end in self._ends:
                if isinstance(end, IngestEnd):
                    end.flush()
        patience.cancel()
        if (status := self.stop()) in (1, 2, 3):
            raise FlowFailed(status)

    def stop(self) -> int:
        self._process.terminate()
        self._process.kill_after(STOP_PATIENCE)
        return self._conclude()

    @classmethod
    def see_out(cls, failed: bool) -> None:
        """The script has ended. Nothing more can be sent, so its flows run to their end, unless it has failed."""
        for flow in list(cls.unfinished):
            if failed:
                flow.stop()
                continue
            for stream in flow._graph.ends:
                if isinstance(stream, notes.IngestStream):
                    with suppress(StreamClosed):
                        stream.send(top())
            flow.wait()

    def _end_for(self, stream: notes.IngestStream | notes.ExtractStream, number: int) -> End:
        address = f"{self._sockets}/{number}"
        if isinstance(stream, notes.IngestStream):
            stream.deliver = (ingest := IngestEnd(address, self._check_running)).send
            return ingest
        stream.receive = (extract := ExtractEnd(address, self._check_running)).receive
        return extract

    def _check_running(self) -> None:
        if (status := self._process.status) in (1, 2):
            raise FlowFailed(status)
        if status is not None:
            raise StreamClosed("The flow has ended.")

    def _conclude(self) -> int:
        status = self._process.wait()
        if self in self.unfinished:
            self.unfinished.remove(self)
            assert self._process.stdin
            self._process.stdin.close()
            for end in self._ends:
                end.close()
            shutil.rmtree(self._sockets)
        return 0 if status == -signal.SIGTERM else 1 if status < 0 else status


def _checked(graph: notes.Graph) -> Plan:
    try:
        solution = solution_of(graph, driver_file(), local=True)
        if (number := next(_numbers)) > 1:  # each flow of a driver has its own state
            solution.file = solution.file.with_suffix(f".{number}.py")
        plan = plan_of(solution)
    except UsageError as error:
        print(error, file=sys.stderr)
        raise FlowFailed(error.exit_status) from None
    for notice in plan.notices:
        print(notice, file=sys.stderr)
    return plan


def _starts_anew(graph: notes.Graph, plan: Plan) -> bool:
    """An operator's `run` and the driver's own code begin again, and old state would not fit what they do."""
    sources = {vertex.kind for vertex in graph.vertices if not vertex.inputs}
    anew = not sources or bool(sources & {"operator", "ingest"} or (graph.ends and not plan.blueprint.endless))
    # Nor is the state that such a flow leaves of any use once the driver has been changed.
    marker = plan.home / "starts-anew"
    before = marker.exists()
    if anew:
        write_if_changed(marker, b"")
    else:
        marker.unlink(missing_ok=True)
    return anew or before


@atexit.register
def _at_exit() -> None:
    try:
        RunningFlow.see_out(failed=hasattr(sys, "last_value"))
    except FlowFailed as failure:
        sys.stdout.flush()
        os._exit(int(failure.code or 0))  # the only way to set the status this late
