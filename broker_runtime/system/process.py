"""This process itself: how it is tuned, and how it ends or starts over."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from broker_runtime.system.signals import keep_sigterm_across_exec
from broker_runtime.system.strays import end_descendants

RUNNERS_POOL = "composer"  # begins the names of our own pools' threads, which tells them from a brick's

_AGAIN = "COMPOSER_STARTED_OVER"
_STARTED_IN = os.getcwd()  # noqa: PTH109
_STARTED_WITH = dict(os.environ)

_hidden_files: WeakValueDictionary[int, Any] = WeakValueDictionary()


def note_start() -> None:
    """A process that was forked with this module in it begins here."""
    global _STARTED_IN, _STARTED_WITH
    _STARTED_IN, _STARTED_WITH = os.getcwd(), dict(os.environ)  # noqa: PTH109


def calm_collector() -> None:
    """A frame is thousands of young objects that die together, and so are not worth a collection."""
    _hidden_files.update((id(file), file) for file in file_objects())
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def file_objects() -> list[Any]:
    """All but those that `calm_collector` has hidden."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if io.IOBase.__base__ in kind.__mro__}
    return [each for each in objects if type(each) in kinds]


def outermost_first(files: Iterable[Any]) -> list[Any]:
    """The order in which to flush or close them, as each one writes into the next."""
    return sorted(files, key=lambda file: (not isinstance(file, io.TextIOWrapper), type(file).__module__ == "_io"))


def wind_down() -> None:
    """What users' code expects of Python's own exit, which `leave` skips: atexit, and files that close themselves."""
    atexit._run_exitfuncs()
    for file in outermost_first([*_hidden_files.values(), *file_objects()]):
        with suppress(ValueError):
            if file.writable() and file.fileno() > 2:
                file.close()


def start_over(**variables: str) -> NoReturn:
    """Become a new process with the same id, so that no hidden state survives."""
    _flush()
    os.chdir(_STARTED_IN)
    keep_sigterm_across_exec()
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], _STARTED_WITH | variables | {_AGAIN: "1"})


def clear_up_after_last_life() -> None:
    """Only after `start_over`, as until then a pool would replace each worker that was ended."""
    if os.environ.pop(_AGAIN, ""):
        end_descendants()


def leave(status: int) -> NoReturn:
    """Exit without waiting for threads, be they gRPC's or a brick's."""
    _flush()
    os._exit(status)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
