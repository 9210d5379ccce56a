"""The brick's own threads and pools. A packet that waits in one of them is not done, so no checkpoint may cover it."""

import ast
import logging
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, reduce
from pathlib import Path
from types import FrameType
from typing import Any

from broker_runtime.engine.state.code.loops import Take, loops_for_ever, takes_in
from broker_runtime.engine.state.code.source import Function, syntax_of
from broker_runtime.engine.state.code.users_code import UsersCode
from broker_runtime.engine.state.forms import QUEUES
from broker_runtime.engine.state.kinds import lineage
from broker_runtime.system.owners import owner, owner_of
from broker_runtime.system.process import RUNNERS_POOL

GLANCE = 0.002  # seconds
TELL_AFTER = 10.0
LOCK_PATIENCE = 0.1
_RUNTIME = f"{Path(__file__).parents[2]}{os.sep}"
_POOLS = os.path.join("concurrent", "futures", "thread.py")  # noqa: PTH118
_QUEUES = QUEUES | {"multiprocessing.Queue", "multiprocessing.SimpleQueue"}
_SWITCHING = threading.RLock()  # the interval is the whole process's


class Threads:
    def __init__(self, code: Callable[[], UsersCode]) -> None:
        """Call this right after `setup`, as the threads that it has started stay, and others are for one job."""
        self._code = code
        self._from_setup = set(threading.enumerate())

    def started_by_setup(self) -> list[threading.Thread]:
        """Those that run the user's code, whether or not they have got there yet."""

        def is_users(thread: threading.Thread) -> bool:
            target = getattr(thread, "_target", None)
            return any(map(self._code().owns, (type(thread), target, getattr(target, "func", None))))

        return [thread for thread in threading.enumerate() if thread in self._from_setup and is_users(thread)]

    def await_work(self, patience: float) -> str:
        """Returns what is still at work when the patience ends."""
        deadline, timers, calm = time.monotonic() + patience, set(threading.enumerate()), 0
        tell_at = time.monotonic() + TELL_AFTER
        # A thread may be seen just between taking a job and beginning it, but hardly twice.
        while calm < 2 and (threads := list(self._others())):
            busy = next(filter(None, (self._work_of(*each, timers) for each in threads)), "")
            if busy and time.monotonic() > deadline:
                return busy
            if busy and time.monotonic() > tell_at:
                logging.info("Waiting for %s to finish its work.", busy)
                tell_at = math.inf
            calm = 0 if busy else calm + 1
            time.sleep(GLANCE * (calm < 2))
        return ""

    def is_one_job(self, task: FrameType) -> bool:
        """Whether the frame is of the user's code, and will come to an end."""
        return any(not loops_for_ever(function, frame.f_lineno) for frame, function in self._functions([task]))

    def hidden_state(self) -> Iterator[str]:
        for _, frames in self._others():
            for frame, _, take in self._takes(frames):
                for name in take.carried:
                    if _holds_something(frame.f_locals.get(name)):
                        yield f"{frame.f_code.co_name}:{name} is a local of a thread; make it an attribute"

    @contextmanager
    def held_still(self, locks: Callable[[], Collection[Any]], seconds: float) -> Iterator[None]:
        """As far as can be: with the user's own `locks` taken, and no turn for another thread for so long."""
        if not any(self._others()):
            yield
            return
        with ExitStack() as stack:
            for lock in locks():
                if lock.acquire(timeout=LOCK_PATIENCE):  # else it is a signal, or its holder waits for us
                    stack.callback(lock.release)
            stack.enter_context(_SWITCHING)
            stack.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(seconds)
            yield

    def _others(self) -> Iterator[tuple[threading.Thread, list[FrameType]]]:
        """The user's threads and those of pools, each with its frames from the outermost on."""
        ours = threading.current_thread(), threading.main_thread()
        members = (it for it in threading.enumerate() if owner_of(it) == owner())
        threads = [it for it in members if it not in ours and not _serves_the_runner(it)]
        tops, files = sys._current_frames() if threads else {}, self._code().files
        tops.pop(threading.get_ident(), None)  # a cycle through this frame would keep its callers' packets alive
        for thread in threads:
            frames = _outermost_first(tops.get(thread.ident or 0))
            places = [os.path.normpath(frame.f_code.co_filename) for frame in frames]
            first = next((it for it in places if it in files or _is_runners(it)), "")
            is_pool = _pool_jobs(thread) is not None or any(it.endswith(_POOLS) for it in places)
            is_starting = thread not in self._from_setup and self._code().owns(getattr(thread, "_target", None))
            if first in files or (not first and (is_pool or is_starting or isinstance(thread, threading.Timer))):
                yield thread, frames

    def _work_of(self, thread: threading.Thread, frames: list[FrameType], timers: Collection[Any]) -> str:
        if (jobs := _pool_jobs(thread)) is not None:
            return "a pool of processes" if jobs else ""
        if takes := list(self._takes(frames)):
            return f"the thread {thread.name}" if any(_is_at_work(*each) for each in takes) else ""
        if any(loops_for_ever(function, frame.f_lineno) for frame, function in self._functions(frames)):
            return ""
        if worker := next((frame for frame in frames if frame.f_code.co_filename.endswith(_POOLS)), None):
            is_idle = (
                worker is frames[-1] and "work_item" not in worker.f_locals and worker.f_locals["work_queue"].empty()
            )
            return "" if is_idle else "a pool of threads"
        if isinstance(thread, threading.Timer) and not (thread in timers and _carries_something(thread)):
            return ""
        return "" if thread in self._from_setup else f"the thread {thread.name}"

    def _takes(self, frames: list[FrameType]) -> Iterator[tuple[FrameType, Any, Take]]:
        """Once it has a job, a queue that it waits on is a store of tools, such as connections."""
        has_job = False
        for frame, function in self._functions(frames):
            for take in takes_in(function):
                with suppress(KeyError, AttributeError):
                    queue = reduce(getattr, take.queue[1:], (frame.f_globals | frame.f_locals)[take.queue[0]])
                    is_list = isinstance(queue, deque | list) and "pop" in take.method
                    is_queue = not _QUEUES.isdisjoint(lineage(type(queue)))
                    if (is_list or is_queue) and not (has_job and take.method != "get_nowait"):
                        has_job = True
                        yield frame, queue, take

    def _functions(self, frames: list[FrameType]) -> Iterator[tuple[FrameType, Function]]:
        for frame in frames:
            module = self._code().modules.get(frame.f_globals.get("__name__", ""))
            if function := module and _functions_of(module).get(frame.f_code.co_firstlineno):
                yield frame, function


