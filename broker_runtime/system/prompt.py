"""Python's debugger, for bricks that run on threads of one process and share its terminal."""

import math
import pdb
import sys
import threading
import time
from typing import Any

from broker_runtime.errors import RunError
from broker_runtime.system.logs import users_traceback
from broker_runtime.system.owners import owner

ONE_STEP = 0.5  # seconds for which a brick keeps the terminal after a command

_turn = threading.Condition()
_holder: tuple[int, float] = 0, 0.0  # a thread, and until when
_own = threading.local()


class _Debugger(pdb.Pdb):
    def __init__(self) -> None:
        super().__init__(skip=["broker_runtime.*"], nosigint=True)
        self.quitting = False

    def interaction(self, *arguments: Any) -> None:
        _take_terminal(math.inf)
        try:
            super().interaction(*arguments)
        finally:
            _take_terminal(ONE_STEP)
        if self.quitting:
            raise RunError("You have quit the debugger.")


def stop_here(*_: Any, **__: Any) -> None:
    """A thread keeps its debugger, and so the breakpoints that were set at the prompt."""
    _own.debugger = debugger = getattr(_own, "debugger", None) or _Debugger()
    debugger.set_trace(sys._getframe(1))


def examine(error: BaseException) -> None:
    last = error.__traceback__
    while last and last.tb_frame.f_globals.get("__name__", "broker_runtime").startswith("broker_runtime"):
        last = last.tb_next
    if last:
        _take_terminal(math.inf)
        print(f'{users_traceback(error)}\n{owner()} has failed. "c" goes on, and "q" ends the run.', flush=True)
        debugger = _Debugger()
        debugger.reset()
        debugger.interaction(None, last)


def _take_terminal(seconds: float) -> None:
    global _holder
    with _turn:
        while _holder[0] != threading.get_ident() and time.monotonic() < _holder[1]:
            _turn.wait(ONE_STEP / 10)
        _holder = threading.get_ident(), time.monotonic() + seconds
