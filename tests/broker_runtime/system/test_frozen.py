import ctypes
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from broker_runtime.system.frozen import FROZEN_AFTER, FrozenWatch, is_stopped, state_and_parent
from tests.broker_runtime.engine.recovery.local import running
from tests.support import wait_until

PTRACE_ATTACH = 16


@contextmanager
def python(code):
    with subprocess.Popen([sys.executable, "-S", "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            child.stdout.read(1)
            yield child.pid
        finally:
            child.kill()


@pytest.mark.parametrize("code", ["import ctypes; print(flush=True); ctypes.PyDLL(None).sleep(999)", "breakpoint()"])
def test_a_signal_stops_a_process_and_a_long_call_or_pdb_does_not(code):
    with python(code) as pid:
        assert not is_stopped(pid)
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: is_stopped(pid))
    assert not is_stopped(pid)


def test_a_process_that_a_native_debugger_holds_is_not_stopped(require):
    with python("print(flush=True); input()") as pid:
        require(ctypes.CDLL(None).ptrace(PTRACE_ATTACH, pid, 0, 0) == 0, "the right to trace a child")
        os.waitpid(pid, 0)
        assert (state_and_parent(pid), is_stopped(pid)) == (("t", os.getpid()), False)


def test_only_what_is_stopped_at_every_look_for_long_enough_is_overdue():
    times = iter([0, 5, FROZEN_AFTER, FROZEN_AFTER + 1])
    watch = FrozenWatch(lambda: next(times))
    looks = [["frozen", "woken"], ["frozen"], ["frozen", "woken"], ["frozen", "woken"]]
    assert [watch.overdue(stopped) for stopped in looks] == [[], [], ["frozen"], []]


def test_a_run_replaces_a_frozen_member_and_leaves_one_that_holds_the_gil(project):
    code = f"""
        import ctypes, os, pathlib, signal

        def freezes(packet):
            if not os.path.exists("froze"):
                pathlib.Path("froze").touch()
                os.kill(os.getpid(), signal.SIGSTOP)
            return packet

        def computes():
            if not os.path.exists("computed"):
                pathlib.Path("computed").touch()
                ctypes.PyDLL(None).sleep({int(FROZEN_AFTER) + 2})
            yield "computed"

        def count():
            yield 1
    """
    project.write("b.py", code)
    components = {name: {"brick": f"b.py:{name}"} for name in ("count", "freezes", "computes")}
    sink = {"sink": "jsonl", "path": "out.jsonl"}
    project.solution(components | {"out": sink}, ["count -> freezes -> out", "computes -> out"])
    with running(project) as run:
        assert run.wait(120) == 0
    assert sorted(project.jsonl("out.jsonl"), key=str) == [1, "computed"]
    [notice] = [line for line in (project.root / "log.txt").read_text().splitlines() if "is frozen" in line]
    assert notice.startswith("freezes")