@cache
def _functions_of(module: Any) -> dict[int, Function]:
    """By their first line, which may be that of a decorator."""
    nodes = ast.walk(syntax_of(module) or ast.Module([], []))
    return {min(it.lineno for it in (node, *node.decorator_list)): node for node in nodes if isinstance(node, Function)}


def _outermost_first(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _serves_the_runner(thread: threading.Thread) -> bool:
    """Or serves a task, which is waited for in its place."""
    module = getattr(getattr(thread, "_target", None), "__module__", None) or ""
    return thread.name.startswith((RUNNERS_POOL, "asyncio_")) or module.startswith(("broker_runtime.engine", "grpc"))


def _is_runners(file: str) -> bool:
    return (file.startswith(_RUNTIME) and not file.startswith(f"{_RUNTIME}api")) or f"{os.sep}grpc{os.sep}" in file


def _pool_jobs(thread: Any) -> Collection[Any] | None:
    """Where it collects the results of a pool of processes, the jobs that it waits for."""
    with suppress(AttributeError, IndexError):
        if thread._target.__qualname__ == "Pool._handle_results":
            return thread._args[2]  # type: ignore[no-any-return]
    return getattr(thread, "pending_work_items", None)


def _is_at_work(frame: FrameType, queue: Any, take: Take) -> bool:
    if isinstance(queue, deque | list):
        return frame.f_lineno in take.working  # what is still in it is saved with it
    all_done = getattr(queue, "unfinished_tasks", None) == 0
    return not all_done and (not queue.empty() or frame.f_lineno in take.working)


def _carries_something(timer: threading.Timer) -> bool:
    """Else it is a clock that winds itself up again."""
    function: Any = timer.function
    extras = (getattr(function, name, None) for name in ("__closure__", "__defaults__", "args"))
    return bool(timer.args or timer.kwargs or any(extras))


def _holds_something(value: Any) -> bool:
    """A float is mostly a deadline or a pause."""
    return isinstance(value, int | str | list | dict | set | deque) and bool(value) and value is not True
