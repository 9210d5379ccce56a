"""Makes sure that a wish to stop is heard.

The kernel gives a signal to any thread, most often to one that is starting another. Python runs handlers on the main
thread alone, and does not wake it if it is waiting.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NUDGE = signal.SIGURG  # ignored by default, and so free to use

Handler = Callable[[int, Any], object]

_terminated = threading.Event()  # SIGTERM has come, whoever handled it
_put_off: set[int] = set()


def heed(handler: Handler | signal.Handlers, *numbers: int) -> None:
    """Also those that were put off, or that came while the process started over."""
    _start_nudging()
    _spare_forks()
    for number in numbers:
        signal.signal(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    for number in _put_off.intersection(numbers):
        _put_off.remove(number)
        signal.raise_signal(number)


def put_off(number: int, _: object) -> None:
    """A handler that leaves its signal to the next one."""
    _put_off.add(number)


def keep_sigterm_across_exec() -> None:
    """A new program has no handlers, but has its thread's mask and the signals that wait behind it."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGTERM])
    if _terminated.is_set():
        signal.raise_signal(signal.SIGTERM)


@contextmanager
def heeding_stops(handler: Handler) -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    heed(handler, *STOP_SIGNALS)
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def raise_in(thread: threading.Thread, error: type[BaseException]) -> None:
    """As soon as it is back in Python. Unlike a signal to the main thread, this ends no wait."""
    import ctypes  # slow to import, and seldom needed

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(error))


@cache
def _start_nudging() -> None:
    arrivals, bell = os.pipe()
    os.set_blocking(bell, False)
    signal.signal(_NUDGE, lambda *_: None)
    signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
    threading.Thread(target=_nudge, args=(arrivals, threading.get_ident()), name="signals", daemon=True).start()


@cache
def _spare_forks() -> None:
    """A process that users' code forks ends on SIGTERM, as it would without us, even in its first moment."""
    block, unblock = (
        partial(signal.pthread_sigmask, how, [signal.SIGTERM]) for how in (signal.SIG_BLOCK, signal.SIG_UNBLOCK)
    )

    def forget_handler() -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=forget_handler)


def _nudge(arrivals: int, main_thread: int) -> None:
    while number := os.read(arrivals, 1):
        if number[0] == signal.SIGTERM:
            _terminated.set()
        if number[0] in STOP_SIGNALS:
            signal.pthread_kill(main_thread, _NUDGE)
